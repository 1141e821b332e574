"""Running plans for real, to see whether they are right and as fast as predicted.

Each plan is compiled, and first checked against the interpreter (see ``reference``) and against ONNX Runtime (see
``opinion``). The plans are then timed in turns, so that a machine whose speed drifts favours none. Last, a few traced
runs show where the prediction went wrong.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hesched.backends import load_backend
from hesched.compiler.lowering import as_fixed, lower_plan
from hesched.compiler.memory import DEFAULT_PLANNER
from hesched.compiler.program import Compute, LayoutChange, Permute, Program
from hesched.devices.loading import PlatformLike, load_platform
from hesched.exectime import Estimate, ExecTime
from hesched.graph.feeds import Feeds
from hesched.graph.model import Array, Graph
from hesched.pipeline.interval import predicted_interval
from hesched.pipeline.loading import Setup
from hesched.pipeline.opinion import Answer, Opinion, second_opinions
from hesched.pipeline.peer import Peer
from hesched.pipeline.reference import (
    Agreement,
    Reference,
    agreement,
    checked_tensors,
    float16_overflows,
    make_references,
    reference_bytes,
)
from hesched.profiling.profiler import learn
from hesched.profiling.yardstick import Yardstick
from hesched.runtime.model import CompiledModel, RunRecord, Tracing, require_room, trace_of
from hesched.runtime.timing import Entrant, in_turns, side_by_side
from hesched.scheduling.analysis.critical_path import walk_back
from hesched.scheduling.model import NONE, Plan, Timeline, Trace, sketch
from hesched.support import display
from hesched.support.errors import listing, require_type
from hesched.support.progress import tracked
from hesched.support.units import format_seconds

_TRACED_RUNS = 5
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


def validate(
    graph: Graph,
    platform: PlatformLike,
    plan: Plan,
    inputs: Feeds | None = None,
    *,
    seed: int = 0,
    memory_planner: str = DEFAULT_PLANNER,
    learn_into: ExecTime | None = None,
) -> Validation:
    """Run a plan, check every tensor against the interpreter and the outputs against ONNX Runtime, and time it.

    Runs alternate between ``inputs``, which by default are drawn from ``seed``, and a second drawn set.
    With ``learn_into``, further runs of a valid plan add their op and transfer times to that database.
    """
    require_type("plan", plan, Plan)
    plan.warn_if_edited()
    setup = Setup(load_platform(platform), memory_planner=memory_planner, seed=seed, progress=False)
    return validate_in_turns(graph, [plan], setup, inputs, learn_into)[0]


def validate_in_turns(
    graph: Graph,
    plans: Sequence[Plan],
    setup: Setup,
    inputs: Feeds | None = None,
    learn_into: ExecTime | None = None,
    peer: Peer | None = None,
) -> list[Validation]:
    """``validate`` for several plans, timed in turns with each other and with any peer, so that drift favours none."""
    programs = [lower_plan(graph, setup.platform, plan, setup.memory_planner) for plan in plans]
    tensors = checked_tensors(program.graph for program in programs)
    setup.platform.require_runnable()
    yardstick = Yardstick(graph, setup.platform)
    require_room([*programs, yardstick.trial.program], f"validating {graph.name}", reference_bytes(graph, tensors))
    with ExitStack() as stack:
        models = [stack.enter_context(CompiledModel(program)) for program in programs]
        references = make_references(graph, tensors, inputs, setup.seed)
        agreements = [agreement(graph, model, plan, references) for model, plan in zip(models, plans, strict=True)]
        feeds = [reference.feeds for reference in references]
        answers = [_answer(model, agreed, references) for model, agreed in zip(models, agreements, strict=True)]
        opinions = second_opinions(graph, [(x.label, x.feeds) for x in references], answers)

        measure = stack.enter_context(CompiledModel(yardstick.trial.program))
        entrants = [_yardsticks_stopwatch(yardstick, measure, feeds), *(_stopwatch(x, feeds) for x in models)]
        if peer:
            peer.check(references)
            entrants.append(peer.stopwatch(feeds))
        # Calm spells are faster ones too, so every run must meet the same standard, whichever cores it uses.
        cores = {core for entrant in entrants for core in entrant.cores}
        entrants = [entrant._replace(cores=cores) for entrant in entrants]
        title = display.tagged(f"Running {graph.name}", setup.platform)
        rounds = tracked(in_turns(entrants, setup.rounds, is_published=True), setup.rounds, title, setup.progress)
        (yardsticks, *samples), is_calm = side_by_side(rounds, setup.rounds)
        if peer:
            peer.samples_s += samples.pop()

        validations = []
        for plan, model, times, agreed, opinion in zip(plans, models, samples, agreements, opinions, strict=True):
            if learn_into and not agreed.faults:
                learn(graph, model, plan, learn_into)
            measured_s = Estimate.of(times).seconds
            typical = _typical_run(model, feeds, measured_s)
            trace = trace_of(typical, model.program, plan)
            validation = Validation(
                plan,
                trace,
                tuple(times),
                **agreed._asdict(),
                arena_bytes=model.arena_bytes,
                error_breakdown_s=error_breakdown(model.program, plan, trace, measured_s),
                fallback_ops=graph.fallback_ops,
                self_checked_ops=_self_checked(model.program),
                opinion=opinion,
                fallback_libraries=graph.fallback_libraries,
                yardstick_s=Estimate.of(yardsticks).seconds,
                is_calm=is_calm,
                callback_s=typical.callback_s / max(len(plan.tasks), 1),
            )
            validations.append(validation)
        return validations


def _answer(model: CompiledModel, agreed: Agreement, references: Sequence[Reference]) -> Answer:
    """A copy that goes wrong is named after its tensor, and an op is not."""
    results = {op.name: (op.outputs[0].original or op.outputs[0]).name for op in model.program.graph.ops}
    diverged = agreed.diverged_at and results.get(agreed.diverged_at, agreed.diverged_at)
    outputs = [agreed.outputs, *(model.run(x.feeds) for x in references[1:])]
    fallbacks = {op.name for op in model.program.graph.ops if op.is_fallback and not op.duplicate_of}
    own_kernels = fallbacks - _self_checked(model.program).keys()
    return Answer(outputs, not agreed.faults, diverged, own_kernels, float16_overflows(model.program.graph, references))


def _self_checked(program: Program) -> dict[str, str]:
    computes = (step for step in program.steps if isinstance(step, Compute))
    return {step.plain_name: step.op.type for step in computes if load_backend(step.backend).is_reference(step.op)}


def _by_type(ops: Mapping[str, str]) -> str:
    groups = defaultdict(list)
    for name, op_type in ops.items():
        groups[op_type].append(name)
    return ", ".join(
        f"{op_type} ({listing(names) if len(names) <= _MOST_NAMED else f'{len(names)} ops'})"
        for op_type, names in groups.items()
    )


def _stopwatch(model: CompiledModel, feeds: Sequence[Feeds]) -> Entrant[float]:
    return model.entrant(lambda count: model.execute(feeds[count % len(feeds)]).seconds)


def _yardsticks_stopwatch(yardstick: Yardstick, model: CompiledModel, feeds: Sequence[Feeds]) -> Entrant[float]:
    tracing = yardstick.trial.tracing
    return model.entrant(lambda count: yardstick.seconds(model.execute(feeds[count % len(feeds)], tracing)))


def _typical_run(model: CompiledModel, feeds: Sequence[Feeds], measured_s: float) -> RunRecord:
    runs = (model.execute(feeds[count % len(feeds)], Tracing.ON) for count in range(_TRACED_RUNS))
    return min(runs, key=lambda run: abs(run.seconds - measured_s))


def error_breakdown(program: Program, plan: Plan, trace: Trace, measured_s: float) -> Breakdown:
    """Predicted less measured, each along its own critical path. The three add up to the whole error."""
    predicted, measured = _breakdown(program, plan, plan.makespan), _breakdown(program, trace, measured_s)
    return Breakdown(*(ours - theirs for ours, theirs in zip(predicted, measured, strict=True)))


def _breakdown(program: Program, timeline: Timeline, total: float) -> Breakdown:
    """A step's cause is whichever ended last of those that it waits for and the one before it in its lane."""
    program = as_fixed(program, timeline)
    tasks = {slot[:2]: (slot.start, slot.finish) for slot in timeline.work}
    copies = {(slot.name, slot.target): (slot.start, slot.finish) for slot in timeline.transfers}
    spans = [
        # An edited plan need not list its Permutes.
        tasks.get((step.plain_name, step.device.name), (0.0, 0.0))
        if isinstance(step, Compute)
        else copies.get((step.name, step.target), (0.0, 0.0))
        for step in program.steps
    ]
    before = [list(waits) for waits in program.waits]
    for lane in program.lanes:
        for earlier, later in pairwise(sorted(lane.steps, key=spans.__getitem__)):
            before[later].append(earlier)

    def last_to_end(steps: Iterable[int]) -> int:
        return max(steps, key=lambda step: (spans[step][1], step), default=NONE)

    path = walk_back([last_to_end(steps) for steps in before], last_to_end(range(len(spans))))
    moves = {step for step in path if isinstance(program.steps[step], Permute | LayoutChange)}
    ops, transfers = (sum(spans[step][1] - spans[step][0] for step in own) for own in (set(path) - moves, moves))
    return Breakdown(float(ops), float(transfers), total - ops - transfers)
