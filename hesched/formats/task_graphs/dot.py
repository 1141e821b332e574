"""DOT. For daggen, SimGrid and dslab, ``size`` is a node's flops or an edge's bytes. Sinnen's ``Weight`` is a time.

General DOT libraries need Graphviz or backtrack through a grammar, and they misread the unquoted exponents that
task-graph tools write. So this reads nodes, edges and their attributes itself, in one pass.
"""

import re
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from hesched.formats.task_graphs.attributes import (
    EDGE_KEYS,
    Attributes,
    amounts,
    key_among,
    note_unread,
    own_attributes,
)
from hesched.formats.task_graphs.work_graph import Repairs, WorkGraph, finite_number
from hesched.support import limits
from hesched.support.errors import InputError, located

_KEYS = EDGE_KEYS
"""In DOT, nodes use them too."""
_USUAL_FLOPS = 1e9
_NO_DATA = -1
_SIMGRID_ENDS = ("root", "end")
_TOKEN = re.compile(
    r"""(?P<blank>\s+|//[^\n]*|\#[^\n]*|/\*.*?\*/)
      | "(?P<quoted>(?:[^"\\]|\\.)*+)"
      | <(?P<html>(?:[^<>]|<[^<>]*>)*+)>
      | (?P<word>(?<![\w.])[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?(?![\w.])|[\w.]+)
      | (?P<mark>->|--|.)""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = {"strict", "digraph", "graph", "subgraph", "node", "edge"}
_OWN = "the nodes' own"
"""Among the defaults. It is no token's kind."""
_NAME, _END = "a name", "the end of the file"


def read_dot(text: str, repairs: Repairs) -> WorkGraph:
    parser = _Parser(text)
    nodes, edges = parser.digraph()
    places = [f"node {name!r}" for name in nodes]
    work, node_keys = _amounts(list(zip(places, nodes.values(), strict=True)), repairs)
    sizes, edge_keys = _amounts([(f"edge {source!r} -> {target!r}", given) for source, target, given in edges], repairs)
    graph = WorkGraph(list(nodes), work, [(*edge[:2], size) for edge, size in zip(edges, sizes, strict=True)])
    graph = graph._replace(attributes={name: own for name, own in parser.own.items() if own})
    if nodes and not any(node_keys):
        graph = graph._replace(no_work='no node has a size or a Weight, which is its work: write a [size="1e9"]')
    else:
        for name, place, key in zip(nodes, places, node_keys, strict=True):
            if key is None and name not in _SIMGRID_ENDS:  # These are free by convention.
                repairs.note("a node with no size was taken as free", place)
    is_in_times = "size" not in node_keys and not {"Weight", "weight"}.isdisjoint(node_keys + edge_keys)
    return graph._replace(usual_bandwidth=1.0) if is_in_times else graph._replace(usual_speed=_USUAL_FLOPS)


def _amounts(parts: list[tuple[str, Attributes]], repairs: Repairs) -> tuple[list[float], list[str | None]]:
    """The amount of each node or edge, and the attribute that gives it."""
    keys = [key_among(attributes, _KEYS) for _, attributes in parts]
    has_sizes, found = "size" in keys, []
    for (place, attributes), key in zip(parts, keys, strict=True):
        note_unread(attributes, place, repairs)
        if has_sizes and key not in ("size", None):
            repairs.note("a weight was taken as a size, although others have a size", place)
        amount = finite_number(key, attributes[key], place) if key else 0.0
        found.append(0.0 if amount == _NO_DATA else repairs.amount("size", amount, place))
    return found, keys


class _Token(NamedTuple):
    kind: str
    """A keyword or a mark itself, ``_NAME`` or ``_END``."""
    text: str
    line: int
    is_quoted: bool = False


class _Arrow(NamedTuple):
    """An edge from each source to each target."""

    sources: list[str]
    targets: list[str]
    attributes: Attributes


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match["mark"] or (match["word"] or "").lower() in _KEYWORDS:
            yield _Token(match[0].lower(), match[0], line)
        elif not match["blank"]:
            name = match["word"] or match["html"] or match["quoted"] or ""
            yield _Token(_NAME, name.replace("\\\n", "").replace('\\"', '"'), line, match["word"] is None)
        line += match[0].count("\n")
    while True:
        yield _Token(_END, "", line)


class _Parser:
    """Recursive descent, with one token of look-ahead."""

    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._next = next(self._tokens)
        self._declared: dict[str, Attributes] = {}
        self.own: dict[str, Attributes] = {}
        """By node: the attributes that are no amounts."""
        self._arrows: list[_Arrow] = []
        self._subgraphs: dict[str, dict[str, None]] = {}
        self._depth = 0

    def digraph(self) -> tuple[dict[str, Attributes], list[tuple[str, str, Attributes]]]:
        """The nodes by name, and the edges. Only in a strict graph are two edges between the same nodes one."""
        is_strict = self._accept("strict")
        self._expect("digraph")
        self._optional_name()
        self._block({"node": {}, "edge": {}, "graph": {}, _OWN: {}})
        self._expect(_END)
        limits.EDGES.check(sum(len(arrow.sources) * len(arrow.targets) for arrow in self._arrows))
        edges = [(*ends, given) for sources, targets, given in self._arrows for ends in product(sources, targets)]
        if not is_strict:
            return self._declared, edges
        merged: dict[tuple[str, str], Attributes] = {}
        for source, target, attributes in edges:
            merged.setdefault((source, target), {}).update(attributes)
        return self._declared, [(*ends, attributes) for ends, attributes in merged.items()]

    def _block(self, outer: dict[str, Attributes]) -> list[str]:
        """Read a block in braces, and return the nodes that it mentions. Defaults that it sets end with it."""
        self._depth += 1
        with located(f"line {self._next.line}"):
            limits.NESTING.check(self._depth)
        defaults, mentioned = dict(outer), []
        self._expect("{")
        while not self._accept("}"):
            if (kind := self._next.kind) in defaults:
                self._expect(kind)
                written = self._attributes()
                defaults[kind] = defaults[kind] | amounts(written, _KEYS, is_node=kind == "node")
                if kind == "node":
                    defaults[_OWN] = own_attributes([*defaults[_OWN].items(), *written], _KEYS)
            elif not self._accept(";"):
                mentioned += self._statement(defaults)
        self._depth -= 1
        return list(dict.fromkeys(mentioned))

    def _statement(self, defaults: dict[str, Attributes]) -> list[str]:
        groups = [self._nodes(defaults)]
        while self._accept("->"):
            groups.append(self._nodes(defaults))
        written = self._attributes()
        attributes = amounts(written, _KEYS, is_node=len(groups) == 1)
        self._arrows += [_Arrow(*ends, defaults["edge"] | attributes) for ends in pairwise(groups)]
        if len(groups) == 1:
            own = own_attributes(written, _KEYS)
            for node in groups[0]:
                self._declared[node].update(attributes)
                self.own[node] = own_attributes([*self.own[node].items(), *own.items()], _KEYS)
        return [node for group in groups for node in group]

    def _nodes(self, defaults: dict[str, Attributes]) -> list[str]:
        if self._accept("subgraph"):
            title = self._optional_name()
            members = self._subgraphs.setdefault(title, {}) if title else {}  # A subgraph can be opened again.
            members.update(dict.fromkeys(self._block(defaults)))
            return list(members)
        if self._next.kind == "{":
            return self._block(defaults)
        names: list[str] = []
        while not names or self._accept(","):
            name = self._name()
            if self._accept("="):  # An attribute of the graph, and no node.
                self._name()
                break
            while self._accept(":"):  # A port only says where an arrow is drawn.
                self._name()
            self._declared.setdefault(name, dict(defaults["node"]))
            self.own.setdefault(name, defaults[_OWN])
            names.append(name)
        return names

    def _attributes(self) -> list[tuple[str, str | None]]:
        attributes = []
        while self._accept("["):
            while not self._accept("]"):
                key = self._name()
                if key.isdecimal() and self._next.kind != "=":
                    advice = "write a decimal point, and no thousands separator"
                    raise InputError(f"line {self._next.line}: {key!r} stands alone among the attributes; {advice}")
                self._expect("=")
                attributes.append((key, self._name() or None))  # Graphviz writes "" for no value.
                if not self._accept(","):
                    self._accept(";")
        return attributes

    def _name(self) -> str:
        parts = [self._expect(_NAME)]
        while self._accept("+"):
            if not self._next.is_quoted:
                raise InputError(f"line {self._next.line}: '+' joins only text in quotes")
            parts.append(self._expect(_NAME))
        return "".join(parts)

    def _optional_name(self) -> str | None:
        return self._name() if self._next.kind == _NAME else None

    def _accept(self, kind: str) -> bool:
        if self._next.kind != kind:
            return False
        self._next = next(self._tokens)
        return True

    def _expect(self, kind: str) -> str:
        token = self._next
        if not self._accept(kind):
            wanted = kind if kind in (_NAME, _END) else repr(kind)
            found = _END if token.kind == _END else repr(token.text)
            raise InputError(f"line {token.line}: expected {wanted}, but found {found}")
        return token.text
