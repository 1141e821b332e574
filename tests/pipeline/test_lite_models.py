"""TFLite and Circle files in the commands: the second opinion, imported costs and the export."""

import configparser
import csv
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.formats.tflite.partition import partition_text
from hesched.formats.tflite.sources import LiteNode
from hesched.graph.feeds import random_feeds
from hesched.graph.ops import DEFINITIONS
from hesched.pipeline.opinion import Answer, second_opinions
from hesched.support.errors import install_command
from tests.support.lite_cases import CASES, built
from tests.support.lite_models import LiteBuilder, loaded, small_network

OPERATORS = {"pad": "PAD", "net/Relu6;net/Conv2D": "CONV_2D", "project": "CONV_2D", "sum": "ADD"}
OPERATORS |= {"pool": "MAX_POOL_2D", "fc": "FULLY_CONNECTED", "scores": "SOFTMAX"}


@pytest.fixture(autouse=True)
def _files(_isolated):
    Path("net.tflite").write_bytes(small_network().data())
    Path("net.circle").write_bytes(small_network(is_circle=True).data())


def opinion_on(graph, feeds=None):
    feeds = feeds or random_feeds(graph)
    return second_opinions(graph, [("these", feeds)], [Answer([hs.interpret(graph, feeds)])])[0]


def spoil(monkeypatch, op_type, change):
    own = DEFINITIONS[op_type]
    monkeypatch.setitem(DEFINITIONS, op_type, replace(own, meaning=lambda *x, **k: change(own.meaning(*x, **k))))


def test_litert_gives_the_second_opinion_on_a_run(hesched):
    outcome = hesched("run net.tflite --shape image=2x8x8x3")
    assert (outcome.status, "LiteRT agrees with the outputs" in outcome.out) == (0, True), outcome


def test_the_first_operator_to_differ_is_named(monkeypatch):
    spoil(monkeypatch, "MaxPool", np.negative)
    with pytest.warns(hs.HeschedWarning, match="LiteRT DIFFERS.*op 'pool'"):
        assert opinion_on(hs.load_graph("net.tflite")).differs_at == "pool/nchw"


def test_levels_that_are_amplified_are_judged_op_by_op(monkeypatch):
    b = LiteBuilder()
    x = b.op("TANH", [b.input((200,), "int8", (0.0005, 0))], b.tensor((), "int8", (1 / 128, 0), name="curve"))
    b.op("QUANTIZE", [x], b.tensor((), "int8", (1 / 1024, 0)))
    graph = loaded(b.data())
    assert opinion_on(graph)[:2] == ("agrees", None)
    spoil(monkeypatch, "Tanh", lambda y: y + 1 / 128)
    assert opinion_on(graph).note.startswith("LiteRT agrees: op by op")
    spoil(monkeypatch, "Tanh", lambda y: y + 3 / 128)
    with pytest.warns(hs.HeschedWarning, match="'curve'.*off by 4 levels"):
        assert opinion_on(graph).verdict == "differs"


def test_there_is_a_reason_where_there_is_no_opinion(monkeypatch):
    assert opinion_on(hs.load_graph("net.circle"))[:2] == (None, "LiteRT does not read Circle models")
    data, feeds = built(next(case for case in CASES if case.kind == "LOCAL_RESPONSE_NORMALIZATION"))
    assert opinion_on(loaded(data), feeds).note.startswith("No second opinion: LiteRT is no judge")
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    assert install_command("litert") in opinion_on(hs.load_graph("net.tflite")).reason


def test_a_crash_of_litert_costs_only_its_opinion(monkeypatch, tmp_path):
    stand_in = tmp_path / "crashing" / "ai_edge_litert"
    stand_in.mkdir(parents=True)
    (stand_in / "__init__.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    monkeypatch.syspath_prepend(stand_in.parent)  # This process has imported the real one already.
    opinion = opinion_on(hs.load_graph("net.tflite"))
    assert opinion[:2] == (None, "LiteRT crashes on it: its process ends with status -9")


def test_litert_refusing_a_model_is_a_short_reason():
    b = LiteBuilder()
    for _ in range(30):  # As the biases of old converters, with the axis of their weights.
        b.constant([1, 2], ([0.1, 0.2], 0, 3))
    b.op("NEG", [b.input((2,))])
    verdict, reason, *_ = opinion_on(loaded(b.data()))
    assert (verdict, "quantized_dimension" in reason, len(reason) < 400) == (None, True, True)


def test_each_joined_model_has_its_own_judge(hesched, monkeypatch):
    graph = hs.join([hs.load_graph("net.tflite"), hs.load_graph("block.onnx")])
    assert opinion_on(graph).note == "ONNX Runtime with LiteRT agrees with the outputs."
    spoil(monkeypatch, "Add", np.negative)
    with pytest.warns(hs.HeschedWarning, match="^LiteRT DIFFERS"):
        assert opinion_on(graph).differs_at == "net/sum/nchw"


def test_onnx_runtime_is_no_baseline(hesched):
    assert "ONNX Runtime does not read TFLite models" in hesched("compare net.tflite --baseline onnxruntime").err


def makespan(hesched, table, models="net.tflite"):
    Path("times.csv").write_text(table)
    Path("phone.toml").write_text('devices = [{name = "cpu", costs = "times.csv"}]')
    outcome = hesched(f"schedule {models} --platform phone.toml")
    assert outcome.status == 0, outcome.err
    return hs.load_plan("hesched-out/plan.json").makespan


@pytest.mark.parametrize(("models", "copies"), [("net.tflite", 1), ("net.circle net.tflite", 2)])
def test_on_one_device_the_makespan_is_the_sum_of_tflites_profile(hesched, models, copies):
    head = ["Operator-wise Profiling Info for Regular Benchmark Runs:", "=== Run Order ==="]
    head.append("node type, first, avg_ms, %, cdf%, mem KB, times called, name")
    rows = [f"{kind}, 9, {2**n}, 1%, 1%, 0, 1, [{name}]:{n}" for n, (name, kind) in enumerate(OPERATORS.items())]
    assert makespan(hesched, "\n".join(head + rows), models) == pytest.approx(0.127 * copies)


@pytest.mark.parametrize(
    "types", ["PAD CONV_2D ADD MAX_POOL_2D FULLY_CONNECTED SOFTMAX", "Pad Conv Add MaxPool Gemm Softmax"]
)
def test_a_table_by_type_may_have_either_kind_of_name(hesched, types):
    rows = [f"{name},{2**n}" for n, name in enumerate(types.split())]
    assert makespan(hesched, "\n".join(["type,ms", *rows])) == pytest.approx(0.065)


@pytest.mark.parametrize(
    ("rule", "on_cpu", "milliseconds"),
    [
        ('supported = ["PAD", "CONV_2D", "ADD", "MAX_POOL_2D", "FULLY_CONNECTED", "softmax"]', set(), 7),
        ('supported = ["PAD", "CONV_2D", "ADD", "MAX_POOL_2D"]', {"fc", "scores"}, 5 + 2 * 9),
        ('unsupported = ["FULLY_CONNECTED", "softmax"]', {"fc", "scores"}, 5 + 2 * 9),
        ("slowdown = {FULLY_CONNECTED = 3, softmax = 2}", set(), 5 + 3 + 2),
    ],
)
def test_a_device_may_name_types_as_its_table_does(rule, on_cpu, milliseconds, db):
    kinds = set(OPERATORS.values())
    Path("cpu.csv").write_text("\n".join(["type,ms", *(f"{kind},9" for kind in kinds)]))
    Path("npu.csv").write_text("\n".join(["type,ms", "softmax,1", *(f"{kind},1" for kind in kinds - {"SOFTMAX"})]))
    devices = f'{{name = "cpu", costs = "cpu.csv"}}, {{name = "npu", costs = "npu.csv", {rule}}}'
    Path("board.toml").write_text(f"devices = [{devices}]")
    problem = hs.build_problem(hs.load_graph("net.tflite"), "board.toml", db)
    refused = {name for name, costs in zip(problem.tasks, problem.cost, strict=True) if np.isinf(costs[1])}
    assert {name.partition("/")[0] for name in refused} == on_cpu
    assert problem.cost.min(axis=1).sum() == pytest.approx(milliseconds / 1000)


def test_a_high_frame_rate_is_written_out(hesched):
    Path("times.csv").write_text("\n".join(["type,us", *(f"{kind},10" for kind in set(OPERATORS.values()))]))
    Path("phone.toml").write_text('devices = [{name = "cpu", costs = "times.csv"}]')
    outcome = hesched("schedule net.tflite --platform phone.toml -s heft --objective throughput")
    assert "a period of 70.00 µs (14,290 frames a second)" in outcome.out


def exported(hesched, model):
    """With the convolutions on a device that can run nothing else."""
    Path("cpu.csv").write_text("\n".join(["type,ms", *(f"{kind},9" for kind in set(OPERATORS.values()))]))
    Path("npu.csv").write_text("type,ms\nPad,0\nConv,1\nAdd,1")
    devices = '{name = "cpu", costs = "cpu.csv"}, {name = "npu", costs = "npu.csv", supported = ["Conv"]}'
    Path("board.toml").write_text(f"devices = [{devices}]")
    planned = hesched(f"schedule {model} --platform board.toml")
    assert planned.status == 0, planned.err
    outcome = hesched(f"export hesched-out/plan.json {model} --out parts")
    rows = csv.DictReader(Path("parts/placement.csv").read_text(encoding="utf-8-sig").splitlines())
    return outcome, {row["node"]: (row["type"], row["device"]) for row in rows}


def test_an_export_places_every_operator_and_partitions_a_circle_model(hesched):
    devices = {name: "npu" if kind in ("PAD", "CONV_2D") else "cpu" for name, kind in OPERATORS.items()}
    outcome, placement = exported(hesched, "net.circle")
    assert placement == {name: (kind, devices[name]) for name, kind in OPERATORS.items()}
    assert "parts/partition.part" in outcome.out
    partition = configparser.ConfigParser(delimiters="=")
    partition.optionxform = str
    partition.read("parts/partition.part")
    assert dict(partition["partition"]) == {"backends": "cpu,npu", "default": "cpu", "comply": "opname"}
    assert dict(partition["OPNAME"]) == devices

    outcome, again = exported(hesched, "net.tflite")
    assert (again, "no parts: hesched cuts only ONNX models" in outcome.out) == (placement, True)
    assert sorted(path.name for path in Path("parts").iterdir()) == ["manifest.json", "placement.csv"]


def test_a_name_that_a_partition_file_cannot_hold_decides_the_default():
    def text(names, devices):
        nodes = [LiteNode(str(n), "ADD", (), (), (name,), (), ()) for n, name in enumerate(names)]
        return partition_text(nodes, dict(zip("012", devices, strict=True)), "cpu")

    assert text(["a=b", "c", "d"], "xyy").endswith("default=x\ncomply=opname\n\n[OPNAME]\nc=y\nd=y\n")
    with pytest.raises(hs.InputError, match="cannot hold the names 'a=b', '_'"):
        text(["a=b", "_", "d"], "xyy")
    with pytest.raises(hs.InputError, match="share 'c'"):
        text(["c", "c", "d"], "xyy")
