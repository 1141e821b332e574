"""What hesched raises and warns with. Every message names its cause and can be shown as it is."""

import difflib
import sys
import traceback
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

EXTRAS = {
    "cluster": "dask[distributed]>=2024.8",
    "cuda12": "cupy-cuda12x[ctk]>=14",
    "cuda13": "cupy-cuda13x[ctk]>=14",
    "exact": "ortools>=9.12",
    "gym": "gymnasium>=1.0",
    "litert": "ai-edge-litert>=2.0",
    "onnxruntime": "onnxruntime>=1.22",
}
_MOST_NAMES_SHOWN = 12
_LOADERS = {"Graph": "load_graph", "Problem": "load_problem", "Plan": "load_plan", "ExecTime": "ExecTime"}


class HeschedError(Exception):
    """The base of every error that hesched raises on purpose."""


class InputError(HeschedError, ValueError):
    """A file, argument or array that cannot be used."""


class UnboundError(InputError):
    """A model whose inputs' shapes are left open."""


class PlanError(InputError):
    """A plan that does not fit its problem, graph or platform."""


class KernelError(HeschedError, RuntimeError):
    """A kernel raised during a run. The original exception is the ``__cause__``."""


class HeschedWarning(UserWarning):
    """The work went on, but not quite as asked."""


def warn(message: str) -> None:
    warnings.warn(message, HeschedWarning, stacklevel=3)


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_type(argument: str, value: object, *kinds: type) -> None:
    """Catch swapped or mistaken arguments where they are given, and not deep inside."""
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        given = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        loaders = [_LOADERS[kind.__name__] for kind in kinds if kind.__name__ in _LOADERS]
        hint = f"; open a file with {' or '.join(loaders)}" if loaders and isinstance(value, str | Path) else ""
        raise InputError(f"{argument} must be of type {wanted}, not {given}{hint}")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put ``place``, such as a file or an op, in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",)
        raise


@contextmanager
def users_code() -> Iterator[None]:
    """Say what was raised inside, and the last line of the user's file that led to it."""
    try:
        yield
    except HeschedError:
        raise
    except (Exception, SystemExit) as error:
        ours = (str(Path(__file__).parents[1]) + "/", "<frozen")
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
        raise InputError(f"it raised {type(error).__name__}{place}: {error}") from error


def listing(names: Iterable[object]) -> str:
    """The names joined by commas, cut short when there are many."""
    shown = [str(name) for name in names]
    if len(shown) > _MOST_NAMES_SHOWN:
        shown[_MOST_NAMES_SHOWN:] = [f"and {len(shown) - _MOST_NAMES_SHOWN} more"]
    return ", ".join(shown) or "none"


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among ``known``, with the nearest one suggested."""
    choices = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" (did you mean {choices[nearest[0]]!r}?)" if nearest else ""
    return InputError(f"unknown {kind} {name!r}{hint}; known: {listing(choices.values())}")


def require_among(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise unknown(kind, name, known)


def install_command(extra: str) -> str:
    """The command that installs what an extra needs.

    It names the library itself: hesched is in no package index, and its source may be long gone.
    """
    return f"pip install '{EXTRAS[extra]}'"


def require_supported_system() -> None:
    """Lanes and sweeps are built on POSIX's clocks, file locks and process groups."""
    require(sys.platform != "win32", "hesched needs Linux or macOS; on Windows, install it inside WSL")
