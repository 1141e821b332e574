"""``diff``, and what it and ``explain`` print."""

import json
import math
import pickle
from dataclasses import asdict, replace

import pytest

import hesched as hs
from hesched.cli import main
from hesched.scheduling.model.costs import Constraints
from tests.support.problems import HEFT_PAPER, random_problem_with_layouts, some_executor

FORK = hs.Problem.from_arrays([[1, 2], [3, 4], [5, 6]], [(0, 1, 10), (0, 2, 20)], tasks="abc")


def test_a_move_is_found_with_its_cost_and_its_effects():
    found = hs.diff(FORK, FORK.plan([0, 0, 0]), FORK.plan([0, 1, 0]))
    assert (found.makespans, found.cost, found.shares) == ((9, 15), 6, {"tasks": (9, 5), "copies": (0, 10)})
    assert [(x.name, x.a.device, x.b.device, x.alone) for x in found.moved] == [("b", "d0", "d1", 6)]
    assert (found.first, [(x.name, x.a.start, x.b.start) for x in found.shifted]) == (found.moved[0], [("c", 4, 1)])
    assert str(found).splitlines()[:2] == [
        "a takes 9 and b takes 15, which is 6 more.",
        "They part at b: a runs it on d0 from 1 to 4, and b on d1 from 11 to 15.",
    ]


def test_plans_can_part_in_their_order_alone_or_not_at_all():
    plan = FORK.plan([0, 0, 0])
    found = hs.diff(FORK, plan, FORK.plan([0, 0, 0], [0, 2, 1]))
    assert (found.cost, found.moved, found.first.name) == (0, (), "b")
    assert (
        str(hs.diff(FORK, plan, plan)) == "a takes 9 and b takes 9.\nEvery task has the same place and times in both."
    )


def test_a_move_that_does_not_fit_alone_is_infinite():
    problem = replace(FORK, constraints=Constraints(memory={1: 1, 2: 1}, capacity={0: 1.0, 1: 1.0}))
    found = hs.diff(problem, problem.plan([0, 0, 1]), problem.plan([0, 1, 0]))
    assert [change.alone for change in found.moved] == [math.inf] * 2
    assert "infeasible" in str(found)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["moved"][0]["alone"] == "inf"


def test_the_parts_add_up_under_the_whole_cost_model():
    for seed in range(16):
        problem = random_problem_with_layouts(seed)
        a, b = (
            hs.schedule(problem, "heft", executor=some_executor(seed)),
            hs.schedule(problem, ("random", "ws")[seed % 2]),
        )
        found = hs.diff(problem, a, b)
        assert sum(y - x for x, y in found.shares.values()) == pytest.approx(b.makespan - a.makespan)
        for change in found.moved:
            moved = a.move(problem, change.name, f"{change.b.device}/{change.b.backend}")
            assert change.alone == moved.makespan - a.makespan
        assert str(found).startswith("heft takes")


def test_an_edited_plan_is_timed_again_and_a_foreign_one_is_refused():
    plan = FORK.plan([0, 0, 0])
    edited = replace(plan, tasks=tuple(x._replace(device="d1") if x.name == "b" else x for x in plan.tasks))
    with pytest.warns(hs.HeschedWarning, match="was edited"):
        assert hs.diff(FORK, plan, edited).makespans == (9, 15)
    with pytest.raises(hs.PlanError, match="plan b: the plan names an unknown task"):
        hs.diff(FORK, plan, hs.schedule(hs.load_problem(HEFT_PAPER)))


@pytest.mark.parametrize("op", [None, "T8"])
def test_an_explanation_prints_what_the_command_does(op, capsys):
    problem = hs.load_problem(HEFT_PAPER)
    plan = hs.schedule(problem, "heft")
    plan.save("plan.json")
    with pytest.raises(SystemExit):
        main(["explain", "plan.json", *filter(None, [op]), "--problem", str(HEFT_PAPER)])
    answer = hs.explain(problem, plan, op)
    assert capsys.readouterr().out.endswith(f"\n\n{answer}\n")
    assert repr(answer) == str(pickle.loads(pickle.dumps(answer)))
    assert str(replace(answer)).endswith(str(answer)[-100:])
    assert "plan" not in asdict(answer)


def test_names_stay_text():
    problem = hs.Problem.from_arrays([[1, 2]], tasks=["x\x1b[2J"])
    a, b = problem.plan([0]), problem.plan([1])
    for answer in (hs.diff(problem, a, b), hs.explain(problem, a), hs.explain(problem, a, 0)):
        assert "x\\x1b[2J" in str(answer)
        assert "\x1b" not in str(answer)
