"""Cooling in rounds. A large problem has time for one. A small one has many, and they start in different places."""

import math
from dataclasses import replace
from enum import Enum, auto
from itertools import cycle
from typing import NamedTuple

import numpy as np

from hesched.scheduling.analysis.scores import Standing, standing_of
from hesched.scheduling.model import Picker, Placement, Problem, ranks_of, ready_order
from hesched.scheduling.model.objectives import MAKESPAN
from hesched.scheduling.simulation.timing import cost_model
from hesched.scheduling.sweeps import moves
from hesched.scheduling.sweeps.branching import Branches, is_exhausted
from hesched.scheduling.sweeps.cut import CutPlan, Mirrored, link_kinds
from hesched.scheduling.sweeps.moves import Menu, sweep
from hesched.support.references import held

MOST_TASKS_TO_BRANCH = 12
_LEAST_BRANCHES, _MOST_BRANCHES = 2**14, 2**22
_MOST_DELAYS = 2**23
_DEFAULT_STEPS, _MOST_DEFAULT_STEPS_A_TASK = 300_000, 5000
_ROUND_SCALE, _LEAST_SWEEPS, _AMPLE_SWEEPS = 0.02, 25, 200
_STAGES, _LEAST_STEPS = 24, 100
"""A round has about so many stages, each long enough to be worth a call."""
_COLDEST, _SOFTEST, _SHARPEST = 0.004, 0.7, 0.1
"""As shares of a task's mean least cost. A path longer by one of the last two weighs e times as much."""
_SOFT_SHARE, _MOST_TASKS_TO_SOFTEN, _LARGEST_EXPONENT = 0.85, 500, 300.0
"""The last two keep the sum of all paths' weights within a float."""
_MOST_BOOST = 1000.0
_FEW_TASKS, _NEAR, _FAR = 30, 12, 30


class _Origin(Enum):
    BEST = auto()
    LAST = auto()
    DRAWN = auto()
    ONE_DEVICE = auto()


class _Recipe(NamedTuple):
    origin: _Origin
    heat: float
    """The first temperature, as a share of a task's mean cost on its fastest device."""
    is_soft: bool = False
    boost: float = 0.0
    """Where transfers take longer than tasks, the heat grows with this power of their ratio."""


_RECIPES = (
    _Recipe(_Origin.BEST, 0.09, is_soft=True, boost=0.5),
    _Recipe(_Origin.LAST, 0.15, boost=1.0),
    _Recipe(_Origin.ONE_DEVICE, 0.08),
    _Recipe(_Origin.DRAWN, 0.08, is_soft=True),
    _Recipe(_Origin.BEST, 0.08, boost=1.0),
    _Recipe(_Origin.DRAWN, 0.06),
)


def can_sweep(problem: Problem) -> bool:
    """Whether the makespan is the objective and is a longest path, and a table of the edges' delays is small enough."""
    return bool(
        problem.objective.name == MAKESPAN
        and cost_model(problem).is_classic
        and problem.machine.executor.picker is Picker.PLAN_ORDER
        and not (problem.is_constrained or problem.graph.items.is_output.any())
        and len(link_kinds(problem)[1][0]) * len(problem.graph.items.read_item) <= _MOST_DELAYS
    )


class Rounds:
    """The search of a problem that it ``can_sweep``. It goes on a few steps at a time, and shares nothing."""

    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None:
        self._problem, self._start, self._standing = problem, start, standing
        self._random, self._tasks, graph = np.random.default_rng(seed), len(problem.tasks), Mirrored.of(problem)
        self._cut = CutPlan.of(graph, start.device, ready_order(problem.graph.flow, ranks_of(start.order), False))
        self._cut.now["best"] = standing.makespan
        self._held, self._menu = held(self._cut), held(_menu(*problem.cost.shape))
        self._tree = held(Branches.of(problem, graph)) if self._tasks <= MOST_TASKS_TO_BRANCH else None
        self._scale = float(problem.least_cost.mean()) or standing.makespan / self._tasks
        delay = graph.times.delay.max(axis=1, where=graph.times.delay < np.inf, initial=0.0)
        self._transfer_ratio = float(np.clip(delay.mean() / self._scale, 1, _MOST_BOOST)) if len(delay) else 1.0
        self._recipes, self._taken, self._next_proof = cycle(_RECIPES), 0, 0
        self._sharpness, self._is_proven = 0.0, False
        self._begin_round(0.0)

    @property
    def default_steps(self) -> int:
        return min(_DEFAULT_STEPS, _MOST_DEFAULT_STEPS_A_TASK * self._tasks)

    def take(self, steps: int, progress: float) -> None:
        """Take so many more steps. ``progress`` is the share of the whole budget that was spent before them."""
        budget = self._taken / progress if progress else 0.0
        length = self._tasks * max(_ROUND_SCALE * math.sqrt(budget) * self._tasks, _LEAST_SWEEPS)
        while True:
            if self._taken - self._first_step >= length:
                self._begin_round(progress)
            part = max((self._taken - self._first_step) / length, (progress - self._began) / (1 - self._began))
            stage = min(steps, max(_LEAST_STEPS, math.ceil(length / _STAGES)))
            self._cool(stage, part, budget)
            steps, self._taken = steps - stage, self._taken + stage
            if not steps:
                break
        if self._tree and self._taken >= self._next_proof and not self._is_proven:
            self._prove(self._tree)

    def best(self) -> Placement:
        """It is never worse than the start, as the simulator judges them."""
        order = self._cut.best_order
        found = Placement.on(self._problem, self._cut.best_device, order, ranks_of(order))
        best = found if standing_of(self._problem, found) < self._standing else self._start
        return replace(best, proven_bound=float(self._cut.now["best"][0])) if self._is_proven else best

    def _prove(self, tree: Branches) -> None:
        """Each try starts afresh, from a better plan and with more branches. Before the first step it only compiles."""
        branches = min(_LEAST_BRANCHES + 2 * self._taken, _MOST_BRANCHES) if self._taken else 0
        self._is_proven, self._next_proof = is_exhausted(self._held, tree, branches), self._taken + branches

    def _begin_round(self, progress: float) -> None:
        self._recipe, self._began, self._first_step = next(self._recipes), progress, self._taken
        cut, origin = self._cut, self._recipe.origin
        if origin is _Origin.BEST:
            cut.restart(cut.best_device, cut.best_order)
        elif origin is _Origin.DRAWN:
            cut.restart(Placement.drawn(self._problem, self._random).device, cut.best_order)
        elif origin is _Origin.ONE_DEVICE and len(able := np.flatnonzero(np.isfinite(self._problem.cost).all(axis=0))):
            cut.restart(np.full(self._tasks, self._random.choice(able)), cut.best_order)

    def _cool(self, steps: int, part: float, budget: float) -> None:
        """``part`` is the share of the round that is over. Heat does harm where there are too few sweeps to mend it."""
        recipe, damping = self._recipe, min(1.0, math.sqrt(budget / self._tasks / _AMPLE_SWEEPS))
        hottest = recipe.heat * self._scale * self._transfer_ratio**recipe.boost
        temperature, sharpness = damping * hottest ** (1 - part) * (_COLDEST * self._scale) ** part, 0.0
        if recipe.is_soft and self._tasks <= _MOST_TASKS_TO_SOFTEN and part < _SOFT_SHARE:
            stage = math.floor(part / _SOFT_SHARE * _STAGES) / _STAGES
            softness = self._scale * _SOFTEST ** (1 - stage) * _SHARPEST**stage
            sharpness = min(1 / softness, _LARGEST_EXPONENT / self._standing.makespan)
        if sharpness != self._sharpness:
            self._sharpness = sharpness
            self._cut.soften(sharpness)
        # Work counts as if it were spread over the devices. A soft sweep sees some of it by itself.
        price = (0.5 if sharpness else 1.0) * min(1.0, 5 * (1 - part)) / len(self._problem.devices)
        sweep(self._held, self._menu, steps, temperature, sharpness, price, int(self._random.random() * 2**31))


def _menu(tasks: int, devices: int) -> Menu:
    """Moves of many tasks take long to judge, and in a large graph few of them succeed."""
    near, far, many = max(_NEAR, min(devices, 2 * _FAR)), _FAR, min(1.0, (_FEW_TASKS / tasks) ** 2)
    rows = [
        (moves.MOVE, 0, 20),
        *((kind, near, 20) for kind in (moves.PUSH, moves.PULL, moves.TRADE, moves.TRADE_PLACES)),
        *((kind, far, 4 * many) for kind in (moves.PUSH, moves.TRADE_PLACES, moves.MERGE, moves.PUSH_CLUSTER)),
        *((kind, far, 10 * many) for kind in (moves.EXCHANGE, moves.MOVE_CLUSTER, moves.TRADE_CLUSTERS)),
        (moves.MOVE_CLUSTER, near, 5),
    ]
    kind, reach, count = np.ceil(rows).astype(np.int64).T
    late, is_late, is_member = np.zeros((3, tasks), np.int64)
    return Menu(np.repeat(kind, count), np.repeat(np.minimum(reach, tasks), count), late, is_late, is_member)
