"""What the compiler hands to the runtime. Lanes and waits name a step by its index in ``Program.steps``."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from hesched.compiler.layouts import CHANNELS_FIRST, OpLayout
from hesched.compiler.subtensors import Form, Within
from hesched.devices.platform import GPU_BACKEND, HOST_MEMORY, Device, Platform
from hesched.graph.layouts import Layout, layout_for
from hesched.graph.model import Graph, Op, Tensor
from hesched.scheduling.model import PERMUTE, permute_name
from hesched.scheduling.online.policy import Online


class Resident(NamedTuple):
    """A tensor in one memory and one layout. Each such place that needs a tensor has its own copy."""

    tensor: Tensor
    memory: str = HOST_MEMORY
    layout: Layout = Layout.FIRST

    @property
    def form(self) -> Form:
        return Form(self.tensor, self.layout)


@dataclass(frozen=True, eq=False)
class Compute:
    """An op, lowered to a device and one of its backends."""

    op: Op
    device: Device
    backend: str
    layout: OpLayout = CHANNELS_FIRST

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def plain_name(self) -> str:
        """Its name in a plan, where a duplicate has that of its original."""
        return self.op.duplicate_of or self.op.name

    @property
    def type(self) -> str:
        return self.op.type

    @property
    def queue(self) -> str:
        """Steps with the same queue run one at a time, in order."""
        return self.device.name

    @property
    def reads(self) -> list[Resident]:
        return [self.operand(tensor) for tensor in self.op.variable_inputs]

    @property
    def writes(self) -> list[Resident]:
        return [Resident(x, self.device.memory, layout_for(x, self.layout.writes)) for x in self.op.outputs]

    def operand(self, tensor: Tensor) -> Resident:
        """A constant has no layout to change: the kernel packs it as it likes."""
        layout = Layout.FIRST if tensor.is_constant else layout_for(tensor, self.layout.reads)
        return Resident(tensor, self.device.memory, layout)

    def __str__(self) -> str:
        return f"{self.op} on {self.device.name}/{self.backend}"


class LayoutChange(Compute):
    """A Permute within one memory. A device runs it, as an Identity from one layout to the other."""

    @classmethod
    def of(cls, tensor: Tensor, target: Layout, device: Device) -> "LayoutChange":
        (source,) = set(Layout) - {target}
        name = permute_name(tensor.name, target, None if device.memory == HOST_MEMORY else device.memory)
        op = Op(name, "Identity", (tensor,), (tensor,), {"shape": tensor.shape})
        # Any core can run numba's kernel, and it holds no GIL.
        return cls(op, device, "numba" if device.gpu is None else GPU_BACKEND, OpLayout(source, target))

    @property
    def type(self) -> str:
        return PERMUTE

    def __str__(self) -> str:
        return f"the Permute of {self.op.output.name!r} to {self.layout.writes} on {self.device.name}/{self.backend}"


@dataclass(frozen=True, eq=False)
class Permute:
    """A tensor's one copy from the memory that it is made in to another that needs it. It keeps its layout."""

    tensor: Tensor
    source: str
    target: str
    layout: Layout = Layout.FIRST

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def queue(self) -> str:
        return f"{self.source} → {self.target}"

    @property
    def reads(self) -> list[Resident]:
        return [Resident(self.tensor, self.source, self.layout)]

    @property
    def writes(self) -> list[Resident]:
        return [Resident(self.tensor, self.target, self.layout)]

    def __str__(self) -> str:
        return f"the copy of {self.name!r} from {self.source} to {self.target}"


Step = Compute | Permute


class Access(Protocol):
    """A step, as far as its use of memory goes."""

    @property
    def reads(self) -> list[Resident]: ...

    @property
    def writes(self) -> list[Resident]: ...


class Lane(NamedTuple):
    """One thread, and the steps that it takes in order."""

    name: str
    core: int | None
    steps: tuple[int, ...]
    is_link: bool = False


def lanes_for(steps: Sequence[Step], lane_of: Callable[[Step], str], platform: Platform) -> tuple[Lane, ...]:
    queues: dict[str, list[int]] = defaultdict(list)
    for index, step in enumerate(steps):
        queues[lane_of(step)].append(index)
    return tuple(_lane(name, own, steps, platform) for name, own in queues.items())


def _lane(name: str, own: Sequence[int], steps: Sequence[Step], platform: Platform) -> Lane:
    cores = Counter(step.device.core for index in own if isinstance(step := steps[index], Compute))
    if cores:  # A thread that serves several devices runs on the core of the one with the most steps.
        return Lane(name, cores.most_common(1)[0][0], tuple(own))
    # An emulated link has no engine of its own. The sender's core does the copying, while the data is in its cache.
    copy = steps[own[0]]
    ends = [device for resident in (*copy.reads, *copy.writes) if (device := platform.device_in(resident.memory))]
    return Lane(name, ends[0].core if all(end.gpu is None for end in ends) else None, tuple(own), is_link=True)


@dataclass(frozen=True)
class MemoryLayout:
    """What memory planning decided. Each memory has one arena."""

    offsets: Mapping[Resident, int]
    """Where each tensor starts in its memory's arena."""
    arena_bytes: Mapping[str, int]
    places: Mapping[Resident, Within]
    """How each tensor lies in its buffer."""


@dataclass(frozen=True, eq=False)
class Program:
    """A graph lowered to steps, with the lane that takes each, what it waits for, and where its tensors lie."""

    graph: Graph
    """After the rewrites."""
    platform: Platform
    steps: tuple[Step, ...]
    """In an order that one thread could follow."""
    lanes: tuple[Lane, ...]
    waits: tuple[tuple[int, ...], ...]
    """For each step, the steps of other lanes that it waits for."""
    layout: MemoryLayout
    ranks: tuple[float, ...] | None = None
    """By step, if lanes take their steps as they become ready. ``waits`` then has every dependency."""
    subgraphs: frozenset[str] = frozenset()
    """The names of the steps that pay their device's subgraph delay."""
    online: Online | None = None
    """The policy that picks some of the steps during each run. ``waits`` then has those that it may have to await."""

    @property
    def has_fixed_order(self) -> bool:
        """Whether each lane takes its steps as they are listed."""
        return self.ranks is None and self.online is None

    @cached_property
    def writer(self) -> dict[Resident, int]:
        """The step that writes each resident. The graph's inputs in the host's memory have none."""
        return {resident: index for index, step in enumerate(self.steps) for resident in step.writes}

    def users_of(self, memory: str) -> set[int]:
        """The steps that read or write in a memory."""
        steps = enumerate(self.steps)
        return {index for index, step in steps if any(x.memory == memory for x in (*step.reads, *step.writes))}

    def gpu_of(self, step: Step) -> int | None:
        """The GPU on whose stream the step runs. For a copy between two, it is the receiver."""
        if isinstance(step, Compute):
            return self.platform.gpu_of(step.device.memory)
        receiver = self.platform.gpu_of(step.target)
        return self.platform.gpu_of(step.source) if receiver is None else receiver

    def stretch_of(self, step: Step, has_work: bool) -> tuple[float, float]:
        """Under emulation, a step takes its real time multiplied by the first number, plus the second."""
        if isinstance(step, Compute):
            handover = step.device.subgraph_delay if step.name in self.subgraphs else 0.0
            if not has_work:
                return 1.0, handover
            return step.device.slowdown_of(*step.op.type_names), handover + step.device.launch_delay
        return 1.0, self.platform.link(step.source, step.target).delay(step.tensor.nbytes) if has_work else 0.0
