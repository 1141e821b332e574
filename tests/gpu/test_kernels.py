import itertools

import numpy as np
import pytest
import scipy.linalg

import hesched as hs
from hesched.backends import load_backend
from hesched.backends.cupy import products, windows
from hesched.graph.feeds import random_feeds
from hesched.graph.ops.integers import INTEGER_OPS
from hesched.support.extensions import FALLBACK
from tests.support.models import Builder, assert_close, one_op
from tests.support.op_agreement import agrees, assert_right
from tests.support.op_cases import (
    MODELS,
    cases_with,
    each_integer_case,
    each_op_case,
    each_residual_model,
    each_vast_case,
)
from tests.support.op_draws import GENERATORS, Draw
from tests.support.quantized_ops import assert_agrees, drawn_product, each_other_op, quantized_op

pytestmark = pytest.mark.usefixtures("any_gpu")


def assert_matches_interpreter(graph, feeds, tolerance=2e-5):
    with hs.compile(graph, "auto", hs.ManualScheduler("cupy")) as model:
        assert_close(model.execute(feeds, poisoned=True).outputs, hs.interpret(graph, feeds), tolerance)


def avoid_tiles(monkeypatch):
    monkeypatch.setattr(products, "_MOST_PRODUCTS", 0)
    monkeypatch.setattr(products, "_THIN", 0)


@pytest.mark.slow
@each_op_case
def test_matches_the_interpreter(model):
    graph = hs.load_graph(model)
    assert_matches_interpreter(graph, random_feeds(graph))


PRODUCTS = [model for model in MODELS if model.graph.node[0].op_type in ("Conv", "MatMul")]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["cublas", "tiles"])
def test_products_by_each_way(way, monkeypatch):
    monkeypatch.setattr(windows, "_FEW_FILTERS", 0)
    if way == "cublas":
        avoid_tiles(monkeypatch)
    for graph in map(hs.load_graph, PRODUCTS):
        assert_matches_interpreter(graph, random_feeds(graph))


@pytest.mark.slow
@pytest.mark.parametrize("parts", [1, 2, 7])
@pytest.mark.parametrize("tile", products.TILES, ids=str)
def test_every_tile_and_cut_gives_the_same_bits_in_every_run(tile, parts, monkeypatch):
    monkeypatch.setattr(products, "_cut", lambda site, extents: (tile, parts))
    convolved = one_op("Conv", (2, 106, 9, 7), (134, 53, 3, 3), (134,), group=2, pads=[1, 0, 1, 2])
    for graph in map(hs.load_graph, [convolved, one_op("MatMul", (2, 1, 70, 450), (3, 450, 65))]):
        feeds = random_feeds(graph)
        with hs.compile(graph, "auto", hs.ManualScheduler("cupy")) as model:
            first = model.execute(feeds, poisoned=True).outputs
            assert_close(first, hs.interpret(graph, feeds), 2e-5)
            np.testing.assert_equal(model.execute(feeds, poisoned=True).outputs, first)


@pytest.mark.parametrize(("shape", "axis"), [((3, 5000), 1), ((700, 37), 1), ((300, 70), 0), ((2, 33, 600), 1)])
def test_long_and_many_rows(shape, axis):
    for model in (one_op("Softmax", shape, axis=axis), one_op("ReduceMean", shape, np.array([axis]))):
        graph = hs.load_graph(model)
        assert_matches_interpreter(graph, random_feeds(graph))


def test_a_pools_indices_in_one_plane_by_columns():
    graph = hs.load_graph(one_op("MaxPool", (1, 1, 5, 4), outputs=2, kernel_shape=[2, 2], storage_order=1))
    assert_matches_interpreter(graph, random_feeds(graph))


def test_a_window_over_nothing_but_padding_has_no_index():
    graph = hs.load_graph(one_op("MaxPool", (1, 2, 3), outputs=2, kernel_shape=[2], pads=[2, 2]))
    feeds = random_feeds(graph)
    with hs.compile(graph, "auto", hs.ManualScheduler("cupy")) as model:
        assert_close(model.run(feeds), hs.interpret(graph, feeds))  # Poison would read as the -1 that is wanted.


def test_a_window_over_more_channels_than_a_launch_can_count_is_cut_to_those_there_are():
    graph = hs.load_graph(one_op("LRN", (1, 2, 4), size=2**31, alpha=2.0**31))
    assert_matches_interpreter(graph, random_feeds(graph))


def test_resizing_needs_no_scratch_larger_than_its_ends():
    side = 50_000
    graph = hs.load_graph(one_op("Resize", (1, 1, 1, side), "", "", np.array([1, 1, side, 1]), mode="linear"))
    assert_matches_interpreter(graph, random_feeds(graph))


@pytest.mark.parametrize(
    "model",
    [
        one_op("Sum", *[(2,)] * 400),
        one_op("MaxPool", (1, 1, 4), kernel_shape=[2], strides=[2**31]),
        one_op("Conv", (1, 1, 4), (1, 1, 1), dilations=[2**31]),
    ],
    ids=["parameters", "stride", "dilation"],
)
def test_what_a_launch_cannot_hold_is_left_to_other_backends(model):
    (op,) = hs.load_graph(model).ops
    assert load_backend("numpy").takes(op)
    assert not load_backend("cupy").takes(op)


def test_has_every_op_that_numpy_has():
    on_the_host = (FALLBACK, *INTEGER_OPS)
    assert load_backend("cupy").op_types == [x for x in load_backend("numpy").op_types if x not in on_the_host]


@pytest.mark.slow
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_go_where_the_interpreter_sends_them(special):
    for graph, feeds in cases_with(special):
        assert_matches_interpreter(graph, feeds)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-2), (np.float64, 1e-12)])
def test_other_floats(dtype, tolerance):
    build = Builder()
    x = build.node("Conv", build.input("x", (1, 3, 6, 6), dtype), build.weights(4, 3, 3, 3).astype(dtype))
    x = build.node("AveragePool", build.node("LRN", build.node("Relu", x), size=3), kernel_shape=[2, 2])
    spread = build.node("ConvTranspose", x, build.weights(4, 2, 2, 2).astype(dtype), strides=[2, 2])
    means = build.node("ReduceMean", build.node("Pad", spread, np.array([1] * 8), dtype(0.5)), np.array([1]))
    graph = hs.load_graph(build.model(x, build.node("Softmax", build.node("Sigmoid", x)), means))
    assert_matches_interpreter(graph, random_feeds(graph), tolerance)


@pytest.mark.parametrize("op_type", ["Mul", "MatMul", "Gemm"])
@pytest.mark.parametrize("side", [1, 3])
def test_denormals_are_kept(op_type, side):
    """An operand and the result are both below float32's least normal number, which is 2 ** -126."""
    graph, unit = hs.load_graph(one_op(op_type, (side, side), (side, side))), np.eye(side, dtype=np.float32)
    with hs.compile(graph, "auto", hs.ManualScheduler("cupy")) as model:
        (result,) = model.run({"x0": unit * 2.0**-140, "x1": unit * 4}).values()
    assert result.tolist() == (np.eye(side) * 2.0**-138).tolist()


def test_integer_division_rounds_toward_zero_and_survives_zero():
    graph = hs.load_graph(one_op("Div", (5,), (5,), dtype=np.int64))
    assert_matches_interpreter(graph, {"x0": [8, -8, 7, -7, 3], "x1": [-3, 3, -2, 2, 0]})


@each_integer_case
def test_integer_results_are_exact(model, feeds, expected):
    with hs.compile(hs.load_graph(model), "auto", hs.ManualScheduler("cupy")) as compiled:
        assert [result.tolist() for result in compiled.run(feeds).values()] == [expected]


@pytest.mark.parametrize(("op_type", "extent"), [("Conv", 5), ("ConvTranspose", 3)])
def test_a_batch_too_large_for_one_set_of_patches(op_type, extent, monkeypatch):
    avoid_tiles(monkeypatch)
    monkeypatch.setattr(windows, "_FEW_FILTERS", 0)
    monkeypatch.setattr(windows, "_PATCH_ELEMENTS", 2 * 2 * 9 * 9)
    graph = hs.load_graph(one_op(op_type, (5, 2, extent, extent), (2, 2, 3, 3)))
    assert_matches_interpreter(graph, random_feeds(graph))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "inception_v1"])
def test_whole_networks(name):
    graph = hs.load_graph(f"zoo:{name}")
    assert_matches_interpreter(graph, random_feeds(graph), 1e-3)


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_an_index_out_of_range_fails_that_run_alone(index):
    build = Builder()
    picked = build.node("Gather", build.weights(5, 3), build.input("ids", (2,), np.int64), name="lookup")
    graph = hs.load_graph(build.model(picked))
    with hs.compile(graph, "auto", hs.ManualScheduler("cupy")) as model:
        with pytest.raises(hs.KernelError, match=r"'lookup' .* outside -5 to 4"):
            model.run({"ids": [0, index]})
        assert_close(model.run({"ids": [-5, 4]}), hs.interpret(graph, {"ids": [-5, 4]}), 0)


@pytest.mark.parametrize(("size", "tile"), [(50, 16), (300, 300), (700, 256)])
def test_cholesky_matches_scipy_and_refuses_an_indefinite_matrix(size, tile):
    graph = hs.load_graph(f"zoo:cholesky:size={size},tile={tile}")
    ((name, matrix),) = random_feeds(graph).items()
    with hs.compile(graph, "auto", hs.ManualScheduler("cupy")) as model:
        # The last is positive, so it shows only in what the solver leaves where it gives up.
        for place, spoilt in [(0, 0.0), (size // 2, -1.0), (size - 1, -1.0), (size - 1, np.nan), (size - 1, 1e-30)]:
            indefinite = matrix.copy()
            indefinite[place, place] = spoilt
            with pytest.raises(hs.KernelError, match="not positive definite"):
                model.run({name: indefinite})
        (factor,) = model.execute({name: matrix}, poisoned=True).outputs.values()
    np.testing.assert_allclose(factor, scipy.linalg.cholesky(matrix, lower=True), rtol=0, atol=1e-10)


@pytest.mark.parametrize("way", ["cublas", "tiles"])
def test_a_linear_layer_with_its_bias_and_activation_fused(way, monkeypatch):
    if way == "cublas":
        avoid_tiles(monkeypatch)
    build = Builder()
    product = build.node("MatMul", build.input("x", (2, 5, 7)), build.weights(7, 9))
    graph = hs.load_graph(build.model(build.node("Relu", build.node("Add", product, build.weights(9)))))
    assert_matches_interpreter(graph, random_feeds(graph))


@pytest.mark.parametrize("way", ["cublas", "tiles"])
@each_residual_model
def test_a_fused_residual(model, way, monkeypatch):
    if way == "cublas":
        avoid_tiles(monkeypatch)
    graph = hs.load_graph(model)
    assert_matches_interpreter(graph, random_feeds(graph))


@each_vast_case
def test_cost_follows_the_tensors_and_not_the_attributes(model, x, expected):
    with hs.compile(hs.load_graph(model), "auto", hs.ManualScheduler("cupy")) as compiled:
        for result, wanted in zip(compiled.run({"x0": x}).values(), expected, strict=True):
            np.testing.assert_allclose(result, np.reshape(wanted, result.shape), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("op_type", GENERATORS)
def test_random_nodes_with_edge_values(op_type):
    draws = (Draw(op_type, seed) for seed in itertools.count())
    for draw in itertools.islice((each for each in draws if each.has_edges), 3):
        graph = hs.load_graph(draw.made)
        with hs.compile(graph, "auto", hs.ManualScheduler("cupy")) as model:
            pairs = zip(model.run(draw.feeds).values(), hs.interpret(graph, draw.feeds).values(), strict=True)
        for got, wanted in pairs:
            assert_right("cupy", draw, got, wanted, agrees(op_type, got, wanted))


@pytest.mark.parametrize("form", ["static", "fixed", "float"])
def test_quantised_products(form):
    for seed in range(4):
        assert_agrees(*drawn_product(seed, form), "cupy")


@each_other_op
def test_other_quantised_ops(op_type, shapes, constants, attributes):
    assert_agrees(*quantized_op(np.random.default_rng(0), op_type, shapes, constants, **attributes), "cupy")
