"""Where two plans of one problem part, and what that costs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hesched.scheduling.analysis.explanation import explain
from hesched.scheduling.evaluation import figures_of, with_move
from hesched.scheduling.model import Placement, Plan, Problem, TaskSlot, Timeline, Trace
from hesched.scheduling.plans import replayed
from hesched.scheduling.ties import is_sooner
from hesched.support.display import MOST_ROWS
from hesched.support.errors import PlanError, listing, located, require_type
from hesched.support.text import Block, Printed, TextTable

_MOST_TRIED_ALONE = 200
"""Each takes a simulation."""
STRAY, _LEAST_STRAY = 0.25, 1e-3
"""A measured time strays if it is off by this share of its prediction, and by that share of the makespan."""


@dataclass(frozen=True)
class TaskChange:
    name: str
    a: TaskSlot
    b: TaskSlot
    alone: float | None = None
    """What moving this task alone to its place in ``b`` adds to ``a``'s makespan. It is infinite if that is
    infeasible, and ``None`` if it was not tried."""

    @property
    def is_move(self) -> bool:
        return site_of(self.a) != site_of(self.b)


@dataclass(frozen=True, kw_only=True, repr=False)
class PlanDiff(Printed):
    makespans: tuple[float, float]
    shares: dict[str, tuple[float, float]]
    """What each critical path spends its time on."""
    first: TaskChange | None
    """The earliest task whose place or times differ."""
    moved: tuple[TaskChange, ...]
    shifted: tuple[TaskChange, ...]
    """The tasks with another device or backend, and those with only other times, each from the earliest on."""
    further: tuple[tuple[TaskSlot, ...], tuple[TaskSlot, ...]]
    """For each plan: its runs of duplicated tasks that the other has no run for."""
    plans: tuple[Plan, Plan]

    @property
    def cost(self) -> float:
        """How much longer ``b`` takes than ``a``."""
        return self.makespans[1] - self.makespans[0]

    def to_dict(self) -> dict[str, Any]:
        def record(change: TaskChange) -> dict[str, Any]:
            alone = "inf" if change.alone == np.inf else change.alone
            return asdict(change) | {"a": change.a._asdict(), "b": change.b._asdict(), "alone": alone}

        changes = {"moved": list(map(record, self.moved)), "shifted": list(map(record, self.shifted))}
        changes |= {f"only_in_{name}": [x._asdict() for x in own] for name, own in zip("ab", self.further, strict=True)}
        first = record(self.first) if self.first else None
        return {"makespans": self.makespans, "cost": self.cost, "shares": self.shares, "first": first, **changes}

    def blocks(self) -> Iterator[Block]:
        (a, b), time = self.plans, self.plans[0].format_time
        first, second = (a.scheduler, b.scheduler) if a.scheduler != b.scheduler else ("a", "b")
        takes = f"{first} takes {time(self.makespans[0])} and {second} takes {time(self.makespans[1])}"
        if _differ(*self.makespans):
            takes += f", which is {time(abs(self.cost))} {'more' if self.cost > 0 else 'less'}"
        yield f"{takes}."
        for name, own in zip((first, second), self.further, strict=True):
            if own:
                yield f"Only {name} also runs {listing(f'{x.name} on {x.device}' for x in own)}."
        if not self.first:
            yield f"Every {'other run' if any(self.further) else 'task'} has the same place and times in both."
            return
        yield (
            f"They part at {self.first.name}: {first} runs it {self._span(self.first.a)}, "
            f"and {second} {self._span(self.first.b)}."
        )
        count = len(a.tasks) - len(self.further[0])
        yield f"Of {count} tasks, {len(self.moved)} moved, and {len(self.shifted)} more have other times."
        yield ""
        rows = [[name, time(x), time(y), self._signed(x, y)] for name, (x, y) in self.shares.items()]
        yield TextTable(["critical path", first, second, "change"], rows, [first, second, "change"])
        if self.moved:
            yield ""
            headings = ["moved", first, second, "its finish", "this move alone"]
            yield TextTable(headings, list(map(self._row, self.moved[:MOST_ROWS])), headings[3:])
        if len(self.moved) > MOST_ROWS:
            yield f"These are the first {MOST_ROWS} of {len(self.moved):,}."

    def _span(self, slot: TaskSlot) -> str:
        time = self.plans[0].format_time
        return f"on {site_of(slot)} from {time(slot.start)} to {time(slot.finish)}"

    def _row(self, change: TaskChange) -> list[str]:
        before, added = self.makespans[0], change.alone or 0.0
        alone = "infeasible" if added == np.inf else self._signed(before, before + added)
        alone = "" if change.alone is None else alone
        return [
            change.name,
            site_of(change.a),
            site_of(change.b),
            self._signed(change.a.finish, change.b.finish),
            alone,
        ]

    def _signed(self, before: float, after: float) -> str:
        length = self.plans[0].format_time(abs(after - before))
        return f"{'+' if after > before else '-'}{length}" if _differ(before, after) else "0"


def diff(problem: Problem, a: Plan, b: Plan) -> PlanDiff:
    """Where two plans part, which tasks move, and what that does to the makespan and the critical path."""
    require_type("problem", problem, Problem)
    (a, own), (b, other) = _timed(problem, a, "a"), _timed(problem, b, "b")
    changes = _paired(a, b)
    paired = {x.a for x in changes}, {x.b for x in changes}
    changes = [change for change in changes if change.is_move or _is_shifted(change.a, change.b)]
    changes.sort(key=lambda change: (min(change.a.start, change.b.start), not change.is_move))
    moved = _tried_alone(problem, a, b, [change for change in changes if change.is_move])
    return PlanDiff(
        makespans=(a.makespan, b.makespan),
        shares={name: (own[name], other[name]) for name in own if own[name] or other[name]},
        first=None if not changes else moved[0] if changes[0].is_move else changes[0],
        moved=moved,
        shifted=tuple(change for change in changes if not change.is_move),
        further=(tuple(x for x in a.tasks if x not in paired[0]), tuple(x for x in b.tasks if x not in paired[1])),
        plans=(a, b),
    )


class Timings:
    """Numbers the times that each task has in several plans, so that any two plans can be compared without them."""

    def __init__(self) -> None:
        self._seen: dict[str, list[TaskSlot]] = defaultdict(list)

    def of(self, slot: TaskSlot) -> int:
        """Two runs of a task get the same number if ``diff`` finds the same times in them."""
        seen = self._seen[slot.name]
        for number, other in enumerate(seen):
            if not _is_shifted(slot, other):
                return number
        seen.append(slot)
        return len(seen) - 1

    def as_predicted(self, plan: Plan, trace: Trace) -> dict[TaskSlot, int]:
        """No measured time is the predicted one. So a run that takes about as long gets its prediction's number."""
        return {x.b: self.of(x.a) for x in _paired(plan, trace) if not _strays(x.a, x.b, plan.makespan)}


def _is_shifted(a: TaskSlot, b: TaskSlot) -> bool:
    return _differ(a.start, b.start) or _differ(a.finish, b.finish)


def _strays(predicted: TaskSlot, measured: TaskSlot, makespan: float) -> bool:
    length = predicted.finish - predicted.start
    return abs(measured.finish - measured.start - length) > max(STRAY * length, _LEAST_STRAY * makespan)


def _paired(a: Timeline, b: Timeline) -> list[TaskChange]:
    """A run goes with its task's run on the same device, or else with the earliest that is left."""
    in_a, in_b = ({slot[:2]: slot for slot in plan.tasks} for plan in (a, b))
    left = defaultdict(list)
    for slot in b.tasks:
        if slot[:2] not in in_a:
            left[slot.name].append(slot)
    pairs = ((x, in_b.get(x[:2]) or (left[x.name].pop(0) if left[x.name] else None)) for x in a.tasks)
    return [TaskChange(own.name, own, other) for own, other in pairs if other]


def _timed(problem: Problem, plan: Plan, name: str) -> tuple[Plan, dict[str, float]]:
    """With the simulator's times, and the shares of its critical path."""
    require_type(name, plan, Plan)
    with located(f"plan {name}"):
        explanation = explain(problem, plan)
        is_stale = plan.edited or _differ(explanation.makespan, plan.makespan)
        return replayed(problem, plan) if is_stale else plan, explanation.shares


def _tried_alone(problem: Problem, a: Plan, b: Plan, moves: list[TaskChange]) -> tuple[TaskChange, ...]:
    problem, own, other = problem.under(a.executor), Placement.of(problem, a), Placement.of(problem, b)
    duplicated = a.duplicated | b.duplicated

    def tried(change: TaskChange) -> TaskChange:
        if change.name in duplicated:
            return change
        task = problem.graph.index(change.name)
        try:
            _, makespan = figures_of(problem, with_move(problem, own, task, other.device[task], other.backend[task]))
        except PlanError:
            makespan = np.inf
        return TaskChange(change.name, change.a, change.b, float(makespan - a.makespan))

    return (*map(tried, moves[:_MOST_TRIED_ALONE]), *moves[_MOST_TRIED_ALONE:])


def site_of(slot: TaskSlot) -> str:
    return f"{slot.device}/{slot.backend}" if slot.backend else slot.device


def _differ(time: float, other: float) -> bool:
    return is_sooner(time, other) or is_sooner(other, time)
