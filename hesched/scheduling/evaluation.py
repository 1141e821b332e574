"""Decisions that come as arrays or as one move, and not from a scheduler: the inner loop of a user's own search.

This is the work behind ``problem.evaluate``, ``problem.plan`` and ``plan.move``.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hesched.scheduling.analysis.scores import SCORES, energies, tardinesses
from hesched.scheduling.listing.board import found, target_of
from hesched.scheduling.listing.fitting import fits
from hesched.scheduling.model import (
    NONE,
    Flags,
    Floats,
    Index,
    Indices,
    Placement,
    Plan,
    Problem,
    cannot_run,
    ranks_of,
    unsigned,
)
from hesched.scheduling.model.backends import cheapest_backends
from hesched.scheduling.model.objectives import ENERGY, MAKESPAN, TARDINESS, THROUGHPUT
from hesched.scheduling.model.plan import LATEST
from hesched.scheduling.plans import checked_plan
from hesched.scheduling.simulation.batches import batch_times, can_batch
from hesched.scheduling.simulation.simulator import executed, simulated
from hesched.scheduling.ties import are_at_most
from hesched.support.errors import InputError, require, require_type, warn
from hesched.support.jit import compiled

_MOVED = " (moved)"


class Fitness(NamedTuple):
    """By row. Both are infinite where it is infeasible, except that one over the objective's limit has its makespan."""

    value: Floats
    makespan: Floats


def evaluate(problem: Problem, devices: ArrayLike, order: ArrayLike | None) -> Floats | float:
    given = _indices("devices", devices, problem, "device", len(problem.devices))
    rows = np.atleast_2d(given)
    values = fitness(problem, rows, _orders(problem, order, len(rows))).value
    return values if given.ndim == 2 else float(values[0])


def plan_row(problem: Problem, devices: ArrayLike, order: ArrayLike | None, scheduler: str) -> Plan:
    require_type("scheduler", scheduler, str)
    device = _indices("devices", devices, problem, "device", len(problem.devices))
    require(device.ndim == 1, f"a plan is made of one row of devices, but their shape is {device.shape}")
    # A plan makes its slots later, and by then the caller may have changed the arrays.
    return _checked(problem, placement_of(problem, device.copy(), _orders(problem, order, 1)[0].copy()), scheduler)


def placement_of(problem: Problem, device: Indices, order: Indices) -> Placement:
    """The order also ranks the tasks, for the executors that pick by rank."""
    _require_able(problem, device)
    return Placement.on(problem, device, order, ranks_of(order))


def move(problem: Problem, plan: Plan, task: int | str, target: int | str) -> Plan:
    placement = Placement.of(problem, plan)
    problem = problem.aiming_as(plan).under(plan.executor)
    device, backend = target_of(Index("device", problem.devices), Index("backend", problem.backends), target)
    placement = with_move(problem, placement, found(problem.graph.index, task), device, backend)
    return _checked(problem, placement, plan.scheduler.removesuffix(_MOVED) + _MOVED)


def with_move(problem: Problem, placement: Placement, task: int, device: int, backend: int) -> Placement:
    """The tasks that are colocated with it go along. Every other keeps its backend.

    Of a duplicated task it moves the original, and each reader keeps the run that it reads.
    """
    if placement.duplicates:
        whole, steps = placement.unfolded(problem)
        moved = with_move(whole, steps, task, device, backend)
        names = zip(whole.graph.plain_names, placement.device.tolist(), moved.device.tolist(), strict=True)
        now = {(name, problem.devices[old]): (name, problem.devices[new]) for name, old, new in names}
        duplicates = (each._replace(readers=tuple(now[x] for x in each.readers)) for each in placement.duplicates)
        return replace(moved, duplicates=tuple(duplicates))
    devices = np.where(problem.bundle == problem.bundle[task], device, placement.device)
    if problem.allowed_cost[task, device, slice(None) if backend == NONE else backend].min() == np.inf:
        raise cannot_run(problem, task, device, backend)
    _require_able(problem, devices)
    kept = np.where(devices == placement.device, placement.backend, NONE)
    kept[task] = kept[task] if backend == NONE else backend
    costs = problem.allowed_cost[np.arange(len(devices)), devices]
    is_open = (kept[:, None] == NONE) | (kept[:, None] == np.arange(costs.shape[1]))
    backends = np.where(kept == NONE, cheapest_backends(problem, devices, np.where(is_open, costs, np.inf)), kept)
    if (devices == placement.device).all() and (backends == placement.backend).all():
        return placement
    return replace(placement, device=devices, backend=backends, link_order=None, permuting_devices=None)


def _require_able(problem: Problem, device: Indices) -> None:
    is_unable = np.isinf(problem.cost[np.arange(len(device)), device])
    if is_unable.any():
        raise cannot_run(problem, int(is_unable.argmax()), device[is_unable.argmax()])


def _checked(problem: Problem, placement: Placement, scheduler: str) -> Plan:
    plan = checked_plan(problem, placement, scheduler)
    if plan.misses_deadline:
        warn(f"the plan takes {plan.makespan:g}, and misses the deadline of {plan.deadline:g}")
    return plan


def is_quick(problem: Problem) -> bool:
    """Whether all rows are evaluated in one call of compiled code."""
    has_live_items = problem.is_constrained and problem.pools.counts_items
    return can_batch(problem) and not has_live_items and problem.objective.name != THROUGHPUT


def fitness(problem: Problem, devices: Indices, orders: Indices) -> Fitness:
    """For arrays that have been checked. ``orders`` has a row for each of ``devices``, or one for all."""
    if not len(devices):
        return Fitness(np.zeros(0), np.zeros(0))
    with np.errstate(over="ignore", invalid="ignore"):
        value, makespan = (_together if is_quick(problem) else _one_by_one)(problem, devices, orders)
    makespan = np.where(makespan < LATEST, makespan, np.inf)
    is_feasible = (makespan < np.inf) & are_at_most(makespan, problem.objective.limit)
    return Fitness(np.where(is_feasible, value, np.inf), makespan)


def _together(problem: Problem, devices: Indices, orders: Indices) -> Fitness:
    makespan, start, finish = batch_times(problem, devices, orders, problem.objective.name != MAKESPAN)
    if problem.is_constrained:
        makespan[~_have_room(problem, devices)] = np.inf
    if problem.objective.name == TARDINESS:
        return Fitness(tardinesses(problem, finish, makespan), makespan)
    if problem.objective.name == ENERGY:
        return Fitness(energies(problem, devices, finish - start, makespan), makespan)
    return Fitness(makespan, makespan)


def _have_room(problem: Problem, devices: Indices) -> Flags:
    """By row: whether colocated tasks share a device, and the bytes that stay fit."""
    pools, rows, count = problem.pools, len(devices), len(problem.pools.capacity)
    cells = np.arange(rows)[:, None] * count + pools.of_device[devices]
    held = np.bincount(cells.ravel(), np.tile(pools.resident, rows), rows * count).reshape(rows, count)
    are_together = (devices == devices[:, problem.bundle]).all(axis=1)
    return np.asarray(are_together & are_at_most(held.astype(np.float64), pools.capacity).all(axis=1))


def _one_by_one(problem: Problem, devices: Indices, orders: Indices) -> Fitness:
    value, makespan = np.full((2, len(devices)), np.inf)
    can_run = np.isfinite(problem.cost[np.arange(len(problem.tasks)), devices]).all(axis=1)
    for row in np.flatnonzero(can_run & _have_room(problem, devices)):
        value[row], makespan[row] = figures_of(problem, placement_of(problem, devices[row], orders[row % len(orders)]))
    return Fitness(value, makespan)


def figures_of(problem: Problem, placement: Placement) -> tuple[float, float]:
    """Its objective's figure and its makespan. They are infinite if it never ends, or does not fit."""
    lowered, steps = executed(problem, placement)
    simulation = simulated(lowered, steps)
    ends = len(simulation.completed) == len(lowered.tasks) and simulation.makespan < np.inf
    if not ends or (lowered.is_constrained and not fits(problem, placement)):
        return np.inf, np.inf
    return SCORES[problem.objective.name].figure(lowered, steps, simulation), simulation.makespan


def _orders(problem: Problem, order: ArrayLike | None, rows: int) -> Indices:
    if order is None:
        return problem.graph.order[None]
    given = _indices("order", order, problem, "task", len(problem.tasks))
    if given.ndim == 2 and len(given) != rows:
        raise InputError(f"order has {len(given)} rows, and devices has {rows}; give one order, or one for each row")
    orders = np.atleast_2d(given)
    row, task = _first_repeat(orders)
    if row != NONE:
        where = f"order[{row}]" if given.ndim == 2 else "order"
        raise InputError(f"{where} has task {task} ({problem.tasks[task]!r}) twice; it must have every task once")
    return orders


@compiled
def _first_repeat(orders: Indices) -> tuple[int, int]:
    last_row = np.full(orders.shape[1], NONE)
    for row in range(len(orders)):
        for place in range(orders.shape[1]):
            task = unsigned(orders[row, place])
            if last_row[task] == row:
                return row, orders[row, place]
            last_row[task] = row
    return NONE, NONE


def _indices(name: str, given: ArrayLike, problem: Problem, kind: str, count: int) -> Indices:
    """One row or a table of them, in the one form that compiled code takes. That checks no index itself."""
    tasks = len(problem.tasks)
    try:
        array: Any = np.asarray(given)
    except ValueError:
        raise InputError(
            f"the rows of {name} differ in length; each needs {tasks} entries, one for each task"
        ) from None
    if array.ndim not in (1, 2) or array.shape[-1] != tasks:
        raise InputError(f"{name} must have the shape ({tasks},) or (rows, {tasks}), not {array.shape}")
    if array.dtype.kind not in "iu" and array.size:
        raise InputError(f"{name} must hold the indices of {kind}s, which are integers, but its dtype is {array.dtype}")
    indices: Indices = np.require(array, np.int64, ["C", "A", "W"])
    if indices.size and indices.view(np.uint64).max() >= count:  # Seen like that, a negative index is a huge one.
        place = np.argwhere((array < 0) | (array >= count))[0].tolist()
        raise InputError(f"{name}{place} is {array[tuple(place)]}, but there are {count} {kind}s, counted from 0")
    return indices
