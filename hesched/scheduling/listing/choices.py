"""The ways in which a list scheduler can choose a device, and the one compiled loop that serves them all.

Each choice takes the device with the least sum of a time, which changes as tasks are placed, and a
penalty, which is known beforehand.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hesched.scheduling.listing.partial import PartialSchedule, fill_options, place
from hesched.scheduling.listing.ranks import by_descending, optimistic_table
from hesched.scheduling.listing.room import admitted
from hesched.scheduling.model import NONE, Floats, Indices, Placement, Problem
from hesched.scheduling.ties import is_sooner
from hesched.support.jit import compiled
from hesched.support.references import by_reference

NO_TIME, FREE, START, FINISH = range(4)


class Choice(NamedTuple):
    time: int
    """None, or when the device is free, or when the task would start there, or finish and have its outputs home."""
    penalty: Floats
    """By task and device. A device with an infinite one is a last resort."""


def round_robin(problem: Problem) -> Choice:
    """A task that its device cannot run goes to the next one that can."""
    turn, devices = np.argsort(problem.order), len(problem.devices)
    return Choice(NO_TIME, (np.arange(devices, dtype=np.float64) - turn[:, None]) % devices)


CHOICES: dict[str, Callable[[Problem], Choice]] = {
    "earliest-finish": lambda problem: Choice(FINISH, np.zeros(problem.cost.shape)),
    "optimistic-finish": lambda problem: Choice(FINISH, optimistic_table(problem)),
    "earliest-start": lambda problem: Choice(START, np.zeros(problem.cost.shape)),
    "first-free": lambda problem: Choice(FREE, np.zeros(problem.cost.shape)),
    "fastest": lambda problem: Choice(NO_TIME, problem.cost_or_launch),
    "first": lambda problem: Choice(NO_TIME, np.zeros(problem.cost.shape)),
    "round-robin": round_robin,
}


def place_by_rank(problem: Problem, rank: Floats, choice: Choice, insertion: bool) -> Placement:
    schedule = PartialSchedule.empty(problem, insertion)
    penalty = np.ascontiguousarray(choice.penalty)
    for tasks in admitted(problem, schedule, by_descending(problem, rank)):
        _place_each(schedule, tasks, choice.time, penalty)
    return schedule.placement(rank, problem.order)


@compiled
def _place_each(whole: PartialSchedule, order: Indices, time: int, penalty: Floats) -> None:
    schedule, lane = by_reference(whole), whole.model.lane
    start, duration, way_home = np.empty(len(lane)), np.empty(len(lane)), np.empty(len(lane))
    for task in order:
        fill_options(schedule, task, start, duration, way_home)
        best, least, soonest = NONE, np.inf, np.inf
        for device in range(len(lane)):
            finish, total = start[device] + duration[device], penalty[task, device]
            if time == FREE:
                total += schedule.free[lane[device]]
            elif time == START:
                total += start[device]
            elif time == FINISH:
                total = finish + (way_home[device] + total)
            # Equal starts and last resorts are told apart by their finishes. Other ties go to the first device.
            wins_tie = (time == START or total == np.inf) and is_sooner(finish, soonest)
            is_better = is_sooner(total, least) or (wins_tie and not is_sooner(least, total))
            if start[device] < np.inf and (best == NONE or is_better):
                best, least, soonest = device, total, finish
        place(schedule, task, best, NONE, False)
