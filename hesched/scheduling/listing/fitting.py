"""Making a placement fit its capacities and colocation.

Some schedulers choose devices without a partial schedule, and a partial schedule's times are not always the final ones.
So every placement passes through here. One that does not fit is placed again in its own order, and each task keeps its
device if it has room there.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np

from hesched.scheduling.budget import check_time
from hesched.scheduling.listing.frontier import Frontier
from hesched.scheduling.listing.room import Room
from hesched.scheduling.model import NONE, Flags, Indices, Placement, Problem, ranks_of, ready_order
from hesched.scheduling.model.pools import NoRoomError, exact_bytes
from hesched.scheduling.simulation.memory import live_peaks
from hesched.scheduling.simulation.simulator import executed, in_executor_order, makespan_of, simulated
from hesched.scheduling.simulation.timing import cost_model
from hesched.scheduling.ties import are_at_most

_MOST_PACKING_STEPS = 200_000
_DRAWN_TASKS = 20_000
"""Orders are drawn until they have so many tasks together."""


def fitted(problem: Problem, placement: Placement) -> Placement:
    """The placement itself if it fits. Otherwise it also loses any duplicates."""
    if not placement.unfolded(problem)[0].is_constrained or fits(problem, placement):
        return placement
    placement = placement.without_duplicates()
    barred = np.zeros(problem.cost.shape, np.bool_)
    while True:
        replayed = _replayed(problem, placement, barred)
        if (overflow := _overflow(problem, replayed)) is None:
            return replayed
        pool, peak, suspects = overflow
        is_inside = problem.pools.of_device == pool
        can_leave = (np.isfinite(problem.cost) & ~barred & ~is_inside).any(axis=1)
        if not can_leave[suspects].any():
            raise NoRoomError(
                f"{problem.pools.name(pool, problem.machine)!r} would hold {exact_bytes(peak)}, its capacity is "
                f"{exact_bytes(problem.pools.capacity[pool])}, and no other device has room for any of its tasks"
            )
        barred[problem.bundle == problem.bundle[suspects[can_leave[suspects].argmax()]]] |= is_inside


def shortest_fit(problem: Problem, attempts: Iterable[Callable[[], Placement]]) -> Placement:
    """Of the attempts that can be made to fit, the one with the least makespan; the first among equals."""
    best, least, failure = None, np.inf, NoRoomError()
    for attempt in attempts:
        check_time()
        try:
            placement = fitted(problem, attempt())
        except NoRoomError as error:
            failure = error
        else:
            if (makespan := makespan_of(problem, placement)) < least or best is None:
                best, least = placement, makespan
    if best is None:
        raise failure
    return best


def fits(problem: Problem, placement: Placement) -> bool:
    problem, placement = placement.unfolded(problem)
    device = placement.device
    can_run = np.isfinite(problem.cost[np.arange(len(device)), device]).all()
    return bool(can_run and (device == device[problem.bundle]).all()) and _overflow(problem, placement) is None


def _overflow(problem: Problem, placement: Placement) -> tuple[int, float, Indices] | None:
    """A pool that overflows, its peak, and its tasks, those that start nearest to the peak first."""
    pools, tasks = problem.pools, len(problem.tasks)
    peaks, lateness = pools.held(placement.device), np.zeros((len(pools.capacity), tasks))
    if pools.counts_items:
        lowered, steps = executed(problem, placement)
        simulation = simulated(lowered, steps)
        live, when = live_peaks(cost_model(lowered), lowered.pools, simulation.times)
        peaks, lateness = peaks + live, np.abs(simulation.start[:tasks] - when[:, None])
    for pool in np.flatnonzero(~are_at_most(peaks, pools.capacity)).tolist():
        nearest = np.argsort(lateness[pool], kind="stable")
        return pool, peaks[pool], nearest[pools.of_device[placement.device[nearest]] == pool]
    return None


def _replayed(problem: Problem, placement: Placement, barred: Flags) -> Placement:
    frontier = Frontier(problem)
    frontier.room = Room(problem, frontier.schedule, barred)
    for task in ready_order(problem.graph.flow, ranks_of(in_executor_order(problem, placement).order), False).tolist():
        frontier.place(task, placement.device[task], int(placement.backend[task]))
    return frontier.placement(placement.rank)


def any_fit(problem: Problem) -> Placement | None:
    """Some placement that fits and needs no missing link, however slow, for when every heuristic has failed."""
    if (device := _packed(problem)) is None:
        return None
    for placement in _shuffles(problem, device):
        with suppress(NoRoomError):
            if makespan_of(problem, fit := fitted(problem, placement)) < np.inf:
                return fit
    return None


def _shuffles(problem: Problem, device: Indices) -> Iterator[Placement]:
    """Which tensors are live together depends on the order too, so after the packing come drawn placements."""
    yield Placement.on(problem, device, problem.order)
    random = np.random.default_rng(0)
    for _ in range(_DRAWN_TASKS // len(device)):
        yield Placement.drawn(problem, random)


def _packed(problem: Problem) -> Indices | None:
    """Devices under which the resident bytes fit, by backtracking from the largest bundle down."""
    pools, device = problem.pools, problem.cost.argmin(axis=1)
    need = np.bincount(problem.bundle, pools.resident, len(device))
    is_free = np.isfinite(problem.cost) & np.isinf(pools.capacity[pools.of_device])
    device = np.where(is_free.any(axis=1), is_free.argmax(axis=1), device)
    bundles = [each for each in np.argsort(-need, kind="stable").tolist() if need[each] and not is_free[each].any()]

    stack, seen = [(0, NONE, (0.0,) * len(pools.capacity))], set[object]()
    while stack and len(seen) < _MOST_PACKING_STEPS:
        check_time()
        count, chosen, used = stack.pop()
        if count:
            device[bundles[count - 1]] = chosen
        if count == len(bundles):
            return np.asarray(device[problem.bundle])
        if (count, used) not in seen:
            seen.add((count, used))
            for each in np.flatnonzero(np.isfinite(problem.cost[bundles[count]])).tolist():
                pool = pools.of_device[each]
                if are_at_most(total := used[pool] + need[bundles[count]], pools.capacity[pool]):
                    stack.append((count + 1, each, (*used[:pool], total, *used[pool + 1 :])))
    return None
