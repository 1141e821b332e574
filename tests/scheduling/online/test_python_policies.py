"""``@hs.policy`` and the state that it is given."""

from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.analysis.critical_path import critical_slots
from tests.support.policies import copies, problem_of, random_setting, slots

PAIR = problem_of({"a": [2, 9], "b": [4, None], "c": [5, 1]}, "ac3")
MINE = """
import hesched as hs
from hesched.scheduling.schedulers.starpu import Prio

@hs.policy("stubborn")
def stubborn(problem, state, device="cpu", seed=0):
    for task in state.ready:
        state.place(task, device if state.cost(task, device) < float("inf") else state.devices(task)[0])

far = stubborn(device="gpu")
backwards = Prio(priority=lambda problem: range(len(problem.tasks)))
"""


def test_dmda_in_python_gives_the_plans_of_the_built_in_one():
    @hs.policy("mine")
    def mine(problem, state):
        for task in state.ready:
            fitness = {x: state.earliest_finish(task, x) + state.fetch_time(task, x) for x in state.devices(task)}
            state.place(task, min(fitness, key=lambda device: round(fitness[device], 9)))

    for setting in map(random_setting, range(25)):
        believed, true = setting.problem(setting.believed), setting.problem(setting.true)
        ours, theirs = (hs.simulate(believed, each, actual=true) for each in (mine, "dmda"))
        assert (slots(ours), copies(ours)) == (slots(theirs), copies(theirs))


def test_what_the_state_shows_at_each_call():
    seen = []

    @hs.policy("watching")
    def watching(problem, state):
        if not state.now:
            seen.append((state.ready, state.remaining, state.idle, state.devices("b"), state.cost("b", "gpu")))
            state.place("a", "cpu"), state.place(np.int64(1), 0)
            seen.append((state.ready, state.queue("cpu"), state.idle, state.free_at("cpu"), state.device_of("b")))
        elif state.ready:
            seen.append((state.now, state.ready, state.finish_of("a"), state.finish_of("b"), state.device_of("c")))
            seen.append([(state.fetch_time("c", x), state.earliest_finish("c", x)) for x in problem.devices])
            state.place("c", "gpu")
            seen.append((state.fetch_time("c", "gpu"), state.missing_size("c", "gpu"), state.free_at("gpu")))
        else:
            seen.append((state.now, state.running("cpu"), state.running("gpu"), state.remaining, state.free_at("cpu")))

    plan = hs.simulate(PAIR, watching, actual=problem_of({"a": [3, 9], "b": [8, None], "c": [5, 1]}, "ac3"))
    assert seen == [
        ([0, 1], [0, 1, 2], [0, 1], [0], np.inf),
        ([], [0, 1], [1], 2 + 4, 0),
        (3, [2], 3, None, None),
        [(0, 3 + 4 + 5), (3, 3 + 3 + 1)],
        (0, 3, 7),  # The input is on its way, but not there.
        (7, 1, None, [], 7),  # b was to end by now, so it is expected to end at once.
    ]
    assert slots(plan) == {"a": ("cpu", 0, 3), "b": ("cpu", 3, 11), "c": ("gpu", 6, 7)}


def test_two_runs_look_alike_until_their_tasks_end_differently():
    def seen_with(cost, **troubles):
        seen = []

        @hs.policy("spy")
        def spy(problem, state):
            pairs = [(task, device) for task in problem.tasks for device in problem.devices]
            asked = state.cost, state.fetch_time, state.missing_size, state.earliest_finish
            answers = [ask(*pair) for ask in asked for pair in pairs] + list(map(state.free_at, problem.devices))
            seen.append((state.now, problem.to_document(), state.problem.to_document(), answers))
            for task in state.ready:
                state.place(task, [0, 1, 0][task])

        true = problem_of({"a": [1, 1], "b": [cost, cost], "c": [cost, cost]}, f"bc{cost}")
        hs.simulate(problem_of({"a": [1, 1], "b": [2, 2], "c": [2, 2]}, "bc2"), spy, actual=true, **troubles)
        return seen

    short, long = seen_with(3), seen_with(30, slowdowns=[("gpu", 0.5, 2)], dropouts={"cpu": 500})
    assert (short[:2], short[2][0], long[2][0]) == (long[:2], 3, 0.5 + 2 * 29.5)


def test_a_task_that_is_placed_ahead_gets_each_input_as_it_is_made():
    @hs.policy("ahead")
    def ahead(problem, state):
        for task in state.remaining if not state.now else ():
            state.place(task, state.devices(task)[0])

    problem = problem_of({"a": [1, None], "b": [4, None], "c": [None, 1]}, "ac6 bc1")
    plan = hs.schedule(problem, ahead)
    assert (plan.fetch, copies(plan), plan.makespan) == ("made", [("a -> c", "gpu", 1, 7), ("b -> c", "gpu", 5, 6)], 8)
    assert hs.schedule(problem, "dmda").makespan == 5 + 6 + 1


def test_a_copy_for_a_task_that_then_moves_is_listed_but_does_not_hold_up_the_end():
    @hs.policy("fickle")
    def fickle(problem, state):
        for task in state.ready:
            state.place(task, "gpu"), state.place(task, "cpu")

    problem = problem_of({"a": [1, 1], "b": [1, 1]}, "ab50")
    plan = hs.schedule(problem, fickle)
    assert (plan.makespan, copies(plan)) == (2, [("a -> b", "gpu", 1, 51)])
    assert hs.metrics(problem, plan).bytes_moved == 50
    assert critical_slots(plan, problem) == critical_slots(plan) == plan.tasks


def test_a_callback_delays_what_follows_each_task():
    Path("mine.py").write_text(MINE)
    problem = problem_of({"a": [2, 2], "b": [3, 3]}, "ab0", callbacks={"stubborn": 0.5})
    plan = hs.schedule(problem, "mine.py::stubborn")
    assert (plan.callback, slots(plan)["b"], hs.simulate(problem, plan)) == (0.5, ("cpu", 2.5, 5.5), plan)
    assert (hs.explain(problem, plan, "b").wait.reason, hs.schedule(problem, "eager").makespan) == ("decision", 5)


def test_options_come_from_a_spec_or_the_constructor():
    Path("mine.py").write_text(MINE)
    plans = [hs.schedule(PAIR, f"mine.py::stubborn{options}") for options in ("", ":device=gpu,seed=3")]
    assert [(x.scheduler, x.makespan) for x in plans] == [("stubborn", 11), ("stubborn:seed=3,device=gpu", 10)]
    assert hs.schedule(PAIR, "stubborn", device="gpu", seed=3) == plans[1]
    for options, message in ((":speed=1", "unknown option 'speed'"), (":seed=x", "option seed: .* valid integer")):
        with pytest.raises(hs.InputError, match=message):
            hs.schedule(PAIR, f"stubborn{options}")


def test_a_policy_that_a_file_has_already_made_still_decides_online():
    Path("mine.py").write_text(MINE)
    believed, true = (problem_of({"a": [1, 1], "b": [1, 1], "c": [cost, cost]}) for cost in (0.5, 9))
    plan = hs.simulate(believed, "mine.py::backwards", actual=true)
    assert (plan.scheduler, slots(plan)["a"]) == ("backwards", ("gpu", 1, 2))
    plan = hs.schedule(PAIR, "mine.py::far")
    assert (plan.scheduler, plan.makespan, plan.policy is None) == ("far", 10, False)


def test_a_users_scheduler_or_policy_wins_over_the_built_in_policy_of_its_name():
    @hs.scheduler("eager")
    def eager(problem, board):
        for task in problem.order:
            board.place(task, board.devices(task)[-1])

    @hs.policy("dmda")
    def dmda(problem, state):
        for task in state.ready:
            state.place(task, "cpu")

    assert [hs.schedule(PAIR, name).makespan for name in ("eager", "dmda")] == [10, 11]
    assert hs.simulate(PAIR, "eager").fetch is None


def test_each_run_starts_with_an_empty_memo():
    firsts = []

    @hs.policy("counting")
    def counting(problem, state):
        firsts.append(not state.memo)
        state.memo["seen"] = True
        for task in state.ready:
            state.place(task, "cpu")

    policy = counting()
    assert hs.schedule(PAIR, policy) == hs.schedule(PAIR, policy)
    assert firsts == [True, False, False] * 2


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda state: None, "the run is stuck: nothing runs, and the policy has not placed 'a', 'b'"),
        (lambda state: [state.place(x, "cpu") for x in "cab"], "deadlocks: the policy queued 'a', 'b' behind tasks"),
        (lambda state: state.place("b", "gpu"), "task 'b' cannot run on 'gpu'"),
        (lambda state: state.place("a", "cpu"), "task 'a' has ended, and cannot be moved"),
        (
            lambda state: [state.place(x, state.devices(x)[-1]) for x in "ab"],
            "task 'a' is running, and cannot be moved",
        ),
        (lambda state: state.place("z", "cpu"), "unknown task 'z'"),
        (lambda state: state.place(0, 2), "there is no device 2"),
        (lambda state: state.place(-1, 0), "there is no task -1"),
        (lambda state: state.place(0, None), "a device is given by its index or its name, not as None"),
        (lambda state: state.place(state.ready, 0), r"a task is given by its index or its name, not as \[0, 1\]"),
        (lambda state: 1 / 0, r"it raised ZeroDivisionError at test_python_policies.py:\d+"),
    ],
)
def test_a_mistake_is_named(act, message):
    @hs.policy("wrong")
    def wrong(problem, state):
        act(state)

    with pytest.raises(hs.InputError, match=f"scheduler wrong: .*{message}"):
        hs.schedule(PAIR, wrong)


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("heft", lambda problem, state: None, "'heft' is a built-in scheduler"),
        ("short", lambda state: None, "policy short: its function must take a problem and a state"),
        ("thing", 3, "the decorator goes above a function"),
        (print, None, "the decorator takes a name: @policy"),
    ],
)
def test_a_bad_definition_is_refused(name, function, message):
    with pytest.raises(hs.InputError, match=message):
        hs.policy(name)(function)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("dmda:alpha=-1", "alpha and beta must be finite, and not negative"),
        ("dmdas:beta=inf", "alpha and beta must be finite, and not negative"),
        ("prio:priority=upwards", "unknown priority 'upwards'"),
        ("reheft:threshold=-1", "the threshold must be 0 or more"),
        ("eager:priority=upward", "unknown option 'priority'"),
    ],
)
def test_a_bad_option_of_a_built_in_policy_is_named(spec, message):
    with pytest.raises(hs.InputError, match=message):
        hs.schedule(PAIR, spec)
