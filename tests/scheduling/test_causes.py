"""What every slot of a plan, a trace or a stream waited for."""

import pytest

import hesched as hs
from hesched.scheduling.analysis.critical_path import causes_of, critical_slots
from hesched.scheduling.model import NONE, TaskSlot
from tests.support.problems import (
    HEFT_PAPER,
    changed,
    random_problem,
    random_problem_with_layouts,
    random_profiled_problem,
)
from tests.support.timelines import as_trace


def waits(timeline, problem):
    """By name: the reason, the name of what it waited for, for how long, and the time that is unexplained."""
    slots, causes, _ = causes_of(timeline, problem)
    names = [slot.name for slot in slots] + [None]
    return {name: (x.reason, names[x.on], x.duration, x.unexplained) for name, x in zip(names, causes, strict=False)}


def require_sound(slots, causes):
    """A slot starts just when what it waited for has ended, and none of its inputs comes later."""
    for slot, cause in zip(slots, causes, strict=True):
        assert all(slots[each].finish <= slot.start + 1e-9 for each in cause.inputs)
        assert 0 <= cause.duration <= slot.start + 1e-9
        if cause.reason in ("input", "lane"):
            assert slots[cause.on].finish + cause.handoff + cause.unexplained == pytest.approx(slot.start)
        if cause.reason == "input":
            assert cause.on in cause.inputs


def producers(slots, causes, step, problem):
    """The names of the tasks that its data comes from, through any copies and Permutes."""
    found = set()
    for each in causes[step].inputs:
        name = slots[each].name
        found |= (
            {name}
            if name in problem.tasks and isinstance(slots[each], TaskSlot)
            else producers(slots, causes, each, problem)
        )
    return found


def test_the_heft_papers_figure_as_a_plan_and_as_a_trace():
    problem = hs.load_problem(HEFT_PAPER)
    plan = hs.schedule(problem, "heft")
    # T9, for one: P2 is free from 42 on, T2 ends at 40 on P1, and its 16 units of data arrive at 56.
    expected = {
        "T1": ("nothing", None, 0, 0),
        "T2": ("input", "T1 -> T2", 27, 0),
        "T3": ("input", "T1", 0, 0),
        "T4": ("input", "T1 -> T4", 18, 0),
        "T5": ("lane", "T3", 19, 0),
        "T6": ("lane", "T4", 3, 0),
        "T7": ("lane", "T5", 10, 0),
        "T8": ("input", "T6 -> T8", 17, 0),
        "T9": ("input", "T2 -> T9", 14, 0),
        "T10": ("input", "T8 -> T10", 5, 0),
    }
    for timeline in (plan, as_trace(plan)):
        assert waits(timeline, problem).items() >= expected.items()


@pytest.mark.parametrize(
    ("make", "scheduler", "contention", "executor", "reasons"),
    [
        (random_problem, "hld", None, None, {"input", "lane"}),
        (random_problem, "roundrobin", "port", None, {"input", "lane"}),
        (random_problem, "roundrobin", "fair", None, {"input", "lane"}),
        (random_problem, "ws", "link", None, {"decision"}),
        (random_profiled_problem, "heft", None, "linear", {"lane"}),
        (random_problem_with_layouts, "roundrobin", None, None, {"launch"}),
    ],
)
def test_a_plans_waits_are_those_of_explain(make, scheduler, contention, executor, reasons):
    seen = set()
    for seed in range(8):
        problem = make(seed).with_contention(contention)
        plan = hs.schedule(problem, scheduler, executor=executor)
        slots, causes, path = causes_of(plan, problem)
        require_sound(slots, causes)
        seen |= {cause.reason for cause in causes}
        assert [slots[step] for step in path] == list(critical_slots(plan, problem))
        for step, (slot, cause) in enumerate(zip(slots, causes, strict=True)):
            if slot in plan.tasks:
                inputs = {problem.tasks[task] for task in problem.predecessors(slot.name)}
                assert producers(slots, causes, step, problem) == inputs
            if slot in plan.tasks and slot.name not in plan.duplicated:
                wait = hs.explain(problem, plan, slot.name).wait
                assert (cause.reason, cause.duration, cause.handoff) == (wait.reason, wait.duration, wait.handoff)
                if wait.reason != "launch":
                    assert (None if cause.on == NONE else slots[cause.on].name) == (wait.on and wait.on.name)
    assert reasons <= seen


def test_a_trace_says_how_much_of_a_wait_nothing_explains():
    problem = hs.Problem.from_arrays([[1, 1]] * 3, [("a", "b", 0)], tasks="abx")
    tasks = (TaskSlot("a", "d0", 1, 4), TaskSlot("x", "d1", 0, 3), TaskSlot("b", "d1", 6, 7))
    trace = hs.Trace(scheduler="any", makespan=7, tasks=tasks)
    assert waits(trace, problem) == {
        "x": ("nothing", None, 0, 0),
        "a": ("nothing", None, 0, 1),
        "b": ("input", "a", 1, 2),
    }
    assert waits(trace, None)["b"] == ("guess", "a", 0, 2)


def test_a_plan_whose_times_follow_from_no_rule_gets_guesses():
    problem = hs.Problem.from_arrays([[1], [1]], tasks="ab")
    plan = hs.Plan(scheduler="any", makespan=4, tasks=(TaskSlot("a", "d0", 0, 1), TaskSlot("b", "d0", 3, 4)))
    with pytest.warns(hs.HeschedWarning, match="not when the plan says"):
        assert waits(plan, problem)["b"] == ("guess", "a", 0, 2)


def test_frames_wait_for_their_arrival_and_for_each_other():
    problem = hs.join({"a": hs.Problem.from_arrays([[3], [1]], [(0, 1, 0)]), "b": hs.Problem.from_arrays([[2]])})
    frames = hs.simulate_stream(problem, hs.schedule(problem), fps={"a": 0.1, "b": 0.05}, seconds=20).plan
    assert waits(frames, problem) == {
        "a/t0#0": ("nothing", None, 0, 0),
        "a/t1#0": ("input", "a/t0#0", 0, 0),
        "b/t0#0": ("lane", "a/t1#0", 4, 0),
        "a/t0#1": ("frame", None, 4, 0),
        "a/t1#1": ("input", "a/t0#1", 0, 0),
    }
    for other in (None, random_problem(1)):
        assert waits(frames, other)["a/t0#1"] == ("frame", None, 4, 0)
        assert waits(frames, other)["b/t0#0"][:2] == ("guess", "a/t1#0")


@pytest.mark.parametrize(
    ("make", "scheduler"), [(random_problem, "hld"), (random_problem_with_layouts, "heft"), (random_problem, "dmda")]
)
@pytest.mark.parametrize("demand", [{"frames": 4}, {"fps": 0.2, "seconds": 20}], ids=["unpaced", "at a rate"])
def test_the_rules_explain_all_of_a_stream_but_launches_and_decisions(make, scheduler, demand):
    for seed in range(1, 8):
        problem = changed(make(seed), launch=None)
        if not problem.tasks:
            continue
        frames = hs.simulate_stream(problem, hs.schedule(problem, scheduler), **demand).plan
        slots, causes, _ = causes_of(frames, problem)
        require_sound(slots, causes)
        assert "guess" not in {cause.reason for cause in causes}
        assert scheduler == "dmda" or not any(cause.unexplained for cause in causes)
