"""Simulating streams of frames under a policy, and what they ask of the lanes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hesched.scheduling.budget import check_time
from hesched.scheduling.model import NONE, Flags, Floats, Problem
from hesched.scheduling.model.frames import FrameSource
from hesched.scheduling.model.likeness import unlike_parts
from hesched.scheduling.online.policy import Online, require_all_done
from hesched.scheduling.simulation.dispatcher import FETCH
from hesched.scheduling.simulation.frame_events import run_frames
from hesched.scheduling.simulation.frame_orders import OnlineFrames
from hesched.scheduling.simulation.frame_seats import STEP, Arrivals, FrameProgress, Rows
from hesched.scheduling.simulation.knowledge import FRAMES, most_copies
from hesched.scheduling.simulation.timing import cost_model
from hesched.support.errors import PlanError, listing, located
from hesched.support.references import held

_NO_RELEASES = np.zeros(0)
"""A real run does not wait for the tasks' own."""


class ServedFrames(NamedTuple):
    state: FrameProgress
    deciding: Floats
    """By stream: the time of the callbacks for its frames."""


@dataclass(frozen=True, eq=False)
class OnlineStreams:
    """The policy decides on its own estimates, and the steps take the times of ``actual``."""

    online: Online
    actual: Problem
    is_member: Flags
    """By stream and task."""
    cost: Floats
    """By task and device."""

    @classmethod
    def of(cls, online: Online, actual: Problem, is_member: Flags) -> "OnlineStreams":
        if parts := unlike_parts(online.problem, actual):
            raise PlanError(f"the plan's policy was set up for a problem with other {listing(parts)}, or their order")
        links, memories = actual.machine.links, np.arange(len(actual.machine.links.memories))
        believed, true = (own.time(memories[:, None], memories, 0.0) for own in (online.problem.machine.links, links))
        if len(lacking := np.argwhere(np.isinf(true) & np.isfinite(believed))):
            source, target = (links.memories[memory] for memory in lacking[0])
            raise PlanError(f"the plan's policy expects a link from {source!r} to {target!r}, but there is none")
        return cls(online, actual, is_member, online.true_cost(actual))

    def longer_by(self, times: Floats) -> "OnlineStreams":
        return replace(self, cost=self.cost + times)

    def serve(self, arrivals: Arrivals, records: bool = False) -> ServedFrames:
        online, actual, tasks = self.online, self.actual, len(self.actual.tasks)
        knowledge = online.knowledge(arrivals.first_seat[-1])
        knowledge = knowledge._replace(model=knowledge.model._replace(release=_NO_RELEASES))
        model = cost_model(actual)._replace(release=_NO_RELEASES, is_classic=False)
        most_permutes = len(actual.graph.items.read_item) * actual.costs.has_layouts
        steps = np.zeros(tasks + most_copies(actual, knowledge.rules, 0) + most_permutes, STEP)
        most_records = len(arrivals.priority) * len(steps) * records
        state = FrameProgress.before(model, arrivals, steps, np.full(tasks, NONE), model.lanes, most_records)
        frames = OnlineFrames.of(actual, knowledge, self.is_member, self.cost, online.callback)

        run, seated, calls = (held(state), None, held(frames)), state.seats["frame"], np.zeros(len(state.seats))
        callers: dict[int, tuple[int, Callable[[], object]]] = {}  # By seat: a frame, and the code for it.
        with located(f"scheduler {online.policy.label}"):
            is_paused = run_frames(*run, False)
            while is_paused:
                check_time()
                for seat in knowledge.frames[: knowledge.counts[FRAMES]].tolist():
                    if seat not in callers or callers[seat][0] != seated[seat]:
                        callers[seat] = seated[seat], online.policy.caller(online.problem, knowledge, seat)
                    callers[seat][1]()
                    calls[seat] += 1
                is_paused = run_frames(*run, True)
            for seat in knowledge.frames[: knowledge.counts[FRAMES]].tolist():
                require_all_done(online.problem, knowledge, seat)
        return ServedFrames(state, np.bincount(state.seats["stream"], calls * online.callback).astype(np.float64))

    def load(self, sources: Sequence[FrameSource]) -> float:
        """The busiest lane's, as the policy shares the work out at these rates or, if that is less, at full speed.

        A policy moves work off a lane only when it has to. So a lane that is always busy need not mean an overload.
        """
        paced = Arrivals.of(sources)
        hurried = paced._replace(interval=np.zeros(len(sources)))
        return min(_load(self.serve(arrivals, True), sources) for arrivals in (paced, hurried))


def _load(served: ServedFrames, sources: Sequence[FrameSource]) -> float:
    """The policy's Python code counts as one more lane."""
    state, steps = served.state, served.state.ran
    stream = np.repeat(np.arange(len(sources)), [source.frames for source in sources])
    share = np.array([source.fps for source in sources]) / np.bincount(stream, ~np.isnan(state.finish))
    by_lane = (steps[steps["lane"] == lane] for lane in np.unique(steps["lane"]))
    return float(max([served.deciding @ share, *(_times_taken(own) @ share[stream[own["frame"]]] for own in by_lane)]))


def _times_taken(steps: Rows) -> Floats:
    """By step of one lane. A device is taken up from when the policy is asked, also while it waits for copies."""
    since = np.where(steps["kind"] == FETCH, steps["start"], steps["asked"])
    since = np.minimum.accumulate(since[::-1])[::-1]
    return np.asarray(steps["finish"] - np.maximum(since, np.append(0.0, steps["finish"][:-1])))
