"""Simulated annealing over a device for each task and one order of all tasks, in compiled code.

A move gives one task another place in the order, between its last producer and its first consumer, and
often another device; or it trades the devices of two tasks that are near each other in the order. Colocated tasks
change device together, and a move that overfills a memory is never taken.

The score is the makespan, the tardiness or the energy. The first two are poor guides, since most moves leave them as
they are. So a move is also judged by the work done, which rewards any task that moves to where it is cheap, and by the
mean finish, which rewards any slack.

The package ``sweeps`` is faster where it applies: for the makespan in the papers' model, without capacities or
colocation. Otherwise, in that model a move cannot affect the tasks before it in the order, so only the rest are timed
again, in one pass. Any other model takes a whole simulation for each move.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Floats, Indices, Layouts, group, unsigned
from hesched.scheduling.model.layouts import find_permutes
from hesched.scheduling.model.pools import Pools
from hesched.scheduling.simulation import timing
from hesched.scheduling.simulation.events import run_events
from hesched.scheduling.simulation.interference import read_times
from hesched.scheduling.simulation.memory import live_peaks
from hesched.scheduling.simulation.timing import CostModel, Times
from hesched.scheduling.ties import is_sooner
from hesched.support.jit import compiled, lean

_WORK_WEIGHT, _FINISH_WEIGHT = 0.6, 0.5
_TRADE_SHARE, _DEVICE_SHARE = 0.3, 0.6
_TRADE_REACH = 12
_RESORT_EVERY = 256


class Weights(NamedTuple):
    """A score, as a sum of terms that are all times."""

    makespan: float
    busy: Floats
    """By device: the weight of the time that it works. It is empty if that does not count."""
    deadline: Floats
    """By task, and last for the makespan. It is empty if being late does not count."""
    limit: float
    """No move may take the makespan beyond this."""


class Walk(NamedTuple):
    """Where the search stands, and the best place that it has been."""

    device: Indices
    order: Indices
    best_device: Indices
    best_order: Indices
    best_score: Floats
    weights: Weights
    backend: Indices
    """By task and device. A task keeps the one that suits it among its neighbours, had they all that device."""
    layouts: Layouts
    pools: Pools
    bundle: Indices
    is_constrained: bool
    in_one_pass: bool
    first_ready: bool
    """Whether the executor picks the first ready task, so that the order only settles ties."""


class _Scratch(NamedTuple):
    times: Times
    duration: Floats
    position: Indices
    """By task: its cost where it is, and its place in the order."""
    earlier_finish: Floats
    """By place in the order: the finish that the move on trial has overwritten."""
    free: Floats
    live: Floats
    """By pool: the peak of its live items in the last simulation."""


@compiled
def anneal(model: CostModel, walk: Walk, steps: int, temperature: float, guidance: float, seed: int) -> None:
    """Take ``steps`` moves at one temperature. ``guidance`` scales what counts besides the score."""
    np.random.seed(seed)
    device, order, tasks, devices = walk.device, walk.order, len(walk.order), len(model.lane)
    duration, position = np.empty(tasks), np.empty(tasks, np.int64)
    times, live = timing.no_times(model, device), np.zeros(len(walk.pools.capacity))
    scratch = _Scratch(times, duration, position, np.zeros(tasks), np.zeros(devices), live)
    for task in range(tasks):
        duration[task] = _cost(model, walk, task, device[task])
    work_weight, finish_weight = guidance * _WORK_WEIGHT / devices, guidance * _FINISH_WEIGHT / tasks
    score = 0.0
    for step in range(steps):
        if step % _RESORT_EVERY == 0:
            if walk.in_one_pass:
                makespan, _ = _one_pass(model, order, scratch, 0)
                _sort_by_start(scratch, order)  # So neighbours in the order are neighbours in time. No time changes.
            else:
                makespan, _ = _simulation(model, walk, scratch)
            score = _score(walk.weights, scratch, makespan)
            for place in range(tasks):
                position[order[place]] = place

        task = other = np.random.randint(tasks)
        was, here = device[task], position[task]
        there, wanted, kind = here, was, np.random.random()
        if kind < _TRADE_SHARE:
            other = order[min(max(here + np.random.randint(-_TRADE_REACH, _TRADE_REACH + 1), 0), tasks - 1)]
            wanted = device[other]
        else:
            there = _free_place(model, position, task)
            if kind < _TRADE_SHARE + _DEVICE_SHARE:
                wanted = np.random.randint(devices)
                there = there if np.random.random() < 0.5 else here
        extra_work = _cost(model, walk, task, wanted) - duration[task]
        if other != task:
            extra_work += _cost(model, walk, other, was) - duration[other]
        if extra_work == np.inf or (wanted == was and there == here):
            continue

        first = min(here, there, position[other])
        _assign(model, walk, scratch, other, was)
        _assign(model, walk, scratch, task, wanted)
        _shift(order, position, here, there)
        if walk.is_constrained:
            first = 0
        if walk.in_one_pass and model.is_classic:  # The second is implied, but lets the compiler drop the other terms.
            makespan, extra_finish = _one_pass(model, order, scratch, first)
        else:
            first, (makespan, extra_finish) = 0, _simulation(model, walk, scratch)
        tried = _score(walk.weights, scratch, makespan)
        worse = tried - score + finish_weight * extra_finish + work_weight * extra_work
        if worse <= -temperature * np.log(1 - np.random.random()) and _fits(walk, scratch):
            score = tried
            if score < walk.best_score[0]:
                walk.best_score[0] = score
                for index in range(tasks):
                    walk.best_device[index], walk.best_order[index] = device[index], order[index]
        else:
            for place in range(first, tasks):
                scratch.times.finish[order[place]] = scratch.earlier_finish[place]
            _shift(order, position, there, here)
            _assign(model, walk, scratch, other, wanted)
            _assign(model, walk, scratch, task, was)


@lean
def _score(weights: Weights, scratch: _Scratch, makespan: float) -> float:
    if makespan == np.inf or is_sooner(weights.limit, makespan):
        return np.inf
    score = weights.makespan * makespan
    for task in range(len(scratch.duration) if len(weights.busy) else 0):
        score += weights.busy[scratch.times.device[task]] * scratch.duration[task]
    for task, deadline in enumerate(weights.deadline):
        score += max((scratch.times.finish[task] if task < len(scratch.duration) else makespan) - deadline, 0.0)
    return score


@lean
def _cost(model: CostModel, walk: Walk, task: int, device: int) -> float:
    return float(model.cost[task, device, walk.backend[task, device]])


@lean
def _assign(model: CostModel, walk: Walk, scratch: _Scratch, task: int, device: int) -> None:
    """The tasks that are colocated with it go along."""
    for each in range(len(walk.bundle)) if walk.is_constrained else range(task, task + 1):
        if each == task or walk.bundle[each] == walk.bundle[task]:
            scratch.times.device[each], scratch.duration[each] = device, _cost(model, walk, each, device)


@lean
def _fits(walk: Walk, scratch: _Scratch) -> bool:
    if not walk.is_constrained:
        return True
    pools = walk.pools
    for pool, held in enumerate(scratch.live):
        for task, device in enumerate(walk.device):
            held += pools.resident[task] if pools.of_device[device] == pool else 0.0
        if is_sooner(pools.capacity[pool], held):
            return False
    return True


@lean
def _one_pass(model: CostModel, order: Indices, scratch: _Scratch, first: int) -> tuple[float, float]:
    """Update the finishes after a change at place ``first``. Returns the makespan, and the growth of their sum."""
    times, free = scratch.times, scratch.free
    for device in range(len(free)):
        free[device] = 0.0
    for task in order[:first]:
        free[times.device[task]] = times.finish[task]
    growth = 0.0
    for place in range(first, len(order)):
        task = unsigned(order[place])
        device, earlier = unsigned(times.device[task]), times.finish[task]
        inputs = timing.task_inputs(model, times, task, device)
        slot = timing.slot_after(inputs, 0.0, scratch.duration[task], 0.0, free[device])
        times.finish[task] = free[device] = slot.finish
        scratch.earlier_finish[place] = earlier
        growth += slot.finish - earlier
    makespan = 0.0
    for finish in free:
        makespan = max(makespan, finish)
    return makespan, growth


@compiled
def _simulation(model: CostModel, walk: Walk, scratch: _Scratch) -> tuple[float, float]:
    """As ``_one_pass``, under any model."""
    duration, finish = read_times(model, walk.device, walk.order), scratch.times.finish
    backend = np.empty(len(duration), np.int64)
    for task in walk.order:
        duration[task] += scratch.duration[task]
        backend[task] = walk.backend[task, walk.device[task]]
    if len(walk.layouts.leader):  # A Permute counts as part of the task that it runs before.
        permutes = find_permutes(walk.layouts, model.flow, model.memory, walk.device, backend, walk.order)
        for task in walk.order:
            duration[task] += permutes.time[task]
    as_released = np.empty((0, 2), np.int64)
    simulation = run_events(model, walk.device, duration, walk.order, walk.first_ready, as_released, np.False_)
    if walk.is_constrained and walk.pools.counts_items:
        for pool, peak in enumerate(live_peaks(model, walk.pools, simulation.times)[0]):
            scratch.live[pool] = peak
    growth = 0.0
    for place, task in enumerate(walk.order):
        growth += simulation.finish[task] - finish[task]
        scratch.earlier_finish[place], finish[task] = finish[task], simulation.finish[task]
    return simulation.makespan, growth


@lean
def _sort_by_start(scratch: _Scratch, order: Indices) -> None:
    """By insertion, since it is nearly sorted. A task passes only those that start clearly later."""
    finish, duration = scratch.times.finish, scratch.duration
    for place in range(1, len(order)):
        task, hole = order[place], place
        clearly_later = finish[task] - duration[task] + 1e-9 * finish[task]
        while hole > 0 and finish[order[hole - 1]] - duration[order[hole - 1]] > clearly_later:
            order[hole] = order[hole - 1]
            hole -= 1
        order[hole] = task


@lean
def _free_place(model: CostModel, position: Indices, task: int) -> int:
    """Any place in the order between the task's last producer and its first consumer."""
    flow, earliest, latest = model.flow, 0, len(position) - 1
    for item in group(flow.reads, task):
        if flow.producer[item] != NONE:
            earliest = max(earliest, position[flow.producer[item]] + 1)
    for item in group(flow.writes, task):
        for consumer in group(flow.consumers, item):
            latest = min(latest, position[consumer] - 1)
    return int(np.random.randint(earliest, latest + 1))


@lean
def _shift(order: Indices, position: Indices, here: int, there: int) -> None:
    task, step = order[here], 1 if there > here else -1
    for place in range(here, there, step):
        order[place] = order[place + step]
        position[order[place]] = place
    order[there], position[task] = task, there
