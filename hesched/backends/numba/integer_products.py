"""Quantised convolutions and matrix products, with exact integer sums.

The result is made in bands of rows, so that what passes between the three steps stays in the cache:

    levels ─ stage ─▶ words, padded ─ tiles ─▶ int32 sums ─ finish ─▶ levels, or floats

A product of matrices is a convolution with a window of one pixel. A depthwise convolution sums so few terms that
float32 holds them exactly, so it borrows the float kernel, which reads the levels themselves.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hesched.backends.backend import Site
from hesched.backends.native import NativeCall, chain
from hesched.backends.numba import dots, integer_winograd, levels
from hesched.backends.numba.channels_last import is_channels_last, pixels, windows
from hesched.backends.numba.finishing import Finish, Finisher
from hesched.backends.numba.layout import copy, fill
from hesched.backends.numba.products import as_right, integer_panels, prepared, product, rows_of
from hesched.backends.numba.sliding import weighted_levels
from hesched.backends.views import aligned_copy
from hesched.graph.fixed_point import channel_axis_of_weights
from hesched.graph.model import Array, Op
from hesched.graph.ops.convolution import Axis, Window
from hesched.graph.quantization import Dynamic, Quantization, real_values

DEPTHWISE, WINOGRAD = "depthwise", "pairs, Winograd 2x2"
_BAND_BYTES = 96 << 10
_LEAST_BAND_PIXELS = 96
"""Each band reads all the weights again."""
_MOST_EXACT_TAPS = 2**24 // 255**2
_MOST_DEPTH = 2**31 // 255**2


def algorithm(op: Op) -> str | None:
    """The name of the way in which the op's sums are made here, or ``None`` if they cannot be."""
    if op.type not in ("Conv", "Gemm", "MatMul") or not op.quantization or not all(x.size for x in op.inputs):
        return None
    (x, weights, *terms), (left, right, *_), output = op.inputs, *op.scheme[:2]
    channels = op.output.shape[1 if op.type == "Conv" else -1] if op.output.rank else 0
    takes_input = (left is Dynamic.TENSOR and x.dtype == np.float32 and not output) or (
        isinstance(left, Quantization) and left.axis is None and x.dtype.itemsize == 1
    )
    takes_weights = weights.is_constant and weights.dtype.itemsize == 1 and isinstance(right, Quantization)
    takes_bias = all(bias.is_constant and bias.shape[-1:] == (bias.size,) == (channels,) for bias in terms[:1])
    takes_result = op.output.dtype.itemsize == 1 and output.axis is None if output else op.output.dtype == np.float32
    takes_residual = all(not output and each.dtype == np.float32 for each in terms[1:])
    if not (takes_input and takes_weights and takes_bias and takes_result and takes_residual):
        return None
    assert isinstance(right, Quantization)
    if right.axis not in (None, channel_axis_of_weights(op)) or weights.size // channels > _MOST_DEPTH:
        return None
    if op.type != "Conv":
        is_plain = op.attrs.get("alpha", 1) == op.attrs.get("beta", 1) == 1 and not op.attrs.get("transpose_a")
        return _dot(op).name if is_plain and weights.rank == 2 else None
    if op.attrs["window"].is_mostly_padding:
        return None
    if op.attrs["group"] == 1:
        return WINOGRAD if _dot(op) is dots.PAIRS and integer_winograd.suits(op) else _dot(op).name
    is_depthwise = op.attrs["group"] == x.shape[1] and weights.size // channels <= _MOST_EXACT_TAPS
    return DEPTHWISE if is_depthwise else None


def _dot(op: Op) -> dots.Dot:
    """Quads need weights that are int8 once their zero point is gone."""
    how = op.scheme.inputs[1]
    assert isinstance(how, Quantization)
    is_symmetric = (how.zero_point == (128 if op.inputs[1].dtype == np.uint8 else 0)).all()
    return dots.QUADS if dots.QUADS and is_symmetric else dots.PAIRS


def matrix_product(
    site: Site, a: Array, b: Array, bias: Array | None = None, residual: Array | None = None
) -> NativeCall | None:
    def as_image(matrix: Array) -> Array:
        return matrix.reshape(-1, matrix.shape[-1]).T[None]

    x, filters = as_image(a), _centred(site.op) if site.op.attrs.get("transpose_b") else _centred(site.op).T
    window = Window([Axis(x.shape[2], 1, 1, 1, 0, 0, x.shape[2])])
    added = None if residual is None else as_image(residual)
    return _in_bands(site, as_image(site.out), x, filters[..., None], added, window)


def convolution(
    site: Site, x: Array, weights: Array, bias: Array | None = None, residual: Array | None = None
) -> NativeCall | None:
    return _in_bands(site, site.out, x, _centred(site.op), residual, site.op.attrs["window"])


def _centred(op: Op) -> Array:
    """The weights less their zero points."""
    how, weights = op.scheme.inputs[1], op.inputs[1].among({})
    assert isinstance(how, Quantization)
    return np.asarray(weights.astype(np.int16) - how.spread(weights.ndim)[1].astype(np.int16))


class _Staging(NamedTuple):
    """How the input becomes what the sums are made of."""

    convert: Callable[[Array, Array], NativeCall]
    padding: Array
    terms: Array
    """The input's scale if only a run can tell it, and the staged level of zero."""
    before: NativeCall | None = None


def _staging(x: Array, how: object, dtype: type) -> _Staging:
    if not isinstance(how, Quantization):
        found, finding = levels.find_range(x, dtype)
        return _Staging(lambda out, own: levels.quantize(out, own, found.terms), found.padding, found.terms, finding)
    is_byte = np.dtype(dtype).itemsize == 1
    offset = np.iinfo(dtype).min - np.iinfo(x.dtype).min if is_byte else -int(how.zero_point)
    zero = int(how.zero_point) + offset
    return _Staging(
        lambda out, own: levels.shift(out, own, offset), np.array(zero, dtype), np.array([1, zero], np.float32)
    )


_Summing = Callable[[Array, Array, Window], list[NativeCall | None]]
"""From a band's sums, its rows of the input and its window."""


def _in_bands(
    site: Site, out: Array, x: Array, filters: Array, residual: Array | None, window: Window
) -> NativeCall | None:
    """The arrays have the axes of a convolution, and ``out`` and ``residual`` are channels-last."""
    op, way, channels = site.op, algorithm(site.op), len(filters)
    dot = None if way == DEPTHWISE else _dot(op)
    staging = _staging(x, op.scheme.inputs[0], dot.left if dot else np.uint8)
    if max(window.kernel) == 1 and not window.is_padded:  # The pixels between the strides count only for the range.
        x = x[:, :, *(slice(None, None, axis.stride) for axis in window)]
        window = Window(axis._replace(extent=axis.positions, stride=1) for axis in window)
    least_pixels, side = {DEPTHWISE: (1, 1), WINOGRAD: (2 * _LEAST_BAND_PIXELS, 2)}.get(
        way or "", (_LEAST_BAND_PIXELS, 1)
    )
    width = -(-x.shape[1] // dot.per_word) * dot.per_word if dot else channels
    bands = list(_bands(window, 4 * channels + staging.padding.itemsize * width, least_pixels, side))
    own_windows = [own for _, _, own in bands]
    if dot:
        summing = _by_tiles(site, dot, filters, staging, own_windows, width)
    else:
        summing = _by_sliding(site, x, filters, staging, own_windows)
    sums = site.scratch(
        (max(math.prod(own.positions) for own in own_windows), channels), np.int32 if dot else np.float32
    )
    finisher, calls = Finisher(op, _finish(op, filters, staging.terms, has_zeros=bool(dot))), [staging.before]
    for image in range(len(x)):
        for rows, kept, own in bands:
            band, own_sums = np.s_[image : image + 1, :, rows], sums[: math.prod(own.positions)]
            calls += summing(own_sums.view(np.float32), x[image : image + 1, :, kept], own)
            calls.append(finisher(pixels(out[band]), own_sums, None if residual is None else pixels(residual[band])))
    return chain(calls)


def _finish(op: Op, filters: Array, input_terms: Array, has_zeros: bool) -> Finish:
    """Sums that ``has_zeros`` are of the staged levels themselves, and not of their distances from zero."""
    left, right, *others = op.scheme.inputs
    assert isinstance(right, Quantization)
    unit = np.broadcast_to(right.scale * (left.scale if isinstance(left, Quantization) else 1), len(filters))
    bias = real_values(op.inputs[2].among({}), others[0]).ravel() if others else np.zeros(len(filters))
    return Finish(unit, bias, has_zeros * filters.reshape(len(filters), -1).sum(axis=1, dtype=np.int64), input_terms)


def _bands(window: Window, pixel_bytes: int, least_pixels: int, side: int) -> Iterator[tuple[slice, slice, Window]]:
    """Each one's rows of the result and of the input, and its window. All but the last are whole tiles high."""
    down, across = window[0], math.prod(window.positions[1:])
    most = max(_BAND_BYTES // (pixel_bytes * across), math.ceil(least_pixels / across), 2 * down.span - 2, 1)
    # A band that lay wholly on the padding would have no input.
    count = math.ceil(down.positions / most) if max(down.before, down.after) < down.span else 1
    height = side * math.ceil(down.positions / count / side)
    for first in range(0, down.positions, height):
        end = min(first + height, down.positions)
        kept, axis = down.part(first, end) if height < down.positions else (range(down.extent), down)
        yield slice(first, end), slice(kept.start, kept.stop), Window([axis, *window[1:]])


def _padding(wide: Array, window: Window, zero: Array) -> Iterator[NativeCall | None]:
    for axis, inside in enumerate(window.interior, start=2):
        edges = np.moveaxis(wide, axis, 0)
        for edge in (edges[: inside.start], edges[inside.stop :]):
            # Zeros are written a word at a time.
            yield copy(edge, zero) if zero.itemsize == 1 else fill(np.moveaxis(edge, 2, -1).view(np.float32), 0.0)


def _by_tiles(
    site: Site, dot: dots.Dot, filters: Array, staging: _Staging, own_windows: list[Window], width: int
) -> _Summing:
    """Tiles read the padding, so it is staged too."""
    is_winograd = algorithm(site.op) == WINOGRAD
    of_words = integer_winograd.summing(site, filters, own_windows[0]) if is_winograd else _directly(site, dot, filters)
    staged = site.scratch((1, *np.max([own.padded for own in own_windows], axis=0), width), dot.left)

    def summing(sums: Array, x: Array, window: Window) -> list[NativeCall | None]:
        rows = staged[:, : window.padded[0]]
        wide, words = np.moveaxis(rows, -1, 1), np.moveaxis(rows.view(np.float32), -1, 1)
        inside = staging.convert(wide[:, : x.shape[1], *window.interior], x) if x.size else None
        return [inside, *_padding(wide, window, staging.padding), of_words(sums, words, window)]

    return summing


def _directly(site: Site, dot: dots.Dot, filters: Array) -> Callable[[Array, Array, Window], NativeCall | None]:
    axes = filters.ndim - 1
    panels = prepared(site.op.inputs[1], (dot.name, site.op), lambda: integer_panels(np.moveaxis(filters, 1, -1), dot))
    right = as_right(panels, (), axes)

    def summing(sums: Array, words: Array, window: Window) -> NativeCall | None:
        return product(site, sums, rows_of(windows(words, window), (), axes, axes), right, dot=dot)

    return summing


def _by_sliding(site: Site, whole: Array, filters: Array, staging: _Staging, own_windows: list[Window]) -> _Summing:
    """It skips the padding, and reads the levels where they lie if it can."""
    factors, channels = aligned_copy(filters.reshape(len(filters), -1).T, np.float32), whole.shape[1]
    is_in_place = whole.itemsize == 1 and is_channels_last(whole) and channels == len(filters)
    extents = np.max([own.extents for own in own_windows], axis=0)
    staged = site.scratch((0 if is_in_place else 1, *extents, len(filters)), np.uint8)

    def summing(sums: Array, x: Array, window: Window) -> list[NativeCall | None]:
        calls: list[NativeCall | None] = []
        if not is_in_place:  # A channel with several filters is staged once for each.
            source, x = x[0, :, None], np.moveaxis(staged[:, : window.extents[0]], -1, 1)
            calls += [staging.convert(x.reshape(channels, -1, *x.shape[2:]), source)] if x.size else []
        out = np.moveaxis(sums.reshape(1, *window.positions, -1), -1, 1)
        return [*calls, weighted_levels(out, x, staging.terms[1:], window, factors)]

    return summing
