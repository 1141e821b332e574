"""An online policy in a real run. There is no thread for it: a lane that ends a task decides what comes next.

The lane takes a lock, tells the ``dispatcher`` what has happened, and turns the orders that come back into steps at the
back of the lanes' queues. It is the same dispatcher that the simulator asks.

    cpu0    BEGIN [ a ]d[  c  ]d        LEAVE       Each d is a turn at the dispatcher. The first gives c to cpu0 and b
    link              [a]                LEAVE       to gpu0, and has a's result copied for b.
    gpu0    BEGIN        [   b   ]d[ e ]d LEAVE

Two markers stand in the queues among the steps. ``BEGIN`` has a lane look for frames that are due. ``LEAVE`` comes
after a frame's last task, and behind the copies of its outputs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hesched.backends.native import call
from hesched.runtime import signals
from hesched.runtime.signals import LEAVE, NUMBER, PRIORITY, RELEASE_NS, Queues, SharedState, WaitPolicy, Words
from hesched.runtime.system import atomic_exchange, atomic_load, now_ns, relax, yield_core
from hesched.scheduling.model import NONE, Flags, group
from hesched.scheduling.simulation import dispatcher, timing
from hesched.scheduling.simulation.dispatcher import FETCH, PERMUTE
from hesched.scheduling.simulation.knowledge import FRAMES, ORDERS, Knowledge
from hesched.support.unwrapped import lean, outlined

ORIGIN_NS, CALLBACK_NS = CLOCKS = range(2)
"""The places in ``clocks``: when the policy's time began, and how long its Python code has taken in all."""
_LAST_TURN_NS, _BACK_OFF_NS = range(2)
"""The columns of ``tries``."""
_TINY_NS, _BACK_OFF_STEP_NS, _LONGEST_BACK_OFF_NS = 5000, 250, 200_000


class Dealer(NamedTuple):
    knowledge: Knowledge
    state: SharedState
    queues: Queues
    lock: Words
    tries: Words
    """By lane: when it last had the lock, and how long it waits between two tries for that."""
    clocks: Words
    callback: int
    """The address of a Python policy's function of a seat. Given ``~seat``, it says why that frame is stuck."""

    device: Words
    """By lane, and ``NONE`` for a link's."""
    begun: Words
    """By seat: the last frame that the dispatcher has been told of."""
    is_member: Flags
    """By seat and task."""
    op_step: Words
    """By seat, task, device and the layout that it reads in."""
    change_step: Words
    """By seat, item, device and the layout that it is changed to."""
    copy_step: Words
    """By seat, item, layout, source and target."""
    ends_task: Flags
    cargo: Words
    usual_delay_ns: Words
    """By step. A copy's cargo is its item and its target."""

    sent_for: Words
    changed_by: Words
    """By seat, item and memory: the task that it was copied there for, and the step that changes its layout there."""
    turns: NDArray[np.void]
    """By seat: as in ``Times``."""


@outlined
def report(dealer: Dealer, lane: int, policy: WaitPolicy, seat: int, step: int) -> None:
    """The lane has taken a step, or a ``BEGIN``."""
    if step < 0 or dealer.ends_task[step]:
        _acquire(dealer, lane, policy)
        if step >= 0:
            is_last = dealer.knowledge.seats[seat]["tasks_left"] == 1
            dispatcher.finish(dealer.knowledge, dealer.device[lane])
            if is_last:
                _dismiss(dealer, seat)
        _decide(dealer, policy, step >= 0)
    elif dealer.cargo[step, 0] != NONE:
        arrival = max(now_ns(), dealer.state.due_ns[step]) - dealer.clocks[ORIGIN_NS]
        dealer.knowledge.arrival[seat, dealer.cargo[step, 0], dealer.cargo[step, 1]] = arrival / 1e9


@outlined
def abandon(dealer: Dealer, lane: int, policy: WaitPolicy, seat: int) -> None:
    """The lane leaves a frame that was called off. Its device may have been given a task of that frame."""
    knowledge, device = dealer.knowledge, dealer.device[lane]
    _acquire(dealer, lane, policy)
    dealer.begun[seat] = dealer.state.seats[seat, NUMBER]
    dispatcher.call_off(knowledge, seat)
    if device != NONE and knowledge.devices[device]["task"] != NONE and knowledge.devices[device]["seat"] == seat:
        dispatcher.finish(knowledge, device)
    _decide(dealer, policy, True)


@lean
def _acquire(dealer: Dealer, lane: int, policy: WaitPolicy) -> None:
    """The dispatcher's state takes microseconds to move to another core's cache. So the more tiny tasks a lane has had
    in a row, the longer it leaves the lock to whoever has it."""
    now, own = now_ns(), dealer.tries[lane]
    is_tiny = now - own[_LAST_TURN_NS] < _TINY_NS
    own[_BACK_OFF_NS] = min(own[_BACK_OFF_NS] + _BACK_OFF_STEP_NS, _LONGEST_BACK_OFF_NS) if is_tiny else 0
    while atomic_load(dealer.lock, 0) or atomic_exchange(dealer.lock, 0, True):
        if policy.shares_core or policy.spin_ns == 0:  # The holder may need this core.
            yield_core()
        until = now + own[_BACK_OFF_NS]
        while now <= until:
            for _ in range(1 + own[_BACK_OFF_NS] // 1000):  # Reading the clock slows a core's other hardware thread.
                relax()
            now = now_ns()
    own[_LAST_TURN_NS] = now
    dealer.knowledge.now[0] = max(dealer.knowledge.now[0], (now - dealer.clocks[ORIGIN_NS]) / 1e9)


@outlined
def _decide(dealer: Dealer, policy: WaitPolicy, has_news: bool) -> None:
    """It ends the lane's turn with the lock."""
    knowledge, state = dealer.knowledge, dealer.state
    for seat in range(len(dealer.begun)):
        number = atomic_load(state.seats, (seat, NUMBER))
        if number != dealer.begun[seat] and state.seats[seat, RELEASE_NS] <= now_ns():
            dealer.begun[seat], has_news = number, True
            _begin(dealer, seat)
    if has_news:
        dispatcher.push_fresh(knowledge)
        for turn in range(knowledge.counts[FRAMES] if dealer.callback else 0):
            _call_back(dealer, knowledge.frames[turn], knowledge.frames[turn])
        dispatcher.deal(knowledge)
        _obey(dealer)
        if dealer.callback and knowledge.counts[FRAMES] and not _is_any_running(knowledge):
            _call_back(dealer, knowledge.frames[0], ~knowledge.frames[0])
    atomic_exchange(dealer.lock, 0, False)
    signals.wake_the_served(state, policy)  # Only now, since a lane that wakes may take this one's core.


@lean
def _begin(dealer: Dealer, seat: int) -> None:
    knowledge = dealer.knowledge
    if knowledge.counts[FRAMES] == 0 and not _is_any_running(knowledge):
        knowledge.now[0] = knowledge.model.enter
        dealer.clocks[ORIGIN_NS] = now_ns() - int(knowledge.model.enter * 1e9)
    for row in range(dealer.turns.shape[1]):
        dealer.turns[seat, row]["previous"] = NONE
    dispatcher.begin(knowledge, seat, dealer.state.seats[seat, PRIORITY], dealer.is_member[seat])


@lean
def _is_any_running(knowledge: Knowledge) -> bool:
    running = 0
    for device in range(len(knowledge.devices)):
        running += knowledge.devices[device]["task"] != NONE
    return running > 0


@lean
def _call_back(dealer: Dealer, seat: int, argument: int) -> None:
    state, called = dealer.state, now_ns()
    if not signals.is_stopped(state, seat) and call(dealer.callback, argument) != 0:
        signals.stop(state.orders, state.seats, state.sleepers, seat)
    dealer.clocks[CALLBACK_NS] += now_ns() - called


@lean
def _dismiss(dealer: Dealer, seat: int) -> None:
    queues, lanes = dealer.queues, len(dealer.device)
    _obey(dealer)
    for queue in range(seat * lanes, (seat + 1) * lanes):
        if queues.first[queue] < queues.first[queue + 1]:
            _append(dealer, seat, queue, LEAVE)


@outlined
def _obey(dealer: Dealer) -> None:
    knowledge, state = dealer.knowledge, dealer.state
    for row in range(knowledge.counts[ORDERS]):
        order = knowledge.orders[row]
        seat, task, device, item, memory = order["seat"], order["task"], order["device"], order["item"], order["target"]
        if order["kind"] == FETCH:
            step = dealer.copy_step[seat, item, order["layout"], order["source"], memory]
            dealer.sent_for[seat, item, memory] = task
        elif order["kind"] == PERMUTE:
            step = dealer.changed_by[seat, item, memory] = dealer.change_step[seat, item, device, order["layout"]]
            state.wait_ends[step] = _await_copy(dealer, seat, item, memory, state.wait_starts[step])
        else:
            step = dealer.op_step[seat, task, device, order["layout"]]
            if state.wait_starts[step] < state.wait_starts[step + 1]:
                state.wait_ends[step] = _await_inputs(dealer, seat, task, memory, order["layout"], step)
            if timing.takes_subgraphs(knowledge.model, device):
                state.delay_ns[step] = dealer.usual_delay_ns[step] + int(_handover(dealer, seat, task, device) * 1e9)
        _append(dealer, seat, dealer.queues.queue[step], step)
    knowledge.counts[ORDERS] = 0


@lean
def _await_inputs(dealer: Dealer, seat: int, task: int, own: int, layout: int, step: int) -> int:
    """Write down what the step must wait for, and return where that list ends."""
    knowledge, end = dealer.knowledge, dealer.state.wait_starts[step]
    for item in group(knowledge.model.flow.reads, task):
        for memory in range(knowledge.is_sent.shape[2]):
            if memory == own or (knowledge.rules.is_called and dealer.sent_for[seat, item, memory] == task):
                end = _await_copy(dealer, seat, item, memory, end)
        if len(knowledge.layouts.leader) and knowledge.layouts.varies[item] and knowledge.made[seat, item] != layout:
            dealer.state.waits[end] = dealer.changed_by[seat, item, own]
            end += 1
    return int(end)


@lean
def _await_copy(dealer: Dealer, seat: int, item: int, memory: int, end: int) -> int:
    knowledge = dealer.knowledge
    if not knowledge.is_sent[seat, item, memory]:
        return end
    dealer.state.waits[end] = dealer.copy_step[
        seat, item, knowledge.made[seat, item], knowledge.home[seat, item], memory
    ]
    return end + 1


@lean
def _handover(dealer: Dealer, seat: int, task: int, device: int) -> float:
    """An emulated accelerator's delay, if the task opens a subgraph there."""
    knowledge, tasks, unused = dealer.knowledge, dealer.knowledge.tasks[seat], dealer.knowledge.arrival[seat]
    ended, now = tasks["ended"], timing.Hold(knowledge.now[0], timing.DECISION, NONE, 0.0)
    times = timing.Times(tasks["device"], tasks["taken"], ended, ended, unused, unused, dealer.turns[seat])
    delay = timing.subgraph_time(knowledge.model, times, task, device)
    timing.record_task(knowledge.model, times, task, timing.slot_after(timing.Inputs(now, now), 0.0, 0.0, 0.0, 0.0))
    return delay


@lean
def _append(dealer: Dealer, seat: int, queue: int, step: int) -> None:
    queues, place = dealer.queues, dealer.queues.tail[queue]
    queues.step[place], queues.tail[queue] = step, place + 1
    atomic_exchange(dealer.state.done, len(queues.step) + place, dealer.begun[seat])
