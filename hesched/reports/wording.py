"""What is said of plans, in the same words on the terminal and in a report."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from hesched.support.errors import listing
from hesched.support.units import format_bytes, format_rate, format_seconds

if TYPE_CHECKING:  # The command line imports this module, and must start fast.
    from hesched.pipeline.comparison import Comparison, Row
    from hesched.pipeline.streaming import StreamValidation
    from hesched.pipeline.validation import Validation
    from hesched.scheduling.model import Plan, Trace
    from hesched.scheduling.model.frames import FrameTimes

_FIGURES = {"throughput": "period", "tardiness": "tardiness", "energy": "energy"}
_MOST_FAULTS_SHOWN = 3


def remarks(plan: "Plan", beside: Sequence["Plan"] = ()) -> list[str]:
    """How far the plan's figures can be trusted, and improved on."""
    said = []
    if plan.status == "optimal":
        said.append(
            f"{plan.scheduler}'s plan meets that bound, and so is optimal{_scope(plan, beside, ' among plans')}."
        )
    if runs := plan.duplicated:
        said.append(f"{plan.scheduler}'s plan runs {len(runs)} of the tasks on several devices: {listing(runs)}.")
    if plan.estimated:
        said.append(
            f"The times of {len(plan.estimated)} ops in {plan.scheduler}'s plan are estimates, and were never measured."
        )
    if plan.estimated_permutes:
        said.append(f"{len(plan.estimated_permutes)} of its changes of layout were never measured.")
    if plan.misses_deadline:
        said.append(f"{plan.scheduler}'s plan misses the deadline of {plan.format_time(plan.deadline or 0)}.")
    if plan.energy is not None:
        said.append("Energy is modelled from the devices' powers, and not measured.")
    return said


def source(plan: "Plan") -> list[str]:
    is_imported = plan.origin and plan.origin.imported
    return ["The times are imported from tables, and hesched has not checked them by running."] if is_imported else []


def bound(plan: "Plan", beside: Sequence["Plan"] = ()) -> str:
    subject = "No plan" if plan.objective == "makespan" else f"No plan's {_FIGURES[plan.objective]}"
    return f"{subject} can be predicted below {plan.format_value(plan.lower_bound)}{_scope(plan, beside)}."


def _scope(plan: "Plan", beside: Sequence["Plan"], among: str = "") -> str:
    """A solver that may not duplicate proves nothing about plans that do."""
    is_beaten = any(other.duplicated and other.value < plan.lower_bound for other in beside)
    return f"{among} without duplication" if is_beaten else ""


def figures(plan: "Plan") -> str:
    """Those that there is a reason to give, the objective's first."""
    said = {"makespan": f"a makespan of {plan.format_time(plan.makespan)}"}
    if plan.objective == "throughput" and plan.period is not None:
        rate = f" ({format_rate(plan.throughput)} frames a second)" if plan.is_in_seconds and plan.throughput else ""
        said["throughput"] = f"a period of {plan.format_time(plan.period)}{rate}"
    if plan.tardiness is not None:
        said["tardiness"] = f"a tardiness of {plan.format_time(plan.tardiness)}"
    if plan.energy is not None:
        said["energy"] = f"a modelled energy of {plan.format_energy(plan.energy)}"
    *firsts, last = {plan.objective: said[plan.objective], **said}.values()
    return f"{', '.join(firsts)} and {last}" if firsts else last


def table(rows: Sequence["Row"], comparison: "Comparison | None" = None) -> list[dict[str, str]]:
    """Each row's cells by heading. With a comparison, they include the speed-up over its best single device.

    Its peer, if it has one, comes last.
    """
    shows_copies = any(row.plan.transfers and row.plan.origin for row in rows)
    cells = [_cells(row, comparison, shows_copies) for row in rows]
    if comparison and (peer := comparison.peer):
        own = {
            "scheduler": peer.name,
            "measured": format_seconds(peer.measured_s),
            "spread": f"{peer.spread_s / peer.measured_s:.1%}",
            "speed-up": f"{comparison.speedup(peer):.2f}x",
            "valid": "yes" if peer.matches else "-",
        }
        cells.append({heading: own.get(heading, "-") for heading in cells[0]})
    return cells


def run_remarks(rows: Sequence["Row"], of: Callable[["Validation"], Iterable[str]]) -> list[str]:
    """Each remark once. One that does not hold for all the runs says for which it does."""
    schedulers = defaultdict(list)
    for row in rows:
        for remark in of(row.validation) if row.validation else ():
            schedulers[remark].append(row.plan.scheduler)
    return [
        remark if len(whose) == len(rows) else f"Under {', '.join(whose)}: {_in_a_sentence(remark)}"
        for remark, whose in schedulers.items()
    ]


def _in_a_sentence(remark: str) -> str:
    return remark if remark[:2].isupper() else remark[0].lower() + remark[1:]


def _cells(row: "Row", comparison: "Comparison | None", shows_copies: bool) -> dict[str, str]:
    plan = row.plan
    cells = {"scheduler": plan.scheduler}
    if plan.objective != "makespan":
        cells[_FIGURES[plan.objective]] = plan.format_value(plan.value)
    cells["predicted" if plan.objective == "makespan" else "predicted makespan"] = plan.format_time(plan.makespan)
    if ran := row.validation:
        cells["measured"] = format_seconds(ran.measured_s)
        cells["spread"] = f"{ran.spread_s / ran.measured_s:.1%}"
        cells["error"] = f"{ran.prediction_error:+.1%}"
    if shows_copies:
        cells["planned copies"] = format_bytes(row.plan.bytes_moved)
        if ran:
            cells["real copies"] = format_bytes(ran.trace.bytes_moved)
    if ran:
        cells["arenas"] = format_bytes(sum(ran.arena_bytes.values()))
    if comparison and ran:
        cells["predicted speed-up"] = f"{comparison.predicted_speedup(row):.2f}x"
    if comparison:
        cells["speed-up"] = f"{comparison.speedup(row):.2f}x"
    if plan.objective != "makespan":  # Beside another figure, a speed-up would seem to be of that.
        cells = {heading: cell for heading, cell in cells.items() if "speed-up" not in heading}
    if plan.energy is not None:
        cells["energy"] = plan.format_energy(plan.energy)
    return cells | {"valid": "yes" if row.valid else "NO"}


def run_notes(rows: Sequence["Row"]) -> list[str]:
    """All that there is to say of the runs, but for their faults and their doubts."""
    return run_remarks(rows, lambda ran: [*([] if ran.differs_at else [ran.opinion.note]), *ran.notes, *_factor(ran)])


def disputes(rows: Sequence["Row"]) -> list[str]:
    return run_remarks(rows, lambda ran: [ran.opinion.note] if ran.differs_at else [])


def doubts(rows: Sequence["Row"]) -> list[str]:
    return run_remarks(rows, lambda ran: ran.doubts)


def counted_doubts(runs: Iterable[Sequence[str]]) -> list[str]:
    """Each doubt of an experiment's runs once, with how many of them it is about."""
    own = list(runs)
    counts = Counter(doubt for doubts in own for doubt in doubts).most_common()
    return [f"In {count:,} of {len(own):,} executed cases: {_in_a_sentence(doubt)}" for doubt, count in counts]


def error_shares(ran: "Validation") -> dict[str, str]:
    return {name: f"{seconds / ran.measured_s:+.1%}" for name, seconds in ran.error_breakdown_s._asdict().items()}


def interval_cells(low: float, high: float, measured: float | None) -> dict[str, str]:
    cells = {"predicted interval": f"{format_seconds(low)} to {format_seconds(high)}"}
    if measured is None:
        return cells
    return cells | {"measured": format_seconds(measured), "lies": "inside" if low <= measured <= high else "outside"}


def interval(ran: "Validation") -> str:
    cells = interval_cells(ran.predicted_low_s, ran.predicted_high_s, ran.measured_s)
    return f"The measured time is {cells['lies']} the predicted interval, {cells['predicted interval']}."


def _factor(ran: "Validation") -> list[str]:
    said = "The graph's ops on one device now take {:.2f}x their time in the database (the machine factor)."
    return [said.format(ran.machine_factor)] if ran.machine_factor else []


def departure(plan: "Plan", trace: "Trace") -> str:
    """Where a policy's real run first chose another device than its simulation did."""
    planned = {slot.name: slot.device for slot in plan.tasks}
    moved = [slot for slot in trace.in_start_order() if slot.device != planned[slot.name]]
    if not moved:
        return f"{plan.scheduler}'s traced run put every op on the same device as its simulation."
    first = moved[0]
    return (
        f"{plan.scheduler}'s traced run left its simulation at {trace.format_time(first.start)}, when {first.name} "
        f"started on {first.device} and not on {planned[first.name]}. "
        f"In all, {len(moved):,} of its {len(planned):,} ops ran on another device."
    )


def summary(scheduler: type) -> str:
    """What a scheduler does, in the first line of its own description."""
    return (inspect.getdoc(scheduler) or "").partition("\n")[0]


def stream_rows(name: str, sides: Mapping[str, "FrameTimes"], time: Callable[[float], str]) -> list[dict[str, str]]:
    """A row for each side of one stream, such as the predicted and the measured."""
    rows: list[dict[str, str]] = []
    for side, times in sides.items():
        source, cells = times.source, {"stream": "" if rows else name, "": side}
        if source.fps:
            cells |= {"fps": f"{source.fps:g}", "deadline": time(source.deadline or 0.0)}
        else:
            cells["period"] = time(times.period)
        cells |= {f"latency {percentile}": time(latency) for percentile, latency in times.latency.items()}
        rows.append(
            cells | ({"missed": f"{times.missed:.1%}", "dropped": f"{times.dropped:.1%}"} if source.fps else {})
        )
    return rows


def stream_faults(result: "StreamValidation") -> list[str]:
    return [f"The stream is INVALID: {fault}" for fault in result.faults[:_MOST_FAULTS_SHOWN]]


def stream_pace(result: "StreamValidation") -> str:
    if result.load is not None:
        return load(result.load)
    source, error = result.streams[0].measured.source, result.predicted_period_s / result.measured_period_s - 1
    return (
        f"{source.frames} frames, {source.in_flight} in flight: {format_rate(1 / result.measured_period_s)} a second. "
        f"The error of the predicted period is {error:+.1%}."
    )


def load(share: float) -> str:
    return f"The busiest lane is predicted to have a load of {share:.0%}."


def stream_doubts(result: "StreamValidation") -> list[str]:
    """Those that a single run does not raise."""
    overloaded = "OVERLOADED: the lanes did not keep up. A frame that finds no seat is dropped, and counts as missed."
    return [*([overloaded] if result.overloaded else []), *result.doubts[len(result.validation.doubts) :]]


def slower_than(plan: "Plan", single: "Plan") -> str:
    return (
        f"{plan.scheduler}'s plan is slower than one device: {single.scheduler} predicts "
        f"{single.format_time(single.makespan)} on {_home(single)}, against {plan.format_time(plan.makespan)}. "
        f"Use --scheduler {single.scheduler}."
    )


def _home(plan: "Plan") -> str:
    devices = Counter(slot.device for slot in plan.tasks)
    return devices.most_common(1)[0][0] if devices else plan.devices[0]


def verdict(comparison: "Comparison") -> str:
    baseline, winner = comparison.baseline, comparison.winner
    home, devices = _home(baseline.plan), {slot.device for slot in baseline.plan.tasks}
    helped = ", helped with the ops that it cannot run or hold" if len(devices) > 1 else ""
    single = f"the best single device ({home}{helped}, in the row of {baseline.plan.scheduler})"
    if not baseline.is_single_device:
        return f"No plan on a single device fits, so the speed-ups are over {baseline.plan.scheduler}."
    if (objective := baseline.plan.objective) != "makespan":
        return _by_objective(comparison, _FIGURES[objective], single)
    if winner is None:
        said = f"Nothing beats {single}" + (" by more than the noise." if baseline.validation else ".")
    else:
        said = f"{winner.plan.scheduler} is {comparison.speedup(winner):.2f}x as fast as {single}."
    parallel = (row for row in comparison.rows if not row.is_single_device)
    if slower := [row.plan.scheduler for row in parallel if baseline.is_clearly_faster_than(row)]:
        said += f" Slower than that device: {', '.join(slower)}."
    return " ".join(filter(None, [said, _ties(comparison), comparison.caveat, _against_peer(comparison)]))


def _by_objective(comparison: "Comparison", figure: str, single: str) -> str:
    baseline, winner = comparison.baseline.plan, comparison.winner
    said = f"Nothing beats {single} in {figure}."
    if winner:
        values = f"{baseline.format_value(winner.plan.value)}, against {baseline.format_value(baseline.value)}"
        said = f"{winner.plan.scheduler} has the least {figure}: {values} on {single}."
    if late := [row.plan.scheduler for row in comparison.rows if row.plan.misses_deadline]:
        said += f" These miss the deadline: {', '.join(late)}."
    return f"{said} The runs measure the makespan, and not the {figure}." if comparison.baseline.validation else said


def _ties(comparison: "Comparison") -> str | None:
    """A task graph's makespans are exact, as are those from tables, and the table shows which are equal."""
    if not comparison.problem.origin or comparison.problem.origin.imported or not (ties := comparison.ties):
        return None
    judge = "runs" if comparison.baseline.validation else "predictions"
    return f"The {judge} cannot tell apart: {'; '.join(', '.join(tie) for tie in ties)}."


def _against_peer(comparison: "Comparison") -> str | None:
    if not (peer := comparison.peer):
        return None
    said = f"ONNX Runtime {peer.version} ran the whole model {peer.conditions}."
    if best := min((row for row in comparison.rows if row.valid), key=lambda row: row.time, default=None):
        said += f" The fastest valid plan, {best.plan.scheduler}, takes {best.time / peer.measured_s:.2f}x its time."
    if not peer.matches:
        said += " ONNX Runtime's outputs were not within the tolerance of the interpreter's."
    return said
