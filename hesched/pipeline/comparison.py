"""What the pipeline gives back: a problem's plans, how they ran, and how they compare with a single device."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np

from hesched.pipeline.interval import are_predicted_alike, predicted_interval
from hesched.pipeline.peer import PeerTiming
from hesched.pipeline.validation import Validation
from hesched.scheduling.analysis.metrics import makespan_ratios
from hesched.scheduling.model import Placement, Plan, Problem, Trace
from hesched.scheduling.model.objectives import FIGURES, MAKESPAN, DeadlineError
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.scheduler import Scheduler, played
from hesched.scheduling.schedulers.fastest import FastestDevice
from hesched.support import display
from hesched.support.errors import InputError, PlanError, warn
from hesched.support.units import format_seconds
from hesched.workloads.loading import labels_of

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Row:
    """A plan, with its validation if it was executed."""

    plan: Plan
    validation: Validation | None = None
    is_single_device: bool = False
    """Whether one device runs every op that it can."""

    @property
    def time(self) -> float:
        """Measured if it was executed, and otherwise predicted."""
        return self.validation.measured_s if self.validation else self.plan.makespan

    @property
    def score(self) -> tuple[bool, float]:
        """The less, the better. Only a makespan is measured."""
        return self.plan.misses_deadline, self.time if self.plan.objective == MAKESPAN else self.plan.value

    def beats(self, other: "Row") -> bool:
        """Clearly, by the plans' objective."""
        if self.plan.objective == MAKESPAN:
            return self.is_clearly_faster_than(other)
        is_equal = self.score[0] == other.score[0] and np.isclose(self.score[1], other.score[1], rtol=1e-9, atol=0)
        return not self.plan.misses_deadline and self.score < other.score and not is_equal

    @property
    def trace(self) -> Trace | None:
        return self.validation.trace if self.validation else None

    @property
    def valid(self) -> bool:
        """A plan that was not executed has passed the checker."""
        return self.validation.valid if self.validation else True

    @property
    def is_disputed(self) -> bool:
        """Whether the second opinion has other outputs."""
        return self.validation is not None and self.validation.second_opinion == "differs"

    def is_clearly_faster_than(self, other: "Row") -> bool:
        """For executed plans: whether the middle halves of their runs do not even touch."""
        if self.validation and other.validation:
            return bool(np.quantile(self.validation.samples_s, 0.75) < np.quantile(other.validation.samples_s, 0.25))
        return self.time < other.time and not np.isclose(self.time, other.time, rtol=1e-9, atol=0)

    def is_like(self, other: "Row") -> bool:
        """Whether the runs cannot tell the two apart. For a network's plans that were not run, the predictions."""
        if self.plan.origin and not self.plan.origin.imported and not self.validation:
            return are_predicted_alike(self.plan, other.plan)
        return not (self.is_clearly_faster_than(other) or other.is_clearly_faster_than(self))

    def finishes(self, models: Sequence[str]) -> list[dict[str, Any]]:
        """When each of several models that were scheduled together finishes."""
        return [
            {
                "name": label,
                "model": model,
                "predicted_s": _finish(self.plan, label),
                "measured_s": _finish(self.trace, label) if self.trace else None,
            }
            for label, model in zip(labels_of(models), models, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        plan, origin = self.plan, self.plan.origin
        # A task graph's costs are taken as true, and nothing is known of the errors in a table.
        low, high = predicted_interval(plan) if origin and not origin.imported else (None, None)
        return {
            "scheduler": plan.scheduler,
            "platform": origin.platform if origin else None,
            "emulated": bool(origin and origin.emulated),
            "imported": bool(origin and origin.imported),
            "executor": plan.executor,
            "valid": self.valid,
            "makespan": plan.makespan,
            "objective": plan.objective,
            **{name: getattr(plan, name) for name in ("period", "throughput", "tardiness", "energy")},
            "lower_bound": plan.lower_bound,
            "estimated_ops": len(plan.estimated),
            "planned_bytes_moved": plan.bytes_moved,
            "permutes": len(plan.permutes),
            "status": plan.status,
            "predicted_s": plan.makespan,
            "predicted_low_s": low,
            "predicted_high_s": high,
            "machine_factor": None,
            "measured_s": None,
            **(self.validation.to_dict() if self.validation else {}),
        }


@dataclass(frozen=True, repr=False)
class Comparison:
    problem: Problem
    rows: tuple[Row, ...]
    peer: PeerTiming | None = None
    """The runtime that ``baseline=`` named. It has no plan, so it is not among the rows and cannot be the winner."""

    @cached_property
    def baseline(self) -> Row:
        """The best of the valid plans that keep to one device. If no such plan fits, it is the first row."""
        singles = (row for row in self.rows if row.is_single_device)
        return min(singles, key=lambda row: (not row.valid, row.score), default=self.rows[0])

    @cached_property
    def winner(self) -> Row | None:
        """The best valid plan, if it clearly beats the best single device."""
        better = [row for row in self.rows if row.valid and row.beats(self.baseline)]
        return min(better, key=lambda row: row.score, default=None)

    @property
    def caveat(self) -> str | None:
        """Why the speed-ups are not fit to publish, if they are not."""
        rewrites = self.problem.origin.rewrites if self.problem.origin else ()
        flattered = (
            "The single device runs the same parts, which flatters the speed-ups: "
            "for its best time, compare without splitting."
        )
        return flattered if any(rewrite.startswith("split:") for rewrite in rewrites) else None

    def speedup(self, row: Row | PeerTiming) -> float:
        time = row.time if isinstance(row, Row) else row.measured_s
        return self.baseline.time / time if time else 1.0

    def predicted_speedup(self, row: Row) -> float:
        return self.baseline.plan.makespan / row.plan.makespan if row.plan.makespan else 1.0

    def indistinguishable_from(self, row: Row) -> list[str]:
        """The schedulers whose plans are not known to be faster or slower than this one."""
        return [other.plan.scheduler for other in self.rows if other is not row and row.is_like(other)]

    @property
    def ties(self) -> list[list[str]]:
        """The largest sets of schedulers of which no two can be told apart, fastest first."""
        rows = sorted(self.rows, key=lambda row: row.time)
        alike = nx.Graph((a, b) for a, b in combinations(range(len(rows)), 2) if rows[a].is_like(rows[b]))
        return [[rows[n].plan.scheduler for n in tie] for tie in sorted(map(sorted, nx.find_cliques(alike)))]

    def to_dicts(self) -> list[dict[str, Any]]:
        """One for each row, and last the peer's, with null for all that only a plan has."""
        dicts = [
            {
                **row.to_dict(),
                "slr": makespan_ratios(self.problem, row.plan.makespan)[0],
                "speedup": self.speedup(row),
                "predicted_speedup": self.predicted_speedup(row),
                "indistinguishable_from": self.indistinguishable_from(row),
                "speedup_caveat": self.caveat,
                "best_single_device": row is self.baseline,
                "beats_single_device": row.valid and row.beats(self.baseline),
            }
            for row in self.rows
        ]
        if self.peer:
            own = {
                "platform": dicts[0]["platform"],
                "speedup": self.speedup(self.peer),
                "speedup_caveat": self.caveat,
                "best_single_device": False,
            }
            dicts.append(dict.fromkeys(dicts[0]) | own | self.peer.to_dict())
        return dicts

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.to_dicts())

    def __repr__(self) -> str:
        times = []
        for row in self.rows:
            time = f"{row.plan.scheduler} {row.plan.format_time(row.time)}"
            if not row.valid:
                time += " (INVALID)"
            elif row.validation and row.is_disputed:
                time += f" ({row.validation.opinion.judge} DIFFERS)"
            times.append(time)
        if self.peer:
            times.append(f"{self.peer.name} {format_seconds(self.peer.measured_s)}")
        kinds = ["measured" if self.rows[0].validation else "predicted", *display.tags(self.problem.origin)]
        return f"<Comparison, {', '.join(kinds)}: {', '.join(times)}>"

    def _repr_html_(self) -> str:
        rows = [
            {
                "scheduler": row.plan.scheduler,
                **(
                    {FIGURES[row.plan.objective]: row.plan.format_value(row.plan.value)}
                    if row.plan.objective != MAKESPAN
                    else {}
                ),
                "predicted": row.plan.format_time(row.plan.makespan),
                **({"measured": row.plan.format_time(row.time)} if row.validation else {}),
                **({"predicted speed-up": f"{self.predicted_speedup(row):.2f}x"} if row.validation else {}),
                "speed-up": f"{self.speedup(row):.2f}x",
                "valid": "yes" if row.valid else "NO",
                "": self._title(row),
            }
            for row in self.rows
        ]
        if peer := self.peer:
            figures = {"measured": format_seconds(peer.measured_s), "speed-up": f"{self.speedup(peer):.2f}x"}
            rows.append(dict.fromkeys(rows[0], "") | figures | {"scheduler": peer.name, "": peer.conditions})
        subject = self.problem.origin.subject if self.problem.origin else f"{len(self.problem.tasks)} tasks"
        opinions = dict.fromkeys(row.validation.opinion.note for row in self.rows if row.validation)
        remarks = map(display.remark, filter(None, [*opinions, self.caveat]))
        return display.panel(f"Comparison for {subject}", display.records(rows), *remarks)

    def _title(self, row: Row) -> str:
        if row is self.baseline:
            return "best single device"
        return "winner" if row is self.winner else ""


def beside_single_devices(
    problem: Problem, schedulers: Sequence[Scheduler], executor: str | None, actual: Problem | None = None
) -> Comparison:
    """Each scheduler's plan, and the plans that keep to one device and are the ones to beat.

    They are decided on ``problem``, and have the times of ``actual`` if that is given.
    """
    rows = []
    namesakes = Counter[str]()
    for scheduler, plan in _plans(problem, schedulers, executor, actual):
        namesakes[plan.scheduler] += 1
        if namesakes[plan.scheduler] > 1:
            plan = replace(plan, scheduler=f"{plan.scheduler} ({namesakes[plan.scheduler]})")
        is_single = scheduler.label == FastestDevice.name or _keeps_to_one_device(problem, plan)
        rows.append(Row(plan, is_single_device=is_single))
    # A device that lacks a few ops is not among those that ``fastest`` tries, but may be the one to beat.
    # And by another objective, the fastest device need not be the best.
    for device in np.flatnonzero(np.isinf(problem.cost).any(axis=0) | (problem.objective.name != MAKESPAN)):
        with suppress(PlanError):  # Links may be missing.
            plan = played(FastestDevice(problem.devices[device]), problem, actual or problem, executor)
            is_best = all(Row(plan).score < row.score for row in rows if row.is_single_device)
            if is_best and _keeps_to_one_device(problem, plan):
                rows.append(Row(plan, is_single_device=True))
    return Comparison(actual or problem, tuple(rows))


def _plans(
    problem: Problem, schedulers: Sequence[Scheduler], executor: str | None, actual: Problem | None
) -> list[tuple[Scheduler, Plan]]:
    """With that of ``fastest``. One that finds no room, misses a deadline or loses a device is left out.

    It is an error only if that happens to all that were asked for.
    """
    plans, failures = [], []
    excused = (NoRoomError, DeadlineError, *([PlanError] if (actual or problem).machine.dropouts else []))
    added = [] if any(scheduler.label == FastestDevice.name for scheduler in schedulers) else [FastestDevice()]
    for scheduler in [*schedulers, *added]:
        try:
            plan = played(scheduler, problem, actual, executor) if actual else scheduler.schedule(problem, executor)
            plans.append((scheduler, plan))
        except excused as error:
            failures.append(error)
    if failures and all(scheduler in added for scheduler, _ in plans):
        raise failures[0]
    for failure in failures:
        warn(f"{failure}. It is left out")
    return plans


def better_on_one_device(problem: Problem, plan: Plan) -> Plan | None:
    """The plan of ``fastest``, if it is predicted to beat one that spreads its work, as over slow links."""
    if len({slot.device for slot in plan.tasks}) < 2 or plan.edited or problem.costs.estimated is not None:
        return None
    if plan.objective != MAKESPAN:
        return None
    with suppress(PlanError):  # Pins or missing links may rule it out.
        single = FastestDevice().schedule(problem, plan.executor)
        return single if Row(single).is_clearly_faster_than(Row(plan)) else None
    return None


def _keeps_to_one_device(problem: Problem, plan: Plan) -> bool:
    """Whether the device that has most of the plan's tasks has all those that it can run."""
    if plan.duplicated:
        return False
    device = Placement.of(problem, plan).device
    home = int(np.bincount(device, minlength=1).argmax())
    return bool((device[np.isfinite(problem.cost[:, home])] == home).all())


def _finish(timeline: Plan | Trace, label: str) -> float:
    try:
        return timeline.finish_of(label)
    except InputError:  # The model has no ops.
        return 0.0
