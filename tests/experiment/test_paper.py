"""One sweep with a user's metrics, tags, and a scheduler that is repeated over seeds under noise."""

from pathlib import Path

import numpy as np
import pytest

import hesched as hs

METRICS = """
def used(problem, plan):
    return len({slot.device for slot in plan.tasks})

def work(problem, plan):
    return problem.cost.sum()

def fussy(problem, plan):
    return 1 / (len(problem.tasks) - 6)
"""


def test_metrics_tags_and_seeds_reach_the_tables():
    Path("mine.py").write_text(METRICS)
    config = {
        "workloads": [
            {"generator": "tree", "tasks": 6, "count": 2, "tags": {"family": "007"}},
            {"generator": "layered", "tasks": 9, "tags": {"family": "layers"}},
        ],
        "schedulers": ["heft", {"name": "random", "seeds": 3}],
        "metrics": ["mine.py::used", "mine.py::work", "mine.py::fussy"],
        "noise": 0.2,
        "repeats": 2,
    }
    with pytest.warns(hs.HeschedWarning, match="fussy has no value in some cases: it raised ZeroDivisionError"):
        results = hs.run_experiment(config, "out", workers=1, progress=False)
    assert (len(results), set(results["status"])) == (3 * 4 * 2, {"ok"})
    assert results.attrs["schedulers"] == ["heft", "random"]
    assert results["fussy"].fillna(0).tolist() == [0] * 16 + [1 / 3] * 8
    for row in results.itertuples():
        problem, plan, _ = hs.load_case("out", row)
        assert (row.used, row.work) == (len({slot.device for slot in plan.tasks}), problem.cost.sum())
        if row.scheduler == "random":
            alone = hs.schedule(problem, "random", seed=int(row.scheduler_seed))
            assert {x.name: x.device for x in plan.tasks} == {x.name: x.device for x in alone.tasks}

    means = results.pivot_table("makespan", "problem", "scheduler")
    expected = np.exp(np.log(means.div(means.min(axis=1), axis=0)).mean())
    assert hs.ratios(results).set_index("scheduler")["to_best"].to_dict() == pytest.approx(expected.to_dict())
    assert hs.pairwise(results)[["wins", "ties", "losses"]].to_numpy().sum() == 3
    by_family = hs.ratios(results, "used", by="family")
    assert by_family[["family", "problems"]].to_numpy().tolist() == [["007", 2]] * 2 + [["layers", 1]] * 2
    assert "Repeated over seeds" in Path("out/report.html").read_text()
    assert hs.run_experiment(config, "out", workers=1, progress=False).equals(results)
