"""Where a task still has room, under capacities and colocation.

The compiled loops know neither. Before a task is weighed, the devices that are closed to it are marked as dead ends in
the partial schedule, so a problem without such constraints pays nothing for them.

Tasks that share a device form a *bundle*. Its first task chooses for all, and takes up the bytes of all. A bundle that
can run in only one pool has its bytes set aside there from the start.
"""

from collections.abc import Iterator

import numpy as np

from hesched.scheduling.budget import check_time
from hesched.scheduling.listing.partial import PartialSchedule, place, soonest_device, take_back
from hesched.scheduling.model import NONE, Flags, Floats, Indices, Problem
from hesched.scheduling.model.pools import NoRoomError, Pools, exact_bytes
from hesched.scheduling.simulation.memory import live_peaks
from hesched.scheduling.ties import are_at_most
from hesched.support.errors import listing
from hesched.support.jit import compiled
from hesched.support.references import by_reference


class Room:
    """``barred`` closes further devices, by task."""

    def __init__(self, problem: Problem, schedule: PartialSchedule, barred: Flags | None = None) -> None:
        self._problem, self._schedule, self._pools = problem, schedule, problem.pools
        self._is_cut_off, self._can_run = schedule.is_dead_end.copy(), np.isfinite(problem.cost)
        if barred is not None:
            self._can_run &= ~barred
        self._home = np.full(len(problem.tasks), NONE)
        self._need = np.bincount(problem.bundle, self._pools.resident, len(problem.tasks))
        """By bundle: its device, and the bytes that it has yet to take up."""
        self._used = np.zeros(len(self._pools.capacity))
        self._set_aside()

    @classmethod
    def of(cls, problem: Problem, schedule: PartialSchedule) -> "Room | None":
        return cls(problem, schedule) if problem.is_constrained else None

    def mark(self, tasks: Indices) -> Flags:
        """Close to each of these ready tasks the devices that it does not fit. Returns those that it does."""
        pools, bundle = self._pools, self._problem.bundle[tasks]
        home, totals = self._home[bundle, None], self._used[pools.of_device] + self._need[bundle, None]
        fits: Flags = self._can_run[tasks] & ((home == NONE) | (home == np.arange(len(pools.of_device))))
        fits &= are_at_most(totals, pools.capacity[pools.of_device])
        for row, device in np.argwhere(fits).tolist() if pools.counts_items else ():
            fits[row, device] = are_at_most(self._peaks(tasks[row], device), pools.capacity).all()
        self._schedule.is_dead_end[tasks] = self._is_cut_off[tasks] | ~fits
        return fits

    def admit(self, task: int, device: int = NONE) -> int:
        """The device if the task fits it, and otherwise the one of those that it fits where it finishes first."""
        (fits,) = self.mark(np.array([task]))
        if not fits.any():
            able = np.flatnonzero(np.isfinite(self._problem.cost[task])).tolist()
            reasons = (self.why_not(task, each) for each in able)
            raise NoRoomError(f"no device has room for task {self._problem.tasks[task]!r}: {'; '.join(reasons)}")
        if device == NONE or not fits[device]:
            device = soonest_device(self._schedule, task)
        return device if fits[device] else int(fits.argmax())

    def record(self, task: int) -> None:
        """Once the task is placed."""
        bundle, device = self._problem.bundle[task], self._schedule.times.device[task]
        self._used[self._pools.of_device[device]] += self._need[bundle]
        self._home[bundle], self._need[bundle] = device, 0.0

    def changing(self) -> list[np.ndarray]:
        """All that ``record`` writes to."""
        return [self._home, self._need, self._used]

    def why_not(self, task: int, device: int) -> str:
        problem, pools, name = self._problem, self._pools, repr(self._problem.devices[device])
        label, home = problem.constraints.colocate.get(task), self._home[problem.bundle[task]]
        if home not in (NONE, device):
            return f"{name} is closed to it, since the tasks colocated as {label!r} are on {problem.devices[home]!r}"
        peaks = self._peaks(task, device)
        if are_at_most(peaks, pools.capacity).all():
            return f"on {name} it left too little room once the plan was simulated"
        pool = int((peaks - pools.capacity).argmax())
        whose = "its" if label is None else f"{label!r}'s"
        need, holder = self._need[problem.bundle[task]], pools.name(pool, problem.machine)
        causes = [f"{whose} {exact_bytes(need)}" if need else "what is set aside there" if self._used[pool] else ""]
        cause = " and ".join(filter(None, [*causes, "the live tensors" if pools.counts_items else ""]))
        return (
            f"on {name}, {cause} would bring {holder!r} to {exact_bytes(peaks[pool])}, "
            f"and its capacity is {exact_bytes(pools.capacity[pool])}"
        )

    def _peaks(self, task: int, device: int) -> Floats:
        """By pool, with the task on the device."""
        peaks = self._used.copy()
        peaks[self._pools.of_device[device]] += self._need[self._problem.bundle[task]]
        if self._pools.counts_items and not self._is_cut_off[task, device]:
            peaks += _live_peaks_with(self._schedule, self._pools, int(task), int(device))
        return peaks

    def _set_aside(self) -> None:
        problem, pools = self._problem, self._pools
        first = pools.of_device[self._can_run.argmax(axis=1)]
        is_confined = ((pools.of_device == first[:, None]) | ~self._can_run).all(axis=1)
        np.add.at(self._used, first[is_confined], self._need[is_confined])
        self._need[is_confined] = 0.0
        for pool in np.flatnonzero(~are_at_most(self._used, pools.capacity)).tolist():
            tasks = np.flatnonzero(is_confined & (first == pool) & (pools.resident > 0))
            raise NoRoomError(
                f"what can run only in {pools.name(pool, problem.machine)!r} does not fit there: "
                f"{exact_bytes(self._used[pool])} for {listing(repr(problem.tasks[task]) for task in tasks)}, "
                f"and its capacity is {exact_bytes(pools.capacity[pool])}"
            )


def admitted(problem: Problem, schedule: PartialSchedule, order: Indices) -> Iterator[Indices]:
    """The order in pieces for a compiled loop to place: whole or, under constraints, one task at a time."""
    if not problem.is_constrained:
        yield order
        return
    room = Room(problem, schedule)
    for position, task in enumerate(order.tolist()):
        check_time()
        room.admit(task)
        yield order[position : position + 1]
        room.record(task)


@compiled
def _live_peaks_with(whole: PartialSchedule, pools: Pools, task: int, device: int) -> Floats:
    schedule, mark = by_reference(whole), whole.trial_count[0]
    place(schedule, task, device, NONE, True)
    peaks = live_peaks(whole.model, pools, whole.times)[0]
    take_back(schedule, mark)
    return peaks
