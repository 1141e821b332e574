"""Whether a run computes what the interpreter does, and does it as the plan says.

A reference is a set of inputs with the interpreter's value for each tensor. A plan is checked against two, so that
a kernel which repeats an earlier result is found out.

One run takes a snapshot of each result as it is produced, so that the first wrong op can be named even where no
output shows it. Snapshots slow the lanes and so could hide a race. A second run therefore takes none: its outputs
are compared again, and its trace is held against the plan. The hazard proof covers the races that did not happen.
"""

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hesched.compiler.hazards import find_hazards
from hesched.compiler.program import Program, Resident
from hesched.graph.feeds import Feeds, checked_feeds, random_feeds
from hesched.graph.interpreter import interpret, peak_bytes
from hesched.graph.model import Array, Graph, Tensor, downstream, total_bytes
from hesched.graph.quantized_ops import after_rounding
from hesched.graph.rewrites import rewritten
from hesched.pipeline.tolerance import ROUNDINGS, TOLERANCES, is_tolerable, local_error, relative_error
from hesched.profiling.granularity import Granularity
from hesched.runtime.model import CompiledModel, RunRecord, Tracing, trace_of
from hesched.scheduling.model import Plan, Timeline
from hesched.support.errors import listing, located, warn
from hesched.support.limits import require_memory

_FEWEST_TELLING_INTEGERS = 16
_CLOCK_SKEW_S = 1e-3
"""How far a GPU's clock may be from the host's: tying the two takes one call, which can be preempted."""


class Reference(NamedTuple):
    """Inputs, and the interpreter's value for every tensor."""

    label: str
    feeds: Mapping[str, Array]
    expected: Mapping[str, Array]

    def expected_of(self, tensor: Tensor) -> Array:
        tensor = tensor.original or tensor
        return tensor.part.of(self.expected[tensor.part.whole.name]) if tensor.part else self.expected[tensor.name]

    @property
    def mostly_nan(self) -> set[str]:
        return {name for name, x in self.expected.items() if x.dtype.kind == "f" and 2 * np.isnan(x).sum() > x.size}


def checked_tensors(forms: Iterable[Graph]) -> set[str]:
    """The names of those of a graph's tensors that any of its rewritten forms still has."""
    tensors = (tensor for form in forms for tensor in (*form.inputs, *form.producers, *form.outputs))
    return set(map(_loaded_name, tensors))


def _loaded_name(tensor: Tensor) -> str:
    """That of the loaded graph's tensor which it is, is a part of, or repeats."""
    tensor = tensor.original or tensor
    return tensor.part.whole.name if tensor.part else tensor.name


def reference_bytes(graph: Graph, tensors: Collection[str]) -> int:
    """The least memory for checking these: two references and a run's copies, or one while the other is made."""
    one = total_bytes(x for x in (*graph.inputs, *graph.producers) if x.name in tensors)
    return one + max(peak_bytes(graph, tensors), 2 * one)


def require_room_to_validate(graph: Graph, granularity: Granularity) -> None:
    """Whatever the plan, so that nothing is profiled in vain. Which tensors groups will hide is not known yet."""
    form = replace(graph, ops=()) if granularity.group or granularity.replayed is not None else rewritten(graph)
    require_memory(reference_bytes(graph, checked_tensors([form])), f"validating {graph.name}")


def make_references(graph: Graph, tensors: Collection[str], inputs: Feeds | None, seed: int) -> list[Reference]:
    """Two references, of which the first is on ``inputs`` if there are any. It warns where they can show little."""

    def interpreted(label: str, feeds: Mapping[str, Array]) -> Reference:
        with located(label):
            return Reference(label, feeds, interpret(graph, feeds, tensors))

    def not_finite(reference: Reference) -> set[str]:
        return {x.name for x in graph.outputs if not np.isfinite(reference.expected[x.name]).all()}

    def drawn(own_seed: int) -> Reference:
        signed = interpreted("generated inputs", random_feeds(graph, own_seed))
        if not signed.mostly_nan and not not_finite(signed):
            return signed
        # NaN matches NaN whatever a kernel does. Positive inputs get past most roots and logarithms.
        free = {x.name for x in graph.inputs if x.dtype.kind == "f" and not x.draw}
        feeds = {name: np.asarray(np.abs(x)) if name in free else x for name, x in signed.feeds.items()}
        return interpreted(signed.label, feeds)

    first = drawn(seed) if inputs is None else interpreted("the given inputs", checked_feeds(graph, inputs))
    second = drawn(seed + 1)
    if unchecked := first.mostly_nan & second.mostly_nan:
        warn(f"validation says little about {listing(sorted(unchecked))}: mostly NaN on these inputs; give real ones")
    if broken := not_finite(first) - unchecked:
        warn(f"outputs that are not finite on {first.label}, in the interpreter too: {listing(sorted(broken))}")
    reported = unchecked | broken
    if constant := [x.name for x in graph.outputs if x.name not in reported and _is_constant(x, first, second)]:
        warn(f"validation says little about {listing(constant)}: constant, though the inputs changed")
    return [first, second]


def _is_constant(output: Tensor, first: Reference, second: Reference) -> bool:
    """A class number or a flag may well come out the same twice, and so counts only if there are many."""
    change = relative_error(first.expected[output.name], second.expected[output.name])
    if output.dtype.kind != "f":
        return output.size >= _FEWEST_TELLING_INTEGERS and change == 0
    return output.size > 0 and change <= min(ROUNDINGS * float(np.finfo(output.dtype).eps), TOLERANCES["float32"])


def drawn_at_random(graph: Graph) -> tuple[set[str], set[str]]:
    """The names of random ops' results, and of all tensors that follow from them. No two runs agree on those."""
    random = [op for op in graph.ops if op.is_random]
    drawn = {x.name for op in random for x in op.outputs}
    following = {x.name for op in downstream(graph, random) for x in op.outputs}
    return drawn, following


class Agreement(NamedTuple):
    faults: tuple[str, ...]
    diverged_at: str | None
    worst_error: float
    outputs: dict[str, Array]


class _Diagnosis(NamedTuple):
    fault: str | None
    diverged_at: str | None
    worst_error: float
    amplified: dict[str, Array]
    """Outputs that are far from the interpreter's, although every op on the way to them is right."""


def agreement(loaded: Graph, model: CompiledModel, plan: Plan, references: Sequence[Reference]) -> Agreement:
    """Judge a model against two or more references. The outputs returned are those for the first.

    Every run starts from poisoned memory, and on other inputs than the run before.
    """
    diagnoses = [_diagnosis(loaded, model, reference) for reference in references]
    first = next((diagnosis for diagnosis in diagnoses if diagnosis.fault), diagnoses[0])
    faults = [first.fault] if first.fault else []
    faults += find_hazards(model.program)

    runs = [model.execute(reference.feeds, Tracing.ON, poisoned=True) for reference in references]
    _, unrepeatable = drawn_at_random(loaded)
    for run, reference, diagnosis in zip(runs, references, diagnoses, strict=True):
        faults += _disobedience(run, model.program, plan)
        for name, output in run.outputs.items():
            expected = diagnosis.amplified.get(name, reference.expected[name])
            if name not in unrepeatable and not is_tolerable(relative_error(output, expected), output.dtype):
                faults.append(f"the output {name!r} differs from the interpreter's")
    if amplified := {name for diagnosis in diagnoses for name in diagnosis.amplified} - after_rounding(loaded):
        warn(f"the graph amplifies rounding errors, so {listing(sorted(amplified))} could be checked only op by op")
        if overflows := float16_overflows(model.program.graph, references):
            warn(f"float16 overflows in {listing(overflows)}, so outputs can be far from what float32 would give")
    if random := unrepeatable.intersection(runs[0].outputs):
        warn(f"the graph draws random numbers, so {listing(sorted(random))} could be checked only op by op")
    worst_error = max(diagnosis.worst_error for diagnosis in diagnoses)
    return Agreement(tuple(dict.fromkeys(faults)), first.diverged_at, worst_error, runs[0].outputs)


def float16_overflows(graph: Graph, references: Sequence[Reference]) -> list[str]:
    """In order, the graph's float16 tensors that hold an infinity although no input does."""
    finite = [each for each in references if not any(np.isinf(x).any() for x in each.feeds.values())]
    halves = (x for x in graph.producers if x.dtype == np.float16)
    overflows = (x for x in halves if any(np.isinf(each.expected_of(x)).any() for each in finite))
    return list(dict.fromkeys(map(_loaded_name, overflows)))


def _diagnosis(loaded: Graph, model: CompiledModel, reference: Reference) -> _Diagnosis:
    """Snapshot each result as it is produced, and look for the first that is wrong.

    A result that is far from the reference may only have inherited rounding errors or a level, or follow from random
    numbers. So it is wrong only if it is also far from what the interpreter makes of this run's own operands.
    """
    program, snapshots = model.program, []

    def take(step: int, resident: Resident, value: Array) -> None:
        snapshots.append((step, resident.tensor, value))

    model.execute(reference.feeds, poisoned=True, inspector=take)
    order = {tensor: index for index, tensor in enumerate(program.graph.producers)}
    snapshots.sort(key=lambda snapshot: (order.get(snapshot[1], -1), snapshot[0]))
    drawn, unrepeatable = drawn_at_random(program.graph)
    errors = [
        0.0 if x.name in unrepeatable else relative_error(value, reference.expected_of(x)) for _, x, value in snapshots
    ]

    producers = {tensor.name: op for tensor, op in loaded.producers.items()}
    results, amplified, rounded = dict(reference.feeds), {}, after_rounding(loaded)
    rounded |= {x.name for x in program.graph.producers if x.original and x.original.name in rounded}
    for index, (step, tensor, value) in enumerate(snapshots):
        name = tensor.name
        is_copy = name in results
        results.setdefault(name, value)
        if name not in unrepeatable and is_tolerable(errors[index], tensor.dtype):
            continue
        if is_copy or name in drawn:  # Nothing can compute it again, so it only has to equal its first snapshot.
            own_error = relative_error(value, results[name])
        else:
            op = program.graph.producers[tensor]  # It is judged on what it read, whichever run made that.
            own = {x.original.name: results[x.name] for x in (*op.variable_inputs, tensor) if x.original}
            own_error = local_error(producers, tensor.original or tensor, ChainMap(own, results))
        if name in unrepeatable or name in rounded:
            errors[index] = own_error
        if name not in unrepeatable and tensor in program.graph.output_set:
            amplified[name] = value
        if not is_tolerable(own_error, tensor.dtype):
            unit = " levels" if tensor.quantization and np.isfinite(errors[index]) else ""
            fault = f"is the first to diverge: on {reference.label}, {name!r} is off by {errors[index]:.3g}{unit}"
            # A later result that follows from levels has not been judged, and its distance says nothing.
            later = (errors[at] for at in range(index, len(errors)) if snapshots[at][1].name not in rounded)
            worst = max((*errors[: index + 1], *later))
            return _Diagnosis(f"{program.steps[step]} {fault}", program.steps[step].name, worst, {})
    return _Diagnosis(None, None, max(errors, default=0.0), amplified)


def _disobedience(run: RunRecord, program: Program, plan: Plan) -> Iterator[str]:
    """The ways in which a run strayed from its plan."""

    def decisions(timeline: Timeline) -> dict[str, list[tuple[str, str | None]]]:
        slots = timeline.in_start_order()
        if program.ranks:  # The executor chooses the order as it goes.
            slots.sort(key=lambda slot: slot.name)
        by_device = defaultdict(list)
        for slot in slots:
            by_device[slot.device].append((slot.name, slot.backend))
        return by_device

    trace = trace_of(run, program, plan)
    planned, done = decisions(plan), decisions(trace)
    if program.online and sorted(x.name for x in trace.tasks) != sorted(x.name for x in plan.tasks):
        yield "the policy's run did not take every op exactly once"
    for device in () if program.online else trace.devices:
        if done[device] != planned[device]:
            yield f"{device} did not run the planned ops, with the planned backends, in the planned order"
    writer = {resident: index for index in run.taken for resident in program.steps[index].writes}
    for index, step in ((index, program.steps[index]) for index in run.taken):
        for resident in (resident for resident in step.reads if resident in program.writer):
            if (source := writer.get(resident)) is None:
                yield f"{step} read {resident.tensor.name!r}, which nothing had put into {resident.memory}"
                continue
            same_clock = program.gpu_of(step) == program.gpu_of(program.steps[source])
            if run.start[index] < run.finish[source] - (0 if same_clock else _CLOCK_SKEW_S):
                yield f"{step} started before {program.steps[source]} had finished"
