"""From an experiment's report to its cases, and that report in print and in the dark."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import hesched as hs
from hesched.experiment.analysis import sampling
from tests.reports.pages import plans_at, terms, unexplained
from tests.reports.reading import table
from tests.reports.test_experiment import written

SCHEDULERS = ["heft", "cpop", "met", "olb", *(f"random:seed={seed}" for seed in range(1, 13))]
LAYERED = {"generator": "layered", "tasks": 8, "devices": 3}


@pytest.fixture(scope="module")
def sixteen(tmp_path_factory):
    """Its page has room for the plans of the losses, and for no others."""
    folder = tmp_path_factory.mktemp("sixteen") / "out"
    config = {"workloads": [LAYERED | {"ccr": [0.1, 5], "count": 7}], "schedulers": SCHEDULERS}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "_ENOUGH_PLANS", 0)
        results = hs.run_experiment(config, folder, workers=1, progress=False)
    results["title"] = [
        f"layered on 3 devices, ccr={ccr:g}" + (f", instance {instance}" if instance else "")
        for ccr, instance in zip(results["ccr"], results["instance"], strict=True)
    ]
    return folder, results


@pytest.fixture
def page(opened, sixteen):
    return opened(sixteen[0] / "report.html")


@pytest.fixture
def makespans(sixteen):
    return sixteen[1].pivot(index="title", columns="scheduler", values="makespan")


def losses(page, section="main"):
    """With the scheduler in every row, and the plans that its link names."""
    rows, links = table(page, f"{section} .losses"), page.locator(f"{section} .losses a")
    addresses = links.evaluate_all("links => links.map(link => link.hash)")
    for above, row, address in zip([None, *rows], rows, addresses, strict=False):
        row.update(scheduler=row["scheduler"] or above["scheduler"], plans=plans_at(page, address))
    return rows


def drawing(plot):
    return base64.b64decode(plot.locator("img").get_attribute("src").partition(",")[2]).decode()


def test_each_of_sixteen_schedulers_has_its_worst_problems_and_a_link_to_both_plans(page, makespans):
    shown, behind = losses(page), makespans.div(makespans.min(axis=1), axis=0) - 1
    for scheduler in SCHEDULERS:
        own, worst = [row for row in shown if row["scheduler"] == scheduler], behind[scheduler].nlargest(3)
        assert [(row["problem"], row["behind"]) for row in own] == [
            (title, f"{share:+.1%}") for title, share in worst[worst > 1e-9].items()
        ]
        for row in own:
            assert makespans.loc[row["problem"], row["winner"]] == makespans.loc[row["problem"]].min()
            assert row["plans"] == (row["problem"], scheduler, row["winner"])
    assert len(shown) > 40


def test_a_loss_opens_its_chart_beside_the_winners(page):
    last = losses(page)[-1]
    page.locator(".losses a").last.click()
    page.wait_for_function("() => document.activeElement.id === 'chart'")
    chosen = [page.locator(f"#{name} option:checked").inner_text() for name in ("problem", "scheduler", "beside")]
    assert tuple(chosen) == last["plans"]


def test_a_mean_is_where_it_is_drawn_and_leads_to_its_cases_and_their_commands(page, sixteen, makespans, hesched):
    plot = page.locator(".plot").nth(1)
    plot.scroll_into_view_if_needed()
    image, box = drawing(plot), plot.bounding_box()
    scale = box["width"] / float(re.search(r'width="([\d.]+)pt"', image)[1])
    clipped = "".join(re.findall(r"<g clip-path.*?</g>", image, re.DOTALL))
    markers = [(float(y), float(x)) for x, y in re.findall(r'<use [^>]* x="(\S+)" y="(\S+)" style="fill', clipped)]
    y, x = min(markers[-2 * len(SCHEDULERS) :])  # The highest mean. The ends of the intervals are drawn first.
    page.mouse.click(box["x"] + scale * x, box["y"] + scale * y)

    ratios = makespans.div(makespans.min(axis=1), axis=0)
    means = np.log(ratios).groupby(ratios.index.str.extract(r"ccr=([\d.]+)")[0].to_numpy()).mean().stack()
    (ccr, scheduler), rows = means.idxmax(), table(page, "#cases")
    assert page.inner_text("#cases h2") == f"{scheduler}, ccr = {ccr}: a mean of {np.exp(means.max()):.4g} · 7 cases"
    worst_first = ratios[scheduler].filter(like=f"ccr={ccr}").sort_values(ascending=False)
    assert [(row["problem"], row["÷ the best"]) for row in rows] == [(x, f"{r:.3f}") for x, r in worst_first.items()]
    assert rows[-1]["open"].startswith(f"hesched case {sixteen[0]} ")
    plan = hesched(f"{rows[-1]['open'].removeprefix('hesched ')} --json").json
    assert (plan["scheduler"], f"{plan['makespan']:.6g}") == (scheduler, rows[-1]["makespan"])
    page.locator("#cases a").first.click()
    page.wait_for_function("() => document.activeElement.id === 'chart'")
    assert (plans_at(page, page.url), page.is_visible("#cases")) == ((rows[0]["problem"], scheduler), False)


def test_the_keyboard_leads_from_a_profile_to_a_chart_or_to_a_row(page, makespans):
    plot, (first, second, *_) = page.locator(".plot").first, (row["scheduler"] for row in table(page, ".ranking"))
    ratios = makespans.div(makespans.min(axis=1), axis=0)
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert {row["problem"] for row in table(page, "#cases")} == set(ratios.index[ratios[first] < 1 + 1e-9])
    for key in ("Escape", "ArrowDown", "End"):
        page.keyboard.press(key)
    worst = ratios[second].idxmax()
    assert page.locator(".readout").first.inner_text() == f"{second}, {ratios[second].max():.3f} × the best · {worst}"
    plot.press("Enter")
    assert plans_at(page, page.url) == (worst, second)
    page.wait_for_function("() => document.activeElement.id === 'chart'")


def test_all_of_sixteen_schedulers_fits_on_paper_in_seven_points_or_more(page):
    page.emulate_media(media="print", color_scheme="dark")
    page.set_viewport_size({"width": (width := int(180 / 25.4 * 96)), "height": 1000})  # A4, less its margins.
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    cells = page.locator("th:visible, td:visible, small:visible, figcaption, dd, .plot").evaluate_all(
        "all => all.map(x => [x.getBoundingClientRect().right, parseFloat(getComputedStyle(x).fontSize), "
        "x.scrollWidth - x.clientWidth])"
    )
    right, pixels, overflow = np.array(cells).T
    assert (right.max() <= width, pixels.min() * 0.75 >= 7, overflow.max()) == (True, True, 0)
    assert page.locator(".duels small").count() == 16 * 15
    for plot in page.locator(".plot").all():
        scale = 0.75 * plot.bounding_box()["width"] / float(re.search(r'width="([\d.]+)pt"', drawing(plot))[1])
        assert scale * min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", drawing(plot)))) >= 7


@pytest.mark.parametrize("forced", ["none", "active"])
def test_a_figure_is_light_on_dark_in_the_dark(page, forced):
    page.emulate_media(color_scheme="dark", forced_colors=forced)
    for part in (page.locator(".ranking"), page.locator(".plot").first):
        brightness = imread(io.BytesIO(part.screenshot()))[..., :3].mean(axis=2)
        assert (np.median(brightness) < 0.1, brightness.max() > 0.8) == (True, True)


def test_every_heading_and_scheduler_is_explained(page, hesched):
    assert unexplained(page) == []
    listed = {each["name"]: each["summary"] for each in hesched("schedulers --json").json}
    assert [terms(page)[name] for name in ("heft", "random")] == [listed["heft"], listed["random"]]
    assert {"geometric mean", "performance profile", "ccr"} <= terms(page).keys()


def test_under_noise_a_loss_opens_the_repeat_and_the_seed_that_are_furthest_behind(opened):
    schedulers = [{"name": "heft", "label": "Ours"}, {"name": "random", "seeds": 2}]
    config = {"workloads": [LAYERED], "schedulers": schedulers, "noise": 0.5, "repeats": 3}
    results = hs.run_experiment(config, "out", workers=1, progress=False)
    page = opened("out/report.html")
    ours, theirs = (results[results["scheduler"] == name] for name in ("Ours", "random"))
    worst = theirs.loc[(theirs["makespan"] - theirs["repeat"].map(ours.set_index("repeat")["makespan"])).idxmax()]
    (loss,) = losses(page)
    assert loss["behind"] == f"{theirs['makespan'].mean() / ours['makespan'].mean() - 1:+.1%}"
    title, label = f"{loss['problem']}, repeat {worst['repeat']}", f"random, seed {worst['scheduler_seed']:.0f}"
    assert loss["plans"] == (title, label, "Ours")
    assert terms(page)["Ours"].startswith("The scheduler heft. By upward rank")


def test_each_objective_has_its_own_losses_and_an_infinite_one_says_why(opened):
    problem = {"devices": ["a", "b"], "power": [{"busy": 2}, {"busy": 7}], "tasks": [{"name": "t", "cost": [3, 1]}]}
    Path("p.json").write_text(json.dumps(problem))
    slow, quick = "fastest:device=a", "fastest:device=b"
    config = {"workloads": ["p.json"], "schedulers": [slow, quick], "deadline": [2, 5]}
    hs.run_experiment(config | {"objective": ["energy", "tardiness"]}, "out", workers=1, progress=False)
    page = opened("out/report.html")
    shown = {
        name: {(x["scheduler"], x["its figure"], x["winner's figure"], x["behind"]) for x in losses(page, f"#{name}")}
        for name in ("energy", "tardiness")
    }
    assert shown == {
        "energy": {(slow, "too late", "7", "∞"), (quick, "7", "6", "+16.7%")},
        "tardiness": {(slow, "1", "0", "∞")},
    }
    assert unexplained(page) == []


def test_many_cases_are_listed_by_and_by_and_take_little_room(opened):
    rows = [(f"p{n}", name, 1 + n * slope, {"x": 1}) for n in range(500) for name, slope in [("a", 0), ("b", 1e-3)]]
    page = opened(
        written([*rows, ("p500", "a", 1, {"x": 1}), ("p500", "b", None, {"x": 1, "status": "boom"})], swept=["x"])
    )
    assert Path("opened.html").stat().st_size < 400_000
    page.locator(".plot").nth(1).press("ArrowDown")
    page.keyboard.press("Enter")
    page.click("#more-cases")
    failed, worst, *rest = table(page, "#cases")
    assert (failed["status"], failed["÷ the best"], failed["open"]) == ("boom", "∞", "It has no plan.")
    assert (worst["makespan"], worst["open"], len(rest)) == ("1.499", "hesched case out c999", 98)
