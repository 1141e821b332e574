"""Nodes and edges whose attributes may have any names, as in DOT, GraphML and networkx.

A few names mean work or a size. A number under another name may be one too, so it is remembered for a warning, unless
its name is known to mean something else. A node's other attributes become its task's own.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from numbers import Real
from typing import Any

from hesched.formats.task_graphs.work_graph import Repairs

Attributes = dict[str, Any]

NODE_KEYS = ("cost", "Weight", "weight")
EDGE_KEYS = ("size", "Weight", "weight")
"""In order of precedence. Where a file has both spellings, Graphviz's ``weight`` is only for the layout."""

_MOST_OWN = 100
"""Every node gets a copy of the defaults, so without a bound a small file could fill the memory."""
_UNREAD = "unread"
_NUMBER = re.compile(r"\s*+(\w++ *+[=:] *+)?[-+]?\.?\d[\d.,_]*+([eE][-+]?\d++)?\s*+[a-zA-Zµ]{0,7}\s*+")
"""Perhaps with a name before it and a unit after it, as labels have them."""
_NO_AMOUNT = re.compile(
    r"id|key|name|[xyzrgb]|alpha|start|finish|processor|pin|(label)?font\w+|\w*color|(pen)?width|height|margin|\w*pos"
    r"|\w*lp|(min)?len|arrowsize|label(angle|distance)|peripheries|sides|skew|distortion|orientation|group|constraint"
    r"|fixedsize|regular|sortv|gradientangle|same(head|tail)|\w+clip|decorate"
)
"""Attributes for drawing, and those that daggen and Sinnen's schedules add."""


def amounts(attributes: Iterable[tuple[Any, Any]], keys: Sequence[str], *, is_node: bool) -> Attributes:
    """The attributes that ``keys`` name, in upper or lower case, and the name of one other number if there is any."""
    kept = {}
    for written, value in attributes:
        key = written if written in keys else str(written).lower()
        if key in keys:
            kept[key] = value
        elif _is_number(value) and not _NO_AMOUNT.fullmatch(key) and not (is_node and "label" in key):
            kept[_UNREAD] = written
    return kept


def own_attributes(attributes: Iterable[tuple[str, Any]], keys: Sequence[str]) -> Attributes:
    """Those that have a value, and that ``keys`` do not name."""
    own = {name: value for name, value in attributes if value is not None and name.lower() not in keys}
    return dict(islice(own.items(), _MOST_OWN))


def _is_number(value: object) -> bool:
    if isinstance(value, str):
        return _NUMBER.fullmatch(value) is not None
    return isinstance(value, Real) and not isinstance(value, bool)


def key_among(attributes: Attributes, keys: Sequence[str]) -> str | None:
    return next((key for key in keys if attributes.get(key) is not None), None)


def note_unread(attributes: Attributes, place: str, repairs: Repairs) -> None:
    if _UNREAD in attributes:
        repairs.ignore(f"the number in {attributes[_UNREAD]!r}", place)
