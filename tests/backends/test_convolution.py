"""The channels-last kernels, against ONNX Runtime and the interpreter."""

from collections import Counter

import numpy as np
import pytest

import hesched as hs
from hesched.backends.numba.convolution import variant
from hesched.graph.feeds import random_feeds
from hesched.graph.layouts import Layout
from hesched.graph.rewrites import rewritten
from hesched.pipeline.tolerance import TOLERANCES, relative_error
from tests.support.convolutions import between_convolutions, random_convolution
from tests.support.models import Builder, assert_close, one_op, run_onnxruntime
from tests.support.numba_kernels import is_for_numba
from tests.support.op_cases import MODELS, cases_with


def on_numba(graph, feeds):
    with hs.compile(graph, "single", hs.ManualScheduler("numba")) as model:
        return model.execute(feeds, poisoned=True).outputs


@pytest.mark.slow
def test_random_convolutions_match_onnxruntime():
    variants = Counter()
    for model in map(random_convolution, range(160)):
        graph = hs.load_graph(model)
        feeds, variants[variant(graph.ops[0])] = random_feeds(graph), variants[variant(graph.ops[0])] + 1
        (expected,) = run_onnxruntime(model, feeds).values()
        _, twice = on_numba(between_convolutions(graph), feeds).values()
        assert_close({"y": twice}, {"y": np.concatenate([expected] * 2, axis=1)})
    assert min(variants[name] for name in ("direct", "depthwise", "Winograd 2x2", "Winograd 4x4")) >= 3


def is_between_images(graph):
    ends = [*graph.inputs[:1], graph.outputs[0]]
    is_image = [x.rank > 2 and x.size > 0 and x.dtype == np.float32 for x in ends]
    return is_image == [True, True] and all(map(is_for_numba, graph.ops))


@pytest.mark.slow
def test_every_op_is_right_on_channels_last_tensors_inside_wider_ones():
    worked_last = set()
    for graph in map(between_convolutions, filter(is_between_images, map(hs.load_graph, MODELS))):
        feeds = random_feeds(graph)
        expected = hs.interpret(graph, feeds)
        for rules in ({"default": "numba"}, {"default": "numpy", "Conv": "numba", "Concat": "numba"}):
            with hs.compile(graph, "single", hs.ManualScheduler(**rules)) as model:
                assert_close(model.execute(feeds, poisoned=True).outputs, expected)
            worked_last |= {(x.type, x.backend) for x in model.program.steps if x.layout.reads is Layout.LAST}
    on_numba_alone = "MaxPool", "AveragePool", "GlobalMaxPool", "LRN", "ConvTranspose", "Resize", "Pad", "Slice"
    assert {(op_type, "numba") for op_type in (*on_numba_alone, "BatchNormalization", "Add")} < worked_last
    assert {op_type for op_type, backend in worked_last if backend == "numpy"} >= {"Add", "Mul"}


@pytest.mark.slow
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_go_to_the_same_places_channels_last(special):
    cases = [(between_convolutions(graph), feeds) for graph, feeds in cases_with(special) if is_between_images(graph)]
    assert len(cases) > 20
    for graph, feeds in cases:
        assert_close(on_numba(graph, feeds), hs.interpret(graph, feeds))


@pytest.mark.parametrize("group", [1, 16])
def test_an_infinite_weight_makes_nan_of_the_padding(group):
    weights = np.ones((16, 16 // group, 3, 3), np.float32)
    weights[2, 0, 0, 0] = np.inf
    graph = hs.load_graph(one_op("Conv", (1, 16, 12, 12), weights, pads=[1] * 4, group=group))
    feeds = random_feeds(graph)
    assert_close(on_numba(graph, feeds), hs.interpret(graph, feeds))


@pytest.mark.parametrize("special", [0, 30, 3e2, 3e3, 3e4, 1e6, 1e30, np.inf, np.nan])
@pytest.mark.parametrize(
    ("shape", "pads", "tile"),
    [((1, 16, 7, 7), [1] * 4, 2), ((2, 17, 11, 35), [0] * 4, 4), ((1, 40, 13, 15), [3, 2, 0, 5], 4)],
)
def test_winograd_keeps_every_result_to_its_own_window(shape, pads, tile, special):
    build = Builder()
    x = build.node("Conv", build.input("x", shape), build.weights(19, shape[1], 3, 3), build.weights(19), pads=pads)
    out_shape = hs.load_graph(build.model(x)).outputs[0].shape
    graph = hs.load_graph(build.model(build.node("Relu", build.node("Add", x, build.input("skip", out_shape)))))
    assert variant(rewritten(graph).ops[0]) == f"Winograd {tile}x{tile}"
    ordinary, feeds = random_feeds(graph, 1), random_feeds(graph)
    feeds["x"][-1, 3, 4, 5] = special
    with hs.compile(graph, "single", hs.ManualScheduler("numba")) as model:
        for each in (feeds, ordinary):
            (actual,), (expected,) = (
                model.execute(each, poisoned=True).outputs.values(),
                hs.interpret(graph, each).values(),
            )
            assert relative_error(actual, expected) <= TOLERANCES["float32"]


def test_winograd_finds_no_edges_in_a_flat_image():
    sobel = Builder().weights(16, 16, 1, 1).round(1) * 10 * np.float32([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
    graph = hs.load_graph(one_op("Conv", (1, 16, 24, 24), sobel.round()))
    (y,) = on_numba(graph, {"x0": np.full((1, 16, 24, 24), 255)}).values()
    assert not y.any()


def test_winograd_is_not_done_twice_on_ordinary_data(monkeypatch):
    graph = hs.load_graph(one_op("Conv", (1, 16, 12, 12), Builder().weights(16, 16, 3, 3), pads=[1] * 4))
    flags = []
    monkeypatch.setattr("hesched.backends.numba.winograd.when", lambda flag, then: flags.append(flag))
    with hs.compile(graph, "single", hs.ManualScheduler("numba")) as model:
        for scale, is_spoilt in ((1, False), (np.nan, True), (1e9, False), (1e-9, False), (0, False)):
            model.run({"x0": random_feeds(graph)["x0"] * scale})
            assert flags[0][0] == is_spoilt


@pytest.mark.parametrize(
    "model",
    [
        one_op("MatMul", (13, 9000), Builder().weights(9000, 70)),
        one_op("Conv", (1, 600, 5, 5), Builder().weights(70, 600, 5, 5), Builder().weights(70), pads=[2] * 4),
    ],
    ids=["one long run", "many runs"],
)
def test_a_deep_product_is_summed_in_passes(model):
    graph = hs.load_graph(model)
    assert_close(on_numba(graph, random_feeds(graph)), run_onnxruntime(model, random_feeds(graph)))


def test_a_product_is_right_for_every_way_that_rows_and_columns_fill_their_tiles():
    for rows, columns in zip(range(1, 80), np.random.default_rng(0).permutation(range(1, 80)).tolist(), strict=True):
        graph = hs.load_graph(one_op("Gemm", (rows, 5), Builder().weights(5, columns), (columns,)))
        assert_close(on_numba(graph, random_feeds(graph)), hs.interpret(graph, random_feeds(graph)))
