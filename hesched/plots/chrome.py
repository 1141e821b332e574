"""Plans and traces in Chrome's trace event format, which Perfetto and chrome://tracing open.

Each plan or trace is a process, and each of its devices and links a thread. Perfetto drops a slice that overlaps
another without nesting in it, even by a nanosecond, so a link that carries several copies at once gets several threads.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from hesched.files.reading import PathLike
from hesched.files.writing import write_json
from hesched.scheduling.model import Plan, TaskSlot, Timeline, Trace, TransferSlot
from hesched.support.display import tagged
from hesched.support.errors import require, require_type

_Event = dict[str, Any]
_Slot = TaskSlot | TransferSlot

_LATEST_SECONDS = 1e6
"""Beyond this, a time in microseconds no longer holds its nanoseconds exactly."""
_SHORTEST_SECONDS = 1e-3
"""Below this, whole nanoseconds are too coarse for a plan's tasks."""
_MOST_INSTANTS = 200
"""Perfetto nests the slices of no length that one thread has at one moment, and drops those that lie too deep."""


def to_chrome_trace(*timelines: Plan | Trace, path: PathLike | None = None) -> dict[str, Any]:
    """Plans and traces on one time axis, as a document for Perfetto. With ``path``, it is also saved as JSON.

    The format knows only real time, so a task graph's own unit is shown as a second (unless that is too long or
    too short to show), and the plan's name says so. Each slice's ``args`` has the times as the plan gives them.
    """
    require(timelines, "give at least one plan or trace")
    for timeline in timelines:
        require_type("each timeline", timeline, Plan, Trace)
        if isinstance(timeline, Plan):
            timeline.warn_if_edited()
    units_per_second = _units_per_second([timeline for timeline in timelines if not timeline.is_in_seconds])

    events: list[_Event] = []
    thread = len(timelines)  # Perfetto wants threads' numbers to differ from each other's and from processes'.
    for process, timeline in enumerate(timelines, 1):
        runs = timeline.duplicated
        units = 1.0 if timeline.is_in_seconds else units_per_second
        events += _naming("process", _title(timeline, units), process, process)
        for name, slots in _tracks(timeline):
            for lane, own in enumerate(_lanes(slots, units), 1):
                thread += 1
                events += _naming("thread", name if lane == 1 else f"{name} ({lane})", process, thread)
                events += (_slice(slot, start, finish, process, thread, runs) for start, finish, slot in own)

    document = {"traceEvents": events}
    if path is not None:
        write_json(path, document, is_compact=True)
    return document


def _units_per_second(timelines: Sequence[Timeline]) -> float:
    end, units = max((timeline.makespan for timeline in timelines), default=0.0), 1.0
    while end / units > _LATEST_SECONDS:
        units *= 1e3
    while 0 < end / units < _SHORTEST_SECONDS:
        units /= 1e3
    return units


def _title(timeline: Timeline, units_per_second: float) -> str:
    title = f"{timeline.scheduler}, {timeline.how_timed if isinstance(timeline, Plan) else 'measured'}"
    if origin := timeline.origin:
        title += f": {origin.graph} on {origin.platform}"
        return tagged(title, origin)
    return title if timeline.is_in_seconds else f"{title} (1 s stands for {units_per_second:g} in the file's unit)"


def _tracks(timeline: Timeline) -> Iterator[tuple[str, Sequence[_Slot]]]:
    """Every device, idle or not, and then each link in use."""
    devices: dict[str, list[_Slot]] = defaultdict(list, {device: [] for device in timeline.devices})
    for task in timeline.work:
        devices[task.device].append(task)
    links: dict[str, list[_Slot]] = defaultdict(list)
    for copy in timeline.transfers:
        links[copy.link].append(copy)
    yield from devices.items()
    yield from sorted(links.items())


def _lanes(slots: Sequence[_Slot], units_per_second: float) -> list[list[tuple[int, int, _Slot]]]:
    """Slots with their times in whole nanoseconds, dealt into as few lanes as keep them from overlapping."""
    lanes: list[list[tuple[int, int, _Slot]]] = [[]]
    free_at = [(0, 0)]
    for slot in sorted(slots, key=lambda slot: (slot.start, slot.finish)):
        start, finish = round(slot.start / units_per_second * 1e9), round(slot.finish / units_per_second * 1e9)
        if free_at[0][0] <= start:
            _, lane = heapq.heappop(free_at)
        else:
            lane = len(lanes)
            lanes.append([])
        lanes[lane].append((start, finish, slot))
        is_full = len(lanes[lane]) >= _MOST_INSTANTS and lanes[lane][-_MOST_INSTANTS][0] == finish
        heapq.heappush(free_at, (finish + 1 if is_full else finish, lane))
    return lanes


def _naming(kind: str, name: str, process: int, thread: int) -> list[_Event]:
    common = {"ph": "M", "pid": process, "tid": thread, "ts": 0}
    return [
        {"name": f"{kind}_name", **common, "args": {"name": name}},
        {"name": f"{kind}_sort_index", **common, "args": {"sort_index": thread}},
    ]


def _slice(slot: _Slot, start_ns: int, finish_ns: int, process: int, thread: int, runs: dict[str, int]) -> _Event:
    details = {name: value for name, value in slot._asdict().items() if value is not None}
    if isinstance(slot, TaskSlot) and slot.name in runs:
        details["runs"] = runs[slot.name]
    return {
        "name": details.pop("name"),
        "cat": "transfer" if isinstance(slot, TransferSlot) else "permute" if slot.is_permute else "task",
        "ph": "X",
        "pid": process,
        "tid": thread,
        "ts": _microseconds(start_ns),
        "dur": _microseconds(finish_ns - start_ns),
        "args": details,
    }


def _microseconds(nanoseconds: int) -> float:
    """Perfetto multiplies by 1,000 and cuts the fraction off, so 1.001 would start a slice within the one before it."""
    time = nanoseconds / 1e3
    return time if int(time * 1e3) == nanoseconds else math.nextafter(time, math.inf)
