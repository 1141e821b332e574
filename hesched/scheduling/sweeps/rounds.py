"""Cooling in rounds. A large problem has time for one. A small one has many, and they start in different places."""

import math
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from hesched.scheduling.analysis.scores import Standing, standing_of
from hesched.scheduling.model import Picker, Placement, Problem, ranks_of, ready_order
from hesched.scheduling.model.objectives import MAKESPAN
from hesched.scheduling.simulation.timing import cost_model
from hesched.scheduling.sweeps import moves
from hesched.scheduling.sweeps.branching import Branches, is_exhausted
from hesched.scheduling.sweeps.cut import Cut, Mirrored, link_kinds
from hesched.scheduling.sweeps.moves import Menu, sweep
from hesched.support.references import held

_MOST_DELAYS = 2**23
_DEFAULT_STEPS, _MOST_DEFAULT_STEPS_A_TASK = 400_000, 5000
_FEW_TASKS, _MOST_TASKS_TO_SOFTEN, _MOST_TASKS_TO_BRANCH = 30, 500, 12
_MOST_BRANCHES = 2**22
_LARGEST_EXPONENT = 300.0
"""With the number of paths, this keeps the sum of their weights within a float."""
_STAGES = 24


class _Recipe(NamedTuple):
    origin: str
    heat: float
    """The first temperature, as a share of a task's mean cost on its fastest device."""
    is_soft: bool
    minds_transfers: bool = False
    """Whether the heat is a share of the mean transfer, where that is longer."""


_RECIPES = (
    _Recipe("best", 0.12, True),
    _Recipe("one device", 0.15, False),
    _Recipe("last", 0.3, False, minds_transfers=True),
    _Recipe("best", 0.2, False),
    _Recipe("last", 0.3, True, minds_transfers=True),
)
P = dict(cold=0.01, s0=0.7, s1=0.15, hard=0.85, ws=0.5, wh=1.0, k=30, near=12, far=30, many=1.0, hot=1.0)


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
        self._cut = Cut.of(graph, start.device, ready_order(problem.graph.flow, ranks_of(start.order), False))
        self._cut.now["best"] = standing.makespan
        self._held, self._menu = held(self._cut), held(_menu(*problem.cost.shape))
        self._tree = held(Branches.of(problem, graph)) if self._tasks <= _MOST_TASKS_TO_BRANCH else None
        self._scale = float(problem.least_cost.mean()) or standing.makespan / self._tasks
        delay = graph.times.delay.max(axis=1, where=graph.times.delay < np.inf, initial=0.0)
        self._transfer = max(self._scale, float(delay.mean()) if len(delay) else 0.0)
        self._can_soften = self._tasks <= _MOST_TASKS_TO_SOFTEN
        self._recipes, self._taken, self._next_proof = cycle(_RECIPES), 0, 0
        self._sharpness, self._is_proven = 0.0, False
        self._begin_round(0.0)

    @property
    def default_steps(self) -> int:
        return min(_DEFAULT_STEPS, _MOST_DEFAULT_STEPS_A_TASK * self._tasks)

    @property
    def makespan(self) -> float:
        return float(self._cut.now["best"][0])

    @property
    def is_proven(self) -> bool:
        return self._is_proven

    def take(self, steps: int, progress: float) -> None:
        """Take so many more steps. ``progress`` is the share of the whole budget that was spent before them."""
        budget = self._taken / progress if progress else 0.0
        length = max(math.sqrt(budget) * self._tasks**2 / P["k"], 50.0 * self._tasks)
        while True:
            if self._taken - self._first_step >= length:
                self._begin_round(progress)
            part = max((self._taken - self._first_step) / length, (progress - self._began) / (1 - self._began))
            stage = min(steps, math.ceil(length / _STAGES))
            self._cool(stage, part, budget)
            steps, self._taken = steps - stage, self._taken + stage
            if not steps:
                break
        if self._tree and self._taken >= self._next_proof and not self._is_proven:
            self._is_proven = is_exhausted(self._held, self._tree, min(self._taken, _MOST_BRANCHES))
            self._next_proof = 4 * self._taken

    def best(self) -> Placement:
        """It is never worse than the start, as the simulator judges them."""
        order = self._cut.best_order
        found = Placement.on(self._problem, self._cut.best_device, order, ranks_of(order))
        best = found if standing_of(self._problem, found) < self._standing else self._start
        return replace(best, proven_bound=self.makespan) if self._is_proven else best

    def _begin_round(self, progress: float) -> None:
        self._recipe, self._began, self._first_step = next(self._recipes), progress, self._taken
        cut, cost = self._cut, self._problem.cost
        if self._recipe.origin == "best":
            cut.restart(cut.best_device, cut.best_order)
        elif self._recipe.origin == "one device" and len(able := np.flatnonzero(np.isfinite(cost).all(axis=0))):
            cut.restart(np.full(self._tasks, self._random.choice(able)), cut.best_order)

    def _cool(self, steps: int, part: float, budget: float) -> None:
        """``part`` is the share of the round that is over. Heat does harm where there are too few sweeps to mend it."""
        recipe, sweeps = self._recipe, budget / self._tasks
        hottest = P["hot"] * recipe.heat * (self._transfer if recipe.minds_transfers else self._scale)
        temperature = hottest ** (1 - part) * (P["cold"] * self._scale) ** part * min(1.0, math.sqrt(sweeps / 200))
        sharpness = 0.0
        if recipe.is_soft and self._can_soften and part < P["hard"]:
            stage = math.floor(part / P["hard"] * _STAGES) / _STAGES
            softness = self._scale * P["s0"] ** (1 - stage) * P["s1"] ** stage
            sharpness = min(1 / softness, _LARGEST_EXPONENT / self._standing.makespan)
        if sharpness != self._sharpness:
            self._sharpness = sharpness
            self._cut.soften(sharpness)
        price = (P["ws"] if sharpness else P["wh"]) * min(1.0, 5 * (1 - part)) / len(self._problem.devices)
        sweep(self._held, self._menu, steps, temperature, sharpness, price, int(self._random.random() * 2**31))


def _menu(tasks: int, devices: int) -> Menu:
    """Moves of many tasks take long to judge, and in a large graph few of them succeed."""
    near, far, many = max(P["near"], min(devices, 64)), P["far"], P["many"] * min(1.0, (_FEW_TASKS / tasks) ** 2)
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
