"""A generator's ``devices``, ``heterogeneity`` and ``ccr``, applied to a graph that has costs of its own.

The tasks keep their relative work, and the items their sizes. What changes is the machine.
"""

from dataclasses import replace

import numpy as np

from hesched.scheduling.model import Costs, Floats, Indices, Links, Machine, Problem
from hesched.support import limits
from hesched.support.errors import require
from hesched.workloads.generators import cost_factors, require_count, require_number

RECOSTING = "devices", "heterogeneity", "ccr"


def recosted(
    problem: Problem,
    seed: int,
    devices: int | None = None,
    heterogeneity: float | None = None,
    ccr: float | None = None,
) -> Problem:
    """They apply in that order, so ``ccr`` is exact for the costs that were drawn."""
    if devices is None and heterogeneity is None and ccr is None:
        return problem
    require(problem.origin is None, "its times are those of a platform, so it takes no devices, heterogeneity or ccr")
    if devices is not None:
        problem = _on_like_devices(problem, require_count("devices", devices))
    if heterogeneity is not None:
        factors = cost_factors(heterogeneity, problem.cost.shape, np.random.default_rng(seed))
        problem = replace(problem, costs=replace(problem.costs, table=problem.costs.table * factors[..., None]))
    return problem if ccr is None else _at_ccr(problem, ccr)


def _on_like_devices(problem: Problem, count: int) -> Problem:
    """Each is the mean of the problem's own devices, and each link the mean of its links."""
    machine, links, constraints = problem.machine, problem.machine.links, problem.constraints
    particular = {
        "pins": constraints.pins,
        "capacities": constraints.capacity,
        "backends": problem.backends,
        "launch costs": problem.costs.launch is not None,
        "powers": machine.power,
        "delays": machine.subgraph_delay or machine.slowdowns or machine.interference,
        "links of their own kind": machine.own_copying or len(links.sizes) > 1,
    }
    for what, is_there in particular.items():
        require(not is_there, f"its devices have {what}, so others cannot take their place; leave out devices")
    limits.check_problem(len(problem.tasks), len(problem.graph.items.size), count)
    cost = problem.cost.mean(axis=1, where=np.isfinite(problem.cost))
    latency, bandwidth = 0.0, np.inf
    if len((pairs := _linked_pairs(machine))[0]):
        with np.errstate(divide="ignore"):
            latency, bandwidth = links.latency[pairs].mean(), 1 / (1 / links.bandwidth[pairs]).mean()
    like = Links.of([f"d{device}" for device in range(count)], bandwidth, latency).with_contention(links.contention)
    return replace(
        problem,
        costs=Costs(np.repeat(cost[:, None, None], count, axis=1)),
        machine=replace(Machine.distributed(like), overheads=machine.overheads, executor=machine.executor),
    )


def _at_ccr(problem: Problem, ccr: float) -> Problem:
    """All links are sped up or slowed by one factor, until the mean edge takes ``ccr`` times the mean task."""
    require_number("ccr", ccr)
    graph, machine, links = problem.graph, problem.machine, problem.machine.links
    edges, _, _ = graph.items.dependencies()
    if not len(edges) or not len((pairs := _linked_pairs(machine))[0]):
        return problem
    if not graph.items.size[edges].any():  # As in a generated graph that has no sizes of its own.
        size = graph.items.size.copy()
        size[edges] = 1.0
        graph = replace(graph, items=replace(graph.items, size=size))
    sizes = graph.items.size[edges]
    if not _mean_time(links, pairs, sizes):  # No factor makes a free link dear.
        links = Links.of(links.memories, (links.bandwidth[..., 0] > 0) * 1.0).with_contention(links.contention)
    factor = ccr * problem.cost[np.isfinite(problem.cost)].mean() / _mean_time(links, pairs, sizes)
    with np.errstate(divide="ignore", invalid="ignore"):
        bandwidth = np.where(links.bandwidth > 0, links.bandwidth / factor, 0.0)
        latency = np.where(links.latency < np.inf, links.latency * factor, np.inf)
    links = replace(links, latency=latency, bandwidth=bandwidth)
    return replace(problem, graph=graph, machine=replace(machine, links=links))


def _linked_pairs(machine: Machine) -> tuple[Indices, Indices]:
    """The memories of each two devices that have a link between them."""
    source, target = (each.ravel() for each in np.meshgrid(machine.memory, machine.memory))
    is_linked = (source != target) & np.isfinite(machine.links.time(source, target, 0.0))
    return source[is_linked], target[is_linked]


def _mean_time(links: Links, pairs: tuple[Indices, Indices], sizes: Floats) -> float:
    if len(links.sizes) == 1:  # On straight lines, the mean size takes the mean time.
        sizes = sizes.mean(keepdims=True)
    return float(links.time(pairs[0][:, None], pairs[1][:, None], sizes).mean())
