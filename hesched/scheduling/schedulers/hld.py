"""After Bansal, Kumar and Singh, "Dealing with heterogeneity through limited duplication for scheduling precedence
constrained task graphs", JPDC 65(4), 2005."""

from contextlib import suppress

import numpy as np

from hesched.scheduling.analysis.scores import standing_of
from hesched.scheduling.listing.duplicating import DuplicatingFrontier, Spares, wire
from hesched.scheduling.listing.fitting import fits, fitted
from hesched.scheduling.listing.partial import PartialSchedule, best_backend, place, take_back, weigh
from hesched.scheduling.listing.ranks import by_descending, upward
from hesched.scheduling.model import NONE, Floats, Indices, Placement, Problem, ranks_of, ready_order
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.scheduler import Scheduler, register
from hesched.scheduling.schedulers.heft import HEFT
from hesched.scheduling.simulation import timing
from hesched.scheduling.ties import first_least, is_sooner
from hesched.support.jit import compiled_lean


@register("hld")
class HLD(Scheduler):
    """HEFT, but a device runs again the parents that a task would wait for. It is never worse than heft."""

    def place(self, problem: Problem) -> Placement:
        rank, plain = upward(problem), fitted(problem, HEFT().place(problem))
        return _better(problem, improved_by_duplication(problem, plain), by_descending(problem, rank), rank, None)


def improved_by_duplication(problem: Problem, placement: Placement) -> Placement:
    """With duplicates of the parents that its tasks wait for, or the placement itself if those do not help."""
    if placement.duplicates:
        return placement
    order = ready_order(problem.graph.flow, ranks_of(placement.order), False)
    return _better(problem, placement, order, ranks_of(order) if placement.rank is None else placement.rank, placement)


def _better(problem: Problem, known: Placement, order: Indices, rank: Floats, kept: Placement | None) -> Placement:
    """The choices are greedy, and go by the makespan alone. So the simulator says whether they have paid."""
    with suppress(NoRoomError):
        found = _with_parents(problem, order, rank, kept)
        new, old = standing_of(problem, found), standing_of(problem, known)
        if is_sooner(new.makespan, old.makespan) and not is_sooner(old.value, new.value) and fits(problem, found):
            return found
    return known


def _with_parents(problem: Problem, order: Indices, rank: Floats, kept: Placement | None) -> Placement:
    """Each task goes where it finishes first, with the duplicates that this takes, unless its place is ``kept``."""
    frontier, count = DuplicatingFrontier(problem, True), len(problem.devices)
    # A Concat's inputs are made in place, which its time counts on. They can lie in only one of its runs.
    needs = np.where([problem.graph.op_type(task) == "Concat" for task in range(len(order))], np.nan, 0.0)
    needs += problem.pools.resident
    parents, room = np.empty((count, len(order)), np.int64), np.full(count, np.inf)
    for task in order.tolist():
        devices = range(count) if kept is None else [int(kept.device[task])]
        if frontier.room:
            frontier.room.admit(task)
            room = frontier.room.left_beside(task)
        options = [_try_parents(*frontier.pointers, task, each, needs, room[each], parents[each]) for each in devices]
        finishes = np.array([finish for finish, _ in options])
        best = first_least(finishes if finishes.min() < np.inf else problem.cost[task, list(devices)])
        for parent in parents[devices[best], : options[best][1]].tolist():
            frontier.duplicate(parent, devices[best])
        frontier.place(task, devices[best], NONE if kept is None else int(kept.backend[task]))
    return frontier.placement(rank, is_pruned=True)


@compiled_lean
def _try_parents(
    schedule: PartialSchedule, spares: Spares, task: int, device: int, needs: Floats, room: float, parents: Indices
) -> tuple[float, int]:
    """Duplicate on the device the parent whose data comes last, for as long as that does no harm, and take all back.

    It returns the task's earliest finish, and how many of the ``parents`` that took. A need of NaN fits no room.
    """
    model, times, mark = schedule.model, schedule.times, schedule.trial_count[0]
    soonest, best, count = np.inf, 0, 0
    while True:
        wire(schedule, spares, task, device)
        option = weigh(schedule, task, device, best_backend(schedule, task, device), np.inf)
        finish = option.start + option.duration + option.way_home
        if is_sooner(finish, soonest):
            soonest, best = finish, count
        item = timing.task_inputs(model, times, task, device).arrived.item
        if is_sooner(soonest, finish) or option.duration == np.inf or item == NONE or model.flow.producer[item] == NONE:
            break
        parent = spares.task[model.flow.producer[item]]
        spare, room = spares.run[parent, device], room - needs[parent]
        if spare == NONE or times.device[spare] != NONE or times.device[parent] == device or not room >= 0:
            break
        wire(schedule, spares, spare, device)
        place(schedule, spare, device, NONE, True)
        parents[count], count = parent, count + 1
    take_back(schedule, mark)
    return soonest, best
