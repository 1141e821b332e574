"""Experiments under each objective, on a problem whose figures can be worked out by hand."""

import json
import math
from pathlib import Path

import pandas as pd
import pytest

import hesched as hs

# All on big takes 3 and draws 24 + 3. All on little takes 9 and draws 9 + 9. Only b on little: 5, and 19 + 5.
CHAIN = {
    "devices": ["little", "big"],
    "power": [{"busy": 1, "idle": 1}, {"busy": 8, "idle": 1}],
    "tasks": [{"name": "a", "cost": [6, 2]}, {"name": "b", "cost": [3, 1]}],
    "edges": [{"source": "a", "target": "b", "size": 0}],
}
BIG, LITTLE = "fastest:device=big", "fastest:device=little"
CHOOSY = """
import hesched as hs

@hs.scheduler("choosy")
def choosy(problem, board, objective="none", deadline=0.0):
    raise ValueError(f"got {objective} and {deadline}")
"""


def run(out="out", **config):
    Path("chain.json").write_text(json.dumps(CHAIN))
    config = {"workloads": ["chain.json"], "schedulers": [BIG, LITTLE]} | config
    return hs.run_experiment(config, out, workers=1, progress=False)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    (folder / "chain.json").write_text(json.dumps(CHAIN))
    config = {"workloads": [folder / "chain.json"], "schedulers": [BIG, LITTLE, "search"], "deadline": [2, 5, 9]}
    objectives = ["makespan", "throughput", "tardiness", "energy"]
    return folder, hs.run_experiment(config, folder, workers=1, progress=False, objective=objectives)


def test_rows_carry_the_figures(swept):
    rows = swept[1][swept[1]["scheduler"] == LITTLE]
    assert rows["objective"].tolist() == ["makespan", "throughput", *["tardiness"] * 3, *["energy"] * 3]
    assert rows[["makespan", "period", "throughput", "energy"]].drop_duplicates().to_numpy().tolist() == [
        [9, 9, 1 / 9, 18]
    ]
    assert rows["tardiness"].dropna().tolist() == [7, 4, 0]
    assert rows["misses_deadline"].dropna().tolist() == [True, True, False]


def test_search_fails_where_it_cannot_meet_the_deadline(swept):
    rows = swept[1].query("scheduler == 'search' and objective == 'energy'")
    assert [status[:6] for status in rows["status"]] == ["failed", "ok", "ok"]
    assert rows["energy"].tolist()[1:] == [24, 18]


def test_a_case_is_loaded_with_its_objective(swept):
    folder, results = swept
    for row in results[results["status"] == "ok"].itertuples():
        problem, plan, _ = hs.load_case(folder, row)
        assert (problem.objective.name, plan.objective, plan.lower_bound) == (row.objective,) * 2 + (row.lower_bound,)
        assert plan.deadline == (None if math.isnan(row.deadline) else row.deadline)


def test_a_plan_that_misses_its_deadline_does_not_win_on_energy(swept):
    results = swept[1].query("objective == 'energy' and scheduler != 'search'")
    table = hs.ratios(results, by="deadline").set_index(["deadline", "scheduler"])["to_best"]
    assert table[5].to_dict() == {BIG: 1, LITTLE: math.inf}
    assert table[9].to_dict() == pytest.approx({LITTLE: 1, BIG: 27 / 18})
    by_makespan = hs.ratios(results, "makespan")
    assert by_makespan["to_best"].tolist() == pytest.approx([1, 3])
    assert by_makespan["to_bound"].isna().all()


def test_throughput_ranks_as_the_period_does_and_only_they_have_its_bound(swept):
    results = swept[1].query("objective == 'throughput'")
    pd.testing.assert_frame_equal(hs.ratios(results, "throughput"), hs.ratios(results, "period"))
    pd.testing.assert_frame_equal(hs.ratios(results), hs.ratios(results, "period"))
    assert hs.ratios(results)["to_bound"].min() >= 1
    assert hs.ratios(results, "energy")["to_bound"].isna().all()


def test_each_of_several_objectives_is_ranked_by_its_own_figure(swept):
    results = swept[1].query("scheduler != 'search' and deadline != 2 and deadline != 5")
    table = hs.ratios(results, by="objective").query("scheduler == @LITTLE")
    assert table["to_best"].tolist() == pytest.approx([3, 3, 1, 1])
    assert hs.plot_sweep(results, "objective").axes[0].get_ylabel() == "objective's figure ÷ the best"


def test_lateness_beside_a_zero_is_infinite_but_better_than_failing_and_rounding_is_none():
    tardiness = {"broken": [None, 1], "late": [2, 9], "punctual": [0, 3], "rounded": [1e-15, 3]}
    rows = [
        (problem, name, "failed" if value is None else "ok", value, 10, "tardiness")
        for name, values in tardiness.items()
        for problem, value in enumerate(values)
    ]
    table = hs.ratios(
        pd.DataFrame(rows, columns=["problem", "scheduler", "status", "tardiness", "makespan", "objective"])
    )
    assert table["scheduler"].tolist() == ["punctual", "rounded", "late", "broken"]
    assert table["to_best"].tolist() == pytest.approx([3**0.5, 3**0.5, math.inf, math.inf])


def test_the_report_has_a_ranking_for_each_objective(swept):
    page = (swept[0] / "report.html").read_text()
    for heading in ("predicted makespan", "predicted period", "predicted tardiness", "modelled energy"):
        assert f"Ranking by {heading}" in page
    assert "counts as failed here, and 3 did" in page
    assert "This plan has a modelled energy of 18 and a makespan of 9. It misses its deadline." in page


@pytest.mark.slow
def test_flags_replace_the_configs_and_the_makespans_cases_are_reused(hesched):
    Path("chain.json").write_text(json.dumps(CHAIN))
    Path("c.json").write_text(json.dumps({"workloads": ["chain.json"], "schedulers": [BIG, LITTLE]}))
    hesched("experiment c.json --workers 1")
    said = hesched("experiment c.json --workers 1 --objective makespan,energy,tardiness --deadline 5").out
    for text in ("reused 2", "makespan ÷ best", "energy ÷ best", "missed deadline", "is modelled", "on time"):
        assert text in said


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"objective": "enrgy"}, "unknown objective"),
        ({"objective": []}, "empty list"),
        ({"objective": 3}, "objective"),
        ({"deadline": 3}, "goes with energy or tardiness"),
        ({"objective": "energy", "deadline": [1, -1]}, "not negative"),
        ({"objective": "energy", "deadline": True}, "deadline"),
        ({"objective": "tardiness"}, r"workloads\[0\]: chain.json .* needs a task with a deadline"),
        ({"objective": "energy", "workloads": [{"generator": "layered", "tasks": 5}]}, "layered .* with a power"),
        ({"objective": "energy", "workloads": ["block.onnx"]}, "block.onnx on auto.* with a power"),
    ],
)
def test_a_bad_aim_is_refused_before_anything_runs(hesched, config, cause):
    with pytest.raises(hs.InputError, match=cause):
        run(**config)
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_users_scheduler_receives_the_configs_aim_unless_it_has_its_own():
    Path("mine.py").write_text(CHOOSY)
    schedulers = ["mine.py::choosy", "mine.py::choosy:objective=fun"]
    results = run(schedulers=schedulers, objective=["makespan", "energy"], deadline=4)
    assert results["scheduler"].tolist() == ["choosy", "choosy:objective=fun"] * 2
    for status, got in zip(
        results["status"], ["makespan and 0", "fun and 0", "energy and 4", "fun and 4"], strict=True
    ):
        assert f"got {got}" in status
    assert "got none" in run(schedulers=schedulers)["status"][0]


@pytest.mark.slow
def test_a_swept_option_keeps_its_column_and_is_no_objective():
    Path("mine.py").write_text(CHOOSY)
    results = run(schedulers=[BIG, LITTLE, {"name": "mine.py::choosy", "objective": ["energy"], "deadline": [1, 2]}])
    assert results[["objective", "deadline"]].dropna().to_numpy().tolist() == [["energy", 1], ["energy", 2]]
    assert hs.ratios(results.assign(objective="energy"))["scheduler"][0] == BIG


def test_a_scripts_problem_keeps_its_objective():
    results = run(workloads=[hs.Problem.from_document(CHAIN).aiming_at("energy", 9)])
    assert (hs.ratios(results)["scheduler"][0], hs.load_case("out", results.iloc[0]).plan.deadline) == (LITTLE, 9)
