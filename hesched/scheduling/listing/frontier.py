"""A partial schedule and its ready tasks, for schedulers that weigh all of those against each other at every step.

Their loops are plain Python over tables of ready task × device, which compiled code fills. In the papers' model
without insertion a row is worked out only once, since a start can then only be pushed back by the device's last task.
"""

import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hesched.scheduling.budget import check_time
from hesched.scheduling.listing.partial import PartialSchedule, earliest_finish_device, fill_options, place
from hesched.scheduling.listing.room import Room
from hesched.scheduling.model import NONE, Floats, Groups, Indices, Placement, Problem, group
from hesched.support.jit import compiled_lean
from hesched.support.references import bound, held


class _Progress(NamedTuple):
    """What compiled code shares with a frontier. A board calls it twice for each task, so all goes as one pointer."""

    schedule: PartialSchedule
    consumers: Groups
    waiting: Indices
    """By task: how many of its inputs' producers are not placed, or ``NONE`` once it is placed itself."""
    released: Indices
    """The tasks that placing others has made ready, in that order."""
    enter: float
    start: Floats
    finish: Floats
    way_home: Floats
    """By device, for the task that was weighed last."""


class Frontier:
    def __init__(self, problem: Problem, insertion: bool = False) -> None:
        self.problem, self.schedule = problem, PartialSchedule.empty(problem, insertion)
        tasks = len(problem.tasks)
        _, source, target = problem.graph.items.dependencies()
        self.consumers = Groups.of(source, target, tasks)
        self._waiting, self._released = np.bincount(target, minlength=tasks), np.empty(tasks, np.int64)
        self._placed: list[int] = []
        self._release_counts = [0]
        """After each number of placed tasks: how many are in ``_released``."""
        self._ready: list[int] = np.flatnonzero(self._waiting == 0).tolist()
        self._listed = 0
        """``_ready`` is as it was after so many placed tasks. A scheduler that has its own order never asks for it."""
        self._starts, self.duration = np.zeros(problem.cost.shape), np.zeros(problem.cost.shape)
        """By task and device, as of ``starts``: the time from the start until the results are where they are needed."""
        self._is_current = np.zeros(tasks, np.bool_)
        self.room = Room.of(problem, self.schedule)
        self._rows_last = self.schedule.model.is_classic and not insertion and not self.room

    @cached_property
    def _calls(self) -> "_Calls":
        rows, enter = np.empty((3, len(self.problem.devices))), float(self.problem.machine.overheads.enter)
        return _Calls(_Progress(self.schedule, self.consumers, self._waiting, self._released, enter, *rows))

    def __getstate__(self) -> dict[str, object]:
        """A copy must point to its own arrays."""
        return {name: value for name, value in vars(self).items() if name != "_calls"}

    @property
    def ready(self) -> list[int]:
        """The tasks that are not placed and whose producers are, in ascending order."""
        ready, listed = self._ready, self._listed
        if listed < len(self._placed):
            for task in self._released[self._release_counts[listed] : self._release_counts[-1]].tolist():
                bisect.insort(ready, task)
            for task in self._placed[listed:]:
                del ready[bisect.bisect_left(ready, task)]
            self._listed = len(self._placed)
        return ready

    @property
    def just_released(self) -> list[int]:
        """The tasks that the last one to be placed has made ready."""
        return list(self._released[self._release_counts[-2] : self._release_counts[-1]].tolist())

    @property
    def free(self) -> Floats:
        """By device: when the last task of its lane ends."""
        return self.schedule.free[self.schedule.model.lane]

    def choices(self, waves: bool) -> Iterator[Indices]:
        """For each step until all are placed, the tasks to choose one from.

        Those are the ready ones. In ``waves``, a task that becomes ready waits until all that were are placed.
        """
        while self.ready:
            tasks = np.array(self.ready)
            yield tasks
            while waves and len(tasks := tasks[self.schedule.times.device[tasks] == NONE]):
                yield tasks

    def starts(self, tasks: Indices) -> Floats:
        """A row for each of these ready tasks. It is infinite at the devices to avoid, and never at all of them."""
        stale = tasks[~self._is_current[tasks]]
        if len(stale):
            if self.room:
                self.room.mark(stale)
            _fill_rows(self._calls.progress, stale, self._starts, self.duration)
            self._is_current[stale] = self._rows_last
        starts = self._starts.take(tasks, axis=0)
        return starts if self.schedule.insertion else np.maximum(starts, self.free)

    def finishes(self, tasks: Indices) -> Floats:
        return self.starts(tasks) + self.duration.take(tasks, axis=0)

    def weighed(self, task: int) -> tuple[Floats, Floats]:
        """By device: a ready task's start, and when its results would be where they are needed, on the plan's clock.

        The next call overwrites both.
        """
        if self.room:
            self.room.mark(np.array([task]))
        calls = self._calls
        calls.weigh(task)
        return calls.times

    def soonest(self, task: int) -> int:
        """The device where a ready task's results would be where they are needed soonest; the first among equals."""
        return self.room.admit(task) if self.room else self._calls.soonest(task)

    def place(self, task: int | np.integer, device: int | np.integer, backend: int = NONE) -> None:
        """Place a ready task, by default with the device's best backend.

        A scheduler may choose for several tasks at once. One whose device has filled up meanwhile goes to another.
        """
        check_time()
        task, room, counts = int(task), self.room, self._release_counts
        if room and (other := room.admit(task, int(device))) != device:
            device, backend = other, NONE
        counts.append(self._calls.place(task, device, backend, counts[-1]))
        self._placed.append(task)
        if room:
            room.record(task)

    def is_ready(self, task: int) -> bool:
        return not self._waiting.item(task)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undo what is placed inside.

        ``take_back`` would be quicker, but what it can undo is booked apart from its neighbours. A copy of no length
        could then go between them, and a trial would promise times that the same moves do not get afterwards.
        """
        arrays = [*self.schedule.changing(), self._waiting, self._is_current]
        arrays += self.room.changing() if self.room else []
        saved = [(array, array.copy()) for array in arrays if array.size]
        ready, placed = self.ready.copy(), len(self._placed)
        try:
            yield
        finally:
            self._ready, self._listed = ready, placed
            del self._placed[placed:], self._release_counts[placed + 1 :]
            for array, before in saved:
                array[...] = before

    def placement(self, rank: Floats | None = None) -> Placement:
        """Without a rank, executors that pick by one follow the order in which the tasks were placed."""
        if rank is None:
            rank = len(self._placed) - np.argsort(self._placed).astype(np.float64)
        return self.schedule.placement(rank, self.problem.order)


class _Calls:
    """Each is compiled when it is first needed."""

    def __init__(self, progress: _Progress) -> None:
        self.progress, self.times = held(progress), (progress.start, progress.finish)

    @cached_property
    def place(self) -> Callable[..., int]:
        return bound(_place, self.progress, 0, 0, 0, 0)

    @cached_property
    def weigh(self) -> Callable[[int], None]:
        return bound(_weigh, self.progress, 0)

    @cached_property
    def soonest(self) -> Callable[[int], int]:
        return bound(_soonest, self.progress, 0)


@compiled_lean
def _place(progress: _Progress, task: int, device: int, backend: int, released: int) -> int:
    """It takes and returns the number of tasks in ``progress.released``."""
    place(progress.schedule, task, device, backend, False)
    progress.waiting[task] = NONE
    for consumer in group(progress.consumers, task):
        progress.waiting[consumer] -= 1
        if progress.waiting[consumer] == 0:
            progress.released[released] = consumer
            released += 1
    return released


@compiled_lean
def _weigh(progress: _Progress, task: int) -> None:
    start, finish, way_home = progress.start, progress.finish, progress.way_home
    fill_options(progress.schedule, task, start, finish, way_home)
    for device in range(len(start)):
        finish[device] = progress.enter + (start[device] + (finish[device] + way_home[device]))
        start[device] += progress.enter


@compiled_lean
def _soonest(progress: _Progress, task: int) -> int:
    return earliest_finish_device(progress.schedule, task)


@compiled_lean
def _fill_rows(progress: _Progress, tasks: Indices, starts: Floats, durations: Floats) -> None:
    for task in tasks:
        fill_options(progress.schedule, task, starts[task], durations[task], progress.way_home)
        for device in range(len(progress.way_home)):
            durations[task, device] += progress.way_home[device]
