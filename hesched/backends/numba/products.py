"""Matrix products, strip by strip. Convolution is one too.

The right-hand matrix is packed into panels one tile wide, so that a tile reads it straight through. A constant one is
packed once. A block of the left-hand matrix's rows stays in the cache while every panel goes past it.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from hesched.backends.backend import Site
from hesched.backends.native import Floats, Ints, NativeCall, Table, chain, specialised
from hesched.backends.numba import BACKEND, is_float32
from hesched.backends.numba.dots import Dot
from hesched.backends.numba.elementwise import MUL, SAME, SCALE_AND_SHIFT, apply
from hesched.backends.numba.layout import copy, fill, offsets
from hesched.backends.numba.tiles import CACHE_LINE, TILE_COLUMNS, TILE_ROWS, strip_of
from hesched.backends.numba.vectors import LANES, TARGET, moved
from hesched.backends.views import aligned_empty, as_matrices, gemm_operands, merged_axes, steps
from hesched.graph.model import Array, Shape, Tensor
from hesched.graph.ops.elementwise import NO_CLIP, Clip
from hesched.support.limits import require_memory

_BLOCK_BYTES = 128 << 10
"""Of the left-hand rows that are taken at a time. They and two panels fit in any core's second-level cache."""
_MOST_BLOCK_ROWS = 24 * TILE_ROWS
_PANEL_BYTES = 128 << 10
"""A deeper product is summed in several passes."""

_IS_WIDE = TARGET.tile_vectors > 2


class Left(NamedTuple):
    """A stack of left-hand matrices whose rows may lie anywhere, and may overlap.

    Element ``j`` of run ``t`` in row ``r`` of matrix ``m`` is ``values[starts[m] + rows[r] + runs[t] + j]``.
    """

    values: Floats
    starts: Ints
    rows: Table
    runs: Table
    run: int


class Right(NamedTuple):
    """A stack of right-hand matrices. Row ``k`` of panel ``p`` starts at ``starts[m] + p * panel + k * row``."""

    values: Floats
    starts: Table
    panel: int
    row: int


class _Stack(NamedTuple):
    """Row ``r`` of matrix ``m`` starts at ``starts[m] + r * row``."""

    values: Floats
    starts: Ints
    row: int


@BACKEND.kernel("MatMul", accepts=is_float32)
def matmul(
    site: Site, a: Array, b: Array, bias: Array | None = None, residual: Array | None = None, *, clip: Clip = NO_CLIP
) -> NativeCall | None:
    a, b, out = as_matrices(a, b, site.out)
    return _multiplied(site, out, a, b, bias, None if residual is None else residual.reshape(out.shape), clip)


@BACKEND.kernel("Gemm", accepts=is_float32)
def gemm(
    site: Site, *operands: Array, alpha: float, beta: float, clip: Clip = NO_CLIP, **transposes: bool
) -> NativeCall | None:
    a, b, c = gemm_operands(site, *operands)
    out = site.out
    if alpha == 1 and (c is None or (beta == 1 and c.shape[-1:] == (c.size,))):
        return _multiplied(site, out, a, b, None if c is None else c.ravel(), None, clip)
    term = np.zeros((), np.float32) if c is None else site.scratch(c.shape)
    scaling = None if c is None else apply(MUL, term, c, np.array(beta, np.float32))
    finishing = apply(SCALE_AND_SHIFT, out, out, np.array(alpha, np.float32), term, clip=clip)
    return chain([scaling, _multiplied(site, out, a, b, None, None, NO_CLIP), finishing])


def _multiplied(
    site: Site, out: Array, a: Array, b: Array, bias: Array | None, residual: Array | None, clip: Clip
) -> NativeCall | None:
    stack, calls = out.shape[:-2], []
    if steps(a)[-1] > 1:
        transposed, a = a, site.scratch(a.shape)
        calls.append(copy(a, transposed))
    if steps(b)[-1] <= 1 and b.shape[-1] in range(LANES, TILE_COLUMNS * 2 + 1, LANES):  # As good as packed.
        right = Right(b, _starts(b, stack, 2), TILE_COLUMNS, steps(b)[-2])
    else:
        right, packing = packed(site, site.op.inputs[1], b, stack, key=(b.shape, b.strides))
        calls.append(packing)
    return chain([*calls, product(site, out, rows_of(a, stack), right, bias, residual, clip)])


def _starts(array: Array, stack: Shape, rank: int) -> Array:
    """Where each of the stack's parts lies in an array that broadcasts to it. A part is the last ``rank`` axes."""
    return offsets(stack, steps(np.broadcast_to(array, stack + array.shape[array.ndim - rank :]))[: len(stack)])


def rows_of(a: Array, stack: Shape, row_axes: int = 1, depth_axes: int = 1) -> Left:
    """The last axes of ``a`` count along a row, and those before them count the rows."""
    first_row, first_depth = a.ndim - row_axes - depth_axes, a.ndim - depth_axes
    row = a[(slice(1),) * first_depth]
    axes = [(extent, int(step)) for extent, (step,) in merged_axes(row.shape, [row])] if row.size else []
    run = axes.pop()[0] if axes and axes[-1][1] == 1 else min(row.size, 1)
    rows = offsets(a.shape[first_row:first_depth], steps(a)[first_row:first_depth])
    runs = offsets([extent for extent, _ in axes], [step for _, step in axes])
    return Left(a, _starts(a, stack, row_axes + depth_axes), rows, runs, run)


_PREPARED: WeakValueDictionary[tuple[Tensor, Hashable], Array] = WeakValueDictionary()


def prepared(constant: Tensor, key: Hashable, prepare: Callable[[], Array]) -> Array:
    """One form of a constant, which all the ops that read it share, such as the parts of one that was cut."""
    if (form := _PREPARED.get((constant, key))) is None:
        form = _PREPARED[constant, key] = prepare()
    return form


def empty_panels(stack: Shape, depth: Shape, columns: int) -> Array:
    """Of the shape (*stack, panels, *depth, columns of a panel), and zero."""
    shape = _panels_shape(stack, depth, columns)
    require_memory(4 * math.prod(shape), "packing its weights")
    panels = aligned_empty(shape, np.float32)
    panels.fill(0)
    return panels


def _panels_shape(stack: Shape, depth: Shape, columns: int) -> Shape:
    return *stack, math.ceil(columns / TILE_COLUMNS), *depth, min(TILE_COLUMNS, LANES * math.ceil(columns / LANES))


def panel_pairs(panels: Array, b: Array, stack_axes: int) -> list[tuple[Array, Array]]:
    """Targets and sources that copy ``b`` into its panels: first the whole ones, and then a narrower last one."""
    by_panel, (whole, rest) = np.moveaxis(panels, stack_axes, -2), divmod(b.shape[-1], TILE_COLUMNS)
    cut = whole * TILE_COLUMNS
    pairs = [(by_panel[..., :whole, :], b[..., :cut].reshape(*b.shape[:-1], whole, TILE_COLUMNS))] if whole else []
    return [*pairs, (by_panel[..., whole, :rest], b[..., cut:])] if rest else pairs


def integer_panels(filters: Array, dot: Dot, stack_axes: int = 0) -> Array:
    """From (*stack, filters, *taps, channels). Zeros fill the last word up, so its other operand can hold anything."""
    channels = filters.shape[-1]
    filled = np.zeros((*filters.shape[:-1], channels + -channels % dot.per_word), dot.right)
    filled[..., :channels] = filters
    words = np.moveaxis(filled.view(np.int32), stack_axes, -1)
    panels = empty_panels(words.shape[:stack_axes], words.shape[stack_axes:-1], words.shape[-1])
    for target, source in panel_pairs(panels.view(np.int32), words, stack_axes):
        target[...] = source
    return panels


def as_right(panels: Array, stack: Shape, depth_axes: int = 1) -> Right:
    depth, width = math.prod(panels.shape[-1 - depth_axes : -1]), panels.shape[-1]
    return Right(panels, _starts(panels, stack, depth_axes + 2), depth * width, width)


def packed(
    site: Site, tensor: Tensor, b: Array, stack: Shape, key: Hashable | None, depth_axes: int = 1
) -> tuple[Right, NativeCall | None]:
    """``b``, which is a view of ``tensor``, as panels, and any call that must fill them in each run.

    ``key`` tells this view from the tensor's others. With ``None``, not even a constant keeps its panels.
    """
    stack_axes = b.ndim - depth_axes - 1
    extents = b.shape[:stack_axes], b.shape[stack_axes:-1], b.shape[-1]

    def pack() -> Array:
        panels = empty_panels(*extents)
        for target, source in panel_pairs(panels, b, stack_axes):
            target[...] = source
        return panels

    if tensor.is_constant and key is not None:
        return as_right(prepared(tensor, key, pack), stack, depth_axes), None
    panels = site.scratch(_panels_shape(*extents))
    # What lay in the spare columns could be denormal, and slow every sum.
    clearing = fill(np.moveaxis(panels, stack_axes, 0)[-1], 0.0) if b.shape[-1] % LANES else None
    copies = [copy(*pair) for pair in panel_pairs(panels, b, stack_axes)]
    return as_right(panels, stack, depth_axes), chain([clearing, *copies])


def product(
    site: Site,
    out: Array,
    left: Left,
    right: Right,
    bias: Array | None = None,
    residual: Array | None = None,
    clip: Clip = NO_CLIP,
    dot: Dot | None = None,
) -> NativeCall | None:
    """A call that does ``out[...] = clip(left @ right + bias + residual)`` for a stack of matrices.

    The bias is a row, or a row for each matrix. It must be the site's third operand. With a ``dot``, the
    operands and the result are integers.
    """
    stack, (rows, columns) = out.shape[:-2], out.shape[-2:]
    if not left.run:
        terms = np.zeros((), np.float32) if bias is None else bias[..., None, :]
        return apply(SAME, out, terms, clip=clip) if residual is None else _sum(out, terms, residual, clip)
    no_bias = np.zeros(LANES * math.ceil(columns / LANES), np.float32)
    biases, calls = no_bias, []
    if bias is not None:
        biases = np.zeros((*bias.shape[:-1], len(no_bias)), np.float32)
        if site.op.inputs[2].is_constant:
            biases[..., :columns] = bias
        else:
            calls.append(copy(biases[..., :columns], bias))

    def stacked(array: Array, rank: int = 2) -> _Stack:
        return _Stack(array, _starts(array, stack, rank), steps(array)[-rank])

    passes = _passes(left, right.row)
    # Matrices side by side, as groups are: each may write whole vectors over the next, which comes after it.
    are_adjacent = len(passes) == 1 and steps(out)[:-2] == [columns]
    room = columns * np.arange(math.prod(stack), 0, -1) if are_adjacent else np.full(math.prod(stack), columns)
    depth = 0
    for own in passes:
        bounds = np.array(clip if own is passes[-1] else NO_CLIP, np.float32)
        shortcut = stacked(out if residual is None else residual), residual is not None
        extents = len(room), rows, columns, len(own.runs), _block_rows(own, rows), *_below(own)
        panels = right._replace(starts=right.starts + depth * right.row)
        calls.append(_product(dot)(extents, own, panels, stacked(biases, 1), *shortcut, bounds, stacked(out), room))
        depth, biases, residual = depth + len(own.runs) * own.run, no_bias, out
    return chain(calls)


def _sum(out: Array, a: Array, b: Array, clip: Clip) -> NativeCall:
    return apply(SCALE_AND_SHIFT, out, a, np.ones((), np.float32), b, clip=clip)


def _passes(left: Left, panel_row: int) -> Sequence[Left]:
    """Parts of the rows, each short enough for its share of a panel to stay in the cache."""
    deepest = _PANEL_BYTES // (4 * min(max(panel_row, 1), TILE_COLUMNS))
    if len(left.rows) <= TILE_ROWS:  # A panel is then read only once.
        return [left]
    if left.run <= deepest:
        count = math.ceil(len(left.runs) / (deepest // left.run))
        return [left._replace(runs=runs) for runs in np.array_split(left.runs, count)]
    run = math.ceil(left.run / math.ceil(left.run / deepest))
    pieces = [(start + first, min(run, left.run - first)) for start in left.runs for first in range(0, left.run, run)]
    return [left._replace(runs=np.array([start]), run=length) for start, length in pieces]


def _block_rows(left: Left, rows: int) -> int:
    """Blocks are of one size, and of whole tiles. Rows that overlap take no more room than the step between them."""
    length = max(1, min(len(left.runs) * left.run, _row_step(left)))
    most = min(max(_BLOCK_BYTES // (4 * length), 9 * TILE_ROWS), _MOST_BLOCK_ROWS)
    return TILE_ROWS * math.ceil(rows / math.ceil(rows / most) / TILE_ROWS)


def _below(left: Left) -> tuple[int, int]:
    """How far it is from a row to the last run of the same row in the next tile, and a tile's height for each k."""
    height = TILE_ROWS * _row_step(left)
    return height + int(left.runs[-1]), min(math.ceil(height / (len(left.runs) * left.run)), CACHE_LINE)


def _row_step(left: Left) -> int:
    return int(left.rows[1] - left.rows[0]) if len(left.rows) > 1 else 1


@cache
def _product(dot: Dot | None) -> Callable[..., NativeCall]:
    strip_6, strip_5, strip_4 = (strip_of(TILE_ROWS - fewer, TARGET.tile_vectors, dot) for fewer in range(3))
    narrow_1, narrow_2, narrow_3 = (strip_of(TILE_ROWS, vectors, dot) for vectors in (1, 2, 3))

    def multiply(
        extents: tuple[int, int, int, int, int, int, int],
        a: Left,
        b: Right,
        bias: _Stack,
        residual: _Stack,
        has_residual: int,
        clip: Floats,
        out: _Stack,
        room: Ints,
    ) -> None:
        matrices, rows, columns, runs, block, below, below_step = extents
        for top in range(0, rows, block):
            end = min(top + block, rows)
            tiles = (end - top + TILE_ROWS - 1) // TILE_ROWS
            # The rows that the tiles have too many are taken from the last few, since a very low tile would be slow.
            spare = tiles * TILE_ROWS - (end - top)
            lowest = min(spare // 2, tiles)
            first_4 = max(end - lowest * (TILE_ROWS - 2), top)
            first_5 = max(first_4 - spare % 2 * (TILE_ROWS - 1), top)
            share = min((TILE_COLUMNS + tiles - 1) // tiles, CACHE_LINE)
            for matrix in range(matrices):
                for left in range(0, columns, TILE_COLUMNS):
                    panel = moved(b.values, b.starts[matrix] + left // TILE_COLUMNS * b.panel)
                    operands = (
                        room[matrix] - left,
                        moved(a.values, a.starts[matrix]),
                        a.rows,
                        a.runs,
                        runs,
                        a.run,
                        panel,
                        b.row,
                        moved(panel, b.panel),
                        share,
                        0 if left else below,  # The first panel leaves the rows in the cache for the others.
                        0 if left else below_step,
                        moved(bias.values, bias.starts[matrix] + left),
                        moved(residual.values, residual.starts[matrix] + left),
                        residual.row,
                        has_residual,
                        clip,
                        moved(out.values, out.starts[matrix] + left),
                        out.row,
                    )
                    if columns - left > TILE_COLUMNS - LANES:
                        if top < first_5:
                            strip_6(top, first_5, *operands)
                        if first_5 < first_4:
                            strip_5(first_5, first_4, *operands)
                        if first_4 < end:
                            strip_4(first_4, end, *operands)
                    elif _IS_WIDE and columns - left > 2 * LANES:
                        narrow_3(top, end, *operands)
                    elif _IS_WIDE and columns - left > LANES:
                        narrow_2(top, end, *operands)
                    else:
                        narrow_1(top, end, *operands)

    return specialised(multiply, dot.name if dot else "float")
