"""The steps of frames that follow a plan. Every frame of a stream has the same ones, and has them from the start."""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import Flags, Groups, Indices, group
from hesched.scheduling.simulation.frame_seats import AHEAD, FrameProgress, Rows, enqueue, insert, queue_end, ready_time
from hesched.support.jit import lean

_TURN = np.dtype([("users", "i8"), ("admission", "i8"), ("used", "i8"), ("since", "f8"), ("until", "f8")])
"""How many of a frame's steps use a memory, whose turn it is there, and how many of its steps have had theirs. The turn
began at ``since``, and those steps end by ``until``."""


class FrameSteps(NamedTuple):
    """One frame of every stream: the tasks, and then the copies."""

    rows: Rows
    stream: Indices
    producers: Indices
    """By step. The last counts the steps that it waits for."""
    followers: Groups
    order: Groups
    """By stream: its steps, with those of each lane in their order."""
    position: Indices
    """By step, if lanes take their steps as they become ready: it settles ties. It is empty otherwise."""
    takes_turns: Flags
    """By step and memory: whether it uses that memory, and a stream's frames take turns there."""


class PlannedFrames(NamedTuple):
    steps: FrameSteps
    turns: Rows
    """By stream and memory."""

    @classmethod
    def of(cls, steps: FrameSteps) -> "PlannedFrames":
        turns = np.zeros((len(steps.order.starts) - 1, steps.takes_turns.shape[1]), _TURN)
        np.add.at(turns["users"], steps.stream, steps.takes_turns)
        return cls(steps, turns)


@lean
def fill(state: FrameProgress, planned: PlannedFrames, seat: int) -> None:
    steps = planned.steps
    own = group(steps.order, state.seats[seat]["stream"])
    state.seats[seat]["steps_left"] = len(own)
    for step in own:
        state.steps[seat, step]["missing"], state.steps[seat, step]["ready"] = steps.producers[step], np.inf
        if len(steps.position) == 0:
            enqueue(state, seat, step)
        if steps.producers[step] == 0:
            _make_ready(state, steps, seat, step)


@lean
def turn_comes(state: FrameProgress, planned: PlannedFrames, seat: int, step: int) -> float:
    """When the frames before this one have left those of the step's memories in which they take turns."""
    moment, frame = 0.0, state.seats[seat]
    for memory in range(planned.turns.shape[1]):
        if planned.steps.takes_turns[step, memory]:
            turn = planned.turns[frame["stream"], memory]
            moment = max(moment, turn["since"]) if turn["admission"] == frame["admission"] else np.inf
    return moment


@lean
def follow(state: FrameProgress, planned: PlannedFrames, seat: int, step: int) -> None:
    """The step has been given its times."""
    for memory in range(planned.turns.shape[1]):
        if planned.steps.takes_turns[step, memory]:
            turn = planned.turns[state.seats[seat]["stream"], memory]
            turn["until"] = max(turn["until"], state.steps[seat, step]["finish"])
            turn["used"] += 1
            if turn["used"] == turn["users"]:
                turn["admission"], turn["used"], turn["since"] = turn["admission"] + 1, 0, turn["until"]
    for follower in group(planned.steps.followers, step):
        state.steps[seat, follower]["missing"] -= 1
        if state.steps[seat, follower]["missing"] == 0:
            _make_ready(state, planned.steps, seat, follower)


@lean
def _make_ready(state: FrameProgress, steps: FrameSteps, seat: int, step: int) -> None:
    """All the step's producers have their times."""
    own = state.steps[seat, step]
    own["ready"] = ready_time(state, seat, step)
    if len(steps.position):
        # At one moment, rank decides only among those that the same step made ready.
        own["turn"] = steps.position[step] - state.seats[seat]["steps_left"] * len(steps.position)
        behind = end = queue_end(state, own["lane"])
        while state.neighbours[seat, behind, AHEAD] != end:
            other = state.steps[seat, state.neighbours[seat, behind, AHEAD]]
            if (other["ready"], other["turn"]) < (own["ready"], own["turn"]):
                break
            behind = state.neighbours[seat, behind, AHEAD]
        insert(state, seat, step, behind)
