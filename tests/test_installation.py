import ast
import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
from numba.core import caching
from typer.main import get_command

import hesched as hs
from hesched.backends.native import Ints, native
from hesched.cli import app
from hesched.devices.gpu import find_gpus
from hesched.experiment.execution.submissions import connect
from hesched.formats.tflite.litert import litert_results
from hesched.learning.environment import SchedulingEnv
from hesched.support import jit
from hesched.support.errors import EXTRAS
from tests.support.lite_models import loaded, small_network

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

ASKING_FOR_HELP = """
import json, sys
import hesched
from hesched.cli import main

for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as end:
        assert not end.code, arguments
print(json.dumps(list(sys.modules)))
"""


def test_help_and_version_load_no_heavy_library():
    def asking(command, *names):
        yield [*names, "--help"]
        for name, each in getattr(command, "commands", {}).items():
            yield from asking(each, *names, name)

    lines = list(asking(get_command(app)))
    command = [sys.executable, "-c", ASKING_FOR_HELP, json.dumps([*lines, ["--version"]])]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed.count("Usage: hesched") == len(lines) > 15
    heavy = {"huggingface_hub", "llvmlite", "matplotlib", "networkx", "numba", "numpy", "onnx", "pandas", "scipy"}
    assert not {*heavy, "onnxruntime"}.intersection(json.loads(printed.splitlines()[-1]))


def test_what_is_imported_is_declared_and_nothing_else_is():
    def canonical(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    nodes = [node for file in ROOT.glob("hesched/**/*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    packages = {module.partition(".")[0] for module in modules} - {"hesched", *sys.stdlib_module_names}
    providers, declared = packages_distributions(), set(map(canonical, PROJECT["dependencies"]))
    needed = {package: declared & set(map(canonical, providers.get(package, ()))) for package in packages}
    assert {package for package in packages if not needed[package]} == {"distributed", "gymnasium", "ortools"}
    assert set().union(*needed.values()) == declared


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_missing_extra_says_what_to_install(extra, monkeypatch, request):
    modules = "ai_edge_litert.interpreter", "cupy", "distributed", "gymnasium", "onnxruntime", "ortools.sat.python"
    for module in modules:
        monkeypatch.setitem(sys.modules, module, None)
    find_gpus.cache_clear()
    request.addfinalizer(find_gpus.cache_clear)
    Path("gpu.toml").write_text('[[devices]]\nname = "card"\ngpu = 0\n')
    Path("runtime.toml").write_text('[[devices]]\nname = "core"\nbackends = ["onnxruntime"]\n')
    uses = {
        "cluster": lambda: connect("inproc://unused"),
        "exact": lambda: hs.schedule(hs.Problem.from_arrays([[1]]), "exact"),
        "gym": lambda: SchedulingEnv(hs.Problem.from_arrays([[1]])),
        "litert": lambda: litert_results(loaded(small_network().data()).sources[0], []),
        "onnxruntime": lambda: hs.load_platform("runtime.toml"),
    }
    (requirement,) = PROJECT["optional-dependencies"][extra]
    with pytest.raises(hs.InputError, match=re.escape(f"pip install '{requirement}'")):
        uses.get(extra, lambda: hs.load_platform("gpu.toml"))()


def test_kernels_run_with_nowhere_to_cache_them(monkeypatch):
    def refuse(locator):
        raise PermissionError

    def double(x):
        return 2 * x

    def fill(out: Ints, value: int) -> None:
        out[0] = value

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    jit._warn_of_no_cache.cache_clear()
    out = np.zeros(1, np.int64)
    with pytest.warns(hs.HeschedWarning, match="NUMBA_CACHE_DIR") as warnings:
        native(fill)(out, jit.compiled(double)(3) + jit.compiled_lean(double)(4))()
    assert (out[0], len(warnings)) == (14, 1)


def test_without_a_folder_for_the_users_database_times_stay_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)  # No mode stops root.
    with pytest.warns(hs.HeschedWarning, match="will not be kept"), hs.ExecTime() as db:
        assert str(db.path) == ":memory:"
    assert not (tmp_path / "user").exists()
