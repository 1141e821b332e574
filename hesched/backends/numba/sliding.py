"""Windows that stay within one channel, channels-last: depthwise convolution and pools.

A vector holds several channels of one pixel, so a tap is one load whatever the stride. Nothing is padded. Tables say
which taps lie on the input: for each line of the result, the lines of the input under its windows, and for each column,
the taps along the last axis. Four sums are kept at a time: of neighbouring columns that have all their taps, or else of
one column's channels.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hesched.backends.backend import Site
from hesched.backends.native import Bytes, Floats, Ints, NativeCall, chain, specialised, typed
from hesched.backends.numba.channels_last import padded, pixels
from hesched.backends.numba.layout import copy, offsets
from hesched.backends.numba.vector_math import clamp, load, store
from hesched.backends.numba.vectors import LANES, Vector, load_bytes, maximum, multiply_add, splat
from hesched.backends.views import aligned_copy, steps
from hesched.graph.model import Array
from hesched.graph.ops.convolution import Window
from hesched.graph.ops.elementwise import NO_CLIP, Clip
from hesched.support.jit import inlined

_MAXIMUM, _MEAN, _WEIGHTED, _WEIGHTED_LEVELS = range(4)
_AT_ONCE = 4
_UNUSED = np.zeros(1, np.float32)


_Four = tuple[Vector, ...]


class _Pixels(NamedTuple):
    values: Floats
    channels: int
    pitch: int


class _Input(NamedTuple):
    values: Bytes
    flip: int = 0
    zero: Floats = _UNUSED
    """Of levels: the bits that make them unsigned, and the level of zero once they are."""


class _Terms(NamedTuple):
    factors: Floats
    """For a weighted sum, by tap and channel. For a mean, by pixel."""
    bias: Floats = _UNUSED
    clip: Clip = NO_CLIP


class _Lines(NamedTuple):
    """Line ``n`` of the result reads the lines ``firsts[n]`` up to ``firsts[n + 1]`` of the other two tables."""

    total: int
    firsts: Ints
    sources: Ints
    weights: Ints


class _Columns(NamedTuple):
    """By column: where its first tap on the input lies, in a line and among the weights, and how many taps do."""

    total: int
    sources: Ints
    weights: Ints
    taps: Ints
    whole: tuple[int, int]
    """The first column that has all its taps, and the end of those."""
    stride: int
    dilation: int


def depthwise(site: Site, x: Array, weights: Array, bias: Array | None, clip: Clip) -> NativeCall | None:
    window, calls = site.op.attrs["window"], []
    by_tap = weights.reshape(len(weights), -1).T if weights.flags.c_contiguous else pixels(weights.swapaxes(0, 1))
    if site.op.inputs[1].is_constant and np.isfinite(weights).all():
        factors = aligned_copy(by_tap, np.float32)
    else:  # Infinity times the padding's zero is NaN, so the padding must really be there.
        factors, (x, padding) = site.scratch(by_tap.shape), padded(site, x, window)
        window = Window(axis._replace(extent=axis.padded, before=0, after=0) for axis in window)
        calls = [copy(factors, by_tap), padding]
    biases = np.zeros(len(weights), np.float32) if bias is None else bias
    return chain([*calls, _sliding(_WEIGHTED, site.out, x, window, _Terms(factors, biases, clip))])


def weighted_levels(out: Array, x: Array, zero: Array, window: Window, factors: Array) -> NativeCall:
    """Sums in float32, of 8-bit levels. ``zero`` is counted from the lowest, and ``factors`` are by tap and channel."""
    return _sliding(_WEIGHTED_LEVELS, out, x, window, _Terms(factors), 128 * (x.dtype == np.int8), zero)


def pool(out: Array, x: Array, window: Window, factors: Array | None) -> NativeCall:
    """Each window's sum times its position's factor or, with no factors, its maximum."""
    if factors is None:
        return _sliding(_MAXIMUM, out, x, window, _Terms(_UNUSED))
    return _sliding(_MEAN, out, x, window, _Terms(np.tile(factors.ravel(), len(x))))


def _sliding(mode: int, out: Array, x: Array, window: Window, terms: _Terms, *as_levels: Any) -> NativeCall:
    (batch, _, *outer_steps, step), channels, across = steps(x), x.shape[1], window[-1]
    sources, is_inside = offsets([len(x)], [batch])[:, None], np.ones((len(x), 1), np.bool_)
    for axis, own in zip(window[:-1], outer_steps, strict=True):
        elements = np.add.outer(np.arange(axis.positions) * axis.stride, np.arange(axis.kernel) * axis.dilation)
        elements = elements[None, :, None, :] - axis.before
        shape = len(sources) * axis.positions, -1
        sources = (sources[:, None, :, None] + elements * own).reshape(shape)
        is_inside = (is_inside[:, None, :, None] & (elements >= 0) & (elements < axis.extent)).reshape(shape)
    weights = np.broadcast_to(np.arange(sources.shape[1]) * across.kernel * channels, sources.shape)
    lines = _Lines(len(sources), np.cumsum([0, *is_inside.sum(axis=1)]), sources[is_inside], weights[is_inside])

    firsts, taps = across.taps_within(across.before, across.before + across.extent)
    whole = np.flatnonzero(taps == across.kernel)
    columns = _Columns(
        across.positions,
        across.elements_within()[0] * step,
        firsts * channels,
        taps,
        (whole[0], whole[-1] + 1) if len(whole) >= _AT_ONCE and channels >= LANES else (0, 0),
        across.stride * step,
        across.dilation * step,
    )
    return _KERNELS[mode](_Pixels(out, channels, steps(pixels(out))[0]), _Input(x, *as_levels), lines, columns, terms)


class _Taps(NamedTuple):
    """Those of one pixel of the result, for one vector of its channels."""

    pixel: int
    channel: int
    line: int
    column: int


@inlined
def _read(mode: int, x: _Input, index: int, count: int) -> Vector:
    if mode == _WEIGHTED_LEVELS:
        return load_bytes(x.values, index, count, x.flip, x.zero[0])
    return load(typed(x.values, np.float32), index, count)


@inlined
def _read_four(mode: int, x: _Input, first: int, step: int) -> _Four:
    a, b = _read(mode, x, first, LANES), _read(mode, x, first + step, LANES)
    return a, b, _read(mode, x, first + 2 * step, LANES), _read(mode, x, first + 3 * step, LANES)


@inlined
def _initial(mode: int, terms: _Terms, channel: int, count: int) -> Vector:
    return load(terms.bias, channel, count) if mode == _WEIGHTED else splat(-math.inf if mode == _MAXIMUM else 0.0)


@inlined
def _joined(mode: int, total: Vector, value: Vector, terms: _Terms, weight: int, count: int) -> Vector:
    if mode >= _WEIGHTED:
        return multiply_add(value, load(terms.factors, weight, count), total)
    return total + value if mode == _MEAN else maximum(total, value)


@inlined
def _finish(mode: int, total: Vector, out: _Pixels, pixel: int, channel: int, terms: _Terms, count: int) -> None:
    if mode in (_MEAN, _WEIGHTED):
        total = clamp(total, terms.clip) if mode == _WEIGHTED else total * splat(terms.factors[pixel])
    store(out.values, pixel * out.pitch + channel, count, total)


@inlined
def _one(mode: int, out: _Pixels, x: _Input, lines: _Lines, columns: _Columns, terms: _Terms, at: _Taps) -> None:
    count = out.channels - at.channel
    total = _initial(mode, terms, at.channel, count)
    for row in range(lines.firsts[at.line], lines.firsts[at.line + 1]):
        source = lines.sources[row] + columns.sources[at.column] + at.channel
        weight = lines.weights[row] + columns.weights[at.column] + at.channel
        for tap in range(columns.taps[at.column]):
            value = _read(mode, x, source + tap * columns.dilation, count)
            total = _joined(mode, total, value, terms, weight + tap * out.channels, count)
    _finish(mode, total, out, at.pixel, at.channel, terms, count)


@inlined
def _tap(mode: int, sums: _Four, values: _Four, terms: _Terms, weight: int, lanes: int) -> _Four:
    return (
        _joined(mode, sums[0], values[0], terms, weight, LANES),
        _joined(mode, sums[1], values[1], terms, weight + lanes, LANES),
        _joined(mode, sums[2], values[2], terms, weight + 2 * lanes, LANES),
        _joined(mode, sums[3], values[3], terms, weight + 3 * lanes, LANES),
    )


@inlined
def _four(
    mode: int, out: _Pixels, x: _Input, lines: _Lines, columns: _Columns, terms: _Terms, at: _Taps, lanes: int
) -> None:
    """Four vectors of one pixel's channels or, where ``lanes`` is 0, one vector of each of four pixels."""
    step, dilation, channels, taps = lanes or columns.stride, columns.dilation, out.channels, columns.taps[at.column]
    sums = (
        _initial(mode, terms, at.channel, LANES),
        _initial(mode, terms, at.channel + lanes, LANES),
        _initial(mode, terms, at.channel + 2 * lanes, LANES),
        _initial(mode, terms, at.channel + 3 * lanes, LANES),
    )
    for row in range(lines.firsts[at.line], lines.firsts[at.line + 1]):
        source = lines.sources[row] + columns.sources[at.column] + at.channel
        weight = lines.weights[row] + columns.weights[at.column] + at.channel
        if lanes == 0 and taps == 3 and step == dilation:  # So short a loop would cost as much as its work.
            a, b, c, d = _read_four(mode, x, source, step)
            e, f = _read(mode, x, source + 4 * step, LANES), _read(mode, x, source + 5 * step, LANES)
            sums = _tap(mode, sums, (a, b, c, d), terms, weight, lanes)
            sums = _tap(mode, sums, (b, c, d, e), terms, weight + channels, lanes)
            sums = _tap(mode, sums, (c, d, e, f), terms, weight + 2 * channels, lanes)
        elif lanes == 0 and taps == 3 and step == 2 * dilation:
            a, b, c, d = _read_four(mode, x, source, step)
            sums = _tap(mode, sums, (a, b, c, d), terms, weight, lanes)
            sums = _tap(mode, sums, _read_four(mode, x, source + dilation, step), terms, weight + channels, lanes)
            e = _read(mode, x, source + 4 * step, LANES)
            sums = _tap(mode, sums, (b, c, d, e), terms, weight + 2 * channels, lanes)
        elif lanes == 0 and step == dilation:  # A pixel's next tap lies where its neighbour's did.
            a, b, c, _ = _read_four(mode, x, source, step)
            for tap in range(taps):
                d = _read(mode, x, source + (tap + 3) * step, LANES)
                sums, a, b, c = _tap(mode, sums, (a, b, c, d), terms, weight + tap * channels, lanes), b, c, d
        else:
            for tap in range(taps):
                values = _read_four(mode, x, source + tap * dilation, step)
                sums = _tap(mode, sums, values, terms, weight + tap * channels, lanes)
    for n in range(_AT_ONCE):
        _finish(mode, sums[n], out, at.pixel + (0 if lanes else n), at.channel + n * lanes, terms, LANES)


def _kernel_for(mode: int) -> Callable[..., NativeCall]:
    def slide(out: _Pixels, x: _Input, lines: _Lines, columns: _Columns, terms: _Terms) -> None:
        """A last group of pixels or channels overlaps the one before it, so that all are whole."""
        (begin, end), channels = columns.whole, out.channels
        for line in range(lines.total):
            column = 0
            while column < columns.total:
                is_whole = begin <= column < end
                column = min(column, end - _AT_ONCE) if is_whole else column
                pixel = line * columns.total + column
                if is_whole:
                    for channel in range(0, channels, LANES):
                        at = _Taps(pixel, min(channel, channels - LANES), line, column)
                        _four(mode, out, x, lines, columns, terms, at, 0)
                elif channels >= _AT_ONCE * LANES:
                    for channel in range(0, channels, _AT_ONCE * LANES):
                        at = _Taps(pixel, min(channel, channels - _AT_ONCE * LANES), line, column)
                        _four(mode, out, x, lines, columns, terms, at, LANES)
                else:
                    for channel in range(0, channels, LANES):
                        _one(mode, out, x, lines, columns, terms, _Taps(pixel, channel, line, column))
                column += _AT_ONCE if is_whole else 1

    return specialised(slide, mode)


_KERNELS = [_kernel_for(mode) for mode in (_MAXIMUM, _MEAN, _WEIGHTED, _WEIGHTED_LEVELS)]
