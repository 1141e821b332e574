"""GraphML, with the attributes that ``from_networkx`` reads.

networkx's own reader would lose the nodes of nested graphs, and the defaults of keys that are for all elements,
without a word. So this takes the nodes, edges and keys from the XML itself.
"""

import math
import re
from contextlib import suppress
from xml.etree.ElementTree import Element

from hesched.files.reading import repeated
from hesched.files.xml_text import required_attribute
from hesched.formats.task_graphs.attributes import (
    EDGE_KEYS,
    NODE_KEYS,
    Attributes,
    amounts,
    key_among,
    note_unread,
    own_attributes,
)
from hesched.formats.task_graphs.work_graph import Edge, Repairs, WorkGraph, finite_number
from hesched.support.errors import located, require, unknown

_WANTED = {"node": NODE_KEYS, "edge": EDGE_KEYS, "graph": ("bandwidth", "latency")}
_STRUCTURE = re.compile(r"(source|target)(port)?|directed|parse\..*")


class _Keys:
    """The declared attributes, with their defaults."""

    def __init__(self, root: Element) -> None:
        keys = root.findall("{*}key")
        self._names = {key.get("id"): key.get("attr.name") or key.get("yfiles.type") for key in keys}
        self._types = {key.get("id"): key.get("attr.type") for key in keys if key.get("attr.name")}
        self._defaults = {}
        for kind in _WANTED:
            own = [key for key in keys if key.get("for", "all") in (kind, "all")]
            given = [(required_attribute(key, "id"), value) for key in own for value in key.findall("{*}default")]
            self._defaults[kind] = self._amounts(kind, given)
            if kind == "node":
                self._own_defaults = self._own(given)

    def stated(self, kind: str, element: Element) -> Attributes:
        """GraphML lets its users add XML attributes too, as in ``<edge weight="5">``."""
        own = [(name.rpartition("}")[2], text) for name, text in element.items() if not _STRUCTURE.fullmatch(name)]
        data = [(required_attribute(each, "key"), each) for each in element.findall("{*}data")]
        return amounts(own, _WANTED[kind], is_node=kind == "node") | self._amounts(kind, data)

    def with_defaults(self, kind: str, element: Element) -> Attributes:
        return self._defaults[kind] | self.stated(kind, element)

    def own(self, node: Element) -> Attributes:
        return self._own_defaults | self._own([(required_attribute(x, "key"), x) for x in node.findall("{*}data")])

    def _own(self, values: list[tuple[str, Element]]) -> Attributes:
        """A key without a name is an editor's, for its drawing."""
        named = [(key, "".join(value.itertext())) for key, value in values if key in self._types]
        return own_attributes([(str(self._names[key]), _typed(x, self._types[key])) for key, x in named], NODE_KEYS)

    def _amounts(self, kind: str, values: list[tuple[str, Element]]) -> Attributes:
        # yEd's labels are text in inner elements. igraph writes NaN where there is no value.
        texts = [(self._names.get(key) or key, "".join(value.itertext()).strip()) for key, value in values]
        given = [(name, text) for name, text in texts if text not in ("", "NaN") and name != "nodegraphics"]
        return amounts(given, _WANTED[kind], is_node=kind == "node")


def _typed(text: str, kind: str | None) -> object:
    """What does not fit its declared type stays text. A number that is not finite is no value."""
    with suppress(ValueError, KeyError):
        if kind in ("int", "long"):
            return int(text)
        if kind in ("float", "double"):
            return float(text) if math.isfinite(float(text)) else None
        if kind == "boolean":
            return {"true": True, "1": True, "false": False, "0": False}[text.strip().lower()]
    return text


def read_graphml(root: Element, repairs: Repairs) -> WorkGraph:
    graphs = root.findall("{*}graph")
    require(len(graphs) == 1, f"it must hold one <graph>, but has {len(graphs)}")
    require(root.find(".//{*}hyperedge") is None, "it has a <hyperedge>; a task graph's edges have two ends")
    require(root.find(".//{*}locator") is None, "it has a <locator>, so some of its tasks are not in it")
    keys, nodes = _Keys(root), graphs[0].findall(".//{*}node")
    twice = repeated(required_attribute(node, "id") for node in nodes)
    require(twice is None, f"two nodes are named {twice!r}")

    work: dict[str, float] = {}
    no_work, attributes = None, {}
    for node in nodes:
        name = required_attribute(node, "id")
        place, given = f"node {name!r}", keys.with_defaults("node", node)
        if node.find("{*}graph") is not None:
            if key_among(keys.stated("node", node), NODE_KEYS):
                repairs.note("a group of nodes is no task, so its cost was dropped", place)
            continue
        note_unread(given, place, repairs)
        if own := keys.own(node):
            attributes[name] = own
        key = key_among(given, NODE_KEYS)
        work[name] = repairs.amount("cost", given[key], place) if key else 0.0
        if key is None and no_work is None:
            no_work = f"{place} has no 'cost' or 'weight'"

    edges = [
        _edge(edge, graph, keys, work, repairs)
        for graph in root.findall(".//{*}graph")
        for edge in graph.findall("{*}edge")
    ]
    links = keys.with_defaults("graph", graphs[0])
    return WorkGraph(
        list(work),
        list(work.values()),
        edges,
        usual_bandwidth=finite_number("bandwidth", links.get("bandwidth", 1), "the graph"),
        usual_latency=finite_number("latency", links.get("latency", 0), "the graph"),
        no_work=no_work,
        attributes=attributes,
    )


def _edge(edge: Element, graph: Element, keys: _Keys, tasks: dict[str, float], repairs: Repairs) -> Edge:
    source, target = required_attribute(edge, "source"), required_attribute(edge, "target")
    with located(place := f"edge {source!r} -> {target!r}"):
        by_default = "false" if graph.get("edgedefault") == "undirected" else "true"
        require(edge.get("directed", by_default) in ("true", "1"), 'it has no direction; write edgedefault="directed"')
        for end in (source, target):
            if end not in tasks:
                raise unknown("task", end, tasks)
    given = keys.with_defaults("edge", edge)
    note_unread(given, place, repairs)
    key = key_among(given, EDGE_KEYS)
    return source, target, repairs.amount("size", given[key], place) if key else 0.0
