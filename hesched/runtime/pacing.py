"""Serving several programs' frames on one set of lanes, each at its own rate.

A frame's inputs are put into its seat as soon as that is free, and the lanes leave it alone until it is due. So no
frame waits for this thread to wake up, which on busy cores can take milliseconds. ``scheduling.model.frames`` has the
policy.
"""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Self

import numpy as np

from hesched.compiler.overlap import FrameOverlap
from hesched.compiler.program import Program
from hesched.graph.feeds import Feeds
from hesched.runtime.binding import Seat
from hesched.runtime.lanes import Lanes
from hesched.runtime.model import RunRecord, require_room
from hesched.runtime.signals import NOTHING, TRACED, UNTRACED
from hesched.runtime.system import clock_ns
from hesched.runtime.tables import words
from hesched.scheduling.model.frames import FrameSource, FrameTimes, next_frame, priorities

_LEAD_NS = 10_000_000
"""From when the first frames lie in their seats until they are due."""

Receiver = Callable[[int, int, RunRecord], object]
"""Is given the number of a stream, that of a frame that has ended, and its record. Times count from the first frame."""


class Pacer:
    def __init__(self, programs: Sequence[Program], overlaps: Sequence[FrameOverlap]) -> None:
        require_room(programs, f"streaming {' and '.join(x.graph.name for x in programs)}", overlaps=overlaps)
        seats: list[Seat] = []
        for program, overlap in zip(programs, overlaps, strict=True):
            seats += Seat.first(program, seats[0] if seats else None).for_frames(overlap)
        self._firsts = list(accumulate((overlap.in_flight for overlap in overlaps), initial=0))
        self.lanes = Lanes(seats, [overlap for overlap in overlaps for _ in range(overlap.in_flight)])

    def play(
        self,
        sources: Sequence[FrameSource],
        feeds: Sequence[Sequence[Feeds]],
        receiver: Receiver | None = None,
        is_traced: bool = False,
    ) -> list[FrameTimes]:
        """Each stream goes round its own list of ``feeds``, frame by frame."""
        lanes, ranks = self.lanes, priorities(sources)
        times = [FrameTimes(x, x.due_times(), np.full(x.frames, np.nan)) for x in sources]
        flights = [deque[tuple[int, int]]() for _ in sources]
        last = [min(source.in_flight, source.frames) - 1 for source in sources]

        def fill(stream: int, seat: int, frame: int) -> None:
            lanes.seats[seat].fill(feeds[stream][frame % len(feeds[stream])])

        def start(stream: int, seat: int, frame: int) -> None:
            flight, release = flights[stream], times[stream].release
            if not sources[stream].fps:
                release[frame] = (clock_ns() - origin) / 1e9
            due_ns = origin + int(release[frame] * 1e9) if sources[stream].fps else 0
            ahead = flight[-1][0] if flight else NOTHING
            lanes.start(seat, ahead, int(ranks[stream][frame]), due_ns, TRACED if is_traced else UNTRACED)
            flight.append((seat, frame))

        def replace_oldest(stream: int) -> None:
            seat, frame = flights[stream].popleft()
            lanes.finish(seat)
            ended = times[stream].finish[frame] = (lanes.ended_ns(seat) - origin) / 1e9
            outputs = lanes.seats[seat].outputs()
            if receiver:
                steps = lanes.times_since(origin, seat) if is_traced else (np.empty(0), np.empty(0))
                receiver(stream, frame, RunRecord(outputs, ended, *steps, lanes.seats[seat].copied))
            last[stream] = next_frame(last[stream], ended, sources[stream].interval)
            if last[stream] < sources[stream].frames:
                fill(stream, seat, last[stream])
                start(stream, seat, last[stream])

        firsts = [(n, self._firsts[n] + frame, frame) for n in range(len(sources)) for frame in range(last[n] + 1)]
        for stream, seat, frame in firsts:
            lanes.seats[seat].streams.prepare(is_timed=is_traced, is_held=False)
            fill(stream, seat, frame)
        next_frame(0, 0.0, 0.0)  # It is compiled by its first call.
        origin = clock_ns() + (_LEAD_NS if sources[0].fps else 0)
        try:
            for first in firsts:
                start(*first)
            while any(flights):
                lanes.first_to_end(words([flight[0][0] for flight in flights if flight]))
                for stream, flight in enumerate(flights):
                    if flight and lanes.has_ended(flight[0][0]):
                        replace_oldest(stream)
        finally:
            lanes.settle()
        return times

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.lanes.close()
