"""Bittencourt, Sakellariou and Madeira, "DAG scheduling using a lookahead variant of the heterogeneous earliest
finish time algorithm", PDP 2010.

Not checked against the paper's text. It looks one level ahead: with the task on each device in turn, HEFT places
its consumers on trial, and the device with the least latest finish wins. A consumer does not wait for inputs
whose producers are not placed yet.
"""

import numpy as np

from hesched.scheduling.budget import check_time
from hesched.scheduling.listing.frontier import Frontier
from hesched.scheduling.listing.partial import PartialSchedule, best_backend, place, take_back, weigh
from hesched.scheduling.listing.ranks import by_descending, upward
from hesched.scheduling.model import NONE, Floats, Indices, Placement, Problem, group
from hesched.scheduling.scheduler import Scheduler, register
from hesched.scheduling.ties import is_sooner, rounded
from hesched.support.jit import compiled, lean
from hesched.support.references import by_reference

_DEVICES_AT_ONCE = 16
"""Between two looks at the time budget."""


@register("lookahead")
class Lookahead(Scheduler):
    """As heft, but each task goes where its consumers would then finish earliest."""

    def place(self, problem: Problem) -> Placement:
        rank, frontier = upward(problem), Frontier(problem, insertion=True)
        order = by_descending(problem, rank)
        position = np.argsort(order)
        for task in order.tolist():
            consumers = np.array(sorted(set(frontier.consumers.listed(task)), key=position.__getitem__), np.int64)
            frontier.place(task, _best_device(frontier, task, consumers))
        return frontier.placement(rank)


def _best_device(frontier: Frontier, task: int, consumers: Indices) -> int:
    """Where the last of the task and its consumers would finish soonest; among equals, where the task itself does."""
    finishes = frontier.finishes(np.array([task]))[0]
    by_finish = np.argsort(rounded(finishes), kind="stable")
    best, least = by_finish[0], np.inf
    for first in range(0, len(by_finish), _DEVICES_AT_ONCE):
        check_time()
        devices = by_finish[first : first + _DEVICES_AT_ONCE]
        best, least = _try_devices(frontier.schedule, task, consumers, devices, finishes, best, least)
    return int(best)


@compiled
def _try_devices(
    whole: PartialSchedule,
    task: int,
    consumers: Indices,
    devices: Indices,
    finishes: Floats,
    best: int,
    least: float,
) -> tuple[int, float]:
    """The best device so far, and the latest finish with the task there. A trial ends once it cannot win."""
    schedule, absent = by_reference(whole), np.empty(len(whole.model.flow.size), np.int64)
    for device in devices:
        latest = finishes[device]
        if not is_sooner(latest, least):
            break
        place(schedule, task, device, NONE, True)
        for consumer in consumers:
            latest = max(latest, _try_consumer(schedule, consumer, schedule.times.finish[task], absent))
            if latest >= least:
                break
        take_back(schedule, 0)
        if is_sooner(latest, least):
            best, least = device, latest
    return best, least


@lean
def _try_consumer(schedule: PartialSchedule, consumer: int, not_before: float, absent: Indices) -> float:
    """Place it on trial where it finishes first. An absent producer is taken to end there at time zero."""
    model, home, count = schedule.model, schedule.times.device, 0
    for item in group(model.flow.reads, consumer):
        if model.flow.producer[item] != NONE and home[model.flow.producer[item]] == NONE:
            absent[count] = model.flow.producer[item]
            count += 1
    best, soonest = NONE, np.inf
    for device in range(len(model.lane)):
        backend = best_backend(schedule, consumer, device)
        if not_before + model.cost[consumer, device, backend] >= soonest:
            continue
        _move(home, absent[:count], device)
        option = weigh(schedule, consumer, device, backend, soonest)
        finish = option.start + option.duration + option.way_home
        if is_sooner(finish, soonest):
            best, soonest = device, finish
    if best != NONE:
        _move(home, absent[:count], best)
        place(schedule, consumer, best, NONE, True)
    _move(home, absent[:count], NONE)
    return soonest


@lean
def _move(home: Indices, tasks: Indices, device: int) -> None:
    for task in tasks:
        home[task] = device
