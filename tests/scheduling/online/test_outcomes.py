"""A policy's plan in the rest of the package: files, replays, explanations, charts, executors and objectives."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.analysis.critical_path import critical_path
from tests.support.policies import POLICIES, problem_of, slots
from tests.support.problems import (
    HEFT_PAPER,
    chain_with_layouts,
    changed,
    random_problem,
    random_problem_with_layouts,
    random_profiled_problem,
)

NOISE = hs.Noise(costs=0.6, transfers=0.3, devices=0.2, links=0.2)


def troubled(seed):
    """A problem with some of every term of time, and how it turns out. The first device can run all, and lasts."""
    problem = (random_problem, random_profiled_problem, random_problem_with_layouts)[seed % 3](seed)
    random, (tasks, devices), table = np.random.default_rng(seed), problem.cost.shape, problem.costs.table.copy()
    table[:, 0, -1] = random.integers(4, size=tasks)
    problem = changed(
        problem,
        table=table,
        pins={},
        release={task: float(random.integers(9)) for task in range(tasks) if random.random() < 0.15},
        subgraph_delay={devices - 1: 0.5} if random.random() < 0.3 else {},
        interference=problem.machine.interference if random.random() < 0.5 else None,
        callbacks={"reheft": 0.25, "restless": 0.25} if random.random() < 0.3 else {},
    )
    slowdowns = [(device, random.uniform(0, 3), 3) for device in range(devices) if random.random() < 0.3]
    dropouts = {device: random.uniform(3, 12) for device in range(1, devices) if random.random() < 0.5}
    if not dropouts and random.random() < 0.5:
        problem = changed(problem, memory=np.arange(devices), own_copying=frozenset(range(1, devices)))
    return problem, hs.perturb(problem, NOISE, seed, slowdowns=slowdowns, dropouts=dropouts)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*POLICIES, "restless"])
@pytest.mark.usefixtures("restless")
def test_whatever_happens_the_saved_plan_is_valid_and_explained_with_its_own_times(name):
    for seed in (*range(30), 690, 714):  # In the last two, tasks and copies of no length meet on one lane.
        believed, true = troubled(seed)
        hs.simulate(believed, name, actual=true).save("plan.json")
        plan = hs.load_plan("plan.json")
        hs.check(true, plan)
        explained, figures = hs.explain(true, plan), hs.metrics(true, plan)
        assert plan.lower_bound <= plan.makespan == pytest.approx(explained.makespan), seed
        assert (figures.bytes_moved, figures.period) == pytest.approx((plan.bytes_moved, plan.period)), seed
        path = explained.critical_path
        begin = path[0].activity.start if path and path[0].wait.reason == "release" else explained.enter
        total = sum(step.activity.finish - step.activity.start + step.wait.handoff for step in path)
        assert begin + total + explained.leave == pytest.approx(plan.makespan), seed


@pytest.mark.parametrize("name", POLICIES)
def test_a_plan_survives_its_file_and_pickling_but_for_its_policy(name):
    problem = hs.load_problem(HEFT_PAPER)
    problem = changed(problem, links=replace(problem.machine.links, exclusive=True))
    plan = hs.schedule(problem, name)
    plan.save("plan.json")
    loaded, unpickled = hs.load_plan("plan.json"), pickle.loads(pickle.dumps(plan))
    assert (loaded, unpickled, loaded.policy, unpickled.policy) == (plan, plan, None, None)
    assert plan.policy is not None
    assert slots(hs.simulate(problem, loaded)) == slots(plan)


def test_a_replay_fetches_as_late_as_the_policy_did():
    problem = problem_of({"a": [1, None], "b": [None, 4], "c": [None, 1]}, "ac2")
    plan = hs.schedule(problem, "eager")
    assert [hs.simulate(problem, each).makespan for each in (plan, replace(plan, fetch=None))] == [7, 5]
    assert hs.simulate(problem, replace(plan, executor="linear")).makespan == 1 + 2 + 4 + 1
    path = hs.explain(problem, plan).critical_path
    assert [(x.activity.name, x.wait.reason) for x in path] == [
        ("b", "nothing"),
        ("a -> c", "decision"),
        ("c", "input"),
    ]


def test_a_task_that_was_lost_is_explained_by_the_late_decision():
    problem = problem_of({"a": [1, None], "b": [9, 4]}, "ab1")
    true = hs.perturb(problem, dropouts={"gpu": 5})
    plan = hs.simulate(problem, "dmda", actual=true)
    op = hs.explain(true, plan, "b")
    assert (op.start, op.wait.reason, op.wait.on.name, op.wait.duration) == (5, "decision", "a", 4)
    assert (critical_path(plan, true), hs.metrics(true, plan).bytes_moved) == (("a", "b"), 1)
    assert hs.simulate(true, plan).makespan == 10  # A replay knows from the start where b ends up.
    assert hs.gantt(plan, problem=true).axes[0].get_xlim()[1] >= 14


@pytest.mark.parametrize("name", POLICIES)
def test_under_another_executor_a_policy_is_fixed_as_a_static_plan(name):
    problem = hs.load_problem(HEFT_PAPER)
    devices = {slot.name: slot.device for slot in hs.schedule(problem, name).tasks}
    for executor in ("linear", "dataflow", "parallel-rank"):
        plan = hs.simulate(problem, name, executor, noise=0.5)
        assert {slot.name: slot.device for slot in plan.tasks} == devices
        assert (plan.executor, plan.fetch, plan.policy) == (executor, None, None)
        hs.check(hs.perturb(problem, 0.5), plan)


def test_an_objective_judges_the_true_run_and_changes_no_decision():
    def pair(cost):
        tasks = {"a": {"cost": [cost, 9], "deadline": 1}, "b": [9, 3]}
        return problem_of(tasks, power=[{"busy": 2, "idle": 1}, {"busy": 5}])

    values = {"makespan": 4, "throughput": 4, "tardiness": 3, "energy": 2 * 4 + 5 * 3}
    for objective, value in values.items():
        plan = hs.simulate(pair(2).aiming_at(objective), "dmda", actual=pair(4))
        assert (plan.objective, plan.value, slots(plan)) == (objective, value, {"a": ("cpu", 0, 4), "b": ("gpu", 0, 3)})


@pytest.mark.parametrize("name", POLICIES)
def test_permutes_take_their_time(name):
    plan = hs.schedule(hs.Problem.from_document(chain_with_layouts([99, 1, 99], 3)), name)
    assert [(slot.backend, slot.finish) for slot in plan.work] == [
        ("numba", 10),
        (None, 13),
        ("numpy", 14),
        (None, 17),
        ("numba", 27),
    ]


@pytest.mark.parametrize(("name", "slot"), [("dm", ("other", 4, 6)), ("dmda", ("cpu", 1, 5))])
def test_dmda_counts_the_permute_that_a_device_would_need(name, slot):
    document = {
        "devices": ["cpu", "other"],
        "device_memories": ["host", "host"],
        "backends": ["numba", "numpy"],
        "tasks": [
            {"name": "a", "cost": [{"numba": 1}, None], "layouts": {"numba": ["channels-first", "channels-last"]}},
            {"name": "b", "cost": [{"numba": 4}, {"numpy": 2}], "layouts": {"numba": ["channels-last"] * 2}},
        ],
        "items": [{"size": 1, "producer": "a", "consumers": ["b"], "permute": {"channels-first": [3, 3]}}],
    }
    assert slots(hs.schedule(hs.Problem.from_document(document), name))["b"] == slot


def test_a_policy_that_sees_nothing_to_do_has_an_empty_plan():
    empty = hs.Problem.from_arrays([], devices=["cpu"])
    assert {hs.simulate(empty, name, noise=0.3, dropouts={"cpu": 1}).makespan for name in POLICIES} == {0}


@pytest.mark.parametrize(("name", "seed"), [("ws", 7), ("ws", 50), ("ws", 59), ("eager", 39), ("dmda", 10)])
def test_a_replay_keeps_the_order_of_permutes_that_two_devices_share(name, seed):
    problem = random_problem_with_layouts(seed, 22)
    plan = hs.schedule(problem, name)
    assert hs.simulate(problem, plan).makespan == pytest.approx(plan.makespan)
