"""What all charts share: their look, the ``ax=None, path=None`` convention, and saving.

    def plot_something(data, *, ax=None, path=None):
        with chart(ax, path) as ax:
            ax.plot(...)
        return figure_of(ax)

A name in a chart stays text: it is never read as mathtext or TeX, and each letter is set in a font that has it.
Nothing here changes matplotlib's global settings.
"""

import base64
import io
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from numbers import Real
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from matplotlib import font_manager, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import Event
from matplotlib.category import StrCategoryFormatter
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedFormatter, FuncFormatter, LogLocator, NullFormatter
from matplotlib.typing import ColorType

from hesched.files.reading import PathLike
from hesched.files.writing import replacing
from hesched.scheduling.labels import Label
from hesched.support.display import INK, PALETTE, shortened
from hesched.support.errors import listing, located, require, require_type, unknown, warn
from hesched.support.units import printable

if TYPE_CHECKING:  # A Gantt chart does not wait for pandas.
    import pandas as pd

FORMATS = ("png", "svg", "pdf")

GRID = "#E4E4E4"

MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "<", ">", "h")
DASHES = ("solid", (0, (5, 2)), (0, (1, 1.2)), (0, (6, 1.5, 1, 1.5)), (0, (3, 1, 1, 1, 1, 1)))
HATCHES = ("", "", "////", "....", "\\\\\\\\", "xxxx", "----", "++++")
"""One for each colour. In grey the first two are dark and light, and the rest would look like one of them."""

_LINE_COLOURS = tuple(colour for colour in PALETTE if colour != "#F0E442")
"""A yellow line cannot be seen on white."""
_TITLE_LETTERS_AN_INCH, _LEGEND_ROW_INCHES = 12, 0.175
_PRINTED_INCHES = {"column": 3.3, "page": 7.0}
"""They fit the two-column formats of the IEEE and the ACM."""
_NARROWEST, _WIDEST = 2.0, 20.0
_PRINTED_POINTS, _PRINTED_SMALL_POINTS = 8, 7
_PRINTED_LETTERS_AN_INCH, _LETTERS_A_HANDLE = 16, 7
_SAVING: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "hesched", "pdf.fonttype": 42}
"""Text can be searched and edited, and publishers refuse the Type 3 fonts that are matplotlib's default."""
_UNDATED: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
"""No font draws these, and XML cannot hold most of them."""
_MISSING_GLYPH = "Glyph .* missing from|Matplotlib currently does not support"
_PLACEHOLDERS = "Last Resort"
"""The start of the name of matplotlib's font of boxes, which claims every letter."""


def hatch_on(colour: str) -> str:
    """The pattern that tells a fill from the others in a grey print."""
    return HATCHES[PALETTE.index(colour)] if colour in PALETTE else ""


def series_styles(names: Sequence[str], colours: Mapping[str, str] = {}) -> dict[str, dict[str, Any]]:
    """Keywords of ``ax.plot`` for each name. The cycles' lengths share no factor, so hundreds of series differ."""
    styles = {}
    for name, colour, marker, dash in zip(names, cycle(_LINE_COLOURS), cycle(MARKERS), cycle(DASHES)):
        styles[name] = {"color": colours.get(name, colour), "marker": marker, "linestyle": dash}
    return styles


def scheduler_styles(results: "pd.DataFrame") -> dict[str, dict[str, Any]]:
    """Each scheduler's look by its label, which is the same in every chart of one experiment.

    Looks are dealt to all of the experiment's schedulers, so that a filter on the rows does not change them.
    Every scheduler is served before the second variant of any, so that a long sweep leaves its rivals distinct.
    """
    present, listed = set(results["scheduler"].map(str)), set(results.attrs.get("schedulers", ()))
    variants, turns = Counter[str](), {}
    for label in sorted(listed if present <= listed else present):
        name = Label.parse(label).name
        turns[label] = variants[name]
        variants[name] += 1
    return series_styles(sorted(turns, key=turns.__getitem__))


def ink_on(colour: ColorType) -> str:
    red, green, blue = to_rgb(colour)
    return INK if 0.299 * red + 0.587 * green + 0.114 * blue > 0.5 else "white"


def add_title(ax: Axes, title: str) -> None:
    letters = max(30, int(ax.get_window_extent().width / ax.figure.dpi * _TITLE_LETTERS_AN_INCH))
    ax.set_title("\n".join(textwrap.fill(line, letters) for line in title.split("\n")), loc="left", size=11)


def add_legend(ax: Axes, entries: Mapping[str, Artist]) -> None:
    """To the right of the axes, where it hides nothing. Unlike ``ax.legend()``, it keeps names that start with _."""
    if entries:
        labels = [shortened(name, 60) for name in entries]
        ax.legend(list(entries.values()), labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)


def height_for_legend(entries: int, least: float) -> float:
    """A figure's height in inches, made greater where its legend would not fit."""
    return max(least, 1.2 + _LEGEND_ROW_INCHES * entries)


def set_log_ticks(axis: Axis, multiples: Sequence[float]) -> None:
    """Mark a logarithmic axis at these multiples of each power of ten, in plain numbers."""
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


@contextmanager
def chart(
    ax: Axes | None,
    path: PathLike | None,
    size: tuple[float, float] = (6.4, 4.0),
    printed: tuple[float, float] | None = None,
) -> Iterator[Axes]:
    """The axes to draw on: the caller's, or new ones of ``size`` inches, or else of the size ``printed`` in a paper.

    Afterwards all their words are set as plain text and, with ``path``, the figure is saved.
    """
    if path is not None:
        _format_of(path)
    require(ax is None or printed is None, "width sets the size of a new figure, so give either width or ax")
    if ax is None:
        ax = new_figure(printed or size, is_shown=path is None).subplots()
    require_type("ax", ax, Axes)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    yield ax
    if printed:
        _move_legend_below(ax)
    _set_as_text(ax, figure_of(ax).legends if printed else ())
    if printed:
        _fit_for_print(ax)
    if path is not None:
        save_figure(figure_of(ax), path)


def printed_size(width: str | float | None, height: float | None = None) -> tuple[float, float] | None:
    """In inches and without the legend, for a figure that goes into a paper unscaled."""
    if width is None:
        return None
    inches = _PRINTED_INCHES.get(width) if isinstance(width, str) else width
    is_sound = isinstance(inches, Real) and _NARROWEST <= float(inches) <= _WIDEST
    require(is_sound, f"width is 'column', 'page', or inches from {_NARROWEST:g} to {_WIDEST:g}, not {width!r}")
    assert inches
    return inches, height or min(0.65 * inches, 2.8)


def _move_legend_below(ax: Axes) -> None:
    """Beside the axes, it would take half of a column."""
    if not (legend := ax.get_legend()):
        return
    figure, labels = figure_of(ax), [text.get_text() for text in legend.get_texts()]
    room = int(figure.get_figwidth() * _PRINTED_LETTERS_AN_INCH)
    lengths = [len(label) + _LETTERS_A_HANDLE for label in labels]
    fitting = (n for n in range(len(labels), 0, -1) if sum(map(max, np.array_split(lengths, n))) <= room)
    legend.remove()
    figure.legend(
        [handle for handle in legend.legend_handles if handle],
        [textwrap.fill(label, room - _LETTERS_A_HANDLE) for label in labels],
        loc="outside lower center",
        ncols=next(fitting, 1),
        frameon=False,
        fontsize=_PRINTED_SMALL_POINTS,
        handlelength=2.8,
        columnspacing=1.0,
        borderpad=0,
    )


def _fit_for_print(ax: Axes) -> None:
    """Set the words at a caption's size, and break the lines that are longer than their side of the axes."""
    figure = figure_of(ax)
    ax.tick_params(which="both", labelsize=_PRINTED_SMALL_POINTS)
    for text in ax.findobj(Text):
        text.set_fontsize(min(float(text.get_fontsize()), _PRINTED_POINTS))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        below = sum(legend.get_window_extent().height for legend in figure.legends)
        figure.set_figheight(figure.get_figheight() + below / figure.dpi)
        names = ax.yaxis.get_tightbbox()
    across = figure.get_figwidth() - (names.width / figure.dpi if names else 0.0) - 0.2
    up = figure.get_figheight() - below / figure.dpi - 0.4
    heading = ax.set_title(ax.get_title("left"), loc="left", size=_PRINTED_POINTS)
    for text, inches in ((heading, across), (ax.xaxis.label, across), (ax.yaxis.label, up)):
        letters = max(_PRINTED_LETTERS_AN_INCH, int(inches * _PRINTED_LETTERS_AN_INCH))
        text.set_text(textwrap.fill(" ".join(text.get_text().split()), letters))


def new_figure(size: tuple[float, float], is_shown: bool = False) -> Figure:
    if not is_shown:
        return Figure(size, layout="constrained")
    import matplotlib.pyplot as plt  # Only a figure that pyplot knows of is shown in a window or a notebook.

    return plt.figure(figsize=size, layout="constrained", FigureClass=ShownFigure)


class ShownFigure(Figure):
    """A notebook shows a cell's value, and then every figure that is still open. Closing makes that once."""

    def _repr_html_(self) -> Any:
        import matplotlib.pyplot as plt

        if "inline" in plt.get_backend():
            plt.close(self)
        return super()._repr_html_()


def figure_of(ax: Axes) -> Figure:
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def save_figure(figure: Figure, path: PathLike) -> None:
    extension = _format_of(path)
    with replacing(path) as draft:
        _write(figure, draft, extension)


def image_address(figure: Figure) -> str:
    """The figure as a ``data:`` address for a page. As an image, its ids and styles cannot clash with another's."""
    buffer = io.BytesIO()
    _write(figure, buffer, "svg")
    document = buffer.getvalue()
    return f"data:image/svg+xml;base64,{base64.b64encode(document[document.index(b'<svg') :]).decode()}"


def _format_of(path: PathLike) -> str:
    extension = Path(path).suffix.lower().removeprefix(".")
    if extension not in FORMATS:
        with located(path):
            raise unknown("chart format", extension, FORMATS)
    return extension


def _write(figure: Figure, target: Path | IO[bytes], extension: str) -> None:
    with rc_context(_SAVING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        figure.savefig(target, format=extension, dpi=150, metadata=_UNDATED.get(extension))


def _set_as_text(ax: Axes, legends: Sequence[Artist]) -> None:
    """Treat all that is written on ``ax``, but for the numbers on its scales, as plain text."""
    undrawn: set[str] = set()
    for text in (*_words(ax), *(text for legend in legends for text in legend.findobj(Text))):
        text.set(text=_without_controls(text.get_text()), parse_math=False, usetex=False)
        if not text.get_text().isascii():
            undrawn |= _add_fonts(text)
    if undrawn:
        _hint_when_drawn(figure_of(ax), undrawn)


def _without_controls(words: str) -> str:
    return _CONTROL.sub(lambda found: printable(found[0]), words)


def _words(ax: Axes) -> list[Text]:
    numbers: set[Text] = set()
    for axis in (ax.xaxis, ax.yaxis):
        if not isinstance(axis.get_major_formatter(), FixedFormatter | FuncFormatter | StrCategoryFormatter):
            numbers.update(axis.findobj(Text))
            numbers.discard(axis.label)
        elif any(_CONTROL.search(label.get_text()) for label in axis.get_ticklabels()):
            # Tick labels are written anew at each drawing.
            labels = [_without_controls(label.get_text()) for label in axis.get_ticklabels()]
            axis.set_ticks(axis.get_ticklocs(), labels)
    return [text for text in ax.findobj(Text) if text not in numbers]


def _add_fonts(text: Text) -> set[str]:
    """Add the installed fonts that the text's letters need, and return the letters that none has."""
    own = _letters_of(font_manager.findfont(text.get_fontproperties()))
    families = {letter: _family_with(letter) for letter in text.get_text() if ord(letter) not in own and letter != "\n"}
    undrawn = {letter for letter, family in families.items() if family is None}
    wanted = [*text.get_fontfamily(), *filter(None, families.values())]
    if undrawn:  # Asked for by name, the boxes are drawn without a warning for each letter.
        wanted += [font.name for font in font_manager.fontManager.ttflist if font.name.startswith(_PLACEHOLDERS)]
    text.set_fontfamily(list(dict.fromkeys(wanted)))
    return undrawn


@cache
def _family_with(letter: str) -> str | None:
    upright = (font for font in font_manager.fontManager.ttflist if font.style == "normal")
    for font in sorted(upright, key=lambda font: ("Sans" not in font.name, font.weight != 400, font.name)):
        if not font.name.startswith(_PLACEHOLDERS) and ord(letter) in _letters_of(font.fname):
            return font.name
    return None


@cache
def _letters_of(font_file: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(font_file).get_charmap())
    except (OSError, RuntimeError):  # matplotlib's list of fonts can outlive them.
        return frozenset()


def _hint_when_drawn(figure: Figure, undrawn: set[str]) -> None:
    """Warn of missing letters when the figure is drawn, unless that is as SVG, which leaves them to its viewer."""

    def hint(event: Event) -> None:
        if event.canvas.get_default_filetype() != "svg":
            figure.canvas.mpl_disconnect(connection)
            warn(
                f"no installed font has {listing(sorted(undrawn))}, so the chart shows boxes; save it as SVG, "
                "or install a font such as Noto Sans CJK and delete matplotlib's cache folder"
            )

    connection = figure.canvas.mpl_connect("draw_event", hint)
