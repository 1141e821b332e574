"""What can be learnt from the real CuPy and NVRTC without a GPU."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hesched as hs
from hesched.devices import gpu
from hesched.runtime.cuda.streams import HOLD_SOURCE
from tests.support import cupy_stand_in
from tests.support.models import one_op
from tests.support.op_cases import MODELS

REAL = {name: pytest.importorskip(name) for name in ("cupy", "cupyx")}
NEEDS_CUBLAS = "cupy.cuda.cublas"
"""This does not import without the library itself, which is large. Nor do the solvers."""


def parameter_names(real):
    """Compiled functions have their signature in their docstring, with C types before the names."""
    try:
        return list(inspect.signature(real).parameters)
    except (TypeError, ValueError):
        listed = re.match(r"[\w.]+\((.*)\)", real.__doc__.strip().replace("=()", "").replace("\\*", "*"))[1]
        return [part.partition("=")[0].split()[-1] for part in listed.split(",") if part.strip() not in ("", "/", "*")]


def surface(stand_in, real, path):
    """Every public name of the stand-in, beside the real thing that it stands for."""
    for name, member in vars(stand_in).items():
        if not name.startswith("_") and f"{path}.{name}" != NEEDS_CUBLAS:
            yield f"{path}.{name}", member, getattr(real, name, None)
            if isinstance(member, SimpleNamespace | type):
                yield from surface(member, getattr(real, name, None), f"{path}.{name}")


SURFACE = [entry for name, real in REAL.items() for entry in surface(cupy_stand_in.modules()[name], real, name)]


@pytest.mark.parametrize(("path", "ours", "real"), SURFACE, ids=[entry[0] for entry in SURFACE])
def test_the_stand_in_offers_nothing_that_cupy_lacks(path, ours, real):
    assert real is not None
    if isinstance(ours, int):
        assert ours == real
    elif callable(ours) and path != "cupy.ndarray":
        parameters = [each for each in inspect.signature(ours).parameters.values() if each.name != "self"]
        names = [name for name in parameter_names(real) if name != "self"]
        positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        assert names[: len(positional)] == positional
        assert {each.name for each in parameters if each.kind is each.KEYWORD_ONLY} <= set(names)


def nvrtcs():
    """``make test`` installs the oldest and the newest NVRTC apart. Without those, CuPy finds one by itself."""
    folders = sorted(each.parent for each in Path(sys.prefix, "nvrtc").glob("*/nvidia"))
    return [pytest.param(each.name, each, id=each.name) for each in folders] or [pytest.param("newest", None, id="own")]


each_nvrtc = pytest.mark.parametrize(("age", "folder"), nvrtcs())


def compiled(sources, age, form, folder):
    command = [sys.executable, "-m", "tests.support.real_nvrtc", age, form, *([folder] if folder else [])]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, input=json.dumps(sources), cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = SimpleNamespace(**json.loads(done.stdout))
    if folder:
        assert list(folder.glob(f"nvidia_cuda_nvrtc*-{result.version}.*")), "CuPy has loaded another NVRTC"
    return result


@pytest.mark.slow
@each_nvrtc
def test_nvrtc_compiles_every_source(stand_in, age, folder):
    models = list(MODELS)
    for dtype in (np.float16, np.float64):
        x = (1, 2, 4, 4)
        models += [one_op(op_type, x, dtype=dtype) for op_type in ("Sigmoid", "Tanh", "Sqrt", "Abs", "GlobalMaxPool")]
        models += [one_op("Conv", x, (2, 2, 3, 3), (2,), dtype=dtype), one_op("LRN", x, size=3, dtype=dtype)]
        models += [one_op("AveragePool", x, kernel_shape=[2, 2], dtype=dtype)]
        models += [one_op("BatchNormalization", x, *[(2,)] * 4, dtype=dtype)]
    for dtype in (np.int8, np.int16, np.uint8, np.uint16, np.uint32, np.uint64):
        models += [one_op("Div", (2,), (2,), dtype=dtype), one_op("Abs", (2,), dtype=dtype)]
    for model in models:
        hs.compile(hs.load_graph(model), "auto", hs.ManualScheduler("cupy")).close()

    sources = {each.code for each in stand_in.handles.values() if hasattr(each, "code")}
    assert len(sources) > 60
    assert {HOLD_SOURCE, gpu._PROBE} < sources
    # NVRTC takes longer to start than to compile most of these, so they go in as one program.
    renamed = (source.replace('extern "C" ', "") for source in sorted(sources))
    program = "".join(f"namespace source{n} {{\n{source}\n}}\n" for n, source in enumerate(renamed))
    result = compiled([program, gpu._PROBE], age, "cubin", folder)
    assert result.errors == []
    assert result.outputs == ["ELF", "ELF"]


@each_nvrtc
def test_nvrtc_keeps_denormals_and_would_notice_a_bad_source(age, folder):
    scaling = 'extern "C" __global__ void scale(float* x) { x[0] = x[1] * x[2]; }'
    result = compiled([scaling, HOLD_SOURCE.replace("clock64", "clock65")], age, "ptx", folder)
    assert re.findall(r"mul\S*\.f32", *result.outputs) == ["mul.f32"]  # With flushing, it is mul.ftz.f32.
    assert ["undefined" in error for error in result.errors] == [True]
