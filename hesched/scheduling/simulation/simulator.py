"""The one simulator: from a scheduler's decisions to the times at which everything happens.

An op is timed with the machine to itself. What other cores add to that depends on when everything runs, so the event
loop runs once without this interference, and then again with longer tasks.
"""

from dataclasses import replace

import numpy as np

from hesched.scheduling.model import PARALLEL, Floats, Indices, Picker, Placement, Plan, Problem, ready_order
from hesched.scheduling.simulation.events import Simulation, run_events
from hesched.scheduling.simulation.interference import interference_times
from hesched.scheduling.simulation.online import followed
from hesched.scheduling.simulation.permutes import with_permutes
from hesched.scheduling.simulation.timing import cost_model
from hesched.support.errors import PlanError, listing

AS_RELEASED = np.empty((0, 2), np.int64)
"""In place of a link order."""


def simulated(
    problem: Problem, placement: Placement, durations: Floats | None = None, records: bool = False
) -> Simulation:
    """The times of a placement as ``executed`` gives it. With ``records``, also what each step waited for."""
    model, device = cost_model(problem), placement.device
    first_ready = problem.machine.executor.picker is Picker.FIRST_READY
    order = np.argsort(-placement.ranks, kind="stable") if first_ready else placement.order
    link_order = AS_RELEASED if placement.link_order is None else placement.link_order
    if durations is None:
        durations = placement.durations(problem)

    def run(durations: Floats) -> Simulation:
        if placement.fetch and problem.machine.executor == PARALLEL:
            return followed(problem, placement, durations, records)
        return run_events(model, device, durations, order, first_ready, link_order, records)

    alone = run(durations)
    is_stuck = len(alone.completed) < len(device) or np.isinf(alone.makespan)
    if not problem.machine.interference or len(set(model.lane[device])) < 2 or is_stuck:
        return alone
    lost = interference_times(problem, placement, alone)
    if problem.machine.slowdowns:  # That is time on the clock, which a slow device must not multiply once more.
        work, elapsed = durations + problem.machine.subgraph_delays[device], alone.finish - alone.start
        lost *= np.divide(work, elapsed, np.ones(len(work)), where=elapsed > work)
    return run(durations + lost)


def executed(problem: Problem, placement: Placement) -> tuple[Problem, Placement]:
    """What the problem's executor will do for a placement: its own order, and duplicates and Permutes as tasks."""
    problem, placement = placement.unfolded(problem)
    if placement.link_order is not None and not problem.machine.links.exclusive:  # No copy waits for its turn.
        placement = replace(placement, link_order=None)
    return with_permutes(problem, in_executor_order(problem, placement))


def in_executor_order(problem: Problem, placement: Placement) -> Placement:
    """As far as that is known beforehand."""
    picker, order = problem.machine.executor.picker, placement.order
    if picker is Picker.PLAN_ORDER:
        return placement
    if picker is Picker.GRAPH_ORDER:
        order = problem.order
    if picker is Picker.HIGHEST_RANK:
        order = ready_order(problem.graph.flow, placement.ranks, True)
    return replace(placement, order=order, link_order=None, fetch=None, callback=0.0)


def decisions_of(problem: Problem, plan: Plan, executor: str | None = None) -> tuple[Problem, Placement]:
    """What to simulate for a plan, under its own executor or another. Duplicates and Permutes become tasks."""
    problem, placement = Placement.of(problem, plan).unfolded(problem.under(executor or plan.executor))
    if problem.machine.executor.name != plan.executor:
        placement = replace(in_executor_order(problem, placement), permuting_devices=None)
    problem, placement = with_permutes(problem, placement)
    if placement.link_order is not None:
        # Somebody who reorders a plan's tasks does not reorder its transfers to match, and need not.
        is_obeyed = problem.machine.executor.picker is Picker.PLAN_ORDER
        if not is_obeyed or len(simulated(problem, placement).completed) < len(problem.tasks):
            placement = replace(placement, link_order=None)
    return problem, placement


def unfinished(placement: Placement, simulation: Simulation) -> Indices:
    """The tasks that never end, in the placement's order."""
    is_left = np.ones(len(placement.device), np.bool_)
    is_left[simulation.completed] = False
    return placement.order[is_left[placement.order]]


def require_completion(problem: Problem, placement: Placement, simulation: Simulation) -> None:
    stuck = unfinished(placement, simulation)
    dropouts = {device: time for device, time, factor in problem.machine.slowdowns if factor == np.inf}
    waiting = set(stuck.tolist())
    for task in stuck.tolist():
        if (device := placement.device[task]) in dropouts and waiting.isdisjoint(problem.predecessors(task)):
            name, time = problem.devices[device], dropouts[device]
            raise PlanError(f"{name!r} drops out at {time:g}, before it has run {problem.tasks[task]!r}")
    require_links(problem, simulation)
    if len(stuck):
        _, firsts = np.unique(problem.machine.lane[placement.device[stuck]], return_index=True)
        heads = listing(repr(problem.tasks[task]) for task in stuck[firsts])
        raise PlanError(f"the plan deadlocks: it puts {heads} ahead of work that must finish first")


def require_links(problem: Problem, simulation: Simulation) -> None:
    never_arrive = simulation.copies[np.isinf(simulation.copies["finish"])]
    if len(never_arrive):
        item, source, target, _, _ = never_arrive[0].tolist()
        memories = problem.machine.links.memories
        raise PlanError(
            f"{problem.graph.item_name(item)!r} must go from {memories[source]!r} to {memories[target]!r}, "
            "but there is no link between them"
        )


def makespan_of(problem: Problem, placement: Placement) -> float:
    """Under the problem's executor. It is infinite where a link is missing."""
    return float(simulated(*executed(problem, placement)).makespan)
