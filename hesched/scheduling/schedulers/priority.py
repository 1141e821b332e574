"""Placement by a fixed order of devices, as ONNX Runtime does with its execution providers."""

import numpy as np

from hesched.scheduling.listing.choices import NO_TIME, Choice, place_by_rank
from hesched.scheduling.listing.ranks import listed
from hesched.scheduling.model import Index, Placement, Problem
from hesched.scheduling.scheduler import Scheduler, register


@register("priority")
class DevicePriority(Scheduler):
    """Each task on the first device that takes it: priority:prefer=gpu0+cpu1.

    The devices in ``prefer`` come first, and then the rest in the problem's order.
    """

    def __init__(self, prefer: str | None = None) -> None:
        self.prefer = prefer

    def place(self, problem: Problem) -> Placement:
        names = self.prefer.split("+") if self.prefer else []
        problem.machine.require_present(*names)
        preferred = map(Index("device", problem.devices), names)
        devices = list(dict.fromkeys([*preferred, *range(len(problem.devices))]))
        position = np.zeros(problem.cost.shape) + np.argsort(devices)
        return place_by_rank(problem, listed(problem), Choice(NO_TIME, position), insertion=False)
