"""What an agent sees of a run, and what its actions do. An episode, a simulation and a real run all use this.

An action puts a ready task at the back of a device's queue, or else waits. Time stands still until the agent waits or
has no ready task left.

    action = task * devices + device                    wait = tasks * devices

It reads only the estimates and the run's ``Knowledge``, so it cannot show a true cost or the future.
"""

import operator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hesched.scheduling.listing.ranks import mean_costs, mean_transfers, upward
from hesched.scheduling.model import NONE, Flags, Floats, Indices, Problem
from hesched.scheduling.simulation import dispatcher, task_queues
from hesched.scheduling.simulation.knowledge import (
    DONE,
    READY,
    RUNNING,
    WAITING,
    Knowledge,
    expected_end,
    fetch_time,
    free_at,
    pool,
)
from hesched.support.errors import InputError, require
from hesched.support.jit import compiled_lean, lean
from hesched.support.references import held

Observation = dict[str, NDArray[Any]]
_Singles = NDArray[np.float32]

TASK_FEATURES = (
    *("waiting", "ready", "queued", "running", "done"),
    *("turn", "blocked", "release", "rank", "successors", "output"),
)
_WAITING, _READY, _QUEUED, _RUNNING, _DONE, _TURN, _BLOCKED, _RELEASE, _RANK, _SUCCESSORS, _OUTPUT = range(11)
DEVICE_FEATURES = ("present", "idle", "running", "free", "queued")
_IS_PRESENT, _IS_IDLE, _RUNS_FOR, _FREE_IN, _SHARE_QUEUED = range(5)

CANNOT = -1.0
"""In place of a time: the task cannot run there, or there is no such link."""
LONGEST = 1e6
"""Times are cut off here, so that a space has bounds."""


class Padding(NamedTuple):
    """The size to which observations are padded. With no edges, they leave the graph out."""

    tasks: int
    devices: int
    edges: int

    @classmethod
    def of(cls, problem: Problem) -> "Padding":
        """The least that holds it."""
        return cls(len(problem.tasks), len(problem.devices), len(_estimates(problem).edges))

    @property
    def wait(self) -> int:
        """The last action."""
        return self.tasks * self.devices

    def require_room(self, problem: Problem) -> None:
        for kind, count, most in zip(self._fields, Padding.of(problem), self, strict=True):
            require(
                count <= most or not most,
                f"the problem has {count} {kind}, and the environment has room for {most}; raise its max_{kind}",
            )

    def blank(self) -> "_Arrays":
        def table(*shape: int, value: float = 0.0) -> _Singles:
            return np.full(shape, value, np.float32)

        return _Arrays(
            tasks=table(self.tasks, len(TASK_FEATURES)),
            devices=table(self.devices, len(DEVICE_FEATURES)),
            cost=table(self.tasks, self.devices, value=CANNOT),
            fetch=table(self.tasks, self.devices),
            finish=table(self.tasks, self.devices),
            location=table(self.tasks, self.devices),
            links=table(self.devices, self.devices, value=CANNOT),
            edges=np.full((self.edges, 2), NONE, np.int64),
            transfers=table(self.edges),
        )


class _Arrays(NamedTuple):
    """An observation. docs/learning.md says what each part holds."""

    tasks: _Singles
    devices: _Singles
    cost: _Singles
    fetch: _Singles
    finish: _Singles
    location: _Singles
    links: _Singles
    edges: Indices
    transfers: _Singles

    def by_key(self) -> Observation:
        return {key: array for key, array in self._asdict().items() if len(array)}


class _Estimates(NamedTuple):
    """The parts of an observation that no run changes."""

    unit: float
    columns: Floats
    """The features of the tasks, from ``rank`` on."""
    links: Floats
    edges: Indices
    transfers: Floats


_ESTIMATES: WeakKeyDictionary[Problem, _Estimates] = WeakKeyDictionary()


def _estimates(problem: Problem) -> _Estimates:
    if problem not in _ESTIMATES:
        _ESTIMATES[problem] = _estimated(problem)
    return _ESTIMATES[problem]


def _estimated(problem: Problem) -> _Estimates:
    tasks, items, memory = len(problem.tasks), problem.graph.items, problem.machine.memory
    unit, transfer = _mean(mean_costs(problem)) or 1.0, mean_transfers(problem)
    item, producer, consumer = items.dependencies()
    pairs, edge = np.unique(producer * tasks + consumer, return_inverse=True)
    edges = np.column_stack(np.divmod(pairs, max(tasks, 1)))
    is_result = items.is_output & (items.producer != NONE)
    columns = [
        _shares(upward(problem)),
        _shares(np.bincount(edges[:, 0], minlength=tasks)),
        _in_units(np.bincount(items.producer[is_result], transfer[is_result], tasks), unit),
    ]
    links = _in_units(problem.machine.links.time(memory[:, None], memory, _mean(items.size)), unit)
    return _Estimates(unit, np.column_stack(columns), links, edges, _in_units(np.bincount(edge, transfer[item]), unit))


def _in_units(times: NDArray[Any], unit: float) -> Floats:
    return np.where(times == np.inf, CANNOT, np.minimum(times / unit, LONGEST))


def _mean(values: Floats) -> float:
    return float(values.sum()) / max(len(values), 1)


def _shares(values: NDArray[Any]) -> Floats:
    """Of the greatest."""
    return np.asarray(values / (values.max(initial=0) or 1), np.float64)


class _Sight(NamedTuple):
    knowledge: Knowledge
    seat: int
    unit: float
    arrays: _Arrays
    mask: Flags


class Observer:
    """For one run, or one frame of a stream. It holds addresses, and must not be copied."""

    def __init__(self, problem: Problem, knowledge: Knowledge, seat: int, padding: Padding) -> None:
        padding.require_room(problem)
        known, arrays, (tasks, devices) = _estimates(problem), padding.blank(), problem.cost.shape
        arrays.tasks[:tasks, _RANK:], arrays.links[:devices, :devices] = known.columns, known.links
        arrays.cost[:tasks, :devices] = _in_units(knowledge.cost, known.unit)
        if padding.edges:
            arrays.edges[: len(known.edges)], arrays.transfers[: len(known.edges)] = known.edges, known.transfers
        self.mask = np.zeros(padding.wait + 1, np.bool_)
        """The next ``look`` or ``act`` overwrites it."""
        self._arrays = arrays.by_key()
        self._sight = held(_Sight(knowledge, seat, known.unit, arrays, self.mask))

    def look(self) -> bool:
        """Whether the agent has a choice. If so, or if the run is over, the observation is brought up to date."""
        return _act_and_look(self._sight, NONE)

    def act(self, action: int) -> bool:
        """Say whether the agent has another choice at this moment."""
        return _act_and_look(self._sight, action)

    def observation(self) -> Observation:
        return {key: array.copy() for key, array in self._arrays.items()}

    def checked(self, action: Any) -> int:
        """Compiled code would take any number for an index."""
        try:
            if 0 <= (index := operator.index(action)) < len(self.mask):
                return index
        except TypeError:
            pass
        raise InputError(f"an action is a whole number from 0 to {len(self.mask) - 1}, not {action!r}")


@compiled_lean
def _act_and_look(sight: _Sight, action: int) -> bool:
    """One function for both, since a call from Python costs as much as either."""
    knowledge, wait = sight.knowledge, len(sight.mask) - 1
    if action == wait and sight.mask[wait]:
        return False
    if action != NONE and _longest_ready(knowledge, sight.seat) != NONE:
        _place(sight, action)
    has_choice = _longest_ready(knowledge, sight.seat) != NONE
    if has_choice or knowledge.seats[sight.seat]["tasks_left"] == 0:
        sight.mask.fill(False)
        is_under_way = _show_tasks(sight)
        _show_choices(sight)
        _show_devices(sight)
        sight.mask[wait] = is_under_way or not has_choice
    return has_choice


@lean
def _place(sight: _Sight, action: int) -> None:
    """Of a masked action, as much is kept as can be."""
    knowledge, seat, (tasks, devices) = sight.knowledge, sight.seat, sight.knowledge.cost.shape
    task, device = action // len(sight.arrays.devices), action % len(sight.arrays.devices) % devices
    own = knowledge.tasks[seat, min(task, tasks - 1)]
    if task >= tasks or own["stage"] != READY or own["device"] != NONE or _next_able(knowledge, task, 0) == NONE:
        task = _longest_ready(knowledge, seat)
    dispatcher.move(knowledge, seat, task, _next_able(knowledge, task, device))


@lean
def _longest_ready(knowledge: Knowledge, seat: int) -> int:
    """A task whose devices have all dropped out is passed over. The run's end reports it."""
    task = task_queues.first(knowledge.queues, seat, pool(knowledge))
    while task != NONE and _next_able(knowledge, task, 0) == NONE:
        task = task_queues.after(knowledge.queues, seat, pool(knowledge), task)
    return task


@lean
def _next_able(knowledge: Knowledge, task: int, first: int) -> int:
    for turn in range(len(knowledge.devices)):
        device = (first + turn) % len(knowledge.devices)
        if knowledge.cost[task, device] < np.inf:
            return device
    return NONE


@lean
def _show_tasks(sight: _Sight) -> bool:
    """Say whether any is queued or running. Its end gives an agent that waits its next turn."""
    knowledge, arrays, release, is_under_way = sight.knowledge, sight.arrays, sight.knowledge.model.release, False
    arrays.fetch.fill(0.0)
    arrays.finish.fill(0.0)
    arrays.location.fill(0.0)
    for task in range(len(knowledge.cost)):
        own, row = knowledge.tasks[sight.seat, task], arrays.tasks[task]
        stage, device = own["stage"], own["device"]
        row[_WAITING], row[_RUNNING], row[_DONE] = stage == WAITING, stage == RUNNING, stage == DONE
        row[_READY], row[_QUEUED] = stage == READY and device == NONE, stage == READY and device != NONE
        is_under_way |= (stage == READY and device != NONE) or stage == RUNNING
        holds = knowledge.producers[task] + (1 if len(release) and release[task] > 0 else 0)
        row[_TURN], row[_BLOCKED] = 0.0, own["waiting"] / holds if stage == WAITING and holds else 0.0
        row[_RELEASE] = _until(sight, release[task]) if len(release) else 0.0
        if device != NONE:
            arrays.location[task, device] = 1.0
    return is_under_way


@lean
def _show_choices(sight: _Sight) -> None:
    knowledge, seat, arrays, queue = sight.knowledge, sight.seat, sight.arrays, pool(sight.knowledge)
    task, count = task_queues.first(knowledge.queues, seat, queue), knowledge.queues.length[seat, queue]
    for turn in range(count):
        arrays.tasks[task, _TURN] = turn / count
        for device in range(len(knowledge.devices)):
            if knowledge.cost[task, device] < np.inf:
                fetch = fetch_time(knowledge, seat, task, device)
                arrays.fetch[task, device] = _scaled(sight, fetch)
                arrays.finish[task, device] = _until(sight, expected_end(knowledge, seat, task, device, fetch))
                sight.mask[task * len(arrays.devices) + device] = True
        task = task_queues.after(knowledge.queues, seat, queue, task)


@lean
def _show_devices(sight: _Sight) -> None:
    knowledge = sight.knowledge
    for device in range(len(knowledge.devices)):
        runner, row = knowledge.devices[device], sight.arrays.devices[device]
        row[_IS_PRESENT] = not runner["is_gone"]
        row[_IS_IDLE] = runner["task"] == NONE and runner["queued"] + runner["is_gone"] == 0
        row[_RUNS_FOR] = 0.0 if runner["task"] == NONE else _until(sight, runner["until"])
        row[_FREE_IN] = _until(sight, free_at(knowledge, device))
        row[_SHARE_QUEUED] = runner["queued"] / len(knowledge.cost)
        for task in range(len(knowledge.cost) if runner["is_gone"] else 0):
            sight.arrays.cost[task, device] = CANNOT


@lean
def _until(sight: _Sight, time: float) -> float:
    return _scaled(sight, max(time - sight.knowledge.now[0], 0.0))


@lean
def _scaled(sight: _Sight, time: float) -> float:
    return min(time / sight.unit, LONGEST)
