"""The priorities that a list scheduler can take its tasks by. Each gives a rank by task, and the highest goes first."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hesched.scheduling.model import Dataflow, Floats, Indices, Problem, group, ready_order, upward_ranks
from hesched.scheduling.simulation.timing import CostModel, cost_model, link_piece, link_time
from hesched.scheduling.ties import rounded
from hesched.support.errors import InputError, require, require_among, require_type, users_code
from hesched.support.jit import compiled


def by_descending(problem: Problem, rank: Floats) -> Indices:
    """The tasks by descending rank, then by index, and never ahead of their producers."""
    return ready_order(problem.graph.flow, rounded(rank), False)


def upward(problem: Problem) -> Floats:
    """The longest path to an exit, in mean costs and mean transfers."""
    return upward_ranks(problem.graph, mean_costs(problem), mean_transfers(problem))


def downward(problem: Problem) -> Floats:
    """The longest path from an entry, negated so that the nearest task goes first."""
    return -_paths_from_entries(problem.graph.flow, problem.order, mean_costs(problem), mean_transfers(problem))


def critical(problem: Problem) -> Floats:
    """The longest path through the task."""
    return upward(problem) - downward(problem)


def static_level(problem: Problem) -> Floats:
    """The longest path to an exit, in mean costs alone."""
    return upward_ranks(problem.graph, mean_costs(problem))


def optimistic(problem: Problem) -> Floats:
    """The task's mean optimistic cost, over the devices that can run it."""
    return np.asarray(optimistic_table(problem).mean(axis=1, where=np.isfinite(problem.cost)))


def latest_finishes(problem: Problem) -> Floats:
    """By task: its deadline, or sooner if a consumer could otherwise not keep its own on its fastest device."""
    latest = np.minimum(problem.deadlines, problem.overall_deadline)
    for task in problem.order[::-1].tolist():
        producers = problem.predecessors(task)
        latest[producers] = np.minimum(latest[producers], latest[task] - problem.least_cost[task])
    return latest


def listed(problem: Problem) -> Floats:
    """The problem's own order."""
    return np.arange(len(problem.tasks), 0, -1, dtype=np.float64)


def mean_costs(problem: Problem) -> Floats:
    """Each task's mean cost over the devices that can run it."""
    return _finite_means(problem.cost_or_launch)


def mean_transfers(problem: Problem) -> Floats:
    """Each item's mean time from one device to another, over the pairs of different devices that are linked."""
    return _mean_transfers(cost_model(problem))


def optimistic_table(problem: Problem) -> Floats:
    """By task and device: the time from its finish to an exit, if all that follows found its best device free."""
    return _optimistic_costs(problem.graph.flow, problem.order, problem.cost_or_launch, mean_transfers(problem))


PRIORITIES: dict[str, Callable[[Problem], Floats]] = {
    "upward": upward,
    "downward": downward,
    "critical": critical,
    "static-level": static_level,
    "optimistic": optimistic,
    "longest": mean_costs,
    "shortest": lambda problem: -mean_costs(problem),
    "listed": listed,
}
Priority = str | Callable[[Problem], Any]
"""The name of one of those, or a user's function."""


def require_priority(priority: Priority) -> None:
    if not callable(priority):
        require_among("priority", str(priority), PRIORITIES)


def ranks(problem: Problem, priority: str = "upward") -> Floats:
    """By task: one of ``ListScheduler``'s priorities, for a scheduler of the user's own."""
    require_type("problem", problem, Problem)
    require_priority(priority)
    return np.array(ranks_by(problem, priority))


def ranks_by(problem: Problem, priority: Priority) -> Floats:
    if isinstance(priority, str):
        return PRIORITIES[priority](problem)
    with users_code():
        given = priority(problem)
    misfit = f"the priority must give one number for each of the {len(problem.tasks)} tasks"
    try:
        rank = np.array(given, np.float64)
    except (TypeError, ValueError):
        raise InputError(misfit) from None
    require(rank.shape == (len(problem.tasks),), misfit)
    if not np.isfinite(rank).all():
        task = np.isfinite(rank).argmin()
        raise InputError(f"task {problem.tasks[task]!r} has the priority {rank[task]}; it must be finite")
    return rank


@compiled
def _finite_means(table: Floats) -> Floats:
    means = np.zeros(len(table))
    for row in range(len(table)):
        count = 0
        for column in range(table.shape[1]):
            if table[row, column] < np.inf:
                means[row] += table[row, column]
                count += 1
        means[row] /= count
    return means


@compiled
def _mean_transfers(model: CostModel) -> Floats:
    """All links bend at the same sizes, so their mean is one more piecewise-linear curve."""
    sizes, bends = model.flow.size, model.link_sizes
    latency, per_byte, pairs = np.zeros(len(bends)), np.zeros(len(bends)), 0
    for first, source in enumerate(model.memory):
        for second, target in enumerate(model.memory):
            if first != second and link_time(model, source, target, 0.0) < np.inf:
                pairs += 1
                for piece in range(len(bends)):
                    latency[piece] += model.latency[source, target, piece]
                    per_byte[piece] += 1 / model.bandwidth[source, target, piece]
    mean = np.zeros(len(sizes))
    if pairs:
        for item in range(len(sizes)):
            piece = link_piece(model, sizes[item])
            mean[item] = (latency[piece] + (sizes[item] - bends[piece]) * per_byte[piece]) / pairs + model.handoff
    return mean


@compiled
def _paths_from_entries(flow: Dataflow, order: Indices, task_weight: Floats, item_weight: Floats) -> Floats:
    """The weight of the heaviest path from an entry to each task, the task left out."""
    rank = np.zeros(len(order))
    for task in order:
        for item in group(flow.writes, task):
            for consumer in group(flow.consumers, item):
                rank[consumer] = max(rank[consumer], rank[task] + task_weight[task] + item_weight[item])
    return rank


@compiled
def _optimistic_costs(flow: Dataflow, order: Indices, cost: Floats, item_weight: Floats) -> Floats:
    table, least = np.zeros(cost.shape), np.full(len(order), np.inf)
    for task in order[::-1]:
        for item in group(flow.writes, task):
            for consumer in group(flow.consumers, item):
                moving = least[consumer] + item_weight[item]
                for device in range(cost.shape[1]):
                    staying = table[consumer, device] + cost[consumer, device]
                    table[task, device] = max(table[task, device], min(staying, moving))
        for device in range(cost.shape[1]):
            least[task] = min(least[task], table[task, device] + cost[task, device])
    return table
