"""An anytime local search, started from the best heuristic.

The module ``annealing`` has the moves, and ``partition.balancing`` has those for the period.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain, product

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from hesched.scheduling.analysis.scores import Standing, standing_of
from hesched.scheduling.budget import check_time, until
from hesched.scheduling.listing.choices import FINISH, Choice, place_by_rank
from hesched.scheduling.listing.fitting import any_fit, fitted
from hesched.scheduling.listing.ranks import upward
from hesched.scheduling.model import Indices, Picker, Placement, Problem, ranks_of, ready_order
from hesched.scheduling.model.backends import usual_backends
from hesched.scheduling.model.objectives import ENERGY, MAKESPAN, TARDINESS, THROUGHPUT, DeadlineError
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.partition.balancing import Balance, rebalance
from hesched.scheduling.partition.loads import load_model
from hesched.scheduling.partition.placing import best_placement
from hesched.scheduling.scheduler import Scheduler, built_in, register
from hesched.scheduling.schedulers.annealing import Walk, Weights, anneal
from hesched.scheduling.simulation.timing import cost_model
from hesched.scheduling.tabu import Population, suits, transfer_share
from hesched.support.errors import require

QUICK_STARTS = ("heft", "fastest", "peft", "cpop", "met")
SLOWER_STARTS = (
    *("he", "dls", "etf", "bil", "hbmct", "fcp", "flb", "lookahead", "wba"),
    *("minmin", "maxmin", "sufferage", "mct", "olb", "priority", "roundrobin", "random"),
)
_STARTS_FOR = {TARDINESS: ("edf", "least-slack"), THROUGHPUT: ("pipeline",)}
_SLOWEST_STARTS = ("hbmct", "lookahead")
"""They are run last, so that they cannot use up a budget in which all the others would have finished."""
_MOST_TASKS_FOR_SLOWER_STARTS = 1000
_SHARES_FOR_THE_PERIOD = 0.5, 0.2
"""Of the time: by when ``pipeline`` must be done, and the heuristics that aim at the makespan. The moves gain more."""
_PRICES, _LIVE_SHARES = (0.0, 1 / 16, 1 / 8, 1 / 4, 1 / 2), (1.0, 0.7, 0.4, 0.2)
_ENERGY_PRICES = (0.25, 1, 2, 4, 8, 16, 64, 1e6)

_DEFAULT_TASK_VISITS = 40_000_000
"""A step visits about every task, so the default number of steps takes much the same time at any size."""
_MOST_DEFAULT_STEPS_A_TASK = 30_000
_SIMULATOR_PENALTY = 10
"""Beyond the papers' model each step runs the whole simulator, which takes about this many times as long."""
_STAGES = 200
_STAGE_S = 0.002
"""Under a budget of time, the clock is read about this often."""
_FEW_TASKS = 50
_SLIGHT_TRANSFERS = 0.02
_HOTTEST, _COLDEST = 0.2, 0.01
"""As shares of a task's mean cost on its fastest device."""
_DEFAULT_PERIOD_STEPS = 500_000
_ROUNDS = (0.03, 0.003, 0.1, 0.01, 0.001, 0.03, 0.01, 0.003)
"""The period's search cools from each of these shares of the period in turn. No one of them suits every graph."""
_COOLEST_SHARE, _TIDYING = 1e-4, 0.05


@register("search")
class Search(Scheduler):
    """Annealing for any objective, never worse than the best heuristic: search:seconds=1.

    The budget is a number of ``steps``, which gives the same plan every time, or else ``seconds``. Those include the
    heuristics, of which only the ones that finish count, and leave out compilation.
    """

    def __init__(
        self, steps: NonNegativeInt | None = None, seconds: PositiveFloat | None = None, seed: NonNegativeInt = 0
    ) -> None:
        require(steps is None or seconds is None, "give steps or seconds, not both")
        require(seconds is None or seconds < np.inf, "seconds must be finite")
        self.steps, self.seconds, self.seed = steps, seconds, seed

    def place(self, problem: Problem) -> Placement:
        deadline = math.inf
        if self.seconds:
            compile_search(problem.objective.name)
            if _is_for_tabu(problem):
                Search(steps=1).place(Problem.from_arrays([[1, 2]]))
            deadline = time.perf_counter() + self.seconds
        start = best_heuristic(problem, deadline)
        if 0 < standing_of(problem, start).excess < np.inf:
            hurried = problem.aiming_at(MAKESPAN)
            start = self._improved(hurried, start, (time.perf_counter() + deadline) / 2)
            require_in_time(problem, start)
        return self._improved(problem, start, deadline)

    def _improved(self, problem: Problem, start: Placement, deadline: float) -> Placement:
        standing = standing_of(problem, start)
        if not problem.tasks or standing.value in (0, np.inf):
            return start
        kind: type[_Cooling] = _PeriodCooling if problem.objective.name == THROUGHPUT else _TimelineCooling
        if _is_for_tabu(problem):
            kind = _TabuSearch
        cooling = kind(problem, start, standing, self.seed)
        if self.seconds:
            cooling.until(deadline)
        else:
            cooling.for_steps(self.steps)
        return cooling.best()


def require_in_time(problem: Problem, best: Placement) -> None:
    standing = standing_of(problem, best)
    if 0 < standing.excess < np.inf:
        raise DeadlineError(
            f"it found no plan that meets the deadline of {problem.objective.limit:g}; "
            f"its shortest takes {standing.makespan:g}"
        )


def _weights(problem: Problem) -> tuple[Weights, float]:
    """With what a score of 1 stands for."""
    unused, objective = np.zeros(0), problem.objective
    if objective.name == TARDINESS:
        return Weights(0.0, unused, np.append(problem.deadlines, problem.overall_deadline), np.inf), 1.0
    if objective.name == ENERGY:
        busy, idle = problem.machine.watts
        unit = float(np.maximum(busy, idle).mean())
        return Weights(float(idle.sum()) / unit, (busy - idle) / unit, unused, objective.limit), unit
    return Weights(1.0, unused, unused, np.inf), 1.0


class _Cooling(ABC):
    """A walk whose temperature falls as its progress goes from 0 to 1."""

    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None:
        self._problem, self._start, self._standing, self._seeds = problem, start, standing, np.random.default_rng(seed)

    def for_steps(self, steps: int | None) -> None:
        if steps is None:
            steps = min(self._default_steps(), _MOST_DEFAULT_STEPS_A_TASK * len(self._problem.tasks))
        ends = np.linspace(0, steps, _STAGES + 1).astype(np.int64)
        for stage, stage_steps in enumerate(np.diff(ends).tolist()):
            self._take(stage_steps, stage / _STAGES)

    def until(self, deadline: float) -> None:
        """What a step costs depends on the edges and devices too, so the stages start at one step and grow."""
        began, steps = time.perf_counter(), 1
        while (now := time.perf_counter()) < deadline:
            self._take(steps, (now - began) / (deadline - began))
            if time.perf_counter() - now < _STAGE_S:
                steps *= 2

    @abstractmethod
    def best(self) -> Placement:
        """It is never worse than the start."""

    @abstractmethod
    def _default_steps(self) -> int: ...

    @abstractmethod
    def _take(self, steps: int, progress: float) -> None: ...


class _TimelineCooling(_Cooling):
    """Over devices and order, for the objectives that follow from one run's times."""

    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None:
        super().__init__(problem, start, standing, seed)
        self._model, self._tasks = cost_model(problem), len(problem.tasks)
        self._scale = problem.least_cost.mean() or standing.makespan / self._tasks
        self._needs_guidance, (weights, unit) = problem.objective.name != ENERGY, _weights(problem)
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

    def _default_steps(self) -> int:
        return _DEFAULT_TASK_VISITS // (1 if self.walk.in_one_pass else _SIMULATOR_PENALTY) // self._tasks

    def _take(self, steps: int, progress: float) -> None:
        temperature = self._scale * self._hottest * (_COLDEST / self._hottest) ** progress
        guidance = min(1.0, 5 * (1 - progress)) * self._needs_guidance
        anneal(self._model, self.walk, steps, temperature, guidance, int(self._seeds.integers(2**31)))


class _PeriodCooling(_Cooling):
    """Over devices alone. Its loads may be estimates, so the best of each round is judged by the simulator."""

    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None:
        super().__init__(problem, start, standing, seed)
        self._model, self._balance = load_model(problem), Balance.of(problem, start.device)
        self._round, self._found = 0, list[Indices]()

    def best(self) -> Placement:
        return best_placement(self._problem, [*self._found, self._balance.best_device], self._start) or self._start

    def _default_steps(self) -> int:
        return _DEFAULT_PERIOD_STEPS

    def _take(self, steps: int, progress: float) -> None:
        balance, (number, part) = self._balance, divmod(progress / (1 - _TIDYING) * len(_ROUNDS), 1)
        if int(number) > self._round:
            self._round, balance.device[:] = int(number), balance.best_device
            self._found.append(balance.best_device.copy())
        heat = _ROUNDS[self._round] ** (1 - part) * _COOLEST_SHARE**part if self._round < len(_ROUNDS) else 0.0
        heat *= min(1.0, _FEW_TASKS * len(self._problem.devices) / len(balance.bundles))  # Small tasks need less.
        rebalance(self._model, balance, steps, heat, int(self._seeds.integers(2**31)))


class _TabuSearch(_Cooling):
    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None:
        self._population = Population(problem, start, standing, seed)

    def best(self) -> Placement:
        return self._population.best()

    def _default_steps(self) -> int:
        return self._population.default_steps

    def _take(self, steps: int, progress: float) -> None:
        self._population.take(steps, progress)


def _is_for_tabu(problem: Problem) -> bool:
    return suits(problem) and transfer_share(problem) <= _SLIGHT_TRANSFERS


def best_heuristic(problem: Problem, deadline: float = math.inf) -> Placement:
    """The best plan of the heuristics that finish by the deadline. The first of them is always waited for.

    If they all run out of room, it is any plan that fits.
    """
    slower = SLOWER_STARTS if len(problem.tasks) <= _MOST_TASKS_FOR_SLOWER_STARTS else ()
    own, own_deadline = _STARTS_FOR.get(problem.objective.name, ()), deadline
    if problem.objective.name == THROUGHPUT:
        began = time.perf_counter()
        own_deadline, deadline = (began + share * (deadline - began) for share in _SHARES_FOR_THE_PERIOD)
    names = *QUICK_STARTS, *own, *slower
    finished: list[tuple[Standing, int, Placement]] = []
    failures = []

    def run(precedence: int, place: Callable[[Problem], Placement]) -> None:
        try:
            placement = fitted(problem, place(problem))
        except NoRoomError as error:
            failures.append(error)
        else:
            finished.append((standing_of(problem, placement), precedence, placement))

    run(0, built_in(names[0])().place)
    with until(own_deadline):
        for name in own:
            check_time()
            run(names.index(name), built_in(name)().place)
    with until(deadline):
        for precedence, choice in enumerate(chain(_thrifty_choices(problem), _frugal_choices(problem)), len(names)):
            run(precedence, partial(place_by_rank, rank=upward(problem), choice=choice, insertion=True))
        for name in sorted([*QUICK_STARTS[1:], *slower], key=lambda name: name in _SLOWEST_STARTS):
            check_time()
            run(names.index(name), built_in(name)().place)
    if finished and (min(finished)[0].makespan < math.inf or not problem.is_constrained):
        return min(finished)[-1]
    if fit := any_fit(problem):
        return fit
    if finished:  # It needs a missing link, which the simulator will name.
        return min(finished)[-1]
    raise NoRoomError(f"it found no placement that fits. Under {names[0]}, {failures[0]}")


def _thrifty_choices(problem: Problem) -> Iterator[Choice]:
    """A heuristic gives a small memory to whichever tasks come first, and no single move wins it back.

    These make HEFT pay a price for each resident byte, and shun a device where the task's own tensors take up much of
    it. The prices are shares of all that the fast devices could save, for a whole capacity.
    """
    if not problem.constraints.capacity or not problem.is_constrained:
        return
    pools, cost = problem.pools, problem.cost
    capacity = np.maximum(pools.capacity[pools.of_device], np.finfo(float).eps)
    saving = (cost.max(axis=1, where=cost < np.inf, initial=0.0) - problem.least_cost).sum()
    for price, share in product(_PRICES, _LIVE_SHARES if pools.counts_items else [1.0]):
        is_crowded = pools.working_sets(problem.graph)[:, None] > share * capacity
        yield Choice(FINISH, np.where(is_crowded, np.inf, price * saving * pools.resident[:, None] / capacity))


def _frugal_choices(problem: Problem) -> Iterator[Choice]:
    """These make HEFT pay for each joule, from a little up to all that matters."""
    if problem.objective.name == ENERGY and problem.machine.watts.any():
        can_run, busy = np.isfinite(problem.cost), _weights(problem)[0].busy
        energy = np.where(can_run, np.where(can_run, problem.cost, 0.0) * (busy - min(busy.min(), 0)), np.inf)
        yield from (Choice(FINISH, price * energy) for price in _ENERGY_PRICES)


@cache
def compile_search(objective: str = MAKESPAN) -> None:
    """A time budget leaves out compilation, so this comes before its clock starts."""
    problem = Problem.from_arrays([[1, 2], [2, 1], [1, 1]], [(0, 1, 1)])
    Search(steps=1).place(problem.aiming_at(THROUGHPUT) if objective == THROUGHPUT else problem)
