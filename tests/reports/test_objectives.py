"""What a comparison's page and ``explain`` say of a plan that is not judged by its makespan."""

import json
from pathlib import Path

import hesched as hs

PROBLEM = {"devices": ["a", "b"], "power": [{"busy": 2}, {"busy": 7}], "tasks": [{"name": "t", "cost": [3, 1]}]}


def test_a_page_says_once_that_energy_is_modelled_and_nothing_of_speed_ups(hesched):
    Path("p.json").write_text(json.dumps(PROBLEM))
    hesched("compare p.json -s heft,met --objective energy --out out")
    page = Path("out/report.html").read_text()
    assert (page.count("Energy is modelled"), "speed-up" in page) == (1, False)


def test_explain_gives_the_objectives_figure(hesched):
    Path("p.json").write_text(json.dumps(PROBLEM))
    hesched("schedule p.json -s heft --objective energy --out out")
    assert "a modelled energy of 7 " in hesched("explain out/plan.json").out


def test_a_comparison_by_makespan_gives_each_plans_energy(hesched):
    Path("p.json").write_text(json.dumps(PROBLEM))
    lines = [line.split() for line in hesched("compare p.json -s heft,fastest:device=a").out.splitlines()]
    assert ["scheduler", "predicted", "speed-up", "energy", "valid"] in lines
    assert ["heft", "1", "1.00x", "7", "yes"] in lines
    assert ["fastest:device=a", "3", "0.33x", "6", "yes"] in lines


def test_a_ranking_in_which_every_plan_is_late_has_no_mean():
    Path("p.json").write_text(json.dumps(PROBLEM))
    config = {"workloads": ["p.json"], "schedulers": ["heft"], "objective": "energy", "deadline": 0.5}
    hs.run_experiment(config, "out", workers=1, progress=False)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "No problem is left to take a mean over." in page
    assert "has the mean, unless its problem is left out." in page
