"""The plans that trade makespan for energy, found by asking for the least energy within one deadline after another.

A plan of makespan m that is the best within a deadline d shows that nothing new lies between m and d. What is left to
ask about are gaps of makespan, and the widest is halved first. A half that has shown nothing new is asked about at its
very end, which either closes it or finds its last plan.
"""

from contextlib import suppress
from typing import NamedTuple

from hesched.scheduling.model import Plan, Problem
from hesched.scheduling.model.objectives import ENERGY, MAKESPAN, DeadlineError
from hesched.scheduling.plans import replayed
from hesched.scheduling.scheduler import Scheduler
from hesched.scheduling.specs import Aim, make_scheduler

_JUST_BELOW = 1 - 1e-6
_ASKS_A_POINT = 4


class _Gap(NamedTuple):
    """The makespans between these two, neither included."""

    low: float
    high: float
    is_barren: bool = False


def front_of(
    problem: Problem, scheduler: str | Scheduler | type[Scheduler], points: int, executor: str | None
) -> list[Plan]:
    """At most so many plans, from the fastest to the most frugal. None is beaten in both."""
    frugal = problem.aiming_at(ENERGY)

    def plan_for(objective: str, deadline: float | None = None) -> Plan:
        chosen = make_scheduler(scheduler, 0, Aim(objective, deadline))
        return chosen.schedule(problem.aiming_at(objective, deadline), executor)

    fastest, cheapest = replayed(frugal, plan_for(MAKESPAN)), plan_for(ENERGY)
    plans, gaps = [fastest, cheapest], [_Gap(fastest.makespan, cheapest.makespan)]
    with suppress(DeadlineError):
        plans.insert(0, plan_for(ENERGY, fastest.makespan))
    for _ in range(_ASKS_A_POINT * points):
        gaps = sorted((gap for gap in gaps if gap.low < gap.high * _JUST_BELOW), key=lambda gap: gap.high - gap.low)
        if not gaps or len(_unbeaten(plans)) >= points:
            break
        low, high, is_barren = gaps.pop()
        deadline, found = high * _JUST_BELOW if is_barren else (low + high) / 2, low
        with suppress(DeadlineError):
            plans.append(plan_for(ENERGY, deadline))
            found = min(plans[-1].makespan, deadline)
        gaps += [_Gap(low, found), _Gap(deadline, high, is_barren=found <= low)]
    return _unbeaten(plans)


def _unbeaten(plans: list[Plan]) -> list[Plan]:
    kept: list[Plan] = []
    for plan in sorted(plans, key=lambda plan: (float(f"{plan.makespan:.10g}"), plan.value)):
        if not kept or plan.value < kept[-1].value * (1 - 1e-9):
            kept.append(plan)
    return kept
