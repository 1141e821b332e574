"""Predicted times against measured ones."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hesched.files.reading import PathLike
from hesched.plots.gantt import Compared
from hesched.plots.points import ChartPoints
from hesched.plots.style import (
    GRID,
    add_legend,
    add_title,
    chart,
    figure_of,
    scheduler_styles,
    series_styles,
    set_log_ticks,
)
from hesched.scheduling.model import PERMUTE, Plan, Trace
from hesched.support.display import INK, colours_for, shortened
from hesched.support.errors import InputError, PlanError, listing, require, require_type
from hesched.support.units import time_unit

_TITLE = "Predicted against measured"
_BAND = 0.1
_WIDEST_LINEAR_RANGE = 5
_TIMES = ["predicted_s", "measured_s"]


def plot_predictions(
    subject: Any, trace: Trace | None = None, *, ax: Axes | None = None, path: PathLike | None = None
) -> Figure:
    """Draw predicted against measured times. A point above the diagonal was predicted too slow.

    For an experiment's results or a ``Comparison``, a point is an executed plan. For a ``Validation``,
    or a ``Plan`` with its ``trace``, it is an op or a copy.
    """
    if isinstance(getattr(subject, "trace", None), Trace):
        subject, trace = subject.plan, trace or subject.trace
    points, title, noun = _steps(subject, trace) if isinstance(subject, Plan) else _plans(subject)
    return _scatter(points, title, noun, ("predicted", "measured"), True, ax, path)


def plot_estimates(plan: Plan, *, ax: Axes | None = None) -> Figure:
    """What a policy expected each task to take on the device that it chose, against the time that was true."""
    believed = plan.policy.problem
    expected = plan.policy.true_cost(believed)
    rows = [
        (x.device, expected[believed.graph.index(x.name), believed.devices.index(x.device)], x.finish - x.start, x.name)
        for x in plan.tasks
    ]
    points = pd.DataFrame(rows, columns=["series", *_TIMES, "name"])
    return _scatter(points, plan.scheduler, "tasks", ("estimated", "true"), plan.is_in_seconds, ax, None)


def _scatter(
    points: pd.DataFrame,
    title: str,
    noun: str,
    sides: tuple[str, str],
    is_in_seconds: bool,
    ax: Axes | None,
    path: PathLike | None,
) -> Figure:
    """A point stands for its row of ``points``, by position. The ``sides`` are the words for its two times."""
    # A step that takes no time, such as a Concat whose inputs are written in place, has no relative error.
    shown = points[(points[_TIMES] > 0).all(axis="columns")]
    require(len(points), "there are no measured times to draw: nothing was executed")
    require(len(shown), f"none of the {noun} has both its times above zero")
    unit, scale = time_unit(shown["measured_s"].median()) if is_in_seconds else ("the task graph's unit", 1.0)
    times = shown[_TIMES].to_numpy() * scale
    is_wide = times.max() > _WIDEST_LINEAR_RANGE * times.min()
    margin = 1.4 if is_wide else 1.15
    ends = np.array([times.min() / margin, times.max() * margin])

    if "style" not in shown:
        names = list(dict.fromkeys(shown["series"]))
        styles = series_styles(names, colours_for(names))
    else:
        styles = dict(shown.sort_values("series")[["series", "style"]].itertuples(index=False))

    with chart(ax, path, (6.4, 4.6)) as ax:
        entries: dict[str, Artist] = {}
        for name, style in styles.items():
            is_own = (shown["series"] == name).to_numpy()
            predicted, measured = times[is_own].T
            look: dict[str, Any] = style | {"linestyle": "none"}
            (entries[name],) = ax.plot(measured, predicted, ms=5, alpha=0.8, label=name, **look)
            spots = ChartPoints(ax, name)
            for x, y, (row, called) in zip(measured, predicted, shown["name"][is_own].items(), strict=True):
                spots.add(
                    x, y, f"{called}{': ' if called else ''}{sides[0]} {y:.4g}, {sides[1]} {x:.4g} ({unit})", [row]
                )
        (entries["exact"],) = ax.plot(ends, ends, color=INK, lw=0.8, zorder=1.5)
        band = ax.fill_between(ends, ends * (1 - _BAND), ends * (1 + _BAND), color=GRID, lw=0)
        entries[f"within {_BAND:.0%}"] = band
        if is_wide:
            ax.set(xscale="log", yscale="log")
            for axis in (ax.xaxis, ax.yaxis):
                set_log_ticks(axis, (1, 2, 5) if ends[1] / ends[0] < 300 else (1,))
        ax.set(xlim=ends, ylim=ends, xlabel=f"{sides[1]} ({unit})", ylabel=f"{sides[0]} ({unit})")
        error = np.median(np.abs(times[:, 0] / times[:, 1] - 1))
        summary = f"median error {error:.1%}\n{len(shown)} {noun}"
        if len(shown) < len(points):
            summary += f", and {len(points) - len(shown)} that take no time"
        ax.text(0.03, 0.97, summary, transform=ax.transAxes, va="top", size=8)
        add_title(ax, title)
        add_legend(ax, entries)
    return figure_of(ax)


def _plans(subject: object) -> tuple[pd.DataFrame, str, str]:
    """A point for each executed plan, the chart's title, and what the points are called."""
    title = _TITLE
    if isinstance(subject, Compared):
        title = subject.problem.origin.subject if subject.problem.origin else title
        subject = pd.DataFrame([row.to_dict() for row in subject.rows])
    if not isinstance(subject, pd.DataFrame):
        raise InputError(
            f"give results, a Comparison, a Validation, or a Plan and its Trace, not {type(subject).__name__}"
        )
    points = subject.reindex(columns=[*_TIMES, "scheduler", "emulated", "valid"]).reset_index(drop=True)
    points[_TIMES] = points[_TIMES].apply(pd.to_numeric, errors="coerce").astype(float)
    points["scheduler"] = ["plan" if pd.isna(name) else str(name) for name in points["scheduler"]]
    looks = scheduler_styles(points)
    points = points.dropna(subset=_TIMES)
    # In a frame that was read from a file, a column with gaps holds objects or numbers, and not booleans.
    emulated, invalid = points["emulated"].isin([True, "True"]), points["valid"].isin([False, "False"])
    if emulated.all():  # The title then says so, in place of every series. A problem's own title already does.
        emulated = ~emulated
        if title == _TITLE:
            title += " (emulated)"
    series, styles = [], []
    for scheduler, is_emulated, is_invalid in zip(points["scheduler"], emulated, invalid, strict=True):
        # A scheduler keeps its colour. Its emulated plans are hollow beside real ones, and its invalid ones crossed.
        name, style = shortened(scheduler, 36), dict(looks[scheduler])
        if is_emulated:
            name += " (emulated)"
            style["fillstyle"] = "none"
        if is_invalid:
            name += " (INVALID)"
            style["marker"] = "+" if is_emulated else "x"
        series.append(name)
        styles.append(style)
    return points.assign(series=series, style=np.array(styles), name=""), title, "plans"


def _steps(plan: Plan, trace: Trace | None) -> tuple[pd.DataFrame, str, str]:
    """The same, with a point for each op and copy of one plan."""
    require_type("with a plan, trace", trace, Trace)
    assert trace is not None
    plan.warn_if_edited()
    predicted, measured = _durations(plan), _durations(trace)
    planned, run = ({(task.name, task.device) for task in timeline.tasks} for timeline in (plan, trace))
    moved = {name for name, _ in planned ^ run}
    # A policy decides anew in each run, and the plan has no time for an op on another device.
    if strangers := sorted({name for name, _ in planned} ^ {name for name, _ in run} if plan.fetch else moved):
        raise PlanError(f"the trace is not of this plan: they differ in {listing(map(repr, strangers))}")
    rows = [
        (series, time, measured[step][1], step[0]) for step, (series, time) in predicted.items() if step in measured
    ]
    title = f"{plan.origin.subject}, by {plan.scheduler}" if plan.origin else plan.scheduler
    if moved:
        require(rows, "there is nothing to compare: the policy put every op on another device than in the plan")
        title += f"\nLeft out: {len(moved)} of the {len(planned)} ops, which ran on another device"
    return pd.DataFrame(rows, columns=["series", *_TIMES, "name"]), title, "ops and copies" if plan.transfers else "ops"


def _durations(timeline: Plan | Trace) -> dict[tuple[str, str], tuple[str, float]]:
    """The series and the duration of each op, Permute and copy, by its name and place."""
    tasks = {(op.name, op.device): (op.backend or op.device, op.finish - op.start) for op in timeline.tasks}
    tasks |= {(each.name, each.device): (PERMUTE, each.finish - each.start) for each in timeline.permutes}
    return tasks | {(copy.name, copy.link): ("transfer", copy.finish - copy.start) for copy in timeline.transfers}
