"""Streams of frames: when each frame is due, which goes first, and what became of it.

The policy stands here once, for the simulator and the real run:

- A stream has a fixed number of seats, which its frames take in turn.
- A frame that finds its seat still taken when it is due is dropped. So an overload cannot queue without bound.
- Of the frames that can go on, a lane takes the one with the earliest deadline. Nothing is interrupted within a task.

A stream without a rate drops nothing. Its next frame is taken as soon as there is a seat for it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from hesched.scheduling.model.arrays import Floats, Indices
from hesched.scheduling.model.executors import executor_named
from hesched.scheduling.model.plan import Plan
from hesched.support.errors import listing, require, require_among
from hesched.support.jit import compiled_lean

DEFAULT_FRAMES, DEFAULT_SECONDS = 200, 5.0
MOST_IN_FLIGHT, MOST_FRAMES = 256, 10_000_000
PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
SAMPLED_STEPS, _SAMPLED_FRAMES = 100_000, 120
"""Interference is worked out from so many of the first steps and, under a policy, of the first frames."""
_MOST_SEATS_FOR_A_DEADLINE = 8
_WINDOWS = 10
_SHOWN_FRAMES, _SHOWN_PERIODS, _MOST_SHOWN_FRAMES = 8, 4, 40

ByModel = float | Mapping[str, float]


class FrameSource(NamedTuple):
    """One model's stream."""

    label: str | None
    """Of the model within a joined problem. ``None`` stands for the whole problem."""
    frames: int
    in_flight: int
    fps: float | None = None
    deadline: float | None = None
    """Since the frame was due."""

    @property
    def prefix(self) -> str:
        """What the names of its tasks and items start with."""
        return "" if self.label is None else f"{self.label}/"

    @property
    def interval(self) -> float:
        return 1 / self.fps if self.fps else 0.0

    def due_times(self) -> Floats:
        return np.arange(self.frames, dtype=np.float64) * self.interval


@dataclass(frozen=True)
class Demand:
    """What is asked of a plan: so many ``frames`` as fast as they go, or ``fps`` frames a second for ``seconds``."""

    frames: int | None = None
    fps: ByModel | None = None
    seconds: float | None = None
    deadline: ByModel | None = None
    in_flight: int | None = None

    def __post_init__(self) -> None:
        require_in_flight(self.in_flight)
        if self.fps is None:
            require(self.seconds is None, "seconds goes with fps; without a rate, give the number of frames")
            require(self.deadline is None, "a frame's deadline goes with fps")
            is_count = self.frames is None or _is_count(self.frames, MOST_FRAMES)
            require(is_count, f"the frames must number from 1 to {MOST_FRAMES:,}, not {self.frames!r}")
            return
        require(self.frames is None, "give frames or fps, not both: at a rate, seconds says how many frames there are")
        require(self.rates, "fps names no model")
        for label in self.deadline if isinstance(self.deadline, Mapping) else ():
            require_among("model", str(label), [each for each in self.rates if each is not None])
        for name, values in (("fps", self.rates.values()), ("seconds", [self.length])):
            for value in values:
                _require_positive(name, value)
        for value in self.deadlines.values():
            _require_positive("a deadline", value)
        frames = sum(self.rates.values()) * self.length
        require(frames <= MOST_FRAMES, f"that would be {frames:,.0f} frames, and the most is {MOST_FRAMES:,}")

    @property
    def length(self) -> float:
        return DEFAULT_SECONDS if self.seconds is None else self.seconds

    @property
    def rates(self) -> dict[str | None, float]:
        if self.fps is None:
            return {}
        return {**self.fps} if isinstance(self.fps, Mapping) else {None: self.fps}  # type: ignore[dict-item]

    @property
    def deadlines(self) -> dict[str | None, float]:
        """By default, a frame must be done when the next is due."""
        given: Any = self.deadline if isinstance(self.deadline, Mapping) else dict.fromkeys(self.rates, self.deadline)
        return {label: 1 / fps if given.get(label) is None else given[label] for label, fps in self.rates.items()}

    def sources(self, plan: Plan) -> list[FrameSource]:
        if self.fps is None:
            seats = self.in_flight or default_in_flight(_lanes(plan, ""))
            return [FrameSource(None, int(self.frames or DEFAULT_FRAMES), int(seats))]
        if isinstance(self.fps, Mapping):
            models = dict.fromkeys(slot.name.partition("/")[0] for slot in plan.tasks if "/" in slot.name)
            require(models, "the plan is of one model, so give fps as one number")
            for name in self.fps:
                require_among("model", str(name), models)
            strays = [repr(slot.name) for slot in plan.tasks if not slot.name.startswith(self._prefixes)]
            require(not strays, f"fps gives no rate for {listing(strays[:1])}; the models are {listing(models)}")
        sources = []
        for (label, fps), deadline in zip(self.rates.items(), self.deadlines.values(), strict=True):
            source = FrameSource(label, max(math.ceil(self.length * fps - 1e-9), 1), 1, float(fps), float(deadline))
            # A frame that could still meet its deadline should find a seat.
            waiting = math.ceil(min(deadline * fps + 1 - 1e-9, _MOST_SEATS_FOR_A_DEADLINE))
            seats = self.in_flight or max(default_in_flight(_lanes(plan, source.prefix)), waiting)
            sources.append(source._replace(in_flight=int(seats)))
        return sources

    @property
    def _prefixes(self) -> tuple[str, ...]:
        return tuple(f"{label}/" for label in self.rates)


def default_in_flight(lanes: int) -> int:
    """One frame for each lane to work on, and one that the caller fills or empties meanwhile."""
    return lanes + 1


def require_in_flight(count: int | None) -> None:
    is_count = count is None or _is_count(count, MOST_IN_FLIGHT)
    require(is_count, f"the frames in flight must number from 1 to {MOST_IN_FLIGHT}, not {count!r}")


def _is_count(value: object, most: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= most


def _require_positive(name: str, value: object) -> None:
    is_positive = isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf
    require(is_positive, f"{name} must be a finite number above zero, not {value!r}")


def _lanes(plan: Plan, prefix: str) -> int:
    if plan.policy:
        return int(plan.policy.lanes(prefix))
    devices = {slot.device for slot in plan.work if slot.name.startswith(prefix)}
    links = {copy.link for copy in plan.transfers if copy.name.startswith(prefix)}
    return min(len(devices), 1) if executor_named(plan.executor).has_one_lane else len(devices) + len(links)


def priorities(sources: Sequence[FrameSource]) -> list[Indices]:
    """By source and frame: its place in the order of deadlines. Among equals, the one that was due first goes first."""
    due = [source.due_times() for source in sources]
    deadlines = np.concatenate([own + (source.deadline or 0.0) for own, source in zip(due, sources, strict=True)])
    # Rates such as 30 and 10 share many deadlines, and rounding must not decide between those.
    order = np.lexsort((np.concatenate(due).round(9), deadlines.round(9)))
    return np.split(np.argsort(order), np.cumsum([source.frames for source in sources[:-1]], dtype=np.int64))


@compiled_lean
def next_frame(last: int, seat_free: float, interval: float) -> int:
    """The frame that gets a seat which is free from that time on. Those between it and the ``last`` are dropped."""
    return max(last + 1, math.ceil(seat_free / interval - 1e-9)) if interval > 0 else last + 1


def sampled_frames(sources: Sequence[FrameSource], tasks: int) -> list[FrameSource]:
    """Enough to learn how a policy shares out so many tasks, however long the streams themselves are."""
    seats, fastest = max(source.in_flight for source in sources), max(source.fps or 1.0 for source in sources)
    count = max(min(_SAMPLED_FRAMES, SAMPLED_STEPS // max(tasks, 1)), 2 * seats)
    return [each._replace(frames=max(round(count * (each.fps or 1.0) / fastest), 1)) for each in sources]


def first_frames(sources: Sequence[FrameSource]) -> list[FrameSource]:
    """As many as a chart can show."""
    longest, shortest = (pick(source.interval for source in sources) for pick in (max, min))
    if not longest:
        return [source._replace(frames=min(source.frames, _SHOWN_FRAMES)) for source in sources]
    length = min(max(_SHOWN_PERIODS * longest, _SHOWN_FRAMES * shortest), _MOST_SHOWN_FRAMES * shortest)
    return [each._replace(frames=min(each.frames, math.ceil(length / each.interval - 1e-9))) for each in sources]


@dataclass(frozen=True, eq=False)
class FrameTimes:
    """What became of one stream's frames, in a simulation or in a run."""

    source: FrameSource
    release: Floats
    """By frame: when it was due. Without a rate, that is when it was taken."""
    finish: Floats
    """It is NaN for a frame that was dropped."""

    @property
    def latencies(self) -> Floats:
        """Of the frames that were not dropped."""
        return (self.finish - self.release)[~np.isnan(self.finish)]

    @property
    def latency(self) -> dict[str, float]:
        """Its percentiles."""
        return dict(zip(PERCENTILES, np.percentile(self.latencies, list(PERCENTILES.values())).tolist(), strict=True))

    @property
    def dropped(self) -> float:
        """As a share of the frames."""
        return float(np.isnan(self.finish).mean())

    @property
    def missed(self) -> float:
        """The share of the frames that were late or dropped."""
        in_time = self.latencies <= (self.source.deadline or math.inf) * (1 + 1e-9)
        return float(1 - in_time.sum() / len(self.finish))

    @property
    def period(self) -> float:
        """The time between finished frames: the median over ten stretches, once the seats have filled."""
        finish, seats = self.finish[~np.isnan(self.finish)], self.source.in_flight
        if len(finish) <= 3 * seats:
            return float(np.ptp(finish) / (len(finish) - 1) if len(finish) > 1 else self.latencies[0])
        # Frames can finish in bursts of as many as there are seats.
        steady = finish[seats:-seats]
        stretch = seats * max((len(steady) - 1) // (_WINDOWS * seats), 1)
        return float(np.median(np.diff(steady[::stretch])) / stretch)

    def __repr__(self) -> str:
        name = "" if self.source.label is None else f" of {self.source.label}"
        return (
            f"<FrameTimes{name}: {len(self.finish)} frames, period {self.period:.6g}, "
            f"median latency {self.latency['p50']:.6g}, {self.missed:.0%} missed>"
        )
