"""Every scheduler still makes the plans that it made in the first release, unless a fault of that release is named."""

import json
from pathlib import Path

import pytest

import hesched as hs
from tests.released.seeded import KINDS, SCHEDULERS, SEEDS, executor_of, kind_of, outcome, problem_of

RECORDED = json.loads((Path(__file__).parent / "plans.json").read_text())
SEARCHED = json.loads((Path(__file__).parent / "search.json").read_text())
"""By seed: the makespan of that release's ``search:steps=1000``, on the problems for which search has new moves."""

WEIGH_NO_TIMES = ("fastest", "he-onert", "manual", "random")
"""These place no task on a partial schedule, so they show that the simulator itself gives the same times."""
FAULTS = {
    "cross-core reads": "list schedulers left out what it costs to read another core's data",
    "exclusive links": "they booked no copy of an output, and the simulator ignored the order that they did book",
    "launches": "they took a task to last the longer of its launch and its cost, where the two are stages",
}


def fault_behind(seed, scheduler):
    if scheduler in WEIGH_NO_TIMES:
        return None
    if (seed, scheduler) == (166, "etf"):
        return "rounding, and not the scheduler's rule, broke a tie"
    name = scheduler.partition(":")[0]
    if name == "search" and str(seed) in SEARCHED:
        return "it fell short of the optimum"
    if executor_of(seed) in ("linear", "dataflow") and kind_of(seed) not in FAULTS:
        if name in ("lookahead", "search"):  # search starts from lookahead's plan where that is the best.
            return "the copies of lookahead's trials did not take up the executor's one thread"
        if kind_of(seed) == "shared links":
            return FAULTS["exclusive links"]
    return FAULTS.get(kind_of(seed))


@pytest.mark.parametrize("kind", KINDS)
def test_plans_are_as_they_were(kind):
    differing, compared = [], 0
    for seed in SEEDS[KINDS.index(kind) :: len(KINDS)]:
        problem = problem_of(seed)
        for scheduler, recorded in zip(SCHEDULERS, RECORDED[seed].split(), strict=True):
            if not fault_behind(seed, scheduler):
                compared += 1
                if outcome(problem, scheduler, executor_of(seed)) != recorded:
                    differing.append((seed, scheduler))
    assert (differing, compared >= 100) == ([], True)


def test_no_plan_of_search_is_longer_than_it_was():
    found = {seed: hs.schedule(problem_of(int(seed)), "search:steps=1000").makespan for seed in SEARCHED}
    assert {seed: now for seed, now in found.items() if now > SEARCHED[seed] * (1 + 1e-9)} == {}
