"""The sections round a comparison's chart: doubts, predictions, streams, throughput, energy, memory and policies."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.pipeline import validation
from hesched.reports import wording
from hesched.scheduling.analysis.backlog import backlog
from hesched.support.units import format_bytes, format_seconds
from tests.reports.pages import plans_at, seconds, terms, unexplained
from tests.reports.reading import press, table
from tests.support.problems import HEFT_PAPER


def loaded(document):
    Path("p.json").write_text(json.dumps(document))
    return hs.load_problem("p.json")


def captions(page, section):
    return page.locator(f"{section} img").evaluate_all("all => all.filter(x => x.naturalWidth).map(x => x.alt)")


def test_a_comparison_has_all_that_the_terminal_says_of_its_runs_and_a_view_of_each_kind(opened, hesched, monkeypatch):
    monkeypatch.setattr(validation, "_NOISY", -1)
    said = hesched("compare block.onnx -s heft,ws --platform emulated").out
    page = opened("hesched-out/report.html")

    remarks = said.split("\n\n")[2].partition("\nWrote")[0].splitlines()
    assert [remark for remark in remarks if remark not in page.inner_text("main")] == []
    assert "The machine is too noisy" in page.inner_text("#doubts")
    assert any(remark.startswith("Under ws: the policy decided during each run") for remark in remarks)
    assert unexplained(page) == []
    assert {"fastest", "spread", "arenas", "emulated", "machine factor", "parallel executor"} <= terms(page).keys()

    for row in table(page, "#predictions"):
        low, high = map(seconds, row["predicted interval"].split(" to "))
        assert low < seconds(row["predicted"]) < high
        assert sum(float(row[f"from {x}"][:-1]) for x in ("ops", "transfers", "waiting")) == pytest.approx(
            float(row["error"][:-1]), abs=0.21
        )
    page.locator("#predictions .plot").first.press("ArrowUp")
    assert page.locator(".readout").first.inner_text().startswith("ws, predicted ")
    page.keyboard.press("Enter")
    assert plans_at(page, page.url) == ("block on emulated", "ws")

    problem, plan = hs.load_problem("hesched-out/planned.problem.json"), hs.load_plan("hesched-out/ws.plan.json")
    peaks = {(use.memory, format_bytes(use.peak)) for use in hs.memory_use(problem, plan)}
    assert peaks <= {(row["memory"], row["peak"]) for row in table(page, "#memory")}
    assert {text.split()[-1] for text in captions(page, "#memory")} == {"heft.", "ws.", "fastest."}

    trace = hs.load_trace("hesched-out/ws.trace.json")
    assert [row["makespan"] for row in table(page, "#online")] == [format_seconds(x.makespan) for x in (plan, trace)]
    assert wording.departure(plan, trace) in page.inner_text("#online")
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth === 360")


def test_a_stream_has_its_report_from_the_command_and_from_python(opened, hesched, db):
    result = hesched(f"run block.onnx -s heft --fps 200 --seconds 0.05 --db {db.path} --json").json
    page = opened(result["report_file"])
    for side, row in zip(("predicted", "measured"), table(page, "#streams"), strict=True):
        assert (row[""], row["deadline"], row["frames"]) == (side, "5.00 ms", "10")
        assert row["latency p99"] == format_seconds(result[f"{side}_latency_s"]["p99"])
        assert (row["missed"], row["dropped"]) == tuple(f"{result[f'{side}_{x}']:.1%}" for x in ("missed", "dropped"))
    assert set(result["doubts"]) <= set(page.locator("#doubts li").all_inner_texts())
    low, high = (format_seconds(result[f"predicted_{end}_s"]) for end in ("low", "high"))
    assert table(page, "#predictions")[0]["predicted interval"] == f"{low} to {high}"
    assert unexplained(page) == []
    page.locator("#streams .plot").press("End")
    assert page.inner_text("#streams .readout").startswith("predicted, frame 9: ")
    page.keyboard.press("Enter")
    assert plans_at(page, page.url) == ("The first frames", "heft")

    problem, plan = hs.load_problem(result["problem_file"]), hs.load_plan(result["plan_file"])
    stream = hs.validate_stream(hs.load_graph("block.onnx"), "auto", problem, plan, frames=12)
    page = opened(replace(stream, faults=("an output differs",)))
    assert table(page, "#streams")[1]["period"] == format_seconds(stream.measured_period_s)
    assert page.locator("main > *").first.inner_text() == "The stream is INVALID: an output differs"


def test_a_long_simulated_stream_shows_the_frames_that_are_dropped(opened):
    problem = loaded({"devices": ["a"], "tasks": [{"name": "t", "cost": [2]}]})
    page = opened(hs.simulate_stream(problem, hs.schedule(problem, "heft"), fps=1, seconds=20_000, in_flight=1))
    (row,) = table(page, "#streams")
    assert (row["latency max"], row["missed"], row["dropped"], row["frame rate"]) == ("2", "100.0%", "50.0%", "0.5")
    series = dict(json.loads(page.get_attribute(".plot", "data-series")))
    assert sum(point[2].endswith("dropped") for point in series["predicted"]) == 500
    assert unexplained(page) == []


def test_a_simulated_streams_frames_say_what_they_waited_for(opened):
    problem = hs.Problem.from_arrays([[3, np.inf], [np.inf, 5]], [(0, 1, 1)])
    page = opened(hs.simulate_stream(problem, hs.schedule(problem, "heft"), frames=2))
    page.fill("#find", "t1#1")
    assert press(page) == ("t1#1", "It waited 2 for its device, behind t1#0 on d1.")
    assert press(page, "b")[1].startswith("It waited 4 for its input, from the copy of t0 -> t1#0")
    assert not page.is_visible("#critical")


@pytest.mark.parametrize(
    ("size", "executor", "limit", "period"),
    [
        (1, "parallel", "d1", "5"),
        (9, "parallel", "the link d0 → d1", "9"),
        (1, "linear", "the executor's one thread", "9"),
    ],
)
def test_a_period_says_what_limits_it(opened, size, executor, limit, period):
    problem = hs.Problem.from_arrays([[3, np.inf], [np.inf, 5]], [(0, 1, size)])
    page = opened(hs.compare(problem, "heft", objective="throughput", executor=executor))
    first = table(page, "#throughput")[0]
    assert (first["resource"], first["period"], first["time a frame"]) == (f"{limit} (the limit)", period, period)
    assert unexplained(page) == []


def test_energy_is_split_by_device_into_busy_and_idle(opened):
    tasks = [{"name": "long", "cost": [4, 9]}, {"name": "short", "cost": [9, 1]}]
    problem = loaded(
        {"devices": ["a", "b"], "power": [{"busy": 2, "idle": 1}, {"busy": 7, "idle": 0.5}], "tasks": tasks}
    )
    page = opened(hs.compare(problem, "heft"))
    assert [[*row.values()][:5] for row in table(page, "#energy")[:2]] == [
        ["heft", "16.5", "a", "8", "0"],
        ["", "", "b", "7", "1.5"],
    ]
    assert table(page, "#results")[0]["energy"] == "16.5"
    assert page.inner_text("#energy h2") == "Modelled energy"
    assert unexplained(page) == []


def test_a_policy_under_noise_shows_its_estimates_against_the_true_times(opened, hesched):
    Path("paper.json").write_bytes(Path(HEFT_PAPER).read_bytes())
    plan = hesched("compare paper.json -s dmda --noise 0.5 --json").json[0]["plan"]
    page, problem = opened("hesched-out/report.html"), hs.load_problem(HEFT_PAPER)
    series = json.loads(page.get_attribute("#online [data-series]", "data-series"))
    assert {point[2].partition(" (")[0] for _, points in series for point in points} == {
        f"{x['name']}: estimated {problem.cost[problem.tasks.index(x['name']), problem.devices.index(x['device'])]:g}, "
        f"true {x['finish'] - x['start']:.4g}"
        for x in plan["tasks"]
    }
    assert captions(page, "#online")[0] == "Ready and waiting tasks over time under dmda."
    assert {"dmda", "dm"} <= terms(page).keys()


def test_tasks_wait_until_their_predecessors_end_and_are_then_ready_until_they_start():
    problem = hs.Problem.from_arrays([[1], [2], [2], [1]], [(0, 1, 0), (0, 2, 0), (1, 3, 0), (2, 3, 0)])
    times, waiting, ready, mean_wait = backlog(problem, hs.schedule(problem, "eager"))
    assert list(zip(times, waiting, ready, strict=True)) == [(0, 3, 0), (1, 1, 1), (3, 1, 0), (5, 0, 0), (6, 0, 0)]
    assert mean_wait == 2 / 4


def test_a_run_leaves_its_simulation_at_the_first_op_on_another_device():
    plan = hs.schedule(hs.load_problem(HEFT_PAPER), "heft")
    tasks = [slot._replace(device="P1") if slot.name in ("T3", "T10") else slot for slot in plan.tasks]
    assert wording.departure(plan, hs.Trace(scheduler="heft", makespan=80, tasks=tasks)) == (
        "heft's traced run left its simulation at 9.00 s, when T3 started on P1 and not on P3. "
        "In all, 2 of its 10 ops ran on another device."
    )
