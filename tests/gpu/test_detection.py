import sys
from pathlib import Path

import pytest

import hesched as hs
from hesched.backends import load_backend
from hesched.devices.gpu import find_gpus
from hesched.profiling.keys import Keys
from tests.support.cupy_stand_in import machine
from tests.support.models import one_op


def no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


def broken_cupy(monkeypatch):
    Path("cupy.py").write_text("raise ImportError('advice ' * 99) from ImportError('libcudart.so.12 is missing')")
    monkeypatch.delitem(sys.modules, "cupy")
    monkeypatch.syspath_prepend(Path.cwd())


def no_driver(monkeypatch):
    def refuse():
        raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")

    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", refuse)


def no_nvrtc(monkeypatch):
    def refuse(source, options):
        raise OSError("libnvrtc.so.12: cannot open shared object file")

    monkeypatch.setattr(sys.modules["cupy"].cuda.compiler, "compile_using_nvrtc", refuse)


def cupy_13(monkeypatch):
    monkeypatch.setattr(sys.modules["cupy"], "__version__", "13.6.0")


def refused_options(monkeypatch):
    monkeypatch.setattr("hesched.devices.cuda_compiler.NVRTC_OPTIONS", ("-default-device",))


def v100_under_cuda_13(monkeypatch):
    machine.state.capabilities[0], machine.state.nvrtc = "70", (13, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (no_cupy, "CuPy is not installed"),
        (broken_cupy, "does not load: libcudart.so.12 is missing"),
        (no_driver, "version is insufficient); nvidia-smi must list the GPU"),
        (no_nvrtc, "libnvrtc.so.12: cannot open shared object file; if CUDA's libraries are missing, pip install"),
        (cupy_13, "CuPy 13.6.0 is too old, as 14 or newer is needed; pip install 'cupy-cuda12x[ctk]>=14'"),
        (refused_options, "defined more than once"),
        (v100_under_cuda_13, "remove CUDA 13's packages and pip install 'cupy-cuda12x[ctk]>=14'"),
    ],
)
def test_without_a_gpu_the_rest_works_and_asking_for_one_says_why_not(stand_in, hesched, monkeypatch, spoil, reason):
    spoil(monkeypatch)
    find_gpus.cache_clear()
    Path("gpu.toml").write_text('[[devices]]\nname = "card"\nbackends = ["cupy"]\n')

    assert reason in hesched("devices").out
    assert hesched("run block.onnx --json").json["valid"]
    by_device = ("-s manual:default=gpu0", "-s fastest:device=gpu0", "-s priority:prefer=cpu0+gpu1")
    by_backend = ("-s manual:default=cupy", "-s manual:Conv=gpu0/cupy --platform per-backend", "--platform gpu.toml")
    for flags in (*by_device, *by_backend):
        status, out, err = hesched(f"run block.onnx {flags}")
        assert (status, out) == (2, "")
        assert "there is no GPU" in err
        assert reason in err


def test_a_v100_needs_cuda_12_even_beside_a_newer_gpu(stand_in):
    graph, on_v100 = hs.load_graph(one_op("Neg", (2,))), hs.ManualScheduler("gpu1")
    stand_in.capabilities[1], stand_in.nvrtc = "70", (13, 0)
    with pytest.raises(hs.InputError, match=r"GPU 1 has compute capability 7\.0, and NVRTC 13\.0 needs 7\.5.*cuda12x"):
        hs.compile(graph, "auto", on_v100)
    stand_in.nvrtc = (12, 9)
    with hs.compile(graph, "auto", on_v100) as model:
        assert [each.tolist() for each in model.run({"x0": [1, -2]}).values()] == [[-1, 2]]


@pytest.mark.parametrize(
    ("library", "version", "named"),
    [("nvrtc", (12, 8), "NVRTC 12.8, cuBLAS 120604"), ("cublas", 120901, "NVRTC 12.6, cuBLAS 120901")],
)
def test_another_nvrtc_or_cublas_has_its_own_timings(stand_in, library, version, named):
    graph, platform = hs.load_graph(one_op("Neg", (2,))), hs.load_platform("auto")
    before, fingerprint = Keys(graph, platform).all(), platform.fingerprint
    setattr(stand_in, library, version)
    changed = Keys(graph, platform).all() - before
    assert {key.kind for key in changed} == {"op", "launch", "link"}
    assert {key.libraries for key in changed} == {f"cupy 14.0.0+stand.in, {named}, driver 12090, CUPY_TF32=0"}
    assert hs.load_platform("auto").fingerprint == fingerprint


def test_timings_that_name_cudas_runtime_still_serve_the_recorded_platform(stand_in, db, monkeypatch):
    graph, platform = hs.load_graph(one_op("Neg", (2,))), hs.load_platform("auto")
    former = "cupy 14.0.0, CUDA 12090, driver 12090, CUPY_TF32=0"
    with monkeypatch.context() as then:
        then.setitem(vars(load_backend("cupy")), "libraries", lambda: former)
        hs.profile(graph, platform, db)
        plan = hs.schedule(hs.build_problem(graph, platform, db), "manual:default=gpu0")
    assert former in set(db.to_frame()["libraries"])
    problem = hs.build_problem(graph, hs.recorded_platform(db), db)
    assert hs.schedule(problem, "manual:default=gpu0").makespan == plan.makespan


def test_presets_take_the_gpus_that_there_are(stand_in):
    assert [(d.name, d.memory) for d in hs.load_platform("auto").devices[-2:]] == [("gpu0", "gpu0"), ("gpu1", "gpu1")]
    assert hs.load_platform("per-backend").backends == ("numpy", "numba", "cupy")
    assert not hs.load_platform("auto").emulated


@pytest.mark.slow
def test_a_gpu_is_planned_for_on_a_machine_without_cupy(stand_in, hesched, monkeypatch):
    flags = "block.onnx -s manual:default=cupy,pool=numba --json"
    theirs = hesched(f"schedule {flags} --db theirs.db").json
    assert hesched("db export theirs.json --db theirs.db").status == 0

    with monkeypatch.context() as elsewhere:
        no_cupy(elsewhere)
        find_gpus.cache_clear()
        assert hesched("db import theirs.json --db mine.db").status == 0
        assert hesched(f"schedule {flags} --db mine.db --platform recorded --out mine").json == theirs
        assert "can be planned on, and not run" in hesched("run block.onnx --db mine.db --platform recorded").err

    find_gpus.cache_clear()
    assert hesched("run block.onnx --plan mine/plan.json --db theirs.db --json").json["valid"]


@pytest.mark.gpu
def test_a_real_gpu_joins_the_auto_platform():
    """Its skip stands for all the tests that are collected only where there is a real GPU."""
    if why_none := find_gpus().why_none:
        pytest.skip(f"no test ran on a real GPU: {why_none}")
    assert hs.load_platform("auto").device("gpu0").backends == ("cupy",)
