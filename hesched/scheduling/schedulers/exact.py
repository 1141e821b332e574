"""The optimum, or a bound on it, from OR-Tools' CP-SAT."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from hesched.scheduling.analysis.scores import standing_of
from hesched.scheduling.budget import check_time, until
from hesched.scheduling.listing.fitting import fitted
from hesched.scheduling.model import HOST, NONE, Placement, Problem, ranks_of
from hesched.scheduling.model.objectives import ENERGY, MAKESPAN, TARDINESS, THROUGHPUT
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.scheduler import Scheduler, register
from hesched.scheduling.schedulers.exact_devices import add_constraints, chosen_devices, device_choices, scale_for
from hesched.scheduling.schedulers.exact_period import PeriodModel
from hesched.scheduling.schedulers.search import best_heuristic, compile_heuristics, require_in_time
from hesched.scheduling.simulation.simulator import makespan_of
from hesched.support.errors import InputError, install_command

_POWER_BITS = 24


@register("exact")
class Exact(Scheduler):
    """CP-SAT within a time limit; the plan's status says whether it is proven optimal: exact:seconds=10.

    The model has devices, links' times, inputs and outputs, releases, colocation and capacities. It leaves out the
    contention of copies, launches, handoffs, all but a device's first subgraph delay, and all live tensors but a task's
    own. Where a problem has those, its bound holds, but its plan may not meet it.
    """

    def __init__(self, seconds: PositiveFloat = 60.0, seed: NonNegativeInt = 0) -> None:
        try:
            from ortools.sat.python import cp_model
        except ImportError as error:
            raise InputError(f"it needs OR-Tools, the exact extra: {install_command('exact')}") from error
        self._solvers: Any = cp_model
        self.seconds, self.seed = seconds, seed

    def place(self, problem: Problem) -> Placement:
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
        model: PeriodModel | _Model
        if problem.objective.name == THROUGHPUT:
            model = PeriodModel(self._solvers.CpModel(), problem, best)
        else:
            is_known = problem.objective.name == MAKESPAN
            longest = makespan_of(problem, best) if best and is_known else problem.objective.limit
            model = _Model(self._solvers.CpModel(), problem, longest)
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


class _Model:
    """In whole units of time, with everything rounded down, so that the solver's bound is a true one."""

    def __init__(self, model: Any, problem: Problem, longest: float) -> None:
        """No makespan beyond ``longest`` is of interest. The model's clock starts after the executor's entry."""
        self.model, self._problem, self._enter = model, problem, problem.machine.overheads.enter
        self._ends = self._enter + problem.machine.overheads.leave
        known = longest - self._ends
        items, memories = problem.graph.items, np.arange(len(problem.machine.links.memories))
        self._copy_times = partial(problem.machine.links.time, memories[:, None], memories)
        total, is_whole = 0.0, True
        own = [*problem.cost, problem.machine.subgraph_delays, problem.releases - self._enter]
        for table in chain(own, map(self._copy_times, items.size)):
            check_time()
            times = table[np.isfinite(table)]
            total, is_whole = total + times.max(initial=0.0), is_whole and bool((times == np.round(times)).all())
        if problem.objective.name == TARDINESS:
            deadlines = np.append(problem.deadlines - self._enter, problem.overall_deadline - self._ends)
            is_whole = is_whole and bool((deadlines == np.round(deadlines)).all())
        horizon = max(0.0, min(known, total))
        self.scale, self._limit = scale_for(horizon, is_whole)

        self._makespan = model.new_int_var(0, self._limit, "")
        self._start, self._end = ([model.new_int_var(0, self._limit, "") for _ in problem.tasks] for _ in range(2))
        self._on = device_choices(model, problem)
        self._add_tasks()
        add_constraints(model, problem, self._on, self._limit / self.scale)
        for item in range(len(items.size)):
            for consumer in problem.graph.consumers(item):
                self._add_read(item, int(items.producer[item]), consumer)
            if items.is_output[item]:
                self._add_read(item, int(items.producer[item]), NONE)
        self._unit, self._offset = 1 / self.scale, 0.0
        objectives = {TARDINESS: self._tardiness, ENERGY: self._energy}
        model.minimize(objectives.get(problem.objective.name, self._length)())

    def figure(self, objective: float) -> float:
        """What a value of the solver's objective stands for."""
        return max(0.0, objective * self._unit + self._offset)

    def _length(self) -> Any:
        self._offset = self._ends
        return self._makespan

    def _tardiness(self) -> Any:
        problem, lateness = self._problem, []
        deadlines = [*(problem.deadlines - self._enter), problem.overall_deadline - self._ends]
        for end, deadline in zip([*self._end, self._makespan], deadlines, strict=True):
            if deadline * self.scale < self._limit:
                lateness.append(self.model.new_int_var(0, self._limit, ""))
                self.model.add(lateness[-1] >= end - math.ceil(max(deadline, 0.0) * self.scale))
                self._offset += max(-deadline, 0.0)
        return sum(lateness)

    def _energy(self) -> Any:
        problem, (busy, idle) = self._problem, self._problem.machine.watts
        watts = np.concatenate([busy, idle])
        steps = (
            1.0 if (watts == np.round(watts)).all() and watts.sum() < 2**_POWER_BITS else 2**_POWER_BITS / watts.sum()
        )
        self._unit, self._offset = 1 / (self.scale * steps), idle.sum() * self._ends

        def added(task: int, device: int) -> int:
            time = min(problem.cost[task, device] * self.scale, self._limit + 1)
            return math.floor(float(time * (busy[device] - idle[device]) * steps))

        work = sum(added(task, device) * is_on for task, own in enumerate(self._on) for device, is_on in own.items())
        return work + math.floor(idle.sum() * steps) * self._makespan

    def placement(self, solver: Any) -> Placement:
        start, end = (np.array([solver.value(each) for each in times], np.int64) for times in (self._start, self._end))
        tasks = self._problem.order
        order = tasks[np.lexsort((end[tasks], start[tasks]))]
        return Placement.on(self._problem, chosen_devices(solver, self._on), order, ranks_of(order))

    def _units(self, duration: float) -> int:
        return math.floor(min(duration * self.scale, self._limit + 1))

    def _add_tasks(self) -> None:
        model, lanes = self.model, self._problem.machine.lane
        choices: list[list[tuple[Any, int, Any]]] = [[] for _ in lanes]
        for task, own in enumerate(self._on):
            check_time()
            costs = {device: self._units(self._problem.cost[task, device]) for device in own}
            model.add_exactly_one(own.values())
            model.add(self._end[task] == self._start[task] + sum(costs[device] * own[device] for device in own))
            model.add(self._makespan >= self._end[task])
            if (release := self._problem.releases[task] - self._enter) > 0:
                model.add(self._start[task] >= self._units(release))
            for device, is_on in own.items():
                if delay := self._problem.machine.subgraph_delay.get(device):
                    model.add(self._start[task] >= self._units(delay)).only_enforce_if(is_on)
                choices[lanes[device]].append((self._start[task], costs[device], is_on))
        for lane in filter(None, choices):
            model.add_no_overlap(model.new_optional_fixed_size_interval_var(*choice, "") for choice in lane)
            model.add(sum(cost * is_on for _, cost, is_on in lane) <= self._makespan)  # Implied, but a good bound.

    def _add_read(self, item: int, producer: int, consumer: int) -> None:
        """``NONE`` is the host: the producer of an input, or the reader of an output."""
        memory, always = self._problem.machine.memory, self.model.new_constant(1)
        sources, targets = (
            [(HOST, always)] if task == NONE else [(memory[device], is_on) for device, is_on in self._on[task].items()]
            for task in (producer, consumer)
        )
        sent = 0 if producer == NONE else self._end[producer]
        needed = self._makespan if consumer == NONE else self._start[consumer]
        self.model.add(needed >= sent)
        copy_times = self._copy_times(self._problem.graph.items.size[item])
        for source, is_there in sources:
            check_time()
            delays = [(self._units(copy_times[source, target]), is_on) for target, is_on in targets]
            for delay in sorted({delay for delay, _ in delays} - {0}):
                no_nearer = [~is_on for other, is_on in delays if other < delay]
                self.model.add(needed >= sent + delay).only_enforce_if([is_there, *no_nearer])
