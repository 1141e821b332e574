"""Noticing that something else is using a core.

A time is worth keeping only if the program had its cores to itself. It can lose them in three ways.

Another thread may get the core for a while. The kernel accounts for that: it knows how long each thread was kept
waiting, and how long the hypervisor kept each core.

Or the core's other hardware thread is busy. In a virtual machine that thread belongs to a stranger and shows in no
account, though it can make a convolution take half as long again. So a probe times two short loops on every core. One
needs all of the core's units, and slows down when they are shared. The other waits for each of its results, and does
not. The ratio of the two is the same at any clock rate, and is lowest on a core that nobody shares.

Or the hypervisor has moved the cores apart, to where they share no cache. Then all that crosses between them costs
several times as much. So the probe also passes a token from core to core.

None of this says by how much a program was slowed. They only tell which runs to take again.
"""

import os
from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hesched.devices.cpu import core_hardware, pin_this_thread
from hesched.runtime.signals import Words
from hesched.runtime.system import atomic_add, atomic_load, now_ns, yield_core
from hesched.support.jit import compiled, inlined

Core = int | None
"""``None`` stands for wherever an unpinned thread runs."""

_PROC = Path("/proc")
_BURSTS, _STEPS, _LAPS = 12, 3000, 24
"""A reading is a dozen bursts of some ten microseconds each, so that one interrupt does not spoil it."""
_LONGEST_GAP_NS, _LONGEST_MEETING_NS = 500_000, 5_000_000
_SHARED, _APART = 1.25, 2.5
"""Beyond these multiples of their calm readings, a core is shared, and cores are far apart."""
_LOWEST_KEPT = 10
"""The calm reading is the highest of the lowest few, so that a freak does not set the standard."""
_ARRIVED, _SINK, _TOKEN = range(3)

_lowest: dict[Hashable, list[float]] = defaultdict(list)
"""The lowest readings that the process has ever taken, of each kind of core and of each set of cores."""


class Probe(AbstractContextManager["Probe"]):
    """Reads all its cores at once, since two of them may be hardware threads of one."""

    def __init__(self, cores: Iterable[Core]) -> None:
        self._cores = tuple(dict.fromkeys(cores))
        self._threads = [ThreadPoolExecutor(1, "hesched-probe") for _ in self._cores]
        for thread, core in zip(self._threads, self._cores, strict=True):
            thread.submit(pin_this_thread, core).result()
        _read(np.zeros(3, np.int64), 1)  # It is compiled here, and not while other threads wait for it.

    def are_calm(self, cores: Collection[Core]) -> bool:
        """Take a reading, and judge some of the cores by it."""
        meeting = np.zeros(3, np.int64)
        futures = [thread.submit(_read, meeting, len(self._cores)) for thread in self._threads]
        readings = dict(zip(self._cores, (future.result() for future in futures), strict=True))
        # Like cores have one standard, since one of them may have been shared all along.
        shared = {
            core
            for core, (ratio, _) in readings.items()
            if not _is_within(_SHARED, ratio, core if core is None else core_hardware(core))
        }
        if shared or len(readings) < 2 or None in readings:
            return shared.isdisjoint(cores)
        is_near = _is_within(_APART, max(lap for _, lap in readings.values()), frozenset(readings))
        return is_near or len(cores) < 2

    def __exit__(self, *exception: object) -> None:
        for thread in self._threads:
            thread.shutdown()


def _is_within(multiple: float, reading: float, subject: Hashable) -> bool:
    if reading == np.inf:
        return False
    lowest = _lowest[subject]
    insort(lowest, reading)
    del lowest[_LOWEST_KEPT:]
    return reading <= multiple * lowest[-1]


@compiled
def _read(meeting: Words, threads: int) -> tuple[float, float]:
    """The wide loop's time ÷ the narrow one's, and the time for a token to go round all the threads.

    They are infinite if the thread was interrupted. It keeps offering its core, to see whether anyone wants it.
    """
    place = atomic_add(meeting, _ARRIVED, 1)
    give_up = now_ns() + _LONGEST_MEETING_NS
    while atomic_load(meeting, _ARRIVED) < threads and now_ns() < give_up:
        yield_core()
    is_alone = now_ns() < give_up
    lap = _lap_ns(meeting, place, threads)

    ratios = np.empty(_BURSTS)  # One for each burst, since the clock rate may change between them.
    for burst in range(_BURSTS):
        offered = now_ns()
        yield_core()
        started = now_ns()
        atomic_add(meeting, _SINK, _wide_loop(started))
        between = now_ns()
        atomic_add(meeting, _SINK, _narrow_loop(between))
        ended = now_ns()
        ratios[burst] = (between - started) / max(ended - between, 1)
        is_alone = is_alone and ended - offered < _LONGEST_GAP_NS
    return float(np.sort(ratios)[_BURSTS * 2 // 3]) if is_alone else np.inf, lap


@inlined
def _lap_ns(meeting: Words, place: int, threads: int) -> float:
    passed, give_up = np.empty(_LAPS, np.int64), now_ns() + _LONGEST_GAP_NS
    for lap in range(_LAPS):
        while atomic_load(meeting, _TOKEN) != lap * threads + place:
            if now_ns() > give_up:
                return np.inf
        atomic_add(meeting, _TOKEN, 1)
        passed[lap] = now_ns()
    return float(np.sort(passed[1:] - passed[:-1])[_LAPS // 2])


@inlined
def _wide_loop(seed: int) -> int:
    a, b, c, d, e, f = seed, seed + 1, seed + 2, seed + 3, seed + 4, seed + 5
    for step in range(2 * _STEPS):
        a, b, c = (a ^ step) + seed, (b + step) ^ seed, (c - step) ^ seed
        d, e, f = (d ^ step) - seed, (e ^ seed) + step, (f + seed) ^ step
    return a + b + c + d + e + f


@inlined
def _narrow_loop(seed: int) -> int:
    value = seed
    for _ in range(_STEPS // 3):
        value = value * value + seed
    return value


class ThreadAccount(NamedTuple):
    """Seconds since a thread began. They stay zero on a system that keeps no such account."""

    running: float = 0.0
    kept_waiting: float = 0.0
    """Ready to run, while another thread had the core."""

    @classmethod
    def of(cls, native_id: int | None) -> "ThreadAccount":
        with suppress(OSError):
            running, kept_waiting, _ = (_PROC / f"self/task/{native_id}/schedstat").read_bytes().split()
            return cls(int(running) / 1e9, int(kept_waiting) / 1e9)
        return cls()


def stolen_s(cores: Collection[Core]) -> float:
    """For how long a hypervisor has run something else on these cores, since the machine started."""
    names = {f"cpu{core}".encode() for core in cores}
    with suppress(OSError):
        rows = (line.split() for line in (_PROC / "stat").read_bytes().splitlines() if line.startswith(b"cpu"))
        return sum(int(row[8]) for row in rows if row[0] in names) / os.sysconf("SC_CLK_TCK")
    return 0.0
