"""A plan as a sequence of tasks on each device, with the longest paths to and from every task.

    d0   [ a ][   c   ]              c's head is the longest path to its end: a and c.
    d1   [b]           [ d ][ e ]    Its tail is the longest path from its start: c, d and e, if d reads c.

Tails are the heads of the plan run backwards, so each rule is written once, for a ``Side``. One order of all tasks is
kept that puts each after its producers and its device's earlier tasks. A move disturbs only a stretch of it, and only
the heads from there on and the tails up to there are worked out again.

The number of tasks stands for "no task". Its head and tail are 0, and it closes each sequence at both ends.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hesched.scheduling.model import Flags, Floats, Groups, Indices, Picker, Problem
from hesched.scheduling.model.objectives import MAKESPAN
from hesched.scheduling.simulation.timing import cost_model
from hesched.support.unwrapped import lean, outlined

Compact = NDArray[np.int32]


def suits(problem: Problem) -> bool:
    """Whether the objective is the makespan, and every plan's makespan is its longest path of costs and transfers.

    That is the papers' model with all links present. It may have forbidden devices, pins, releases and backends, but
    no contention, capacity, colocation, slowdown, input or output.
    """
    machine = problem.machine
    return bool(
        problem.objective.name == MAKESPAN
        and cost_model(problem).is_classic
        and machine.executor.picker is Picker.PLAN_ORDER
        and machine.links.is_complete
        and not (machine.slowdowns or problem.is_constrained or problem.graph.items.is_output.any())
    )


def transfer_share(problem: Problem) -> float:
    """An edge's mean time between any two devices, as a share of a task's mean cost on its fastest device."""
    sizes, (latency, pace) = problem.graph.items.size[problem.graph.items.read_item], _links(problem)
    transfer = float(latency.mean() + sizes.mean() * pace.mean()) if len(sizes) else 0.0
    return transfer and transfer / max(float(problem.least_cost.mean()), np.finfo(float).eps * transfer)


def _links(problem: Problem) -> tuple[Floats, Floats]:
    """By the producer's device and the consumer's: the latency, and the time for each unit of size."""
    model, pairs = cost_model(problem), np.ix_(problem.machine.memory, problem.machine.memory)
    return model.latency[..., 0][pairs], 1 / model.bandwidth[..., 0][pairs]


class Side(NamedTuple):
    """What comes before each task, or else what comes after it."""

    starts: Compact
    relatives: Compact
    sizes: Floats
    """Each task's edges, as in ``Groups``: its producers or consumers, and what passes between them."""
    relative: Compact
    """By task: the only one, in a job shop."""
    latency: Floats
    pace: Floats
    """By the relative's device and the task's."""
    least: Floats
    """By task: its release, or nothing."""
    neighbour: Compact
    """By task: the next on this side in its device's sequence."""
    path: Floats
    """By task: its head or its tail. Both include its own cost."""

    @classmethod
    def of(cls, task: Indices, relative: Indices, size: Floats, latency: Floats, pace: Floats, least: Floats) -> "Side":
        tasks = len(least)
        starts, edges = Groups.of(task, np.arange(len(task)), tasks)
        only, neighbour = np.full((2, tasks + 1), tasks, np.int32)
        only[task] = relative
        edge_lists = starts.astype(np.int32), relative[edges].astype(np.int32), size[edges]
        return cls(*edge_lists, only, latency.copy(), pace.copy(), least.copy(), neighbour, np.zeros(tasks + 1))


class Sequences(NamedTuple):
    before: Side
    after: Side
    is_job_shop: bool
    """Whether the edges form chains and take no time, and no task has a release. That spares the loops over edges."""
    cost: Floats
    device: Compact
    duration: Floats
    slot: Compact
    """By task: where it is, what it costs there, and its place in that sequence, counted from 1."""
    sequence: Compact
    filled: Compact
    load: Floats
    """By device: its tasks, their number and the sum of their costs."""
    order: Compact
    position: Compact
    """By task: its place in ``order``."""
    is_carried: Flags
    carried: Compact
    """Scratch for ``_carry``."""

    @classmethod
    def of(cls, problem: Problem) -> "Sequences":
        """They are empty until ``arrange`` fills them."""
        (tasks, devices), items = problem.cost.shape, problem.graph.items
        item, producer, consumer = items.dependencies()
        (latency, pace), size = _links(problem), items.size[item]
        before = Side.of(consumer, producer, size, latency, pace, problem.releases)
        after = Side.of(producer, consumer, size, latency.T, pace.T, np.zeros(tasks))
        has_chains = max(np.diff(side.starts).max() for side in (before, after)) <= 1
        device, slot, order, position, carried = np.zeros((5, tasks), np.int32)
        return cls(
            before,
            after,
            bool(has_chains and transfer_share(problem) == 0 and not problem.releases.any()),
            problem.cost.copy(),
            device,
            np.zeros(tasks),
            slot,
            np.full((devices, tasks + 2), tasks, np.int32),
            np.zeros(devices, np.int32),
            np.zeros(devices),
            order,
            position,
            np.zeros(tasks + 1, np.bool_),
            carried,
        )


def arrange(plan: Sequences, device: Indices, order: Indices) -> None:
    """Put in another plan, but for its times. ``order`` has every producer before its consumers."""
    tasks, devices = np.arange(len(order)), len(plan.filled)
    plan.device[:], plan.order[:], plan.position[order] = device, order, tasks
    plan.duration[:] = plan.cost[tasks, device]
    plan.filled[:], plan.load[:] = np.bincount(device, minlength=devices), np.bincount(device, plan.duration, devices)
    starts, by_device = Groups.of(device[order], order, devices)
    plan.slot[by_device] = tasks - starts[device[by_device]] + 1
    plan.sequence[device, plan.slot], plan.sequence[np.arange(devices), plan.filled + 1] = tasks, len(tasks)
    plan.before.neighbour[:-1] = plan.sequence[device, plan.slot - 1]
    plan.after.neighbour[:-1] = plan.sequence[device, plan.slot + 1]


@lean
def path_by_edges(plan: Sequences, side: Side, task: int, device: int) -> float:
    """The longest path that reaches the task through its edges on this side, were it on this device."""
    if plan.is_job_shop:
        return float(side.path[side.relative[task]])
    longest = float(side.least[task])
    for edge in range(side.starts[task], side.starts[task + 1]):
        longest = max(longest, path_by_edge(plan, side, edge, device))
    return longest


@lean
def path_by_edge(plan: Sequences, side: Side, edge: int, device: int) -> float:
    relative = side.relatives[edge]
    other = plan.device[relative]
    return float(side.path[relative] + (side.latency[other, device] + side.sizes[edge] * side.pace[other, device]))


@outlined
def retime(plan: Sequences, side: Side, first: int, count: int, step: int) -> None:
    """Work out the side's paths for ``count`` places of the order."""
    order, path, neighbour, relative, duration = plan.order, side.path, side.neighbour, side.relative, plan.duration
    if plan.is_job_shop:  # Much of all the time is spent here, and the compiler would not lift the test out.
        for index in range(count):
            task = order[first + index * step]
            path[task] = max(path[relative[task]], path[neighbour[task]]) + duration[task]
    else:
        for index in range(count):
            task = order[first + index * step]
            path[task] = max(path_by_edges(plan, side, task, plan.device[task]), path[neighbour[task]]) + duration[task]


@lean
def move(plan: Sequences, task: int, device: int, slot: int) -> tuple[int, int]:
    """Give the task this slot, which must close no cycle. Returns the first and last places of the order to retime."""
    before, after, sequence, none = plan.before, plan.after, plan.sequence, len(plan.order)
    old, behind, ahead = plan.device[task], before.neighbour[task], after.neighbour[task]
    after.neighbour[behind], before.neighbour[ahead] = ahead, behind
    for place in range(plan.slot[task], plan.filled[old]):
        sequence[old, place] = sequence[old, place + 1]
        plan.slot[sequence[old, place]] = place
    sequence[old, plan.filled[old]] = none
    plan.filled[old] -= 1
    plan.load[old] -= plan.duration[task]

    plan.filled[device] += 1
    sequence[device, plan.filled[device] + 1] = none
    for place in range(plan.filled[device], slot, -1):
        sequence[device, place] = sequence[device, place - 1]
        plan.slot[sequence[device, place]] = place
    sequence[device, slot], plan.slot[task] = task, slot
    plan.device[task], plan.duration[task] = device, plan.cost[task, device]
    plan.load[device] += plan.duration[task]
    behind, ahead = sequence[device, slot - 1], sequence[device, slot + 1]
    before.neighbour[task], after.neighbour[task] = behind, ahead
    after.neighbour[behind] = before.neighbour[ahead] = task

    here = there = plan.position[task]
    if behind != none and plan.position[behind] > here:
        there = plan.position[behind]
        _carry(plan, before, here, there, 1)
    elif ahead != none and plan.position[ahead] < here:
        there = plan.position[ahead]
        _carry(plan, after, here, there, -1)
    return min(here, there), max(here, there)


@outlined
def _carry(plan: Sequences, side: Side, here: int, there: int, step: int) -> None:
    """Mend the order: take the task at ``here`` past the one at ``there``, with all between that must follow it."""
    order, is_carried, count, hole = plan.order, plan.is_carried, 0, here
    for index in range(abs(there - here) + 1):
        task = order[here + index * step]
        follows = (index == 0) | is_carried[side.neighbour[task]] | is_carried[side.relative[task]]
        if not plan.is_job_shop:
            for edge in range(side.starts[task], side.starts[task + 1]):
                follows |= is_carried[side.relatives[edge]]
        if follows:
            is_carried[task], plan.carried[count] = True, task
            count += 1
        else:
            order[hole], plan.position[task] = task, hole
            hole += step
    for index in range(count):
        task = plan.carried[index]
        order[hole], plan.position[task], is_carried[task] = task, hole, False
        hole += step
