"""Several problems for one machine, side by side as one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from hesched.scheduling.model.arrays import NONE, Indices
from hesched.scheduling.model.costs import Constraints, Costs
from hesched.scheduling.model.layouts import Layouts
from hesched.scheduling.model.plan import Origin
from hesched.scheduling.model.problem import Problem
from hesched.scheduling.model.problem_file import document_of
from hesched.scheduling.model.task_graph import Items, TaskGraph
from hesched.support.digests import digest
from hesched.support.errors import listing, require

_OF_THE_MACHINE = (
    *("devices", "backends", "memories", "device_memories", "capacity", "alignment", "subgraph_delay", "power"),
    *("exclusive_links", "contention", "own_copying", "slowdowns", "executor"),
)
_MEASURED = "bandwidth", "latency", "link_sizes", "overheads", "company"
"""Two profiles of one platform differ in these, and the first problem's then hold."""


def joined(problems: Mapping[str, Problem]) -> Problem:
    """Each one's tasks, items and colocations get the prefix ``label/``."""
    _require_one_machine(problems)
    parts, prefixes = list(problems.values()), [f"{label}/" for label in problems]
    tasks = list(accumulate((len(each.tasks) for each in parts[:-1]), initial=0))
    items = list(accumulate((len(each.graph.items.size) for each in parts[:-1]), initial=0))

    def by_task(own: Sequence[Mapping[int, Any]]) -> dict[int, Any]:
        return {first + task: value for first, each in zip(tasks, own, strict=True) for task, value in each.items()}

    pairs = zip(prefixes, parts, strict=True)
    labels = [{task: prefix + label for task, label in each.constraints.colocate.items()} for prefix, each in pairs]
    names = "pins", "memory", "release", "deadline"
    own = {name: by_task([getattr(each.constraints, name) for each in parts]) for name in names}
    constraints: Constraints = replace(parts[0].constraints, colocate=by_task(labels), **own)  # type: ignore[arg-type]
    graph = _graph([each.graph for each in parts], prefixes, tasks, items)
    return Problem(graph, _costs(parts, items), parts[0].machine, constraints, _origin(problems))


def _require_one_machine(problems: Mapping[str, Problem]) -> None:
    (label, first), *others = problems.items()
    expected = _machine_document(first)
    for other, problem in others:
        platforms = {each.origin and each.origin.platform_fingerprint for each in (first, problem)}
        require(len(platforms) == 1, f"{label!r} and {other!r} were not made for the same platform")
        found, keys = _machine_document(problem), _OF_THE_MACHINE + (() if first.origin else _MEASURED)
        differing = [key for key in keys if found.get(key) != expected.get(key)]
        require(
            not differing,
            f"problems are joined on one machine, but {label!r} and {other!r} differ in {listing(differing)}",
        )


def _machine_document(problem: Problem) -> dict[str, Any]:
    costs = Costs(problem.costs.table[:0], problem.backends)
    return document_of(TaskGraph((), Items.of([])), costs, problem.machine, problem.constraints, None)


def _shifted(indices: Sequence[Indices], firsts: Sequence[int]) -> Indices:
    return np.concatenate(
        [np.where(own == NONE, NONE, own + first) for own, first in zip(indices, firsts, strict=True)]
    )


def _graph(graphs: Sequence[TaskGraph], prefixes: Sequence[str], tasks: list[int], items: list[int]) -> TaskGraph:
    parts, own = list(zip(graphs, prefixes, tasks, items, strict=True)), [graph.items for graph in graphs]
    require(
        len({bool(x.operands) for x in graphs if x.tasks}) < 2, "a network's problem cannot be joined with a task graph"
    )
    has_types = any(graph.op_types for graph in graphs)
    return TaskGraph(
        tuple(prefix + name for graph, prefix, _, _ in parts for name in graph.tasks),
        Items(
            np.concatenate([each.size for each in own]),
            _shifted([each.producer for each in own], tasks),
            np.concatenate([each.is_output for each in own]),
            _shifted([each.read_item for each in own], items),
            _shifted([each.read_task for each in own], tasks),
            {first + item: prefix + name for x, prefix, _, first in parts for item, name in x.items.names.items()},
            frozenset(first + item for x, _, _, first in parts for item in x.items.quantized),
        ),
        op_types=tuple(x.op_type(task) for x in graphs for task in range(len(x.tasks))) if has_types else (),
        absorbed={prefix + name: first + task for x, prefix, first, _ in parts for name, task in x.absorbed.items()},
        operands=tuple(
            each._replace(items=tuple(first + item for item in each.items))
            for graph, _, _, first in parts
            for each in graph.operands
        ),
        views=frozenset(first + task for graph, _, first, _ in parts for task in graph.views),
        attributes={first + task: own for graph, _, first, _ in parts for task, own in graph.attributes.items()},
    )


def _costs(parts: Sequence[Problem], items: list[int]) -> Costs:
    own = [each.costs for each in parts]
    launch = np.concatenate([np.zeros(x.table.shape[:2]) if x.launch is None else x.launch for x in own])
    estimated = np.concatenate([np.zeros(x.table.shape, np.bool_) if x.estimated is None else x.estimated for x in own])
    costs = Costs(
        np.concatenate([each.table for each in own]),
        own[0].backends,
        launch if launch.any() else None,
        estimated if estimated.any() else None,
    )
    if not any(each.has_layouts for each in own):
        return costs
    layouts = [
        x.costs.layouts
        if x.costs.has_layouts
        else Layouts.channels_first(len(x.tasks), len(x.backends), len(x.graph.items.size), len(x.devices))
        for x in parts
    ]
    together = Layouts._make(map(np.concatenate, zip(*layouts, strict=True)))
    return replace(costs, layouts=together._replace(leader=_shifted([each.leader for each in layouts], items)))


def _origin(problems: Mapping[str, Problem]) -> Origin | None:
    """It keeps the unit of time and the tags. No one graph has its fingerprint, so its plans cannot be compiled."""
    origins = [each.origin for each in problems.values() if each.origin]
    if not origins:
        return None
    fingerprint = digest([[label, each.graph_fingerprint] for label, each in zip(problems, origins, strict=True)])
    own: dict[str, Any] = {"rewrites": (), "shapes": (), "basis": None, "unwelcome": ()}
    return replace(origins[0], graph=" + ".join(problems), graph_fingerprint=fingerprint, **own)
