"""``evaluate``, ``plan`` and ``move``: against plain Python, the simulator and the checker."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.model import Placement, Power
from hesched.scheduling.model.costs import Constraints
from hesched.scheduling.model.machine import Slowdown
from tests.scheduling.test_room import with_live_items
from tests.support.objectives import figures_by_hand, small_document
from tests.support.problems import (
    HEFT_PAPER,
    changed,
    random_problem,
    random_problem_with_layouts,
    random_profiled_problem,
    some_executor,
)

FIGURES = {"makespan": "makespan", "throughput": "period", "tardiness": "tardiness", "energy": "energy"}
FORK = hs.Problem.from_arrays([[1, 2], [3, 4], [5, None]], [(0, 1, 10), (0, 2, 20)], tasks="abc")


def population(problem, seed, rows=8):
    """Most rows are feasible. The last has any devices, and the one before it any order."""
    random, tasks = np.random.default_rng(seed), len(problem.tasks)
    drawn = [Placement.drawn(problem, random) for _ in range(rows)]
    devices, orders = np.array([each.device for each in drawn]), np.array([each.order for each in drawn])
    devices[-1], orders[-2] = random.integers(len(problem.devices), size=tasks), random.permutation(tasks)
    return devices, orders


@pytest.mark.parametrize("objective", FIGURES)
def test_every_objective_is_as_in_plain_python(objective):
    feasible = []
    for seed in range(12):
        document = small_document(seed, tasks=7, devices=3, is_whole=False, is_constrained=seed % 2)
        problem = hs.Problem.from_document(document)
        devices, orders = (np.delete(each, -2, axis=0) for each in population(problem, seed, 20))
        by_hand = [
            figures_by_hand(document, list(zip(y, x[y], strict=True))) for x, y in zip(devices, orders, strict=True)
        ]
        expected = [figures[FIGURES[objective]] if figures else math.inf for figures in by_hand]
        assert problem.evaluate(devices, orders, objective=objective) == pytest.approx(expected, rel=1e-12)
        feasible += map(math.isfinite, expected)
    assert 0 < sum(feasible) < len(feasible)


def without_links(seed):
    problem = random_problem(seed)
    bandwidth = problem.machine.links.bandwidth.copy()
    bandwidth[0, 1:] = 0
    return changed(problem, links=replace(problem.machine.links, bandwidth=bandwidth))


def with_own_copying(seed):
    problem = changed(random_profiled_problem(seed), interference=None)
    devices = len(problem.devices)
    return changed(problem, memory=np.arange(devices), own_copying=frozenset(range(1, devices)))


KINDS = {
    "classic": random_problem,
    "missing links": without_links,
    "contention": lambda seed: random_problem(seed).with_contention(("link", "port", "fair")[seed % 3]),
    "overheads": lambda seed: changed(random_profiled_problem(seed), interference=None, subgraph_delay={0: 0.5}),
    "own copying": with_own_copying,
    "slowdowns": lambda seed: changed(
        random_problem(seed), slowdowns=(Slowdown(0, 1.0, 2.0), Slowdown(0, 9.0, np.inf))
    ),
    "interference": random_profiled_problem,
    "layouts": random_problem_with_layouts,
    "live items": with_live_items,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_has_the_figure_of_its_checked_plan_or_is_infinite_and_has_none(kind):
    feasible = []
    for seed in range(24):
        problem = KINDS[kind](seed).under(some_executor(seed // 2) if seed % 2 else None)
        problem = changed(problem, power={0: Power(3.0, 1.0)})
        aim = {"objective": ("makespan", "energy", "throughput")[seed % 3]}
        if seed % 5 == 4:
            aim = {"objective": "tardiness", "deadline": 3}
        devices, orders = population(problem, seed, 5)
        for device, order, value in zip(devices, orders, problem.evaluate(devices, orders, **aim), strict=True):
            feasible.append(value < math.inf)
            if feasible[-1]:
                plan = problem.plan(device, order, **aim)
                hs.check(problem, plan)
                assert value == pytest.approx(plan.value, rel=1e-12)
                assert hs.simulate(problem, plan).makespan == pytest.approx(plan.makespan, rel=1e-12)
            else:
                with pytest.raises(hs.PlanError):
                    problem.plan(device, order, **aim)
    assert 0 < sum(feasible) < len(feasible)


def test_the_papers_plan_comes_back_from_its_arrays():
    problem = hs.load_problem(HEFT_PAPER)
    slots = hs.schedule(problem, "heft").tasks
    order = [problem.tasks.index(slot.name) for slot in slots]
    devices = np.empty(10, np.uint8)
    devices[order] = [problem.devices.index(slot.device) for slot in slots]
    assert (problem.evaluate(devices, order), problem.evaluate([devices] * 2, order).tolist()) == (80, [80, 80])
    plan = problem.plan(devices, order, scheduler="mine")
    assert (plan.scheduler, {slot[:4] for slot in plan.tasks}) == ("mine", {slot[:4] for slot in slots})


def test_only_each_devices_own_order_counts():
    orders = list(itertools.permutations(range(3)))
    expected = [15 if order.index(0) < order.index(2) else math.inf for order in orders]
    assert FORK.evaluate([[0, 1, 0]] * 6, orders).tolist() == expected
    assert FORK.plan([0, 1, 0], [1, 0, 2]).makespan == 15
    with pytest.raises(hs.PlanError, match="deadlocks: it puts 'c'"):
        FORK.plan([0, 1, 0], [2, 0, 1])


def test_a_row_over_the_limit_on_the_makespan_is_infinite():
    problem, aim = changed(FORK, power={0: Power(2.0)}), {"objective": "energy", "deadline": 9}
    assert problem.evaluate([[0, 0, 0], [0, 1, 0]], **aim).tolist() == [18, math.inf]
    with pytest.warns(hs.HeschedWarning, match="takes 15, and misses the deadline of 9"):
        assert problem.plan([0, 1, 0], **aim).misses_deadline


def test_arrays_of_any_kind_are_taken_and_left_alone():
    devices = np.array([[0, 1], [0, 0], [0, 0]]).T
    devices.flags.writeable = False
    assert FORK.evaluate(devices).tolist() == [9, 2 + 20 + 5]
    assert FORK.evaluate(np.empty((0, 3), int)).shape == (0,)
    assert hs.Problem.from_arrays([], devices=["d"]).evaluate([[], []]).tolist() == [0, 0]
    row, order = np.zeros(3, int), FORK.order
    plan = FORK.plan(row, order)
    row[:], order[:] = 1, 0
    assert [slot[:2] for slot in plan.tasks] == [("a", "d0"), ("b", "d0"), ("c", "d0")]


@pytest.mark.parametrize(
    ("devices", "order", "message"),
    [
        ([[0, 0]], None, r"devices must have the shape \(3,\) or \(rows, 3\), not \(1, 2\)"),
        ([[[0, 0, 0]]], None, "must have the shape"),
        (0, None, "must have the shape"),
        ([[0, 0, 0], [0]], None, "the rows of devices differ in length"),
        ([[0.0, 0, 0]], None, "indices of devices, which are integers, but its dtype is float64"),
        ([[True] * 3], None, "dtype is bool"),
        ([["d0"] * 3], None, "which are integers"),
        ([[0, 0, 0], [0, 2, 0]], None, r"devices\[1, 1\] is 2, but there are 2 devices"),
        ([0, 0, -1], None, r"devices\[2\] is -1"),
        (np.array([0, 0, 2**63], np.uint64), None, f"is {2**63}"),
        ([0, 0, 0], [0, 1, 3], r"order\[2\] is 3, but there are 3 tasks"),
        ([0, 0, 0], [0, 1, 1], r"order has task 1 \('b'\) twice"),
        ([[0, 0, 0]] * 2, [[0, 1, 2], [2, 2, 0]], r"order\[1\] has task 2"),
        ([[0, 0, 0]] * 3, [[0, 1, 2]] * 2, "order has 2 rows, and devices has 3"),
    ],
)
def test_bad_arrays_are_named(devices, order, message):
    with pytest.raises(hs.InputError, match=message):
        FORK.evaluate(devices, order)


def test_a_plan_needs_one_row_that_can_run():
    with pytest.raises(hs.InputError, match="one row of devices"):
        FORK.plan([[0, 0, 0]])
    with pytest.raises(hs.PlanError, match="task 'c' cannot run on 'd1'"):
        FORK.plan([0, 0, 1])


def test_a_move_gives_a_new_timed_plan():
    plan = FORK.plan([0, 0, 0], scheduler="mine")
    moved = plan.move(FORK, "b", "d1")
    assert [slot[:4] for slot in moved.tasks] == [("a", "d0", 0, 1), ("c", "d0", 1, 6), ("b", "d1", 11, 15)]
    assert (plan.makespan, moved.edited, moved.move(FORK, 1, 0).scheduler) == (9, False, "mine (moved)")
    with pytest.raises(hs.PlanError, match="task 'c' cannot run on 'd1'"):
        plan.move(FORK, "c", "d1")
    with pytest.raises(hs.InputError, match="unknown task 'z'"):
        plan.move(FORK, "z", 0)
    with pytest.raises(hs.InputError, match="problem must be of type Problem"):
        plan.move("b", "d1", FORK)


def test_colocated_tasks_move_together_and_must_fit():
    problem = replace(FORK, constraints=Constraints(colocate={0: "x", 1: "x"}, memory={0: 1, 1: 1}))
    plan = problem.plan([0, 0, 0])
    assert {slot.name: slot.device for slot in plan.move(problem, "b", 1).tasks} == {"a": "d1", "b": "d1", "c": "d0"}
    with pytest.raises(hs.PlanError, match="capacity of 1 bytes"):
        plan.move(changed(problem, capacity={1: 1.0}), "b", 1)


@pytest.mark.parametrize("scheduler", ["heft", "dmda"])
def test_a_move_keeps_the_executor_and_all_other_places(scheduler):
    for seed in range(16):
        problem = random_problem_with_layouts(seed)
        plan = hs.schedule(problem, scheduler, executor=some_executor(seed) if scheduler == "heft" else None)
        for task, device, backend in np.argwhere(np.isfinite(problem.allowed_cost))[::7]:
            place = problem.devices[device], problem.backends[backend]
            moved = plan.move(problem, task, "/".join(place))
            hs.check(problem, moved)
            expected = {slot.name: (slot.device, slot.backend) for slot in plan.tasks} | {problem.tasks[task]: place}
            assert {slot.name: (slot.device, slot.backend) for slot in moved.tasks} == expected
            assert (moved.executor, hs.simulate(problem, moved).makespan) == (plan.executor, moved.makespan)
