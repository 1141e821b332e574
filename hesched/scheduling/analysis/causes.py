"""What each slot of a timeline waited for, where the simulator kept no record: in a trace, or in a stream's frames.

The simulator's start rule is put to the times that the timeline has. It names the hold that ended last, and what lies
between that and the slot's start is left unexplained.

    cpu0   [ a ]
    cpu1   [x]    ··[ b ]            b waited for a, from the end of x on. The dots are unexplained.

Without the problem the inputs are unknown, and the cause is guessed to be whatever finished last before the slot began.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Plan, Problem, TaskSlot, Timeline, TransferSlot
from hesched.scheduling.model.placement import listed_copies
from hesched.scheduling.model.plan import FRAME_MARK, FrameSlot
from hesched.scheduling.simulation import timing
from hesched.scheduling.simulation.simulator import decisions_of
from hesched.scheduling.simulation.timing import INPUT, LANE, REASONS, RELEASE, Hold, Inputs
from hesched.support.errors import PlanError, listing, require_type

ROUNDING = 1e-9
"""How far, as a share of the makespan, two times may be apart and still be the same."""
_MOST_TIES = 100
"""Thousands of steps of no length can finish together, and each would look through all the others."""

AnySlot = TaskSlot | TransferSlot


class Cause(NamedTuple):
    """The last thing that held a slot back. Other slots go by their places in the list that it came from."""

    reason: str
    """One of the simulator's reasons, ``nothing``, its ``frame``'s arrival, or a ``guess``."""
    on: int = NONE
    duration: float = 0.0
    handoff: float = 0.0
    """As in a ``Wait``."""
    unexplained: float = 0.0
    """From the end of the wait until the slot began."""
    inputs: Sequence[int] = ()
    """All the slots that bring it data."""


class _Needs(NamedTuple):
    """What a slot needs, but for a free lane."""

    lane: int
    last: Hold
    bringer: int
    """Of the input that ``last`` names."""
    inputs: list[int]

    def among(self, steps: Sequence[int]) -> "_Needs":
        """With the numbers that its frame's slots have in the whole timeline."""
        bringer = NONE if self.bringer == NONE else steps[self.bringer]
        return self._replace(bringer=bringer, inputs=[steps[each] for each in self.inputs])


def place_of(slot: AnySlot) -> str:
    return slot.device if isinstance(slot, TaskSlot) else slot.link


def bringers(
    items: Sequence[int], memory: int, makers: Sequence[int], copies: Mapping[tuple[int, int], int]
) -> list[int]:
    """The steps that bring these items to a memory: the copy to it, or else the step that makes the item."""
    steps = dict.fromkeys(copies.get((item, memory), makers[item]) for item in items)
    return [step for step in steps if step != NONE]


def observed_causes(slots: Sequence[AnySlot], timeline: Timeline, problem: Problem) -> list[Cause]:
    """For slots in order of finish: what the rules say that each waited for, given when the others ended."""
    require_type("problem", problem, Problem)
    if not timeline.frames:
        _require_tasks(slots, problem)
    frames = _frames_of(slots, timeline)
    arrivals = [_arrival(frame, timeline, problem) for frame in frames]
    try:
        needs = (_needs_in_frames if timeline.frames else _needs)(slots, arrivals, timeline, problem)
    except PlanError:  # Much the same tasks, but in other layouts or with other data between them.
        return guessed_causes(slots, timeline)

    causes: list[Cause] = []
    last_on_lane: dict[int, int] = {}
    for step, (slot, (lane, last, bringer, inputs)) in enumerate(zip(slots, needs, strict=True)):
        ahead = NONE if lane == NONE else last_on_lane.get(lane, NONE)
        last_on_lane[lane] = step
        free = -np.inf if ahead == NONE else slots[ahead].finish
        hold, others_until = timing.slot_after(Inputs(last, last), 0.0, 0.0, 0.0, free).wait
        reason, on = REASONS[hold.reason], {INPUT: bringer, LANE: ahead}.get(hold.reason, NONE)
        if hold.reason == RELEASE and frames[step] and hold.until == arrivals[step]:
            reason = "frame"
        elif hold.reason != RELEASE and on == NONE:
            reason = "nothing"
        until = min(max(hold.until, 0.0), slot.start)  # A GPU's clock need not quite agree with the host's.
        duration = max(until - max(others_until, 0.0), 0.0)
        causes.append(Cause(reason, on, duration, hold.handoff, _since(until, slot, timeline), inputs))
    return causes


def guessed_causes(slots: Sequence[AnySlot], timeline: Timeline) -> list[Cause]:
    """For slots in order of finish: whichever finished last before each one began, unless its frame came later."""
    finishes, causes = [slot.finish for slot in slots], []
    free: dict[str, float] = defaultdict(float)
    for step, (slot, frame) in enumerate(zip(slots, _frames_of(slots, timeline), strict=True)):
        done = bisect_right(finishes, slot.start, hi=step)
        until = finishes[done - 1] if done else 0.0
        if frame and until < frame.release <= slot.start:
            duration = max(frame.release - free[place_of(slot)], 0.0)
            causes.append(Cause("frame", NONE, duration, unexplained=_since(frame.release, slot, timeline)))
        else:
            tied = range(bisect_left(finishes, until), done)[-_MOST_TIES:]
            on = max(reversed(tied), key=lambda other: _kinship(slots[other], slot), default=NONE)
            causes.append(Cause("guess" if done else "nothing", on, unexplained=_since(until, slot, timeline)))
        free[place_of(slot)] = slot.finish
    return causes


def _since(time: float, slot: AnySlot, timeline: Timeline) -> float:
    return slot.start - time if slot.start - time > ROUNDING * timeline.makespan else 0.0


def _kinship(earlier: AnySlot, later: AnySlot) -> tuple[bool, bool]:
    """Of steps that finished together, how sure it is that ``later`` had to wait for this one."""
    if isinstance(earlier, TaskSlot):
        if isinstance(later, TaskSlot):
            return earlier.device == later.device, earlier.device == later.device
        return later.name.startswith(f"{earlier.name} -> "), earlier.device == later.source
    if isinstance(later, TaskSlot):
        return earlier.name.endswith(f" -> {later.name}"), earlier.target == later.device
    return False, place_of(earlier) == place_of(later)


def _require_tasks(slots: Sequence[AnySlot], problem: Problem) -> None:
    work = [slot for slot in slots if isinstance(slot, TaskSlot)]
    names = {slot.name for slot in work if not slot.is_permute} | {x.name for x in work}.intersection(problem.tasks)
    if strangers := (names ^ set(problem.tasks)) | {slot.device for slot in work}.difference(problem.devices):
        raise PlanError(f"the trace is not of this problem: only one of them has {listing(sorted(strangers))}")


def _frames_of(slots: Sequence[AnySlot], timeline: Timeline) -> list[FrameSlot | None]:
    by_number = defaultdict(list)
    for frame in timeline.frames:
        by_number[str(frame.number)].append(frame)

    def frame_of(name: str) -> FrameSlot | None:
        own = by_number.get(name.rpartition(FRAME_MARK)[2], ())
        return next((frame for frame in own if frame.model is None or name.startswith(f"{frame.model}/")), None)

    return [frame_of(slot.name) for slot in slots]


def _arrival(frame: FrameSlot | None, timeline: Timeline, problem: Problem) -> float:
    """When the lanes can begin with a frame. One that comes at a rate has a deadline, and lies ready beforehand."""
    if frame is None:
        return 0.0
    is_entered = isinstance(timeline, Plan) and frame.deadline is None
    return frame.release + (problem.machine.overheads.enter if is_entered else 0.0)


def _needs_in_frames(
    slots: Sequence[AnySlot], arrivals: Sequence[float], timeline: Timeline, problem: Problem
) -> list[_Needs]:
    """The frames of one number are one run of the problem. A model that lacks such a frame lends it another."""
    runs: dict[int, dict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for step, frame in enumerate(_frames_of(slots, timeline)):
        if frame is None:
            raise PlanError(f"{slots[step].name!r} is in no frame")
        runs[frame.number][frame.model].append(step)
    spare = {model: own for run in runs.values() for model, own in run.items()}
    problem, needs = problem.with_contention("link"), dict[int, _Needs]()
    for run in runs.values():
        steps = [step for own in (spare | run).values() for step in own]
        plain = [slots[step]._replace(name=slots[step].name.rpartition(FRAME_MARK)[0]) for step in steps]
        _require_tasks(plain, problem)
        found = dict(zip(steps, _needs(plain, [arrivals[step] for step in steps], timeline, problem), strict=True))
        needs |= {step: found[step].among(steps) for own in run.values() for step in own}
    return [needs[step] for step in range(len(slots))]


def _needs(slots: Sequence[AnySlot], arrivals: Sequence[float], timeline: Timeline, problem: Problem) -> list[_Needs]:
    """For the slots of one run of the problem."""
    work = {step: slot for step, slot in enumerate(slots) if isinstance(slot, TaskSlot)}
    transfers = {step: slot for step, slot in enumerate(slots) if isinstance(slot, TransferSlot)}
    problem = _with_all_work(problem, list(work.values()), timeline)
    task_of = {step: problem.graph.run_index(slot.name, slot.device) for step, slot in work.items()}
    task_step = sorted(task_of, key=task_of.__getitem__)
    copies = dict(zip(transfers, listed_copies(problem, list(transfers.values())).tolist(), strict=True))
    copy_step = {(item, target): step for step, (item, _, target, _, _) in copies.items()}

    model = _model(problem, timeline)
    if timeline.frames:
        model = model._replace(release=problem.releases + np.array([arrivals[step] for step in task_step]))
    device_of = np.array([problem.devices.index(work[step].device) for step in task_step], np.int64)
    times = timing.no_times(model, device_of)
    times.finish[:] = [slots[step].finish for step in task_step]
    times.copy_start[:] = times.copy_finish[:] = np.append(times.finish, 0.0)[model.flow.producer, None]
    for item, _, target, _, finish in copies.values():
        times.copy_finish[item, target] = finish

    makers, needs = np.array([*task_step, NONE])[model.flow.producer].tolist(), []
    for step, arrival in enumerate(arrivals):
        if step in copies:
            item, memory, target, _, _ = copies[step]
            lane, items = model.link_lane[memory, target], [item]
            last = timing.copy_input(model, times, item, target).arrived
            last = Hold(arrival, RELEASE, NONE, 0.0) if arrival > last.until else last
        else:
            task, device = task_of[step], device_of[task_of[step]]
            lane, memory, items = model.lane[device], model.memory[device], problem.graph.reads(task)
            last = timing.task_inputs(model, times, task, device).arrived
        bringer = NONE if last.item == NONE else copy_step.get((last.item, memory), makers[last.item])
        needs.append(_Needs(lane, last, bringer, bringers(items, memory, makers, copy_step)))
    return needs


def _with_all_work(problem: Problem, work: Sequence[TaskSlot], timeline: Timeline) -> Problem:
    """With the duplicates and the Permutes among its tasks."""
    if len(work) > len(problem.tasks):
        own = set(problem.tasks)
        tasks, permutes = [x for x in work if x.name in own], [x for x in work if x.name not in own]
        done = Plan(scheduler="", makespan=0.0, tasks=tasks, permutes=permutes, duplicates=timeline.duplicates)
        problem, _ = decisions_of(problem, done)
    if sorted(slot.name for slot in work) != sorted(problem.graph.plain_names):
        raise PlanError("the problem needs other Permutes")
    return problem


def _model(problem: Problem, timeline: Timeline) -> timing.CostModel:
    """Every copy has its own time, whether it queued or not. How long a real handoff took is not known."""
    problem = problem.with_contention("link") if problem.machine.links.has_ports else problem  # No run has ports.
    model = timing.cost_model(problem.under(timeline.executor))._replace(has_queues=True, is_classic=False, enter=0.0)
    return model if isinstance(timeline, Plan) else model._replace(handoff=0.0, wake=0.0)
