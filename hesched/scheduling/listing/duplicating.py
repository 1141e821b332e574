"""A partial schedule in which a task that is placed can be placed again, on another device.

The compiled loops know only tasks that run once. So the schedule is one of a larger problem, which has a *spare* for
each task and device. Placing a spare makes it a duplicate, and those that are never placed are left out at the end.
Just before a run is weighed or placed on a device, each of its reads is *wired* to whichever run of the producer would
get the data there first. All else is the partial schedule's own work, so the times are as true as they always are.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hesched.scheduling.listing.frontier import Frontier
from hesched.scheduling.listing.partial import PartialSchedule, place_one
from hesched.scheduling.listing.room import Room
from hesched.scheduling.model import NONE, Duplicate, Floats, Indices, Placement, Problem, group, ranks_of
from hesched.scheduling.model.duplicates import can_duplicate, cannot_duplicate, why_runs_once, with_duplicates
from hesched.scheduling.model.pools import NoRoomError, exact_bytes
from hesched.scheduling.model.runs import RunCopy, TaskRun, only_needed, placement_of_runs
from hesched.scheduling.simulation import timing
from hesched.scheduling.ties import are_at_most, first_least, is_sooner
from hesched.support.jit import compiled_lean, lean, outlined
from hesched.support.references import held


class Spares(NamedTuple):
    """Runs are numbered through the tasks, and then the spares."""

    task: Indices
    """By run."""
    run: Indices
    """By task and device: the spare, or ``NONE``."""
    item: Indices
    position: Indices
    """By each result of a run: the problem's own item, and its place among its producer's results."""


class DuplicatingFrontier(Frontier):
    def __init__(self, problem: Problem, insertion: bool) -> None:
        super().__init__(problem, insertion)
        task, device = np.nonzero(np.isfinite(problem.cost) & can_duplicate(problem)[:, None])
        spares = [Duplicate(problem.tasks[a], problem.devices[b]) for a, b in zip(task, device, strict=True)]
        self.schedule = PartialSchedule.empty(with_duplicates(problem, spares), insertion)
        flow, run = self.schedule.model.flow, np.full(problem.cost.shape, NONE)
        run[task, device] = len(problem.tasks) + np.arange(len(task))
        position, results = np.zeros(len(flow.size), np.int64), flow.writes.members
        position[results] = np.arange(len(results)) - flow.writes.starts[flow.producer[results]]
        task, item = np.append(np.arange(len(problem.tasks)), task), np.arange(len(flow.size))
        item[results] = results[flow.writes.starts[task[flow.producer[results]]] + position[results]]
        self.spares = Spares(task, run, item, position)
        self._sources: dict[int, dict[int, int]] = {}
        """By each run that is placed, as in a ``TaskRun``."""
        is_constrained = problem.constraints.capacity or problem.constraints.colocate
        self.room: _RoomForRuns | None = _RoomForRuns(problem, self.schedule) if is_constrained else None

    @classmethod
    def following(cls, frontier: Frontier) -> "DuplicatingFrontier":
        """One that has placed the same."""
        if isinstance(frontier, cls):
            return frontier
        own, schedule = cls(frontier.problem, frontier.schedule.insertion), frontier.schedule
        for task in frontier._placed:
            own.place(task, schedule.times.device[task], int(schedule.backend[task]))
        return own

    @cached_property
    def pointers(self) -> tuple[PartialSchedule, Spares]:
        """For calls to compiled code."""
        return held(self.schedule), held(self.spares)

    def __getstate__(self) -> dict[str, Any]:
        """A copy must point to its own arrays."""
        state: Any = super().__getstate__()
        return {name: value for name, value in state.items() if name != "pointers"}

    def wire(self, run: int, device: int) -> None:
        _wire_one(*self.pointers, run, device)

    def weighed(self, task: int) -> tuple[Floats, Floats]:
        starts, finishes = np.empty((2, len(self.problem.devices)))
        for device in range(len(starts)):
            self.wire(task, device)
            starts[device], finishes[device] = (times[device] for times in super().weighed(task))
        return starts, finishes

    def soonest(self, task: int) -> int:
        if self.room:
            self.room.admit(task)
        return first_least(self.weighed(task)[1])

    def place(self, task: int | np.integer, device: int | np.integer, backend: int = NONE) -> None:
        task, device = int(task), int(device)
        if self.room and (other := self.room.admit(task, device)) != device:
            device, backend = other, NONE
        self._settle(task, device)
        super().place(task, device, backend)

    def duplicate(self, task: int, device: int, backend: int = NONE) -> float:
        """Place once more a task that is placed and can run on the device. It returns the duplicate's finish."""
        problem, times, run = self.problem, self.schedule.times, int(self.spares.run[task, device])
        if reason := why_runs_once(problem, task):
            raise cannot_duplicate(problem.tasks[task], reason)
        if device in times.device[[task, run]]:
            raise cannot_duplicate(problem.tasks[task], f"it runs on {problem.devices[device]!r} already")
        if self.room:
            self.room.add_duplicate(task, device)
        self._settle(run, device)
        place_one(self.schedule, run, device, backend)
        return float(times.finish[run])

    def placement(self, rank: Floats | None = None, is_pruned: bool = False) -> Placement:
        """If it ``is_pruned``, the runs that nothing needs are left out."""
        problem, task, times = self.problem, self.spares.task, self.schedule.times
        rank = len(self._placed) + ranks_of(np.array(self._placed, np.int64)) if rank is None else rank
        whole = self.schedule.placement(rank[task], np.argsort(np.argsort(problem.order)[task], kind="stable"))
        runs = [
            TaskRun(
                int(task[run]), int(whole.device[run]), int(whole.backend[run]), self._sources[run], run == task[run]
            )
            for run in whole.order[times.device[whole.order] != NONE].tolist()
        ]
        copies = None if whole.link_order is None else [self._copy(*row) for row in whole.link_order.tolist()]
        return placement_of_runs(problem, only_needed(problem, runs) if is_pruned else runs, rank, copies)

    def _settle(self, run: int, device: int) -> None:
        self.wire(run, device)
        flow, devices = self.schedule.model.flow, self.schedule.times.device
        makers = flow.producer[flow.reads.listed(run)].tolist()
        self._sources[run] = {int(self.spares.task[maker]): int(devices[maker]) for maker in makers if maker != NONE}

    def _copy(self, item: int, target: int) -> RunCopy:
        maker = self.schedule.model.flow.producer[item]
        device = NONE if maker == NONE else int(self.schedule.times.device[maker])
        return RunCopy(int(self.spares.item[item]), device, target)


class _RoomForRuns(Room):
    """It counts the bytes that stay. Which tensors are live is not known until the readers are wired."""

    def __init__(self, problem: Problem, schedule: PartialSchedule) -> None:
        super().__init__(problem, schedule)
        self._pools = self._pools._replace(counts_items=False)

    def left_beside(self, task: int) -> Floats:
        """By device: the bytes that would be free with the task there."""
        pools = self._pools
        return np.asarray((pools.capacity - self._used)[pools.of_device] - self._need[self._problem.bundle[task]])

    def add_duplicate(self, task: int, device: int) -> None:
        pools, pool = self._pools, self._pools.of_device[device]
        if not are_at_most(total := self._used[pool] + pools.resident[task], pools.capacity[pool]):
            raise NoRoomError(
                f"a duplicate of {self._problem.tasks[task]!r} would bring {pools.name(pool, self._problem.machine)!r} "
                f"to {exact_bytes(total)}, and its capacity is {exact_bytes(pools.capacity[pool])}"
            )
        self._used[pool] = total


@outlined
def wire(schedule: PartialSchedule, spares: Spares, run: int, device: int) -> None:
    """Of sources that are as good, it takes the one on the same device, and then the original."""
    flow, leader = schedule.model.flow, schedule.layouts.layouts.leader
    reads = group(flow.reads, run)
    for read in range(len(reads)):
        if flow.producer[reads[read]] == NONE:
            continue
        task = best = spares.task[flow.producer[reads[read]]]
        for spare in spares.run[task]:
            if spare != NONE and schedule.times.device[spare] != NONE:
                own, least = (
                    _arrival(schedule, spares, run, spare, device),
                    _arrival(schedule, spares, run, best, device),
                )
                if is_sooner(own, least) or (schedule.times.device[spare] == device and not is_sooner(least, own)):
                    best = spare
        item = group(flow.writes, best)[spares.position[reads[read]]]
        if len(leader) and leader[run] != NONE and spares.item[leader[run]] == spares.item[item]:
            leader[run] = item
        reads[read] = item


@lean
def _arrival(schedule: PartialSchedule, spares: Spares, reader: int, source: int, device: int) -> float:
    """When all that the reader needs of the source's task would be on the device, if it came from that run."""
    model, flow, last = schedule.model, schedule.model.flow, 0.0
    for item in group(flow.reads, reader):
        if flow.producer[item] != NONE and spares.task[flow.producer[item]] == spares.task[source]:
            own = group(flow.writes, source)[spares.position[item]]
            last = max(last, timing.item_input(model, schedule.times, own, device).arrived.until)
    return last


@compiled_lean
def _wire_one(schedule: PartialSchedule, spares: Spares, run: int, device: int) -> None:
    wire(schedule, spares, run, device)
