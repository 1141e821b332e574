"""The rules of time: when a step can start, how long it takes, and what it occupies.

A step is a task, or the copy of an item to another memory. It runs on a lane, which does one thing at a time. It
starts when the last of its holds has ended: it has been released, its inputs have arrived, its lane is free and, on a
GPU, it has been launched.

    cpu    [ a ][   c   ]          [ d ]        The copy of a waits for its input, and b for that copy.
    link        [a]             [b]             c waits for its lane.
    gpu            [     b     ]

A launch is made by the lane's thread, which can be several tasks ahead of the device. It needs less of an input than
its task does: only that the input is on its way.

An accelerator may be handed its tasks as subgraphs, and pay a delay for each. A subgraph is a run of consecutive tasks
on the device. It needs what other devices make for it when it is handed over, so a task that reads a later result opens
the next one. The delay counts into that task's time.

A device may do its own copying. Its copies then occupy its own lane, and all lead to or from the host's memory. So a
result that goes on to a third memory is copied to the host once, and from there to each memory that needs it.

Where memories have ports, a copy occupies two lanes: the sender's port and the receiver's. Where copies share bandwidth
instead, one starts as soon as it is released, and ``sharing`` says when it ends.

Under an online policy a step also waits for the decision to run it. And a device may slow down or drop out while it
runs, which no scheduler knows beforehand.

The simulator, the list schedulers, the board and search choose which step comes next, and ask here for its times. So
a new term of the start rule is one more ``Hold`` in this file, and one more constraint in the checker.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hesched.scheduling.model import HOST, Dataflow, Problem
from hesched.scheduling.model.arrays import NONE, Flags, Floats, Indices, group, unsigned
from hesched.scheduling.ties import is_sooner
from hesched.support.jit import inlined, lean

REASONS = ("input", "lane", "launch", "release", "decision")
INPUT, LANE, LAUNCH, RELEASE, DECISION = range(len(REASONS))


class CostModel(NamedTuple):
    """A problem as the rules read it. ``Problem`` and its parts say what each field means."""

    flow: Dataflow
    is_view: Flags
    cost: Floats
    launch: Floats
    """Empty if nothing is launched."""
    memory: Indices
    lane: Indices
    link_lane: Indices
    port_lane: Indices
    is_relayed: Flags
    """It is empty if no device does its own copying."""
    lanes: int
    link_sizes: Floats
    latency: Floats
    bandwidth: Floats
    """Unlike those of ``Links``, these need no special cases: one formula gives zero within a memory."""
    port_bandwidth: Floats
    """It is empty unless copies share bandwidth."""
    enter: float
    leave: float
    handoff: float
    wake: float
    read_cost: Floats
    """By task. It is empty where reading from another core is free."""
    stretch: Floats
    subgraph_delay: Floats
    """By device. It is empty if no device has one."""
    release: Floats
    """By task. It is empty if no task has one."""
    slowdowns: Floats
    """A row for each ``Slowdown``, in order of time."""
    has_queues: bool
    is_classic: bool
    """Whether it is the papers' model, with none of the terms of a real machine. The rules then skip them."""


_MODELS: WeakKeyDictionary[Problem, CostModel] = WeakKeyDictionary()


def cost_model(problem: Problem) -> CostModel:
    if problem not in _MODELS:
        _MODELS[problem] = _cost_model(problem)
    return _MODELS[problem]


def _cost_model(problem: Problem) -> CostModel:
    graph, launch, machine = problem.graph, problem.costs.launch, problem.machine
    links, overheads = machine.links, machine.overheads
    is_view = np.zeros(len(graph.tasks), np.bool_)
    is_view[list(graph.views)] = True
    is_missing, own = links.bandwidth == 0, np.diag_indices(len(links.memories))
    latency, bandwidth = np.where(is_missing, np.inf, links.latency), np.where(is_missing, np.inf, links.bandwidth)
    latency[own], bandwidth[own] = 0.0, np.inf
    read_cost = machine.interference.read_costs(graph.reads_in_strides) if machine.interference else np.zeros(0)
    has_real_terms = machine.has_queues or machine.interference or launch is not None or any(vars(overheads).values())
    subgraph_delay = machine.subgraph_delays if any(machine.subgraph_delay.values()) else np.zeros(0)
    has_real_terms = has_real_terms or problem.costs.has_layouts or len(subgraph_delay) > 0
    return CostModel(
        flow=graph.flow,
        is_view=is_view,
        cost=problem.allowed_cost,
        launch=np.zeros((0, 0)) if launch is None else np.ascontiguousarray(launch, np.float64),
        memory=machine.memory,
        lane=machine.lane,
        link_lane=machine.link_lane,
        port_lane=machine.port_lane,
        is_relayed=machine.is_relayed if machine.own_copying else np.zeros((0, 0), np.bool_),
        lanes=max(len(machine.devices), int(machine.port_lane.max()) + 1),
        link_sizes=links.sizes,
        latency=latency,
        bandwidth=bandwidth,
        port_bandwidth=links.port_bandwidth if machine.shares_bandwidth else np.zeros((0, 0)),
        enter=float(overheads.enter),
        leave=float(overheads.leave),
        handoff=float(overheads.handoff),
        wake=float(overheads.wake),
        read_cost=read_cost if read_cost.any() else np.zeros(0),
        stretch=machine.stretch,
        subgraph_delay=subgraph_delay,
        release=problem.releases.copy() if problem.constraints.release else np.zeros(0),
        slowdowns=np.array(machine.slowdowns, np.float64).reshape(-1, 3),
        has_queues=bool(machine.has_queues),
        is_classic=not has_real_terms and len(links.sizes) == 1 and bool((graph.items.producer != NONE).all()),
    )


_TURN = np.dtype([("handed", "f8"), ("previous", "i8")])


class Times(NamedTuple):
    """Where and when the steps so far ran."""

    device: Indices
    """By task; ``NONE`` until it is placed."""
    start: Floats
    finish: Floats
    issued: Floats
    """When the lane's thread was done with the task: the end of its launch, or else its finish."""
    copy_start: Floats
    copy_finish: Floats
    """By item and target memory. They are empty where copies leave at once, since their times then follow.
    A finish is ``NONE`` while it is not known."""
    turns: np.ndarray[tuple[int, ...], np.dtype[np.void]]
    """By task: when its subgraph was handed over, and the task before it on its lane. A row for each lane follows,
    whose ``previous`` is the lane's last task. It is empty where no device has a subgraph delay."""


@inlined
def no_times(model: CostModel, device: Indices, keeps_copies: bool = False) -> Times:
    tasks, items = len(device), len(model.flow.size) if model.has_queues or keeps_copies else 0
    # In a small simulation, most of the time goes on allocating.
    by_task, by_copy = np.zeros((3, tasks)), np.empty((2, items, len(model.link_lane)))
    turns = np.empty(tasks + len(model.lane) if len(model.subgraph_delay) else 0, _TURN)
    for turn in turns:
        turn["handed"], turn["previous"] = -np.inf, NONE
    return Times(device, by_task[0], by_task[1], by_task[2], by_copy[0], by_copy[1], turns)


# When a step can start


class Hold(NamedTuple):
    """One reason why a step cannot start before a certain time."""

    until: float
    reason: int
    item: int
    """The input, where that is the reason. For a decision, it is the task whose end led to that, or ``NONE``."""
    handoff: float
    """The part of ``until`` that it takes the step's lane to hear of the input."""


class Inputs(NamedTuple):
    """The last of a step's inputs to arrive, and the last to be on its way."""

    arrived: Hold
    under_way: Hold


class Holds(NamedTuple):
    """Of all a step's holds: the one that ended last, and when the last of the others did."""

    last: Hold
    others_until: float


class Slot(NamedTuple):
    """The times of a step. Without a launch, the lane's thread is busy from its start to its finish."""

    start: float
    finish: float
    launch_start: float
    issued: float
    wait: Holds
    launch_wait: Holds


@lean
def slot_after(inputs: Inputs, launch: float, duration: float, thread_free: float, lane_free: float) -> Slot:
    """The start rule. Of holds that end together, the wait is put down to the input, then the lane, then the launch."""
    wait = _and(Holds(inputs.arrived, -np.inf), Hold(lane_free, LANE, NONE, 0.0))
    if launch == 0:
        finish = wait.last.until + duration
        return Slot(wait.last.until, finish, wait.last.until, finish, wait, wait)
    launch_wait = _and(Holds(inputs.under_way, -np.inf), Hold(thread_free, LANE, NONE, 0.0))
    issued = launch_wait.last.until + launch
    wait = _and(wait, Hold(issued, LAUNCH, NONE, 0.0))
    return Slot(wait.last.until, wait.last.until + duration, launch_wait.last.until, issued, wait, launch_wait)


@lean
def _and(wait: Holds, hold: Hold) -> Holds:
    if hold.until > wait.last.until:
        return Holds(hold, wait.last.until)
    return Holds(wait.last, max(wait.others_until, hold.until))


@lean
def after_decision(inputs: Inputs, decision: Hold, free: float) -> Inputs:
    """A decision that falls as the last input arrives, or as the lane comes free, has held nothing up."""
    if decision.until <= free:
        return inputs
    arrived = decision if decision.until > inputs.arrived.until else inputs.arrived
    return Inputs(arrived, decision if decision.until > inputs.under_way.until else inputs.under_way)


@lean
def task_inputs(model: CostModel, times: Times, task: int, device: int) -> Inputs:
    """When the task's inputs reach the device, or its release if that is later.

    Copies that queue must have their times already.
    """
    arrived = under_way = Hold(-np.inf, INPUT, NONE, 0.0)
    if len(model.release) and model.release[task] > 0:
        arrived = under_way = Hold(model.release[task], RELEASE, NONE, 0.0)
    for item in group(model.flow.reads, task):
        one = item_input(model, times, unsigned(item), unsigned(device))
        if one.arrived.until > arrived.until:
            arrived = one.arrived
        if one.under_way.until > under_way.until:
            under_way = one.under_way
    return Inputs(arrived, under_way)


@lean
def item_input(model: CostModel, times: Times, item: int, device: int) -> Inputs:
    source, sender, under_way, arrived = _origin(model, times, item)
    target = model.memory[device]
    if model.is_classic:
        arrived += link_time(model, source, target, model.flow.size[item])
        return Inputs(Hold(arrived, INPUT, item, 0.0), Hold(under_way, INPUT, item, 0.0))
    if source != target:
        sender = model.link_lane[last_stop(model, source, target), target]
        under_way, arrived = copy_span(model, times, item, target)
    delay = _handoff(model, sender, model.lane[device])
    return Inputs(Hold(arrived + delay, INPUT, item, delay), Hold(under_way + delay, INPUT, item, delay))


@lean
def copy_span(model: CostModel, times: Times, item: int, target: int) -> tuple[float, float]:
    """When the item's copy to a memory starts and finishes. Where it is made, both are the time that it is ready."""
    source, _, _, made = _origin(model, times, item)
    if len(times.copy_finish) and source != target and times.copy_finish[item, target] != NONE:
        return times.copy_start[item, target], times.copy_finish[item, target]
    return made, made + link_time(model, source, target, model.flow.size[item])


@lean
def copy_input(model: CostModel, times: Times, item: int, target: int) -> Inputs:
    """When the link that leads to ``target`` knows that the item is there to be copied."""
    source, sender, _, made = _origin(model, times, item)
    if last_stop(model, source, target) != source:
        source, sender, made = HOST, model.link_lane[source, HOST], times.copy_finish[item, HOST]
    delay = _handoff(model, sender, model.link_lane[source, target])
    released = Hold(made + delay, INPUT, item, delay)
    return Inputs(released, released)


@lean
def _origin(model: CostModel, times: Times, item: int) -> tuple[int, int, float, float]:
    """The memory and the lane in which an item is made, and when its producer is issued and has finished."""
    producer = model.flow.producer[item]
    if not model.is_classic and producer == NONE:
        return HOST, NONE, model.enter, model.enter
    producer = unsigned(producer)
    device = unsigned(times.device[producer])
    return model.memory[device], model.lane[device], times.issued[producer], times.finish[producer]


@lean
def source_of(model: CostModel, times: Times, item: int) -> int:
    return _origin(model, times, item)[0]


@lean
def last_stop(model: CostModel, source: int, target: int) -> int:
    """The memory from which ``target`` gets what is made in ``source``. The data must be copied there first."""
    return HOST if len(model.is_relayed) and model.is_relayed[source, target] else source


@lean
def _handoff(model: CostModel, sender: int, receiver: int) -> float:
    """The delay until one lane sees that another has finished a step."""
    if sender == receiver or min(sender, receiver) == NONE:
        return 0.0
    is_device = receiver < len(model.lane)
    return model.handoff if is_device else model.wake


# How long a step takes


@lean
def link_piece(model: CostModel, size: float) -> int:
    piece = 0 if model.is_classic else len(model.link_sizes) - 1
    while piece > 0 and size < model.link_sizes[piece]:
        piece -= 1
    return piece


@lean
def link_time(model: CostModel, source: int, target: int, size: float) -> float:
    """The time to copy between two memories: zero within one, and infinite without a link."""
    source, target, piece = unsigned(source), unsigned(target), link_piece(model, size)
    beyond = size - model.link_sizes[piece]
    return float(model.latency[source, target, piece] + beyond / model.bandwidth[source, target, piece])


@lean
def shares_bandwidth(model: CostModel) -> bool:
    return len(model.port_bandwidth) > 0


@lean
def flow_time(model: CostModel, source: int, target: int, size: float) -> float:
    """The part of ``link_time`` in which a copy uses the link's bandwidth. The rest is latency, and passes first."""
    time = link_time(model, source, target, size)
    return min(size / float(model.bandwidth[source, target, -1]), time) if time < np.inf else time


@lean
def launch_time(model: CostModel, task: int, device: int) -> float:
    if model.is_classic or len(model.launch) == 0:
        return 0.0
    return float(model.launch[task, device])


@lean
def slowed(model: CostModel, device: int, slot: Slot) -> Slot:
    """The task's times if its device changes speed. It never finishes on one that drops out first."""
    moment, work, factor = slot.start, slot.finish - slot.start, 1.0
    for row in range(len(model.slowdowns)):
        if model.slowdowns[row, 0] == device:
            change = model.slowdowns[row, 1]
            if change > moment:
                if factor < np.inf and not is_sooner(change, moment + work * factor):
                    break
                moment, work = change, work - (change - moment) / factor
            factor = model.slowdowns[row, 2]
    if factor == 1 and moment == slot.start:
        return slot
    finish = moment + work * factor if factor < np.inf else np.inf
    issued = finish if slot.issued == slot.finish else slot.issued
    return Slot(slot.start, finish, slot.launch_start, issued, slot.wait, slot.launch_wait)


@lean
def takes_subgraphs(model: CostModel, device: int) -> bool:
    return not model.is_classic and len(model.subgraph_delay) > 0 and bool(model.subgraph_delay[device] > 0)


@lean
def last_task(model: CostModel, times: Times, device: int) -> int:
    """Of the device's lane. It is known only where some device takes subgraphs."""
    return int(times.turns[len(times.device) + model.lane[device]]["previous"])


@lean
def last_finish(model: CostModel, times: Times, device: int) -> float:
    last = last_task(model, times, device)
    return 0.0 if last == NONE else float(times.finish[last])


@lean
def subgraph_time(model: CostModel, times: Times, task: int, device: int) -> float:
    """The device's delay if the task, coming next there, opens a subgraph."""
    if not takes_subgraphs(model, device):
        return 0.0
    last = last_task(model, times, device)
    opens = last == NONE or times.device[last] != device
    for item in group(model.flow.reads, task):
        producer = model.flow.producer[item]
        if not opens and producer != NONE and times.device[producer] != device:
            opens = is_sooner(times.turns[last]["handed"], times.finish[producer])
    return float(model.subgraph_delay[device]) if opens else 0.0


class Caches(NamedTuple):
    """Which core holds which item, by item and lane. It is empty where reading from another core is free."""

    written: Floats
    """The share of the item's bytes that were in the lane's cache when the item was made."""
    reader: Indices
    """The lane's first task to read the item, or ``NONE``. From then on the lane holds all of it."""


@inlined
def cold_caches(model: CostModel) -> Caches:
    shape = (len(model.flow.size) if len(model.read_cost) else 0, len(model.lane))
    return Caches(np.zeros(shape), np.full(shape, NONE))


@lean
def reads_through_cache(model: CostModel, task: int, device: int) -> bool:
    """A view reads nothing, and a task that is launched does its reading on a GPU."""
    return len(model.read_cost) > 0 and not model.is_view[task] and launch_time(model, task, device) == 0


@lean
def read_time(model: CostModel, caches: Caches, task: int, device: int) -> float:
    """What the task pays on this device for the bytes that other cores wrote."""
    if not reads_through_cache(model, task, device):
        return 0.0
    far_bytes = 0.0
    for item in group(model.flow.reads, task):
        far_bytes += model.flow.size[item] * (1 - _held(model, caches, item, model.lane[device]))
    return float(model.read_cost[task] * model.stretch[device] * far_bytes)


@lean
def _held(model: CostModel, caches: Caches, item: int, lane: int) -> float:
    """An input of the graph counts as held: it is no further away than it was when the op was timed."""
    if model.flow.producer[item] == NONE or caches.reader[item, lane] != NONE:
        return 1.0
    return float(caches.written[item, lane])


# What a step leaves behind


@lean
def record_task(model: CostModel, times: Times, task: int, slot: Slot) -> None:
    """Its device must be set."""
    times.start[task], times.finish[task], times.issued[task] = slot.start, slot.finish, slot.issued
    if not model.is_classic and len(times.turns):
        device, turn = times.device[task], times.turns[task]
        turn["handed"], turn["previous"] = -np.inf, last_task(model, times, device)
        if subgraph_time(model, times, task, device) > 0:
            turn["handed"] = slot.start
        elif takes_subgraphs(model, device):
            turn["handed"] = times.turns[turn["previous"]]["handed"]
        times.turns[len(times.device) + model.lane[device]]["previous"] = task


@lean
def forget_task(model: CostModel, times: Times, task: int) -> None:
    """Undo the latest ``record_task``."""
    if not model.is_classic and len(times.turns):
        times.turns[len(times.device) + model.lane[times.device[task]]]["previous"] = times.turns[task]["previous"]
    times.device[task], times.issued[task], times.finish[task] = NONE, 0.0, 0.0


@lean
def record_copy(model: CostModel, times: Times, item: int, target: int, slot: Slot) -> None:
    if len(times.copy_finish):
        times.copy_start[item, target], times.copy_finish[item, target] = slot.start, slot.finish


@lean
def fill_caches(model: CostModel, caches: Caches, task: int, device: int) -> None:
    """A task leaves what it read and wrote in its own core's cache. A view's bytes stay where its inputs' were."""
    if len(model.read_cost) == 0:
        return
    flow, own = model.flow, model.lane[device]
    if reads_through_cache(model, task, device):
        for item in group(flow.reads, task):
            if caches.reader[item, own] == NONE:
                caches.reader[item, own] = task
    for lane in range(len(model.lane)):
        share = 1.0 if lane == own else 0.0
        if model.is_view[task]:
            held_bytes = all_bytes = 0.0
            for item in group(flow.reads, task):
                held_bytes += flow.size[item] * _held(model, caches, item, lane)
                all_bytes += flow.size[item]
            share = held_bytes / max(all_bytes, 1.0)
        for item in group(flow.writes, task):
            caches.written[item, lane] = share
