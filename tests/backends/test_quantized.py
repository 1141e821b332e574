"""The kernels of quantised ops, against their meanings, and those against plain integer arithmetic."""

from dataclasses import replace

import numpy as np
import pytest

from hesched.backends import load_backend
from hesched.backends.numba import dots
from hesched.backends.numba.finishing import Finish, Finisher
from hesched.backends.numba.integer_products import WINOGRAD
from hesched.graph.building import make_op
from hesched.graph.fixed_point import Multiplier
from hesched.graph.interpreter import evaluate
from hesched.graph.model import Op, Tensor
from hesched.graph.quantization import Quantization, Scheme
from hesched.graph.quantized_ops import level_range
from tests.support.quantized_ops import FLOAT, assert_agrees, drawn_product, each_other_op, quantized_op, run

QUADS = {
    "native": dots.QUADS,
    "pairs": None,
    "uint8 quads": dots.spelt_out(np.uint8, np.int8),
    "int8 quads": dots.spelt_out(np.int8, np.int8),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["static", "fixed", "dynamic", "float"])
@pytest.mark.parametrize("quads", QUADS)
def test_integer_products(quads, form, monkeypatch):
    monkeypatch.setattr(dots, "QUADS", QUADS[quads])
    for seed in range(24):
        op, feeds = drawn_product(seed + 24 * list(QUADS).index(quads), form)
        assert load_backend("numba").variants(op) != ["through floats"]
        assert_agrees(op, feeds, "numba", is_exact=form == "fixed")


@pytest.mark.parametrize("form", ["static", "fixed", "dynamic", "float"])
def test_products_with_numpy(form):
    for seed in range(12):
        assert_agrees(*drawn_product(seed, form), "numpy")


@pytest.mark.parametrize("form", ["static", "fixed"])
@pytest.mark.parametrize("shapes", [[(2, 19, 9, 9)] * 2, [(2, 19, 9, 9), (19, 1, 1)], [(1000,), ()]])
@pytest.mark.parametrize("op_type", ["Add", "Sub"])
def test_add_and_sub(op_type, shapes, form):
    for seed in range(4):
        op, feeds = quantized_op(np.random.default_rng(seed), op_type, shapes, [1][: seed % 2], form)
        assert_agrees(op, feeds, "numba", is_exact=form == "fixed")
        assert_agrees(op, feeds, "numpy")


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@each_other_op
def test_any_other_op_goes_through_floats(op_type, shapes, constants, attributes, backend):
    for seed, form in enumerate(["static", "static", "float"]):
        assert_agrees(
            *quantized_op(np.random.default_rng(seed), op_type, shapes, constants, form, **attributes), backend
        )


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_conversions_round_halves_to_even_and_saturate(backend):
    how, real, level = Quantization.of(0.5, 3), Tensor("x", (9,), FLOAT), Tensor("y", (9,), np.dtype(np.int8))
    x = np.array([0.25, 0.75, -0.25, -0.75, 1e30, -np.inf, np.nan, 62, 0.3], FLOAT)
    quantize = Op("q", "QuantizeLinear", (real,), (level,), quantization=Scheme((None,), how))
    expected = [3, 5, 3, 1, 127, -128, -128, 127, 4]
    assert run(quantize, {"x": x}, backend).tolist() == evaluate(quantize, {"x": x})["y"].tolist() == expected
    ends = (replace(level, name="x"),), (replace(real, name="y"),)
    dequantize = Op("dq", "DequantizeLinear", *ends, quantization=Scheme((how,), None))
    assert run(dequantize, {"x": np.array(expected, np.int8)}, backend).tolist() == [(n - 3) / 2 for n in expected]


def test_sums_of_the_largest_products_do_not_saturate():
    x, weights = (
        Tensor("x", (1, 4096), np.dtype(np.uint8)),
        Tensor.constant("w", np.full((4096, 2), [127, -128], np.int8)),
    )
    unit = Quantization.of(1)
    op = Op("op", "MatMul", (x, weights), (Tensor("y", (1, 2), FLOAT),), quantization=Scheme((unit, unit), None))
    assert run(op, {"x": np.full(x.shape, 255, np.uint8)}, "numba").tolist() == [[4096 * 255 * 127, 4096 * 255 * -128]]


def test_a_nan_spoils_a_dynamic_range_and_so_the_whole_result():
    op, feeds = quantized_op(np.random.default_rng(0), "MatMul", [(3, 20), (20, 5)], [1], "dynamic")
    feeds["x0"][1, 7] = np.nan
    assert np.isnan([run(op, feeds, "numba"), run(op, feeds, "numpy"), evaluate(op, feeds)["y"]]).all()


@pytest.mark.parametrize("form", ["fixed", "dynamic"])
@pytest.mark.parametrize(
    ("shape", "filters", "pads"),
    [((1, 32, 7, 7), 32, [1] * 4), ((2, 45, 9, 12), 37, [0, 2, 1, 0]), ((1, 33, 57, 31), 70, [1] * 4)],
)
def test_winograds_integer_sums_are_exact(shape, filters, pads, form, monkeypatch):
    monkeypatch.setattr(dots, "QUADS", None)
    shapes = [shape, (filters, shape[1], 3, 3), (filters,)]
    op, feeds = quantized_op(np.random.default_rng(filters), "Conv", shapes, [1, 2], form, pads=pads)
    assert load_backend("numba").variants(op) == [WINOGRAD]
    assert_agrees(op, feeds, "numba", is_exact=form == "fixed")


@pytest.mark.parametrize("channels", [917, 918])
def test_winograds_largest_sums_do_not_overflow(channels, monkeypatch):
    monkeypatch.setattr(dots, "QUADS", None)
    x, weights = Tensor("x", (1, channels, 8, 8), FLOAT), Tensor.constant("w", np.zeros((32, channels, 3, 3), np.uint8))
    op = make_op("op", "Conv", [x, Tensor("w", weights.shape, FLOAT)], ["y"], {}, 19)
    scheme = Scheme((Quantization.of(1), Quantization.of(1, 255)), None)
    op = replace(op, inputs=(replace(x, dtype=np.dtype(np.uint8)), weights), quantization=scheme)
    assert (run(op, {"x": np.full(x.shape, 255, np.uint8)}, "numba") == np.float32(-9 * channels * 255**2)).all()


def test_a_dynamic_range_covers_the_pixels_that_a_stride_skips():
    op, feeds = quantized_op(
        np.random.default_rng(0), "Conv", [(1, 4, 6, 6), (5, 4, 1, 1)], [1], "dynamic", strides=[2, 2]
    )
    feeds["x0"][0, 0, 1, 1] = 99
    assert_agrees(op, feeds, "numba")


@pytest.mark.parametrize("channels", [1, 7, 48, 301])
@pytest.mark.parametrize("seed", range(4))
def test_any_sum_is_rounded_as_tflites_integers_round_it(channels, seed):
    """Powers of two make ties. The result lies inside a wider one, whose other levels must stay."""
    random = np.random.default_rng(seed)
    op, _ = quantized_op(random, "MatMul", [(1, 4), (4, channels)], [1], "fixed")
    how, exponents = op.scheme.output, random.uniform(-31, 5, channels)
    unit = float(how.scale) * 2.0 ** np.where(random.random(channels) < 0.5, exponents, np.round(exponents))
    multiplier = Multiplier.of(unit / how.scale)
    near = np.round(random.integers(-600, 600, (200, channels)) / 2 / (unit / how.scale))
    far = random.integers(-(2**26), 2**26, (20, channels))
    sums = np.clip([*near + random.integers(-1, 2, near.shape), *far], -(2**31), 2**31 - 1).astype(np.int32)
    wide = np.full((len(sums), channels + seed), 77, op.output.dtype)
    finish = Finish(unit, np.zeros(channels), np.zeros(channels, np.int64), np.array([1, 0], np.float32))
    Finisher(op, finish)(wide[:, :channels], sums)()
    expected = np.clip(multiplier.times(sums.astype(np.int64)) + how.zero_point, *level_range(op))
    np.testing.assert_array_equal(wide[:, :channels], expected)
    assert (wide[:, channels:] == 77).all()
