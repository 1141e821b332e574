"""Branch and bound, which on a dozen tasks finds the optimum or proves that it has been found.

Each branch appends one ready task to one device, as early as it can start there. A plan is reached only in the order
of its starts, and of several unused devices that are alike only the first is tried.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Floats, Indices, Problem, upward_ranks
from hesched.scheduling.sweeps.cut import CutPlan, Mirrored
from hesched.support.jit import compiled_lean
from hesched.support.unwrapped import lean

_ROUNDING = 1e-12


class Branches(NamedTuple):
    twin: Indices
    """By device: the last one before it that is just like it, or ``NONE``."""
    least_cost: Floats
    level: Floats
    """By task: the longest path that starts with it, on the fastest devices and with free transfers."""
    device: Indices
    start: Floats
    finish: Floats
    """By task. The device is ``NONE`` until it is placed."""
    order: Indices
    next_branch: Indices
    was_free: Floats
    """By depth."""
    free: Floats
    placed: Indices
    """By device: when it is free, and how many tasks it has."""

    @classmethod
    def of(cls, problem: Problem, graph: Mirrored) -> "Branches":
        (tasks, devices), least = problem.cost.shape, problem.least_cost.copy()
        start, finish, was_free = np.zeros((3, tasks))
        device, order, next_branch = np.zeros((3, tasks), np.int64)
        return cls(
            *(_twins(graph), least, upward_ranks(problem.graph, least), device, start, finish),
            *(order, next_branch, was_free, np.zeros(devices), np.zeros(devices, np.int64)),
        )


def _twins(graph: Mirrored) -> Indices:
    cost, link = graph.times.cost, graph.link[0]
    twin, last_like = np.full(len(link), NONE), dict[bytes, int]()
    for device in range(len(link)):
        if (other := last_like.get(cost[:, device].tobytes())) is not None:
            swapped = np.arange(len(link))
            swapped[[device, other]] = other, device
            if (graph.link[:, device, swapped] == graph.link[:, other]).all():
                twin[device] = other
        last_like[cost[:, device].tobytes()] = device
    return twin


@compiled_lean
def is_exhausted(cut: CutPlan, tree: Branches, branches: int) -> bool:
    """Whether so many branches cover all that could beat the cut's best plan. A better one takes that plan's place."""
    return _is_exhausted(cut, tree, branches)


@lean
def _is_exhausted(cut: CutPlan, tree: Branches, branches: int) -> bool:
    tasks, devices, depth = len(tree.order), len(tree.free), 0
    for task in range(tasks):
        tree.device[task], tree.next_branch[task] = NONE, 0
    for device in range(devices):
        tree.free[device], tree.placed[device] = 0.0, 0
    for _ in range(branches):
        task, device = tree.next_branch[depth] // devices, tree.next_branch[depth] % devices
        if task == tasks:
            if depth == 0:
                return True
            depth -= 1
            _take_back(tree, depth)
        elif tree.device[task] != NONE or not _is_ready(cut.graph, tree, task):
            tree.next_branch[depth] += devices
        else:
            tree.next_branch[depth] += 1
            if _append(cut.graph, tree, depth, task, device):
                bound = _bound(cut.graph, tree, tree.start[task])
                if bound >= cut.now[0]["best"] * (1 - _ROUNDING):
                    _take_back(tree, depth)
                elif depth + 1 < tasks:
                    depth += 1
                    tree.next_branch[depth] = 0
                else:
                    cut.now[0]["best"] = bound
                    for index in range(tasks):
                        cut.best_device[index], cut.best_order[index] = tree.device[index], tree.order[index]
                    _take_back(tree, depth)
    return False


@lean
def _is_ready(graph: Mirrored, tree: Branches, task: int) -> bool:
    is_ready = True
    for edge in range(graph.starts[1, task], graph.starts[1, task + 1]):
        is_ready &= tree.device[graph.target[edge]] != NONE
    return is_ready


@lean
def _earliest(graph: Mirrored, tree: Branches, task: int, device: int) -> float:
    """As far as the task's producers are placed."""
    start = max(tree.free[device], graph.times.release[0, task])
    for edge in range(graph.starts[1, task], graph.starts[1, task + 1]):
        producer = graph.target[edge]
        if tree.device[producer] != NONE:
            delay = graph.times.delay[edge, graph.link[1, device, tree.device[producer]]]
            start = max(start, tree.finish[producer] + delay)
    return float(start)


@lean
def _is_spare(tree: Branches, device: int) -> bool:
    """Like devices come into use in their order, so this one is unused if its twin is."""
    return bool(tree.twin[device] != NONE and tree.placed[tree.twin[device]] == 0)


@lean
def _append(graph: Mirrored, tree: Branches, depth: int, task: int, device: int) -> bool:
    """It refuses what another branch covers. Of tasks that start together, those that take no time come first."""
    if _is_spare(tree, device):
        return False
    start = _earliest(graph, tree, task, device)
    if depth:
        last = tree.order[depth - 1]
        if start < tree.start[last] or (start == tree.start[last] < tree.finish[last] and task < last):
            return False
    tree.order[depth], tree.was_free[depth] = task, tree.free[device]
    tree.device[task], tree.start[task] = device, start
    tree.finish[task] = tree.free[device] = start + graph.times.cost[task, device]
    tree.placed[device] += 1
    return True


@lean
def _take_back(tree: Branches, depth: int) -> None:
    task = tree.order[depth]
    device, tree.device[task] = tree.device[task], NONE
    tree.free[device] = tree.was_free[depth]
    tree.placed[device] -= 1


@lean
def _bound(graph: Mirrored, tree: Branches, now: float) -> float:
    """The makespan, once all tasks are placed. No task that is still to come starts before ``now``."""
    bound = work = 0.0
    for device in range(len(tree.free)):
        bound, work = max(bound, tree.free[device]), work + max(tree.free[device], now)
    for task in range(len(tree.order)):
        if tree.device[task] == NONE:
            finish, work = np.inf, work + tree.least_cost[task]
            for device in range(len(tree.free)):
                if not _is_spare(tree, device):
                    finish = min(
                        finish, max(_earliest(graph, tree, task, device), now) + graph.times.cost[task, device]
                    )
            bound = max(bound, finish + tree.level[task] - tree.least_cost[task])
    return max(bound, work / len(tree.free))
