import math
import re
import socket
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

import hesched as hs
from hesched.cli.experiment import _print_summary
from tests.support.faults import record_turns, tamper
from tests.support.scores import FAILS, results_of
from tests.support.sweeps import scheduler_source, write_schedulers

CONFIG = """
workloads = [{generator = "layered", tasks = 30, count = 2}]
schedulers = ["heft", {name = "search", seconds = 0.05}, "mine.py::noisy"]
"""


def write_study():
    write_schedulers("mine.py", scheduler_source("noisy", "print('hello')\nraise KeyError(3)"), top="print('loading')")
    Path("sweep.toml").write_text(CONFIG)


def test_a_dry_run_counts_says_what_code_it_runs_and_writes_nothing(hesched):
    write_study()
    outcome = hesched("experiment sweep.toml --out out --dry-run --json")
    assert (outcome.json["cases"], outcome.json["problems"]) == (6, 2)
    assert outcome.err.index(f"runs the Python code in {Path('mine.py').absolute()}") < outcome.err.index("loading")
    assert "6 cases" in hesched("experiment sweep.toml --dry-run").out
    assert not Path("out").exists()
    assert not Path("hesched-out").exists()


@pytest.mark.slow
def test_a_sweep_reports_its_faults_resumes_and_gives_a_searchs_plan_back(hesched):
    write_study()
    first = hesched("experiment sweep.toml --out out --workers 1")
    assert first.status == 0
    assert "2 × noisy: failed: it raised KeyError" in first.out
    assert "search:seconds=0.05" in Path("out/report.html").read_text()
    again = hesched("experiment sweep.toml --out out --json").json
    assert (again["ran"], again["reused"], again["failed"]) == (0, 6, 2)

    row = hs.load_results("out").iloc[1]
    assert hesched(f"case out {row['case']} --out one --json").json["makespan"] == row["makespan"]
    hs.check(hs.load_problem("one/planned.problem.json"), hs.load_plan("one/plan.json"))
    assert hesched("explain one/plan.json").status == 0
    assert hesched("case out c").status == 2


def test_a_cluster_that_is_not_there_is_bad_input(hesched, monkeypatch):
    write_study()
    monkeypatch.setattr("hesched.experiment.execution.submissions._CONNECTING_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        outcome = hesched(f"experiment sweep.toml --out out --cluster 127.0.0.1:{deaf.getsockname()[1]}")
    assert outcome.status == 2
    assert "error: cluster 127.0.0.1" in outcome.err
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_problems_plans_are_timed_in_turns_and_a_wrong_result_is_an_invalid_row(hesched, monkeypatch):
    class Here:
        """A worker in this process, where a kernel can be tampered with."""

        def __init__(self, is_alone):
            self.warnings = {}

        def call(self, function, *arguments):
            tamper(monkeypatch, "narrow", lambda out: out.fill(7))
            return function(SimpleNamespace(limited=nullcontext), *arguments)

        def close(self):
            pass

    turns = record_turns(monkeypatch)
    monkeypatch.setattr("hesched.experiment.execution.runner.Worker", Here)
    config = (
        'workloads = ["block.onnx"]\nplatforms = ["single"]\nschedulers = ["heft", "he"]\nexecute = true\nrepeats = 3'
    )
    Path("sweep.toml").write_text(config)
    outcome = hesched("experiment sweep.toml --out out --workers 1")
    assert outcome.status == 1, outcome.err
    assert turns == [0, 1, 2] * (1 + 3)
    results = hs.load_results("out")
    assert results["valid"].tolist() == [False, False]
    assert results["status"].str.fullmatch("invalid: .*narrow.*").all()


def test_the_summary_ranks_as_the_report_does(capsys):
    results = results_of({"quitter": [1, FAILS, 1], "steady": [2, 2, 4]}).assign(scheduling_s=1.0, emulated=False)
    _print_summary(results.assign(measured_s=results["makespan"].where(results["problem"] == results["problem"][0])))
    shown = capsys.readouterr().out
    assert re.search(r"steady +3 of 3 +2\.000 +2\.000 .*\nquitter +2 of 3 +∞ +1\.000", shown)
    assert "over 3 problems (1 measured)" in shown
    _print_summary(results.assign(status="failed", makespan=math.nan, measured_s=math.nan))
    assert re.search(r"steady +0 of 3 +- ", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("networks.profiled", "the networks were still being profiled, and nothing that was stored is lost"),
        ("_Sweep.execute", "2 of 3 cases are saved in out, and so are the plans of 1 that are yet to be executed"),
    ],
)
def test_ctrl_c_says_what_is_saved_and_the_results_say_what_they_lack(hesched, monkeypatch, step, said):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"hesched.experiment.execution.runner.{step}", interrupt)
    workloads = 'workloads = [{generator = "tree", tasks = 5, count = 2}, "block.onnx"]\n'
    Path("sweep.toml").write_text(workloads + 'platforms = ["single"]\nschedulers = ["heft"]\nexecute = true')
    outcome = hesched("experiment sweep.toml --out out --workers 1")
    assert (outcome.status, outcome.err.splitlines()[-1]) == (130, f"Stopped: {said}. The same command resumes.")
    if step == "_Sweep.execute":
        for path in ("out", "out/results.csv"):
            with pytest.warns(hs.HeschedWarning, match="incomplete, with 2 of 3 rows"):
                hs.load_results(path)
