"""Topcuoglu, Hariri and Wu, "Performance-effective and low-complexity task scheduling for heterogeneous
computing", IEEE TPDS 13(3), 2002."""

from hesched.scheduling.listing.partial import PartialSchedule, earliest_finish_device, place
from hesched.scheduling.listing.ranks import by_descending, upward
from hesched.scheduling.listing.room import admitted
from hesched.scheduling.model import NONE, Indices, Placement, Problem
from hesched.scheduling.scheduler import Scheduler, register
from hesched.support.jit import compiled_lean
from hesched.support.references import by_reference


@register("heft")
class HEFT(Scheduler):
    """By upward rank on mean costs, each task into the gap where it finishes earliest."""

    def place(self, problem: Problem) -> Placement:
        rank, schedule = upward(problem), PartialSchedule.empty(problem)
        for tasks in admitted(problem, schedule, by_descending(problem, rank)):
            _place_each(schedule, tasks)
        return schedule.placement(rank, problem.order)


@compiled_lean
def _place_each(whole: PartialSchedule, order: Indices) -> None:
    schedule = by_reference(whole)
    for task in order:
        place(schedule, task, earliest_finish_device(schedule, task), NONE, False)
