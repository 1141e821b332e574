"""How far a simulation of frames has come.

Each frame in flight has a seat, with its own steps, its own times and its own queue on each lane. Seats are used again,
so the memory that they need does not grow with the number of frames, as that of an unrolled problem would.

A seat's ``Times`` count from its frame's release, so that the rules see what they would see in a single run. All other
times count from the first frame.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hesched.scheduling.model import NONE, Floats, Indices
from hesched.scheduling.model.frames import FrameSource, priorities
from hesched.scheduling.simulation import timing
from hesched.scheduling.simulation.dispatcher import FETCH
from hesched.scheduling.simulation.timing import CostModel, Inputs, Times
from hesched.support.jit import lean
from hesched.support.references import by_reference

Rows = np.ndarray[tuple[int, ...], np.dtype[np.void]]

STEP = np.dtype(
    [(name, "i8") for name in ("kind", "task", "device", "backend", "item", "layout", "source", "target")]
    + [(name, "i8") for name in ("lane", "frame", "missing", "turn")]
    + [(name, "f8") for name in ("duration", "launch", "asked", "decided", "ready", "start", "finish")]
)
"""A task, a copy or a Permute, in the terms of the dispatcher's orders. It is ``ready`` at infinity until its inputs
have their times. A plan's step counts those that are ``missing``. For a policy's step, ``asked`` and ``decided``
are when the policy's turn began and ended."""
_SEAT = np.dtype(
    [(name, "i8") for name in ("stream", "frame", "admission", "steps_left")]
    + [(name, "f8") for name in ("origin", "opens", "end")]
)
"""``admission`` counts the frames of its stream that were given a seat before this one. The times are when the frame
was released, when its lanes can begin, and when its steps so far finish."""
_CALLER = np.dtype([("visits", "i8"), ("last", "i8"), ("free", "f8")])
"""How many seats it has been to, the last frame that it gave one, and when it is done with that."""
AHEAD, BEHIND = range(2)


class Arrivals(NamedTuple):
    """By stream."""

    interval: Floats
    first_seat: Indices
    first_frame: Indices
    """These have one more entry, which ends the last."""
    priority: Indices
    """By frame."""

    @classmethod
    def of(cls, sources: Sequence[FrameSource]) -> "Arrivals":
        seats, frames = np.cumsum([0, *(x.in_flight for x in sources)]), np.cumsum([0, *(x.frames for x in sources)])
        return cls(np.array([x.interval for x in sources]), seats, frames, np.concatenate(priorities(sources)))


class FrameProgress(NamedTuple):
    model: CostModel
    arrivals: Arrivals
    callers: Rows
    """By stream: the one who fills and empties its seats."""
    seats: Rows
    steps: Rows
    """By seat and step."""
    neighbours: Indices
    """By seat and step: those ahead of it and behind it in its queue, which is a ring. Each lane's end follows."""
    times: Times
    """Each of its arrays is by seat first."""
    lane_free: Floats
    thread_free: Floats
    release: Floats
    finish: Floats
    """By frame. They are NaN if it is dropped."""
    records: Rows
    recorded: Indices
    """The first steps that ran, and how many those are so far."""

    @classmethod
    def before(
        cls, model: CostModel, arrivals: Arrivals, steps: Rows, device: Indices, lanes: int, most_records: int
    ) -> "FrameProgress":
        """Every seat starts with these ``steps``, and with these devices by task."""
        count, frames = arrivals.first_seat[-1], len(arrivals.priority)
        callers, seats = np.zeros(len(arrivals.interval), _CALLER), np.zeros(count, _SEAT)
        callers["last"] = seats["frame"] = NONE
        seats["stream"] = np.repeat(np.arange(len(callers)), np.diff(arrivals.first_seat))
        alone = np.repeat(np.arange(len(steps) + lanes)[:, None], 2, axis=1)

        def by_seat(own: NDArray[Any]) -> NDArray[Any]:
            return np.repeat(own[None], count, axis=0)

        return cls(
            model,
            arrivals,
            callers,
            seats,
            by_seat(steps),
            by_seat(alone),
            Times._make(map(by_seat, timing.no_times(model, device))),
            lane_free=np.zeros(lanes),
            thread_free=np.zeros(lanes),
            release=np.full(frames, np.nan),
            finish=np.full(frames, np.nan),
            records=np.empty(most_records, STEP),
            recorded=np.zeros(1, np.int64),
        )

    @property
    def ran(self) -> Rows:
        return self.records[: self.recorded[0]]


@lean
def times_of(state: FrameProgress, seat: int) -> Times:
    times = state.times
    return Times(
        times.device[seat],
        times.start[seat],
        times.finish[seat],
        times.issued[seat],
        times.copy_start[seat],
        times.copy_finish[seat],
        times.turns[seat],
    )


@lean
def inputs_of(state: FrameProgress, seat: int, step: int) -> Inputs:
    """A Permute has those of the task that it is for."""
    own, times = state.steps[seat, step], by_reference(times_of(state, seat))
    if own["kind"] == FETCH:
        return timing.copy_input(state.model, times, own["item"], own["target"])
    return timing.task_inputs(state.model, times, own["task"], own["device"])


@lean
def ready_time(state: FrameProgress, seat: int, step: int) -> float:
    """When its inputs let the step be taken: to be launched, if it is, or else to start."""
    inputs = inputs_of(state, seat, step)
    hold = inputs.under_way if state.steps[seat, step]["launch"] > 0 else inputs.arrived
    return float(state.seats[seat]["origin"] + max(hold.until, 0.0))


@lean
def queue_end(state: FrameProgress, lane: int) -> int:
    """It stands behind the lane's last step, and ahead of its first."""
    return int(state.steps.shape[1] + lane)


@lean
def first_step(state: FrameProgress, seat: int, lane: int) -> int:
    step = state.neighbours[seat, queue_end(state, lane), BEHIND]
    return NONE if step == queue_end(state, lane) else int(step)


@lean
def enqueue(state: FrameProgress, seat: int, step: int) -> None:
    insert(state, seat, step, queue_end(state, state.steps[seat, step]["lane"]))


@lean
def insert(state: FrameProgress, seat: int, step: int, behind: int) -> None:
    neighbours = state.neighbours
    ahead = neighbours[seat, behind, AHEAD]
    neighbours[seat, step, AHEAD], neighbours[seat, step, BEHIND] = ahead, behind
    neighbours[seat, ahead, BEHIND] = neighbours[seat, behind, AHEAD] = step


@lean
def dequeue(state: FrameProgress, seat: int, step: int) -> None:
    neighbours = state.neighbours
    ahead, behind = neighbours[seat, step, AHEAD], neighbours[seat, step, BEHIND]
    neighbours[seat, ahead, BEHIND], neighbours[seat, behind, AHEAD] = behind, ahead
