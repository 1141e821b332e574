"""The devices that are open to a policy: those that are safe for a task whatever the policy does with the others.

A policy does not look ahead, and a task's weights must be in place before the run. So colocation, capacities and
missing links are settled beforehand. Each task starts from its device in a static plan that fits, and every further
device is opened that can do no harm.
"""

import numpy as np

from hesched.scheduling.listing.choices import CHOICES, place_by_rank
from hesched.scheduling.listing.fitting import any_fit, fitted
from hesched.scheduling.listing.ranks import upward
from hesched.scheduling.model import HOST, NONE, Flags, Problem
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.ties import are_at_most


def open_devices(problem: Problem) -> Flags | None:
    """By task and device. There are none if a capacity holds the live tensors only under some orders."""
    is_open = np.isfinite(problem.cost)
    if not problem.is_constrained and problem.machine.links.is_complete:
        return is_open
    is_home = _homes(problem)
    is_open &= is_home | (np.bincount(problem.bundle, minlength=len(is_open))[problem.bundle] == 1)[:, None]
    if problem.is_constrained:
        for pool in np.flatnonzero(np.isfinite(problem.pools.capacity)).tolist():
            if not _close_when_full(problem, pool, is_home, is_open):
                return None
    if problem.machine.links.is_complete:
        return is_open
    return _linked(problem, is_home, is_open) if is_open[is_home].all() else None


def linked_devices(problem: Problem) -> Flags:
    """Those that missing links alone leave open."""
    can_run = np.isfinite(problem.cost)
    return can_run if problem.machine.links.is_complete else _linked(problem, _homes(problem), can_run)


def _homes(problem: Problem) -> Flags:
    """By task and device: where HEFT has it, or else any placement that fits."""
    try:
        placement = fitted(problem, place_by_rank(problem, upward(problem), CHOICES["earliest-finish"](problem), True))
    except NoRoomError:
        if (packed := any_fit(problem)) is None:
            raise
        placement = packed
    return np.asarray(placement.device[:, None] == np.arange(len(problem.devices)))


def _close_when_full(problem: Problem, pool: int, is_home: Flags, is_open: Flags) -> bool:
    """Admit tasks while all of them fit at once, with their tensors. Say whether every task still has a device.

    First come those that have nowhere else to go, and then those that the static plan has here.
    """
    pools, graph, is_inside = problem.pools, problem.graph, problem.pools.of_device == pool
    if pool == HOST and pools.counts_items:  # Every input and output passes through it, wherever its tasks are.
        return False
    is_unlimited = np.isinf(pools.capacity[pools.of_device])
    belongs = np.asarray(is_home[:, is_inside].any(axis=1))
    is_bound = belongs & ~(is_open[:, is_unlimited].any(axis=1) & pools.counts_items)
    footprint = pools.footprint * pools.counts_items * (2 if problem.costs.has_layouts else 1)
    used, is_counted = 0.0, np.zeros(len(footprint), np.bool_)
    for task in np.lexsort((~belongs, ~is_bound)).tolist():
        if is_open[task, is_inside].any():
            items = [item for item in (*graph.reads(task), *graph.writes(task)) if not is_counted[item]]
            if are_at_most(total := used + pools.resident[task] + footprint[items].sum(), pools.capacity[pool]):
                used, is_counted[items] = total, True
            elif is_bound[task]:
                return False
            else:
                is_open[task, is_inside] = False
    return True


def _linked(problem: Problem, is_home: Flags, candidates: Flags) -> Flags:
    """A device is opened if links join it to every device that is open to a neighbouring task by then."""
    graph, memory, memories = problem.graph, problem.machine.memory, np.arange(len(problem.machine.links.memories))
    has_link = np.isfinite(problem.machine.links.time(memories[:, None], memories, 0.0))
    is_open = is_home.copy()
    for task in problem.order.tolist():
        sources = memory[is_open[graph.predecessors(task)].any(axis=0)].tolist()
        targets = memory[is_open[graph.successors(task)].any(axis=0)].tolist()
        sources += [HOST] if NONE in graph.items.producer[graph.reads(task)] else []
        targets += [HOST] if graph.items.is_output[graph.writes(task)].any() else []
        is_open[task] |= candidates[task] & (has_link[sources].all(axis=0) & has_link[:, targets].all(axis=1))[memory]
    return is_open
