from itertools import product
from pathlib import Path

import numpy as np
import pytest

import hesched as hs

ON_THE_FIRST_DEVICE = """
import hesched as hs

@hs.scheduler("stubborn")
def stubborn(problem, board, fail=False):
    assert not fail
    for task in problem.order:
        board.place(task, 0)
"""


def ratio_on(problem, first, second):
    return hs.schedule(problem, first).makespan / hs.schedule(problem, second).makespan


@pytest.mark.slow
def test_it_finds_what_trying_every_problem_finds():
    every = (
        hs.Problem.from_arrays(np.reshape(cost, (2, 2)), edges)
        for cost in product((1, 2, 3), repeat=4)
        for edges in ([], *([(0, 1, size)] for size in range(4)))
    )
    worst = max(ratio_on(problem, "heft", "fastest") for problem in every)
    assert hs.find_worst_case("heft", "fastest", tasks=2, devices=2, max_cost=3, steps=2000).ratio == worst > 1
    start = hs.Problem.from_arrays([[1, 1], [1, 1]])
    assert hs.find_worst_case("heft", "fastest", start=start, max_cost=3, steps=1000).ratio == worst


def test_the_problem_is_bounded_repeats_and_has_no_task_to_spare():
    found, again = (hs.find_worst_case("heft", "cpop", steps=400, seed=3) for _ in range(2))
    assert found.first == again.first
    assert found.ratio > 1.5
    cost, items = found.problem.cost, found.problem.graph.items
    assert set(cost.ravel()) <= set(range(1, 11))
    assert set(items.size) <= set(range(11))
    edges = list(zip(items.producer, items.read_task, items.size, strict=True))
    for task in range(len(cost)):
        kept = [(a - (a > task), b - (b > task), size) for a, b, size in edges if task not in (a, b)]
        assert ratio_on(hs.Problem.from_arrays(np.delete(cost, task, 0), kept), "heft", "cpop") < found.ratio


@pytest.mark.parametrize("first", ["heft", "random"])
def test_the_saved_problem_gives_the_same_ratio(hesched, first):
    printed = hesched(f"adversary {first} cpop --steps 200 --seed 5 --out case.json --json").json
    assert ratio_on(hs.load_problem("case.json"), first, "cpop") == printed["ratio"] > 1


def test_a_users_scheduler(hesched):
    Path("mine.py").write_text(ON_THE_FIRST_DEVICE)
    ran = hesched("adversary mine.py::stubborn heft --tasks 2 --devices 3 --steps 600 --out found")
    # At worst, two tasks of 10 follow each other where each could take 1 on a device of its own.
    assert "a ratio of 20.000" in ran.out
    assert {path.name for path in Path("found").iterdir()} == {"worst-case.json", "worst-case.png"}

    failed = hesched("adversary mine.py::stubborn:fail=true heft")
    assert failed.status == 2
    assert "mine.py:6" in failed.err
    assert "Problem.from_arrays([[" in failed.err


def test_a_scheduler_never_loses_to_itself(hesched):
    assert "No problem was found" in hesched("adversary heft heft --steps 20 --out case.json").out


@pytest.mark.parametrize(
    ("words", "cause"),
    [("hefty cpop", "did you mean 'heft'"), ("heft cpop --tasks 0", "tasks must be"), ("heft cpop --steps 0", "steps")],
)
def test_bad_input(hesched, words, cause):
    ran = hesched(f"adversary {words}")
    assert ran.status == 2
    assert cause in ran.err


def test_a_start_keeps_its_tasks_machine_and_range(hesched):
    cost = [[0.25, None], [1.7, 0.9], [3.1, 0.4], [0.6, 2.2]]
    names = {"tasks": list("zyxw"), "devices": ["cpu", "gpu"], "pins": {"x": "gpu"}}
    start = hs.Problem.from_arrays(cost, [(3, 1, 5e5), (1, 0, 1e6)], bandwidth=1e6, latency=0.1, **names)
    start.save("start.json")
    printed = hesched("adversary heft cpop --start start.json --steps 200 --out case.json --json").json
    found = hs.load_problem("case.json")
    assert ratio_on(found, "heft", "cpop") == printed["ratio"] > ratio_on(start, "heft", "cpop")
    assert (found.tasks, found.devices, found.constraints) == (start.tasks, start.devices, start.constraints)
    assert found.machine.links.time(0, 1, 1e6) == 1.1
    assert np.array_equal(np.isinf(found.cost), np.isinf(start.cost))
    assert 0.25 <= found.cost.min() <= found.cost[np.isfinite(found.cost)].max() <= 3.1
    assert hs.find_worst_case("heft", "cpop", start=found, steps=3).ratio >= printed["ratio"]
    assert "after (size)" in hesched("adversary heft cpop --start case.json --steps 3 --out next.json").out
    assert "one of this command's inputs" in hesched("adversary heft cpop --start case.json --out case.json").err
    assert "its own tasks and devices" in hesched("adversary heft cpop --start case.json --tasks 9").err
