"""The event loop for frames that overlap. Like ``events``, it chooses the next step, and ``timing`` says when it runs.

It mirrors the executor. Each frame in flight has its own queue on each lane. The lane that can act soonest goes next,
and takes the most urgent frame whose next step is ready by then. The queues are filled from a plan by ``frame_plans``,
or by ``frame_orders`` as a policy decides.
"""

import numpy as np

from hesched.scheduling.model import NONE
from hesched.scheduling.model.frames import next_frame
from hesched.scheduling.simulation import dispatcher, frame_orders, frame_plans, timing
from hesched.scheduling.simulation.dispatcher import FETCH, START
from hesched.scheduling.simulation.frame_orders import OnlineFrames
from hesched.scheduling.simulation.frame_plans import PlannedFrames
from hesched.scheduling.simulation.frame_seats import FrameProgress, dequeue, first_step, inputs_of, times_of
from hesched.scheduling.simulation.knowledge import FRAMES
from hesched.scheduling.ties import is_sooner
from hesched.support.jit import compiled_lean, lean
from hesched.support.references import by_reference


@compiled_lean
def run_frames(
    state: FrameProgress, planned: PlannedFrames | None, online: OnlineFrames | None, is_resumed: bool
) -> bool:
    """Go on until no step is left, or else return ``True`` for a policy's Python code to have its turn."""
    while True:
        for stream in range(len(state.callers)):
            _go_round(state, planned, online, stream)
        if online is not None:
            heard, concerned, sender = frame_orders.next_news(state, online)
            if frame_orders.must_decide(online, heard):
                dispatcher.push_fresh(online.knowledge)
                if online.knowledge.rules.is_called and online.knowledge.counts[FRAMES] and not is_resumed:
                    return True
                frame_orders.decide(state, online)
                is_resumed = False
                continue

        now, seat, step = np.inf, NONE, NONE
        for lane in range(len(state.lane_free)):
            moment, chosen, first = _pick(state, planned, lane)
            if chosen != NONE and _goes_before(state, chosen, first, moment, now):
                now, seat, step = moment, chosen, first
        if online is not None:
            is_step_first = seat != NONE and _goes_before(state, seat, step, now, heard)
            if concerned != NONE and not is_step_first:
                frame_orders.report(state, online, heard, concerned, sender)
                continue
        if seat == NONE:
            return False

        _run_step(state, seat, step, now)
        if planned is not None:
            frame_plans.follow(state, planned, seat, step)
        if online is not None:
            frame_orders.follow(state, online, seat, step)


@lean
def _go_round(state: FrameProgress, planned: PlannedFrames | None, online: OnlineFrames | None, stream: int) -> None:
    """The caller goes round a stream's seats. It empties each once its frame has ended, and fills it again."""
    arrivals, caller, interval = state.arrivals, state.callers[stream], state.arrivals.interval[stream]
    first, count = arrivals.first_seat[stream], arrivals.first_seat[stream + 1] - arrivals.first_seat[stream]
    while True:
        seat = first + caller["visits"] % count
        own = state.seats[seat]
        if own["steps_left"] or (own["frame"] == NONE and caller["visits"] >= count):
            return
        if own["frame"] != NONE:
            caller["free"] = max(caller["free"], own["end"]) + state.model.leave
            state.finish[own["frame"]] = own["end"] if interval > 0 else caller["free"]
            own["frame"] = NONE
        caller["last"] = next_frame(caller["last"], own["end"], interval)
        if caller["last"] < arrivals.first_frame[stream + 1] - arrivals.first_frame[stream]:
            own["frame"], own["admission"] = arrivals.first_frame[stream] + caller["last"], caller["visits"]
            own["origin"] = state.release[own["frame"]] = caller["last"] * interval if interval > 0 else caller["free"]
            own["opens"] = own["end"] = own["origin"] + state.model.enter
            caller["free"] += state.model.enter
            if planned is not None:
                frame_plans.fill(state, planned, seat)
            if online is not None:
                frame_orders.fill(state, online, seat)
        caller["visits"] += 1


@lean
def _pick(state: FrameProgress, planned: PlannedFrames | None, lane: int) -> tuple[float, int, int]:
    """When the lane can next take a step, in which seat, and which step that is."""
    soonest, chosen, taken, seats, priority = np.inf, NONE, NONE, state.seats, state.arrivals.priority
    for seat in range(len(seats)):
        step = first_step(state, seat, lane)
        if step == NONE:
            continue
        free = state.thread_free[lane] if state.steps[seat, step]["launch"] > 0 else state.lane_free[lane]
        moment = max(state.steps[seat, step]["ready"], seats[seat]["opens"], free)
        if planned is not None:
            moment = max(moment, frame_plans.turn_comes(state, planned, seat, step))
        if moment == np.inf:
            continue
        is_tied = chosen != NONE and not is_sooner(moment, soonest) and not is_sooner(soonest, moment)
        is_more_urgent = is_tied and priority[seats[seat]["frame"]] < priority[seats[chosen]["frame"]]
        if is_more_urgent or (moment < soonest and not is_tied):
            soonest, chosen, taken = moment, seat, step
    return soonest, chosen, taken


@lean
def _goes_before(state: FrameProgress, seat: int, step: int, moment: float, other: float) -> bool:
    """A step that takes no time can make another ready at the same moment, and so goes first."""
    return not is_sooner(other, moment) if state.steps[seat, step]["duration"] == 0 else is_sooner(moment, other)


@lean
def _run_step(state: FrameProgress, seat: int, step: int, now: float) -> None:
    model, frame, own = state.model, state.seats[seat], state.steps[seat, step]
    times, origin, lane, duration = by_reference(times_of(state, seat)), frame["origin"], own["lane"], own["duration"]
    if own["kind"] == START:
        duration += timing.subgraph_time(model, times, own["task"], own["device"])
    free = max(state.lane_free[lane], now) - origin
    slot = timing.slot_after(inputs_of(state, seat, step), own["launch"], duration, now - origin, free)
    if own["kind"] == FETCH:
        timing.record_copy(model, times, own["item"], own["target"], slot)
    else:
        state.thread_free[lane] = origin + slot.issued
    if own["kind"] == START:
        timing.record_task(model, times, own["task"], slot)

    own["frame"], own["start"], own["finish"] = frame["frame"], origin + slot.start, origin + slot.finish
    state.lane_free[lane], frame["end"] = own["finish"], max(frame["end"], own["finish"])
    frame["steps_left"] -= 1
    dequeue(state, seat, step)
    if state.recorded[0] < len(state.records):
        state.records[state.recorded[0]] = own
        state.recorded[0] += 1
