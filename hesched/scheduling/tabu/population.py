"""A population of plans from tabu search, with new walks started on the paths between them."""

import math
from typing import NamedTuple

import numpy as np

from hesched.scheduling.analysis.scores import Standing, standing_of
from hesched.scheduling.model import Floats, Indices, Placement, Problem, ranks_of, ready_order
from hesched.scheduling.tabu.moves import Walk, advance
from hesched.scheduling.tabu.sequences import arrange
from hesched.support.references import held

_SLICE_VISITS = 2_000_000
_DEFAULT_VISITS = 20_000_000
P = dict(pat=10, size=0.6, grow=0.0, div=0.5, end=0.8, mixes=8)


class _Member(NamedTuple):
    makespan: float
    device: Indices
    order: Indices
    middle: Floats
    """By task: the time at which it is half done."""


class Population:
    """The search of a problem that it ``suits``. It goes on a few steps at a time, and shares nothing with others."""

    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None:
        self._problem, self._start, self._standing = problem, start, standing
        self._random, self._tasks = np.random.default_rng(seed), np.arange(len(problem.tasks))
        self._walk = Walk.of(problem, int(self._random.integers(2**32)))
        self._held, self._members, self._taken = held(self._walk), list[_Member](), 0
        self._visits = len(self._tasks) + len(problem.graph.items.read_task)
        self._spread = 0.0
        self._set_out(start.device, ready_order(problem.graph.flow, ranks_of(start.order), False))

    @property
    def default_steps(self) -> int:
        return _DEFAULT_VISITS // self._visits

    def take(self, steps: int, progress: float) -> None:
        """Take so many more steps. ``progress`` is the share of the whole budget that was spent before them."""
        budget = self._taken / progress if progress else 0.0
        patience = int(P["pat"] * len(self._tasks))
        size = max(2, round(P["size"] * math.sqrt(budget / (2 * patience))))
        while steps > 0:
            taken = advance(self._held, min(steps, _SLICE_VISITS // self._visits + 1), patience)
            steps, self._taken = steps - taken, self._taken + taken
            if self._walk.state["fruitless"][0] >= patience:
                self._admit(self._found(), size, progress)
                self._set_out(*(self._drawn() if len(self._members) < size else self._relinked()))

    def best(self) -> Placement:
        """It is never worse than the start, as the simulator judges them."""
        _, device, order, _ = min([*self._members, self._found()], key=lambda member: member.makespan)
        found = Placement.on(self._problem, device, order, ranks_of(order))
        return found if standing_of(self._problem, found) < self._standing else self._start

    def _set_out(self, device: Indices, order: Indices) -> None:
        walk = self._walk
        arrange(walk.plan, device, order)
        walk.state["best"], walk.banned_until[:], walk.pair_banned_until[:] = np.inf, 0, 0
        advance(self._held, 0, 0)

    def _found(self) -> _Member:
        walk = self._walk
        middle = walk.best_finish - self._problem.cost[self._tasks, walk.best_device] / 2
        return _Member(float(walk.state["best"][0]), walk.best_device.copy(), walk.best_order.copy(), middle)

    def _admit(self, found: _Member, size: int, progress: float) -> None:
        members = self._members = sorted([found, *self._members], key=lambda member: member.makespan)
        if len(members) <= size:
            return
        distance = self._distances()
        self._spread = self._spread or float(distance.mean())
        nearest = np.where(np.tri(len(members), k=-1, dtype=bool), distance, np.inf).min(axis=1)
        is_crowded = nearest.min() <= self._spread * P["div"] * max(0.01, 1 - progress / P["end"])
        del members[int(nearest.argmin()) if is_crowded else -1]

    def _distances(self) -> Floats:
        device, middle = np.array([m.device for m in self._members]), np.array([m.middle for m in self._members])
        shift = np.abs(middle[:, None] - middle) / self._members[0].makespan
        return np.asarray(((device[:, None] != device) * 0.1 + shift).mean(axis=2))

    def _drawn(self) -> tuple[Indices, Indices]:
        drawn = Placement.drawn(self._problem, self._random)
        return drawn.device, drawn.order

    def _relinked(self) -> tuple[Indices, Indices]:
        random, cost = self._random, self._problem.cost
        one, other = (self._members[index] for index in random.choice(len(self._members), 2, replace=False))
        share = random.uniform(0.3, 0.7)
        mixes = np.where(random.random((int(P["mixes"]), len(cost))) < share, other.device, one.device)
        device = min(mixes, key=lambda mix: np.bincount(mix, cost[self._tasks, mix]).max())
        return device, ready_order(self._problem.graph.flow, -(one.middle + share * (other.middle - one.middle)), False)
