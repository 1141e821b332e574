"""The decisions of a scheduler that duplicates, as it takes them: run by run, with no run set above the others."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hesched.scheduling.model.arrays import NONE, Floats
from hesched.scheduling.model.placement import Placement, needed_copies
from hesched.scheduling.model.problem import Problem
from hesched.scheduling.model.task_graph import Duplicate


class TaskRun(NamedTuple):
    task: int
    device: int
    backend: int
    sources: dict[int, int]
    """By each of the task's producers: the device of the run that it reads."""
    is_original: bool


class RunCopy(NamedTuple):
    item: int
    maker: int
    """The device of the run that made it, or ``NONE`` for an input."""
    target: int


def only_needed(problem: Problem, runs: Sequence[TaskRun]) -> list[TaskRun]:
    """Without the runs that serve no reader, output or deadline. Producers must come first."""
    graph, needed, read = problem.graph, [], set[tuple[int, int]]()
    for run in reversed(runs):
        is_last = graph.items.is_output[graph.writes(run.task)].any() or not graph.successors(run.task)
        if run[:2] in read or (run.is_original and is_last) or run.task in problem.constraints.deadline:
            needed.append(run)
            read.update(run.sources.items())
    originals = {run.task: run.device for run in needed} | {run.task: run.device for run in needed if run.is_original}
    return [run._replace(is_original=originals[run.task] == run.device) for run in reversed(needed)]


def placement_of_runs(
    problem: Problem, runs: Sequence[TaskRun], rank: Floats, link_order: Sequence[RunCopy] | None = None
) -> Placement:
    """Each device takes its runs in the order given. ``rank`` is by task."""
    listed = sorted(runs, key=lambda run: (not run.is_original, run.task, run.device))
    index, readers = {run[:2]: position for position, run in enumerate(listed)}, defaultdict(list)
    names = {run[:2]: (problem.tasks[run.task], problem.devices[run.device]) for run in listed}
    for run in listed:
        for source in run.sources.items():
            readers[source].append(names[run[:2]])
    task, device, backend = np.array([run[:3] for run in listed], np.int64).reshape(-1, 3).T.copy()
    placement = Placement(
        device,
        backend,
        np.array([index[run[:2]] for run in runs], np.int64),
        rank[task],
        duplicates=tuple(Duplicate(*names[run[:2]], tuple(readers[run[:2]])) for run in listed if not run.is_original),
    )
    if link_order is None:
        return placement
    whole, graph = placement.unfolded(problem)[0], problem.graph

    def result(item: int, maker: int) -> int:
        if (producer := int(graph.items.producer[item])) == NONE:
            return item
        run = index.get((producer, maker))
        return NONE if run is None else whole.graph.writes(run)[graph.writes(producer).index(item)]

    needed = needed_copies(whole, device)
    copies = [copy for item, maker, target in link_order if (copy := (result(item, maker), target)) in needed]
    return replace(placement, link_order=np.array(copies, np.int64).reshape(-1, 2))
