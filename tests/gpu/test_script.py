import importlib
import json
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import pytest

import hesched as hs
from hesched.devices.gpu import Gpus
from tests.support.models import inception_block, one_op


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments" / "benchmarks")
    return importlib.import_module("real_gpu")


@pytest.mark.slow
def test_it_compares_and_exports(script, stand_in, monkeypatch):
    graph = hs.load_graph(inception_block())
    monkeypatch.setattr(hs, "load_graph", lambda source: graph)
    monkeypatch.setattr(script, "against_pytorch", lambda *arguments: {})
    assert script.main(["small", "--skip-tests", "--out", "out"]) == 0

    rows = json.loads(Path("out/gpu-results.json").read_text())["small"]["with the GPU"]
    assert rows[0]["real_bytes_moved"] == rows[0]["planned_bytes_moved"] > 0
    with hs.ExecTime(":memory:") as db:
        db.load("out/stand-in-gpu.exectime.json")
        assert "gpu0" in hs.build_problem(graph, hs.recorded_platform(db, "auto"), db).devices


def test_it_times_a_peer_that_agrees_and_stops_at_one_that_does_not(script, stand_in, monkeypatch):
    graph = hs.load_graph(one_op("Neg", (2,)))
    (output,), plan = graph.outputs, hs.ManualScheduler("gpu0")
    peers = {"peer": lambda feeds: {output.name: -feeds["x0"]}}
    torch = SimpleNamespace(__spec__=ModuleSpec("torch", None), cuda=SimpleNamespace(is_available=lambda: True))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch_peer", SimpleNamespace(runners=lambda graph, device: peers))
    assert list(script.against_pytorch(graph, "auto", plan)) == ["hesched", "peer"]

    peers["wrong"] = lambda feeds: {output.name: feeds["x0"]}
    with pytest.raises(SystemExit, match="wrong and hesched disagree"):
        script.against_pytorch(graph, "auto", plan)


def test_without_a_gpu_it_writes_nothing(script, monkeypatch):
    monkeypatch.setattr(script, "find_gpus", lambda: Gpus(why_none="none here"))
    assert script.main(["--out", "out"]) == 2
    assert not Path("out").exists()
