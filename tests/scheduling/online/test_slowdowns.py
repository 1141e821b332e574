"""Devices that slow down or drop out."""

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.model import EXECUTORS, Interference
from tests.support.policies import POLICIES, copies, problem_of, slots
from tests.support.problems import changed

CHAIN = problem_of({"a": [1, None], "b": [9, 4]}, "ab1")
"""dmda and reheft copy a's result from 1 to 2, and run b on the GPU from 2 to 6."""


@pytest.mark.parametrize("name", ["heft", "dmda", "reheft"])
def test_a_task_slows_down_from_the_moment_that_its_device_does(name):
    # By 3 it has done 1 of its 4. At a third of the speed it does 2 more by 9, and then the last at full speed.
    troubles = {"slowdowns": [("gpu", 9, 1), ("gpu", 3, 3)]}
    plan = hs.simulate(CHAIN, name, **troubles)
    assert slots(plan)["b"] == ("gpu", 2, 10)
    hs.check(hs.perturb(CHAIN, **troubles), plan)


def test_a_problem_keeps_its_slowdowns_in_its_file_and_tells_no_scheduler():
    hs.perturb(CHAIN, slowdowns=[("gpu", 0, 100)], dropouts={"cpu": 1}).save("true.json")
    assert [hs.schedule(hs.load_problem("true.json"), name).makespan for name in ("heft", "dmda")] == [402, 402]


def test_a_slow_device_pays_for_interference_by_the_clock():
    # Alone, a takes 40 and b 100. They overlap for 40, which costs each a tenth of that.
    problem = changed(problem_of({"a": [10, None], "b": [None, 100]}), backends=("numba",))
    problem = changed(problem, interference=Interference(slowdown={"numba": 0.1}))
    for name in ("heft", "eager"):
        plan = hs.simulate(problem, name, slowdowns=[("cpu", 0, 4)])
        assert [slot.finish for slot in sorted(plan.tasks)] == pytest.approx([44, 104])


@pytest.mark.parametrize("name", ["dmda", "reheft"])
@pytest.mark.parametrize(
    ("time", "slot"),
    [(0, ("cpu", 1, 10)), (1.5, ("cpu", 1.5, 10.5)), (5, ("cpu", 5, 14)), (6, ("gpu", 2, 6)), (50, ("gpu", 2, 6))],
)
def test_a_lost_task_starts_again_elsewhere(name, time, slot):
    plan = hs.simulate(CHAIN, name, dropouts={"gpu": time})
    assert (slots(plan)["b"], plan.makespan) == (slot, slot[2])


@pytest.mark.parametrize("name", POLICIES)
def test_the_queue_of_a_device_that_drops_out_goes_to_the_others(name):
    # Each device has run one task and is half way through its second. The CPU then has four more to run.
    plan = hs.simulate(problem_of({task: [2, 2] for task in "abcdefg"}), name, dropouts={"gpu": 3})
    assert ([slot.device for slot in plan.tasks].count("gpu"), plan.makespan) == (1, 12)


def test_what_a_device_has_made_can_be_read_after_it_drops_out():
    problem = problem_of({"a": [None, 1], "b": [3, None], "c": [1, None]}, "ac2")
    assert copies(hs.simulate(problem, "eager", dropouts={"gpu": 2})) == [("a -> c", "cpu", 3, 5)]
    with pytest.raises(hs.PlanError, match="'gpu' cannot drop out, since only it can copy what it has made"):
        hs.simulate(changed(problem, own_copying=frozenset({1})), "eager", dropouts={"gpu": 2})


def test_a_copy_to_a_device_that_has_dropped_out_does_not_hold_up_the_end():
    problem = problem_of({"a": [None, 1], "b": [1, 1]}, "ab50")
    plan = hs.simulate(problem, "eager", dropouts={"cpu": 2})
    assert (copies(plan), plan.makespan) == ([("a -> b", "cpu", 1, 51)], 3)


def test_a_task_that_ends_on_paper_as_its_device_drops_out_is_done():
    plan = hs.simulate(problem_of({"a": [5, 0.1], "b": [5, 0.2]}, "ab0"), "dm", dropouts={"gpu": 0.3})
    assert plan.makespan == 0.1 + 0.2 > 0.3


def test_a_task_is_not_lost_while_the_policy_is_told_of_its_end():
    problem = problem_of({"a": [5, 1], "b": [5, 1]}, "ab0", callbacks={"reheft": 1})
    assert slots(hs.simulate(problem, "reheft", dropouts={"gpu": 1.5})) == {"a": ("gpu", 0, 1), "b": ("cpu", 2, 7)}


@pytest.mark.parametrize(("time", "slot"), [(11, ("gpu", 0, 11)), (10.5, ("cpu", 20, 50))])
def test_a_task_that_interference_makes_too_long_is_lost(time, slot):
    problem = changed(problem_of({"a": [20, None], "b": [30, 10]}), backends=("numba",))
    problem = changed(problem, interference=Interference(slowdown={"numba": 0.1}))
    assert slots(hs.simulate(problem, "dm", dropouts={"gpu": time}))["b"] == slot


@pytest.mark.parametrize("name", POLICIES)
def test_a_task_that_has_no_device_left_is_named(name):
    problem = problem_of({"a": [1, 1], "b": [None, 1]}, "ab1")
    with pytest.raises(hs.PlanError, match="every device that may run 'b' has dropped out"):
        hs.simulate(problem, name, dropouts={"gpu": 0.5})


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("name", ["heft", "dmda"])
@pytest.mark.parametrize("time", [0.5, 3])
def test_a_plan_that_is_fixed_cannot_outlast_its_device(name, time, executor):
    with pytest.raises(hs.PlanError, match=f"'gpu' drops out at {time}, before it has run 'b'"):
        hs.simulate(CHAIN, hs.schedule(CHAIN, name), executor, dropouts={"gpu": time})


def test_a_python_policy_is_called_when_a_device_drops_out():
    seen = []

    @hs.policy("loyal")
    def loyal(problem, state):
        seen.append((state.now, state.ready, state.devices("b"), state.idle, state.free_at("gpu")))
        for task in state.ready:
            state.place(task, task)

    with pytest.raises(hs.PlanError, match="task 'b' cannot go to 'gpu', which has dropped out"):
        hs.simulate(CHAIN, loyal, dropouts={"gpu": 3})
    assert seen[-1] == (3, [1], [0], [0], np.inf)
