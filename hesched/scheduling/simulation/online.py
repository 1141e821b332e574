"""Simulating a run in which the dispatcher decides."""

from collections.abc import Iterator

import numpy as np

from hesched.scheduling.model import Floats, Indices, Placement, Problem
from hesched.scheduling.model.plan import FETCHES
from hesched.scheduling.simulation.event_orders import Truth
from hesched.scheduling.simulation.events import (
    OnlineRun,
    Simulation,
    online_makespan,
    online_progress,
    outcome,
    run_online,
)
from hesched.scheduling.simulation.knowledge import TO_CALLER, Knowledge, Rules, most_copies
from hesched.scheduling.simulation.timing import cost_model
from hesched.support.references import held

_NO_TASKS = np.zeros((0, 2), np.int64)


class OnlineSimulation:
    """Going through it runs it, with a pause wherever a policy in Python has its turn."""

    def __init__(
        self,
        actual: Problem,
        knowledge: Knowledge,
        cost: Floats,
        callback: float = 0.0,
        planned: Indices = _NO_TASKS,
        records: bool = False,
    ) -> None:
        """``cost`` is the true one, by task and device. Each row of ``planned`` is a task and its device's queue."""
        # In the papers' model no copy waits to be asked for.
        model = cost_model(actual)._replace(is_classic=False)
        progress = online_progress(model, most_copies(actual, knowledge.rules, actual.machine.dropouts), records)
        truth = Truth(np.ascontiguousarray(cost, np.float64), actual.costs.layouts.time, float(callback))
        self._run = held(OnlineRun(model, progress, knowledge, truth, np.ones(len(cost), np.bool_), planned))
        self._pauses = _pauses(self._run)

    def __iter__(self) -> Iterator[None]:
        return self._pauses

    def result(self) -> Simulation:
        for _ in self:
            pass
        return outcome(self._run.progress, online_makespan(self._run))


def _pauses(run: OnlineRun) -> Iterator[None]:
    is_paused = run_online(run, False)
    while is_paused:
        yield
        is_paused = run_online(run, True)


def followed(problem: Problem, placement: Placement, durations: Floats, records: bool) -> Simulation:
    """A policy's decisions once more, whatever the times are now. Its copies still wait as long as it let them."""
    assert placement.fetch
    devices, order = len(problem.devices), placement.order
    cost, backend = np.repeat(durations[:, None], devices, 1), np.repeat(placement.backend[:, None], devices, 1)
    knowledge = Knowledge.of(problem, Rules(TO_CALLER, fetch=FETCHES.index(placement.fetch)), cost, backend, None)
    planned = np.column_stack([order, placement.device[order]])
    return OnlineSimulation(problem, knowledge, cost, placement.callback, planned, records).result()
