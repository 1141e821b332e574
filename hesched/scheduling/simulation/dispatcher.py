"""The decisions of online policies. The simulator and the real run both take them from here.

Whoever runs the tasks reports what has happened, lets the policy act, and carries out the orders that it leaves.

    begin, finish ──▶ push_fresh ──▶ (Python code may place and withdraw) ──▶ deal ──▶ orders: FETCH, PERMUTE, START

A task is *pushed* when its last producer ends. That puts it into a device's queue, or into those of all that can run
it. *Dealing* gives each idle device a task from the queues. ``Rules`` says how both are done.

Nothing here knows of threads or clocks: the caller sets ``now``, and lets one thread in at a time.
"""

import numpy as np

from hesched.scheduling.model import HOST, NONE, Flags, group
from hesched.scheduling.model.layouts import FIRST, record_layouts
from hesched.scheduling.simulation import task_queues, timing
from hesched.scheduling.simulation.knowledge import (
    ABSENT,
    DONE,
    EVERYWHERE,
    FRAMES,
    FRESH,
    LEAST_MISSING,
    OR_FROM_BUSIEST,
    OR_FROM_NEAREST,
    ORDERS,
    QUEUED,
    READY,
    RUNNING,
    TO_ALL,
    TO_RELEASER,
    TO_SOONEST,
    WAITING,
    WHEN_MADE,
    WHEN_TAKEN,
    Knowledge,
    expected_end,
    fetch_time,
    free_at,
    layout_on,
    missing_size,
    needs_permute,
    pool,
)
from hesched.scheduling.ties import is_sooner
from hesched.support.unwrapped import lean, outlined

FETCH, PERMUTE, START = range(3)
"""The kinds of order: to copy an item, to change its layout on a device, and to run a task there."""


# What happens


@outlined
def begin(knowledge: Knowledge, seat: int, priority: int, is_member: Flags) -> None:
    """A frame of these tasks comes into a free seat. A task with a release also waits for one ``unblock``."""
    model, frame = knowledge.model, knowledge.seats[seat]
    for item in range(len(model.flow.size)):
        knowledge.home[seat, item] = HOST if model.flow.producer[item] == NONE else NONE
    knowledge.is_sent[seat].fill(False)
    knowledge.is_permuted[seat].fill(False)
    frame["priority"], frame["tasks_left"], frame["turn"] = priority, 0, 0
    for task in range(len(is_member)):
        own = knowledge.tasks[seat, task]
        own["stage"], own["device"] = WAITING if is_member[task] else ABSENT, NONE
        if is_member[task]:
            frame["tasks_left"] += 1
            own["waiting"] = knowledge.producers[task] + (2 if len(model.release) and model.release[task] > 0 else 1)
            unblock(knowledge, seat, task, NONE)
    if frame["tasks_left"]:
        turn = knowledge.counts[FRAMES]
        while turn > 0 and knowledge.seats[knowledge.frames[turn - 1]]["priority"] > priority:
            knowledge.frames[turn] = knowledge.frames[turn - 1]
            turn -= 1
        knowledge.frames[turn] = seat
        knowledge.counts[FRAMES] += 1


@lean
def unblock(knowledge: Knowledge, seat: int, task: int, releaser: int) -> None:
    own = knowledge.tasks[seat, task]
    own["waiting"] -= 1
    if own["waiting"] == 0:
        own["ready"] = knowledge.now[0]
        _await_push(knowledge, seat, task, releaser)


@outlined
def finish(knowledge: Knowledge, device: int) -> None:
    """The device's task has ended."""
    flow, runner = knowledge.model.flow, knowledge.devices[device]
    seat, task = runner["seat"], runner["task"]
    runner["task"], own = NONE, knowledge.tasks[seat, task]
    own["stage"], own["ended"] = DONE, knowledge.now[0]
    if knowledge.seats[seat]["tasks_left"] == 0:  # Its frame was called off.
        return
    if len(knowledge.layouts.leader):
        record_layouts(knowledge.layouts, flow, knowledge.made[seat], task, knowledge.backend[task, device])
    for item in group(flow.writes, task):
        knowledge.home[seat, item] = knowledge.model.memory[device]
        if knowledge.rules.fetch == WHEN_MADE:
            for consumer in group(flow.consumers, item):
                if knowledge.tasks[seat, consumer]["device"] != NONE:
                    target = knowledge.model.memory[knowledge.tasks[seat, consumer]["device"]]
                    _send(knowledge, seat, item, target, consumer)
        if flow.is_output[item]:
            _send(knowledge, seat, item, HOST, task)
    for successor in group(knowledge.successors, task):
        unblock(knowledge, seat, successor, device)
    knowledge.seats[seat]["tasks_left"] -= 1
    if knowledge.seats[seat]["tasks_left"] == 0:
        _close(knowledge, seat)


@outlined
def drop_out(knowledge: Knowledge, device: int, loses_task: bool) -> None:
    """The device takes no more tasks. The running one, if that is lost, and then the queued ones are pushed again."""
    runner = knowledge.devices[device]
    runner["is_gone"] = True
    if loses_task:
        knowledge.tasks[runner["seat"], runner["task"]]["device"] = NONE
        _await_push(knowledge, runner["seat"], runner["task"], NONE)
        runner["task"] = NONE
    for seat in range(len(knowledge.seats)):
        while knowledge.queues.length[seat, device]:
            task = task_queues.first(knowledge.queues, seat, device)
            if knowledge.tasks[seat, task]["device"] == EVERYWHERE:
                task_queues.remove(knowledge.queues, seat, device, task)
            else:
                _unqueue(knowledge, seat, task)
                if knowledge.tasks[seat, task]["stage"] == READY:
                    _await_push(knowledge, seat, task, NONE)
    for task in range(len(knowledge.cost)):
        knowledge.cost[task, device] = np.inf


@outlined
def call_off(knowledge: Knowledge, seat: int) -> None:
    """No more of the frame's tasks are dealt. Each that is running must still ``finish``."""
    if knowledge.seats[seat]["tasks_left"]:
        knowledge.seats[seat]["tasks_left"] = 0
        _close(knowledge, seat)
        for queue in range(pool(knowledge) + 1):
            while knowledge.queues.length[seat, queue]:
                _unqueue(knowledge, seat, task_queues.first(knowledge.queues, seat, queue))


@lean
def _await_push(knowledge: Knowledge, seat: int, task: int, releaser: int) -> None:
    row = knowledge.counts[FRESH]
    knowledge.tasks[seat, task]["stage"] = WAITING
    knowledge.fresh[row, 0], knowledge.fresh[row, 1], knowledge.fresh[row, 2] = seat, task, releaser
    knowledge.counts[FRESH] += 1


@lean
def _close(knowledge: Knowledge, seat: int) -> None:
    kept = 0
    for turn in range(knowledge.counts[FRAMES]):
        if knowledge.frames[turn] != seat:
            knowledge.frames[kept] = knowledge.frames[turn]
            kept += 1
    knowledge.counts[FRAMES] = kept


# Pushing


@outlined
def push_fresh(knowledge: Knowledge) -> None:
    """Push the tasks that have become ready, in the order that they did."""
    rules = knowledge.rules
    for row in range(knowledge.counts[FRESH]):
        seat, task, releaser = knowledge.fresh[row, 0], knowledge.fresh[row, 1], knowledge.fresh[row, 2]
        own, device = knowledge.tasks[seat, task], NONE
        own["stage"] = READY
        if own["device"] != NONE:  # It was placed ahead of time.
            if rules.fetch != WHEN_TAKEN:
                _send_inputs(knowledge, seat, task, own["device"])
            continue
        if rules.push == TO_ALL:
            device = EVERYWHERE
        elif rules.push == TO_RELEASER:
            device = _releaser_or_next(knowledge, seat, task, releaser)
        elif rules.push == TO_SOONEST:
            device = _soonest(knowledge, seat, task)
        _enqueue(knowledge, seat, task, device)
    knowledge.counts[FRESH] = 0


@lean
def _releaser_or_next(knowledge: Knowledge, seat: int, task: int, releaser: int) -> int:
    """A task that no device released, or that this cannot run, goes to the devices in turn."""
    if releaser != NONE and knowledge.cost[task, releaser] < np.inf:
        return releaser
    frame = knowledge.seats[seat]
    for _ in range(len(knowledge.devices)):
        device, frame["turn"] = frame["turn"], (frame["turn"] + 1) % len(knowledge.devices)
        if knowledge.cost[task, device] < np.inf:
            return int(device)
    return NONE


@lean
def _soonest(knowledge: Knowledge, seat: int, task: int) -> int:
    rules, best, least = knowledge.rules, NONE, np.inf
    for device in range(len(knowledge.devices)):
        if knowledge.cost[task, device] < np.inf:
            fetch = fetch_time(knowledge, seat, task, device) if rules.sees_data else 0.0
            fitness = rules.alpha * expected_end(knowledge, seat, task, device, fetch) + rules.beta * fetch
            if best == NONE or is_sooner(fitness, least):
                best, least = device, fitness
    return best


@outlined
def move(knowledge: Knowledge, seat: int, task: int, device: int) -> None:
    """Put a task that has not been taken at the back of a device's queue or, with ``NONE``, into none."""
    _unqueue(knowledge, seat, task)
    _enqueue(knowledge, seat, task, device)


@outlined
def _enqueue(knowledge: Knowledge, seat: int, task: int, device: int) -> None:
    rules, own = knowledge.rules, knowledge.tasks[seat, task]
    own["device"], own["placed"] = device, knowledge.now[0]
    if device == NONE and own["stage"] != READY:
        return
    knowledge.counts[QUEUED] += 1
    for queue in _queues_of(knowledge, device):
        if device != EVERYWHERE or knowledge.cost[task, queue] < np.inf:
            task_queues.insert(knowledge.queues, seat, queue, task)
    if device >= 0:
        fetch = fetch_time(knowledge, seat, task, device) if rules.sees_data else 0.0
        own["length"] = expected_end(knowledge, seat, task, device, fetch) - free_at(knowledge, device)
        knowledge.devices[device]["work"] += own["length"]
        knowledge.devices[device]["queued"] += 1
        if rules.fetch == WHEN_MADE or (rules.fetch != WHEN_TAKEN and own["stage"] == READY):
            _send_inputs(knowledge, seat, task, device)


@outlined
def _unqueue(knowledge: Knowledge, seat: int, task: int) -> None:
    own = knowledge.tasks[seat, task]
    device, own["device"] = own["device"], NONE
    if device == NONE and own["stage"] != READY:
        return
    knowledge.counts[QUEUED] -= 1
    for queue in _queues_of(knowledge, device):
        if device != EVERYWHERE or knowledge.cost[task, queue] < np.inf:
            task_queues.remove(knowledge.queues, seat, queue, task)
    if device >= 0:
        runner = knowledge.devices[device]
        runner["queued"] -= 1
        runner["work"] = max(runner["work"] - own["length"], 0.0) if runner["queued"] else 0.0


@lean
def _queues_of(knowledge: Knowledge, device: int) -> range:
    queue = pool(knowledge) if device == NONE else device
    return range(pool(knowledge)) if device == EVERYWHERE else range(queue, queue + 1)


# Dealing


@outlined
def deal(knowledge: Knowledge) -> None:
    """Give idle devices their next tasks. Every one takes from its own queue before any steals."""
    steals = knowledge.rules.take == OR_FROM_BUSIEST or knowledge.rules.take == OR_FROM_NEAREST
    for is_theft in range(2 if steals else 1):
        for device in range(len(knowledge.devices)):
            runner = knowledge.devices[device]
            for turn in range(knowledge.counts[FRAMES] if runner["task"] == NONE and knowledge.counts[QUEUED] else 0):
                seat = knowledge.frames[turn]
                task = _loot(knowledge, seat, device) if is_theft else _next_own(knowledge, seat, device)
                if task != NONE:
                    own = knowledge.tasks[seat, task]
                    length = own["length"] if own["device"] == device else knowledge.cost[task, device]
                    _unqueue(knowledge, seat, task)
                    own["stage"], own["device"], own["taken"] = RUNNING, device, knowledge.now[0]
                    runner["seat"], runner["task"], runner["is_new"] = seat, task, True
                    runner["until"] = knowledge.now[0] + length
                    break
    for device in range(len(knowledge.devices)):
        if knowledge.devices[device]["is_new"]:
            knowledge.devices[device]["is_new"] = False
            _order_start(knowledge, knowledge.devices[device]["seat"], knowledge.devices[device]["task"], device)


@lean
def _next_own(knowledge: Knowledge, seat: int, device: int) -> int:
    queues = knowledge.queues
    best = task = task_queues.first(queues, seat, device)
    if best == NONE or knowledge.tasks[seat, best]["stage"] != READY:
        return NONE
    least = np.inf if knowledge.rules.take == LEAST_MISSING else 0.0
    while least > 0 and task != NONE and task_queues.is_level(queues, device, task, best):
        size = missing_size(knowledge, seat, task, device)
        if is_sooner(size, least):
            best, least = task, size
        task = task_queues.after(queues, seat, device, task)
    return best


@lean
def _loot(knowledge: Knowledge, seat: int, thief: int) -> int:
    is_local, best, most = knowledge.rules.take == OR_FROM_NEAREST, NONE, 0
    for turn in range(len(knowledge.devices) - 1 if is_local else len(knowledge.devices)):
        victim = knowledge.neighbours[thief, turn] if is_local else turn
        if knowledge.queues.length[seat, victim] > most:
            task = _newest(knowledge, seat, victim, thief)
            if task != NONE:
                best, most = task, knowledge.queues.length[seat, victim]
                if is_local:
                    break
    return best


@lean
def _newest(knowledge: Knowledge, seat: int, victim: int, thief: int) -> int:
    """Of the victim's most urgent tasks that the thief can run. The victim itself would come to it last."""
    queues = knowledge.queues
    task = task_queues.first(queues, seat, victim)
    while task != NONE:
        task = last = task_queues.last_like(queues, seat, victim, task)
        while task != NONE:
            if knowledge.cost[task, thief] < np.inf:
                return task
            task = task_queues.before(queues, seat, victim, task)
        task = task_queues.after(queues, seat, victim, last)
    return NONE


# Orders


@lean
def _order_start(knowledge: Knowledge, seat: int, task: int, device: int) -> None:
    memory, layout = knowledge.model.memory[device], layout_on(knowledge, seat, task, device)
    _send_inputs(knowledge, seat, task, device)
    for item in group(knowledge.model.flow.reads, task):
        if needs_permute(knowledge, seat, item, device, layout):
            knowledge.is_permuted[seat, item, memory] = True
            _order(knowledge, PERMUTE, seat, task, device, item, layout, memory, memory)
    _order(knowledge, START, seat, task, device, NONE, layout, memory, memory)


@lean
def _send_inputs(knowledge: Knowledge, seat: int, task: int, device: int) -> None:
    for item in group(knowledge.model.flow.reads, task):
        _send(knowledge, seat, item, knowledge.model.memory[device], task)


@lean
def _send(knowledge: Knowledge, seat: int, item: int, target: int, task: int) -> None:
    """On the task's behalf, if the item has been made, and is neither there nor on its way."""
    home = knowledge.home[seat, item]
    if home in (NONE, target):
        return
    stop = timing.last_stop(knowledge.model, home, target)
    layout = knowledge.made[seat, item] if len(knowledge.layouts.leader) else FIRST
    for leg in range(2):
        source, end = (stop, target) if leg else (home, stop)
        if source != end and not knowledge.is_sent[seat, item, end]:
            knowledge.is_sent[seat, item, end], knowledge.arrival[seat, item, end] = True, np.inf
            _order(knowledge, FETCH, seat, task, NONE, item, layout, source, end)


@lean
def _order(
    knowledge: Knowledge, kind: int, seat: int, task: int, device: int, item: int, layout: int, source: int, target: int
) -> None:
    order = knowledge.orders[knowledge.counts[ORDERS]]
    order["kind"], order["seat"], order["task"], order["device"] = kind, seat, task, device
    order["item"], order["layout"], order["source"], order["target"] = item, layout, source, target
    knowledge.counts[ORDERS] += 1
