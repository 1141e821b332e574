"""A proof, without running anything, that a program's result cannot depend on how fast its lanes go.

It trusts neither lowering nor the memory planner. It looks only at the program's waits, and at the bytes that each
step reads and writes. Two things must hold: every read comes after its write, and of two buffers that share a byte,
one is done with before the other is written. A buffer is a tensor together with those that lie inside it. Where
a policy decides during the run, the proof is for the program's ``outline``, and so for any order and any placement.

Comparing every pair of buffers would take quadratic time, and is needless: if A is done with before B is written,
and B before C, then so is A before C. So the buffers are laid into their arena in the order of their first writes,
and each is compared only with those that it overwrites.

Frames that overlap have arenas of their own, and so can meet in only two places. One is a device's scratch, which is
safe if a single lane runs all of the device's ops. The other is a memory in which they take turns. There, each use by
one frame must end before any use by the next, and the same then follows for all later frames.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hesched.compiler.online import outline
from hesched.compiler.ordering import Ordering, StepSet
from hesched.compiler.overlap import FrameOverlap
from hesched.compiler.program import Access, Compute, Program, Resident
from hesched.compiler.subtensors import Subtensors, Within
from hesched.devices.platform import HOST_MEMORY


@dataclass(eq=False)
class _Buffer:
    name: str
    memory: str
    start: int
    end: int
    born: StepSet | None
    """What has finished before its first write. ``None`` if it holds an input, which is there before any step."""
    dead: StepSet | None
    """What has finished once its last use has. ``None`` if it holds an output, which must outlast every step."""

    def is_over_before(self, other: "_Buffer") -> bool:
        return self.dead is not None and other.born is not None and self.dead <= other.born


@dataclass
class _Occupancy:
    """Who last wrote each byte of an arena: ``occupants[n]`` has those from ``starts[n]`` to the next start."""

    starts: list[int] = field(default_factory=lambda: [0])
    occupants: list[_Buffer | None] = field(default_factory=lambda: [None])

    def overwrite(self, buffer: _Buffer) -> list[_Buffer]:
        """Give the buffer its bytes, and return those that had them."""
        first, last = bisect_left(self.starts, buffer.start), bisect_right(self.starts, buffer.end)
        overwritten = self.occupants[bisect_right(self.starts, buffer.start) - 1 : bisect_left(self.starts, buffer.end)]
        self.starts[first:last] = buffer.start, buffer.end
        self.occupants[first:last] = buffer, self.occupants[last - 1]
        return [each for each in dict.fromkeys(overwritten) if each]


def find_hazards(program: Program) -> Iterator[str]:
    """Describe the program's races. A safe program has none; of an unsafe one, some may hide behind others."""
    steps: Sequence[Access]
    waits: Sequence[Collection[int]]
    steps, waits = outline(program.graph, program.steps) if program.online else (program.steps, program.waits)
    ordering = Ordering(program.lanes, waits, not program.has_fixed_order)
    writer = {resident: index for index, step in enumerate(steps) for resident in step.writes}
    for index, step in enumerate(steps):
        for resident in step.reads:
            source = writer.get(resident)
            if source is not None and not ordering.precedes(source, index):
                yield f"{step} may read {resident.tensor.name!r} before {steps[source]} has written it"

    arenas: dict[str, _Occupancy] = defaultdict(_Occupancy)
    for buffer in _buffers(program, steps, writer, ordering):
        for earlier in arenas[buffer.memory].overwrite(buffer):
            if not earlier.is_over_before(buffer):
                yield f"{earlier.name!r} and {buffer.name!r} share bytes, and may be in use at once"


def find_overlap_hazards(program: Program, overlap: FrameOverlap) -> Iterator[str]:
    """Describe the races between frames. ``find_hazards`` has those within one."""
    lane_of: dict[str, str] = {}
    for lane in program.lanes:
        for step in (program.steps[index] for index in lane.steps):
            if isinstance(step, Compute) and lane_of.setdefault(step.device.name, lane.name) != lane.name:
                yield f"two lanes run the ops of {step.device.name}, so two frames may use its scratch at once"
    if HOST_MEMORY in overlap.shared:
        yield "frames share the host's memory, so one's inputs may overwrite what another still needs"
    if not overlap.shared:
        return

    count = len(program.steps)
    lanes = [*program.lanes, *(lane._replace(steps=tuple(count + n for n in lane.steps)) for lane in program.lanes)]
    later = [(*(count + n for n in own), *theirs) for own, theirs in zip(program.waits, overlap.waits, strict=True)]
    ordering = Ordering(lanes, [*program.waits, *later], program.ranks is not None)
    for memory in sorted(overlap.shared):
        users = program.users_of(memory)
        if users and not ordering.done_after(users) <= ordering.done_before(count + step for step in users):
            yield f"two frames share their bytes in {memory!r}, and may use them at once"


def _buffers(
    program: Program, steps: Sequence[Access], writer: Mapping[Resident, int], ordering: Ordering
) -> Iterator[_Buffer]:
    """The buffers that take any bytes: first those with inputs, and then the others as they are first written."""
    offsets, subtensors = program.layout.offsets, Subtensors(program.graph)
    outputs = {Resident(tensor) for tensor in program.graph.outputs}
    users = defaultdict(list)
    for index, step in enumerate(steps):
        for resident in (*step.reads, *step.writes):
            users[resident].append(index)

    groups = defaultdict(list)
    for resident in sorted(offsets, key=lambda resident: writer.get(resident, -1)):
        if resident.tensor.nbytes:
            # A part that is not where its owner has it holds other values, and so is a buffer of its own.
            place, planned = subtensors[resident.form], program.layout.places[resident]
            owner = place.owner if (planned.owner, planned.pitch) == (place.owner, place.pitch) else resident
            groups[resident.memory, owner, offsets[resident] - place.offset].append(resident)

    for group in groups.values():
        is_input, is_output = any(each not in writer for each in group), not outputs.isdisjoint(group)
        yield _Buffer(
            name=max(group, key=lambda each: each.tensor.nbytes).tensor.name,
            memory=group[0].memory,
            start=min(offsets[each] for each in group),
            end=max(offsets[each] + _span(each, program.layout.places[each]) for each in group),
            born=None if is_input else ordering.done_before(writer[each] for each in group),
            dead=None if is_output else ordering.done_after(step for each in group for step in users[each]),
        )


def _span(resident: Resident, place: Within) -> int:
    """The bytes from its first to its last, with those of other tensors that lie between its pixels."""
    tensor = resident.tensor
    gaps = (tensor.size // len(place.channels) - 1) * (place.pitch - len(place.channels)) if place.channels else 0
    return tensor.nbytes + gaps * tensor.dtype.itemsize
