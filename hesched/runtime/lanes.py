"""The lanes: a pinned thread for each, and how a frame starts, ends and is called off.

Between frames the threads sleep in compiled code. Threads that woke in Python would queue for the GIL, so that
each lane would delay the next by more than a GPU's op takes. The caller writes its orders into an array and
rings each lane's doorbell, and the last lane to leave a frame rings the caller's.
"""

import atexit
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from queue import SimpleQueue
from typing import NoReturn

import numba
import numpy as np
from numpy.typing import NDArray

from hesched.backends import load_backend
from hesched.backends.backend import Context
from hesched.backends.native import C_KERNEL, NativeError
from hesched.compiler.overlap import FrameOverlap
from hesched.compiler.program import Compute, Lane
from hesched.devices.cpu import pin_this_thread, usable_cores
from hesched.runtime.binding import Seat
from hesched.runtime.dealing import Dealer
from hesched.runtime.dispatch import Duty, run_lane
from hesched.runtime.disturbance import ThreadAccount, stolen_s
from hesched.runtime.live_policy import LivePolicy
from hesched.runtime.signals import (
    ENDED_NS,
    IS_DISMISSED,
    IS_STOPPED,
    NOTHING,
    UNTRACED,
    WaitPolicy,
    Words,
    await_end,
    start,
    stop,
)
from hesched.runtime.system import Doorbell
from hesched.runtime.tables import ReadyQueues, own_words, shared_state, starts_of, words
from hesched.support.errors import KernelError

SPIN_NS = 5_000_000
"""How long a waiting lane spins before it sleeps. On a busy virtual machine, waking can take a millisecond."""

_INTERRUPT_CHECK_US = 100_000
"""The caller returns to Python this often, which is where it sees a Ctrl-C."""

Observer = Callable[[int], object]
_Failure = tuple[int | str, BaseException]
"""What was raised, and by which step or thread."""

_under_way: "set[Lanes]" = set()
"""Threads know their kernels by address alone, so lanes must outlive a frame that their caller has abandoned."""
_this_thread = threading.local()


@atexit.register
def _settle_all() -> None:
    """A stream may still be open when Python exits, and frees the buffers that its lanes are working on."""
    for lanes in list(_under_way):
        lanes.settle()


def is_a_lanes_thread() -> bool:
    return hasattr(_this_thread, "is_lane")


class _Callback:
    """Lets compiled code call a Python function of a step's or a lane's number, and keeps what it raises."""

    def __init__(self, function: Observer, subjects: Sequence[int | str], failures: list[_Failure]) -> None:
        def guarded(number: int) -> int:
            try:
                function(number)
            except BaseException as error:
                failures.append((subjects[number], error))
                return 1
            return 0

        self._pointer = C_KERNEL(guarded)
        self.address = int(np.frombuffer(self._pointer, np.int64)[0])  # type: ignore[call-overload]


class Lanes:
    """Runs frames in seats, each with its ``FrameOverlap``. Their programs share the lanes of the same name."""

    def __init__(self, seats: Sequence[Seat], overlaps: Sequence[FrameOverlap]) -> None:
        self.seats, self.overlaps = seats, overlaps
        self.lanes = list({lane.name: lane for seat in seats for lane in seat.program.lanes}.values())
        self._firsts: list[int] = starts_of([seat.calls for seat in seats]).tolist()
        self._failures: list[_Failure] = []
        calls = [call for seat in seats for call in seat.calls]
        self._python = _Callback(lambda step: calls[step](), range(len(calls)), self._failures)  # type: ignore[misc]
        doorbells = [Doorbell() for _ in range(len(self.lanes) + 1)]  # The last is the caller's.
        addresses = [doorbell.address for doorbell in doorbells]
        programs, frame_waits = [seat.program for seat in seats], [overlap.waits for overlap in overlaps]
        self._queues = ReadyQueues(programs, self.lanes)
        self.state = shared_state(seats, frame_waits, self._queues.arrays, self._python.address, addresses)
        self._controls = self.state.orders, self.state.seats, self.state.sleepers
        self.policy = LivePolicy(programs[0].online, programs) if programs[0].online else None
        self._alone = [words([seat]) for seat in range(len(seats))]
        self._number, self._process = 0, os.getpid()
        self._start_threads(self._assign_duties(), self._dealer(), doorbells)

    def in_this_process(self) -> "Lanes":
        """A forked child has none of its parent's threads, and may have their flags from the middle of a run."""
        return self if self._process == os.getpid() else Lanes(self.seats, self.overlaps)

    def run(self, detail: int = UNTRACED, observer: Observer | None = None) -> None:
        """Run the first seat's steps once. If a kernel raises or the caller is interrupted, all lanes stop first."""
        self._observer = _Callback(observer, range(self._firsts[1]), self._failures) if observer else None
        try:
            self.start(0, detail=detail, observer=self._observer.address if self._observer else 0)
            self.finish(0)
            _under_way.discard(self)
        finally:
            self.settle()

    def start(
        self,
        seat: int,
        ahead: int = NOTHING,
        priority: int | None = None,
        release_ns: int = 0,
        detail: int = UNTRACED,
        observer: int = 0,
    ) -> None:
        """Begin a frame in a free seat. The lowest ``priority`` goes first, and by default the oldest frame."""
        number = self._number = self._number + 1
        if self.policy:
            self.policy.prepare(seat)
            if detail != UNTRACED:
                self.state.finished_ns[slice(*self._firsts[seat : seat + 2])] = 0
        self._queues.reset(self.state.done, seat, number)
        _under_way.add(self)
        priority = number if priority is None else priority
        start(*self._controls, seat, number, priority, release_ns, ahead, detail, observer)

    def has_ended(self, seat: int) -> bool:
        return await_end(self.state.seats, self.state.sleepers, self._alone[seat], 0) != NOTHING

    def first_to_end(self, seats: Words) -> int:
        """Wait until every lane has left the frame in one of these seats, and say which."""
        while (seat := await_end(self.state.seats, self.state.sleepers, seats, _INTERRUPT_CHECK_US)) == NOTHING:
            pass
        return seat

    def finish(self, seat: int) -> None:
        """Wait for a frame. If it raises, the frames after it may be stuck, and ``settle`` must follow."""
        self.first_to_end(self._alone[seat])
        if self.state.seats[seat, IS_STOPPED]:
            self._raise_failure(seat)

    def ended_ns(self, seat: int) -> int:
        return int(self.state.seats[seat, ENDED_NS])

    def times_since(self, origin_ns: int, seat: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """By step of a traced frame that has ended: its start and its finish in seconds, or NaN if it was not taken."""
        steps = slice(*self._firsts[seat : seat + 2])
        started, finished = self.state.started_ns[steps], self.state.finished_ns[steps]
        self.seats[seat].streams.correct(started, finished)
        unit = np.where(finished == 0, np.nan, 1e9)
        return (started - origin_ns) / unit, (finished - origin_ns) / unit

    def settle(self) -> None:
        """Call off any frames in flight, and make sure that nothing is still at work on them."""
        if self in _under_way and self._process == os.getpid():
            for seat in range(len(self.seats)):
                if not self.has_ended(seat):
                    stop(*self._controls, seat)
            for watched in self._alone:
                self.first_to_end(watched)
            self.state.status[:] = self.state.due_ns[:] = 0
            self._failures.clear()
            _under_way.discard(self)
            self.seats[0].streams.drain()

    def preempted_s(self) -> float:
        """For how long the devices' lanes have been kept from their cores, other than by lanes that share them."""
        lanes = self.lanes
        accounts = {lane: ThreadAccount.of(thread.native_id) for lane, thread in zip(lanes, self._threads, strict=True)}
        seconds = stolen_s({lane.core for lane in lanes})
        for lane in lanes:
            if not lane.is_link:
                seconds += accounts[lane].kept_waiting
                seconds -= sum(accounts[other].running for other in _neighbours(lane, lanes))
        return seconds

    def close(self) -> None:
        if self._process != os.getpid():
            return
        self.settle()
        self._dismiss()
        for thread in self._threads:
            thread.join()

    def _dealer(self) -> Dealer | None:
        if not self.policy:
            return None
        self._asker = _Callback(self.policy.call, [self.policy.name] * len(self.seats), self._failures)
        return self.policy.dealer(self.state, self._queues.arrays, self.lanes, self._asker.address)

    def _start_threads(self, duties: Sequence[Duty], dealer: Dealer | None, doorbells: Sequence[Doorbell]) -> None:
        """The threads must hold no reference to ``self``, so that a forgotten model can end them."""
        shared = self.state, self._queues.arrays
        if duties:  # An error in compiling reaches the caller from here, but not from a lane's thread.
            run_lane.compile(tuple(map(numba.typeof, (*shared, duties[0], dealer))))  # type: ignore[attr-defined]
        pinned: SimpleQueue[None] = SimpleQueue()

        def work(core: int | None, duty: Duty, kept_alive: object) -> None:
            _this_thread.is_lane = True
            try:
                pin_this_thread(core)
            finally:
                pinned.put(None)
                run_lane(*shared, duty, dealer)

        self._threads = [
            threading.Thread(target=work, args=(lane.core, duty, doorbells), name=f"hesched-{lane.name}", daemon=True)
            for lane, duty in zip(self.lanes, duties, strict=True)
        ]
        self._dismiss = weakref.finalize(self, _dismiss, self.state.orders, doorbells)
        for thread in self._threads:
            thread.start()
            pinned.get()

    def _raise_failure(self, seat: int) -> NoReturn:
        first, end = self._firsts[seat : seat + 2]
        status = self.state.status[first:end]
        raised = (each for each in self._failures if isinstance(each[0], str) or first <= each[0] < end)
        culprit, error = next(raised, (first + int(status.argmax()), NativeError(status.max())))
        if isinstance(error, NativeError):
            cause = self.seats[seat].streams.describe_failure(*error.args)
        else:
            cause = f"{type(error).__name__}: {error}"
        subject = culprit if isinstance(culprit, str) else self.seats[seat].program.steps[culprit - first]
        raise KernelError(f"{subject} failed: {cause}") from error

    def _assign_duties(self) -> list[Duty]:
        """A backend may need a context around its kernels, such as a limit on BLAS's threads. Lanes enter them."""
        lanes, contexts = self.lanes, defaultdict[str, set[Context]](set)
        for program, calls in {seat.program: seat.calls for seat in self.seats}.items():
            for lane in program.lanes:
                for step in (program.steps[n] for n in lane.steps if calls[n]):  # A view needs none.
                    if isinstance(step, Compute):
                        contexts[lane.name].update(load_backend(step.backend).contexts(step.op))
        stacks, names = [ExitStack() for _ in lanes], [f"the thread of {lane.name}" for lane in lanes]

        def enter(lane: int) -> None:
            for context in contexts[lanes[lane].name]:
                stacks[lane].enter_context(context())

        self._enter = _Callback(enter, names, self._failures)
        self._leave = _Callback(lambda lane: stacks[lane].close(), names, self._failures)
        has_spare_cores = len(lanes) <= len(usable_cores())
        duties = []
        for index, lane in enumerate(lanes):
            before, after = (self._enter.address, self._leave.address) if contexts[lane.name] else (0, 0)
            cursors = (own_words(len(self.seats)) for _ in range(4))
            duties.append(Duty(index, _wait_policy(lane, lanes, has_spare_cores), before, after, *cursors))
        return duties


def _neighbours(lane: Lane, lanes: Sequence[Lane]) -> list[Lane]:
    return [other for other in lanes if other is not lane and lane.core is not None and other.core == lane.core]


def _wait_policy(lane: Lane, lanes: Sequence[Lane], has_spare_cores: bool) -> WaitPolicy:
    if lane.core is None:
        return WaitPolicy(SPIN_NS if has_spare_cores else 0, False, lane.is_link)
    neighbours = _neighbours(lane, lanes)
    # A lane that spins beside another device only delays it. A link's copies are short, and get their turn.
    spins = not lane.is_link and all(other.is_link for other in neighbours)
    return WaitPolicy(SPIN_NS if spins else 0, bool(neighbours), lane.is_link)


def _dismiss(orders: Words, doorbells: Sequence[Doorbell]) -> None:
    orders[IS_DISMISSED] = True
    for doorbell in doorbells[:-1]:
        doorbell.ring()
