"""Element by element between levels and floats. These are plain loops, which LLVM vectorises.

TFLite's two roundings come to one: ``floor(x * factor + 1/2 ± nudge)``, with the sign of ``x``. In float64 that gives
its very levels, and takes fewer instructions than 64-bit integers do.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hesched.backends.native import Bytes, Floats, NativeCall, chain, native, specialised, typed
from hesched.backends.numba.layout import Loops, copy, loops
from hesched.backends.numba.vector_math import ROUNDER, load
from hesched.backends.numba.vectors import LANES, Vector, maximum, splat, store_all
from hesched.graph.fixed_point import ADD_HEADROOM, Multiplier, Rescaling, add_multipliers, is_fixed_point, per_tensor
from hesched.graph.model import Array, Op
from hesched.graph.quantization import Dynamic
from hesched.graph.quantized_ops import level_range
from hesched.support.jit import inlined

_SHIFT, _DEQUANTIZE, _QUANTIZE, _ADD, _ADD_FIXED, _RESCALE = range(6)
_ROUNDER = np.float32(ROUNDER)
_FEW = 5


def shift(out: Array, x: Array, offset: int) -> NativeCall:
    """``out[...] = x + offset``, in the dtype of ``out``."""
    return _mapped(_SHIFT, out, x, x, np.array([offset], np.float32))


def dequantize(out: Array, x: Array, scale: float, zero_point: int) -> NativeCall:
    return _mapped(_DEQUANTIZE, out, x, x, np.array([scale, zero_point], np.float32))


def quantize(out: Array, x: Array, terms: Array) -> NativeCall:
    """``terms`` are the scale, the zero point, and the lowest and highest level. They are read in each run."""
    return _mapped(_QUANTIZE, out, x, x, terms)


def rescale(op: Op, out: Array, x: Array, rule: Rescaling) -> NativeCall:
    """From the op's results in floats, by a rule with one unit."""
    (result,) = per_tensor([op.scheme.output])
    terms = 1 / rule.unit, rule.before, result.zero_point + rule.after, *level_range(op)
    return _mapped(_RESCALE, out, x, x, np.array([*terms, *as_one_rounding(rule.multiplier)], np.float64))


def add(op: Op, out: Array, a: Array, b: Array) -> NativeCall:
    """For Add and Sub."""
    first, second, result = per_tensor([*op.scheme.inputs, op.scheme.output])
    ends = first.zero_point, second.zero_point, result.zero_point, *level_range(op)
    sign = -1 if op.type == "Sub" else 1
    if not is_fixed_point(op):
        factors = first.scale / result.scale, sign * second.scale / result.scale
        return _mapped(_ADD, out, a, b, np.array([*ends, *factors], np.float32))
    terms = np.array([*ends, *np.ravel([as_one_rounding(each) for each in add_multipliers(op)]), sign], np.float64)
    terms[[5, 7]] *= 2**ADD_HEADROOM
    return _mapped(_ADD_FIXED, out, a, b, terms)


def as_one_rounding(multiplier: Multiplier) -> tuple[Array, Array]:
    """The factor and the nudge."""
    fraction, left, right = multiplier
    return np.ldexp(fraction, left - right - 31), np.where(right > 0, np.ldexp(0.5, -right), 0.0)


def _mapped(mode: int, out: Array, a: Array, b: Array, terms: Array) -> NativeCall:
    nest = starts, planes, rows, columns, row_steps, steps = loops(out, a, b)
    if columns < min(rows, _FEW):  # An image's three channels would make a loop that costs more than its work.
        nest = Loops(starts, planes, columns, rows, steps, row_steps)
    return _mapper(mode, out.dtype.name, a.dtype.name, b.dtype.name)(out, a, b, nest, terms)


@inlined
def _clamped(x: Any, low: Any, high: Any) -> Any:
    """NaN becomes ``low``."""
    x = x if x > low else low
    return x if x < high else high


@inlined
def _level(x: Any, zero_point: Any, low: Any, high: Any) -> Any:
    """Of a float32. A sum with ``_ROUNDER`` has no fraction left, and a half goes to the even side."""
    return np.int32(_clamped(x, low - zero_point, high - zero_point) + _ROUNDER - (_ROUNDER - zero_point))


@inlined
def _twice_rounded(x: Any, factor: float, nudge: float) -> Any:
    return np.floor(x * factor + (0.5 + math.copysign(nudge, x)))


@inlined
def _result(mode: int, a: Any, b: Any, terms: Any) -> Any:
    if mode == _QUANTIZE:
        return _level(np.float32(a) / terms[0], terms[1], terms[2], terms[3])
    if mode == _ADD:
        total = (np.float32(a) - terms[0]) * terms[5] + (np.float32(b) - terms[1]) * terms[6]
        return _level(total, terms[2], terms[3], terms[4])
    if mode == _RESCALE:
        steps = _twice_rounded(np.rint(np.float64(a) * terms[0]) + terms[1], terms[5], terms[6])
        return np.int32(_clamped(steps + terms[2], terms[3], terms[4]))
    first = _twice_rounded(np.float64(a) - terms[0], terms[5], terms[6])
    total = first + terms[11] * _twice_rounded(np.float64(b) - terms[1], terms[7], terms[8])
    return np.int32(_clamped(_twice_rounded(total, terms[9], terms[10]) + terms[2], terms[3], terms[4]))


@cache
def _mapper(mode: int, *dtypes: str) -> Callable[..., NativeCall]:
    out_type, a_type, b_type = (np.dtype(name).type for name in dtypes)
    term_type, last = np.float64 if mode >= _ADD_FIXED else np.float32, (0, 1, 3, 6, 11, 6)[mode]
    is_binary = mode in (_ADD, _ADD_FIXED)

    @inlined
    def element(a: Any, b: Any, terms: Any) -> Any:
        if mode == _SHIFT:
            return out_type(np.int32(np.int32(a) + np.int32(terms[0])))
        if mode == _DEQUANTIZE:
            return out_type((np.float32(a) - terms[1]) * terms[0])
        return out_type(_result(mode, a, b, terms))

    def each(out_bytes: Bytes, a_bytes: Bytes, b_bytes: Bytes, nest: Loops, term_bytes: Bytes) -> None:
        out, a, b, at = (
            typed(out_bytes, out_type),
            typed(a_bytes, a_type),
            typed(b_bytes, b_type),
            typed(term_bytes, term_type),
        )
        # As values, so that LLVM need not fear that a store changes them.
        head = at[0], at[min(1, last)], at[min(2, last)], at[min(3, last)], at[min(4, last)], at[min(5, last)]
        tail = at[min(6, last)], at[min(7, last)], at[min(8, last)], at[min(9, last)], at[min(10, last)], at[last]
        terms = head + tail
        starts, planes, rows, columns, row_steps, steps = nest
        out_step, a_step, b_step = steps[0], steps[1], steps[2]
        for plane in range(planes):
            for row in range(rows):
                i, j = starts[3 * plane] + row * row_steps[0], starts[3 * plane + 1] + row * row_steps[1]
                k = starts[3 * plane + 2] + row * row_steps[2]
                if out_step == a_step == b_step == 1 and columns >= LANES:
                    for column in range(columns):
                        out[i + column] = element(a[j + column], b[k + column], terms)
                elif is_binary and out_step == a_step == 1 and b_step == 0 and columns >= LANES:
                    repeated = b[k]
                    for column in range(columns):
                        out[i + column] = element(a[j + column], repeated, terms)
                else:
                    for column in range(columns):
                        out[i + column * out_step] = element(a[j + column * a_step], b[k + column * b_step], terms)

    return specialised(each, "_".join([str(mode), *dtypes]))


class Range(NamedTuple):
    """What ``find_range`` works out in each run, for an operand that is quantised as ONNX does it dynamically."""

    terms: Array
    """For ``quantize``."""
    padding: Array
    """The level of zero, as one element of the staged dtype."""


def find_range(x: Array, dtype: Any) -> tuple[Range, NativeCall]:
    """The levels are stored less their zero point in int16, as they are in uint8, and less 128 in int8."""
    found = Range(np.zeros(4, np.float32), np.zeros((), dtype))
    offset = {np.int16: -1, np.uint8: 0, np.int8: 128}[dtype]
    return found, _find_range(
        x, loops(x, by_vectors=True), offset, found.terms, found.padding, np.zeros(2 * LANES, np.float32)
    )


@native
def _find_range(x: Floats, nest: Loops, offset: int, terms: Floats, padding: Bytes, lanes: Floats) -> None:
    starts, planes, rows, columns, row_steps, _ = nest
    above = below = splat(0.0)
    for plane in range(planes):
        for row in range(rows):
            above, below = _reach(x, starts[plane] + row * row_steps[0], columns, above, below)
    scale, zero_point = _parameters(above, below, np.float32(255), lanes)
    lowest = -zero_point if offset < 0 else -offset
    terms[0], terms[1], terms[2], terms[3] = float(scale), zero_point + lowest, lowest, lowest + 255
    if offset >= 0:
        padding[0] = zero_point + lowest


def rounded(out: Array, x: Array, how: Dynamic) -> NativeCall | None:
    """As ``how.rounded``, into an array without gaps whose first axis is the outermost."""
    parts, lanes = 1 if how is Dynamic.TENSOR or not x.ndim else len(x), np.zeros(2 * LANES, np.float32)
    return chain([copy(out, x), _round_parts(out, parts, x.size // parts, how is Dynamic.SYMMETRIC, lanes)])


@native
def _round_parts(x: Floats, parts: int, size: int, is_symmetric: int, lanes: Floats) -> None:
    top = np.float32(254 if is_symmetric else 255)
    for part in range(parts):
        start = part * size
        above, below = _reach(x, start, size, splat(0.0), splat(0.0))
        if is_symmetric:
            above = below = maximum(above, below)
        scale, zero_point = _parameters(above, below, top, lanes)
        zero = np.float32(zero_point)
        for at in range(size):
            x[start + at] = (np.float32(_level(x[start + at] / scale, zero, np.float32(0), top)) - zero) * scale


@inlined
def _reach(x: Floats, start: int, size: int, above: Vector, below: Vector) -> tuple[Vector, Vector]:
    """How far the values lie above zero and below it, by lane."""
    for at in range(0, size, LANES):
        values = load(x, start + at, size - at)
        above, below = maximum(above, values), maximum(below, splat(0.0) - values)
    return above, below


@inlined
def _parameters(above: Vector, below: Vector, top: Any, lanes: Floats) -> tuple[Any, Any]:
    """The scale and the zero point with which the levels from 0 to ``top`` reach that far."""
    store_all(lanes, 0, above)
    store_all(lanes, LANES, below)
    high = low = np.float32(0)
    for lane in range(LANES):
        high, low = np.maximum(high, lanes[lane]), np.maximum(low, lanes[LANES + lane])
    scale = np.float32(1) if high + low == 0 else (high + low) / top
    return scale, _level(low / scale, np.float32(0), np.float32(0), top)
