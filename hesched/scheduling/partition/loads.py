"""The loads of ``simulation/steady_state.py``, as a sum over tasks and items, so that a move changes only a few terms.

For a task graph the sum is exact. For a network it is an estimate: each task has the backend and the layouts that it
would have if its device ran everything, every other core is taken to be busy, and each item that enters a device opens
a subgraph there. So whoever uses it lets the simulator judge the result.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import HOST, NONE, Flags, Floats, Indices, Layouts, Problem, group
from hesched.scheduling.model.backends import on_one_device, permutes_for, usual_backends
from hesched.scheduling.model.machine import RECEIVING, SENDING
from hesched.scheduling.simulation.timing import (
    CostModel,
    cost_model,
    flow_time,
    last_stop,
    link_time,
    shares_bandwidth,
)
from hesched.support.jit import compiled, inlined, lean


class LoadModel(NamedTuple):
    timing: CostModel
    work: Floats
    launch: Floats
    """By task and device."""
    read: Floats
    """By item and device: what the device pays if another lane made the item."""
    send: Floats
    """By item: what the sender's core pays for each copy."""
    delay: Floats
    """By device: its subgraph delay."""
    layouts: Layouts
    made: Indices
    wanted: Indices
    """By item or task, and device: the layout that it is made in, or reads in. They are empty without layouts."""
    usual_permutes: Floats
    """By task and device: the time of the Permutes that it would be the first to need there."""


def load_model(problem: Problem) -> LoadModel:
    model, machine, items = cost_model(problem), problem.machine, problem.graph.items
    backend, shape = usual_backends(problem), (len(items.size), len(problem.devices))
    work = np.take_along_axis(problem.allowed_cost, backend[..., None], 2)[..., 0]
    launch = np.zeros(work.shape) if problem.costs.launch is None else model.launch
    read, send = np.zeros(shape), np.zeros(len(items.size))
    if (terms := machine.interference) and machine.lane.max() > 0:
        work = work * (1 + terms.slowdown_by_lane(problem.backends)[backend] * (launch == 0))
        rates = terms.read_costs(problem.graph.reads_in_strides)[:, None] * machine.stretch * (launch == 0)
        np.maximum.at(read, items.read_item, rates[items.read_task])
        read *= (items.size * (items.producer != NONE))[:, None]
        send = terms.send_times(items.size, model.wake)
    permutes = np.zeros(work.shape)
    made, wanted = (np.zeros(each if problem.costs.has_layouts else (0, 0), np.int64) for each in (shape, work.shape))
    for home in range(len(problem.devices)) if problem.costs.has_layouts else ():
        device = on_one_device(problem, home)
        usual = permutes_for(problem, device, backend[np.arange(len(device)), device])
        made[:, home], wanted[:, home], permutes[:, home] = usual
    work, delay = np.ascontiguousarray(work), machine.subgraph_delays
    return LoadModel(model, work, launch, read, send, delay, problem.costs.layouts, made, wanted, permutes)


class Tally(NamedTuple):
    """What has been added to each resource. They are numbered as in ``steady_state.resource_loads``."""

    amount: Floats
    is_touched: Flags
    touched: Indices
    counts: Indices
    """At ``TOUCHED``, how much of ``touched`` is filled. At ``CROSSINGS``, how often an item enters another lane."""
    seen: Indices
    """By lane or memory: the last visit to an item in which it read the item, got a copy, or changed its layout."""


TOUCHED, CROSSINGS, _VISIT = range(3)
_READ, _COPIED, _CHANGED = range(3)


@inlined
def empty_tally(model: LoadModel) -> Tally:
    devices, memories = len(model.delay), len(model.timing.link_lane)
    resources = 2 * devices + memories**2 + 2 * memories
    seen = np.zeros((3, max(devices, memories)), np.int64)
    return Tally(
        np.zeros(resources), np.zeros(resources, np.bool_), np.empty(resources, np.int64), np.zeros(3, np.int64), seen
    )


@lean
def clear(tally: Tally) -> None:
    for place in range(tally.counts[TOUCHED]):
        tally.amount[tally.touched[place]], tally.is_touched[tally.touched[place]] = 0.0, False
    tally.counts[TOUCHED] = tally.counts[CROSSINGS] = 0


@compiled
def tally_of(model: LoadModel, device: Indices) -> Tally:
    tally = empty_tally(model)
    for task in range(len(device)):
        add_task(model, tally, task, device[task], 1)
    for item in range(len(model.send)):
        add_item(model, tally, device, item, 1)
    return tally


@lean
def add_task(model: LoadModel, tally: Tally, task: int, device: int, sign: int) -> None:
    lane = model.timing.lane[device]
    _add(tally, lane, sign * model.work[task, device])
    _add(tally, len(model.delay) + lane, sign * model.launch[task, device])


@lean
def add_item(model: LoadModel, tally: Tally, device: Indices, item: int, sign: int) -> None:
    """Its copies, its reads from other cores and its Permutes. A ``sign`` of -1 takes them away."""
    timing, producer = model.timing, model.timing.flow.producer[item]
    home, source, maker = 0, HOST, NONE
    if producer != NONE:
        home = device[producer]
        source, maker = timing.memory[home], timing.lane[home]
    tally.counts[_VISIT] += 1
    for reader in group(timing.flow.consumers, item):
        own = device[reader]
        lane, target = timing.lane[own], timing.memory[own]
        if lane != maker and _is_first(tally, _READ, lane):
            _add(tally, lane, sign * (model.read[item, own] + model.delay[own]))
            tally.counts[CROSSINGS] += sign * (maker != NONE)
        if target != source:
            stop = last_stop(timing, source, target)
            _add_copy(model, tally, item, maker, source, stop, sign)
            _add_copy(model, tally, item, maker, stop, target, sign)
        if len(model.made) and model.layouts.varies[item]:
            layout = model.wanted[reader, own]
            if layout != model.made[item, home] and _is_first(tally, _CHANGED, target):
                _add(tally, lane, sign * model.layouts.time[item, own, layout])
    if timing.flow.is_output[item]:
        _add_copy(model, tally, item, maker, source, HOST, sign)


@lean
def _add_copy(model: LoadModel, tally: Tally, item: int, maker: int, source: int, target: int, sign: int) -> None:
    if source != target and _is_first(tally, _COPIED, target):
        timing, devices, memories = model.timing, len(model.delay), len(model.timing.link_lane)
        lane, size, is_shared = timing.link_lane[source, target], timing.flow.size[item], shares_bandwidth(timing)
        time = flow_time(timing, source, target, size) if is_shared else link_time(timing, source, target, size)
        _add(tally, lane if 0 <= lane < devices else 2 * devices + source * memories + target, sign * time)
        _add(tally, max(maker, 0), sign * model.send[item])
        if timing.port_lane[source, target] != lane and 0 < time < np.inf:
            for port, memory in ((SENDING, source), (RECEIVING, target)):
                share = timing.bandwidth[source, target, -1] / timing.port_bandwidth[port, memory] if is_shared else 1.0
                _add(tally, 2 * devices + memories**2 + port * memories + memory, sign * time * share)


@lean
def _is_first(tally: Tally, event: int, place: int) -> bool:
    is_first = tally.seen[event, place] != tally.counts[_VISIT]
    tally.seen[event, place] = tally.counts[_VISIT]
    return bool(is_first)


@lean
def _add(tally: Tally, resource: int, amount: float) -> None:
    if amount != 0:
        tally.amount[resource] += amount
        if not tally.is_touched[resource]:
            tally.is_touched[resource], tally.touched[tally.counts[TOUCHED]] = True, resource
            tally.counts[TOUCHED] += 1
