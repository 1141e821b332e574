"""What a release stored opens, whole, in every later one.

Each ``format-N`` folder was written by hesched when that format was released. Never change or regenerate one: a new
format gets a new folder, and migrations for the old. The expected values come from the files, by plain readers.
"""

import shutil
import sqlite3
import tomllib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import hesched as hs
from hesched.devices.cpu import usable_cores
from tests.released.stored import assert_rows_as_written, assert_written_again, stored


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda folder: folder.name)
def _copy_of_the_files(request, _isolated):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", ["paper", "board", "split"])
def test_problems_and_plans(name):
    problem, plan = hs.load_problem(f"{name}.problem.json"), hs.load_plan(f"{name}.plan.json")
    assert_written_again(f"{name}.problem.json", problem.save)
    assert_written_again(f"{name}.plan.json", plan.save)
    hs.check(problem, plan)
    assert hs.simulate(problem, plan).makespan == pytest.approx(stored(f"{name}.plan.json")["makespan"], rel=1e-9)


def test_a_trace(hesched):
    assert_written_again("board.trace.json", hs.load_trace("board.trace.json").save)
    with pytest.raises(hs.InputError, match="a plan, not the trace"):
        hs.load_trace("board.plan.json")
    assert hesched("gantt board.plan.json board.trace.json").status == 0


def test_a_database_keeps_every_sample():
    with closing(sqlite3.connect("exectime.db")) as connection:
        samples = sorted(seconds for (seconds,) in connection.execute("SELECT seconds FROM samples"))
    with hs.ExecTime("exectime.db", create=False) as db:
        assert sorted(db.to_frame(samples=True)["seconds"]) == samples
        assert_written_again("exectime.json", db.export)


def test_an_export(db):
    db.load("exectime.json")
    assert_written_again("exectime.json", db.export)


def test_a_database_still_plans_for_the_machine_that_it_recorded():
    with hs.ExecTime("exectime.db") as db:
        problem = hs.build_problem(hs.load_graph("model.onnx"), hs.recorded_platform(db), db)
    assert_written_again("board.problem.json", problem.save)


@pytest.mark.skipif(len(usable_cores()) < 2, reason="the plans are for two cores")
@pytest.mark.parametrize("name", ["board", "split"])
def test_a_plan_still_runs_on_its_machine(name):
    with hs.ExecTime("exectime.db") as db:
        hardware = hs.recorded_platform(db).devices[0].hardware
    here = hs.load_platform("board.toml")
    there = replace(here, devices=tuple(replace(device, hardware=hardware) for device in here.devices))
    assert hs.validate(hs.load_graph("model.onnx"), there, hs.load_plan(f"{name}.plan.json")).valid


def test_results_and_the_plan_of_each_row():
    for row in assert_rows_as_written("results"):
        if row["status"] == "ok":
            case = hs.load_case("results", row["case"])
            assert case.plan.makespan == pytest.approx(float(row["makespan"]), rel=1e-9)
            assert (case.trace is not None) == bool(row["measured_s"])
    hs.write_report("results", "report.html")
    assert "Études" in Path("report.html").read_text(encoding="utf-8")


def test_a_config(hesched):
    assert hesched("experiment config.toml --dry-run --json").json["cases"] == len(hs.load_results("results"))


def test_an_experiment_resumes_with_the_same_problems_and_keeps_its_stored_cases():
    """Its cases run again, as under any other scheduling code. Networks are left out, since they would be profiled."""
    before = hs.load_results("results")
    config = tomllib.loads(stored("results/experiment.json")["config"])
    config["workloads"] = [each for each in config["workloads"] if not str(each).endswith(".onnx")]
    del config["platforms"]
    after = hs.run_experiment(config, "results", workers=1, progress=False, objective="makespan")
    is_same_numpy = before.attrs["versions"]["numpy"] == after.attrs["versions"]["numpy"]
    kept = after if is_same_numpy else after[after["workload"] != "layered"]
    assert kept["problem"].tolist() == before["problem"][kept.index].tolist()
    assert kept["makespan"].tolist() == pytest.approx(before["makespan"][kept.index].tolist(), nan_ok=True)
    for row in before[before["status"] == "ok"].itertuples():
        assert hs.load_case("results", row).plan.makespan == pytest.approx(row.makespan, rel=1e-9)
