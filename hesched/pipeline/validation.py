"""What running a plan showed: whether it was right, how fast it was, and what casts doubt on that."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hesched.exectime import Estimate
from hesched.graph.model import Array
from hesched.pipeline.interval import predicted_interval
from hesched.pipeline.opinion import Opinion
from hesched.scheduling.model import Plan, Trace, sketch
from hesched.support import display
from hesched.support.errors import listing
from hesched.support.units import format_seconds

_MOST_NAMED = 3
_NOISY, _DRIFTED = 0.05, 0.10
"""Beyond these shares, a run says that its spread hides its error, or that the machine is not as fast as profiled."""


class Breakdown(NamedTuple):
    """Seconds along a critical path. Changes of layout count as transfers.

    Waiting is all the rest: the executor's overheads, launches and handoffs.
    """

    ops: float
    transfers: float
    waiting: float


@dataclass(frozen=True, repr=False)
class Validation:
    """What running a plan showed."""

    plan: Plan
    trace: Trace
    """Of a further run: the one, of a few, whose time is nearest to ``measured_s``."""
    samples_s: tuple[float, ...]
    """The time of each untraced run after warm-up."""
    faults: tuple[str, ...]
    diverged_at: str | None
    """The name of the first op whose result is not the interpreter's."""
    worst_error: float
    """The largest relative error of any tensor."""
    outputs: dict[str, Array] = field(compare=False)
    arena_bytes: dict[str, int]
    error_breakdown_s: Breakdown
    """``predicted_s - measured_s``, as the seconds that ops, transfers and waiting account for."""
    fallback_ops: Mapping[str, str] = field(default_factory=dict)
    """The ONNX type, by name, of each op that no definition covers."""
    self_checked_ops: Mapping[str, str] = field(default_factory=dict)
    """The type, by name, of each op that ran by the same code as in the interpreter."""
    fallback_libraries: tuple[str, ...] = ()
    """Those that ran the fallback ops."""
    opinion: Opinion = Opinion(None, "none was asked for")  # noqa: RUF009
    yardstick_s: float | None = None
    """What the graph's ops took together on one core, in turns with the plan."""
    is_calm: bool = True
    """Whether ``measured_s`` rests on runs that were taken while nothing else used the cores."""
    callback_s: float = 0.0
    """What a policy's Python code took for each task. ``plan.callback`` is what was predicted."""

    @property
    def second_opinion(self) -> str | None:
        """Whether ONNX Runtime, or LiteRT, ``"agrees"`` or ``"differs"``. It has no bearing on ``valid``."""
        return self.opinion.verdict

    @property
    def second_opinion_reason(self) -> str | None:
        return self.opinion.reason

    @property
    def differs_at(self) -> str | None:
        return self.opinion.differs_at

    @property
    def fallback_note(self) -> str | None:
        """What ``valid`` does not say about the fallback ops, if there are any."""
        ops = {name: op_type for name, op_type in self.fallback_ops.items() if name in self.self_checked_ops}
        what = f"Fallback ops, run by {' and '.join(self.fallback_libraries)} and checked only against themselves"
        return f"{what}: {_by_type(ops)}" if ops else None

    @property
    def notes(self) -> list[str]:
        """All that ``valid`` does not say."""
        users = {name: op_type for name, op_type in self.self_checked_ops.items() if name not in self.fallback_ops}
        notes = [self.fallback_note] if self.fallback_note else []
        if users:
            what = "Ops whose kernel is their own meaning, and so checked only against themselves"
            notes.append(f"{what}: {_by_type(users)}")
        return notes + self._policy_notes

    @property
    def _policy_notes(self) -> list[str]:
        plan = self.plan
        if not plan.policy:
            return ["The policy's decisions were fixed beforehand, as in this plan"] if plan.fetch else []
        notes = ["The policy decided during each run, so the trace need not place the ops as the plan does"]
        if self.callback_s:
            predicted = format_seconds(plan.callback) if plan.callback else "nothing: hs.time_policy measures it"
            notes.append(f"Its Python code took {format_seconds(self.callback_s)} a task (predicted {predicted})")
        return notes

    @property
    def valid(self) -> bool:
        return not self.faults

    @property
    def predicted_s(self) -> float:
        return self.plan.makespan

    @property
    def predicted_low_s(self) -> float:
        """With ``predicted_high_s``, it should hold ``measured_s`` nine times in ten. The run has no part in either."""
        return predicted_interval(self.plan).low

    @property
    def predicted_high_s(self) -> float:
        return predicted_interval(self.plan).high

    @property
    def machine_factor(self) -> float | None:
        """The yardstick's time now ÷ its time in the database: above 1, the machine is slower than it was."""
        basis = self.plan.origin and self.plan.origin.basis
        return self.yardstick_s / basis.yardstick_s if self.yardstick_s and basis and basis.yardstick_s else None

    @property
    def measured_s(self) -> float:
        return Estimate.of(self.samples_s).seconds

    @property
    def spread_s(self) -> float:
        """A standard deviation of the runs that outliers do not move."""
        return Estimate.of(self.samples_s).spread

    @property
    def prediction_error(self) -> float:
        """As a share of the measured time; negative where the prediction was too low."""
        return self.predicted_s / self.measured_s - 1

    @property
    def drift(self) -> float:
        """The share by which the trace's ops, all together, took longer than planned on the same devices."""
        return _drift(self.plan, self.trace)

    @property
    def doubts(self) -> list[str]:
        """Why this run may be no fair test of the prediction."""
        doubts, factor = [], self.machine_factor
        if not self.is_calm:
            doubts.append("Something else kept using the cores, so these times are not those of a calm machine")
        if self.spread_s > _NOISY * self.measured_s:
            doubts.append(f"The machine is too noisy to judge a prediction: runs vary by over {_NOISY:.0%}")
        if factor and abs(factor - 1) > _DRIFTED:
            doubts.append(
                f"The machine is over {_DRIFTED:.0%} {'slower' if factor > 1 else 'faster'} than when it was profiled "
                "(--refresh profiles again)"
            )
        else:
            doubts += drift_doubts(self.plan, self.trace, is_steady=bool(factor and self.is_calm))
        return doubts

    def to_dict(self) -> dict[str, Any]:
        return {
            "valid": self.valid,
            "predicted_low_s": self.predicted_low_s,
            "predicted_high_s": self.predicted_high_s,
            "machine_factor": self.machine_factor,
            "measured_s": self.measured_s,
            "spread_s": self.spread_s,
            "runs": len(self.samples_s),
            "prediction_error": self.prediction_error,
            "error_breakdown_s": self.error_breakdown_s._asdict(),
            "drift": self.drift,
            "is_calm": self.is_calm,
            "online": self.plan.policy is not None,
            "callback_s": self.callback_s,
            "predicted_callback_s": self.plan.callback,
            "doubts": self.doubts,
            "worst_error": self.worst_error if np.isfinite(self.worst_error) else None,
            "real_bytes_moved": self.trace.bytes_moved,
            "arena_bytes": self.arena_bytes,
            "diverged_at": self.diverged_at,
            "faults": list(self.faults),
            **self.opinion.to_dict(),
            "fallback_ops": dict(self.fallback_ops),
            "fallback_note": self.fallback_note,
            "self_checked_ops": dict(self.self_checked_ops),
        }

    @property
    def _dispute(self) -> str:
        return f", but {self.opinion.judge} DIFFERS at {self.differs_at!r}" if self.valid and self.differs_at else ""

    def __repr__(self) -> str:
        emulated = ", emulated" if self.plan.origin and self.plan.origin.emulated else ""
        kind = "fallback ops" if self.fallback_ops == self.self_checked_ops else "ops"
        count = len(self.self_checked_ops)
        unchecked = f", {count} {kind} checked only against themselves" if count else ""
        return (
            f"<Validation of {self.plan.scheduler}{emulated}: predicted {format_seconds(self.predicted_s)}, "
            f"measured {format_seconds(self.measured_s)}, {'valid' if self.valid else 'INVALID: ' + self.faults[0]}"
            f"{self._dispute}{unchecked}>"
        )

    def _repr_html_(self) -> str:
        subject = f" for {self.plan.origin.subject}" if self.plan.origin else ""
        end = max(self.plan.makespan, self.trace.makespan)
        return display.panel(
            f"Validation of {self.plan.scheduler}{subject}: {'valid' if self.valid else 'INVALID'}{self._dispute}",
            display.records([{"fault": fault} for fault in self.faults]),
            *map(display.remark, [self.opinion.note, *self.notes, *self.doubts]),
            display.remark(
                f"Predicted: {format_seconds(self.predicted_s)} ({self.prediction_error:+.1%}), "
                f"likely from {format_seconds(self.predicted_low_s)} to {format_seconds(self.predicted_high_s)}"
            ),
            sketch(self.plan, end),
            display.remark(f"Measured: {format_seconds(self.measured_s)}, the median of {len(self.samples_s)} runs"),
            sketch(self.trace, end),
        )


def _drift(plan: Plan, trace: Trace) -> float:
    both = {slot[:2] for slot in plan.tasks} & {slot[:2] for slot in trace.tasks}
    planned, real = (sum(x.finish - x.start for x in own.tasks if x[:2] in both) for own in (plan, trace))
    return real / planned - 1 if planned else 0.0


def drift_doubts(plan: Plan, trace: Trace, is_steady: bool = False) -> list[str]:
    """The one doubt that a plan and its trace are enough for. ``is_steady`` says that the machine did not drift."""
    drift = _drift(plan, trace)
    if abs(drift) <= _DRIFTED or plan.estimated:  # An estimate was never profiled.
        return []
    way = "slower" if drift > 0 else "faster"
    cause = "the machine's drift does not account for that" if is_steady else "the machine may have drifted"
    return [f"Ops ran over {_DRIFTED:.0%} {way} than profiled: {cause} (--refresh profiles again)"]


def _by_type(ops: Mapping[str, str]) -> str:
    groups = defaultdict(list)
    for name, op_type in ops.items():
        groups[op_type].append(name)
    return ", ".join(
        f"{op_type} ({listing(names) if len(names) <= _MOST_NAMED else f'{len(names)} ops'})"
        for op_type, names in groups.items()
    )
