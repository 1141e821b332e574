"""Plans that need no profile."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np

import hesched as hs
from hesched.graph.feeds import random_feeds
from hesched.graph.interpreter import interpret
from hesched.graph.rewrites import DEFAULT_REWRITES, with_argument
from hesched.profiling.problems import unmeasured_problem
from hesched.scheduling import scheduler as registry
from hesched.scheduling.model import Placement, ready_order
from hesched.scheduling.plans import checked_plan
from tests.support.models import assert_close


def random_plan(graph, platform, seed, executor="parallel", sizes=None):
    """Any device and backend that takes each op, in any order that the dependencies allow.

    ``sizes`` are those of the parts that ops are cut into first.
    """
    rewrites = (*DEFAULT_REWRITES, with_argument("split", sizes)) if sizes else DEFAULT_REWRITES
    problem, random = unmeasured_problem(graph, platform, rewrites).under(executor), np.random.default_rng(seed)
    choices = [random.choice(np.argwhere(np.isfinite(costs))) for costs in problem.costs.table]
    device, backend = np.array(choices, np.int64).reshape(-1, 2).T.copy()
    rank = random.random(len(problem.tasks))
    placement = Placement(device, backend, ready_order(problem.graph.flow, rank, False), rank)
    return checked_plan(problem, placement, "random")


def policy_plan(graph, platform, policy, seed=0, sizes=None):
    """Costs are drawn at random, and every other device shuns the first backend, so that layouts differ."""
    rewrites = (*DEFAULT_REWRITES, with_argument("split", sizes)) if sizes else DEFAULT_REWRITES
    problem, random = unmeasured_problem(graph, platform, rewrites), np.random.default_rng(seed)
    table = problem.costs.table * random.uniform(1e-5, 2e-5, problem.costs.table.shape)
    table[:, 1::2, 0] *= 1e3
    return hs.schedule(replace(problem, costs=replace(problem.costs, table=table)), policy)


def restless(seed):
    """A policy that places tasks at random, and moves them again after their inputs have set out."""
    random = np.random.default_rng(seed)

    def place_anywhere(problem, state):
        for task in state.ready * 2:
            state.place(task, int(random.choice(state.devices(task))))

    with patch.dict(registry._USERS):
        return hs.policy("restless")(place_anywhere)


def assert_streams(model, graph, in_flight=None, tolerance=2e-5):
    """Every frame has other inputs than those in flight with it, and than the last one in its seat."""
    feeds = [random_feeds(graph, seed) for seed in range(11)]
    expected = [interpret(graph, each) for each in feeds]
    for outputs, wanted in zip(list(model.stream(feeds * 3, in_flight=in_flight)), expected * 3, strict=True):
        assert_close(outputs, wanted, tolerance)
