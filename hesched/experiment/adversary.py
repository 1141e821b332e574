"""The search for a small problem on which one scheduler does worst against another.

It follows the idea of Coleman and Krishnamachari's PISA: simulated annealing over problems, where a move changes
one cost, or adds, removes or resizes one edge, and the score is the ratio of the two makespans.

With free costs most ratios have no limit: one bad choice can be made as dear as one likes. So costs and transfer
times are whole numbers up to a bound, and the ratio says how much can go wrong within that spread. The best problem
is then shrunk, for as long as the ratio does not fall: fewer tasks, devices and edges, and rounder numbers.

From a given problem, the search makes the same moves, and keeps its tasks, its machine and its constraints.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from random import Random
from typing import NamedTuple, TypeVar

import numpy as np

from hesched.scheduling.model import Indices, Items, Plan, Problem, sketch
from hesched.scheduling.scheduler import Scheduler
from hesched.scheduling.specs import make_scheduler
from hesched.support import display
from hesched.support.errors import InputError, require, require_type, warn
from hesched.support.progress import tracked

_MOST_TASKS, _MOST_DEVICES, _HIGHEST_MAX_COST = 50, 16, 10**6
_RESTARTS, _STEPS_A_STAGE = 5, 50
_HOTTEST, _COLDEST = 0.15, 0.01
"""In the logarithm of the ratio."""
_NO_EDGE = -1


class WorstCase(NamedTuple):
    """A problem, and the two schedulers' plans for it."""

    problem: Problem
    first: Plan
    second: Plan

    @property
    def ratio(self) -> float:
        """The first's makespan over the second's."""
        return self.first.makespan / self.second.makespan

    def _repr_html_(self) -> str:
        end = max(self.first.makespan, self.second.makespan)
        return display.panel(
            f"{self.first.scheduler} takes {self.ratio:.3g} times as long as {self.second.scheduler}",
            *(display.remark(plan.scheduler) + sketch(plan, end) for plan in (self.first, self.second)),
            self.problem._repr_html_(),
        )


class _SmallProblem(NamedTuple):
    cost: Indices
    """By task and device."""
    transfer: Indices
    """By source and target task. Edges lead only to later tasks, so there is never a cycle."""

    @property
    def edges(self) -> list[tuple[int, int, int]]:
        return [(a, b, int(self.transfer[a, b])) for a, b in np.argwhere(self.transfer != _NO_EDGE).tolist()]


_Score = Callable[[_SmallProblem], float]
_Candidate = TypeVar("_Candidate")


def find_worst_case(
    first: str | Scheduler | type[Scheduler],
    second: str | Scheduler | type[Scheduler],
    *,
    tasks: int = 6,
    devices: int = 3,
    max_cost: int = 10,
    steps: int = 5000,
    seed: int = 0,
    progress: bool = False,
    start: Problem | None = None,
) -> WorstCase:
    """Search for a problem, of at most ``tasks`` and ``devices``, where ``first`` is slowest against ``second``.

    Costs are whole numbers from 1 to ``max_cost``, and transfer times from 0. Each of the ``steps`` runs both
    schedulers once. ``seed`` seeds the search alone, so the problem gives the same ratio wherever it is loaded.

    With ``start``, the search changes that problem's costs and edges, and ``tasks`` and ``devices`` do not apply.
    """
    for name, value, least, most in (
        ("tasks", tasks, 1, _MOST_TASKS),
        ("devices", devices, 1, _MOST_DEVICES),
        ("max_cost", max_cost, 1, _HIGHEST_MAX_COST),
        ("steps", steps, 1, math.inf),
        ("seed", seed, 0, math.inf),
    ):
        limit = "up" if most == math.inf else f"to {most:,}"
        is_whole = isinstance(value, int | np.integer)
        require(
            is_whole and least <= value <= most, f"{name} must be a whole number from {least} {limit}, not {value!r}"
        )
    rivals = make_scheduler(first), make_scheduler(second)

    random = Random(int(seed))

    def best_of(search: Iterator[tuple[float, _Candidate]]) -> tuple[float, _Candidate]:
        return max(tracked(search, math.ceil(steps / _STEPS_A_STAGE), "Searching", progress), key=lambda x: x[0])

    def score(candidate: _SmallProblem) -> float:
        return _played_small(candidate, rivals).ratio

    if start is None:
        drawn = partial(_drawn, (tasks, devices), max_cost, random)
        search = _annealed(score, drawn, lambda candidate: _moved(candidate, max_cost, random), steps, random)
        ratio, best = _shrunk(*best_of(search), score)
        found = _played_small(best, rivals)
    else:
        require_type("start", start, Problem)
        require((tasks, devices) == (6, 3), "a problem to start from has its own tasks and devices; leave those out")
        require(start.least_cost.any(), "the problem to start from needs a task that takes some time")
        near = _Neighbourhood(start, max_cost, random)
        ratio, worst = best_of(_annealed(lambda x: _played(x, rivals).ratio, lambda: start, near.moved, steps, random))
        found = _played(worst, rivals)
    if found.ratio != ratio:
        warn(f"the same problem gave ratios of {ratio:.4g} and {found.ratio:.4g}: a scheduler does not repeat itself")
    return found


def _played(problem: Problem, rivals: tuple[Scheduler, Scheduler]) -> WorstCase:
    return WorstCase(problem, rivals[0].schedule(problem), rivals[1].schedule(problem))


def _played_small(candidate: _SmallProblem, rivals: tuple[Scheduler, Scheduler]) -> WorstCase:
    try:
        return _played(Problem.from_arrays(candidate.cost, candidate.edges), rivals)
    except InputError as error:
        culprit = f"Problem.from_arrays({candidate.cost.tolist()}, {candidate.edges})"
        raise type(error)(f"{error}; the problem was {culprit}") from error


def _annealed(
    score: Callable[[_Candidate], float],
    drawn: Callable[[], _Candidate],
    moved: Callable[[_Candidate], _Candidate],
    steps: int,
    random: Random,
) -> Iterator[tuple[float, _Candidate]]:
    """The best so far, after each stage. Early restarts draw a new problem, and late ones go back to the best."""
    length = math.ceil(steps / _RESTARTS)
    current = best = drawn()
    ratio = highest = score(current)
    for step in range(1, steps + 1):
        if step % length == 0:
            current = drawn() if step < steps * 0.7 else best
            ratio = score(current)
        temperature = _HOTTEST * (_COLDEST / _HOTTEST) ** (step % length / length)
        neighbour = moved(current)
        if (tried := score(neighbour)) >= ratio * math.exp(-temperature * random.expovariate(1)):
            current, ratio = neighbour, tried
        if ratio > highest:
            best, highest = current, ratio
        if step % _STEPS_A_STAGE == 0 or step == steps:
            yield highest, best


def _changed(old: int, least: int, most: int, random: Random) -> int:
    """Bad cases are made of extremes and of near ties, so those are tried most."""
    near = old + random.choice((-1, 1)) * random.randint(1, max(1, most // 10))
    chosen = random.choice((least, most, near, random.randint(least, most)))
    return min(max(chosen, least), most)


class _Neighbourhood:
    """The moves from a given problem. A new number is a whole multiple of a unit, within the problem's own range."""

    def __init__(self, start: Problem, max_cost: int, random: Random) -> None:
        graph, items, links = start.graph, start.graph.items, start.machine.links
        self._random, self._order = random, graph.order.tolist()
        self._places = [tuple(place) for place in np.argwhere(np.isfinite(start.allowed_cost)).tolist()]
        costs = start.allowed_cost[np.isfinite(start.allowed_cost) & (start.allowed_cost > 0)]
        self._time = 1.0 if (costs == costs.round()).all() else float(costs.min())
        self._most_time = max(max_cost, int(costs.max() / self._time))
        rates = links.bandwidth[~np.eye(len(links.memories), dtype=bool)][:, -1]
        rates = rates[(rates > 0) & (rates < np.inf)]
        self._size = self._time * float(rates.mean() if len(rates) else 1.0)
        """What an average link carries in a unit of time."""
        self._most_size = max(self._most_time, int(items.size.max(initial=0) / self._size))
        # With other sizes there might be no room, and with other edges no link. A network's items are its tensors.
        self._resizes = not start.constraints.capacity and not graph.operands
        has_only_edges = len(items.dependencies()[0]) == len(items.read_item) == len(items.size)
        is_plain = has_only_edges and not (items.names or items.quantized or items.is_output.any())
        self._rewires = self._resizes and is_plain and links.is_complete and len(graph.tasks) > 1

    def moved(self, problem: Problem) -> Problem:
        """The result has no origin, since its times are no longer those of any machine."""
        random, items = self._random, problem.graph.items
        may_resize = self._resizes and len(items.size) > 0
        if not (may_resize or self._rewires) or random.random() < 0.6:
            table, place = problem.costs.table.copy(), random.choice(self._places)
            table[place] = self._time * _changed(round(table[place] / self._time), 1, self._most_time, random)
            return replace(problem, costs=replace(problem.costs, table=table), origin=None)
        if self._rewires and (not may_resize or random.random() < 0.5):
            items = self._rewired(items)
        else:
            size, item = items.size.copy(), random.randrange(len(items.size))
            size[item] = self._new_size(size[item])
            items = replace(items, size=size)
        return replace(problem, graph=replace(problem.graph, items=items), origin=None)

    def _new_size(self, old: float) -> float:
        return self._size * _changed(round(old / self._size), 0, self._most_size, self._random)

    def _rewired(self, items: Items) -> Items:
        """Without one edge, or with another. It follows the start's order, so there is never a cycle."""
        read, sources, targets = items.dependencies()
        edges = list(zip(sources.tolist(), targets.tolist(), items.size[read].tolist(), strict=True))
        if edges and self._random.random() < 0.5:
            del edges[self._random.randrange(len(edges))]
        else:
            ends = tuple(self._order[place] for place in sorted(self._random.sample(range(len(self._order)), 2)))
            edges = [*(edge for edge in edges if edge[:2] != ends), (ends[0], ends[1], self._new_size(0))]
        source, target, size = np.array(edges, np.float64).reshape(-1, 3).T.copy()
        return Items.of_edges(source.astype(np.int64), target.astype(np.int64), size)


def _drawn(shape: tuple[int, int], max_cost: int, random: Random) -> _SmallProblem:
    tasks, devices = shape
    transfer, density = np.full((tasks, tasks), _NO_EDGE), random.uniform(0.5, 3) / tasks
    for pair in combinations(range(tasks), 2):
        if random.random() < density:
            transfer[pair] = random.randint(0, max_cost)
    cost = [[random.randint(1, max_cost) for _ in range(devices)] for _ in range(tasks)]
    return _SmallProblem(np.array(cost), transfer)


def _moved(candidate: _SmallProblem, max_cost: int, random: Random) -> _SmallProblem:
    cost, transfer = candidate.cost.copy(), candidate.transfer.copy()
    tasks, devices = cost.shape
    if tasks == 1 or random.random() < 0.6:
        place = random.randrange(tasks), random.randrange(devices)
        cost[place] = _changed(cost[place], 1, max_cost, random)
    else:
        pair = tuple(sorted(random.sample(range(tasks), 2)))
        is_removed = transfer[pair] != _NO_EDGE and random.random() < 0.4
        transfer[pair] = _NO_EDGE if is_removed else _changed(transfer[pair], 0, max_cost, random)
    return _SmallProblem(cost, transfer)


def _shrunk(ratio: float, candidate: _SmallProblem, score: _Score) -> tuple[float, _SmallProblem]:
    while True:
        tried = ((score(simpler), simpler) for simpler in _simpler(candidate))
        found = next((pair for pair in tried if pair[0] >= ratio), None)
        if found is None:
            return ratio, candidate
        ratio, candidate = found


def _simpler(candidate: _SmallProblem) -> Iterator[_SmallProblem]:
    """Each has fewer parts or a smaller number, so shrinking comes to an end."""
    cost, transfer = candidate
    tasks, devices = cost.shape
    if tasks > 1:
        for task in range(tasks):
            yield _SmallProblem(np.delete(cost, task, 0), np.delete(np.delete(transfer, task, 0), task, 1))
    if devices > 1:
        for device in range(devices):
            yield _SmallProblem(np.delete(cost, device, 1), transfer)
    for source, target, time in candidate.edges:
        for value in (_NO_EDGE, *_rounder(time, 0)):
            yield _SmallProblem(cost, _with(transfer, (source, target), value))
    for place in np.ndindex(cost.shape):
        for value in _rounder(int(cost[place]), 1):
            yield _SmallProblem(_with(cost, place, value), transfer)


def _rounder(value: int, least: int) -> list[int]:
    units = [5, *(10**digits for digits in range(1, len(str(value))))]
    rounded = {least, *(value - value % unit for unit in units)}
    return sorted(each for each in rounded if least <= each < value)


def _with(table: Indices, place: tuple[int, ...], value: int) -> Indices:
    changed = table.copy()
    changed[place] = value
    return changed
