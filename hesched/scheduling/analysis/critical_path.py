"""What held each step of a plan back, and the chain of steps that decides its makespan.

Every step starts when the last thing that it waits for lets it: an input, its lane, its launch, its release
or a policy's decision. Following that back from whatever finishes last gives the critical path. It has no gaps but the
handoffs between lanes, and begins with the run or at a release.

    cpu    [ a ][ c ]              [ d ]
    link        [a]             [b]            a, its copy, b, its copy, d.
    gpu            [     b     ]               c could take longer at no cost.

A record gives each step's cause, and ``walk_back`` is its one reader. For a plan, the simulator keeps the record. For
the trace of a real run, for a stream's frames, and without the problem, ``causes.py`` works it out from the times.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from hesched.scheduling.analysis.causes import (
    ROUNDING,
    AnySlot,
    Cause,
    bringers,
    guessed_causes,
    observed_causes,
    place_of,
)
from hesched.scheduling.analysis.reenacting import reenacted
from hesched.scheduling.model import HOST, NONE, Plan, Problem, TaskSlot, Trace, require_made_for
from hesched.scheduling.model.placement import Placement, transfer_slots
from hesched.scheduling.simulation.checker import check
from hesched.scheduling.simulation.simulator import require_completion
from hesched.scheduling.simulation.timing import DECISION, INPUT, LANE, LAUNCH, REASONS
from hesched.support.errors import require_type, warn


def critical_path(plan: Plan | Trace, problem: Problem | None = None) -> tuple[str, ...]:
    """The names of the tasks on the critical path, first to last."""
    path = critical_slots(plan, problem)
    return tuple(slot.name for slot in path if isinstance(slot, TaskSlot) and slot not in plan.permutes)


def critical_slots(plan: Plan | Trace, problem: Problem | None = None) -> tuple[AnySlot, ...]:
    """The tasks, Permutes and transfers on the critical path, first to last. A task whose launch is on it counts."""
    require_type("plan", plan, Plan, Trace)
    if problem is not None and isinstance(plan, Plan) and not plan.frames:
        history = History(problem, plan)
        return _slots_of([history.activity(step) for step in history.critical_path], _in_finish_order(plan))
    slots, _, path = causes_of(plan, problem)
    return tuple(slots[step] for step in path)


class Causes(NamedTuple):
    """A timeline's slots in order of finish, what each waited for, and which of them are its critical path."""

    slots: list[AnySlot]
    causes: list[Cause]
    path: list[int]


def causes_of(timeline: Plan | Trace, problem: Problem | None) -> Causes:
    """A stream's frames go with the problem of one frame."""
    slots = _in_finish_order(timeline)
    if problem is None:
        causes = guessed_causes(slots, timeline)
    elif isinstance(timeline, Trace) or timeline.frames:
        causes = observed_causes(slots, timeline, problem)
    elif recorded := History(problem, timeline).causes(slots):
        return recorded
    else:  # The plan was edited, and its times follow from no rule.
        causes = guessed_causes(slots, timeline)
    # A copy that a policy has wasted can outlast the run.
    end = timeline.makespan if isinstance(timeline, Plan) and timeline.fetch else np.inf
    last = max((step for step, x in enumerate(slots) if isinstance(x, TaskSlot) or x.finish <= end), default=NONE)
    return Causes(slots, causes, walk_back([cause.on for cause in causes], last))


def _in_finish_order(timeline: Plan | Trace) -> list[AnySlot]:
    slots: list[AnySlot] = [*timeline.permutes, *timeline.tasks, *timeline.transfers]
    return sorted(slots, key=lambda slot: (slot.finish, slot.start))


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
        self._causes = [self._cause(step) for step in range(self.first_copy + len(self.transfers))]
        self.critical_path = walk_back([cause for cause, _ in self._causes], self._last_step())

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
        reason, cause, duration, handoff, *_ = self._recorded(step)
        item = self.problem.graph.item_name(int(self.simulation.waits[step]["item"])) if reason == "input" else None
        return Wait(reason, None if cause == NONE else self.activity(cause), item, duration, handoff)

    def causes(self, slots: list[AnySlot]) -> Causes | None:
        """The record by the plan's slots, if they have the simulator's times. A launch counts as its task's slot."""
        steps = self._steps_of(slots)
        if steps is None:
            return None
        position = {step: index for index, step in enumerate(steps)} | {NONE: NONE}
        position |= {self.first_launch + task: position[task] for task in range(self.first_launch)}
        graph, copies = self.problem.graph, self.simulation.copies[["item", "source"]].tolist()
        memories = self.problem.machine.memory[self.placement.device].tolist()
        makers, copy_steps = graph.items.producer.tolist(), {x: self.first_copy + at for x, at in self.copy_to.items()}
        causes = []
        for step in steps:
            reason, cause, duration, handoff, *_ = self._recorded(step)
            if reason == "launch":
                cause, _ = self._causes[cause]
            if step < self.first_launch:
                items, memory = graph.reads(step), memories[step]
            else:
                *items, memory = copies[step - self.first_copy]
            inputs = [position[each] for each in bringers(items, memory, makers, copy_steps)]
            causes.append(Cause(reason, position[cause], duration, handoff, 0.0, inputs))
        return Causes(slots, causes, list(dict.fromkeys(position[step] for step in self.critical_path)))

    def _steps_of(self, slots: Sequence[AnySlot]) -> list[int] | None:
        """Two edges between the same tasks have the same name, so their copies are told apart by their times."""
        names, devices, simulation = self.problem.graph.plain_names, self.problem.devices, self.simulation
        places = (devices[device] for device in self.placement.device.tolist())
        work = zip(names, places, simulation.start.tolist(), simulation.finish.tolist(), strict=True)
        own = dict(enumerate(work))
        own |= {step: _outline(copy) for step, copy in enumerate(self.transfers, self.first_copy)}
        written = [_outline(slot) for slot in slots]
        if len(own) != len(written):
            return None
        pairs = zip(sorted(range(len(slots)), key=written.__getitem__), sorted(own, key=own.__getitem__), strict=True)
        steps = [step for _, step in sorted(pairs)]
        errors = np.subtract([own[step][2:] for step in steps], [each[2:] for each in written])
        is_same = all(own[step][:2] == each[:2] for step, each in zip(steps, written, strict=True))
        return steps if is_same and (np.abs(errors) <= ROUNDING * simulation.makespan).all() else None

    def _recorded(self, step: int) -> Cause:
        """Here, what it waited for goes by its step."""
        _, reason, item, _, duration, _ = self.simulation.waits[step].tolist()
        cause, handoff = self._causes[step]
        if cause == NONE and (reason == LANE or (reason == INPUT and self._copy_for(step, item) == NONE)):
            return Cause("nothing")
        return Cause(REASONS[reason], cause, duration, handoff)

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
        differing = order[np.abs(written - simulation.start[order]) > ROUNDING * simulation.makespan]
        if len(differing) and not plan.edited:
            name, start = problem.tasks[differing[0]], simulation.start[differing[0]]
            warn(
                f"with the plan's devices and order, {name!r} starts at {start:g} and not when "
                "the plan says; the simulator's times are the ones explained"
            )


def _outline(slot: AnySlot) -> tuple[str, str, float, float]:
    return slot.name, place_of(slot), slot.start, slot.finish


def _slots_of(activities: Sequence[Activity], slots: Sequence[AnySlot]) -> tuple[AnySlot, ...]:
    namesakes = defaultdict(list)  # Two edges between the same tasks have the same name.
    for slot in slots:
        namesakes[slot.name, place_of(slot)].append(slot)
    path = []
    for activity in activities:
        if found := namesakes[activity.name, activity.place]:
            path.append(min(found, key=lambda slot: abs(slot.finish - activity.finish)))
    return tuple(dict.fromkeys(path))
