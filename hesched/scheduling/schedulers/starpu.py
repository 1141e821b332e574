"""The online policies of StarPU: Augonnet, Thibault, Namyst and Wacrenier, "StarPU: a unified platform for task
scheduling on heterogeneous multicore architectures", CCPE 23(2), 2011.

Checked against the runtime's source at commit 3f3cc82. docs/policies.md says where these differ from it.
"""

import numpy as np

from hesched.scheduling.listing.ranks import Priority, ranks_by, require_priority
from hesched.scheduling.model import Floats, Indices, Problem
from hesched.scheduling.online.policy import Policy
from hesched.scheduling.scheduler import register
from hesched.scheduling.simulation.knowledge import (
    IN_ORDER,
    LEAST_MISSING,
    OR_FROM_BUSIEST,
    OR_FROM_NEAREST,
    TO_ALL,
    TO_RELEASER,
    TO_SOONEST,
    WHEN_READY,
    Rules,
)
from hesched.scheduling.ties import rounded
from hesched.support.errors import require


def _highest_first(values: Floats) -> Indices:
    return np.unique(-rounded(values), return_inverse=True)[1].reshape(values.shape)


class _ByPriority(Policy):
    def __init__(self, priority: Priority = "upward") -> None:
        require_priority(priority)
        self.priority = priority

    def levels(self, problem: Problem, cost: Floats) -> Indices:
        return _highest_first(ranks_by(problem, self.priority))


@register("eager")
class Eager(Policy):
    """Online: an idle device takes the task that has been ready longest."""

    rules = Rules(TO_ALL)


@register("prio")
class Prio(_ByPriority):
    """Online: an idle device takes the ready task of highest priority."""

    rules = Rules(TO_ALL)


@register("ws")
class WorkStealing(Policy):
    """Online: a task stays on the device that released it, and idle devices steal from the busiest."""

    rules = Rules(TO_RELEASER, OR_FROM_BUSIEST)


@register("lws")
class LocalityWorkStealing(_ByPriority):
    """Online: as ws, but by priority, and idle devices steal from their nearest neighbour."""

    rules = Rules(TO_RELEASER, OR_FROM_NEAREST)


@register("dm")
class DequeModel(Policy):
    """Online: each task, as it becomes ready, to the device whose queue would finish it first."""

    rules = Rules(TO_SOONEST, fetch=WHEN_READY)


@register("dmda")
class DataAware(Policy):
    """Online: as dm, but it counts the time to bring the inputs."""

    _take = IN_ORDER

    def __init__(self, alpha: float = 1.0, beta: float = 1.0) -> None:
        require(0 <= alpha < np.inf and 0 <= beta < np.inf, "alpha and beta must be finite, and not negative")
        self.alpha, self.beta = alpha, beta
        self.rules = Rules(TO_SOONEST, self._take, WHEN_READY, sees_data=True, alpha=float(alpha), beta=float(beta))


@register("dmdar")
class DataAwareReady(DataAware):
    """Online: as dmda, but a device first takes the task with the least data still missing."""

    _take = LEAST_MISSING


@register("dmdas")
class DataAwareSorted(_ByPriority, DataAwareReady):
    """Online: as dmda, but a device takes its tasks by priority, and equal ones as dmdar does."""

    def __init__(self, alpha: float = 1.0, beta: float = 1.0, priority: Priority = "upward") -> None:
        DataAwareReady.__init__(self, alpha, beta)
        _ByPriority.__init__(self, priority)


@register("heteroprio")
class HeteroPrio(Policy):
    """Online: an idle device takes a task of the type that it speeds up most.

    Agullo et al., "Task-based FMM for heterogeneous architectures", CCPE 28(9), 2016.
    """

    rules = Rules(TO_ALL)

    def levels(self, problem: Problem, cost: Floats) -> Indices:
        """By the device's share of all devices' speed at the type. With two kinds, that is the order of their ratio.

        A task without a type is a type of its own.
        """
        types = dict[object, int]()
        bucket = np.array([types.setdefault(problem.graph.op_type(x) or x, len(types)) for x in range(len(cost))], int)
        total, count = np.zeros((2, len(types), cost.shape[1]))
        np.add.at(total, bucket, np.where(np.isfinite(cost), cost, 0.0))
        np.add.at(count, bucket, np.isfinite(cost))
        mean = np.divide(total, count, np.full(total.shape, np.inf), where=count > 0)
        least = mean.min(axis=1, keepdims=True)
        speed = np.divide(least, mean, np.ones(mean.shape), where=mean > least)
        share = speed / speed.sum(axis=1, keepdims=True)
        return np.array([_highest_first(own)[bucket] for own in share.T])
