"""What the readers share: a graph that gives amounts of work and names no machine, and the way to its Problem.

Published files often have small faults, such as a negative run time. The readers repair those, and say so once.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hesched.scheduling.model import Floats, Problem
from hesched.support import limits
from hesched.support.errors import InputError, require, require_type

Edge = tuple[str, str, float]

UNIT_COSTS_ADVICE = "with --unit-costs, or unit_costs=True, every task takes the time 1"

_DEFAULT_DEVICES = 4
_DEFAULT_BANDWIDTH = 1.25e8  # A gigabit a second, in bytes.


class WorkGraph(NamedTuple):
    """Tasks with an amount of work each, which a device's speed turns into a time."""

    tasks: Sequence[str]
    work: Sequence[float] | Floats
    edges: Sequence[Edge]
    usual_speed: float = 1.0
    """The work that an ordinary device does in a unit of time. It is 1 where work is a run time."""
    usual_bandwidth: float = _DEFAULT_BANDWIDTH
    usual_latency: float = 0.0
    devices: Sequence[str] | None = None
    """If the file names devices but no links. Then ``work`` is a task x device table of times."""
    no_work: str | None = None
    """What the file lacks, if it does not give every task's work. Only unit costs can then make it a problem."""
    attributes: Mapping[str, Mapping[str, Any]] | None = None
    """By task: the user's own."""

    def costs(self, speeds: Floats) -> Floats:
        limits.check_problem(len(self.tasks), len(self.edges), len(speeds))
        with np.errstate(over="ignore"):
            return np.divide.outer(np.array(self.work, np.float64), speeds)


class Loaded(NamedTuple):
    problem: Problem
    assumed: str | None = None
    """The machine, in words, unless the file names its own."""
    names_devices: bool = True


@dataclass(frozen=True)
class MachineOptions:
    """What the user says of the machine, and of the costs on it. The rest has defaults."""

    speeds: Sequence[float] | str | None = None
    bandwidth: ArrayLike | None = None
    latency: ArrayLike | None = None
    unit_costs: bool = False

    @property
    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None and value is not False]

    def load(self, graph: WorkGraph | Problem, repairs: "Repairs") -> Loaded:
        require_type("unit_costs", self.unit_costs, bool)
        if isinstance(graph, Problem):
            require(not self.given, f"it names its own machine, so it takes no {' or '.join(self.given)}")
            return Loaded(graph)
        if graph.devices is None:
            graph = self._costed(graph, repairs)
            speeds = np.full(_DEFAULT_DEVICES, graph.usual_speed) if self.speeds is None else _speeds(self.speeds)
            cost, devices = graph.costs(speeds), self._part("speeds", ",".join(f"{speed:g}" for speed in speeds))
        else:
            for name in ("speeds", "unit_costs"):
                require(name not in self.given, f"it has a time for each of its own devices, so it takes no {name}")
            cost, devices = np.asarray(graph.work), f"its {len(graph.devices)} devices"
        bandwidth = graph.usual_bandwidth if self.bandwidth is None else self.bandwidth
        latency = graph.usual_latency if self.latency is None else self.latency
        problem = Problem.from_arrays(
            cost, graph.edges, bandwidth=bandwidth, latency=latency, tasks=graph.tasks, devices=graph.devices
        )
        if graph.attributes:
            problem = problem.with_attributes(graph.attributes)
        repairs.note_ignored(problem)
        parts = [devices, self._part("bandwidth", _shown(bandwidth)), self._part("latency", _shown(latency))]
        if self.unit_costs:
            parts.append("unit costs")
        return Loaded(problem, ", ".join(parts), graph.devices is not None)

    def _costed(self, graph: WorkGraph, repairs: "Repairs") -> WorkGraph:
        if not self.unit_costs:
            require(graph.no_work is None, f"{graph.no_work}; {UNIT_COSTS_ADVICE}")
            return graph
        if np.any(graph.work):
            repairs.note("the costs that it gives were replaced by 1", "unit costs")
        return graph._replace(work=[1.0] * len(graph.tasks), usual_speed=1.0)

    def _part(self, name: str, value: str) -> str:
        return f"{name} {value}" if name in self.given else f"{name} {value} (default)"


def _speeds(given: Sequence[float] | str) -> Floats:
    misfit = f"speeds must be a positive number for each device, such as 1,1,4, not {given!r}"
    try:
        speeds = np.array(given.split(",") if isinstance(given, str) else given, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(misfit) from None
    require(speeds.ndim == 1 and len(speeds) and (np.isfinite(speeds) & (speeds > 0)).all(), misfit)
    return speeds


def _shown(rate: ArrayLike) -> str:
    rates = np.array(rate, np.float64)
    return "by link" if rates.ndim else f"{rates.item():g}"


class Repairs:
    """The faults of one file that were repaired. They are collected, since their warnings could run to thousands."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}
        self._ignored: dict[str, str] = {}

    def note(self, repair: str, place: str) -> None:
        self._places.setdefault(repair, {})[place] = None

    def ignore(self, what: str, place: str) -> None:
        """Something that was not read, but could stand for an edge or its size. Files are full of such things."""
        self._ignored.setdefault(what, place)

    def note_ignored(self, problem: Problem) -> None:
        """What was not read is worth a warning if the problem has come out with no edges, or with no sizes."""
        sizes = problem.graph.items.size
        if self._ignored and len(problem.tasks) > 1 and not sizes.any():
            what, place = next(iter(self._ignored.items()))
            self.note(f"{'no edge has a size' if len(sizes) else 'it has no edges'}, and {what} was ignored", place)

    def amount(self, kind: str, value: str | float, place: str) -> float:
        """A run time, a size or the like, as a number that is not negative."""
        number = finite_number(kind, value, place)
        if number < 0:
            self.note(f"a negative {kind} was taken as 0", place)
        return max(0.0, number)

    def summary(self) -> str:
        parts = []
        for repair, (first, *others) in self._places.items():
            parts.append(f"{repair} ({first}, and {len(others)} more)" if others else f"{repair} ({first})")
        return "; ".join(parts)


def finite_number(kind: str, value: str | float, place: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{place}: its {kind} must be a finite number, not {value!r}")
    return number
