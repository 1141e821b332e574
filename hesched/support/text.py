"""Sentences and tables as plain text, for commands and for the objects that print themselves."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from hesched.support.units import printable

WIDTH = 200
"""Where no terminal sets one."""
_GAP = "  "


class TextTable(NamedTuple):
    headings: Sequence[str]
    rows: Iterable[Sequence[object]]
    right: Sequence[str] = ()
    """The headings of the columns that are aligned to the right."""

    def lines(self, room: int = WIDTH, rule: str = "─") -> list[str]:
        """The headings, a rule and the rows. Cells are folded where the table is too wide.

        It is laid out here, since rich takes milliseconds for each row.
        """
        table = [[printable(str(cell)) for cell in row] for row in (self.headings, *self.rows)]
        gaps = len(_GAP) * (len(self.headings) - 1)
        widths = _fitted([max(map(cell_len, column)) for column in zip(*table, strict=True)], room - gaps)
        are_right = [heading in self.right for heading in self.headings]

        def text_of(row: Sequence[str]) -> str:
            lines = zip_longest(*map(_folded, row, widths), fillvalue="")
            return "\n".join(_GAP.join(map(_padded, line, widths, are_right)).rstrip() for line in lines)

        return [text_of(table[0]), rule * (sum(widths) + gaps), *map(text_of, table[1:])]


Block = str | TextTable
"""A line or a table."""


class Printed:
    """It shows as its text, in ``print``, at the prompt and in a notebook."""

    def blocks(self) -> Iterator[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(printable(x) if isinstance(x, str) else "\n".join(x.lines()) for x in self.blocks())


def _fitted(widths: list[int], room: int) -> list[int]:
    """The columns' widths, with the widest narrowed until all fit."""
    widths = [min(width, max(room, 1)) for width in widths]
    while sum(widths) > room and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1
    return widths


@lru_cache(maxsize=1024)  # Most cells of a long table repeat.
def _folded(cell: str, width: int) -> list[str]:
    if cell_len(cell) <= width:
        return [cell]
    # textwrap breaks between words, but does not know that some characters are two columns wide.
    lines = textwrap.wrap(cell, width, break_long_words=False, break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, width)]


def _padded(text: str, width: int, is_right: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if is_right else text + padding
