"""Lowering: each op to a device, a backend and a layout, the Permutes between them, lanes, and the lanes' waits."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import networkx as nx

from hesched.backends import load_backend
from hesched.compiler import capacity
from hesched.compiler.duplication import unfolded
from hesched.compiler.layouts import OpLayout, op_layouts
from hesched.compiler.memory import DEFAULT_PLANNER, Planner, plan_memory, planner_named, tightest
from hesched.compiler.online import lower_online
from hesched.compiler.ordering import Ordering
from hesched.compiler.program import Compute, LayoutChange, Permute, Program, Resident, Step, lanes_for
from hesched.compiler.subtensors import Subtensors
from hesched.devices.platform import HOST_MEMORY, Device, Platform
from hesched.graph.building import part_of
from hesched.graph.layouts import Layout
from hesched.graph.model import Graph, Op, Tensor
from hesched.graph.rewrites import DEFAULT_REWRITES, rewritten
from hesched.graph.rewrites.former import keep_fallbacks
from hesched.graph.rewrites.quantized import fuse_quantized
from hesched.scheduling.model import (
    PARALLEL,
    Executor,
    Picker,
    Plan,
    Timeline,
    TransferSlot,
    executor_named,
    require_made_for,
)
from hesched.support.errors import InputError, PlanError, listing, warn


def backends_for(op: Op, device: Device) -> list[str]:
    """Those of the device's backends that take the op, in the device's order of preference."""
    return [] if device_refusal(op, device) else [name for name in device.backends if load_backend(name).takes(op)]


def device_refusal(op: Op, device: Device, aliases: Sequence[str] = ()) -> str | None:
    """Why the device refuses the op, whatever its backends could do. ``aliases`` are further names of its type."""
    for member in op.members if device.is_selective else ():
        dtypes = (x.dtype.name for x in member.variable_inputs + member.outputs)
        if reason := device.refusal((*member.type_names, *aliases), dtypes):
            return reason
        for inner in member.attrs["node"].inner_types if member.is_fallback else ():
            if reason := device.refusal((inner,), ()):
                return f"{reason}, and the {member.type} holds one"
    return None


def refusal(op: Op, device: Device, backend: str) -> str | None:
    return device_refusal(op, device) or load_backend(backend).refusal(op)


def _reasons(op: Op, devices: Sequence[Device]) -> str:
    reasons = (refusal(op, device, backend) for device in devices for backend in device.backends)
    return "; ".join(dict.fromkeys(filter(None, reasons)))


def choices_for(op: Op, devices: Sequence[Device]) -> list[Compute]:
    """Every way to run the op. If no backend takes a fallback op, each core runs it under its first backend."""
    choices = [Compute(op, device, backend) for device in devices for backend in backends_for(op, device)]
    if choices or not op.is_fallback:
        return choices
    cores = (device for device in devices if device.gpu is None and not device_refusal(op, device))
    return [Compute(op, device, device.backends[0]) for device in cores]


def first_choice(op: Op, devices: Sequence[Device]) -> Compute:
    """The op on the first device that takes it."""
    choices = choices_for(op, devices)
    if not choices:
        raise InputError(f"no device takes {op}: {op.signature}. {_reasons(op, devices)}")
    return choices[0]


def lower_plan(graph: Graph, platform: Platform, plan: Plan, memory_planner: str = DEFAULT_PLANNER) -> Program:
    """Replay the plan's rewrites on the graph as loaded, and lower the result as the plan or its policy says."""
    return lower_models(graph, platform, plan, (), memory_planner)[0]


def lower_models(
    graph: Graph, platform: Platform, plan: Plan, labels: Sequence[str], memory_planner: str = DEFAULT_PLANNER
) -> list[Program]:
    """The whole graph's program, and then one for each of these joined models, in which it can run without the rest."""
    graph.require_static()
    if platform.imported:
        platform.require_runnable()
    require_made_for(plan, graph.has_fingerprint, platform.fingerprint)
    loaded = _as_its_backends_know_it(graph, plan)
    graph = rewritten(loaded, plan.origin.rewrites if plan.origin else DEFAULT_REWRITES)
    plan.require_tasks([op.name for op in graph.ops])
    runs = unfolded(graph, platform, plan)
    graph, plan, ops = runs.graph, runs.plan, {op.name: op for op in runs.graph.ops}

    places = plan.policy.places() if plan.policy else ((x.name, x.device, x.backend) for x in plan.in_start_order())
    computes = [_compute(ops[name], platform, device, backend) for name, device, backend in places]
    _warn_of_forced_ops(loaded, computes)
    computes, programs = computes if plan.policy else laid_out(graph, computes, runs.layouts), []
    for part in (graph, *(part_of(graph, label) for label in labels)):
        own = set(part.ops)
        steps = [compute for compute in computes if compute.op in own]
        if plan.policy:
            programs.append(lower_online(part, platform, steps, plan.policy, planner_named(memory_planner)))
        else:
            programs.append(lower(part, platform, steps, executor_named(plan.executor), plan, memory_planner))
    return programs


def as_fixed(program: Program, timeline: Timeline) -> Program:
    """For a policy's program, the fixed one that does what a plan or a trace of it shows."""
    if not program.online:
        return program
    graph, platform, ops = program.graph, program.platform, {op.name: op for op in program.graph.ops}
    computes = [_compute(ops[x.name], platform, x.device, x.backend) for x in timeline.in_start_order()]
    return lower(graph, platform, laid_out(graph, computes), plan=timeline if isinstance(timeline, Plan) else None)


def _compute(op: Op, platform: Platform, device_name: str, backend: str | None) -> Compute:
    device = platform.device(device_name)
    able = [choice.backend for choice in choices_for(op, platform.devices) if choice.device == device]
    if backend is None or backend not in able:
        reason = f" ({refusal(op, device, backend)})" if backend in device.backends else ""
        raise PlanError(f"{op} cannot run on {device.name} with {backend}{reason}; backends that can: {listing(able)}")
    return Compute(op, device, backend)


def _warn_of_forced_ops(loaded: Graph, computes: Sequence[Compute]) -> None:
    """The first release fused ops whatever the devices refused, and its plans must still run."""
    ops = {op.name: op for op in loaded.ops}
    fused = ((name, each.device) for each in computes if not each.op.quantization for name in each.op.absorbed)
    if forced := [repr(name) for name, device in fused if name in ops and device_refusal(ops[name], device)]:
        warn(f"the plan fuses {listing(forced)} onto a device that refuses them; make the plan again")


def _as_its_backends_know_it(graph: Graph, plan: Plan) -> Graph:
    """An earlier plan may give a quantised node to a backend that takes it only as a fallback op."""
    if not plan.origin or any(rewrite.startswith(fuse_quantized.__name__) for rewrite in plan.origin.rewrites):
        return graph
    backends = {slot.name: slot.backend for slot in plan.tasks}
    formers = ((op, backends.get(op.name)) for op in graph.ops if op.former)
    return keep_fallbacks(
        graph, (op.name for op, backend in formers if backend and not load_backend(backend).takes(op))
    )


def laid_out(
    graph: Graph, computes: Sequence[Compute], layouts: Callable[[str], dict[Op, OpLayout]] | None = None
) -> list[Compute]:
    """Each in the layout that its backend wants for it, among these neighbours."""
    layouts = layouts or partial(op_layouts, graph)
    wanted = {backend: layouts(backend) for backend in {compute.backend for compute in computes}}
    by_op, made = {compute.op: compute for compute in computes}, dict[Tensor, Layout]()
    for op in graph.ops:
        by_op[op] = replace(by_op[op], layout=wanted[by_op[op].backend][op].following(made))
        made |= by_op[op].layout.of_results(op)
    return list(by_op.values())


def lower(
    graph: Graph,
    platform: Platform,
    computes: Sequence[Compute],
    executor: Executor = PARALLEL,
    plan: Plan | None = None,
    memory_planner: str = DEFAULT_PLANNER,
) -> Program:
    """A program in which every lane takes its share of ``computes`` in the order given.

    The plan, if there is one, gives the ranks, the order of the copies on each link, and who changes each layout.
    """

    def lane_of(step: Step) -> str:
        return executor.name if executor.has_one_lane else step.queue

    def in_order(steps: Sequence[Step]) -> "nx.DiGraph[Step]":
        precedence = _precedence(steps, lane_of)
        if plan and plan.link_order == "planned" and executor.picker is Picker.PLAN_ORDER:
            return _with_link_order(precedence, plan.transfers)
        return precedence

    by_rank = executor.picker is Picker.FIRST_READY
    steps = _with_copies(graph, _with_layout_changes(computes, plan.permuting_devices if plan else {}, by_rank))
    program = _program(graph, platform, in_order(steps), lane_of, by_rank, plan, planner_named(memory_planner))
    limits = capacity.arena_limits(platform, steps) if plan else {}
    if not plan or not capacity.overfull(program.layout, limits):
        return program
    spans = capacity.planned_spans(plan, steps)
    turns = [turn for memory in limits for turn in capacity.planned_turns(spans, memory, lane_of)]
    precedence = in_order(list(spans) or steps)
    for subtensors in (Subtensors(graph), Subtensors(graph, is_nested=False)):
        program = _program(graph, platform, precedence, lane_of, by_rank, plan, tightest, turns, subtensors)
        if not capacity.overfull(program.layout, limits):
            return program
    raise capacity.no_room(platform, program.layout, limits)


def _program(
    graph: Graph,
    platform: Platform,
    precedence: "nx.DiGraph[Step]",
    lane_of: Callable[[Step], str],
    by_rank: bool,
    plan: Plan | None,
    planner: Planner,
    turns: Sequence[tuple[Step, Step]] = (),
    subtensors: Subtensors | None = None,
) -> Program:
    """In each of the ``turns``, the second step waits for the first, though it reads nothing of it."""
    if turns:
        precedence = nx.compose(precedence, nx.DiGraph(turns))
        if not nx.is_directed_acyclic_graph(precedence):
            raise PlanError("the plan's times contradict its order; hs.simulate works them out again")
    # As far as that leaves a choice, ops go by their expected finish, and a copy comes straight after its producer.
    finish = {slot.name: slot.finish for slot in plan.work} if plan else {}
    steps = list(
        nx.lexicographical_topological_sort(
            precedence, lambda step: finish.get(step.name, 0.0) if isinstance(step, Compute) else -math.inf
        )
    )
    lanes = lanes_for(steps, lane_of, platform)

    writer = {resident: index for index, step in enumerate(steps) for resident in step.writes}
    awaited = {step: [writer[read] for read in step.reads if read in writer] for step in steps}
    position = {step: index for index, step in enumerate(steps)}
    for earlier, later in turns:
        awaited[later].append(position[earlier])
    sources = [tuple(dict.fromkeys(own)) for own in awaited.values()]
    ordering = Ordering(lanes, sources, by_rank)
    layout = plan_memory(graph, steps, ordering, planner, subtensors)
    subgraphs = frozenset(plan.subgraphs if plan else ())
    if not by_rank:
        return Program(graph, platform, tuple(steps), lanes, tuple(ordering.needed_waits), layout, subgraphs=subgraphs)
    rank = {slot.name: slot.rank or 0.0 for slot in plan.tasks} if plan else {}
    ranks = tuple(rank.get(step.name, 0.0) if type(step) is Compute else math.inf for step in steps)
    return Program(graph, platform, tuple(steps), lanes, tuple(sources), layout, ranks, subgraphs)


def _precedence(steps: Sequence[Step], lane_of: Callable[[Step], str]) -> "nx.DiGraph[Step]":
    """What must come before what: each step after those that it reads from, and each op after its lane's last."""
    precedence: nx.DiGraph[Step] = nx.DiGraph()
    precedence.add_nodes_from(steps)
    writer = {resident: step for step in steps for resident in step.writes}
    last_of: dict[str, Compute] = {}
    for step in steps:
        precedence.add_edges_from((writer[read], step) for read in step.reads if read in writer)
        if isinstance(step, Compute):
            if lane_of(step) in last_of:
                precedence.add_edge(last_of[lane_of(step)], step)
            last_of[lane_of(step)] = step
    if not nx.is_directed_acyclic_graph(precedence):
        circle = listing(repr(edge[0].name) for edge in nx.find_cycle(precedence) if isinstance(edge[0], Compute))
        raise PlanError(f"the plan deadlocks: each of these ops waits for the one before it, in a circle: {circle}")
    return precedence


def _with_link_order(precedence: "nx.DiGraph[Step]", transfers: Sequence[TransferSlot]) -> "nx.DiGraph[Step]":
    """Put each link's copies in the order of ``transfers``, unless an edit to the plan has left those behind."""
    copies = {(step.tensor.name, step.source, step.target): step for step in precedence if isinstance(step, Permute)}
    listed = [key for transfer in transfers if (key := (transfer.name, transfer.source, transfer.target)) in copies]
    if sorted(listed) != sorted(copies):
        return precedence
    by_link: dict[str, list[Step]] = defaultdict(list)
    for key in listed:
        by_link[copies[key].queue].append(copies[key])
    ordered = precedence.copy()
    for own in by_link.values():
        nx.add_path(ordered, own)
    return ordered if nx.is_directed_acyclic_graph(ordered) else precedence


def _with_layout_changes(computes: Sequence[Compute], devices: Mapping[str, str], by_rank: bool) -> list[Compute]:
    """Put a change of layout before the first op in each memory that needs it.

    ``devices`` may give, by the change's name, the device of another such op. It then goes before that one, unless
    lanes pick their steps ``by_rank``: the order is then only that in which ops started, and an earlier one needs it.
    """
    made = {resident.tensor: resident.layout for compute in computes for resident in compute.writes}
    readers: dict[Resident, list[Compute]] = defaultdict(list)
    for compute in computes:
        for read in compute.reads:
            if read.layout is not made.get(read.tensor, Layout.FIRST):
                readers[read].append(compute)
    before: dict[Compute, dict[Resident, Compute]] = defaultdict(dict)
    for read, own in readers.items():
        home = devices.get(LayoutChange.of(read.tensor, read.layout, own[0].device).name)
        reader = next((each for each in own if each.device.name == home), own[0])
        before[own[0] if by_rank else reader][read] = LayoutChange.of(read.tensor, read.layout, reader.device)
    changes = {x: [own[read] for read in dict.fromkeys(x.reads) if read in own] for x, own in before.items()}
    return [step for compute in computes for step in (*changes.get(compute, ()), compute)]


def _with_copies(graph: Graph, computes: Sequence[Compute]) -> list[Step]:
    """Follow each tensor's making with one Permute for each other memory that needs it."""
    memory_of = {compute.op: compute.device.memory for compute in computes}

    def copies(tensor: Tensor, source: str, layout: Layout) -> list[Permute]:
        targets = [memory_of[op] for op in graph.consumers[tensor]]
        if tensor in graph.output_set:
            targets.append(HOST_MEMORY)
        return [Permute(tensor, source, target, layout) for target in dict.fromkeys(targets) if target != source]

    steps: list[Step] = [copy for tensor in graph.inputs for copy in copies(*Resident(tensor))]
    for compute in computes:
        made = () if isinstance(compute, LayoutChange) else compute.writes
        steps += [compute, *(copy for resident in made for copy in copies(*resident))]
    return steps
