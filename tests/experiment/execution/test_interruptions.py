"""However a sweep is cut short or spread out, its makespans are those of one worker left alone."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hesched as hs
from hesched.experiment import store
from hesched.experiment.execution import runner
from tests.support.sweeps import gated, scheduler_source, until, waiting, write_schedulers

CONFIG = """
workloads = [{generator = "layered", tasks = [10, 11, 12], count = 4}]
schedulers = ["heft", "random", "mine.py::mine"]
"""
DRAWING = """
for task in problem.order:
    board.place(task, random.choice(list(set(problem.devices))) if helper.DRAWS else 0)
return
"""
# With no guard for ``__main__``.
SCRIPT = "import hesched as hs\nhs.run_experiment('study/sweep.toml', 'out', workers=2)"


def write_study(folder):
    write_schedulers(folder / "study/mine.py", scheduler_source("mine", gated(folder) + DRAWING), top="import helper")
    (folder / "study/helper.py").write_text("DRAWS = True")
    (folder / "study/sweep.toml").write_text(CONFIG)
    return folder / "study/sweep.toml"


@pytest.fixture(scope="module", autouse=True)
def _no_report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hesched.experiment.execution.runner.write_report", lambda subject, path: None)
        yield


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    results = hs.run_experiment(write_study(folder), folder / "out", workers=1, progress=False)
    assert results["status"].tolist() == ["ok"] * 36
    return results["makespan"].tolist()


def stored():
    with store.opened(Path("out")) as cases:
        return cases.outcomes()


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_stopped_sweep_resumes_and_leaves_no_process(stop, undisturbed, tmp_path):
    psutil = pytest.importorskip("psutil")
    config = write_study(tmp_path)
    Path("gate").touch()
    Path("script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, "script.py"], stderr=subprocess.DEVNULL) as sweep:
        try:
            waiting(tmp_path)
            workers = psutil.Process(sweep.pid).children()
            until(lambda: len(stored()) >= 10)
        finally:
            sweep.send_signal(stop)

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(workers) == 2
    if stop == signal.SIGINT or sys.platform == "linux":
        until(lambda: all(map(is_gone, workers)))
    kept = stored()
    if stop == signal.SIGINT:
        with pytest.warns(hs.HeschedWarning, match=f"{36 - len(kept)} cases have no row"):
            assert set(hs.load_results("out")["status"]) == {"ok"}
    else:
        with pytest.raises(hs.InputError, match="has not finished"):
            hs.load_results("out")
    Path("gate").unlink()
    assert hs.run_experiment(config, "out", progress=False)["makespan"].tolist() == undisturbed
    assert kept.items() < stored().items()


@pytest.mark.slow
def test_a_worker_that_is_killed_from_outside_costs_no_case(undisturbed, tmp_path):
    Path("gate").touch()
    with ThreadPoolExecutor() as threads:
        sweep = threads.submit(hs.run_experiment, write_study(tmp_path), "out", workers=1, progress=False)
        try:
            os.kill(waiting(tmp_path)[0], signal.SIGKILL)
        finally:
            Path("gate").unlink()
    assert sweep.result()["makespan"].tolist() == undisturbed


@pytest.mark.slow
def test_a_cluster_needs_no_shared_disk_and_survives_losing_a_worker(undisturbed, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    config, connect = write_study(tmp_path), runner.connect

    def without_files(address):
        shutil.rmtree("study")
        return connect(address)

    Path("gate").touch()
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, local_directory=tmp_path) as cluster, ThreadPoolExecutor() as threads:
        with monkeypatch.context() as patch:
            patch.setattr(runner, "connect", without_files)
            sweep = threads.submit(hs.run_experiment, config, "out", cluster=cluster.scheduler_address, progress=False)
            try:
                _, dask_worker = waiting(tmp_path)
                assert dask_worker in [nanny.pid for nanny in cluster.workers.values()]
                os.kill(dask_worker, signal.SIGKILL)
            finally:
                Path("gate").unlink()
            assert sweep.result()["makespan"].tolist() == undisturbed

        monkeypatch.setattr("hesched.experiment.execution.submissions.planning_code", lambda: "another")
        with pytest.raises(hs.InputError, match="another version of hesched"):
            hs.run_experiment(write_study(tmp_path), "other", cluster=cluster.scheduler_address, progress=False)
