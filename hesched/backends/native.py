"""Kernels that run without Python.

Every native kernel is a C function ``int64 kernel(void *arguments)``, whose status is 0 unless it failed.
Binding one packs its arguments into a block, once. A lane can then call it from compiled code, with no GIL.
"""

import ctypes
import inspect
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any, Protocol, get_args

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

from hesched.backends.backend import Call
from hesched.support.jit import cache_name, can_cache, intrinsic

C_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_MOST_C_ARGUMENTS = 13


class Floats(Protocol):
    """A bare pointer to float32. It is bound to an array, or to any view's first element."""

    def __getitem__(self, index: int) -> float: ...

    def __setitem__(self, index: int, value: float) -> None: ...


class Ints(Protocol):
    """A bare pointer to int64."""

    def __getitem__(self, index: int) -> int: ...

    def __setitem__(self, index: int, value: int) -> None: ...


Table = Any
"""For a named tuple's field that is an array of int64 to the binder, and ``Ints`` to the kernel."""


class Bytes(Ints, Protocol):
    """A bare pointer to uint8, which is bound to an array of any dtype. ``typed`` gives it another."""


_NUMBA_TYPES = {
    Bytes: types.CPointer(types.uint8),
    Floats: types.CPointer(types.float32),
    Ints: types.CPointer(types.int64),
    Table: types.CPointer(types.int64),
    int: types.int64,
    float: types.float64,
}
_POINTEES: dict[type, type] = {Floats: np.float32, Ints: np.int64, Table: np.int64}


class NativeError(Exception):
    """Its one argument is the status."""


@dataclass(frozen=True, eq=False)
class NativeCall:
    address: int
    arguments: int
    owned: object
    """Whatever the two addresses point into, which must live as long as they are in use."""

    def __call__(self) -> None:
        if status := self.status():
            raise NativeError(status)

    def status(self) -> int:
        return int(C_KERNEL(self.address)(self.arguments))

    def owning(self, more: object) -> "NativeCall":
        return NativeCall(self.address, self.arguments, (self.owned, more))


_body: Callable[..., Any]


def _entry(block: Any) -> int:
    """The pattern of every entry point. Each copy of it has its own ``_body``."""
    _body(*block[0])  # noqa: F821
    return 0


def _fallible_entry(block: Any) -> Any:
    return _body(*block[0])  # noqa: F821


def native(function: Callable[..., int | None]) -> Callable[..., NativeCall]:
    """Turn a function of ``Floats``, ``Ints``, ``Bytes``, ``int`` and ``float`` into a maker of bound calls to it.

    It may also take tuples of those, plain or named. A function that can fail returns its status.
    """
    signature = inspect.signature(function)
    pattern = _fallible_entry if signature.return_annotation is int else _entry
    kinds = [parameter.annotation for parameter in signature.parameters.values()]
    body = register_jitable(error_model="numpy")(function)

    @cache
    def entry_point() -> Any:
        # A closure would do, but numba's cache keys on a closure's pickle, which differs between processes.
        entry = FunctionType(pattern.__code__, {**globals(), "_body": body})
        entry.__qualname__ = cache_name(function)
        block_type = types.CPointer(types.Tuple(list(map(_numba_type, kinds))))
        return numba.cfunc(types.int64(block_type), cache=can_cache(entry), error_model="numpy")(entry)

    def bind(*args: Any, **kwargs: Any) -> NativeCall:
        values = signature.bind(*args, **kwargs).args
        block = np.frombuffer(_packed(values, kinds), np.int64)
        return NativeCall(entry_point().address, block.ctypes.data, (block, values))

    return bind


def specialised(function: Callable[..., int | None], variant: object) -> Callable[..., NativeCall]:
    """``native`` for one of several closures of a function. Each has a name, and is compiled only if it is used."""
    function.__name__ = function.__qualname__ = f"{function.__name__}_{variant}"
    return native(function)


def _members(kind: type) -> list[type]:
    """The types in a tuple, plain or named."""
    return list(get_args(kind) or inspect.get_annotations(kind).values())


def _numba_type(kind: type) -> Any:
    if kind in _NUMBA_TYPES:
        return _NUMBA_TYPES[kind]
    return types.BaseTuple.from_types(list(map(_numba_type, _members(kind))), None if get_args(kind) else kind)


def _packed(values: Iterable[Any], kinds: list[type]) -> bytes:
    """A word for each number and pointer. Those of a tuple simply follow each other."""
    words = []
    for value, kind in zip(values, kinds, strict=True):
        if kind not in _NUMBA_TYPES:
            words.append(_packed(value, _members(kind)))
        elif kind in (int, float):
            words.append(struct.pack("d" if kind is float else "q", value))
        elif kind is Bytes or value.dtype == _POINTEES[kind]:
            words.append(struct.pack("q", value.ctypes.data))
        else:
            raise TypeError(f"a native kernel takes {kind.__name__}, not an array of {value.dtype}")
    return b"".join(words)


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the native kernel at ``address``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        return builder.call(builder.inttoptr(values[0], ir.FunctionType(word, [word]).as_pointer()), values[1:])

    return types.int64(types.int64, types.int64), emit


@intrinsic
def typed(typing: Any, pointer: Any, scalar_type: Any) -> Any:
    """The same address, as a pointer to one of numpy's scalar types."""
    result = types.CPointer(scalar_type.instance_type)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(pointer, scalar_type), emit


@intrinsic
def _call_with_words(typing: Any, address: Any, words: Any) -> Any:
    """A C function ignores any arguments beyond its own, so one call serves them all."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        kind = ir.FunctionType(ir.IntType(32), [word] * _MOST_C_ARGUMENTS)
        arguments = [builder.load(builder.gep(values[1], [word(at)])) for at in range(_MOST_C_ARGUMENTS)]
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return types.int32(types.int64, words), emit


@native
def _call_c(address: int, words: Ints, has_status: int) -> int:
    returned = _call_with_words(address, words)
    return int(returned) if has_status else 0


def c_call(address: int, arguments: Sequence[int], *, has_status: bool) -> NativeCall:
    """A bound call of a C function that takes integers and pointers, and returns an ``int`` or nothing."""
    words = np.zeros(_MOST_C_ARGUMENTS, np.int64)
    words[: len(arguments)] = arguments
    return _call_c(address, words, has_status)


@native
def _call_each(table: Ints, count: int) -> int:
    for index in range(count):
        status: int = call(table[2 * index], table[2 * index + 1])
        if status != 0:
            return status
    return 0


@native
def _call_if(flag: Ints, address: int, arguments: int) -> int:
    return call(address, arguments) if flag[0] != 0 else 0


def when(flag: NDArray[np.int64], then: NativeCall) -> NativeCall:
    """A call that does nothing while the flag is zero."""
    return _call_if(flag, then.address, then.arguments).owning(then)


def chain(calls: Iterable[NativeCall | None]) -> NativeCall | None:
    """One call that makes all of ``calls``, in order."""
    links = [link for link in calls if link is not None]
    if len(links) <= 1:
        return links[0] if links else None
    return _call_each(np.array([(link.address, link.arguments) for link in links], np.int64), len(links)).owning(links)


def in_order(steps: Iterable[Call | None]) -> Call | None:
    """One call that makes all of ``steps``. It is a native call if all of them are."""
    calls = [step for step in steps if step is not None]
    natives = [step for step in calls if isinstance(step, NativeCall)]
    if len(natives) == len(calls):
        return chain(natives)

    def run() -> None:
        for step in calls:
            step()

    return run if len(calls) > 1 else calls[0]
