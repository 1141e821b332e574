"""A population of plans from tabu search, with new walks started on the paths between them.

One walk soon stays in one valley. Good plans have much in common, though, so a walk that starts between two of them
often ends below both, which is called path relinking. The first walk starts from the given plan, the
next few from random ones, and all later ones between two members.

A population that has become alike finds nothing new. So members must keep a distance from better ones, which shrinks
to nothing as the budget runs out. The budget also sets how many members there are.
"""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from hesched.scheduling.analysis.scores import Standing, standing_of
from hesched.scheduling.model import Floats, Indices, Placement, Problem, ranks_of, ready_order
from hesched.scheduling.tabu.moves import TabuWalk, advance, set_out
from hesched.support.references import held

_DEFAULT_VISITS, _SLICE_VISITS, _STEP_VISITS = 40_000_000, 2_000_000, 100
"""A step visits about every task and edge, and takes some time besides. Ctrl-C is heard between slices."""
_LEAST_PATIENCE, _PATIENCE_A_TASK, _MOST_WALKS = 200, 4, 4000
"""A walk ends after so many steps without a better plan. A long budget goes into longer walks, not ever more."""
_SIZE = 0.42
"""The members, for each square root of the number of walks that the budget could hold."""
_FIRST_DISTANCE, _LAST_DISTANCE, _CLOSING_IN = 0.3, 0.003, 0.8
"""As shares of the mean distance among the first members, and the share of the budget in which it shrinks."""
_OTHER_DEVICE = 0.1
"""A task on another device is as far off as one that is shifted by this share of the makespan."""
_MIXES = 32


class _Member(NamedTuple):
    makespan: float
    device: Indices
    order: Indices
    middle: Floats
    """By task: the time at which it is half done."""


_BY_MAKESPAN = attrgetter("makespan")


class Population:
    """The search of a problem that it ``suits``. It goes on a few steps at a time, and shares nothing with others."""

    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None:
        self._problem, self._start, self._standing = problem, start, standing
        self._random, self._tasks = np.random.default_rng(seed), np.arange(len(problem.tasks))
        self._walk = held(TabuWalk.of(problem, int(self._random.integers(2**32))))
        self._visits = len(self._tasks) + len(problem.graph.items.read_task) + _STEP_VISITS
        self._members, self._taken, self._spread = list[_Member](), 0, 0.0
        set_out(self._walk, start.device, ready_order(problem.graph.flow, ranks_of(start.order), False))

    @property
    def default_steps(self) -> int:
        return _DEFAULT_VISITS // self._visits

    def take(self, steps: int, progress: float) -> None:
        """Take so many more steps. ``progress`` is the share of the whole budget that was spent before them."""
        budget = self._taken / progress if progress else 0.0
        patience = max(_LEAST_PATIENCE + _PATIENCE_A_TASK * len(self._tasks), int(budget / _MOST_WALKS))
        size = max(2, round(_SIZE * math.sqrt(budget / patience)))
        while steps > 0:
            taken = advance(self._walk, min(steps, _SLICE_VISITS // self._visits + 1), patience)
            steps, self._taken = steps - taken, self._taken + taken
            if self._walk.state["fruitless"][0] >= patience:
                self._admit(self._found(), size, progress)
                set_out(self._walk, *(self._drawn() if len(self._members) < size else self._relinked()))

    def best(self) -> Placement:
        """It is never worse than the start, as the simulator judges them."""
        _, device, order, _ = min([*self._members, self._found()], key=_BY_MAKESPAN)
        found = Placement.on(self._problem, device, order, ranks_of(order))
        return found if standing_of(self._problem, found) < self._standing else self._start

    def _found(self) -> _Member:
        walk = self._walk
        middle = walk.best_finish - self._problem.cost[self._tasks, walk.best_device] / 2
        return _Member(float(walk.state["best"][0]), walk.best_device.copy(), walk.best_order.copy(), middle)

    def _admit(self, found: _Member, size: int, progress: float) -> None:
        """Where that makes too many, the one nearest to a better one leaves if it is too near, or else the worst."""
        members = self._members = sorted([found, *self._members], key=_BY_MAKESPAN)
        if len(members) > size:
            distance = self._distances()
            self._spread = self._spread or float(distance.mean())
            to_better = np.where(np.tri(len(members), k=-1, dtype=bool), distance, np.inf).min(axis=1)
            too_near = self._spread * max(_FIRST_DISTANCE * (1 - progress / _CLOSING_IN), _LAST_DISTANCE)
            del members[int(to_better.argmin()) if to_better.min() <= too_near else -1]

    def _distances(self) -> Floats:
        """By pair of members, in units of time."""
        makespans, device, _, middle = map(np.array, zip(*self._members, strict=True))
        elsewhere = (device[:, None] != device).mean(axis=2)
        return np.asarray(np.abs(middle[:, None] - middle).mean(axis=2) + _OTHER_DEVICE * makespans[0] * elsewhere)

    def _drawn(self) -> tuple[Indices, Indices]:
        drawn = Placement.drawn(self._problem, self._random)
        return drawn.device, drawn.order

    def _relinked(self) -> tuple[Indices, Indices]:
        """Each task goes part of the way from its time in one member to that in another, which keeps all the orders
        that they agree on. Of several mixes of their devices, the one whose greatest load is least is taken."""
        random, cost = self._random, self._problem.cost
        one, other = (self._members[index] for index in random.choice(len(self._members), 2, replace=False))
        share = random.uniform(0.3, 0.7)
        mixes = np.where(random.random((_MIXES, len(cost))) < share, other.device, one.device)
        cells = mixes + cost.shape[1] * np.arange(_MIXES)[:, None]
        loads = np.bincount(cells.ravel(), cost[self._tasks, mixes].ravel(), _MIXES * cost.shape[1])
        middle = one.middle + share * (other.middle - one.middle)
        return mixes[loads.reshape(_MIXES, -1).max(axis=1).argmin()], ready_order(
            self._problem.graph.flow, -middle, False
        )
