"""Releases and deadlines on a Gantt chart. A task's stand on its device's row, and a stream's on a row of its own."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hesched.scheduling.model import Plan, Problem, Trace
from hesched.support.display import INK

_RED = "#C0271A"
_RELEASE, _DEADLINE, _MISSED, _DROPPED = "release", "deadline", "missed deadline", "dropped frame"
_STYLES: dict[str, tuple[float, dict[str, Any]]] = {
    _RELEASE: (0.68, {"marker": "^", "mfc": INK, "mec": "white"}),
    _DEADLINE: (0.32, {"marker": "v", "mfc": "white", "mec": INK}),
    _MISSED: (0.32, {"marker": "v", "mfc": _RED, "mec": "white"}),
    _DROPPED: (0.68, {"marker": "X", "mfc": _RED, "mec": "white"}),
}
"""How far down its row each kind stands, and its look."""
_COMMON: dict[str, Any] = {"linestyle": "none", "markersize": 8, "markeredgewidth": 0.7}
_FURTHEST = 1.5
"""A deadline that is further off than this multiple of the makespan would squeeze the bars, and is left out."""


class Mark(NamedTuple):
    row: str
    time: float
    kind: str


def marks_of(timeline: Plan | Trace, problem: Problem | None) -> list[Mark]:
    marks = []
    for frame in timeline.frames:
        row = "frames" if frame.model is None else f"{frame.model} frames"
        marks.append(Mark(row, frame.release, _DROPPED if frame.finish is None else _RELEASE))
        if frame.deadline is not None:
            marks.append(_deadline(row, frame.deadline, math.inf if frame.finish is None else frame.finish))
    if problem and not timeline.frames:
        # Of a duplicated task's runs, the first to finish is the one that a deadline is for.
        slots = {slot.name: slot for slot in sorted(timeline.tasks, key=lambda slot: -slot.finish)}
        constraints = problem.constraints
        for task, time in constraints.release.items():
            if slot := slots.get(problem.tasks[task]):
                marks.append(Mark(slot.device, time, _RELEASE))
        for task, time in constraints.deadline.items():
            if slot := slots.get(problem.tasks[task]):
                marks.append(_deadline(slot.device, time, slot.finish))
    if isinstance(timeline, Plan) and timeline.deadline is not None:
        marks.append(_deadline("whole plan", timeline.deadline, timeline.makespan))
    return marks


def _deadline(row: str, time: float, finish: float) -> Mark:
    return Mark(row, time, _MISSED if finish > time * (1 + 1e-9) else _DEADLINE)


def end_of_chart(makespan: float, marks: Sequence[Sequence[Mark]]) -> float:
    return max([makespan, *(mark.time for own in marks for mark in own if mark.time <= _FURTHEST * makespan)])


def draw_marks(ax: Axes, marks: Sequence[Mark], top: float, scale: float) -> None:
    for kind, (depth, style) in _STYLES.items():
        if times := [mark.time * scale for mark in marks if mark.kind == kind]:
            line = Line2D(times, [top + depth] * len(times), label=kind, clip_on=False, zorder=4, **_COMMON, **style)
            ax.add_line(line)


def legend_of_marks(marks: Sequence[Sequence[Mark]]) -> dict[str, Artist]:
    kinds = {mark.kind for own in marks for mark in own}
    return {kind: Line2D([], [], **_COMMON, **style) for kind, (_, style) in _STYLES.items() if kind in kinds}
