"""What a bar of a Gantt chart is labelled with: its name, or what its op is where the name tells nothing."""

import re

from hesched.scheduling.analysis.causes import AnySlot
from hesched.scheduling.model import Problem, TaskSlot
from hesched.scheduling.model.plan import FRAME_MARK

_NUMBERED = re.compile(
    r"(?:(?P<model>[^/]+/)?(?:n|t|id|op|node|task|layer|tensor)[_ ]?)?\d+"
    rf"(?:\[\d+:\d+\]|/join)?(?:{FRAME_MARK}\d+)?",
    re.IGNORECASE,
)
"""Such as ``n15``, also in one of several joined models, as a part of a split op, or in a frame."""


class BarLabels:
    def __init__(self, problem: Problem | None) -> None:
        self._windows = _windows(problem) if problem and problem.costs.timings else {}

    def of(self, slot: AnySlot) -> list[str]:
        """The best first. The others are for a bar that has no room for it."""
        if not isinstance(slot, TaskSlot) or not slot.type:
            return [slot.name]
        window = self._windows.get(slot.name) or self._windows.get(slot.name.rpartition(FRAME_MARK)[0])
        kind, numbered = f"{slot.type} {window}" if window else slot.type, _NUMBERED.fullmatch(slot.name)
        best = (numbered["model"] or "") + kind if numbered else slot.name
        return list(dict.fromkeys([best, kind, slot.type]))


def _windows(problem: Problem) -> dict[str, str]:
    """By task. Only a problem that was built from a network knows them, and all this is loaded by then."""
    from hesched.exectime import Key
    from hesched.profiling.signatures import window_shape

    keys = {problem.tasks[task]: key for (task, _, _), key in problem.costs.timings.items()}
    shapes = {name: window_shape(Key(*key)) for name, key in keys.items()}
    return {name: "\N{MULTIPLICATION SIGN}".join(map(str, shape)) for name, shape in shapes.items() if shape}
