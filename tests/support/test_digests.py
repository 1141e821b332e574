"""Each test edits real files, of a user's or of a copy of the package, and compares the hashes before and after."""

import json
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.files.running import run_file
from hesched.support.digests import code_digest

KERNEL = '''
import contextlib
import numba
import numpy as np
import helpers
from helpers import TABLE, Settings, halve, low_bit

SETTINGS = Settings(block=4)
CUDA = "y[i] = 2 * x[i];"

def kernel(x, mode="a", *, depth=2):
    """Old words."""
    from lazy.part import late

    class Inner:
        """Inner words."""

    try:
        x = helpers.shift(x) + TABLE[mode](x)  # An old comment.
    except KeyError:
        pass
    with guarded():
        if mode in {"a", "b", "c", "d"}:
            return [halve(x) + low_bit(x) + np.sinc(x) + late(x) for _ in range(SETTINGS.steps())]
    return CUDA, None, compiled(x)

@contextlib.contextmanager
def guarded():
    yield 10

@numba.njit(fastmath=False)
def compiled(x):
    return x - 11

def unrelated(x):
    return x + 12
'''
HELPERS = """
import numpy as np
from numba.extending import intrinsic, overload

OFFSET, UNUSED = 20, 21
TABLE = {"a": lambda x: x * 22}

def shift(x):
    return x + OFFSET

class Settings:
    def __init__(self, block):
        self.block = block

    def steps(self):
        return self.block * 23

def halve(x):
    raise NotImplementedError

@overload(halve)
def _halve(x):
    return lambda x: x / 24

@intrinsic
def low_bit(typing, x):
    return x(x), lambda context, builder, signature, values: builder.and_(values[0], values[0].type(25))
"""


def edited(text, old, new):
    assert old in text
    return text.replace(old, new)


@pytest.fixture
def users_digest(tmp_path, monkeypatch):
    """The hash of the kernel above, after some replacements in its three files, in a new folder each time."""

    def hashed(*edits, helpers="helpers"):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        (folder / "lazy").mkdir(parents=True)
        files = {"kernel.py": KERNEL, f"{helpers}.py": HELPERS, "lazy/part.py": "def late(x):\n return x + 30"}
        for old, new in edits:
            assert any(old in text for text in files.values())
            files = {name: text.replace(old, new) for name, text in files.items()}
        for name, text in files.items():
            (folder / name).write_text(text)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            try:
                return code_digest(run_file(str(folder / "kernel.py"))["kernel"])
            finally:
                for name in ("lazy", "lazy.part"):
                    sys.modules.pop(name, None)

    return hashed


@pytest.mark.parametrize(
    "edit",
    [
        ("An old comment", "A new comment"),
        ("Old words.", "New words,\n    on two lines."),
        ('    """Old words."""\n', ""),
        ("Inner words", "Other words"),
        ("def shift(x):", 'def shift(x):\n    """A first docstring."""'),
        ("class Settings:", 'class Settings:\n    """A first docstring."""'),
        ("\n", "\n\n"),
        ("try:\n        x =", "try: x ="),
        ("guarded", "protected"),
        ("x + 12", "x * x"),
        ("20, 21", "20, 99"),
    ],
)
def test_a_users_kernel_keeps_its_hash_through_edits_that_it_does_not_run(users_digest, edit):
    assert users_digest(edit) == users_digest()


def test_a_users_kernel_keeps_its_hash_when_a_file_is_renamed(users_digest):
    assert users_digest(("helpers", "tools"), helpers="tools") == users_digest()


@pytest.mark.parametrize(
    "edit",
    [
        ("+ TABLE", "- TABLE"),
        ("depth=2", "depth=3"),
        ('mode="a"', 'mode="b"'),
        ('"c", "d"', '"c", "e"'),
        ("KeyError", "IndexError"),
        ("np.sinc", "np.sin"),
        ("2 * x[i]", "3 * x[i]"),
        ("block=4", "block=8"),
        ("fastmath=False", "fastmath=True"),
        *((str(number), "99") for number in (10, 11, 20, 22, 23, 24, 25, 30)),
    ],
)
def test_a_users_kernel_gets_a_new_hash_from_any_edit_that_it_runs(users_digest, edit):
    assert users_digest(edit) != users_digest()


def test_running_a_kernel_does_not_change_its_hash():
    scope = {"__name__": "__main__", "np": np}
    source = """
calls, LOG, BUFFER = 0, [], np.zeros(2)
def count():
    global calls
    calls += 1
def kernel(x):
    LOG.append(calls)
    count()
    return np.add(x, 1, out=BUFFER)
"""
    exec(source, scope)
    before, with_state = code_digest(scope["kernel"]), code_digest(scope["kernel"], with_state=True)
    scope["kernel"](np.ones(2))
    assert code_digest(scope["kernel"]) == before
    assert code_digest(scope["kernel"], with_state=True) != with_state


@dataclass
class Picker:
    choices: object

    def __call__(self):
        return self.choices


@pytest.mark.parametrize("holding", [np.array, list, set, np.random.default_rng, Picker, partial(partial, max)])
def test_state_counts_where_it_is_asked_for(holding):
    def hashed(*numbers):
        return code_digest(Picker([holding(numbers), threading.Lock()]), with_state=True)

    assert hashed(1, 2) == hashed(1, 2) != hashed(1, 3)


def test_the_source_of_a_cupy_kernel_counts():
    raw_kernel = type("RawKernel", (), {"__module__": "cupy._core.raw", "__call__": print})

    def hashed(code):
        launch = raw_kernel()
        launch.code = code
        return code_digest(lambda x: launch(x))

    assert hashed("x[0] = 1;") == hashed("x[0] = 1;") != hashed("x[0] = 2;")


def test_overloads_of_a_librarys_function_and_of_a_method_count():
    from numba import types
    from numba.extending import overload, overload_method

    def kernel(x):
        return np.einsum_path(x).seldom_named()

    hashes = {code_digest(kernel)}
    overload(np.einsum_path)(lambda x: None)
    hashes.add(code_digest(kernel))
    overload_method(types.Array, "seldom_named")(lambda x: None)
    assert len({*hashes, code_digest(kernel)}) == 3


@pytest.mark.parametrize(
    "helper",
    [
        "@numba.vectorize\ndef helper(x): return x + {}",
        "@numba.experimental.jitclass([])\nclass helper:\n def __init__(self): pass\n def add(self, x): return x + {}",
        "@numba.extending.register_jitable(inline=['never', 'always'][{}])\ndef helper(x): return x",
        "@functools.cache\ndef helper(x): return x + {}",
        "@native\ndef helper(out: Ints) -> None: out[0] = {}",
        "helper = collections.namedtuple('Tile', 'rows columns')(4, {})",
        "helper = enum.Enum('Way', dict(FAST={})).FAST",
    ],
)
def test_a_helper_counts_whatever_wraps_it(helper):
    def hashed(number):
        scope = {"__name__": "__main__"}
        exec("import collections, enum, functools, numba.experimental\nfrom hesched.backends.native import *", scope)
        exec(helper.format(number) + "\ndef kernel(x): return helper(x)", scope)
        return code_digest(scope["kernel"])

    assert hashed(0) == hashed(0) != hashed(1)


ALL_HASHES = """
import json, sys
import hesched as hs
from hesched.backends import load_backend
if "busy" in sys.argv:
    build = hs.GraphBuilder()
    build.output(build.op("Relu", build.input("x", (4,))))
    hs.schedule(hs.generate("fork_join", width=2), "heft")
    load_backend("cupy")
    with hs.compile(build.build(), "single", hs.ManualScheduler("numba")) as model:
        model.run({"x": [1, 2, 3, 4]})

from hesched.profiling.keys import software_of
from hesched.scheduling.scheduler import known_schedulers
from hesched.support.jit import cache_name
sources = {**software_of(hs.load_platform("single")).sources}
sources["cupy"] = {op_type: load_backend("cupy").source(op_type) for op_type in load_backend("cupy").op_types}
hashes = {f"{backend} {name}": each for backend, own in sources.items() for name, each in own.items()}
known_schedulers()
for module in [module for name, module in sys.modules.items() if name.startswith("hesched.")]:
    for function in vars(module).values():
        if type(function).__name__ == "CPUDispatcher":
            hashes[f"cache {function.__module__} {function.__name__}"] = cache_name(function.py_func)
print(json.dumps(hashes))
"""
PACKAGE = Path(hs.__file__).parent


def all_hashes(folder, *arguments, seed="0"):
    environment = os.environ | {"PYTHONPATH": str(folder), "PYTHONHASHSEED": seed}
    return json.loads(subprocess.check_output([sys.executable, "-c", ALL_HASHES, *arguments], env=environment))


@pytest.fixture(scope="module")
def usual_hashes():
    return all_hashes(PACKAGE.parent)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(PACKAGE, tmp_path / "elsewhere" / "hesched", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.mark.slow
def test_hashes_depend_on_no_hash_seed_order_of_imports_or_earlier_run(usual_hashes):
    busy = all_hashes(PACKAGE.parent, "busy", seed="1")
    assert {name: busy[name] for name in usual_hashes} == usual_hashes
    assert {name.split(" ")[0] for name in usual_hashes} == {"", "numba", "numpy", "cupy", "cache"}


@pytest.mark.slow
def test_built_in_kernels_keep_their_hashes_in_another_checkout_with_other_files_and_comments(usual_hashes, copy):
    for file in copy.rglob("*.py"):
        text = file.read_text().replace("\n\n\ndef ", "\n\n\n\n# A new comment.\ndef ").replace('."""', '. More."""')
        file.write_text(text.replace("backends.numba.vectors", "backends.simd"))
    (copy / "backends/numba/vectors.py").rename(copy / "backends/simd.py")
    (copy / "backends/numpy/windows.py").rename(copy / "backends/numpy/renamed.py")
    assert all_hashes(copy.parent) == usual_hashes


EDITS = {
    # An intrinsic, a constant, a callee and a table, each in another file than the kernel or shared with others.
    ('f"sqrt.v{LANES}f32"', 'f"sin.v{LANES}f32"'): ("numba Sqrt", "numba MaxPool"),
    ("_LEAST_NORMAL = 2.0**-126", "_LEAST_NORMAL = 2.0**-125"): ("numba Log", "numba Transpose"),
    ('_routine("dcopy"', '_routine("dswap"'): ("numpy Potrf", "numpy Conv"),
    ('"Neg": np.negative', '"Neg": np.positive'): ("numpy Neg", "numpy Add"),
    ('"Erf": "erf(x0)"', '"Erf": "erfc(x0)"'): ("cupy Erf", "cupy Conv"),
}


def replace_in(package, old, new):
    (file,) = (file for file in package.rglob("*.py") if old in file.read_text())
    file.write_text(edited(file.read_text(), old, new))


@pytest.mark.slow
def test_an_edit_changes_the_hashes_of_the_kernels_that_run_it_and_no_others(usual_hashes, copy):
    for edit in EDITS:
        replace_in(copy, *edit)
    hashes = all_hashes(copy.parent)
    for changed, unchanged in EDITS.values():
        assert hashes[changed] != usual_hashes[changed]
        assert hashes[unchanged] == usual_hashes[unchanged]


@pytest.mark.slow
def test_an_overloaded_operator_counts_for_the_kernels_that_use_vectors(usual_hashes, copy):
    replace_in(copy, '(operator.add, "fadd")', '(operator.add, "fsub")')
    changed = {name for name, hashed in all_hashes(copy.parent).items() if hashed != usual_hashes[name]}
    assert {"numba Add", "numba Conv"} <= changed
    assert all(name.startswith("numba ") for name in changed)


@pytest.mark.slow
def test_numba_loads_nothing_that_was_compiled_against_another_callee_or_layout(tmp_path):
    package = tmp_path / "library"
    for folder in ("model", "simulation"):
        (package / folder).mkdir(parents=True)
    (package / "simulation/run.py").write_text(
        "from hesched.support.jit import compiled, inlined\n"
        "from library.model.terms import Pair, term\n"
        "@compiled\ndef total(pair: Pair): return later(pair.first)\n"
        "@inlined\ndef later(x): return term(x)\n"
    )

    def run(added, fields="first: int; second: int", comment="", home="pairs"):
        for old in package.glob("model/*.py"):
            old.unlink()
        (package / f"model/{home}.py").write_text(f"from typing import NamedTuple\nclass Pair(NamedTuple): {fields}")
        (package / "model/terms.py").write_text(
            f"from library.model.{home} import Pair\nfrom hesched.support.jit import inlined  # {comment}\n"
            f"@inlined\ndef term(x): return x + {added}\n"
        )
        script = "from library.simulation.run import *; print(total(Pair(10, 20)), len(total.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-Bc", script], text=True).split()

    assert run(1) == ["11", "0"]
    assert run(1, comment="It is loaded from the cache.") == ["11", "1"]
    assert run(1, home="moved") == ["11", "0"]
    assert run(2) == ["12", "0"]
    assert run(2, "second: int; first: int") == ["22", "0"]
