"""From a scheduler's decisions to a Plan: timed by the simulator, bounded, and passed by the checker."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from hesched.scheduling.analysis.scores import lower_bound, tardiness_and_energy
from hesched.scheduling.model import PERMUTE, Placement, Plan, Problem, TaskSlot, transfer_slots
from hesched.scheduling.model.objectives import OBJECTIVES, TARDINESS
from hesched.scheduling.model.plan import LATEST
from hesched.scheduling.simulation.checker import Claim, check_claim
from hesched.scheduling.simulation.checker_of_room import check_devices
from hesched.scheduling.simulation.events import Simulation
from hesched.scheduling.simulation.simulator import decisions_of, executed, require_completion, simulated
from hesched.scheduling.simulation.steady_state import period_of
from hesched.scheduling.ties import is_sooner
from hesched.support.errors import require

_OPTIMALITY_GAP = 1e-6
"""A solver rounds its times, so its bound can fall this far short of a plan that is optimal."""


def replayed(problem: Problem, plan: Plan, executor: str | None = None, believed: Problem | None = None) -> Plan:
    """The plan's decisions with the times that they have on ``problem``, under its own executor or another.

    A plan's copies are known by their sizes. So their order is read from ``believed``, if it was made for that.
    """
    problem = problem.aiming_as(plan)
    lowered, placement = decisions_of(problem, plan, executor)
    lacks_order = plan.link_order == "planned" and placement.link_order is None and lowered.machine.has_queues
    if lacks_order and believed is not None:
        _, placement = decisions_of(believed, plan, executor)
    check_devices(lowered, placement.device)
    return _plan(
        problem.under(lowered.machine.executor.name), lowered, placement, simulated(lowered, placement), plan.scheduler
    )


def checked_plan(problem: Problem, placement: Placement, scheduler: str) -> Plan:
    lowered, placement = executed(problem, placement)
    return plan_of(problem, lowered, placement, simulated(lowered, placement), scheduler)


def plan_of(problem: Problem, lowered: Problem, placement: Placement, simulation: Simulation, scheduler: str) -> Plan:
    """``checked_plan`` for what has been simulated already."""
    plan = _plan(problem, lowered, placement, simulation, scheduler)
    check_claim(lowered, placement, Claim(simulation.start, simulation.finish, simulation.copies, simulation.makespan))
    return plan


def _plan(problem: Problem, lowered: Problem, placement: Placement, simulation: Simulation, scheduler: str) -> Plan:
    """``lowered`` is the problem with this placement's duplicates and Permutes."""
    makespan = simulation.makespan
    require_completion(lowered, placement, simulation)
    require(makespan < LATEST, "the problem's times are so large that their sum overflows")
    period, (tardiness, energy) = (
        period_of(lowered, placement, simulation),
        tardiness_and_energy(lowered, placement, simulation),
    )
    value = (makespan, period, tardiness, energy)[OBJECTIVES.index(problem.objective.name)] or 0.0
    bound = max(lower_bound(problem), placement.proven_bound or 0.0)
    # A bound sums in another order, and so rounds differently.
    if value < bound <= value + 1e-9 * (makespan if problem.objective.name == TARDINESS else value):
        bound = value
    is_optimal = bound >= value * (1 - _OPTIMALITY_GAP) and not is_sooner(problem.objective.limit, makespan)
    runs = lowered.graph.first_permute
    return Plan(
        scheduler=scheduler,
        makespan=makespan,
        lower_bound=bound,
        status="optimal" if is_optimal else "feasible",
        objective=problem.objective.name,
        deadline=problem.objective.deadline,
        period=period,
        tardiness=tardiness,
        energy=energy,
        estimated=_estimated(lowered, placement, slice(runs)),
        estimated_permutes=_estimated(lowered, placement, slice(runs, None)),
        subgraphs=_subgraphs(lowered, simulation),
        executor=problem.machine.executor.name,
        link_order="released" if placement.link_order is None else "planned",
        fetch=placement.fetch,
        callback=placement.callback,
        devices=problem.devices,
        origin=problem.origin,
        tasks=Deferred(runs, lambda: _task_slots(lowered, placement, simulation)),
        transfers=Deferred(len(simulation.copies), lambda: transfer_slots(lowered, simulation.copies)),
        permutes=_permute_slots(lowered, placement, simulation),
        duplicates=lowered.graph.duplicates,
    )


def _task_slots(problem: Problem, placement: Placement, simulation: Simulation) -> tuple[TaskSlot, ...]:
    count = problem.graph.first_permute
    absent, has_ranks = [None] * count, placement.rank is not None and (np.abs(placement.rank[:count]) < LATEST).all()
    slots = list(
        map(
            TaskSlot,
            problem.graph.plain_names[:count],
            [problem.devices[device] for device in placement.device.tolist()],
            simulation.start.tolist(),
            simulation.finish.tolist(),
            [problem.backends[backend] for backend in placement.backend] if problem.backends else absent,
            problem.op_types or absent,
            placement.ranks.tolist() if has_ranks else absent,
        )
    )
    by_start = simulation.completed[np.argsort(simulation.start[simulation.completed], kind="stable")]
    return tuple(slots[task] for task in by_start[by_start < count].tolist())


def _permute_slots(lowered: Problem, placement: Placement, simulation: Simulation) -> tuple[TaskSlot, ...]:
    def slot(task: int) -> TaskSlot:
        times = float(simulation.start[task]), float(simulation.finish[task])
        return TaskSlot(lowered.tasks[task], lowered.devices[placement.device[task]], *times, type=PERMUTE)

    slots = map(slot, range(lowered.graph.first_permute, len(lowered.tasks)))
    return tuple(sorted(slots, key=lambda slot: (slot.start, slot.name)))


def _estimated(problem: Problem, placement: Placement, among: slice) -> tuple[str, ...]:
    if problem.costs.estimated is None:
        return ()
    chosen = problem.costs.estimated[np.arange(len(problem.tasks)), placement.device, placement.backend]
    return tuple(dict.fromkeys(compress(problem.graph.plain_names[among], chosen[among])))


def _subgraphs(lowered: Problem, simulation: Simulation) -> tuple[str, ...]:
    if not len(turns := simulation.times.turns):
        return ()
    opens = turns["handed"][: len(lowered.tasks)] == simulation.start
    return tuple(lowered.tasks[task] for task in simulation.completed.tolist() if opens[task])


Element = TypeVar("Element")


class Deferred(Sequence[Element]):
    """A tuple that is made when it is first looked at.

    A plan's slots cost more to make than HEFT does to run, and a sweep reads only the makespan.
    """

    def __init__(self, length: int, make: Callable[[], tuple[Element, ...]]) -> None:
        self._length, self._make = length, make

    @cached_property
    def _rows(self) -> tuple[Element, ...]:
        return self._make()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def __iter__(self) -> Iterator[Element]:
        return iter(self._rows)

    def __add__(self, other: Sequence[Element]) -> tuple[Element, ...]:
        return self._rows + tuple(other)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | Deferred) and self._rows == tuple(other)

    def __hash__(self) -> int:
        return hash(self._rows)

    def __repr__(self) -> str:
        return repr(self._rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._rows,)
