"""The compiled loop that every lane runs, under every executor: pick, call, signal.

Native kernels are called directly. A Python kernel is reached through a C callback, which takes the GIL
for that kernel alone. So waiting never involves Python, and lanes of native kernels never meet.

A *frame* is one run of a program. Each frame in flight has a *seat*: its own steps, flags and buffers. Within a frame
a lane keeps to its order. Among frames it takes the most urgent one whose next step is ready, so a lane that must
wait in one frame works on another. A single run is one frame in one seat.

    cpu0   [a1][a2][c1][a3][c2]        c1 is not ready when a1 ends, so cpu0 goes on to frame 2.
    cpu1       [b1][b2]    [b3]

Under dispatch by rank a lane has a queue in place of a fixed order. Whoever finishes a step's last
producer appends the step to its lane's queue. Each place in a queue has a flag, just as a step has. Under an
online policy the queues are the same, and ``dealing`` fills them.

An emulated device stretches a step by staying in it. An emulated link, which has no core to stay on,
writes down when the copy is *due* instead, and whoever waits for the copy also waits for that moment.
"""

from typing import NamedTuple

import numpy as np

from hesched.backends.native import call
from hesched.runtime import dealing
from hesched.runtime.dealing import Dealer
from hesched.runtime.signals import (
    ACCOUNTED,
    AHEAD,
    AHEAD_NUMBER,
    AWAITED,
    BEGIN,
    DETAIL,
    ENDED_NS,
    IS_ASLEEP,
    IS_DISMISSED,
    LANES_LEFT,
    LEAVE,
    NEWS,
    NOTHING,
    NUMBER,
    OBSERVER,
    PRIORITY,
    RELEASE_NS,
    UNTRACED,
    Queues,
    SharedState,
    WaitPolicy,
    Words,
    doze,
    is_stopped,
    signal,
    stop,
    wake,
    wake_the_rest,
)
from hesched.runtime.system import (
    atomic_add,
    atomic_exchange,
    atomic_load,
    now_ns,
    relax,
    sleep_us,
    thread_cpu_ns,
    yield_core,
)
from hesched.support.jit import compiled_lean
from hesched.support.unwrapped import lean

_NEVER = np.iinfo(np.int64).max
_NAP_US = 1000
_LONGEST_NAP_NS = 2_000_000
"""A nap can overrun, so none is begun this close to the time for spinning."""


class Duty(NamedTuple):
    """What is one lane's own."""

    lane: int
    policy: WaitPolicy
    before: int
    after: int
    """The addresses of callbacks, or 0. They get the lane's number when its first frame comes, and its last goes."""
    busy: Words
    """The seats in which it has steps left, the most urgent first."""
    number: Words
    place: Words
    end: Words
    """By seat: the last frame that it has heard of there, its next place in that frame's queue, and the queue's end."""


@compiled_lean
def run_lane(state: SharedState, queues: Queues, duty: Duty, dealer: Dealer | None) -> None:
    """Serve frames until the lane is dismissed."""
    frames = heard = due = spin_until = 0
    while frames or not atomic_load(state.orders, IS_DISMISSED):
        news = atomic_load(state.orders, NEWS)
        if news != heard:
            wake_the_rest(state.orders, state.sleepers)
            was_idle, heard, spin_until, frames = frames == 0, news, 0, _take_on(state, queues, duty, frames)
            if was_idle and frames and duty.before != 0 and call(duty.before, duty.lane) != 0:
                stop(state.orders, state.seats, state.sleepers, duty.busy[0])

        turn, soonest = _pick(state, queues, duty, frames)
        if turn == NOTHING:
            spin_until = spin_until or now_ns() + duty.policy.spin_ns
            if frames and (now_ns() < spin_until or _is_near(soonest, duty.policy)):
                _pause(duty.policy)
            else:
                _sleep(state, queues, duty, frames, heard, soonest)
            continue

        seat, spin_until = duty.busy[turn], 0
        if not is_stopped(state, seat):
            step = queues.step[duty.place[seat]]
            if step >= 0:
                due = _take_steps(state, queues, duty, seat, due, heard if turn == 0 else NOTHING)
            else:
                duty.place[seat] = duty.place[seat] + 1 if step == BEGIN else duty.end[seat]
            if dealer is not None and step != LEAVE and not is_stopped(state, seat):
                dealing.report(dealer, duty.lane, duty.policy, seat, step)
            if duty.place[seat] < duty.end[seat]:
                continue
        elif dealer is not None:
            dealing.abandon(dealer, duty.lane, duty.policy, seat)
        _hold_until(state, due, duty.policy, seat)
        frames, due = frames - 1, 0
        for later in range(turn, frames):
            duty.busy[later] = duty.busy[later + 1]
        if frames == 0 and duty.after != 0 and call(duty.after, duty.lane) != 0:
            stop(state.orders, state.seats, state.sleepers, seat)
        if atomic_add(state.seats, (seat, LANES_LEFT), -1) == 1:
            atomic_exchange(state.seats, (seat, ENDED_NS), now_ns())
            wake(state.sleepers, len(state.sleepers) - 1)


@lean
def _take_on(state: SharedState, queues: Queues, duty: Duty, frames: int) -> int:
    """Sort new frames in among the lane's, and return how many it has then."""
    for seat in range(len(state.seats)):
        number, queue = atomic_load(state.seats, (seat, NUMBER)), seat * (len(state.sleepers) - 1) + duty.lane
        if number != duty.number[seat] and queues.first[queue] < queues.first[queue + 1]:
            duty.number[seat], duty.place[seat], duty.end[seat] = number, queues.first[queue], queues.first[queue + 1]
            turn = frames
            while turn > 0 and state.seats[duty.busy[turn - 1], PRIORITY] > state.seats[seat, PRIORITY]:
                duty.busy[turn] = duty.busy[turn - 1]
                turn -= 1
            duty.busy[turn] = seat
            frames += 1
    return frames


@lean
def _pick(state: SharedState, queues: Queues, duty: Duty, frames: int) -> tuple[int, int]:
    """The turn of the first frame that can go on. Failing that, the soonest moment at which one could."""
    soonest, now = _NEVER, 0
    for turn in range(frames):
        seat = duty.busy[turn]
        if is_stopped(state, seat):
            return turn, 0
        flag, moment = _lack(state, queues, duty, seat)
        if flag == NOTHING:
            if moment != 0 and now == 0:  # One reading serves all, or a later frame could seem to be due first.
                now = now_ns()
            if moment <= now:
                return turn, 0
            soonest = min(soonest, moment)
    return NOTHING, soonest


@lean
def _lack(state: SharedState, queues: Queues, duty: Duty, seat: int) -> tuple[int, int]:
    """What the lane's next step in a seat waits for: a flag that is not set, or else a moment."""
    place, number, moment = duty.place[seat], duty.number[seat], state.seats[seat, RELEASE_NS]
    if len(queues.tail) and atomic_load(state.done, len(queues.step) + place) != number:
        return len(queues.step) + place, 0
    step = queues.step[place]
    if step < 0:
        return NOTHING, moment
    for wait in range(state.wait_starts[step], state.wait_ends[step]):
        flag, wanted = state.waits[wait], number
        if flag < 0:
            flag, wanted = state.seats[seat, AHEAD] + ~flag, state.seats[seat, AHEAD_NUMBER]
        if atomic_load(state.done, flag) < wanted:
            return flag, 0
        moment = max(moment, state.due_ns[flag])
    return NOTHING, moment


@lean
def _take_steps(state: SharedState, queues: Queues, duty: Duty, seat: int, due: int, news: int) -> int:
    """The next step, and those after it that wait for nothing. Without news, the most urgent frame stays so."""
    place, detail, observer = duty.place[seat], state.seats[seat, DETAIL], state.seats[seat, OBSERVER]
    end, step = place + 1 if len(queues.tail) else duty.end[seat], queues.step[place]
    while True:
        due = _take_step(state, queues, duty, seat, step, detail, observer, due)
        place += 1
        if place == end or atomic_load(state.orders, NEWS) != news:
            break
        step = queues.step[place]
        if state.wait_starts[step] < state.wait_ends[step]:
            break
    duty.place[seat] = place
    return due


@lean
def _take_step(
    state: SharedState, queues: Queues, duty: Duty, seat: int, step: int, detail: int, observer: int, due: int
) -> int:
    """``due`` is when the lane's last emulated step ends, and is returned as it is after this one.

    An observer, if there is one, is called with the step before other lanes hear of it.
    """
    is_traced, is_stretched = detail != UNTRACED, state.slowdown[step] != 1 or state.delay_ns[step] != 0
    on_core = thread_cpu_ns() if detail == ACCOUNTED else 0
    started = now_ns() if is_traced or is_stretched else 0
    status = call(state.kernel[step], state.arguments[step]) if state.kernel[step] != 0 else 0
    finished = now_ns() if is_traced or is_stretched else 0
    if detail == ACCOUNTED:
        on_core = thread_cpu_ns() - on_core
        state.off_core_ns[step] = max(finished - started - on_core, 0) * state.slowdown[step]
    if is_stretched or due > started:
        took = int((finished - started) * state.slowdown[step]) + state.delay_ns[step] if is_stretched else 0
        started = max(started, due)
        finished = due = state.due_ns[step] = started + took
        if not duty.policy.is_link:
            _hold_until(state, due, duty.policy, seat)
    if is_traced:
        state.started_ns[step], state.finished_ns[step] = started, finished

    if status != 0 or (observer != 0 and call(observer, step) != 0):
        state.status[step] = status
        stop(state.orders, state.seats, state.sleepers, seat)
    elif state.is_awaited[step]:
        signal(state, step, duty.policy, duty.number[seat])
        if len(queues.tail):
            _enqueue_followers(state, queues, step, duty.policy, duty.number[seat])
    return due


@lean
def _is_near(moment: int, policy: WaitPolicy) -> bool:
    return bool(moment - now_ns() <= policy.spin_ns + _LONGEST_NAP_NS)


@lean
def _hold_until(state: SharedState, moment: int, policy: WaitPolicy, seat: int) -> None:
    while moment != 0 and now_ns() < moment and not is_stopped(state, seat):
        if _is_near(moment, policy):
            _pause(policy)
        else:
            sleep_us(_NAP_US)


@lean
def _pause(policy: WaitPolicy) -> None:
    if policy.shares_core:
        yield_core()
    else:
        relax()


@lean
def _sleep(state: SharedState, queues: Queues, duty: Duty, frames: int, heard: int, soonest: int) -> None:
    """Until there is news, a flag is set that one of its frames lacks, or it is time to spin for ``soonest``."""
    sleepers, lane = state.sleepers, duty.lane
    for seat in range(len(state.seats)):
        sleepers[lane, AWAITED + seat] = NOTHING
    for turn in range(frames):
        sleepers[lane, AWAITED + duty.busy[turn]] = _lack(state, queues, duty, duty.busy[turn])[0]
    atomic_exchange(sleepers, (lane, IS_ASLEEP), True)

    is_stuck = atomic_load(state.orders, NEWS) == heard
    for turn in range(frames):
        flag, moment = _lack(state, queues, duty, duty.busy[turn])
        is_stuck &= flag == sleepers[lane, AWAITED + duty.busy[turn]] and (flag != NOTHING or moment >= soonest)
    longest_us = max(soonest - now_ns() - duty.policy.spin_ns - _LONGEST_NAP_NS, 0) // 1000 + 1
    doze(sleepers, lane, 0 if not is_stuck else NOTHING if soonest == _NEVER else longest_us)


@lean
def _enqueue_followers(state: SharedState, queues: Queues, step: int, policy: WaitPolicy, number: int) -> None:
    for index in range(queues.follower_starts[step], queues.follower_starts[step + 1]):
        follower = queues.followers[index]
        if atomic_add(queues.unfinished, follower, -1) == 1:
            place = atomic_add(queues.tail, queues.queue[follower], 1)
            queues.step[place] = follower
            signal(state, len(queues.step) + place, policy, number)
