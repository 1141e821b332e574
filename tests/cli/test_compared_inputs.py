"""``compare --inputs``."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, save

import hesched as hs
from hesched.formats.onnx.sources import Session
from hesched.graph.feeds import random_feeds
from hesched.pipeline import peer
from hesched.runtime.model import CompiledModel
from tests.support.problems import HEFT_PAPER


def test_the_inputs_reach_every_plan_and_the_peer_while_they_are_timed(hesched, monkeypatch):
    feeds = random_feeds(hs.load_graph("block.onnx"), 77)
    np.savez("x.npz", **feeds)
    runs, execute = defaultdict(int), CompiledModel.execute

    def count(runner, given):
        runs[runner] += all(np.array_equal(given.get(name), array) for name, array in feeds.items())

    class Watched(Session):
        def run(self, given):
            count("peer", given)
            return super().run(given)

    monkeypatch.setattr(peer, "Session", Watched)
    monkeypatch.setattr(CompiledModel, "execute", lambda self, x, *a, **k: count(self, x) or execute(self, x, *a, **k))
    rows = hesched("compare block.onnx -s heft,random --baseline onnxruntime --inputs x.npz --json").json
    assert [row["valid"] for row in rows] == [True] * 4
    # Checking takes one run of the peer. The one further runner is the yardstick.
    assert (runs["peer"] > 1, sum(times > 1 for times in runs.values())) == (True, len(rows) + 1)


def test_hs_compare_gives_the_outputs_for_the_inputs(hesched, db):
    graph = hs.load_graph("block.onnx")
    feeds = random_feeds(graph, 77)
    for row in hs.compare(graph, "heft", db=db, progress=False, inputs=feeds).rows:
        for name, expected in hs.interpret(graph, feeds).items():
            np.testing.assert_allclose(row.validation.outputs[name], expected, rtol=1e-3, atol=1e-5)


def test_inputs_that_cannot_be_used_are_refused_before_any_work(hesched):
    np.savez("x.npz", stranger=np.zeros(3))
    Path("paper.json").write_bytes(Path(HEFT_PAPER).read_bytes())
    for rest, message in [
        ("paper.json", "--inputs is for a network that runs"),
        ("block.onnx --noise 0.1", "--inputs is for a plan that can run"),
        ("block.onnx", "x.npz"),
    ]:
        status, _, err = hesched(f"compare {rest} --inputs x.npz")
        assert (status, message in err, "Profiling" in err) == (2, True, False)
    with pytest.raises(hs.InputError, match="only a network takes inputs"):
        hs.compare(hs.load_problem(HEFT_PAPER), inputs={})


def test_the_inputs_give_the_shapes_that_a_model_leaves_open(hesched):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "open", [x], [y])
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), "open.onnx")
    np.savez("x.npz", x=np.arange(12, dtype=np.float32).reshape(3, 4))
    row, *_ = hesched("compare open.onnx -s fastest --platform single --inputs x.npz --json").json
    assert row["plan"]["origin"]["shapes"] == [["x", [3, 4]]]
