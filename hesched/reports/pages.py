"""Report pages, each one file that holds its own style, script and charts.

``render`` fills any template of ``templates/``. The page of a comparison is made here too. That of an experiment needs
its statistics, and so is made in ``experiment/analysis``.

Either page holds its plans and traces as data, which its script draws as a Gantt chart. A row's bars are stored as
columns, and each text once for the whole page, so a bar takes about 30 bytes. The page has room for a fixed number of
bars. A plan that does not fit is drawn without its transfers and critical path, or not at all.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from hesched.pipeline.comparison import Comparison
from hesched.plots.gantt import category_of, device_rows, link_rows
from hesched.plots.memory import plot_memory
from hesched.plots.style import image_address, ink_on, new_figure
from hesched.reports import wording
from hesched.scheduling.analysis.critical_path import AnySlot, critical_slots
from hesched.scheduling.model import Plan, Problem, TaskSlot, Timeline, Trace, TransferSlot
from hesched.support.display import INK, NEUTRAL, colours_for, tags
from hesched.support.errors import InputError
from hesched.support.units import format_bytes
from hesched.version import __version__

Json = dict[str, Any]

_TEMPLATES = Path(__file__).with_name("templates")
_DUPLICATED = "duplicated"
_SCRIPTS = ("drawing.js", "hovering.js", "gantt.js")
_MOST_BARS, _MOST_MEMORY_CHARTS = 150_000, 8
_TASK, _TRANSFER = "task", "transfer"


def render(template: str, **content: object) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    style = (_TEMPLATES / "report.css").read_text("utf-8")
    script = "\n".join((_TEMPLATES / name).read_text("utf-8") for name in _SCRIPTS)
    # The browser then runs nothing but this very script, and fetches nothing, whatever a name may hold.
    policy = (
        f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; script-src '{_digest(script)}'; "
        "base-uri 'none'; form-action 'none'"
    )
    page = environment.get_template(template).render(
        content, style=Markup(style), script=Markup(script), policy=Markup(policy), version=__version__
    )
    return page.encode(errors="backslashreplace").decode()  # A file's name may hold bytes that are not UTF-8.


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def comparison_page(comparison: Comparison, workload: str = "Task graph", assumed: str | None = None) -> str:
    """A task graph's plans say neither what it is called nor what machine was assumed for it, so the caller may."""
    rows, plan = comparison.rows, comparison.rows[0].plan
    origin = plan.origin
    title = f"{origin.graph} on {origin.platform}" if origin else workload
    has_baseline = any(row.is_single_device for row in rows)
    best = (comparison.winner or comparison.baseline) if has_baseline else None

    schedules = Schedules()
    best_first = sorted(rows, key=lambda row: (row is not best, not row.valid, row.score))
    shown = [Schedule(row.plan.scheduler, row.plan, row.trace, row.valid) for row in best_first]
    schedules.add(title, comparison.problem, shown)
    return render(
        "comparison.html",
        title=title,
        tags=tags(origin),
        memory=_memory_charts(comparison.problem, [row.plan for row in best_first]),
        assumed=assumed,
        plan=plan,
        rows=rows,
        best=best,
        cells=wording.table(rows, comparison if has_baseline else None),
        verdict=wording.verdict(comparison) if has_baseline else None,
        disputes=wording.run_remarks(rows, lambda ran: [ran.opinion.note] if ran.differs_at else []),
        opinions=wording.run_remarks(rows, lambda ran: [] if ran.differs_at else [ran.opinion.note]),
        remarks=[
            *wording.source(plan),
            wording.bound(plan, [row.plan for row in rows]),
            *dict.fromkeys(remark for row in rows for remark in wording.remarks(row.plan, [x.plan for x in rows])),
        ],
        schedules=schedules.to_dict(),
    )


def _memory_charts(problem: Problem, plans: Sequence[Plan]) -> list[tuple[str, str]]:
    """Each plan's scheduler and image. Where nothing limits memory, only the first plan gets one."""
    if not (problem.constraints.capacity or problem.pools.resident.any() or problem.pools.counts_items):
        return []
    charts = []
    for plan in plans[: _MOST_MEMORY_CHARTS if problem.constraints.capacity else 1]:
        figure = new_figure((9.0, 2.8))
        with suppress(InputError):  # Every tensor is empty.
            plot_memory(problem, plan, ax=figure.subplots())
            charts.append((plan.scheduler, image_address(figure)))
    return charts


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
