"""The moves at a cut, and the sweep that tries them.

A move concerns the task at the cut, and another a little further on. Where transfers take longer than tasks, no task
gains by leaving its neighbours, so some moves take a whole cluster: a task, and all that it feeds on its own device.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import Indices
from hesched.scheduling.sweeps.cut import CutPlan, advance, open_window, take_within, turn
from hesched.support.jit import compiled_lean
from hesched.support.unwrapped import lean

MOVE, PUSH, PULL, TRADE, TRADE_PLACES, EXCHANGE, MERGE, MOVE_CLUSTER, PUSH_CLUSTER, TRADE_CLUSTERS = range(10)
"""The task gets another device; goes behind the other, with what it feeds; or the other comes to the cut. The two
trade devices, or places too. Up to the other, two devices exchange their tasks, or one takes over the other's."""

MOVES_A_STEP = 4
_STAYING, _FOLLOWING = 0.3, 0.3
"""The shares of the moves in the order that keep their device, and of all moves that go to a relative's."""
_HOPELESS = 6.0
"""A move is not timed if its extra work alone comes to so many times the temperature."""


class Menu(NamedTuple):
    """The moves to draw from, each listed as often as it is wanted."""

    kind: Indices
    reach: Indices
    """How far on the other task may be."""
    late: Indices
    is_late: Indices
    is_member: Indices
    """Room to collect tasks. One is marked by the stamp of the move, so that no mark has to be wiped."""


@compiled_lean
def sweep(cut: CutPlan, menu: Menu, steps: int, temperature: float, sharpness: float, price: float, seed: int) -> None:
    """Move the cut on by ``steps`` tasks. Each unit of work counts as ``price`` units of makespan."""
    np.random.seed(seed)
    _sweep(cut, menu, steps, temperature, sharpness, price)


@lean
def _sweep(cut: CutPlan, menu: Menu, steps: int, temperature: float, sharpness: float, price: float) -> None:
    now = cut.now[0]
    for _ in range(steps):
        if now["place"] == len(cut.order):
            turn(cut, sharpness > 0)
        for _ in range(MOVES_A_STEP):
            _try_move(cut, menu, now["side"], now["place"], temperature, sharpness, price)
        advance(cut, now["side"], now["place"], sharpness > 0)
        now["place"] += 1


@lean
def _try_move(
    cut: CutPlan, menu: Menu, side: int, first: int, temperature: float, sharpness: float, price: float
) -> None:
    now, cost, dice = cut.now[0], cut.graph.times.cost, int(np.random.random() * 2.0**53)
    choice = _below(len(menu.kind), dice)
    kind, reach = menu.kind[choice], menu.reach[choice]
    last = min(first + min(reach, 1) + _below(reach, dice >> 10), len(cut.order) - 1)
    other = cut.order[last]
    pulls, pushes = kind in (PULL, TRADE_PLACES), kind in (PUSH, TRADE_PLACES, PUSH_CLUSTER)
    if pulls and (cut.waiting[other] > 0 or last == first):
        return
    task, trades = other if kind == PULL else cut.order[first], kind in (TRADE, TRADE_PLACES, TRADE_CLUSTERS)
    here = cut.device[task]
    there = cut.device[other] if trades else _some_device(cut, task, kind in (PUSH, PULL), dice >> 20)
    work = cost[task, there] - cost[task, here] + (cost[other, here] - cost[other, there] if trades else 0.0)
    if (here == there and not (pulls or pushes)) or (kind < EXCHANGE and not price * work <= _HOPELESS * temperature):
        return

    if kind == TRADE_CLUSTERS:
        last = min(last + _below(reach, dice >> 20), len(cut.order) - 1)
    now["stamp"] += 1
    weight = open_window(cut, first, last)
    if (pulls or pushes) and not _reorder(cut, menu, side, first, last, pulls, pushes, here) and here == there:
        return
    if kind < EXCHANGE:
        cut.device[other if trades else task] = here
        cut.device[task] = there
    else:
        menu.is_member[task] = menu.is_member[other if trades else task] = now["stamp"]
        work = _move_many(cut, menu, side, first, last, kind, here, there)

    allowed = -temperature * np.log(1 - np.random.random()) - price * work
    if sharpness > 0:
        take_within(cut, side, first, last, weight, now["total"] * np.exp(min(sharpness * allowed, 20.0)), True)
    else:
        take_within(cut, side, first, last, weight, now["total"] + allowed, False)


@lean
def _below(count: int, dice: int) -> int:
    """One random number serves a whole move, ten bits at a time."""
    return (dice & 1023) * count >> 10


@lean
def _some_device(cut: CutPlan, task: int, may_stay: bool, dice: int) -> int:
    """The task's own, that of a producer or consumer, or the faster of any two."""
    graph, here, how = cut.graph, cut.device[task], (dice & 31) / 32
    if may_stay and how < _STAYING:
        return int(here)
    side = dice >> 5 & 1
    first, relatives = graph.starts[side, task], graph.starts[side, task + 1] - graph.starts[side, task]
    one, other = (dice >> 6 & 8191) * len(cut.free) >> 13, (dice >> 19 & 8191) * len(cut.free) >> 13
    if how >= 1 - _FOLLOWING and relatives:
        one = cut.device[graph.target[first + _below(relatives, dice >> 6)]]
        return int(other if one == here else one)
    is_better = other != here and graph.times.cost[task, other] < graph.times.cost[task, one]
    return other if one == here or is_better else one


@lean
def _reorder(
    cut: CutPlan, menu: Menu, side: int, first: int, last: int, pulls: bool, pushes: bool, device: int
) -> bool:
    """Pull the window's last task to its start, or push the first to its end. Says if that passes one on the device."""
    graph, order, stamp = cut.graph, cut.window.order, cut.now[0]["stamp"]
    filled, late, passes = first, 0, False
    if pushes:
        menu.is_late[cut.order[first]] = stamp
    if pulls:
        order[first], filled = cut.order[last], first + 1
    for place in range(first, last if pulls else last + 1):
        task = cut.order[place]
        if menu.is_late[task] == stamp:
            menu.late[late], late = task, late + 1
            for edge in range(graph.starts[side, task], graph.starts[side, task + 1]):
                menu.is_late[graph.target[edge]] = stamp
        else:
            order[filled], filled = task, filled + 1
            passes |= cut.device[task] == device
    for index in range(late):
        order[filled + index] = menu.late[index]
    return passes or (pulls and pushes)


@lean
def _move_many(cut: CutPlan, menu: Menu, side: int, first: int, last: int, kind: int, here: int, there: int) -> float:
    """Each member goes to the other of the two devices. Returns the extra work."""
    graph, stamp, work = cut.graph, cut.now[0]["stamp"], 0.0
    for place in range(first, last + 1):
        task = cut.order[place]
        device = cut.device[task]
        is_swept = (kind == EXCHANGE and device == there) or (kind <= MERGE and device == here)
        if is_swept or menu.is_member[task] == stamp:
            cut.device[task] = here + there - device
            work += graph.times.cost[task, here + there - device] - graph.times.cost[task, device]
            for edge in range(graph.starts[side, task], graph.starts[side, task + 1] if kind > MERGE else 0):
                if cut.device[graph.target[edge]] == device:
                    menu.is_member[graph.target[edge]] = stamp
    return work
