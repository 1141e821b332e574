"""numba's cache, as hesched sets it up."""

import importlib
import sys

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
