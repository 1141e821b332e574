"""A small file for each text reader, and a way to read each into plain data."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import hesched as hs
from hesched.devices.cost_tables import read_cost_table
from hesched.experiment.config.design import load_design
from hesched.scheduling.model.plan import load_timeline
from hesched.scheduling.one.table import read_table
from tests.devices.test_cost_tables import TFLITE, event
from tests.formats.test_graphml import GRAPHML
from tests.formats.test_job_shops import JOB_SHOP
from tests.formats.test_task_graphs import DAX, DOT, HEFT_CSV, STG, STG_WITH_COSTS, new_wfformat, old_wfformat, saga
from tests.formats.test_tgff import TGFF
from tests.formats.test_workflows import PEGASUS
from tests.support.pipelines import partitioning

PROBLEM = {
    "version": 1,
    "devices": ["cpü", "gpu"],
    "backends": ["numba", "cupy"],
    "memories": ["host", "card"],
    "device_memories": ["host", "card"],
    "bandwidth": [[None, 10], ["inf", None]],
    "latency": [[[0, 0], [1, 2]], [[3, 4], [0, 0]]],
    "link_sizes": [0, 64],
    "exclusive_links": True,
    "overheads": {"enter": 0.25, "handoff": 0.5},
    "company": {"cores": 2, "fetch": 0.125, "crowding": {"numba": 0.5}},
    "tasks": [
        {"name": "a", "cost": [1.5, None], "type": "Conv", "pin": "cpü", "operands": {"items": [1]}},
        {"name": "b", "cost": [9, {"cupy": 2}], "launch": [0, 1], "operands": {"items": [0], "constant_bytes": 8}},
    ],
    "edges": [{"source": "a", "target": "b", "size": 10}],
    "items": [{"name": "x", "size": 4, "consumers": ["a"]}, {"size": 2, "producer": "b", "output": True}],
}
PLAN = {
    "version": 1,
    "kind": "plan",
    "scheduler": "heft",
    "makespan": 4.5,
    "lower_bound": 3,
    "devices": ["cpü", "gpu"],
    "tasks": [
        {"name": "a", "device": "cpü", "start": 0, "finish": 1.5, "rank": 2},
        {"name": "b", "device": "gpu", "start": 2.5, "finish": 4.5, "backend": "cupy"},
    ],
    "transfers": [{"name": "a -> b", "source": "host", "target": "card", "size": 10, "start": 1.5, "finish": 2.5}],
}
KEY = {
    "kind": "op",
    "name": "Add",
    "signature": "f4",
    "hardware": "x",
    "backend": "numpy",
    "libraries": "",
    "source": "",
}
EXPORT = {
    "version": 1,
    "kind": "exectime",
    "platforms": [],
    "batches": [{"uuid": "u", "recorded_at": "2025-01-01", "hesched": "1", "system": "Linux", "workload": "w"}],
    "timings": [{"key": KEY, "samples": [{"batch": "u", "seconds": [0.5, 0.25]}]}],
}
PLATFORM = """name = "böard"
[[devices]]
name = "cpu"
core = 0
[[devices]]
name = "npu"
memory = "sram"
backends = ["numba"]
slowdown = {default = 2, MaxPool = 5.5}
[[links]]
between = ["host", "sram"]
bandwidth = 1e6
"""
TOML = """name = "stüdy"
workloads = [{generator = "tree", tasks = [3, 4], ccr = 0.5, count = 2}]
schedulers = ["heft", {name = "random", seed = [1, 2]}]
platforms = ["single"]
executor = ["linear"]
"""
YAML = """name: stüdy
workloads:
  - &small {generator: tree, tasks: [3, 4], ccr: 0.5}
  - <<: *small
    ccr: 2e0
schedulers: [heft, "list:insertion=false"]
platforms: [single]
"""
RESULTS = """case,problem,workload,instance,platform,scheduler,status,makespan,emulated,valid
c1,p1,träd,0,4 devices,heft,ok,12.5,False,True
c2,p1,träd,0,4 devices,"manual:default=d0,t1=d1",failed: no; never,,False,
c3,p2,träd,1,4 devices,heft,ok,1.234,True,False
"""


def problem(path):
    return hs.load_problem(path).to_document()


def heft_set(path):
    for part in ("task_connectivity", "resource_BW"):
        Path(path).with_name(f"pair_{part}.csv").write_text(HEFT_CSV[part])
    return problem(path)


def costs(path):
    return read_cost_table(path).rows


def design(path):
    found = load_design(path, "out", print)
    return found.config.name, [x.id for x in found.instances], [x.label for x in found.contenders]


def timings(path):
    with hs.ExecTime(":memory:") as db:
        db.load(path)
        return db.to_frame().to_csv()


class Sample(NamedTuple):
    text: str
    read: Callable


def _json(document, read):
    return Sample(json.dumps(document, indent=1, ensure_ascii=False), read)


SAMPLES = {
    "problem.json": _json(PROBLEM, problem),
    "plan.json": _json(PLAN, load_timeline),
    "new.json": _json(new_wfformat(), problem),
    "old.json": _json(old_wfformat("1.3", "runtime", "size"), problem),
    "saga.json": _json(saga(("x", "y", 3), ("y", "z", None)), problem),
    "partitioning.json": _json(partitioning(1, nodes=5, has_classes=True), problem),
    "exec_time.json": _json({"cpu": {"Add": {"0": [[16, 2], [64, 9]]}}}, read_table),
    "export.json": _json(EXPORT, timings),
    "flow.xml": Sample(DAX.replace('"1.0"', '"1.0" encoding="UTF-8"').replace('"b"', '"ü"'), problem),
    "graph.stg": Sample(STG, problem),
    "costs.stg": Sample(STG_WITH_COSTS, problem),
    "flow.yml": Sample(PEGASUS, problem),
    "graphml.xml": Sample(GRAPHML, problem),
    "graph.tgff": Sample(TGFF, problem),
    "shop.txt": Sample(JOB_SHOP, problem),
    "graph.dot": Sample(DOT.replace("alone", "alöne"), problem),
    "pair_task_exe_time.csv": Sample("TP,P_0,P_1\nT_0,1.234,inf\nT_1,9.5,2\n", heft_set),
    "profile.json": _json([event("ä_kernel_time", 0, 10), event("b_kernel_time", 20, 5)], costs),
    "benchmark.csv": Sample(TFLITE, costs),
    "costs.csv": Sample("node,type,us\nstäm,Conv,1.5\n,Relu,0.25\n", costs),
    "results.csv": Sample(RESULTS, lambda path: hs.load_results(path).to_csv()),
    "board.toml": Sample(PLATFORM, hs.load_platform),
    "sweep.toml": Sample(TOML, design),
    "sweep.yaml": Sample(YAML, design),
}
COST_SAMPLES = [name for name, sample in SAMPLES.items() if sample.read is costs]
PROBLEM_SAMPLES = [name for name, sample in SAMPLES.items() if sample.read in (problem, heft_set)]


def read(name, text, encoding="utf-8"):
    """What the reader of a sample makes of this text in its place."""
    Path(name).write_bytes(text.encode(encoding))
    return SAMPLES[name].read(name)
