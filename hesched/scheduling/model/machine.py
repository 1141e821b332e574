"""The machine that a problem is planned for: its devices and links, its executor, and what running on it costs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hesched.scheduling.model.arrays import NONE, Flags, Floats, Indices, require_distinct
from hesched.scheduling.model.executors import PARALLEL, Executor
from hesched.support import limits
from hesched.support.errors import InputError, require, require_among, require_type

HOST = 0
"""The memory in which inputs start and outputs end."""

Curve = Sequence[tuple[float, float]]
"""Measured (size, time) points, in ascending size."""

Contention = Literal["none", "link", "port", "fair"]
CONTENTIONS: dict[str, tuple[bool, bool]] = {
    "none": (False, False),
    "link": (True, False),
    "port": (True, True),
    "fair": (False, True),
}
"""Each way for copies to contend, as ``Links.exclusive`` and ``Links.has_ports``."""
SENDING, RECEIVING = range(2)
"""A memory's two ports."""


@dataclass(frozen=True, eq=False)
class Links:
    """A piecewise-linear time for each ordered pair of memories.

    From ``sizes[k]`` on, a copy takes ``latency[a, b, k] + (size - sizes[k]) / bandwidth[a, b, k]``.
    A bandwidth of zero means that there is no link.
    """

    memories: tuple[str, ...]
    sizes: Floats
    latency: Floats
    bandwidth: Floats
    exclusive: bool = False
    """Whether a link carries one copy at a time. In the papers' model it carries any number."""
    has_ports: bool = False
    """Whether all the links from a memory pass through one port, and all those to it through another.

    A port carries one copy at a time if the links do. Otherwise the copies share the bandwidth of links and ports.
    """

    def __post_init__(self) -> None:
        require(
            len(self.sizes) and self.sizes[0] == 0 and (np.diff(self.sizes) > 0).all(),
            "link sizes must start at 0 and ascend",
        )
        between = ~np.eye(len(self.memories), dtype=bool)[..., None]
        for name, values in (("latency", self.latency), ("bandwidth", self.bandwidth)):
            faults = np.argwhere(between & ~(values >= 0))
            if len(faults):
                source, target, piece = faults[0]
                raise InputError(
                    f"the link from {self.memories[source]!r} to {self.memories[target]!r} "
                    f"has {name} {values[source, target, piece]}; it must be a number, and not negative"
                )

    @classmethod
    def of(
        cls,
        memories: Sequence[str],
        bandwidth: ArrayLike = np.inf,
        latency: ArrayLike = 0.0,
        sizes: ArrayLike = (0.0,),
        exclusive: bool = False,
    ) -> "Links":
        """From numbers or from matrices, whose entries are lists where there are several ``sizes``."""
        starts = np.array(sizes, np.float64)
        shape = (len(memories), len(memories), len(starts))
        limits.require_memory(2 * limits.CELL_BYTES * math.prod(shape), "its table of links")
        return cls(
            tuple(memories),
            starts,
            _spread("latency", latency, shape),
            _spread("bandwidth", bandwidth, shape),
            exclusive,
        )

    @classmethod
    def measured(cls, memories: Sequence[str], curves: Mapping[tuple[str, str], Curve]) -> "Links":
        """Exclusive links through measured points: level before the first, and straight on after the last."""
        sizes = np.array(sorted({0.0, *(size for curve in curves.values() for size, _ in curve)}), np.float64)
        latency, bandwidth = np.zeros((2, len(memories), len(memories), len(sizes)))
        for (source, target), curve in curves.items():
            link = memories.index(source), memories.index(target)
            known_sizes, known_times = np.transpose(curve)
            # Noise can make a larger copy look quicker than a smaller one. It never is.
            known_times = np.maximum.accumulate(known_times)
            # Beyond the last point, its own rate holds: the last two points' slope is too noisy to extend.
            beyond = np.maximum(sizes / known_sizes[-1], 1)
            latency[link] = np.interp(sizes, known_sizes, known_times) * beyond
            with np.errstate(divide="ignore"):
                bandwidth[link] = [*np.diff(sizes) / np.diff(latency[link]), sizes[-1] / latency[link][-1]]
        return cls(tuple(memories), sizes, latency, bandwidth, exclusive=True)

    @property
    def contention(self) -> str:
        return next(mode for mode, own in CONTENTIONS.items() if own == (self.exclusive, self.has_ports))

    def with_contention(self, mode: str) -> "Links":
        require_type("contention", mode, str)
        require_among("contention", mode, CONTENTIONS)
        exclusive, has_ports = CONTENTIONS[mode]
        return replace(self, exclusive=exclusive, has_ports=has_ports)

    def as_declared(self, exclusive_links: bool, contention: str | None) -> "Links":
        """With the two keys of a file or a graph, of which the second says more."""
        links = replace(self, exclusive=exclusive_links) if contention is None else self.with_contention(contention)
        require(links.exclusive or not exclusive_links, f"exclusive_links contradicts the contention {contention!r}")
        return links

    @cached_property
    def is_complete(self) -> bool:
        """Whether every memory can reach every other."""
        memories = np.arange(len(self.memories))
        return bool(np.isfinite(self.time(memories[:, None], memories, 0.0)).all())

    def time(self, source: ArrayLike, target: ArrayLike, size: ArrayLike) -> Floats:
        """The time of each copy, for memories given by index."""
        source, target, size = np.asarray(source), np.asarray(target), np.asarray(size)
        piece = np.searchsorted(self.sizes, size, "right") - 1
        latency, bandwidth = self.latency[source, target, piece], self.bandwidth[source, target, piece]
        with np.errstate(divide="ignore", invalid="ignore"):
            time = np.where(bandwidth == 0, np.inf, latency + (size - self.sizes[piece]) / bandwidth)
        return np.where(source == target, 0.0, time)

    def flow_time(self, source: ArrayLike, target: ArrayLike, size: ArrayLike) -> Floats:
        """The part of ``time`` in which a copy uses the link's bandwidth, which on a curve is that of the last piece.

        The rest is its latency.
        """
        time, bandwidth = self.time(source, target, size), self.bandwidth[np.asarray(source), np.asarray(target), -1]
        return np.where(time == np.inf, time, np.minimum(size / np.where(bandwidth > 0, bandwidth, np.inf), time))

    @cached_property
    def port_bandwidth(self) -> Floats:
        """By port and memory: that of its fastest link. A link without a limit puts no load on a port."""
        bandwidth = self.bandwidth[..., -1]
        is_limited = (bandwidth < np.inf) & ~np.eye(len(bandwidth), dtype=bool)
        return np.array([bandwidth.max(axis=axis, where=is_limited, initial=0.0) for axis in (1, 0)])

    def through_host(self, pairs: Flags) -> "Links":
        """Between these pairs of memories, a copy takes as long as one to the host and one from there."""
        with np.errstate(divide="ignore"):
            bandwidth = 1 / (1 / self.bandwidth[:, HOST, None] + 1 / self.bandwidth[HOST])
        latency = self.latency[:, HOST, None] + self.latency[HOST]
        return replace(
            self,
            latency=np.where(pairs[..., None], latency, self.latency),
            bandwidth=np.where(pairs[..., None], bandwidth, self.bandwidth),
        )


def _spread(name: str, values: ArrayLike, shape: tuple[int, int, int]) -> Floats:
    misfit = f"{name} must be a number or a {shape[0]} x {shape[1]} matrix"
    try:
        array = np.array(values, np.float64)
    except OverflowError:
        raise InputError(f"{name} is too large for a float") from None
    except (TypeError, ValueError):
        raise InputError(misfit) from None
    require(array.shape in ((), shape[:2], shape), misfit)
    return np.broadcast_to(array[..., None] if array.ndim == 2 else array, shape).copy()


@dataclass(frozen=True)
class Overheads:
    """What a real executor pays besides ops and copies. The papers' model has none of it."""

    enter: float = 0.0
    """From the call until the first task starts."""
    leave: float = 0.0
    """From the last finish until the call returns."""
    handoff: float = 0.0
    """From a finish on one lane until another lane sees it."""
    wake: float = 0.0
    """The same, where the other lane is a link's: those sleep between copies."""


@dataclass(frozen=True)
class Interference:
    """What a task pays for the cores that work beside it. Its own cost was timed with the machine to itself."""

    cores: int = 2
    read_cost: float = 0.0
    """The time for each byte that another core wrote, on top of reading it from one's own cache."""
    slowdown: Mapping[str, float] = field(default_factory=dict)
    """By backend: the share by which its ops slow down while every other core runs it too."""
    spin_time: float = 0.0
    """How long a lane waits before it goes to sleep."""
    wake_latency: float = 0.0
    gather_cost: float = 0.0
    """What a product or a Permute pays in place of ``read_cost``, if it is more. Its strides are not prefetched."""
    stream_rate: float = 0.0
    """The bytes of weights that one core can read from memory in a unit of time. It is zero if they fit the caches."""
    stream_slowdown: float = 0.0
    """The share by which that takes longer while every other core does it too."""
    send_cost: float = 0.0
    """The time for each byte that an emulated link copies, which it does on the sender's core."""
    stretch: Mapping[str, float] = field(default_factory=dict)
    """By emulated device: its slowdown, which multiplies the cost of reading as it does all else."""
    jitter: float = 0.0
    """The share of a core's time that goes on brief stalls. A lane also waits out those of the lanes beside it."""

    def slowdown_by_lane(self, backends: Sequence[str]) -> Floats:
        """For each of these backends, the share by which one other lane slows its ops."""
        if not backends:
            return np.zeros(1)
        return np.array([self.slowdown.get(name, 0.0) / max(self.cores - 1, 1) + self.jitter for name in backends])

    def read_costs(self, reads_in_strides: Flags) -> Floats:
        """By task: the time for each byte that another core wrote."""
        return np.where(reads_in_strides, max(self.gather_cost, self.read_cost), float(self.read_cost))

    def memory_loads(self, weight_bytes: Floats, durations: Floats) -> Floats:
        """By task: the share of its time that it takes to read its weights from memory."""
        at_full_rate = self.stream_rate * durations
        return np.minimum(np.divide(weight_bytes, at_full_rate, np.zeros(len(durations)), where=at_full_rate > 0), 1.0)

    @property
    def stream_slowdown_by_lane(self) -> float:
        return self.stream_slowdown / max(self.cores - 1, 1)

    def send_times(self, sizes: Floats, wake: float) -> Floats:
        """For how long a copy of each size has the sender's core: it goes to the link's thread, and comes back."""
        return 2 * wake + self.send_cost * sizes if self.send_cost else np.zeros(len(sizes))


class Power(NamedTuple):
    """In watts: what a device draws while it runs a task, and otherwise."""

    busy: float
    idle: float = 0.0


class Slowdown(NamedTuple):
    """From this time on, the device's tasks take so many times their cost. With infinity, it has dropped out."""

    device: int
    time: float
    factor: float


@dataclass(frozen=True, eq=False)
class Machine:
    devices: tuple[str, ...]
    links: Links
    memory: Indices
    """Each device's place in ``links.memories``."""
    overheads: Overheads = Overheads()
    interference: Interference | None = None
    executor: Executor = PARALLEL
    absent: Mapping[str, str] = field(default_factory=dict)
    """Backends that users may expect and that are not there, with the reason."""
    subgraph_delay: Mapping[int, float] = field(default_factory=dict)
    """By device: what it pays once for each run of consecutive tasks that it is handed."""
    power: Mapping[int, Power] = field(default_factory=dict)
    """By device. One that is not listed draws nothing."""
    own_copying: frozenset[int] = frozenset()
    """The devices that copy to and from the host's memory themselves, and cannot compute meanwhile."""
    slowdowns: tuple[Slowdown, ...] = ()
    """In order of time. Schedulers are not told of them."""
    callbacks: Mapping[str, float] = field(default_factory=dict)
    """By the label of a policy in Python: what it takes to decide, after each task of a real run."""

    @classmethod
    def distributed(cls, links: Links) -> "Machine":
        """The papers' machine: a device in each memory, of the same name."""
        return cls(links.memories, links, np.arange(len(links.memories)))

    def require_present(self, *names: str) -> None:
        """Say why a backend or a GPU that a user names is not there, where the reason is known."""
        for name in names:
            is_gpu = name.startswith("gpu") and name not in self.devices
            reason = self.absent.get("cupy" if is_gpu else name)
            require(not reason, f"{name} was asked for, but {reason}")

    def __post_init__(self) -> None:
        require(self.devices, "a problem needs at least one device")
        require_distinct("devices", self.devices)
        for name, seconds in vars(self.overheads).items():
            require(0 <= seconds < np.inf, f"the {name} overhead is {seconds}; it must be finite, and not negative")
        for device in sorted(self.own_copying):
            memory = self.memory[device]
            sharer = "is the host's, as the first memory always is" if memory == HOST else "is another device's too"
            require(
                memory != HOST and np.count_nonzero(self.memory == memory) == 1,
                f"{self.devices[device]!r} does its own copying, so it needs a memory to itself, "
                f"but {self.links.memories[memory]!r} {sharer}",
            )
            require(
                self.links.contention != "fair",
                f"{self.devices[device]!r} does its own copying, one at a time, so the contention cannot be 'fair'",
            )
        object.__setattr__(self, "slowdowns", tuple(sorted(self.slowdowns, key=lambda change: change.time)))
        gone = set()
        for device, time, factor in self.slowdowns:
            name = repr(self.devices[device])
            require(0 <= time < np.inf, f"{name} cannot slow down at {time}: a time is finite, and not negative")
            require(factor >= 1, f"{name} cannot slow down by {factor}: the factor is 1 or more")
            require(device not in gone, f"{name} has dropped out by {time:g}, and cannot change its speed then")
            gone |= {device} if factor == np.inf else set()
        if self.own_copying:
            object.__setattr__(self, "links", self.links.through_host(self.is_relayed))

    @property
    def dropouts(self) -> int:
        return sum(change.factor == np.inf for change in self.slowdowns)

    @cached_property
    def is_relayed(self) -> Flags:
        """By source and target memory: whether data goes by way of the host's, in two copies."""
        memories = np.arange(len(self.links.memories))
        copies, is_apart = np.isin(memories, self.memory[list(self.own_copying)]), memories != HOST
        return np.asarray((copies[:, None] | copies) & is_apart[:, None] & is_apart & (memories[:, None] != memories))

    @cached_property
    def lane(self) -> Indices:
        """By device: the lane that runs its tasks. A lane does one thing at a time."""
        return np.zeros(len(self.devices), np.int64) if self.executor.has_one_lane else np.arange(len(self.devices))

    @cached_property
    def stretch(self) -> Floats:
        """By device."""
        stretch = self.interference.stretch if self.interference else {}
        return np.array([stretch.get(device, 1.0) for device in self.devices], np.float64)

    @cached_property
    def subgraph_delays(self) -> Floats:
        """By device."""
        return np.array([self.subgraph_delay.get(device, 0.0) for device in range(len(self.devices))], np.float64)

    @cached_property
    def watts(self) -> Floats:
        """The devices' busy powers, and their idle ones."""
        return np.array([self.power.get(device, Power(0.0)) for device in range(len(self.devices))], np.float64).T

    @cached_property
    def has_queues(self) -> bool:
        """Whether copies can hold each other up, so that their times do not follow from their producers' alone."""
        contend = self.links.contention != "none" or self.executor.has_one_lane or bool(self.own_copying)
        return len(self.links.memories) > 1 and contend

    @cached_property
    def has_ports(self) -> bool:
        """Whether copies meet at the memories' ports. One thread makes one copy at a time, so its copies never do."""
        return self.links.has_ports and self.has_queues and not self.executor.has_one_lane

    @cached_property
    def shares_bandwidth(self) -> bool:
        """Then no copy waits for a lane. Schedulers still book the ports' lanes, as an estimate."""
        return self.has_ports and not self.links.exclusive

    @cached_property
    def link_lane(self) -> Indices:
        """By source and target memory: the lane that a copy occupies, or ``NONE``. With ports, it is the sender's."""
        memories = len(self.links.memories)
        if not self.has_queues:
            return np.full((memories, memories), NONE)
        if self.executor.has_one_lane:
            return np.zeros((memories, memories), np.int64)
        links = np.arange(memories**2).reshape(memories, memories)
        lanes = len(self.devices) + (links // memories if self.has_ports else links)
        for device in self.own_copying:
            lanes[HOST, self.memory[device]] = lanes[self.memory[device], HOST] = self.lane[device]
        return lanes

    @cached_property
    def port_lane(self) -> Indices:
        """The same for the copy's other end, which is the receiver's port. Without ports, it is the same lane."""
        if not self.has_ports:
            return self.link_lane
        memories = len(self.links.memories)
        lanes = len(self.devices) + memories + np.arange(memories**2).reshape(memories, memories) % memories
        lanes[HOST, self.memory[list(self.own_copying)]] = len(self.devices) + HOST  # There the receiver has the first.
        return lanes

    def copy_loads(self, source: ArrayLike, target: ArrayLike, size: ArrayLike) -> Floats:
        """The time that each copy takes of its link, of the port that it leaves by, and of the one that it enters."""
        links, source, target = self.links, np.asarray(source), np.asarray(target)
        if not self.shares_bandwidth:
            time = links.time(source, target, size)
            return np.array([time, *[time if self.has_ports else np.zeros_like(time)] * 2])
        time = links.flow_time(source, target, size)
        ports = links.port_bandwidth[SENDING, source], links.port_bandwidth[RECEIVING, target]
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = [time * links.bandwidth[source, target, -1] / port for port in ports]
        return np.array([time, *(np.where((time > 0) & (time < np.inf), share, 0.0) for share in shares)])
