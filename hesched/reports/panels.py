"""A plan or a trace as the data of one panel of the report's Gantt chart.

Bars are stored as columns. Each text is stored once for the whole page, and so is each *kind* of bar: all that the
bars of one op type in one place have in common. A bar then takes about 85 bytes, with what it waited for.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hesched.plots.bar_labels import BarLabels
from hesched.plots.gantt import COLOURINGS, category_of, colours_of, device_rows, link_rows, tiers_of
from hesched.plots.marks import end_of_chart, marks_of
from hesched.plots.style import ink_on
from hesched.reports.waiting import wait_in_words
from hesched.scheduling.analysis.causes import AnySlot
from hesched.scheduling.analysis.critical_path import Causes, causes_of
from hesched.scheduling.differences import Timings, site_of
from hesched.scheduling.model import NONE, Plan, Problem, TaskSlot, Trace, TransferSlot
from hesched.support.display import NEUTRAL
from hesched.support.units import format_bytes

Json = dict[str, Any]

_DUPLICATED = "duplicated"


class _Kind(NamedTuple):
    role: str
    """``task``, ``permute`` or ``copy``."""
    detail: str
    site: str
    """Its device and backend, or its link."""
    labels: tuple[str | None, ...] = (None,)
    """``None`` stands for the bar's own name."""
    categories: tuple[str, ...] = ()
    """By colouring."""


class SharedEntries:
    """What the panels of a page share. They refer to each entry by its number."""

    def __init__(self) -> None:
        self._texts: dict[str, int] = {}
        self._kinds: dict[_Kind, int] = {}
        self._uses: Counter[_Kind] = Counter()

    def text(self, text: str) -> int:
        return self._texts.setdefault(text, len(self._texts))

    def kind(self, kind: _Kind) -> int:
        self._uses[kind] += 1
        return self._kinds.setdefault(kind, len(self._kinds))

    def to_dict(self) -> Json:
        uses: dict[str, Counter[str]] = {colouring: Counter() for colouring in COLOURINGS}
        for kind, count in self._uses.items():
            for colouring, category in zip(COLOURINGS, kind.categories, strict=False):
                uses[colouring][category] += count
        fills = {name: dict.fromkeys(own, NEUTRAL) | colours_of(own, name) for name, own in uses.items()}

        def described(kind: _Kind) -> Json:
            categories = zip(COLOURINGS, kind.categories, strict=False)
            looks = {name: _look(category, fills[name][category]) for name, category in categories}
            return {"role": kind.role, "detail": kind.detail, "site": kind.site, "labels": kind.labels, "looks": looks}

        return {"kinds": list(map(described, self._kinds)), "texts": list(self._texts)}


def _look(category: str, fill: str) -> Json:
    return {"category": category, "fill": fill, "ink": ink_on(fill)}


class PanelMaker:
    """For the plans of one problem, which may be unknown."""

    def __init__(self, problem: Problem | None, shared: SharedEntries) -> None:
        self._problem, self._shared = problem, shared
        self._labels, self._timings = BarLabels(problem), Timings()

    def panel(self, timeline: Plan | Trace, plan: Plan, is_whole: bool) -> Json:
        """Unless it is whole, it has neither transfers nor waits."""
        causes = causes_of(timeline, self._problem) if is_whole else None
        slots: Sequence[AnySlot] = causes.slots if causes else timeline.work
        marks = marks_of(timeline, self._problem)
        end = end_of_chart(timeline.makespan, [marks])
        rows = _rows(timeline if is_whole else replace(timeline, transfers=()), slots)
        marked = dict.fromkeys(mark.row for mark in marks if mark.row not in timeline.devices)
        return {
            "heading": "measured" if isinstance(timeline, Trace) else timeline.how_timed,
            "makespan": timeline.makespan,
            "end": end,
            "rows": rows + [{"label": label, "role": "marks", "bars": [], "tiers": []} for label in marked],
            "marks": [mark._asdict() for mark in marks if mark.time <= end],
            "columns": self._columns(slots, timeline, plan) | (self._waits(causes, timeline) if causes else {}),
            "critical": causes.path if causes and not timeline.frames else [],
        }

    def _columns(self, slots: Sequence[AnySlot], timeline: Plan | Trace, plan: Plan) -> Json:
        text, runs = self._shared.text, timeline.duplicated
        delays = self._subgraph_delays(plan) if timeline is plan else {}
        predicted = self._timings.as_predicted(plan, timeline) if isinstance(timeline, Trace) else None

        def timing(slot: TaskSlot) -> int:
            return self._timings.of(slot) if predicted is None else predicted.get(slot, NONE)

        def size(copy: TransferSlot) -> int:
            return text(format_bytes(copy.size) if timeline.origin else f"{copy.size:.6g}")

        return {
            "name": [text(slot.name) for slot in slots],
            "kind": [self._shared.kind(self._kind(slot, timeline, runs, delays)) for slot in slots],
            "start": _rounded((slot.start for slot in slots), 9),
            "length": _rounded((slot.finish - slot.start for slot in slots), 9),
            "timing": [timing(slot) if isinstance(slot, TaskSlot) else 0 for slot in slots],
            "size": [size(slot) if isinstance(slot, TransferSlot) else 0 for slot in slots],
        }

    def _waits(self, found: Causes, timeline: Plan | Trace) -> Json:
        slots, causes, runs = found.slots, found.causes, timeline.duplicated
        words = [wait_in_words(slots[step], cause, slots, timeline, runs) for step, cause in enumerate(causes)]

        def told(time: str) -> list[float]:
            return _rounded((getattr(x, time) if time in own else 0 for x, own in zip(causes, words, strict=True)), 6)

        # Counted back from the bar's own number, those of others are short. Zero stands for none.
        return {
            "words": list(map(self._shared.text, words)),
            "on": [0 if cause.on == NONE else step - cause.on for step, cause in enumerate(causes)],
            "inputs": [[step - each for each in cause.inputs] for step, cause in enumerate(causes)],
            **{time: told(time) for time in ("duration", "handoff", "unexplained")},
        }

    def _subgraph_delays(self, plan: Plan) -> dict[tuple[str, str], str]:
        """In words, by the name and device of each run that pays one."""
        if not self._problem:
            return {}
        problem, opening = self._problem, set(plan.subgraphs)
        delays = {problem.devices[device]: x for device, x in problem.machine.subgraph_delay.items() if x}
        openers = (slot for slot in plan.work if slot.name in opening and slot.device in delays)
        return {
            slot[:2]: f"opens a subgraph, for a delay of {plan.format_time(delays[slot.device])}" for slot in openers
        }

    def _kind(
        self, slot: AnySlot, timeline: Plan | Trace, runs: Mapping[str, int], delays: Mapping[tuple[str, str], str]
    ) -> _Kind:
        if isinstance(slot, TransferSlot):
            return _Kind("copy", f"transfer {slot.link}", slot.link)
        details = [
            slot.type,
            f"{slot.backend} on {slot.device}" if slot.backend else slot.device,
            f"one of {runs[slot.name]} runs" if slot.name in runs else None,
            delays.get(slot[:2]),
        ]
        categories = {name: category_of(slot, name) for name in COLOURINGS[: None if timeline.frames else 2]}
        if slot.name in runs:
            categories["backend"] = _DUPLICATED
        return _Kind(
            "permute" if slot.is_permute else "task",
            " · ".join(filter(None, details)),
            site_of(slot),
            tuple(None if label == slot.name else label for label in self._labels.of(slot)),
            tuple(categories.values()),
        )


def _rows(timeline: Plan | Trace, slots: Sequence[AnySlot]) -> list[Json]:
    """Each lists the numbers of its bars, in order of start."""
    numbers = defaultdict(list)  # Two edges between the same tasks can make equal copies.
    for number, slot in enumerate(slots):
        numbers[slot].append(number)

    def row(label: str, role: str, own: Sequence[AnySlot]) -> Json:
        bars = [numbers[slot].pop() for slot in own]
        return {"label": label, "role": role, "bars": bars, "tiers": tiers_of(own) if role == "link" else []}

    devices = [row(label, "device", own) for label, own in device_rows(timeline).items()]
    return devices + [row(label, "link", own) for label, own in link_rows(timeline).items()]


def _rounded(times: Iterable[float], digits: int) -> list[float]:
    return [float(f"{time:.{digits}g}") or 0 for time in times]
