"""The frames of one stream, from when they are taken until their outputs are handed over.

A stream does its work inside the caller's ``next``: it takes a frame, starts it, and hands over the oldest one if that
has ended or every seat is taken. In between it holds no lock, and anyone else may claim the lanes. The stream is then
*set aside*: its frames are finished, and their outputs wait in their tickets.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from hesched.compiler.overlap import FrameOverlap
from hesched.graph.feeds import Feeds
from hesched.graph.model import Array
from hesched.runtime.lanes import Lanes
from hesched.runtime.signals import NOTHING
from hesched.scheduling.model.frames import require_in_flight
from hesched.support.errors import InputError, KernelError, located, require


def checked_stream(frames: Iterable[Feeds], in_flight: int | None) -> Iterator[Feeds]:
    require_in_flight(in_flight)
    misfit = f"give the frames as an iterable with a dict of inputs for each, not a {type(frames).__name__}"
    require(not isinstance(frames, Mapping | str), misfit)
    try:
        return iter(frames)
    except TypeError as error:
        raise InputError(misfit) from error


@dataclass
class _Ticket:
    number: int
    lanes: Lanes | None = None
    seat: int = NOTHING
    outcome: dict[str, Array] | Exception | None = None

    def land(self, lanes: Lanes) -> dict[str, Array] | Exception:
        """Wait for the frame, and copy its outputs. A Ctrl-C leaves the ticket as it was."""
        if self.outcome is None:
            try:
                require(lanes is self.lanes, "it was started by the process that this one was forked from")
                lanes.finish(self.seat)
                self.outcome = lanes.seats[self.seat].outputs()
            except (KernelError, InputError) as error:
                error.args = (f"frame {self.number}: {error}",)
                self.outcome = error
        return self.outcome


class Flight:
    def __init__(self, overlap: FrameOverlap) -> None:
        self.overlap, self.frames = overlap, deque[_Ticket]()
        self.is_open = True
        """Whether more frames may come."""
        self.is_set_aside = False
        self._taken = 0

    def take_from(self, source: Iterator[Feeds]) -> list[Feeds]:
        """The next frame, if there is one."""
        try:
            return [next(source)] if self.is_open else []
        except StopIteration:
            self.is_open = False
        except Exception as error:
            self._end_with(error)
        return []

    def advance(self, lanes: Lanes, taken: list[Feeds]) -> dict[str, Array] | None:
        """Start what was taken. Return the oldest frame's outputs, unless it is better to take another frame first."""
        for inputs in taken if self.is_open else ():
            self._start(lanes, inputs)
        if not self.frames:
            return None
        oldest, has_room = self.frames[0], self.is_open and len(self.frames) < self.overlap.in_flight
        if has_room and oldest.outcome is None and not lanes.has_ended(oldest.seat):
            return None
        outcome = oldest.land(lanes)
        self.frames.popleft()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def set_aside(self, lanes: Lanes) -> None:
        self.is_set_aside = True
        for ticket in self.frames:
            if isinstance(ticket.land(lanes), Exception):
                self.is_open = False
                break

    def _start(self, lanes: Lanes, inputs: Feeds) -> None:
        seat = self._taken % self.overlap.in_flight
        try:
            with located(f"frame {self._taken}"):
                lanes.seats[seat].fill(inputs)
        except Exception as error:
            self._end_with(error)
            return
        lanes.start(seat, self.frames[-1].seat if self.frames and self.frames[-1].outcome is None else NOTHING)
        self.frames.append(_Ticket(self._taken, lanes, seat))
        self._taken += 1

    def _end_with(self, error: Exception) -> None:
        """The frames before it are sound, and are handed over first."""
        self.is_open = False
        self.frames.append(_Ticket(self._taken, outcome=error))
