"""What each of a graph's times on a platform is filed under.

A key holds everything that a time depends on: the op's signature, the hardware, the backend, its libraries with the
layout and algorithm that it chooses, and a hash of the kernel's code. Ops and devices that agree in all of these share
one timing, within a graph and between graphs.

A database also remembers each platform with its software, so that anyone can form the keys of the machine profiled.
"""

from collections.abc import Container
from dataclasses import asdict, replace
from functools import cache
from itertools import permutations
from typing import Any

import numba

from hesched.backends import load_backend
from hesched.compiler.layouts import CHANNELS_FIRST, OpLayout, op_layouts
from hesched.compiler.lowering import choices_for, first_choice
from hesched.compiler.program import LayoutChange, Permute, Step
from hesched.compiler.subtensors import Subtensors
from hesched.devices.platform import HOST_MEMORY, LAYOUTS_ENTRY, Device, Platform, Software
from hesched.exectime import ExecTime, Key, Selection
from hesched.files.reading import parse, require_version
from hesched.graph.layouts import Layout
from hesched.graph.model import Graph, Op, total_bytes
from hesched.profiling.interference import bare_cores, timing_names
from hesched.profiling.permutes import varying_tensors
from hesched.profiling.signatures import (
    ByteCount,
    link_name,
    onnx_version,
    op_signature,
    op_variant,
    permute_signature,
)
from hesched.runtime.model import CompiledModel
from hesched.scheduling.model import PERMUTE
from hesched.support.digests import code_digest, digest
from hesched.support.errors import InputError, listing, located, require
from hesched.support.extensions import FALLBACK

Choice = tuple[Op, Device, str]

_RECORD_VERSION = 2
_RUNTIME = ""
_FALLBACK_LIBRARIES = "fallback"
_FIRST_ONNX = "onnx of the first release"
"""That release recorded no libraries for the fallback. It put the version of onnx into the ops' signatures."""
_SMALLEST_COPY, _LARGEST_COPY, _SIZE_RATIO = 256, 64 << 20, 4


def software_of(platform: Platform, op_types: Container[str] | None = None) -> Software:
    """The libraries and kernels that the platform's times are those of. Given ``op_types``, no others are hashed."""
    if platform.recorded:
        return platform.recorded
    libraries, sources = {}, {}
    for backend in map(load_backend, platform.backends):
        wanted = [op_type for op_type in backend.op_types if op_types is None or op_type in op_types]
        libraries[backend.name] = backend.libraries()
        sources[backend.name] = {op_type: backend.source(op_type) for op_type in wanted}
    libraries[_RUNTIME], sources[_RUNTIME] = f"numba {numba.__version__}", {_RUNTIME: _runtime_digest()}
    libraries[LAYOUTS_ENTRY] = ", ".join(Layout)
    if op_types is None or FALLBACK in op_types:
        from hesched.formats.onnx.fallback import fallback_libraries

        libraries[_FALLBACK_LIBRARIES] = fallback_libraries()
    return Software(libraries, sources)


@cache
def _runtime_digest() -> str:
    return code_digest(CompiledModel, within="hesched.runtime")


class Keys:
    """Every key that planning a rewritten graph on a platform needs."""

    def __init__(self, graph: Graph, platform: Platform) -> None:
        graph.require_static()
        op_types = {member.kind for op in graph.ops for member in op.members} | {"Identity"}
        op_types |= {member.type for op in graph.ops for member in op.members if member.quantization}
        op_types |= {op.attrs["node"].kernel_type for op in graph.ops if op.is_fallback}
        self._platform, self._software = platform, software_of(platform, op_types)
        self.ops: dict[Choice, Key] = {}
        self.layouts: dict[Op, dict[str, OpLayout]] = {op: {} for op in graph.ops}
        self.views: set[tuple[Op, str]] = set()
        """The ops whose results are their inputs' own bytes under a backend, and so have nothing to do."""
        self._add_ops(graph)
        self.permutes = {
            (tensor, layout, device): self._permute(LayoutChange.of(tensor, layout, device))
            for tensor in varying_tensors(self.layouts)
            for layout in Layout
            for device in platform.devices
        }
        on_gpus = [key for (_, device, _), key in self.ops.items() if device.gpu is not None]
        on_gpus += [key for (_, _, device), key in self.permutes.items() if device.gpu is not None]
        self.launches = {key: key._replace(kind="launch") for key in on_gpus}
        """By the key of an op or a Permute on a GPU."""
        self.links = {
            pair: {size: self.link(*pair, size) for size in _copy_sizes(graph)}
            for pair in permutations(platform.memories, 2)
        }

        self.overheads = {
            "enter": self.overhead("enter", ", ".join(tensor.description for tensor in graph.inputs)),
            "leave": self.overhead("leave", ", ".join(tensor.description for tensor in graph.outputs)),
        }
        self.ends = set(self.overheads.values())
        """What every run of the graph pays, whatever its plan."""
        if len(platform.devices) > 1 or self.links:
            is_shared = len({device.core for device in platform.devices[:2]}) == 1
            self.overheads["handoff"] = self.overhead("handoff", "one core" if is_shared else "two cores")
        if self.links:
            memories = ", ".join(sorted({self._memory(memory) for memory in platform.memories}))
            self.overheads["wake"] = self.overhead("wake", memories)
        cores = f"{len(bare_cores(platform))} cores"
        weights = total_bytes({tensor for op in graph.ops for tensor in op.inputs if tensor.is_constant})
        self.interference = {name: self.overhead(name, cores) for name in timing_names(platform, weights)}

    def all(self) -> set[Key]:
        links = (key for sizes in self.links.values() for key in sizes.values())
        return {
            *self.ops.values(),
            *self.permutes.values(),
            *self.launches.values(),
            *links,
            *self.overheads.values(),
            *self.interference.values(),
        }

    def of_step(self, step: Step) -> Key:
        if isinstance(step, Permute):
            return self.link(step.source, step.target, step.tensor.nbytes)
        return self._permute(step) if isinstance(step, LayoutChange) else self.ops[step.op, step.device, step.backend]

    def _add_ops(self, graph: Graph) -> None:
        platform, subtensors, has_layouts = self._platform, Subtensors(graph), not self._software.is_of_first_release
        layouts = {backend: op_layouts(graph, backend) if has_layouts else {} for backend in platform.backends}
        for op in graph.ops:
            first_choice(op, platform.devices)  # Raises if no device takes the op.
            choices = choices_for(op, platform.devices)
            usually_in_place = subtensors.inputs_in_place(op, CHANNELS_FIRST)
            signature, variants = op_signature(op, usually_in_place), {}
            for backend in dict.fromkeys(choice.backend for choice in choices):
                layout = self.layouts[op][backend] = layouts[backend].get(op, CHANNELS_FIRST)
                in_place = subtensors.inputs_in_place(op, layout)
                if len(in_place) == len(op.inputs):
                    self.views.add((op, backend))
                algorithms = load_backend(backend).variants(op) if has_layouts else ()
                variants[backend] = op_variant(algorithms, layout, None if in_place == usually_in_place else in_place)
            for choice in choices:
                key = self._op(op, signature, choice.device, choice.backend)
                self.ops[op, choice.device, choice.backend] = key.with_variant(variants[choice.backend])

    def _permute(self, change: LayoutChange) -> Key:
        signature = permute_signature(change.op.output, change.layout.writes)
        return self._op(change.op, signature, change.device, change.backend)._replace(name=PERMUTE)

    def _op(self, op: Op, signature: str, device: Device, backend: str) -> Key:
        software, name, type_names = self._software, op.type, op.type_names
        kernels = list(map(load_backend(backend).kernel_type, op.members))
        kernels += [member.type for member in op.members if member.quantization]  # It may call the float kernel.
        libraries = software.libraries[backend]
        if op.is_fallback and _FALLBACK_LIBRARIES not in software.libraries:
            name, type_names, kernels = FALLBACK, (FALLBACK,), [FALLBACK]
            signature = op.first_signature(software.libraries.get(_FIRST_ONNX, ""))
        elif kernels == [FALLBACK]:
            libraries += f"; {software.libraries[_FALLBACK_LIBRARIES]}"
        slowdown, delay = device.slowdown_of(*type_names), device.launch_delay
        # Even an op that is not slowed runs among emulated waits, which cool its caches.
        emulation = f"emulated: slowdown {slowdown}, launch delay {delay}" if self._platform.emulated else ""
        sources = [software.sources[backend].get(kernel, "") for kernel in kernels]
        source = digest(sources) if len(sources) > 1 else sources[0]
        return Key("op", name, signature, device.hardware, backend, libraries, source, emulation)

    def link(self, source: str, target: str, size: int) -> Key:
        platform = self._platform
        gpus = {platform.gpu_of(memory) for memory in (source, target)} - {None}
        name = link_name(self._memory(source), self._memory(target))
        key = self.overhead(name, str(ByteCount(size)))._replace(kind="link")
        if not gpus:
            link = platform.link(source, target)
            return key._replace(emulation=f"emulated: latency {link.latency}, bandwidth {link.bandwidth}")
        device = next(device for device in platform.devices if device.gpu in gpus)
        return key._replace(hardware=device.hardware, libraries=self._software.libraries[device.backends[0]])

    def _memory(self, name: str) -> str:
        """What a memory is, whatever a platform file calls it."""
        gpu = self._platform.gpu_of(name)
        if gpu is not None:
            return f"gpu{gpu}"
        return name if name == HOST_MEMORY else "emulated"

    def overhead(self, name: str, signature: str) -> Key:
        return overhead_key(self._platform, self._software, name, signature)


def overhead_key(platform: Platform, software: Software, name: str, signature: str) -> Key:
    libraries, source = software.libraries[_RUNTIME], software.sources[_RUNTIME][_RUNTIME]
    hardware, emulation = platform.devices[0].hardware, "emulated" if platform.emulated else ""
    return Key("overhead", name, signature, hardware, _RUNTIME, libraries, source, emulation)


def _copy_sizes(graph: Graph) -> list[int]:
    """The same rungs for every graph, up to the first that its largest tensor does not exceed."""
    largest = max((tensor.nbytes for tensor in (*graph.inputs, *graph.producers)), default=0)
    sizes = [_SMALLEST_COPY, _SMALLEST_COPY * _SIZE_RATIO]
    while sizes[-1] < min(largest, _LARGEST_COPY):
        sizes.append(sizes[-1] * _SIZE_RATIO)
    return sizes


def remember_platform(platform: Platform, db: ExecTime) -> None:
    db.record_platform(platform.name, platform.fingerprint, description_of(replace(platform, absent={}, no_rewrite=())))


def description_of(platform: Platform) -> dict[str, Any]:
    """The first release reads a description without its version, and would plan past the limits that it does not know.

    So one that has any is wrapped. That release then refuses it, and shows what stands in the place of the devices.
    """
    description = asdict(replace(platform, recorded=software_of(platform)))
    if not any(device.has_later_limits for device in platform.devices):
        return description
    return {"version": _RECORD_VERSION, "name": platform.name, "devices": "upgrade hesched", "platform": description}


def recorded_platform(db: ExecTime, name: str | None = None) -> Platform:
    """A platform that ``db`` was profiled on, by name or by the start of its id. With only one, no name is needed.

    It can be planned on with ``build_problem``, on any machine and without its libraries, but not run.
    """
    records = db.platforms()
    with located(db.path):
        require(records, "no platform has been profiled into this database")
        matches = [each for each in records if name is None or name == each.name or each.id.startswith(name)]
        choices = listing(f"{each.name} ({each.id})" for each in matches or records)
        if not matches:
            raise InputError(f"no recorded platform is called {name!r}; there are {choices}")
        if len({each.fingerprint for each in matches}) > 1:
            raise InputError(f"say which recorded platform is meant, as recorded:NAME or recorded:ID, of {choices}")
        # One machine has a record for each version of its software.
        description = matches[-1].description
        require_version(description, _RECORD_VERSION)
        platform = parse(Platform, description.get("platform", description))
        libraries = (
            platform.recorded.libraries.keys() & platform.recorded.sources.keys() if platform.recorded else set()
        )
        require({"", *platform.backends} <= libraries, "the platform's record lacks its software")
        return _with_first_onnx(platform, db)


def _with_first_onnx(platform: Platform, db: ExecTime) -> Platform:
    """The version comes from the latest timing, since the one installed here need not be that which was profiled."""
    software = software_of(platform)
    timings = db.timings(Selection(op=FALLBACK, hardware=platform.devices[0].hardware or None))
    if _FALLBACK_LIBRARIES in software.libraries or not timings:
        return platform
    libraries = {**software.libraries, _FIRST_ONNX: onnx_version(timings[-1].key) or ""}
    return replace(platform, recorded=replace(software, libraries=libraries))
