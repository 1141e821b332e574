"""Radulescu and van Gemund, "Fast and effective task scheduling in heterogeneous systems", HCW 2000.

Not checked against the paper's text. Both of its heuristics try a task on two devices only: its enabling device, from
which its last input would arrive, and the first to be free that can run it. Here every start is still worked out, so
neither has the paper's low cost.
"""

import heapq
from collections import deque

import numpy as np

from hesched.scheduling.listing.frontier import Frontier
from hesched.scheduling.listing.ranks import mean_transfers, upward
from hesched.scheduling.model import NONE, Floats, Indices, Placement, Problem
from hesched.scheduling.scheduler import Scheduler, register
from hesched.scheduling.ties import are_at_most, first_greatest, first_least, least_pair, rounded


@register("fcp")
class FCP(Scheduler):
    """Fast critical path: roughly by upward rank, on the device of the last input or the first to be free.

    Only as many ready tasks as there are devices are kept sorted. The rest wait in the order that they became ready.
    """

    def place(self, problem: Problem) -> Placement:
        rank, frontier = rounded(upward(problem)), _TwoCandidates(problem)
        waiting = deque(frontier.ready)
        by_rank: list[tuple[float, int]] = []
        while frontier.ready:
            while waiting and len(by_rank) < len(problem.devices):
                task = waiting.popleft()
                heapq.heappush(by_rank, (-rank[task], task))
            _, task = heapq.heappop(by_rank)
            frontier.place(task, first_least(frontier.finishes(np.array([task]))))
            waiting.extend(frontier.just_released)
        return frontier.placement()


@register("flb")
class FLB(Scheduler):
    """Fast load balancing: the ready task that ends first, on the device of its last input or the first to be free."""

    def place(self, problem: Problem) -> Placement:
        frontier = _TwoCandidates(problem)
        while frontier.ready:
            row, device = least_pair(frontier.finishes(np.array(frontier.ready)))
            frontier.place(frontier.ready[row], device)
        return frontier.placement()


class _TwoCandidates(Frontier):
    """A frontier whose finishes are infinite but on a task's enabling device, and on those that are free first."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._transfer, self._enabling = mean_transfers(problem), np.full(len(problem.tasks), NONE)

    def finishes(self, tasks: Indices) -> Floats:
        finishes = super().finishes(tasks)
        free = np.where(finishes < np.inf, self.free, np.inf)
        is_first_free = are_at_most(free, free.min(axis=1, keepdims=True))
        is_enabling = np.arange(finishes.shape[1]) == self._enabling[tasks, None]
        return np.where(is_first_free | is_enabling, finishes, np.inf)

    def place(self, task: int | np.integer, device: int | np.integer, backend: int = NONE) -> None:
        super().place(task, device, backend)
        graph, times = self.problem.graph, self.schedule.times
        producer = graph.items.producer
        for consumer in self.just_released:
            produced = [item for item in graph.reads(consumer) if producer[item] != NONE]
            last = produced[first_greatest(times.finish[producer[produced]] + self._transfer[produced])]
            self._enabling[consumer] = times.device[producer[last]]
