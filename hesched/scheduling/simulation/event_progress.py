"""The state of the event loop: its agenda, its lanes' queues, and what has run."""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import COPY, NONE, Copies, Flags, Floats, Indices
from hesched.scheduling.simulation import agenda, sharing, timing
from hesched.scheduling.simulation.agenda import Agenda
from hesched.scheduling.simulation.sharing import Traffic
from hesched.scheduling.simulation.timing import CostModel, Times
from hesched.support.jit import inlined, lean

WAIT = np.dtype(
    [("start", "f8"), ("reason", "i8"), ("item", "i8"), ("handoff", "f8"), ("duration", "f8"), ("ahead", "i8")]
)
"""What a step last waited for, as in ``Hold``, for how long that alone held it, and the last step on its lane."""
Waits = np.ndarray[tuple[int, ...], np.dtype[np.void]]


class _Queues(NamedTuple):
    """A lane's waiting tasks or copies are ``steps[head[lane]:tail[lane]]``."""

    steps: Indices
    head: Indices
    tail: Indices


class Progress(NamedTuple):
    """How far a simulation has come."""

    events: Agenda
    """A task that finishes has its number as its code. One that becomes ready or is released has a negative code, by
    its position. A device that drops out has one beyond those of the tasks, and a copy whose latency has passed one
    beyond those of the devices."""
    times: Times
    duration: Floats
    order: Indices
    position: Indices
    """By task: its place in ``order``. It is empty unless lanes take the first ready task."""
    missing: Indices
    """By task: how many of its inputs have no time of arrival yet."""
    ready: Indices
    """The tasks that miss none, in the order that they came to. It is empty where ``position`` is."""
    completed: Indices
    is_released: Flags
    last_sent: Indices
    """By memory: the last item that was asked for there."""
    queues: _Queues
    link_queues: _Queues
    """A copy stands there as ``item * TARGETS + target``."""
    traffic: Traffic
    is_busy: Flags
    lane_free: Floats
    thread_free: Floats
    last_on_lane: Indices
    last_on_thread: Indices
    copies: Copies
    waits: Waits
    counts: Indices


READY, ANNOUNCED, COMPLETED, COPIES = range(4)
"""The places in ``counts``."""
TARGETS = 2**24
"""More than there can be memories. A power of two is quick to divide by."""


@inlined
def no_progress(
    model: CostModel,
    times: Times,
    duration: Floats,
    order: Indices,
    first_ready: bool,
    lanes: Indices,
    links: Indices,
    most_copies: int,
    records: bool | np.bool_,
) -> Progress:
    """``lanes`` and ``links`` name a lane for each step that will stand in its queue."""
    tasks, devices, flows = len(order), len(model.lane), most_copies if timing.shares_bandwidth(model) else 0
    return Progress(
        agenda.empty_agenda(tasks + len(model.slowdowns) + flows),
        times,
        duration,
        order,
        np.empty(tasks if first_ready else 0, np.int64),
        np.empty(tasks, np.int64),
        np.empty(tasks if first_ready else 0, np.int64),
        np.empty(tasks, np.int64),
        np.zeros(len(model.flow.size), np.bool_),
        np.full(len(model.link_lane), NONE),
        _empty_queues(lanes, devices),
        _empty_queues(links, model.lanes if len(links) else 0),
        sharing.no_traffic(len(model.link_lane) if flows else 0, flows),
        np.zeros(devices, np.bool_),
        np.full(model.lanes, model.enter),
        np.full(devices, model.enter),
        np.full(model.lanes, NONE),
        np.full(devices, NONE),
        np.empty(most_copies, COPY),
        np.empty(2 * tasks + most_copies if records else 0, WAIT),
        np.zeros(COPIES + 1, np.int64),
    )


@inlined
def _empty_queues(lanes: Indices, count: int) -> _Queues:
    """Each of ``count`` lanes gets room for as many steps as ``lanes`` names it."""
    ends = np.zeros((2, count + 1), np.int64)
    head, tail = ends[0], ends[1]
    for lane in lanes:
        head[lane + 1] += 1
    for lane in range(count):
        head[lane + 1] = tail[lane + 1] = head[lane] + head[lane + 1]
    return _Queues(np.empty(len(lanes), np.int64), head, tail)


@lean
def enqueue(queues: _Queues, lane: int, step: int) -> None:
    queues.steps[queues.tail[lane]] = step
    queues.tail[lane] += 1


@lean
def vacate(state: Progress, lane: int) -> None:
    state.is_busy[lane] = False
    state.queues.head[lane] += 1
