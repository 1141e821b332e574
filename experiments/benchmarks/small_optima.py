"""How often does search:seconds=0.1 reach the optimum that exact proves, on small graphs and like devices?

python experiments/benchmarks/small_optima.py [OPTIMA.json]

The proofs take most of the time. If a file is named, they are kept in it for the next run.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from harness import Target, judge, print_machine

import hesched as hs

SEARCH, EXACT = "search:seconds=0.1", "exact:seconds=2"
SEEDS = range(2000, 2200)
TASKS, DEVICES, CCRS = (10, 16, 21, 30), (2, 4, 8, 16), (0.1, 1.0, 2.0, 10.0)
GAP = 1e-6

Edges = list[tuple[int, int]]


def fork(tasks: int, random: np.random.Generator) -> Edges:
    return [(0, task) for task in range(1, tasks)]


def fork_join(tasks: int, random: np.random.Generator) -> Edges:
    return fork(tasks - 1, random) + [(task, tasks - 1) for task in range(1, tasks - 1)]


def out_tree(tasks: int, random: np.random.Generator) -> Edges:
    """Half of them are balanced."""
    arity, is_balanced = int(random.integers(2, 4)), random.random() < 0.5
    return [((task - 1) // arity if is_balanced else int(random.integers(task)), task) for task in range(1, tasks)]


def stencil(tasks: int, random: np.random.Generator) -> Edges:
    width = int(random.integers(3, 6))
    above = ((task, task % width + side) for task in range(width, tasks) for side in (-1, 0, 1))
    return [((task // width - 1) * width + column, task) for task, column in above if 0 <= column < width]


def series_parallel(tasks: int, random: np.random.Generator) -> Edges:
    """Each new task goes into an edge, or beside a task that has one edge in and one out."""
    edges, middles = [(0, 1)], list[tuple[int, int]]()
    for task in range(2, tasks):
        if middles and random.random() < 0.5:
            source, target = middles[random.integers(len(middles))]
        else:
            source, target = edges.pop(random.integers(len(edges)))
            middles.append((source, target))
        edges += [(source, task), (task, target)]
    return edges


def sparse(tasks: int, random: np.random.Generator) -> Edges:
    density = random.uniform(2, 6) / tasks
    return [(a, b) for b in range(1, tasks) for a in range(b) if random.random() < density] or [(0, 1)]


def mirrored(shape: Callable[[int, np.random.Generator], Edges]) -> Callable[[int, np.random.Generator], Edges]:
    return lambda tasks, random: [(target, source) for source, target in shape(tasks, random)]


SHAPES = {
    "fork": fork,
    "join": mirrored(fork),
    "fork-join": fork_join,
    "out-tree": out_tree,
    "in-tree": mirrored(out_tree),
    "stencil": stencil,
    "series-parallel": series_parallel,
    "random": sparse,
}


def case(seed: int) -> tuple[str, hs.Problem]:
    """Times are whole numbers. Tasks take up to 10 or up to 100, and ten times that where transfers are short."""
    random, shape = np.random.default_rng(seed), list(SHAPES)[seed % len(SHAPES)]
    tasks, devices, ccr = int(random.choice(TASKS)), int(random.choice(DEVICES)), float(random.choice(CCRS))
    edges, longest = SHAPES[shape](tasks, random), random.choice([10, 100]) / min(ccr, 1)
    cost, size = np.ceil(random.uniform(0.1, 1, tasks) * longest), random.uniform(0.1, 1, len(edges))
    size = np.round(size * ccr * cost.mean() / size.mean())
    sized = [(*edge, own) for edge, own in zip(edges, size.tolist(), strict=True)]
    return shape, hs.Problem.from_arrays(np.repeat(cost[:, None], devices, axis=1), sized)


def proved(seeds: range, kept: Path | None) -> Iterator[tuple[str, hs.Problem, float]]:
    optima = json.loads(kept.read_text()) if kept and kept.exists() else {}
    for seed in seeds:
        shape, problem = case(seed)
        if str(seed) not in optima:
            plan = hs.schedule(problem, EXACT)
            optima[str(seed)] = plan.makespan if plan.status == "optimal" else None
            if kept:
                kept.write_text(json.dumps(optima))
        if optima[str(seed)]:
            yield shape, problem, optima[str(seed)]


def main() -> None:
    print_machine()
    by_shape = defaultdict(list)
    for shape, problem, optimum in proved(SEEDS, Path(sys.argv[1]) if sys.argv[1:] else None):
        by_shape[shape].append(hs.schedule(problem, SEARCH).makespan / optimum)
    for shape, own in by_shape.items():
        print(f"  {shape:16} {sum(ratio <= 1 + GAP for ratio in own):3} of {len(own):3}, at worst {max(own):.3f}")
    ratios = np.concatenate(list(by_shape.values()))
    print(f"{EXACT} proved {len(ratios)} of {len(SEEDS)} cases. The others are left out.")
    targets = [Target("share at the optimum", ">=", 0.98), Target("worst of search / optimum", "<=", 1.05)]
    judge(targets, [[float(np.mean(ratios <= 1 + GAP)), float(ratios.max())]])


if __name__ == "__main__":
    main()
