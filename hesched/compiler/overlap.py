"""How frames of one program can be in flight together.

Each frame has arenas of its own, so frames need no waits between them. A memory whose capacity cannot hold an arena
for each is the exception. It keeps one, and the frames take turns in it: a frame's first steps there wait for the last
steps there of the frame before. The other memories still overlap.

    cpu    [a1][a2]     [c1][a3]   [c2]
    npu        [ b1 ][ b2 ]     [ b3 ]         b2, and the copy that it reads, wait until b1's result has left.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from hesched.compiler.capacity import arena_limits, no_room, overfull
from hesched.compiler.program import MemoryLayout, Program
from hesched.scheduling.model.pools import NoRoomError


class FrameOverlap(NamedTuple):
    in_flight: int = 1
    shared: frozenset[str] = frozenset()
    """The memories in which all frames have the same arena."""
    waits: tuple[tuple[int, ...], ...] = ()
    """By step: the steps of the frame before that it waits for. It is empty if no memory is shared."""


def overlaps_of(programs: Sequence[Program], in_flight: Sequence[int]) -> list[FrameOverlap]:
    """For programs that are loaded together on one platform, each with so many frames in flight."""
    platform = programs[0].platform
    limits = arena_limits(platform, [step for program in programs for step in program.steps])

    def together(counts: Sequence[int]) -> MemoryLayout:
        sizes = Counter[str]()
        for program, count in zip(programs, counts, strict=True):
            sizes.update({memory: count * size for memory, size in program.layout.arena_bytes.items()})
        return MemoryLayout({}, sizes, {})

    if overfull(least := together([1] * len(programs)), limits):
        raise no_room(platform, least, limits)
    full = overfull(together(in_flight), limits)
    return [_overlap(program, count, full) for program, count in zip(programs, in_flight, strict=True)]


def _overlap(program: Program, in_flight: int, full: Sequence[str]) -> FrameOverlap:
    shared = [memory for memory in full if memory in program.layout.arena_bytes]
    if in_flight == 1 or not shared:
        return FrameOverlap(in_flight)
    if program.online:
        raise NoRoomError(
            f"{shared[0]!r} has no room for the tensors of {in_flight} frames, and under a policy frames cannot take "
            "turns there; lower in_flight"
        )
    waits: list[tuple[int, ...]] = [() for _ in program.steps]
    for memory in shared:
        firsts, lasts = _first_and_last_users(program, memory)
        for step in firsts:
            waits[step] += lasts
    return FrameOverlap(in_flight, frozenset(shared), tuple(waits))


def _first_and_last_users(program: Program, memory: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the steps that use a memory: those that come straight after no other one, and straight before none."""
    users = program.users_of(memory)
    pairs = [(earlier, later) for later, own in enumerate(program.waits) for earlier in own]
    if program.ranks is None:
        pairs += [pair for lane in program.lanes for pair in pairwise(step for step in lane.steps if step in users)]
    pairs = [pair for pair in pairs if users.issuperset(pair)]
    return tuple(sorted(users - {b for _, b in pairs})), tuple(sorted(users - {a for a, _ in pairs}))
