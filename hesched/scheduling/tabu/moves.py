"""Tabu search over the tasks of a critical path, after Mastrolilli and Gambardella (2000).

Only a change on a critical path can shorten a plan. A step draws one such path, which falls into blocks of tasks that
follow each other on one device, and weighs two kinds of move:

    d0   [ a ][ b ][ c ]        An insertion takes b to its best place on another device.
    d1          [x]     [ d ]   A slide takes b to an end of its block or beyond, or takes a or c anywhere.

No move is tried out. Its score is the longest path through the tasks that it touches, from the heads and tails as they
are. The best is made even if it lengthens the plan, and for some steps it may not be undone.

Where the devices' loads bound the makespan, paths are a poor guide: a busy device can shed work only onto others that
have shed theirs. So an insertion also pays for the work that it adds, and more so on a device that is loaded, or that
has often been critical.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Floats, Groups, Indices, Problem
from hesched.scheduling.tabu.sequences import (
    Compact,
    Sequences,
    Side,
    arrange,
    move,
    path_by_edge,
    path_by_edges,
    retime,
)
from hesched.support.jit import compiled_lean
from hesched.support.unwrapped import lean, outlined

_SLIDE_TENURE, _INSERTION_TENURE = (3.0, 0.04), (5.0, 0.2)
"""The steps until a move may be undone: a number, and one for each critical task. Chance adds up to as many again."""
_WORK_WEIGHT, _LOAD_WEIGHT, _PRESSURE_WEIGHT = 0.3, 0.05, 0.2
_FORGETTING = 0.0003
_NOISE = 0.02
"""Scores this close, as a share of a task's mean cost, are a tie."""
_MOST_PLACES = 48
"""So many are weighed for one task on one device. A step's time would otherwise be quadratic in a long block."""
_PAIRS = 2**12
"""The bans on pairs share a table of this size. A collision only bans one more move for a few steps."""
_ROUNDING, _TINY = 1e-12, 1e-300

_STATE = np.dtype(
    [(name, "i8") for name in ("random", "clock", "fruitless", "task", "device", "slot")]
    + [(name, "f8") for name in ("score", "best")]
)


class TabuWalk(NamedTuple):
    """Where the search stands, what it may not undo, and the best plan since it set out."""

    plan: Sequences
    devices: Groups
    """By task: those that can run it."""
    noise: float
    state: np.ndarray[tuple[int, ...], np.dtype[np.void]]
    """One record. It has the steps since the ``best`` makespan last fell, and the best move of this step so far."""
    critical: Compact
    pressure: Floats
    """By device: its recent share of the critical paths, where 1 is an even share."""
    rests_until: Indices
    """By task: the step from which it may move again."""
    returns_from: Indices
    """By task and device: the step from which it may go back there."""
    passes_from: Indices
    """By ``_pair`` of tasks: the step from which the later may pass the earlier."""
    best_device: Indices
    best_order: Indices
    best_finish: Floats

    @classmethod
    def of(cls, problem: Problem, seed: int) -> "TabuWalk":
        (tasks, devices), state = problem.cost.shape, np.zeros(1, _STATE)
        state["random"] = seed
        task, device = np.nonzero(np.isfinite(problem.cost))
        return cls(
            Sequences.of(problem),
            Groups.of(task, device, tasks),
            max(_NOISE * float(problem.least_cost.mean()), _TINY),
            state,
            critical=np.zeros(tasks, np.int32),
            pressure=np.ones(devices),
            rests_until=np.zeros(tasks, np.int64),
            returns_from=np.zeros((tasks, devices), np.int64),
            passes_from=np.zeros(_PAIRS, np.int64),
            best_device=np.zeros(tasks, np.int64),
            best_order=np.zeros(tasks, np.int64),
            best_finish=np.zeros(tasks),
        )


def set_out(walk: TabuWalk, device: Indices, order: Indices) -> None:
    """Start afresh from this plan. Only what was learnt of the pressure on the devices is kept."""
    arrange(walk.plan, device, order)
    walk.state["best"], walk.state["fruitless"] = np.inf, 0
    walk.rests_until[:] = walk.returns_from[:] = walk.passes_from[:] = 0
    advance(walk, 0, 0)


@compiled_lean
def advance(walk: TabuWalk, steps: int, patience: int) -> int:
    """Take so many steps, or stop after ``patience`` in a row that found no better plan. Returns how many it took."""
    plan, state, tasks = walk.plan, walk.state[0], len(walk.critical)
    first, last, taken = 0, tasks - 1, 0
    while True:
        retime(plan, plan.before, first, tasks - first, 1)
        retime(plan, plan.after, last, last + 1, -1)
        makespan = _note_makespan(walk)
        if taken == steps or state["fruitless"] >= patience:
            return taken
        taken += 1
        state["clock"] += 1
        state["fruitless"] += 1
        count = _draw_critical_path(walk, makespan)
        _choose_move(walk, count)
        if state["task"] == NONE:  # All are banned for now.
            first, last = tasks, -1
        else:
            _ban_undoing(walk, state["task"], state["device"], state["slot"], count)
            first, last = move(plan, state["task"], state["device"], state["slot"])


@lean
def _note_makespan(walk: TabuWalk) -> float:
    plan, state, makespan = walk.plan, walk.state[0], 0.0
    for device in range(len(plan.filled)):
        makespan = max(makespan, plan.before.path[plan.sequence[device, plan.filled[device]]])
    if makespan < state["best"] * (1 - _ROUNDING):
        state["best"], state["fruitless"] = makespan, 0
        for index in range(len(plan.order)):
            walk.best_device[index], walk.best_order[index] = plan.device[index], plan.order[index]
            walk.best_finish[index] = plan.before.path[index]
    return makespan


@lean
def _draw_critical_path(walk: TabuWalk, makespan: float) -> int:
    """Fill ``critical`` from the end of the plan backwards, and return its length. Ties are drawn at random."""
    plan, before, none = walk.plan, walk.plan.before, len(walk.critical)
    task, ties, count = none, 0, 0
    for device in range(len(plan.filled)):
        walk.pressure[device] *= 1 - _FORGETTING
        last = plan.sequence[device, plan.filled[device]]
        if before.path[last] == makespan:
            ties += 1
            task = last if _random(walk) * ties < 1 else task
    pressure_of_time = _FORGETTING * len(plan.filled) / max(makespan, _TINY)
    while task != none:
        device, cause, walk.critical[count] = plan.device[task], before.neighbour[task], task
        walk.pressure[device] += pressure_of_time * plan.duration[task]
        count += 1
        ready = path_by_edges(plan, before, task, device)
        if ready >= before.path[cause]:
            ties = int(ready == before.path[cause] and cause != none)
            cause = cause if ties else none
            for edge in range(before.starts[task], before.starts[task + 1]):
                if plan.is_job_shop or path_by_edge(plan, before, edge, device) == ready:
                    ties += 1
                    cause = before.relatives[edge] if _random(walk) * ties < 1 else cause
        task = cause
    return count


@lean
def _choose_move(walk: TabuWalk, count: int) -> None:
    plan, state, critical = walk.plan, walk.state[0], walk.critical
    state["task"], state["score"] = NONE, np.inf
    latest, earliest = 0, -1  # Where the block's ends stand in ``critical``.
    for index in range(count):
        if index > earliest:
            latest = earliest = index
            while earliest + 1 < count and plan.before.neighbour[critical[earliest]] == critical[earliest + 1]:
                earliest += 1
        task = critical[index]
        if walk.rests_until[task] > state["clock"]:
            continue
        for option in range(walk.devices.starts[task], walk.devices.starts[task + 1]):
            device = walk.devices.members[option]
            if device != plan.device[task] and walk.returns_from[task, device] <= state["clock"]:
                _weigh_insertion(walk, task, device)
        # Nothing is gained by another task's starting the plan's first block, or ending its last.
        if index > latest:
            opens_block = index == earliest and (index < count - 1 or plan.before.least[task] > 0)
            _weigh_slides(walk, plan.before, plan.after, task, 1, 1 if opens_block else index - latest)
        if index < earliest:
            closes_block = index == latest and index > 0
            _weigh_slides(walk, plan.after, plan.before, task, -1, 1 if closes_block else earliest - index)


@lean
def _weigh_insertion(walk: TabuWalk, task: int, device: int) -> None:
    """Of the device's tasks, some first ones end before this is ready, and some have longer tails than its edges give.

    The first kind include all that it depends on, and the second none that depend on it. So no place between the ends
    of the two runs closes a cycle unless the first is the longer, and then all those places score the same.
    """
    plan, sequence, head, tail = walk.plan, walk.plan.sequence, walk.plan.before.path, walk.plan.after.path
    ready, onward = path_by_edges(plan, plan.before, task, device), path_by_edges(plan, plan.after, task, device)
    cost, toll = plan.cost[task, device], _toll(walk, task, device)
    if max(ready + onward, plan.load[device]) + cost + toll > walk.state[0]["score"]:
        return
    done, urgent, earlier, span = 0, 0, 0, plan.filled[device] + 1
    while span > 1:  # Three bisections at once, without a branch to mispredict.
        half = span >> 1
        done += half * (head[sequence[device, done + half]] <= ready)
        urgent += half * (tail[sequence[device, urgent + half]] > onward)
        earlier += half * (plan.position[sequence[device, earlier + half]] < plan.position[task])
        span -= half
    if urgent < done:  # The place that agrees with the order is safe, and so is the nearest of these to it.
        done = urgent = min(max(earlier, urgent), done)
    shortest, best, slot = np.inf, 0, done + 1
    while slot <= urgent + 1:
        length = max(ready, head[sequence[device, slot - 1]]) + cost + max(onward, tail[sequence[device, slot]])
        if length < shortest:
            shortest, best = length, slot
        slot += 1 + (urgent - done) // _MOST_PLACES
    _offer(walk, task, device, best, shortest + toll)


@lean
def _toll(walk: TabuWalk, task: int, device: int) -> float:
    plan = walk.plan
    old, old_cost, cost = plan.device[task], plan.duration[task], plan.cost[task, device]
    return float(
        _WORK_WEIGHT * (cost - old_cost)
        + _LOAD_WEIGHT * (plan.load[device] + cost - plan.load[old])
        + _PRESSURE_WEIGHT * (walk.pressure[device] * cost - walk.pressure[old] * old_cost)
    )


@outlined
def _weigh_slides(walk: TabuWalk, back: Side, front: Side, task: int, step: int, fewest: int) -> None:
    """Weigh taking the task past ``fewest`` or more of its neighbours on the side ``front``, which is ``step`` away."""
    plan, state, none = walk.plan, walk.state[0], len(walk.critical)
    device, slot, onward = plan.device[task], plan.slot[task], path_by_edges(plan, front, task, plan.device[task])
    if fewest > _MOST_PLACES:
        return
    if fewest > 1 and back.path[plan.sequence[device, slot + step * fewest]] + onward > state["score"]:
        return  # It would end no sooner than the block does now.
    ready, free = path_by_edges(plan, back, task, device), back.path[back.neighbour[task]]
    other, through_passed = front.neighbour[task], 0.0
    for passed in range(1, _MOST_PLACES + 1):
        if other == none or _may_depend(plan, back, front, task, other):
            return
        if walk.passes_from[_pair(task, other) if step > 0 else _pair(other, task)] > state["clock"]:
            return
        free = max(free, path_by_edges(plan, back, other, device)) + plan.duration[other]
        through_passed = max(through_passed, free + path_by_edges(plan, front, other, device))
        finish = max(free, ready) + plan.duration[task]
        length, other = max(through_passed, finish + onward), front.neighbour[other]
        if length > state["score"]:  # It only grows from here on.
            return
        if passed >= fewest:
            _offer(walk, task, device, slot + step * passed, max(length, finish + front.path[other]))
            if front.path[other] <= onward:
                return


@lean
def _may_depend(plan: Sequences, back: Side, front: Side, task: int, other: int) -> bool:
    """Whether a path may lead from one of the task's edges on the side ``front`` to the other. It misses none."""
    for edge in range(front.starts[task], front.starts[task + 1]):
        relative = front.relatives[edge]
        if relative == other or (
            back.path[other] >= back.path[relative] + plan.duration[other]
            and front.path[relative] >= front.path[other] + plan.duration[relative]
        ):
            return True
    return False


@lean
def _offer(walk: TabuWalk, task: int, device: int, slot: int, score: float) -> None:
    state = walk.state[0]
    if score <= state["score"]:
        score += walk.noise * _random(walk)
        if score < state["score"]:
            state["task"], state["device"], state["slot"], state["score"] = task, device, slot, score


@lean
def _ban_undoing(walk: TabuWalk, task: int, device: int, slot: int, count: int) -> None:
    """The task also rests for half that time, or it would go on to a place that is as good as its old one."""
    plan, clock = walk.plan, walk.state[0]["clock"]
    least, for_each = _SLIDE_TENURE if device == plan.device[task] else _INSERTION_TENURE
    tenure = int((least + for_each * count) * (1 + _random(walk)))
    walk.rests_until[task] = clock + tenure // 2
    if device != plan.device[task]:
        walk.returns_from[task, plan.device[task]] = clock + tenure
        return
    for place in range(slot, plan.slot[task]):
        walk.passes_from[_pair(task, plan.sequence[device, place])] = clock + tenure
    for place in range(plan.slot[task] + 1, slot + 1):
        walk.passes_from[_pair(plan.sequence[device, place], task)] = clock + tenure


@lean
def _pair(earlier: int, later: int) -> int:
    return int(np.int64(earlier) * 1597 + later) & (_PAIRS - 1)


@lean
def _random(walk: TabuWalk) -> float:
    """From 0 up to 1. The generator is the walk's own, so that neither threads nor slices change what it draws."""
    state = walk.state[0]
    state["random"] = (state["random"] * 1664525 + 1013904223) & 0xFFFF_FFFF
    return float(state["random"] / 2**32)
