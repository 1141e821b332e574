"""The checker's part for copies that share bandwidth. Like the rest, it shares no code with the simulator.

The plan says which copies are flowing at each moment, and that fixes their max-min fair rates. At those rates, each
must have moved just its data when it is said to finish. It may not linger either: by slowing a second copy, it would
leave more bandwidth for a third.
"""

import numpy as np

from hesched.scheduling.model import Copies, Floats, Indices, Problem
from hesched.support.errors import PlanError
from hesched.support.jit import compiled

_FULL = 1 - 1e-12
"""The share of its bandwidth at which a resource counts as full."""


def check_sharing(problem: Problem, copies: Copies, slack: float) -> None:
    links, size = problem.machine.links, problem.graph.items.size[copies["item"]]
    memories, bandwidth = len(links.memories), links.bandwidth[..., -1]
    limit = np.where(np.isfinite(bandwidth) & ~np.eye(memories, dtype=bool), bandwidth, 0.0)
    flows = (size > 0) & (limit[copies["source"], copies["target"]] > 0)
    copies, size = copies[flows], size[flows]
    source, target, finish = copies["source"], copies["target"], copies["finish"]
    alone, own = links.time(source, target, size), limit[source, target]
    data = np.minimum(size, alone * own)
    begin = np.minimum(copies["start"] + alone - data / own, finish)

    # The resources are the links in use, then each memory's port for sending, and then each one's for receiving.
    used, link = np.unique(source * memories + target, return_inverse=True)
    capacity = np.concatenate([limit.ravel()[used], limit.max(axis=1), limit.max(axis=0)])
    first_port = len(used)
    route = np.column_stack([np.arange(first_port), *np.divmod(used, memories)])
    route += [0, first_port, first_port + memories]
    moments = np.concatenate([begin, finish])
    moved = _moved(moments, np.argsort(moments, kind="stable"), link, route, capacity)
    for copy in np.flatnonzero(~(np.abs(moved - data) <= slack * own))[:1].tolist():
        name, memory = problem.graph.item_name(copies["item"][copy]), links.memories[target[copy]]
        raise PlanError(
            f"the copy of {name!r} to {memory!r} must move {data[copy]:g}, "
            f"but its fair share of the bandwidth moves {moved[copy]:g} by its finish at {finish[copy]:g}"
        )


@compiled
def _moved(moments: Floats, in_order: Indices, link: Indices, route: Indices, capacity: Floats) -> Floats:
    """By copy. ``moments`` has all their beginnings, and then all their finishes."""
    moved, flows, so_far, now = np.zeros(len(link)), np.zeros(len(route), np.int64), np.zeros(len(route)), 0.0
    for moment in in_order:
        if moments[moment] > now:
            _add_shares(so_far, moments[moment] - now, flows, route, capacity)
            now = moments[moment]
        copy, change = moment % len(link), 1 if moment < len(link) else -1
        flows[link[copy]] += change
        moved[copy] -= change * so_far[link[copy]]
    return moved


@compiled
def _add_shares(so_far: Floats, time: float, flows: Indices, route: Indices, capacity: Floats) -> None:
    """By link: add what each of its flows moves in this time. All rates rise alike, each until a resource is full."""
    rising, load = np.flatnonzero(flows), np.zeros(len(capacity))
    users, count = np.zeros(len(capacity), np.int64), len(rising)
    for link in rising:
        for part in range(3):
            users[route[link, part]] += flows[link]
    while count:
        rise = np.inf
        for resource in range(len(users)):
            if users[resource]:
                rise = min(rise, (capacity[resource] - load[resource]) / users[resource])
        for resource in range(len(users)):
            load[resource] += rise * users[resource]
        were_rising, count = count, 0
        for place in range(were_rising):
            link, is_stopped = rising[place], False
            so_far[link] += rise * time
            for part in range(3):
                is_stopped |= load[route[link, part]] >= _FULL * capacity[route[link, part]]
            if is_stopped:
                for part in range(3):
                    users[route[link, part]] -= flows[link]
            else:
                rising[count], count = link, count + 1
