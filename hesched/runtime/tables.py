"""The arrays that the compiled loop reads, made from the programs of all seats."""

from collections.abc import Sequence, Sized
from itertools import pairwise

import numpy as np

from hesched.backends.native import NativeCall
from hesched.compiler.program import Lane, Program
from hesched.runtime.binding import Seat
from hesched.runtime.signals import (
    AWAITED,
    BEGIN,
    DOORBELL,
    ENDED_NS,
    FIRST_STEP,
    LANES,
    LEAVE,
    ORDERS,
    Queues,
    SharedState,
    Words,
)

_LINE = 8
"""Words in a cache line. Rows that different threads write are padded to it."""


def words(values: object) -> Words:
    return np.array(values, np.int64)


def starts_of(rows: Sequence[Sized]) -> Words:
    """Where each row starts once all are laid end to end, and then where the last one ends."""
    return words(np.cumsum([0, *map(len, rows)]))


def shared_state(
    seats: Sequence[Seat],
    frame_waits: Sequence[Sequence[Sequence[int]]],
    queues: Queues,
    python: int,
    doorbells: Sequence[int],
) -> SharedState:
    """``python`` is the address of the callback that runs a step's Python kernel, given the step."""
    firsts = starts_of([seat.calls for seat in seats])
    steps = int(firsts[-1])
    kernel, arguments = np.zeros((2, steps), np.int64)
    for at, bound in enumerate(call for seat in seats for call in seat.calls):
        if isinstance(bound, NativeCall):
            kernel[at], arguments[at] = bound.address, bound.arguments
        elif bound is not None:
            kernel[at], arguments[at] = python, at

    stretches, waits, is_awaited = [], [], np.zeros(steps, np.bool_)
    for seat, first, earlier in zip(seats, firsts.tolist(), frame_waits, strict=False):
        for index, step in enumerate(seat.program.steps):
            own, theirs = seat.program.waits[index], earlier[index] if earlier else ()
            stretches.append(seat.program.stretch_of(step, seat.calls[index] is not None))
            waits.append([first + each for each in own] + [~each for each in theirs])
            for each in (*own, *theirs):
                is_awaited[first + each] = True

    table = padded(len(seats), ENDED_NS + 1)
    table[:, FIRST_STEP], table[:, LANES] = firsts[:-1], [len(seat.program.lanes) for seat in seats]
    table[:, ENDED_NS] = 1  # A seat that was never used is free.
    sleepers = padded(len(doorbells), AWAITED + len(seats))
    sleepers[:, DOORBELL] = doorbells
    return SharedState(
        kernel=kernel,
        arguments=arguments,
        slowdown=np.array([slowdown for slowdown, _ in stretches], np.float64),
        delay_ns=words([delay * 1e9 for _, delay in stretches]),
        wait_starts=starts_of(waits),
        wait_ends=starts_of(waits)[1:].copy(),
        waits=words([each for own in waits for each in own]),
        is_awaited=is_awaited,
        done=np.zeros(2 * len(queues.step), np.int64),
        due_ns=np.zeros(steps, np.int64),
        started_ns=np.zeros(steps, np.int64),
        finished_ns=np.zeros(steps, np.int64),
        off_core_ns=np.zeros(steps, np.int64),
        status=np.zeros(steps, np.int64),
        orders=own_words(len(ORDERS)),
        seats=table,
        sleepers=sleepers,
    )


def padded(rows: int, columns: int) -> Words:
    return np.zeros((rows, columns + _LINE), np.int64)


def own_words(count: int) -> Words:
    """Zeros that share no cache line with anything else."""
    return np.zeros(count + 2 * _LINE, np.int64)[_LINE:-_LINE]


class ReadyQueues:
    """Makes the seats' ``Queues``, and puts a seat's back as a frame must find them."""

    def __init__(self, programs: Sequence[Program], lanes: Sequence[Lane]) -> None:
        firsts, is_dealt = starts_of([program.steps for program in programs]).tolist(), bool(programs[0].online)
        rows: list[list[int]] = []
        for program, first in zip(programs, firsts, strict=False):
            own = {lane.name: lane.steps for lane in program.lanes}
            rows += [[first + step for step in own.get(lane.name, ())] for lane in lanes]
        queue_of = {step: queue for queue, row in enumerate(rows) for step in row}
        if is_dealt:  # There is room for every step, though a frame takes only some.
            rows = [row and [BEGIN, *row, LEAVE] for row in rows]
        starts, queued = starts_of(rows), words([step for row in rows for step in row])

        ranks = [rank for program in programs for rank in program.ranks or ()]
        steps = range(0 if programs[0].has_fixed_order else firsts[-1])
        producers = [
            [first + each for each in own]
            for program, first in zip(programs, firsts, strict=False)
            for own in (program.waits if ranks else ())
        ]
        followers: list[list[int]] = [[] for _ in steps]
        tail, is_taken = starts[: len(rows) if steps else 0].copy(), np.zeros(len(queued), np.bool_)

        def append(queue: int, step: int) -> None:
            queued[tail[queue]], is_taken[tail[queue]] = step, True
            tail[queue] += 1

        for step in sorted(range(len(ranks)), key=lambda step: -ranks[step]):
            for producer in producers[step]:
                followers[producer].append(step)
            if not producers[step]:
                append(queue_of[step], step)
        for queue, row in enumerate(rows):
            if is_dealt and row and not lanes[queue % len(lanes)].is_link:
                append(queue, BEGIN)

        self._firsts, self._lanes = firsts, len(lanes)
        self._unfinished, self._tail = words(list(map(len, producers))), tail
        places = starts[np.arange(len(programs) + 1) * len(lanes)]
        self._first_flags = [len(queued) + a + np.flatnonzero(is_taken[a:b]) for a, b in pairwise(places)]
        self.arrays = Queues(
            step=queued,
            first=starts,
            tail=tail.copy(),
            follower_starts=starts_of(followers),
            followers=words([step for own in followers for step in own]),
            queue=words([queue_of[step] for step in steps]),
            unfinished=self._unfinished.copy(),
        )

    def reset(self, flags: Words, seat: int, number: int) -> None:
        """Leave in the seat's queues just the steps that wait for nothing."""
        if len(self._tail):
            steps, queues = slice(*self._firsts[seat : seat + 2]), slice(seat * self._lanes, (seat + 1) * self._lanes)
            self.arrays.unfinished[steps], self.arrays.tail[queues] = self._unfinished[steps], self._tail[queues]
            flags[self._first_flags[seat]] = number
