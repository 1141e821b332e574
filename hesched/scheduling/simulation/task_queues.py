"""The queues in which tasks wait for a device.

A queue is sorted by *level*, the lowest first, and is first come, first served within a level. It is a linked ring, so
a task can leave from anywhere at once. One task may stand in several queues, which is how devices share one.

    end ─ a ─ b ─ c ─ d ─ end        A new task of level 2 goes in after b, the last of the nearest lower level.
          1   1   3   3

Each frame in flight has a seat with its own queues. A single run has one seat.
"""

from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import NONE, Indices
from hesched.support.unwrapped import lean

_AFTER, _BEFORE = range(2)
_BLOCK = 64
"""Empty levels are skipped so many at a time."""


class TaskQueues(NamedTuple):
    level: Indices
    """By queue and task."""
    links: Indices
    """By seat, queue and task: its two neighbours. One more row is the ring's end."""
    last: Indices
    """By seat, queue and level: a task, or ``NONE``."""
    filled: Indices
    """By seat, queue and block of levels: how many tasks it has."""
    length: Indices
    """By seat and queue."""

    @classmethod
    def empty(cls, seats: int, level: Indices) -> "TaskQueues":
        (queues, tasks), levels = level.shape, int(level.max(initial=0)) + 1
        links = np.empty((seats, queues, tasks + 1, 2), np.int64)
        links[:, :, tasks] = tasks
        filled = np.zeros((seats, queues, levels // _BLOCK + 1), np.int64)
        return cls(level, links, np.full((seats, queues, levels), NONE), filled, np.zeros((seats, queues), np.int64))

    def heads(self, seat: int) -> list[int]:
        """By queue: its first task, or ``NONE``."""
        return list(np.where(self.length[seat], self.links[seat, :, -1, _AFTER], NONE).tolist())


@lean
def first(queues: TaskQueues, seat: int, queue: int) -> int:
    return after(queues, seat, queue, queues.level.shape[1])


@lean
def after(queues: TaskQueues, seat: int, queue: int, task: int) -> int:
    """The next task, or ``NONE``."""
    other = queues.links[seat, queue, task, _AFTER]
    return NONE if other == queues.level.shape[1] else int(other)


@lean
def before(queues: TaskQueues, seat: int, queue: int, task: int) -> int:
    """The previous task of the same level, or ``NONE``."""
    other = queues.links[seat, queue, task, _BEFORE]
    return int(other) if other != queues.level.shape[1] and is_level(queues, queue, task, other) else NONE


@lean
def last_like(queues: TaskQueues, seat: int, queue: int, task: int) -> int:
    """The last task of the same level."""
    return int(queues.last[seat, queue, queues.level[queue, task]])


@lean
def is_level(queues: TaskQueues, queue: int, task: int, other: int) -> bool:
    return bool(queues.level[queue, task] == queues.level[queue, other])


@lean
def insert(queues: TaskQueues, seat: int, queue: int, task: int) -> None:
    level, head, ahead = queues.level[queue, task], first(queues, seat, queue), queues.level.shape[1]
    if head != NONE and queues.level[queue, head] <= level:
        nearest = level
        while queues.last[seat, queue, nearest] == NONE:
            nearest -= 1 if queues.filled[seat, queue, nearest // _BLOCK] else nearest % _BLOCK + 1
        ahead = queues.last[seat, queue, nearest]
    behind = queues.links[seat, queue, ahead, _AFTER]
    queues.links[seat, queue, task, _BEFORE], queues.links[seat, queue, task, _AFTER] = ahead, behind
    queues.links[seat, queue, ahead, _AFTER] = queues.links[seat, queue, behind, _BEFORE] = task
    queues.last[seat, queue, level] = task
    queues.filled[seat, queue, level // _BLOCK] += 1
    queues.length[seat, queue] += 1


@lean
def remove(queues: TaskQueues, seat: int, queue: int, task: int) -> None:
    level = queues.level[queue, task]
    if queues.last[seat, queue, level] == task:
        queues.last[seat, queue, level] = before(queues, seat, queue, task)
    ahead, behind = queues.links[seat, queue, task, _BEFORE], queues.links[seat, queue, task, _AFTER]
    queues.links[seat, queue, ahead, _AFTER], queues.links[seat, queue, behind, _BEFORE] = behind, ahead
    queues.filled[seat, queue, level // _BLOCK] -= 1
    queues.length[seat, queue] -= 1
