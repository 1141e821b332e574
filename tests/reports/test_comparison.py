import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.reports import folder, schedules
from tests.reports.reading import HOSTILE, point, press, selected, table, tooltip_at
from tests.support.faults import tamper
from tests.support.problems import HEFT_PAPER


def test_a_task_graphs_figures_are_the_papers_and_in_its_own_unit(paper):
    assert [(row["scheduler"], row["predicted"]) for row in table(paper, "#results")] == [
        ("cpop", "86"),
        ("heft", "80"),
        ("fastest", "127"),
    ]
    assert "heft is 1.59x as fast" in paper.inner_text(".verdict")
    assert "time (the task graph's own unit)" in paper.text_content("#chart")
    assert "emulated" not in paper.inner_text("body")


def test_hovering_shows_tasks_transfers_and_the_critical_path(paper):
    assert tooltip_at(paper, 1, 77 / 80) == ["T10", "P2", "Predicted: 7, from 73 to 80, on the critical path"]
    assert tooltip_at(paper, 2, 20 / 80) == ["T3", "P3", "Predicted: 19, from 9 to 28"]
    assert tooltip_at(paper, 4, 20 / 80) == ["T1 -> T2", "transfer P3 → P1 · size 18", "Predicted: 18, from 9 to 27"]
    assert tooltip_at(paper, 0, 5 / 80) == ["P1 is idle", "Predicted: 27, from 0 to 27"]
    for kind in ("transfers", "critical"):
        assert paper.locator(f"#chart .{kind}").count() > 0
        paper.uncheck(f"#{kind}")
        assert paper.locator(f"#chart .{kind}").count() == 0


def test_a_narrow_window_needs_no_sideways_scrolling_and_print_has_no_buttons(paper):
    paper.set_viewport_size({"width": 360, "height": 700})
    paper.wait_for_selector("#chart[viewBox^='0 0 33']")
    assert paper.evaluate("document.documentElement.scrollWidth") == 360
    assert tooltip_at(paper, 2, 20 / 80)[0] == "T3"
    paper.emulate_media(media="print")
    assert (paper.is_visible("#chart"), paper.is_visible("#reset")) == (True, False)


def test_names_stay_text(opened, hesched):
    tasks = [{"name": name, "cost": [1]} for name in HOSTILE]
    Path("<b>$x$.json").write_text(json.dumps({"devices": [HOSTILE[1]], "tasks": tasks}))
    plan = hesched("compare <b>$x$.json -s heft --json").json[0]["plan"]
    page = opened("hesched-out/report.html")
    page.select_option("#scheduler", "heft")
    shown = [tooltip_at(page, 0, (task["start"] + 0.5) / len(tasks))[:2] for task in plan["tasks"]]
    assert shown == [[task["name"], HOSTILE[1]] for task in plan["tasks"]]
    page.fill("#find", plan["tasks"][1]["name"])
    assert selected(page)[1] == f"It waited 1 for its device, behind {plan['tasks'][0]['name']} on {HOSTILE[1]}."
    assert page.inner_text("h1") == "<b>$x$.json"
    assert HOSTILE[1] in page.inner_text(".verdict")
    assert (page.locator("script").count(), page.locator("img, b").count()) == (2, 0)


def test_an_emulated_run_says_so_and_shows_both_times_of_an_op(opened, hesched):
    result = hesched("run block.onnx --platform emulated --json").json
    page = opened(result["report_file"])
    page.fill("#find", "stem")
    name, detail, predicted, measured, *rest = page.locator("#why .facts > *").all_text_contents()
    for line, heading, file in [(predicted, "Predicted:", "plan_file"), (measured, "Measured:", "trace_file")]:
        (stem,) = (task for task in json.loads(Path(result[file]).read_text())["tasks"] if task["name"] == "stem")
        said, number, unit = line.split(",")[0].split()
        seconds = float(number) * {"s": 1, "ms": 1e-3, "µs": 1e-6}[unit]
        assert (said, seconds) == (heading, pytest.approx(stem["finish"] - stem["start"], rel=1e-3))
    assert (name, detail) == ("stem", f"Conv · {stem['backend']} on {stem['device']}")
    assert "These times are emulated" in rest
    assert page.inner_text("#difference-count").endswith("more or less time than predicted.")
    press(page, "0")
    rows = page.locator("#chart .device title").all_text_contents()
    page.mouse.click(*point(page, max(row for row, name in enumerate(rows) if name == stem["device"]), 0.001))
    waits = [press(page, key)[1] for key in ("Home", "ArrowRight", "ArrowRight")]
    assert any("that the trace does not explain" in wait for wait in waits)
    assert ["emulated" in text for text in page.locator("h1 .tag, #chart .heading").all_text_contents()] == [True] * 3
    events = json.loads(Path(result["perfetto_file"]).read_text(encoding="utf-8"))["traceEvents"]
    assert {event["pid"] for event in events if event["name"] == "stem" and event["cat"] == "task"} == {1, 2}


def test_an_invalid_plan_is_the_first_thing_on_the_page(opened, hesched, monkeypatch):
    tamper(monkeypatch, "stem", lambda out: out.fill(0))
    assert hesched("run block.onnx").status == 1
    page = opened("hesched-out/report.html")
    first = page.locator("main > *").first.inner_text()
    assert first.startswith("he is INVALID")
    assert "op 'stem' (Conv)" in first
    assert table(page, "#results")[0]["valid"] == "NO"
    assert page.is_visible("#invalid")


@pytest.mark.parametrize("cost", [np.zeros((0, 2)), np.zeros((2, 2))], ids=["no tasks", "no time"])
def test_a_plan_that_takes_no_time(opened, cost):
    page = opened(hs.compare(hs.Problem.from_arrays(cost, []), "heft"))
    assert page.text_content("#chart .heading") == "Predicted: 0"


def test_the_last_task_ends_at_the_makespan_to_the_last_digit(opened):
    page = opened(hs.compare(hs.Problem.from_arrays([[526.0657], [104.04775]], [(0, 1, 0)]), "heft"))
    assert page.text_content("#chart .heading") == "Predicted: 630.113"
    press(page, "b")
    assert "to 630.113," in page.inner_text("#why")


def test_what_does_not_fit_is_left_out_and_said_to_be(opened, hesched, monkeypatch):
    monkeypatch.setattr(schedules, "_MOST_BARS", 29)
    monkeypatch.setattr(folder, "_MOST_PERFETTO_SLICES", 20)
    shutil.copy(HEFT_PAPER, "paper.json")
    assert "perfetto.json has no room for cpop, fastest" in hesched("compare paper.json -s cpop,heft").err
    assert "heft, predicted" in Path("hesched-out/perfetto.json").read_text(encoding="utf-8")
    page = opened("hesched-out/report.html")
    assert tooltip_at(page, 1, 77 / 80)[0] == "T10"
    assert not page.is_visible("#note")
    page.select_option("#scheduler", "cpop")
    assert page.inner_text("#note").startswith("The page has no room for this plan's")
    assert (page.locator("#chart .tasks").count(), page.locator("#chart .transfers").count()) == (3, 0)
    assert press(page, "ArrowRight", "End", "ArrowLeft")[1].startswith("The page has no room for what it waited for")
    page.select_option("#scheduler", "fastest")
    assert press(page, "ArrowRight", "ArrowDown", "b", "d", "Enter", "+") == ()
    assert page.inner_text("#note") == "This plan's 10 tasks are more than the page has room for."
    assert len(table(page, "#results")) == 3


def test_the_machine_that_was_assumed_is_stated(opened, hesched):
    Path("pair.dot").write_text("digraph { a [size=1]; b [size=2]; a -> b [size=1] }")
    assert hesched("compare pair.dot").status == 0
    assert "pair.dot names no machine. Assumed:" in opened("hesched-out/report.html").inner_text("main")


def test_a_plan_is_not_a_subject():
    with pytest.raises(hs.InputError, match=r"subject must be of type Comparison or .* PathLike, not Plan"):
        hs.write_report(hs.schedule(hs.load_problem(HEFT_PAPER), "heft"), "report.html")
