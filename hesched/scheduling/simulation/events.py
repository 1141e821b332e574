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

from hesched.scheduling.model import HOST, NONE, Copies, Flags, Floats, Indices, group
from hesched.scheduling.simulation import agenda, dispatcher, sharing, timing
from hesched.scheduling.simulation.event_orders import Truth, decision_at, decision_on, drop_out, obey
from hesched.scheduling.simulation.event_progress import (
    ANNOUNCED,
    COMPLETED,
    COPIES,
    READY,
    TARGETS,
    Progress,
    Waits,
    enqueue,
    no_progress,
    vacate,
)
from hesched.scheduling.simulation.event_steps import (
    deliver,
    end_flow,
    release,
    release_results,
    run_task,
)
from hesched.scheduling.simulation.knowledge import FRAMES, Knowledge
from hesched.scheduling.simulation.timing import CostModel, Times
from hesched.scheduling.ties import is_sooner
from hesched.support.jit import compiled, compiled_lean, inlined, lean
from hesched.support.references import by_reference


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
    progress = no_progress(rules, times, duration, order, first_ready, lanes, links, most_copies, records)
    state = by_reference(progress)

    for place in range(tasks):
        if first_ready:
            state.position[order[place]] = place
        else:
            enqueue(state.queues, lanes[place], order[place])
    for row in range(len(link_order)):
        for end in range(ends):
            enqueue(state.link_queues, links[ends * row + end], link_order[row, 0] * TARGETS + link_order[row, 1])
    for task in range(tasks):
        state.missing[task] = len(group(model.flow.reads, task)) + 1
        deliver(state, task)
    for item in range(len(model.flow.size)):
        if model.flow.producer[item] == NONE:
            release(rules, state, item)
    _advance(rules, state, None, None, False)
    return outcome(progress, _makespan(rules, state))


@compiled
def online_progress(model: CostModel, most_copies: int, records: bool) -> Progress:
    """A lane's queue holds the one task that it has taken."""
    tasks, lanes = len(model.is_view), np.arange(len(model.lane))
    times = timing.no_times(by_reference(model), np.full(tasks, NONE), True)
    return no_progress(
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
        while state.counts[ANNOUNCED] < state.counts[READY]:
            task = state.ready[state.counts[ANNOUNCED]]
            arrived = timing.task_inputs(model, state.times, task, state.times.device[task]).arrived.until
            agenda.push(events, max(arrived, 0.0), state.position[task] - tasks)
            state.counts[ANNOUNCED] += 1
        is_moment_over = False
        if knowledge is not None and truth is not None:
            is_moment_over = events.length[0] == 0 or is_sooner(knowledge.now[0], agenda.soonest(events))
            if has_news and is_moment_over:
                dispatcher.push_fresh(knowledge)
                if knowledge.rules.is_called and knowledge.counts[FRAMES] and not is_resumed:
                    return True
                dispatcher.deal(knowledge)
                has_news = is_resumed = False
                obey(model, state, knowledge, truth, decision_at(state, knowledge, knowledge.now[0]))
        for lane in range(len(model.lane)):
            if not state.is_busy[lane] and queues.head[lane] < queues.tail[lane]:
                task = queues.steps[queues.head[lane]]
                if state.missing[task] == 0:
                    state.is_busy[lane] = True
                    finish = run_task(model, state, task, decision_on(state, knowledge, task))
                    if finish < np.inf or not len(model.slowdowns):
                        agenda.push(events, finish if truth is None else finish + truth.callback, task)
        if timing.shares_bandwidth(model) and sharing.ends_by(state.traffic, agenda.soonest(events)):
            end_flow(model, state, knowledge)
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
            vacate(state, model.lane[device])
            state.completed[state.counts[COMPLETED]] = code
            state.counts[COMPLETED] += 1
            if knowledge is None:
                release_results(model, state, code)
            else:
                dispatcher.finish(knowledge, device)
        elif knowledge is None:
            enqueue(queues, model.lane[state.times.device[state.order[code + tasks]]], state.order[code + tasks])
        elif code < 0:
            dispatcher.unblock(knowledge, 0, code + tasks, NONE)
        else:
            drop_out(state, knowledge, code - tasks)


@lean
def _makespan(model: CostModel, progress: Progress) -> float:
    end = model.enter
    for place in range(progress.counts[COMPLETED]):
        end = max(end, progress.times.finish[progress.completed[place]])
    for row in range(progress.counts[COPIES]):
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
    completed, copies = progress.completed[: progress.counts[COMPLETED]], progress.copies[: progress.counts[COPIES]]
    return Simulation(times.start, times.finish, times.issued, completed, copies, makespan, progress.waits, times)
