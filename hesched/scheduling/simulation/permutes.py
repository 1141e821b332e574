"""Permutes as tasks.

Once a placement says which Permutes there are, they are work like any other: each has a device, a cost, one input and
one result. So they join the problem as further tasks, after its own. The simulator, the checker and ``explain`` then
need no rule for them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import HOST, Costs, Indices, Items, Placement, Problem, TaskGraph
from hesched.scheduling.model.backends import permutes_for
from hesched.scheduling.model.layouts import FIRST, LAST, LAYOUTS, PERMUTE, Layouts, permute_name
from hesched.scheduling.model.task_graph import Operands


class _Permute(NamedTuple):
    name: str
    item: int
    layout: int
    reads: list[int]
    """The places, among the items' reads, of those that get its result. It runs just before the first."""


def with_permutes(problem: Problem, placement: Placement) -> tuple[Problem, Placement]:
    permutes = _needed(problem, placement) if problem.costs.has_layouts else []
    if not permutes:
        return problem, placement
    first = problem.graph.items.read_task[[permute.reads[0] for permute in permutes]]
    device, backend = placement.device[first], placement.backend[first]
    added = len(problem.tasks) + np.arange(len(permutes))
    placement = replace(
        placement,
        device=np.append(placement.device, device),
        backend=np.append(placement.backend, backend),
        order=np.insert(placement.order, np.argsort(placement.order)[first], added),
        rank=np.append(placement.ranks, np.full(len(permutes), np.inf)) if placement.rank is not None else None,
    )
    return replace(
        problem, graph=_graph(problem.graph, permutes), costs=_costs(problem, permutes, device, backend)
    ), placement


def _needed(problem: Problem, placement: Placement) -> list[_Permute]:
    items, machine, device = problem.graph.items, problem.machine, placement.device
    made, wanted, _ = permutes_for(problem, device, placement.backend)
    misfits = np.flatnonzero(
        problem.costs.layouts.varies[items.read_item] & (made[items.read_item] != wanted[items.read_task])
    )
    position, permutes = np.argsort(placement.order), dict[str, _Permute]()
    for read in sorted(misfits.tolist(), key=lambda read: position[items.read_task[read]]):
        item, task = int(items.read_item[read]), items.read_task[read]
        memory = machine.memory[device[task]]
        where = None if memory == HOST else machine.links.memories[memory]
        name = permute_name(problem.graph.item_name(item), LAYOUTS[wanted[task]], where)
        permutes.setdefault(name, _Permute(name, item, wanted[task], [])).reads.append(read)
    for name, home in (placement.permuting_devices or {}).items():
        if name in permutes:
            permutes[name].reads.sort(key=lambda read: problem.devices[device[items.read_task[read]]] != home)
    # Those before one task go in the order of its inputs, whichever other readers were to come first.
    return sorted(permutes.values(), key=lambda x: (position[items.read_task[x.reads[0]]], x.reads[0]))


def _graph(graph: TaskGraph, permutes: list[_Permute]) -> TaskGraph:
    items, sources = graph.items, [permute.item for permute in permutes]
    added, results = (count + np.arange(len(permutes)) for count in (len(graph.tasks), len(items.size)))
    read_item, operands, names = items.read_item.copy(), list(graph.operands), dict(items.names)
    for result, permute in zip(results.tolist(), permutes, strict=True):
        read_item[permute.reads] = result
        names[permute.item] = names[result] = graph.item_name(permute.item)
        for task in items.read_task[permute.reads] if operands else ():
            own = tuple(result if item == permute.item else item for item in operands[task].items)
            operands[task] = operands[task]._replace(items=own)
    return replace(
        graph,
        tasks=(*graph.tasks, *(permute.name for permute in permutes)),
        items=Items(
            np.append(items.size, items.size[sources]),
            np.append(items.producer, added),
            np.append(items.is_output, np.zeros(len(permutes), np.bool_)),
            np.append(read_item, sources),
            np.append(items.read_task, added),
            names,
        ),
        op_types=(*(graph.op_types or [None] * len(graph.tasks)), *[PERMUTE] * len(permutes)),
        operands=(*operands, *(Operands((item,)) for item in sources)) if operands else (),
        permutes=len(permutes),
    )


def _costs(problem: Problem, permutes: list[_Permute], device: Indices, backend: Indices) -> Costs:
    """A Permute can run just where it was put. It counts under the backend of the task that it is for."""
    costs, layouts, count = problem.costs, problem.costs.layouts, len(permutes)
    item, layout = np.array([(permute.item, permute.layout) for permute in permutes]).T
    table = np.full((count, *costs.table.shape[1:]), np.inf)
    table[np.arange(count), device, backend] = layouts.time[item, device, layout]
    estimated = np.zeros((len(problem.tasks) + count, *table.shape[1:]), np.bool_)
    estimated[:-count] = False if costs.estimated is None else costs.estimated
    estimated[-count:] = layouts.estimated[item, :, layout][..., None]
    own = Layouts.channels_first(count, table.shape[2], count, table.shape[1])
    own.reads[layout == FIRST] = own.writes[layout == LAST] = LAST
    own.varies.fill(True)
    return Costs(
        np.concatenate([costs.table, table]),
        costs.backends,
        None if costs.launch is None else np.concatenate([costs.launch, layouts.launch[item, :, layout]]),
        estimated,
        costs.timings,
        Layouts._make(map(np.concatenate, zip(layouts, own, strict=True))),
    )
