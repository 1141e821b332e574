"""The Platform: devices, the memories that they work in, and the links between those."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property

from hesched.devices.cost_tables import CostTable
from hesched.support import display
from hesched.support.digests import digest
from hesched.support.errors import listing, located, require, require_among
from hesched.support.units import format_bytes, format_seconds

HOST_MEMORY = "host"
CPU_BACKENDS = ("numba", "numpy")
GPU_BACKEND = "cupy"
IMPORTED_BACKEND = "imported"
"""Stands for whatever runtime a device's table of times was measured with."""
LAYOUTS_ENTRY = "layouts"

# Emulation really waits. Beyond these, a number is in the wrong unit, and a profile would look like a hang.
_MOST_SLOWDOWN, _LONGEST_DELAY_S, _LEAST_BANDWIDTH = 1000, 1, 100_000
_LATER_KEYS = "supported", "dtypes", "capacity", "subgraph_delay", "costs", "power", "own_copying"


@dataclass(frozen=True)
class Device:
    """Runs one op at a time, with any of its backends: a core, or a stream of a GPU."""

    name: str
    backends: tuple[str, ...]
    hardware: str
    """The processor and type of core. Devices that share it share their timings."""
    core: int | None = None
    """The core that the device's thread is pinned to."""
    memory: str = HOST_MEMORY
    gpu: int | None = None
    unsupported: tuple[str, ...] = ()
    """Op types that the device refuses, whatever its backends could do."""
    slowdown: float = 1.0
    slowdowns: tuple[tuple[str, float], ...] = ()
    """Each op takes this many times its own real time; some types may have a factor of their own."""
    launch_delay: float = 0.0
    supported: tuple[str, ...] | None = None
    dtypes: tuple[str, ...] | None = None
    """The only op types, and the only types of tensors, that the device takes."""
    capacity: int | None = None
    """The most bytes of weights and live tensors that it can hold."""
    subgraph_delay: float = 0.0
    """What it pays once for each run of consecutive ops that it is handed."""
    costs: CostTable | None = field(default=None, repr=False, hash=False)
    """Times from elsewhere. A device that has them is not on this machine."""
    power: tuple[float, float] | None = None
    """In watts: what it draws while it runs an op, and otherwise."""
    own_copying: bool = False
    """Whether it copies to and from the host's memory itself, and cannot compute meanwhile."""

    def __post_init__(self) -> None:
        with located(f"device {self.name!r}"):
            require(self.name, "it needs a name")
            require(self.backends, "it needs at least one backend")
            for factor in (self.slowdown, *dict(self.slowdowns).values()):
                require(1 <= factor <= _MOST_SLOWDOWN, f"a slowdown must be from 1 to {_MOST_SLOWDOWN}, not {factor}")
            _require_delay("launch_delay", self.launch_delay)
            _require_delay("subgraph_delay", self.subgraph_delay)
            if self.own_copying:
                require(self.costs, "own_copying needs imported costs, since here a link's own thread does the copying")
                require(self.memory != HOST_MEMORY, "own_copying needs a memory other than the host's")
            if self.gpu is None:
                require(GPU_BACKEND not in self.backends, f"{GPU_BACKEND} needs a GPU")
            else:
                require(self.backends == (GPU_BACKEND,), f"a GPU's one backend is {GPU_BACKEND}")
                require(self.memory != HOST_MEMORY, "a GPU works in its own memory, not the host's")
                require(not self.is_stretched, "a real GPU cannot be slowed")

    @property
    def is_stretched(self) -> bool:
        return self.slowdown != 1 or bool(self.slowdowns) or self.launch_delay != 0 or self.subgraph_delay != 0

    @property
    def is_selective(self) -> bool:
        """Whether it may refuse an op that its backends could run."""
        return bool(self.unsupported or self.costs) or self.supported is not None or self.dtypes is not None

    @property
    def has_later_limits(self) -> bool:
        """Whether it limits a plan in a way that the first release did not know."""
        return bool(self.subgraph_delay) or any(x is not None for x in (self.supported, self.dtypes, self.capacity))

    def refusal(self, type_names: Sequence[str], dtypes: Iterable[str]) -> str | None:
        """Why it refuses an op whose type goes by any of these names, and whose tensors have these dtypes."""
        if any(name in self.unsupported for name in type_names):
            return f"{self.name} lists {type_names[0]} as unsupported"
        if self.supported is not None and not any(name in self.supported for name in type_names):
            return f"{self.name} does not list {type_names[0]} as supported"
        if self.dtypes is not None and (strangers := sorted(set(dtypes).difference(self.dtypes))):
            return f"{self.name} does not list {strangers[0]} among its dtypes"
        return None

    def to_dict(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {
            "costs": self.costs and self.costs.file
        }

    @property
    def traits(self) -> str:
        """How it differs from the plain hardware, in words."""
        traits = []
        if self.slowdown != 1:
            traits.append(f"slowed {self.slowdown:g}x")
        traits += [f"{op_type} slowed {factor:g}x" for op_type, factor in self.slowdowns]
        if self.launch_delay:
            traits.append(f"launch delay {format_seconds(self.launch_delay)}")
        if self.subgraph_delay:
            traits.append(f"subgraph delay {format_seconds(self.subgraph_delay)}")
        if self.unsupported:
            traits.append(f"no {', '.join(self.unsupported)}")
        traits += [f"only {listing(names)}" for names in (self.supported, self.dtypes) if names is not None]
        if self.capacity is not None:
            traits.append(f"holds {format_bytes(self.capacity)}")
        if self.own_copying:
            traits.append("does its own copying")
        if self.power:
            traits.append("draws {:g} W, and {:g} W when idle".format(*self.power))
        return "; ".join(traits)

    def slowdown_of(self, *op_types: str) -> float:
        """The factor of the first of these types that has one of its own."""
        factors = dict(self.slowdowns)
        return next((factors[op_type] for op_type in op_types if op_type in factors), self.slowdown)


@dataclass(frozen=True)
class Link:
    """What is added to each real copy from one memory to another."""

    source: str
    target: str
    latency: float = 0.0
    bandwidth: float | None = None

    def __post_init__(self) -> None:
        with located(f"link {self.source} -> {self.target}"):
            require(self.source != self.target, "it must join two different memories")
            _require_delay("latency", self.latency)
            require(
                self.bandwidth is None or _LEAST_BANDWIDTH <= self.bandwidth < math.inf,
                f"bandwidth is in bytes a second, from {_LEAST_BANDWIDTH:,} up, and cannot be {self.bandwidth}",
            )

    def delay(self, size: int) -> float:
        return self.latency + (size / self.bandwidth if self.bandwidth else 0.0)


@dataclass(frozen=True)
class Software:
    """The code that a platform was profiled with."""

    libraries: Mapping[str, str]
    """By backend. The runtime's own are under the empty name, here and below, and the fallback's under "fallback"."""
    sources: Mapping[str, Mapping[str, str]]
    """Hashes, by backend and op type."""

    @property
    def is_of_first_release(self) -> bool:
        """That one worked channels-first throughout, and named no algorithm in a key."""
        return LAYOUTS_ENTRY not in self.libraries


@dataclass(frozen=True)
class Platform:
    name: str
    devices: tuple[Device, ...]
    links: tuple[Link, ...] = ()
    """Any two memories are joined by a plain copy. These are the links that are slower than that."""
    recorded: Software | None = None
    """Set on a platform that is known only from a database. It can be planned on, and not run."""
    absent: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Backends that the platform would have had, and why it does not."""
    no_rewrite: tuple[str, ...] = ()
    """The rewrites that are turned off when planning for it."""

    def __post_init__(self) -> None:
        require(self.devices, "a platform needs at least one device")
        for name, uses in Counter(device.name for device in self.devices).items():
            require(uses == 1, f"two devices are named {name!r}")
        for device in self.devices:
            require(
                self.gpu_of(device.memory) == device.gpu,
                f"the devices of memory {device.memory!r} must be all cores, or all streams of one GPU",
            )
            require(device.gpu is None or not self.imported, "a real GPU cannot be beside devices that have costs")
        for (source, target), uses in Counter((link.source, link.target) for link in self.links).items():
            with located(f"link {source} -> {target}"):
                require(uses == 1, "it is described twice")
                for memory in (source, target):
                    require_among("memory", memory, self.memories)
                    require(self.gpu_of(memory) is None, "a real GPU's links are measured, and cannot be slowed")

    def device(self, name: str) -> Device:
        require_among("device", name, self._by_name)
        return self._by_name[name]

    def device_in(self, memory: str) -> Device | None:
        """The first device that works in a memory. The host's may have none."""
        return self._first_by_memory.get(memory)

    def gpu_of(self, memory: str) -> int | None:
        device = self.device_in(memory)
        return device.gpu if device else None

    def capacity_of(self, memory: str) -> int | None:
        """The least that its devices give."""
        capacities = (device.capacity for device in self.devices if device.memory == memory)
        return min((each for each in capacities if each is not None), default=None)

    def link(self, source: str, target: str) -> Link:
        return self._links_by_ends.get((source, target)) or Link(source, target)

    @cached_property
    def backends(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(backend for device in self.devices for backend in device.backends))

    @cached_property
    def memories(self) -> tuple[str, ...]:
        """The host's first, whether or not a device works in it."""
        return tuple(dict.fromkeys([HOST_MEMORY, *(device.memory for device in self.devices)]))

    @cached_property
    def emulated(self) -> bool:
        """Whether any device is slowed, or pretends to have a memory of its own."""
        local = (device for device in self.devices if not device.costs)
        return any(each.is_stretched or (each.gpu is None and each.memory != HOST_MEMORY) for each in local)

    @cached_property
    def imported(self) -> bool:
        """Whether any device's times come from a table. It can then be planned on, and not run."""
        return any(device.costs for device in self.devices)

    @property
    def local_part(self) -> "Platform | None":
        """The devices that can be profiled here. They take every op, since a profile runs the whole graph."""
        cores = [
            Device(
                x.name,
                x.backends,
                x.hardware,
                x.core,
                slowdown=x.slowdown,
                slowdowns=x.slowdowns,
                launch_delay=x.launch_delay,
            )
            for x in self.devices
            if not x.costs
        ]
        return replace(self, name=f"{self.name} (its local devices)", devices=tuple(cores), links=()) if cores else None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a plan's times depend on. Which of several like cores a device has is left out."""
        # Saved plans hold this hash, so a later field is in it only where it is used. A capacity or a power changes
        # no time.
        first_on: dict[int | None, int] = {}
        devices = []
        for position, device in enumerate(self.devices):
            own = asdict(device) | {"core": first_on.setdefault(device.core, position), "capacity": None, "power": None}
            devices.append({key: x for key, x in own.items() if key not in _LATER_KEYS or x not in (None, 0)})
        return digest([devices, list(map(asdict, self.links))])

    def require_runnable(self) -> None:
        require(not self.recorded, f"the platform {self.name!r} is a recorded one: it can be planned on, and not run")
        require(
            not self.imported,
            f"the platform {self.name!r} has imported times: it can be planned on, and not run. "
            "'hesched export' writes a plan for your own runtime",
        )

    @cached_property
    def _by_name(self) -> Mapping[str, Device]:
        return {device.name: device for device in self.devices}

    @cached_property
    def _first_by_memory(self) -> Mapping[str, Device]:
        return {device.memory: device for device in reversed(self.devices)}

    @cached_property
    def _links_by_ends(self) -> Mapping[tuple[str, str], Link]:
        return {(link.source, link.target): link for link in self.links}

    def _repr_html_(self) -> str:
        rows = [(each.name, ", ".join(each.backends), each.memory, each.hardware, each.traits) for each in self.devices]
        devices = display.table(("device", "backends", "memory", "hardware", ""), rows, len(rows))
        links = [
            {
                "link": f"{link.source} → {link.target}",
                "added latency": format_seconds(link.latency),
                "bandwidth": f"{format_bytes(link.bandwidth)}/s" if link.bandwidth else "",
            }
            for link in self.links
        ]
        caption = display.tagged(f"Platform {self.name}", self)
        if self.recorded:
            caption += " [recorded]"
        return display.panel(caption, devices, display.records(links))


def _require_delay(key: str, seconds: float) -> None:
    require(
        0 <= seconds <= _LONGEST_DELAY_S, f"{key} is in seconds, from 0 to {_LONGEST_DELAY_S}, and cannot be {seconds}"
    )
