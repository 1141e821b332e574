"""What held each step of a plan back, and the chain of steps that decides its makespan.

Every step starts when the last thing that it waits for lets it: an input, its lane, its launch, its release
or a policy's decision. Following that back from whatever finishes last gives the critical path. It has no gaps but the
handoffs between lanes, and begins with the run or at a release.

    cpu    [ a ][ c ]              [ d ]
    link        [a]             [b]            a, its copy, b, its copy, d.
    gpu            [     b     ]               c could take longer at no cost.

A record gives each step's cause, and ``walk_back`` is its one reader. For a plan, the simulator keeps the record. For
the trace of a real run, the simulator's rules are put to the times that were observed. Without the problem the inputs
are unknown, and the cause is taken to be whatever finished last before the step began.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hesched.scheduling.analysis.reenacting import reenacted
from hesched.scheduling.model import (
    HOST,
    NONE,
    Plan,
    Problem,
    TaskSlot,
    Timeline,
    Trace,
    TransferSlot,
    require_made_for,
)
from hesched.scheduling.model.placement import Placement, listed_copies, transfer_slots
from hesched.scheduling.simulation import timing
from hesched.scheduling.simulation.checker import check
from hesched.scheduling.simulation.simulator import decisions_of, require_completion
from hesched.scheduling.simulation.timing import DECISION, INPUT, LANE, LAUNCH, REASONS, RELEASE
from hesched.support.errors import PlanError, listing, require_type, warn

_ROUNDING = 1e-9
"""How far, as a share of the makespan, a plan's time may be from the simulator's."""
_MOST_TIES = 100
"""Thousands of steps of no length can finish together, and each would look through all the others."""

AnySlot = TaskSlot | TransferSlot


def critical_path(plan: Plan | Trace, problem: Problem | None = None) -> tuple[str, ...]:
    """The names of the tasks on the critical path, first to last."""
    path = critical_slots(plan, problem)
    return tuple(slot.name for slot in path if isinstance(slot, TaskSlot) and slot not in plan.permutes)


def critical_slots(plan: Plan | Trace, problem: Problem | None = None) -> tuple[AnySlot, ...]:
    """The tasks, Permutes and transfers on the critical path, first to last. A task whose launch is on it counts."""
    require_type("plan", plan, Plan, Trace)
    slots: list[AnySlot] = [*plan.permutes, *plan.tasks, *plan.transfers]
    if problem is not None and isinstance(plan, Plan):
        history = History(problem, plan)
        return _slots_of([history.activity(step) for step in history.critical_path], slots)
    if isinstance(plan, Plan) and plan.fetch:  # A copy that a policy has wasted can outlast the run.
        slots = [slot for slot in slots if isinstance(slot, TaskSlot) or slot.finish <= plan.makespan]
    slots.sort(key=lambda slot: (slot.finish, slot.start))
    causes = _guessed_causes(slots) if problem is None else _observed_causes(slots, problem, plan)
    return tuple(slots[step] for step in walk_back(causes, len(slots) - 1))


def walk_back(causes: Sequence[int], last: int) -> list[int]:
    """The steps that lead to ``last``, first to last. ``causes`` gives the one that each waited for, or ``NONE``."""
    path: dict[int, None] = {}
    while last != NONE and last not in path:  # Observed times of no length can tie in a circle.
        path[last] = None
        last = causes[last]
    return list(reversed(path))


@dataclass(frozen=True)
class Activity:
    """A task, a Permute that changes a layout, the launch of either, or the copy of an item."""

    kind: Literal["task", "permute", "launch", "copy"]
    name: str
    place: str
    """A device, or a link as ``source → target``."""
    start: float
    finish: float


@dataclass(frozen=True)
class Wait:
    """The last thing that held an activity back."""

    reason: str
    """One of the simulator's reasons, or ``nothing`` for an activity that began with the run."""
    on: Activity | None = None
    item: str | None = None
    """The input, where that is the reason."""
    duration: float = 0.0
    """For how long this reason was the only one left."""
    handoff: float = 0.0
    """From the finish of ``on`` until the activity's lane saw it."""


class History:
    """The simulator's record of a plan. Steps are numbered through the tasks, then their launches, then the copies.

    The Permutes count among the tasks of its ``problem``.
    """

    def __init__(self, given: Problem, plan: Plan) -> None:
        Placement.of(given, plan)  # Which task or device is amiss says more than that the origins differ.
        if origin := given.origin:
            require_made_for(plan, lambda found: found == origin.graph_fingerprint, origin.platform_fingerprint)
        problem, self.placement, self.simulation = reenacted(given, plan, records=True)
        self.problem = problem
        self._require_same_times(given, plan)
        self.transfers = transfer_slots(problem, self.simulation.copies)
        self.first_launch, self.first_copy = len(problem.tasks), 2 * len(problem.tasks)
        self.copy_to = {pair: row for row, pair in enumerate(self.simulation.copies[["item", "target"]].tolist())}
        """By item and target memory: the copy's place among the transfers."""
        steps = range(self.first_copy + len(self.transfers))
        self.critical_path = walk_back([self._cause(step)[0] for step in steps], self._last_step())

    def activity(self, step: int) -> Activity:
        if step >= self.first_copy:
            copy = self.transfers[step - self.first_copy]
            return Activity("copy", copy.name, copy.link, copy.start, copy.finish)
        task, start = step % self.first_launch, float(self.simulation.waits[step]["start"])
        name, device = self.problem.graph.plain_names[task], self.problem.devices[self.placement.device[task]]
        if step >= self.first_launch:
            return Activity("launch", name, device, start, float(self.simulation.issued[task]))
        finish = float(self.simulation.finish[task])
        return Activity("task" if task < self.problem.graph.first_permute else "permute", name, device, start, finish)

    def wait(self, step: int) -> Wait:
        _, reason, item, _, duration, _ = self.simulation.waits[step].tolist()
        cause, handoff = self._cause(step)
        if cause == NONE and (reason == LANE or (reason == INPUT and self._copy_for(step, item) == NONE)):
            return Wait("nothing")
        name = self.problem.graph.item_name(item) if reason == INPUT else None
        return Wait(REASONS[reason], None if cause == NONE else self.activity(cause), name, duration, handoff)

    def _cause(self, step: int) -> tuple[int, float]:
        """The step that the record points to, and the handoff between the two."""
        start, reason, item, handoff, _, ahead = self.simulation.waits[step].tolist()
        if reason == LAUNCH:
            return self.first_launch + step, handoff
        if reason == DECISION:
            return item, start - self.problem.machine.overheads.enter if item == NONE else handoff
        if reason != INPUT:
            return ahead if reason == LANE else NONE, handoff
        copy, producer = self._copy_for(step, item), int(self.problem.graph.items.producer[item])
        if not self.first_launch <= step < self.first_copy:
            return producer if copy == NONE else copy, handoff
        # A launch waits until its input is on its way: for what the copy waited for, or for the producer's launch.
        if copy != NONE:
            cause, earlier_handoff = self._cause(copy)
            return cause, earlier_handoff + handoff
        launch = self.problem.costs.launch
        is_launched = producer != NONE and launch is not None and launch[producer, self.placement.device[producer]] > 0
        return self.first_launch + producer if is_launched else producer, handoff

    def _copy_for(self, step: int, item: int) -> int:
        """The step that brings an item to a task or its launch, or to the host for a copy that passes it on."""
        if step >= self.first_copy:
            row = self.copy_to.get((item, int(self.simulation.copies["source"][step - self.first_copy])))
            return NONE if row is None else self.first_copy + row
        memory = int(self.problem.machine.memory[self.placement.device[step % self.first_launch]])
        return self.first_copy + self.copy_to[item, memory] if (item, memory) in self.copy_to else NONE

    def _last_step(self) -> int:
        """Of steps that finish together, the one that the simulator took last. A copy follows its producer."""
        simulation = self.simulation
        if not len(simulation.completed):
            return self.first_copy + int(simulation.copies["finish"].argmax()) if self.transfers else NONE
        turn = np.argsort(simulation.completed)
        copy_turn = np.append(turn, NONE)[self.problem.graph.items.producer[simulation.copies["item"]]]
        copies, is_output = simulation.copies, self.problem.graph.items.is_output
        # Any other copy has a task after it, or else a policy has wasted it.
        goes_home = is_output[copies["item"]] & (copies["target"] == HOST)
        finishes = np.concatenate([simulation.finish, np.where(goes_home, copies["finish"], -np.inf)])
        last = int(np.lexsort((np.concatenate([turn, copy_turn]), finishes))[-1])
        return last if last < len(turn) else last + len(turn)

    def _require_same_times(self, given: Problem, plan: Plan) -> None:
        problem, simulation = self.problem, self.simulation
        order = self.placement.order[self.placement.order < problem.graph.first_permute]
        if plan.edited:
            warn("the plan was edited, so its times are worked out again")
        else:
            check(given, plan)
        require_completion(problem, self.placement, simulation)
        # The checker lets a task start later than it could. No executor waits like that, so there is no cause to find.
        written = np.array([slot.start for slot in plan.in_start_order()])
        differing = order[np.abs(written - simulation.start[order]) > _ROUNDING * simulation.makespan]
        if len(differing) and not plan.edited:
            name, start = problem.tasks[differing[0]], simulation.start[differing[0]]
            warn(
                f"with the plan's devices and order, {name!r} starts at {start:g} and not when "
                "the plan says; the simulator's times are the ones explained"
            )


def _place(slot: AnySlot) -> str:
    return slot.device if isinstance(slot, TaskSlot) else slot.link


def _slots_of(activities: Sequence[Activity], slots: Sequence[AnySlot]) -> tuple[AnySlot, ...]:
    namesakes = defaultdict(list)  # Two edges between the same tasks have the same name.
    for slot in slots:
        namesakes[slot.name, _place(slot)].append(slot)
    path = []
    for activity in activities:
        if found := namesakes[activity.name, activity.place]:
            path.append(min(found, key=lambda slot: abs(slot.finish - activity.finish)))
    return tuple(dict.fromkeys(path))


def _observed_causes(slots: Sequence[AnySlot], problem: Problem, trace: Timeline) -> list[int]:
    """For a trace's slots in order of finish: what the rules say that each waited for, given when the others ended."""
    require_type("problem", problem, Problem)
    names, devices = {slot.name for slot in trace.tasks}, {slot.device for slot in trace.work}
    if strangers := (names ^ set(problem.tasks)) | devices.difference(problem.devices):
        raise PlanError(f"the trace is not of this problem: only one of them has {listing(sorted(strangers))}")
    if trace.permutes or trace.duplicated:
        done = {name: getattr(trace, name) for name in ("scheduler", "makespan", "tasks", "permutes", "duplicates")}
        problem, _ = decisions_of(problem, Plan(**done))
    work = {step: slot for step, slot in enumerate(slots) if isinstance(slot, TaskSlot)}
    if {slot.name for slot in work.values()} != set(problem.graph.plain_names):  # The same tasks, in other layouts.
        return _guessed_causes(slots)
    task_of = {step: problem.graph.run_index(slot.name, slot.device) for step, slot in work.items()}
    task_step = sorted(task_of, key=task_of.__getitem__)
    transfers = {step: slot for step, slot in enumerate(slots) if isinstance(slot, TransferSlot)}
    try:
        copies = dict(zip(transfers, listed_copies(problem, list(transfers.values())).tolist(), strict=True))
    except PlanError:  # The same tasks, but with other data between them.
        return _guessed_causes(slots)
    copy_step = {(item, target): step for step, (item, _, target, _, _) in copies.items()}

    # Every copy has its observed time, whether it queued or not. How long a real handoff took is not known.
    problem = problem.with_contention("link") if problem.machine.links.has_ports else problem  # No run has ports.
    model = timing.cost_model(problem.under(trace.executor))
    model = model._replace(has_queues=True, is_classic=False, handoff=0.0, wake=0.0)
    device_of = np.array([problem.devices.index(_place(slots[step])) for step in task_step], np.int64)
    times = timing.no_times(model, device_of)
    times.finish[:] = [slots[step].finish for step in task_step]
    times.copy_start[:] = times.copy_finish[:] = np.append(times.finish, 0.0)[model.flow.producer, None]
    for item, _, target, _, finish in copies.values():
        times.copy_finish[item, target] = finish

    causes: list[int] = []
    last_on_lane: dict[int, int] = {}
    for step in range(len(slots)):
        if step in copies:
            item, memory, target, _, _ = copies[step]
            inputs, lane = timing.copy_input(model, times, item, target), model.link_lane[memory, target]
        else:
            task = task_of[step]
            lane, memory = model.lane[device_of[task]], model.memory[device_of[task]]
            inputs = timing.task_inputs(model, times, task, device_of[task])
        ahead = NONE if lane == NONE else last_on_lane.get(lane, NONE)
        last_on_lane[lane] = step
        hold = timing.slot_after(inputs, 0.0, 0.0, 0.0, -np.inf if ahead == NONE else slots[ahead].finish).wait.last
        if hold.reason == RELEASE:
            causes.append(NONE)
        elif hold.reason != INPUT or hold.item == NONE:
            causes.append(ahead)
        else:
            producer = model.flow.producer[hold.item]
            causes.append(copy_step.get((hold.item, memory), ahead if producer == NONE else task_step[producer]))
    return causes


def _guessed_causes(slots: Sequence[AnySlot]) -> list[int]:
    """For slots in order of finish: whichever finished last before each one began."""
    finishes, causes = [slot.finish for slot in slots], []
    for step, slot in enumerate(slots):
        done = bisect_right(finishes, slot.start, hi=step)
        if done:
            tied = range(bisect_left(finishes, finishes[done - 1]), done)[-_MOST_TIES:]
            causes.append(max(reversed(tied), key=lambda other: _kinship(slots[other], slot)))
        else:
            causes.append(NONE)
    return causes


def _kinship(earlier: AnySlot, later: AnySlot) -> tuple[bool, bool]:
    """Of steps that finished together, how sure it is that ``later`` had to wait for this one."""
    if isinstance(earlier, TaskSlot):
        if isinstance(later, TaskSlot):
            return earlier.device == later.device, earlier.device == later.device
        return later.name.startswith(f"{earlier.name} -> "), earlier.device == later.source
    if isinstance(later, TaskSlot):
        return earlier.name.endswith(f" -> {later.name}"), earlier.target == later.device
    return False, _place(earlier) == _place(later)
