"""How hesched compiles with numba: without the GIL, and cached on disk."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar, cast

import numba
from numba.core.bytecode import FunctionIdentity
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import infer_global

from hesched.support.digests import code_digest
from hesched.support.errors import require, warn

Function = TypeVar("Function", bound=Callable[..., Any])

_LEAN: list[object] = []
"""numba holds the compiled forms of ``lean`` functions only weakly."""

# Machine code is linked by name, and numba tells closures of one name apart by counting its compilations. Two processes
# count alike, so once both had filled the cache, an integer product could be linked to the float product's tiles.
FunctionIdentity._unique_ids = iter(partial(secrets.randbits, 62), None)


def require_compiler() -> None:
    """Schedulers work as plain Python too, but lanes and kernels are known by the address of their machine code."""
    require(not numba.config.DISABLE_JIT, "a plan cannot run while NUMBA_DISABLE_JIT is set; unset it")


def cache_name(function: Callable[..., Any]) -> str:
    """The name to cache a function under.

    numba notices an edit only in the function's own file. A name that follows the function's callees and constants
    keeps it from loading code that was compiled against older ones.
    """
    package = function.__module__.partition(".")[0]
    return f"{function.__name__}_{code_digest(function, within=package, with_state=True)}"


def can_cache(function: Callable[..., Any]) -> bool:
    """numba tries ``NUMBA_CACHE_DIR``, the function's own folder and the user's cache folder, and then raises."""
    try:
        numba.njit(cache=True)(function)
    except RuntimeError:
        _warn_of_no_cache()
        return False
    return True


@cache
def _warn_of_no_cache() -> None:
    warn("no cache folder can be written, so every run compiles its kernels again; set NUMBA_CACHE_DIR to one")


def compiled(function: Function) -> Function:
    """Compile on first call.

    Keep comprehensions out of a function that writes into a named tuple's arrays. numba follows one
    with a pass that takes such writes for dead code, and silently drops them.
    """
    return _compiled(function)


def compiled_lean(function: Function) -> Function:
    """``compiled`` and ``lean`` at once: for what is called in inner loops, and from Python too."""
    return cast(Function, _without_literals(_compiled(function, _nrt=False)))


def _compiled(function: Function, **options: bool) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    compile_for = dispatcher.compile

    # The name has to wait for the first call, since a callee may be defined further down the file.
    @cache
    def open_cache() -> None:
        function.__qualname__ = cache_name(function)
        if can_cache(function):
            dispatcher.enable_caching()
            _forgive_stale_index(dispatcher._cache._cache_file)

    def load_or_compile(signature: object) -> object:
        with global_compiler_lock:  # Threads may come here together. And the time under it counts as compilation.
            open_cache()
            return compile_for(signature)

    dispatcher.compile = load_or_compile
    return cast(Function, dispatcher)


def _forgive_stale_index(files: Any) -> None:
    """An index names the class of every tuple that the function was ever given. One may since have been renamed."""
    load = files._load_index

    def load_or_start_afresh() -> object:
        with suppress(AttributeError, ImportError):
            return load()
        return {}

    files._load_index = load_or_start_afresh


def inlined(function: Function) -> Function:
    """A small helper of compiled functions, which becomes part of each caller."""
    return cast(Function, numba.extending.register_jitable(forceinline=True, error_model="numpy")(function))


def lean(function: Function) -> Function:
    """An ``inlined`` helper that makes no array or list, and so need not count references to those it is given.

    With a tuple of twenty arrays as an argument, that counting can take ten times as long as the work.
    """
    return helper(function, True, HelperCompiler)


def outlined(function: Function) -> Function:
    """As ``lean``, for a large helper with several callers. It is compiled once, and takes its tuples by reference."""
    return helper(function, False, HelperCompiler)


def helper(function: Function, is_inlined: bool, pipeline: type) -> Function:
    # As a plain jitable function it would be compiled again for each kind of caller, which doubles the wait.
    if not numba.config.DISABLE_JIT:
        options = {"forceinline": is_inlined, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        compiler = numba.njit(error_model="numpy", pipeline_class=pipeline, **options)
        dispatcher = _without_literals(compiler(function))
        _LEAN.append(dispatcher)
        infer_global(function, numba.types.Dispatcher(dispatcher))
    return function


class _HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Holds a helper's code for its callers, which optimise their own copies of it.

    numba would also optimise it alone and turn that into machine code, which nothing calls. With helpers ten deep,
    that takes as long as all the rest.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # It keeps a copy.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_specific()


class HelperCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _without_literals(dispatcher: Any) -> Any:
    """numba would compile a function again for each constant, such as ``True``, that compiled code passes to it."""
    if not numba.config.DISABLE_JIT:
        resolve = dispatcher.get_call_template
        dispatcher.get_call_template = lambda types, named: resolve(tuple(map(numba.types.unliteral, types)), named)
    return dispatcher


def expanded(function: Function) -> Function:
    """A helper whose body numba pastes into each caller. Unlike a ``lean`` one, it may return a slice of an array."""
    return cast(Function, numba.njit(inline="always")(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """A primitive of compiled code, defined by the LLVM instructions that it emits."""
    return cast(Callable[..., Any], numba.extending.intrinsic(prefer_literal=True)(definition))
