"""The task graph: tasks, and the data items that they pass to each other.

An item has one producer and any number of consumers, as a tensor does. An edge of a classic task graph is an item
with one consumer.
"""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hesched.scheduling.model.arrays import NONE, Flags, Floats, Groups, Index, Indices, group, require_distinct
from hesched.support.errors import InputError, require
from hesched.support.jit import compiled, inlined

BACKWARD = "backward"
"""The type of a task in the backward pass of training. It goes through a pipeline's stages in reverse."""

_LONGEST_CYCLE_SHOWN = 20


class Item(NamedTuple):
    """A piece of data. Without a producer it is an input, and starts in host memory."""

    size: float
    producer: int | None
    consumers: Sequence[int]
    is_output: bool = False
    name: str | None = None
    quantized: bool = False


_PRODUCTS = "Conv", "ConvTranspose", "Gemm", "MatMul"


class Operands(NamedTuple):
    """What ONE looks at in an op, beyond its type."""

    items: tuple[int, ...]
    """The item in each input slot that is not a constant. One item can fill several."""
    constant_bytes: int = 0
    quantized: bool = False
    depthwise: bool = False
    fallback: bool = False
    residual: bool = False
    """Whether its last item is added to its result, which in ONE takes an op of its own."""
    random: bool = False


class Duplicate(NamedTuple):
    """A further run of a task, on another device than its original's."""

    name: str
    device: str
    readers: tuple[tuple[str, str], ...] = ()
    """The task and device of each run that reads this one's results, and not the original's."""


@dataclass(frozen=True, eq=False)
class Items:
    """Every data item, a column for each field. Each (``read_item``, ``read_task``) pair is one consumer."""

    size: Floats
    producer: Indices
    is_output: Flags
    read_item: Indices
    read_task: Indices
    names: Mapping[int, str] = field(default_factory=dict)
    quantized: frozenset[int] = frozenset()

    @classmethod
    def of(cls, items: Sequence[Item]) -> "Items":
        reads = [(index, task) for index, item in enumerate(items) for task in dict.fromkeys(item.consumers)]
        read_item, read_task = np.array(reads, np.int64).reshape(-1, 2).T.copy()
        return cls(
            np.array([item.size for item in items], np.float64),
            np.array([NONE if item.producer is None else item.producer for item in items], np.int64),
            np.array([item.is_output for item in items], np.bool_),
            read_item,
            read_task,
            {index: item.name for index, item in enumerate(items) if item.name is not None},
            frozenset(index for index, item in enumerate(items) if item.quantized),
        )

    @classmethod
    def of_edges(cls, source: Indices, target: Indices, size: Floats) -> "Items":
        return cls(size, source, np.zeros(len(size), np.bool_), np.arange(len(size)), target)

    def dependencies(self) -> tuple[Indices, Indices, Indices]:
        """The item, the producer and the consumer of every read but those of inputs."""
        producer = self.producer[self.read_item]
        is_computed = producer != NONE
        return self.read_item[is_computed], producer[is_computed], self.read_task[is_computed]


class Dataflow(NamedTuple):
    """Who writes and reads each item, in the form that compiled code takes."""

    size: Floats
    producer: Indices
    is_output: Flags
    consumers: Groups
    """By item."""
    reads: Groups
    writes: Groups
    """Each task's items."""


@dataclass(frozen=True, eq=False)
class TaskGraph:
    tasks: tuple[str, ...]
    items: Items
    op_types: tuple[str | None, ...] = ()
    absorbed: Mapping[str, int] = field(default_factory=dict)
    """The task that each fused-away node became part of."""
    operands: tuple[Operands, ...] = ()
    views: frozenset[int] = frozenset()
    """The tasks whose results are their inputs' own bytes, and that touch none of them."""
    permutes: int = 0
    """So many of the last tasks are the Permutes of one placement. The graph that a scheduler sees has none."""
    duplicates: tuple[Duplicate, ...] = ()
    """Likewise for the tasks just before those."""
    attributes: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    """By task: the user's own, which hesched only carries."""

    def __post_init__(self) -> None:
        require_distinct("tasks", self.tasks)
        is_size = np.isfinite(self.items.size) & (self.items.size >= 0)
        if not is_size.all():
            item = int(is_size.argmin())
            raise InputError(
                f"{self.item_name(item)!r} has size {self.items.size[item]}; a size must be finite, and not negative"
            )
        for task, operands in enumerate(self.operands):
            require(
                set(operands.items) == set(self.reads(task)), f"the operands of {self.tasks[task]!r} are not its inputs"
            )
        if len(self.order) < len(self.tasks):
            raise InputError(f"the tasks form a cycle: {' -> '.join(self._cycle())}")

    @property
    def first_permute(self) -> int:
        return len(self.tasks) - self.permutes

    @property
    def first_duplicate(self) -> int:
        return self.first_permute - len(self.duplicates)

    @cached_property
    def plain_names(self) -> tuple[str, ...]:
        """By task: its name in a plan, where a duplicate has that of its original."""
        own = (each.name for each in self.duplicates)
        return (*self.tasks[: self.first_duplicate], *own, *self.tasks[self.first_permute :])

    @cached_property
    def _duplicate_index(self) -> Mapping[tuple[str, str], int]:
        return {each[:2]: task for task, each in enumerate(self.duplicates, self.first_duplicate)}

    def run_index(self, name: str, device: str) -> int:
        """The task that a plan lists under this name on this device."""
        return self._duplicate_index.get((name, device), self.index(name))

    @cached_property
    def flow(self) -> Dataflow:
        items, tasks = self.items, len(self.tasks)
        produced = np.flatnonzero(items.producer != NONE)
        return Dataflow(
            items.size,
            items.producer,
            items.is_output,
            consumers=Groups.of(items.read_item, items.read_task, len(items.size)),
            reads=Groups.of(items.read_task, items.read_item, tasks),
            writes=Groups.of(items.producer[produced], produced, tasks),
        )

    @cached_property
    def order(self) -> Indices:
        """The tasks as listed, as far as their dependencies allow."""
        return ready_order(self.flow, np.zeros(len(self.tasks)), False)

    @cached_property
    def constant_bytes(self) -> Floats:
        """By task."""
        return np.array([self.operands_of(task).constant_bytes for task in range(len(self.tasks))], np.float64)

    @cached_property
    def reads_in_strides(self) -> Flags:
        """By task. A Permute does, and so does a product of matrices, as a convolution is unless it is depthwise."""
        tasks = range(self.first_permute)
        are_products = [self.op_type(x) in _PRODUCTS and not self.operands_of(x).depthwise for x in tasks]
        return np.array(are_products + [True] * self.permutes, np.bool_)

    @cached_property
    def index(self) -> Index:
        return Index("task", self.tasks)

    @cached_property
    def task_by_name(self) -> Mapping[str, int]:
        """Each task under its own name, and under those of the nodes that were fused into it."""
        return {**self.absorbed, **{name: task for task, name in enumerate(self.tasks)}}

    def reads(self, task: int) -> list[int]:
        return self.flow.reads.listed(task)

    def writes(self, task: int) -> list[int]:
        return self.flow.writes.listed(task)

    def consumers(self, item: int) -> list[int]:
        return self.flow.consumers.listed(item)

    @cached_property
    def _neighbours(self) -> tuple[Groups, Groups]:
        """By task: its producers and its consumers, each once and in ascending order."""
        tasks, (_, source, target) = len(self.tasks), self.items.dependencies()
        source, target = np.divmod(np.unique(source * tasks + target), tasks)
        return Groups.of(target, source, tasks), Groups.of(source, target, tasks)

    def predecessors(self, task: int) -> list[int]:
        return self._neighbours[0].listed(task)

    def successors(self, task: int) -> list[int]:
        return self._neighbours[1].listed(task)

    def op_type(self, task: int) -> str | None:
        return self.op_types[task] if self.op_types else None

    def operands_of(self, task: int) -> Operands:
        return self.operands[task] if self.operands else Operands(tuple(self.reads(task)))

    def item_name(self, item: int) -> str:
        """An item's own name, or else the edge that it stands for."""
        if item in self.items.names:
            return self.items.names[item]
        producer = self.items.producer[item]
        source = "input" if producer == NONE else self.tasks[producer]
        return f"{source} -> {', '.join(self.tasks[task] for task in self.consumers(item)) or 'output'}"

    def _cycle(self) -> list[str]:
        """Walk back from a task that never became ready. Each has a producer that did not either."""
        stuck = set(range(len(self.tasks))) - set(self.order.tolist())
        task = min(stuck)
        visited: dict[int, int] = {}
        while task not in visited:
            visited[task] = len(visited)
            task = next(source for source in self.predecessors(task) if source in stuck)
        names = [self.tasks[step] for step in (task, *reversed(list(visited)[visited[task] :]))]
        if len(names) > _LONGEST_CYCLE_SHOWN:
            names[_LONGEST_CYCLE_SHOWN - 2 : -1] = [f"({len(names) - _LONGEST_CYCLE_SHOWN + 1:,} more)"]
        return names


@compiled
def ready_order(flow: Dataflow, priority: Floats, first_come: bool) -> Indices:
    """Repeatedly take the ready task of highest priority.

    Among equals it is the one with the lowest index or, with ``first_come``, the one that has been
    ready longest. Tasks on or behind a cycle never become ready, and are left out.
    """
    tasks = len(priority)
    if not first_come:  # Ranks nearly always put producers first, and then sorting is all that it takes.
        by_priority = np.argsort(-priority, kind="mergesort")
        if is_topological(flow, by_priority):
            return by_priority
    waiting = np.zeros(tasks, np.int64)
    for item in flow.writes.members:
        for consumer in group(flow.consumers, item):
            waiting[consumer] += 1
    ready = [(-priority[task], task, task) for task in range(tasks) if waiting[task] == 0]
    heapq.heapify(ready)

    order, taken, arrivals = np.empty(tasks, np.int64), 0, tasks
    while ready:
        task = heapq.heappop(ready)[2]
        order[taken] = task
        taken += 1
        for item in group(flow.writes, task):
            for consumer in group(flow.consumers, item):
                waiting[consumer] -= 1
                if waiting[consumer] == 0:
                    arrivals += 1
                    heapq.heappush(ready, (-priority[consumer], arrivals if first_come else consumer, consumer))
    return order[:taken]


@inlined
def is_topological(flow: Dataflow, order: Indices) -> bool:
    is_done = np.zeros(len(order), np.bool_)
    for task in order:
        for item in group(flow.reads, task):
            if flow.producer[item] != NONE and not is_done[flow.producer[item]]:
                return False
        is_done[task] = True
    return True


def ranks_of(order: Indices) -> Floats:
    """By task: priorities under which the tasks go in this order."""
    return -np.argsort(order).astype(np.float64)


def upward_ranks(graph: TaskGraph, task_weight: Floats, item_weight: Floats | None = None) -> Floats:
    """The weight of the heaviest path from each task to an exit, the task included."""
    if item_weight is None:
        item_weight = np.zeros_like(graph.items.size)
    return _heaviest_paths(graph.flow, graph.order, task_weight, item_weight)


@compiled
def _heaviest_paths(flow: Dataflow, order: Indices, task_weight: Floats, item_weight: Floats) -> Floats:
    rank = np.zeros(len(order))
    for task in order[::-1]:
        for item in group(flow.writes, task):
            for consumer in group(flow.consumers, item):
                rank[task] = max(rank[task], item_weight[item] + rank[consumer])
        rank[task] += task_weight[task]
    return rank
