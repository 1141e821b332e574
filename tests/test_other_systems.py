"""What differs on macOS, on Windows and between Pythons, as far as it can be imitated anywhere."""

import ctypes
import json
import os
import re
import runpy
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numba
import pytest

import hesched as hs
from hesched.backends import blas
from hesched.devices import cpu
from hesched.experiment.execution import worker
from hesched.runtime import system
from hesched.support.errors import InputError

WITHOUT_LINUX = """
import json, os, sys
import threadpoolctl

for name in [name for name in vars(os) if name.startswith("sched_")]:
    delattr(os, name)
threadpoolctl.ThreadpoolController._load_libraries = lambda self: None  # As with Accelerate, it finds no BLAS.

def hide_system_files(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(arguments[0])

sys.addaudithook(hide_system_files)
os.cpu_count = lambda: 2

import hesched as hs
from hesched.profiling.problems import unmeasured_problem

graph, platform = hs.load_graph("block.onnx"), hs.load_platform("emulated")
result = hs.validate(graph, platform, hs.schedule(unmeasured_problem(graph, platform), "roundrobin"))
print(json.dumps([result.valid, sorted({slot.device for slot in result.trace.tasks})]))
"""


@pytest.mark.slow
def test_a_plan_of_several_lanes_runs_without_pinning_proc_or_sys(hesched):
    done = subprocess.run([sys.executable, "-c", WITHOUT_LINUX], capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (0, "")  # A lane that fails to pin prints, and goes on.
    assert json.loads(done.stdout) == [True, ["accelerator", "cpu"]]


def test_compiled_code_links_only_to_posix_and_cpython():
    source = "".join(file.read_text() for file in Path(hs.__file__).parent.rglob("*.py"))
    linked = re.findall(r'(?:ExternalFunction\(|get_or_insert_function\([^"]*)\s*f?"([\w.]+)', source)
    of_libc = {name for name in linked if not name.startswith(("PyThread_", "llvm."))}
    assert of_libc == {"clock_gettime", "memcpy", "sched_yield", "usleep"}


def test_a_sweeps_worker_runs_without_prctl(monkeypatch):
    as_on_a_mac = """
import sys, types
from hesched.experiment.execution import worker

def hide_prctl(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] == "prctl":
        raise AttributeError("prctl")

sys.addaudithook(hide_prctl)
worker.sys = types.SimpleNamespace(platform="darwin")
"""
    monkeypatch.setattr(worker, "_COMMAND", as_on_a_mac + worker._COMMAND)
    with closing(worker.Worker()) as process:
        assert process.call(hasattr, "limited")


def test_a_doorbell_rung_twice_wakes_once():
    doorbell = system.Doorbell()
    doorbell.ring()
    doorbell.ring()
    answer = system._c_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    assert [answer(doorbell.address, 0), answer(doorbell.address, 0)] == [1, 0]


def test_a_system_that_forbids_pinning_gets_a_warning(monkeypatch):
    def refuse(thread, cores):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "sched_setaffinity", refuse, raising=False)
    with pytest.warns(hs.HeschedWarning, match="runs unpinned"):
        cpu.pin_this_thread(0)


@pytest.mark.parametrize(("answer", "cores"), [("4\n", 4), ("", 10)])
def test_a_mac_counts_its_performance_cores_if_it_knows_them(monkeypatch, request, answer, cores):
    facts = {"hw.perflevel0.physicalcpu": answer, "machdep.cpu.brand_string": "Apple M4\n"}
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 10)
    monkeypatch.setattr(cpu, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(cpu, "_read", lambda path: "")
    monkeypatch.setattr(subprocess, "run", lambda command, **_: SimpleNamespace(stdout=facts[command[-1]]))
    for remembered in (cpu._sysctl, cpu.core_hardware):
        remembered.cache_clear()
        request.addfinalizer(remembered.cache_clear)
    assert (cpu.usable_cores(), cpu.core_hardware(0)) == (list(range(cores)), "Apple M4")


def test_python_and_compiled_code_both_read_a_macs_finer_clock(monkeypatch):
    monkeypatch.setattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_THREAD_CPUTIME_ID, raising=False)
    module = runpy.run_path(system.__file__)
    now_ns = module["now_ns"]
    readings = [time.thread_time_ns(), module["clock_ns"](), numba.njit(lambda: now_ns())(), time.thread_time_ns()]
    assert readings == sorted(readings)


def test_accelerate_is_held_to_one_thread_and_given_back(monkeypatch, request):
    modes = [0]
    library = SimpleNamespace(BLASGetThreading=lambda: modes[-1], BLASSetThreading=modes.append)
    monkeypatch.setattr(ctypes, "CDLL", lambda path: library)
    monkeypatch.setattr(blas, "_libraries", list)
    blas._accelerate.cache_clear()
    request.addfinalizer(blas._accelerate.cache_clear)
    with blas.one_blas_thread():
        assert modes == [0, 1]
    assert (modes, blas.blas_description()) == ([0, 1, 0], "Accelerate, 1 thread")


def test_windows_is_told_what_to_do(hesched, monkeypatch):
    monkeypatch.setattr("hesched.support.errors.sys", SimpleNamespace(platform="win32"))
    assert hesched("demo") == (2, "", "error: hesched needs Linux or macOS; on Windows, install it inside WSL\n")
    assert hesched("--help").status == 0
    monkeypatch.delitem(vars(hs), "load_graph", raising=False)  # An earlier test may have loaded it.
    with pytest.raises(InputError, match="WSL"):
        hs.load_graph("block.onnx")
