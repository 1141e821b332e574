"""Frames as Markdown and LaTeX tables. Whatever a cell holds is shown, and never obeyed.

pandas can write both, but it leaves Markdown's syntax in a cell and does not escape all of LaTeX's. Nor does it put a
mean and its interval into one cell, or tell a sweep's settings, which are not rounded, from what was measured.
"""

import math
import re
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd
from rich.cells import cell_len, set_cell_size

from hesched.files.reading import PathLike
from hesched.files.writing import write_text
from hesched.support.errors import require, require_type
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


def to_markdown(frame: pd.DataFrame, *, digits: int = 4, path: PathLike | None = None) -> str:
    """A pipe table, with ``digits`` significant digits. ``x``, ``x_low`` and ``x_high`` share a cell.

    hesched's own columns get headings in words. With ``path``, the text is also saved.
    """
    columns = _columns(frame, digits, _markdown_text, lambda number: number)
    if not columns:
        return _saved([], path)
    heading, *rows = _aligned(columns)
    ends = [":" if column.is_numeric else "-" for column in columns]
    rule = [end.rjust(cell_len(cell), "-") for cell, end in zip(heading, ends, strict=True)]
    return _saved([f"| {' | '.join(row)} |" for row in (heading, rule, *rows)], path)


def to_latex(frame: pd.DataFrame, *, digits: int = 4, path: PathLike | None = None) -> str:
    """A ``tabular`` for the booktabs package, with the cells of ``to_markdown``."""
    columns = _columns(frame, digits, _latex_text, _latex_number)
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


def _columns(
    frame: pd.DataFrame, digits: int, text: Callable[[str], str], number: Callable[[str], str]
) -> list[_Column]:
    require_type("frame", frame, pd.DataFrame, pd.Series)
    require(isinstance(digits, int) and digits > 0, f"digits must be a whole number from 1 up, not {digits!r}")
    frame = pd.DataFrame(frame)
    # Row numbers that a filter left behind say nothing, but the labels of a pivot or a summary do.
    if any(name is not None for name in frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        names = ["" if name is None else name for name in frame.index.names]
        if len(frame) or any(names):
            frame = frame.reset_index(names=names, allow_duplicates=True)

    numeric = {name for name, values in frame.items() if _is_numeric(values)} if frame.columns.is_unique else set()
    intervals = {name: ends for name in numeric if numeric.issuperset(ends := (f"{name}_low", f"{name}_high"))}
    merged = {end for ends in intervals.values() for end in ends}
    columns = []
    for name, values in frame.items():
        if name in merged:
            continue
        if not _is_numeric(values):
            cells = ["" if _is_missing(value) else text(printable(str(value))) for value in values]
        elif name in intervals:
            cells = _with_intervals(frame[[name, *intervals[name]]], digits, number)
        else:
            write = _p_value if name in _P_VALUES else _writer(values, digits)
            cells = ["" if _is_missing(value) else number(write(value)) for value in values]
        first, *levels = map(str, name if isinstance(name, tuple) else [name])
        heading = " ".join(filter(None, [heading_of(first), *levels]))
        columns.append(_Column([text(printable(heading)), *cells], _is_numeric(values)))
    return columns


def _is_missing(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def _is_numeric(values: pd.Series) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values.dropna())


def _with_intervals(triples: pd.DataFrame, digits: int, number: Callable[[str], str]) -> list[str]:
    cells = []
    for triple in triples.itertuples(index=False):
        mean, low, high = ("" if _is_missing(value) else number(_rounded(value, digits)) for value in triple)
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
