"""A timed plan's figure under each objective, and a bound that no plan of the problem can beat."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hesched.scheduling.analysis.bounds import energy_bound, makespan_bound, period_bound, tardiness_bound
from hesched.scheduling.model import Floats, Indices, Placement, Plan, Problem
from hesched.scheduling.model.objectives import ENERGY, MAKESPAN, TARDINESS, THROUGHPUT
from hesched.scheduling.simulation.events import Simulation
from hesched.scheduling.simulation.simulator import executed, simulated
from hesched.scheduling.simulation.steady_state import period_of
from hesched.scheduling.ties import is_sooner
from hesched.support.errors import require_type


def tardiness_of(problem: Problem, placement: Placement, simulation: Simulation) -> float:
    """By how much the tasks finish after their deadlines, in total, and the plan after the objective's."""
    graph, finish = problem.graph, simulation.finish.copy()
    for run, duplicate in enumerate(graph.duplicates, graph.first_duplicate):  # A task is done when any run of it is.
        task = graph.index(duplicate.name)
        finish[task] = min(finish[task], finish[run])
    return float(tardinesses(problem, finish, simulation.makespan))


def tardinesses(problem: Problem, finish: Floats, makespan: Floats | float) -> Floats:
    """Of one plan, or of one in each row."""
    late = np.maximum(finish - problem.deadlines, 0.0).sum(axis=-1)
    return np.asarray(late + np.maximum(makespan - problem.overall_deadline, 0.0))


def energy_of(problem: Problem, placement: Placement, simulation: Simulation) -> float:
    """Each device draws its busy power while it runs a task, and its idle power for the rest of the makespan."""
    return float(energies(problem, placement.device, simulation.finish - simulation.start, simulation.makespan))


def energies(problem: Problem, device: Indices, duration: Floats, makespan: Floats | float) -> Floats:
    """Of one plan, or of one in each row."""
    busy, idle = problem.machine.watts
    return np.asarray(np.vecdot((busy - idle)[device], duration) + idle.sum() * makespan)


def device_energies(problem: Problem, plan: Plan) -> tuple[Floats, Floats]:
    """The terms that ``energies`` adds up, by device: what it draws while it is busy, and while it is idle."""
    (busy, idle), work = problem.machine.watts, plan.work
    device = np.array([problem.devices.index(slot.device) for slot in work], np.int64)
    busy_time = np.bincount(device, [slot.finish - slot.start for slot in work], len(problem.devices))
    return busy * busy_time, idle * np.maximum(plan.makespan - busy_time, 0.0)


def tardiness_and_energy(
    problem: Problem, placement: Placement, simulation: Simulation
) -> tuple[float | None, float | None]:
    """Each is ``None`` where the problem says nothing of deadlines, or of power."""
    has_deadlines = problem.constraints.deadline or problem.overall_deadline < math.inf
    return (
        tardiness_of(problem, placement, simulation) if has_deadlines else None,
        energy_of(problem, placement, simulation) if problem.machine.power else None,
    )


class _Score(NamedTuple):
    figure: Callable[[Problem, Placement, Simulation], float]
    """Of a placement as ``executed`` gives it."""
    bound: Callable[[Problem, bool], float]


SCORES = {
    MAKESPAN: _Score(lambda problem, placement, simulation: float(simulation.makespan), makespan_bound),
    THROUGHPUT: _Score(period_of, period_bound),
    TARDINESS: _Score(tardiness_of, tardiness_bound),
    ENERGY: _Score(energy_of, energy_bound),
}


class Standing(NamedTuple):
    """Of two placements, the one whose standing is less is the better."""

    excess: float
    """Of the makespan over the objective's limit."""
    value: float
    makespan: float


def standing_of(problem: Problem, placement: Placement) -> Standing:
    """Under the problem's executor and objective. It is infinite where a link is missing."""
    lowered, placement = executed(problem, placement)
    simulation, limit = simulated(lowered, placement), problem.objective.limit
    if (makespan := float(simulation.makespan)) == math.inf:
        return Standing(makespan, makespan, makespan)
    value = SCORES[problem.objective.name].figure(lowered, placement, simulation)
    return Standing(makespan - limit if is_sooner(limit, makespan) else 0.0, value, makespan)


def lower_bound(
    problem: Problem, *, lp: bool = False, objective: str | None = None, deadline: float | None = None
) -> float:
    """A makespan, or another objective's figure, that no plan can beat.

    Every plan carries it. ``lp`` asks for a tighter one, which takes longer.
    """
    require_type("problem", problem, Problem)
    problem = problem.aiming_at(objective, deadline)
    return SCORES[problem.objective.name].bound(problem, lp)
