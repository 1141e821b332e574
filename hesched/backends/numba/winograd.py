"""Convolution with a 3 x 3 kernel by Winograd's minimal filtering (Lavin and Gray, CVPR 2016).

The result is cut into square tiles. A tile of 4 x 4 needs 6 x 6 inputs. Those are transformed, and so is each filter.
Each of the 36 *points* is then one matrix product over the channels, and a last transform gives the 16 results:

    inputs ─▶ [point, tile, channel] ─ × [point, channel, filter] ─▶ [point, tile, filter] ─▶ results

That is 36 multiplications where there were 144. Tiles of 2 x 2 save less, 16 for 36, but their filters grow less too.

The transforms mix a tile's inputs and rely on the sums to part them again. So a NaN, an infinity or the rounding error
of an outlier would reach results whose windows do not hold it. If any tile dwarfs the typical result, all results are
therefore made again directly.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from hesched.backends.backend import Site
from hesched.backends.native import Floats, Ints, NativeCall, chain, native, when
from hesched.backends.numba.channels_last import pixels
from hesched.backends.numba.layout import fill, offsets
from hesched.backends.numba.products import as_right, empty_panels, panel_pairs, prepared, product, rows_of
from hesched.backends.numba.tiles import CACHE_LINE, TILE_ROWS
from hesched.backends.numba.vector_math import clamp, load_four
from hesched.backends.numba.vectors import LANES, Vector, load_all, maximum, multiply_add, splat, store_all
from hesched.backends.views import address, steps
from hesched.graph.model import Array, Op
from hesched.graph.ops.elementwise import Clip
from hesched.support.jit import inlined

_NEAR, _FAR = 0.625, 1.5
"""Tiles of 4 interpolate at 0, at plus and minus these, and at infinity. 1 and 2 would round four times as badly."""
_POINTS = {2: (0, 1, -1), 4: (0, _NEAR, -_NEAR, _FAR, -_FAR)}
_FEWEST_CHANNELS = 16
"""With fewer, the transforms cost more than they save. It is also the widest vector."""
_FEWEST_TILES = 9
"""With fewer, reading the larger filters from memory takes longer than the multiplications that they save."""
_BLOCK_BYTES = 320 << 10
_LARGE_BLOCK = 9 * TILE_ROWS
_LARGEST_RATIO = 400.0
"""Rounding adds at most 3e-6 of a tile's norm to a result, which up to this ratio is within validation's tolerance."""
_SAMPLES = 255


def winograd_tile(op: Op) -> int:
    """The side of the tiles for a Conv, or 0 if it is better done directly."""
    window, weights = op.attrs["window"], op.inputs[1]
    is_plain = window.kernel == (3, 3) and op.attrs["group"] == 1 and all(a.stride == a.dilation == 1 for a in window)
    if not is_plain or not weights.is_constant or min(weights.shape[:2]) < _FEWEST_CHANNELS or not op.inputs[0].size:
        return 0

    def tiles(side: int) -> int:
        return op.output.shape[0] * math.prod(math.ceil(extent / side) for extent in window.positions)

    sides = [side for side in _POINTS if tiles(side) >= _FEWEST_TILES]
    return min(sides, key=lambda side: tiles(side) * (side + 2) ** 2, default=0)


class _Places(NamedTuple):
    """Pixel ``n`` of the tiles' squares, row by row and tile by tile, starts at ``values[starts[n]]``."""

    values: Floats
    starts: Ints


def by_winograd(
    site: Site, x: Array, weights: Array, bias: Array | None, residual: Array | None, clip: Clip, directly: NativeCall
) -> NativeCall | None:
    out, side, (filters, channels) = site.out, winograd_tile(site.op), weights.shape[:2]
    points, corner = (side + 2) ** 2, [-axis.before for axis in site.op.attrs["window"]]
    zeros, waste = np.zeros(max(channels, filters), np.float32), site.scratch((filters,))
    sources = _places(x, out.shape[2:], side, side + 2, corner, zeros)
    targets = _places(out, out.shape[2:], side, side, [0, 0], waste)
    shortcuts = targets if residual is None else _places(residual, out.shape[2:], side, side, [0, 0], zeros)
    terms, tiles = zeros if bias is None else bias, len(sources)

    block = _block(tiles, points, channels, filters)
    inputs, sums = (by_point(site, points, block, width) for width in (channels, filters))
    right = as_right(prepared(site.op.inputs[1], side, lambda: _transformed(weights, side)), (points,))
    halfway, peak, is_spoilt = site.scratch((points, LANES)), site.scratch((LANES,)), np.zeros(1, np.int64)

    @cache
    def multiplying(count: int) -> NativeCall | None:
        return product(site, sums[:, :count], rows_of(inputs[:, :count], (points,)), right)

    calls = [fill(peak, 0.0)]
    for first in range(0, tiles, block):
        count = min(block, tiles - first)
        added = (out if residual is None else residual, shortcuts[first:]), residual is not None
        extents = count, filters, steps(sums)[0]
        calls += [
            _transform_inputs(side, inputs, (count, channels, steps(inputs)[0]), (x, sources[first:]), halfway),
            multiplying(count),
            _transform_sums(side, sums, extents, terms, *added, clip, (out, targets[first:]), halfway, peak),
        ]
    matrix = pixels(out)
    rows, columns = np.random.default_rng(0).integers(matrix.shape, size=(_SAMPLES, 2)).T
    judging = _judge(is_spoilt, peak, matrix, np.sort(rows * steps(matrix)[0] + columns)).owning((zeros, waste))
    return chain([*calls, judging, when(is_spoilt, directly)])


def _block(tiles: int, points: int, channels: int, filters: int) -> int:
    """How many tiles to take at a time: few enough to stay in the cache, but each block reads all the filters."""
    is_cached = 4 * points * channels * filters <= 2 * _BLOCK_BYTES
    most = max(_BLOCK_BYTES // (4 * points * max(channels, filters)), 2 * TILE_ROWS) if is_cached else _LARGE_BLOCK
    return min(tiles, TILE_ROWS * math.ceil(tiles / math.ceil(tiles / most) / TILE_ROWS))


def by_point(site: Site, points: int, tiles: int, width: int) -> Array:
    """The points lie an odd number of cache lines apart, so that they do not compete for a few of the cache's sets."""
    lines = math.ceil(tiles * width / CACHE_LINE) | 1
    return site.scratch((points, lines * CACHE_LINE), np.float32)[:, : tiles * width].reshape(points, tiles, width)


def _places(x: Array, extents: tuple[int, ...], side: int, span: int, corner: list[int], outside: Array) -> Array:
    """For each tile, where the pixels of its square start in ``x``. Those beyond its edges are all in ``outside``."""
    rows, columns = (
        np.add.outer(np.arange(0, extent, side) + first, np.arange(span))
        for extent, first in zip(extents, corner, strict=True)
    )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    is_inside = (rows >= 0) & (rows < x.shape[2]) & (columns >= 0) & (columns < x.shape[3])
    batch, _, down, across = steps(x)
    starts = np.add.outer(offsets([len(x)], [batch]), rows * down + columns * across)
    return np.where(is_inside, starts, (address(outside) - address(x)) // x.itemsize).reshape(-1, span * span)


def _transformed(weights: Array, side: int) -> Array:
    """The filters as panels, with the axes (point, panel, channel, filter)."""
    finite = _POINTS[side]
    line = [[p**n / math.prod(p - q for q in finite if q != p) for n in range(3)] for p in finite] + [[0, 0, 1]]
    square, (filters, channels) = np.kron(line, line), weights.shape[:2]
    taps = np.ascontiguousarray(weights.reshape(filters, channels, 9).T, np.float64).reshape(9, -1)
    panels = empty_panels((len(square),), (channels,), filters)
    with np.errstate(all="ignore"):
        for own, shares in zip(panels, square, strict=True):
            for target, source in panel_pairs(own, np.einsum("t,tn->n", shares, taps).reshape(channels, filters), 0):
                target[...] = source
    return panels


@inlined
def _plus(a: Vector, factor: float, b: Vector) -> Vector:
    return multiply_add(splat(factor), b, a)


@inlined
def _store_points_4(out: Floats, first: int, step: int, d: tuple[Vector, ...]) -> None:
    near_even, near_odd = _plus(d[4], -(_FAR**2), d[2]), _plus(d[3], -(_FAR**2), d[1])
    far_even, far_odd = _plus(d[4], -(_NEAR**2), d[2]), _plus(d[3], -(_NEAR**2), d[1])
    both, either = (_NEAR * _FAR) ** 2, -(_NEAR**2) - _FAR**2
    store_all(out, first, _plus(_plus(d[4], either, d[2]), both, d[0]))
    store_all(out, first + step, _plus(near_even, _NEAR, near_odd))
    store_all(out, first + 2 * step, _plus(near_even, -_NEAR, near_odd))
    store_all(out, first + 3 * step, _plus(far_even, _FAR, far_odd))
    store_all(out, first + 4 * step, _plus(far_even, -_FAR, far_odd))
    store_all(out, first + 5 * step, _plus(_plus(d[5], either, d[3]), both, d[1]))


@inlined
def _store_points_2(out: Floats, first: int, step: int, d: tuple[Vector, ...]) -> None:
    store_all(out, first, d[2] - d[0])
    store_all(out, first + step, d[2] + d[1])
    store_all(out, first + 2 * step, d[2] - d[1])
    store_all(out, first + 3 * step, d[3] - d[1])


@inlined
def _six(x: Floats, first: int, step: int) -> tuple[Vector, ...]:
    return (*load_four(x, first, step), load_all(x, first + 4 * step), load_all(x, first + 5 * step))


@inlined
def _pair_at(x: _Places, first: int, channel: int) -> tuple[Vector, ...]:
    return load_all(x.values, x.starts[first] + channel), load_all(x.values, x.starts[first + 1] + channel)


@native
def _transform_inputs(side: int, out: Floats, extents: tuple[int, int, int], x: _Places, halfway: Floats) -> None:
    """Along the rows, and then down the columns. A last vector overlaps the one before it, so that all are whole."""
    (tiles, channels, step), span = extents, side + 2
    for tile in range(tiles):
        for wanted in range(0, channels, LANES):
            channel = min(wanted, channels - LANES)
            target = tile * channels + channel
            for row in range(span):
                first = (tile * span + row) * span
                four = (*_pair_at(x, first, channel), *_pair_at(x, first + 2, channel))
                if side == 4:
                    _store_points_4(halfway, row * LANES, 6 * LANES, (*four, *_pair_at(x, first + 4, channel)))
                else:
                    _store_points_2(halfway, row * LANES, 4 * LANES, four)
            for column in range(span):
                if side == 4:
                    _store_points_4(out, target + column * step, 6 * step, _six(halfway, column * 6 * LANES, LANES))
                else:
                    _store_points_2(
                        out, target + column * step, 4 * step, load_four(halfway, column * 4 * LANES, LANES)
                    )


@inlined
def _results(side: int, x: Floats, first: int, step: int) -> tuple[Vector, ...]:
    """Of one line of points. A side of 2 has only the first two."""
    m = load_four(x, first, step)
    near_even, near_odd = m[1] + m[2], m[1] - m[2]
    if side == 2:
        return m[0] + near_even, near_odd + m[3], m[0], m[0]
    m4, m5 = load_all(x, first + 4 * step), load_all(x, first + 5 * step)
    far_even, far_odd = m[3] + m4, m[3] - m4
    return (
        m[0] + near_even + far_even,
        _plus(splat(_NEAR) * near_odd, _FAR, far_odd),
        _plus(splat(_NEAR**2) * near_even, _FAR**2, far_even),
        _plus(_plus(m5, _NEAR**3, near_odd), _FAR**3, far_odd),
    )


@inlined
def _finish(
    y: Vector, place: int, channel: int, residual: _Places, has_residual: int, clip: Clip, out: _Places
) -> None:
    if has_residual:
        y = y + load_all(residual.values, residual.starts[place] + channel)
    store_all(out.values, out.starts[place] + channel, clamp(y, clip))


@native
def _transform_sums(
    side: int,
    sums: Floats,
    extents: tuple[int, int, int],
    bias: Floats,
    residual: _Places,
    has_residual: int,
    clip: Clip,
    out: _Places,
    halfway: Floats,
    peak: Floats,
) -> None:
    """``peak`` keeps the largest squared norm of any tile, by lane."""
    (tiles, filters, step), span = extents, side + 2
    for tile in range(tiles):
        for wanted in range(0, filters, LANES):
            channel = min(wanted, filters - LANES)
            for column in range(span):
                y = _results(side, sums, tile * filters + channel + column * step, span * step)
                store_all(halfway, column * LANES, y[0])
                store_all(halfway, (span + column) * LANES, y[1])
                store_all(halfway, (2 * span + column) * LANES, y[2])
                store_all(halfway, (3 * span + column) * LANES, y[3])
            # One sum counts too, since results that cancel exactly, as on a flat image, are here nothing but its error.
            term, inner = load_all(bias, channel), load_all(sums, tile * filters + channel + (span + 1) * step)
            energy = inner * inner
            for row in range(side):
                y, first = _results(side, halfway, row * span * LANES, LANES), (tile * side + row) * side
                squares = multiply_add(y[0], y[0], y[1] * y[1])
                _finish(y[0] + term, first, channel, residual, has_residual, clip, out)
                _finish(y[1] + term, first + 1, channel, residual, has_residual, clip, out)
                if side == 4:
                    squares = multiply_add(y[2], y[2], multiply_add(y[3], y[3], squares))
                    _finish(y[2] + term, first + 2, channel, residual, has_residual, clip, out)
                    _finish(y[3] + term, first + 3, channel, residual, has_residual, clip, out)
                energy = energy + squares
            store_all(peak, 0, maximum(load_all(peak, 0), energy))


@native
def _judge(is_spoilt: Ints, peak: Floats, out: Floats, samples: Ints) -> None:
    """The results are spoilt if most of those that are not zero are dwarfed by some tile."""
    least = 0.0
    for lane in range(LANES):
        least = max(least, math.sqrt(peak[lane]) / _LARGEST_RATIO if peak[lane] < math.inf else math.inf)
    margin = 0
    for sample in range(_SAMPLES):
        size = abs(out[samples[sample]])
        margin += (size >= least) - (size < least) if size != 0 else 0
    is_spoilt[0] = least == math.inf or margin < 0
