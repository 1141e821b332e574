"""A genetic algorithm after Wang, Siegel, Roychowdhury and Maciejewski, "Task matching and scheduling in heterogeneous
computing environments using a genetic-algorithm-based approach", JPDC 47(1), 1997.

Not checked against the paper's text. An individual is a device for each task, and an order that puts producers first.
A child takes its first tasks from one parent, and the rest in the other's order, each with that parent's device:

    mother   a b | c d e
    father   b d a e c          That keeps producers first.
    child    a b | d e c

Parents win tournaments of two, and the best of parents and children together survive.
"""

from itertools import count
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from hesched.scheduling.analysis.scores import standing_of
from hesched.scheduling.evaluation import fitness, is_quick, placement_of
from hesched.scheduling.listing.fitting import any_fit, fitted
from hesched.scheduling.model import Floats, Indices, Placement, Problem, ready_order
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.scheduler import Scheduler, register
from hesched.scheduling.schedulers.heft import HEFT
from hesched.scheduling.simulation.simulator import executed, simulated
from hesched.scheduling.ties import rounded
from hesched.support import limits
from hesched.support.errors import require

_GENERATIONS_A_TASK, _FEWEST_GENERATIONS, _MOST_GENERATIONS = 5, 100, 1000
_SLOW_PENALTY = 20
"""Where rows are evaluated one by one, the default is so many times fewer generations."""


@register("genetic")
class Genetic(Scheduler):
    """A genetic algorithm for any objective, never worse than heft: genetic:generations=500,population=50.

    The budget is a number of ``generations``, which gives the same plan every time, or else ``seconds``.
    """

    def __init__(
        self,
        generations: NonNegativeInt | None = None,
        population: PositiveInt = 50,
        seconds: PositiveFloat | None = None,
        seed: NonNegativeInt = 0,
    ) -> None:
        require(generations is None or seconds is None, "give generations or seconds, not both")
        require(seconds is None or seconds < np.inf, "seconds must be finite")
        require(population >= 2, "the population must be at least 2")
        self.generations, self.population, self.seconds, self.seed = generations, population, seconds, seed

    def place(self, problem: Problem) -> Placement:
        limits.TABLE_CELLS.check(self.population * (len(problem.tasks) + len(problem.graph.items.read_item)))
        start, random = _start(problem), np.random.default_rng(self.seed)
        if not problem.tasks:
            return start
        founders = [start, *(Placement.drawn(problem, random) for _ in range(self.population - 1))]
        devices = np.array([each.device[problem.bundle] for each in founders])
        orders = np.array([_by_start(problem, start), *(each.order for each in founders[1:])])
        living = _Population.of(problem, devices, orders).best(self.population)

        deadline = perf_counter() + (self.seconds or np.inf)  # By now, all has been compiled.
        for _ in count() if self.seconds else range(self._generations(problem)):
            if perf_counter() > deadline:
                break
            devices, orders = _crossed(living, random)
            _change_a_device(problem, devices, random)
            children = _Population.of(
                problem, devices[:, problem.bundle], _with_a_task_shifted(problem, orders, random)
            )
            living = children.joined(living).best(self.population)

        if living.makespan[0] == np.inf:
            return start
        # HEFT also chooses an order for the links, which an individual does not have.
        found = placement_of(problem, living.devices[0], living.orders[0])
        return min(found, start, key=lambda each: rounded(np.array(standing_of(problem, each))).tolist())

    def _generations(self, problem: Problem) -> int:
        if self.generations is not None:
            return self.generations
        usual = min(max(_GENERATIONS_A_TASK * len(problem.tasks), _FEWEST_GENERATIONS), _MOST_GENERATIONS)
        return usual if is_quick(problem) else usual // _SLOW_PENALTY


def _start(problem: Problem) -> Placement:
    try:
        return fitted(problem, HEFT().place(problem))
    except NoRoomError:
        if fit := any_fit(problem):
            return fit
        raise


def _by_start(problem: Problem, placement: Placement) -> Indices:
    """Its own order would do, but that among tasks which start together it depends on the unit of time."""
    start = simulated(*executed(problem, placement)).start[: len(problem.tasks)]
    return ready_order(problem.graph.flow, -rounded(start), False)


class _Population(NamedTuple):
    """A row for each individual."""

    devices: Indices
    orders: Indices
    value: Floats
    makespan: Floats

    @classmethod
    def of(cls, problem: Problem, devices: Indices, orders: Indices) -> "_Population":
        devices = np.ascontiguousarray(devices)
        return cls(devices, orders, *map(rounded, fitness(problem, devices, orders)))

    def joined(self, elders: "_Population") -> "_Population":
        """The young go first among equals, so that a population can drift across a plateau."""
        columns: list[Any] = list(map(np.concatenate, zip(self, elders, strict=True)))
        return _Population(*columns)

    def best(self, size: int) -> "_Population":
        """The best first. The makespan settles ties, and leads towards a deadline that no individual meets yet."""
        chosen = np.lexsort((self.makespan, self.value))[:size]
        return _Population(self.devices[chosen], self.orders[chosen], self.value[chosen], self.makespan[chosen])


def _crossed(living: _Population, random: np.random.Generator) -> tuple[Indices, Indices]:
    size, tasks = living.devices.shape
    mother, father = random.integers(size, size=(2, 2, size)).min(axis=0)
    place = _inverse(living.orders)
    is_mothers = place[mother] < random.integers(tasks + 1, size=(size, 1))
    devices = np.where(is_mothers, living.devices[mother], living.devices[father])
    return devices, np.argsort(np.where(is_mothers, place[mother], tasks + place[father]))


def _change_a_device(problem: Problem, devices: Indices, random: np.random.Generator) -> None:
    """In each row, one task goes to any device that can run it. The first of colocated tasks stands for all."""
    task = problem.bundle[random.integers(len(problem.tasks), size=len(devices))]
    lots = np.where(np.isfinite(problem.cost[task]), random.random((len(task), len(problem.devices))), np.inf)
    devices[np.arange(len(task)), task] = lots.argmin(axis=1)


def _with_a_task_shifted(problem: Problem, orders: Indices, random: np.random.Generator) -> Indices:
    """In each row, one task goes anywhere between its last producer and its first consumer."""
    (size, tasks), (_, producer, consumer) = orders.shape, problem.graph.items.dependencies()
    task, place = random.integers(tasks, size=(size, 1)), _inverse(orders)
    after = place[:, producer].max(axis=1, where=consumer == task, initial=-1)
    before = place[:, consumer].min(axis=1, where=producer == task, initial=tasks)
    keys = 2 * place  # The odd numbers lie between the places.
    keys[np.arange(size), task[:, 0]] = 2 * random.integers(after, before) + 1
    return np.argsort(keys)


def _inverse(orders: Indices) -> Indices:
    """By row and task: its place in the order."""
    place = np.empty_like(orders)
    np.put_along_axis(place, orders, np.arange(orders.shape[1]), axis=1)
    return place
