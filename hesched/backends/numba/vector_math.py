"""What kernels do with vectors, in terms of the primitives."""

import math

from hesched.backends.native import Floats
from hesched.backends.numba.vectors import (
    HALVINGS,
    LANES,
    Vector,
    evens,
    exponent,
    if_less,
    load_all,
    load_masked,
    low_bits_as_exponent,
    mantissa,
    maximum,
    multiply_add,
    odds,
    splat,
    store_all,
    store_masked,
)
from hesched.graph.ops.elementwise import Clip
from hesched.support.jit import inlined

ROUNDER = 1.5 * 2**23
"""Adding this to a float32 rounds it to a whole number, a half to the even side, which is then its low bits."""
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
_EXP_SERIES = tuple(2 / math.factorial(power) for power in range(7, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(9, 0, -2))
_LEAST_NORMAL = 2.0**-126


@inlined
def load(x: Floats, index: int, count: int, rest: float = 0.0) -> Vector:
    """Up to ``count`` elements. Lanes beyond them hold ``rest``, and their memory is not touched."""
    return load_all(x, index) if count >= LANES else load_masked(x, index, count, splat(rest))


@inlined
def load_or_repeat(x: Floats, index: int, step: int, column: int, count: int) -> Vector:
    """From a row that is contiguous (``step`` 1) or broadcast (``step`` 0)."""
    return splat(x[index]) if step == 0 else load(x, index + column, count)


@inlined
def load_four(x: Floats, first: int, step: int) -> tuple[Vector, ...]:
    return load_all(x, first), load_all(x, first + step), load_all(x, first + 2 * step), load_all(x, first + 3 * step)


@inlined
def store(out: Floats, index: int, count: int, vector: Vector) -> None:
    if count >= LANES:
        store_all(out, index, vector)
    else:
        store_masked(out, index, count, vector)


@inlined
def clamp(x: Vector, clip: Clip) -> Vector:
    low, high = clip
    raised = if_less(x, splat(low), splat(low), x)
    return if_less(splat(high), raised, splat(high), raised)


@inlined
def lane_sum(vector: Vector) -> Vector:
    """In every lane."""
    for _ in range(HALVINGS):
        vector = evens(vector, vector) + odds(vector, vector)
    return vector


@inlined
def lane_maximum(vector: Vector) -> Vector:
    """In every lane."""
    for _ in range(HALVINGS):
        vector = maximum(evens(vector, vector), odds(vector, vector))
    return vector


@inlined
def polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    """The highest power's coefficient comes first."""
    total = splat(coefficients[0])
    for coefficient in coefficients[1:]:
        total = multiply_add(total, x, splat(coefficient))
    return total


@inlined
def exp(x: Vector) -> Vector:
    """``2**n * exp(r)``, with ``r`` small enough for a short series. Results near or below 1e-38 become zero."""
    bounded = clamp(x, (-86.5, 89.0))
    # 126 is the exponent's bias less one, so that n = 128 still has an exponent; the series is doubled for that.
    biased = multiply_add(bounded, splat(1 / math.log(2)), splat(ROUNDER + 126))
    n = biased - splat(ROUNDER + 126)
    r = multiply_add(n, splat(-_LN2_LOW), multiply_add(n, splat(-_LN2_HIGH), bounded))
    return if_less(x, splat(-86.5), splat(0.0), polynomial(_EXP_SERIES, r) * low_bits_as_exponent(biased))


@inlined
def log(x: Vector) -> Vector:
    """``n * log(2) + log(m)``, with ``m`` so near 1 that a short series in ``(m - 1) / (m + 1)`` will do."""
    zero, one, root = splat(0.0), splat(1.0), splat(math.sqrt(2))
    normal = if_less(x, splat(_LEAST_NORMAL), x * splat(2.0**24), x)
    n, m = exponent(normal) - if_less(x, splat(_LEAST_NORMAL), splat(24.0), zero), mantissa(normal)
    n, m = if_less(m, root, n, n + one), if_less(m, root, m, m * splat(0.5))
    ratio = (m - one) / (m + one)
    finite = multiply_add(n, splat(math.log(2)), ratio * polynomial(_LOG_SERIES, ratio * ratio))
    result = if_less(zero, x, finite, if_less(x, zero, splat(math.nan), splat(-math.inf)))
    return if_less(x, splat(math.inf), result, x)
