"""The plans and traces that a page holds as data, and that its script draws as a Gantt chart.

The page has room for a fixed number of bars. A plan that does not fit is drawn without its transfers, its waits and its
critical path, or not at all.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hesched.plots.gantt import COLOURINGS
from hesched.reports import wording
from hesched.reports.panels import Json, PanelMaker, SharedEntries
from hesched.scheduling.differences import STRAY
from hesched.scheduling.model import Plan, Problem, Trace
from hesched.support.display import tags

_MOST_BARS = 200_000


def _colourings(plan: Plan) -> list[str]:
    """Those that tell its bars apart. The first is shown first."""
    backend, op_type, frame, model = COLOURINGS
    is_offered = {
        model: len({each.model for each in plan.frames}) > 1,
        frame: bool(plan.frames),
        backend: True,
        op_type: any(slot.type for slot in plan.tasks),
    }
    return [colouring for colouring, is_so in is_offered.items() if is_so]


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
        self._shared = SharedEntries()

    def add(self, title: str, problem: Problem | None, schedules: Sequence[Schedule]) -> None:
        """The first schedule is shown first, and has the first claim to room. Then tasks go before transfers.

        A stream's frames go with the problem of one frame. Without a problem, what a task waited for is a guess.
        """
        entries, maker = [], PanelMaker(problem, self._shared)
        for group in (schedules[:1], schedules[1:]):
            drawn = [self._take(schedule.task_count) for schedule in group]
            entries += [self._schedule(maker, *each) for each in zip(group, drawn, strict=True)]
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
        return {"problems": self.problems, "stray": STRAY, **self._shared.to_dict()}

    def _take(self, bars: int) -> bool:
        """Claim room for so many bars, and say whether there was enough."""
        if bars > self.room:
            return False
        self.room -= bars
        return True

    def _schedule(self, maker: PanelMaker, schedule: Schedule, is_drawn: bool) -> Json:
        plan = schedule.plan
        about = {
            "label": schedule.label,
            "isValid": schedule.is_valid,
            "isInSeconds": plan.is_in_seconds,
            "tags": tags(plan.origin),
            "colourings": _colourings(plan),
        }
        if not is_drawn:
            note = f"This plan's {len(plan.tasks):,} tasks are more than the page has room for."
            return about | {"panels": [], "estimated": [], "note": note}
        is_whole = self._take(schedule.transfer_count)
        note = (
            f"The page has no room for this plan's {len(plan.transfers):,} transfers, its waits and its critical path."
        )
        return about | {
            "panels": [maker.panel(timeline, plan, is_whole) for timeline in schedule.timelines],
            "estimated": [self._shared.text(name) for name in plan.estimated + plan.estimated_permutes],
            "note": " ".join([*_judged(plan), *([] if is_whole else [note])]),
        }
