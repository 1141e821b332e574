"""Why a plan takes as long as it does, and why an op runs where and when it does."""

from typing import overload

import numpy as np

from hesched.scheduling.analysis.critical_path import History
from hesched.scheduling.analysis.explained import Candidate, Load, OpExplanation, PathStep, PlanExplanation
from hesched.scheduling.analysis.memory_use import MemoryUse, memory_use
from hesched.scheduling.model import Index, Plan, Problem
from hesched.scheduling.model.backends import permutes_for
from hesched.scheduling.model.layouts import FIRST, LAYOUTS
from hesched.support.errors import require_type, unknown


@overload
def explain(problem: Problem, plan: Plan, op: None = None) -> PlanExplanation: ...
@overload
def explain(problem: Problem, plan: Plan, op: str | int) -> OpExplanation: ...
def explain(problem: Problem, plan: Plan, op: str | int | None = None) -> PlanExplanation | OpExplanation:
    """A plan's critical path and idle time or, given an op, its rank, costs, transfers and wait.

    An op goes by its name, by the name of a node that was fused into it, or by its index among the problem's tasks.
    """
    history = History(problem, plan)
    return (
        _of_plan(history, plan, memory_use(problem, plan))
        if op is None
        else _of_op(history, plan, _task_index(problem, op))
    )


def _task_index(problem: Problem, op: str | int) -> int:
    require_type("op", op, str, int, np.integer)
    names = problem.graph.task_by_name
    if isinstance(op, str) and op in names:
        return names[op]
    if isinstance(op, str) and not op.isdecimal():
        raise unknown("op", op, [*problem.tasks, *problem.graph.absorbed])
    return Index("op", problem.tasks)(int(op))


def _of_plan(history: History, plan: Plan, memories: list[MemoryUse]) -> PlanExplanation:
    problem, device, simulation = history.problem, history.placement.device, history.simulation
    counts = np.bincount(device[: problem.graph.first_permute], minlength=len(problem.devices)).tolist()
    busy = np.bincount(device, simulation.finish - simulation.start, len(problem.devices)).astype(float).tolist()
    # Summed in another order, the times of a device that never rests can exceed the makespan by a rounding error.
    idle = [max(simulation.makespan - time, 0.0) for time in busy]
    return PlanExplanation(
        makespan=simulation.makespan,
        enter=float(problem.machine.overheads.enter),
        leave=float(problem.machine.overheads.leave),
        critical_path=tuple(PathStep(history.activity(step), history.wait(step)) for step in history.critical_path),
        loads=tuple(map(Load, problem.devices, counts, busy, idle)),
        emulated=bool(plan.origin and plan.origin.emulated),
        imported=bool(plan.origin and plan.origin.imported),
        memories=tuple(memories),
    ).about(plan)


def _of_op(history: History, plan: Plan, task: int) -> OpExplanation:
    problem, graph, activity = history.problem, history.problem.graph, history.activity(task)
    placement = history.placement
    memory, results = int(problem.machine.memory[placement.device[task]]), set(graph.writes(task))
    permutes = [producer for producer in graph.predecessors(task) if producer >= graph.first_permute]
    inputs = [item for reader in (task, *permutes) for item in graph.reads(reader)]
    arriving = [history.copy_to[item, memory] for item in inputs if (item, memory) in history.copy_to]
    leaving = [copy for (item, _), copy in history.copy_to.items() if item in results]
    return OpExplanation(
        name=activity.name,
        index=task,
        type=graph.op_type(task),
        absorbed=tuple(name for name, owner in graph.absorbed.items() if owner == task),
        rank=next(slot.rank for slot in plan.tasks if slot.name == activity.name),
        device=activity.place,
        backend=problem.backends[placement.backend[task]] if problem.backends else None,
        pinned=task in problem.constraints.pins,
        start=activity.start,
        finish=activity.finish,
        critical=task in history.critical_path or history.first_launch + task in history.critical_path,
        wait=history.wait(task),
        candidates=_candidates(problem, task),
        transfers_in=tuple(history.transfers[copy] for copy in arriving),
        transfers_out=tuple(history.transfers[copy] for copy in leaving),
        layout=LAYOUTS[
            permutes_for(problem, placement.device, placement.backend).reads[task]
            if problem.costs.has_layouts
            else FIRST
        ],
        permutes=tuple(map(history.activity, permutes)),
        emulated=bool(plan.origin and plan.origin.emulated),
        imported=bool(plan.origin and plan.origin.imported),
        subgraph_delay=float(
            problem.machine.subgraph_delays[placement.device[task]] * (activity.name in plan.subgraphs)
        ),
    ).about(plan)


def _candidates(problem: Problem, task: int) -> tuple[Candidate, ...]:
    candidates, launch = [], problem.costs.launch
    for (device, backend), cost in np.ndenumerate(problem.allowed_cost[task]):
        can_run = np.isfinite(cost)
        candidates.append(
            Candidate(
                problem.devices[device],
                problem.backends[backend] if problem.backends else None,
                float(cost) if can_run else None,
                float(launch[task, device]) if can_run and launch is not None else 0.0,
            )
        )
    return tuple(candidates)
