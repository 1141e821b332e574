"""An experiment's charts: the ranking, performance profiles, and a metric against a swept parameter.

With a ``width``, which is ``"column"``, ``"page"`` or inches, each is laid out to go into a paper unscaled.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter, ScalarFormatter
from matplotlib.transforms import ScaledTranslation

from hesched.experiment.analysis import statistics
from hesched.experiment.analysis.statistics import (
    BY_OBJECTIVE,
    HIGHER_IS_BETTER,
    OWN_FIGURE,
    RATIOS,
    Floats,
    Scores,
    grouped_scores,
    metric_of,
)
from hesched.experiment.analysis.tables import heading_of
from hesched.experiment.results import tags_of
from hesched.files.reading import PathLike
from hesched.plots.points import ChartPoints
from hesched.plots.style import (
    GRID,
    add_legend,
    add_title,
    chart,
    figure_of,
    height_for_legend,
    printed_size,
    scheduler_styles,
    set_log_ticks,
)
from hesched.scheduling.labels import Label
from hesched.support.display import INK, shortened
from hesched.support.errors import require, require_among, require_type, unknown

_PROBLEM_SIZED = ("makespan", "predicted_s", "measured_s", "period", "throughput", "energy", OWN_FIGURE)
"""In a plain mean of these, the largest problems would drown the others. A tardiness is too often zero for ratios."""
_LINE: dict[str, Any] = {"linewidth": 1.3, "markersize": 4.5}
_INTERVAL: dict[str, Any] = {"elinewidth": 0.9, "capsize": 2}
_UNJOINED: dict[str, Any] = {"linestyle": "none"}
_MARKERS_A_CURVE, _PLACES_FOR_MARKERS, _NUDGE_POINTS = 6, 100, 16
_WIDTH_INCHES, _HEIGHT_INCHES = 7.0, 4.0
_MOST_TICKS, _MOST_NAMES, _MOST_LETTERS_ACROSS = 12, 40, 50


def plot_ratios(
    results: pd.DataFrame,
    metric: str = BY_OBJECTIVE,
    *,
    ratio: str = "to_best",
    ax: Axes | None = None,
    path: PathLike | None = None,
    width: str | float | None = None,
) -> Figure:
    """The ranking by the column ``metric``: each mean ``ratio``, ``"to_best"`` or ``"to_bound"``, and its interval."""
    require_among("ratio", str(ratio), RATIOS)
    metric = metric_of(results, metric)
    table = statistics.ratios(results, metric)
    means = table[[ratio, f"{ratio}_low", f"{ratio}_high"]].to_numpy(dtype=float).T
    _require_values(means[0], metric, ratio)
    rows = np.arange(len(table))
    with chart(ax, path, (6.4, 1.2 + 0.27 * len(table)), printed_size(width, 0.9 + 0.16 * len(table))) as ax:
        ax.axvline(1, color=INK, linewidth=0.6, linestyle="dashed")
        ax.errorbar(_finite(means[0]), rows, xerr=_reach(means), fmt="o", color=INK, **_LINE, **_INTERVAL)
        for row in rows[np.isinf(means[0])]:
            ax.text(1, row, "∞ →", transform=ax.get_yaxis_transform(), ha="right", va="center")
        ax.set_yticks(rows, [shortened(n, 40) for n in map(_with_failures, table["scheduler"], table["failed"])])
        ax.set(ylim=(len(table) - 0.5, -0.5), xlabel=f"{_quantity(metric, ratio)} (geometric mean, 95% interval)")
        _fit_scale(ax, "x", [1, *means.ravel()], most_linear=4)
        ax.tick_params(axis="y", length=0)
        _decorate(ax, results, _counted(table["problems"].iloc[0], table["left_out"].iloc[0]))
    return figure_of(ax)


def plot_profile(
    results: pd.DataFrame,
    metric: str = BY_OBJECTIVE,
    *,
    ax: Axes | None = None,
    path: PathLike | None = None,
    width: str | float | None = None,
) -> Figure:
    """Dolan and Moré's performance profile: the share of problems on which a scheduler is within a factor of the best.

    A curve starts at the share that its scheduler wins or ties, and ends at the share that it solves.
    """
    metric = metric_of(results, metric)
    groups = [scores.ranked() for _, scores in grouped_scores(results, metric)]
    require(groups and len(groups[0].comparable().values), f"no problem has a {metric} to compare for every scheduler")
    (scores,) = groups
    compared = scores.comparable()
    factors = np.exp(compared.to_best())
    worst = float(factors[np.isfinite(factors)].max())
    end = worst**1.04 if worst > 1 else 1.1
    styles, entries = scheduler_styles(results), {}
    with chart(
        ax, path, (_WIDTH_INCHES, height_for_legend(len(scores.schedulers), _HEIGHT_INCHES)), printed_size(width)
    ) as ax:
        for n, (name, failed) in enumerate(zip(scores.schedulers, scores.failures, strict=True)):
            steps, shares, marked = _curve(np.sort(factors[:, n]), end, phase=(n + 0.5) / len(scores.schedulers))
            look = styles[name] | _LINE
            (line,) = ax.plot(steps, shares, drawstyle="steps-post", markevery=marked, label=name, **look)
            entries[_with_failures(name, failed)] = line
            _note_steps(ChartPoints(ax, name), factors[:, n], compared.ids, steps[marked])
        _fit_scale(ax, "x", [1, end], most_linear=2)
        ax.set(xlim=(1, end), ylim=(-0.01, 1.02))
        ax.set(xlabel=_quantity(metric, "to_best"), ylabel="problems within that factor")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        _decorate(ax, results, _counted(len(factors), len(scores.values) - len(factors)))
        add_legend(ax, entries)
    return figure_of(ax)


def plot_sweep(
    results: pd.DataFrame,
    parameter: str,
    metric: str = BY_OBJECTIVE,
    *,
    ratio: str | None = "auto",
    ax: Axes | None = None,
    path: PathLike | None = None,
    width: str | float | None = None,
) -> Figure:
    """Each scheduler's mean ``metric`` at each value of the column ``parameter``, with 95% intervals over problems.

    A ``ratio`` of ``"to_best"`` or ``"to_bound"`` is the geometric mean that ``ratios`` gives, and ``None`` is the
    arithmetic mean of the column. ``"auto"`` is ``"to_best"`` for the makespan, period, throughput and energy,
    and otherwise ``None``. A mean that a failure makes infinite is marked above the chart.
    """
    metric = metric_of(results, metric)
    require_type("parameter", parameter, str)
    if ratio not in (None, "auto", *RATIOS):
        raise unknown("ratio", str(ratio), ["auto", *RATIOS])
    if ratio == "auto":
        ratio = "to_best" if metric in _PROBLEM_SIZED else None
    found = grouped_scores(results, metric, [parameter], for_ratios=bool(ratio))
    groups = [(value, scores) for (value,), scores in found if not pd.isna(value)]
    require(groups, f"no case has both a {parameter} and a {metric}")
    values = [value for value, _ in groups]
    names = _series_names(results, parameter)
    series, failures = _series([scores for _, scores in groups], metric, ratio, names)
    everything = np.array(list(series.values()))
    _require_values(everything[:, 0], metric, ratio)

    is_numeric = _are_numbers(values)
    # A line of several variants looks like the first of them.
    styles = {names[label]: style for label, style in reversed(scheduler_styles(results).items()) if label in names}
    entries: dict[str, Artist] = {}
    with chart(ax, path, (_WIDTH_INCHES, height_for_legend(len(series), _HEIGHT_INCHES)), printed_size(width)) as ax:
        for n, (name, means) in enumerate(series.items()):
            # From the middle of the value's place, as a share of the room that it has.
            aside = (n - (len(series) - 1) / 2) / max(len(series), 5)
            x = np.array(values, float) if is_numeric else np.arange(len(values)) + 0.8 * aside
            points = styles[name] | _LINE | _UNJOINED
            look = styles[name] | _LINE if is_numeric else points
            drawn = ax.errorbar(x, _finite(means[0]), _reach(means), label=name, **look, **_INTERVAL)
            lost = x[np.isinf(means[0])]
            above = ax.plot(lost, np.ones(len(lost)), transform=ax.get_xaxis_transform(), clip_on=False, **points)
            above[0].set_in_layout(False)
            spots = [ChartPoints(ax, name), ChartPoints(ax, name, ax.get_xaxis_transform())]
            for place, mean, (value, scores) in zip(x, means[0], groups, strict=True):
                said = f"{parameter} = {_as_written(value)}: a mean of {mean:.4g}".replace("of inf", "of ∞")
                spots[int(np.isinf(mean))].add(place, 1 if np.isinf(mean) else mean, said, _cells(scores, names, name))
            if is_numeric:
                _nudge(ax, [*drawn.get_children(), *above, *spots], _NUDGE_POINTS * aside * (0.5 if width else 1))
            entries[_with_failures(name, failures[name])] = drawn.lines[0]
        if is_numeric:
            _mark_numbers(ax, values)
        else:
            _mark_names(ax, values)
        _fit_scale(ax, "y", everything.ravel(), most_linear=4 if ratio else 30)
        if np.isinf(everything).any():
            _mark_infinity(ax)
        ax.set(xlabel=parameter, ylabel=_quantity(metric, ratio))
        charted = results.dropna(subset=[parameter] if metric == OWN_FIGURE else [parameter, metric])
        intervals = " with 95% intervals" if np.isfinite(everything[:, 1]).any() else ""  # One problem has none.
        _decorate(ax, charted, f"{'Geometric means' if ratio else 'Means'}{intervals}")
        add_legend(ax, entries)
    return figure_of(ax)


def _series(
    groups: Sequence[Scores], metric: str, ratio: str | None, names: dict[str, str]
) -> tuple[dict[str, Floats], dict[str, int]]:
    """For each line, the rows of ``mean_with_interval`` with a column for each group; and its failures."""
    series: dict[str, Floats] = defaultdict(lambda: np.full((3, len(groups)), np.nan))
    failed: dict[str, set[tuple[str, int]]] = defaultdict(set)  # A case may be in several groups, and counts once.
    for n, scores in enumerate(groups):
        comparable = scores.comparable()
        if ratio:
            logs = comparable.to_best() if ratio == "to_best" else comparable.to_bound()
            means = statistics.ratio_with_interval(logs)
        elif metric in HIGHER_IS_BETTER:  # A failure is infinitely slow, which is a speed-up of 0.
            means = statistics.mean_with_interval(np.nan_to_num(comparable.values, posinf=0))
        else:
            means = statistics.mean_with_interval(comparable.values)
        for label, mean, values in zip(scores.schedulers, means.T, scores.values.T, strict=True):
            series[names[label]][:, n] = mean
            failed[names[label]].update((label, problem) for problem in scores.problems[np.isinf(values)])
    return dict(sorted(series.items())), {name: len(cases) for name, cases in failed.items()}


def _series_names(results: pd.DataFrame, parameter: str) -> dict[str, str]:
    """By label, the line that it is drawn in. Variants that differ only in the swept option make one line."""
    value_counts = results[parameter].groupby(results["scheduler"].map(str)).nunique()
    option = parameter.rpartition(".")[2]
    lines = {label: str(Label.parse(label).without(option)) for label in value_counts.index[value_counts == 1]}
    swept_lines = set(lines.values())
    for label in value_counts.index[value_counts != 1]:
        is_default = value_counts[label] == 0 and label in swept_lines
        lines[label] = f"{label} (default)" if is_default else label
    return lines


def _curve(factors: Floats, end: float, phase: float) -> tuple[Floats, Floats, list[int]]:
    """The steps for sorted ratios, and those to mark: evenly along the curve, and staggered by ``phase``."""
    steps = np.unique([*np.geomspace(1, end, _PLACES_FOR_MARKERS), *factors[np.isfinite(factors)]])
    shares = np.searchsorted(factors, steps, side="right") / len(factors)
    travelled = np.log(steps) / np.log(end) + shares - shares[0]
    marked = np.searchsorted(travelled, (np.arange(_MARKERS_A_CURVE) + phase) / _MARKERS_A_CURVE * travelled[-1])
    return steps, shares, marked.tolist()


def _note_steps(spots: ChartPoints, factors: Floats, problems: Iterable[str], markers: Floats) -> None:
    """A step of a profile stands for the problems that have its factor, and a marker for the step before it."""
    cells = defaultdict(list)
    for factor, problem in zip(factors.tolist(), problems, strict=True):
        cells[factor].append((problem, spots.series))
    steps = sorted(filter(math.isfinite, cells))
    shares = np.cumsum([len(cells[step]) for step in steps]) / len(factors)
    places = np.unique([*steps, *markers])
    for place, step in zip(places.tolist(), np.searchsorted(steps, places, side="right") - 1, strict=True):
        if step >= 0:
            spots.add(place, shares[step], f"{steps[step]:.3f} × the best", cells[steps[step]])


def _cells(scores: Scores, names: dict[str, str], line: str) -> list[tuple[str, str]]:
    """The problem and the scheduler of all that went into a line's mean in one group, the worst first."""
    compared = scores.comparable()
    own = [(n, label) for n, label in enumerate(scores.schedulers) if names[label] == line]
    return [(problem, label) for n, label in own[-1:] for problem in compared.ids[compared.worst_first(n)]]


def _nudge(ax: Axes, artists: Iterable[Artist], points: float) -> None:
    """Sideways, so that intervals at the same value do not hide each other."""
    shift = ScaledTranslation(points / 72, 0, ax.figure.dpi_scale_trans)
    for artist in artists:
        artist.set_transform(artist.get_transform() + shift)


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _reach(means: Floats) -> Floats:
    """How far each interval reaches below and above its mean."""
    return np.abs(means[1:] - _finite(means[0]))


def _quantity(metric: str, ratio: str | None) -> str:
    name = heading_of(metric)
    if not ratio:
        return name
    if name != metric:
        name = name.removesuffix(" (s)")  # A ratio has no unit.
    return f"{RATIOS[ratio]} ÷ {name}" if metric in HIGHER_IS_BETTER else f"{name} ÷ {RATIOS[ratio]}"


def _require_values(means: Floats, metric: str, ratio: str | None) -> None:
    wanted = f"{metric} and a lower bound on it" if ratio == "to_bound" else metric
    require(not np.isnan(means).all(), f"no problem has a {wanted} to compare for every scheduler")


def _with_failures(name: str, failed: int) -> str:
    return f"{name} ({failed:,} failed)" if failed else name


def _counted(problems: int, left_out: int) -> str:
    counted = "1 problem" if problems == 1 else f"{problems:,} problems"
    return f"{counted}, and {left_out:,} left out" if left_out else counted


def _decorate(ax: Axes, results: pd.DataFrame, title: str) -> None:
    add_title(ax, "".join([title, *(f" ({tag.replace('partly', 'some')})" for tag in tags_of(results))]))
    ax.grid(color=GRID, linewidth=0.6)


def _are_numbers(values: Iterable[Any]) -> bool:
    """Whether they all have a place on a number line."""
    return all(isinstance(v, int | float) and not isinstance(v, bool) and math.isfinite(v) for v in values)


def _fit_scale(ax: Axes, side: Literal["x", "y"], values: Iterable[float], most_linear: float) -> None:
    """Logarithmic if the values are positive and the greatest is over ``most_linear`` times the least."""
    axis, set_scale = (ax.xaxis, ax.set_xscale) if side == "x" else (ax.yaxis, ax.set_yscale)
    finite = [value for value in values if math.isfinite(value)]
    span = max(finite) / min(finite) if finite and min(finite) > 0 else 0
    if span > most_linear:
        set_scale("log")
        if span < 300:  # Powers of ten alone would leave too few ticks.
            set_log_ticks(axis, (1, 1.2, 1.5, 2, 3, 4, 5, 7) if span < 10 else (1, 2, 5))
    elif isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
        formatter.set_useOffset(False)


def _mark_numbers(ax: Axes, values: Sequence[float]) -> None:
    """An x axis for ascending values, with a tick at each if there is room."""
    gaps = np.diff(values)
    if len(values) > 2 and gaps.max() > 3 * gaps.min():
        _fit_scale(ax, "x", values, most_linear=7)
    places = ax.xaxis.get_transform().transform(np.array(values, float))
    if len(values) == 1 or np.diff(places).min() >= np.ptp(places) / _MOST_TICKS:
        ax.set_xticks(values, [_as_written(value) for value in values])
        ax.xaxis.set_minor_locator(NullLocator())


def _mark_names(ax: Axes, values: Sequence[Any]) -> None:
    """An x axis with a band for each value, around 0, 1, 2 and so on."""
    every = math.ceil(len(values) / _MOST_NAMES)
    names = [shortened(_as_written(value), 28) for value in values[::every]]
    is_crowded = len(names) * max(map(len, names)) > _MOST_LETTERS_ACROSS
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor", "size": 8} if is_crowded else {}
    ax.set_xticks(range(0, len(values), every), names, **slant)
    ax.set_xlim(-0.5, len(values) - 0.5)
    ax.tick_params(axis="x", length=0, grid_alpha=0)
    if every == 1:
        for shaded in range(1, len(values), 2):
            ax.axvspan(shaded - 0.5, shaded + 0.5, color=GRID, alpha=0.4, linewidth=0, zorder=0)


def _mark_infinity(ax: Axes) -> None:
    """Let the top of the y axis stand for infinity, clear of the data and of the other ticks."""
    ax.margins(y=0.15)
    scale = ax.yaxis.get_transform()
    bottom, top = scale.transform(np.array(ax.get_ylim()))
    ticks = ax.get_yticks()
    heights = (scale.transform(ticks) - bottom) / (top - bottom)
    ax.set_yticks(ticks[(heights >= 0) & (heights < 0.93)])
    ax.text(-0.015, 1, "∞", transform=ax.transAxes, ha="right", va="center")


def _as_written(value: Any) -> str:
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:g}") if isinstance(value, float) else str(value)
