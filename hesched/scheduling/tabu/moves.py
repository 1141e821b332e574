"""Tabu search over the tasks of a critical path, after Mastrolilli and Gambardella (2000)."""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Floats, Groups, Indices, Problem
from hesched.scheduling.tabu.sequences import Compact, Sequences, Side, move, path_by_edge, path_by_edges, retime
from hesched.support.jit import compiled_lean
from hesched.support.unwrapped import lean, outlined

_PAIRS = 2**12
KNOBS = dict(
    a=5,
    b=0.1,
    c=5,
    d=0.1,
    other=1.0,
    new=1.0,
    same=1.0,
    pair=1.0,
    asp=1,
    work=0.3,
    bal=0.0,
    noise=1e-6,
    inner=0,
    cross=0,
)
WALK = np.dtype(
    [(name, "i8") for name in ("random", "clock", "fruitless", "task", "device", "slot")]
    + [("score", "f8"), ("best", "f8"), ("scale", "f8")]
    + [(k, "f8") for k in KNOBS]
)


class Walk(NamedTuple):
    plan: Sequences
    devices: Groups
    """By task: those that can run it."""
    state: np.ndarray[tuple[int, ...], np.dtype[np.void]]
    critical: Compact
    banned_until: Indices
    pair_banned_until: Indices
    best_device: Indices
    best_order: Indices
    best_finish: Floats

    @classmethod
    def of(cls, problem: Problem, seed: int) -> "Walk":
        tasks, state = len(problem.tasks), np.zeros(1, WALK)
        state["random"], state["scale"] = seed, problem.least_cost.mean()
        for k, v in KNOBS.items():
            state[k] = v
        task, device = np.nonzero(np.isfinite(problem.cost))
        bans = np.zeros(problem.cost.shape, np.int64), np.zeros(_PAIRS, np.int64)
        best = np.zeros(tasks, np.int64), np.zeros(tasks, np.int64), np.zeros(tasks)
        return cls(
            Sequences.of(problem), Groups.of(task, device, tasks), state, np.zeros(tasks, np.int32), *bans, *best
        )


@compiled_lean
def advance(walk: Walk, steps: int, patience: int) -> int:
    """Take so many steps, or stop after ``patience`` in a row that found no better plan. Returns how many it took."""
    plan, state, tasks = walk.plan, walk.state[0], len(walk.critical)
    first, last, taken = 0, tasks - 1, 0
    while True:
        retime(plan, plan.before, first, tasks - first, 1)
        retime(plan, plan.after, last, last + 1, -1)
        makespan = _note_best(walk)
        if taken == steps or state["fruitless"] >= patience:
            return taken
        first, last = _step(walk, makespan)
        taken += 1


@lean
def _note_best(walk: Walk) -> float:
    plan, state, makespan = walk.plan, walk.state[0], 0.0
    for device in range(len(plan.count)):
        makespan = max(makespan, plan.before.path[plan.sequence[device, plan.count[device]]])
    if makespan < state["best"] * (1 - 1e-12):
        state["best"], state["fruitless"] = makespan, 0
        for index in range(len(plan.order)):
            walk.best_device[index], walk.best_order[index] = plan.device[index], plan.order[index]
            walk.best_finish[index] = plan.before.path[index]
    return makespan


@lean
def _step(walk: Walk, makespan: float) -> tuple[int, int]:
    plan, state, critical = walk.plan, walk.state[0], walk.critical
    state["clock"] += 1
    state["fruitless"] += 1
    state["task"], state["score"] = NONE, np.inf
    count, first, last = _draw_critical_path(walk, makespan), 0, -1
    for index in range(count):
        task = critical[index]
        if index > last:
            first = last = index
            while last + 1 < count and plan.before.neighbour[critical[last]] == critical[last + 1]:
                last += 1
        for option in range(walk.devices.starts[task], walk.devices.starts[task + 1]):
            device = walk.devices.members[option]
            limit = np.inf
            if walk.banned_until[task, device] > state["clock"]:
                if state["asp"] == 0:
                    continue
                limit = state["best"]
            if device != plan.device[task]:
                _weigh_insertion(walk, task, device, limit)
            elif first < last:
                inner = state["inner"] > 0
                if index > first:
                    _weigh_slides(
                        walk,
                        plan.before,
                        plan.after,
                        task,
                        1,
                        1 if inner or (index == last and (last < count - 1 or state["inner"] == 0)) else index - first,
                        limit,
                    )
                if index < last:
                    _weigh_slides(
                        walk,
                        plan.after,
                        plan.before,
                        task,
                        -1,
                        1 if inner or (index == first and (first > 0 or state["inner"] == 0)) else last - index,
                        limit,
                    )
    if state["task"] == NONE:
        return len(critical), -1
    task, device, slot = state["task"], state["device"], state["slot"]
    old, clock = plan.device[task], state["clock"]
    if device == old:
        tenure = (state["a"] + state["b"] * count) * (1 + _random(walk))
        for option in range(walk.devices.starts[task], walk.devices.starts[task + 1]):
            other = walk.devices.members[option]
            walk.banned_until[task, other] = max(
                walk.banned_until[task, other],
                clock + int(tenure * (state["same"] if other == old else state["cross"])),
            )
        for place in range(slot, plan.slot[task]):
            walk.pair_banned_until[_pair(plan.sequence[old, place], task)] = clock + int(tenure * state["pair"])
        for place in range(plan.slot[task] + 1, slot + 1):
            walk.pair_banned_until[_pair(task, plan.sequence[old, place])] = clock + int(tenure * state["pair"])
    else:
        tenure = (state["c"] + state["d"] * count) * (1 + _random(walk))
        for option in range(walk.devices.starts[task], walk.devices.starts[task + 1]):
            other = walk.devices.members[option]
            walk.banned_until[task, other] = clock + int(
                tenure * (1.0 if other == old else state["new"] if other == device else state["other"])
            )
    return move(plan, task, device, slot)


@lean
def _draw_critical_path(walk: Walk, makespan: float) -> int:
    """Fill ``critical`` from the end of the plan backwards, and return its length. Ties are drawn at random."""
    plan, before, none = walk.plan, walk.plan.before, len(walk.critical)
    task, ties, count = none, 0, 0
    for device in range(len(plan.count)):
        last = plan.sequence[device, plan.count[device]]
        if before.path[last] == makespan:
            ties += 1
            task = last if _random(walk) * ties < 1 else task
    while task != none:
        walk.critical[count] = task
        count += 1
        device, cause = plan.device[task], before.neighbour[task]
        ready = path_by_edges(plan, before, task, device)
        if ready >= before.path[cause]:
            ties = int(ready == before.path[cause])
            cause = cause if ties else none
            for edge in range(before.starts[task], before.starts[task + 1]):
                if plan.is_job_shop or path_by_edge(plan, before, edge, device) == ready:
                    ties += 1
                    cause = before.relatives[edge] if _random(walk) * ties < 1 else cause
        task = cause
    return count


@lean
def _weigh_insertion(walk: Walk, task: int, device: int, limit: float) -> None:
    plan, state = walk.plan, walk.state[0]
    sequence, head, tail, cost = plan.sequence, plan.before.path, plan.after.path, plan.cost[task, device]
    ready, onward = path_by_edges(plan, plan.before, task, device), path_by_edges(plan, plan.after, task, device)
    bias = state["work"] * (cost - plan.duration[task]) + state["bal"] * (
        plan.load[device] + cost - plan.load[plan.device[task]]
    )
    if max(ready + onward, plan.load[device]) + cost + bias > state["score"]:
        return
    early, late, span = 0, 0, plan.count[device] + 1
    while span > 1:
        half = span >> 1
        early += half * (head[sequence[device, early + half]] <= ready)
        late += half * (tail[sequence[device, late + half]] > onward)
        span -= half
    while late < early and plan.position[sequence[device, late + 1]] < plan.position[task]:
        late += 1
    shortest, best = np.inf, 0
    for slot in range(min(early, late) + 1, late + 2):
        length = max(ready, head[sequence[device, slot - 1]]) + cost + max(onward, tail[sequence[device, slot]])
        if length < shortest:
            shortest, best = length, slot
    if shortest < limit:
        _offer(walk, task, device, best, shortest + bias)


@outlined
def _weigh_slides(walk: Walk, back: Side, front: Side, task: int, step: int, fewest: int, limit: float) -> None:
    """Weigh taking the task past ``fewest`` or more of its neighbours on the side ``front``."""
    plan, state, none = walk.plan, walk.state[0], len(walk.critical)
    device, duration = plan.device[task], plan.duration[task]
    ready, onward = path_by_edges(plan, back, task, device), path_by_edges(plan, front, task, device)
    free, through_passed, passed, other = back.path[back.neighbour[task]], 0.0, 0, front.neighbour[task]
    while other != none and not _may_depend(plan, back, front, task, other):
        if walk.pair_banned_until[_pair(other, task) if step > 0 else _pair(task, other)] > state["clock"]:
            if state["asp"] == 0:
                return
            limit = state["best"]
        free = max(free, path_by_edges(plan, back, other, device)) + plan.duration[other]
        through_passed = max(through_passed, free + path_by_edges(plan, front, other, device))
        finish = max(free, ready) + duration
        length = max(through_passed, finish + onward)
        if length > state["score"] or length >= limit:
            return
        passed, other = passed + 1, front.neighbour[other]
        if passed >= fewest:
            length = max(length, finish + front.path[other])
            if length < limit:
                _offer(walk, task, device, plan.slot[task] + step * passed, length)
            if front.path[other] <= onward:
                return


@lean
def _may_depend(plan: Sequences, back: Side, front: Side, task: int, other: int) -> bool:
    """Whether a path may lead from the task to the other through an edge. If one does, this says so."""
    for edge in range(front.starts[task], front.starts[task + 1]):
        relative = front.relatives[edge]
        if relative == other or (
            back.path[other] >= back.path[relative] + plan.duration[other]
            and front.path[relative] >= front.path[other] + plan.duration[relative]
        ):
            return True
    return False


@lean
def _offer(walk: Walk, task: int, device: int, slot: int, score: float) -> None:
    state = walk.state[0]
    if score <= state["score"]:
        score += state["noise"] * state["scale"] * _random(walk)
        if score < state["score"]:
            state["task"], state["device"], state["slot"], state["score"] = task, device, slot, score


@lean
def _pair(earlier: int, later: int) -> int:
    return (int(earlier) * 1597 + int(later)) & (_PAIRS - 1)


@lean
def _random(walk: Walk) -> float:
    """From 0 up to 1. The generator is the walk's own, so that neither threads nor slices change what it draws."""
    state = walk.state[0]
    state["random"] = (state["random"] * 1664525 + 1013904223) & 0xFFFF_FFFF
    return float(state["random"] / 2**32)
