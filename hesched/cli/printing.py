"""What commands print. Nothing is read as markup, so users' names stay text."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from contextvars import ContextVar
from typing import TYPE_CHECKING, TextIO

from rich.box import SIMPLE_HEAD
from rich.console import Console
from typer import Context

from hesched.reports import wording
from hesched.support.text import WIDTH, Block, TextTable
from hesched.support.units import format_bytes, format_seconds, printable

if TYPE_CHECKING:
    from hesched import Comparison, Plan, Problem
    from hesched.pipeline.comparison import Row
    from hesched.scheduling.analysis.memory_use import MemoryUse

_PIPE_WIDTH = WIDTH
_MOST_FAULTS_SHOWN = 3
_JSON_OUTPUT: ContextVar[TextIO] = ContextVar("json_output")


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def only_json(context: Context, as_json: bool) -> bool:
    """Keep standard output for ``print_json``. All else goes to standard error, whatever users' code prints too."""
    if as_json:
        _JSON_OUTPUT.set(sys.stdout)
        context.with_resource(redirect_stdout(sys.stderr))
    return as_json


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1, allow_nan=False), file=_JSON_OUTPUT.get())


def print_outcome(as_json: bool, value: object, sentence: str) -> None:
    if as_json:
        print_json(value)
    else:
        say(sentence)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    rule = SIMPLE_HEAD.substitute(console.options).head_row_horizontal
    head, *rest = TextTable(headings, rows, right).lines(console.width, rule)
    console.out(head, style="bold", highlight=False)
    print(*rest, sep="\n")


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, str):
            say(block)
        else:
            print_table(*block)


def print_records(records: Sequence[Mapping[str, object]], right: Sequence[str] = ()) -> None:
    """A table of one or more rows, each with its cells by heading."""
    print_table(list(records[0]), (list(record.values()) for record in records), right)


def print_heading(plan: "Plan", beside: Sequence["Plan"] = ()) -> None:
    count = len({slot.name for slot in plan.tasks})
    subject = f"{count} tasks"
    if origin := plan.origin:
        subject = f"{origin.graph}, {count} ops, on {origin.platform}"
        subject += "".join(f" [{tag}]" for tag in origin.tags if tag != origin.platform)
    say(f"{subject} ({', '.join(plan.devices)}), {plan.executor} executor")
    for remark in (*wording.source(plan), wording.bound(plan, beside), *wording.remarks(plan, beside)):
        say(remark)
    say()


def print_rows(rows: Sequence["Row"], comparison: "Comparison | None" = None) -> None:
    """The table of plans, what there is to say of their runs, and with a ``comparison`` its verdict."""
    print_heading(rows[0].plan, [row.plan for row in rows])
    cells = wording.table(rows, comparison)
    print_records(cells, right=list(cells[0])[1:])
    say()
    for row in rows:
        if row.validation:
            for fault in row.validation.faults[:_MOST_FAULTS_SHOWN]:
                say(f"{row.plan.scheduler} is INVALID: {fault}")
    for remark in (*wording.disputes(rows), *wording.run_notes(rows), *wording.doubts(rows)):
        say(remark)
    if len(rows) == 1 and (ran := rows[0].validation):
        shares = ", ".join(f"{share} from {name}" for name, share in wording.error_shares(ran).items())
        say(f"Along the critical path, the error of {ran.prediction_error:+.1%} is the sum of {shares}.")
        say(wording.interval(ran))
    if comparison:
        say(wording.verdict(comparison))


def print_finishes(models: Sequence[str], rows: Sequence["Row"]) -> None:
    """When each model finishes, if several were scheduled together."""
    if len(models) == 1:
        return
    records = []
    for row in rows:
        for finish in row.finishes(models):
            record = {"scheduler": row.plan.scheduler} if len(rows) > 1 else {}
            record["graph"] = finish["name"]
            record["predicted finish"] = row.plan.format_time(finish["predicted_s"])
            if row.validation:
                record["measured finish"] = row.plan.format_time(finish["measured_s"])
            records.append(record)
    if len(rows) > 1 or any(row.validation for row in rows):
        say()  # Sentences came before.
    print_records(records, right=["predicted finish", "measured finish"])
    say()


def print_costs(problem: "Problem") -> None:
    """The total time of each type of op with each backend, on the first of any devices that have equal times."""
    import numpy as np

    columns: dict[bytes, tuple[str, np.ndarray]] = {}
    for device, backend in np.ndindex(problem.costs.table.shape[1:]):
        costs = problem.costs.table[:, device, backend]
        if np.isfinite(costs).any():
            name = "/".join(dict.fromkeys([problem.devices[device], problem.backends[backend]]))
            columns.setdefault(costs.tobytes(), (name, costs))
    tasks_by_type = defaultdict(list)
    for task, op_type in enumerate(problem.op_types):
        tasks_by_type[op_type].append(task)
    rows = []
    for op_type, tasks in sorted(tasks_by_type.items(), key=lambda item: -len(item[1])):
        totals = [costs[tasks].sum() for _, costs in columns.values()]
        rows.append([op_type, len(tasks), *(format_seconds(total) if np.isfinite(total) else "-" for total in totals)])
    headings = ["op", "count", *(name for name, _ in columns.values())]
    print_table(headings, rows, right=headings[1:])
    say()


def print_memory(uses: Iterable["MemoryUse"]) -> None:
    for use in uses:
        if use.capacity is not None:
            peak, capacity, resident = map(format_bytes, (use.peak, use.capacity, use.resident))
            say(f"{use.memory} holds at most {peak} of its {capacity}, and {resident} of that for the whole run.")


def print_loads(plan: "Plan") -> None:
    slots_by_device = defaultdict(list)
    for slot in plan.work:
        slots_by_device[slot.device].append(slot)
    rows = []
    for device in plan.devices:
        slots = slots_by_device[device]
        backends = Counter(slot.backend for slot in slots if slot.backend)
        busy = plan.format_time(sum(slot.finish - slot.start for slot in slots))
        tasks = len(slots) - sum(slot.device == device for slot in plan.permutes)
        rows.append([device, tasks, busy, ", ".join(f"{count} {name}" for name, count in backends.items())])
    print_table(["device", "tasks", "busy", ""], rows, right=["tasks", "busy"])
    if plan.permutes:
        seconds = plan.format_time(sum(slot.finish - slot.start for slot in plan.permutes))
        say(f"Changes of layout: {len(plan.permutes)}, which take {seconds}.")
    if plan.subgraphs:
        say(f"Subgraphs that pay a delay: {len(plan.subgraphs)}.")
    if plan.transfers and plan.origin:
        say(f"{len(plan.transfers)} copies move {format_bytes(plan.bytes_moved)}.")
    say()
