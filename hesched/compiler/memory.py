"""Memory planning: one arena for each memory, in which tensors share bytes wherever that is safe.

With several lanes, "dead by then" cannot be read off the predicted times, since a real run keeps to
the order only. Two buffers share bytes only if every use of one is certain to end before any use of
the other starts. Reuse adds no wait, and so does not slow a plan, unless ``capacity`` has to.

``plan_memory`` finds each buffer's lifetime. A planner then turns sizes and lifetimes into offsets.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hesched.backends.views import ALIGNMENT
from hesched.compiler.ordering import Ordering, StepSet
from hesched.compiler.program import Access, MemoryLayout, Resident
from hesched.compiler.subtensors import Subtensors
from hesched.graph.model import Graph
from hesched.support.errors import unknown
from hesched.support.jit import compiled, lean

_Ints = NDArray[np.int64]
_NONE = -1
_DISTURBED_ORDERS = 200


class Lifetime(NamedTuple):
    """One buffer is over before another if its ``dead`` is a subset of the other's ``born``."""

    born: StepSet
    """What is certain to be done before the first use."""
    dead: StepSet
    """What must be done for the last use to be over."""


Planner = Callable[[Sequence[int], Sequence[Lifetime]], list[int]]
"""Is given the buffers in the order of their first use, and returns their offsets."""


def plan_memory(
    graph: Graph, steps: Sequence[Access], ordering: Ordering, planner: Planner, subtensors: Subtensors | None = None
) -> MemoryLayout:
    subtensors = subtensors or Subtensors(graph)
    residents = [*map(Resident, graph.inputs), *(resident for step in steps for resident in step.writes)]
    places = {resident: subtensors[resident.form] for resident in residents}
    buffers = {x: Resident(place.owner.tensor, x.memory, place.owner.layout) for x, place in places.items()}
    by_memory: dict[str, dict[Resident, Lifetime]] = defaultdict(dict)
    for buffer, lifetime in _lifetimes(graph, steps, ordering, buffers).items():
        by_memory[buffer.memory][buffer] = lifetime

    starts: dict[Resident, int] = {}
    arena_bytes = {}
    for memory, lifetimes in by_memory.items():
        sizes = [aligned_size(buffer.tensor.nbytes) for buffer in lifetimes]
        placed = planner(sizes, list(lifetimes.values()))
        starts.update(zip(lifetimes, placed, strict=True))
        arena_bytes[memory] = max(start + size for start, size in zip(placed, sizes, strict=True))
    offsets = {resident: starts[buffer] + places[resident].offset for resident, buffer in buffers.items()}
    return MemoryLayout(offsets, arena_bytes, places)


def aligned_size(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _lifetimes(
    graph: Graph, steps: Sequence[Access], ordering: Ordering, buffers: Mapping[Resident, Resident]
) -> dict[Resident, Lifetime]:
    """Of each buffer, in the order of first use."""
    users: dict[Resident, list[int]] = {buffer: [] for buffer in buffers.values()}
    for index, step in enumerate(steps):
        for resident in (*step.reads, *step.writes):
            users[buffers[resident]].append(index)
    inputs = {buffers[Resident(tensor)] for tensor in graph.inputs}
    outputs = {buffers[Resident(tensor)] for tensor in graph.outputs if not tensor.is_constant}

    # The caller has two steps of its own. It writes the inputs before all others, and reads the outputs after them.
    inputs_written, outputs_read = StepSet([-1, 0]), StepSet([len(steps), len(steps) + 1])
    lifetimes = {}
    for buffer, own in users.items():
        born, dead = StepSet(), ordering.done_after(own)
        dead.update(inputs_written)
        if buffer not in inputs:
            born.update(inputs_written)
            born.update(ordering.done_before(own))
        if buffer in outputs:
            dead.update(outputs_read)
        lifetimes[buffer] = Lifetime(born, dead)
    return lifetimes


def bump(sizes: Sequence[int], lifetimes: Sequence[Lifetime]) -> list[int]:
    """One after another, with no reuse."""
    return list(accumulate(sizes, initial=0))[:-1]


def first_fit(sizes: Sequence[int], lifetimes: Sequence[Lifetime]) -> list[int]:
    """Each, as it comes, into the lowest gap."""
    return _lowest_offsets(sizes, lifetimes, range(len(sizes)))


def wic(sizes: Sequence[int], lifetimes: Sequence[Lifetime]) -> list[int]:
    """Weighted interval colouring: the largest first, each into the lowest gap."""
    return _lowest_offsets(sizes, lifetimes, sorted(range(len(sizes)), key=lambda buffer: -sizes[buffer]))


def tightest(sizes: Sequence[int], lifetimes: Sequence[Lifetime]) -> list[int]:
    """The best of ``wic``, ``first_fit``, and ``wic`` with its order disturbed at random."""
    random = np.random.default_rng(0)
    weights = (sizes * random.lognormal(0, 1, len(sizes)) for _ in range(_DISTURBED_ORDERS))
    tries = [wic(sizes, lifetimes), first_fit(sizes, lifetimes)]
    tries += (_lowest_offsets(sizes, lifetimes, np.argsort(-own)) for own in weights)
    return min(tries, key=lambda offsets: np.add(offsets, sizes).max())


PLANNERS: dict[str, Planner] = {"bump": bump, "firstfit": first_fit, "wic": wic}
DEFAULT_PLANNER = "wic"


def planner_named(name: str) -> Planner:
    if name.lower() not in PLANNERS:
        raise unknown("memory planner", name, PLANNERS)
    return PLANNERS[name.lower()]


def _lowest_offsets(sizes: Sequence[int], lifetimes: Sequence[Lifetime], order: Iterable[int]) -> list[int]:
    """Give each buffer in turn the lowest offset that is clear of all those that it may coexist with."""
    sets = [steps.bounds for lifetime in lifetimes for steps in lifetime]
    firsts = np.cumsum([0, *map(len, sets)])
    bounds = np.array([bound for own in sets for bound in own], np.int64)
    return list(_place(np.array(sizes, np.int64), np.fromiter(order, np.int64), firsts, bounds).tolist())


@compiled
def _place(sizes: _Ints, order: _Ints, firsts: _Ints, bounds: _Ints) -> _Ints:
    """Buffers with the same offset and size make up a *slot*, and follow each other in it in time.

    A new buffer is clear of a whole slot if it is clear of its two neighbours in time there. So the work for
    each buffer grows with the number of slots, and not with the graph. A chain of any length has two. A wide fork
    has one for each branch, which is why this is compiled.
    """
    offsets = np.zeros(len(sizes), np.int64)
    earlier, later = np.full(len(sizes), _NONE), np.full(len(sizes), _NONE)  # Link the buffers of each slot.
    slots: list[int] = []  # By offset. Each is known by whichever of its buffers was last looked at.
    for buffer in order:
        # Climb past every slot that is in the way, until the next one starts above the buffer's end.
        offset, size, place = 0, sizes[buffer], 0
        while place < len(slots) and offsets[slots[place]] < offset + size:
            if offsets[slots[place]] + sizes[slots[place]] > offset:
                near = slots[place] = _nearest(slots[place], buffer, earlier, later)
                if _may_coexist(near, buffer, firsts, bounds) or _may_coexist(later[near], buffer, firsts, bounds):
                    offset = offsets[near] + sizes[near]
            place += 1
        offsets[buffer] = offset

        # Join the slot with this offset and size, or open it.
        while place > 0 and (offsets[slots[place - 1]], sizes[slots[place - 1]]) >= (offset, size):
            place -= 1
        if place < len(slots) and (offsets[slots[place]], sizes[slots[place]]) == (offset, size):
            near = _nearest(slots[place], buffer, earlier, later)
            before, after = (near, later[near]) if near < buffer else (_NONE, near)
            earlier[buffer], later[buffer] = before, after
            if before != _NONE:
                later[before] = buffer
            if after != _NONE:
                earlier[after] = buffer
        else:
            slots.insert(place, buffer)
    return offsets


@lean
def _nearest(member: int, buffer: int, earlier: _Ints, later: _Ints) -> int:
    """In the slot of ``member``, the last one to be first used before ``buffer``, or else the first of all."""
    while member > buffer and earlier[member] != _NONE:
        member = earlier[member]
    while later[member] != _NONE and later[member] < buffer:
        member = later[member]
    return member


@lean
def _may_coexist(one: int, other: int, firsts: _Ints, bounds: _Ints) -> bool:
    """Whether the ``dead`` of the one that is used first has a range that is not within the other's ``born``.

    Set ``n`` is ``bounds[firsts[n] : firsts[n + 1]]``. Each buffer has two, its ``born`` and then its ``dead``.
    """
    if one == _NONE:
        return False
    dead, born = 2 * min(one, other) + 1, 2 * max(one, other)
    cover = firsts[born]
    for at in range(firsts[dead], firsts[dead + 1], 2):
        while cover < firsts[born + 1] and bounds[cover + 1] < bounds[at + 1]:
            cover += 2
        if cover == firsts[born + 1] or bounds[cover] > bounds[at]:
            return True
    return False
