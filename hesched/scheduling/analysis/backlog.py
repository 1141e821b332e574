"""How many tasks a policy has to choose from, and how many are still to come, as a run goes."""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import Floats, Indices, Problem, Timeline


class Backlog(NamedTuple):
    times: Floats
    waiting: Indices
    """From each of the times on: the tasks that are not released, or that have a predecessor which has not ended."""
    ready: Indices
    """The others that have not started. Their inputs may still be on the way."""
    mean_wait: float
    """From being ready to starting."""


def backlog(problem: Problem, timeline: Timeline) -> Backlog:
    start, finish, ready = np.zeros((3, len(problem.tasks)))
    for slot in timeline.tasks:
        task = problem.graph.index(slot.name)
        start[task], finish[task] = slot.start, slot.finish
    ready[list(problem.constraints.release)] = list(problem.constraints.release.values())
    _, producer, consumer = problem.graph.items.dependencies()
    np.maximum.at(ready, consumer, finish[producer])
    ready = np.minimum(ready, start)  # A GPU's clock and the host's may differ a little.
    times = np.unique([0.0, *ready, *start, timeline.makespan])
    became_ready, started = (np.searchsorted(np.sort(own), times, side="right") for own in (ready, start))
    return Backlog(
        times, len(start) - became_ready, became_ready - started, float((start - ready).sum() / max(len(start), 1))
    )
