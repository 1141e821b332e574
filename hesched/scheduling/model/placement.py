"""A scheduler's decisions, without any times: those are the simulator's to give."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hesched.scheduling.model.arrays import NONE, Floats, Index, Indices
from hesched.scheduling.model.backends import cheapest_backends
from hesched.scheduling.model.duplicates import cannot_duplicate, duplicates_on, with_duplicates
from hesched.scheduling.model.machine import HOST
from hesched.scheduling.model.plan import Fetch, Plan, TransferSlot
from hesched.scheduling.model.problem import Problem
from hesched.scheduling.model.task_graph import Duplicate, ready_order
from hesched.support.errors import InputError, PlanError, require_type

COPY = np.dtype([("item", "i8"), ("source", "i8"), ("target", "i8"), ("start", "f8"), ("finish", "f8")])
"""A row in a table of copies. Its source and target are memories."""
Copies = np.ndarray[tuple[int, ...], np.dtype[np.void]]


@dataclass(frozen=True, eq=False)
class Placement:
    device: Indices
    backend: Indices
    """By task."""
    order: Indices
    """Every task once. Each device runs its own in this order."""
    rank: Floats | None = None
    """By task: the priorities for the executors that pick by rank."""
    link_order: Indices | None = None
    """An (item, target memory) row for every copy. Each link takes its own in this order, or else as released."""
    proven_bound: float | None = None
    """A figure of the problem's objective that the scheduler has proved that no plan can beat."""
    permuting_devices: Mapping[str, str] | None = None
    """By name, the device of each Permute. Without one, it goes by whichever of its readers is first in ``order``."""
    fetch: Fetch | None = None
    callback: float = 0.0
    """As in a ``Plan``, where the decisions are those that an online policy came to."""
    duplicates: tuple[Duplicate, ...] = ()
    """Further runs of tasks. In the fields above they count as tasks, which follow the problem's own."""

    @classmethod
    def on(cls, problem: Problem, device: Indices, order: Indices, rank: Floats | None = None) -> "Placement":
        """Each task with the backend that suits it best on its device."""
        return cls(device, cheapest_backends(problem, device), order, rank)

    @classmethod
    def drawn(cls, problem: Problem, random: np.random.Generator) -> "Placement":
        """Each task on any device that can run it, in any order that the dependencies allow."""
        device = np.where(np.isfinite(problem.cost), random.random(problem.cost.shape), np.inf).argmin(axis=1)
        rank = random.random(len(problem.tasks))
        return cls.on(problem, device, ready_order(problem.graph.flow, rank, False), rank)

    @classmethod
    def of(cls, problem: Problem, plan: Plan) -> "Placement":
        """The decisions in a plan."""
        require_type("problem", problem, Problem)
        require_type("plan", plan, Plan)
        plan.require_tasks(problem.tasks)
        slots, duplicates = plan.in_start_order(), duplicates_on(problem, plan)
        problem = with_duplicates(problem, duplicates)
        order = np.array([problem.graph.run_index(slot.name, slot.device) for slot in slots], np.int64)
        device_index, backend_index = Index("device", problem.devices), Index("backend", problem.backends)
        device, backend = np.zeros((2, len(order)), np.int64)
        rank = np.full(len(order), np.nan)
        for task, slot in zip(order, slots, strict=True):
            try:
                device[task] = device_index(slot.device)
                backend[task] = backend_index(str(slot.backend)) if problem.backends else 0
            except InputError as error:
                raise PlanError(f"task {slot.name!r}: {error}") from None
            rank[task] = slot.rank
        ranks, link_order = None if np.isnan(rank).any() else rank, _link_order(problem, plan, device)
        permuting = plan.permuting_devices or None
        return cls(device, backend, order, ranks, link_order, None, permuting, plan.fetch, plan.callback, duplicates)

    def unfolded(self, problem: Problem) -> tuple[Problem, "Placement"]:
        """The problem with the duplicates among its tasks, and the same decisions for that."""
        if not self.duplicates:
            return problem, self
        for name, device, _ in self.duplicates:
            if problem.devices[self.device[problem.graph.index(name)]] == device:
                raise cannot_duplicate(name, f"it runs on {device!r} already")
        return with_duplicates(problem, self.duplicates), replace(self, duplicates=())

    def without_duplicates(self) -> "Placement":
        """The originals alone. In their order, one may now come before a task that it must wait for."""
        if not self.duplicates:
            return self
        count = len(self.device) - len(self.duplicates)
        rank = None if self.rank is None else self.rank[:count]
        return Placement(self.device[:count], self.backend[:count], self.order[self.order < count], rank)

    @property
    def ranks(self) -> Floats:
        """Where the scheduler gave none, all are equal."""
        return np.zeros(len(self.device)) if self.rank is None else self.rank

    def durations(self, problem: Problem) -> Floats:
        """Each task's cost where it is placed, or an error that names a task which cannot run there."""
        durations: Floats = problem.allowed_cost[np.arange(len(problem.tasks)), self.device, self.backend]
        if np.isinf(durations).any():
            task = int(durations.argmax())
            raise cannot_run(problem, task, self.device[task], self.backend[task])
        return durations


def cannot_run(problem: Problem, task: int, device: int, backend: int = NONE) -> PlanError:
    pin, where = problem.constraints.pins.get(task, device), repr(problem.devices[device])
    if pin != device:
        where += f": it is pinned to {problem.devices[pin]!r}"
    elif problem.backends and backend != NONE:
        where += f" with {problem.backends[backend]}"
    reason = why_refused(problem, task, device, backend) if pin == device else ""
    return PlanError(f"task {problem.tasks[task]!r} cannot run on {where}" + (f": {reason}" if reason else ""))


def why_refused(problem: Problem, task: int, device: int = NONE, backend: int = NONE) -> str:
    """The reasons that are known, for one device and backend or for all."""
    reasons: dict[str, None] = {}
    for place, cost in np.ndenumerate(problem.costs.table[task]):
        if device in (NONE, place[0]) and backend in (NONE, place[1]):
            if cost < np.inf and problem.cost[task, place[0]] == np.inf and task in problem.constraints.colocate:
                label, name = problem.constraints.colocate[task], problem.devices[place[0]]
                reasons[f"it is colocated as {label!r} with a task that cannot go on {name!r}"] = None
            elif reason := problem.costs.refusals.get((task, place[0], place[1])):
                reasons[reason] = None
    return "; ".join(reasons)


def transfer_slots(problem: Problem, copies: Copies) -> tuple[TransferSlot, ...]:
    graph, memories = problem.graph, problem.machine.links.memories
    return tuple(
        TransferSlot(graph.item_name(item), memories[source], memories[target], float(graph.items.size[item]), *times)
        for item, source, target, *times in copies.tolist()
    )


def listed_copies(problem: Problem, transfers: Sequence[TransferSlot]) -> Copies:
    """The transfers as a table, in the same order. Parallel edges have one name, and take its copies in turn."""
    if not transfers:
        return np.empty(0, COPY)
    graph, namesakes = problem.graph, defaultdict(list)
    for item, size in enumerate(graph.items.size.tolist()):
        if graph.items.is_output[item] or graph.consumers(item):
            namesakes[graph.item_name(item), size].append(item)
    memory = Index("memory", problem.machine.links.memories)
    rows, claimed = [], set()
    for copy in transfers:
        item = next((item for item in namesakes[copy.name, copy.size] if (item, copy.target) not in claimed), NONE)
        if item == NONE or copy.source not in memory or copy.target not in memory:
            raise PlanError(f"the problem has nothing that the copy of {copy.name!r} to {copy.target!r} could be")
        claimed.add((item, copy.target))
        rows.append((item, memory(copy.source), memory(copy.target), copy.start, copy.finish))
    return np.array(rows, COPY)


def _link_order(problem: Problem, plan: Plan, device: Indices) -> Indices | None:
    """The order of the plan's transfers, if it fixes one, and they are still the copies that its tasks need."""
    if plan.link_order == "planned" and problem.machine.links.exclusive and not problem.machine.own_copying:
        with suppress(PlanError):
            copies = listed_copies(problem, plan.transfers)[["item", "target"]].tolist()
            if set(copies) == needed_copies(problem, device):
                return np.array(copies, np.int64).reshape(-1, 2)
    return None


def needed_copies(problem: Problem, device: Indices) -> set[tuple[int, int]]:
    items, memory = problem.graph.items, problem.machine.memory[device].tolist()
    source = [HOST if producer == NONE else memory[producer] for producer in items.producer.tolist()]
    needs = [(item, memory[task]) for item, task in zip(items.read_item.tolist(), items.read_task, strict=True)]
    needs += [(item, HOST) for item in np.flatnonzero(items.is_output).tolist()]
    return {(item, target) for item, target in needs if target != source[item]}
