"""How the event loop carries out the orders of an online policy's dispatcher."""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Floats, group
from hesched.scheduling.simulation import dispatcher, timing
from hesched.scheduling.simulation.dispatcher import FETCH, START
from hesched.scheduling.simulation.event_progress import (
    COMPLETED,
    Progress,
    enqueue,
    vacate,
)
from hesched.scheduling.simulation.event_steps import (
    planned_decision,
    run_copy,
)
from hesched.scheduling.simulation.knowledge import ORDERS, Knowledge
from hesched.scheduling.simulation.timing import DECISION, CostModel, Hold
from hesched.support.jit import lean


class Truth(NamedTuple):
    """What the tasks of an online run really take, whatever its policy believes."""

    cost: Floats
    """By task and device."""
    permute: Floats
    """By item, device and layout."""
    callback: float


@lean
def decision_on(state: Progress, knowledge: Knowledge | None, task: int) -> Hold:
    if knowledge is None:
        return planned_decision()
    return decision_at(state, knowledge, knowledge.tasks[0, task]["taken"])


@lean
def decision_at(state: Progress, knowledge: Knowledge, time: float) -> Hold:
    """It is put down to the last task that had ended by then."""
    for place in range(state.counts[COMPLETED] - 1, -1, -1):
        last = state.completed[place]
        if knowledge.tasks[0, last]["ended"] <= time:
            return Hold(time, DECISION, last, time - state.times.finish[last])
    return Hold(time, DECISION, NONE, 0.0)


@lean
def obey(model: CostModel, state: Progress, knowledge: Knowledge, truth: Truth, decision: Hold) -> None:
    """The Permutes that a task is the first to need count into its own time."""
    permuting = 0.0
    for row in range(knowledge.counts[ORDERS]):
        order = knowledge.orders[row]
        task, device, item, target = order["task"], order["device"], order["item"], order["target"]
        if order["kind"] == FETCH:
            run_copy(model, state, item, order["source"], target, decision)
            if state.times.copy_finish[item, target] != NONE:
                knowledge.arrival[0, item, target] = state.times.copy_finish[item, target]
        elif order["kind"] == START:
            state.times.device[task], state.duration[task] = device, permuting + truth.cost[task, device]
            state.queues.head[device] = state.queues.tail[device] = device
            enqueue(state.queues, device, task)
            state.missing[task], permuting = _inputs_in_flow(model, state, task, model.memory[device]), 0.0
        else:
            permuting += truth.permute[item, device, order["layout"]]
    knowledge.counts[ORDERS] = 0


@lean
def _inputs_in_flow(model: CostModel, state: Progress, task: int, memory: int) -> int:
    """How many of those that have been sent have no time of arrival yet."""
    count = 0
    if timing.shares_bandwidth(model):
        for item in group(model.flow.reads, task):
            if timing.source_of(model, state.times, item) != memory and state.times.copy_finish[item, memory] == NONE:
                count += 1
    return count


@lean
def drop_out(state: Progress, knowledge: Knowledge, device: int) -> None:
    """Its task is lost and starts again elsewhere, unless that has ended and the policy has yet to hear of it."""
    task = knowledge.devices[device]["task"]
    is_lost = task != NONE and not (state.is_busy[device] and state.times.finish[task] < np.inf)
    if is_lost:
        state.times.device[task] = NONE
        vacate(state, device)
    dispatcher.drop_out(knowledge, device, is_lost)
