"""HEFT, run again whenever the run has strayed from its plan. It follows the idea of Sakellariou and Zhao, "A low-cost
rescheduling policy for efficient mapping of workflows on grid systems", Scientific Programming 12(4), 2004, with one
threshold in place of their slack for each task. Not checked against the paper's text.
"""

from collections.abc import Callable

import numpy as np

from hesched.scheduling.listing.partial import PartialSchedule, earliest_finish_device, place
from hesched.scheduling.listing.ranks import by_descending, upward
from hesched.scheduling.listing.timelines import book
from hesched.scheduling.model import NONE, Floats, Indices, Problem, ranks_of
from hesched.scheduling.online.policy import IN_PYTHON, Policy
from hesched.scheduling.online.state import RunState
from hesched.scheduling.scheduler import register
from hesched.scheduling.simulation import timing
from hesched.scheduling.simulation.knowledge import DONE, READY, RUNNING, WAITING, Knowledge
from hesched.support.errors import require
from hesched.support.jit import compiled_lean
from hesched.support.references import by_reference


@register("reheft")
class ReHEFT(Policy):
    """Online: it follows heft's plan, and plans the tasks that remain again when the run strays from it."""

    rules = IN_PYTHON

    def __init__(self, threshold: float = 0.02) -> None:
        """A task has strayed if it ends earlier or later than planned by this share of the first plan's length."""
        require(threshold >= 0, f"the threshold must be 0 or more, not {threshold}")
        self.threshold = threshold

    def caller(self, problem: Problem, knowledge: Knowledge, seat: int) -> Callable[[], object]:
        return _Replanner(problem, knowledge, seat, self.threshold)


class _Replanner:
    def __init__(self, problem: Problem, knowledge: Knowledge, seat: int, threshold: float) -> None:
        self._problem, self._knowledge, self._seat, self._threshold = problem, knowledge, seat, threshold
        self._state, self._tasks = RunState(problem, knowledge, seat), knowledge.tasks[seat]
        self._by_rank = by_descending(problem, upward(problem))
        self._due, self._leeway, self._gone = np.zeros(len(problem.tasks)), np.nan, NONE
        self._watched = np.zeros(0, np.int64)
        """The task that each device was running, or was to run next, at the last call."""

    def __call__(self) -> None:
        state, devices, gone = self._state, range(len(self._problem.devices)), self._knowledge.devices["is_gone"].sum()
        watched, now = self._tasks[self._watched], state.now
        lateness = now - self._due[self._watched]
        if gone != self._gone or (np.where(watched["stage"] == DONE, np.abs(lateness), lateness) > self._leeway).any():
            self._gone = gone
            self._plan(now)
        heads = self._knowledge.queues.heads(self._seat)
        running = [state.running(device) for device in devices if self._knowledge.devices[device]["seat"] == self._seat]
        self._watched = np.array([x for x in (*running, *heads[: len(devices)]) if x not in (None, NONE)], np.int64)

    def _plan(self, now: float) -> None:
        stage, state = self._tasks["stage"], self._state
        remaining = self._by_rank[np.isin(stage[self._by_rank], (WAITING, READY))]
        if np.isinf(self._knowledge.cost[remaining]).all(axis=1).any():
            remaining = remaining[:0]  # The run is lost, and will say so.
        schedule, busy_until = self._so_far(now)
        _place_each(schedule, remaining, self._knowledge.backend, busy_until)
        times = schedule.times
        self._due = now + times.finish
        if np.isnan(self._leeway):
            self._leeway = max(self._threshold, 1e-9) * float(times.finish.max(initial=0.0))
        remaining = remaining[np.argsort(-ranks_of(self._problem.order)[remaining], kind="stable")]
        for task in remaining[np.lexsort((times.finish[remaining], times.start[remaining]))].tolist():
            state.place(task, int(times.device[task]))

    def _so_far(self, now: float) -> tuple[PartialSchedule, Floats]:
        """A schedule whose time begins now, with the tasks that have begun, and when each device should be free."""
        knowledge, seat, schedule = self._knowledge, self._seat, PartialSchedule.empty(self._problem)
        has_begun, runners = self._tasks["stage"] >= RUNNING, knowledge.devices
        model = schedule.model._replace(release=np.maximum(schedule.model.release - now, 0.0), is_classic=False)
        times = timing.no_times(model, np.where(has_begun, self._tasks["device"], NONE), True)
        busy_until = np.where(runners["task"] == NONE, 0.0, np.maximum(runners["until"] - now, 0.0))
        times.finish[:] = times.issued[:] = np.where(self._tasks["stage"] == RUNNING, busy_until[times.device], 0.0)
        times.copy_start[:] = times.copy_finish[:] = np.where(knowledge.is_sent[seat], 0.0, NONE)
        schedule.is_dead_end[:] = np.isinf(knowledge.cost)
        schedule.layouts.made[:] = knowledge.made[seat, : len(schedule.layouts.made)]
        ahead = knowledge.tasks[knowledge.frames[: knowledge.frames.tolist().index(seat)]]  # The more urgent frames.
        queued = ahead[(ahead["stage"] < RUNNING) & (ahead["device"] != NONE)]
        busy_until += np.bincount(queued["device"], queued["length"], len(runners))
        return schedule._replace(model=model, times=times), busy_until


@compiled_lean
def _place_each(whole: PartialSchedule, order: Indices, backend: Indices, busy_until: Floats) -> None:
    schedule = by_reference(whole)
    for device, until in enumerate(busy_until):
        if until > 0:
            at_once = timing.Hold(0.0, timing.INPUT, NONE, 0.0)
            slot = timing.slot_after(timing.Inputs(at_once, at_once), 0.0, until, 0.0, 0.0)
            book(schedule.lanes, device, schedule.lanes.end[device], slot, False)
    for task in order:
        device = earliest_finish_device(schedule, task)
        place(schedule, task, device, backend[task, device], False)
