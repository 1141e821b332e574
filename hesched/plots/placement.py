"""The task graph, coloured by where each task runs.

The layout follows Sugiyama, Tagawa and Toda. Nodes go into layers, so that every edge points down. An edge that skips
layers gets a bend in each, which takes up room like a narrow node and so keeps the edge clear of the real ones. Sweeps
down and up then move everything towards its neighbours, which undoes most crossings. Last, a deep graph is cut into
columns, like a newspaper's text.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.optimize import isotonic_regression

from hesched.files.reading import PathLike
from hesched.plots.style import add_legend, add_title, chart, figure_of, series_styles
from hesched.scheduling.model import Floats, Indices, Plan, Problem, Trace
from hesched.scheduling.model.duplicates import duplicates_on, with_duplicates
from hesched.support.display import INK, NEUTRAL, colours_for, shortened
from hesched.support.errors import require, require_among, require_type

COLOURINGS = ("device", "backend")
MOST_TASKS, MOST_EDGES = 5000, 50_000

_MOST_NAMED_TASKS, _MOST_LEGEND_ENTRIES = 40, 24
_LONGEST_NAME, _LONGEST_TYPE = 16, 11
_MOST_LAYERS_UNCUT = 20
_LARGEST_INCHES = (14, 10)
_LEAST_LABEL_POINTS = 4.5
_BEND_WIDTH = 0.2
_MOST_BENDS = 5000
_SWEEPS = 3


class Positions(NamedTuple):
    x: Floats
    layer: Indices
    """For the nodes, and after them the bends. Nodes of a layer are at least 1 apart."""
    routes: list[list[int]]
    """For each edge: its source, its bends and its target."""


def plot_placement(
    problem: Problem,
    plan: Plan | Trace,
    *,
    color_by: str = "device",
    ax: Axes | None = None,
    path: PathLike | None = None,
) -> Figure:
    """Draw the tasks from the top down, each with the colour and shape of its ``"device"`` or ``"backend"``.

    Edges between memories are dashed. Tasks are labelled where there is room: by name or, in a network, by type.
    Each run of a duplicated task is drawn by itself.
    """
    require_type("problem", problem, Problem)
    require_type("plan", plan, Plan, Trace)
    require_among("colouring", color_by, COLOURINGS)
    edges = _edges(problem)
    require(
        {x.name for x in plan.tasks} == set(problem.tasks) and {x.device for x in plan.tasks} <= set(problem.devices),
        f"the {plan.kind} is not of this problem: their tasks or devices differ",
    )
    if plan.duplicated:
        problem = with_duplicates(problem, duplicates_on(problem, plan))
        edges = _edges(problem)
    slots = {problem.tasks[problem.graph.run_index(*x[:2])]: x for x in plan.tasks}
    memory_of = dict(zip(problem.devices, problem.machine.memory, strict=True))
    memory = [memory_of[slots[name].device] for name in problem.tasks]
    places = [getattr(slots[name], color_by) or slots[name].device for name in problem.tasks]
    known = problem.backends if color_by == "backend" and problem.backends else problem.devices
    labels = _labels(problem)

    layout = layered(problem.order.tolist(), edges)
    letters = max(map(len, labels))
    cell = (0.3 + 0.075 * letters, 0.6) if len(labels) <= _MOST_NAMED_TASKS else (0.2 + 0.05 * letters, 0.24)
    points = _folded(layout, cell)
    low, high = points.min(axis=0) - (0.4, 0.6), points.max(axis=0) + np.array([0.9, 0.6])
    width, height = (high - low) * cell
    # In a wide and shallow graph the edges would lie almost flat, and could not be followed.
    height = max(height, min(width / 2, high[1] - low[1]))
    size = np.clip((width + 1.9, height + 0.5), (5.5, 2), _LARGEST_INCHES)

    with chart(ax, path, (size[0], size[1])) as ax:
        ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
        cell_points = np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi / (high - low)
        diameter = float(np.clip(min(cell_points * (0.6, 0.55)), 1.5, 12))
        entries = _draw_tasks(ax, points[: len(places)], places, diameter, known)
        for name, is_crossing in (("within a memory", False), ("transfer", True)):
            routes = [route for route in layout.routes if (memory[route[0]] != memory[route[-1]]) == is_crossing]
            if routes:
                colour, dashes = (INK, (0, (3, 2))) if is_crossing else (NEUTRAL, "solid")
                lines = LineCollection(_segments(routes, layout, points), colors=colour, linestyles=dashes, label=name)
                lines.set(linewidth=min(0.9, diameter / 12), zorder=1)
                entries[name] = ax.add_collection(lines, autolim=False)
        letter_points = min(9, 0.75 * cell_points[1], (cell_points[0] - diameter - 2) / (0.6 * letters or 1))
        if letter_points >= _LEAST_LABEL_POINTS:
            gap, backing = (diameter / 2 + 2) / cell_points[0], {"fc": "white", "ec": "none", "alpha": 0.75, "pad": 0.3}
            for label, (x, y) in zip(labels, points, strict=False):
                ax.text(x + gap, y, label, size=letter_points, va="center", bbox=backing)
        placed = f"{plan.origin.subject}, placed" if plan.origin else "Placed"
        add_title(ax, f"{placed} by {plan.scheduler}")
        add_legend(ax, entries)
    return figure_of(ax)


def _edges(problem: Problem) -> list[tuple[int, int]]:
    tasks, reads = len(problem.tasks), len(problem.graph.items.read_item)
    require(tasks, "there are no tasks to draw")
    require(
        tasks <= MOST_TASKS and reads <= MOST_EDGES,
        f"a graph of {tasks:,} tasks and {reads:,} edges is too large to draw (the limits are {MOST_TASKS:,} and "
        f"{MOST_EDGES:,}); a Gantt chart shows where they run",
    )
    _, source, target = problem.graph.items.dependencies()
    return list(dict.fromkeys(zip(source.tolist(), target.tolist(), strict=True)))


def _labels(problem: Problem) -> list[str]:
    if len(problem.tasks) <= _MOST_NAMED_TASKS:
        return [shortened(name, _LONGEST_NAME) for name in problem.tasks]
    types = problem.op_types or problem.tasks
    return [shortened(op_type or name, _LONGEST_TYPE) for op_type, name in zip(types, problem.tasks, strict=True)]


def _folded(layout: Positions, cell: tuple[float, float]) -> Floats:
    """Each node's and bend's point, in as many columns as make the drawing about as wide as it is tall."""
    depth, width = int(layout.layer.max()) + 1, float(np.ptp(layout.x)) + 1.2
    columns = max(1, round(math.sqrt(depth * cell[1] / (width * cell[0])))) if depth > _MOST_LAYERS_UNCUT else 1
    column, row = np.divmod(layout.layer, math.ceil(depth / columns))
    return np.column_stack([layout.x + column * width, row])


def _segments(routes: list[list[int]], layout: Positions, points: Floats) -> list[Floats]:
    """An edge that goes on in a later column leaves by the foot of its own, and enters by the head of the other."""
    segments, foot = [], points[:, 1].max() + 0.5
    for upper, lower in (pair for route in routes for pair in pairwise(route)):
        step = np.array([layout.x[lower] - layout.x[upper], layout.layer[lower] - layout.layer[upper]])
        if points[lower, 1] - points[upper, 1] == step[1]:
            segments.append(points[[upper, lower]])
        else:
            slope = step / step[1]
            segments.append(np.array([points[upper], points[upper] + slope * (foot - points[upper, 1])]))
            segments.append(np.array([points[lower] - slope * (points[lower, 1] + 0.5), points[lower]]))
    return segments


def _draw_tasks(
    ax: Axes, points: Floats, places: list[str], diameter: float, known: tuple[str, ...]
) -> dict[str, Artist]:
    """Looks are dealt to all that are ``known``, used or not, so that they are the same in every plan."""
    counts, entries = Counter(places), dict[str, Artist]()
    for name, style in series_styles(list(dict.fromkeys([*known, *counts])), colours_for(known)).items():
        if name in counts:
            x, y = points[[place == name for place in places]].T
            look: dict[str, Any] = style | {"linestyle": "none", "mec": "white"}
            ax.plot(x, y, ms=diameter, mew=diameter / 20, label=name, **look)
            if len(counts) <= _MOST_LEGEND_ENTRIES:
                entries[f"{shortened(name, 24)} ({counts[name]})"] = Line2D([], [], ms=8, **look)
    return entries


def layered(order: Sequence[int], edges: Sequence[tuple[int, int]]) -> Positions:
    """Lay a DAG out in layers. ``order`` has every node, each after those that lead to it."""
    layer = _layers(order, edges)
    can_bend = sum(layer[target] - layer[source] - 1 for source, target in edges) <= _MOST_BENDS
    routes = []
    for source, target in edges:
        skipped = range(layer[source] + 1, layer[target]) if can_bend else ()
        routes.append([source, *range(len(layer), len(layer) + len(skipped)), target])
        layer += skipped

    above: list[list[int]] = [[] for _ in layer]
    below: list[list[int]] = [[] for _ in layer]
    for upper, lower in (pair for route in routes for pair in pairwise(route)):
        above[lower].append(upper)
        below[upper].append(lower)
    rows: list[list[int]] = [[] for _ in range(max(layer) + 1)]
    for node, depth in enumerate(layer):
        rows[depth].append(node)

    x, width = np.zeros(len(layer)), np.where(np.arange(len(layer)) < len(order), 1, _BEND_WIDTH)
    down, up = (rows, above), (rows[::-1], below)
    for sweep, neighbours in [down, up] * _SWEEPS + [down]:
        for row in sweep:
            wanted = np.array([x[neighbours[node] or [node]].mean() for node in row])
            by_wish = np.argsort(wanted, kind="stable")
            row[:] = [row[place] for place in by_wish]
            # The positions nearest to those wanted that leave room for each.
            packed = np.cumsum(width[row]) - width[row] / 2
            spread = isotonic_regression(wanted[by_wish] - packed).x + packed
            x[row] = spread - (spread[0] + spread[-1]) / 2
    return Positions(x, np.array(layer), routes)


def _layers(order: Sequence[int], edges: Sequence[tuple[int, int]]) -> list[int]:
    """Each node's layer: as high as its predecessors allow or, if it has none, just above its first successor."""
    successors: list[list[int]] = [[] for _ in order]
    for source, target in edges:
        successors[source].append(target)
    layer = [0] * len(order)
    for node in order:
        for successor in successors[node]:
            layer[successor] = max(layer[successor], layer[node] + 1)
    for node, after in enumerate(successors):
        if layer[node] == 0 and after:
            layer[node] = min(layer[successor] for successor in after) - 1
    return layer
