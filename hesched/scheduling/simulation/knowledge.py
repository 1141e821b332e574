"""What a run under an online policy knows, and what it can estimate from that.

It knows the estimated costs, which tasks have ended, what is queued, and where data lies. It holds no true cost and
nothing of the future, so no policy can see either. ``dispatcher`` changes it.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Flags, Floats, Groups, Indices, Layouts, Problem, group
from hesched.scheduling.model.layouts import FIRST, read_layout
from hesched.scheduling.model.plan import FETCHES
from hesched.scheduling.simulation import timing
from hesched.scheduling.simulation.task_queues import TaskQueues
from hesched.scheduling.simulation.timing import CostModel
from hesched.scheduling.ties import is_sooner
from hesched.support.unwrapped import lean

TO_ALL, TO_RELEASER, TO_SOONEST, TO_CALLER = range(4)
"""Where a task that has become ready is pushed. With the last, it waits until Python code places it."""
IN_ORDER, LEAST_MISSING, OR_FROM_BUSIEST, OR_FROM_NEAREST = range(4)
"""What an idle device takes."""
WHEN_MADE, WHEN_READY, WHEN_TAKEN = range(len(FETCHES))
"""When the inputs of a task that is queued on a device start to move there."""
ABSENT, WAITING, READY, RUNNING, DONE = range(5)
"""A task's stages. It is absent from a seat that holds no frame, or a frame of another model."""
EVERYWHERE = -2
"""In place of a device: the task stands in the queue of each one that can run it."""

_Rows = np.ndarray[tuple[int, ...], np.dtype[np.void]]


def _row(counts: str, times: str = "") -> np.dtype[np.void]:
    return np.dtype([*((name, "i8") for name in counts.split()), *((name, "f8") for name in times.split())])


_TASK = _row("stage waiting device", "length ready placed taken ended")
"""``waiting`` counts what it waits for, and ``length`` is the time that it is expected to add to its device's queue."""
_DEVICE = _row("seat task is_new queued is_gone", "until work")
"""Its running task and when that should end, and the number and expected length of those in its queues."""
_SEAT = _row("priority tasks_left turn")
ORDER = _row("kind seat task device item layout source target")
FRESH, ORDERS, FRAMES, QUEUED = range(4)
"""The places in ``counts``."""


class Rules(NamedTuple):
    push: int
    take: int = IN_ORDER
    fetch: int = WHEN_TAKEN
    is_called: bool = False
    """Whether Python code has a turn between pushing and dealing."""
    sees_data: bool = False
    """Whether a task's expected end counts the moving of its inputs."""
    alpha: float = 1.0
    beta: float = 0.0
    """The weights of that end, and of the time to move them."""


class Knowledge(NamedTuple):
    rules: Rules
    model: CostModel
    layouts: Layouts
    cost: Floats
    """By task and device. It is infinite where the policy may not put the task."""
    backend: Indices
    """By task and device."""
    successors: Groups
    producers: Indices
    """By task: how many others it reads from."""
    neighbours: Indices
    """By device: the others, the nearest first. It is empty unless the rules ask for them."""

    now: Floats
    seats: _Rows
    frames: Indices
    """The seats that have tasks left, the most urgent first."""
    devices: _Rows
    tasks: _Rows
    """By seat and task."""
    queues: TaskQueues
    """One for each device, and then the pool of ready tasks that are on none."""
    home: Indices
    made: Indices
    """By seat and item: the memory that it was made in, or ``NONE``, and its layout."""
    is_sent: Flags
    is_permuted: Flags
    arrival: Floats
    """By seat, item and memory. The last is written by whoever does the copy, and is infinite until then."""
    fresh: Indices
    """A seat, a task and the device that released it, for each task that is yet to be pushed."""
    orders: _Rows
    counts: Indices

    @classmethod
    def of(
        cls,
        problem: Problem,
        rules: Rules,
        cost: Floats,
        backend: Indices,
        level: Indices | None,
        seats: int = 1,
        dropouts: int = 0,
    ) -> "Knowledge":
        """``level`` is by task, or by device and task. There is room for the orders that so many dropouts cause."""
        (tasks, devices), items, machine = cost.shape, problem.graph.items, problem.machine
        _, producer, consumer = items.dependencies()
        producer, consumer = np.divmod(np.unique(producer * tasks + consumer), max(tasks, 1))
        levels, places = np.zeros((devices + 1, tasks), np.int64), (seats, len(items.size), len(machine.links.memories))
        if level is not None:
            levels[:devices] = level
        idle = np.zeros(devices, _DEVICE)
        idle["task"] = NONE
        return cls(
            rules,
            timing.cost_model(problem),
            problem.costs.layouts,
            np.array(cost, np.float64, order="C"),
            np.ascontiguousarray(backend, np.int64),
            Groups.of(producer, consumer, tasks),
            np.bincount(consumer, minlength=tasks),
            _neighbours(problem) if rules.take == OR_FROM_NEAREST else np.zeros((0, 0), np.int64),
            now=np.zeros(1),
            seats=np.zeros(seats, _SEAT),
            frames=np.zeros(seats, np.int64),
            devices=idle,
            tasks=np.zeros((seats, tasks), _TASK),
            queues=TaskQueues.empty(seats, levels),
            home=np.zeros(places[:2], np.int64),
            made=np.full(places[:2], FIRST),
            is_sent=np.zeros(places, np.bool_),
            is_permuted=np.zeros(places if problem.costs.has_layouts else (seats, 0, 0), np.bool_),
            arrival=np.empty(places),
            fresh=np.empty((seats * tasks, 3), np.int64),
            orders=np.empty(seats * (most_copies(problem, rules, dropouts) + len(items.read_item)) + devices, ORDER),
            counts=np.zeros(QUEUED + 1, np.int64),
        )


def most_copies(problem: Problem, rules: Rules, dropouts: int) -> int:
    """In one frame. A task that moves to another device has its inputs sent again."""
    items, memories = problem.graph.items, len(problem.machine.links.memories)
    homes = memories if rules.is_called else 1 + dropouts
    return min(homes * len(items.read_item) + len(items.size), memories * len(items.size))


def _neighbours(problem: Problem) -> Indices:
    """By the time to copy an average item, and then by their distance in the list of devices."""
    machine, sizes = problem.machine, problem.graph.items.size
    time = machine.links.time(machine.memory, machine.memory[:, None], sizes.mean() if len(sizes) else 0.0)
    position = np.arange(len(machine.devices))
    apart = np.abs(position - position[:, None])
    return np.ascontiguousarray(np.lexsort((apart, time, apart > 0))[:, 1:])


@lean
def pool(knowledge: Knowledge) -> int:
    return len(knowledge.devices)


@lean
def free_at(knowledge: Knowledge, device: int) -> float:
    """When the device should be done with all that it has. A task that overruns is expected to end at once."""
    own, now = knowledge.devices[device], knowledge.now[0]
    return float((now if own["task"] == NONE else max(now, own["until"])) + own["work"])


@lean
def fetch_time(knowledge: Knowledge, seat: int, task: int, device: int) -> float:
    """To bring, one after another, the inputs that have been made and are neither there nor on their way."""
    model, target, time = knowledge.model, knowledge.model.memory[device], 0.0
    for item in group(model.flow.reads, task):
        source = knowledge.home[seat, item]
        if source != NONE and source != target and not knowledge.is_sent[seat, item, target]:
            time += timing.link_time(model, source, target, model.flow.size[item])
    return time


@lean
def missing_size(knowledge: Knowledge, seat: int, task: int, device: int) -> float:
    """Of the inputs that are not in the device's memory yet."""
    model, target, size = knowledge.model, knowledge.model.memory[device], 0.0
    for item in group(model.flow.reads, task):
        arrival = knowledge.arrival[seat, item, target] if knowledge.is_sent[seat, item, target] else np.inf
        if knowledge.home[seat, item] != target and is_sooner(knowledge.now[0], arrival):
            size += model.flow.size[item]
    return size


@lean
def layout_on(knowledge: Knowledge, seat: int, task: int, device: int) -> int:
    """The one in which the task would read its inputs."""
    if len(knowledge.layouts.leader) == 0:
        return FIRST
    return read_layout(knowledge.layouts, knowledge.made[seat], task, knowledge.backend[task, device])


@lean
def needs_permute(knowledge: Knowledge, seat: int, item: int, device: int, layout: int) -> bool:
    if len(knowledge.layouts.leader) == 0 or not knowledge.layouts.varies[item] or knowledge.home[seat, item] == NONE:
        return False
    return bool(
        knowledge.made[seat, item] != layout and not knowledge.is_permuted[seat, item, knowledge.model.memory[device]]
    )


@lean
def expected_end(knowledge: Knowledge, seat: int, task: int, device: int, fetch: float) -> float:
    """If the task joined the back of the device's queue now, and its inputs took so long to come."""
    end = max(free_at(knowledge, device), knowledge.now[0] + fetch) + knowledge.cost[task, device]
    if knowledge.rules.sees_data and len(knowledge.layouts.leader):
        layout = layout_on(knowledge, seat, task, device)
        for item in group(knowledge.model.flow.reads, task):
            if needs_permute(knowledge, seat, item, device, layout):
                end += knowledge.layouts.time[item, device, layout]
    return float(end)
