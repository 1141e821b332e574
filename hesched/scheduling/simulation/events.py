"""The simulator's event loop. It chooses which step comes next, and ``timing`` says when that step runs.

Each lane has a queue of steps. The task at the head of a device's queue is given its times once all its inputs have
theirs. Tasks are then completed in order of finish, and each releases its results: an item is copied once to every
other memory that needs it. So a link takes its copies in order of release, unless the plan has filled its queue.
So does a port, and a copy then waits until it is first at both of its own.

Where copies share bandwidth, a copy's finish depends on those that start after it. The end of its latency and its
arrival are then events too, and only the second gives its readers a time.

Under an executor that picks the first ready task, the devices' queues start empty, and a task's becoming ready is an
event too.

Under an online policy no task has a device at first. After the events of each moment the ``dispatcher`` decides, and
its orders start the copies and fill the queues. A task's release and a device's dropping out are then events as well.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import COPY, HOST, NONE, Copies, Flags, Floats, Indices, group
from hesched.scheduling.simulation import agenda, dispatcher, sharing, timing
from hesched.scheduling.simulation.agenda import Agenda
from hesched.scheduling.simulation.dispatcher import FETCH, START
from hesched.scheduling.simulation.knowledge import FRAMES, ORDERS, Knowledge
from hesched.scheduling.simulation.sharing import Traffic
from hesched.scheduling.simulation.timing import DECISION, CostModel, Hold, Holds, Times
from hesched.scheduling.ties import is_sooner
from hesched.support.jit import compiled, compiled_lean, inlined, lean, outlined
from hesched.support.references import by_reference

WAIT = np.dtype(
    [("start", "f8"), ("reason", "i8"), ("item", "i8"), ("handoff", "f8"), ("duration", "f8"), ("ahead", "i8")]
)
"""What a step last waited for, as in ``Hold``, for how long that alone held it, and the last step on its lane."""
Waits = np.ndarray[tuple[int, ...], np.dtype[np.void]]


class Simulation(NamedTuple):
    start: Floats
    finish: Floats
    issued: Floats
    completed: Indices
    """The tasks in the order that they finished. In a deadlock, some are missing."""
    copies: Copies
    makespan: float
    waits: Waits
    """By step, if it was asked for. Steps are numbered through the tasks, then their launches, then the copies."""
    times: Times


class _Queues(NamedTuple):
    """A lane's waiting tasks or copies are ``steps[head[lane]:tail[lane]]``."""

    steps: Indices
    head: Indices
    tail: Indices


class Progress(NamedTuple):
    """How far a simulation has come."""

    events: Agenda
    """A task that finishes has its number as its code. One that becomes ready or is released has a negative code, by
    its position. A device that drops out has one beyond those of the tasks, and a copy whose latency has passed one
    beyond those of the devices."""
    times: Times
    duration: Floats
    order: Indices
    position: Indices
    """By task: its place in ``order``. It is empty unless lanes take the first ready task."""
    missing: Indices
    """By task: how many of its inputs have no time of arrival yet."""
    ready: Indices
    """The tasks that miss none, in the order that they came to. It is empty where ``position`` is."""
    completed: Indices
    is_released: Flags
    last_sent: Indices
    """By memory: the last item that was asked for there."""
    queues: _Queues
    link_queues: _Queues
    """A copy stands there as ``item * _TARGETS + target``."""
    traffic: Traffic
    is_busy: Flags
    lane_free: Floats
    thread_free: Floats
    last_on_lane: Indices
    last_on_thread: Indices
    copies: Copies
    waits: Waits
    counts: Indices


_READY, _ANNOUNCED, _COMPLETED, _COPIES = range(4)
"""The places in ``counts``."""
_TARGETS = 2**24
"""More than there can be memories. A power of two is quick to divide by."""


class Truth(NamedTuple):
    """What the tasks of an online run really take, whatever its policy believes."""

    cost: Floats
    """By task and device."""
    permute: Floats
    """By item, device and layout."""
    callback: float


class OnlineRun(NamedTuple):
    model: CostModel
    progress: Progress
    knowledge: Knowledge
    truth: Truth
    is_member: Flags
    planned: Indices
    """Rows of a task and a device, which are queued beforehand."""


@compiled
def run_events(
    model: CostModel,
    device: Indices,
    duration: Floats,
    order: Indices,
    first_ready: bool,
    link_order: Indices,
    records: bool | np.bool_,
) -> Simulation:
    """With ``first_ready``, ``order`` only ranks tasks that become ready together. ``link_order`` may be empty."""
    rules, tasks = by_reference(model), len(device)
    # With ports, a copy stands in the queues of both its ends.
    ends = 2 if model.port_lane[HOST, HOST] != model.link_lane[HOST, HOST] else 1
    lanes, links = np.empty(tasks, np.int64), np.empty(ends * len(link_order), np.int64)
    times = timing.no_times(rules, device)
    for place in range(tasks):
        lanes[place] = model.lane[device[order[place]]]
    for row in range(len(link_order)):
        source, target = timing.source_of(rules, by_reference(times), link_order[row, 0]), link_order[row, 1]
        for end in range(ends):
            links[ends * row + end] = model.port_lane[source, target] if end else model.link_lane[source, target]
    most_copies = len(model.flow.consumers.members) + len(model.flow.size)
    progress = _no_progress(rules, times, duration, order, first_ready, lanes, links, most_copies, records)
    state = by_reference(progress)

    for place in range(tasks):
        if first_ready:
            state.position[order[place]] = place
        else:
            _enqueue(state.queues, lanes[place], order[place])
    for row in range(len(link_order)):
        for end in range(ends):
            _enqueue(state.link_queues, links[ends * row + end], link_order[row, 0] * _TARGETS + link_order[row, 1])
    for task in range(tasks):
        state.missing[task] = len(group(model.flow.reads, task)) + 1
        _deliver(state, task)
    for item in range(len(model.flow.size)):
        if model.flow.producer[item] == NONE:
            _release(rules, state, item)
    _advance(rules, state, None, None, False)
    return outcome(progress, _makespan(rules, state))


@compiled
def online_progress(model: CostModel, most_copies: int, records: bool) -> Progress:
    """A lane's queue holds the one task that it has taken."""
    tasks, lanes = len(model.is_view), np.arange(len(model.lane))
    times = timing.no_times(by_reference(model), np.full(tasks, NONE), True)
    return _no_progress(
        by_reference(model), times, np.zeros(tasks), np.arange(tasks), False, lanes, lanes[:0], most_copies, records
    )


@compiled_lean
def run_online(run: OnlineRun, is_resumed: bool) -> bool:
    """It returns ``True`` whenever a policy in Python is to have its turn, and must then be resumed."""
    model, knowledge, tasks = run.model, run.knowledge, len(run.is_member)
    if not is_resumed:
        knowledge.now[0] = model.enter
        dispatcher.begin(knowledge, 0, 0, run.is_member)
        for row in range(len(run.planned)):
            dispatcher.move(knowledge, 0, run.planned[row, 0], run.planned[row, 1])
        for task in range(len(model.release)):
            if model.release[task] > 0:
                agenda.push(run.progress.events, model.release[task], task - tasks)
        for row in range(len(model.slowdowns)):
            if model.slowdowns[row, 2] == np.inf:
                agenda.push(run.progress.events, model.slowdowns[row, 1], tasks + int(model.slowdowns[row, 0]))
    return _advance(model, run.progress, knowledge, run.truth, is_resumed)


@lean
def _advance(
    model: CostModel,
    state: Progress,
    knowledge: Knowledge | None,
    truth: Truth | None,
    is_resumed: bool,
) -> bool:
    """Go on until the end, or else return ``True`` for a policy's Python code to have its turn."""
    tasks, queues, events = len(state.missing), state.queues, state.events
    has_news = True  # A copy's progress is none: under every contention, a policy decides at the same events.
    while True:
        while state.counts[_ANNOUNCED] < state.counts[_READY]:
            task = state.ready[state.counts[_ANNOUNCED]]
            arrived = timing.task_inputs(model, state.times, task, state.times.device[task]).arrived.until
            agenda.push(events, max(arrived, 0.0), state.position[task] - tasks)
            state.counts[_ANNOUNCED] += 1
        is_moment_over = False
        if knowledge is not None and truth is not None:
            is_moment_over = events.length[0] == 0 or is_sooner(knowledge.now[0], agenda.soonest(events))
            if has_news and is_moment_over:
                dispatcher.push_fresh(knowledge)
                if knowledge.rules.is_called and knowledge.counts[FRAMES] and not is_resumed:
                    return True
                dispatcher.deal(knowledge)
                has_news = is_resumed = False
                _obey(model, state, knowledge, truth, _decision_at(state, knowledge, knowledge.now[0]))
        for lane in range(len(model.lane)):
            if not state.is_busy[lane] and queues.head[lane] < queues.tail[lane]:
                task = queues.steps[queues.head[lane]]
                if state.missing[task] == 0:
                    state.is_busy[lane] = True
                    finish = _run_task(model, state, task, _decision_on(state, knowledge, task))
                    if finish < np.inf or not len(model.slowdowns):
                        agenda.push(events, finish if truth is None else finish + truth.callback, task)
        if timing.shares_bandwidth(model) and sharing.ends_by(state.traffic, agenda.soonest(events)):
            _end_flow(model, state, knowledge)
            continue
        if events.length[0] == 0:
            return False

        if is_moment_over:
            agenda.level_soonest(events)
        now, code = agenda.pop(events)
        if code >= tasks + len(model.lane):
            sharing.begin_flow(model, state.traffic, now, state.copies, code - tasks - len(model.lane))
            continue
        has_news = True
        if knowledge is not None:
            knowledge.now[0] = max(knowledge.now[0], now)
        if 0 <= code < tasks:
            device = state.times.device[code]
            _vacate(state, model.lane[device])
            state.completed[state.counts[_COMPLETED]] = code
            state.counts[_COMPLETED] += 1
            if knowledge is None:
                _release_results(model, state, code)
            else:
                dispatcher.finish(knowledge, device)
        elif knowledge is None:
            _enqueue(queues, model.lane[state.times.device[state.order[code + tasks]]], state.order[code + tasks])
        elif code < 0:
            dispatcher.unblock(knowledge, 0, code + tasks, NONE)
        else:
            _drop_out(state, knowledge, code - tasks)


@lean
def _makespan(model: CostModel, progress: Progress) -> float:
    end = model.enter
    for place in range(progress.counts[_COMPLETED]):
        end = max(end, progress.times.finish[progress.completed[place]])
    for row in range(progress.counts[_COPIES]):
        copy = progress.copies[row]
        if copy["target"] == HOST and model.flow.is_output[copy["item"]]:  # Others end before a task, or are wasted.
            end = max(end, copy["finish"])
    return float(end + model.leave)


@compiled_lean
def online_makespan(run: OnlineRun) -> float:
    return _makespan(run.model, run.progress)


@inlined
def outcome(progress: Progress, makespan: float) -> Simulation:
    times = progress.times
    completed, copies = progress.completed[: progress.counts[_COMPLETED]], progress.copies[: progress.counts[_COPIES]]
    return Simulation(times.start, times.finish, times.issued, completed, copies, makespan, progress.waits, times)


@inlined
def _no_progress(
    model: CostModel,
    times: Times,
    duration: Floats,
    order: Indices,
    first_ready: bool,
    lanes: Indices,
    links: Indices,
    most_copies: int,
    records: bool | np.bool_,
) -> Progress:
    """``lanes`` and ``links`` name a lane for each step that will stand in its queue."""
    tasks, devices, flows = len(order), len(model.lane), most_copies if timing.shares_bandwidth(model) else 0
    return Progress(
        agenda.empty_agenda(tasks + len(model.slowdowns) + flows),
        times,
        duration,
        order,
        np.empty(tasks if first_ready else 0, np.int64),
        np.empty(tasks, np.int64),
        np.empty(tasks if first_ready else 0, np.int64),
        np.empty(tasks, np.int64),
        np.zeros(len(model.flow.size), np.bool_),
        np.full(len(model.link_lane), NONE),
        _empty_queues(lanes, devices),
        _empty_queues(links, model.lanes if len(links) else 0),
        sharing.no_traffic(len(model.link_lane) if flows else 0, flows),
        np.zeros(devices, np.bool_),
        np.full(model.lanes, model.enter),
        np.full(devices, model.enter),
        np.full(model.lanes, NONE),
        np.full(devices, NONE),
        np.empty(most_copies, COPY),
        np.empty(2 * tasks + most_copies if records else 0, WAIT),
        np.zeros(_COPIES + 1, np.int64),
    )


@inlined
def _empty_queues(lanes: Indices, count: int) -> _Queues:
    """Each of ``count`` lanes gets room for as many steps as ``lanes`` names it."""
    ends = np.zeros((2, count + 1), np.int64)
    head, tail = ends[0], ends[1]
    for lane in lanes:
        head[lane + 1] += 1
    for lane in range(count):
        head[lane + 1] = tail[lane + 1] = head[lane] + head[lane + 1]
    return _Queues(np.empty(len(lanes), np.int64), head, tail)


@lean
def _enqueue(queues: _Queues, lane: int, step: int) -> None:
    queues.steps[queues.tail[lane]] = step
    queues.tail[lane] += 1


@lean
def _vacate(state: Progress, lane: int) -> None:
    state.is_busy[lane] = False
    state.queues.head[lane] += 1


@lean
def _run_task(model: CostModel, state: Progress, task: int, decision: Hold) -> float:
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
def _release_results(model: CostModel, state: Progress, task: int) -> None:
    for item in group(model.flow.writes, task):
        _release(model, state, item)


@lean
def _release(model: CostModel, state: Progress, item: int) -> None:
    """Send an item that has just been made wherever it is needed."""
    state.is_released[item] = True
    source = timing.source_of(model, state.times, item)
    for consumer in group(model.flow.consumers, item):
        target = model.memory[state.times.device[consumer]]
        if target == source:
            _deliver(state, consumer)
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
        _run_copy(model, state, item, source, target, _planned())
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
    item, target = divmod(copy, _TARGETS)
    if not state.is_released[item]:
        return False
    source = timing.source_of(model, state.times, item)
    port = model.port_lane[source, target]
    if planned.steps[planned.head[port]] != copy:
        return False
    planned.head[link], planned.head[port] = planned.head[link] + 1, planned.head[port] + 1
    _run_copy(model, state, item, source, target, _planned())
    return True


@lean
def _run_copy(model: CostModel, state: Progress, item: int, source: int, target: int, decision: Hold) -> None:
    link, port, copy = model.link_lane[source, target], model.port_lane[source, target], state.counts[_COPIES]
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
    state.counts[_COPIES] += 1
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
def _end_flow(model: CostModel, state: Progress, knowledge: Knowledge | None) -> None:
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
            _deliver(state, consumer)


@lean
def _deliver(state: Progress, consumer: int) -> None:
    state.missing[consumer] -= 1
    if state.missing[consumer] == 0 and len(state.ready):
        state.ready[state.counts[_READY]] = consumer
        state.counts[_READY] += 1


@lean
def _planned() -> Hold:
    """The decision that was taken before the run."""
    return Hold(-np.inf, DECISION, NONE, 0.0)


@lean
def _decision_on(state: Progress, knowledge: Knowledge | None, task: int) -> Hold:
    if knowledge is None:
        return _planned()
    return _decision_at(state, knowledge, knowledge.tasks[0, task]["taken"])


@lean
def _decision_at(state: Progress, knowledge: Knowledge, time: float) -> Hold:
    """It is put down to the last task that had ended by then."""
    for place in range(state.counts[_COMPLETED] - 1, -1, -1):
        last = state.completed[place]
        if knowledge.tasks[0, last]["ended"] <= time:
            return Hold(time, DECISION, last, time - state.times.finish[last])
    return Hold(time, DECISION, NONE, 0.0)


@lean
def _obey(model: CostModel, state: Progress, knowledge: Knowledge, truth: Truth, decision: Hold) -> None:
    """The Permutes that a task is the first to need count into its own time."""
    permuting = 0.0
    for row in range(knowledge.counts[ORDERS]):
        order = knowledge.orders[row]
        task, device, item, target = order["task"], order["device"], order["item"], order["target"]
        if order["kind"] == FETCH:
            _run_copy(model, state, item, order["source"], target, decision)
            if state.times.copy_finish[item, target] != NONE:
                knowledge.arrival[0, item, target] = state.times.copy_finish[item, target]
        elif order["kind"] == START:
            state.times.device[task], state.duration[task] = device, permuting + truth.cost[task, device]
            state.queues.head[device] = state.queues.tail[device] = device
            _enqueue(state.queues, device, task)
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
def _drop_out(state: Progress, knowledge: Knowledge, device: int) -> None:
    """Its task is lost and starts again elsewhere, unless that has ended and the policy has yet to hear of it."""
    task = knowledge.devices[device]["task"]
    is_lost = task != NONE and not (state.is_busy[device] and state.times.finish[task] < np.inf)
    if is_lost:
        state.times.device[task] = NONE
        _vacate(state, device)
    dispatcher.drop_out(knowledge, device, is_lost)


@lean
def _record_wait(model: CostModel, state: Progress, step: int, wait: Holds, ahead: int) -> None:
    if len(state.waits):
        row, hold = state.waits[step], wait.last
        row["start"], row["reason"], row["item"], row["handoff"] = hold.until, hold.reason, hold.item, hold.handoff
        row["duration"], row["ahead"] = hold.until - max(wait.others_until, model.enter), ahead
