"""The problem of a network on a platform whose devices bring tables of times.

A table speaks of the model's own nodes, and a problem of tasks. A task costs what its nodes cost together, and a node
that has no work left, such as an Identity, goes with a neighbouring task. So no time is lost on the way.

A device cannot run a node that its table lacks. But runtimes fuse nodes too, and then list only the first. So a missing
node counts as part of the listed one that it is fused with here, if the table is the profile of a whole run, or if no
device has the node at all. Where the nodes of one row end up in several tasks, their costs are marked as estimates.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hesched.compiler.lowering import device_refusal
from hesched.compiler.rewriting import rewrites_for
from hesched.devices.cost_tables import CostTable
from hesched.devices.platform import IMPORTED_BACKEND, Device, Platform
from hesched.formats.declared_machine import capacities_of, declared_links, machine_of
from hesched.formats.lineage import ModelNode, model_nodes, tasks_by_node, tasks_by_op
from hesched.formats.node_times import NodeTimes, node_times
from hesched.formats.tflite.sources import LiteNode
from hesched.graph.model import Graph, Op
from hesched.graph.rewrites import rewritten
from hesched.profiling.granularity import WHOLE_OPS, Granularity
from hesched.profiling.tasks import origin_of, task_graph_of
from hesched.scheduling.model import Costs, Layouts, Problem
from hesched.scheduling.model.costs import Constraints
from hesched.support.errors import InputError, listing, require, warn


class ImportedCosts:
    """The devices that have no table make up ``local``. The caller gets their problem, for ``granularity``."""

    def __init__(self, loaded: Graph, platform: Platform, granularity: Granularity) -> None:
        loaded.require_static()
        require(granularity == WHOLE_OPS, "imported tables have no times for parts or groups of ops; keep ops whole")
        self._loaded, self._platform, self.local = loaded, platform, platform.local_part
        self._nodes = model_nodes(loaded)
        self._node_of = {op: node.name for node in self._nodes for op in node.ops}
        self._operator_of = {op: x.type for x in self._nodes if isinstance(x.proto, LiteNode) for op in x.ops}
        tables = dict.fromkeys(device.costs for device in platform.devices if device.costs)
        self._spellings = {table: _spellings(table) for table in tables}
        self._times = {table: node_times(table, self._nodes) for table in tables}
        for table, times in self._times.items():
            if times.unmatched:
                warn(f"{table.file}: these rows match no node of {loaded.name}: {listing(times.unmatched)}")
            self._warn_of_other_shapes(table, times)
        self._add_fused_nodes()
        self.granularity = Granularity(replayed=rewrites_for(loaded, platform, self._refusal))

    def problem(self, measured: Problem | None) -> Problem:
        platform, rewrites = self._platform, self.granularity.replayed or ()
        graph = rewritten(self._loaded, rewrites)
        shape = len(graph.ops), len(platform.devices), len(platform.backends)
        costs = Costs(np.full(shape, np.inf), platform.backends, estimated=np.zeros(shape, np.bool_))
        position = {op: task for task, op in enumerate(graph.ops)}
        tasks = {name: position[op] for name, op in tasks_by_node(self._nodes, graph).items()}
        for column, device in enumerate(platform.devices):
            if device.costs:
                self._fill(costs, column, graph.ops, tasks)
        if measured:
            costs = _with_measured(costs, platform, measured)
        refusals = {
            (task, column, platform.backends.index(backend)): reason
            for task, op in enumerate(graph.ops)
            for column, device in enumerate(platform.devices)
            if (reason := self._refusal(op, device))
            for backend in device.backends
        }
        for place in refusals:
            costs.table[place] = np.inf
        self._require_homes(graph.ops, costs, refusals)
        estimated = costs.estimated if costs.estimated is not None and costs.estimated.any() else None
        return Problem(
            task_graph_of(graph),
            replace(costs, estimated=estimated, refusals=refusals),
            machine_of(platform, declared_links(platform)),
            Constraints(colocate=dict(self._colocated(graph)), capacity=capacities_of(platform)),
            origin_of(self._loaded, platform, rewrites, self._is_unlisted),
        )

    def _warn_of_other_shapes(self, table: CostTable, times: NodeTimes) -> None:
        """A runtime's own layouts change the sizes of a few results, and other inputs those of most."""
        shapes = {tensor.name: tensor.shape for tensor in self._loaded.producers}
        pairs = [
            (node.name, times.shapes[node.name], shapes[node.results[0]])
            for node in self._nodes
            if node.name in times.shapes and node.results[0] in shapes
        ]
        odd = [(name, theirs, ours) for name, theirs, ours in pairs if not _may_be_padded(theirs, ours)]
        if len(odd) > len(pairs) / 2:
            name, theirs, ours = odd[0]
            warn(
                f"{table.file} was profiled at other shapes: {name!r} gave {list(theirs)}, and gives {list(ours)} here"
            )

    def _is_unlisted(self, node: ModelNode, device: Device) -> bool:
        return bool(device.costs and node.name not in self._times[device.costs].seconds)

    def _refusal(self, op: Op, device: Device) -> str | None:
        if not device.costs:
            return device_refusal(op, device)
        nodes = [self._node_of[name] for name in (op.name, *op.absorbed) if name in self._node_of]
        if not nodes and self._operator_of and op.type in ("Transpose", "Reshape"):
            # Loading a TFLite model added this change of layout, so the device never sees it. Only its tensors count.
            return device_refusal(op, replace(device, supported=None, unsupported=()))
        reason = device_refusal(op, device, self._aliases(op, device.costs))
        lacking = [node for node in nodes if node not in self._times[device.costs].seconds]
        return reason or (f"{device.costs.file} has no time for {lacking[0]!r}" if lacking else None)

    def _aliases(self, op: Op, table: CostTable) -> list[str]:
        """A platform file may name a type as a TFLite model does, or as the device's own table spells it."""
        own = [self._operator_of[op.name]] if op.name in self._operator_of else []
        spellings = self._spellings[table]
        return own + [spelt for name in (*op.type_names, *own) for spelt in spellings.get(name.casefold(), ())]

    def _fill(self, costs: Costs, column: int, ops: Sequence[Op], tasks: Mapping[str, int]) -> None:
        device, backend = self._platform.devices[column], costs.backends.index(IMPORTED_BACKEND)
        assert device.costs
        assert costs.estimated is not None
        times, seconds = self._times[device.costs], np.zeros(len(ops))
        for node, time in self._by_node(times, tasks).items():
            seconds[tasks[node]] += time
        slowdowns = [device.slowdown_of(*op.type_names, *self._aliases(op, device.costs)) for op in ops]
        costs.table[:, column, backend] = seconds * slowdowns + device.launch_delay
        for nodes in times.fused:
            if len(sharing := {tasks[node] for node in nodes}) > 1:
                costs.estimated[list(sharing), column, backend] = True

    def _by_node(self, times: NodeTimes, tasks: Mapping[str, int]) -> dict[str, float]:
        seconds = {node: time for node, time in times.seconds.items() if node in tasks}
        # With the whole of a row on its first task, a scheduler would put the others here for nothing.
        for nodes in (nodes for nodes in times.fused if len({tasks[node] for node in nodes}) > 1):
            guides = ([other.seconds.get(node, 0.0) for node in nodes] for other in self._times.values())
            if guide := next(filter(all, guides), None):
                total = sum(seconds[node] for node in nodes)
                seconds.update((node, total * share / sum(guide)) for node, share in zip(nodes, guide, strict=True))
        replaced: set[str] = set()
        for nodes in sorted(times.together, key=len, reverse=True):
            if len({tasks[node] for node in nodes}) == 1 and replaced.isdisjoint(nodes):
                seconds |= dict.fromkeys(nodes, 0.0) | {nodes[0]: times.together[nodes]}
                replaced.update(nodes)
        return seconds

    def _add_fused_nodes(self) -> None:
        """Give a time of zero to each node that a table lacks only because it was fused or dropped."""
        graph = rewritten(self._loaded)
        kept, tasks, members = tasks_by_op(graph), tasks_by_node(self._nodes, graph), defaultdict(list)
        working = [node for node in self._nodes if node.ops]
        for node in working:
            members[tasks.get(node.name)].append(node)
        known = {name for times in self._times.values() for name in times.seconds}
        unknown = [node for node in working if node.name not in known and not self.local]
        for table, times in self._times.items():
            fused = _cover(table, times, list(members.values()), {node.name for node in unknown})
            times.seconds.update((node.name, 0.0) for node in unknown if node.ops[0] not in kept)
            if not table.is_profile and (assumed := [node.name for node in fused if node.ops[0] in kept]):
                warn(
                    f"no table has these nodes, so in {table.file} they count as fused with others: {listing(assumed)}"
                )

    def _colocated(self, graph: Graph) -> Iterator[tuple[int, str]]:
        """A node that loading spelt as several ops is still one node on the device."""
        by_op, position = tasks_by_op(graph), {op: task for task, op in enumerate(graph.ops)}
        for node in self._nodes:
            if len(tasks := {position[by_op[name]] for name in node.ops if name in by_op}) > 1:
                yield from ((task, node.name) for task in tasks)

    def _require_homes(self, ops: Sequence[Op], costs: Costs, refusals: Mapping[tuple[int, int, int], str]) -> None:
        homeless = np.flatnonzero(np.isinf(costs.table).all(axis=(1, 2))).tolist()
        if homeless:
            names = listing(f"{ops[task].name!r} ({ops[task].type})" for task in homeless)
            reasons = dict.fromkeys(reason for (task, _, _), reason in refusals.items() if task == homeless[0])
            advice = ". Profile this very model with the runtime's graph optimisations off, so that each node has a row"
            raise InputError(
                f"no device of {self._platform.name} can run {names}. For the first: {'; '.join(reasons)}"
                + (advice if any(times.is_optimised for times in self._times.values()) else "")
            )


def _spellings(table: CostTable) -> dict[str, list[str]]:
    """The types of its rows, by their lower case."""
    spellings = defaultdict(list)
    for op_type in dict.fromkeys(row.type for row in table.rows if row.type):
        spellings[op_type.casefold()].append(op_type)
    return spellings


def _cover(table: CostTable, times: NodeTimes, tasks: list[list[ModelNode]], unknown: set[str]) -> list[ModelNode]:
    """``tasks`` has the nodes of each, the main one first. Returns the nodes that were added to the times."""
    listed = [[node for node in nodes if node.name in times.seconds] for nodes in tasks]
    is_whole_run = table.is_profile and (times.is_optimised or all(listed))
    added = []
    for nodes, own in zip(tasks, listed, strict=True):
        silent = [node for node in nodes if node.name not in times.seconds and node.name not in times.refused]
        lacking = [node for node in silent if is_whole_run or node.name in unknown]
        if own and lacking and (is_whole_run or own[0] is nodes[0]):
            times.seconds.update((node.name, 0.0) for node in lacking)
            times.fused.append(tuple(node.name for node in (own[0], *lacking)))
            added += lacking
    return added


def _with_measured(costs: Costs, platform: Platform, measured: Problem) -> Costs:
    """An imported device works channels-first, and a Permute before it costs what it does on the first local core."""
    assert costs.estimated is not None
    columns = [at for at, device in enumerate(platform.devices) if not device.costs]
    backends = list(map(platform.backends.index, measured.backends))
    cells = np.ix_(range(len(measured.tasks)), columns, backends)
    costs.table[cells] = measured.costs.table
    costs.estimated[cells] = False if measured.costs.estimated is None else measured.costs.estimated
    if not measured.costs.has_layouts:
        return costs
    own, like = (
        measured.costs.layouts,
        [columns.index(at) if at in columns else 0 for at in range(len(platform.devices))],
    )
    reads, writes = Layouts.channels_first(len(measured.tasks), len(platform.backends))[:2]
    reads[:, backends], writes[:, backends] = own.reads, own.writes
    by_device = (np.ascontiguousarray(table[:, like]) for table in (own.time, own.launch, own.estimated))
    return replace(costs, layouts=Layouts(reads, writes, own.leader, own.varies, *by_device))  # type: ignore[arg-type]


def _may_be_padded(theirs: Sequence[int], ours: Sequence[int]) -> bool:
    """Whether the sizes agree. ONNX Runtime rounds an image's channels up to the floats in one of the CPU's vectors."""
    padded = [(ours[0], -(-ours[1] // block) * block, *ours[2:]) for block in (8, 16)] if len(ours) == 4 else []
    return math.prod(theirs) == math.prod(ours) or tuple(theirs) in padded
