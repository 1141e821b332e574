"""``lean`` and ``outlined`` for code whose computed indices are never negative, like Cython's ``wraparound=False``.

numba tests every index, to count a negative one from the end. In code that does little but index, that is a third of
the time, and nearly half of the time to compile.
"""

from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler import DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.untyped_passes import GenericRewrites

from hesched.support.jit import Function, HelperCompiler, helper, intrinsic


def lean(function: Function) -> Function:
    return helper(function, True, _UnwrappedCompiler)


def outlined(function: Function) -> Function:
    return helper(function, False, _UnwrappedCompiler)


@intrinsic
def _unsigned(typing: Any, index: Any) -> Any:
    def of(kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return types.Tuple(list(map(of, kind)))
        return types.uint64 if isinstance(kind, types.Integer) else kind

    return of(index)(of(index)), lambda context, builder, signature, values: values[0]


@register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedIndices(FunctionPass):  # type: ignore[misc]
    _name = "unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            statements, block.body = block.body, []
            for statement in statements:
                access: Any = statement if isinstance(statement, ir.SetItem) else getattr(statement, "value", None)
                where = statement.loc
                if access is statement or (isinstance(access, ir.Expr) and access.op == "getitem"):
                    cast, index = block.scope.make_temp(where), block.scope.make_temp(where)
                    block.append(ir.Assign(ir.Global("_unsigned", _unsigned, where), cast, where))
                    block.append(ir.Assign(ir.Expr.call(cast, [access.index], (), where), index, where))
                    access.index = index
                block.append(statement)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class _UnwrappedCompiler(HelperCompiler):
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_UnsignedIndices, GenericRewrites)  # By then, constant indices are told apart.
        passes.finalize()
        return [passes]
