"""Every op on seeded random nodes: the interpreter against ONNX Runtime, and the kernels against the interpreter.

For a longer search, set ``OP_DRAWS`` to the number of nodes for each op.
"""

import os

import numpy as np
import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import hesched as hs
from hesched.backends import load_backend
from hesched.formats.onnx.expansions import EXPANSIONS
from hesched.graph.ops import DEFINITIONS
from hesched.graph.ops.integers import INTEGER_OPS
from hesched.graph.ops.reductions import lowest
from tests.support.models import run_onnxruntime
from tests.support.numba_kernels import run_kernels
from tests.support.op_agreement import agrees, assert_alike, assert_right
from tests.support.op_draws import GENERATORS, Draw

DRAWS = int(os.environ.get("OP_DRAWS", "40"))
REFUSALS = runtime.NotImplemented, runtime.InvalidArgument, runtime.InvalidGraph, runtime.Fail, runtime.RuntimeException
WITH_FLOAT32_CONSTANTS = {"Gelu", "LeakyRelu", "HardSigmoid", "HardSwish", "BatchNormalization", "LayerNormalization"}
"""ONNX Runtime keeps their constants and default attributes in float32, whatever the tensors are."""


def would_pad_negatively(draw, graph):
    """Where SAME needs less than no padding, ONNX Runtime refuses most pools, and shifts the windows of some."""
    is_same = any(attribute.s.startswith(b"SAME") for attribute in draw.nodes[-1].attribute)
    return is_same and any((a.positions - 1) * a.stride + a.span < a.extent for a in graph.ops[0].attrs["window"])


def excused(draw, graph, theirs, ours, first_result):
    """The elements on which ONNX Runtime need not agree, because it is wrong there or ONNX leaves them open."""
    match draw.op_type:
        case "MaxPool" | "AveragePool" if would_pad_negatively(draw, graph):
            return True
        case "ReduceMax" | "ReduceMin" | "ReduceLogSumExp" | "LogSoftmax":
            return np.isnan(ours)  # Whether its maximum passes NaN on depends on where in a vector that lies.
        case "MaxPool" | "GlobalMaxPool":  # Likewise, and it gives the lowest finite number for -inf.
            return ~(first_result > lowest(draw.dtype))
        case "LRN":  # It keeps a running sum over the channels, which one NaN or infinity spoils for good.
            return np.isnan(theirs) & ~np.isfinite(draw.feeds["x0"]).all(axis=1, keepdims=True)
        case "LayerNormalization" if ours is not first_result:  # Its running mean takes infinity from infinity.
            return np.isnan(theirs) & np.isinf(ours)
        case "Resize" | "Upsample":  # It copies where an extent stays the same, whatever the scale or the region.
            kept = [each for each in graph.ops[0].attrs["samplings"] if each.size == each.extent]
            return any(each.mode != "nearest" or each.transformation == "tf_crop_and_resize" for each in kept)
        case "Clip" if draw.dtype == np.float16 and draw.opset == 11:  # It has only float32's bounds there.
            return np.isinf(theirs) & (np.abs(ours) == np.finfo(np.float16).max)
        case "Clip" if graph.ops[0].type != "Clip" and draw.dtype.kind == "f":
            # With one run-time bound, hesched's other side stays open. docs/graphs.md says so.
            return np.isinf(ours) & (np.abs(theirs) == np.finfo(draw.dtype).max)
    return False


def check(draw):
    """Whether ONNX Runtime took the node."""
    graph = hs.load_graph(draw.made)
    assert not graph.fallback_ops
    ours = list(hs.interpret(graph, draw.feeds).values())
    for name in ("numpy", "numba"):
        if name == "numpy" or all(map(load_backend(name).takes, graph.ops)):
            for got, wanted in zip(run_kernels(graph, name, draw.feeds).values(), ours, strict=True):
                assert_alike(name, draw, got, wanted)
                assert_right(name, draw, got, wanted, agrees(draw.op_type, got, wanted))
    try:
        theirs = run_onnxruntime(draw.twin or draw.made, draw.feeds).values()
    except REFUSALS:
        return False
    for got, wanted in zip(theirs, ours, strict=True):
        assert_alike("ONNX Runtime", draw, got, wanted)
        is_right = agrees(draw.op_type, got, wanted, 1e-6 if draw.op_type in WITH_FLOAT32_CONSTANTS else 0)
        assert_right("ONNX Runtime", draw, got, wanted, is_right | excused(draw, graph, got, wanted, ours[0]))
    return True


@pytest.mark.slow
@pytest.mark.parametrize("op_type", sorted(filter(onnx.defs.has, {*DEFINITIONS, *EXPANSIONS} - {*INTEGER_OPS})))
def test_random_nodes(op_type, monkeypatch):
    assert op_type in GENERATORS, "every op needs a generator in tests/support/op_draws.py"
    expansions = []
    if expand := EXPANSIONS.get(op_type):

        def noting(*arguments, **attributes):
            expansions.append(expand(*arguments, **attributes))
            return expansions[-1]

        monkeypatch.setitem(EXPANSIONS, op_type, noting)
    accepted = sum(check(Draw(op_type, seed)) for seed in range(DRAWS))
    assert accepted >= DRAWS / 2
    assert any(expansions) == bool(expand)
