"""Running plans for real, to see whether they are right and as fast as predicted.

Each plan is compiled, and first checked against the interpreter (see ``reference``) and against ONNX Runtime (see
``opinion``). The plans are then timed in turns, so that a machine whose speed drifts favours none. Last, a few traced
runs show where the prediction went wrong.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import pairwise

from hesched.backends import load_backend
from hesched.compiler.lowering import as_fixed, lower_plan
from hesched.compiler.memory import DEFAULT_PLANNER
from hesched.compiler.program import Compute, LayoutChange, Permute, Program
from hesched.devices.loading import PlatformLike, load_platform
from hesched.exectime import Estimate, ExecTime
from hesched.graph.feeds import Feeds
from hesched.graph.model import Graph
from hesched.pipeline.loading import Setup
from hesched.pipeline.opinion import Answer, second_opinions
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
from hesched.pipeline.validation import Breakdown, Validation
from hesched.profiling.profiler import learn
from hesched.profiling.yardstick import Yardstick
from hesched.runtime.model import CompiledModel, RunRecord, Tracing, require_room, trace_of
from hesched.runtime.timing import Entrant, in_turns, side_by_side
from hesched.scheduling.analysis.critical_path import walk_back
from hesched.scheduling.model import NONE, Plan, Timeline, Trace
from hesched.support import display
from hesched.support.errors import require_type
from hesched.support.progress import tracked

_TRACED_RUNS = 5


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
