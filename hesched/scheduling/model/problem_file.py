"""The parts of a problem as JSON. docs/formats.md describes the format."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from hesched.files.reading import Amount, Count64, Entry, Number, parse, require_version
from hesched.scheduling.model.arrays import NONE, Floats, Index, require_distinct
from hesched.scheduling.model.attributes import plain_attributes
from hesched.scheduling.model.costs import Constraints, Costs
from hesched.scheduling.model.executors import PARALLEL, executor_named
from hesched.scheduling.model.layouts import EITHER, FIRST, LAYOUTS, Layouts
from hesched.scheduling.model.machine import Contention, Interference, Links, Machine, Overheads, Power, Slowdown
from hesched.scheduling.model.plan import Origin
from hesched.scheduling.model.task_graph import Item, Items, Operands, TaskGraph
from hesched.support import limits
from hesched.support.errors import located, require

VERSION = 1

_Layout = Literal["channels-first", "channels-last"]
Rate = Number | Literal["inf"] | None


class _Task(Entry):
    name: str
    cost: list[Number | dict[str, Number] | None]
    launch: list[Number] | None = None
    estimated: list[tuple[str, str]] = []
    operands: Operands | None = None
    type: str | None = None
    pin: str | None = None
    colocate: str | None = None
    memory: Amount | None = None
    release: Amount | None = None
    deadline: Amount | None = None
    absorbed: list[str] = []
    view: bool = False
    layouts: dict[str, tuple[_Layout, _Layout] | Literal["either"]] = {}
    leader: Count64 | None = None
    attributes: dict[str, Any] | None = None


class _Edge(Entry):
    source: str
    target: str
    size: Number = 0.0


class _Item(Entry):
    name: str | None = None
    size: Number
    producer: str | None = None
    consumers: list[str] = []
    output: bool = False
    quantized: bool = False
    permute: dict[_Layout, list[Amount]] | None = None
    permute_launch: dict[_Layout, list[Amount]] = {}
    estimated: list[tuple[str, _Layout]] = []


class _Power(Entry):
    busy: Amount
    idle: Amount = 0.0


class _Slowdown(Entry):
    device: str
    time: Amount
    factor: Number | Literal["inf"]


class _Interference(Entry):
    """The fields of ``Interference`` in the same order, under the keys that files have for them."""

    cores: Count64 = 2
    fetch: Amount = 0.0
    crowding: dict[str, Amount] = {}
    patience: Amount = 0.0
    rouse: Amount = 0.0
    gather: Amount = 0.0
    stream_rate: Amount = 0.0
    stream_slowdown: Amount = 0.0
    send: Amount = 0.0
    stretch: dict[str, Amount] = {}
    jitter: Amount = 0.0


_LATER_TERMS = "gather", "stream_rate", "stream_slowdown", "send", "stretch", "jitter"


class _ProblemFile(Entry):
    version: int = VERSION
    name: str | None = None
    description: str | None = None
    devices: list[str]
    backends: list[str] = []
    memories: list[str] | None = None
    device_memories: list[str] | None = None
    capacity: list[Amount | None] | None = None
    alignment: Annotated[Count64, Field(ge=1)] = 1
    subgraph_delay: list[Amount | None] | None = None
    power: list[_Power | None] | None = None
    own_copying: list[bool | None] | None = None
    slowdowns: list[_Slowdown] = []
    bandwidth: Rate | list[list[Rate | list[Rate]]] = 1.0
    latency: Rate | list[list[Rate | list[Rate]]] = 0.0
    link_sizes: list[Amount] = [0.0]
    exclusive_links: bool = False
    contention: Contention | None = None
    overheads: Overheads = Overheads()
    company: _Interference | None = None
    callbacks: dict[str, Amount] = {}
    executor: str = PARALLEL.name
    origin: Origin | None = None
    tasks: list[_Task]
    edges: list[_Edge] = []
    items: list[_Item] = []


def parts_of(document: object) -> tuple[TaskGraph, Costs, Machine, Constraints, Origin | None]:
    require_version(document, VERSION)
    file = parse(_ProblemFile, document)
    machine = _machine(file)
    costs, constraints = _costs(file)
    graph = _graph(file)
    if any(task.layouts for task in file.tasks):
        costs = replace(costs, layouts=_layouts(file, graph))
    return graph, costs, machine, constraints, file.origin


def _machine(file: _ProblemFile) -> Machine:
    """It is read first, so it checks the limits on all of the file's tables before any is made."""
    homes = file.devices if file.device_memories is None else file.device_memories
    require(len(homes) == len(file.devices), "device_memories must name one memory for each device")
    memories = file.memories or list(dict.fromkeys(homes))
    require_distinct("memories", memories)
    limits.check_problem(len(file.tasks), len(file.edges) + len(file.items), max(len(file.devices), len(memories)))
    limits.TABLE_CELLS.check(len(file.tasks) * len(file.devices) * len(file.backends))
    limits.TABLE_CELLS.check(len(memories) ** 2 * len(file.link_sizes))
    bandwidth, latency = _read_rates(file.bandwidth), _read_rates(file.latency)
    return Machine(
        tuple(file.devices),
        Links.of(memories, bandwidth, latency, file.link_sizes).as_declared(file.exclusive_links, file.contention),
        np.array(list(map(Index("memory", memories), homes)), np.int64),
        file.overheads,
        Interference(*dict(file.company).values()) if file.company else None,
        executor_named(file.executor),
        subgraph_delay=_by_device(file, "subgraph_delay"),
        power={device: Power(each.busy, each.idle) for device, each in _by_device(file, "power").items()},
        own_copying=frozenset(device for device, copies in _by_device(file, "own_copying").items() if copies),
        slowdowns=tuple(
            Slowdown(Index("device", file.devices)(x.device), x.time, float(x.factor)) for x in file.slowdowns
        ),
        callbacks=file.callbacks,
    )


def _by_device(file: _ProblemFile, key: str) -> dict[int, Any]:
    given = getattr(file, key)
    require(given is None or len(given) == len(file.devices), f"{key} must have an entry or null for each device")
    return {device: amount for device, amount in enumerate(given or ()) if amount is not None}


def _by_task(file: _ProblemFile, key: str) -> dict[int, Any]:
    return {position: getattr(task, key) for position, task in enumerate(file.tasks) if getattr(task, key) is not None}


def _read_rates(rates: Any) -> Any:
    return [_read_rates(rate) for rate in rates] if isinstance(rates, list) else float(rates or 0)


def _costs(file: _ProblemFile) -> tuple[Costs, Constraints]:
    require_distinct("backends", file.backends)
    device_index, backend_index = Index("device", file.devices), Index("backend", file.backends)
    table = np.full((len(file.tasks), len(file.devices), max(1, len(file.backends))), np.inf)
    launch = np.zeros(table.shape[:2]) if any(task.launch for task in file.tasks) else None
    estimated = np.zeros(table.shape, np.bool_)
    pins = {}
    for position, task in enumerate(file.tasks):
        with located(f"task {task.name!r}"):
            _fill_costs(table[position], task, backend_index)
            if task.launch and launch is not None:
                require(len(task.launch) == len(file.devices), "it needs one launch cost for each device")
                launch[position] = task.launch
            for device, backend in task.estimated:
                estimated[position, device_index(device), backend_index(backend) if file.backends else 0] = True
            require(not task.operands or 0 <= task.operands.constant_bytes < 2**63, "constant_bytes is not a size")
            if task.pin is not None:
                pins[position] = device_index(task.pin)
    constraints = Constraints(
        pins,
        _by_task(file, "colocate"),
        _by_device(file, "capacity"),
        _by_task(file, "memory"),
        file.alignment,
        _by_task(file, "release"),
        _by_task(file, "deadline"),
    )
    return Costs(table, tuple(file.backends), launch, estimated if estimated.any() else None), constraints


def _fill_costs(cost: Floats, task: _Task, backend_index: Index) -> None:
    require(len(task.cost) == len(cost), f"it has {len(task.cost)} costs for {len(cost)} devices")
    for device, given in enumerate(task.cost):
        if isinstance(given, dict):
            for backend, time in given.items():
                cost[device, backend_index(backend)] = time
        elif given is not None:
            cost[device] = given


def _layouts(file: _ProblemFile, graph: TaskGraph) -> Layouts:
    layouts = Layouts.channels_first(len(file.tasks), len(file.backends), len(graph.items.size), len(file.devices))
    for position, item in enumerate(file.items, start=len(file.edges)):
        layouts.varies[position] = item.permute is not None
        for table, given in ((layouts.time, item.permute or {}), (layouts.launch, item.permute_launch)):
            for layout, times in given.items():
                require(len(times) == len(file.devices), f"item {item.name!r} needs a Permute's time for each device")
                table[position, :, LAYOUTS.index(layout)] = times
        for device, layout in item.estimated:
            layouts.estimated[position, Index("device", file.devices)(device), LAYOUTS.index(layout)] = True
    for position, task in enumerate(file.tasks):
        with located(f"task {task.name!r}"):
            for name, own in task.layouts.items():
                place = position, Index("backend", file.backends)(name)
                layouts.reads[place], layouts.writes[place] = map(LAYOUTS.index, (own, own) if own == "either" else own)
            if "either" in task.layouts.values():
                require(task.leader in graph.reads(position), "to take either layout, it needs an input as its leader")
                layouts.leader[position] = task.leader or 0
            is_output = graph.items.is_output[graph.writes(position)] & layouts.varies[graph.writes(position)]
            require(
                not is_output.any() or (layouts.writes[position] == FIRST).all(), "an output must be channels-first"
            )
    return layouts


def _graph(file: _ProblemFile) -> TaskGraph:
    names = tuple(task.name for task in file.tasks)
    operands = tuple(task.operands for task in file.tasks if task.operands)
    require(len(operands) in (0, len(names)), "either every task has operands, or none")
    return TaskGraph(
        names,
        _items(file, Index("task", names)),
        op_types=tuple(task.type for task in file.tasks) if any(task.type for task in file.tasks) else (),
        absorbed={name: position for position, task in enumerate(file.tasks) for name in task.absorbed},
        operands=operands,
        views=frozenset(position for position, task in enumerate(file.tasks) if task.view),
        attributes={position: _attributes(task) for position, task in enumerate(file.tasks) if task.attributes},
    )


def _attributes(task: _Task) -> dict[str, Any]:
    with located(f"task {task.name!r}"):
        return plain_attributes(task.attributes or {})


def _items(file: _ProblemFile, task_index: Index) -> Items:
    items = []
    for edge in file.edges:
        with located(f"edge {edge.source!r} -> {edge.target!r}"):
            items.append(Item(edge.size, task_index(edge.source), [task_index(edge.target)]))
    for position, item in enumerate(file.items):
        with located(f"item {item.name or position!r}"):
            producer = None if item.producer is None else task_index(item.producer)
            items.append(
                Item(item.size, producer, list(map(task_index, item.consumers)), item.output, item.name, item.quantized)
            )
    return Items.of(items)


def document_of(
    graph: TaskGraph, costs: Costs, machine: Machine, constraints: Constraints, origin: Origin | None
) -> dict[str, Any]:
    """Everything in a problem, less the fields that are at their defaults."""
    devices, links, pins = machine.devices, machine.links, constraints.pins
    absorbed = defaultdict(list)
    for name, task in graph.absorbed.items():
        absorbed[task].append(name)
    tasks = [
        _present(
            name=name,
            cost=[_written_cost(row, costs.backends) for row in costs.table[task].tolist()],
            launch=None if costs.launch is None else costs.launch[task].tolist(),
            estimated=_written_estimates(costs, devices, task),
            operands=_written_operands(graph.operands[task]) if graph.operands else None,
            type=graph.op_type(task),
            pin=devices[pins[task]] if task in pins else None,
            colocate=constraints.colocate.get(task),
            memory=constraints.memory.get(task),
            release=constraints.release.get(task),
            deadline=constraints.deadline.get(task),
            absorbed=absorbed.get(task),
            view=task in graph.views or None,
            **_written_layouts(costs, task),
            attributes=plain_attributes(graph.attributes[task]) if task in graph.attributes else None,
        )
        for task, name in enumerate(graph.tasks)
    ]
    shares_memories = links.memories != devices or machine.memory.tolist() != list(range(len(links.memories)))
    interference = None
    if machine.interference:
        interference = dict(zip(_Interference.model_fields, asdict(machine.interference).values(), strict=True))
        # Experiments know a problem by a hash of its document, so the later fields are there only if they matter.
        interference = {name: x for name, x in interference.items() if x or name not in _LATER_TERMS}
    return _present(
        version=VERSION,
        devices=devices,
        backends=costs.backends or None,
        memories=links.memories if shares_memories else None,
        device_memories=[links.memories[memory] for memory in machine.memory] if shares_memories else None,
        capacity=_written_by_device(constraints.capacity, devices),
        alignment=constraints.alignment if constraints.alignment > 1 else None,
        subgraph_delay=_written_by_device(machine.subgraph_delay, devices),
        power=_written_by_device({device: each._asdict() for device, each in machine.power.items()}, devices),
        own_copying=[device in machine.own_copying for device in range(len(devices))] if machine.own_copying else None,
        slowdowns=[_written_slowdown(each, devices) for each in machine.slowdowns] or None,
        bandwidth=_written_rates(links.bandwidth),
        latency=_written_rates(links.latency),
        link_sizes=links.sizes.tolist() if len(links.sizes) > 1 else None,
        exclusive_links=links.contention == "link" or None,
        contention=links.contention if links.has_ports else None,
        overheads=asdict(machine.overheads) if machine.overheads != Overheads() else None,
        company=interference,
        callbacks=dict(machine.callbacks) or None,
        executor=machine.executor.name if machine.executor != PARALLEL else None,
        origin=origin.to_dict() if origin else None,
        tasks=tasks,
        **_written_items(graph, costs, devices),
    )


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _written_by_device(amounts: Mapping[int, Any], devices: tuple[str, ...]) -> list[Any] | None:
    return list(map(amounts.get, range(len(devices)))) if amounts else None


def _written_slowdown(slowdown: Slowdown, devices: tuple[str, ...]) -> dict[str, Any]:
    factor = "inf" if slowdown.factor == math.inf else slowdown.factor
    return {"device": devices[slowdown.device], "time": slowdown.time, "factor": factor}


def _written_operands(operands: Operands) -> dict[str, Any]:
    """Experiments know a problem by a hash of its document, so the later fields are there only if true."""
    later = "fallback", "residual", "random"
    return _present(**operands._asdict() | {name: getattr(operands, name) or None for name in later})


def _written_cost(costs: list[float], backends: tuple[str, ...]) -> float | dict[str, float] | None:
    if min(costs) == math.inf:
        return None
    if not backends:
        return costs[0]
    return {backend: cost for backend, cost in zip(backends, costs, strict=True) if cost < math.inf}


def _written_estimates(costs: Costs, devices: tuple[str, ...], task: int) -> list[tuple[str, str]] | None:
    pairs = () if costs.estimated is None else np.argwhere(costs.estimated[task])
    return [(devices[device], costs.backends[backend] if costs.backends else "") for device, backend in pairs] or None


def _written_layouts(costs: Costs, task: int) -> dict[str, Any]:
    if not costs.has_layouts:
        return {}
    reads, writes, leader = (table[task].tolist() for table in costs.layouts[:3])
    layouts = {
        backend: LAYOUTS[EITHER] if read == EITHER else (LAYOUTS[read], LAYOUTS[written])
        for backend, read, written in zip(costs.backends, reads, writes, strict=True)
        if (read, written) != (FIRST, FIRST)
    }
    return {"layouts": layouts or None, "leader": None if leader == NONE else leader}


def _written_permutes(costs: Costs, devices: tuple[str, ...], item: int) -> dict[str, Any]:
    layouts = costs.layouts
    if not costs.has_layouts or not layouts.varies[item]:
        return {}
    time, launch = (
        dict(zip(LAYOUTS, table[item].T.tolist(), strict=False)) for table in (layouts.time, layouts.launch)
    )
    launches = launch if layouts.launch[item].any() else None
    estimated = [(devices[device], LAYOUTS[layout]) for device, layout in np.argwhere(layouts.estimated[item])]
    return {"permute": time, "permute_launch": launches, "estimated": estimated or None}


def _written_rates(rates: Floats) -> Any:
    between = ~np.eye(len(rates), dtype=bool)
    written = np.where(between[..., None], rates, 0.0).astype(object)
    written[written == math.inf] = "inf"
    if rates.shape[2] > 1:
        return written.tolist()
    distinct = set(written[between].ravel())
    return distinct.pop() if len(distinct) == 1 else written[..., 0].tolist()


def _written_items(graph: TaskGraph, costs: Costs, devices: tuple[str, ...]) -> dict[str, list[dict[str, Any]]]:
    items, tasks = graph.items, graph.tasks
    written = [
        _present(
            name=items.names.get(item),
            size=size,
            producer=None if producer == NONE else tasks[producer],
            consumers=[tasks[task] for task in graph.consumers(item)],
            output=bool(items.is_output[item]) or None,
            quantized=item in items.quantized or None,
            **_written_permutes(costs, devices, item),
        )
        for item, (size, producer) in enumerate(zip(items.size.tolist(), items.producer.tolist(), strict=True))
    ]
    if all(item.keys() == {"size", "producer", "consumers"} and len(item["consumers"]) == 1 for item in written):
        edges = [{"source": item["producer"], "target": item["consumers"][0], "size": item["size"]} for item in written]
        return {"edges": edges}
    return {"items": written}
