import itertools
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.scheduler import known_schedulers
from hesched.scheduling.specs import split_specs
from tests.support.problems import HEFT_PAPER, changed, random_problem, random_profiled_problem, some_executor

BRIEF = {"search": "search:steps=200", "genetic": "genetic:generations=2,population=4"}
each_scheduler = pytest.mark.parametrize("name", [BRIEF.get(name, name) for name in sorted(known_schedulers())])
each_list_scheduler = pytest.mark.parametrize("name", ["he", "heft"])


def slots(plan):
    return {slot.name: (slot.device, slot.start, slot.finish) for slot in plan.tasks}


def test_heft_reproduces_its_paper():
    plan = hs.schedule(hs.load_problem(HEFT_PAPER), "heft")
    ranks = {slot.name: slot.rank for slot in plan.tasks}
    published = [108, 77, 80, 80, 69, 63.333, 42.667, 35.667, 44.333, 14.667]
    assert [ranks[f"T{n}"] for n in range(1, 11)] == pytest.approx(published, abs=1e-3)
    assert slots(plan) == {
        "T1": ("P3", 0, 9),
        "T2": ("P1", 27, 40),
        "T3": ("P3", 9, 28),
        "T4": ("P2", 18, 26),
        "T5": ("P3", 28, 38),
        "T6": ("P2", 26, 42),
        "T7": ("P3", 38, 49),
        "T8": ("P1", 57, 62),
        "T9": ("P2", 56, 68),
        "T10": ("P2", 73, 80),
    }


def test_he_ranks_by_mean_times_deviation_in_units_of_the_mean_cost():
    # The means are 5, 6 and 1, so the unit is 4. The deviations are 4, 1 and none.
    problem = hs.Problem.from_arrays([[1, 9], [5, 7], [1, 1]], [(1, 2, 2)])
    ranks = {slot.name: slot.rank for slot in hs.schedule(problem, "he").tasks}
    assert ranks == pytest.approx({"t0": 5 / 4 * 4 / 4, "t1": 6 / 4 * 1 / 4 + 2 / 4 + 1 / 4, "t2": 1 / 4})


def test_he_walks_a_branch_ahead_of_a_higher_rank():
    problem = hs.Problem.from_arrays([[5], [1], [3]], [("head", "tail", 0)], tasks=["head", "tail", "other"])
    assert [slot.name for slot in hs.schedule(problem, "he").tasks] == ["head", "tail", "other"]
    assert [slot.name for slot in hs.schedule(problem, "heft").tasks] == ["head", "other", "tail"]


@each_list_scheduler
def test_independent_tasks_go_where_they_are_fast(name):
    assert hs.schedule(hs.Problem.from_arrays([[1, 10], [10, 1]]), name).makespan == 1


@each_list_scheduler
def test_latency_is_paid_between_devices_only(name):
    crossing = hs.Problem.from_arrays([[1, 99], [99, 1]], [(0, 1, 10)], bandwidth=10, latency=5)
    local = hs.Problem.from_arrays([[1, 99], [1, 99]], [(0, 1, 10)], bandwidth=10, latency=5)
    assert (hs.schedule(crossing, name).makespan, hs.schedule(local, name).makespan) == (8, 2)


COST_BLIND = {"manual", "olb", "priority", "random", "roundrobin"}
FIRST_COME = {"eager", "heteroprio", "lws", "prio", "ws"}
"""Under these policies a device chooses a task, so the first idle device takes the only one."""


@pytest.mark.parametrize("name", sorted(known_schedulers().keys() - COST_BLIND - FIRST_COME))
def test_one_task_takes_the_faster_device(name):
    assert hs.schedule(hs.Problem.from_arrays([[400, 100]]), name).tasks[0].device == "d1"


@each_list_scheduler
def test_a_short_task_is_inserted_into_a_gap(name):
    problem = hs.Problem.from_arrays([[None, 10], [10, None], [5, None]], [(0, 1, 0)])
    assert slots(hs.schedule(problem, name)) == {"t0": ("d1", 0, 10), "t1": ("d0", 10, 20), "t2": ("d0", 0, 5)}


@each_list_scheduler
def test_a_missing_link_is_avoided_or_named(name):
    avoidable = hs.Problem.from_arrays([[1, 9], [5, 1]], [(0, 1, 1)], bandwidth=0)
    assert hs.schedule(avoidable, name).makespan == 6
    assert hs.schedule(hs.Problem.from_arrays([[1, 2], [None, 1]], [(0, 1, 1)], bandwidth=0), name).makespan == 3
    with pytest.raises(hs.PlanError, match="'t0 -> t1' must go from 'd0' to 'd1', but there is no link"):
        hs.schedule(hs.Problem.from_arrays([[1, None], [None, 1]], [(0, 1, 1)], bandwidth=0), name)


@pytest.mark.slow
@each_scheduler
@pytest.mark.parametrize("make", [random_problem, random_profiled_problem])
def test_plans_are_valid_repeatable_and_never_below_the_bound(name, make):
    for seed in range(90):
        problem = make(seed)
        plan = hs.schedule(problem, name, executor=some_executor(seed))
        hs.check(problem, plan)
        assert plan.makespan >= plan.lower_bound
        assert slots(hs.simulate(problem, plan)) == slots(plan)
        assert plan == hs.schedule(make(seed), name, executor=plan.executor)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [BRIEF.get(name, name) for name in sorted(known_schedulers().keys() - {"he-onert", "exact"})],
)
def test_the_unit_of_time_changes_no_placement(name):
    """he-onert counts microseconds, and exact may choose another of several optima."""
    for problem in map(random_problem, range(40)):
        links = replace(
            problem.machine.links,
            latency=problem.machine.links.latency / 2**20,
            bandwidth=problem.machine.links.bandwidth * 2**20,
        )
        scaled = changed(problem, table=problem.costs.table / 2**20, links=links)
        plans = (hs.schedule(each, name) for each in (problem, scaled))
        assert len({tuple((slot.name, slot.device) for slot in plan.tasks) for plan in plans}) == 1


def brute_force_makespan(problem):
    tasks, best = range(len(problem.tasks)), np.inf
    edges = list(
        zip(problem.graph.items.producer, problem.graph.items.read_task, problem.graph.items.size, strict=True)
    )
    for order in itertools.permutations(tasks):
        if all(order.index(source) < order.index(target) for source, target, _ in edges):
            for device in itertools.product(range(len(problem.devices)), repeat=len(order)):
                free, finish = {}, {}
                for task in order:
                    arrivals = [
                        finish[a] + problem.machine.links.time(device[a], device[task], size)
                        for a, b, size in edges
                        if b == task
                    ]
                    start = max([free.get(device[task], 0), *arrivals])
                    finish[task] = free[device[task]] = start + problem.cost[task, device[task]]
                best = min(best, max(finish.values(), default=0))
    return best


@pytest.mark.parametrize("seed", range(25))
def test_the_optimum_lies_between_the_bound_and_the_plan(seed):
    plan = hs.schedule(problem := random_problem(seed, most_tasks=4), "heft")
    assert plan.lower_bound - 1e-12 <= brute_force_makespan(problem) <= plan.makespan + 1e-12


def test_a_bare_option_continues_the_scheduler_before_it():
    specs = split_specs(["heft,manual:default=numpy,Conv=numba, x:0=cpu1,he", "manual,Gemm=numpy"])
    assert specs == ["heft", "manual:default=numpy,Conv=numba,x:0=cpu1", "he", "manual:Gemm=numpy"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("hfet", "unknown scheduler 'hfet' .did you mean 'heft'"),
        ("heft:speed=3", "scheduler heft: unknown option 'speed'"),
        ("random:seed=many", "scheduler random: option seed: Input should be a valid integer"),
        ("manual:numpy", "key=value, not 'numpy'"),
        ("manual:default=d0,default=d0", "'default' is given twice"),
    ],
)
def test_a_bad_scheduler_is_named(spec, message):
    with pytest.raises(hs.InputError, match=message):
        hs.schedule(hs.Problem.from_arrays([[1]]), spec)
