"""Whole numbers tie exactly, and the same numbers in another unit only nearly. A plan must not tell the difference."""

import sys

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.scheduler import known_schedulers
from tests.support.problems import HEFT_PAPER

PEFT_PAPER = HEFT_PAPER.with_name("peft-paper.json")
OWN_ARITHMETIC = ("exact", "he-onert", "search")
BEST_OF_SEVERAL = ("duplex", "fastest", "wba")
"""Of plans that are equally short on paper, these keep the one whose sum was rounded down."""
HEURISTICS = [
    *(
        name + ":generations=5,population=8" * (name == "genetic")
        for name, kind in sorted(known_schedulers().items())
        if kind.__module__.startswith("hesched.")
    ),
    "minmin:waves=true",
    "maxmin:waves=true",
    "list:priority=downward,choice=earliest-start",
    "list:priority=longest,choice=first-free",
]
each_heuristic = pytest.mark.parametrize("scheduler", [name for name in HEURISTICS if name not in OWN_ARITHMETIC])


def in_unit(cost, edges, unit):
    return hs.Problem.from_arrays(cost / unit, [(source, target, size / unit) for source, target, size in edges])


def paper(path):
    graph = hs.to_networkx(hs.load_problem(path))
    index = {name: number for number, name in enumerate(graph)}
    cost = np.array([graph.nodes[name]["cost"] for name in graph])
    return cost, [(index[source], index[target], size) for source, target, size in graph.edges(data="size")]


def small_numbers(seed):
    random = np.random.default_rng(seed)
    edges = [(a, b, random.integers(7)) for b in range(16) for a in range(b) if random.random() < 0.15]
    return random.integers(1, 8, (16, 3)), edges


def lanes(plan):
    return {device: [slot.name for slot in plan.tasks if slot.device == device] for device in plan.devices}


@pytest.mark.slow
@each_heuristic
def test_no_unit_of_time_changes_a_plan(scheduler):
    for number, (cost, edges) in enumerate([paper(HEFT_PAPER), paper(PEFT_PAPER), *map(small_numbers, range(25))]):
        whole = hs.schedule(in_unit(cost, edges, 1), scheduler)
        for unit in (10, 3, 1e6, 0.7):
            scaled = hs.schedule(in_unit(cost, edges, unit), scheduler)
            assert lanes(scaled) == lanes(whole) or scheduler in BEST_OF_SEVERAL, (number, unit)
            assert scaled.makespan * unit == pytest.approx(whole.makespan)


def test_a_task_that_fills_a_gap_on_paper_fills_it():
    # On d0, t3 leaves a gap from 0.1 to 0.3, and 0.1 + 0.2 is just over 0.3.
    cost = [[None, 0.3], [0.1, None], [0.2, None], [5, None], [None, 4]]
    plan = hs.schedule(hs.Problem.from_arrays(cost, [(0, 3, 0), (1, 4, 0)]), "heft")
    assert lanes(plan)["d0"] == ["t1", "t2", "t3"]


@pytest.mark.parametrize("scheduler", [name for name in HEURISTICS if name != "search"] + ["search:steps=50"])
def test_the_largest_float_means_that_a_task_cannot_run_there(scheduler):
    cost, edges = paper(HEFT_PAPER)
    is_barred = np.random.default_rng(0).integers(3, size=(10, 1)) == np.arange(3)
    barred, huge = (in_unit(np.where(is_barred, never, cost), edges, 1) for never in (np.inf, sys.float_info.max))
    assert hs.schedule(huge, scheduler).makespan == hs.schedule(barred, scheduler).makespan


def test_a_task_that_has_only_such_costs_is_refused():
    with pytest.raises(hs.InputError, match="task 't1' costs so much that any sum overflows"):
        hs.Problem.from_arrays([[1, 2], [sys.float_info.max, None]])


@pytest.mark.parametrize("scheduler", [name for name in HEURISTICS if name != "search"] + ["search:steps=50"])
@pytest.mark.parametrize("what", ["size", "latency", "slowness"])
@pytest.mark.filterwarnings("error")
def test_other_huge_numbers_give_a_plan_or_a_clear_error(scheduler, what):
    cost, edges = paper(HEFT_PAPER)
    huge = sys.float_info.max
    links = {"size": {}, "latency": {"latency": huge}, "slowness": {"bandwidth": 1 / huge}}[what]
    if what == "size":
        edges = [(source, target, huge) for source, target, _ in edges]
    try:
        problem = hs.Problem.from_arrays(cost, edges, **links)
        outcome = hs.schedule(problem, scheduler).makespan
    except hs.InputError as error:
        outcome = str(error)
    assert any(cause in outcome for cause in ("overflows", "no link")) if isinstance(outcome, str) else outcome < huge


@pytest.mark.parametrize(
    "huge", [{"cost": [[10**400, 1], [1, 1]]}, {"edges": [(0, 1, 10**400)]}, {"bandwidth": 10**400}]
)
def test_an_integer_that_no_float_holds_is_refused(huge):
    with pytest.raises(hs.InputError, match="too large for a float"):
        hs.Problem.from_arrays(**{"cost": [[1, 1], [1, 1]], "edges": []} | huge)


def test_exact_takes_the_smallest_times():
    unit = sys.float_info.min
    problem = hs.Problem.from_arrays([[cost * unit] * 2 for cost in (3, 3, 2, 2, 2)], [])
    assert hs.schedule(problem, "exact").makespan == 6 * unit


def test_no_plan_is_made_that_its_file_could_not_give_back():
    far_apart = hs.Problem.from_arrays([[1, 1], [1, 1]], [(0, 1, 1e305)])
    plan = hs.schedule(far_apart, "heft")
    plan.save("plan.json")
    assert (hs.load_plan("plan.json"), plan.makespan) == (plan, 2)
    with pytest.raises(hs.InputError, match="their sum overflows"):
        hs.schedule(far_apart, "roundrobin")
