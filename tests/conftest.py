import gc
import json
import os
from dataclasses import replace
from typing import NamedTuple

import pytest

import hesched as hs
from hesched.backends import load_backend
from hesched.backends.backend import USERS_KERNELS
from hesched.cli import main
from hesched.devices.cpu import usable_cores
from hesched.devices.platform import Device, Link, Platform
from hesched.graph.users_ops import MEANINGS
from hesched.support.extensions import USERS_OP_TYPES
from tests.support.haste import hasten
from tests.support.models import inception_block, saved

SWITCHES = (
    "USE_SCHEDULER",
    "PROFILING_MODE",
    "EXECUTOR",
    "BACKENDS",
    "GRAPH_DOT_DUMP",
    "DISABLE_COMPILE",
    "CPU_MEMORY_PLANNER",
)


def pytest_collection_finish():
    """The collector would otherwise go through every library and every test's case, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _in_haste():
    with pytest.MonkeyPatch.context() as patch:
        hasten(patch.setattr)
        yield


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test touches the user's database or folder."""
    monkeypatch.setattr("hesched.exectime.database.user_data_path", lambda name: tmp_path / "user" / name)
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name in SWITCHES or name.startswith("OP_BACKEND_")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _forgetting_extensions():
    yield
    for registry in (MEANINGS, USERS_KERNELS, USERS_OP_TYPES):
        registry.clear()
    load_backend.cache_clear()


@pytest.fixture
def db(tmp_path):
    with hs.ExecTime(tmp_path / "times.db") as database:
        yield database


@pytest.fixture(scope="session")
def three_lanes():
    """Three CPU devices, whatever the machine has."""
    cores = usable_cores()
    devices = (Device(f"cpu{n}", ("numba", "numpy"), "test core", cores[n % len(cores)]) for n in range(3))
    return Platform("three", tuple(devices))


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def hesched(capsys):
    """Run a command line, in a folder that holds block.onnx."""
    saved(inception_block(), "block.onnx")

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def islands(three_lanes):
    """Two cores in the host's memory, and two more with one each."""
    host, left, right = three_lanes.devices
    devices = (
        host,
        replace(host, name="twin"),
        replace(left, memory="left"),
        replace(right, memory="right", slowdown=2),
    )
    return hs.Platform("islands", devices, (Link("host", "left", 1e-4), Link("left", "right", 0, 1e7)))
