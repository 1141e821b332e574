"""Whether one problem can stand for what is true of another."""

import numpy as np

from hesched.scheduling.model.problem import Problem


def unlike_parts(problem: Problem, other: Problem) -> list[str]:
    """The parts in which they differ in more than times and sizes, be it only in their order."""
    pairs = zip(_parts(problem).items(), _parts(other).values(), strict=True)
    return [name for (name, own), theirs in pairs if not all(map(np.array_equal, own, theirs))]  # type: ignore[arg-type]


def _parts(problem: Problem) -> dict[str, list[object]]:
    items, machine, layouts = problem.graph.items, problem.machine, problem.costs.layouts
    return {
        "tasks": [problem.tasks],
        "devices": [problem.devices],
        "backends": [problem.backends, layouts.reads, layouts.writes, layouts.leader, layouts.varies],
        "memories": [machine.memory, machine.links.memories, sorted(machine.own_copying)],
        "edges": [items.producer, items.read_item, items.read_task, items.is_output],
        "tasks with a release": [problem.releases > 0],
    }
