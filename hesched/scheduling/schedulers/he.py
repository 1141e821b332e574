"""HEScheduler, the list scheduler of Samsung's ONE runtime, which credits HSIP (Scientific Programming,
2016, article 3676149).

It differs from HEFT in two ways. An op's weight is its mean cost times the deviation of its costs, so
ops that care where they run choose first. And it walks branches: see ``hesched.scheduling.listing.branches``.
"""

import numpy as np

from hesched.scheduling.listing.branches import chain_ops, walk_branches
from hesched.scheduling.listing.partial import PartialSchedule, place_one, soonest_device
from hesched.scheduling.listing.ranks import by_descending, mean_costs, mean_transfers
from hesched.scheduling.listing.room import Room
from hesched.scheduling.model import NONE, Floats, Placement, Problem, upward_ranks
from hesched.scheduling.scheduler import Scheduler, register
from hesched.support.references import held


@register("he")
class HEScheduler(Scheduler):
    """ONE's scheduler on measured costs: rank by mean × deviation, walk branches, fill gaps."""

    def place(self, problem: Problem) -> Placement:
        policy = MeasuredCosts(problem)
        walk_branches(problem.graph, policy)
        return policy.schedule.placement(policy.rank, problem.order)


class MeasuredCosts:
    """The problem's own costs, links and overheads, where ONE has fixed fines."""

    def __init__(self, problem: Problem) -> None:
        items = problem.graph.items
        self.problem, self.schedule, self.rank = problem, PartialSchedule.empty(problem), _ranks(problem)
        self._held = held(self.schedule)
        self.is_chain_op = chain_ops(problem.graph, items.read_item, items.read_task)
        self._room = Room.of(problem, self.schedule)

    def by_rank(self) -> list[int]:
        return list(by_descending(self.problem, self.rank).tolist())

    def best_device(self, task: int) -> int:
        return self._room.admit(task) if self._room else soonest_device(self._held, task)

    def commit(self, task: int, device: int) -> None:
        place_one(self._held, task, device, NONE)
        if self._room:
            self._room.record(task)


def _ranks(problem: Problem) -> Floats:
    # Mean times deviation is a squared time. In units of the mean cost, it weighs the same
    # against a transfer whether the problem is given in seconds or in microseconds.
    cost, mean = problem.cost_or_launch, mean_costs(problem)
    unit = mean.mean() if mean.any() else 1.0
    runs = np.isfinite(cost)
    deviation = (np.where(runs, cost, mean[:, None]) / unit).std(axis=1, where=runs)
    varies = cost.max(axis=1, where=runs, initial=0.0) > cost.min(axis=1)
    return upward_ranks(problem.graph, mean / unit * np.where(varies, deviation, 1.0), mean_transfers(problem) / unit)
