"""The plans and traces that a page holds as data, and that its script draws as a Gantt chart.

A row's bars are stored as columns, and each text once for the whole page, so a bar takes about 30 bytes. The page has
room for a fixed number of bars. A plan that does not fit is drawn without its transfers and critical path, or not at
all.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from hesched.plots.gantt import category_of, device_rows, link_rows
from hesched.plots.style import ink_on
from hesched.reports import wording
from hesched.scheduling.analysis.critical_path import AnySlot, critical_slots
from hesched.scheduling.model import Plan, Problem, TaskSlot, Timeline, Trace, TransferSlot
from hesched.support.display import INK, NEUTRAL, colours_for, tags
from hesched.support.units import format_bytes

Json = dict[str, Any]

_DUPLICATED = "duplicated"
_MOST_BARS = 150_000
_TRANSFER = "transfer"


def _judged(plan: Plan) -> list[str]:
    """A chart shows the makespan, and no other objective's figure."""
    missed = " It misses its deadline." if plan.misses_deadline else ""
    return [] if plan.objective == "makespan" else [f"This plan has {wording.figures(plan)}.{missed}"]


class Schedule(NamedTuple):
    label: str
    plan: Plan
    trace: Trace | None = None
    is_valid: bool = True

    @property
    def timelines(self) -> list[Plan | Trace]:
        return [self.plan, self.trace] if self.trace else [self.plan]

    @property
    def task_count(self) -> int:
        return sum(len(timeline.tasks) + len(timeline.permutes) for timeline in self.timelines)

    @property
    def transfer_count(self) -> int:
        return sum(len(timeline.transfers) for timeline in self.timelines)


class Schedules:
    """The problems that a reader can pick from, each with its schedulers' plans."""

    def __init__(self) -> None:
        self.room = _MOST_BARS
        self.problems: list[Json] = []
        self._texts: dict[str, int] = {}
        self._categories: Counter[str] = Counter()

    def add(self, title: str, problem: Problem, schedules: Sequence[Schedule]) -> None:
        """The first schedule is shown first, and has the first claim to room. Then tasks go before transfers."""
        entries = []
        for group in (schedules[:1], schedules[1:]):
            drawn = [self._take(schedule.task_count) for schedule in group]
            entries += [self._schedule(problem, *each) for each in zip(group, drawn, strict=True)]
        self.problems.append({"title": title, "schedules": entries})

    def address(self, title: str, label: str, beside: str | None = None) -> str | None:
        """A link within the page that shows this plan, with another beside it. None if the page lacks one of them."""
        for number, problem in enumerate(self.problems):
            drawn = {each["label"]: index for index, each in enumerate(problem["schedules"]) if each["panels"]}
            if problem["title"] == title and label in drawn and (beside is None or beside in drawn):
                other = "" if beside is None else f"&beside={drawn[beside]}"
                return f"#problem={number}&scheduler={drawn[label]}{other}"
        return None

    def to_dict(self) -> Json:
        categories = [name for name, _ in self._categories.most_common()]
        fills = dict.fromkeys(categories, NEUTRAL) | colours_for(categories) | {_TRANSFER: INK}
        colours = {self._text(name): {"fill": fill, "ink": ink_on(fill)} for name, fill in fills.items()}
        return {"problems": self.problems, "colours": colours, "texts": list(self._texts)}

    def _take(self, bars: int) -> bool:
        """Claim room for so many bars, and say whether there was enough."""
        if bars > self.room:
            return False
        self.room -= bars
        return True

    def _text(self, text: str) -> int:
        """The text's number in the page's list of texts."""
        return self._texts.setdefault(text, len(self._texts))

    def _schedule(self, problem: Problem, schedule: Schedule, is_drawn: bool) -> Json:
        plan = schedule.plan
        about = {
            "label": schedule.label,
            "isValid": schedule.is_valid,
            "isInSeconds": plan.is_in_seconds,
            "tags": tags(plan.origin),
        }
        if not is_drawn:
            note = f"This plan's {len(plan.tasks):,} tasks are more than the page has room for."
            return about | {"panels": [], "estimated": [], "note": note}
        is_whole = self._take(schedule.transfer_count)
        note = f"The page has no room for this plan's {len(plan.transfers):,} transfers and its critical path."
        return about | {
            "panels": [self._panel(problem, timeline, is_whole) for timeline in schedule.timelines],
            "estimated": [self._text(name) for name in plan.estimated + plan.estimated_permutes],
            "note": " ".join([*_judged(plan), *([] if is_whole else [note])]),
        }

    def _panel(self, problem: Problem, timeline: Plan | Trace, is_whole: bool) -> Json:
        path = set(critical_slots(timeline, problem) if is_whole else ())
        runs = timeline.duplicated
        rows = [self._device_row(device, tasks, path, runs) for device, tasks in device_rows(timeline).items()]
        if is_whole:
            rows += [self._link_row(link, copies, path, timeline) for link, copies in link_rows(timeline).items()]
        heading = "Measured" if isinstance(timeline, Trace) else "Predicted"
        return {"heading": heading, "makespan": timeline.makespan, "rows": rows}

    def _device_row(self, device: str, tasks: Sequence[TaskSlot], path: set[AnySlot], runs: dict[str, int]) -> Json:
        categories = [_DUPLICATED if task.name in runs else category_of(task) for task in tasks]
        self._categories.update(categories)
        details = []
        for task in tasks:
            place = f"{task.backend} on {device}" if task.backend else device
            place += f" · one of {runs[task.name]} runs" if task.name in runs else ""
            details.append(f"{task.type} · {place}" if task.type else place)
        return {"label": device, "isLink": False, **self._columns(tasks, categories, details, path)}

    def _link_row(self, link: str, copies: Sequence[TransferSlot], path: set[AnySlot], timeline: Timeline) -> Json:
        details = [f"transfer {copy.link}" for copy in copies]
        sizes = [self._text(format_bytes(copy.size) if timeline.origin else f"{copy.size:.6g}") for copy in copies]
        columns = self._columns(copies, [_TRANSFER] * len(copies), details, path)
        return {"label": link, "isLink": True, "size": sizes, **columns}

    def _columns(self, slots: Sequence[AnySlot], categories: list[str], details: list[str], path: set[AnySlot]) -> Json:
        return {
            "name": [self._text(slot.name) for slot in slots],
            "start": [float(f"{slot.start:.9g}") for slot in slots],
            "length": [float(f"{slot.finish - slot.start:.6g}") for slot in slots],
            "category": [self._text(category) for category in categories],
            "detail": [self._text(detail) for detail in details],
            "critical": [index for index, slot in enumerate(slots) if slot in path],
        }
