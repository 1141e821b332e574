"""numba's cache, as hesched sets it up."""

import importlib
import os
import subprocess
import sys

import pytest

SOURCE = """
from collections import namedtuple
from hesched.support.jit import compiled

Pair = namedtuple("{0}", "one other")
{0} = Pair

@compiled
def total(pair):
    return pair.one + pair.other
"""


def test_a_cache_outlives_the_renaming_of_a_tuple(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("Old", "Renamed"):
        (tmp_path / "renamed_tuple.py").write_text(SOURCE.format(name))
        importlib.invalidate_caches()
        module = importlib.import_module("renamed_tuple")
        assert module.total(module.Pair(1, 2)) == 3
        del sys.modules["renamed_tuple"]


_TWINS = """
import sys
import numpy as np
from numba import types
from hesched.backends.native import Ints, specialised
from hesched.backends.numba.vectors import primitive


def writing(number):
    @primitive(types.none, types.CPointer(types.int64), inline=False)
    def write(builder, out):
        builder.store(out.type.pointee(number), out)

    def kernel(out: Ints) -> None:
        write(out)

    return specialised(kernel, number)


for number in map(int, sys.argv[1:]):
    writing(number)(out := np.zeros(1, np.int64))()
    print(out[0])
"""


@pytest.mark.slow
def test_kernels_that_were_compiled_by_different_processes_keep_their_own_helpers(tmp_path):
    """The float and the integer products are such twins, and a mixed network loads both."""
    (script := tmp_path / "twins.py").write_text(_TWINS)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for numbers in (["1"], ["2"], ["1", "2"]):
        ended = subprocess.run([sys.executable, script, *numbers], env=environment, capture_output=True, text=True)
        assert ended.stdout.split() == numbers, ended.stderr
