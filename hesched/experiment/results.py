"""What an experiment leaves in its folder, and reading it back."""

import math
from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import BaseModel

from hesched.experiment import store
from hesched.files.reading import PathLike, parse, read_json, repeated, require_version
from hesched.files.sheets import Numbers, Sheet, fill_sheet, read_sheet
from hesched.files.writing import replacing, write_json
from hesched.scheduling.model import Plan, Problem, Trace
from hesched.scheduling.model.objectives import FIGURES, MAKESPAN
from hesched.support.display import TAGS
from hesched.support.errors import InputError, located, require, warn

VERSION = 2
"""A reader of version 1 would rank every table by its makespans, and call no time drawn or imported."""
TABLE_FILE, ABOUT_FILE, REPORT_FILE = "results.csv", "experiment.json", "report.html"
BUNDLE_FILE = "bundle.zip"
FILES = (TABLE_FILE, ABOUT_FILE, REPORT_FILE, BUNDLE_FILE, store.FILE)

NAMING = ("case", "problem", "workload", "instance", "platform", "scheduler")
SCHEDULED = ("status", "makespan", "lower_bound", "slr", "speedup", "efficiency", "scheduling_s", "emulated")
EXECUTED = ("predicted_s", "measured_s", "valid", "second_opinion", "second_opinion_reason")
JUDGED = ("objective", "period", "throughput", "tardiness", "energy", "misses_deadline")
"""These came later. Where one is among the swept columns, it is a user's option of that name."""
_FIGURES = (*SCHEDULED, *EXECUTED, "imported", *JUDGED)
COLUMNS = (*NAMING, *_FIGURES)
DRAWN = ("repeat", "noise_seed")
"""Only an experiment with noise has these. In another, such a column is a user's option."""
SCHEDULER_SEED = "scheduler_seed"
"""Only an experiment that repeats a scheduler over seeds has it."""

_TEXT = (
    *("case", "problem", "workload", "platform", "scheduler", "status"),
    *("second_opinion", "second_opinion_reason", "objective"),
)
_FLAGS = ("emulated", "imported", "valid", "misses_deadline")
_NUMBERS = tuple(name for name in COLUMNS if name not in (*_TEXT, *_FLAGS))
_LISTS = "speeds"
"""The swept column in which 1,5 is two numbers."""
_TRUTHS = {"true": True, "false": False}


class About(BaseModel):
    """The contents of ``experiment.json``."""

    version: int = VERSION
    name: str = "experiment"
    unfinished: int = 0
    """The cases that have no row, because the sweep was stopped."""
    is_drawn: bool = False
    swept: list[str] = []
    scenario: list[str] = []
    """The swept columns that say what is true, where the schedulers saw only estimates."""
    further: list[str] = []
    """The last columns, which hold numbers: the seeds of repeated schedulers, and the user's metrics."""
    text_columns: list[str] = []
    """The swept columns whose values are text, even where they look like numbers."""
    versions: dict[str, str] = {}
    hardware: str = ""
    config: str = ""


class Case(NamedTuple):
    problem: Problem
    plan: Plan
    trace: Trace | None
    """``None`` unless the case was executed."""


def tags_of(results: pd.DataFrame) -> list[str]:
    """What must be said of the times in these rows, such as ``imported`` or ``partly emulated``."""
    flags = {tag: results[tag].isin([True]) for tag in TAGS if tag in results}
    if has_draws(results):
        flags["drawn"] = results["repeat"].notna()
    return [tag if flag.all() else f"partly {tag}" for tag, flag in flags.items() if flag.any()]


def has_draws(results: pd.DataFrame) -> bool:
    return all(name in results and name not in results.attrs.get("swept", ()) for name in DRAWN)


def objectives_of(results: pd.DataFrame) -> "pd.Series[str]":
    """Each row's objective. It is the makespan in a table that has none, or whose column of that name is a user's."""
    if "objective" not in results or "objective" in results.attrs.get("swept", ()):
        return pd.Series(MAKESPAN, results.index)
    named = results["objective"].astype(object)
    return named.where(named.isin([name for name, figure in FIGURES.items() if figure in results]), MAKESPAN)


def write_results(folder: Path, about: About, rows: Iterable[Mapping[str, Any]]) -> None:
    columns = list(
        dict.fromkeys([*NAMING, *about.swept, *(DRAWN if about.is_drawn else ()), *_FIGURES, *about.further])
    )
    with replacing(folder / TABLE_FILE) as draft:
        fill_sheet(draft, columns, (map(row.get, columns) for row in rows))
        write_json(folder / ABOUT_FILE, about.model_dump())


def load_results(folder: PathLike) -> pd.DataFrame:
    """An experiment's rows, one for each case.

    ``attrs`` has its name, config, swept columns, schedulers, versions and hardware.
    """
    path = Path(folder)
    if path.is_dir() or not path.exists():
        path /= TABLE_FILE
    if not path.exists():
        is_begun = (path.parent / store.FILE).is_file()
        cause = "its experiment has not finished; run it again to resume" if is_begun else f"it holds no {TABLE_FILE}"
        raise InputError(f"{folder}: {cause}")
    about = read_about(path.parent)
    with located(path), located("not a table of results"):
        frame = _frame(read_sheet(path), about)
    if about.unfinished:
        warn(
            f"{folder}: these results are incomplete, with {len(frame):,} of {len(frame) + about.unfinished:,} rows. "
            f"The sweep was stopped, and {about.unfinished:,} cases have no row; run it again to resume"
        )
    frame.attrs.update({key: getattr(about, key) for key in ("name", "config", "versions", "hardware")})
    own = [*COLUMNS, *about.further, *(DRAWN if has_draws(frame) else ())]
    frame.attrs["swept"] = [name for name in about.swept or frame.columns.difference(own, sort=False) if name in frame]
    frame.attrs["schedulers"] = frame["scheduler"].unique().tolist()
    return frame


def _frame(sheet: Sheet, about: About) -> pd.DataFrame:
    """A column with no name, such as the index that pandas saves, is left out."""
    names = _column_names(sheet, about)
    for name in (*NAMING, "status", "makespan"):
        require(name in names, f"the header on line {sheet.header.line} has no column {name!r}")
    twice = repeated(filter(None, names))
    require(twice is None, f"two columns are named {twice!r}")
    sheet.require_full_rows()
    lines = [row.line for row in sheet.rows]
    numeric = {*_NUMBERS, *about.swept, *about.further} - set(about.text_columns)
    text_columns = {*_TEXT} - set(about.swept) | set(about.text_columns)
    number = Numbers(sheet, (column for column, name in enumerate(names) if name in numeric))
    columns = {}
    for column, name in enumerate(names):
        texts = [row.cells[column].removeprefix("'") for row in sheet.rows]
        if name == "status":
            texts = [text.lower() if text.lower() == "ok" else text for text in texts]
        if name in ("case", "problem", "scheduler", "status") and not all(texts):
            raise InputError(f"line {lines[texts.index('')]} has no {name}")
        cells: pd.Series[Any] = pd.Series([text or math.nan for text in texts], dtype=str)
        with located(name):
            if name in text_columns:
                columns[name] = cells
            elif any(texts) and (name in _FLAGS or {text.lower() for text in texts} <= {"", *_TRUTHS}):
                columns[name] = pd.Series(list(map(_truth, texts, lines)))
            elif name in numeric or (name not in ("", _LISTS) and number.has_decimal_commas(texts)):
                values = [number(text, line) if text else math.nan for text, line in zip(texts, lines, strict=True)]
                columns[name] = _typed(cells, (int,), pd.Series(values, dtype=float))
            elif name:
                columns[name] = _typed(cells, (int, float), cells)
    return pd.DataFrame(columns)


def _column_names(sheet: Sheet, about: About) -> list[str]:
    """As hesched wrote them, even if a heading such as ``misses_deadline`` has since become "Misses deadline"."""
    known = [*about.swept, *about.further, *COLUMNS, *DRAWN, SCHEDULER_SEED]
    names = [name.removeprefix("'") for name in sheet.header.cells]
    meant = {name.lower(): name for name in reversed(known) if name not in names}
    return [name if name in known else meant.get("_".join(name.lower().split()), name) for name in names]


def _truth(text: str, line: int) -> bool | float:
    if text and text.lower() not in _TRUTHS:
        raise InputError(f"line {line}: {text!r} is neither True nor False")
    return _TRUTHS.get(text.lower(), math.nan)


def _typed(cells: "pd.Series[Any]", kinds: Iterable[type], otherwise: "pd.Series[Any]") -> "pd.Series[Any]":
    """Python's own conversion gives back every bit of a float, which the parser of pandas 2 does not."""
    for kind in kinds:
        with suppress(ValueError, TypeError, OverflowError):
            return cells.astype(object).astype(kind)
    return otherwise


def read_about(folder: Path) -> About:
    path = folder / ABOUT_FILE
    if not path.exists():
        return About()
    with located(path):
        document = read_json(path)
        require_version(document, VERSION)
        return parse(About, document)


def load_case(folder: PathLike, case: "str | pd.Series[Any] | Mapping[str, Any]") -> Case:
    """One row's problem, plan and trace. ``case`` is the row, its id, or the start of its id.

    The plan is the one that the experiment made: no scheduler runs again, and no input file is needed. Under
    noise, slowdowns or dropouts, the problem is the one that turned out to be true.
    """
    (loaded,) = load_cases(folder, [case])
    return loaded


def load_cases(folder: PathLike, rows: Iterable[Any]) -> Generator[Case, None, None]:
    """``load_case`` for several rows, which reads a problem that they share only once."""
    with store.opened(Path(folder)) as cases, located(folder):
        problem_of = cache(cases.problem)
        for row in rows:
            outcome = cases.outcome(_case_id(row))
            require(outcome.placement, f"case {outcome.case} has no plan: {outcome.status}")
            problem = problem_of(outcome.actual or outcome.problem)
            plan = outcome.plan(problem)
            require(
                math.isclose(plan.makespan, outcome.makespan or 0.0, rel_tol=1e-9),
                f"case {outcome.case} no longer has its makespan; use the versions that {ABOUT_FILE} lists",
            )
            yield Case(problem, plan, cases.trace(outcome.case))


def _case_id(case: Any) -> str:
    if isinstance(case, pd.DataFrame):
        require(len(case) == 1, f"give one row, not {len(case)}")
        case = case.iloc[0]
    found = case.get("case") if isinstance(case, Mapping | pd.Series) else getattr(case, "case", case)
    require(isinstance(found, str), f"a case is a row of the results or its id, not {type(case).__name__}")
    return str(found)
