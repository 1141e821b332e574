"""The steps of frames under an online policy. They are the ``dispatcher``'s orders, and come as it gives them.

It hears of each frame that is due and each task that ends, and then decides for all the frames in flight. Python code
is called once for each of those, while no other news gets through:

    policy        [1][2][1][2]               a and b end close together, with two frames in flight.
    cpu0   [  a  ]      [   c   ]
    cpu1   [   b   ]          [  d  ]

A decision that takes no time is made once for all that happens at one moment, as in a single run.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Flags, Floats, Indices, Problem, group
from hesched.scheduling.simulation import dispatcher, timing
from hesched.scheduling.simulation.dispatcher import FETCH, PERMUTE, START
from hesched.scheduling.simulation.frame_seats import FrameProgress, enqueue, first_step, ready_time
from hesched.scheduling.simulation.knowledge import FRAMES, ORDERS, Knowledge
from hesched.scheduling.ties import is_sooner
from hesched.support.jit import lean, outlined


class OnlineFrames(NamedTuple):
    knowledge: Knowledge
    is_member: Flags
    """By stream and task."""
    cost: Floats
    """By task and device. It is the true one, as are the next three."""
    permute_time: Floats
    permute_launch: Floats
    callback: float
    begins: Floats
    ends: Floats
    """By seat and by device: what the dispatcher has yet to hear of, or else infinity."""
    has_news: Flags
    """Whether it has heard of anything since it last decided."""
    ordered: Indices
    """By seat: the number of its frame's steps so far."""
    permutes: Indices
    """By seat, item and memory: the step that changes its layout there, if ``knowledge`` says that one does."""

    @classmethod
    def of(
        cls, actual: Problem, knowledge: Knowledge, is_member: Flags, cost: Floats, callback: float
    ) -> "OnlineFrames":
        layouts, seats = actual.costs.layouts, len(knowledge.seats)
        return cls(
            knowledge,
            is_member,
            np.ascontiguousarray(cost, np.float64),
            layouts.time,
            layouts.launch * (actual.costs.launch is not None),
            float(callback),
            begins=np.full(seats, np.inf),
            ends=np.full(len(actual.devices), np.inf),
            has_news=np.zeros(1, np.bool_),
            ordered=np.zeros(seats, np.int64),
            permutes=np.zeros(knowledge.is_permuted.shape, np.int64),
        )


@lean
def fill(state: FrameProgress, online: OnlineFrames, seat: int) -> None:
    """Until the dispatcher is done with the frame, that counts as a step which is left."""
    online.begins[seat], online.ordered[seat], state.seats[seat]["steps_left"] = state.seats[seat]["opens"], 0, 1
    for row in range(state.times.turns.shape[1]):  # No subgraph goes on from the seat's last frame.
        state.times.turns[seat, row]["previous"] = NONE


@lean
def next_news(state: FrameProgress, online: OnlineFrames) -> tuple[float, int, int]:
    """When the dispatcher next hears of something, in which seat, and from which device unless a frame begins.

    At one moment the most urgent frame goes first, and within that the first task.
    """
    knowledge, seats = online.knowledge, len(online.begins)
    soonest, chosen, sender, least = np.inf, NONE, NONE, (0, 0)
    for each in range(seats + len(online.ends)):
        moment = online.begins[each] if each < seats else online.ends[each - seats]
        if moment < np.inf:
            seat, device, task = each, NONE, NONE
            if each >= seats:
                device = each - seats
                seat, task = knowledge.devices[device]["seat"], knowledge.devices[device]["task"]
            rank = state.arrivals.priority[state.seats[seat]["frame"]], task
            if is_sooner(moment, soonest) or (not is_sooner(soonest, moment) and rank < least):
                soonest, chosen, sender, least = moment, seat, device, rank
    return max(soonest, knowledge.now[0]), chosen, sender


@lean
def report(state: FrameProgress, online: OnlineFrames, now: float, seat: int, device: int) -> None:
    knowledge, frame = online.knowledge, state.seats[seat]
    knowledge.now[0], online.has_news[0] = now, True
    if device == NONE:
        online.begins[seat] = np.inf
        dispatcher.begin(knowledge, seat, state.arrivals.priority[frame["frame"]], online.is_member[frame["stream"]])
    else:
        online.ends[device] = np.inf
        dispatcher.finish(knowledge, device)
    if knowledge.seats[seat]["tasks_left"] == 0:
        _obey(state, online, now)  # The copies of its outputs keep the seat taken.
        frame["steps_left"] -= 1
        frame["end"] = max(frame["end"], now)


@lean
def must_decide(online: OnlineFrames, next_moment: float) -> bool:
    """Before it hears of what happens then."""
    return bool(online.has_news[0]) and (online.callback > 0 or is_sooner(online.knowledge.now[0], next_moment))


@lean
def decide(state: FrameProgress, online: OnlineFrames) -> None:
    """Any Python code has had its turn."""
    knowledge, asked = online.knowledge, online.knowledge.now[0]
    knowledge.now[0] += online.callback * knowledge.counts[FRAMES]
    dispatcher.deal(knowledge)
    _obey(state, online, asked)
    online.has_news[0] = False


@lean
def follow(state: FrameProgress, online: OnlineFrames, seat: int, step: int) -> None:
    """The step has been given its times."""
    own = state.steps[seat, step]
    if own["kind"] == FETCH:
        online.knowledge.arrival[seat, own["item"], own["target"]] = own["finish"]
    elif own["kind"] == START:
        online.ends[own["device"]] = own["finish"]
    for lane in range(len(state.lane_free)):
        _look_at_first(state, online, seat, lane)


@outlined
def _obey(state: FrameProgress, online: OnlineFrames, asked: float) -> None:
    """A device that does its own copying first does the copies that were ordered together with its task."""
    knowledge = online.knowledge
    for turn in range(2):
        for row in range(knowledge.counts[ORDERS]):
            if (knowledge.orders[row]["kind"] == FETCH) == (turn == 0):
                _add_step(state, online, row, asked)
    knowledge.counts[ORDERS] = 0


@lean
def _add_step(state: FrameProgress, online: OnlineFrames, row: int, asked: float) -> None:
    model, times, knowledge, order = state.model, state.times, online.knowledge, online.knowledge.orders[row]
    seat, task, device, item, layout = order["seat"], order["task"], order["device"], order["item"], order["layout"]
    source, target, step = order["source"], order["target"], online.ordered[seat]
    own = state.steps[seat, step]
    own["kind"], own["task"], own["device"], own["item"], own["layout"] = order["kind"], task, device, item, layout
    own["source"], own["target"], own["asked"], own["decided"] = source, target, asked, knowledge.now[0]
    own["ready"] = own["finish"] = np.inf
    if order["kind"] == FETCH:
        own["lane"], own["launch"] = model.link_lane[source, target], 0.0
        own["duration"] = timing.link_time(model, source, target, model.flow.size[item])
        # Whatever reads the copy is then not ready until it has its times.
        times.copy_start[seat, item, target] = times.copy_finish[seat, item, target] = np.inf
    else:
        own["lane"], own["backend"] = model.lane[device], knowledge.backend[task, device]
        if order["kind"] == PERMUTE:
            own["duration"] = online.permute_time[item, device, layout]
            own["launch"], online.permutes[seat, item, target] = online.permute_launch[item, device, layout], step
        else:
            own["duration"], own["launch"] = online.cost[task, device], timing.launch_time(model, task, device)
            times.device[seat, task] = device
    online.ordered[seat] += 1
    state.seats[seat]["steps_left"] += 1
    enqueue(state, seat, step)
    _look_at_first(state, online, seat, own["lane"])


@outlined
def _look_at_first(state: FrameProgress, online: OnlineFrames, seat: int, lane: int) -> None:
    """Find when the frame's first step on the lane is ready, if all that it waits for has its times by now."""
    step, knowledge = first_step(state, seat, lane), online.knowledge
    if step == NONE or state.steps[seat, step]["ready"] < np.inf:
        return
    own = state.steps[seat, step]
    ready = max(ready_time(state, seat, step), own["decided"])
    if own["kind"] == START and len(knowledge.layouts.leader):
        for item in group(state.model.flow.reads, own["task"]):
            if knowledge.is_permuted[seat, item, own["target"]] and knowledge.made[seat, item] != own["layout"]:
                permute = state.steps[seat, online.permutes[seat, item, own["target"]]]
                if permute["lane"] != lane:
                    ready = max(ready, permute["finish"] + state.model.handoff)
    own["ready"] = ready
