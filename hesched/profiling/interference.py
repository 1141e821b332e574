"""Measuring the interference between a platform's cores.

An op's own time is taken with the machine to itself. In a parallel plan it pays more: for reading what another core
wrote, for running beside other cores and sharing the memory's bandwidth with them, and for waking up after a long wait.
Each cause is measured on a small graph that is made for the purpose, and is the same whatever the network.

A slowdown compares the first core with itself. Another may be slower for reasons of its own: it is of another kind, or
a stranger has its other hardware thread.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hesched.compiler.lowering import laid_out, lower
from hesched.compiler.program import Compute, Program
from hesched.devices.platform import CPU_BACKENDS, Device, Platform
from hesched.exectime import Key
from hesched.graph.model import Graph
from hesched.profiling.calibration import FLOAT, Samples, Trial, relays
from hesched.runtime.lanes import SPIN_NS
from hesched.runtime.model import RunRecord
from hesched.scheduling.model import Curve, Interference
from hesched.workloads.builder import GraphBuilder, Operand

Curves = Mapping[tuple[str, str], Curve]

_CHANNELS, _HEIGHT, _WIDTH = 128, 16, 32
"""A tensor of this shape fits in any core's own cache. With fewer channels, a layer would wait for memory more than a
network's layers do."""
_BYTES = _CHANNELS * _HEIGHT * _WIDTH * 4
_PASSES, _SETTLING, _LAYERS = 8, 2, 6
_STREAMED_SIDE = 4096
_STREAMED_BYTES = _STREAMED_SIDE**2 * 4
_CACHED_BYTES = 32 << 20
"""A graph's weights are taken to stay in the caches from run to run if they are no more than this."""

# Databases hold these names, so they cannot change. The last two come after a backend's name.
_OWN_READ, _CROSS_CORE_READ, _WAKE_UP = "own read", "far read", "rouse"
_ALONE, _CO_RUNNING = " alone", " in company"
_GATHERING, _STREAMING = ("own gather", "far gather"), ("streaming" + _ALONE, "streaming" + _CO_RUNNING)
OPTIONAL = *_GATHERING, *_STREAMING
"""A problem can do without these, which older databases lack."""


def bare_cores(platform: Platform) -> tuple[Device, ...]:
    """A plain device on each core that the platform computes on, if there are several."""
    cores = {device.core: device.hardware for device in platform.devices if device.gpu is None}
    bare = (Device(f"lane{n}", CPU_BACKENDS, hardware, core) for n, (core, hardware) in enumerate(cores.items()))
    return tuple(bare) if len(cores) > 1 else ()


def timing_names(platform: Platform, weight_bytes: int) -> list[str]:
    """The timings that the platform's interference is worked out from. With one core there are none."""
    if not bare_cores(platform):
        return []
    backends = [backend for backend in CPU_BACKENDS if backend in platform.backends]
    layers = [backend + how for backend in backends for how in (_ALONE, _CO_RUNNING)]
    streaming = _STREAMING if weight_bytes > _CACHED_BYTES else ()
    return [_OWN_READ, _CROSS_CORE_READ, _WAKE_UP, *layers, *_GATHERING, *streaming]


def interference_from(
    platform: Platform, seconds: Mapping[str, float], curves: Curves, jitter: float
) -> Interference | None:
    """``seconds`` has a time for each of the ``timing_names``, except perhaps the ``OPTIONAL`` ones."""
    if not seconds:
        return None
    slowdown = {
        backend: max(seconds[backend + _CO_RUNNING] / alone - 1, 0.0)
        for backend in CPU_BACKENDS
        if (alone := seconds.get(backend + _ALONE))
    }

    def per_byte(own: str, cross_core: str) -> float:
        return max(seconds[cross_core] - seconds[own], 0.0) / _BYTES

    cores = len(bare_cores(platform))
    found = Interference(cores, per_byte(_OWN_READ, _CROSS_CORE_READ), slowdown, SPIN_NS / 1e9, seconds[_WAKE_UP])
    if not all(map(seconds.get, _GATHERING)):  # The problems of an older database stay as they were.
        return found
    stretch = {device.name: device.slowdown for device in platform.devices if device.slowdown != 1}
    found = replace(
        found, gather_cost=per_byte(*_GATHERING), send_cost=_send_cost(platform, curves), stretch=stretch, jitter=jitter
    )
    alone, co_running = map(seconds.get, _STREAMING)
    if alone and co_running:
        found = replace(found, stream_rate=_STREAMED_BYTES / alone, stream_slowdown=max(co_running / alone - 1, 0.0))
    return found


def _send_cost(platform: Platform, curves: Curves) -> float:
    """What a link's largest copy takes for each byte, without the delay that emulation adds."""
    if not curves or any(device.gpu is not None for device in platform.devices):
        return 0.0
    largest = ((platform.link(*pair), *curve[-1]) for pair, curve in curves.items())
    return max(float(np.mean([(seconds - link.delay(int(size))) / size for link, size, seconds in largest])), 0.0)


def interference_trials(platform: Platform, keys: Mapping[str, Key], wanted: Collection[Key]) -> Iterator[Trial]:
    """Enough trials for the ``wanted`` keys. ``keys`` has one for each of the ``timing_names``."""
    cores, names = bare_cores(platform), {name for name, key in keys.items() if key in wanted}
    if _OWN_READ in names or _CROSS_CORE_READ in names:
        yield _reading(cores, keys[_OWN_READ], keys[_CROSS_CORE_READ])
    if _WAKE_UP in names:
        yield _sleeping(cores, keys[_WAKE_UP])
    for pair, trial in ((_GATHERING, _gathering), (_STREAMING, _streaming)):
        if names.intersection(pair):
            yield trial(cores, *(keys[name] for name in pair))
    for backend in CPU_BACKENDS:
        if backend + _ALONE in names or backend + _CO_RUNNING in names:
            yield _co_running(cores, backend, keys[backend + _ALONE], keys[backend + _CO_RUNNING])


def _reading(cores: Sequence[Device], own: Key, cross_core: Key) -> Trial:
    """Each core passes over a tensor twice, and hands it to the other."""
    pair = cores[0], cores[1]
    legs = [pair[turn // 2 % 2] for turn in range(2 * _PASSES)]

    def samples(run: RunRecord) -> Samples:
        took = run.finish - run.start
        yield cross_core, float(np.median(took[2::2]))
        yield own, float(np.median(took[3::2]))

    return Trial(relays(Platform("calibration", pair), legs, [_BYTES]), samples)


def _gathering(cores: Sequence[Device], own: Key, cross_core: Key) -> Trial:
    """Layers that are cut in two. The first core runs both halves of some, and shares the rest with the second.

    A product gathers its operand in strides, so the prefetcher cannot hide how far away it is, as it may in a pass.
    """
    build = GraphBuilder("calibration")
    x: Operand = build.input("x", (1, _CHANNELS, _HEIGHT, _WIDTH))
    core_of: dict[str, Device] = {}
    for pair in [(cores[0], cores[0])] * _PASSES + [(cores[0], cores[1])] * _PASSES:
        halves = [_convolved(build, x, _CHANNELS // 2, 1) for _ in pair]
        x = build.op("Concat", *halves, axis=1)
        core_of |= {x.name: cores[0], halves[0].name: pair[0], halves[1].name: pair[1]}
    build.output(_summary(build, x, core_of, cores[0]))
    program = _placed(build.build(), cores[:2], core_of, "numba")
    joins = [n for n, step in enumerate(program.steps) if isinstance(step, Compute) and step.op.type == "Concat"]

    def samples(run: RunRecord) -> Samples:
        """The cores' time for a layer, with what the quicker one spends waiting for the slower."""
        ends = run.finish[joins].reshape(2, _PASSES)[:, _SETTLING:]
        alone, shared = np.diff(ends).mean(axis=1)
        yield own, float(alone)
        yield cross_core, float(2 * shared)

    return Trial(program, samples)


def _streaming(cores: tuple[Device, ...], alone: Key, co_running: Key) -> Trial:
    """A vector times a matrix that no cache holds: on the first core alone, and then on every core at once."""
    build = GraphBuilder("calibration")
    core_of: dict[str, Device] = {}

    def product(core: Device, x: Operand) -> Operand:
        # Zeros would all be one page of memory.
        weights = build.constant(np.full((_STREAMED_SIDE,) * 2, 1 / _STREAMED_SIDE, FLOAT), FLOAT)
        y: Operand = build.op("Gemm", x, weights, transB=1)
        core_of[y.name] = core
        return y

    first = product(cores[0], build.input("x", (1, _STREAMED_SIDE)))
    for core in cores:
        build.output(product(core, first))

    def samples(run: RunRecord) -> Samples:
        yield alone, float(run.durations[0])
        yield co_running, float(run.durations[1])

    return Trial(_placed(build.build(), cores, core_of, "numpy"), samples)


def _sleeping(cores: Sequence[Device], key: Key) -> Trial:
    """One core keeps the other waiting for longer than it spins."""
    pair = replace(cores[0], launch_delay=1.2 * SPIN_NS / 1e9), cores[1]

    def samples(run: RunRecord) -> Samples:
        yield key, max(float(run.start[1] - run.finish[0]), 0.0)

    return Trial(relays(Platform("calibration", pair), pair, [FLOAT.itemsize]), samples)


def _co_running(cores: tuple[Device, ...], backend: str, alone: Key, co_running: Key) -> Trial:
    """A few layers on the first core alone, and then on every core at once. No two share their weights."""
    build = GraphBuilder("calibration")
    core_of: dict[str, Device] = {}

    def layers(core: Device, x: Operand) -> Operand:
        for layer in range(_LAYERS):
            convolved = _convolved(build, x, _CHANNELS, (3, 1, 1)[layer % 3])
            x = build.op("Add", x, convolved)
            core_of[convolved.name] = core_of[x.name] = core
        return x

    first = layers(cores[0], build.input("x", (1, _CHANNELS, _HEIGHT, _WIDTH)))
    for core in cores:
        build.output(_summary(build, layers(core, first), core_of, core))

    program = _placed(build.build(), cores, core_of, backend)
    own = [
        index for index, step in enumerate(program.steps) if isinstance(step, Compute) and step.type in ("Conv", "Add")
    ]

    def samples(run: RunRecord) -> Samples:
        """The first layers of each stretch find the caches in another state, and are left out."""
        took = run.durations[own].reshape(-1, 2 * _LAYERS)[:, _LAYERS:].sum(axis=1)
        yield alone, float(took[0])
        yield co_running, float(took[1])

    return Trial(program, samples)


def _convolved(build: GraphBuilder, x: Operand, channels: int, side: int) -> Operand:
    weights = np.random.default_rng(0).standard_normal((channels, _CHANNELS, side, side)) / (side * _CHANNELS**0.5)
    y: Operand = build.op("Conv", x, build.constant(weights, FLOAT), pads=[side // 2] * 4)
    return y


def _summary(build: GraphBuilder, x: Operand, core_of: dict[str, Device], core: Device) -> Operand:
    """As an output, ``x`` itself would have to be channels-first, and its op would take longer than the others."""
    y: Operand = build.op("GlobalMaxPool", x)
    core_of[y.name] = core
    return y


def _placed(graph: Graph, cores: Sequence[Device], core_of: Mapping[str, Device], backend: str) -> Program:
    computes = [Compute(op, core_of[op.name], backend) for op in graph.ops]
    return lower(graph, Platform("calibration", tuple(cores)), laid_out(graph, computes))
