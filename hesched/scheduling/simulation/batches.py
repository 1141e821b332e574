"""Many placements of one problem, timed in one call of compiled code.

Each is a row of devices by task, with a row of the tasks in order. Where nothing but its inputs and its device can hold
a task up, and the order puts producers first, one pass over that order gives the times. Any other row takes the event
loop, and about ten times as long.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Floats, Indices, Picker, Placement, Problem, ranks_of, unsigned
from hesched.scheduling.model.task_graph import is_topological
from hesched.scheduling.simulation import timing
from hesched.scheduling.simulation.events import run_events
from hesched.scheduling.simulation.simulator import in_executor_order
from hesched.scheduling.simulation.timing import CostModel, Times
from hesched.support.jit import compiled
from hesched.support.unwrapped import lean


class BatchTimes(NamedTuple):
    makespan: Floats
    """By row. It is infinite where a task cannot run, a link is missing, or the run never ends."""
    start: Floats
    finish: Floats
    """By row and task. They are empty unless they were asked for."""


def can_batch(problem: Problem) -> bool:
    """Permutes and interference are added around the event loop, in Python."""
    return not problem.costs.has_layouts and not problem.machine.interference


def batch_times(problem: Problem, devices: Indices, orders: Indices, keeps_times: bool) -> BatchTimes:
    """``orders`` has a row for each of ``devices``, or one for all."""
    model, picker = timing.cost_model(problem), problem.machine.executor.picker
    start, finish = np.zeros((2, len(devices) if keeps_times else 0, len(problem.tasks)))
    batch = BatchTimes(np.full(len(devices), np.nan), start, finish)
    if picker is not Picker.PLAN_ORDER:
        placements = (Placement(devices[0], devices[0], order, ranks_of(order)) for order in orders)
        orders = np.array([in_executor_order(problem, placement).order for placement in placements])
    elif model.is_classic and not problem.machine.slowdowns and not problem.graph.items.is_output.any():
        _in_one_pass(model, problem.cost, devices, orders, batch)
    if np.isnan(batch.makespan).any():
        _by_events(model, problem.cost, devices, orders, picker is Picker.FIRST_READY, batch)
    return batch


@compiled
def _in_one_pass(model: CostModel, cost: Floats, devices: Indices, orders: Indices, batch: BatchTimes) -> None:
    """It leaves out the rows whose order puts a task ahead of one of its producers."""
    if not model.is_classic:  # It always is, but this lets the compiler drop the other terms.
        return
    times, free = timing.no_times(model, np.empty(len(cost), np.int64)), np.empty(len(model.lane))
    for row in range(len(devices)):
        order = orders[row % len(orders)]
        for task in range(len(cost)):  # A task that comes ahead of its producer waits for ever, and so shows up.
            times.device[task], times.finish[task] = devices[row, task], np.inf
        makespan = _pass(model, cost, order, times, free)
        if makespan < np.inf or is_topological(model.flow, order):
            _keep(batch, row, makespan, times)


@lean
def _pass(model: CostModel, cost: Floats, order: Indices, times: Times, free: Floats) -> float:
    makespan = 0.0
    for device in range(len(free)):
        free[device] = 0.0
    for place in range(len(order)):
        task = unsigned(order[place])
        device = unsigned(times.device[task])
        inputs = timing.task_inputs(model, times, task, device)
        slot = timing.slot_after(inputs, 0.0, cost[task, device], 0.0, free[device])
        timing.record_task(model, times, task, slot)
        free[device], makespan = slot.finish, max(makespan, slot.finish)
    return makespan


@compiled
def _by_events(
    model: CostModel, cost: Floats, devices: Indices, orders: Indices, first_ready: bool, batch: BatchTimes
) -> None:
    """For the rows that have no makespan yet."""
    duration, as_released = np.empty(len(cost)), np.full((0, 2), NONE)
    for row in range(len(devices)):
        if np.isnan(batch.makespan[row]):
            batch.makespan[row], can_run = np.inf, True
            for task in range(len(cost)):
                duration[task] = cost[task, devices[row, task]]
                can_run = can_run and duration[task] < np.inf
            if can_run:
                order = orders[row % len(orders)]
                simulation = run_events(model, devices[row], duration, order, first_ready, as_released, np.False_)
                if len(simulation.completed) == len(cost):
                    _keep(batch, row, simulation.makespan, simulation.times)


@lean
def _keep(batch: BatchTimes, row: int, makespan: float, times: Times) -> None:
    batch.makespan[row] = makespan
    if len(batch.finish) and makespan < np.inf:
        for task in range(len(times.finish)):
            batch.start[row, task], batch.finish[row, task] = times.start[task], times.finish[task]
