"""Duplication: a task that runs on several devices, so that its readers need not wait for a transfer.

    d0   [ a ][ b ]              a is listed twice in the plan. Its run on d0 is the original, and that on d1 a
    d1   [ a ][ c ]              duplicate, which c reads.

Once it is settled which run each reader reads, a duplicate is a task like any other. So it joins the problem as one,
named ``a@d1`` and with results of its own. The simulator, the checker and ``explain`` then need no rule for it. The
original is the run whose outputs go to the host, and it feeds every reader that no duplicate lists.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from hesched.scheduling.model.arrays import NONE, Flags, Index, Indices
from hesched.scheduling.model.costs import Costs
from hesched.scheduling.model.layouts import Layouts
from hesched.scheduling.model.machine import HOST
from hesched.scheduling.model.plan import TaskSlot, Timeline
from hesched.scheduling.model.problem import Problem
from hesched.scheduling.model.task_graph import Duplicate, Items, TaskGraph
from hesched.support.errors import PlanError

Delay = Callable[[TaskSlot, TaskSlot | None], float]
"""How long the results of a run take to reach a reader, or its outputs to reach the host."""
Value = TypeVar("Value")


def duplicates_in(timeline: Timeline, producers: Callable[[str], list[str]], delay: Delay) -> tuple[Duplicate, ...]:
    """Those that the timeline lists, if they fit its tasks. Otherwise they follow from its times.

    A reader then reads the run before it on its own device, or else the run whose results would arrive first.
    """
    slots = timeline.in_start_order()
    if _are_listed(timeline, producers):
        return tuple(timeline.duplicates)
    runs, turn = defaultdict(list), {slot: position for position, slot in enumerate(slots)}
    for slot in slots:
        runs[slot.name].append(slot)

    def source(reader: TaskSlot, producer: str) -> TaskSlot:
        def lateness(run: TaskSlot) -> tuple[bool, bool, float]:
            return turn[run] > turn[reader], run.device != reader.device, run.finish + delay(run, reader)

        return min(runs[producer], key=lateness)

    readers: dict[TaskSlot, list[tuple[str, str]]] = {}
    for own in (own for own in runs.values() if len(own) > 1):
        original = min(own, key=lambda run: run.finish + delay(run, None))
        readers |= {run: [] for run in own if run is not original}
    for slot in slots:
        for producer in producers(slot.name):
            if len(runs[producer]) > 1 and (run := source(slot, producer)) in readers:
                readers[run].append(slot[:2])
    return tuple(Duplicate(run.name, run.device, tuple(own)) for run, own in readers.items())


def _are_listed(timeline: Timeline, producers: Callable[[str], list[str]]) -> bool:
    """Somebody who edits a plan's tasks does not edit its duplicates to match, and need not."""
    runs, listed = {slot[:2] for slot in timeline.tasks}, {each[:2] for each in timeline.duplicates}
    originals = Counter(name for name, _ in runs - listed)
    feeds = [(each.name, reader) for each in timeline.duplicates for reader in each.readers]
    return (
        len(timeline.duplicates) == len(listed & runs)
        and all(originals[name] == 1 for name, _ in runs)
        and len(set(feeds)) == len(feeds)
        and all(reader in runs and name in producers(reader[0]) for name, reader in feeds)
    )


def duplicates_on(problem: Problem, timeline: Timeline) -> tuple[Duplicate, ...]:
    """``duplicates_in``, with the problem's times for idle links. The timeline must have the problem's tasks."""
    if len(timeline.tasks) == len(problem.tasks):
        return ()
    graph, machine, device = problem.graph, problem.machine, Index("device", problem.devices)
    for slot in timeline.tasks:
        if slot.device not in device:
            raise PlanError(f"task {slot.name!r}: unknown device {slot.device!r}")

    def delay(run: TaskSlot, reader: TaskSlot | None) -> float:
        if reader:
            return float(problem.transfer_times(run.name, reader.name)[device(run.device), device(reader.device)])
        sizes = [graph.items.size[x] for x in graph.writes(graph.index(run.name)) if graph.items.is_output[x]]
        return float(machine.links.time(machine.memory[device(run.device)], HOST, sizes).max(initial=0.0))

    return duplicates_in(timeline, lambda name: [graph.tasks[task] for task in problem.predecessors(name)], delay)


def names_apart(taken: Collection[str], runs: Iterable[tuple[str, str]]) -> list[str]:
    """For each name of a task or of its result, and a duplicate's device: a name that nothing else has."""
    names, used = [], set(taken)
    for name, device in runs:
        own = f"{name}@{device}"
        while own in used:
            own += "'"
        names.append(own)
        used.add(own)
    return names


def why_runs_once(problem: Problem, task: int) -> str | None:
    if task in problem.constraints.pins:
        return f"it is pinned to {problem.devices[problem.constraints.pins[task]]!r}"
    if task in problem.constraints.colocate:
        return f"it is colocated as {problem.constraints.colocate[task]!r}"
    return DRAWS_AT_RANDOM if problem.graph.operands and problem.graph.operands[task].random else None


DRAWS_AT_RANDOM = "it draws random numbers, so two runs would not agree"


def cannot_duplicate(name: str, reason: str) -> PlanError:
    return PlanError(f"task {name!r} cannot be duplicated: {reason}")


def can_duplicate(problem: Problem) -> Flags:
    """By task."""
    return np.array([not why_runs_once(problem, task) for task in range(len(problem.tasks))], np.bool_)


def with_duplicates(problem: Problem, duplicates: Sequence[Duplicate]) -> Problem:
    """The duplicates follow the problem's own tasks, and their results follow its items, both in this order."""
    if not duplicates:
        return problem
    runs, constraints = _Runs(problem.graph, duplicates), problem.constraints
    for task in dict.fromkeys(runs.duplicated):
        if reason := why_runs_once(problem, task):
            raise cannot_duplicate(problem.tasks[task], reason)
    constraints = replace(
        constraints, memory=runs.inheriting(constraints.memory), release=runs.inheriting(constraints.release)
    )
    return replace(problem, graph=runs.graph(), costs=runs.costs(problem.costs), constraints=constraints)


class _Runs:
    def __init__(self, graph: TaskGraph, duplicates: Sequence[Duplicate]) -> None:
        self._graph, self._duplicates = graph, tuple(duplicates)
        self.duplicated = [graph.index(each.name) for each in duplicates]
        self._added = list(enumerate(self.duplicated, len(graph.tasks)))
        """Each duplicate's own index, and its task's."""
        results = [(run, item) for run, task in self._added for item in graph.writes(task)]
        self._results = {result: own for own, result in enumerate(results, len(graph.items.size))}
        self._task: Indices = np.array([*range(len(graph.tasks)), *self.duplicated], np.int64)
        self._item: Indices = np.array([*range(len(graph.items.size)), *(item for _, item in results)], np.int64)
        """What each run, and each result of one, stands for."""
        index = {each[:2]: run for run, each in enumerate(duplicates, len(graph.tasks))}
        self._source = {
            (index.get(reader, graph.index(reader[0])), task): run
            for (run, task), each in zip(self._added, duplicates, strict=True)
            for reader in each.readers
        }

    def inheriting(self, by_task: Mapping[int, Value]) -> dict[int, Value]:
        return {**by_task, **{run: by_task[task] for run, task in self._added if task in by_task}}

    def graph(self) -> TaskGraph:
        graph, items, tasks = self._graph, self._graph.items, self._task.tolist()
        names = (*graph.tasks, *names_apart(graph.tasks, (each[:2] for each in self._duplicates)))
        reads = list(zip(items.read_task.tolist(), items.read_item.tolist(), strict=True))
        reads += [(run, item) for run, task in self._added for item in graph.reads(task)]
        operands = [graph.operands[task] for task in tasks if graph.operands]
        return replace(
            graph,
            tasks=names,
            items=Items(
                items.size[self._item],
                np.array([*items.producer, *(run for run, _ in self._results)], np.int64),
                np.append(items.is_output, np.zeros(len(self._results), np.bool_)),
                np.array([self._read(*read) for read in reads], np.int64),
                np.array([run for run, _ in reads], np.int64),
                self._item_names(names),
                items.quantized | {own for (_, item), own in self._results.items() if item in items.quantized},
            ),
            op_types=tuple(graph.op_types[task] for task in tasks if graph.op_types),
            operands=tuple(
                own._replace(items=tuple(self._read(run, item) for item in own.items))
                for run, own in enumerate(operands)
            ),
            views=graph.views | {run for run, task in self._added if task in graph.views},
            duplicates=self._duplicates,
        )

    def costs(self, costs: Costs) -> Costs:
        task, item, layouts = self._task, self._item, costs.layouts
        if costs.has_layouts:
            leader = [x if x == NONE else self._read(run, x) for run, x in enumerate(layouts.leader[task].tolist())]
            by_item = layouts.varies[item], layouts.time[item], layouts.launch[item], layouts.estimated[item]
            layouts = Layouts(layouts.reads[task], layouts.writes[task], np.array(leader, np.int64), *by_item)
        return replace(
            costs,
            table=costs.table[task],
            launch=None if costs.launch is None else costs.launch[task],
            estimated=None if costs.estimated is None else costs.estimated[task],
            timings=self._by_place(costs.timings, costs),
            layouts=layouts,
            refusals=self._by_place(costs.refusals, costs),
        )

    def _by_place(self, known: Mapping[tuple[int, int, int], Value], costs: Costs) -> dict[tuple[int, int, int], Value]:
        places = [(device, backend) for device, backend in np.ndindex(costs.table.shape[1:]) if known]
        own = {(run, *x): known[task, *x] for run, task in self._added for x in places if (task, *x) in known}
        return {**known, **own}

    def _read(self, run: int, item: int) -> int:
        """What the run reads for one of its task's inputs."""
        source = self._source.get((run, int(self._graph.items.producer[item])))
        return item if source is None else self._results[source, item]

    def _item_names(self, run_names: Sequence[str]) -> dict[int, str]:
        """An edge is named after its ends, and must keep that name whichever runs read it."""
        graph, first = self._graph, len(self._graph.tasks)
        names = {item: graph.item_name(item) for item in range(len(graph.items.size))}
        named = {own: (run, item) for (run, item), own in self._results.items() if item in graph.items.names}
        apart = names_apart(
            names.values(), ((names[x], self._duplicates[run - first].device) for run, x in named.values())
        )
        edges = {
            own: run_names[run] + names[item].removeprefix(graph.tasks[self._task[run]])
            for (run, item), own in self._results.items()
            if own not in named
        }
        return names | dict(zip(named, apart, strict=True)) | edges
