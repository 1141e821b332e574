"""Running a plan on streams of frames, to see whether it stays right and keeps the pace that was predicted.

The plan is first validated as a single run. Its frames are then checked against such runs, with other inputs in each
seat, and only then timed. A last, short run is traced for the chart.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hesched.compiler.hazards import find_hazards, find_overlap_hazards
from hesched.compiler.lowering import lower_models
from hesched.compiler.memory import DEFAULT_PLANNER
from hesched.compiler.overlap import FrameOverlap, overlaps_of
from hesched.compiler.program import Program
from hesched.devices.loading import PlatformLike, load_platform
from hesched.graph.feeds import Feeds, checked_feeds, random_feeds
from hesched.graph.model import Array, Graph
from hesched.pipeline.loading import Setup
from hesched.pipeline.reference import drawn_at_random
from hesched.pipeline.tolerance import is_tolerable, relative_error
from hesched.pipeline.validating import validate
from hesched.pipeline.validation import Validation
from hesched.runtime.model import CompiledModel, RunRecord, trace_of
from hesched.runtime.pacing import Pacer
from hesched.scheduling.model import Plan, Problem, TaskSlot, Trace, TransferSlot
from hesched.scheduling.model.frames import ByModel, Demand, FrameSource, FrameTimes, first_frames
from hesched.scheduling.streams import StreamPrediction, predict_streams, timeline_of_frames
from hesched.support.errors import require_type
from hesched.support.units import format_seconds

_CHECKED_ROUNDS = 3
_DISTURBED = 0.05
"""Beyond this share of the time, lanes that were kept from their cores are a doubt."""

Arrays = dict[str, Array]


class _Measurement(NamedTuple):
    times: list[FrameTimes]
    is_calm: bool
    wrong: list[str]
    """The outputs that were not those of single runs."""


class StreamFigures(NamedTuple):
    """One model's stream, as predicted and as measured."""

    name: str
    predicted: FrameTimes
    measured: FrameTimes

    def to_dict(self) -> dict[str, Any]:
        source, sides = self.measured.source, {"predicted": self.predicted, "measured": self.measured}
        figures = {"period_s": "period", "latency_s": "latency"}
        if source.fps:
            figures |= {"missed": "missed", "dropped": "dropped"}
        about = {"name": self.name, "frames": source.frames, "in_flight": source.in_flight}
        about |= {"fps": source.fps, "deadline_s": source.deadline}
        return about | {f"{side}_{key}": getattr(own, x) for key, x in figures.items() for side, own in sides.items()}


@dataclass(frozen=True, eq=False, repr=False)
class StreamValidation:
    """What running a plan on streams showed."""

    validation: Validation
    """Of a single run."""
    streams: tuple[StreamFigures, ...]
    load: float | None
    """As predicted: the share of its time that the busiest lane would need to serve every frame."""
    plan: Plan
    trace: Trace
    """The first few frames, as predicted and in a further run."""
    faults: tuple[str, ...]
    """Those that only frames in flight together have."""
    is_calm: bool
    problem: Problem
    """The one that the predictions were made from."""

    @property
    def valid(self) -> bool:
        return self.validation.valid and not self.faults

    @property
    def predicted_period_s(self) -> float:
        """Of the first stream, as is ``measured_period_s``."""
        return self.streams[0].predicted.period

    @property
    def measured_period_s(self) -> float:
        return self.streams[0].measured.period

    @property
    def overloaded(self) -> bool:
        """Whether the rates are more than the plan can serve, as predicted or as found."""
        return (self.load or 0.0) > 1 or any(stream.measured.dropped for stream in self.streams)

    @property
    def doubts(self) -> list[str]:
        said = "Something else kept using the cores while the frames ran, so their times are not a calm machine's"
        return self.validation.doubts + ([] if self.is_calm else [said])

    def to_dict(self) -> dict[str, Any]:
        """A single stream's figures stand at the top as well."""
        streams = [stream.to_dict() for stream in self.streams]
        only = {key: value for key, value in streams[0].items() if key != "name"} if len(streams) == 1 else {}
        verdict = {"valid": self.valid, "faults": [*self.validation.faults, *self.faults], "doubts": self.doubts}
        return verdict | only | {"load": self.load, "overloaded": self.overloaded, "streams": streams}

    def __repr__(self) -> str:
        def summary(name: str, predicted: FrameTimes, measured: FrameTimes) -> str:
            if measured.source.fps:
                return f"{name} missed {measured.missed:.0%} (predicted {predicted.missed:.0%})"
            return f"period {format_seconds(measured.period)} (predicted {format_seconds(predicted.period)})"

        said = [*(summary(*stream) for stream in self.streams), "valid" if self.valid else "INVALID"]
        return f"<StreamValidation of {self.plan.scheduler}: {', '.join(said)}>"


def validate_stream(
    graph: Graph,
    platform: PlatformLike,
    problem: Problem,
    plan: Plan,
    inputs: Feeds | None = None,
    *,
    frames: int | None = None,
    fps: ByModel | None = None,
    seconds: float | None = None,
    deadline: ByModel | None = None,
    in_flight: int | None = None,
    seed: int = 0,
    memory_planner: str = DEFAULT_PLANNER,
) -> StreamValidation:
    """``validate`` a plan, and then run it over so many ``frames``, or at a rate of ``fps`` for ``seconds``.

    For a joined graph, ``fps`` and ``deadline`` may be dicts by label. The prediction is made from ``problem``.
    """
    require_type("graph", graph, Graph)
    require_type("problem", problem, Problem)
    require_type("plan", plan, Plan)
    demand = Demand(frames, fps, seconds, deadline, in_flight)
    setup = Setup(load_platform(platform), memory_planner=memory_planner, seed=seed, demand=demand)
    streams = PlannedStreams(graph, problem, plan, setup)
    return streams.run(validate(graph, setup.platform, plan, inputs, seed=seed, memory_planner=memory_planner), inputs)


class PlannedStreams:
    """Each stream's program, and the prediction. Nothing has run yet."""

    def __init__(self, graph: Graph, problem: Problem, plan: Plan, setup: Setup) -> None:
        assert setup.demand
        self._graph, self._plan, self._seed, self.sources = graph, plan, setup.seed, setup.demand.sources(plan)
        self._problem = problem
        labels = [source.label for source in self.sources if source.label is not None]
        self._whole, *parts = lower_models(graph, setup.platform, plan, labels, setup.memory_planner)
        self._programs = parts or [self._whole]
        self._overlaps = overlaps_of(self._programs, [source.in_flight for source in self.sources])
        shared = {memory for overlap in self._overlaps for memory in overlap.shared}
        self.prediction: StreamPrediction = predict_streams(problem, plan, self.sources, shared)

    def run(self, validation: Validation, inputs: Feeds | None = None) -> StreamValidation:
        # One more than there are seats, so that a seat's next frame differs from its last too.
        count = max(source.in_flight for source in self.sources) + 1
        feeds = [random_feeds(self._graph, self._seed + number) for number in range(count)]
        feeds[0] = feeds[0] if inputs is None else checked_feeds(self._graph, inputs)
        own_feeds = [[_of_model(each, x) for each in feeds[: x.in_flight + 1]] for x in self.sources]
        measurement = self._at_rates(feeds, own_feeds) if self.sources[0].fps else self._at_full_speed(feeds)
        with Pacer(self._programs, self._overlaps) as pacer:
            pacer.play(self._unpaced(1), own_feeds)  # The pages of new seats have yet to be touched.
            trace = self._traced(pacer, own_feeds)

        faults = [fault for pair in zip(self._programs, self._overlaps, strict=True) for fault in _hazards(*pair)]
        faults += (f"with frames in flight, the output {x!r} differs from a single run's" for x in measurement.wrong)
        names = [source.label or self._graph.name for source in self.sources]
        streams = tuple(map(StreamFigures, names, self.prediction.streams, measurement.times))
        load, plan = self.prediction.load, self.prediction.plan
        return StreamValidation(
            validation, streams, load, plan, trace, tuple(faults), measurement.is_calm, self._problem
        )

    def _at_full_speed(self, feeds: Sequence[Feeds]) -> _Measurement:
        (source,) = self.sources
        with CompiledModel(self._whole) as model:
            expected, wrong = list(map(model.run, feeds)), set()
            streamed = model.stream([*feeds] * _CHECKED_ROUNDS, in_flight=source.in_flight)
            for outputs, wanted in zip(streamed, expected * _CHECKED_ROUNDS, strict=True):
                wrong |= self._differing(outputs, wanted)
            return _watched(lambda: [timed_stream(model, source, feeds)], model.preempted_s, wrong)

    def _at_rates(self, feeds: Sequence[Feeds], own_feeds: Sequence[Sequence[Feeds]]) -> _Measurement:
        """Outputs are checked without the rates, so that frames overlap however light the load is."""
        expected, wrong = _single_runs(self._whole, feeds), set[str]()

        def check(stream: int, frame: int, run: RunRecord) -> None:
            wrong.update(self._differing(run.outputs, expected[frame % len(own_feeds[stream])]))

        with Pacer(self._programs, self._overlaps) as pacer:
            pacer.play(self._unpaced(_CHECKED_ROUNDS), own_feeds, check)
            return _watched(lambda: pacer.play(self.sources, own_feeds), pacer.lanes.preempted_s, wrong)

    def _unpaced(self, rounds: int) -> list[FrameSource]:
        return [source._replace(frames=rounds * (source.in_flight + 1), fps=None) for source in self.sources]

    def _differing(self, outputs: Arrays, expected: Arrays) -> set[str]:
        _, unrepeatable = drawn_at_random(self._graph)
        names = outputs.keys() - unrepeatable
        return {x for x in names if not is_tolerable(relative_error(outputs[x], expected[x]), outputs[x].dtype)}

    def _traced(self, pacer: Pacer, feeds: Sequence[Sequence[Feeds]]) -> Trace:
        runs: list[tuple[int, int, RunRecord]] = []
        times = pacer.play(first_frames(self.sources), feeds, lambda *run: runs.append(run), is_traced=True)
        traces = [(frame, trace_of(run, self._programs[stream], self._plan)) for stream, frame, run in runs]
        slots: list[tuple[int, TaskSlot | TransferSlot]] = [(n, slot) for n, trace in traces for slot in trace.work]
        slots += [(frame, slot) for frame, trace in traces for slot in trace.transfers]
        return replace(traces[0][1], **timeline_of_frames(times, slots))


def timed_stream(model: CompiledModel, source: FrameSource, feeds: Sequence[Feeds]) -> FrameTimes:
    """``model.stream`` as its caller sees it: from when each frame is taken until its outputs are handed over."""
    taken: list[float] = []

    def frames() -> Iterator[Feeds]:
        for number in range(source.frames):
            taken.append(time.perf_counter())
            yield feeds[number % len(feeds)]

    finished = [time.perf_counter() for _ in model.stream(frames(), in_flight=source.in_flight)]
    return FrameTimes(source, np.array(taken) - taken[0], np.array(finished) - taken[0])


def _single_runs(program: Program, feeds: Sequence[Feeds]) -> list[Arrays]:
    with CompiledModel(program) as model:
        return list(map(model.run, feeds))


def _watched(run: Callable[[], list[FrameTimes]], preempted_s: Callable[[], float], wrong: set[str]) -> _Measurement:
    """The time that this thread takes from the lanes, to fill and empty the seats, is no disturbance."""
    before, own, started = preempted_s(), time.thread_time(), time.perf_counter()
    times = run()
    lost = preempted_s() - before - (time.thread_time() - own)
    return _Measurement(times, lost <= _DISTURBED * (time.perf_counter() - started), sorted(wrong))


def _of_model(feeds: Mapping[str, Array], source: FrameSource) -> Arrays:
    return {name: array for name, array in feeds.items() if name.startswith(source.prefix)}


def _hazards(program: Program, overlap: FrameOverlap) -> list[str]:
    return [*find_hazards(program), *find_overlap_hazards(program, overlap)]
