"""The optimum, or a bound on it, from OR-Tools' CP-SAT."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat

from hesched.scheduling.analysis.scores import standing_of
from hesched.scheduling.budget import until
from hesched.scheduling.listing.fitting import fitted
from hesched.scheduling.model import Placement, Problem
from hesched.scheduling.model.objectives import MAKESPAN, THROUGHPUT
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.scheduler import Scheduler, register
from hesched.scheduling.schedulers.exact_duplicates import DuplicatingModel
from hesched.scheduling.schedulers.exact_period import PeriodModel
from hesched.scheduling.schedulers.exact_times import TimeModel
from hesched.scheduling.schedulers.search import best_heuristic, compile_heuristics, require_in_time
from hesched.scheduling.simulation.simulator import makespan_of
from hesched.support.errors import InputError, install_command, require


@register("exact")
class Exact(Scheduler):
    """CP-SAT within a time limit; the plan's status says whether it is proven optimal: exact:seconds=10.

    The model has devices, links' times, inputs and outputs, releases, colocation and capacities. It leaves out the
    contention of copies, launches, handoffs, all but a device's first subgraph delay, and all live tensors but a task's
    own. Where a problem has those, its bound holds, but its plan may not meet it.

    Plan and bound are for each task running once. With ``duplicate``, both are for any number of runs.
    """

    def __init__(self, seconds: PositiveFloat = 60.0, seed: NonNegativeInt = 0, duplicate: bool = False) -> None:
        try:
            from ortools.sat.python import cp_model
        except ImportError as error:
            raise InputError(f"it needs OR-Tools, the exact extra: {install_command('exact')}") from error
        self._solvers: Any = cp_model
        self.seconds, self.seed, self.duplicate = seconds, seed, duplicate

    def place(self, problem: Problem) -> Placement:
        require(
            not self.duplicate or problem.objective.name != THROUGHPUT,
            "duplicate goes with the makespan, tardiness or energy, and not with throughput",
        )
        compile_heuristics(problem.objective.name)
        deadline = time.perf_counter() + self.seconds
        try:
            best = best_heuristic(problem, deadline)
        except NoRoomError:  # The solver may yet find a fit.
            with until(deadline):
                if found := self._solved(problem, None, deadline):
                    require_in_time(problem, found)
                    return found
            raise
        with until(deadline):
            best = self._solved(problem, best, deadline) or best
        require_in_time(problem, best)
        return best

    def _solved(self, problem: Problem, best: Placement | None, deadline: float) -> Placement | None:
        model: PeriodModel | TimeModel
        if problem.objective.name == THROUGHPUT:
            model = PeriodModel(self._solvers.CpModel(), problem, best)
        else:
            is_known = problem.objective.name == MAKESPAN
            longest = makespan_of(problem, best) if best and is_known else problem.objective.limit
            model = (DuplicatingModel if self.duplicate else TimeModel)(self._solvers.CpModel(), problem, longest)
        solver = self._solvers.CpSolver()
        solver.parameters.max_time_in_seconds = max(deadline - time.perf_counter(), 0.0)
        solver.parameters.num_workers = 1  # Several race, and could give another plan each time.
        solver.parameters.random_seed = self.seed % 2**31
        status = _interruptible_solve(solver, model.model)
        if status in (self._solvers.OPTIMAL, self._solvers.FEASIBLE):
            with until(math.inf), suppress(NoRoomError):
                found = fitted(problem, model.placement(solver))
                best = min(best or found, found, key=partial(standing_of, problem))
        bound = 0.0 if status == self._solvers.INFEASIBLE else model.figure(solver.best_objective_bound)
        return best and replace(best, proven_bound=bound)


def _interruptible_solve(solver: Any, model: Any) -> Any:
    """CP-SAT's own handler of Ctrl-C leaves none behind, so that the next one would end a notebook's kernel."""
    solver.parameters.catch_sigint_signal = False
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(solver.solve, model).result()
        finally:
            solver.stop_search()
