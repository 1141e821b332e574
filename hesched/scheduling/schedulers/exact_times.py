"""The model of ``exact`` for the makespan, tardiness and energy: each task has a device and a start."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from hesched.scheduling.budget import check_time
from hesched.scheduling.model import HOST, NONE, Placement, Problem, ranks_of
from hesched.scheduling.model.objectives import ENERGY, TARDINESS
from hesched.scheduling.schedulers.exact_devices import add_constraints, chosen_devices, device_choices, scale_for

_POWER_BITS = 24


class TimeModel:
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
        horizon = max(0.0, min(known, total * self._most_runs()))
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

    def _most_runs(self) -> int:
        return 1

    def _add_tasks(self) -> None:
        model = self.model
        for task, own in enumerate(self._on):
            check_time()
            costs = {device: self._units(self._problem.cost[task, device]) for device in own}
            model.add_exactly_one(own.values())
            model.add(self._end[task] == self._start[task] + sum(costs[device] * own[device] for device in own))
            model.add(self._makespan >= self._end[task])
        self._add_runs([dict.fromkeys(own, start) for own, start in zip(self._on, self._start, strict=True)])

    def _add_runs(self, starts: Sequence[Mapping[int, Any]]) -> None:
        """``starts`` is by task and device."""
        model, lanes = self.model, self._problem.machine.lane
        choices: list[list[tuple[Any, int, Any]]] = [[] for _ in lanes]
        for task, own in enumerate(self._on):
            check_time()
            if (release := self._problem.releases[task] - self._enter) > 0:
                model.add(self._start[task] >= self._units(release))
            for device, is_on in own.items():
                if delay := self._problem.machine.subgraph_delay.get(device):
                    model.add(starts[task][device] >= self._units(delay)).only_enforce_if(is_on)
                cost = self._units(self._problem.cost[task, device])
                choices[lanes[device]].append((starts[task][device], cost, is_on))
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
