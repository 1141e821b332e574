"""What the lanes and their caller share, and how they tell each other of a change.

A step is done when its flag holds the frame's number, so flags need no clearing between frames. A lane
that must wait spins for a moment and then sleeps. It first writes down what it sleeps for and looks
at those flags once more; a finishing lane sets the flag and then looks for sleepers. Whichever of the two
comes second sees the other's write, so no wake-up is lost.

Each change of state that the caller makes is one compiled call, which a Ctrl-C cannot cut in half. Those calls take
bare arrays, since numba needs longer to unpack a ``SharedState`` than a small model needs to run.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hesched.runtime.system import (
    acquire_lock,
    acquire_lock_within,
    atomic_add,
    atomic_exchange,
    atomic_load,
    now_ns,
    release_lock,
    yield_core,
)
from hesched.support.jit import compiled_lean
from hesched.support.unwrapped import lean

Words = NDArray[np.int64]
UNTRACED, TRACED, ACCOUNTED = range(3)
"""What a run records of each step: nothing, its times, or also how long its thread had no core."""

NEWS, NEXT_BELL, IS_DISMISSED = ORDERS = range(3)
"""The places in ``orders``. The first counts the frames that were started or called off."""
FIRST_STEP, LANES, NUMBER, PRIORITY, RELEASE_NS, AHEAD, AHEAD_NUMBER, DETAIL, OBSERVER = range(9)
LANES_LEFT, IS_STOPPED, ENDED_NS = range(OBSERVER + 1, OBSERVER + 4)
"""The columns of ``seats``. ``AHEAD`` is the first step of the frame before, and ``ENDED_NS`` is 0 until the end."""
IS_ASLEEP, DOORBELL, AWAITED = range(3)
"""The columns of ``sleepers``. From the last on, there is one for each seat: the flag that its next step lacks."""

NOTHING = -1
BEGIN, LEAVE = -2, -3
"""Under an online policy, these stand in a queue before and after its steps."""


class SharedState(NamedTuple):
    """What all lanes share. Steps are numbered through one seat after another."""

    kernel: Words
    arguments: Words
    """By step: the two addresses of its native call. A step with nothing to do has no kernel."""
    slowdown: NDArray[np.float64]
    delay_ns: Words
    """By step: how emulation stretches it."""
    wait_starts: Words
    wait_ends: Words
    waits: Words
    """A step waits for ``waits[wait_starts[step] : wait_ends[step]]``. ``~n`` is step n of the frame before."""
    is_awaited: NDArray[np.bool_]
    done: Words
    """The flags: one for each step, and then one for each place in the queues."""
    due_ns: Words
    started_ns: Words
    finished_ns: Words
    off_core_ns: Words
    """By step: how much longer it took because its thread had no core, be it asleep or kept waiting."""
    status: Words
    """By step: what its kernel returned, if it failed."""
    orders: Words
    seats: Words
    sleepers: Words
    """A row for each lane, and then one for the caller."""


class Queues(NamedTuple):
    """A lane has a queue in each seat. Their places lie side by side in ``step``."""

    step: Words
    first: Words
    """By queue, which is ``seat * lanes + lane``: its first place. One more entry ends the last."""
    tail: Words
    """By queue: its next free place. This and the rest are empty, unless the order is found during the run."""
    follower_starts: Words
    followers: Words
    """Each step's dependants, by descending rank."""
    queue: Words
    unfinished: Words
    """By step: its queue, and how many of its producers this frame still owes it."""


class WaitPolicy(NamedTuple):
    """How one lane waits."""

    spin_ns: int
    """For how long it spins before it sleeps."""
    shares_core: bool
    is_link: bool


@compiled_lean
def start(
    orders: Words,
    seats: Words,
    sleepers: Words,
    seat: int,
    number: int,
    priority: int,
    release_ns: int,
    ahead: int,
    detail: int,
    observer: int,
) -> None:
    """Hand the lanes a frame. ``ahead`` is the seat of the frame before it, if that may still be in flight."""
    seats[seat, AHEAD] = seats[seat if ahead == NOTHING else ahead, FIRST_STEP]
    seats[seat, AHEAD_NUMBER] = 0 if ahead == NOTHING else seats[ahead, NUMBER]
    seats[seat, PRIORITY], seats[seat, RELEASE_NS] = priority, release_ns
    seats[seat, DETAIL], seats[seat, OBSERVER] = detail, observer
    seats[seat, LANES_LEFT], seats[seat, IS_STOPPED] = seats[seat, LANES], False
    seats[seat, ENDED_NS] = 0 if seats[seat, LANES] else max(now_ns(), release_ns)
    atomic_exchange(seats, (seat, NUMBER), number)
    _announce(orders, sleepers)


@compiled_lean
def stop(orders: Words, seats: Words, sleepers: Words, seat: int) -> None:
    """Call a frame off. Every lane leaves it once its current kernel returns."""
    atomic_exchange(seats, (seat, IS_STOPPED), True)
    _announce(orders, sleepers)


@compiled_lean
def await_end(seats: Words, sleepers: Words, watched: Words, longest_us: int) -> int:
    """The first of the watched seats whose frame has ended. It may give up early, and then returns ``NOTHING``."""
    if longest_us and _first_ended(seats, watched) == NOTHING:
        caller = len(sleepers) - 1
        atomic_exchange(sleepers, (caller, IS_ASLEEP), True)
        doze(sleepers, caller, longest_us if _first_ended(seats, watched) == NOTHING else 0)
    return _first_ended(seats, watched)


@lean
def _first_ended(seats: Words, watched: Words) -> int:
    for at in range(len(watched)):
        if atomic_load(seats, (watched[at], ENDED_NS)) != 0:
            return int(watched[at])
    return NOTHING


@lean
def is_stopped(state: SharedState, seat: int) -> bool:
    return bool(atomic_load(state.seats, (seat, IS_STOPPED)) != 0)


@lean
def doze(sleepers: Words, sleeper: int, longest_us: int) -> None:
    """Whoever takes the sleeper's note down owes exactly one ring, which must be answered even if it is needless."""
    is_rung = longest_us != 0 and acquire_lock_within(sleepers[sleeper, DOORBELL], longest_us, 0) == 1
    if not is_rung and not atomic_exchange(sleepers, (sleeper, IS_ASLEEP), False):
        acquire_lock(sleepers[sleeper, DOORBELL], 1)


@lean
def signal(state: SharedState, flag: int, policy: WaitPolicy, number: int) -> None:
    atomic_exchange(state.done, flag, number)
    for lane in range(len(state.sleepers) - 1):
        for seat in range(len(state.seats) if atomic_load(state.sleepers, (lane, IS_ASLEEP)) else 0):
            if atomic_load(state.sleepers, (lane, AWAITED + seat)) == flag:
                _wake_lane(state, lane, policy)
                break


@lean
def wake_the_served(state: SharedState, policy: WaitPolicy) -> None:
    """After flags were set without ``signal``."""
    for lane in range(len(state.sleepers) - 1):
        for seat in range(len(state.seats) if atomic_load(state.sleepers, (lane, IS_ASLEEP)) else 0):
            flag = atomic_load(state.sleepers, (lane, AWAITED + seat))
            if flag != NOTHING and atomic_load(state.done, flag) == state.seats[seat, NUMBER]:
                _wake_lane(state, lane, policy)
                break


@lean
def _wake_lane(state: SharedState, lane: int, policy: WaitPolicy) -> None:
    wake(state.sleepers, lane)
    if policy.shares_core and not policy.is_link:
        yield_core()  # The sleeper may be this core's link, which should not have to wait for the next op.


@lean
def _announce(orders: Words, sleepers: Words) -> None:
    atomic_add(orders, NEWS, 1)
    atomic_exchange(orders, NEXT_BELL, 0)
    wake_the_rest(orders, sleepers)


@lean
def wake_the_rest(orders: Words, sleepers: Words) -> None:
    """Every lane that wakes joins in. It may have taken the caller's core, and would keep it for milliseconds."""
    lane = atomic_add(orders, NEXT_BELL, 1)
    while lane < len(sleepers) - 1:
        wake(sleepers, lane)
        lane = atomic_add(orders, NEXT_BELL, 1)


@lean
def wake(sleepers: Words, sleeper: int) -> None:
    if atomic_exchange(sleepers, (sleeper, IS_ASLEEP), False):
        release_lock(sleepers[sleeper, DOORBELL])
