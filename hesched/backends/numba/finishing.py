"""From a quantised product's sums to its result: levels, or floats.

In a network of thin layers this takes longer than the sums do, so the way to levels is written in explicit vectors.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from hesched.backends.native import Bytes, Floats, NativeCall, specialised, typed
from hesched.backends.numba.levels import as_one_rounding
from hesched.backends.numba.vector_math import ROUNDER, load
from hesched.backends.numba.vectors import (
    BYTE_POINTER,
    LANES,
    VECTOR,
    emit_if_less,
    emit_intrinsic,
    emit_splat,
    primitive,
    store_low_bytes,
)
from hesched.backends.views import aligned_copy
from hesched.graph.fixed_point import Multiplier, is_fixed_point
from hesched.graph.model import Array, Op
from hesched.graph.quantized_ops import level_range

_SPAN = 256
"""Rows that follow each other are finished as one, of about so many elements."""
_BASE, _FRACTION_BITS = 256, 12
"""A float64 from 256 up to 512 has its whole part less 256 in the byte above the low 12 bits of its upper word."""

_WORD = ir.IntType(32)
_WORDS, _SINGLES, _DOUBLES = (ir.VectorType(each, LANES) for each in (_WORD, ir.FloatType(), ir.DoubleType()))


class Finish(NamedTuple):
    """The arrays are by channel."""

    unit: Array
    """What a sum of 1 stands for, or would at a scale of 1 if the input's range is found in each run."""
    bias: Array
    """In real numbers."""
    weight_sums: Array
    """The sums hold these once for each level of the input's staged zero point."""
    input_terms: Array
    """The factor that ``unit`` lacks, and that zero point."""


class _Tables(NamedTuple):
    """By element of a span. Each has room for a last whole vector."""

    counts: Bytes
    factors: Bytes
    terms: Bytes


class Finisher:
    """Makes the calls that finish a product, band by band."""

    def __init__(self, op: Op, finish: Finish) -> None:
        unit, bias, weight_sums, self._input_terms = finish
        self._output, self._is_fixed = op.scheme.output, is_fixed_point(op)
        counts = weight_sums
        if not self._output:
            factors, terms, ends = unit, bias, (0, *op.attrs.get("clip", (-np.inf, np.inf)))
        else:
            ends, counts = (self._output.zero_point, *level_range(op)), -int(self._input_terms[1]) * weight_sums
            factors, terms = unit / self._output.scale, bias / self._output.scale
            if self._is_fixed:
                counts = counts + np.rint(bias / unit).astype(np.int64)
                factors, terms = as_one_rounding(Multiplier.of(factors))
        self._ends = tuple(map(float, ends))
        self._span = len(unit) * max(1, _SPAN // len(unit))
        dtypes = np.int32, *[np.float64 if self._is_fixed else np.float32] * 2
        tables = (np.resize(values, self._span + LANES) for values in (counts, factors, terms))
        self._tables = _Tables(*map(aligned_copy, tables, dtypes))

    def __call__(self, out: Array, sums: Array, residual: Array | None = None) -> NativeCall:
        """All are matrices with a column for each channel. ``sums`` is contiguous, and may be floats."""
        added = out if residual is None else residual
        length, pitches = out.shape[1], [each.strides[0] // each.itemsize for each in (out, added)]
        if len(out) == 1 or pitches == [length] * 2:
            length, pitches = self._span, [self._span] * 2
        extents, are_floats = (out.size, length, *pitches), sums.dtype == np.float32
        if self._output:
            return _to_levels(are_floats, self._is_fixed)(out, sums.view(np.float32), extents, self._tables, self._ends)
        kernel = _to_floats(sums.dtype.name, residual is not None)
        return kernel(out, sums, added, extents, self._tables, self._ends, self._input_terms)


@cache
def _to_floats(sum_dtype: str, has_residual: bool) -> Callable[..., NativeCall]:
    sum_type = np.dtype(sum_dtype).type

    def finish(
        out_bytes: Bytes,
        sum_bytes: Bytes,
        added: Floats,
        extents: tuple[int, int, int, int],
        tables: _Tables,
        ends: tuple[float, float, float],
        input_terms: Floats,
    ) -> None:
        out, sums, counts = typed(out_bytes, np.float32), typed(sum_bytes, sum_type), typed(tables.counts, np.int32)
        factors, terms = typed(tables.factors, np.float32), typed(tables.terms, np.float32)
        low, high = np.float32(ends[1]), np.float32(ends[2])
        scale, input_zero = input_terms[0], np.int32(input_terms[1])
        size, length, out_pitch, added_pitch = extents
        for row in range((size + length - 1) // length):
            i, j, k = row * out_pitch, row * length, row * added_pitch
            for at in range(min(length, size - j)):
                total = np.int32(np.int32(sums[j + at]) - np.int32(input_zero * counts[at]))
                value = np.float32(total) * (factors[at] * scale) + terms[at]
                value = value + added[k + at] if has_residual else value
                value = low if value < low else value
                out[i + at] = high if value > high else value

    return specialised(finish, f"floats_{sum_dtype}_{has_residual}")


@cache
def _to_levels(are_floats: bool, is_fixed: bool) -> Callable[..., NativeCall]:
    @primitive(VECTOR, VECTOR, types.int64, *[BYTE_POINTER] * 3, *[types.float64] * 3)
    def levels(builder: Any, sums: Any, at: Any, counts: Any, factors: Any, terms: Any, *ends: Any) -> Any:
        """In the low byte of each lane."""
        whole = builder.fptosi(sums, _WORDS) if are_floats else builder.bitcast(sums, _WORDS)
        whole = builder.add(whole, _entries(builder, counts, at, _WORDS))
        real, rounded = (_DOUBLES, _twice_rounded) if is_fixed else (_SINGLES, _once_rounded)
        by_channel = (_entries(builder, table, at, real) for table in (factors, terms))
        return builder.bitcast(rounded(builder, builder.sitofp(whole, real), *by_channel, *ends), _SINGLES)

    def finish(
        out: Bytes, sums: Floats, extents: tuple[int, int, int, int], tables: _Tables, ends: tuple[float, float, float]
    ) -> None:
        (size, length, out_pitch, _), rule = extents, (tables.counts, tables.factors, tables.terms, *ends)
        for row in range((size + length - 1) // length):
            i, j = row * out_pitch, row * length
            end = min(length, size - j)
            rest = end % LANES
            for at in range(0, end - rest, LANES):
                store_low_bytes(out, i + at, LANES, levels(load(sums, j + at, LANES), at, *rule))
            if rest:
                at = end - rest
                store_low_bytes(out, i + at, rest, levels(load(sums, j + at, rest), at, *rule))

    return specialised(finish, f"levels_{are_floats}_{is_fixed}")


def _once_rounded(builder: Any, x: Any, factors: Any, terms: Any, zero_point: Any, low: Any, high: Any) -> Any:
    def each_lane(value: Any) -> Any:
        return emit_splat(builder, builder.fptrunc(value, ir.FloatType()))

    steps = builder.fadd(builder.fmul(x, factors), terms)
    least, most = (each_lane(builder.fsub(end, zero_point)) for end in (low, high))
    steps = emit_if_less(builder, least, steps, steps, least)  # NaN becomes the least.
    steps = emit_if_less(builder, steps, most, steps, most)
    whole = builder.bitcast(builder.fadd(steps, _SINGLES([ROUNDER] * LANES)), _WORDS)
    return builder.add(whole, emit_splat(builder, builder.fptosi(zero_point, _WORD)))


def _twice_rounded(builder: Any, x: Any, factors: Any, nudges: Any, zero_point: Any, low: Any, high: Any) -> Any:
    """As in ``levels``, but counted from the lowest level plus ``_BASE``, where the floor is a shift.

    The upper words of float64 rise with their values, or are negative, so they can be clamped as integers.
    """
    above_low = builder.fsub(low.type(_BASE), low)

    def upper_words(values: Any) -> Any:
        words = builder.bitcast(values, ir.VectorType(_WORD, 2 * LANES))
        return builder.shuffle_vector(words, words, _WORDS(list(range(1, 2 * LANES, 2))))

    def moved(level: Any) -> Any:
        return emit_splat(builder, builder.fadd(level, above_low))

    nudged = emit_intrinsic(builder, f"copysign.v{LANES}f64", _DOUBLES, nudges, x)
    start = builder.fadd(nudged, moved(builder.fadd(zero_point, low.type(0.5))))
    words = upper_words(emit_intrinsic(builder, f"fmuladd.v{LANES}f64", _DOUBLES, x, factors, start))
    for bound, end in (("smax", low), ("smin", high)):
        words = emit_intrinsic(builder, f"{bound}.v{LANES}i32", _WORDS, words, upper_words(moved(end)))
    whole = builder.lshr(words, _WORDS([_FRACTION_BITS] * LANES))
    return builder.add(whole, emit_splat(builder, builder.fptosi(low, _WORD)))


def _entries(builder: Any, table: Any, at: Any, vector: Any) -> Any:
    first = builder.gep(builder.bitcast(table, vector.element.as_pointer()), [at])
    return builder.load(builder.bitcast(first, vector.as_pointer()), align=4)
