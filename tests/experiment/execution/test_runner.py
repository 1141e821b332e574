import csv
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hesched as hs
from hesched.experiment import provenance, store
from hesched.experiment.config.design import load_design
from hesched.experiment.execution.networks import executed
from hesched.experiment.execution.worker import CallError
from hesched.scheduling.model import Placement
from hesched.scheduling.scheduler import Scheduler, known_schedulers
from tests.support.models import inception_block, saved
from tests.support.sweeps import scheduler_source, write_schedulers

PAPER = Path(__file__).parents[3] / "data" / "heft-paper.json"
HOSTILE = ["=SUM(A1)", "+1", "-x", "@here", "'quoted", "NA", "007", 'a,"b"', "<script>$x$", "задача"]
TREE = {"generator": "tree", "tasks": 5}
COMPILED = "import numba\none = numba.njit(lambda x: x + 1)"
SPIN = """
import numba, numpy
@numba.njit
def spin(x):
    while x[0] < 1:
        x[0] = numpy.sin(x[0]) / 2
"""


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    """Drawing it takes longer than these sweeps do. The command's tests have it."""
    monkeypatch.setattr("hesched.experiment.execution.runner.write_report", lambda subject, path: None)


def run(out="out", **config):
    arguments = {key: config.pop(key) for key in ("retry", "workers") if key in config}
    return hs.run_experiment(config, out, progress=False, **{"workers": 1} | arguments)


def ids(**config):
    design = load_design(config, "out", lambda text: None)
    return {(x.workload, each.name): case for x in design.instances for case, each in design.cases(x).items()}


def test_rows_are_what_scheduling_gives_and_their_plans_come_back():
    shutil.copy(PAPER, "paper.json")
    workloads = ["paper.json", {"generator": "layered", "tasks": 12, "ccr": [0.1, 5], "count": 2}]
    results = run(workloads=workloads, schedulers=["heft", "cpop", "random"], seed=3, name="mine", workers=2)
    Path("paper.json").unlink()

    assert results["makespan"][:2].tolist() == [80, 86]  # As in the HEFT paper.
    assert results.loc[0, ["slr", "speedup", "efficiency"]].tolist() == pytest.approx([80 / 41, 127 / 80, 127 / 240])
    assert results["scheduler"].tolist() == ["heft", "cpop", "random:seed=3"] * 5
    assert results.groupby("problem").size().tolist() == [3] * 5
    assert results["ccr"].dropna().tolist() == [0.1] * 6 + [5] * 6
    for _, row in results.iterrows():
        problem, plan, trace = hs.load_case("out", row)
        assert plan == hs.schedule(problem, row["scheduler"])
        assert (plan.makespan, plan.lower_bound, trace) == (row["makespan"], row["lower_bound"], None)
        figures = hs.metrics(problem, plan)
        assert row[["slr", "speedup", "efficiency"]].tolist() == [figures.slr, figures.speedup, figures.efficiency]
    assert hs.load_case("out", results["case"][1][:12]).plan.scheduler == "cpop"
    assert results.attrs["swept"] == ["ccr"]
    assert json.loads(results.attrs["config"])["name"] == results.attrs["name"] == "mine"
    assert results.attrs["versions"]["hesched"] == hs.__version__
    assert hs.load_platform("single").devices[0].hardware in results.attrs["hardware"]
    with pytest.raises(hs.InputError, match="there is no case 'x'"):
        hs.load_case("out", "x")


def test_a_planned_order_on_links_comes_back():
    class Replay(Scheduler):
        """A plan that fixes the order of its copies, though it has none."""

        name = "replay"

        def place(self, problem):
            placement = Placement.of(problem, hs.schedule(problem, "fastest:device=d0"))
            return replace(placement, link_order=np.empty((0, 2), np.int64))

    document = hs.generate("layered", tasks=30, ccr=5).to_document()
    problem = hs.Problem.from_document(document | {"exclusive_links": True})
    schedulers = ["heft", "cpop", Replay()]
    plans = [hs.load_case("out", case).plan for case in run(workloads=[problem], schedulers=schedulers)["case"]]
    assert plans == [hs.schedule(problem, scheduler) for scheduler in schedulers]
    assert [(plan.link_order, bool(plan.transfers)) for plan in plans] == [("planned", True)] * 2 + [("planned", False)]


@pytest.mark.slow
def test_only_what_is_missing_runs_and_what_left_the_config_leaves_the_table(tmp_path):
    log = f"open({str(tmp_path / 'log')!r}, 'a').write(mark)"
    write_schedulers("mine.py", scheduler_source("mine", log, ", mark='a'"))
    first = run(workloads=[TREE | {"count": 2}], schedulers=["mine.py::mine"])
    second = run(workloads=[TREE | {"count": 3}], schedulers=["mine.py::mine:mark=b", "mine.py::mine"])
    assert Path("log").read_text() == "aa" + "bbba"
    assert len(second) == 6
    pd.testing.assert_frame_equal(run(workloads=[TREE | {"count": 2}], schedulers=["mine.py::mine"]), first)
    assert Path("log").read_text() == "aa" + "bbba"


def test_each_change_renews_the_cases_that_it_touches_and_no_others(monkeypatch):
    shutil.copy(PAPER, "paper.json")
    write_schedulers("mine.py", scheduler_source("mine", options=", table=''"), top="import helper")
    Path("helper.py").write_text("import deeper")
    Path("deeper.py").write_text("")
    Path("table.txt").write_text("1")
    config = {"workloads": ["paper.json", TREE], "schedulers": ["mine.py::mine:table=table.txt", "search:steps=1"]}
    before = ids(**config)

    def renewed():
        nonlocal before
        last, before = before, ids(**config)
        return {key for key in before if before[key] != last[key]}

    Path("paper.json").write_text(json.dumps(json.loads(PAPER.read_text()), indent=3))
    assert renewed() == set()
    Path("paper.json").write_text(PAPER.read_text().replace("14", "15", 1))
    assert renewed() == {("paper.json", "mine"), ("paper.json", "search")}
    for name in ("mine.py", "deeper.py", "table.txt"):
        Path(name).write_text(Path(name).read_text() + "\nx = 2")
        assert renewed() == {("paper.json", "mine"), ("tree", "mine")}
    config["schedulers"][1] = "search:steps=2"
    assert renewed() == {("paper.json", "search"), ("tree", "search")}
    monkeypatch.setattr(provenance.version, "__version__", "99")
    assert renewed() == set(before)


@pytest.mark.slow
def test_faults_become_rows_and_spoil_no_other():
    write_schedulers(
        "mine.py",
        scheduler_source("raises", "1 / 0"),
        scheduler_source("lazy", "return"),
        scheduler_source("vandal", "problem.cost_or_launch[:] = 0"),
        scheduler_source("spins", "spin(numpy.zeros(1))"),
        scheduler_source("dies", "os.kill(os.getpid(), signal.SIGKILL)"),
        top=SPIN,
    )
    names = [f"mine.py::{name}" for name in ("raises", "lazy", "vandal", "spins", "dies")]
    results = run(workloads=[PAPER], schedulers=[*names, "heft"], time_limit=1).set_index("scheduler")
    assert results["status"]["raises"].startswith("failed: it raised ZeroDivisionError at mine.py:")
    assert results["status"]["lazy"].startswith("failed: ")
    assert results["status"]["spins"] == "timeout: over the time limit of 1 s"
    assert results["status"]["dies"].startswith("crashed: the process ended on signal 9")
    assert results["makespan"].dropna().index.tolist() == ["vandal", "heft"]
    assert results["makespan"]["vandal"] > results["makespan"]["heft"] == 80
    with pytest.raises(hs.InputError, match="has no plan: timeout"):
        hs.load_case("out", results.loc["spins"])


def test_a_scheduler_starts_every_case_anew_and_is_loaded_again_only_for_that():
    body = "assert not {0}\n{0}.append(1)"
    write_schedulers(
        "mine.py",
        scheduler_source("counts", body.format("SEEN")),
        scheduler_source("delegates", body.format("helper.SEEN")),
        scheduler_source("locks", "assert LOCK.acquire(blocking=False)"),
        top="import helper, threading\nSEEN, LOCK = [], threading.Lock()",
    )
    Path("helper.py").write_text("SEEN = []")
    write_schedulers("pure.py", scheduler_source("pure", "one(0)"), top=f"open('log', 'a').write('.')\n{COMPILED}")
    names = ["mine.py::counts", "mine.py::delegates", "mine.py::locks", "pure.py::pure"]
    assert run(workloads=[TREE | {"count": 3}], schedulers=names)["status"].tolist() == ["ok"] * 12
    assert Path("log").read_text() == ".."  # To check the config, and in the worker.


@pytest.mark.slow
def test_a_failure_stands_until_a_retry_and_a_timeout_until_another_limit():
    write_schedulers(
        "mine.py", scheduler_source("picky", "open('needed')"), scheduler_source("slow", "time.sleep(0.3)")
    )
    config = {"workloads": [TREE], "schedulers": ["mine.py::picky", "mine.py::slow"]}

    def faults(**more):
        return run(**config, **more)["status"].str.partition(":")[0].tolist()

    assert faults() == ["failed", "ok"]
    Path("needed").touch()
    assert faults(time_limit=0.2) == ["failed", "timeout"]
    assert faults() == ["failed", "ok"]
    assert faults(retry=True) == ["ok", "ok"]


@pytest.mark.slow
def test_a_scheduler_of_this_process_travels_and_its_edit_is_noticed():
    def define(device):
        @hs.scheduler("from-a-cell")
        def from_a_cell(problem, board):
            chosen = devices.pop()
            for task in problem.order:
                board.place(task, chosen)

        devices = [device]
        results = run(workloads=[PAPER, TREE], schedulers=["from-a-cell"])
        assert results["status"].tolist() == ["ok", "ok"]
        return results["makespan"][0]

    costs = hs.load_problem(PAPER).cost.sum(axis=0)
    try:
        assert [define(0), define(1)] == costs[:2].tolist()
    finally:
        known_schedulers().pop("from-a-cell")


@pytest.mark.slow
def test_a_scripts_scheduler_has_one_hash_in_every_run_until_its_code_changes():
    def hashed(seed, remark="", result="1"):
        source = scheduler_source("mine", "helper('a' in {'a', 'b', 'c', 'd'})")
        show = (
            "from hesched.experiment.config.design import load_design\n"
            f"print(load_design(dict(workloads=[{TREE}], schedulers=[mine]), 'out', print).contenders[0].id)"
        )
        write_schedulers("script.py", source, show, top=f"def helper(x):\n    {remark}\n    return {result}")
        return subprocess.check_output([sys.executable, "script.py"], env=os.environ | {"PYTHONHASHSEED": seed})

    assert hashed("1") == hashed("2", remark="'A docstring.'  # And a comment.") != hashed("1", result="2")


def test_text_stays_text_and_two_files_may_use_one_name():
    for name in HOSTILE:
        shutil.copy(PAPER, name)
    for folder in "ab":
        body = f"assert helper.FOLDER == {folder!r}"
        write_schedulers(f"{folder}/mine.py", scheduler_source("mine", body, ", tag=''"), top="import helper")
        Path(folder, "helper.py").write_text(f"FOLDER = {folder!r}")
    schedulers = [{"name": "a/mine.py::mine", "tag": ["1e3", "=1"]}, "a/mine.py::mine", "b/mine.py::mine"]
    results = run(workloads=HOSTILE, schedulers=schedulers)
    assert results["workload"].unique().tolist() == HOSTILE
    assert results["scheduler"][:4].tolist() == ["mine:tag=1e3", "mine:tag==1", "a/mine.py::mine", "b/mine.py::mine"]
    assert results["tag"][:2].tolist() == ["1e3", "=1"]
    assert set(results["status"]) == {"ok"}
    with Path("out/results.csv").open(encoding="utf-8", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "+", "-", "@"))]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*share a core")
def test_networks_are_executed_once_and_again_when_their_timings_change():
    saved(inception_block(), "block.onnx")
    config = {
        "workloads": ["block.onnx", TREE],
        "platforms": [{"platform": "emulated", "bandwidth": [1e7, 1e9]}],
        "schedulers": ["heft", "manual:default=nowhere"],
        "db": "times.db",
        "repeats": 1,
    }
    planned, ran = run(**config), run(**config, execute=True)
    assert planned["measured_s"].isna().all()
    assert ran["scheduling_s"].equals(planned["scheduling_s"])
    timed = ran.dropna(subset="measured_s")
    assert timed[["scheduler", "bandwidth", "valid", "emulated"]].to_numpy().tolist() == [
        ["heft", bandwidth, True, True] for bandwidth in (1e7, 1e9)
    ]
    assert ran["second_opinion"].dropna().to_dict() == dict.fromkeys(timed.index, "agrees")
    assert timed["predicted_s"].equals(timed["makespan"])
    _, plan, trace = hs.load_case("out", timed.iloc[0])
    assert {slot.name: slot.device for slot in trace.tasks} == {slot.name: slot.device for slot in plan.tasks}
    pd.testing.assert_frame_equal(run(**config, execute=True), ran)

    with closing(sqlite3.connect("times.db")) as connection, connection:
        connection.execute("UPDATE samples SET seconds = 2 * seconds")
    assert (run(**config)["makespan"] / ran["makespan"]).dropna().tolist() == pytest.approx([2, 2, 1])


def test_a_plan_that_cannot_run_is_found_and_the_others_are_timed_together():
    class Fragile:
        def call(self, function, network, plans, settings, under):
            groups.append("".join(plans))
            if "b" in plans:
                raise CallError("crashed")
            return [store.Execution(case, under, "ok", float(len(groups)), True) for case in plans]

    groups = []
    runs = executed(Fragile(), None, dict.fromkeys("abc"), None, "")
    assert groups == ["abc", "a", "b", "c", "ac"]
    assert [(run.status, run.measured_s) for run in runs] == [("ok", 5), ("crashed", None), ("ok", 5)]


def test_a_worker_that_cannot_start_is_no_fault_of_a_case(monkeypatch):
    monkeypatch.setattr("hesched.experiment.execution.worker._COMMAND", "raise SystemExit(3)")
    with pytest.raises(hs.InputError, match=r"cannot start a worker .* exited with status 3"):
        run(workloads=[TREE], schedulers=["heft"])
    with store.opened(Path("out")) as cases:
        assert cases.outcomes() == {}


def test_a_folder_that_is_busy_foreign_or_newer_is_left_alone():
    config = {"workloads": [TREE], "schedulers": ["heft"]}
    with store.locked(Path("out")), pytest.raises(hs.InputError, match="another experiment is running"):
        run(**config)
    Path("out/results.csv").write_text("precious")
    with pytest.raises(hs.InputError, match="files that no experiment wrote"):
        run(**config)
    Path("out/cases.db").write_text("no database at all")
    with pytest.raises(hs.InputError, match=r"cases\.db: cannot use"):
        run(**config)
    Path("out/cases.db").unlink()
    with store.opened(Path("out"), create=True), closing(sqlite3.connect("out/cases.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(hs.InputError, match="upgrade hesched"):
        run(**config)
    assert Path("out/results.csv").read_text() == "precious"
    with pytest.raises(hs.InputError, match="not a table of results"):
        hs.load_results("out")
    with pytest.raises(hs.InputError, match=r"holds no results\.csv"):
        hs.load_results("nowhere")


def test_a_table_that_a_spreadsheet_saved_keeps_its_truths():
    rows = ["case,problem,workload,instance,platform,scheduler,status,makespan,emulated", "c,p,w,0,e,he,ok,1,TRUE"]
    Path("results.csv").write_text("\r\n".join([*rows, "d,q,w,0,a,he,ok,1,FALSE"]), encoding="utf-8-sig")
    assert hs.load_results(".")["emulated"].tolist() == [True, False]


@pytest.mark.slow
def test_a_worker_that_ran_out_of_memory_is_replaced():
    # The hog leaves its process unable to allocate, as a scheduler's cache that has filled the memory would.
    hog = scheduler_source("hog", "os.is_full = True\nraise MemoryError")
    modest = scheduler_source("modest", "if hasattr(os, 'is_full'):\n    raise OSError('no room')")
    write_schedulers("mine.py", hog, modest)
    config = {"workloads": [{"generator": "tree", "tasks": 5}], "schedulers": ["mine.py::hog", "mine.py::modest"]}
    statuses = hs.run_experiment(config, "out", workers=1, progress=False)["status"].tolist()
    assert ("MemoryError" in statuses[0], statuses[1]) == (True, "ok")


def test_a_case_does_not_fail_for_the_memory_that_earlier_ones_kept():
    leaky = scheduler_source("leaky", "if hasattr(os, 'leaked'):\n    raise MemoryError\nos.leaked = True")
    write_schedulers("mine.py", leaky)
    config = {"workloads": [{"generator": "tree", "tasks": 5, "count": 2}], "schedulers": ["mine.py::leaky"]}
    assert hs.run_experiment(config, "out", workers=1, progress=False)["status"].tolist() == ["ok", "ok"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, and macOS ignores the limit")
def test_a_worker_with_no_memory_left_for_a_reply_says_so(capfd):
    filling = (
        "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_AS, (used + 30_000_000,) * 2)\n"
        "while True:\n    kept.append([str(len(kept)) * 20])"
    )
    write_schedulers("mine.py", scheduler_source("hog", filling), top="import resource\nkept = []")
    config = {"workloads": [{"generator": "tree", "tasks": 5}], "schedulers": ["mine.py::hog", "heft"]}
    hog, heft = hs.run_experiment(config, "out", workers=1, progress=False)["status"]
    assert ("memory" in hog.lower(), heft) == (True, "ok")
    assert "MemoryError" not in capfd.readouterr().err
