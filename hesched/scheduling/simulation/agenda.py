"""The events that a simulation has before it: a binary heap of times and codes.

It lies in arrays, unlike a list under ``heapq``, so it lasts from one call of compiled code to the next.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import Floats, Indices
from hesched.scheduling.ties import is_sooner
from hesched.support.jit import inlined
from hesched.support.unwrapped import lean


class Agenda(NamedTuple):
    time: Floats
    code: Indices
    length: Indices


@inlined
def empty_agenda(capacity: int) -> Agenda:
    return Agenda(np.empty(capacity), np.empty(capacity, np.int64), np.zeros(1, np.int64))


@lean
def soonest(agenda: Agenda) -> float:
    return float(agenda.time[0]) if agenda.length[0] else np.inf


@lean
def push(agenda: Agenda, time: float, code: int) -> None:
    hole = agenda.length[0]
    agenda.length[0] += 1
    while hole > 0 and (time, code) < _event(agenda, (hole - 1) // 2):
        agenda.time[hole], agenda.code[hole] = _event(agenda, (hole - 1) // 2)
        hole = (hole - 1) // 2
    agenda.time[hole], agenda.code[hole] = time, code


@lean
def pop(agenda: Agenda) -> tuple[float, int]:
    """The soonest event. Of those at one time, the lowest code goes first."""
    agenda.length[0] -= 1
    length, hole = agenda.length[0], 0
    first, last = _event(agenda, 0), _event(agenda, length)
    while 2 * hole + 1 < length:
        child = 2 * hole + 1
        if child + 1 < length and _event(agenda, child + 1) < _event(agenda, child):
            child += 1
        if last <= _event(agenda, child):
            break
        agenda.time[hole], agenda.code[hole] = _event(agenda, child)
        hole = child
    agenda.time[hole], agenda.code[hole] = last
    return first


@lean
def level_soonest(agenda: Agenda) -> None:
    """Events that tie with the soonest on paper get one time, so that their codes order them and rounding does not."""
    length, first = agenda.length[0], soonest(agenda)
    last = first
    while agenda.length[0] and not is_sooner(first, soonest(agenda)):
        last, code = pop(agenda)
        agenda.code[agenda.length[0]] = code  # It waits in the place that the heap has just given up.
    while agenda.length[0] < length:
        push(agenda, last, agenda.code[agenda.length[0]])


@lean
def _event(agenda: Agenda, place: int) -> tuple[float, int]:
    return agenda.time[place], agenda.code[place]
