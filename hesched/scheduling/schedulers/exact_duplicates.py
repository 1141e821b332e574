"""The model of ``exact`` where tasks may be duplicated. Each task has a possible run on each device."""

from typing import Any

import numpy as np

from hesched.scheduling.budget import check_time
from hesched.scheduling.model import HOST, NONE, Placement, ranks_of
from hesched.scheduling.model.duplicates import can_duplicate
from hesched.scheduling.model.objectives import ENERGY
from hesched.scheduling.model.runs import TaskRun, only_needed, placement_of_runs
from hesched.scheduling.schedulers.exact_times import TimeModel

_ByDevice = dict[int, Any]


class DuplicatingModel(TimeModel):
    """A task's own start and end are the earliest of its runs'."""

    def placement(self, solver: Any) -> Placement:
        problem, position, runs = self._problem, np.argsort(self._problem.order), list[TaskRun]()

        def chosen(choices: _ByDevice) -> int:
            return next(device for device, is_chosen in choices.items() if solver.value(is_chosen))

        def turn(task: int, device: int) -> tuple[int, int, int]:
            return solver.value(self._run_start[task][device]), self._units(problem.cost[task, device]), position[task]

        places = [(task, device) for task, own in enumerate(self._on) for device in own if solver.value(own[device])]
        done = set[tuple[int, int]]()
        for task, device in sorted(places, key=lambda place: turn(*place)):
            # Where there is time, the solver is as content with a transfer as with a run on the same device.
            sources = {
                each: device if (each, device) in done else chosen(self._sources[each, task, device])
                for each in problem.predecessors(task)
            }
            backend = int(problem.allowed_cost[task, device].argmin())
            runs.append(TaskRun(task, device, backend, sources, device == chosen(self._original[task])))
            done.add((task, device))
        # A device may draw less while it works than while it idles.
        if problem.objective.name != ENERGY or (np.diff(problem.machine.watts, axis=0) <= 0).all():
            runs = only_needed(problem, runs)
        firsts = np.array(list(dict.fromkeys(run.task for run in runs)), np.int64)
        return placement_of_runs(problem, runs, ranks_of(firsts))

    def _most_runs(self) -> int:
        return len(self._problem.devices)

    def _add_tasks(self) -> None:
        model, problem = self.model, self._problem
        self._run_start = [{device: model.new_int_var(0, self._limit, "") for device in own} for own in self._on]
        self._original = [self._one_of(task) for task in range(len(self._on))]
        self._sources: dict[tuple[int, int, int], _ByDevice] = {}
        """By producer, reader and the reader's device: which of the producer's runs it reads."""
        for task, may_repeat in enumerate(can_duplicate(problem)):
            check_time()
            if not may_repeat:
                model.add_exactly_one(self._on[task].values())
            model.add(self._end[task] >= self._start[task] + self._units(problem.least_cost[task]))
            for device, is_first in self._one_of(task).items():
                is_on, end = self._on[task][device], self._run_end(task, device)
                model.add(self._end[task] >= end).only_enforce_if(is_first)
                model.add(self._end[task] <= end).only_enforce_if(is_on)
                model.add(self._start[task] <= self._run_start[task][device]).only_enforce_if(is_on)
                model.add(self._makespan >= end).only_enforce_if(is_on)
        self._add_runs(self._run_start)

    def _add_read(self, item: int, producer: int, consumer: int) -> None:
        model, memory, always = self.model, self._problem.machine.memory, self.model.new_constant(1)
        copy_times = self._copy_times(self._problem.graph.items.size[item])
        if NONE not in (producer, consumer):
            model.add(self._start[consumer] >= self._end[producer])  # Implied, but it shortens the search.
        for device, is_on in {NONE: always}.items() if consumer == NONE else self._on[consumer].items():
            check_time()
            target = HOST if consumer == NONE else memory[device]
            needed = self._makespan if consumer == NONE else self._run_start[consumer][device]
            if producer == NONE:
                model.add(needed >= self._units(copy_times[HOST, target])).only_enforce_if(is_on)
                continue
            if consumer != NONE and (producer, consumer, device) not in self._sources:
                self._sources[producer, consumer, device] = self._one_of(producer, is_on)
            sources = self._original[producer] if consumer == NONE else self._sources[producer, consumer, device]
            for source, is_read in sources.items():
                arrival = self._run_end(producer, source) + self._units(copy_times[memory[source], target])
                model.add(needed >= arrival).only_enforce_if(is_read)

    def _one_of(self, task: int, is_wanted: Any = 1) -> _ByDevice:
        """A choice among those of the task's runs that there are."""
        choices = {device: self.model.new_bool_var("") for device in self._on[task]}
        self.model.add(sum(choices.values()) == is_wanted)
        for device, is_chosen in choices.items():
            self.model.add_implication(is_chosen, self._on[task][device])
        return choices

    def _run_end(self, task: int, device: int) -> Any:
        return self._run_start[task][device] + self._units(self._problem.cost[task, device])
