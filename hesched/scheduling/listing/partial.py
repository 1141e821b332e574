"""A schedule under construction, which every list scheduler and the board place their tasks in.

Placing a task books the copies that it needs on their links, then the task on its lane, then the copies that take its
outputs home. Each goes into the first gap where it delays nothing that is booked already, so a time, once given, is
final. The times come from ``timing``, as the simulator's do, and the order on each link goes into the plan. The
simulator therefore arrives at the same times again. The Permutes that a task is the first to need are part of its own
booking, just before it.

Where memories have ports, a copy needs a gap that both of its own have. Copies that share bandwidth are booked in the
same way, but that is only an estimate: a later one will slow those that it meets.

Times here count from the moment that the executor has been entered.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hesched.scheduling.listing import permuting
from hesched.scheduling.listing.permuting import LayoutState
from hesched.scheduling.listing.timelines import Timelines, book, first_gap, unbook
from hesched.scheduling.model import HOST, NONE, Flags, Floats, Indices, Placement, Problem, group
from hesched.scheduling.simulation import timing
from hesched.scheduling.simulation.timing import Caches, CostModel, Inputs, Slot, Times
from hesched.scheduling.ties import is_sooner
from hesched.support.jit import compiled_lean, lean, outlined
from hesched.support.references import by_reference

_TRIAL = np.dtype([(name, "i8") for name in ("lane", "row", "first", "step", "target")])
"""A booking that can be taken back. Its step is a task, or else an item that is copied to a target."""


class PartialSchedule(NamedTuple):
    model: CostModel
    times: Times
    backend: Indices
    caches: Caches
    layouts: LayoutState
    lanes: Timelines
    free: Floats
    """By lane: when its last task ends."""
    insertion: bool
    """Whether a task may go into a gap before that."""
    merges: bool
    """Whether bookings that touch become one. They cannot if a task of no length might want to go between."""
    is_dead_end: Flags
    """By task and device: whether missing links would cut the task's results off, or ``Room`` has closed it."""
    trials: np.ndarray[tuple[int, ...], np.dtype[np.void]]
    trial_count: Indices

    @classmethod
    def empty(cls, problem: Problem, insertion: bool = True) -> "PartialSchedule":
        model, tasks = timing.cost_model(problem)._replace(enter=0.0), len(problem.tasks)
        times = timing.no_times(model, np.full(tasks, NONE))
        times.copy_finish.fill(NONE)
        most_copies = len(model.flow.reads.members) + len(model.flow.size)
        most_bookings = tasks + most_copies * (2 if problem.machine.has_ports else 1)
        return cls(
            model,
            times,
            np.zeros(tasks, np.int64),
            timing.cold_caches(model),
            LayoutState.empty(problem),
            Timelines.empty(model.lanes, most_bookings),
            np.zeros(len(model.lane)),
            bool(insertion),
            bool(problem.least_cost.all()),
            _dead_ends(problem),
            np.empty(most_bookings, _TRIAL),
            np.zeros(1, np.int64),
        )

    def changing(self) -> list[np.ndarray]:
        """All that placing a task can write to. With these put back, the schedule is as it was."""
        lanes, layouts = self.lanes, self.layouts
        booked = lanes.first, lanes.end, lanes.limit, lanes.top, lanes.busy[: lanes.top[0]], self.free
        return [*self.times, self.backend, *self.caches, layouts.made, layouts.changed_for, *booked, self.is_dead_end]

    def placement(self, rank: Floats, tasks: Indices) -> Placement:
        """The decisions, once all tasks are placed. Those of no length at one moment keep the order of ``tasks``."""
        times = self.times
        if len(self.model.launch):  # Then they must also keep the order in which their lane's thread takes them.
            tasks = tasks[np.lexsort((-self.model.launch[tasks, times.device[tasks]], times.issued[tasks]))]
        order = tasks[np.lexsort((times.finish[tasks], times.start[tasks]))]
        placement = Placement(times.device, self.backend, order, rank)
        # A device that does its own copying takes each copy as it is released, between its tasks.
        has_link_order = self.model.has_queues and not len(self.model.is_relayed)
        return replace(placement, link_order=self._link_order(order)) if has_link_order else placement

    def _link_order(self, order: Indices) -> Indices | None:
        """The copies as booked, or ``None`` if every link and port has them in order of release anyway."""
        model, times = self.model, self.times
        item, target = np.nonzero(times.copy_finish != NONE)
        producer = model.flow.producer[item]
        # The extra element at the end is what a producer of NONE finds.
        source = np.append(model.memory[times.device], HOST)[producer]
        released = np.append(times.finish, -np.inf)[producer]
        position = np.append(np.argsort(order), NONE)[producer]
        booked = np.lexsort((position, times.copy_finish[item, target], times.copy_start[item, target]))
        for lane in (model.link_lane[source, target], model.port_lane[source, target]):
            by_lane = booked[np.argsort(lane[booked], kind="stable")]
            ahead, behind = by_lane[:-1], by_lane[1:]
            is_in_turn = np.where(
                producer[ahead] == producer[behind], item[ahead] < item[behind], released[ahead] < released[behind]
            )
            if not (is_in_turn | (lane[ahead] != lane[behind])).all():
                return np.column_stack([item[booked], target[booked]])
        return None


def _dead_ends(problem: Problem) -> Flags:
    machine, is_dead_end = problem.machine, np.zeros(problem.cost.shape, np.bool_)
    if machine.links.is_complete:
        return is_dead_end
    linked = np.isfinite(machine.links.time(machine.memory[:, None], machine.memory, 0.0))
    for task in problem.order[::-1]:
        viable = np.isfinite(problem.cost[task]) & ~is_dead_end[task]
        is_dead_end[problem.predecessors(task)] |= ~(linked & viable).any(axis=1)
    return is_dead_end


class Option(NamedTuple):
    """What a task would get on one device with one backend."""

    start: float
    """Infinite if it cannot run there, or if missing links would cut it off."""
    duration: float
    way_home: float
    """From its finish until those of its results that are outputs are in host memory."""


@lean
def best_backend(schedule: PartialSchedule, task: int, device: int) -> int:
    """The one under which the task costs least on the device, with the Permutes around it; the first among equals."""
    model, best, least = schedule.model, 0, np.inf
    if model.cost.shape[2] == 1:
        return best
    for backend in range(model.cost.shape[2]):
        cost = model.cost[task, device, backend] + permuting.caused(model, schedule.layouts, task, device, backend)
        if cost < least:
            best, least = backend, cost
    return best


@lean
def weigh(schedule: PartialSchedule, task: int, device: int, backend: int, to_beat: float) -> Option:
    """What would happen if the task were placed there. Its producers must be placed.

    The start may be given as infinite if the task cannot finish before ``to_beat``.
    """
    model = schedule.model
    duration = _duration(schedule, task, device, backend)
    if duration == np.inf or schedule.is_dead_end[task, device]:
        return Option(np.inf, duration, 0.0)
    if model.has_queues:
        start, way_home = _try_with_copies(schedule, task, device, backend)
    else:
        inputs = timing.task_inputs(model, schedule.times, task, device)
        if inputs.arrived.until + duration >= to_beat:  # It would lose even on an idle device, so no gap is sought.
            return Option(np.inf, duration, 0.0)
        _, slot, permuting_time = _fit(schedule, task, device, backend, inputs, duration)
        start, way_home = slot.start + permuting_time, 0.0
        for item in group(model.flow.writes, task):
            if model.flow.is_output[item]:
                way_home = max(way_home, timing.link_time(model, model.memory[device], HOST, model.flow.size[item]))
    return Option(start, duration, way_home) if way_home < np.inf else Option(np.inf, duration, 0.0)


@lean
def _try_with_copies(schedule: PartialSchedule, task: int, device: int, backend: int) -> tuple[float, float]:
    """Copies that queue can hold each other up, so the only way to know their times is to book them."""
    flow, times, mark = schedule.model.flow, schedule.times, schedule.trial_count[0]
    place(schedule, task, device, backend, True)
    start, finish = times.start[task], times.finish[task]
    home = finish
    for item in group(flow.writes, task):
        if flow.is_output[item]:
            home = max(home, times.copy_finish[item, HOST])
    take_back(schedule, mark)
    return start, home - finish


@outlined
def earliest_finish_device(schedule: PartialSchedule, task: int) -> int:
    """The device on which the task's results would be where they are needed soonest; the first among equals."""
    model, best, soonest = schedule.model, NONE, np.inf
    for device in range(len(model.lane)):
        option = weigh(schedule, task, device, best_backend(schedule, task, device), soonest)
        finish = option.start + option.duration + option.way_home
        if is_sooner(finish, soonest) or (best == NONE and option.duration < np.inf):
            best, soonest = device, finish
    return best


@lean
def fill_options(schedule: PartialSchedule, task: int, start: Floats, duration: Floats, way_home: Floats) -> None:
    """Weigh the task on each device, with its best backend there, into three arrays by device.

    A task that is cut off everywhere gets a start of zero wherever it can run. Its plan is lost in any case, and the
    simulator will name the link that is missing.
    """
    is_lost = True
    for device in range(len(start)):
        start[device], duration[device], way_home[device] = weigh(
            schedule, task, device, best_backend(schedule, task, device), np.inf
        )
        is_lost = is_lost and start[device] == np.inf
    if is_lost:
        for device in range(len(start)):
            start[device] = 0.0 if duration[device] < np.inf else np.inf


@outlined
def place(schedule: PartialSchedule, task: int, device: int, backend: int, on_trial: bool) -> None:
    """Put the task at its earliest start, with the device's best backend if that is ``NONE``."""
    model, lane = schedule.model, schedule.model.lane[device]
    if backend == NONE:
        backend = best_backend(schedule, task, device)
    if model.has_queues:
        for item in group(model.flow.reads, task):
            _book_copy(schedule, item, model.memory[device], on_trial)

    inputs = timing.task_inputs(model, schedule.times, task, device)
    row, slot, permuting_time = _fit(
        schedule, task, device, backend, inputs, _duration(schedule, task, device, backend)
    )
    _book(schedule, lane, row, slot, on_trial, task, NONE)
    schedule.times.device[task], schedule.backend[task] = device, backend
    timing.record_task(model, schedule.times, task, slot)
    schedule.times.start[task] += permuting_time
    timing.fill_caches(model, schedule.caches, task, device)
    permuting.record(model, schedule.layouts, task, device, backend)
    if not on_trial and slot.finish < np.inf:
        schedule.free[lane] = max(schedule.free[lane], slot.finish)

    if model.has_queues:
        for item in group(model.flow.writes, task):
            if model.flow.is_output[item]:
                _book_copy(schedule, item, HOST, on_trial)


@compiled_lean
def place_one(schedule: PartialSchedule, task: int, device: int, backend: int) -> None:
    """``place``, for Python code."""
    place(by_reference(schedule), task, device, backend, False)


@compiled_lean
def soonest_device(schedule: PartialSchedule, task: int) -> int:
    """``earliest_finish_device``, for Python code."""
    return earliest_finish_device(by_reference(schedule), task)


@lean
def take_back(schedule: PartialSchedule, mark: int) -> None:
    """Undo what was placed on trial since ``trial_count`` stood at ``mark``."""
    model, times = schedule.model, schedule.times
    for number in range(schedule.trial_count[0] - 1, mark - 1, -1):
        trial = schedule.trials[number]
        lane, step, target = trial["lane"], trial["step"], trial["target"]
        unbook(schedule.lanes, lane, trial["row"], trial["first"])
        if target != NONE:
            times.copy_finish[step, target] = NONE
            continue
        if timing.reads_through_cache(model, step, times.device[step]):
            for item in group(model.flow.reads, step):
                if schedule.caches.reader[item, lane] == step:
                    schedule.caches.reader[item, lane] = NONE
        permuting.forget(model, schedule.layouts, step, times.device[step])
        timing.forget_task(model, times, step)
    schedule.trial_count[0] = mark


@lean
def _duration(schedule: PartialSchedule, task: int, device: int, backend: int) -> float:
    model = schedule.model
    cost = model.cost[task, device, backend] + timing.read_time(model, schedule.caches, task, device)
    return float(cost + timing.subgraph_time(model, schedule.times, task, device))


@lean
def _fit(
    schedule: PartialSchedule, task: int, device: int, backend: int, inputs: Inputs, duration: float
) -> tuple[int, Slot, float]:
    """The row and the times of the task's booking, and how much of that is the Permutes before it."""
    model, caches, lane = schedule.model, schedule.caches, schedule.model.lane[device]
    not_before = 0.0 if schedule.insertion else schedule.free[lane]
    if timing.takes_subgraphs(model, device):  # In a gap, the task would change which others pay the delay.
        not_before = max(not_before, timing.last_finish(model, schedule.times, device))
    if timing.reads_through_cache(model, task, device):
        # Ahead of the task that pays to bring an input to this core, it would be the one to pay, and change that task.
        for item in group(model.flow.reads, task):
            is_far = model.flow.producer[item] != NONE and model.flow.size[item] * (1 - caches.written[item, lane]) > 0
            if is_far and caches.reader[item, lane] != NONE:
                not_before = max(not_before, schedule.times.finish[caches.reader[item, lane]])
    inputs, before = permuting.lead_in(model, schedule.times, schedule.layouts, task, device, backend, inputs)
    launch = timing.launch_time(model, task, device)
    row, slot = first_gap(schedule.lanes, lane, inputs, launch, before + duration, not_before)
    return row, slot, before


@lean
def _book_copy(schedule: PartialSchedule, item: int, target: int, on_trial: bool) -> None:
    source = timing.source_of(schedule.model, schedule.times, item)
    stop = timing.last_stop(schedule.model, source, target)
    for leg in range(2):  # As a loop, so that the booking is compiled in only once.
        _book_leg(schedule, item, stop if leg else source, target if leg else stop, on_trial)


@lean
def _book_leg(schedule: PartialSchedule, item: int, source: int, target: int, on_trial: bool) -> None:
    model, times = schedule.model, schedule.times
    if source != target and times.copy_finish[item, target] == NONE:
        link, port, not_before = model.link_lane[source, target], model.port_lane[source, target], 0.0
        inputs = timing.copy_input(model, times, item, target)
        duration = timing.link_time(model, source, target, model.flow.size[item])
        while True:  # Each lane in turn moves the copy on to its own next gap, until they agree.
            row, slot = first_gap(schedule.lanes, link, inputs, 0.0, duration, not_before)
            if port == link:
                break
            port_row, at_port = first_gap(schedule.lanes, port, inputs, 0.0, duration, slot.start)
            if at_port.start == slot.start:
                _book(schedule, port, port_row, slot, on_trial, item, target)
                break
            not_before = at_port.start
        _book(schedule, link, row, slot, on_trial, item, target)
        timing.record_copy(model, times, item, target, slot)


@lean
def _book(schedule: PartialSchedule, lane: int, row: int, slot: Slot, on_trial: bool, step: int, target: int) -> None:
    if on_trial:
        trial = schedule.trials[schedule.trial_count[0]]
        trial["lane"], trial["row"], trial["first"] = lane, row, schedule.lanes.first[lane]
        trial["step"], trial["target"] = step, target
        schedule.trial_count[0] += 1
    book(schedule.lanes, lane, row, slot, schedule.merges and not on_trial)
