"""The GPUs that CuPy can really use, or the reason why there are none."""

import importlib
from functools import cache
from typing import Any, NamedTuple

from hesched.devices.cuda_compiler import compile_cuda, load_kernel
from hesched.support.errors import InputError, install_command, require, warn

_OLDEST_CUPY = 14
_PLANNED_SHARE = 0.9
_CHECK = "nvidia-smi must list the GPU, with a CUDA version no older than CuPy's"
_PROBE = 'extern "C" __global__ void probe() { [](auto) {}(0); }'
"""It has a generic lambda, as our kernels do. That compiles only with the right options."""


class Gpus(NamedTuple):
    names: tuple[str, ...] = ()
    why_none: str = ""


@cache
def find_gpus() -> Gpus:
    commands = f"{install_command('cuda12')} for CUDA 12, or {install_command('cuda13')} for CUDA 13"
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return Gpus(why_none=f"CuPy is not installed; {commands}")
        # CuPy's own message is a page of advice, with the cause at its end.
        return Gpus(why_none=f"CuPy is installed but does not load: {_one_line(error.__cause__ or error)}")
    if int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
        return Gpus(why_none=f"CuPy {cupy.__version__} is too old, as {_OLDEST_CUPY} or newer is needed; {commands}")
    # Without a driver the import succeeds all the same. This is what is_available() asks, but it hides the cause.
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return Gpus(why_none=f"CuPy is installed, but finds no working driver or device ({_one_line(error)}); {_CHECK}")
    if count == 0:
        return Gpus(why_none=f"CuPy is installed, but finds no device; {_CHECK}")
    try:
        _try_the_libraries(cupy)
    except Exception as error:  # A missing CUDA library surfaces as any of several kinds.
        advice = "" if isinstance(error, InputError) else f"; if CUDA's libraries are missing, {commands}"
        warn(why_none := f"there is a GPU, but CuPy cannot compute on it: {_one_line(error)}{advice}")
        return Gpus(why_none=why_none)
    return Gpus(tuple(cupy.cuda.runtime.getDeviceProperties(gpu)["name"].decode() for gpu in range(count)))


def _try_the_libraries(cupy: Any) -> None:
    """NVRTC and cuBLAS are loaded on first use, and are not part of the driver."""
    load_kernel(cupy, compile_cuda(cupy, _PROBE), "probe")
    matrix = cupy.asarray([[1.0, 0.0], [0.0, 1.0]])
    cupy.dot(matrix, matrix, cupy.empty(matrix.shape, matrix.dtype))
    cupy.cuda.Device().synchronize()


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:300]


def gpu_name(gpu: int) -> str:
    names, why_none = find_gpus()
    require(names, f"there is no GPU: {why_none}")
    require(0 <= gpu < len(names), f"there is no GPU {gpu}: there are {len(names)}, counted from 0")
    return names[gpu]


def gpu_capacity(gpu: int) -> int:
    """What a plan may fill. The rest is for the driver, and for kernels' scratch."""
    return int(_PLANNED_SHARE * cupy().cuda.Device(gpu).mem_info[1])


def cupy() -> Any:
    """The module. Only code that is about to use a GPU asks for it: planning for one needs no CuPy."""
    if why_none := find_gpus().why_none:
        raise InputError(f"there is no GPU: {why_none}")
    return importlib.import_module("cupy")
