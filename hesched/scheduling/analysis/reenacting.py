"""The simulation that a plan's figures and explanations are read from.

Following a plan's decisions nearly always gives its times back. But a plan does not say when a policy took them, and
one may place a task late, move it after its inputs have left, or lose it with its device.

    cpu    [ a ]        [ b ]
    link        [a]                 b went to the GPU, which dropped out. Had it been on the CPU
    gpu            [ b ✕            from the start, it would have followed a at once, and needed no copy.

Such a plan keeps the times that it has. The rules of time say what each step waited for, and whatever they do not
account for was a wait for the policy's decision.
"""

from contextlib import suppress

import numpy as np

from hesched.scheduling.model import NONE, Copies, Floats, Placement, Plan, Problem, listed_copies
from hesched.scheduling.simulation import timing
from hesched.scheduling.simulation.checker import check
from hesched.scheduling.simulation.event_progress import WAIT
from hesched.scheduling.simulation.events import Simulation
from hesched.scheduling.simulation.simulator import decisions_of, simulated
from hesched.scheduling.simulation.timing import DECISION, Hold, Holds, Inputs, Slot
from hesched.support.errors import PlanError

_ROUNDING = 1e-9
"""How far, as a share of the makespan, two times may be apart and still be the same."""


def reenacted(given: Problem, plan: Plan, records: bool = False) -> tuple[Problem, Placement, Simulation]:
    """The problem has the Permutes among its tasks. With ``records``, there is also what each step waited for."""
    problem, placement = decisions_of(given, plan)
    simulation = simulated(problem, placement, records=records)
    if plan.fetch and not plan.edited and not _has_times(problem, plan, simulation):
        with suppress(PlanError):  # It is a plan for other costs, so only its decisions count.
            check(given, plan)
            simulation = _Reenactment(problem, placement, plan).simulation()
    return problem, placement, simulation


def _has_times(problem: Problem, plan: Plan, simulation: Simulation) -> bool:
    written = [slot.finish for slot in plan.work] + sorted(copy.finish for copy in plan.transfers)
    graph = problem.graph
    own = [simulation.finish[graph.run_index(*slot[:2])] for slot in plan.work if slot.name in graph.index]
    own += sorted(simulation.copies["finish"])
    return len(own) == len(written) and np.allclose(own, written, 0.0, _ROUNDING * plan.makespan)


class _Reenactment:
    """Steps are numbered as in the simulator's record: through the tasks, then their launches, then the copies."""

    def __init__(self, problem: Problem, placement: Placement, plan: Plan) -> None:
        self._model = model = timing.cost_model(problem)._replace(is_classic=False)
        self._times = times = timing.no_times(model, placement.device, True)
        self._copies: Copies = listed_copies(problem, plan.transfers)
        self._order, self._makespan, self._tasks = placement.order, plan.makespan, len(problem.tasks)
        for slot in plan.work:
            task = problem.graph.run_index(slot.name, slot.device)
            times.start[task], times.finish[task] = slot.start, slot.finish
        times.copy_finish.fill(NONE)
        for item, _, target, start, finish in self._copies.tolist():
            times.copy_start[item, target], times.copy_finish[item, target] = start, finish
        self._completed = self._order[np.argsort(times.finish[self._order], kind="stable")]
        self._finishes: Floats = times.finish[self._completed]
        self._waits = np.zeros(2 * self._tasks + len(self._copies), WAIT)
        self._last_on_lane: dict[int, tuple[int, float]] = {}
        self._last_on_thread: dict[int, tuple[int, float]] = {}
        """By lane: a step, and its end."""

    def simulation(self) -> Simulation:
        times, copies, order = self._times, self._copies, self._order
        steps = np.append(order, 2 * self._tasks + np.arange(len(copies)))
        start, finish = np.append(times.start[order], copies["start"]), np.append(times.finish[order], copies["finish"])
        for step in steps[np.lexsort((finish, start))].tolist():
            if step < self._tasks:
                self._take_task(step)
            else:
                self._take_copy(step)
        return Simulation(
            times.start, times.finish, times.issued, self._completed, copies, self._makespan, self._waits, times
        )

    def _take_task(self, task: int) -> None:
        model, times, device = self._model, self._times, self._times.device[task]
        lane, launch, finish = model.lane[device], timing.launch_time(model, task, device), times.finish[task]
        ahead, lane_free = self._last_on_lane.get(lane, (NONE, model.enter))
        launched_ahead, thread_free = self._last_on_thread.get(lane, (NONE, model.enter))
        inputs = timing.task_inputs(model, times, task, device)
        slot = self._slot(inputs, launch, times.start[task], thread_free, lane_free)
        slot = slot._replace(finish=finish, issued=slot.issued if launch else finish)
        timing.record_task(model, times, task, slot)
        self._record(task, slot.wait, ahead)
        self._record(self._tasks + task, slot.launch_wait, launched_ahead)
        self._occupy(lane, task, slot.start, finish)
        self._last_on_thread[lane] = self._tasks + task if launch else task, slot.issued

    def _take_copy(self, step: int) -> None:
        item, source, target, start, finish = self._copies[step - 2 * self._tasks].tolist()
        link = self._model.link_lane[source, target]
        ahead, free = self._last_on_lane.get(link, (NONE, self._model.enter))
        inputs = timing.copy_input(self._model, self._times, item, target)
        self._record(step, self._slot(inputs, 0.0, start, free, free).wait, ahead)
        self._occupy(link, step, start, finish)

    def _occupy(self, lane: int, step: int, start: float, finish: float) -> None:
        """The order of steps of no length is not known, and a guess could have them wait for each other in a circle."""
        if lane != NONE and finish > start:
            self._last_on_lane[lane] = step, finish

    def _slot(self, inputs: Inputs, launch: float, start: float, thread_free: float, lane_free: float) -> Slot:
        slot = timing.slot_after(inputs, launch, 0.0, thread_free, lane_free)
        if slot.start < start - _ROUNDING * self._makespan:
            inputs = timing.after_decision(inputs, self._decision_at(start - launch), -np.inf)
            slot = timing.slot_after(inputs, launch, 0.0, thread_free, lane_free)
        return slot._replace(start=start)

    def _decision_at(self, time: float) -> Hold:
        """It is put down to the task that ended last before it, but not to one of no length that began with it."""
        ended = int(np.searchsorted(self._finishes, time + _ROUNDING * self._makespan))
        while ended and self._times.start[self._completed[ended - 1]] >= time - _ROUNDING * self._makespan:
            ended -= 1
        if not ended:
            return Hold(time, DECISION, NONE, 0.0)
        return Hold(time, DECISION, int(self._completed[ended - 1]), max(time - self._finishes[ended - 1], 0.0))

    def _record(self, step: int, wait: Holds, ahead: int) -> None:
        hold = wait.last
        self._waits[step] = *hold, hold.until - max(wait.others_until, self._model.enter), ahead
