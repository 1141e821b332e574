"""Predicting how a plan serves streams of frames, from its problem alone."""

from collections.abc import Collection, Iterable, Iterator, Sequence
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
    permute_name,
)
from hesched.scheduling.model.frames import (
    SAMPLED_STEPS,
    ByModel,
    Demand,
    FrameSource,
    FrameTimes,
    first_frames,
    sampled_frames,
)
from hesched.scheduling.model.layouts import LAYOUTS
from hesched.scheduling.model.plan import FRAME_MARK, FrameSlot
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.online.frames import OnlineStreams
from hesched.scheduling.simulation.dispatcher import FETCH, START
from hesched.scheduling.simulation.events import Simulation
from hesched.scheduling.simulation.frame_events import run_frames
from hesched.scheduling.simulation.frame_plans import FrameSteps, PlannedFrames
from hesched.scheduling.simulation.frame_seats import STEP, Arrivals, FrameProgress, Rows
from hesched.scheduling.simulation.interference import frames_interference_times, online_interference_times
from hesched.scheduling.simulation.simulator import decisions_of, require_completion, simulated
from hesched.scheduling.simulation.timing import cost_model
from hesched.support.errors import require, require_type
from hesched.support.references import held


@dataclass(frozen=True, eq=False, repr=False)
class StreamPrediction:
    """What the simulator expects of each stream."""

    streams: tuple[FrameTimes, ...]
    load: float | None
    """The share of its time that the busiest lane would need to serve every frame. Without rates there is none."""
    plan: Plan
    """The first few frames, for a chart."""
    problem: Problem
    """Of one frame."""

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
    A plan's ``policy`` decides for each frame anew. It goes by its own estimates, and the times are ``problem``'s.
    """
    require_type("problem", problem, Problem)
    require_type("plan", plan, Plan)
    misfit = f"in a stream each link carries one copy at a time, so the contention cannot be {problem.contention!r}"
    require(not problem.machine.links.has_ports, misfit)
    sources = Demand(frames, fps, seconds, deadline, in_flight).sources(plan)
    seats = max(source.in_flight for source in sources)
    uses = memory_use(problem, _as_run(plan)) if problem.constraints.capacity else []
    full = [
        x.memory for x in uses if x.capacity is not None and x.resident + seats * (x.peak - x.resident) > x.capacity
    ]
    return predict_streams(problem, plan, sources, full)


def predict_streams(
    problem: Problem, plan: Plan, sources: Sequence[FrameSource], shared: Collection[str]
) -> StreamPrediction:
    """In the ``shared`` memories, each stream's frames take turns."""
    require(not problem.machine.slowdowns, "streams cannot be predicted for devices that slow down or drop out")
    machine = replace(problem.machine, links=replace(problem.machine.links, exclusive=True))
    if sources[0].fps:  # Such frames lie in their seats before they are due, and the lanes are awake for them.
        machine = replace(machine, overheads=replace(machine.overheads, enter=0.0, leave=0.0))
    predict = _under_policy if plan.policy else _as_planned
    return predict(replace(problem, machine=machine).under(plan.executor), _as_run(plan), sources, shared)


def _as_run(plan: Plan) -> Plan:
    """A policy's plan that has lost its policy is run like any other, with each copy made as soon as it can be."""
    return replace(plan, fetch=None, callback=0.0) if plan.fetch and not plan.policy else plan


def _as_planned(
    given: Problem, plan: Plan, sources: Sequence[FrameSource], shared: Collection[str]
) -> StreamPrediction:
    problem, placement = decisions_of(given, plan)
    frame = simulated(problem, placement)
    require_completion(problem, placement, frame)
    steps, tasks = _steps(problem, placement, frame, sources, shared), len(problem.tasks)
    # The run pays a subgraph's delay where the plan opens one, whatever other frames do in between.
    model = cost_model(problem)._replace(subgraph_delay=np.zeros(0))

    lanes = steps.rows["lane"].max(initial=NONE) + 1

    def run(own: Sequence[FrameSource], most_records: int = 0) -> FrameProgress:
        state = FrameProgress.before(model, Arrivals.of(own), steps.rows, placement.device, lanes, most_records)
        run_frames(held(state), held(PlannedFrames.of(steps)), None, False)
        return state

    busy = steps.rows.copy()
    if problem.machine.interference and len(set(busy["lane"][:tasks].tolist())) > 1:
        ran = run(sources, SAMPLED_STEPS).ran
        steps.rows["duration"][:tasks] += frames_interference_times(problem, placement, frame, ran)
        busy["duration"][:tasks] += frames_interference_times(_sleepless(problem), placement, frame, ran)
    shown = first_frames(sources)
    return StreamPrediction(
        _frame_times(sources, run(sources)),
        _load(busy, steps.stream, sources),
        _chart_plan(problem, plan, shown, run(shown, max(x.frames for x in shown) * len(busy))),
        given,
    )


def _under_policy(
    problem: Problem, plan: Plan, sources: Sequence[FrameSource], shared: Collection[str]
) -> StreamPrediction:
    if shared and any(source.in_flight > 1 for source in sources):
        raise NoRoomError(
            f"{min(shared)!r} has no room for the tensors of so many frames, and under a policy frames cannot take "
            "turns there; lower in_flight"
        )
    stream = _streams_of(problem.tasks, sources, *problem.graph.items.dependencies()[1:])
    streams = busy = OnlineStreams.of(plan.policy, problem, stream == np.arange(len(sources))[:, None])
    sample, shown = sampled_frames(sources, len(problem.tasks)), first_frames(sources)
    if problem.machine.interference:
        firsts = [own._replace(frames=min(own.frames, x.frames)) for own, x in zip(sources, sample, strict=True)]
        ran, cost = streams.serve(Arrivals.of(firsts), records=True).state.ran, streams.cost
        if len(np.unique(ran["device"][ran["kind"] == START])) > 1:
            streams = streams.longer_by(online_interference_times(problem, ran, cost))
            busy = busy.longer_by(online_interference_times(_sleepless(problem), ran, cost))
    return StreamPrediction(
        _frame_times(sources, streams.serve(Arrivals.of(sources)).state),
        busy.load(sample) if sources[0].fps else None,
        _chart_plan(problem, plan, shown, streams.serve(Arrivals.of(shown), records=True).state),
        problem,
    )


def _sleepless(problem: Problem) -> Problem:
    """A lane has to wake only because it was idle, so that is no part of its load."""
    machine = problem.machine
    assert machine.interference
    return replace(problem, machine=replace(machine, interference=replace(machine.interference, wake_latency=0.0)))


def _frame_times(sources: Sequence[FrameSource], state: FrameProgress) -> tuple[FrameTimes, ...]:
    release, finish = (np.split(own, state.arrivals.first_frame[1:-1]) for own in (state.release, state.finish))
    parts = zip(sources, release, finish, strict=True)
    return tuple(FrameTimes(x, x.due_times() if x.fps else a, b) for x, a, b in parts)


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
    machine, items, device, copies = problem.machine, problem.graph.items, placement.device, frame.copies
    tasks, memory = len(device), machine.memory[device]
    count, copy_steps = tasks + len(copies), tasks + np.arange(len(copies))
    bringer = np.repeat(items.producer[:, None], len(machine.links.memories), axis=1)
    bringer[copies["item"], copies["target"]] = copy_steps
    before = np.append(bringer[items.read_item, memory[items.read_task]], bringer[copies["item"], copies["source"]])
    before, after = before[before != NONE], np.append(items.read_task, copy_steps)[before != NONE]

    names = [*problem.tasks, *map(problem.graph.item_name, copies["item"].tolist())]
    stream, rows = _streams_of(names, sources, before, after), _step_rows(problem, placement, frame)
    start, finish = np.append(frame.start, copies["start"]), np.append(frame.finish, copies["finish"])
    # Steps that take no time can tie. A copy then comes straight after its producer, and one of an input first.
    completion = np.append(np.argsort(frame.completed), NONE)
    turn = np.append(completion[:-1], completion[items.producer[copies["item"]]] + 0.5)
    order = np.lexsort((turn, finish, start, rows["lane"]))
    by_rank = np.argsort(np.argsort(-np.append(placement.ranks, np.full(len(copies), np.inf)), kind="stable"))

    uses = np.zeros((count, len(machine.links.memories)), np.bool_)
    uses[np.arange(tasks), memory] = uses[copy_steps, copies["source"]] = uses[copy_steps, copies["target"]] = True
    in_turns = [at for at, name in enumerate(machine.links.memories) if name in shared and at != HOST]
    return FrameSteps(
        rows=rows,
        stream=stream,
        producers=np.bincount(after, minlength=count),
        followers=Groups.of(before, after, count),
        order=Groups.of(stream[order], order, len(sources)),
        position=by_rank if machine.executor.picker is Picker.FIRST_READY else np.zeros(0, np.int64),
        takes_turns=np.ascontiguousarray(uses[:, in_turns]),
    )


def _step_rows(problem: Problem, placement: Placement, frame: Simulation) -> Rows:
    machine, device, copies = problem.machine, placement.device, frame.copies
    rows = np.zeros(len(device) + len(copies), STEP)
    runs, fetches = rows[: len(device)], rows[len(device) :]
    runs["kind"], runs["task"], runs["device"], runs["backend"] = START, range(len(runs)), device, placement.backend
    runs["lane"], runs["duration"] = machine.lane[device], placement.durations(problem)
    if problem.costs.launch is not None:
        runs["launch"] = problem.costs.launch[runs["task"], device]
    if len(turns := frame.times.turns):
        runs["duration"] += machine.subgraph_delays[device] * (turns["handed"][: len(runs)] == frame.start)
    fetches["kind"], fetches[["item", "source", "target"]] = FETCH, copies[["item", "source", "target"]]
    fetches["lane"] = machine.link_lane[copies["source"], copies["target"]]
    fetches["duration"] = copies["finish"] - copies["start"]
    rows["lane"] = np.unique(rows["lane"], return_inverse=True)[1]
    return rows


def _streams_of(names: Sequence[str], sources: Sequence[FrameSource], before: Indices, after: Indices) -> Indices:
    """By step. Each of those in ``after`` reads from the one at its place in ``before``."""
    stream = np.zeros(len(names), np.int64)
    for index, source in enumerate(sources):
        stream[[name.startswith(source.prefix) for name in names]] = index
    require((stream[before] == stream[after]).all(), "models at their own rates cannot read each other's results")
    return stream


def _load(steps: Rows, stream: Indices, sources: Sequence[FrameSource]) -> float | None:
    if not sources[0].fps:
        return None
    rates = np.array([source.fps for source in sources])[stream]
    return float(max(np.bincount(steps["lane"], steps[x] * rates).max(initial=0.0) for x in ("duration", "launch")))


def _chart_plan(problem: Problem, plan: Plan, sources: Sequence[FrameSource], state: FrameProgress) -> Plan:
    numbers = np.concatenate([np.arange(source.frames) for source in sources])[state.ran["frame"]]
    slots = zip(numbers.tolist(), _slots(problem, plan, state.ran), strict=True)
    about: dict[str, Any] = {name: getattr(plan, name) for name in ("scheduler", "executor", "devices")}
    return Plan(**about, origin=problem.origin, **timeline_of_frames(_frame_times(sources, state), slots))


def _slots(problem: Problem, plan: Plan, steps: Rows) -> Iterator[TaskSlot | TransferSlot]:
    graph, memories, planned = problem.graph, problem.machine.links.memories, {slot.name: slot for slot in plan.tasks}
    fields = ["kind", "task", "device", "backend", "item", "layout", "source", "target", "start", "finish"]
    for kind, task, device, backend, item, layout, source, target, start, finish in steps[fields].tolist():
        if kind == FETCH:
            size = float(graph.items.size[item])
            yield TransferSlot(graph.item_name(item), memories[source], memories[target], size, start, finish)
        elif kind != START:
            name = permute_name(graph.item_name(item), LAYOUTS[layout], None if target == HOST else memories[target])
            yield TaskSlot(name, problem.devices[device], start, finish, type=PERMUTE)
        elif slot := planned.get(graph.plain_names[task]):
            chosen = problem.backends[backend] if problem.backends else slot.backend
            yield slot._replace(device=problem.devices[device], start=start, finish=finish, backend=chosen)
        else:  # A plan's Permutes are among the problem's tasks.
            yield TaskSlot(problem.tasks[task], problem.devices[device], start, finish, type=PERMUTE)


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
