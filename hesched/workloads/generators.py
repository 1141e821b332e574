"""Seeded problems of well-known shapes. docs/task-graphs.md lists their parameters.

A generator checks that its graph will fit, lays out the edges as two arrays, and leaves the rest to ``_costed``.
That draws costs and sizes as the HEFT paper does (Topcuoglu, Hariri and Wu, 2002), whose parameters ``layered``
has too. The graphs of numerical algorithms fix their tasks' relative work.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from hesched.files.running import file_and_name
from hesched.scheduling.model import Costs, Floats, Indices, Items, Links, Machine, Problem, TaskGraph
from hesched.support import limits
from hesched.support.errors import located, require, require_among, require_type
from hesched.workloads.users_generators import UsersGenerator

MEAN_COST = 100.0
_TILE_KERNELS = ("potrf", "trsm", "syrk", "gemm")
_TILE_FLOPS = np.array([1 / 3, 1, 1, 2])  # In cubes of a tile's side.


def layered(
    tasks: int,
    devices: int = 4,
    *,
    shape: float = 1.0,
    out_degree: int = 3,
    ccr: float = 1.0,
    heterogeneity: float = 1.0,
    seed: int = 0,
    height: str = "fixed",
    density: float | None = None,
    jump: int = 1,
) -> Problem:
    """``sqrt(tasks) / shape`` layers of random widths, in which each task feeds ``out_degree`` of the next layer.

    A task that nothing feeds gets one more edge, so that only the first layer holds sources. With a ``height`` that is
    ``"drawn"``, as in the HEFT paper, that number of layers is the mean. With a ``density``, the edges are those of
    Suter and Hunold's daggen. An edge goes down by up to ``jump`` layers.
    """
    tasks = require_count("tasks", tasks)
    _require_room(tasks, 0, devices)
    require_count("out_degree", out_degree)
    require_number("shape", shape)
    require(shape > 0, "shape must be above 0")
    require(height in ("fixed", "drawn"), f"height must be 'fixed' or 'drawn', not {height!r}")
    jump = min(require_count("jump", jump), tasks)
    random, mean_height = _seeded(seed), math.sqrt(tasks) / shape
    if height == "drawn":
        layers = max(1, math.ceil(min(tasks, 2 * mean_height * (1 - random.random()))))
    else:
        layers = max(1, round(min(tasks, mean_height)))
    shares = 1 - random.random(layers)
    widths = 1 + random.multinomial(tasks - layers, shares / shares.sum())
    if density is None:
        source, target = _edges(widths, min(out_degree, tasks), random)
        if jump > 1:
            source, target = _lengthened(source, target, widths, jump, random)
    else:
        require_number("density", density, 1)
        source, target = _daggen_edges(widths, density, jump, random)
    return _costed(_numbered(tasks), source, target, devices, ccr, heterogeneity, random)


def _edges(widths: Indices, out_degree: int, random: np.random.Generator) -> tuple[Indices, Indices]:
    limits.EDGES.check(int(widths[:-1] @ np.minimum(widths[1:], out_degree)))
    starts = np.cumsum(widths) - widths
    layer = np.repeat(np.arange(len(widths)), widths)
    next_width = np.append(widths[1:], 0)[layer]
    degree = np.minimum(next_width, out_degree)
    source = np.repeat(np.arange(len(layer)), degree)

    # A task cuts the next layer into a slice for each of its edges, so that no two of them meet. It starts
    # cutting at a random place, so that neighbours can share a parent.
    nth = np.arange(len(source)) - (np.cumsum(degree) - degree)[source]
    width, slices = next_width[source], degree[source]
    place = random.integers(nth * width // slices, (nth + 1) * width // slices)
    turn = random.integers(np.maximum(next_width, 1))
    target = starts[layer[source] + 1] + (place + turn[source]) % width

    orphans = np.flatnonzero((np.bincount(target, minlength=len(layer)) == 0) & (layer > 0))
    above = layer[orphans] - 1
    parents = starts[above] + random.integers(widths[above])
    return np.concatenate([source, parents]), np.concatenate([target, orphans])


def _lengthened(
    source: Indices, target: Indices, widths: Indices, jump: int, random: np.random.Generator
) -> tuple[Indices, Indices]:
    """Each edge draws how many layers it spans, and if that is over one, a new source. Edges that meet become one."""
    starts, layer = np.cumsum(widths) - widths, np.repeat(np.arange(len(widths)), widths)
    above = np.maximum(layer[target] - random.integers(1, jump + 1, len(target)), 0)
    source = np.where(above == layer[source], source, starts[above] + random.integers(widths[above]))
    return np.divmod(np.unique(source * len(layer) + target), len(layer))


def _daggen_edges(widths: Indices, density: float, jump: int, random: np.random.Generator) -> tuple[Indices, Indices]:
    """A task has one parent, and more up to ``density`` of the width of the layer above. Each draws its own layer."""
    starts, layer = np.cumsum(widths) - widths, np.repeat(np.arange(len(widths)), widths)
    children = np.flatnonzero(layer)
    counts = 1 + (density * widths[layer[children] - 1] * random.random(len(children))).astype(np.int64)
    limits.EDGES.check(int(counts.sum()))
    target = np.repeat(children, counts)
    above = np.maximum(layer[target] - random.integers(1, jump + 1, len(target)), 0)

    # A task's parents in one layer are distinct, so there can be no more of them than that layer has.
    pairs, wanted = np.unique(target * len(widths) + above, return_counts=True)
    target, above = np.divmod(pairs, len(widths))
    wanted = np.minimum(wanted, widths[above])
    places = [random.choice(width, count, replace=False) for width, count in zip(widths[above], wanted, strict=True)]
    return np.repeat(starts[above], wanted) + np.concatenate([wanted[:0], *places]), np.repeat(target, wanted)


def fork_join(
    width: int, devices: int = 4, *, stages: int = 1, ccr: float = 1.0, heterogeneity: float = 1.0, seed: int = 0
) -> Problem:
    """One task forks into ``width``, which join in one. Each join is the next stage's fork."""
    width, stages = require_count("width", width), require_count("stages", stages)
    _require_room(stages * (width + 1) + 1, 2 * stages * width, devices)
    forks = np.repeat(np.arange(stages) * (width + 1), width)
    branches = forks + 1 + np.tile(np.arange(width), stages)
    source, target = np.concatenate([forks, branches]), np.concatenate([branches, forks + width + 1])
    return _costed(_numbered(stages * (width + 1) + 1), source, target, devices, ccr, heterogeneity, _seeded(seed))


def tree(
    tasks: int,
    devices: int = 4,
    *,
    arity: int = 2,
    direction: str = "out",
    ccr: float = 1.0,
    heterogeneity: float = 1.0,
    seed: int = 0,
) -> Problem:
    """A tree filled level by level, whose data flows ``"out"`` from the root or ``"in"`` to it."""
    tasks = require_count("tasks", tasks)
    _require_room(tasks, tasks - 1, devices)
    require_count("arity", arity)
    require(direction in ("in", "out"), f"direction must be 'in' or 'out', not {direction!r}")
    children = np.arange(1, tasks)
    parents = (children - 1) // min(arity, tasks)
    # An in-tree is numbered from its leaves, so that producers are listed before their consumers.
    source, target = (parents, children) if direction == "out" else (tasks - 1 - children, tasks - 1 - parents)
    return _costed(_numbered(tasks), source, target, devices, ccr, heterogeneity, _seeded(seed))


def gaussian_elimination(
    size: int, devices: int = 4, *, ccr: float = 1.0, heterogeneity: float = 1.0, seed: int = 0
) -> Problem:
    """Eliminate a ``size`` x ``size`` matrix: each step has a pivot task, and an update for each later column."""
    size = require_count("size", size, 2)
    _require_room((size**2 + size - 2) // 2, size**2 - size - 1, devices)
    step, column = (indices[:-1] for indices in np.triu_indices(size))  # The last column needs no pivot.
    task = np.arange(len(step))
    updates, later = task[column > step], task[step > 0]
    from_pivot = updates - (column - step)[updates], updates
    from_last_step = later - (size - step[later]), later  # In the same column.
    source, target = np.hstack([from_pivot, from_last_step])
    names = [f"pivot_{k}" if k == j else f"update_{k}_{j}" for k, j in zip(step.tolist(), column.tolist(), strict=True)]
    return _costed(names, source, target, devices, ccr, heterogeneity, _seeded(seed), (size - step).astype(np.float64))


def fft(points: int, devices: int = 4, *, ccr: float = 1.0, heterogeneity: float = 1.0, seed: int = 0) -> Problem:
    """A recursive FFT: a binary tree of calls, then ``log2(points)`` rows of butterflies, all of equal work."""
    points = require_count("points", points, 2)
    require(points & (points - 1) == 0, f"points must be a power of two, not {points}")
    calls, rows = 2 * points - 1, points.bit_length() - 1
    _require_room(calls + rows * points, calls - 1 + 2 * rows * points, devices)
    called = np.arange(1, calls)
    row, point = np.divmod(np.arange(rows * points), points)
    butterflies = calls + row * points + point
    row_above = butterflies - point - points  # Above the first row are the tree's leaves.
    straight, crossed = (row_above + point, butterflies), (row_above + (point ^ (1 << row)), butterflies)
    source, target = np.hstack([((called - 1) // 2, called), straight, crossed])
    names = [f"call_{call}" for call in range(calls)]
    names += [f"butterfly_{level}_{place}" for level in range(rows) for place in range(points)]
    return _costed(names, source, target, devices, ccr, heterogeneity, _seeded(seed), np.ones(len(names)))


def cholesky(tiles: int, devices: int = 4, *, ccr: float = 1.0, heterogeneity: float = 1.0, seed: int = 0) -> Problem:
    """The right-looking Cholesky factorisation of ``tiles`` x ``tiles`` tiles.

    Step ``k`` has one task for each tile of the lower triangle from column ``k`` on. It factors the diagonal tile
    (potrf), solves the tiles below it (trsm), and updates the rest (syrk on the diagonal, gemm off it).
    """
    tiles = require_count("tiles", tiles)
    _require_room(tiles * (tiles + 1) * (tiles + 2) // 6, (tiles**3 - tiles) // 2, devices)
    writer = np.zeros((tiles, tiles), np.int64)  # The task that last wrote each tile.
    names: list[str] = []
    kernels, edges = [], []
    for step in range(tiles):
        column, row = (indices + step for indices in np.triu_indices(tiles - step))
        task = len(names) + np.arange(len(row))
        if step:
            edges.append((writer[row, column], task))
        writer[row, column] = task
        kernel = 2 * (column > step) + (row > column)  # Its place in _TILE_KERNELS.
        trsm, update, gemm = kernel == 1, kernel >= 2, kernel == 3
        edges += [
            (writer[column[trsm], step], task[trsm]),
            (writer[row[update], step], task[update]),
            (writer[column[gemm], step], task[gemm]),
        ]
        kernels.append(kernel)
        places = zip(kernel.tolist(), row.tolist(), column.tolist(), strict=True)
        names += [f"{_TILE_KERNELS[kind]}_{step}_{i}_{j}" for kind, i, j in places]
    source, target = np.hstack(edges)
    work = _TILE_FLOPS[np.concatenate(kernels)]
    return _costed(names, source, target, devices, ccr, heterogeneity, _seeded(seed), work)


_ALL: tuple[Callable[..., Problem], ...] = (layered, fork_join, tree, gaussian_elimination, fft, cholesky)
GENERATORS = {generator.__name__: generator for generator in _ALL}
_OF_DRAWN_COSTS = "devices", "ccr", "heterogeneity"
LATER_DEFAULTS = (("height", "fixed"), ("density", None), ("jump", 1))
"""Parameters that the first release lacked. At these values they stay out of an experiment's seeds and ids."""


def generate(name: str, /, **parameters: object) -> Problem:
    """A problem from the named generator, or from ``"file.py::name"``. The same parameters and ``seed`` repeat it.

    With a ``platform`` whose devices have ``costs``, those and its links take the place of drawn ones. ``item_bytes``
    is then the mean size of what one task passes to another. ``contention`` is as in ``Problem.with_contention``.
    """
    require_type("name", name, str)
    if is_users(name):
        with located(name):
            mode: Any = parameters.pop("contention", None)
            seed = require_count("seed", parameters.pop("seed", 0), 0)
            return UsersGenerator(*file_and_name(name))(seed, **parameters).with_contention(mode)
    require_among("generator", name, GENERATORS)
    known = inspect.signature(GENERATORS[name]).parameters
    with located(name):
        platform, item_bytes = parameters.pop("platform", None), parameters.pop("item_bytes", None)
        contention: Any = parameters.pop("contention", None)
        require(platform is not None or item_bytes is None, "item_bytes goes with a platform")
        for key in parameters:
            require_among("parameter", key, [*known, "contention"])
            require(
                platform is None or key not in _OF_DRAWN_COSTS, f"the platform gives the costs, so it takes no {key}"
            )
        for key, parameter in known.items():
            require(key in parameters or parameter.default is not parameter.empty, f"it needs the parameter {key!r}")
        drawn = GENERATORS[name](**parameters)
        problem = drawn if platform is None else _on_platform(name, drawn, platform, item_bytes)
        return problem.with_contention(contention)


def is_users(generator: str) -> bool:
    return "::" in generator or generator.endswith(".py")


def _on_platform(name: str, drawn: Problem, source: Any, item_bytes: Any) -> Problem:
    from hesched.devices.loading import load_platform
    from hesched.workloads.on_platform import on_platform

    platform = load_platform(source)
    require(item_bytes is not None or len(platform.memories) == 1, "on a platform with links, it needs item_bytes")
    require_number("item_bytes", item_bytes or 0)
    return on_platform(name, drawn, platform, float(item_bytes or 0))


def _costed(
    names: Sequence[str],
    source: Indices,
    target: Indices,
    devices: int,
    ccr: float,
    heterogeneity: float,
    random: np.random.Generator,
    work: Floats | None = None,
) -> Problem:
    """A problem whose links have bandwidth 1, and whose mean edge takes exactly ``ccr`` times its mean task.

    Where an algorithm fixes each task's relative ``work``, its edges all carry the same amount. Otherwise both
    are drawn uniformly, from zero to twice their mean.
    """
    require_number("ccr", ccr)
    if work is None:
        mean, size = random.uniform(0, 2 * MEAN_COST, len(names)), 1 - random.random(len(source))
    else:
        mean, size = work * (MEAN_COST / work.mean()), np.ones(len(source))
    cost = cost_factors(heterogeneity, (len(names), devices), random)
    cost *= mean[:, None]
    if len(size):
        size *= ccr * cost.mean() / size.mean()
    device_names = tuple(f"d{device}" for device in range(devices))
    return Problem(
        TaskGraph(tuple(names), Items.of_edges(source, target, size)),
        Costs(cost[..., None]),
        Machine.distributed(Links.of(device_names, 1.0)),
    )


def cost_factors(heterogeneity: float, shape: tuple[int, ...], random: np.random.Generator) -> Floats:
    require_number("heterogeneity", heterogeneity, 2)
    return random.uniform(1 - heterogeneity / 2, 1 + heterogeneity / 2, shape)


def require_count(name: str, value: object, least: int = 1) -> int:
    """The value as Python's own kind of number, which cannot overflow."""
    count = int(value) if isinstance(value, Integral) and not isinstance(value, bool) else -1
    require(count >= least, f"{name} must be a whole number, at least {least}, not {value!r}")
    return count


def _require_room(tasks: int, edges: int, devices: object) -> None:
    limits.check_problem(tasks, edges, require_count("devices", devices))


def require_number(name: str, value: object, most: float = 1e100) -> None:
    """The default leaves room for any sum or product of costs."""
    is_in_range = isinstance(value, Real) and not isinstance(value, bool) and not value < 0 and value <= most
    require(is_in_range, f"{name} must be a number from 0 to {most:g}, not {value!r}")


def _seeded(seed: int) -> np.random.Generator:
    require_count("seed", seed, 0)
    return np.random.default_rng(seed)


def _numbered(tasks: int) -> list[str]:
    return [f"t{task}" for task in range(tasks)]
