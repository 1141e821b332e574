"""The event loop's steps: running a task or a copy, and handing its results to those that wait for them."""

import numpy as np

from hesched.scheduling.model import HOST, NONE, group
from hesched.scheduling.simulation import agenda, sharing, timing
from hesched.scheduling.simulation.event_progress import (
    COPIES,
    READY,
    TARGETS,
    Progress,
)
from hesched.scheduling.simulation.knowledge import Knowledge
from hesched.scheduling.simulation.timing import DECISION, CostModel, Hold, Holds
from hesched.support.jit import lean, outlined


@lean
def run_task(model: CostModel, state: Progress, task: int, decision: Hold) -> float:
    device = state.times.device[task]
    lane, launch = model.lane[device], timing.launch_time(model, task, device)
    inputs = timing.after_decision(
        timing.task_inputs(model, state.times, task, device), decision, state.thread_free[lane]
    )
    duration = state.duration[task] + timing.subgraph_time(model, state.times, task, device)
    slot = timing.slot_after(inputs, launch, duration, state.thread_free[lane], state.lane_free[lane])
    slot = timing.slowed(model, device, slot)
    timing.record_task(model, state.times, task, slot)
    state.lane_free[lane], state.thread_free[lane] = slot.finish, slot.issued

    launch_step = len(state.missing) + task
    _record_wait(model, state, task, slot.wait, state.last_on_lane[lane])
    _record_wait(model, state, launch_step, slot.launch_wait, state.last_on_thread[lane])
    state.last_on_lane[lane], state.last_on_thread[lane] = task, launch_step if launch > 0 else task
    return slot.finish


@lean
def release_results(model: CostModel, state: Progress, task: int) -> None:
    for item in group(model.flow.writes, task):
        release(model, state, item)


@lean
def release(model: CostModel, state: Progress, item: int) -> None:
    """Send an item that has just been made wherever it is needed."""
    state.is_released[item] = True
    source = timing.source_of(model, state.times, item)
    for consumer in group(model.flow.consumers, item):
        target = model.memory[state.times.device[consumer]]
        if target == source:
            deliver(state, consumer)
        else:
            stop = timing.last_stop(model, source, target)
            if stop != source:
                _send(model, state, item, source, stop)
            _send(model, state, item, stop, target)
    if model.flow.is_output[item] and source != HOST:
        _send(model, state, item, source, HOST)


@lean
def _send(model: CostModel, state: Progress, item: int, source: int, target: int) -> None:
    """Copy the item now or, if the link has a planned order, copy whatever this lets through."""
    if state.last_sent[target] == item:
        return
    state.last_sent[target] = item
    if len(state.link_queues.steps) == 0:
        run_copy(model, state, item, source, target, planned_decision())
        return
    link, has_run = model.link_lane[source, target], True
    # A copy that leaves a receiver's port may let that of any other sender through.
    first, count = (link, 1) if model.port_lane[source, target] == link else (len(model.lane), len(model.link_lane))
    while has_run:
        has_run = False
        for lane in range(first, first + count):
            has_run |= _run_next_copy(model, state, lane)


@lean
def _run_next_copy(model: CostModel, state: Progress, link: int) -> bool:
    """The first in the lane's queue, if it is released and first at its other end too."""
    planned = state.link_queues
    if planned.head[link] == planned.tail[link]:
        return False
    copy = planned.steps[planned.head[link]]
    item, target = divmod(copy, TARGETS)
    if not state.is_released[item]:
        return False
    source = timing.source_of(model, state.times, item)
    port = model.port_lane[source, target]
    if planned.steps[planned.head[port]] != copy:
        return False
    planned.head[link], planned.head[port] = planned.head[link] + 1, planned.head[port] + 1
    run_copy(model, state, item, source, target, planned_decision())
    return True


@lean
def run_copy(model: CostModel, state: Progress, item: int, source: int, target: int, decision: Hold) -> None:
    link, port, copy = model.link_lane[source, target], model.port_lane[source, target], state.counts[COPIES]
    free, ahead, step = model.enter, NONE, 2 * len(state.missing) + copy
    takes_turns = link != NONE and not timing.shares_bandwidth(model)
    if takes_turns:
        later = port if state.lane_free[port] > state.lane_free[link] else link
        free, ahead = state.lane_free[later], state.last_on_lane[later]
    duration = timing.link_time(model, source, target, model.flow.size[item])
    inputs = timing.after_decision(timing.copy_input(model, state.times, item, target), decision, free)
    slot = timing.slot_after(inputs, 0.0, duration, free, free)
    timing.record_copy(model, state.times, item, target, slot)
    if takes_turns:
        state.lane_free[link] = state.lane_free[port] = slot.finish
        state.last_on_lane[link] = state.last_on_lane[port] = step

    _record_wait(model, state, step, slot.wait, ahead)
    row = state.copies[copy]
    row["item"], row["source"], row["target"] = item, source, target
    row["start"], row["finish"] = slot.start, slot.finish
    state.counts[COPIES] += 1
    if not timing.shares_bandwidth(model) or not _awaits_flow(model, state, copy):
        _deliver_copy(model, state, item, target)


@outlined
def _awaits_flow(model: CostModel, state: Progress, copy: int) -> bool:
    """Put the end of the copy's latency on the agenda. One that needs no bandwidth keeps the finish that it has."""
    row = state.copies[copy]
    source, target, size = row["source"], row["target"], model.flow.size[row["item"]]
    flow_time = timing.flow_time(model, source, target, size)
    if flow_time == 0 or row["finish"] == np.inf:
        return False
    latency = timing.link_time(model, source, target, size) - flow_time
    agenda.push(state.events, row["start"] + latency, len(state.missing) + len(model.lane) + copy)
    state.times.copy_finish[row["item"], target] = NONE
    return True


@lean
def end_flow(model: CostModel, state: Progress, knowledge: Knowledge | None) -> None:
    now, copy = sharing.end_flow(model, state.traffic)
    row = state.copies[copy]
    item, target = row["item"], row["target"]
    # Not even rounding makes it quicker than it would be alone.
    row["finish"] = state.times.copy_finish[item, target] = max(now, row["finish"])
    if knowledge is not None:
        knowledge.arrival[0, item, target] = row["finish"]
    _deliver_copy(model, state, item, target)


@lean
def _deliver_copy(model: CostModel, state: Progress, item: int, target: int) -> None:
    for consumer in group(model.flow.consumers, item):
        device = state.times.device[consumer]
        if device != NONE and model.memory[device] == target:
            deliver(state, consumer)


@lean
def deliver(state: Progress, consumer: int) -> None:
    state.missing[consumer] -= 1
    if state.missing[consumer] == 0 and len(state.ready):
        state.ready[state.counts[READY]] = consumer
        state.counts[READY] += 1


@lean
def planned_decision() -> Hold:
    """The decision that was taken before the run."""
    return Hold(-np.inf, DECISION, NONE, 0.0)


@lean
def _record_wait(model: CostModel, state: Progress, step: int, wait: Holds, ahead: int) -> None:
    if len(state.waits):
        row, hold = state.waits[step], wait.last
        row["start"], row["reason"], row["item"], row["handoff"] = hold.until, hold.reason, hold.item, hold.handoff
        row["duration"], row["ahead"] = hold.until - max(wait.others_until, model.enter), ahead
