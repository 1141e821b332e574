"""The sections of a page that only some plans call for: predictions, streams, throughput, energy, memory and policies.

Each function gives one view, or ``None`` where the plans have nothing to show in it. They only arrange
figures that are worked out elsewhere.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hesched.pipeline.comparison import Comparison, Row
from hesched.plots.backlog import plot_backlog
from hesched.plots.latencies import plot_latencies
from hesched.plots.memory import plot_memory
from hesched.plots.predictions import plot_estimates, plot_predictions
from hesched.plots.style import height_for_legend
from hesched.reports import wording
from hesched.reports.figures import Chart, drawn
from hesched.scheduling.analysis.backlog import backlog
from hesched.scheduling.analysis.memory_use import memory_use
from hesched.scheduling.analysis.reenacting import reenacted
from hesched.scheduling.analysis.scores import device_energies
from hesched.scheduling.model import Plan, Problem, Trace
from hesched.scheduling.model.frames import FrameTimes
from hesched.scheduling.simulation.steady_state import resource_loads, resource_names
from hesched.support.units import format_bytes, format_rate, format_seconds

_LOW_INCHES, _TALL_INCHES = 2.8, 3.8
_MOST_PLANS_DRAWN, _MOST_RESOURCES = 24, 6


class CellLink(NamedTuple):
    text: str
    address: str | None


class CellCommand(NamedTuple):
    command: str


class CellBar(NamedTuple):
    """As shares of the cell's width: a solid part, and a pale one after it."""

    solid: float
    pale: float = 0.0


Cells = Mapping[str, str | CellLink | CellCommand | CellBar]
AddressOf = Callable[[str], str | None]
"""From a scheduler's label to the Gantt chart of its plan."""


class PageView(NamedTuple):
    id: str
    heading: str
    table: Sequence[Cells]
    remarks: Sequence[str]
    charts: Sequence[Chart] = ()


def _named(plan: Plan, address_of: AddressOf, is_first: bool = True) -> dict[str, str | CellLink]:
    """A plan that takes several rows is named in the first."""
    return {"scheduler": CellLink(plan.scheduler, address_of(plan.scheduler)) if is_first else ""}


def _of_plan(caption: str, plot: Callable[..., object], height: float, plan: Plan, address_of: AddressOf) -> Chart:
    return drawn(f"{caption} under {plan.scheduler}.", plot, height, plan=address_of(plan.scheduler))


def _steps_chart(plan: Plan, trace: Trace, address_of: AddressOf) -> Chart:
    caption = "Each op's and copy's predicted time against its measured one"
    return _of_plan(caption, partial(plot_predictions, plan, trace), _TALL_INCHES, plan, address_of)


def _rate(period: float | None) -> str:
    return format_rate(1 / period) if period else "-"


def _only_first(count: int) -> list[str]:
    return [f"Only the best {_MOST_PLANS_DRAWN} plans are drawn."] if count > _MOST_PLANS_DRAWN else []


def predictions(comparison: Comparison, rows: Sequence[Row], address_of: AddressOf) -> PageView | None:
    table: list[Cells] = []
    for row in rows:
        figures = row.to_dict()
        if figures["predicted_low_s"] is None or row.plan.simulated:
            return None
        interval = wording.interval_cells(*(figures[f"{x}_s"] for x in ("predicted_low", "predicted_high", "measured")))
        cells = {**_named(row.plan, address_of), "predicted": format_seconds(row.plan.makespan), **interval}
        if ran := row.validation:
            cells["error"] = f"{ran.prediction_error:+.1%}"
            cells |= {f"from {name}": share for name, share in wording.error_shares(ran).items()}
        table.append(cells)
    best, charts = rows[0], []
    if best.trace and len(rows) > 1:
        addresses = dict[object, str | None](enumerate(address_of(row.plan.scheduler) for row in comparison.rows))
        plot, height = partial(plot_predictions, comparison), height_for_legend(len(rows) + 2, _TALL_INCHES)
        charts.append(drawn("Each point is an executed plan.", plot, height, lambda own: addresses[own[0]]))
    if best.trace and not best.plan.policy:  # A policy's is with the online runs.
        charts.append(_steps_chart(best.plan, best.trace, address_of))
    remark = "The interval is known before the run, and is meant to hold the measured time nine times in ten."
    return PageView("predictions", "Predictions", table, [remark], charts)


def streams(
    sides: Mapping[str, Mapping[str, FrameTimes]], first_frames: Plan, remarks: Sequence[str], address: str | None
) -> PageView:
    """``sides`` has each stream's predicted times by its name, and any measured ones."""
    table: list[Cells] = []
    charts = []
    for name, own in sides.items():
        for cells, times in zip(wording.stream_rows(name, own, first_frames.format_time), own.values(), strict=True):
            table.append(cells | {"frames": f"{times.source.frames:,}", "frame rate": _rate(times.period)})
        plot = partial(plot_latencies, name, own, first_frames.is_in_seconds)
        charts.append(drawn(f"Each frame's latency, for {name}.", plot, _TALL_INCHES, plan=address))
    return PageView("streams", "Streams", table, remarks, charts)


def throughput(problem: Problem, plans: Sequence[Plan], address_of: AddressOf) -> PageView:
    table: list[Cells] = []
    longest = max(plan.period or 0.0 for plan in plans) or 1.0
    for plan in plans:
        lowered, placement, simulation = reenacted(problem, plan)
        loads, names = resource_loads(lowered, placement, simulation), resource_names(lowered)
        for place, resource in enumerate(np.argsort(-loads, kind="stable")[:_MOST_RESOURCES]):
            if place and not loads[resource]:
                break
            is_limit = bool(np.isclose(loads[resource], loads.max(), rtol=1e-9, atol=0))
            table.append(
                {
                    **_named(plan, address_of, not place),
                    "period": "" if place else plan.format_time(plan.period or 0.0),
                    "frame rate": "" if place else _rate(plan.period),
                    "resource": names[resource] + (" (the limit)" if is_limit else ""),
                    "time a frame": plan.format_time(loads[resource]),
                    "": CellBar(loads[resource] / longest) if is_limit else CellBar(0.0, loads[resource] / longest),
                }
            )
    remark = (
        "As predicted. Frames follow each other as fast as the busiest resource allows, so its time is the period. "
        f"Up to {_MOST_RESOURCES} resources are listed for each plan."
    )
    return PageView("throughput", "Period, and what limits it", table, [remark])


def energy(problem: Problem, plans: Sequence[Plan], address_of: AddressOf) -> PageView | None:
    if not problem.machine.power:
        return None
    table: list[Cells] = []
    parts = [device_energies(problem, plan) for plan in plans]
    most = max((busy + idle).max() for busy, idle in parts) or 1.0
    for plan, own in zip(plans, parts, strict=True):
        for place, (device, busy, idle) in enumerate(zip(problem.devices, *own, strict=True)):
            table.append(
                {
                    **_named(plan, address_of, not place),
                    "energy": "" if place else plan.format_energy(plan.energy or 0.0),
                    "device": device,
                    "while busy": plan.format_energy(busy),
                    "while idle": plan.format_energy(idle),
                    "": CellBar(busy / most, idle / most),
                }
            )
    remark = (
        "Each device's power times its predicted time; no meter was read. A bar is solid for busy, and pale for idle."
    )
    return PageView("energy", "Modelled energy", table, [remark])


def memory(problem: Problem, plans: Sequence[Plan], address_of: AddressOf) -> PageView | None:
    if not (problem.constraints.capacity or problem.pools.resident.any() or problem.pools.counts_items):
        return None
    table: list[Cells] = []
    charts = []
    for number, plan in enumerate(plans):
        uses = memory_use(problem, plan)
        for place, use in enumerate(uses):
            sizes = {"resident": format_bytes(use.resident), "peak": format_bytes(use.peak)}
            if problem.constraints.capacity:
                sizes["capacity"] = "-" if use.capacity is None else format_bytes(use.capacity)
            table.append({**_named(plan, address_of, not place), "memory": use.memory, **sizes})
        if uses and number < _MOST_PLANS_DRAWN:
            plot, height = partial(plot_memory, problem, plan), height_for_legend(2 * len(uses), _LOW_INCHES)
            charts.append(_of_plan("Each memory's use over time", plot, height, plan, address_of))
    remark = (
        "What each memory holds at the predicted times: the bytes that stay with its tasks and, for a network, the "
        "live tensors." + (" A dashed line is a capacity." if problem.constraints.capacity else "")
    )
    return PageView("memory", "Memory", table, [remark, *_only_first(len(plans))], charts) if table else None


def online(problem: Problem, rows: Sequence[Row], address_of: AddressOf) -> PageView | None:
    rows = [row for row in rows if row.plan.policy]
    table: list[Cells] = []
    remarks, charts = [], []
    for number, row in enumerate(rows):
        plan, trace = row.plan, row.trace
        sides = {"simulated": backlog(problem, plan)} | ({"traced": backlog(problem, trace)} if trace else {})
        callbacks = plan.callback, row.validation.callback_s if row.validation else 0.0
        for place, (side, own) in enumerate(sides.items()):
            is_timed = plan.policy.policy.rules.is_called and callbacks[place]
            table.append(
                {
                    **_named(plan, address_of, not place),
                    "": side,
                    "makespan": plan.format_time(own.times[-1]),
                    "most ready": f"{own.ready.max():,}",
                    "mean wait": plan.format_time(own.mean_wait),
                    "policy's time": plan.format_time(callbacks[place]) if is_timed else "-",
                }
            )
        if trace:
            remarks.append(wording.departure(plan, trace))
        if number < _MOST_PLANS_DRAWN:
            plot = partial(plot_backlog, plan, sides)
            charts.append(_of_plan("Ready and waiting tasks over time", plot, _TALL_INCHES, plan, address_of))
            if trace:
                charts.append(_steps_chart(plan, trace, address_of))
            elif problem.machine.slowdowns or not np.array_equal(plan.policy.problem.cost, problem.cost):
                caption, plot = "Each task's estimated time against its true one", partial(plot_estimates, plan)
                charts.append(_of_plan(caption, plot, _TALL_INCHES, plan, address_of))
    return PageView("online", "Online runs", table, [*remarks, *_only_first(len(rows))], charts) if rows else None
