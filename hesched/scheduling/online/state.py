"""What a policy in Python sees of a run, and places tasks with. It is the same in a simulation and in a real run."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Index, Indices, Problem, cannot_run
from hesched.scheduling.simulation import dispatcher, task_queues
from hesched.scheduling.simulation.knowledge import (
    DONE,
    READY,
    RUNNING,
    WAITING,
    Knowledge,
    expected_end,
    fetch_time,
    free_at,
    missing_size,
)
from hesched.support.errors import PlanError
from hesched.support.jit import compiled_lean
from hesched.support.references import held

_MOVE, _LIST, _FREE_AT, _FETCH_TIME, _MISSING_SIZE, _FINISH = range(6)


class _View(NamedTuple):
    knowledge: Knowledge
    seat: int
    listed: Indices
    """Where a queue is written for Python to read."""


class RunState:
    """Tasks and devices are given by index or by name, and come back by index.

    Every time that it gives of the future is an estimate, from the costs in ``problem``.
    """

    def __init__(self, problem: Problem, knowledge: Knowledge, seat: int = 0) -> None:
        self.problem = problem
        self.memo: dict[Any, Any] = {}
        """For whatever the policy wants to keep until its next call. Each run starts with an empty one."""
        self._now, self._cost, self._runners = knowledge.now, knowledge.cost, knowledge.devices
        self._stage, self._device, self._ended = (knowledge.tasks[seat][key] for key in ("stage", "device", "ended"))
        self._seat, self._task_index, self._device_index = seat, problem.graph.index, Index("device", problem.devices)
        self._listed = np.empty(len(problem.tasks), np.int64)
        self._view = held(_View(knowledge, seat, self._listed))

    @property
    def now(self) -> float:
        return float(self._now[0])

    @property
    def ready(self) -> list[int]:
        """The tasks whose producers have all ended and that are on no device, in the order that they came to be so."""
        return self._queue(len(self._runners))

    @property
    def remaining(self) -> list[int]:
        """The tasks that no device has begun, ready or not, in ascending order."""
        return list(np.flatnonzero((self._stage == WAITING) | (self._stage == READY)).tolist())

    @property
    def idle(self) -> list[int]:
        """The devices that run nothing and have nothing queued."""
        runners = self._runners
        return list(np.flatnonzero((runners["task"] == NONE) & (runners["queued"] + runners["is_gone"] == 0)).tolist())

    def devices(self, task: int | str) -> list[int]:
        """Those that may run the task."""
        return [device for device, cost in enumerate(self._cost[self._task(task)].tolist()) if cost < np.inf]

    def queue(self, device: int | str) -> list[int]:
        """The tasks that wait for the device, in the order that it will take them."""
        return self._queue(self._place(device))

    def running(self, device: int | str) -> int | None:
        runner = self._runners[self._place(device)]
        return None if runner["task"] == NONE else int(runner["task"])

    def device_of(self, task: int | str) -> int | None:
        """Where the task is queued, runs or ran."""
        device = int(self._device[self._task(task)])
        return None if device == NONE else device

    def finish_of(self, task: int | str) -> float | None:
        """When the task ended, if it has."""
        task = self._task(task)
        return float(self._ended[task]) if self._stage[task] == DONE else None

    def cost(self, task: int | str, device: int | str) -> float:
        """It is infinite on a device that is not among the task's ``devices``."""
        return float(self._cost[self._task(task), self._place(device)])

    def free_at(self, device: int | str) -> float:
        """When the device should be done with its task and its queue. It is infinite once that has dropped out."""
        device = self._place(device)
        return np.inf if self._runners[device]["is_gone"] else self._ask(_FREE_AT, 0, device)

    def fetch_time(self, task: int | str, device: int | str) -> float:
        """To copy, one after another, those of the task's inputs that are neither there nor on their way."""
        return self._ask(_FETCH_TIME, self._task(task), self._place(device))

    def missing_size(self, task: int | str, device: int | str) -> float:
        """The size of the task's inputs that are not in the device's memory."""
        return self._ask(_MISSING_SIZE, self._task(task), self._place(device))

    def earliest_finish(self, task: int | str, device: int | str) -> float:
        """Of a ready task, if it is placed there now."""
        return self._ask(_FINISH, self._task(task), self._place(device))

    def place(self, task: int | str, device: int | str) -> None:
        """Put a task at the back of a device's queue, out of any other. Its inputs start to move as they are made.

        It need not be ready. The device then waits for it when its turn comes.
        """
        task, device = self._movable(task), self._place(device)
        if self._cost[task, device] == np.inf:
            if self.problem.cost[task, device] == np.inf:
                raise cannot_run(self.problem, task, device)
            name, why = self.problem.devices[device], "has dropped out" if self._runners[device]["is_gone"] else _CLOSED
            raise PlanError(f"task {self.problem.tasks[task]!r} cannot go to {name!r}, which {why}")
        self._ask(_MOVE, task, device)

    def withdraw(self, task: int | str) -> None:
        """Take a task out of its queue."""
        self._ask(_MOVE, self._movable(task), NONE)

    def _movable(self, task: int | str) -> int:
        task = self._task(task)
        if (stage := self._stage[task]) != READY and stage != WAITING:
            why = {RUNNING: "is running", DONE: "has ended"}.get(stage, "belongs to another model's frames")
            raise PlanError(f"task {self.problem.tasks[task]!r} {why}, and cannot be moved")
        return task

    def _queue(self, queue: int) -> list[int]:
        return list(self._listed[: int(self._ask(_LIST, 0, queue))].tolist())

    def _ask(self, what: int, task: int, device: int) -> float:
        return _answer(self._view, what, task, device)

    def _task(self, task: int | str) -> int:
        return task if type(task) is int and 0 <= task < len(self._listed) else _found(self._task_index, task)

    def _place(self, device: int | str) -> int:
        return (
            device if type(device) is int and 0 <= device < len(self._runners) else _found(self._device_index, device)
        )


_CLOSED = "colocation, a capacity or a missing link has closed to it"


def _found(index: Index, key: int | str) -> int:
    if not isinstance(key, str | Integral):
        raise PlanError(f"a {index.kind} is given by its index or its name, not as {key!r}")
    return index(key)


@compiled_lean
def _answer(view: _View, what: int, task: int, device: int) -> float:
    """One function for all questions, since each further one would take a second to compile."""
    knowledge, seat, listed = view.knowledge, view.seat, view.listed
    if what == _MOVE:
        dispatcher.move(knowledge, seat, task, device)
        return 0.0
    if what == _LIST:
        count, task = 0, task_queues.first(knowledge.queues, seat, device)
        while task != NONE:
            listed[count], task = task, task_queues.after(knowledge.queues, seat, device, task)
            count += 1
        return count
    if what == _FREE_AT:
        return free_at(knowledge, device)
    if what == _MISSING_SIZE:
        return missing_size(knowledge, seat, task, device)
    fetch = fetch_time(knowledge, seat, task, device)
    return fetch if what == _FETCH_TIME else expected_end(knowledge, seat, task, device, fetch)
