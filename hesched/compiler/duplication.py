"""Duplicates as ops. Each is cloned into the graph with results of its own, so no later phase has a rule for them."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hesched.compiler.layouts import OpLayout, op_layouts
from hesched.devices.platform import HOST_MEMORY, Platform
from hesched.graph.model import GROUP, Graph, Members, Op, Tensor
from hesched.scheduling.model import Duplicate, Plan, TaskSlot
from hesched.scheduling.model.duplicates import DRAWS_AT_RANDOM, cannot_duplicate, duplicates_in, names_apart

_FAR = 1e9
"""Seconds. The compiler knows no link's time, only that a source in the reader's own memory needs no copy."""


class Unfolded(NamedTuple):
    """A graph with an op for each run, and a plan that lists each under that op's own name."""

    graph: Graph
    plan: Plan
    plain: Graph
    """Without the duplicates."""

    def layouts(self, backend: str) -> dict[Op, OpLayout]:
        """A duplicate works as its original was timed, although it has other readers and writes no output."""
        layouts = op_layouts(self.plain, backend)
        if self.graph is self.plain:
            return layouts
        by_name, own = {op.name: (op, layout) for op, layout in layouts.items()}, {}
        for op in self.graph.ops:
            plain, layout = by_name[op.duplicate_of or op.name]
            own[op] = layout._replace(leader=layout.leader and op.inputs[plain.inputs.index(layout.leader)])
        return own


def unfolded(graph: Graph, platform: Platform, plan: Plan) -> Unfolded:
    """The plan must have the graph's ops."""
    if len(plan.tasks) == len(graph.ops):
        return Unfolded(graph, plan, graph)
    ops = {op.name: op for op in graph.ops}

    def producers(name: str) -> list[str]:
        return list(dict.fromkeys(graph.producers[x].name for x in ops[name].inputs if x in graph.producers))

    def delay(run: TaskSlot, reader: TaskSlot | None) -> float:
        memory = platform.device(run.device).memory
        if reader:
            return _FAR * (memory != platform.device(reader.device).memory)
        return _FAR * (memory != HOST_MEMORY and not graph.output_set.isdisjoint(ops[run.name].outputs))

    duplicates = duplicates_in(plan, producers, delay)
    runs = [each[:2] for each in duplicates]
    names = dict(zip(runs, names_apart(ops, runs), strict=True))
    slots = tuple(slot._replace(name=names.get(slot[:2], slot.name)) for slot in plan.tasks)
    apart = replace(plan, tasks=slots, duplicates=(), timed=None)
    return Unfolded(_with_clones(graph, duplicates, names), apart, graph)


def _with_clones(graph: Graph, duplicates: Sequence[Duplicate], names: Mapping[tuple[str, str], str]) -> Graph:
    """Each clone comes straight after its original."""
    ops = {op.name: op for op in graph.ops}
    results = [(x, each.device) for each in duplicates for x in ops[each.name].outputs]
    taken = [x.name for x in (*graph.inputs, *graph.producers)]
    apart = names_apart(taken, ((x.name, device) for x, device in results))
    clone = {
        (x, at): replace(x, name=name, part=None, original=x) for (x, at), name in zip(results, apart, strict=True)
    }
    # The parts of a split result share its bytes, which two runs would write at once.
    wholes = {x.part.whole if x.part else x for x, _ in results}
    loose = {x: replace(x, part=None, original=x) for x in graph.producers if x.part and x.part.whole in wholes}
    swaps = {name: ChainMap[Tensor, Tensor]({}, loose) for name in (*ops, *names.values())}
    runs = {name: [name] for name in ops}
    for name, device, readers in duplicates:
        if ops[name].is_random:
            raise cannot_duplicate(name, DRAWS_AT_RANDOM)
        runs[name].append(names[name, device])
        for run in ((name, device), *readers):
            swaps[names.get(run, run[0])] |= {x: clone[x, device] for x in ops[name].outputs}
    return replace(graph, ops=tuple(_rewired(op, run, swaps[run]) for op in graph.ops for run in runs[op.name]))


def _rewired(op: Op, name: str, swaps: Mapping[Tensor, Tensor]) -> Op:
    if name == op.name and not any(x in swaps for x in op.inputs + op.outputs):
        return op
    attrs = {"ops": Members(_rewired(x, x.name, swaps) for x in op.members)} if op.type == GROUP else op.attrs
    return replace(
        op,
        name=name,
        inputs=tuple(swaps.get(x, x) for x in op.inputs),
        outputs=tuple(swaps.get(x, x) for x in op.outputs),
        attrs=attrs,
        duplicate_of=None if name == op.name else op.name,
    )
