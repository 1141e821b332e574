"""Pins, releases, colocation, capacities and missing links, under policies."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from tests.scheduling.test_room import chain, small_document, with_live_items
from tests.support.policies import POLICIES, problem_of, slots
from tests.support.problems import changed, random_profiled_problem

each_policy = pytest.mark.parametrize("name", POLICIES)


def open_to_a_policy(problem):
    seen = {}

    @hs.policy("looking")
    def looking(problem, state):
        for task in state.ready:
            seen[problem.tasks[task]] = [problem.devices[device] for device in state.devices(task)]
            state.place(task, state.devices(task)[0])

    hs.schedule(problem, looking)
    return seen


@each_policy
def test_a_pinned_task_waits_for_its_device(name):
    problem = problem_of({task: {"cost": [1, 5], "pin": "gpu"} for task in "ab"})
    assert hs.simulate(problem, name).makespan == 10


@each_policy
def test_a_task_is_pushed_at_its_release(name):
    problem = problem_of({"a": [1, None], "b": {"cost": [None, 1], "release": 5}}, "ab2")
    start = 5 if name == "reheft" else 5 + 2  # Only reheft places it before then, and so has its input there.
    assert slots(hs.schedule(problem, name))["b"] == ("gpu", start, start + 1)


def test_colocated_tasks_stay_where_heft_has_them():
    tasks = {"a": {"cost": [9, 1], "colocate": "x"}, "b": {"cost": [1, 1], "colocate": "x"}, "c": [1, 1]}
    assert open_to_a_policy(problem_of(tasks)) == {"a": ["gpu"], "b": ["gpu"], "c": ["cpu", "gpu"]}


def test_a_device_is_open_to_as_many_tasks_as_it_can_hold_at_once():
    tasks = {name: {"cost": [2, 2 if name == "c" else 9], "memory": 4} for name in "abc"}
    problem = problem_of(tasks, capacity=[None, 8])
    assert open_to_a_policy(problem) == {"a": ["cpu", "gpu"], "b": ["cpu"], "c": ["cpu", "gpu"]}

    @hs.policy("greedy")
    def greedy(problem, state):
        state.place("b", "gpu")

    with pytest.raises(hs.PlanError, match="'b' cannot go to 'gpu', which colocation, a capacity or a missing link"):
        hs.schedule(problem, greedy)


def test_a_device_is_closed_if_a_neighbours_data_might_not_reach_it():
    # Only the CPU is linked to each GPU. HEFT puts a and b on the first, so neither may go to the second.
    star = [[1, 1, 1], [1, 1, 0], [1, 0, 1]]
    problem = problem_of({"a": [9, 1, 2], "b": [9, 1, 2], "c": [9, 9, 1]}, "ab1", "cpu g1 g2", bandwidth=star)
    assert open_to_a_policy(problem) == {"a": ["cpu", "g1"], "b": ["cpu", "g1"], "c": ["cpu", "g1", "g2"]}


def test_a_capacity_that_needs_an_order_makes_the_plan_static():
    problem = changed(chain(240), pins=dict.fromkeys(range(4), 1))
    with pytest.warns(hs.HeschedWarning, match="dmda is fixed as a static plan"):
        plan = hs.schedule(problem, "dmda")
    assert (plan.policy, plan.makespan) == (None, hs.schedule(problem, "heft").makespan)
    assert hs.schedule(changed(problem, capacity={1: 540}), "dmda").policy


def with_missing_links(problem, seed):
    links = problem.machine.links
    is_cut = np.random.default_rng(seed).random((*links.bandwidth.shape[:2], 1)) < 0.25
    return changed(problem, links=replace(links, bandwidth=np.where(is_cut, 0.0, links.bandwidth)))


@pytest.fixture(scope="module")
def feasible():
    problems = []
    for seed in range(20):
        small = hs.Problem.from_document(small_document(seed))
        linked = small, random_profiled_problem(seed), with_live_items(seed)
        for problem in (small, with_live_items(seed), *(with_missing_links(each, seed) for each in linked)):
            try:
                hs.schedule(problem, "heft")
            except hs.PlanError:
                continue
            problems.append(problem)
    assert len(problems) > 60
    return problems


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ws", "dmdas", "reheft", "restless"])
@pytest.mark.usefixtures("restless")
def test_wherever_heft_finds_a_plan_a_policy_keeps_to_the_constraints(feasible, name):
    online = 0
    for seed, problem in enumerate(feasible):
        with warnings.catch_warnings(action="ignore", category=hs.HeschedWarning):
            is_online = hs.schedule(problem, name).policy is not None
        if is_online:
            hs.check(hs.perturb(problem, 1.0, seed), hs.simulate(problem, name, noise=1.0, seed=seed))
        online += is_online
    assert online > 0.8 * len(feasible)
