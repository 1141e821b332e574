"""Building the Problem of running a graph on a platform.

The graph's ops become tasks, and its tensors the items that pass between them. ``Keys`` says which timing each cost
needs, and the times come from a database or, for placing by rules, from nowhere. ``imported`` has those from tables.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Literal

import numpy as np

from hesched.backends.views import ALIGNMENT
from hesched.compiler.rewriting import rewrites_for
from hesched.devices.loading import PlatformLike, load_platform
from hesched.devices.platform import Device, Platform
from hesched.exectime import ExecTime, Key, Selection
from hesched.formats.declared_machine import capacities_of, machine_of
from hesched.graph.layouts import Layout
from hesched.graph.model import Graph, Tensor
from hesched.graph.rewrites import Rewrites, rewritten
from hesched.graph.rewrites.granularity import moves_parts
from hesched.profiling.granularity import Granularity, Split
from hesched.profiling.imported import ImportedCosts
from hesched.profiling.interference import OPTIONAL, interference_from
from hesched.profiling.keys import Keys, software_of
from hesched.profiling.permutes import problem_layouts
from hesched.profiling.scale import Scale
from hesched.profiling.signatures import ByteCount
from hesched.profiling.tasks import origin_of, refusals_of, task_graph_of
from hesched.profiling.yardstick import Yardstick
from hesched.scheduling.model import PERMUTE, Basis, Costs, Curve, Floats, Links, Overheads, Problem
from hesched.scheduling.model.costs import Constraints
from hesched.support.errors import InputError, require, require_type, warn

Missing = Literal["error", "estimate", "zero"]
_MOMENT = 2.0**-20
"""Too short to sway a choice. In no time at all, a Permute's input and result would never both take up room."""


class Measured:
    """A database's times. ``missing`` says what becomes of those that it lacks.

    In each method, ``purpose`` is what an error calls the time that is asked for.
    """

    def __init__(self, db: ExecTime, platform: Platform, yardstick: Yardstick, missing: Missing) -> None:
        self._db, self._platform, self._missing, self._scale = db, platform, missing, Scale(db, yardstick)
        self._known = cache(self._scale.seconds)
        self.estimated: set[Key] = set()

    @cached_property
    def _estimator(self) -> Callable[[Key], float | None]:
        from hesched.profiling.estimator import Estimator

        return cache(Estimator(self._db, software_of(self._platform)).seconds)

    def has(self, key: Key) -> bool:
        return self._known(key) is not None

    def seconds(self, key: Key, purpose: str) -> float:
        if (known := self._known(key)) is not None:
            return known
        guess = None if self._missing == "error" else self._estimator(key)
        # A database of another runtime's times has nothing like a Permute, and can still give the ops' estimates.
        may_be_free = self._missing == "zero" or (self._missing == "estimate" and key.name == PERMUTE)
        if guess is None and not may_be_free:
            lack = "" if self._missing == "error" else ", and nothing to estimate one from"
            raise InputError(f"{self._db.path} has no time for {purpose}{lack}; {self._advice(key)}")
        self.estimated.add(key)
        return guess or 0.0

    def _advice(self, key: Key) -> str:
        if self._platform.recorded:
            return "only its owner can profile a recorded platform"
        alike = (x.key for x in self._db.timings(Selection(kind=key.kind)) if x.key.with_variant(key.variant) != key)
        if any(other._replace(libraries=key.libraries, source=key.source) == key for other in alike):
            return "its time is of other code or libraries; profile the graph again, or use the platform 'recorded'"
        return "profile the graph"

    def curve(self, keys: Mapping[int, Key], purpose: str) -> Curve:
        """Through every size that the link has been timed at, be it by a profile or by learning from a run."""
        link = next(iter(keys.values()))
        timed = self._db.estimates(like=link)
        points = {copy.size: self.seconds(key, purpose) for key in timed if (copy := ByteCount.read(key))}
        if 0 in (time for size, time in points.items() if size):
            warn(f"the link {link.name} was measured to cost nothing, which no real copy does; try --refresh")
        if self._missing == "error" or not any(points):
            points |= {size: self.seconds(key, f"a copy of {size} bytes {purpose}") for size, key in keys.items()}
        return sorted(points.items())

    @property
    def jitter(self) -> float:
        return self._scale.jitter

    def basis(self, keys: Keys) -> Basis | None:
        scale = self._scale
        if not scale.yardstick_s:
            return None
        return Basis(scale.yardstick_s, scale.wander, all(map(scale.is_sound, filter(self.has, keys.all()))))


class Preferences:
    """No times at all: an op costs less the earlier its backend is listed, and the rest is free."""

    estimated: frozenset[Key] = frozenset()
    jitter = 0.0

    def __init__(self, platform: Platform) -> None:
        self._backends = platform.backends

    def has(self, key: Key) -> bool:
        return False

    def seconds(self, key: Key, purpose: str) -> float:
        if key.kind != "op":
            return 0
        return _MOMENT if key.name == PERMUTE else 1 + self._backends.index(key.backend)

    def curve(self, keys: Mapping[int, Key], purpose: str) -> Curve:
        return [(size, 0) for size in keys]

    def basis(self, keys: Keys) -> None:
        """No machine was timed."""


def build_problem(
    graph: Graph,
    platform: PlatformLike,
    db: ExecTime,
    *,
    missing: Missing = "error",
    split: Split = "off",
    group: bool = False,
) -> Problem:
    """The problem of running ``graph`` on ``platform``, in seconds. It measures nothing: ``profile`` does.

    A time that ``db`` lacks is an error that names the op. With ``missing="estimate"`` it is estimated from
    other shapes, and ``"zero"`` also takes as free whatever there is nothing to estimate from. Plans then
    list the ops that rest on such times. ``split`` and ``group`` must be as they were for ``profile``.
    """
    require_type("graph", graph, Graph)
    require_type("db", db, ExecTime)
    require(missing in ("error", "estimate", "zero"), f"missing must be error, estimate or zero, not {missing!r}")
    return timed_problem(graph, load_platform(platform), db, Granularity(split, group), missing)


def timed_problem(
    graph: Graph,
    platform: Platform,
    db: ExecTime,
    granularity: Granularity,
    missing: Missing = "error",
    prepare: Callable[[Rewrites], object] = lambda rewrites: None,
) -> Problem:
    """``prepare`` is called with each form of the graph before its times are looked up."""
    if platform.imported:
        tables = ImportedCosts(graph, platform, granularity)
        local = timed_problem(graph, tables.local, db, tables.granularity, missing) if tables.local else None
        return tables.problem(local)
    yardstick = Yardstick(graph, platform)

    @cache
    def timed(rewrites: Rewrites) -> Problem:
        prepare(rewrites)
        return _problem(graph, platform, Measured(db, platform, yardstick, missing), rewrites)

    def sketched(rewrites: Rewrites) -> Problem:
        byte_times = _byte_times(timed(yardstick.rewrites))
        return _problem(graph, platform, Measured(db, platform, yardstick, missing), rewrites, byte_times)

    # A task has one slowdown, so in a group these types would lose theirs.
    slowed_apart = {op_type for device in platform.devices for op_type, _ in device.slowdowns}
    return timed(granularity.rewrites(graph, yardstick.rewrites, timed, sketched, slowed_apart))


def _byte_times(problem: Problem) -> Floats:
    """By device: what its Permutes take for a byte, on average."""
    layouts = problem.costs.layouts
    if not problem.costs.has_layouts:
        return np.zeros(len(problem.devices))
    return np.asarray(layouts.time.mean(axis=2).sum(axis=0) / problem.graph.items.size[layouts.varies].sum())


def unmeasured_problem(graph: Graph, platform: Platform, rewrites: Rewrites | None = None) -> Problem:
    """What can run where, for placing by rules. Its costs only say which backend a device prefers."""
    return _problem(
        graph, platform, Preferences(platform), rewrites_for(graph, platform) if rewrites is None else rewrites
    )


def _problem(
    loaded: Graph,
    platform: Platform,
    times: Measured | Preferences,
    rewrites: Rewrites,
    byte_times: Floats | None = None,
) -> Problem:
    """``byte_times`` makes it a sketch. It gives, by device, the cost of all that depends on which ops were cut."""
    graph = rewritten(loaded, rewrites)
    keys = Keys(graph, platform)
    task = {op: index for index, op in enumerate(graph.ops)}
    shape = len(task), len(platform.devices), len(platform.backends)
    cost, launch, estimated = np.full(shape, np.inf), np.zeros(shape[:2]), np.zeros(shape, np.bool_)
    timings: dict[tuple[int, int, int], Key] = {}
    column = {device.name: index for index, device in enumerate(platform.devices)}
    for (op, device, backend), key in keys.ops.items():
        place = task[op], column[device.name], platform.backends.index(backend)
        timings[place] = key
        if byte_times is not None and ((op, backend) in keys.views or moves_parts(op)):
            cost[place] = 0.0 if (op, backend) in keys.views else byte_times[place[1]] * op.output.nbytes
            continue
        cost[place] = times.seconds(key, f"{op} with {backend} on {device.name}")
        if launch_key := keys.launches.get(key):
            launch[place[:2]] = times.seconds(launch_key, f"launching {op} on {device.name}")
        estimated[place] = key in times.estimated or launch_key in times.estimated

    def permute_times(tensor: Tensor, layout: Layout, device: Device) -> tuple[float, float, bool]:
        if byte_times is not None:
            return byte_times[column[device.name]] * tensor.nbytes, 0.0, False
        key, purpose = keys.permutes[tensor, layout, device], f"the Permute of {tensor.name!r} on {device.name}"
        launching = times.seconds(keys.launches[key], purpose) if key in keys.launches else 0.0
        return times.seconds(key, purpose), launching, key in times.estimated

    layouts = problem_layouts(keys.layouts, [*graph.inputs, *graph.producers], platform, permute_times)
    curves = {pair: times.curve(sizes, f"from {pair[0]} to {pair[1]}") for pair, sizes in keys.links.items()}
    overheads, interference = (
        {
            name: times.seconds(key, f"the executor's {name} overhead")
            for name, key in table.items()
            if name not in OPTIONAL or times.has(key)
        }
        for table in (keys.overheads, keys.interference)
    )
    capacity = capacities_of(platform)
    return Problem(
        task_graph_of(graph, frozenset(task[op] for op, _ in keys.views)),
        Costs(
            cost,
            platform.backends,
            launch if keys.launches else None,
            estimated if estimated.any() else None,
            timings,
            layouts,
            refusals_of(graph, platform, cost),
        ),
        replace(
            machine_of(platform, Links.measured(platform.memories, curves)),
            overheads=Overheads(**overheads),
            interference=interference_from(platform, interference, curves, times.jitter),
        ),
        Constraints(capacity=capacity, alignment=ALIGNMENT if capacity else 1),
        replace(origin_of(loaded, platform, rewrites), basis=times.basis(keys)),
    )
