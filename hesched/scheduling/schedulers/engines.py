"""Which engine ``search`` takes for a problem, and how one or several of them spend a budget."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import Protocol

import numpy as np

from hesched.scheduling import tabu
from hesched.scheduling.analysis.scores import Standing, lower_bound, standing_of
from hesched.scheduling.model import Placement, Problem
from hesched.scheduling.model.objectives import MAKESPAN, THROUGHPUT
from hesched.scheduling.schedulers.cooling import PeriodCooling, TimelineCooling
from hesched.scheduling.sweeps import MOST_TASKS_TO_BRANCH, Rounds, can_sweep
from hesched.scheduling.ties import are_at_most

_SLIGHT_TRANSFERS, _MOST_TASKS_FOR_TABU = 0.02, 100
_TABU_PACE = 15
"""Tabu search takes so many steps for each sweep over the tasks, which gives it about two thirds of the time."""
_MOST_DEFAULT_STEPS_A_TASK = 30_000
_STAGES = 200
_STAGE_S, _LEAST_STAGES = 0.002, 100
"""Under a budget of time, the clock is read about this often, and at least so many times."""
_FIRST_LOOK = 1 / 64
"""The share of the budget after which a plan is first held against the bound. It doubles each time."""


class Engine(Protocol):
    """A search that goes on a few steps at a time. Its steps run without the GIL, and it shares nothing with others."""

    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None: ...

    @property
    def default_steps(self) -> int: ...

    def take(self, steps: int, progress: float) -> None:
        """``progress`` is the share of the whole budget that was spent before these steps."""

    def best(self) -> Placement:
        """It is never worse than the start."""


Stages = Iterator[tuple[int, float]]
"""The arguments of one ``take`` after another."""


class _Tandem:
    """Sweeps and tabu search, in turns. Each finds plans that the other misses."""

    def __init__(self, problem: Problem, start: Placement, standing: Standing, seed: int) -> None:
        self._rounds = Rounds(problem, start, standing, seed)
        self._population = tabu.Population(problem, start, standing, seed)
        self._problem, self._pace, self._owed = problem, min(1.0, _TABU_PACE / len(problem.tasks)), 0.0

    @property
    def default_steps(self) -> int:
        return self._rounds.default_steps // 3

    def take(self, steps: int, progress: float) -> None:
        tabu_steps, self._owed = divmod(self._owed + steps * self._pace, 1)
        self._rounds.take(steps, progress)
        self._population.take(int(tabu_steps), progress)

    def best(self) -> Placement:
        return min(self._rounds.best(), self._population.best(), key=partial(standing_of, self._problem))


def engine_for(problem: Problem) -> type[Engine]:
    """A step of tabu search weighs every place for the critical tasks, which in a large graph is seldom worth it."""
    if problem.objective.name == THROUGHPUT:
        return PeriodCooling
    tasks, suits_tabu = len(problem.tasks), tabu.suits(problem)
    with np.errstate(invalid="ignore"):  # Transfers whose mean overflows have no share, and are not slight.
        has_slight_transfers = suits_tabu and tabu.transfer_share(problem) <= _SLIGHT_TRANSFERS
    if has_slight_transfers and tasks > MOST_TASKS_TO_BRANCH and _is_job_shop(problem):
        return tabu.Population
    if not can_sweep(problem):
        return TimelineCooling
    is_small = suits_tabu and tasks <= _MOST_TASKS_FOR_TABU
    return _Tandem if tasks > MOST_TASKS_TO_BRANCH and (is_small or has_slight_transfers) else Rounds


def _is_job_shop(problem: Problem) -> bool:
    """Whether its edges form chains."""
    _, producer, consumer = problem.graph.items.dependencies()
    return 0 < len(producer) == len(np.unique(producer)) == len(np.unique(consumer))


def default_steps(problem: Problem, engine: Engine) -> int:
    return min(engine.default_steps, _MOST_DEFAULT_STEPS_A_TASK * len(problem.tasks))


def stages_of(steps: int) -> Stages:
    ends = np.linspace(0, steps, _STAGES + 1).astype(np.int64)
    return ((stage_steps, stage / _STAGES) for stage, stage_steps in enumerate(np.diff(ends).tolist()))


def stages_until(deadline: float) -> Stages:
    """What a step costs depends on the edges and devices too, so the stages start at one step and grow."""
    began, steps = time.perf_counter(), 1
    while (now := time.perf_counter()) < deadline:
        yield steps, (now - began) / (deadline - began)
        if time.perf_counter() - now < min(_STAGE_S, (deadline - began) / _LEAST_STAGES):
            steps *= 2


def is_unbeatable(problem: Problem, placement: Placement) -> bool:
    """Under another objective, a plan at the bound may yet be bettered in what breaks ties."""
    if problem.objective.name != MAKESPAN:
        return False
    bound = max(lower_bound(problem), placement.proven_bound or 0.0)
    return bool(are_at_most(np.array(standing_of(problem, placement).value), bound))


def best_of(problem: Problem, engines: Sequence[Engine], stages: Callable[[], Stages], is_race: bool) -> Placement:
    """Each engine has a thread and the whole budget, and the first among equals wins.

    In a race, one whose plan cannot be beaten stops the others. Otherwise no result depends on their timing.
    """
    is_over = Event()

    def drive(engine: Engine) -> Placement:
        next_look = _FIRST_LOOK
        for steps, progress in stages():
            if is_over.is_set():
                break
            engine.take(steps, progress)
            if progress >= next_look and problem.objective.name == MAKESPAN:
                next_look = 2 * progress
                if is_unbeatable(problem, engine.best()):
                    if is_race:
                        is_over.set()
                    break
        return engine.best()

    if len(engines) == 1:
        return drive(engines[0])
    with ThreadPoolExecutor(len(engines)) as threads:
        try:  # A new thread would not inherit how the caller treats a sum that overflows.
            found = list(threads.map(np.errstate(over="ignore")(drive), engines))
        finally:
            is_over.set()
    return min(found, key=lambda placement: standing_of(problem, placement))
