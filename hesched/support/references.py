"""Passing a large named tuple to compiled code as one pointer.

numba passes a tuple field by field, and each array in it as seven words or more. With fifty arrays, every call copies
hundreds of words, and every helper takes about a second to compile.
"""

from typing import Any, TypeVar

from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_builtin, lower_getattr_generic, models, register_model, type_callable

Value = TypeVar("Value")


def by_reference(value: Value) -> Value:
    """Its fields read as before, and those that are named tuples are references too.

    It holds only within the calling function, and only while that keeps ``value`` itself alive. A parameter is.
    """
    return value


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
infer_getattr(_Fields)
lower_getattr_generic(_Reference)(_read_field)
