"""Tables of op times from a user's own device: ONNX Runtime's profile, TFLite's benchmark, and a plain CSV."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from hesched.files.reading import Amount, PathLike, from_json, parse, read_text, repeated
from hesched.files.sheets import Numbers, read_sheet
from hesched.support import limits
from hesched.support.errors import InputError, listing, located, require

_PER_SECOND = {"seconds": 1.0, "ms": 1e3, "us": 1e6}
_JSON_START = re.compile(r"\s*(\{|\[\s*([]{]|$))")
_KERNEL_TIME = "_kernel_time"
_TFLITE_SIGN = re.compile(r"Profiling Info for |= Run Order =")
_TFLITE_RUNS = "Profiling Info for Regular Benchmark Runs"
_TFLITE_OUTPUTS = re.compile(r"\[(.*)\](?::\d+)?")
_BRACKETED = re.compile(r"\([^()]*\)")
_TFLITE_DELEGATE = re.compile(r"delegate|edgetpu", re.IGNORECASE)


class CostRow(NamedTuple):
    name: str | None
    """Without one, the time is for every node of the type."""
    type: str | None
    seconds: float
    """Infinite where the table says that the device cannot run it."""
    node_index: int | None = None
    """ONNX Runtime's number for the node. No other table has one."""
    is_delegated: bool = False
    """One of TFLite's delegates ran it. Such a row does not say which nodes it covers."""
    shape: tuple[int, ...] | None = None
    """Of the node's first result in the profiled run. Only ONNX Runtime records it."""


@dataclass(frozen=True)
class CostTable:
    file: str
    rows: tuple[CostRow, ...]
    is_profile: bool
    """Whether a runtime wrote it for a whole run. Its rows are then in the order in which they ran."""


def read_cost_table(path: PathLike) -> CostTable:
    """The content tells the format."""
    with located(path):
        text = read_text(path)
        if _JSON_START.match(text):
            return CostTable(Path(path).name, _onnxruntime_rows(from_json(text)), is_profile=True)
        if _TFLITE_SIGN.search(text):
            return CostTable(Path(path).name, _tflite_rows(text), is_profile=True)
        return CostTable(Path(path).name, _plain_rows(path), is_profile=False)


class _Arguments(BaseModel):
    op_name: str
    node_index: int | None = None
    output_type_shape: list[dict[str, tuple[int, ...]]] = []


class _Event(BaseModel):
    name: str
    tid: int = 0
    ts: Amount
    dur: Amount
    args: _Arguments


def _onnxruntime_rows(document: object) -> tuple[CostRow, ...]:
    if not isinstance(document, list):
        raise InputError("this JSON is not a profile of ONNX Runtime, which is a list of events")
    entries = {
        position: entry
        for position, entry in enumerate(document)
        if isinstance(entry, dict) and str(entry.get("name")).endswith(_KERNEL_TIME)
    }
    require(entries, "the profile has no times of nodes; run the session at least once before end_profiling()")
    limits.COST_ROWS.check(len(entries))
    threads: dict[int, list[_Event]] = defaultdict(list)
    for event in parse(dict[int, _Event], entries).values():
        # An event is written when it ends. So a Loop's follows those of its body, whose time it includes.
        earlier = threads[event.tid]
        while earlier and event.ts < earlier[-1].ts <= event.ts + event.dur:
            earlier.pop()
        earlier.append(event)
    runs, shapes = defaultdict(list), {}
    for event in sorted((event for own in threads.values() for event in own), key=lambda event: event.ts):
        row = CostRow(event.name.removesuffix(_KERNEL_TIME), event.args.op_name, 0.0, event.args.node_index)
        runs[row].append(event.dur)
        shapes[row] = next((shape for result in event.args.output_type_shape for shape in result.values()), None)
    return tuple(row._replace(seconds=statistics.median(us) / 1e6, shape=shapes[row]) for row, us in runs.items())


def _tflite_rows(text: str) -> tuple[CostRow, ...]:
    """The first table of the regular runs is the primary graph's run order. It includes what subgraphs take."""
    lines = [line.strip(" \t,") for line in text.split("\n")]  # A spreadsheet fills short rows with commas.
    starts = [number for number, line in enumerate(lines, 1) if _TFLITE_RUNS in line]
    require(starts, f"TFLite's output has no section '{_TFLITE_RUNS}'")
    require(len(starts) == 1, f"line {starts[-1]} starts another benchmark; keep one in each file")
    title = next((at for at, line in enumerate(lines[:-1]) if at >= starts[0] and "Run Order" in line), None)
    if title is None:
        raise InputError(f"line {starts[0]}: no table 'Run Order' follows")
    header = next((at for at in range(title + 1, len(lines)) if lines[at]), title + 1)
    columns = [cell.strip() for cell in lines[header].split(",")]
    require(
        {"avg_ms", "times called"} <= set(columns) and columns[-1] == "name",
        f"line {header + 1} is not the header of TFLite's CSV; give the file as benchmark_model writes it with "
        "--op_profiling_output_mode=csv --op_profiling_output_file=FILE",
    )
    rows: list[CostRow] = []
    for number, line in _table_lines(lines, header + 1, len(columns)):
        limits.COST_ROWS.check(len(rows) + 1)
        with located(f"line {number}"):
            rows.append(_tflite_row(line, columns))
    require(rows, f"line {header + 1}: the table has no rows")
    require(
        not all(row.is_delegated for row in rows),
        "a delegate ran the whole model, so no row names a node; run the benchmark with --use_xnnpack=false and no "
        "other delegate, or write the times in a plain CSV",
    )
    return tuple(rows)


def _table_lines(lines: list[str], first: int, columns: int) -> Iterator[tuple[int, str]]:
    """Each with its number. An empty line ends the table, unless a whole row follows."""
    for at in range(first, len(lines)):
        if lines[at]:
            if not lines[at - 1] and lines[at].count(",") < columns - 1:
                return
            yield at + 1, lines[at]


def _tflite_row(line: str, columns: list[str]) -> CostRow:
    # Nothing is quoted. A name's commas are written as tabs, but a type keeps its own: "Convolution (NHWC, F32)".
    cells = [cell.strip() for cell in line.rsplit(",", len(columns) - 1)]
    require(len(cells) == len(columns), f"it has {len(cells)} cells, but the header has {len(columns)}")
    require(
        "," not in _BRACKETED.sub("", cells[0]),
        f"it has more cells than the header's {len(columns)}; write decimal points, and no commas in a name",
    )
    row = dict(zip(columns, cells, strict=True))
    try:
        # The average is of one call, and the number of calls in a run is rounded down.
        seconds = float(row["avg_ms"]) * max(int(row["times called"]), 1) / 1e3
    except ValueError:
        raise InputError(f"{row['avg_ms']!r} ms and {row['times called']!r} calls are not both numbers") from None
    _require_time(seconds, row["avg_ms"])
    op_type, name = cells[0], row["name"].replace("\t", ",")
    if name.startswith("Delegate/"):
        return CostRow(name, op_type, seconds, is_delegated=True)
    if _TFLITE_DELEGATE.search(op_type):
        return CostRow(f"{op_type} {name}", op_type, seconds, is_delegated=True)
    outputs = _TFLITE_OUTPUTS.fullmatch(name)
    require(outputs or not name.startswith("["), f"the name {name!r} is cut short")
    return CostRow(outputs[1] if outputs else name, op_type, seconds)


def _plain_rows(path: PathLike) -> tuple[CostRow, ...]:
    sheet = read_sheet(path)
    limits.COST_ROWS.check(len(sheet.rows))
    columns = [cell.lower() for cell in sheet.header.cells]
    header, found = f"the header on line {sheet.header.line}", listing(map(repr, sheet.header.cells))
    units = [column for column in columns if column in _PER_SECOND]
    require("node" in columns or "type" in columns, f"{header} needs a column 'node' or 'type'; it has {found}")
    require(units, f"{header} needs a column 'seconds', 'ms' or 'us'; it has {found}")
    require(len(units) == 1, f"{header} has several columns of times ({listing(units)}); keep one")
    twice = repeated(column for column in columns if column in ("node", "type"))
    require(twice is None, f"{header} has two columns {twice!r}")
    sheet.require_full_rows()
    number = Numbers(sheet, [columns.index(units[0])])
    first: dict[tuple[str, str], tuple[int, CostRow]] = {}
    for line, cells in sheet.rows:
        named = dict(zip(columns, cells, strict=True))
        time = named[units[0]]
        seconds = number(time, line) / _PER_SECOND[units[0]] if time else math.inf
        row = CostRow(named.get("node") or None, named.get("type") or None, seconds)
        if not (time or row.name or row.type):
            continue
        with located(f"line {line}"):
            if time:
                _require_time(seconds, time)
            require(row.name or row.type, "it has a time, but no node or type")
            kind = "node" if row.name else "type"
            earlier_line, earlier = first.setdefault((kind, named[kind]), (line, row))
            require(earlier.seconds == row.seconds, f"{kind} {named[kind]!r} has another time on line {earlier_line}")
    require(any(row.seconds < math.inf for _, row in first.values()), f"no row under {header} has a time")
    return tuple(row for _, row in first.values())


def _require_time(seconds: float, cell: str) -> None:
    require(0 <= seconds < math.inf, f"a time must be finite and not negative, but it is {cell!r}")
