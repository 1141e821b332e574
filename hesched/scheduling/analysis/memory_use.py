"""How full each memory is while a plan runs."""

from dataclasses import dataclass

import numpy as np

from hesched.scheduling.analysis.reenacting import reenacted
from hesched.scheduling.model import Plan, Problem
from hesched.scheduling.simulation.memory import live_changes
from hesched.scheduling.simulation.simulator import require_completion
from hesched.scheduling.simulation.timing import cost_model


@dataclass(frozen=True)
class MemoryUse:
    memory: str
    capacity: float | None
    resident: float
    """The bytes that stay for the whole run, such as weights."""
    times: tuple[float, ...]
    used: tuple[float, ...]
    """From each of the times on, the resident bytes included."""

    @property
    def peak(self) -> float:
        return max(self.used)


def memory_use(problem: Problem, plan: Plan) -> list[MemoryUse]:
    """For each memory that holds something or has a capacity."""
    problem, placement, simulation = reenacted(problem, plan)
    require_completion(problem, placement, simulation)
    pools = problem.pools
    held, uses = pools.held(placement.device), []
    changes = live_changes(cost_model(problem), pools, simulation.times) if pools.counts_items else None
    for pool, capacity in enumerate(pools.capacity.tolist()):
        steps = {0.0: float(held[pool])}
        if changes:
            own = changes.pool == pool
            steps.update(
                zip(changes.time[own].tolist(), (held[pool] + changes.growth[own].cumsum()).tolist(), strict=True)
            )
        if capacity < np.inf or any(steps.values()):
            name, limit = pools.name(pool, problem.machine), capacity if capacity < np.inf else None
            uses.append(MemoryUse(name, limit, float(held[pool]), tuple(steps), tuple(steps.values())))
    return uses
