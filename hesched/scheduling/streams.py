"""Predicting how a plan serves streams of frames, from its problem alone."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hesched.scheduling.analysis.memory_use import memory_use
from hesched.scheduling.model import (
    HOST,
    NONE,
    PERMUTE,
    Groups,
    Indices,
    Picker,
    Placement,
    Plan,
    Problem,
    TaskSlot,
    TransferSlot,
    transfer_slots,
)
from hesched.scheduling.model.frames import ByModel, Demand, FrameSource, FrameTimes, first_frames, priorities
from hesched.scheduling.model.plan import FRAME_MARK, FrameSlot
from hesched.scheduling.simulation.events import Simulation
from hesched.scheduling.simulation.frame_events import Arrivals, FrameSteps, StepRecords, run_frames
from hesched.scheduling.simulation.interference import frames_interference_times
from hesched.scheduling.simulation.simulator import decisions_of, require_completion, simulated
from hesched.scheduling.simulation.timing import cost_model
from hesched.support.errors import require, require_type

_SAMPLED_STEPS = 100_000
"""Interference is worked out from so many of the first steps."""


@dataclass(frozen=True, eq=False, repr=False)
class StreamPrediction:
    """What the simulator expects of each stream."""

    streams: tuple[FrameTimes, ...]
    load: float | None
    """The share of its time that the busiest lane would need to serve every frame. Without rates there is none."""
    plan: Plan
    """The first few frames, for a chart."""

    def __repr__(self) -> str:
        return f"<StreamPrediction: {', '.join(map(repr, self.streams))}>"


def simulate_stream(
    problem: Problem,
    plan: Plan,
    *,
    frames: int | None = None,
    fps: ByModel | None = None,
    seconds: float | None = None,
    deadline: ByModel | None = None,
    in_flight: int | None = None,
) -> StreamPrediction:
    """Predict a plan's latencies over so many ``frames``, or at a rate of ``fps`` for ``seconds``.

    For a joined problem, ``fps`` and ``deadline`` may be dicts by label. Each model is then a stream of its own.
    """
    require_type("problem", problem, Problem)
    require_type("plan", plan, Plan)
    misfit = f"in a stream each link carries one copy at a time, so the contention cannot be {problem.contention!r}"
    require(not problem.machine.links.has_ports, misfit)
    sources = Demand(frames, fps, seconds, deadline, in_flight).sources(plan)
    seats = max(source.in_flight for source in sources)
    uses = memory_use(problem, plan) if problem.constraints.capacity else []
    full = [
        x.memory for x in uses if x.capacity is not None and x.resident + seats * (x.peak - x.resident) > x.capacity
    ]
    return predict_streams(problem, plan, sources, full)


def predict_streams(
    problem: Problem, plan: Plan, sources: Sequence[FrameSource], shared: Collection[str]
) -> StreamPrediction:
    """In the ``shared`` memories, each stream's frames take turns."""
    machine = replace(problem.machine, links=replace(problem.machine.links, exclusive=True))
    if sources[0].fps:  # Such frames lie in their seats before they are due, and the lanes are awake for them.
        machine = replace(machine, overheads=replace(machine.overheads, enter=0.0, leave=0.0))
    problem, placement = decisions_of(replace(problem, machine=machine), plan)
    frame = simulated(problem, placement)
    require_completion(problem, placement, frame)
    steps, tasks = _steps(problem, placement, frame, sources, shared), len(problem.tasks)
    # The run pays a subgraph's delay where the plan opens one, whatever other frames do in between.
    model = cost_model(problem)._replace(subgraph_delay=np.zeros(0))

    def run(own: Sequence[FrameSource], most_records: int) -> tuple[list[FrameTimes], StepRecords]:
        seats, frames = (
            np.cumsum([0, *counts]) for counts in zip(*((x.in_flight, x.frames) for x in own), strict=True)
        )
        arrivals = Arrivals(np.array([x.interval for x in own]), seats, frames, np.concatenate(priorities(own)))
        release, finish, records = run_frames(model, steps, arrivals, most_records)
        parts = zip(own, np.split(release, frames[1:-1]), np.split(finish, frames[1:-1]), strict=True)
        return [FrameTimes(x, x.due_times() if x.fps else a, b) for x, a, b in parts], records

    busy = steps.duration.copy()
    if (terms := problem.machine.interference) and len(set(steps.lane[:tasks].tolist())) > 1:
        records = run(sources, _SAMPLED_STEPS)[1]
        ran = records[records["step"] < tasks]
        runs = placement, frame, ran["step"], ran["start"], ran["finish"]
        steps.duration[:tasks] += frames_interference_times(problem, *runs)
        # A lane has to wake only because it was idle, so that is no part of its load.
        sleepless = replace(problem.machine, interference=replace(terms, wake_latency=0.0))
        busy[:tasks] += frames_interference_times(replace(problem, machine=sleepless), *runs)
    shown = first_frames(sources)
    return StreamPrediction(
        tuple(run(sources, 0)[0]),
        _load(steps._replace(duration=busy), sources),
        _chart_plan(problem, plan, placement, steps, *run(shown, max(x.frames for x in shown) * len(steps.lane))),
    )


def with_deadlines(problem: Problem, demand: Demand) -> Problem:
    """Each model's last tasks are due when its frames are, for the schedulers that heed deadlines."""
    sinks = np.setdiff1d(np.arange(len(problem.tasks)), problem.graph.items.dependencies()[1]).tolist()
    deadlines = {
        task: deadline
        for label, deadline in demand.deadlines.items()
        for task in sinks
        if label is None or problem.tasks[task].startswith(f"{label}/")
    }
    return replace(problem, constraints=replace(problem.constraints, deadline=deadlines)) if deadlines else problem


def weighted_by_rates(problem: Problem, demand: Demand) -> Problem:
    """Each model's tasks cost in proportion to its rate, so that a plan with a short period spreads the real load."""
    weight, costs, fastest = np.ones(len(problem.tasks)), problem.costs, max(demand.rates.values())
    for label, fps in demand.rates.items():
        weight[[name.startswith(f"{label}/") for name in problem.tasks]] = fps / fastest
    launch = None if costs.launch is None else costs.launch * weight[:, None]
    return replace(problem, costs=replace(costs, table=costs.table * weight[:, None, None], launch=launch))


def _steps(
    problem: Problem, placement: Placement, frame: Simulation, sources: Sequence[FrameSource], shared: Collection[str]
) -> FrameSteps:
    """Each lane keeps the order that it has in the simulation of one frame."""
    machine, items, device, copies = problem.machine, problem.graph.items, placement.device, frame.copies.copy()
    tasks, memory = len(device), machine.memory[device]
    count, copy_steps = tasks + len(copies), tasks + np.arange(len(copies))
    bringer = np.repeat(items.producer[:, None], len(machine.links.memories), axis=1)
    bringer[copies["item"], copies["target"]] = copy_steps
    before = np.append(bringer[items.read_item, memory[items.read_task]], bringer[copies["item"], copies["source"]])
    before, after = before[before != NONE], np.append(items.read_task, copy_steps)[before != NONE]

    names = [*problem.tasks, *map(problem.graph.item_name, copies["item"].tolist())]
    stream = np.zeros(count, np.int64)
    for index, source in enumerate(sources):
        stream[[name.startswith(source.prefix) for name in names]] = index
    require((stream[before] == stream[after]).all(), "models at their own rates cannot read each other's results")
    lanes = np.append(machine.lane[device], machine.link_lane[copies["source"], copies["target"]])
    used, lane = np.unique(lanes, return_inverse=True)

    start, finish = np.append(frame.start, copies["start"]), np.append(frame.finish, copies["finish"])
    duration = np.append(placement.durations(problem), copies["finish"] - copies["start"])
    launch = np.zeros(count)
    if problem.costs.launch is not None:
        launch[:tasks] = problem.costs.launch[np.arange(tasks), device]
    if len(turns := frame.times.turns):
        duration[:tasks] += machine.subgraph_delays[device] * (turns["handed"][:tasks] == frame.start)
    # Steps that take no time can tie. A copy then comes straight after its producer, and one of an input first.
    completion = np.append(np.argsort(frame.completed), NONE)
    turn = np.append(completion[:-1], completion[items.producer[copies["item"]]] + 0.5)
    order = np.lexsort((turn, finish, start, lane, stream))
    queues = (stream * len(used) + lane)[order]
    first = np.searchsorted(queues, np.arange(len(sources))[:, None] * len(used) + np.arange(len(used) + 1))
    by_rank = np.argsort(np.argsort(-np.append(placement.ranks, np.full(len(copies), np.inf)), kind="stable"))

    uses = np.zeros((count, len(machine.links.memories)), np.bool_)
    uses[np.arange(tasks), memory] = uses[copy_steps, copies["source"]] = uses[copy_steps, copies["target"]] = True
    in_turns = [at for at, name in enumerate(machine.links.memories) if name in shared and at != HOST]
    return FrameSteps(
        device=device,
        copies=copies,
        stream=stream,
        lane=lane.astype(np.int64),
        duration=duration,
        launch=launch,
        producers=np.bincount(after, minlength=count),
        followers=Groups.of(before, after, count),
        order=order,
        first=first,
        position=by_rank if machine.executor.picker is Picker.FIRST_READY else np.zeros(0, np.int64),
        takes_turns=np.ascontiguousarray(uses[:, in_turns]),
    )


def _load(steps: FrameSteps, sources: Sequence[FrameSource]) -> float | None:
    if not sources[0].fps:
        return None
    rates = np.array([source.fps for source in sources])[steps.stream]
    return float(max(np.bincount(steps.lane, own * rates).max(initial=0.0) for own in (steps.duration, steps.launch)))


def _chart_plan(
    problem: Problem,
    plan: Plan,
    placement: Placement,
    steps: FrameSteps,
    streams: Sequence[FrameTimes],
    records: StepRecords,
) -> Plan:
    planned = {slot.name: slot for slot in plan.tasks}
    slots: list[TaskSlot | TransferSlot] = [
        planned.get(name) or TaskSlot(name, problem.devices[device], 0.0, 0.0, type=PERMUTE)
        for name, device in zip(problem.tasks, placement.device.tolist(), strict=True)
    ]
    slots += transfer_slots(problem, steps.copies)
    numbers: Indices = np.concatenate([np.arange(stream.source.frames) for stream in streams])
    timed = (
        (int(numbers[frame]), slots[step]._replace(start=start, finish=finish))
        for frame, step, start, finish in records.tolist()
    )
    about: dict[str, Any] = {name: getattr(plan, name) for name in ("scheduler", "executor", "devices")}
    return Plan(**about, origin=problem.origin, **timeline_of_frames(streams, timed))


def timeline_of_frames(
    streams: Sequence[FrameTimes], slots: Iterable[tuple[int, TaskSlot | TransferSlot]]
) -> dict[str, Any]:
    """The fields of a plan or a trace of several frames. Each slot comes with its frame's number."""
    named = sorted((slot._replace(name=f"{slot.name}{FRAME_MARK}{n}") for n, slot in slots), key=lambda x: x.start)
    work = [slot for slot in named if isinstance(slot, TaskSlot)]
    frames = tuple(
        FrameSlot(
            stream.source.label,
            number,
            release,
            stream.source.deadline and release + stream.source.deadline,
            None if np.isnan(finish) else finish,
        )
        for stream in streams
        for number, (release, finish) in enumerate(zip(stream.release.tolist(), stream.finish.tolist(), strict=True))
    )
    return {
        "makespan": max(frame.finish or 0.0 for frame in frames),
        "tasks": tuple(slot for slot in work if not slot.is_permute),
        "permutes": tuple(slot for slot in work if slot.is_permute),
        "transfers": tuple(slot for slot in named if isinstance(slot, TransferSlot)),
        "frames": frames,
    }
