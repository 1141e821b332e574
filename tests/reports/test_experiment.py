import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from scipy.stats import gmean

import hesched as hs
from hesched.experiment.execution import networks
from hesched.experiment.results import About, write_results
from hesched.pipeline import validation
from hesched.pipeline.comparison import Row
from tests.reports.pages import plans_at, seconds, unexplained
from tests.reports.reading import HOSTILE, table, tooltip_at, window
from tests.support.problems import HEFT_PAPER


def written(rows, **about):
    """A folder with results and no plans. A row is a problem, a scheduler, a makespan and any further cells."""
    common = {"workload": "w", "instance": 0, "platform": "p", "status": "ok", "lower_bound": 1.0}
    cases = [
        common | {"case": f"c{n}", "problem": problem, "scheduler": name, "makespan": makespan} | dict(*more)
        for n, (problem, name, makespan, *more) in enumerate(rows)
    ]
    write_results(Path("out"), About(**about), cases)
    return "out"


def captions_of_charts(page):
    """Of those that the browser could decode."""
    return page.locator("img").evaluate_all("images => images.filter(each => each.naturalWidth).map(each => each.alt)")


def test_a_sweep_is_ranked_charted_and_sampled(opened):
    Path("study.toml").write_text(
        config := 'workloads = [{generator = "layered", tasks = 20, devices = 3, ccr = [0.1, 5], count = 10}]\n'
        'schedulers = ["random", "heft"]'
    )
    results = hs.run_experiment("study.toml", "out", workers=1, progress=False)
    page = opened("out/report.html")

    makespans = results.pivot(index="problem", columns="scheduler", values="makespan")
    means = gmean(makespans.div(makespans.min(axis=1), axis=0))
    assert [(row["scheduler"], row["÷ the best"].split(" [")[0]) for row in table(page, ".ranking")] == [
        ("heft", f"{means[0]:.3f}"),
        ("random", f"{means[1]:.3f}"),
    ]
    assert captions_of_charts(page) == ["Performance profile: higher is better.", "By ccr: lower is better."]
    assert page.inner_text("header .quiet").startswith("40 cases: 2 schedulers on 20 problems.")
    assert page.inner_text("#provenance pre") == config
    assert results.attrs["hardware"] in page.inner_text("#provenance")
    assert f"hesched {hs.__version__}" in page.inner_text("#provenance")

    titles = page.locator("#problem option").all_text_contents()
    assert (12 <= len(titles) <= 12 + 2 * 3, titles[-1].endswith("ccr=5, instance 9")) == (True, True)
    page.select_option("#scheduler", "random")
    page.select_option("#problem", index=len(titles) - 1)
    last = results.query("ccr == 5 and instance == 9 and scheduler == 'random'")
    assert window(page) == (0, pytest.approx(last["makespan"].item(), rel=1e-5))


@pytest.mark.slow
def test_executed_cases_show_measured_times_intervals_and_doubts_and_say_emulated(opened, hesched, monkeypatch):
    def in_a_gale(*arguments, executed=networks.executed):
        return [run._replace(doubts=f"{run.doubts}\nGales blew") for run in executed(*arguments)]

    monkeypatch.setattr(networks, "executed", in_a_gale)
    monkeypatch.setattr(validation, "_DRIFTED", -1)
    shutil.copy(HEFT_PAPER, "paper.json")
    config = {"workloads": ["block.onnx", "paper.json"], "platforms": ["emulated"], "schedulers": ["heft", "fastest"]}
    config |= {"execute": True, "repeats": 1, "db": "times.db"}
    Path("config.json").write_text(json.dumps(config))
    said, results = hesched("experiment config.json --out out --workers 1").out, hs.load_results("out")
    page = opened("out/report.html")

    doubts = page.locator("#doubts li").all_inner_texts()
    assert doubts == [line for line in said.splitlines() if "executed cases: " in line]
    assert "In 2 of 2 executed cases: gales blew" in doubts
    for row, case in zip(table(page, "#predictions"), results["case"], strict=False):
        problem, plan, _ = hs.load_case("out", case)
        low = hs.Comparison(problem, (Row(plan),)).to_dicts()[0]["predicted_low_s"]
        assert seconds(row["predicted interval"].split(" to ")[0]) == pytest.approx(low, rel=1e-2)
    assert unexplained(page) == []
    assert page.locator("h2").all_inner_texts()[:3] == [
        "Ranking by predicted makespan partly emulated",
        "Ranking by measured time emulated",
        "Predicted against measured emulated",
    ]
    assert "Each point is an executed plan." in captions_of_charts(page)
    shown = [seconds(row["measured"]) for row in table(page, "#predictions")]
    assert shown == pytest.approx(results["measured_s"].dropna().tolist(), rel=1e-2)
    assert page.locator("#chart .heading").count() == 2
    page.select_option("#problem", index=1)
    page.select_option("#scheduler", "heft")
    assert tooltip_at(page, 2, 20 / 80) == ["T3", "P3", "Predicted: 19, from 9 to 28"]

    page.locator("#predictions .plot").press("Home")
    name = page.inner_text("#predictions .readout").split(",")[0]
    page.keyboard.press("Enter")
    assert plans_at(page, page.url)[:2] == ("block.onnx on emulated [emulated]", name)

    page = opened("out")
    assert (page.locator("#doubts li").all_inner_texts(), page.locator("#earlier").count()) == (doubts, 0)
    with closing(sqlite3.connect("out/cases.db", isolation_level=None)) as connection:
        connection.execute("UPDATE runs SET doubts = NULL")
    page = opened("out")
    assert "is not known for 2 runs" in page.inner_text("#earlier")
    assert all("than profiled" in doubt for doubt in page.locator("#doubts li").all_inner_texts() or [""])


def test_each_pair_is_shown_from_both_sides(opened):
    rows = [
        (f"p{n}", name, time) for n in range(8) for name, time in [("slow", 3 + n * (n > 0) - (n == 0)), ("quick", 2)]
    ]
    page = opened(written(rows))
    # Seven wins out of seven have p = 2 / 2**7.
    assert table(page, ".duels") == [
        {"scheduler": "quick", "quick": "", "slow": "7 / 1 / 0\np = 0.016"},
        {"scheduler": "slow", "quick": "0 / 1 / 7\np = 0.016", "slow": ""},
    ]
    assert page.inner_text(".duels .better").startswith("7 /")
    assert "Some plans could not be loaded" in page.inner_text("main")


@pytest.mark.parametrize(("executed", "first"), [(5, "makespan"), (6, "measured_s")])
def test_the_ranking_over_more_problems_leads_and_one_over_too_few_has_no_p(opened, executed, first):
    rows = [
        (f"p{n}", name, time, {"predicted_s": time, "measured_s": time, "valid": True} if n < executed else {})
        for n in range(6)
        for name, time in [("slow", 3.0 + n), ("quick", 2.0)]
    ]
    page = opened(written(rows))
    assert page.locator("main > section").first.get_attribute("id") == first
    assert "p = 0.031" in page.inner_text("#makespan")
    measured = page.inner_text("#measured_s")
    assert ("Too few problems" in measured, "p =" in measured) == (executed < 6, executed >= 6)


def test_invalid_plans_come_first_and_failures_have_their_reasons(opened):
    ran = {"predicted_s": 1.0, "measured_s": 2.0, "valid": True}
    rows = [
        ("p0", "wrong", 1.0, ran | {"valid": False, "status": "invalid: op 'x' diverges"}),
        ("p0", "right", 2.0, ran),
    ]
    rows += [(f"p{n}", "late", None, {"status": "timeout"}) for n in range(3)]
    page = opened(written(rows, name="mixed"))
    assert page.locator("main > *").first.inner_text().startswith("1 plan is INVALID")
    assert [(row["scheduler"], row["reason"], row["cases"]) for row in table(page, "#failures")] == [
        ("wrong", "invalid: op 'x' diverges", "1"),
        ("late", "timeout", "3"),
    ]
    assert [row["÷ the best"] for row in table(page, "#makespan .ranking")] == ["1.000", "∞", "∞"]


@pytest.mark.parametrize(
    ("rows", "said", "charts"),
    [
        ([("p", "a", None, {"status": "boom"}), ("p", "b", None, {"status": "boom"})], "2 of 2 cases failed", 0),
        ([("p", "a", 2.0, {"x": 1}), ("q", "a", 8.0, {"x": 2})], "4.000 [", 1),
        ([("p", "a", 2.0, {"x": 1}), ("p", "b", 3.0, {"x": 1})], "1 problem, which is too few for intervals", 2),
        ([("p", "a", 2.0), ("q", "b", 3.0)], "Left out: 2 problems", 0),
        ([], "0 cases", 0),
    ],
    ids=["all failed", "one scheduler", "one problem", "nothing in common", "no cases"],
)
def test_experiments_with_little_to_compare(opened, rows, said, charts):
    page = opened(written(rows, swept=["x"]))
    assert said in page.inner_text("body")
    assert "nan" not in page.inner_text("main").split()
    assert len(captions_of_charts(page)) == charts


def test_a_stopped_sweep_says_so(opened):
    with pytest.warns(hs.HeschedWarning, match="stopped"):
        page = opened(written([("p", "a", 2.0)], unfinished=7))
    assert "unfinished: it lacks 7 cases" in page.inner_text("main")


def test_names_stay_text(opened):
    everywhere = " ".join(HOSTILE)
    rows = [("p", name, 1.0 + n, {everywhere: everywhere}) for n, name in enumerate(HOSTILE)]
    rows.append(("p", "last", None, {"status": everywhere, "workload": everywhere, everywhere: everywhere}))
    page = opened(
        written(rows, name=everywhere, config=json.dumps(HOSTILE), swept=[everywhere], text_columns=[everywhere])
    )
    assert [row["scheduler"] for row in table(page, ".ranking")] == [*HOSTILE, "last"]
    assert page.inner_text("h1") == table(page, "#failures")[0]["reason"] == everywhere
    assert json.loads(page.inner_text("pre")) == HOSTILE
    assert (page.locator("script").count(), page.locator("img").count()) == (1, len(captions_of_charts(page)))
    page.locator(".plot").first.press("End")
    page.keyboard.press("Enter")
    (case,) = table(page, "#cases")
    assert (case["scheduler"], everywhere in case["problem"]) == (HOSTILE[0], True)
    page.keyboard.press("Escape")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
