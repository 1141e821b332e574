"""Putting samples that were taken at different times on one scale.

A database holds seconds as they were measured. A batch of them also holds samples of the graph's yardstick, taken in
the same turns. The batch's pace is the yardstick's time in it ÷ the yardstick's usual time, and its ops' samples are
divided by that. So every cost is what it would have been at one and the same speed of the machine.

    batch   yardstick   pace   an op's sample   on the scale
      1       10 ms      1.0       2.0 ms          2.0 ms
      2       13 ms      1.3       2.6 ms          2.0 ms

Samples that came without this yardstick, or were disturbed, are used only where there are too few others.
"""

import statistics
from collections import Counter
from functools import cache

from hesched.exectime import Estimate, ExecTime, Key
from hesched.exectime.schema import Batch
from hesched.profiling.yardstick import Yardstick

_FEWEST_SOUND = 5
_FIRST_BATCHES = 5
"""These set the scale for good, so that predictions from before and after a further profile can be compared."""


class Scale:
    """A database as it is now, for one graph."""

    def __init__(self, db: ExecTime, yardstick: Yardstick) -> None:
        self._yardstick, self._batches = yardstick, cache(db.batches)
        first = self._usable(yardstick.key)[:_FIRST_BATCHES]
        self.yardstick_s = statistics.median(x for batch in first for x in batch.seconds) if first else None
        """Its usual time, or ``None`` if the graph was never timed beside it."""
        self._paces = {
            batch.id: seconds / self.yardstick_s
            for batch in self._batches(yardstick.key)
            if self.yardstick_s and (seconds := statistics.median(batch.seconds))
        }

    def seconds(self, key: Key) -> float | None:
        samples = self.samples(key)
        return statistics.median(samples) if samples else None

    def samples(self, key: Key) -> list[float]:
        paces = self._paces if self._yardstick.is_like(key) else {}
        return [seconds / paces.get(batch.id, 1.0) for batch in self._usable(key) for seconds in batch.seconds]

    def is_sound(self, key: Key) -> bool:
        """Whether a time can do without samples that are disturbed or on another scale."""
        return are_enough(self._sound(key))

    @property
    def wander(self) -> float:
        """The spread of the machine's pace from batch to batch."""
        paces = [self._paces[batch.id] for batch in self._usable(self._yardstick.key) if batch.id in self._paces]
        return Estimate.of(paces).spread if paces else 0.0

    @property
    def jitter(self) -> float:
        """The share by which a run of the yardstick outlasts its ops' medians. It is stalls that hit any op rarely."""
        ops = Counter(self._yardstick.op_keys)  # Like ops share a key, which then has the samples of them all.
        is_sound = all(map(self.is_sound, ops))
        usual = sum(count * (self.seconds(key) or 0.0) for key, count in ops.items()) if is_sound else 0.0
        return max(self.yardstick_s / usual - 1, 0.0) if self.yardstick_s and usual else 0.0

    def _usable(self, key: Key) -> list[Batch]:
        if are_enough(sound := self._sound(key)):
            return sound
        batches = self._counting(key)
        if not self._yardstick.is_like(key):  # Nothing says by how much these were slowed.
            return [_faster_half(batch) if batch.is_disturbed else batch for batch in batches]
        paced = [batch for batch in batches if batch.id in self._paces]
        return paced if are_enough(paced) else batches

    def _counting(self, key: Key) -> list[Batch]:
        return [batch for batch in self._batches(key) if not batch.is_superseded]

    def _sound(self, key: Key) -> list[Batch]:
        calm = [batch for batch in self._counting(key) if not batch.is_disturbed]
        return [batch for batch in calm if batch.id in self._paces] if self._yardstick.is_like(key) else calm


def are_enough(batches: list[Batch]) -> bool:
    return sum(len(batch.seconds) for batch in batches) >= _FEWEST_SOUND


def _faster_half(batch: Batch) -> Batch:
    return batch._replace(seconds=sorted(batch.seconds)[: (len(batch.seconds) + 1) // 2])
