"""How the files of ``second-release/`` were made. It uses only commands and public names, as a user would.

    python -m tests.released.record NEW_FOLDER

It needs two cores. Never run it over a folder that is here. For a later release, add that one's new kinds of files,
and record into a new folder.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import hesched as hs
from hesched.cli import main
from tests.support.models import Builder, saved

TYPED = {
    "board.toml": """\
[[devices]]
name = "big"
backends = ["numba", "numpy"]
power = {busy = 2.5, idle = 0.5}

[[devices]]
name = "npu"
backends = ["numpy"]
memory = "sram"
supported = ["Conv", "Relu"]
dtypes = ["float32"]
capacity = 100000
subgraph_delay = 2e-5
power = {busy = 1}

[[links]]
between = ["host", "sram"]
latency = 2e-6
bandwidth = 2e9
""",
    "phone.toml": """\
[[devices]]
name = "cpu"
costs = "cpu.csv"

[[devices]]
name = "npu"
costs = "npu.csv"
memory = "sram"
own_copying = true

[[links]]
between = ["host", "sram"]
bandwidth = 1e9
""",
    "cpu.csv": "type,us\nConv,100\nRelu,5\nMaxPool,20\nAdd,4\n",
    "npu.csv": "node;type;ms\n;Conv;0,01\nstem;Conv;0,02\n;Relu;0,001\n",
    "study.py": "def devices_used(problem, plan):\n    return len({slot.device for slot in plan.tasks})\n",
    "noisy.toml": """\
name = "Études"
workloads = [{file = "fork.problem.json", tags = {family = "forks"}}]
schedulers = ["hld", "dmda", {name = "random", seeds = 2, label = "Chance"}]
metrics = ["study.py::devices_used"]
objective = ["throughput", "energy"]
deadline = 40
contention = "link"
noise = {costs = 0.2}
slowdowns = {gpu = {time = 5, factor = 2}}
repeats = 2
""",
    "executed.toml": """\
workloads = ["model.onnx"]
schedulers = ["heft", "manual:default=numba,MaxPool=numpy", "eager"]
platforms = ["board.toml"]
execute = true
repeats = 1
db = "exectime.db"
""",
    "bundled.toml": """\
workloads = ["model.onnx", "limits.problem.json"]
schedulers = ["heft", "fastest"]
platforms = ["board.toml", "phone.toml"]
metrics = ["study.py::devices_used"]
db = "exectime.db"
""",
}
FORK = {
    "devices": ["cpu", "gpu", "npu"],
    "power": [{"busy": 4, "idle": 1}, {"busy": 9, "idle": 0.5}, {"busy": 1}],
    "tasks": [
        {"name": "read", "cost": [2, 3, 2], "attributes": {"owner": "Zoë", "sizes": [1, 2.5]}},
        {"name": "left", "cost": [9, 8, 12], "deadline": 9},
        {"name": "middle", "cost": [9, 7, None]},
        {"name": "right", "cost": [8, 9, 10], "release": 3},
        {"name": "write", "cost": [1, 2, 2], "deadline": 20},
    ],
    "edges": [
        *({"source": "read", "target": branch, "size": 10} for branch in ("left", "middle", "right")),
        *({"source": branch, "target": "write", "size": 1} for branch in ("left", "middle", "right")),
    ],
}
LIMITS = FORK | {
    "bandwidth": 5,
    "contention": "port",
    "capacity": [None, 100, 30],
    "subgraph_delay": [None, 0.5, 0.25],
    "tasks": [
        task | {"memory": 20} | ({"colocate": "ends"} if at % 4 == 0 else {}) for at, task in enumerate(FORK["tasks"])
    ],
}
ON_THE_BOARD = "model.onnx --platform board.toml --db exectime.db"


def model():
    build = Builder()
    stem = build.node("Conv", build.input("image", (1, 3, 6, 6)), build.weights(8, 3, 1, 1), name="stem")
    stem = build.node("Relu", stem, name="relu")
    pooled = build.node("MaxPool", stem, kernel_shape=[3, 3], pads=[1] * 4, name="pool")
    mixed = build.node("Conv", pooled, build.weights(8, 8, 1, 1), name="mix")
    return build.model(build.node("Add", stem, mixed, name="sum"))


def command(line, **kept):
    """Each keyword gives the start of a new name for the file ``out/KEYWORD.json``."""
    try:
        main(line.split())
    except SystemExit as ended:
        if ended.code:
            raise
    for kind, stem in kept.items():
        (file,) = (path for path in (Path(f"out/{kind}.json"), Path(f"out/planned.{kind}.json")) if path.exists())
        file.rename(f"{stem}.{kind}.json")


def record_task_graphs():
    for name, document in {"fork": FORK, "limits": LIMITS}.items():
        Path("typed.json").write_text(json.dumps(document))
        hs.load_problem("typed.json").save(f"{name}.problem.json")
    fork, limits = hs.load_problem("fork.problem.json"), hs.load_problem("limits.problem.json")
    hs.schedule(fork, "hld").save("fork.duplicates.plan.json")
    hs.schedule(fork, "dmda").save("fork.policy.plan.json")
    hs.schedule(fork, "edf", objective="tardiness").save("fork.tardiness.plan.json")
    hs.schedule(fork, "heft", objective="energy", deadline=40).save("fork.energy.plan.json")
    hs.schedule(fork, "pipeline", objective="throughput").save("fork.throughput.plan.json")
    hs.schedule(limits, "heft").save("limits.plan.json")
    queued = hs.generate("layered", tasks=8, devices=2, ccr=2, contention="link")
    queued.save("queued.problem.json")
    hs.schedule(queued, "heft").save("queued.plan.json")
    fair = fork.with_contention("fair")
    fair.save("fair.problem.json")
    hs.schedule(fair, "roundrobin").save("fair.plan.json")
    command("schedule fork.problem.json -s heft --noise 0.2 --slowdown gpu:5:2 --out out", plan="slowed")
    hs.perturb(fork, 0.2, slowdowns=[("gpu", 5, 2)]).save("slowed.problem.json")


def record_networks():
    saved(model(), "model.onnx")
    # Policies add timings, which can move the others' scale. So they go before the plans that share one problem.
    command(f"run {ON_THE_BOARD} -s reheft --out out", plan="called", problem="called")
    command(f"schedule {ON_THE_BOARD} -s dmda --out out", plan="board.policy")
    command(f"run {ON_THE_BOARD} -s manual:default=big,mix=npu --frames 3 --out out", plan="board", trace="board")
    for name in ("frames.plan.json", "frames.trace.json"):
        Path("out", name).rename(name)
    command(
        f"schedule {ON_THE_BOARD} -s manual:default=numba,MaxPool=numpy --out out",
        plan="board.permutes",
        problem="board",
    )
    command(
        "schedule model.onnx --platform phone.toml --db exectime.db -s heft --out out", plan="phone", problem="phone"
    )
    command("export phone.plan.json model.onnx --out parts")
    command("db export exectime.json --db exectime.db")


def record_experiments():
    for name in ("noisy", "executed"):
        command(f"experiment {name}.toml --out {name} --workers 1")
        for made_again in ("report.html", ".lock"):
            Path(name, made_again).unlink()
    command("experiment bundled.toml --out out/bundled --workers 1 --bundle")
    Path("out/bundled/bundle.zip").rename("bundle.zip")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    for name, text in TYPED.items():
        Path(name).write_text(text, encoding="utf-8")
    record_task_graphs()
    record_networks()
    record_experiments()
    Path("typed.json").unlink()
    for scratch in ("out", "__pycache__"):
        shutil.rmtree(scratch, ignore_errors=True)
