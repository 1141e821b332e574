"""How fast is a user's own inner loop: problem.evaluate against plain Python, and HEFT on a board against the built-in?

python experiments/benchmarks/inner_loop.py
"""

from functools import partial

import numpy as np
from harness import Target, judge, median_times, print_machine

import hesched as hs

POPULATION = 200
TARGETS = [
    Target("evaluate's speed / plain Python's, one order", ">=", 15),
    Target("the same, with an order for each row", ">=", 15),
    Target("HEFT on the board / the built-in, 100 tasks", "<=", 5),
    Target("the same, 1,000 tasks", "<=", 5),
]


def plain_evaluator(problem: hs.Problem):
    """As a researcher would write it for speed: lists only, and nothing that generated problems do not need."""
    graph, cost = hs.to_networkx(problem), problem.cost.tolist()
    index = {name: task for task, name in enumerate(problem.tasks)}
    inputs = [[(index[source], size) for source, _, size in graph.in_edges(name, "size")] for name in problem.tasks]

    def makespan(devices: list[int], order: list[int]) -> float:
        free, finish = [0.0] * len(problem.devices), [0.0] * len(order)
        for task in order:
            device = devices[task]
            start = free[device]
            for producer, size in inputs[task]:
                arrival = finish[producer] if devices[producer] == device else finish[producer] + size
                if arrival > start:
                    start = arrival
            finish[task] = free[device] = start + cost[task][device]
        return max(free)

    return makespan


def drawn_orders(problem: hs.Problem) -> np.ndarray:
    plans = (hs.schedule(problem, "random", seed=seed) for seed in range(POPULATION))
    return np.array([[problem.tasks.index(slot.name) for slot in plan.tasks] for plan in plans])


def against_plain_python(has_own_orders: bool) -> float:
    problem = hs.generate("layered", tasks=100, devices=4)
    devices = np.random.default_rng(0).integers(4, size=(POPULATION, 100))
    order = drawn_orders(problem) if has_own_orders else problem.order
    makespan, rows = plain_evaluator(problem), (devices.tolist(), np.broadcast_to(order, devices.shape).tolist())
    contenders = {"plain": lambda: list(map(makespan, *rows)), "evaluate": partial(problem.evaluate, devices, order)}
    np.testing.assert_allclose(contenders["evaluate"](), contenders["plain"](), rtol=1e-12)
    times = median_times(contenders)
    rates = ", ".join(f"{name} {POPULATION / seconds:,.0f}" for name, seconds in times.items())
    print(f"Rows a second, with {'an order for each' if has_own_orders else 'one order'}: {rates}")
    return times["plain"] / times["evaluate"]


def place_by(rank: np.ndarray, board: hs.Board) -> None:
    for task in np.argsort(-rank, kind="stable").tolist():
        board.place(task, board.soonest_device(task))


@hs.scheduler("on-board")
def on_board(problem: hs.Problem, board: hs.Board) -> None:
    rank = hs.ranks(problem, "upward")
    board.set_ranks(rank)
    place_by(rank, board)


@hs.scheduler("with-own-choice")
def with_own_choice(problem: hs.Problem, board: hs.Board) -> None:
    """It chooses from the finishes itself."""
    for task in np.argsort(-hs.ranks(problem, "upward"), kind="stable").tolist():
        board.place(task, board.earliest_finishes(task).argmin())


@hs.scheduler("with-own-ranks")
def with_own_ranks(problem: hs.Problem, board: hs.Board) -> None:
    """Its ranks are worked out in Python too, edge by edge."""
    rank, pairs = problem.cost.mean(axis=1), len(problem.devices) * (len(problem.devices) - 1)
    for task in reversed(problem.order.tolist()):
        onward = [problem.transfer_times(task, after).sum() / pairs + rank[after] for after in problem.successors(task)]
        rank[task] += max(onward, default=0)
    place_by(rank, board)


def against_built_in(tasks: int) -> float:
    problem = hs.generate("layered", tasks=tasks, devices=4)
    names = "heft", "on-board", "with-own-choice", "with-own-ranks"
    contenders = {name: partial(hs.schedule, problem, name) for name in names}
    np.testing.assert_allclose([run().makespan for run in contenders.values()], contenders["heft"]().makespan)
    times = median_times(contenders)
    print(f"HEFT on {tasks:,} tasks:", ", ".join(f"{name} {seconds * 1e3:.2f} ms" for name, seconds in times.items()))
    return times["on-board"] / times["heft"]


def main() -> None:
    print_machine()
    judge(TARGETS, [[*map(against_plain_python, (False, True)), *map(against_built_in, (100, 1000))]])


if __name__ == "__main__":
    main()
