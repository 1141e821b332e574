"""What a user's scheduler places tasks with. It refuses a wrong move at once, so the error points at its cause."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from math import inf
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hesched.scheduling.listing.duplicating import DuplicatingFrontier
from hesched.scheduling.listing.frontier import Frontier
from hesched.scheduling.listing.partial import PartialSchedule, weigh
from hesched.scheduling.listing.ranks import ranks_by
from hesched.scheduling.model import NONE, Floats, Index, Placement, Problem, cannot_run
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.simulation.simulator import executed, simulated
from hesched.support.errors import PlanError, listing, require
from hesched.support.jit import compiled_lean
from hesched.support.references import by_reference

_START, _FINISH = range(2)
_USUAL_INDICES = {int, np.int64}
"""These take a short cut, since finding an index would otherwise cost more than placing the task."""


class Board:
    """Tasks and devices are given by index or by name, and come back by index.

    A device alone means its best backend for the task, and ``"cpu0/numba"`` names both. The times are those that
    the plan will have, but for what depends on tasks not yet placed: co-run slowdown, wake-ups, Permutes that serve
    several cores, copies that share bandwidth, and the order that an executor other than ``parallel`` chooses. Once
    every task is placed, they include those too.
    """

    def __init__(self, problem: Problem, insertion: bool = True) -> None:
        self.problem, self._frontier = problem, Frontier(problem, insertion)
        self._times, self._enter = self._frontier.schedule.times, float(problem.machine.overheads.enter)
        self._devices, self._backends = Index("device", problem.devices), Index("backend", problem.backends)
        self._options: dict[int, list[list[float]]] = {}
        self._ranks: Floats | None = None
        self._task_count, self._device_count = problem.cost.shape

    def __copy__(self) -> "Board":
        """A board to try moves on: what is placed on one does not show on the other."""
        shared = self.problem, self._frontier.schedule.model, self._frontier.consumers
        return deepcopy(self, {id(part): part for part in shared})

    @property
    def ready(self) -> list[int]:
        """The tasks that can be placed now, in ascending order. It is empty once all are placed."""
        return self._frontier.ready.copy()

    def devices(self, task: int | str) -> list[int]:
        """The devices that can run a ready task, less any that are full or that missing links would cut off.

        If no device has room for it, this is an error that says what does not fit.
        """
        if self._frontier.room:
            self._frontier.room.admit(self._ready_task(task))
        return [device for device, start in enumerate(self._options_of(task)[_START]) if start < inf]

    def backends(self, task: int | str, device: int | str) -> list[str]:
        """The names of the backends that can run the task on the device."""
        costs = self.problem.allowed_cost[self._task(task), found(self._devices, device)]
        return [name for backend, name in enumerate(self.problem.backends) if costs[backend] < inf]

    def earliest_start(self, task: int | str, device: int | str) -> float:
        """Of a ready task. It is infinite on a device that is not among its ``devices``."""
        return self._option(task, device, _START)

    def earliest_finish(self, task: int | str, device: int | str) -> float:
        """It includes the time to bring any outputs to host memory."""
        return self._option(task, device, _FINISH)

    def earliest_starts(self, task: int | str) -> Floats:
        """``earliest_start`` on every device."""
        return self._frontier.weighed(self._ready_task(task))[_START].copy()

    def earliest_finishes(self, task: int | str) -> Floats:
        """``earliest_finish`` on every device."""
        return self._frontier.weighed(self._ready_task(task))[_FINISH].copy()

    def soonest_device(self, task: int | str) -> int:
        """Where a ready task would finish first. Of times that differ only by rounding, the first device's wins."""
        return self._frontier.soonest(self._ready_task(task))

    def free_at(self, device: int | str) -> float:
        """When the device's last task so far ends."""
        lane = self.problem.machine.lane
        own = lane[self._target(device)[0]]
        if not self._frontier.ready:
            return float(self._final_times[1].max(initial=self._enter, where=lane[self.placement().device] == own))
        return self._enter + float(self._frontier.schedule.free[own])

    def device_of(self, task: int | str) -> int | None:
        device = int(self._times.device[self._task(task)])
        return None if device == NONE else device

    def backend_of(self, task: int | str) -> str | None:
        """The name of a placed task's backend, if the problem names backends."""
        backend = self._frontier.schedule.backend[self._placed_task(task)]
        return self.problem.backends[backend] if self.problem.backends else None

    def start_of(self, task: int | str) -> float:
        """Of a placed task."""
        return self._times_of(task)[0]

    def finish_of(self, task: int | str) -> float:
        """Of a placed task."""
        return self._times_of(task)[1]

    def duplicate(self, task: int | str, device: int | str) -> float:
        """Run a placed task on one more device, at its earliest start there, and return when that run finishes.

        Each task that is placed from now on reads the run whose results reach it first.
        """
        task, (device, backend) = self._placed_task(task), self._target(device)
        self._require_able(task, device, backend)
        self._frontier = frontier = DuplicatingFrontier.following(self._frontier)
        self._times = frontier.schedule.times
        self._options.clear()
        vars(self).pop("_final_times", None)
        return self._enter + frontier.duplicate(task, device, backend)

    def _require_able(self, task: int, device: int, backend: int) -> None:
        cost = (
            self.problem.cost.item(task, device)
            if backend == NONE
            else self.problem.allowed_cost[task, device, backend]
        )
        if cost == inf:
            raise cannot_run(self.problem, task, device, backend)

    def place(self, task: int | str, device: int | str) -> None:
        """Put a ready task on a device, at its earliest start."""
        task, (device, backend) = self._ready_task(task), self._target(device)
        self._require_able(task, device, backend)
        if (room := self._frontier.room) and room.admit(task, device) != device:
            raise NoRoomError(f"task {self.problem.tasks[task]!r} does not fit: {room.why_not(task, device)}")
        self._frontier.place(task, device, backend)
        self._options.clear()

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undo what is placed inside the block when it ends, be it by an exception. Trials can be nested."""
        frontier = self._frontier
        try:
            with frontier.trial():
                yield
        finally:
            self._frontier, self._times = frontier, frontier.schedule.times
            self._options.clear()
            vars(self).pop("_final_times", None)

    def set_ranks(self, ranks: ArrayLike | Mapping[Any, float]) -> None:
        """Give the plan the scheduler's own priorities: a number for each task, by index or in a dict.

        ``explain`` shows them, and the executors that pick by rank follow them.
        """
        names = self.problem.tasks
        if isinstance(ranks, Mapping):
            by_index = {self._task(task): rank for task, rank in ranks.items()}
            left_out = [repr(name) for task, name in enumerate(names) if task not in by_index]
            require(not left_out, f"these tasks have no rank: {listing(left_out)}")
            ranks = [by_index[task] for task in range(len(names))]
        self._ranks = ranks_by(self.problem, lambda problem: ranks)
        vars(self).pop("_final_times", None)

    def placement(self, rank: Floats | None = None) -> Placement:
        left_out = [repr(name) for name, at in zip(self.problem.tasks, self._times.device, strict=False) if at == NONE]
        if left_out:
            raise PlanError(f"it left out {len(left_out)} of {len(self.problem.tasks)} tasks: {listing(left_out)}")
        return self._frontier.placement(self._ranks if rank is None else rank)

    def _times_of(self, task: int | str) -> tuple[float, float]:
        task = self._placed_task(task)
        if not self._frontier.ready:
            return float(self._final_times[0][task]), float(self._final_times[1][task])
        return self._enter + float(self._times.start[task]), self._enter + float(self._times.finish[task])

    @cached_property
    def _final_times(self) -> tuple[Floats, Floats]:
        simulation = simulated(*executed(self.problem, self.placement()))
        runs = len(self.placement().device)
        return simulation.start[:runs], simulation.finish[:runs]

    def _option(self, task: int | str, target: int | str, time: int) -> float:
        device, backend = self._target(target)
        options = self._options_of(task)  # It also marks the devices that are full.
        if backend == NONE:
            return options[time][device]
        if isinstance(self._frontier, DuplicatingFrontier):
            self._frontier.wire(self._task(task), device)
        return self._enter + _with_backend(self._frontier.schedule, self._ready_task(task), device, backend)[time]

    def _options_of(self, task: int | str) -> list[list[float]]:
        task = self._task(task)
        if task not in self._options:
            self._options[task] = [times.tolist() for times in self._frontier.weighed(self._ready_task(task))]
        return self._options[task]

    def _target(self, target: Any) -> tuple[int, int]:
        if type(target) in _USUAL_INDICES and 0 <= (device := int(target)) < self._device_count:
            return device, NONE
        return target_of(self._devices, self._backends, target)

    def _task(self, task: int | str) -> int:
        if type(task) in _USUAL_INDICES and 0 <= (position := int(task)) < self._task_count:
            return position
        return found(self.problem.graph.index, task)

    def _placed_task(self, task: int | str) -> int:
        task = self._task(task)
        if self.device_of(task) is None:
            raise PlanError(f"task {self.problem.tasks[task]!r} is not placed yet")
        return task

    def _ready_task(self, task: int | str) -> int:
        if type(task) is not int or not 0 <= task < self._task_count:
            task = self._task(task)
        if self._frontier.is_ready(task):
            return task
        names = self.problem.tasks
        if self.device_of(task) is not None:
            raise PlanError(f"task {names[task]!r} is already placed")
        missing = [repr(names[source]) for source in self.problem.predecessors(task) if self.device_of(source) is None]
        raise PlanError(f"task {names[task]!r} is not ready: {listing(missing)} must be placed first")


@compiled_lean
def _with_backend(schedule: PartialSchedule, task: int, device: int, backend: int) -> tuple[float, float]:
    option = weigh(by_reference(schedule), task, device, backend, inf)
    return option.start, option.start + (option.duration + option.way_home)


def target_of(devices: Index, backends: Index, target: int | str) -> tuple[int, int]:
    """A device, and a backend or ``NONE``."""
    if isinstance(target, str) and target not in devices:
        device, _, backend = target.rpartition("/")
        if device in devices:
            return devices(device), backends(backend)
    return found(devices, target), NONE


def found(index: Index, key: int | str) -> int:
    if not isinstance(key, int | str | Integral):
        raise PlanError(f"a {index.kind} is given by its index or its name, not as {key!r}")
    return index(key)
