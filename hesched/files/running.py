"""Running users' Python files."""

import ast
import inspect
import runpy
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hesched.support.errors import require, unknown, users_code


def run_file(path: str) -> dict[str, Any]:
    """The names that a Python file defines. At its top it may import the modules that lie beside it."""
    file = Path(path).expanduser()
    require(file.is_file(), "there is no such file")
    folder, known = file.absolute().parent, set(sys.modules)
    sys.path.append(str(folder))
    try:
        with users_code():
            return runpy.run_path(str(file))
    finally:
        with suppress(ValueError):
            sys.path.remove(str(folder))
        # They are forgotten, so that an edit takes effect, and another folder can have a module of the same name.
        beside = {str(helper) for helper in imported_files(file)}
        for name in sys.modules.keys() - known:
            if getattr(sys.modules[name], "__file__", None) in beside:
                del sys.modules[name]


def function_in(path: str, name: str) -> Callable[..., Any]:
    defined = run_file(path)
    if name not in defined:
        raise unknown("function", name, (key for key, value in defined.items() if inspect.isfunction(value)))
    function: Callable[..., Any] = defined[name]
    require(callable(function), f"{name} must be a function, not {type(function).__name__}")
    return function


def file_and_name(written: str) -> tuple[str, str]:
    file, _, name = written.rpartition("::")
    require(file.endswith(".py") and name, f"a function in a file is written FILE.py::NAME, not {written!r}")
    return file, name


def imported_files(file: Path) -> set[Path]:
    """A Python file, with the modules and packages beside it that it imports, directly or through each other."""
    folder = file.absolute().parent
    found, pending = {file.absolute()}, [file]
    while pending:
        for name in _imported_names(pending.pop()) - {"hesched"}:
            new = {path for path in (folder / f"{name}.py", *(folder / name).rglob("*.py")) if path.is_file()} - found
            found |= new
            pending += new
    return found


def _imported_names(file: Path) -> set[str]:
    names: list[str] = []
    with suppress(SyntaxError, ValueError, OSError):  # Running the file explains these better.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names += [node.module] if node.module else [alias.name for alias in node.names]
    return {name.partition(".")[0] for name in names}
