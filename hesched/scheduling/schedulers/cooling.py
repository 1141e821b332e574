"""The engines of ``search`` for any cost model and objective: walks whose temperature falls as the budget is spent.

The module ``annealing`` has the moves, and ``partition.balancing`` has those for the period.
"""

from contextlib import suppress

import numpy as np

from hesched.scheduling.analysis.scores import Standing, standing_of
from hesched.scheduling.listing.fitting import fitted
from hesched.scheduling.model import Indices, Picker, Placement, Problem, ranks_of, ready_order
from hesched.scheduling.model.backends import usual_backends
from hesched.scheduling.model.objectives import ENERGY, TARDINESS
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.partition.balancing import Balance, rebalance
from hesched.scheduling.partition.loads import load_model
from hesched.scheduling.partition.placing import best_placement
from hesched.scheduling.schedulers.annealing import Walk, Weights, anneal
from hesched.scheduling.simulation.timing import cost_model

_DEFAULT_TASK_VISITS = 40_000_000
"""A step visits about every task, so the default number of steps takes much the same time at any size."""
_SIMULATOR_PENALTY = 10
"""Beyond the papers' model each step runs the whole simulator, which takes about this many times as long."""
_FEW_TASKS = 50
_HOTTEST, _COLDEST = 0.2, 0.01
"""As shares of a task's mean cost on its fastest device."""
_DEFAULT_PERIOD_STEPS = 500_000
_ROUNDS = (0.03, 0.003, 0.1, 0.01, 0.001, 0.03, 0.01, 0.003)
"""The period's search cools from each of these shares of the period in turn. No one of them suits every graph."""
_COOLEST_SHARE, _TIDYING = 1e-4, 0.05


def weights_of(problem: Problem) -> tuple[Weights, float]:
    """With what a score of 1 stands for."""
    unused, objective = np.zeros(0), problem.objective
    if objective.name == TARDINESS:
        return Weights(0.0, unused, np.append(problem.deadlines, problem.overall_deadline), np.inf), 1.0
    if objective.name == ENERGY:
        busy, idle = problem.machine.watts
        unit = float(np.maximum(busy, idle).mean())
        return Weights(float(idle.sum()) / unit, (busy - idle) / unit, unused, objective.limit), unit
    return Weights(1.0, unused, unused, np.inf), 1.0


class TimelineCooling:
    """Over devices and order, for the objectives that follow from one run's times."""

    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None:
        self._problem, self._start, self._standing, self._seeds = problem, start, standing, np.random.default_rng(seed)
        self._model, self._tasks = cost_model(problem), len(problem.tasks)
        self._scale = problem.least_cost.mean() or standing.makespan / self._tasks
        self._needs_guidance, (weights, unit) = problem.objective.name != ENERGY, weights_of(problem)
        # With few tasks each move counts for more, and there is time to cool from further up.
        self._hottest = _HOTTEST * max(1.0, _FEW_TASKS / self._tasks)
        order, executor = ready_order(problem.graph.flow, ranks_of(start.order), False), problem.machine.executor
        self.walk = Walk(
            start.device.copy(),
            order,
            start.device.copy(),
            order.copy(),
            np.array([standing.value / unit]),
            weights,
            usual_backends(problem),
            problem.costs.layouts,
            problem.pools,
            problem.bundle,
            problem.is_constrained,
            in_one_pass=self._model.is_classic
            and not (problem.is_constrained and problem.pools.counts_items)
            and executor.picker is Picker.PLAN_ORDER
            and not problem.graph.items.is_output.any(),
            first_ready=executor.picker is Picker.FIRST_READY,
        )

    def best(self) -> Placement:
        problem, walk = self._problem, self.walk
        with suppress(NoRoomError):
            found = fitted(problem, Placement.on(problem, walk.best_device, walk.best_order, ranks_of(walk.best_order)))
            return found if standing_of(problem, found) < self._standing else self._start
        return self._start

    @property
    def default_steps(self) -> int:
        return _DEFAULT_TASK_VISITS // (1 if self.walk.in_one_pass else _SIMULATOR_PENALTY) // self._tasks

    def take(self, steps: int, progress: float) -> None:
        temperature = self._scale * self._hottest * (_COLDEST / self._hottest) ** progress
        guidance = min(1.0, 5 * (1 - progress)) * self._needs_guidance
        anneal(self._model, self.walk, steps, temperature, guidance, int(self._seeds.integers(2**31)))


class PeriodCooling:
    """Over devices alone. Its loads may be estimates, so the best of each round is judged by the simulator."""

    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None:
        self._problem, self._start, self._seeds = problem, start, np.random.default_rng(seed)
        self._model, self._balance = load_model(problem), Balance.of(problem, start.device)
        self._round, self._found = 0, list[Indices]()

    def best(self) -> Placement:
        return best_placement(self._problem, [*self._found, self._balance.best_device], self._start) or self._start

    @property
    def default_steps(self) -> int:
        return _DEFAULT_PERIOD_STEPS

    def take(self, steps: int, progress: float) -> None:
        balance, (number, part) = self._balance, divmod(progress / (1 - _TIDYING) * len(_ROUNDS), 1)
        if int(number) > self._round:
            self._round, balance.device[:] = int(number), balance.best_device
            self._found.append(balance.best_device.copy())
        heat = _ROUNDS[self._round] ** (1 - part) * _COOLEST_SHARE**part if self._round < len(_ROUNDS) else 0.0
        heat *= min(1.0, _FEW_TASKS * len(self._problem.devices) / len(balance.bundles))  # Small tasks need less.
        rebalance(self._model, balance, steps, heat, int(self._seeds.integers(2**31)))
