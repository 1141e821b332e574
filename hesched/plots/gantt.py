"""Gantt charts: plans and traces one above another, on one time axis."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import cycle, pairwise
from typing import Any, NamedTuple, Protocol, runtime_checkable

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from hesched.files.reading import PathLike
from hesched.plots.bar_labels import BarLabels
from hesched.plots.marks import draw_marks, end_of_chart, legend_of_marks, marks_of
from hesched.plots.style import GRID, add_legend, add_title, chart, figure_of, hatch_on, ink_on
from hesched.scheduling.analysis.causes import AnySlot
from hesched.scheduling.analysis.critical_path import critical_slots
from hesched.scheduling.model import PERMUTE, Plan, Problem, TaskSlot, Timeline, Trace, TransferSlot
from hesched.scheduling.model.plan import FRAME_MARK
from hesched.support.display import INK, NEUTRAL, PALETTE, colours_for, shortened
from hesched.support.errors import require, require_among, require_type
from hesched.support.units import time_unit

COLOURINGS = ("backend", "type", "frame", "model")

_WIDTH_INCHES, _ROW_INCHES, _MARGIN_INCHES = 11, 0.42, 1.15
_MOST_NAMED_ROWS, _TALLEST_INCHES = 200, 30
_BAR_HEIGHT, _HEADING_HEIGHT = 0.78, 0.75
_TIERS_A_ROW, _TALLEST_ROW, _MOST_LINK_ROWS = 4, 3, 6
_LABEL_POINTS = 7
_CHARACTER_POINTS = 0.66 * _LABEL_POINTS
_LEAST_EDGED_POINTS = 2.5
_TRANSFER_COLOUR = "#C4C4C4"
_TASK = "task"
_DUPLICATED: dict[str, Any] = {"fc": "none", "ec": INK, "lw": 0.9, "linestyle": (0, (2.5, 1.5))}


@runtime_checkable
class Compared(Protocol):
    """A ``Comparison``, which this layer cannot import."""

    @property
    def problem(self) -> Problem: ...
    @property
    def rows(self) -> Sequence[Any]: ...


class _SlotBox(NamedTuple):
    slot: AnySlot
    top: float
    bottom: float


def gantt(
    plan: Plan | Trace,
    trace: Trace | None = None,
    *,
    problem: Problem | None = None,
    critical: bool = True,
    color_by: str = "backend",
    ax: Axes | None = None,
    path: PathLike | None = None,
) -> Figure:
    """Draw a plan, a trace, or the plan above its trace. The options are those of ``gantts``."""
    timelines = [plan] if trace is None else [plan, trace]
    return gantts(timelines, problem=problem, critical=critical, color_by=color_by, ax=ax, path=path)


def gantts(
    plans: Iterable[Plan | Trace] | Mapping[str, Plan | Trace] | Compared,
    *,
    problem: Problem | None = None,
    critical: bool = True,
    color_by: str = "backend",
    ax: Axes | None = None,
    path: PathLike | None = None,
) -> Figure:
    """Draw plans and traces on one time axis, each with a row for each device and each link in use.

    ``plans`` is a list, a dict by heading, or a ``Comparison``. With ``critical``, each critical path is
    underlined; without ``problem`` it is inferred from the times. ``color_by`` is ``"backend"``, ``"type"``,
    ``"frame"`` or ``"model"``. The releases and deadlines of ``problem``, or of a stream's frames, are marked.
    With ``path``, the chart is saved as PNG, SVG or PDF.
    """
    require_among("colouring", color_by, COLOURINGS)
    if isinstance(plans, Compared):
        problem = problem or plans.problem
        plans = [timeline for row in plans.rows for timeline in (row.plan, row.trace) if timeline]
    timelines = _checked(plans)
    for timeline in timelines:
        if isinstance(timeline, Plan):
            timeline.warn_if_edited()
    title, headings = _captions(timelines, list(plans) if isinstance(plans, Mapping) else None)
    chains = [critical_slots(timeline, problem) if critical and not timeline.frames else () for timeline in timelines]
    panels: list[dict[str, Sequence[AnySlot]]] = [{**device_rows(each), **link_rows(each)} for each in timelines]
    marks = [marks_of(timeline, problem) for timeline in timelines]
    for rows, own in zip(panels, marks, strict=True):
        rows |= {mark.row: () for mark in own if mark.row not in rows}
    heights = [{name: _row_height(slots) for name, slots in rows.items()} for rows in panels]
    height = sum(sum(own.values()) + _HEADING_HEIGHT for own in heights)
    end = end_of_chart(max(timeline.makespan for timeline in timelines) or 1.0, marks)
    unit, scale = time_unit(end) if any(timeline.is_in_seconds for timeline in timelines) else ("", 1.0)
    fills, labels = _Fills(timelines, color_by), BarLabels(problem)

    with chart(ax, path, (_WIDTH_INCHES, min(_MARGIN_INCHES + _ROW_INCHES * height, _TALLEST_INCHES))) as ax:
        ax.set(xlim=(0, end * scale * 1.01), ylim=(height, 0), xlabel=f"time ({unit})" if unit else "time")
        top, ticks = 0.0, {}
        parts = zip(timelines, headings, panels, heights, chains, marks, strict=True)
        for timeline, heading, rows, tall, chain, own in parts:
            top += _HEADING_HEIGHT
            ax.text(0.004, top - 0.06, heading, transform=ax.get_yaxis_transform(), va="bottom", weight="bold", size=9)
            ax.vlines(timeline.makespan * scale, top, top + sum(tall.values()), INK, "dashed", linewidth=0.8)
            placed: dict[AnySlot, _SlotBox] = {}
            for name, slots in rows.items():
                ticks[top + tall[name] / 2] = shortened(name, 30)
                bars = _bars(slots, top, tall[name])
                _draw_row(ax, bars, scale, fills, labels)
                draw_marks(ax, [mark for mark in own if mark.row == name and mark.time <= end], top, scale)
                placed |= {bar.slot: bar for bar in bars}
                top += tall[name]
            _outline_duplicated(ax, placed.values(), timeline.duplicated, scale)
            _draw_chain(ax, [placed[slot] for slot in chain], scale)

        every = len(ticks) // _MOST_NAMED_ROWS + 1
        ax.set_yticks(list(ticks)[::every], list(ticks.values())[::every])
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        ax.grid(axis="x", color=GRID, linewidth=0.6)
        add_title(ax, title)
        legend = fills.legend() | legend_of_marks(marks)
        if any(timeline.duplicated for timeline in timelines):
            legend["duplicated"] = Patch(**_DUPLICATED)
        if any(chains):
            legend["critical path" if problem else "critical path\n(inferred)"] = Line2D([], [], color=INK, lw=2)
        add_legend(ax, legend)
    return figure_of(ax)


def device_rows(timeline: Timeline) -> dict[str, list[TaskSlot]]:
    """A row for each device, idle or not, with its tasks and Permutes in the order that they start."""
    rows: dict[str, list[TaskSlot]] = defaultdict(list, {device: [] for device in timeline.devices})
    for task in timeline.work:
        rows[task.device].append(task)
    return rows


def category_of(slot: TaskSlot, color_by: str = "backend") -> str:
    if color_by == "frame":
        _, mark, number = slot.name.rpartition(FRAME_MARK)
        return f"frame {number}" if mark and number.isdecimal() else _TASK
    if color_by == "model":
        label, separator, _ = slot.name.partition("/")
        return label if separator and label else _TASK
    return PERMUTE if slot.is_permute else getattr(slot, color_by) or _TASK


def link_rows(timeline: Timeline) -> dict[str, list[TransferSlot]]:
    """A row for each link in use or, since many devices have a link for every pair, for each destination."""
    is_few = len({copy.link for copy in timeline.transfers}) <= _MOST_LINK_ROWS
    place = {device: index for index, device in enumerate(timeline.devices)}
    rows: dict[str, list[TransferSlot]] = defaultdict(list)
    for copy in sorted(timeline.transfers, key=lambda copy: (place.get(copy.target, -1), copy.target, copy.source)):
        rows[copy.link if is_few else f"→ {copy.target}"].append(copy)
    return {name: sorted(copies, key=lambda copy: copy.start) for name, copies in rows.items()}


def tiers_of(slots: Sequence[AnySlot]) -> list[int]:
    """Copies that are under way together are stacked in tiers, so that none hides another."""
    tiers, free, taken = [0] * len(slots), list[int](), list[tuple[float, int]]()
    copies = [(slot.start, slot.finish, index) for index, slot in enumerate(slots) if isinstance(slot, TransferSlot)]
    for start, finish, index in sorted(copies):
        while taken and taken[0][0] <= start:
            heapq.heappush(free, heapq.heappop(taken)[1])
        tiers[index] = heapq.heappop(free) if free else len(taken)
        heapq.heappush(taken, (finish, tiers[index]))
    return tiers


def colours_of(weights: Mapping[str, float], color_by: str) -> dict[str, str]:
    """By category. There are few colours, so they go to the weightiest."""
    if color_by == "frame":  # Frames that are far enough apart to share a colour are never in flight together.
        return dict(zip(sorted(weights, key=lambda category: (len(category), category)), cycle(PALETTE), strict=False))
    return colours_for(sorted(weights, key=lambda category: -weights[category]))


def _checked(plans: Iterable[Plan | Trace] | Mapping[str, Plan | Trace]) -> list[Plan | Trace]:
    require(isinstance(plans, Iterable), f"plans must be a list, a dict or a Comparison, not {type(plans).__name__}")
    timelines = list(plans.values() if isinstance(plans, Mapping) else plans)
    require(timelines, "there is no plan to draw")
    for timeline in timelines:
        require_type("a plan", timeline, Plan, Trace)
    require(
        len({timeline.is_in_seconds for timeline in timelines if isinstance(timeline, Plan)}) < 2,
        "these plans cannot share a time axis: some are in seconds, and some in their problem file's own unit",
    )
    return timelines


def _captions(timelines: Sequence[Plan | Trace], names: Sequence[object] | None) -> tuple[str, list[str]]:
    """What all have in common goes into the title, and the rest into each one's heading."""
    subjects = [timeline.origin.subject if timeline.origin else "" for timeline in timelines]
    schedulers = [timeline.scheduler for timeline in timelines]
    title = []
    if len(set(subjects)) == 1:
        title.append(subjects[0])
        subjects = [""] * len(timelines)
    if len(set(schedulers)) == 1:
        title.append(shortened(schedulers[0], 60))
        schedulers = [""] * len(timelines)
    headings = []
    for timeline, name, subject in zip(timelines, names or schedulers, subjects, strict=True):
        kind = "measured in a traced run" if isinstance(timeline, Trace) else timeline.how_timed
        about = ", ".join(filter(None, [shortened(str(name), 60), subject]))
        label = f"{about}, {kind}" if about else kind.capitalize()
        headings.append(f"{label}: {timeline.format_time(timeline.makespan)}")
    assumed = dict.fromkeys(shortened(x.simulated, 300) for x in timelines if isinstance(x, Plan) and x.simulated)
    return "\n".join(filter(None, [", scheduled by ".join(filter(None, title)), *assumed])), headings


def _row_height(slots: Sequence[AnySlot]) -> float:
    return min(max((max(tiers_of(slots), default=0) + 1) / _TIERS_A_ROW, 1), _TALLEST_ROW)


def _bars(slots: Sequence[AnySlot], row_top: float, row_height: float) -> list[_SlotBox]:
    tiers, margin = tiers_of(slots), 1 - _BAR_HEIGHT
    top, height = row_top + margin / 2, (row_height - margin) / (max(tiers, default=0) + 1)
    return [_SlotBox(x, top + tier * height, top + (tier + 1) * height) for x, tier in zip(slots, tiers, strict=True)]


class _Fills:
    """Each bar's colour. There are few, so they go to the backends or types that take the most time."""

    def __init__(self, timelines: Sequence[Plan | Trace], color_by: str) -> None:
        self._color_by, self._has_transfers = color_by, any(timeline.transfers for timeline in timelines)
        self._busy: dict[str, float] = defaultdict(float)
        for task in (task for timeline in timelines for task in timeline.work):
            self._busy[category_of(task, color_by)] += task.finish - task.start
        self._colours = colours_of(self._busy, color_by)

    def of(self, slot: AnySlot) -> str:
        if isinstance(slot, TransferSlot):
            return _TRANSFER_COLOUR
        return self._colours.get(category_of(slot, self._color_by), NEUTRAL)

    def legend(self) -> dict[str, Artist]:
        colours = dict(list(self._colours.items())[: len(PALETTE)])
        if len(self._colours) < len(self._busy):
            colours["other"] = NEUTRAL
        if self._has_transfers:
            colours["transfer"] = _TRANSFER_COLOUR
        return {name: Patch(fc=colour, ec="white", hatch=hatch_on(colour)) for name, colour in colours.items()}


def _draw_row(ax: Axes, bars: Sequence[_SlotBox], scale: float, fills: _Fills, labels: BarLabels) -> None:
    box, points_per_pixel = ax.get_window_extent(), 72 / ax.figure.dpi
    points_per_time = box.width * points_per_pixel / ax.get_xlim()[1]
    points_per_row = box.height * points_per_pixel / ax.get_ylim()[0]
    outlines = defaultdict(list)
    for slot, top, bottom in bars:
        left, right, fill = slot.start * scale, slot.finish * scale, fills.of(slot)
        width, height = (right - left) * points_per_time, (bottom - top) * points_per_row
        is_wide = min(width, height) > _LEAST_EDGED_POINTS
        outlines[fill, is_wide].append([(left, top), (right, top), (right, bottom), (left, bottom)])
        label = next((text for text in labels.of(slot) if (len(text) + 1) * _CHARACTER_POINTS < width), None)
        if label and height > _LABEL_POINTS:
            backing = {"fc": fill, "ec": "none", "pad": 0.8} if hatch_on(fill) else None
            style: dict[str, Any] = {"ha": "center", "va": "center", "size": _LABEL_POINTS, "color": ink_on(fill)}
            ax.text((left + right) / 2, (top + bottom) / 2, label, clip_on=True, bbox=backing, **style)
    # A white edge tells neighbours apart, but would wipe a thin bar out; that gets an edge of its own colour.
    for (fill, is_wide), corners in outlines.items():
        edge, thickness, hatch = ("white", 0.6, hatch_on(fill)) if is_wide else (fill, 0.25, "")
        ax.add_collection(PolyCollection(corners, fc=fill, ec=edge, lw=thickness, hatch=hatch), autolim=False)


def _outline_duplicated(ax: Axes, bars: Iterable[_SlotBox], names: Container[str], scale: float) -> None:
    spans = [
        (x.start * scale, x.finish * scale, *ends) for x, *ends in bars if isinstance(x, TaskSlot) and x.name in names
    ]
    if corners := [[(left, top), (right, top), (right, bottom), (left, bottom)] for left, right, top, bottom in spans]:
        ax.add_collection(PolyCollection(corners, label="duplicated", **_DUPLICATED), autolim=False)


def _draw_chain(ax: Axes, chain: Sequence[_SlotBox], scale: float) -> None:
    """A thick line under each bar, and a thin one from each to the next."""
    under = [[(bar.slot.start * scale, bar.bottom), (bar.slot.finish * scale, bar.bottom)] for bar in chain]
    between = [[before[1], after[0]] for before, after in pairwise(under)]
    ax.add_collection(LineCollection(under, colors=INK, linewidths=2, label="critical path"), autolim=False)
    ax.add_collection(LineCollection(between, colors=INK, linewidths=0.5, zorder=0.9), autolim=False)
