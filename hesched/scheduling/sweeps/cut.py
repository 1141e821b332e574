"""A plan with a cut through its order, so that a move at the cut is judged without timing the whole plan.

A makespan is a longest path, along edges and from each task to the next on its device. Each task before the cut knows
its head, the longest path that ends with it. Each task beyond knows its tail, the longest path that starts with it.

    order   a  b  c | d  e  f  g  h  i  j
            heads     [window]  tails

A move changes a window that starts at the cut. No head and no later tail depends on that, so it is enough to find the
window's tails again. The cut moves on task by task, and at the end the plan is turned round: the edges are reversed,
which leaves every path as long as it was. So a move that is written for consumers serves producers in the next sweep.

Most moves leave the longest path as it is, which makes it a poor guide. A *soft* sweep therefore weighs each path by
``exp(sharpness * length)``, and keeps the sum of all the weights low. That takes the same steps, with a product for
each sum and a sum for each maximum.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import Floats, Groups, Indices, Problem
from hesched.support.unwrapped import lean, outlined

_FURTHEST_SORT = 64
_NOW = np.dtype([("side", "i8"), ("place", "i8"), ("stamp", "i8"), ("total", "f8"), ("ended", "f8"), ("best", "f8")])


class Lengths(NamedTuple):
    """What a path is made of."""

    cost: Floats
    """By task and device."""
    delay: Floats
    """By edge and kind of link."""
    release: Floats
    """By side and task. Turned round, a release comes after its task."""


class Mirrored(NamedTuple):
    """A problem as it is on side 0, and turned round on side 1."""

    starts: Indices
    """By side and task: its first edge to a consumer. Those to its producers are on the other side."""
    target: Indices
    """By edge."""
    link: Indices
    """By side, a task's device and its consumer's: the kind of link."""
    times: Lengths

    @classmethod
    def of(cls, problem: Problem) -> "Mirrored":
        tasks, (item, producer, consumer) = len(problem.tasks), problem.graph.items.dependencies()
        edges = Groups.of(np.append(producer, consumer + tasks), np.arange(2 * len(item)), 2 * tasks)
        link, examples = link_kinds(problem)
        sizes = np.tile(problem.graph.items.size[item], 2)[edges.members]
        delay = np.ascontiguousarray(problem.machine.links.time(*examples, sizes[:, None]))
        return cls(
            np.array([edges.starts[: tasks + 1], edges.starts[tasks:]]),
            np.append(consumer, producer)[edges.members],
            np.array([link, link.T]),
            Lengths(problem.cost.copy(), delay, np.array([problem.releases, np.zeros(tasks)])),
        )


def link_kinds(problem: Problem) -> tuple[Indices, tuple[Indices, Indices]]:
    """A number for each pair of devices, the same where copies take the same time, and two memories for each number."""
    links, memory = problem.machine.links, problem.machine.memory
    traits = np.empty(links.latency.shape[:2], np.complex128)  # Far quicker to sort than rows of two.
    traits.real, traits.imag = links.latency[..., 0], links.bandwidth[..., 0]
    np.fill_diagonal(traits, -1)
    _, first, kind = np.unique(traits.ravel(), return_index=True, return_inverse=True)
    return kind.reshape(traits.shape)[np.ix_(memory, memory)], np.divmod(first, len(traits))


class _Window(NamedTuple):
    """A move on trial. Its devices and tails are in the plan already, and the rest goes there if it is taken."""

    order: Indices
    behind: Floats
    entry: Floats
    ahead: Floats
    old_device: Indices
    old_path: Floats


class CutPlan(NamedTuple):
    graph: Mirrored
    weights: Lengths
    """The graph's times, or their weights in a soft sweep."""
    order: Indices
    device: Indices
    path: Floats
    """By task: its head if it is before the cut, and otherwise its tail."""
    behind: Floats
    """By task: the tail of the next task on its device."""
    entry: Floats
    """By task: when it has all that comes from before the cut."""
    waiting: Indices
    """By task: how many of its edges come from beyond the cut. It is -1 once the task is before the cut itself."""
    free: Floats
    ahead: Floats
    """By device: the head of its last task before the cut, and the tail of its first one beyond."""
    window: _Window
    best_order: Indices
    best_device: Indices
    now: np.ndarray[tuple[int, ...], np.dtype[np.void]]
    """One row. ``total`` is the makespan or the sum of the weights, ``ended`` is the longest path that ends before
    the cut, and ``best`` is the least makespan so far."""

    @classmethod
    def of(cls, graph: Mirrored, device: Indices, order: Indices) -> "CutPlan":
        tasks, devices = graph.times.cost.shape
        path, behind, entry, *by_task = np.zeros((6, tasks))
        free, ahead, by_device = np.zeros((3, devices))
        window = _Window(order.copy(), by_task[0], by_task[1], by_device, device.copy(), by_task[2])
        cut = cls(
            *(graph, Lengths(*map(np.copy, graph.times)), order.copy(), device.copy(), path, behind, entry),
            *(np.zeros(tasks, np.int64), free, ahead, window, order.copy(), device.copy(), np.zeros(1, _NOW)),
        )
        cut.now["best"] = np.inf
        cut.restart(device, order)
        return cut

    def restart(self, device: Indices, order: Indices) -> None:
        self.device[:], self.order[:], self.now["side"], self.now["place"] = device, order, 0, len(order)

    def soften(self, sharpness: float) -> None:
        """With a sharpness of 0, only the longest path counts. The sweep starts afresh, since its paths are stale."""
        for times, weights in zip(self.graph.times, self.weights, strict=True):
            with np.errstate(over="ignore"):  # What weighs too much for a float is as good as forbidden.
                weights[:] = np.exp(sharpness * times) if sharpness else times
        self.now["place"] = len(self.order)


@lean
def _either(one: float, other: float, is_soft: bool) -> float:
    return one + other if is_soft else one if one > other else other


@lean
def _then(one: float, other: float, is_soft: bool) -> float:
    return one * other if is_soft else one + other


@lean
def _tail(cut: CutPlan, lengths: Lengths, path: Floats, side: int, task: int, behind: float, is_soft: bool) -> float:
    graph, device = cut.graph, cut.device[task]
    tail = _either(behind, lengths.release[1 - side, task], is_soft)
    for edge in range(graph.starts[side, task], graph.starts[side, task + 1]):
        consumer = graph.target[edge]
        delay = lengths.delay[edge, graph.link[side, device, cut.device[consumer]]]
        tail = _either(tail, _then(delay, path[consumer], is_soft), is_soft)
    return _then(lengths.cost[task, device], tail, is_soft)


@lean
def _entry(cut: CutPlan, side: int, task: int, is_soft: bool) -> float:
    graph, entry = cut.graph, cut.weights.release[side, task]
    for edge in range(graph.starts[1 - side, task], graph.starts[1 - side, task + 1]):
        producer = graph.target[edge]
        if cut.waiting[producer] < 0:
            delay = cut.weights.delay[edge, graph.link[1 - side, cut.device[task], cut.device[producer]]]
            entry = _either(entry, _then(cut.path[producer], delay, is_soft), is_soft)
    return float(entry)


@lean
def turn(cut: CutPlan, is_soft: bool) -> None:
    """Turn the plan round, and put the cut at its start. A soft sweep learns its makespan only here."""
    now, order, graph = cut.now[0], cut.order, cut.graph
    side, tasks, tail, ahead = 1 - now["side"], len(order), cut.window.old_path, cut.window.ahead
    for place in range(tasks // 2):
        order[place], order[tasks - 1 - place] = order[tasks - 1 - place], order[place]
    for device in range(len(ahead)):
        cut.free[device] = cut.ahead[device] = ahead[device] = 0.0
    makespan = total = 0.0
    for place in range(tasks - 1, -1, -1):
        task = order[place]
        device = cut.device[task]
        tail[task] = ahead[device] = path = _tail(cut, graph.times, tail, side, task, ahead[device], False)
        makespan = max(makespan, graph.times.release[side, task] + path)
        if is_soft:
            path = _tail(cut, cut.weights, cut.path, side, task, cut.ahead[device], True)
        cut.behind[task], cut.entry[task] = cut.ahead[device], cut.weights.release[side, task]
        cut.path[task] = cut.ahead[device] = path
        cut.waiting[task] = graph.starts[1 - side, task + 1] - graph.starts[1 - side, task]
        total += cut.entry[task] * path
    now["side"], now["place"], now["ended"], now["total"] = side, 0, 0.0, total if is_soft else makespan
    _keep_if_best(cut, makespan)
    _sort_by_time(cut, tail, 1e-9 * makespan)


@lean
def _sort_by_time(cut: CutPlan, tail: Floats, rounding: float) -> None:
    """So neighbours in the order are neighbours in time. No task passes one that it waits for, so no path changes."""
    order, part = cut.order, np.random.random()
    for place in range(len(order)):
        task, hole = order[place], place
        tail[task] -= part * cut.graph.times.cost[task, cut.device[task]]
        while hole > max(place - _FURTHEST_SORT, 0) and tail[order[hole - 1]] < tail[task] - rounding:
            order[hole] = order[hole - 1]
            hole -= 1
        order[hole] = task


@outlined
def _keep_if_best(cut: CutPlan, makespan: float) -> None:
    now, last = cut.now[0], len(cut.order) - 1
    if makespan < now["best"]:
        now["best"] = makespan
        for index in range(last + 1):
            cut.best_device[index] = cut.device[index]
            cut.best_order[index] = cut.order[last - index if now["side"] else index]


@lean
def advance(cut: CutPlan, side: int, place: int, is_soft: bool) -> None:
    """Move the cut past the task at this place."""
    graph, task = cut.graph, cut.order[place]
    device = cut.device[task]
    head = _then(_either(cut.entry[task], cut.free[device], is_soft), cut.weights.cost[task, device], is_soft)
    cut.path[task] = cut.free[device] = head
    cut.ahead[device], cut.waiting[task] = cut.behind[task], -1
    cut.now[0]["ended"] = max(cut.now[0]["ended"], head + graph.times.release[1 - side, task])
    for edge in range(graph.starts[side, task], graph.starts[side, task + 1]):
        consumer = graph.target[edge]
        delay = cut.weights.delay[edge, graph.link[side, device, cut.device[consumer]]]
        cut.entry[consumer] = _either(cut.entry[consumer], _then(head, delay, is_soft), is_soft)
        cut.waiting[consumer] -= 1


@lean
def open_window(cut: CutPlan, first: int, last: int) -> float:
    """Save what a move may change. In a soft sweep, returns the weight of the paths that cross the cut into it."""
    window, weight = cut.window, 0.0
    for device in range(len(cut.ahead)):
        window.ahead[device] = cut.ahead[device]
        weight += cut.free[device] * cut.ahead[device]
    for place in range(first, last + 1):
        task = window.order[place] = cut.order[place]
        device = window.old_device[task] = cut.device[task]
        window.ahead[device], window.old_path[task] = cut.behind[task], cut.path[task]
        weight += cut.entry[task] * cut.path[task]
    return weight


@lean
def take_within(cut: CutPlan, side: int, first: int, last: int, weight: float, limit: float, is_soft: bool) -> None:
    """Take the move in the window if it leaves the total within the limit, and otherwise undo it."""
    window, now = cut.window, cut.now[0]
    total = _through_window(cut, side, first, last, limit, is_soft)
    if is_soft:
        total += max(now["total"] - weight, 0.0)
    elif total <= limit:  # Paths that pass the window by are as they were, so none is longer than the makespan.
        total = max(total, now["ended"])
        for place in range(last + 1, len(cut.order)):
            if total >= now["total"]:
                break
            total = _either(total, cut.entry[cut.order[place]] + cut.path[cut.order[place]], False)
    if total <= limit:
        for place in range(first, last + 1):
            task = cut.order[place] = window.order[place]
            cut.behind[task], cut.entry[task] = window.behind[task], window.entry[task]
        for device in range(len(cut.ahead)):
            cut.ahead[device] = window.ahead[device]
        now["total"] = total
        if not is_soft:
            _keep_if_best(cut, total)
    else:
        for place in range(first, last + 1):
            task = cut.order[place]
            cut.device[task], cut.path[task] = window.old_device[task], window.old_path[task]


@lean
def _through_window(cut: CutPlan, side: int, first: int, last: int, limit: float, is_soft: bool) -> float:
    """The paths that cross the cut into the window, or from one task of a device to the next."""
    window, total = cut.window, 0.0
    for place in range(last, first - 1, -1):
        task = window.order[place]
        device = cut.device[task]
        behind = window.behind[task] = window.ahead[device]
        tail = cut.path[task] = window.ahead[device] = _tail(cut, cut.weights, cut.path, side, task, behind, is_soft)
        entry = cut.entry[task] if device == window.old_device[task] else _entry(cut, side, task, is_soft)
        window.entry[task], total = entry, _either(total, _then(entry, tail, is_soft), is_soft)
        if total > limit:
            return total
    for device in range(len(cut.free)):
        total = _either(total, _then(cut.free[device], window.ahead[device], is_soft), is_soft)
    return total
