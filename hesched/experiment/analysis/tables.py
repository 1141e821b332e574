"""Frames as Markdown and LaTeX tables. Whatever a cell holds is shown, and not obeyed unless the caller asks.

pandas can write both, but it leaves Markdown's syntax in a cell and does not escape all of LaTeX's. Nor does it put a
mean and its interval into one cell, or tell a sweep's settings, which are not rounded, from what was measured.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich.cells import cell_len, set_cell_size

from hesched.experiment.analysis.statistics import HIGHER_IS_BETTER
from hesched.files.reading import PathLike
from hesched.files.writing import write_text
from hesched.scheduling.model.objectives import FIGURES
from hesched.support.errors import require, require_type, unknown
from hesched.support.units import printable

_HEADINGS = {
    "left_out": "left out",
    "median_to_best": "median ratio to best",
    "to_best": "ratio to best",
    "to_bound": "ratio to bound",
    "rival_failed": "rival failed",
    "p_holm": "p (Holm)",
    "lower_bound": "lower bound",
    "slr": "SLR",
    "noise_seed": "noise seed",
    "energy": "modelled energy",
    "misses_deadline": "misses deadline",
    "scheduling_s": "scheduling (s)",
    "predicted_s": "predicted (s)",
    "measured_s": "measured (s)",
    "second_opinion": "second opinion",
    "second_opinion_reason": "reason",
    "differs_at": "differs at",
    "spread_s": "spread (s)",
    "prediction_error": "prediction error",
    "estimated_ops": "estimated ops",
    "planned_bytes_moved": "planned bytes moved",
    "real_bytes_moved": "real bytes moved",
    "best_single_device": "best single device",
    "beats_single_device": "beats single device",
}
"""What the columns of hesched's own frames are called in print."""
_P_VALUES = ("p", "p_holm")
LEAST_P_SHOWN = 0.001
_BEST = dict.fromkeys(("to_best", "to_bound", "median_to_best", *FIGURES.values(), "slr"), "min")
_BEST |= dict.fromkeys(("scheduling_s", "predicted_s", "measured_s"), "min")
_BEST |= dict.fromkeys(("best", *HIGHER_IS_BETTER), "max")
"""Which end is better, in those of hesched's columns that rank schedulers."""

# An underscore inside a word has no meaning in Markdown, and column names are full of them.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_SYNTAX = str.maketrans(
    {char: "\\" + char for char in "#$%&_{}"}
    # After the end of a row or a rule, a bare bracket or star would be read as that command's argument.
    | {char: "{" + char + "}" for char in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "'": r"\textquotesingle{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",  # The default text font has no straight double quote.
    }
)
_LATEX_LIGATURES = re.compile(r"([-,])(?=\1)")


class _Column(NamedTuple):
    cells: list[str]
    """The heading, and then the rows."""
    is_numeric: bool


class _Markup(NamedTuple):
    text: Callable[[str], str]
    number: Callable[[str], str]
    bold: Callable[[str], str]
    labels: Mapping[Any, str] = {}
    """By a column's name or a cell's text: what is written in its place, as it is."""


Bold = bool | str | Mapping[Any, str]


class _Bolding(NamedTuple):
    which: Bold
    by: str | Sequence[str] | None
    across: bool


def to_markdown(
    frame: pd.DataFrame,
    *,
    digits: int = 4,
    path: PathLike | None = None,
    bold: Bold = False,
    by: str | Sequence[str] | None = None,
    across: bool = False,
) -> str:
    """A pipe table, with ``digits`` significant digits. ``x``, ``x_low`` and ``x_high`` share a cell.

    hesched's own columns get headings in words. With ``path``, the text is also saved.

    ``bold=True`` marks the best value in each of hesched's own figures. ``"min"`` or ``"max"`` does so in every column
    of numbers, and a dict of those two words in the columns that it names. Rows compete within their group of the
    columns ``by``, which by default are those of ``ratios``. With ``across``, the cells of each row compete instead.
    """
    markup = _Markup(_markdown_text, lambda number: number, "**{}**".format)
    columns = _columns(frame, digits, markup, _Bolding(bold, by, across))
    if not columns:
        return _saved([], path)
    heading, *rows = _aligned(columns)
    ends = [":" if column.is_numeric else "-" for column in columns]
    rule = [end.rjust(cell_len(cell), "-") for cell, end in zip(heading, ends, strict=True)]
    return _saved([f"| {' | '.join(row)} |" for row in (heading, rule, *rows)], path)


def to_latex(
    frame: pd.DataFrame,
    *,
    digits: int = 4,
    path: PathLike | None = None,
    bold: Bold = False,
    by: str | Sequence[str] | None = None,
    across: bool = False,
    labels: Mapping[Any, str] | None = None,
    escape: bool = True,
) -> str:
    """A ``tabular`` for the booktabs package, with the cells of ``to_markdown``.

    ``labels`` gives raw LaTeX to write for a column's name or a cell's text. Without ``escape``, all text is raw.
    """
    require_type("labels", labels or {}, Mapping)
    for label in (labels or {}).values():
        require_type("a label", label, str)
    markup = _Markup(_latex_text if escape else str, _latex_number, _latex_bold, labels or {})
    columns = _columns(frame, digits, markup, _Bolding(bold, by, across))
    if not columns:
        return _saved([], path)
    heading, *rows = (" & ".join(row) + r" \\" for row in _aligned(columns))
    alignment = "".join("r" if column.is_numeric else "l" for column in columns)
    body = [r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"]
    return _saved([rf"\begin{{tabular}}{{{alignment}}}", *body, r"\end{tabular}"], path)


def _saved(lines: list[str], path: PathLike | None) -> str:
    text = "".join(f"{line}\n" for line in lines)
    if path is not None:
        write_text(path, text)
    return text


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)


def _latex_text(text: str) -> str:
    escaped = _LATEX_LIGATURES.sub(r"\1{}", text.translate(_LATEX_SYNTAX))
    return "{}" + escaped if escaped.lstrip().startswith("(") else escaped  # booktabs reads "(" after a rule.


def _latex_number(number: str) -> str:
    maths = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", number).replace("∞", r"\infty")
    return number if re.fullmatch(r"[\d.]*", number) else f"${maths}$"


def _latex_bold(number: str) -> str:
    return rf"{{\boldmath{number}}}" if number.startswith("$") else rf"\textbf{{{number}}}"


def _columns(frame: pd.DataFrame, digits: int, markup: _Markup, bolding: _Bolding) -> list[_Column]:
    require_type("frame", frame, pd.DataFrame, pd.Series)
    require(isinstance(digits, int) and digits > 0, f"digits must be a whole number from 1 up, not {digits!r}")
    frame = pd.DataFrame(frame)
    given = frame.shape[1]
    # Row numbers that a filter left behind say nothing, but the labels of a pivot or a summary do.
    if any(name is not None for name in frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        names = ["" if name is None else name for name in frame.index.names]
        if len(frame) or any(names):
            frame = frame.reset_index(names=names, allow_duplicates=True)

    numeric = {name for name, values in frame.items() if _is_numeric(values)} if frame.columns.is_unique else set()
    intervals = {name: ends for name in numeric if numeric.issuperset(ends := (f"{name}_low", f"{name}_high"))}
    merged = {end for ends in intervals.values() for end in ends}
    shown = {place: (name, values) for place, (name, values) in enumerate(frame.items()) if name not in merged}
    numbers = {}
    for place, (name, values) in shown.items():
        if _is_numeric(values):
            write = partial(_rounded, digits=digits) if name in intervals else _writer(values, digits)
            numbers[place] = ["" if _is_missing(x) else (_p_value if name in _P_VALUES else write)(x) for x in values]
    best = _best_cells(frame, {place: x for place, x in numbers.items() if place >= frame.shape[1] - given}, bolding)

    def words(key: Any, otherwise: str) -> str:
        return markup.labels[key] if key in markup.labels else markup.text(printable(otherwise))

    columns = []
    for place, (name, values) in shown.items():
        if place in numbers:
            cells = [markup.number(cell) for cell in numbers[place]]
            cells = [markup.bold(cell) if (row, place) in best else cell for row, cell in enumerate(cells)]
            if name in intervals:
                cells = _with_intervals(cells, frame[list(intervals[name])], digits, markup.number)
        else:
            cells = ["" if _is_missing(value) else words(str(value), str(value)) for value in values]
        first, *levels = name if isinstance(name, tuple) else [name]
        parts = [words(first, heading_of(str(first))), *(words(level, str(level)) for level in levels)]
        columns.append(_Column([markup.labels.get(name, " ".join(filter(None, parts))), *cells], place in numbers))
    return columns


def _best_cells(frame: pd.DataFrame, numbers: dict[int, list[str]], bolding: _Bolding) -> set[tuple[int, int]]:
    """By row and column. A value that prints as the best one does is as good, and an infinite one is a failure."""
    if bolding.which is False:
        return set()
    keys = _group_columns(frame, bolding)
    ends = _better_ends(frame, [place for place in numbers if frame.columns[place] not in keys], bolding.which)
    signs = [1 if end == "min" else -1 for end in ends.values()]
    scores = frame.iloc[:, list(ends)].to_numpy(dtype=float, na_value=np.nan) * signs
    groups = pd.DataFrame({n: pd.factorize(frame[key])[0] for n, key in enumerate(keys)})
    group = groups.groupby(list(groups)).ngroup().to_numpy() if keys else np.zeros(len(frame), int)
    contests: dict[tuple[int, int], list[tuple[float, int, int]]] = defaultdict(list)
    for row, column in np.argwhere(np.isfinite(scores)).tolist():
        place = list(ends)[column]
        contests[(row, 0) if bolding.across else (group[row], place)].append((scores[row, column], row, place))
    best = set()
    for cells in contests.values():
        least, its_row, its_place = min(cells)
        winning = numbers[its_place][its_row]
        best |= {(row, place) for score, row, place in cells if score == least or numbers[place][row] == winning}
    return best


def _group_columns(frame: pd.DataFrame, bolding: _Bolding) -> list[Any]:
    """``ratios`` puts the columns that it groups by in front of the scheduler."""
    names = list(frame.columns)
    if bolding.by is None:
        is_grouped = names.count("scheduler") == 1 and frame["scheduler"].duplicated().any()
        return names[: names.index("scheduler")] if is_grouped else []
    keys = [bolding.by] if isinstance(bolding.by, str) else list(bolding.by)
    for key in keys:
        if key not in frame:
            raise unknown("column", str(key), map(str, names))
    return keys


def _better_ends(frame: pd.DataFrame, places: list[int], which: Bold) -> dict[int, str]:
    """By the place of each column that takes part: min or max."""
    names = {place: frame.columns[place] for place in places}
    if which is True:
        ends = {place: _BEST[name] for place, name in names.items() if name in _BEST}
        require(ends, "bold: no column is one of hesched's figures, so say which is best, as bold='min' or bold='max'")
    elif isinstance(which, Mapping):
        for name in which:
            if name not in names.values():
                raise unknown("column of numbers", str(name), map(str, names.values()))
        ends = {place: which[name] for place, name in names.items() if name in which}
    else:
        ends = dict.fromkeys(places, str(which))
    for end in ends.values():
        require(end in ("min", "max"), f"bold is True, 'min', 'max', or a dict of those two by column, not {end!r}")
    return ends


def _is_missing(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def _is_numeric(values: pd.Series) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values.dropna())


def _with_intervals(means: list[str], ends: pd.DataFrame, digits: int, number: Callable[[str], str]) -> list[str]:
    cells = []
    for mean, pair in zip(means, ends.itertuples(index=False), strict=True):
        low, high = ("" if _is_missing(value) else number(_rounded(value, digits)) for value in pair)
        cells.append(f"{mean} [{low}, {high}]" if mean and low and high else mean)
    return cells


def _writer(values: pd.Series, digits: int) -> Callable[[float], str]:
    """Counts are written in full. So are a sweep's settings, which are known by having no digits to round off."""
    present = values.dropna().tolist()
    if all(isinstance(value, int) for value in present):
        return str
    finite = [value for value in present if math.isfinite(value)]
    if all(value == round(value) or value == float(f"{value:.{digits - 1}g}") for value in finite):
        return lambda value: _short(value, digits)
    return lambda value: _rounded(value, digits)


def _short(value: float, digits: int) -> str:
    is_exact = value == float(brief := f"{value:.{max(digits, 6)}g}")
    return brief.replace("inf", "∞") if is_exact else f"{value:.15g}"


def _rounded(value: float, digits: int) -> str:
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    return f"{value:.{max(0, digits - 1 - exponent)}f}" if -4 <= exponent < 6 else scientific


def _p_value(value: float) -> str:
    return f"< {LEAST_P_SHOWN}" if 0 <= value < LEAST_P_SHOWN else f"{value:.3f}"


def _aligned(columns: list[_Column]) -> list[tuple[str, ...]]:
    """Rows of cells, padded so that the source reads as a table too."""
    padded = []
    for cells, is_numeric in columns:
        width = max(3, *map(cell_len, cells))
        if is_numeric:
            padded.append([" " * (width - cell_len(cell)) + cell for cell in cells])
        else:
            padded.append([set_cell_size(cell, width) for cell in cells])
    return list(zip(*padded, strict=True))


def heading_of(column: str) -> str:
    """A column's name in words. A name that hesched did not coin stays as it is."""
    mean, _, end = column.rpartition("_")
    if end in ("low", "high") and mean in _HEADINGS:
        return f"{_HEADINGS[mean]} ({end})"
    return _HEADINGS.get(column, column)
