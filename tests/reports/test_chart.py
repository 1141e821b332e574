"""Getting about in the Gantt chart, and how it looks."""

from pathlib import Path

import pytest

import hesched as hs
from hesched.profiling.problems import unmeasured_problem
from hesched.reports.schedules import Schedule, Schedules
from tests.reports.reading import point, press, selected, shapes, tooltip_at, window
from tests.support.models import inception_block, saved
from tests.support.problems import HEFT_PAPER

_CONTRAST = """(shape, property) => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colour) => {
    context.fillStyle = colour;
    context.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data].map((value) => (value / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const paper = getComputedStyle(document.body).backgroundColor;
  const ratio = luminance(getComputedStyle(shape)[property]) / luminance(paper);
  return Math.max(ratio, 1 / ratio);
}"""


def shown(page):
    """What the selectors name, and the headings of what is drawn."""
    return (
        page.input_value("#scheduler"),
        page.input_value("#beside"),
        page.locator("#chart .heading").all_text_contents(),
    )


def is_in_window(page, selector):
    box = page.locator(selector).bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]


def test_the_wheel_scrolls_the_page_and_with_ctrl_zooms_about_the_pointer(paper):
    paper.set_viewport_size({"width": 1200, "height": 500})
    paper.mouse.move(*point(paper, 2, 0.25))
    paper.keyboard.down("Control")
    paper.mouse.wheel(0, -100)
    paper.keyboard.up("Control")
    paper.wait_for_selector("#chart.zoomed")
    assert window(paper) == pytest.approx((7.5, 57.5), abs=0.1)
    assert tooltip_at(paper, 2, 0.25)[0] == "T3"
    paper.mouse.down()
    paper.mouse.move(*point(paper, 2, 0.05))
    paper.mouse.up()
    zoomed = window(paper)
    assert (zoomed, selected(paper)) == (pytest.approx((17.5, 67.5), abs=0.2), ())

    scrolled = paper.evaluate_handle("[new Promise(done => addEventListener('wheel', event => done(event)))]")
    paper.mouse.wheel(0, -60)
    assert scrolled.evaluate("async ([event]) => (await event).defaultPrevented") is False
    assert window(paper) == zoomed


def test_dragging_over_a_span_buttons_and_keys_zoom(paper):
    paper.mouse.move(*point(paper, 0, 0.75))
    paper.mouse.down()
    paper.mouse.move(*point(paper, 0, 0.25))
    paper.mouse.up()
    assert window(paper) == pytest.approx((20, 60), abs=0.1)
    for button, expected in [("#reset", (0, 80)), ("#zoom-out", (0, 80)), ("#zoom-in", (15, 65))]:
        paper.click(button)
        assert window(paper) == expected
    for key, expected in [
        ("Shift+ArrowRight", (25, 75)),
        ("Shift+ArrowRight", (30, 80)),
        ("0", (0, 80)),
        ("+", (15, 65)),
    ]:
        paper.press("#chart", key)
        assert window(paper) == expected


def test_a_zoomed_span_stays_even_beyond_the_end_of_the_next_plan(paper):
    paper.select_option("#scheduler", "fastest")
    assert window(paper) == (0, 127)
    press(paper, "+", *["Shift+ArrowRight"] * 2)
    zoomed = window(paper)
    assert zoomed[1] == 127
    for selector, choice in [("#scheduler", "heft"), ("#beside", "cpop"), ("#scheduler", "fastest")]:
        paper.select_option(selector, choice)
        assert window(paper) == zoomed
    paper.fill("#find", "T10")
    paper.select_option("#scheduler", "heft")
    assert selected(paper)[0] == "T10"


def test_the_keys_reach_every_task_transfer_and_gap(paper):
    plan = hs.schedule(hs.load_problem(HEFT_PAPER), "heft")
    paper.focus("#chart")
    paper.evaluate("""() => {
      window.reached = new Set();
      addEventListener("keydown", () => reached.add(document.querySelector("#why .facts")?.innerText));
    }""")
    for key in ["ArrowDown", "Home", *["ArrowRight"] * 6] * 7:
        paper.keyboard.press(key)
    reached = [facts.split("\n")[0] for facts in paper.evaluate("[...reached]")]
    assert sorted(name for name in reached if "idle" not in name) == sorted(
        x.name for x in (*plan.tasks, *plan.transfers)
    )
    assert [reached.count(f"{device} is idle") for device in plan.devices] == [3, 3, 1]


def test_transfers_that_overlap_have_a_bar_each(opened):
    cost, edges = [[1, None]] + [[None, 1]] * 9, [(0, reader, 20 + reader) for reader in range(1, 10)]
    page = opened(hs.compare(hs.Problem.from_arrays(cost, edges), "heft"))
    assert shapes(page, ".transfers") == 9
    box, names = page.locator("#chart .transfers").bounding_box(), set()
    for tier in range(9):
        page.mouse.click(box["x"] + 50, box["y"] + (tier + 0.4) * box["height"] / 8.75)
        names.add(selected(page)[0])
    assert names == {f"t0 -> t{reader}" for reader in range(1, 10)}


def test_labels_say_what_an_op_is_and_find_goes_through_a_type(opened):
    model = inception_block()
    for number, node in enumerate(model.graph.node):
        node.name = node.name if node.name == "stem" else f"n{number}"
    problem = unmeasured_problem(hs.load_graph(saved(model, "numbered.onnx")), hs.load_platform("auto"))
    comparison = hs.compare(problem, "fastest")
    page, plan = opened(comparison), comparison.rows[0].plan
    convolutions = [slot for slot in plan.in_start_order() if slot.type == "Conv"]

    on_page = page.locator("#chart .name").all_text_contents()
    in_figure = [text.get_text() for text in hs.gantt(plan, problem=problem, path="a.svg").axes[0].texts]
    for labels in (on_page, in_figure):
        assert {"stem", "Conv 1\N{MULTIPLICATION SIGN}1", "Conv 3\N{MULTIPLICATION SIGN}3"} <= set(labels)
        assert not {slot.name for slot in plan.tasks}.intersection(labels) - {"stem"}

    page.fill("#find", "conv")
    for number, slot in [*enumerate(convolutions, 1), (1, convolutions[0])]:
        assert page.inner_text("#match-count") == f"{number} of {len(convolutions)}"
        assert (slot.name in selected(page)[0], shapes(page, ".selected")) == (True, 1)
        page.press("#find", "Enter")
    page.click("#previous-match")
    page.click("#previous-match")
    assert convolutions[-1].name in selected(page)[0]
    page.fill("#find", "conv 1x1")
    assert selected(page)[0].startswith("Conv 1\N{MULTIPLICATION SIGN}1 (n")
    page.fill("#find", "nothing")
    assert page.inner_text("#match-count") == "0 found"


def test_the_selectors_and_the_chart_agree_on_the_way_back(paper):
    paper.select_option("#scheduler", "fastest")
    paper.select_option("#beside", "cpop")
    paper.uncheck("#transfers")
    assert paper.url.endswith("#problem=0&scheduler=2&beside=1")
    paper.goto("about:blank")
    paper.go_back()
    assert shown(paper) == ("fastest", "cpop", ["fastest, predicted: 127", "cpop, predicted: 86"])
    assert paper.is_checked("#transfers") == bool(shapes(paper, ".transfers"))


def test_a_link_shows_its_plans_every_time_and_other_links_do_not(opened, paper_report):
    problem, schedules = hs.load_problem(HEFT_PAPER), Schedules()
    schedules.add("paper", problem, [Schedule(x, hs.schedule(problem, x)) for x in ("heft", "cpop")])
    address, both = schedules.address("paper", "cpop", "heft"), ["cpop, predicted: 86", "heft, predicted: 80"]
    page = opened(paper_report, "#problem=7&scheduler=x&beside=0")
    assert shown(page) == ("heft", "", ["Predicted: 80"])
    page.set_viewport_size({"width": 1200, "height": 300})
    page.locator("h1").evaluate(
        "(title, links) => links.forEach(href => title.append(Object.assign(document.createElement('a'), "
        "{href, text: href, className: 'added'})))",
        [address, "#results"],
    )
    for _ in range(2):
        page.locator(".added").first.click()
        page.wait_for_selector("#chart:focus:not(.zoomed)")
        page.wait_for_selector("#differences")
        assert (shown(page), is_in_window(page, "#scheduler")) == (("cpop", "heft", both), True)
        press(page, "+")
    page.locator(".added").last.click()
    assert (shown(page)[2], window(page)[0] > 0) == (both, True)

    page.goto("about:blank")
    page = opened(paper_report, address)
    assert (shown(page)[2], is_in_window(page, "#scheduler")) == (both, True)


@pytest.mark.parametrize(("scheme", "forced"), [("light", "none"), ("dark", "none"), ("dark", "active")])
def test_every_line_and_word_stands_out_from_the_page(paper, scheme, forced):
    paper.emulate_media(color_scheme=scheme, forced_colors=forced)
    paper.select_option("#beside", "cpop")
    press(paper, "b", "b", "b")
    least = {"fill": {".heading": 7, ".device": 7, ".tick": 4.5, ".transfers": 3, ".tasks": 3}}
    least["stroke"] = dict.fromkeys([".critical", ".moved", ".selected", ".inputs", ".consumers", ".cause"], 3)
    for name, shapes_least in least.items():
        for selector, contrast in shapes_least.items():
            assert paper.locator(f"#chart {selector}").first.evaluate(_CONTRAST, name) >= contrast, selector


def test_the_chart_is_drawn_anew_for_the_width_of_paper(paper):
    paper.evaluate("addEventListener('beforeprint', () => { window.printed = chart.viewBox.baseVal.width; })")
    on_screen = paper.get_attribute("#chart", "viewBox")
    paper.pdf(format="A4")
    points_a_unit = 180 / 25.4 * 72 / paper.evaluate("printed")
    assert 11 * points_a_unit > 8  # The smallest type has 11 units.
    assert paper.get_attribute("#chart", "viewBox") == on_screen


@pytest.mark.slow
def test_twenty_thousand_tasks_need_few_shapes_whatever_is_done(opened):
    problem = hs.generate("layered", tasks=20_000, devices=4, out_degree=1)
    comparison = hs.compare(problem, "heft")
    page, plan = opened(comparison), comparison.rows[0].plan
    bars = sum(len(row.plan.tasks) + len(row.plan.transfers) for row in comparison.rows)
    assert Path("opened.html").stat().st_size < 90 * bars
    task = plan.tasks[17_777]

    def is_light():
        return page.locator(".gantt *").count() < 400 and shapes(page, "path") < 15_000

    assert is_light()
    page.select_option("#beside", "fastest")
    page.fill("#find", "t1")
    assert (page.inner_text("#match-count").endswith(" of 11,111"), is_light()) == (True, True)
    page.fill("#find", task.name)
    assert window(page)[0] < task.start < task.finish < window(page)[1] < task.finish + 3 * (task.finish - task.start)
    assert tooltip_at(page, problem.devices.index(task.device), 0.5)[0] == task.name
    assert press(page, "b")[0] == hs.explain(problem, plan, task.name).wait.on.name
    press(page, "0")
    assert is_light()
    page.set_viewport_size({"width": 1200, "height": 400})
    press(page, *["ArrowDown"] * 8)
    assert is_in_window(page, "#chart .selected")
    assert is_in_window(page, "#why .wait")
