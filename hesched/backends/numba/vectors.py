"""SIMD vectors of float32 for numba, which has none of its own.

LLVM vectorises simple loops by itself, but it will not keep a tile of sums in registers, and it finishes each row with
scalar code, which is most of a 7-wide row. So kernels use an explicit ``Vector`` type, which lowers to LLVM's own.
Arithmetic is plain IEEE: NaN and infinity pass through.
"""

import operator
import platform
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, overload, register_model

from hesched.support.jit import intrinsic


class Target(NamedTuple):
    name: str
    lanes: int
    tile_rows: int
    tile_vectors: int
    """A tile's sums, one row of its operands and a broadcast must fit in the vector registers."""


def _features() -> list[str]:
    chosen = numba.config.CPU_FEATURES
    return str(get_host_cpu_features() if chosen is None else chosen).split(",")


def _target() -> Target:
    features = _features()
    if "+avx512f" in features:
        return Target("AVX-512", 16, 6, 4)
    if "+avx" in features:
        return Target("AVX", 8, 6, 2)
    # Every 64-bit Arm has NEON, but on macOS LLVM can report no features at all.
    if "+neon" in features or platform.machine() in ("arm64", "aarch64"):
        return Target("NEON", 4, 6, 4)
    return Target("128-bit", 4, 6, 2)


FEATURES = _features()
TARGET = _target()
LANES = TARGET.lanes
HALVINGS = LANES.bit_length() - 1

Vector = Any
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
POINTER, BYTE_POINTER = types.CPointer(types.float32), types.CPointer(types.uint8)
_WORD = ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


VECTOR = _VectorType(f"float32x{LANES}")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def primitive(result: Any, *parameters: Any, inline: bool = True) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define a primitive by a function from an IR builder and IR values to an IR value."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        @intrinsic
        def packed(typing: Any, arguments: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                if not inline:
                    builder.function.attributes.add("noinline")
                given = zip(cgutils.unpack_tuple(builder, values[0]), arguments, parameters, strict=True)
                value = emit(builder, *(context.cast(builder, *each) for each in given))
                return context.get_dummy_value() if result is types.none else value

            return result(arguments), generate

        def stub(*arguments: Any) -> Any:
            raise TypeError("a vector primitive exists only in compiled code")

        overload(stub, jit_options={"forceinline": inline})(lambda *arguments: lambda *arguments: packed(arguments))
        return stub

    return define


def emit_intrinsic(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), operands)


def _address(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), _FLOATS.as_pointer())


def emit_splat(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(blank, scalar, _WORD(0)), blank, _INTS([0] * LANES))


def _first(builder: Any, count: Any) -> Any:
    """A mask of the first ``count`` lanes."""
    fewer = builder.select(builder.icmp_signed("<", count, count.type(LANES)), count, count.type(LANES))
    return builder.icmp_signed("<", _INTS(list(range(LANES))), emit_splat(builder, builder.trunc(fewer, _WORD)))


def emit_load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load(_address(builder, pointer, index), align=4)


def emit_masked_load(builder: Any, pointer: Any, index: Any, count: Any, rest: Any) -> Any:
    where, mask = _address(builder, pointer, index), _first(builder, count)
    return emit_intrinsic(builder, f"masked.load.v{LANES}f32.p0", _FLOATS, where, _WORD(4), mask, rest)


def emit_store(builder: Any, pointer: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _address(builder, pointer, index), align=4)


def emit_masked_store(builder: Any, pointer: Any, index: Any, count: Any, vector: Any) -> None:
    where, mask = _address(builder, pointer, index), _first(builder, count)
    emit_intrinsic(builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), vector, where, _WORD(4), mask)


def emit_if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_intrinsic(builder, f"fmuladd.v{LANES}f32", _FLOATS, a, b, c)


splat = primitive(VECTOR, types.float32)(emit_splat)
load_all = primitive(VECTOR, POINTER, types.int64)(emit_load)
load_masked = primitive(VECTOR, POINTER, types.int64, types.int64, VECTOR)(emit_masked_load)
store_all = primitive(types.none, POINTER, types.int64, VECTOR)(emit_store)
store_masked = primitive(types.none, POINTER, types.int64, types.int64, VECTOR)(emit_masked_store)
if_less = primitive(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)(emit_if_less)
multiply_add = primitive(VECTOR, VECTOR, VECTOR, VECTOR)(emit_multiply_add)


@primitive(VECTOR, BYTE_POINTER, types.int64, types.int64, types.int32, types.float32)
def load_bytes(builder: Any, pointer: Any, index: Any, count: Any, flip: Any, zero: Any) -> Any:
    """Up to ``count`` bytes, with the bits of ``flip`` flipped, as their distances from ``zero``."""
    where, mask = builder.bitcast(builder.gep(pointer, [index]), _BYTES.as_pointer()), _first(builder, count)
    raw = emit_intrinsic(builder, f"masked.load.v{LANES}i8.p0", _BYTES, where, _WORD(1), mask, _BYTES(None))
    # A byte in the low bits of the float 2 ** 23 adds its value to it.
    bits = builder.xor(builder.zext(raw, _INTS), emit_splat(builder, builder.or_(flip, _WORD((127 + 23) << 23))))
    return builder.fsub(builder.bitcast(bits, _FLOATS), emit_splat(builder, builder.fadd(zero, zero.type(2**23))))


@primitive(types.none, BYTE_POINTER, types.int64, types.int64, VECTOR)
def store_low_bytes(builder: Any, pointer: Any, index: Any, count: Any, vector: Any) -> None:
    """The lowest byte of each of the first ``count`` lanes."""
    low = builder.trunc(builder.bitcast(vector, _INTS), _BYTES)
    where, mask = builder.bitcast(builder.gep(pointer, [index]), _BYTES.as_pointer()), _first(builder, count)
    emit_intrinsic(builder, f"masked.store.v{LANES}i8.p0", ir.VoidType(), low, where, _WORD(1), mask)


def _every_second(builder: Any, low: Any, high: Any, first: int) -> Any:
    """Of two vectors laid end to end."""
    return builder.shuffle_vector(low, high, _INTS(list(range(first, 2 * LANES, 2))))


evens = primitive(VECTOR, VECTOR, VECTOR)(partial(_every_second, first=0))
odds = primitive(VECTOR, VECTOR, VECTOR)(partial(_every_second, first=1))


@primitive(types.none, *[POINTER, types.int64, types.int64] * 2)
def transpose_square(builder: Any, out: Any, target: Any, out_row: Any, x: Any, source: Any, x_row: Any) -> None:
    """``out[target + r * out_row + c] = x[source + c * x_row + r]``, for ``r`` and ``c`` below ``LANES``."""

    def start(first: Any, step: Any, row: int) -> Any:
        return builder.add(first, builder.mul(step, step.type(row)))

    rows = [emit_load(builder, x, start(source, x_row, row)) for row in range(LANES)]
    for _ in range(HALVINGS):
        pairs = list(zip(rows[::2], rows[1::2], strict=True))
        rows = [_every_second(builder, low, high, first) for first in (0, 1) for low, high in pairs]
    for row, vector in enumerate(rows):
        emit_store(builder, out, start(target, out_row, row), vector)


@primitive(VECTOR, VECTOR, VECTOR)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """NaN if either is, as in numpy."""
    larger = builder.select(builder.fcmp_ordered("<", a, b), b, a)
    return builder.select(builder.fcmp_unordered("uno", b, b), b, larger)


@primitive(VECTOR, VECTOR)
def sqrt(builder: Any, vector: Any) -> Any:
    return emit_intrinsic(builder, f"sqrt.v{LANES}f32", _FLOATS, vector)


@primitive(VECTOR, VECTOR)
def low_bits_as_exponent(builder: Any, vector: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(vector, _INTS), _INTS([23] * LANES)), _FLOATS)


@primitive(VECTOR, VECTOR)
def absolute(builder: Any, vector: Any) -> Any:
    return emit_intrinsic(builder, f"fabs.v{LANES}f32", _FLOATS, vector)


@primitive(VECTOR, VECTOR)
def exponent(builder: Any, vector: Any) -> Any:
    """Of a positive, normal number: its logarithm to base 2, rounded down."""
    biased = builder.lshr(builder.bitcast(vector, _INTS), _INTS([23] * LANES))
    return builder.sitofp(builder.sub(biased, _INTS([127] * LANES)), _FLOATS)


@primitive(VECTOR, VECTOR)
def mantissa(builder: Any, vector: Any) -> Any:
    """From 1 up to 2."""
    fraction = builder.and_(builder.bitcast(vector, _INTS), _INTS([2**23 - 1] * LANES))
    return builder.bitcast(builder.or_(fraction, _INTS([127 << 23] * LANES)), _FLOATS)


def _define_operator(symbol: Any, instruction: str) -> None:
    operation = primitive(VECTOR, VECTOR, VECTOR)(lambda builder, a, b: getattr(builder, instruction)(a, b))
    overload(symbol, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: operation(a, b)) if a == b == VECTOR else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@primitive(POINTER, POINTER, types.int64)
def moved(builder: Any, pointer: Any, index: Any) -> Any:
    """The pointer to another element."""
    return builder.gep(pointer, [index])
