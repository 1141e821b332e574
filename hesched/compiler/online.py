"""Lowering for a policy that decides during the run: every step that it could ask for is made beforehand.

An op gets a step for each device that is open to it, and for each layout that it may meet there. A tensor gets a copy
from each place where it may be made to each memory that may read it, and a change of layout on each device that may
need one. A run takes only some of these steps, in an order that nobody knows yet.

Memory is therefore planned, and proved safe, on an *outline*. That has one step for each op, which writes its results
in all their memories and layouts at once, and reads its operands in all of theirs. Only the graph's edges order those
steps. The outline covers every real run, because a copy or a change of layout starts after the tensor's producer has
ended, and the op that it was made for waits for it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hesched.compiler import capacity
from hesched.compiler.layouts import op_layouts
from hesched.compiler.memory import Planner, plan_memory, tightest
from hesched.compiler.ordering import Ordering
from hesched.compiler.program import Compute, LayoutChange, Permute, Program, Resident, Step, lanes_for
from hesched.compiler.subtensors import Subtensors
from hesched.devices.platform import HOST_MEMORY, Platform
from hesched.graph.layouts import Layout, has_layout
from hesched.graph.model import Graph, Op, Tensor
from hesched.scheduling.model import HOST, Problem
from hesched.scheduling.model.layouts import EITHER, LAYOUTS
from hesched.scheduling.online.policy import Online
from hesched.support.errors import PlanError


class Outlined(NamedTuple):
    """A step of an outline."""

    name: str
    reads: list[Resident]
    writes: list[Resident]

    def __str__(self) -> str:
        return self.name


def lower_online(
    graph: Graph, platform: Platform, choices: Sequence[Compute], online: Online, planner: Planner
) -> Program:
    """``choices`` has each op on every device that the policy may give it to."""
    ways = _in_every_layout(graph, choices)
    _require_same_memories(choices, online.problem)
    _require_described(graph, ways, online.problem)
    steps = _with_moves(graph, ways)
    outlined, sources = outline(graph, steps)
    ordering, limits = Ordering((), sources, by_rank=True), capacity.arena_limits(platform, steps)
    layout = plan_memory(graph, outlined, ordering, planner)
    if capacity.overfull(layout, limits):
        layout = plan_memory(graph, outlined, ordering, tightest, Subtensors(graph, is_nested=False))
    if capacity.overfull(layout, limits):
        raise capacity.no_room(platform, layout, limits)
    lanes = lanes_for(steps, lambda step: step.queue, platform)
    waits = _moves_awaited(steps, may_stray=online.policy.rules.is_called)
    return Program(graph, platform, tuple(steps), lanes, waits, layout, online=online)


def outline(graph: Graph, steps: Sequence[Step]) -> tuple[list[Outlined], list[set[int]]]:
    """Its steps, and those that each reads from. Inputs may be copied at once, and outputs until the very end."""
    places: dict[Tensor, dict[Resident, None]] = defaultdict(dict)
    for resident in (resident for step in steps for resident in (*step.reads, *step.writes)):
        places[resident.tensor][resident] = None

    def everywhere(tensors: Sequence[Tensor]) -> list[Resident]:
        return [resident for tensor in tensors for resident in places[tensor]]

    outlined = [
        Outlined("the start", [], [x for x in everywhere(graph.inputs) if x != Resident(x.tensor)]),
        *(Outlined(str(op), everywhere(op.variable_inputs), everywhere(op.outputs)) for op in graph.ops),
        Outlined("the end", everywhere(graph.outputs), []),
    ]
    writer = {resident: index for index, step in enumerate(outlined) for resident in step.writes}
    return outlined, [{writer[read] for read in step.reads if read in writer} for step in outlined]


def _in_every_layout(graph: Graph, choices: Sequence[Compute]) -> dict[Op, list[Compute]]:
    """An element-wise op works in whichever layout its leading operand turns out to have."""
    wanted = {backend: op_layouts(graph, backend) for backend in {choice.backend for choice in choices}}
    by_op: dict[Op, list[Compute]] = {op: [] for op in graph.ops}
    for choice in choices:
        by_op[choice.op].append(choice)
    made = {tensor: {Layout.FIRST} for tensor in graph.inputs}
    for op, own in by_op.items():
        by_op[op] = [
            replace(choice, layout=usual.following({usual.leader: layout} if usual.leader else {}))
            for choice in own
            for usual in [wanted[choice.backend][op]]
            for layout in (sorted(made[usual.leader]) if usual.leader else [usual.reads])
        ]
        for resident in (resident for way in by_op[op] for resident in way.writes):
            made.setdefault(resident.tensor, set()).add(resident.layout)
    return by_op


def _with_moves(graph: Graph, ways: Mapping[Op, Sequence[Compute]]) -> list[Step]:
    """Follow the ways to make each tensor with its copies, and those with its changes of layout."""

    def moves(tensor: Tensor, made: Sequence[Resident]) -> Iterator[Step]:
        readers = (way for op in graph.consumers[tensor] for way in ways[op])
        needs = dict.fromkeys((way.operand(tensor), way.device) for way in readers)
        targets = [need.memory for need, _ in needs] + [Resident(tensor).memory] * (tensor in graph.output_set)
        for _, source, layout in dict.fromkeys(made):
            yield from (Permute(tensor, source, x, layout) for x in dict.fromkeys(targets) if x != source)
        for need, device in needs:
            if any(resident.layout is not need.layout for resident in made):
                yield LayoutChange.of(tensor, need.layout, device)

    steps = [move for tensor in graph.inputs for move in moves(tensor, [Resident(tensor)])]
    for op, own in ways.items():
        steps += own
        for position, tensor in enumerate(op.outputs):
            steps += moves(tensor, [way.writes[position] for way in own])
    return steps


def _moves_awaited(steps: Sequence[Step], may_stray: bool) -> tuple[tuple[int, ...], ...]:
    """By step: the copies and changes of layout that it may have to wait for. Its producers have always ended.

    If a task ``may_stray`` from a device that its inputs were sent to, it also waits for those needless copies.
    """
    moves: dict[Tensor, list[int]] = defaultdict(list)
    waits = []
    for index, step in enumerate(steps):
        is_op, memory = type(step) is Compute, step.writes[0].memory
        earlier = (move for tensor in dict.fromkeys(read.tensor for read in step.reads) for move in moves[tensor])
        awaited = (x for x in earlier if steps[x].writes[0].memory == memory or (is_op and may_stray))
        waits.append(() if isinstance(step, Permute) else tuple(awaited))
        if not is_op:
            moves[step.writes[0].tensor].append(index)
    return tuple(waits)


def _require_same_memories(choices: Sequence[Compute], problem: Problem) -> None:
    """The run takes its copies from the problem. One that was edited would leave some out, or call for unknown ones."""
    machine = problem.machine
    for device in dict.fromkeys(choice.device for choice in choices):
        index = problem.devices.index(device.name)
        memory = machine.memory[index]
        is_alike = machine.links.memories[memory] == device.memory and (memory == HOST) == (
            device.memory == HOST_MEMORY
        )
        if not is_alike or index in machine.own_copying:
            raise PlanError(
                f"the policy's problem has another memory or way of copying for {device.name} than the platform; "
                "build it again"
            )


def _require_described(graph: Graph, ways: Mapping[Op, Sequence[Compute]], problem: Problem) -> None:
    """The run takes its edges and layouts from the problem. One that was edited would let ops read stale bytes."""
    tasks, layouts = problem.graph, problem.costs.layouts
    item = {tasks.item_name(index): index for index in range(len(tasks.items.size))}

    def varies(tensor: Tensor | None) -> bool:
        return bool(tensor and problem.costs.has_layouts and layouts.varies[item[tensor.name]])

    def is_described(way: Compute, task: int) -> bool:
        if not all(varies(x.tensor) for x in (*way.reads, *way.writes) if x.layout is Layout.LAST):
            return False
        if not problem.costs.has_layouts:
            return True
        leader = way.layout.leader
        if leader and varies(leader) and layouts.leader[task] != item[leader.name]:
            return False
        if any(varies(x) and not has_layout(x) for x in (*way.op.variable_inputs, *way.op.outputs)):
            return False
        place = task, problem.backends.index(way.backend)
        own = [EITHER] * 2 if varies(leader) else list(map(LAYOUTS.index, way.layout[:2]))
        return own == [layouts.reads[place], layouts.writes[place]]

    for op, own in ways.items():
        task = tasks.index(op.name)
        reads, writes = (sorted({item.get(x.name, -1) for x in side}) for side in (op.variable_inputs, op.outputs))
        is_alike = (reads, writes) == (sorted(tasks.reads(task)), sorted(tasks.writes(task)))
        is_alike = is_alike and all(tasks.items.is_output[item[x.name]] == (x in graph.output_set) for x in op.outputs)
        if not is_alike or not all(is_described(way, task) for way in own):
            raise PlanError(
                f"the policy's problem has other tensors or layouts for {op} than the graph; build it again"
            )
