"""A partial schedule and its ready tasks, for schedulers that weigh all of those against each other at every step.

Their loops are plain Python over tables of ready task × device, which compiled code fills. In the papers' model
without insertion a row is worked out only once, since a start can then only be pushed back by the device's last task.
"""

import bisect
from collections.abc import Iterator

import numpy as np

from hesched.scheduling.budget import check_time
from hesched.scheduling.listing.partial import PartialSchedule, fill_options, place_one
from hesched.scheduling.listing.room import Room
from hesched.scheduling.model import NONE, Floats, Groups, Indices, Placement, Problem
from hesched.support.jit import compiled
from hesched.support.references import by_reference


class Frontier:
    def __init__(self, problem: Problem, insertion: bool = False) -> None:
        self.problem, self.schedule = problem, PartialSchedule.empty(problem, insertion)
        tasks = len(problem.tasks)
        _, source, target = problem.graph.items.dependencies()
        self.consumers = Groups.of(source, target, tasks)
        self._waiting = np.bincount(target, minlength=tasks).tolist()
        self.ready = [task for task in range(tasks) if self._waiting[task] == 0]
        """The tasks that are not placed and whose producers are, in ascending order."""
        self._placed: list[int] = []
        self._starts, self.duration = np.zeros(problem.cost.shape), np.zeros(problem.cost.shape)
        """By task and device, as of ``starts``: the time from the start until the results are where they are needed."""
        self._is_current = np.zeros(tasks, np.bool_)
        self.room = Room.of(problem, self.schedule)
        self._rows_last = self.schedule.model.is_classic and not insertion and not self.room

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
            _fill_rows(self.schedule, stale, self._starts, self.duration)
            self._is_current[stale] = self._rows_last
        starts = self._starts.take(tasks, axis=0)
        return starts if self.schedule.insertion else np.maximum(starts, self.free)

    def finishes(self, tasks: Indices) -> Floats:
        return self.starts(tasks) + self.duration.take(tasks, axis=0)

    def place(self, task: int | np.integer, device: int | np.integer, backend: int = NONE) -> list[int]:
        """Place a ready task, by default with the device's best backend, and return the tasks that it makes ready.

        A scheduler may choose for several tasks at once. One whose device has filled up meanwhile goes to another.
        """
        check_time()
        task, device = int(task), int(device)
        if self.room and (other := self.room.admit(task, device)) != device:
            device, backend = other, NONE
        place_one(self.schedule, task, device, backend)
        if self.room:
            self.room.record(task)
        del self.ready[bisect.bisect_left(self.ready, task)]
        self._placed.append(task)
        released = []
        for consumer in self.consumers.listed(task):
            self._waiting[consumer] -= 1
            if self._waiting[consumer] == 0:
                bisect.insort(self.ready, consumer)
                released.append(consumer)
        return released

    def is_ready(self, task: int) -> bool:
        return bool(self._waiting[task] == 0 and self.schedule.times.device[task] == NONE)

    def placement(self, rank: Floats | None = None) -> Placement:
        """Without a rank, executors that pick by one follow the order in which the tasks were placed."""
        if rank is None:
            rank = len(self._placed) - np.argsort(self._placed).astype(np.float64)
        return self.schedule.placement(rank, self.problem.order)


@compiled
def _fill_rows(schedule: PartialSchedule, tasks: Indices, starts: Floats, durations: Floats) -> None:
    way_home = np.empty(starts.shape[1])
    for task in tasks:
        fill_options(by_reference(schedule), task, starts[task], durations[task], way_home)
        for device in range(len(way_home)):
            durations[task, device] += way_home[device]
