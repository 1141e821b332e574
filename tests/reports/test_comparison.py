import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.reports import folder, schedules
from tests.reports.reading import HOSTILE, point, table, tooltip_at, window
from tests.support.faults import tamper
from tests.support.problems import HEFT_PAPER


@pytest.fixture
def paper(opened):
    return opened(hs.compare(hs.load_problem(HEFT_PAPER), "cpop,heft"))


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
    assert tooltip_at(paper, 0, 5 / 80) == []
    for kind in ("transfers", "critical"):
        assert paper.locator(f"#chart .{kind}").count() > 0
        paper.uncheck(f"#{kind}")
        assert paper.locator(f"#chart .{kind}").count() == 0


def test_the_wheel_zooms_about_the_pointer_and_dragging_pans(paper):
    paper.mouse.move(*point(paper, 2, 0.25))
    paper.mouse.wheel(0, -100)
    paper.wait_for_selector("#chart.zoomed")
    assert window(paper) == pytest.approx((7.5, 57.5), abs=0.1)
    assert tooltip_at(paper, 2, 0.25)[0] == "T3"
    paper.mouse.down()
    paper.mouse.move(*point(paper, 2, 0.05))
    paper.mouse.up()
    assert window(paper) == pytest.approx((17.5, 67.5), abs=0.2)


def test_dragging_over_a_span_buttons_and_keys_zoom(paper):
    paper.mouse.move(*point(paper, 0, 0.75))
    paper.mouse.down()
    paper.mouse.move(*point(paper, 0, 0.25))
    paper.mouse.up()
    assert window(paper) == pytest.approx((20, 60), abs=0.1)
    for button, expected in [("#reset", (0, 80)), ("#zoom-out", (0, 80)), ("#zoom-in", (15, 65))]:
        paper.click(button)
        assert window(paper) == expected
    for key, expected in [("ArrowRight", (25, 75)), ("ArrowRight", (30, 80)), ("0", (0, 80)), ("+", (15, 65))]:
        paper.press("#chart", key)
        assert window(paper) == expected


def test_another_scheduler_is_shown_whole_or_over_the_zoomed_span(paper):
    paper.select_option("#scheduler", "cpop")
    assert window(paper) == (0, 86)
    paper.fill("#find", "T10")
    zoomed = window(paper)
    paper.select_option("#scheduler", "fastest")
    assert window(paper) == zoomed != (0, 86)
    assert paper.text_content("#chart .heading") == "Predicted: 127"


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
    assert page.inner_text("h1") == "<b>$x$.json"
    assert HOSTILE[1] in page.inner_text(".verdict")
    assert (page.locator("script").count(), page.locator("img, b").count()) == (2, 0)


def test_an_emulated_run_says_so_and_shows_both_times_of_an_op(opened, hesched):
    result = hesched("run block.onnx --platform emulated --json").json
    page = opened(result["report_file"])
    page.fill("#find", "stem")
    name, detail, predicted, measured, *rest = page.locator("#tooltip div").all_text_contents()
    for line, heading, file in [(predicted, "Predicted:", "plan_file"), (measured, "Measured:", "trace_file")]:
        (stem,) = (task for task in json.loads(Path(result[file]).read_text())["tasks"] if task["name"] == "stem")
        said, number, unit = line.split(",")[0].split()
        seconds = float(number) * {"s": 1, "ms": 1e-3, "µs": 1e-6}[unit]
        assert (said, seconds) == (heading, pytest.approx(stem["finish"] - stem["start"], rel=1e-3))
    assert (name, detail) == ("stem", f"Conv · {stem['backend']} on {stem['device']}")
    assert "These times are emulated" in rest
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


def test_one_of_ten_thousand_tasks_can_be_found_and_few_shapes_are_drawn(opened):
    comparison = hs.compare(hs.generate("layered", tasks=10_000, devices=4), "heft")
    page, task = opened(comparison), comparison.rows[0].plan.tasks[7777]
    assert Path("opened.html").stat().st_size < 4e6
    assert page.locator("#chart *").count() < 200
    page.fill("#find", task.name)
    assert window(page)[0] < task.start < task.finish < window(page)[1] < task.finish + 3 * (task.finish - task.start)
    assert tooltip_at(page, comparison.problem.devices.index(task.device), 0.5)[0] == task.name


@pytest.mark.parametrize("cost", [np.zeros((0, 2)), np.zeros((2, 2))], ids=["no tasks", "no time"])
def test_a_plan_that_takes_no_time(opened, cost):
    page = opened(hs.compare(hs.Problem.from_arrays(cost, []), "heft"))
    assert page.text_content("#chart .heading") == "Predicted: 0"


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
    page.select_option("#scheduler", "fastest")
    assert page.inner_text("#note") == "This plan's 10 tasks are more than the page has room for."
    assert len(table(page, "#results")) == 3


def test_the_machine_that_was_assumed_is_stated(opened, hesched):
    Path("pair.dot").write_text("digraph { a [size=1]; b [size=2]; a -> b [size=1] }")
    assert hesched("compare pair.dot").status == 0
    assert "pair.dot names no machine. Assumed:" in opened("hesched-out/report.html").inner_text("main")


def test_a_plan_is_not_a_subject():
    with pytest.raises(hs.InputError, match=r"subject must be of type Comparison or .* PathLike, not Plan"):
        hs.write_report(hs.schedule(hs.load_problem(HEFT_PAPER), "heft"), "report.html")
