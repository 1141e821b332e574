"""The Problem: everything that a scheduler may know, as plain data."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hesched.files.reading import PathLike
from hesched.files.writing import write_json
from hesched.scheduling.model.above import evaluation
from hesched.scheduling.model.arrays import Floats, Index, Indices, group
from hesched.scheduling.model.attributes import plain_attributes
from hesched.scheduling.model.cost_input import CostChanges, changed_costs, cost_table
from hesched.scheduling.model.costs import Constraints, Costs
from hesched.scheduling.model.executors import executor_named
from hesched.scheduling.model.machine import Links, Machine
from hesched.scheduling.model.objectives import ENERGY, MAKESPAN, TARDINESS, Objective
from hesched.scheduling.model.plan import LATEST, Origin, Plan
from hesched.scheduling.model.pools import Pools
from hesched.scheduling.model.problem_file import document_of, parts_of
from hesched.scheduling.model.task_graph import Items, TaskGraph
from hesched.support import display
from hesched.support.errors import InputError, listing, located, require, require_type
from hesched.support.units import format_seconds

_MOST_KEPT_TRANSFER_TIMES = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A task graph, what its tasks cost, the machine to run them on, and the constraints on where they go.

    Make one with ``Problem.from_arrays``, ``load_problem`` or ``build_problem``.
    """

    graph: TaskGraph
    costs: Costs
    machine: Machine
    constraints: Constraints = field(default_factory=Constraints)
    origin: Origin | None = None
    objective: Objective = field(default_factory=Objective)
    """It is the caller's choice, and is not saved."""

    @classmethod
    def from_arrays(
        cls,
        cost: ArrayLike,
        edges: Iterable[Sequence[str | float]] = (),
        *,
        bandwidth: ArrayLike = 1.0,
        latency: ArrayLike = 0.0,
        tasks: Sequence[str] | None = None,
        devices: Sequence[str] | None = None,
        pins: Mapping[str | int, str | int] | None = None,
    ) -> "Problem":
        """A problem in the papers' model, from a task x device table of costs.

        A cost of ``inf`` or ``None`` means "cannot run there". Each edge is ``(source, target, size)``,
        and tasks and devices go by name or by index. ``bandwidth`` and ``latency`` are numbers or
        device x device matrices; by default an edge's size is its time.
        """
        table = cost_table(cost, 0 if devices is None else len(devices))
        tasks, devices = _names("task", tasks, len(table)), _names("device", devices, table.shape[1])
        task_index, device_index = Index("task", tasks), Index("device", devices)
        return cls(
            TaskGraph(tasks, _edge_items(edges, task_index)),
            Costs(table[..., None]),
            Machine.distributed(Links.of(devices, bandwidth, latency)),
            Constraints({task_index(task): device_index(device) for task, device in (pins or {}).items()}),
        )

    @classmethod
    def from_document(cls, document: object) -> "Problem":
        """The problem that a problem file's JSON describes."""
        return cls(*parts_of(document))

    def __post_init__(self) -> None:
        table, launch = self.costs.table, self.costs.launch
        shape = (len(self.tasks), len(self.devices), max(1, len(self.backends)))
        require(table.shape == shape, f"the costs must be {shape[0]} tasks x {shape[1]} devices")
        if not (table >= 0).all():
            task, device, backend = np.argwhere(~(table >= 0))[0]
            raise InputError(
                f"task {self.tasks[task]!r} costs {table[task, device, backend]} on "
                f"{self.devices[device]!r}; a cost must be a number, and not negative"
            )
        is_stand_in = (table >= LATEST) & (table < np.inf)
        if is_stand_in.any():  # Such as sys.float_info.max. People write it for "cannot run", and no sum can hold it.
            if (is_hopeless := is_stand_in.any(axis=(1, 2)) & (table >= LATEST).all(axis=(1, 2))).any():
                raise InputError(f"task {self.tasks[is_hopeless.argmax()]!r} costs so much that any sum overflows")
            object.__setattr__(self, "costs", replace(self.costs, table=np.where(is_stand_in, np.inf, table)))
        if np.isinf(self.least_cost).any():
            raise InputError(self._why_homeless(int(self.least_cost.argmax())))
        if launch is not None:
            is_time = (np.isfinite(launch) & (launch >= 0)).all(axis=1)
            if not is_time.all():
                name = self.tasks[is_time.argmin()]
                raise InputError(f"task {name!r} has a launch cost that is negative or not finite")

    def _why_homeless(self, task: int) -> str:
        pins, mates = self.constraints.pins, np.flatnonzero(self.bundle == self.bundle[task]).tolist()
        for mate in mates:
            if np.isinf(self.costs.table[mate, pins.get(mate, slice(None))]).all():
                where = f"{self.devices[pins[mate]]!r}, where it is pinned" if mate in pins else "any device"
                return f"task {self.tasks[mate]!r} cannot run on {where}"
        names = listing(repr(self.tasks[mate]) for mate in mates)
        return f"no one device can run all the tasks that are colocated as {self.constraints.colocate[task]!r}: {names}"

    @property
    def tasks(self) -> tuple[str, ...]:
        return self.graph.tasks

    @property
    def op_types(self) -> tuple[str | None, ...]:
        return self.graph.op_types

    @property
    def devices(self) -> tuple[str, ...]:
        return self.machine.devices

    @property
    def backends(self) -> tuple[str, ...]:
        return self.costs.backends

    @property
    def contention(self) -> str:
        return self.machine.links.contention

    @property
    def order(self) -> Indices:
        """The tasks as listed, as far as their dependencies allow. The array is the caller's to change."""
        return self.graph.order.copy()

    @cached_property
    def allowed_cost(self) -> Floats:
        """By task, device and backend. It is infinite where the task cannot run, or a pin or colocation forbids it."""
        if not self.constraints.pins and not self.constraints.colocate:
            return np.ascontiguousarray(self.costs.table)
        table = self.costs.table.copy()
        for task, device in self.constraints.pins.items():
            table[task, np.arange(len(self.devices)) != device] = np.inf
        is_closed = np.zeros(table.shape[:2], np.bool_)
        np.logical_or.at(is_closed, self.bundle, np.isinf(table).all(axis=2))
        table[is_closed[self.bundle]] = np.inf
        return table

    @cached_property
    def bundle(self) -> Indices:
        """By task: the first of the tasks that it must share a device with, which may be itself."""
        bundle, firsts = np.arange(len(self.tasks)), dict[str, int]()
        for task, label in sorted(self.constraints.colocate.items()):
            bundle[task] = firsts.setdefault(label, task)
        return bundle

    @cached_property
    def pools(self) -> Pools:
        return Pools.of(self.graph, self.machine, self.constraints)

    @cached_property
    def is_constrained(self) -> bool:
        """Whether the place of one task can close a device to another. A capacity that holds everything cannot."""
        if not self.constraints.capacity:
            return bool(self.constraints.colocate)
        in_both_layouts = 2 * self.pools.footprint.sum() if self.pools.counts_items else 0.0
        return bool(
            self.constraints.colocate or self.pools.resident.sum() + in_both_layouts > self.pools.capacity.min()
        )

    @cached_property
    def _fastest_cost(self) -> Floats:
        table = self.allowed_cost
        return table.reshape(table.shape[:2]) if table.shape[2] == 1 else table.min(axis=2)

    @cached_property
    def cost(self) -> Floats:
        """By task and device, with the device's fastest backend, and infinite where the task may not run.

        It is read-only: a scheduler that scaled it in place would change the times of every later plan.
        """
        cost = self._fastest_cost.view()
        cost.flags.writeable = False
        return cost

    @cached_property
    def cost_or_launch(self) -> Floats:
        """Like ``cost``, or the launch where that is longer: a device goes no faster than its tasks are launched."""
        if self.costs.launch is None:
            return self._fastest_cost
        return np.maximum(self._fastest_cost, self.costs.launch)

    @cached_property
    def least_cost(self) -> Floats:
        """By task, on its fastest device."""
        return np.asarray(self.cost.min(axis=1))

    @cached_property
    def releases(self) -> Floats:
        """By task. It is zero where there is none."""
        return self._by_task(self.constraints.release, 0.0)

    @cached_property
    def deadlines(self) -> Floats:
        """By task. It is infinite where there is none."""
        return self._by_task(self.constraints.deadline, np.inf)

    @property
    def overall_deadline(self) -> float:
        """What the makespan can be late for."""
        objective = self.objective
        return objective.deadline if objective.name == TARDINESS and objective.deadline is not None else np.inf

    def _by_task(self, times: Mapping[int, float], default: float) -> Floats:
        table = np.full(len(self.tasks), default)
        table[list(times)] = list(times.values())
        table.flags.writeable = False
        return table

    def predecessors(self, task: int | str) -> list[int]:
        """The tasks whose results it reads, in ascending order."""
        return self.graph.predecessors(self.graph.index(task))

    def successors(self, task: int | str) -> list[int]:
        """The tasks that read its results, in ascending order."""
        return self.graph.successors(self.graph.index(task))

    def transfer_times(self, producer: int | str, consumer: int | str) -> Floats:
        """By the producer's device and the consumer's: how long what passes between them takes on an idle link.

        Several items follow each other on an exclusive link. Otherwise they travel together, and may share it.
        """
        graph, links, memory = self.graph, self.machine.links, self.machine.memory
        producer, consumer = graph.index(producer), graph.index(consumer)
        if (kept := self._lone_transfers.get((producer, consumer))) is not None:
            return kept.copy()
        inputs = group(graph.flow.reads, consumer)
        sizes = graph.items.size[inputs[graph.items.producer[inputs] == producer]]
        require(len(sizes), f"there is no edge from {self.tasks[producer]!r} to {self.tasks[consumer]!r}")
        times = links.time(memory[:, None, None], memory[:, None], sizes)
        if self.machine.shares_bandwidth:  # The link is busy without a break from the end of some item's latency.
            flows = links.flow_time(memory[:, None, None], memory[:, None], sizes)
            latency = np.subtract(times, flows, np.zeros_like(times), where=times < np.inf)
            times = latency + np.where(latency[..., None, :] >= latency[..., None], flows[..., None, :], 0).sum(axis=3)
        return np.asarray(times.sum(axis=2) if links.exclusive or self.machine.own_copying else times.max(axis=2))

    @cached_property
    def _lone_transfers(self) -> dict[tuple[int, int], Floats]:
        """``transfer_times`` for the pairs of tasks with one item between them. Users' ranks ask for every edge's."""
        (item, producer, consumer), memory = self.graph.items.dependencies(), self.machine.memory
        if self.machine.shares_bandwidth or len(item) * max(len(memory), 4) ** 2 > _MOST_KEPT_TRANSFER_TIMES:
            return {}
        _, first, count = np.unique(producer * len(self.tasks) + consumer, return_index=True, return_counts=True)
        lone = first[count == 1]
        times = self.machine.links.time(memory[:, None], memory, self.graph.items.size[item[lone], None, None])
        return dict(zip(zip(producer[lone].tolist(), consumer[lone].tolist(), strict=True), times, strict=True))

    def attributes(self, task: int | str) -> dict[str, Any]:
        """The user's own. The dict is the caller's to change."""
        return plain_attributes(self.graph.attributes.get(self.graph.index(task), {}))

    def evaluate(
        self,
        devices: ArrayLike,
        order: ArrayLike | None = None,
        *,
        objective: str | None = None,
        deadline: float | None = None,
    ) -> Any:
        """The simulator's makespan, or another objective's figure, for each row of device indices by task.

        ``order`` has every task once, for all rows or for each, and each device runs its own tasks in that order. An
        infeasible row is infinite. One row alone gives a number.
        """
        return evaluation().evaluate(self.aiming_at(objective, deadline), devices, order)

    def plan(
        self,
        devices: ArrayLike,
        order: ArrayLike | None = None,
        *,
        objective: str | None = None,
        deadline: float | None = None,
        scheduler: str = "given",
    ) -> Plan:
        """The checked plan of one row of ``evaluate``, or an error that says why the row is infeasible."""
        plan: Plan = evaluation().plan_row(self.aiming_at(objective, deadline), devices, order, scheduler)
        return plan

    def with_costs(self, cost: CostChanges) -> "Problem":
        """The same problem with other costs: a task x device table, or a dict by task of rows or of dicts by device.

        A device's slower backends change in proportion, unless the table has a third axis for them.
        """
        table = changed_costs(self.costs.table, cost, self.graph.index, Index("device", self.devices))
        return replace(self, costs=replace(self.costs, table=table))

    def with_attributes(self, attributes: Mapping[Any, Mapping[str, Any]]) -> "Problem":
        """The same problem, with these dicts added to the attributes of the tasks that they stand under."""
        require_type("attributes", attributes, Mapping)
        merged = dict(self.graph.attributes)
        for key, own in attributes.items():
            require_type("a task", key, str, int, np.integer)
            task = self.graph.index(key)
            with located(f"task {self.tasks[task]!r}"):
                merged[task] = {**merged.get(task, {}), **plain_attributes(own)}
        return replace(self, graph=replace(self.graph, attributes={task: own for task, own in merged.items() if own}))

    def under(self, executor: str | None) -> "Problem":
        """The same problem for the executor of this name."""
        if executor is None or executor_named(executor) == self.machine.executor:
            return self
        return replace(self, machine=replace(self.machine, executor=executor_named(executor)))

    def with_contention(self, mode: str | None) -> "Problem":
        """The same problem, with copies that contend in this way.

        With ``"none"`` they do not. With ``"link"`` a link carries one at a time, and with ``"port"`` a memory sends
        one and receives one at a time. With ``"fair"`` they share the bandwidth of links and ports.
        """
        if mode is None or mode == self.contention:
            return self
        return replace(self, machine=replace(self.machine, links=self.machine.links.with_contention(mode)))

    @property
    def as_expected(self) -> "Problem":
        """What a scheduler is given: the same, but that no device slows down."""
        return replace(self, machine=replace(self.machine, slowdowns=())) if self.machine.slowdowns else self

    def aiming_at(self, objective: str | None, deadline: float | None = None) -> "Problem":
        """The same problem, with plans to be judged by the objective of this name."""
        if objective is None and deadline is None:
            return self
        chosen = Objective(self.objective.name if objective is None else objective, deadline)
        require(
            chosen.name != ENERGY or self.machine.power,
            "the objective energy needs a device with a power, as in power = {busy = 4, idle = 0.5}",
        )
        require(
            chosen.name != TARDINESS or self.constraints.deadline or deadline is not None,
            "the objective tardiness needs a task with a deadline, or a deadline for the whole plan",
        )
        return self if chosen == self.objective else replace(self, objective=chosen)

    def aiming_as(self, plan: Plan) -> "Problem":
        """With the plan's objective, unless this problem has chosen one, or has no figure for that."""
        with suppress(InputError):
            return self.aiming_at(plan.objective, plan.deadline) if self.objective.name == MAKESPAN else self
        return self

    def to_document(self) -> dict[str, object]:
        return document_of(self.graph, self.costs, self.machine, self.constraints, self.origin)

    def save(self, path: PathLike) -> None:
        """Write the problem as JSON, from which ``load_problem`` gives the same plans."""
        write_json(path, self.to_document())

    def __getstate__(self) -> dict[str, object]:
        """Without the read-only arrays, which are made again: a copy of one can be written to."""
        made_again = "cost", "releases", "deadlines", "_lone_transfers"
        return {name: value for name, value in vars(self).items() if name not in made_again}

    def _summary(self) -> str:
        return f"{len(self.tasks)} tasks, {len(self.graph.items.size)} items, {len(self.devices)} devices"

    def __repr__(self) -> str:
        return f"<Problem: {self._summary()}>"

    def _repr_html_(self) -> str:
        def row(task: int) -> list[str]:
            after = ", ".join(self.tasks[producer] for producer in self.predecessors(task))
            shown = format_seconds if self.origin else "{:.6g}".format
            return [self.tasks[task], after, *("-" if cost == np.inf else shown(cost) for cost in self.cost[task])]

        subject = f" of {self.origin.subject}" if self.origin else ""
        return display.panel(
            f"Problem{subject}: {self._summary()}",
            display.table(["task", "after", *self.devices], map(row, range(len(self.tasks))), len(self.tasks)),
        )


def _names(kind: str, given: Sequence[str] | None, count: int) -> tuple[str, ...]:
    """A number would pass for a position in edges and plans, and so cannot be a name."""
    if given is None:
        return tuple(f"{kind[0]}{position}" for position in range(count))
    names = tuple(given)
    for name in names:
        require_type(f"a {kind}'s name", name, str)
    return tuple(map(str, names))


def _edge_items(edges: Iterable[Sequence[str | float]], task_index: Index) -> Items:
    rows = []
    for edge in edges:
        try:
            source, target, size = edge if len(edge) != 2 else (*edge, 0.0)
            rows.append((task_index(source), task_index(target), float(size)))
        except OverflowError:
            raise InputError(f"edge {source!r} -> {target!r}: its size is too large for a float") from None
        except (TypeError, ValueError) as error:
            cause = error if isinstance(error, InputError) else "an edge is (source, target, size)"
            raise InputError(f"edge {edge!r}: {cause}") from None
    sources, targets, sizes = np.array(rows, np.float64).reshape(-1, 3).T.copy()
    return Items.of_edges(sources.astype(np.int64), targets.astype(np.int64), sizes)
