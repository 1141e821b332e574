"""The heart of every product: a tile of sums that stays in registers from its bias to its store.

                 panel of b
                 [ v0  v1 ]  k       For each k, a tile loads one row of the panel as vectors, and multiplies
    row 0  a[k]  [ s   s  ]          it by one number from each of its rows of a.
    ...
    row 5  a[k]  [ s   s  ]

A row of ``a`` need not be contiguous. It is several *runs*, and a table says where each one starts. That is all that a
convolution needs: its row is a pixel's window, and a run is as much of the window as lies in one piece.

numba cannot unroll over a tile's registers, so this is written as LLVM instructions.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hesched.backends.numba.dots import Dot, emit_integer_add
from hesched.backends.numba.vectors import (
    LANES,
    POINTER,
    TARGET,
    emit_if_less,
    emit_intrinsic,
    emit_load,
    emit_masked_load,
    emit_masked_store,
    emit_multiply_add,
    emit_splat,
    emit_store,
    primitive,
)

TILE_ROWS, TILE_COLUMNS = TARGET.tile_rows, TARGET.tile_vectors * LANES
CACHE_LINE = 16
"""In floats."""

_TABLE, _INT = types.CPointer(types.int64), types.int64
_INDEX = ir.IntType(64)


class _Strip(NamedTuple):
    """Tiles that lie one below the other, and share a panel. These are the arguments of ``strip_of``'s functions."""

    top: Any = _INT
    end: Any = _INT
    """The rows. Those of a last tile that lie beyond ``end`` repeat the one before them."""
    columns: Any = _INT
    """How many may be written. Only a tile's last vector can reach beyond them."""
    a: Any = POINTER
    row_starts: Any = _TABLE
    run_starts: Any = _TABLE
    runs: Any = _INT
    run: Any = _INT
    panel: Any = POINTER
    panel_row: Any = _INT
    next_panel: Any = POINTER
    prefetch_step: Any = _INT
    """The tiles fetch the next panel between them, so many elements for each k."""
    below: Any = _INT
    below_step: Any = _INT
    """Each also fetches what is new in the rows of the tile below, which starts so far from its own first row."""
    bias: Any = POINTER
    residual: Any = POINTER
    residual_row: Any = _INT
    has_residual: Any = _INT
    clip: Any = POINTER
    out: Any = POINTER
    out_row: Any = _INT


def strip_of(height: int, vectors: int, dot: Dot | None = None) -> Callable[..., None]:
    """A compiled function of a ``_Strip``'s fields, for tiles of so many rows and vectors.

    With a ``dot``, its operands are words of integers, and its sums are int32 that nothing clips.
    """
    multiply_add = dot.emit_multiply_add if dot else emit_multiply_add

    # Inlined, it would share the registers with its caller's constants, and spill a sum.
    @primitive(types.none, *_Strip(), inline=False)
    def emit(builder: Any, *arguments: Any) -> None:
        strip, last_row = _Strip(*arguments), builder.sub(arguments[1], _INDEX(1))
        ahead = cgutils.alloca_once_value(builder, strip.next_panel)
        with _loop(builder, strip.top, strip.end, height) as top:
            wanted = (builder.add(top, _INDEX(row)) for row in range(height))
            rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in wanted]
            _prefetch_results(builder, strip, rows, vectors)
            sums = _summed(builder, strip, rows, vectors, ahead, multiply_add)
            is_whole = builder.icmp_signed(">=", strip.columns, _INDEX(vectors * LANES))
            with builder.if_else(is_whole, likely=True) as (whole, ragged):
                with whole:
                    _finish(builder, strip, rows, sums, is_ragged=False, is_float=not dot)
                with ragged:
                    _finish(builder, strip, rows, sums, is_ragged=True, is_float=not dot)

    return emit


def _prefetch_results(builder: Any, strip: _Strip, rows: list[Any], vectors: int) -> None:
    """Another core may hold these lines, and they can arrive while the sums are made."""

    def lines(matrix: Any, pitch: Any) -> Iterator[Any]:
        for row, column in product(rows, range(0, vectors * LANES, CACHE_LINE)):
            yield builder.gep(matrix, [builder.add(builder.mul(row, pitch), _INDEX(column))])

    for line in lines(strip.out, strip.out_row):
        _prefetch(builder, line, is_written=True, level=1)
    with builder.if_then(builder.icmp_signed("!=", strip.has_residual, _INDEX(0))):
        for line in lines(strip.residual, strip.residual_row):
            _prefetch(builder, line, level=1)


def _summed(
    builder: Any, strip: _Strip, rows: list[Any], vectors: int, ahead: Any, multiply_add: Callable[..., Any]
) -> list[list[Any]]:
    """By row and vector: a variable that holds the bias plus the sum over all runs."""
    columns = [_INDEX(vector * LANES) for vector in range(vectors)]
    biases = [emit_load(builder, strip.bias, column) for column in columns]
    sums = [[cgutils.alloca_once_value(builder, bias) for bias in biases] for _ in rows]
    firsts = [builder.gep(strip.a, [_entry(builder, strip.row_starts, row)]) for row in rows]
    panel = cgutils.alloca_once_value(builder, strip.panel)
    below = cgutils.alloca_once_value(builder, builder.gep(firsts[0], [strip.below]))
    with _loop(builder, _INDEX(0), strip.runs) as run:
        start = _entry(builder, strip.run_starts, run)
        with _loop(builder, start, builder.add(start, strip.run)) as k:
            panel_row = _advanced(builder, panel, strip.panel_row)
            _prefetch(builder, _advanced(builder, ahead, strip.prefetch_step))
            _prefetch(builder, _advanced(builder, below, strip.below_step))
            factors = [emit_load(builder, panel_row, column) for column in columns]
            for first, own in zip(firsts, sums, strict=True):
                number = emit_splat(builder, _entry(builder, first, k))
                for factor, total in zip(factors, own, strict=True):
                    builder.store(multiply_add(builder, number, factor, builder.load(total)), total)
    return sums


def _finish(
    builder: Any, strip: _Strip, rows: list[Any], sums: list[list[Any]], is_ragged: bool, is_float: bool
) -> None:
    """Add the residual, clip and store. Every load comes before every store, so the residual can be ``out`` itself."""
    cells = [
        (row, _INDEX(vector * LANES), total, is_ragged and vector == len(own) - 1)
        for row, own in zip(rows, sums, strict=True)
        for vector, total in enumerate(own)
    ]
    with builder.if_then(builder.icmp_signed("!=", strip.has_residual, _INDEX(0))):
        for row, column, total, is_masked in cells:
            line, value = builder.gep(strip.residual, [builder.mul(row, strip.residual_row)]), builder.load(total)
            if is_masked:
                term = emit_masked_load(builder, line, column, builder.sub(strip.columns, column), value.type(None))
            else:
                term = emit_load(builder, line, column)
            builder.store(builder.fadd(value, term) if is_float else emit_integer_add(builder, value, term), total)
    low, high = (emit_splat(builder, _entry(builder, strip.clip, _INDEX(bound))) for bound in range(2))
    for row, column, total, is_masked in cells:
        line, value = builder.gep(strip.out, [builder.mul(row, strip.out_row)]), builder.load(total)
        if is_float:
            value = emit_if_less(builder, value, low, low, value)
            value = emit_if_less(builder, high, value, high, value)
        if is_masked:
            emit_masked_store(builder, line, column, builder.sub(strip.columns, column), value)
        else:
            emit_store(builder, line, column, value)


def _entry(builder: Any, table: Any, index: Any) -> Any:
    return builder.load(builder.gep(table, [index]))


def _advanced(builder: Any, variable: Any, step: Any) -> Any:
    """The pointer that a variable holds, which then moves on."""
    pointer = builder.load(variable)
    builder.store(builder.gep(pointer, [step]), variable)
    return pointer


def _prefetch(builder: Any, pointer: Any, is_written: bool = False, level: int = 2) -> None:
    """Into the cache of that level. It never faults, so any address is safe."""
    access, locality, of_data = map(ir.IntType(32), (int(is_written), 4 - level, 1))
    emit_intrinsic(builder, "prefetch.p0", ir.VoidType(), pointer, access, locality, of_data)


class _LoopIdentity(ir.MDValue):  # type: ignore[misc]
    """LLVM wants a loop's metadata to contain itself, which llvmlite's hash by contents cannot follow."""

    __hash__ = object.__hash__


@contextmanager
def _loop(builder: Any, start: Any, end: Any, step: int = 1) -> Iterator[Any]:
    """A loop that runs at least once. LLVM must not unroll it, which would take more registers than there are."""
    before, body = builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(_INDEX)
    index.add_incoming(start, before)
    yield index
    following, after = builder.add(index, _INDEX(step), flags=["nsw"]), builder.append_basic_block()
    index.add_incoming(following, builder.block)
    back_edge = builder.cbranch(builder.icmp_signed("<", following, end), body, after)
    identity = _LoopIdentity(builder.module, [], name=str(len(builder.module.metadata)))
    identity.operands = (identity, builder.module.add_metadata(["llvm.loop.unroll.disable"]))
    back_edge.set_metadata("llvm.loop", identity)
    builder.position_at_end(after)
