"""Plans that run tasks on several devices, and their optimum in plain Python."""

import itertools
import math
from contextlib import suppress

import numpy as np

import hesched as hs
from hesched.scheduling.model.runs import TaskRun, placement_of_runs
from hesched.scheduling.plans import checked_plan


def drawn_plan(problem, seed, share=0.5):
    """Any devices and backends, and any run of a producer for each reader, however foolish."""
    random, runs, homes = np.random.default_rng(seed), [], {}
    for task in problem.order.tolist():
        able = random.permutation(np.flatnonzero(np.isfinite(problem.cost[task]))).tolist()
        homes[task] = able[:1] + [device for device in able[1:] if random.random() < share]
        for device in random.permutation(homes[task]).tolist():
            backend = int(random.choice(np.flatnonzero(np.isfinite(problem.allowed_cost[task, device]))))
            sources = {producer: int(random.choice(homes[producer])) for producer in problem.predecessors(task)}
            runs.append(TaskRun(task, device, backend, sources, device == able[0]))
    return checked_plan(problem, placement_of_runs(problem, runs, random.random(len(homes))), "drawn")


def spendthrift(seed, promises=None):
    """A user's scheduler that duplicates at random, and notes the finish that the board gives for each run."""
    random, promises = np.random.default_rng(seed), {} if promises is None else promises

    @hs.scheduler("spendthrift")
    def place_anywhere(problem, board):
        while board.ready:
            task = int(random.choice(board.ready))
            first, *others = random.permutation(board.devices(task)).tolist()
            promises[task, first] = board.earliest_start(task, first) + problem.cost[task, first]
            board.place(task, first)
            for device in others[: random.integers(len(others) + 1)]:
                with suppress(hs.PlanError):
                    promises[task, device] = board.duplicate(task, device)

    return place_anywhere


def best_with_duplicates(document):
    """The least of each figure, over every set of runs in every order. A reader takes the data that comes first."""
    tasks, devices = document["tasks"], range(len(document["devices"]))
    number = {task["name"]: index for index, task in enumerate(tasks)}
    edges = [(number[edge["source"]], number[edge["target"]], edge["size"]) for edge in document["edges"]]
    power, best = document["power"], dict.fromkeys(("makespan", "tardiness", "energy"), math.inf)
    seen = set()

    def extend(ends, free):
        if (key := frozenset(ends.items())) in seen:
            return
        seen.add(key)
        firsts = [min(ends.get((task, each), math.inf) for each in devices) for task in range(len(tasks))]
        if max(firsts) < math.inf:
            late = sum(max(end - task.get("deadline", math.inf), 0) for task, end in zip(tasks, firsts, strict=True))
            work = sum(tasks[task]["cost"][at] * (power[at]["busy"] - power[at]["idle"]) for task, at in ends)
            figures = max(free), late, work + max(free) * sum(each["idle"] for each in power)
            best.update({name: min(best[name], value) for name, value in zip(best, figures, strict=True)})
        for task, device in itertools.product(range(len(tasks)), devices):
            arrivals = [
                min(ends.get((source, each), math.inf) + size * (each != device) for each in devices)
                for source, target, size in edges
                if target == task
            ]
            end = max(free[device], tasks[task].get("release", 0), *arrivals) + tasks[task]["cost"][device]
            if (task, device) not in ends and end < math.inf:
                extend(ends | {(task, device): end}, [end if each == device else free[each] for each in devices])

    extend({}, [0] * len(devices))
    return best
