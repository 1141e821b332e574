"""``hs.simulate``: a plan or a scheduler that decides on what is believed, and meets what is true."""

from dataclasses import replace

from hesched.profiling.noise import Dropouts, NoiseLike, Slowdowns, perturb
from hesched.scheduling.model import Plan, Problem
from hesched.scheduling.model.likeness import unlike_parts
from hesched.scheduling.plans import replayed
from hesched.scheduling.scheduler import Scheduler, is_scheduler, played
from hesched.scheduling.specs import make_scheduler
from hesched.support.errors import InputError, require_type


def simulate(
    problem: Problem,
    plan: Plan | str | Scheduler | type[Scheduler],
    executor: str | None = None,
    *,
    actual: Problem | None = None,
    noise: NoiseLike | None = None,
    seed: int = 0,
    slowdowns: Slowdowns = (),
    dropouts: Dropouts | None = None,
) -> Plan:
    """The plan with the times that it has, under its own executor or another.

    Of a plan, only the decisions are read: devices, backends, ranks, the order of the tasks, and when copies are made.
    A scheduler decides on ``problem``: a static one beforehand, and an online policy as the run goes.
    The times are those of ``actual``, by default ``problem`` itself, after ``perturb`` has applied the other arguments.
    """
    require_type("problem", problem, Problem)
    if isinstance(plan, str) and plan.endswith(".json") and "=" not in plan:
        require_type("plan", plan, Plan)
    if not is_scheduler(plan):
        require_type("plan", plan, Plan, str, Scheduler)
    if actual is None:
        actual = problem
    else:
        _require_alike(problem, actual)
        actual = replace(actual, objective=problem.objective) if actual.objective != problem.objective else actual
    if noise is not None or slowdowns or dropouts:
        actual = perturb(actual, noise, seed, slowdowns=slowdowns, dropouts=dropouts)
    if isinstance(plan, Plan):
        return replayed(actual, plan, executor, None if actual is problem else problem.as_expected)
    return played(make_scheduler(plan), problem, actual, executor)


def _require_alike(problem: Problem, actual: Problem) -> None:
    """Only times and sizes may differ."""
    require_type("actual", actual, Problem)
    if parts := unlike_parts(problem, actual):
        raise InputError(f"actual must have the problem's {parts[0]}, in the same order")
