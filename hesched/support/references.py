"""Passing a large named tuple to compiled code as one pointer.

numba passes a tuple field by field, and each array in it as seven words or more. With fifty arrays, every call copies
hundreds of words, and every helper takes about a second to compile. A call from Python also looks at each array, which
takes tens of microseconds.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
    unbox,
)

from hesched.support.jit import compiled_lean, intrinsic

Value = TypeVar("Value")
_KINDS: dict[bytes, tuple["_Reference", int]] = {}
_ENTRY_POINTS: dict[tuple[object, "_Reference"], Callable[..., Any]] = {}


def by_reference(value: Value) -> Value:
    """Its fields read as before, and those that are named tuples are references too.

    It holds only within the calling function, and only while that keeps ``value`` itself alive. A parameter is.
    """
    return value


def held(value: Value) -> Value:
    """``by_reference`` for Python code, which can then call compiled code with it again and again at little cost."""
    return value if numba.config.DISABLE_JIT else cast(Value, _Held(value))


def bound(function: Any, holder: Any, *examples: object) -> Callable[..., Any]:
    """A compiled function with a ``held`` first argument. It must always get others of the types of ``examples``.

    A call then skips numba's choice among signatures, which takes as long as a small function does.
    """
    if numba.config.DISABLE_JIT:
        return partial(function, holder)
    if (key := (function, holder._numba_type_)) not in _ENTRY_POINTS:
        _ENTRY_POINTS[key] = function.compile(tuple(map(numba.typeof, (holder, *examples))))
    return partial(_ENTRY_POINTS[key], holder)


class _Held:
    def __init__(self, value: Any) -> None:
        if (fingerprint := compute_fingerprint(value)) not in _KINDS:  # ``typeof`` takes milliseconds.
            kind, context = numba.typeof(value), cpu_target.target_context
            _KINDS[fingerprint] = _Reference(kind), context.get_abi_sizeof(context.get_value_type(kind))
        self._numba_type_, size = _KINDS[fingerprint]
        self._value, self._words = value, np.empty(size // 8 + 1, np.int64)
        self.address = self._words.ctypes.data
        _lay_down(value, self.address)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._value, name)

    def __reduce__(self) -> NoReturn:
        raise TypeError("the state of a run cannot be copied or pickled, since compiled code knows it by its address")


@intrinsic
def _store(typing: Any, value: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[0], builder.inttoptr(values[1], values[0].type.as_pointer()))
        return context.get_dummy_value()

    return types.none(value, address), emit


@compiled_lean
def _lay_down(value: Any, address: int) -> None:
    """Being lean, it gets arrays that count no references. They last for as long as Python keeps them."""
    _store(value, address)


def _unbox(kind: "_Reference", holder: Any, unboxing: Any) -> Any:
    address = unboxing.pyapi.object_getattr_string(holder, "address")
    pointer = unboxing.pyapi.long_as_voidptr(address)
    unboxing.pyapi.decref(address)
    return NativeValue(unboxing.builder.bitcast(pointer, unboxing.context.get_value_type(kind)))


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference({target})")

    def field(self, name: str) -> Any:
        kind = self.target[self.target.fields.index(name)]
        return _Reference(kind) if isinstance(kind, types.BaseNamedTuple) else kind


class _Pointer(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return kind.field(name) if name in kind.target.fields else None


def _read_field(context: Any, builder: Any, kind: _Reference, pointer: Any, name: str) -> Any:
    address, field = cgutils.gep_inbounds(builder, pointer, 0, kind.target.fields.index(name)), kind.field(name)
    return (
        address if isinstance(field, _Reference) else impl_ret_borrowed(context, builder, field, builder.load(address))
    )


def _type_of_reference(context: Any) -> Any:
    return lambda value: _Reference(value) if isinstance(value, types.BaseNamedTuple) else value


def _refer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """``None``, and what is a reference already, stay as they are."""
    return values[0] if signature.return_type == signature.args[0] else cgutils.alloca_once_value(builder, values[0])


type_callable(by_reference)(_type_of_reference)
lower_builtin(by_reference, types.Any)(_refer)
register_model(_Reference)(_Pointer)
unbox(_Reference)(_unbox)
infer_getattr(_Fields)
lower_getattr_generic(_Reference)(_read_field)
