"""What other cores add to a task's time, cause by cause, given when everything would run without them."""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import HOST, NONE, Floats, Indices, Interference, Placement, Problem
from hesched.scheduling.simulation.dispatcher import FETCH, START
from hesched.scheduling.simulation.events import Simulation
from hesched.scheduling.simulation.frame_seats import Rows
from hesched.scheduling.simulation.timing import CostModel, cold_caches, cost_model, fill_caches, read_time
from hesched.support.jit import compiled


class _Runs(NamedTuple):
    """By run of a task."""

    task: Indices
    device: Indices
    backend: Indices

    @classmethod
    def once(cls, placement: Placement) -> "_Runs":
        return cls(np.arange(len(placement.device)), placement.device, placement.backend)


def interference_times(problem: Problem, placement: Placement, alone: Simulation) -> Floats:
    """By task."""
    model, terms, device = cost_model(problem), problem.machine.interference or Interference(), placement.device
    previous = _previous_on_lane(model.lane[device], alone.start, alone.finish)
    times = read_times(model, device, alone.completed)
    idle = _add_overlaps(times, problem, _Runs.once(placement), alone.start, alone.finish, previous)
    if terms.send_cost:
        idle -= np.where(previous == NONE, model.enter, 0.0)
        times += np.maximum(_send_times(problem, terms, device, previous, alone) - idle, 0.0)
    return times


def frames_interference_times(problem: Problem, placement: Placement, frame: Simulation, steps: Rows) -> Floats:
    """By task: the mean over its runs among the ``steps`` of many frames."""
    ran, count = steps[steps["kind"] == START], len(placement.device)
    lost = np.bincount(ran["task"], _overlap_times(problem, ran), count)
    runs = np.maximum(np.bincount(ran["task"], minlength=count), 1)
    return np.asarray(_times_in_frame(problem, placement.device, frame.completed, frame.copies["item"]) + lost / runs)


def online_interference_times(problem: Problem, steps: Rows, cost: Floats) -> Floats:
    """Like ``cost``, by task and device: the mean over its runs there, with its Permutes, in these whole frames.

    Where a task never ran, it loses the same share of its cost as those that did.
    """
    work, (lost, runs) = steps[steps["kind"] != FETCH], np.zeros((2, *cost.shape))
    np.add.at(lost, (work["task"], work["device"]), _overlap_times(problem, work))
    steps = steps[np.lexsort((steps["finish"], steps["frame"]))]
    for frame in np.split(steps, np.flatnonzero(np.diff(steps["frame"])) + 1):
        ran, device = frame[frame["kind"] == START], np.full(len(cost), NONE)
        order, sent = ran["task"].copy(), frame["item"][frame["kind"] == FETCH]
        device[order] = ran["device"]
        lost[order, ran["device"]] += _times_in_frame(problem, device, order, sent)[order]
        runs[order, ran["device"]] += 1
    cost = np.where(np.isfinite(cost), cost, 0.0)
    busy = (runs * cost).sum(axis=0)
    share = np.divide(lost.sum(axis=0), busy, np.zeros(len(busy)), where=busy > 0)
    return np.asarray(np.divide(lost, runs, share * cost, where=runs > 0))


def _overlap_times(problem: Problem, steps: Rows) -> Floats:
    lost, runs = np.zeros(len(steps)), _Runs(steps["task"], steps["device"], steps["backend"])
    previous = _previous_on_lane(steps["lane"], steps["start"], steps["finish"])
    _add_overlaps(lost, problem, runs, steps["start"], steps["finish"], previous)
    return lost


def _add_overlaps(
    times: Floats, problem: Problem, runs: _Runs, start: Floats, finish: Floats, previous: Indices
) -> Floats:
    """Add what each run of a task pays for those beside it, and for waking. Return how long its lane was idle."""
    model, terms, device = cost_model(problem), problem.machine.interference or Interference(), runs.device
    lane, (slowdown, load) = model.lane[device], _rates(problem, runs, terms)
    idle = start - np.where(previous == NONE, 0.0, finish[previous])
    times += co_run_times(lane, slowdown, start, finish)
    times += np.where(idle > terms.spin_time, terms.wake_latency, 0.0)
    if load.any():  # Two tasks get in each other's way while both of them want the memory.
        beside = sum((lane != other) * _overlaps(load * (lane == other), start, finish) for other in np.unique(lane))
        times += terms.stream_slowdown_by_lane * model.stretch[device] * load * beside
    return np.asarray(idle)


def _times_in_frame(problem: Problem, device: Indices, order: Indices, sent: Indices) -> Floats:
    """By task: what those of one frame pay for reading from other cores, and for the items that are ``sent``."""
    model, terms, items = cost_model(problem), problem.machine.interference or Interference(), problem.graph.items
    times = read_times(model, device, order)
    if terms.send_cost:
        own = np.sort(order)
        on_host = own[np.argmax(model.memory[device[own]] == HOST)]  # Its core sends the inputs.
        senders = np.where(items.producer[sent] == NONE, on_host, items.producer[sent])
        np.add.at(times, senders, terms.send_times(items.size[sent], model.wake))
    return times


def steady_interference_times(problem: Problem, placement: Placement, frame: Simulation, durations: Floats) -> Floats:
    """By task, while frames overlap. It meets each other lane for the share of the period that this is busy."""
    model, terms, device = cost_model(problem), problem.machine.interference or Interference(), placement.device
    lane, (slowdown, load) = model.lane[device], _rates(problem, _Runs.once(placement), terms)
    times = _times_in_frame(problem, device, frame.completed, frame.copies["item"])
    period = np.bincount(lane, durations + times).max() or 1.0

    def others(weight: Floats) -> Floats:
        shares = np.bincount(lane, weight * durations) / period
        return np.asarray(shares.sum() - shares[lane])

    for rate in np.unique(slowdown[slowdown > 0]):
        times += durations * np.minimum(slowdown, rate) * others((slowdown == rate).astype(np.float64))
    return np.asarray(times + durations * terms.stream_slowdown_by_lane * model.stretch[device] * load * others(load))


def _rates(problem: Problem, runs: _Runs, terms: Interference) -> tuple[Floats, Floats]:
    """By run: the share by which another lane slows it, and the share of its time in which it reads memory."""
    slowdown = terms.slowdown_by_lane(problem.backends)[runs.backend]
    load = terms.memory_loads(problem.graph.constant_bytes[runs.task], problem.allowed_cost[runs])
    if problem.costs.launch is not None:  # What is launched runs on a GPU, where no core slows it.
        is_launched = problem.costs.launch[runs.task, runs.device] > 0
        slowdown[is_launched] = load[is_launched] = 0.0
    return slowdown, load


@compiled
def read_times(model: CostModel, device: Indices, order: Indices) -> Floats:
    """By task: the cost of its cross-core reads, if the tasks run in this order."""
    times, caches = np.zeros(len(device)), cold_caches(model)
    for task in order:
        times[task] = read_time(model, caches, task, device[task])
        fill_caches(model, caches, task, device[task])
    return times


def co_run_times(lane: Indices, slowdown: Floats, start: Floats, finish: Floats) -> Floats:
    """By task: the time that it loses to tasks of other lanes. Two that overlap both slow by the smaller rate."""
    lost = np.zeros(len(lane))
    for other in np.unique(lane):
        for rate in np.unique(slowdown[(lane == other) & (slowdown > 0)]):
            overlap = _overlaps(((lane == other) & (slowdown == rate)).astype(np.float64), start, finish)
            lost += np.where(lane == other, 0.0, overlap * np.minimum(slowdown, rate))
    return lost


def _overlaps(weight: Floats, start: Floats, finish: Floats) -> Floats:
    """By task: its weighted overlap with the tasks that have a weight, which must all be on one lane."""
    theirs = np.flatnonzero(weight)
    if not len(theirs):
        return np.zeros(len(weight))
    theirs = theirs[np.lexsort((finish[theirs], start[theirs]))]
    # Their busy time so far is a piecewise-linear curve, and an overlap is its rise over a task.
    moments = np.column_stack([start[theirs], finish[theirs]]).ravel()
    busy = np.concatenate([[0], np.repeat(np.cumsum(((finish - start) * weight)[theirs]), 2)[:-1]])
    overlaps: Floats = np.interp(finish, moments, busy) - np.interp(start, moments, busy)
    return overlaps


def _send_times(problem: Problem, terms: Interference, device: Indices, previous: Indices, alone: Simulation) -> Floats:
    """By task: for how long its core is copying what the task before it made, or else the graph's inputs."""
    items, machine, sent = problem.graph.items, problem.machine, alone.copies["item"]
    times = terms.send_times(items.size[sent], machine.overheads.wake)
    # The inputs' producer is NONE, which picks the last of these.
    by_producer = np.zeros(len(device) + 1)
    np.add.at(by_producer, items.producer[sent], times)
    is_sender = (previous != NONE) | (device == np.argmax(machine.memory == HOST))
    return np.where(is_sender, by_producer[previous], 0.0)


def _previous_on_lane(lane: Indices, start: Floats, finish: Floats) -> Indices:
    order = np.lexsort((finish, start, lane))
    previous = np.empty(len(lane), np.int64)
    previous[order] = np.where(np.diff(lane[order], prepend=NONE) == 0, np.roll(order, 1), NONE)
    return previous
