"""What is true, where a problem says what is believed: costs that are drawn, and devices that slow down or drop out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from hesched.exectime import ExecTime, Key
from hesched.scheduling.model import Floats, Index, Problem
from hesched.scheduling.model.machine import Slowdown
from hesched.support.errors import InputError, located, require, require_type


@dataclass(frozen=True)
class Noise:
    """How far true times are from the estimates.

    Each number is a spread: the deviation of a log-normal factor whose mean is 1.
    """

    costs: float | ExecTime = 0.0
    """A factor for each task on each device. From a database, it is one of the op's samples over their median."""
    transfers: float = 0.0
    """A factor for each item's size."""
    devices: float = 0.0
    """One factor for all the tasks of a device."""
    links: float = 0.0
    """One factor for all the copies over a link."""

    def __post_init__(self) -> None:
        for name, spread in vars(self).items():
            if name != "costs" or not isinstance(spread, ExecTime):
                is_spread = isinstance(spread, Real) and not isinstance(spread, bool) and 0 <= float(spread) < 1e100
                require(is_spread, f"the noise on {name} must be a finite number, and not negative, not {spread!r}")


NoiseLike = float | ExecTime | Noise
Slowdowns = Sequence[tuple[str | int, float, float]]
Dropouts = Mapping[str | int, float]
SAMPLES = "samples"
"""What a config or a command writes for a database, as the noise on costs."""


def perturb(
    problem: Problem,
    noise: NoiseLike | None = None,
    seed: int = 0,
    *,
    slowdowns: Slowdowns = (),
    dropouts: Dropouts | None = None,
) -> Problem:
    """The problem as it turns out. ``noise`` is a ``Noise``, or else its ``costs``.

    Each of ``slowdowns`` is a device, a time, and how many times longer its tasks take from then on. ``dropouts``
    gives, by device, the time at which it stops for good.
    """
    require_type("problem", problem, Problem)
    require(
        isinstance(seed, Integral) and seed >= 0, f"the seed must be a whole number, and not negative, not {seed!r}"
    )
    noise = noise if isinstance(noise, Noise) else Noise(0.0 if noise is None else noise)
    # A stream of its own for each, so that adding one kind of noise leaves the draws of the others as they were.
    by_task, by_item, by_device, by_link = np.random.default_rng(seed).spawn(4)
    graph, costs, links = problem.graph, problem.costs, problem.machine.links
    if isinstance(noise.costs, ExecTime):
        factor = _sampled(problem, noise.costs, by_task)
    else:
        factor = factors(noise.costs, by_task, problem.cost.shape)[..., None]
    factor = factor * factors(noise.devices, by_device, (len(problem.devices), 1))
    if noise.transfers:
        graph = replace(
            graph,
            items=replace(
                graph.items, size=graph.items.size * factors(noise.transfers, by_item, graph.items.size.shape)
            ),
        )
    if noise.links:
        slower = factors(noise.links, by_link, (*links.latency.shape[:2], 1))
        links = replace(links, latency=links.latency * slower, bandwidth=links.bandwidth / slower)
    changes = (*problem.machine.slowdowns, *_changes(problem, slowdowns, dropouts or {}))
    machine = replace(problem.machine, links=links, slowdowns=changes)
    return replace(problem, graph=graph, costs=replace(costs, table=costs.table * factor), machine=machine)


def factors(spread: float, random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    sigma = np.sqrt(np.log1p(float(spread) ** 2))
    return random.lognormal(-(sigma**2) / 2, sigma, shape)


def sample_factors(problem: Problem, db: ExecTime, place: tuple[int, int, int]) -> Floats:
    """For a task, a device and a backend: the samples over their median, and only calm ones if those are enough."""
    from hesched.profiling.scale import (
        are_enough,  # It brings ONNX and the runtime, which a sweep's workers do without.
    )

    require(place in problem.costs.timings, "only a problem that build_problem has just made knows its samples")
    batches = [x for x in db.batches(Key._make(problem.costs.timings[place])) if not x.is_superseded]
    calm = [x for x in batches if not x.is_disturbed]
    samples = [seconds for x in (calm if are_enough(calm) else batches) for seconds in x.seconds]
    require(samples, f"{db.path} has no samples of {problem.tasks[place[0]]!r}")
    median = np.median(samples)
    return np.array(samples) / median if median else np.ones(1)


def _sampled(problem: Problem, db: ExecTime, random: np.random.Generator) -> Floats:
    factor, known = np.ones(problem.costs.table.shape), dict[object, Floats]()
    for task, device, backend in np.argwhere(np.isfinite(problem.costs.table)).tolist():
        if (key := problem.costs.timings.get((task, device, backend))) not in known:
            known[key] = sample_factors(problem, db, (task, device, backend))
        factor[task, device, backend] = random.choice(known[key])
    return np.maximum(factor, np.finfo(np.float64).tiny)


def _changes(problem: Problem, slowdowns: Slowdowns, dropouts: Dropouts) -> list[Slowdown]:
    require_type("dropouts", dropouts, Mapping)
    index = Index("device", problem.devices)
    with located("slowdowns and dropouts"):
        try:
            given = [*slowdowns, *((device, time, np.inf) for device, time in dropouts.items())]
            numbers = [(device, float(time), float(factor)) for device, time, factor in given]
            return [Slowdown(index(device), time, factor) for device, time, factor in numbers]
        except InputError:
            raise
        except (TypeError, ValueError):
            forms = "give [(device, time, factor), ...] for the first, and {device: time} for the second"
            raise InputError(forms) from None
