"""The code, libraries and hardware that make a result. A stored case is reused only under the code that made it."""

import platform
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np

from hesched import version
from hesched.devices.cpu import core_hardware, usable_cores
from hesched.profiling import noise
from hesched.support.digests import digest, file_digest

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = (
    "numpy",
    "scipy",
    "numba",
    "onnx",
    "onnxruntime",
    "ai-edge-litert",
    "pandas",
    "ortools",
    "distributed",
    "cupy-cuda12x",
    "cupy-cuda13x",
)


def planning_code() -> str:
    """A hash of all of hesched that decides a plan. In a working copy, that changes more often than the version."""
    return digest([version.__version__, _sources("scheduling"), _sources("workloads")])


@cache
def drawing_code() -> str:
    """The same for what draws the true times. A seed's numbers may differ from one numpy to the next."""
    return digest([file_digest(Path(noise.__file__)), np.__version__])


def running_code() -> str:
    """And for what executes a plan."""
    return digest([_sources(folder) for folder in ("graph", "formats", "compiler", "backends", "runtime", "pipeline")])


@cache
def _sources(folder: str) -> str:
    """The folder's files count whole. A hash of live code would have to import them all, the GPU's included."""
    return digest([file_digest(path) for path in sorted((_PACKAGE / folder).rglob("*.py"))])


def versions() -> dict[str, str]:
    found = {"hesched": version.__version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return found


@cache
def hardware() -> str:
    cores = usable_cores()
    return f"{len(cores)} × {core_hardware(cores[0])}, {platform.system()} {platform.machine()}"
