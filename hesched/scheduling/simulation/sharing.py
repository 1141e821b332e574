"""Copies that share bandwidth: how fast each one flows, and which ends next.

Once its latency has passed, a copy is a *flow* through three resources: the sender's port, the link, and the receiver's
port. The rates are max-min fair. They all rise together from zero, and a flow's stops rising when one of its resources
is full. They hold until a flow begins or ends.

    a ─────▶ d        With a bandwidth of 6 everywhere, d's port is full
    b ─────▶ d        when its three flows have 2 each.
    c ──┬──▶ d
        └──▶ e        That leaves 4 of c's port for the flow to e.

The flows of one link all have the same rate. So a link keeps one count of the data that each of them has been given,
and a flow ends when that reaches its goal. An event then costs as much as there are busy links, however many the flows.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Copies, Indices
from hesched.scheduling.model.machine import RECEIVING, SENDING
from hesched.scheduling.simulation import timing
from hesched.scheduling.simulation.timing import CostModel
from hesched.scheduling.ties import is_sooner
from hesched.support.jit import inlined, lean, outlined

_Rows = np.ndarray[tuple[int, ...], np.dtype[np.void]]

_CLOCK = np.dtype([("now", "f8"), ("due", "f8"), ("next", "i8"), ("busy", "i8")])
"""When a flow last began or ended, when one will end next, its link's place in ``busy``, and the length of that."""
_FLOW = np.dtype([("goal", "f8"), ("left", "i8"), ("right", "i8")])
"""A link's flows form a skew heap, with the least goal on top. It needs no room of its own for each link."""
_LINK = np.dtype([("source", "i8"), ("target", "i8"), ("flows", "i8"), ("top", "i8"), ("given", "f8"), ("rate", "f8")])
_PORT = np.dtype([("flows", "i8"), ("spare", "f8")])
"""While the rates are worked out: the flows that are still rising, and the bandwidth that the others have left."""


class Traffic(NamedTuple):
    clock: _Rows
    flows: _Rows
    """By copy."""
    links: _Rows
    ports: _Rows
    busy: Indices
    """The links that have flows."""


@inlined
def no_traffic(memories: int, most_copies: int) -> Traffic:
    links, ports = np.zeros(memories**2, _LINK), np.zeros((2, memories), _PORT)
    return Traffic(np.zeros(1, _CLOCK), np.empty(most_copies, _FLOW), links, ports, np.empty(memories**2, np.int64))


@lean
def ends_by(traffic: Traffic, time: float) -> bool:
    """Whether any flow does."""
    return bool(traffic.clock[0]["busy"] > 0) and not is_sooner(time, traffic.clock[0]["due"])


@outlined
def begin_flow(model: CostModel, traffic: Traffic, now: float, copies: Copies, copy: int) -> None:
    source, target, clock = copies[copy]["source"], copies[copy]["target"], traffic.clock[0]
    number = source * len(model.link_lane) + target
    link, flow = traffic.links[number], traffic.flows[copy]
    _flow_until(traffic, now)
    if link["flows"] == 0:
        link["source"], link["target"], link["top"], link["given"] = source, target, NONE, 0.0
        traffic.busy[clock["busy"]] = number
        clock["busy"] += 1
    alone = timing.flow_time(model, source, target, model.flow.size[copies[copy]["item"]])
    flow["goal"], flow["left"], flow["right"] = link["given"] + alone * model.bandwidth[source, target, -1], NONE, NONE
    link["flows"], link["top"] = link["flows"] + 1, _merged(traffic.flows, link["top"], copy)
    _share_out(model, traffic)


@outlined
def end_flow(model: CostModel, traffic: Traffic) -> tuple[float, int]:
    """The time at which the next flow ends, and its copy."""
    clock = traffic.clock[0]
    link = traffic.links[traffic.busy[clock["next"]]]
    copy, flow = link["top"], traffic.flows[link["top"]]
    _flow_until(traffic, clock["due"])
    link["flows"], link["top"] = link["flows"] - 1, _merged(traffic.flows, flow["left"], flow["right"])
    if link["flows"] == 0:
        clock["busy"] -= 1
        traffic.busy[clock["next"]] = traffic.busy[clock["busy"]]
    _share_out(model, traffic)
    return clock["now"], copy


@lean
def _flow_until(traffic: Traffic, time: float) -> None:
    clock = traffic.clock[0]
    if time > clock["now"]:
        for place in range(clock["busy"]):
            link = traffic.links[traffic.busy[place]]
            link["given"] += link["rate"] * (time - clock["now"])
        clock["now"] = time


@outlined
def _share_out(model: CostModel, traffic: Traffic) -> None:
    """Each round settles the links that can offer their flows the least, and moves them to the front of ``busy``."""
    links, ports, busy, count, settled = traffic.links, traffic.ports, traffic.busy, traffic.clock[0]["busy"], 0
    for place in range(count):
        link = links[busy[place]]
        for port, memory in ((SENDING, link["source"]), (RECEIVING, link["target"])):
            ports[port, memory]["flows"] += link["flows"]
            ports[port, memory]["spare"] = model.port_bandwidth[port, memory]
    while settled < count:
        least = np.inf
        for place in range(settled, count):
            link = links[busy[place]]
            leaving, entering = ports[SENDING, link["source"]], ports[RECEIVING, link["target"]]
            own = model.bandwidth[link["source"], link["target"], -1] / link["flows"]
            link["rate"] = min(own, leaving["spare"] / leaving["flows"], entering["spare"] / entering["flows"])
            least = min(least, link["rate"])
        for place in range(settled, count):
            link = links[busy[place]]
            if not is_sooner(least, link["rate"]):
                for port, memory in ((SENDING, link["source"]), (RECEIVING, link["target"])):
                    ports[port, memory]["flows"] -= link["flows"]
                    ports[port, memory]["spare"] -= link["flows"] * link["rate"]
                busy[settled], busy[place] = busy[place], busy[settled]
                settled += 1
    _find_next(traffic)


@lean
def _find_next(traffic: Traffic) -> None:
    """Flows that end together on paper do so here too."""
    clock = traffic.clock[0]
    for place in range(clock["busy"]):
        link = traffic.links[traffic.busy[place]]
        end = clock["now"] + (traffic.flows[link["top"]]["goal"] - link["given"]) / link["rate"]
        if place == 0 or end < clock["due"]:
            clock["due"], clock["next"] = end, place
    if not is_sooner(clock["now"], clock["due"]):
        clock["due"] = clock["now"]


@lean
def _merged(flows: _Rows, one: int, other: int) -> int:
    """The top of the heap that has the flows of two others."""
    top = last = NONE
    while True:
        if one == NONE or (other != NONE and flows[other]["goal"] < flows[one]["goal"]):
            one, other = other, one
        if last == NONE:
            top = one
        else:
            flows[last]["left"] = one
        if other == NONE:
            return top
        last, one = one, flows[one]["right"]
        flows[last]["right"] = flows[last]["left"]
