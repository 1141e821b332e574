"""The three CSV matrices of the ``heft`` package. Their labels often differ, so they are matched by position."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hesched.files.reading import PathLike
from hesched.files.sheets import Numbers, read_sheet
from hesched.scheduling.model import Floats, Problem
from hesched.support import limits
from hesched.support.errors import located, require

_PARTS = ("task_exe_time", "task_connectivity", "resource_BW")
_FILE_NAME = re.compile(rf"(?P<set>.*)(?P<part>{'|'.join(_PARTS)}).*")
_VALUE = re.compile(r"inf|\d[\d.,e+-]*", re.IGNORECASE)


class _Matrix(NamedTuple):
    file: str
    rows: list[str]
    columns: list[str]
    values: Floats


def is_heft_csv(path: PathLike) -> bool:
    """Only its name can say which matrix a file is, and where the other two are."""
    return _FILE_NAME.fullmatch(Path(path).stem) is not None


def heft_csv_files(path: Path) -> list[Path]:
    return [_sibling(path, part) for part in _PARTS]


def read_heft_csv(path: PathLike) -> Problem:
    given = Path(path)
    times, connectivity, links = (_matrix(_sibling(given, part), given) for part in _PARTS)
    tasks, devices = times.values.shape
    limits.check_problem(tasks, int(np.count_nonzero(connectivity.values)), devices)
    has_startup = len(links.rows) == devices + 1 and links.rows[-1].lower() == "startup"
    link_rows = devices + 1 if has_startup else devices
    _require_shape(connectivity, (tasks, tasks), f"{times.file} has {tasks} tasks")
    _require_shape(links, (link_rows, devices), f"{times.file} has {devices} devices")
    _require_one_order("tasks", times, connectivity, [times.rows, connectivity.rows, connectivity.columns])
    _require_one_order("devices", times, links, [times.columns, links.rows[:devices], links.columns])
    startup = links.values[-1] if has_startup else np.zeros(devices)
    return Problem.from_arrays(
        times.values,
        [(source, target, connectivity.values[source, target]) for source, target in np.argwhere(connectivity.values)],
        bandwidth=links.values[:devices],
        latency=np.repeat(startup[:, None], devices, axis=1),
        tasks=times.rows,
        devices=times.columns,
    )


def _sibling(path: Path, part: str) -> Path:
    name = _FILE_NAME.fullmatch(path.stem)
    return path if name is None or name["part"] == part else path.with_name(f"{name['set']}{part}{path.suffix}")


def _require_shape(matrix: _Matrix, shape: tuple[int, int], reason: str) -> None:
    rows, columns = matrix.values.shape
    require((rows, columns) == shape, f"{matrix.file} is {rows} x {columns}, but {reason}")


def _require_one_order(kind: str, times: _Matrix, other: _Matrix, labels: list[list[str]]) -> None:
    """The same labels in another order mean that a sheet was sorted. T_0 and t0 are the same label."""
    orders = {tuple(re.sub(r"[\s_]", "", label).lower() for label in listed) for listed in labels}
    require(
        len({frozenset(order) for order in orders}) == len(orders),
        f"{times.file} and the rows and columns of {other.file} must list the {kind} in one order",
    )


def _matrix(path: Path, given: Path) -> _Matrix:
    with nullcontext() if path == given else located(path.name):  # The caller names the given one.
        sheet = read_sheet(path)
        sheet.require_full_rows()
        line, (corner, *columns) = sheet.header
        require(not _VALUE.fullmatch(corner), f"line {line} starts with a number; add a header row and a label column")
        number = Numbers(sheet, range(1, len(columns) + 1))
        values = np.empty((len(sheet.rows), len(columns)))
        for row, (line, (_, *cells)) in enumerate(sheet.rows):
            values[row] = [number(cell, line) for cell in cells]
        return _Matrix(path.name, [cells[0] for _, cells in sheet.rows], columns, values)
