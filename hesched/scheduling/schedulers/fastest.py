"""The baseline that every other plan has to beat."""

from functools import partial

import numpy as np

from hesched.scheduling.listing.fitting import fits, shortest_fit
from hesched.scheduling.model import Index, Placement, Problem
from hesched.scheduling.model.backends import on_one_device
from hesched.scheduling.scheduler import Scheduler, register


@register("fastest")
class FastestDevice(Scheduler):
    """Everything on the best single device, with the mix of its backends that is fastest.

    Only if no device can run and hold every task do some go elsewhere: those that the chosen one cannot run to their
    own fastest, and those that it has no room for to where they finish first.
    ``fastest:device=gpu0`` chooses the device, with the same help.
    """

    def __init__(self, device: str | None = None) -> None:
        self.device = device

    def place(self, problem: Problem) -> Placement:
        def on(home: int) -> Placement:
            return Placement.on(problem, on_one_device(problem, home), problem.order)

        if self.device is not None:
            problem.machine.require_present(self.device)
            return on(Index("device", problem.devices)(self.device))
        able = np.flatnonzero(np.isfinite(problem.cost).all(axis=0)).tolist()
        homes = [home for home in able if not problem.is_constrained or fits(problem, on(home))]
        return shortest_fit(problem, [partial(on, home) for home in homes or range(len(problem.devices))])
