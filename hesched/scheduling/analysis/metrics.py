"""The figures that papers report for a plan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hesched.scheduling.analysis.bounds import critical_path_bound
from hesched.scheduling.analysis.reenacting import reenacted
from hesched.scheduling.analysis.scores import tardiness_and_energy
from hesched.scheduling.model import Index, Placement, Plan, Problem, TransferSlot, transfer_slots
from hesched.scheduling.simulation.checker import check
from hesched.scheduling.simulation.steady_state import period_of
from hesched.support.errors import PlanError, located

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Metrics:
    """A ratio is ``None`` where it has no meaning, as with a makespan of zero."""

    makespan: float
    slr: float | None
    """The schedule length ratio: the makespan over the longest chain of tasks at their lowest costs."""
    speedup: float | None
    """The total cost on the best device that can run every task, over the makespan."""
    efficiency: float | None
    """The speed-up for each device of the problem."""
    utilisation: dict[str, float]
    """The share of the makespan for which each device is busy."""
    bytes_moved: float
    period: float
    """The time between frames in the steady state."""
    tardiness: float | None = None
    """``None`` if nothing has a deadline."""
    energy: float | None = None
    """As modelled from the devices' powers. ``None`` if none has any."""

    @property
    def throughput(self) -> float | None:
        """Frames in a unit of time."""
        return 1 / self.period if self.period else None


def metrics(problem: Problem, plan: Plan) -> Metrics:
    """A plan's figures. Its times must be ones that it can have on this problem, or the ratios would mean nothing."""
    Placement.of(problem, plan)  # A plan for other tasks or devices needs no advice on its times.
    makespan, work = plan.makespan, plan.work
    with located("the plan's times are not this problem's (hs.simulate works those out)"):
        check(problem, plan)
        lowered, placement, simulation = reenacted(problem.aiming_as(plan), plan)
        _require_own_transfers(plan, transfer_slots(lowered, simulation.copies))
    lengths = [slot.finish - slot.start for slot in work]  # Beside other cores, more than the costs.
    device = np.array(list(map(Index("device", problem.devices), (slot.device for slot in work))), np.int64)
    busy = np.bincount(device, lengths, len(problem.devices)) / (makespan or 1)
    start, finish = np.zeros((2, len(work)))
    for slot in work:
        task = lowered.graph.run_index(slot.name, slot.device)
        start[task], finish[task] = slot.start, slot.finish
    # A plan may wait for longer than it must, and is then later than the simulator says.
    as_written = simulation._replace(start=start, finish=finish, makespan=makespan)
    return Metrics(
        makespan,
        *makespan_ratios(problem, makespan),
        dict(zip(problem.devices, busy.tolist(), strict=True)),
        plan.bytes_moved,
        period_of(lowered, placement, simulation),
        *tardiness_and_energy(lowered, placement, as_written),
    )


def _require_own_transfers(plan: Plan, own: Sequence[TransferSlot]) -> None:
    """A plan for larger data or slower links passes the checker, as one that waits for no reason."""
    if not plan.transfers:
        return
    size, time = _totals(plan.transfers)
    own_size, own_time = _totals(own)
    if not math.isclose(size, own_size) or not math.isclose(time, own_time, abs_tol=_ROUNDING * plan.makespan):
        raise PlanError(
            f"its transfers move {size:g} in the time {time:g}, but here they move {own_size:g} in {own_time:g}"
        )


def _totals(transfers: Sequence[TransferSlot]) -> tuple[float, float]:
    return sum(each.size for each in transfers), sum(each.finish - each.start for each in transfers)


def makespan_ratios(problem: Problem, makespan: float) -> tuple[float | None, float | None, float | None]:
    """The SLR, speed-up and efficiency. They need no plan, whose list of tasks takes longer to make than they do."""
    unavoidable = problem.machine.overheads.enter + problem.machine.overheads.leave
    chain, alone = critical_path_bound(problem) + unavoidable, float(problem.cost.sum(axis=0).min()) + unavoidable
    speedup = alone / makespan if makespan and alone < np.inf else None
    return makespan / chain if chain else None, speedup, None if speedup is None else speedup / len(problem.devices)
