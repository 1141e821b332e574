"""An anytime local search, started from the best heuristic. The module ``engines`` says how it goes on from there."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain, product

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from hesched.scheduling.analysis.scores import Standing, standing_of
from hesched.scheduling.budget import check_time, until
from hesched.scheduling.listing.choices import FINISH, Choice, place_by_rank
from hesched.scheduling.listing.fitting import any_fit, fitted
from hesched.scheduling.listing.ranks import upward
from hesched.scheduling.model import Placement, Problem
from hesched.scheduling.model.objectives import ENERGY, MAKESPAN, TARDINESS, THROUGHPUT, DeadlineError
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.scheduler import Scheduler, built_in, register
from hesched.scheduling.schedulers import engines
from hesched.scheduling.schedulers.cooling import PeriodCooling, TimelineCooling, weights_of
from hesched.scheduling.schedulers.hld import HLD, improved_by_duplication
from hesched.support.compilation import Compilation, announcing_compilation, timing_compilation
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
_SHARE_FOR_SLOWER_STARTS = 0.15
"""Of the time, in the papers' model. Moves are so cheap there that they gain more than further heuristics would."""
_PRICES, _LIVE_SHARES = (0.0, 1 / 16, 1 / 8, 1 / 4, 1 / 2), (1.0, 0.7, 0.4, 0.2)
_ENERGY_PRICES = (0.25, 1, 2, 4, 8, 16, 64, 1e6)

_MOST_WORKERS = 1024


@register("search")
class Search(Scheduler):
    """Annealing or tabu search for any objective, never worse than the best heuristic: search:seconds=1.

    The budget is a number of ``steps``, which gives the same plan every time, or else ``seconds``. Those include the
    heuristics, of which only the ones that finish count, and leave out compilation. Each of the ``workers`` is a thread
    with a search and a budget of its own.
    """

    def __init__(
        self,
        steps: NonNegativeInt | None = None,
        seconds: PositiveFloat | None = None,
        seed: NonNegativeInt = 0,
        workers: PositiveInt = 1,
        duplicate: bool = False,
    ) -> None:
        require(steps is None or seconds is None, "give steps or seconds, not both")
        require(seconds is None or seconds < np.inf, "seconds must be finite")
        require(1 <= workers <= _MOST_WORKERS, f"workers must be from 1 to {_MOST_WORKERS}, not {workers}")
        self.steps, self.seconds, self.seed, self.workers, self.duplicate = steps, seconds, seed, workers, duplicate

    def place(self, problem: Problem) -> Placement:
        with announcing_compilation("search"), timing_compilation() as compilation:
            if self.seconds:
                compile_heuristics(problem.objective.name)
            best = self._placed(problem, compilation)
            if not self.duplicate:
                return best
            found = improved_by_duplication(problem, best), HLD().place(problem)
            return min(found, key=partial(standing_of, problem))

    def _placed(self, problem: Problem, compilation: Compilation) -> Placement:
        began, seconds = time.perf_counter(), self.seconds or math.inf
        end = began + seconds - compilation.seconds  # The deadline is this, and all the compiling so far.
        share = 1.0 if engines.engine_for(problem) in (TimelineCooling, PeriodCooling) else _SHARE_FOR_SLOWER_STARTS
        start = best_heuristic(problem, began + seconds, began + share * seconds)
        if 0 < standing_of(problem, start).excess < np.inf:
            halfway = (time.perf_counter() - compilation.seconds + end) / 2
            start = self._improved(problem.aiming_at(MAKESPAN), start, halfway, compilation)
            require_in_time(problem, start)
        return self._improved(problem, start, end, compilation)

    def _improved(self, problem: Problem, start: Placement, end: float, compilation: Compilation) -> Placement:
        standing = standing_of(problem, start)
        if not problem.tasks or standing.value in (0, np.inf) or engines.is_unbeatable(problem, start):
            return start
        kind = engines.engine_for(problem)
        seeds = self.seed, *np.random.SeedSequence(self.seed).generate_state(self.workers - 1).tolist()
        workers = [kind(problem, start, standing, seed) for seed in seeds]
        if self.seconds:
            workers[0].take(0, 0.0)  # It compiles.
            stages = partial(engines.stages_until, end + compilation.seconds)
        else:
            steps = engines.default_steps(problem, workers[0]) if self.steps is None else self.steps
            stages = partial(engines.stages_of, steps)
        return engines.best_of(problem, workers, stages, is_race=bool(self.seconds))


def require_in_time(problem: Problem, best: Placement) -> None:
    standing = standing_of(problem, best)
    if 0 < standing.excess < np.inf:
        raise DeadlineError(
            f"it found no plan that meets the deadline of {problem.objective.limit:g}; "
            f"its shortest takes {standing.makespan:g}"
        )


def best_heuristic(problem: Problem, deadline: float = math.inf, slower_deadline: float = math.inf) -> Placement:
    """The best plan of the heuristics that finish by the deadline. The first of them is always waited for.

    The slower ones may have a sooner deadline. If they all run out of room, it is any plan that fits.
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

    def run_named(some: Iterable[str]) -> None:
        for name in some:
            check_time()
            run(names.index(name), built_in(name)().place)

    with timing_compilation() as compilation:  # The problem may have terms that nothing has needed so far.
        run(0, built_in(names[0])().place)
    with until(own_deadline + compilation.seconds):
        run_named(own)
    with until(deadline + compilation.seconds):
        for precedence, choice in enumerate(chain(_thrifty_choices(problem), _frugal_choices(problem)), len(names)):
            run(precedence, partial(place_by_rank, rank=upward(problem), choice=choice, insertion=True))
        run_named(QUICK_STARTS[1:])
    with until(min(deadline, slower_deadline) + compilation.seconds):
        run_named(sorted(slower, key=lambda name: name in _SLOWEST_STARTS))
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
        can_run, busy = np.isfinite(problem.cost), weights_of(problem)[0].busy
        energy = np.where(can_run, np.where(can_run, problem.cost, 0.0) * (busy - min(busy.min(), 0)), np.inf)
        yield from (Choice(FINISH, price * energy) for price in _ENERGY_PRICES)


@cache
def compile_heuristics(objective: str = MAKESPAN) -> None:
    """A time budget leaves out compilation, so this comes before its clock starts."""
    problem = Problem.from_arrays([[1, 2], [2, 1], [1, 1]], [(0, 1, 1)])
    best_heuristic(problem.aiming_at(THROUGHPUT) if objective == THROUGHPUT else problem)
