"""Problems from networkx graphs, and back."""

from collections.abc import Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from hesched.formats.task_graphs.attributes import EDGE_KEYS, NODE_KEYS, amounts, key_among, note_unread
from hesched.formats.task_graphs.work_graph import UNIT_COSTS_ADVICE, MachineOptions, Repairs, WorkGraph, finite_number
from hesched.scheduling.model import NONE, PARALLEL, Overheads, Problem, executor_named
from hesched.scheduling.model.attributes import plain_attributes
from hesched.support import limits
from hesched.support.errors import InputError, listing, require, require_type, warn

_TAKEN = "cost", "pin"


def from_networkx(
    graph: "nx.DiGraph[Any]",
    *,
    speeds: Sequence[float] | str | None = None,
    bandwidth: ArrayLike | None = None,
    latency: ArrayLike | None = None,
    unit_costs: bool = False,
    contention: str | None = None,
) -> Problem:
    """A problem from a graph whose nodes have a ``cost`` and whose edges a ``size``; ``weight`` stands for either.

    A cost is a list with a time for each device, or one amount of work to divide by ``speeds``. The graph's own
    ``devices``, ``bandwidth``, ``latency``, ``exclusive_links``, ``contention`` and ``executor`` are used if it has
    them. By default an edge's size is its time. With ``unit_costs``, every task has the work 1. A node's other
    attributes become its task's, as far as a problem file could hold them.
    """
    require_type("graph", graph, nx.DiGraph)
    exclusive, executor = graph.graph.get("exclusive_links", False), graph.graph.get("executor", PARALLEL.name)
    require_type("exclusive_links", exclusive, bool, np.bool_)
    require_type("executor", executor, str)
    repairs = Repairs()
    problem = _in_papers_model(graph, MachineOptions(speeds, bandwidth, latency, unit_costs), repairs)
    defaults = graph.graph.get("node_default", {})
    if attributes := {str(node): own for node, data in graph.nodes.items() if (own := _own({**defaults, **data}))}:
        problem = problem.with_attributes(attributes)
    repairs.note_ignored(problem)
    if summary := repairs.summary():
        warn(summary)
    links = problem.machine.links.as_declared(bool(exclusive), graph.graph.get("contention"))
    machine = replace(problem.machine, links=links, executor=executor_named(executor))
    return replace(problem, machine=machine).with_contention(contention)


def _in_papers_model(graph: "nx.DiGraph[Any]", options: MachineOptions, repairs: Repairs) -> Problem:
    tasks = [str(node) for node in graph]
    nodes = [(f"node {str(node)!r}", data) for node, data in graph.nodes(data=True)]
    costs = [_amount(graph, "node", place, data, repairs) for place, data in nodes]
    for (place, _), cost in zip(nodes, costs, strict=True):
        require(cost is not None or options.unit_costs, f"{place} has no 'cost' or 'weight'; {UNIT_COSTS_ADVICE}")
    edges = []
    for source, target, data in graph.edges(data=True):
        size = _amount(graph, "edge", f"edge {str(source)!r} -> {str(target)!r}", data, repairs)
        edges.append((str(source), str(target), 0.0 if size is None else size))
    bandwidth = graph.graph.get("bandwidth", 1.0) if options.bandwidth is None else options.bandwidth
    latency = graph.graph.get("latency", 0.0) if options.latency is None else options.latency
    devices = graph.graph.get("devices")
    if all(cost is None or np.isscalar(cost) for cost in costs) and (costs or devices is None):
        work = [
            finite_number("cost", 0 if cost is None else cost, place)
            for (place, _), cost in zip(nodes, costs, strict=True)
        ]
        machine = replace(options, bandwidth=bandwidth, latency=latency)
        return machine.load(WorkGraph(tasks, work, edges), repairs).problem
    require(options.speeds is None, "the nodes have a cost for each device, so the graph takes no speeds")
    require(not options.unit_costs, "the nodes have a cost for each device, so the graph takes no unit_costs")
    limits.check_problem(len(tasks), len(edges), max((len(x) for x in costs if isinstance(x, Sized)), default=0))
    pins: dict[str | int, str | int] = {str(node): data["pin"] for node, data in graph.nodes.items() if "pin" in data}
    return Problem.from_arrays(
        costs, edges, bandwidth=bandwidth, latency=latency, tasks=tasks, devices=devices, pins=pins
    )


def _own(data: dict[Any, Any]) -> dict[str, Any]:
    """A node may carry any object at all, and that is no reason to refuse the graph."""
    own: dict[str, Any] = {}
    for name, value in data.items():
        if name not in _TAKEN and ("cost" in data or str(name).lower() not in NODE_KEYS):
            with suppress(InputError):
                own |= plain_attributes({name: value})
    return own


def _amount(graph: "nx.DiGraph[Any]", kind: str, place: str, data: dict[str, Any], repairs: Repairs) -> Any:
    """A node's cost or an edge's size. ``nx.read_graphml`` leaves the defaults with the graph, and applies none."""
    keys = NODE_KEYS if kind == "node" else EDGE_KEYS
    given = amounts([*graph.graph.get(f"{kind}_default", {}).items(), *data.items()], keys, is_node=kind == "node")
    note_unread(given, place, repairs)
    if key := key_among(data, [key for key in keys if key.islower()]):  # These come before any other spelling.
        return data[key]
    key = key_among(given, keys)
    return given[key] if key else None


def to_networkx(problem: Problem) -> "nx.DiGraph[str]":
    """The problem in the form that ``from_networkx`` reads. It warns of what that form has no room for.

    An edge's ``size`` is all the data between its two tasks.
    """
    require_type("problem", problem, Problem)
    if left_out := _left_out(problem):
        warn(f"a networkx graph has no room for {listing(left_out)}, so its times will differ; problem.save keeps all")
    if any(name in own for own in problem.graph.attributes.values() for name in _TAKEN):
        warn("a node's 'cost' and 'pin' have their own meaning, so tasks' attributes of these names are left out")
    links, memory, items = problem.machine.links, problem.machine.memory, problem.graph.items
    pairs, shares_memory = np.ix_(memory, memory), np.equal.outer(memory, memory)
    graph: nx.DiGraph[str] = nx.DiGraph(
        devices=list(problem.devices),
        bandwidth=np.where(shares_memory, np.inf, links.bandwidth[..., 0][pairs]).tolist(),
        latency=np.where(shares_memory, 0.0, links.latency[..., 0][pairs]).tolist(),
        exclusive_links=links.exclusive,
        executor=problem.machine.executor.name,
    )
    if links.has_ports:
        graph.graph["contention"] = links.contention
    for name, cost in zip(problem.tasks, problem.costs.table.min(axis=2).tolist(), strict=True):
        graph.add_node(name, cost=cost)
    for task in problem.graph.attributes:
        graph.nodes[problem.tasks[task]].update({k: x for k, x in problem.attributes(task).items() if k not in _TAKEN})
    for task, device in problem.constraints.pins.items():
        graph.nodes[problem.tasks[task]]["pin"] = problem.devices[device]
    producers, sizes = items.producer[items.read_item].tolist(), items.size[items.read_item].tolist()
    for producer, consumer, size in zip(producers, items.read_task.tolist(), sizes, strict=True):
        if producer != NONE:
            ends = problem.tasks[producer], problem.tasks[consumer]
            graph.add_edge(*ends, size=size + (graph.edges[ends]["size"] if graph.has_edge(*ends) else 0.0))
    return graph


def _left_out(problem: Problem) -> list[str]:
    machine, items = problem.machine, problem.graph.items
    is_read_twice = np.bincount(items.read_item, minlength=1).max() > 1
    shares_memories = len(set(machine.memory.tolist())) < len(machine.devices)
    has = {
        "inputs and outputs": (items.producer == NONE).any() or items.is_output.any(),
        "copies that serve several tasks or devices": machine.has_queues and (is_read_twice or shares_memories),
        "links' curves": len(machine.links.sizes) > 1,
        "launches": problem.costs.launch is not None,
        "overheads": machine.overheads != Overheads(),
        "interference": machine.interference is not None,
        "changes of layout": problem.costs.has_layouts,
        "subgraph delays": machine.subgraph_delays.any(),
        "capacities": problem.constraints.capacity,
        "releases and deadlines": problem.constraints.release or problem.constraints.deadline,
        "devices' own copying": machine.own_copying,
        "powers": machine.power,
        "colocation": problem.constraints.colocate,
    }
    return [part for part, is_there in has.items() if is_there]
