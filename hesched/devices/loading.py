"""Platforms from presets and from TOML files, fitted to this machine. docs/platforms.md describes the format."""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from hesched.devices.cost_tables import CostTable, read_cost_table
from hesched.devices.cpu import core_hardware, usable_cores
from hesched.devices.gpu import find_gpus, gpu_capacity, gpu_name
from hesched.devices.platform import CPU_BACKENDS, GPU_BACKEND, HOST_MEMORY, IMPORTED_BACKEND, Device, Link, Platform
from hesched.files.reading import Amount, Count, Entry, Number, PathLike, from_toml, parse, read_text, require_version
from hesched.support import limits
from hesched.support.errors import InputError, listing, located, require, require_among, require_type, unknown, warn
from hesched.support.extensions import is_known_op_type, known_op_types, require_backend, require_installed

VERSION = 1
_MOST_CORES = 8
_DTYPES = ("bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))

PlatformLike = Platform | PathLike


class _PowerEntry(Entry):
    busy: Amount
    idle: Amount = 0.0


class DeviceEntry(Entry):
    name: str
    backends: list[str] | None = None
    core: Count | None = None
    gpu: Count | None = None
    memory: str | None = None
    unsupported: list[str] = []
    slowdown: Number | dict[str, Number] = 1.0
    launch_delay: Number = 0.0
    supported: list[str] | None = None
    dtypes: list[str] | None = None
    capacity: Amount | None = None
    subgraph_delay: Number = 0.0
    costs: str | None = None
    power: _PowerEntry | None = None
    own_copying: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.gpu is not None or GPU_BACKEND in (self.backends or ())


class _LinkEntry(Entry):
    between: tuple[str, str] | None = None
    source: str | None = None
    target: str | None = None
    latency: Number = 0.0
    bandwidth: Number | None = None


class _PlatformFile(Entry):
    version: int = VERSION
    name: str | None = None
    own_ops: list[str] = []
    no_rewrite: list[str] = []
    devices: list[DeviceEntry]
    links: list[_LinkEntry] = []


def load_platform(source: PlatformLike = "auto") -> Platform:
    """A preset (``auto``, ``per-backend``, ``single`` or ``emulated``), or the path of a platform file."""
    require_type("platform", source, Platform, str, Path)
    if isinstance(source, Platform):
        return source
    if isinstance(source, str) and source in PRESETS:
        platform = PRESETS[source]()
    elif Path(source).suffix or os.path.lexists(source):
        platform = read_platform(source)
    else:
        raise InputError(f"{unknown('platform', str(source), PRESETS)}; or give the path of a TOML file")

    cores = [device for device in platform.devices if device.gpu is None and not device.costs]
    uses = Counter(device.core for device in cores)
    if sharing := [device.name for device in cores if uses[device.core] > 1]:
        warn(f"{platform.name}: {listing(sharing)} share a core and take turns, so predictions will be too low")
    return platform


def read_platform(path: PathLike) -> Platform:
    with located(path):
        document = from_toml(read_text(path, limits.SETTINGS_BYTES))
        require_version(document, VERSION)
        file = parse(_PlatformFile, document)
        limits.DEVICES.check(len(file.devices))
        links = tuple(link for entry in file.links for link in _links(entry))
        table_in = cache(lambda name: read_cost_table(Path(path).parent / os.path.expanduser(name)))  # noqa: PTH111
        local = iter(fitted([entry for entry in file.devices if entry.costs is None]))
        devices = tuple(next(local) if x.costs is None else _imported(x, table_in) for x in file.devices)
        for device in devices:
            _require_op_types(device, file.own_ops)
        return Platform(file.name or Path(path).stem, devices, links, no_rewrite=tuple(file.no_rewrite))


def fitted(entries: Sequence[DeviceEntry]) -> tuple[Device, ...]:
    """The devices on this machine. Those that name no core get the free ones, and cores come before GPUs."""
    cores = usable_cores()
    for entry in entries:
        require(
            (entry.core or 0) < len(cores),
            f"device {entry.name!r}: there is no core {entry.core}: {len(cores)} are usable, counted from 0",
        )
    chosen = [entry.core for entry in entries]
    free = iter(sorted(set(range(len(cores))).difference(chosen)))
    for position, entry in sorted(enumerate(entries), key=lambda each: each[1].is_gpu):
        if entry.core is None:
            # A GPU's thread only launches kernels. Without a core of its own it is better left unpinned.
            chosen[position] = next(free, None if entry.is_gpu else position % len(cores))
    return tuple(
        _device(entry, None if index is None else cores[index], cores[0])
        for entry, index in zip(entries, chosen, strict=True)
    )


def _device(entry: DeviceEntry, core: int | None, first_core: int) -> Device:
    gpu = (entry.gpu or 0) if entry.is_gpu else None
    usual = (GPU_BACKEND,) if entry.is_gpu else CPU_BACKENDS
    backends = usual if entry.backends is None else entry.backends
    hardware = core_hardware(first_core if core is None else core)
    with located(f"device {entry.name!r}"):
        for backend in backends:
            require_backend(backend)
            require_installed(backend)
        if gpu is not None:
            hardware = f"{gpu_name(gpu)} on {hardware}"  # What a launch costs is up to the host.
            entry = entry.model_copy(
                update={"capacity": min(gpu_capacity(gpu), math.inf if entry.capacity is None else entry.capacity)}
            )
    return _described(entry, tuple(dict.fromkeys(backends)), hardware, core, gpu)


def _imported(entry: DeviceEntry, table_in: Callable[[str], CostTable]) -> Device:
    if local_keys := sorted(entry.model_fields_set & {"backends", "core", "gpu"}):
        warn(f"device {entry.name!r} takes its times from {entry.costs}, so its {listing(local_keys)} will be ignored")
    with located(f"device {entry.name!r}"):
        table = table_in(entry.costs or "")
    return _described(entry, (IMPORTED_BACKEND,), f"times from {table.file}", costs=table)


def _described(
    entry: DeviceEntry,
    backends: tuple[str, ...],
    hardware: str,
    core: int | None = None,
    gpu: int | None = None,
    costs: CostTable | None = None,
) -> Device:
    factors = dict(entry.slowdown) if isinstance(entry.slowdown, dict) else {"default": entry.slowdown}
    slowdown = factors.pop("default", 1.0)
    with located(f"device {entry.name!r}"):
        for dtype in entry.dtypes or ():
            require_among("dtype", dtype, _DTYPES)
    return Device(
        entry.name,
        backends,
        hardware,
        core,
        entry.memory or (HOST_MEMORY if gpu is None else f"gpu{gpu}"),
        gpu,
        tuple(sorted(set(entry.unsupported))),
        slowdown,
        tuple(sorted(factors.items())),
        entry.launch_delay,
        None if entry.supported is None else tuple(sorted(set(entry.supported))),
        None if entry.dtypes is None else tuple(sorted(set(entry.dtypes))),
        None if entry.capacity is None else int(entry.capacity),
        entry.subgraph_delay,
        costs,
        (entry.power.busy, entry.power.idle) if entry.power else None,
        entry.own_copying,
    )


def _require_op_types(device: Device, declared: Sequence[str]) -> None:
    declared = [*declared, *(row.type for row in device.costs.rows if row.type)] if device.costs else declared
    for name in (*device.unsupported, *(device.supported or ()), *dict(device.slowdowns)):
        if name not in declared and not is_known_op_type(name):
            error = unknown("op type", name, [*declared, *known_op_types()])
            raise InputError(f"device {device.name!r}: {error}. List ops of your own at the top, as own_ops = [...]")


def _links(entry: _LinkEntry) -> list[Link]:
    if entry.between and entry.source is None and entry.target is None:
        directions = [entry.between, (entry.between[1], entry.between[0])]
    elif entry.source is not None and entry.target is not None and not entry.between:
        directions = [(entry.source, entry.target)]
    else:
        raise InputError("a link takes either between = [a, b], or a source and a target")
    return [Link(source, target, entry.latency, entry.bandwidth) for source, target in directions]


def _preset(name: str, entries: list[DeviceEntry]) -> Platform:
    why_none = find_gpus().why_none
    return Platform(name, fitted(entries), absent={GPU_BACKEND: f"there is no GPU: {why_none}"} if why_none else {})


def _auto() -> Platform:
    cores = [DeviceEntry(name=f"cpu{index}") for index in range(min(len(usable_cores()), _MOST_CORES))]
    return _preset("auto", cores + [DeviceEntry(name=f"gpu{gpu}", gpu=gpu) for gpu in range(len(find_gpus().names))])


def _per_backend() -> Platform:
    backends = ["numpy", "numba"]
    if find_gpus().names:
        backends.append(GPU_BACKEND)
    return _preset("per-backend", [DeviceEntry(name=backend, backends=[backend]) for backend in backends])


PRESETS: dict[str, Callable[[], Platform]] = {
    "auto": _auto,
    "per-backend": _per_backend,
    "single": lambda: Platform("single", fitted([DeviceEntry(name="cpu0")])),
    "emulated": lambda: read_platform(Path(__file__).with_name("emulated.toml")),
}
