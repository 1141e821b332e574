"""What is believed, and what is true."""

from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.exectime import Key
from hesched.scheduling.model import Links
from hesched.scheduling.schedulers.heft import HEFT
from tests.support.policies import POLICIES, problem_of, slots
from tests.support.problems import HEFT_PAPER, changed, random_problem_with_layouts, random_profiled_problem

EVERY_KIND = hs.Noise(costs=0.5, transfers=0.5, devices=0.2, links=0.2)


def decisions(plan):
    on_devices = {x: [(slot.name, slot.backend) for slot in plan.tasks if slot.device == x] for x in plan.devices}
    links = {copy.link for copy in plan.transfers if plan.link_order == "planned"}
    return on_devices, {link: [copy.name for copy in plan.transfers if copy.link == link] for link in links}


def test_a_static_plan_waits_where_a_policy_reacts():
    believed, true = (problem_of({"a": [cost, cost], "b": [3, 3], "c": [1, 1]}) for cost in (2, 10))
    assert slots(hs.simulate(believed, "heft", actual=true))["c"] == ("gpu", 10, 11)
    assert slots(hs.simulate(believed, "eager", actual=true))["c"] == ("gpu", 3, 4)
    assert slots(hs.simulate(believed, hs.schedule(believed, "eager"), actual=true))["c"] == ("cpu", 10, 11)


@pytest.mark.parametrize("make", [random_profiled_problem, random_problem_with_layouts])
def test_a_static_plan_keeps_its_decisions_be_it_given_or_named(make):
    link_orders = set()
    for seed in range(25):
        plan = hs.schedule(problem := make(seed), "heft")
        given, named = (hs.simulate(problem, each, noise=EVERY_KIND, seed=seed) for each in (plan, "heft"))
        assert (decisions(given), given.work, given.transfers) == (decisions(plan), named.work, named.transfers)
        hs.check(hs.perturb(problem, EVERY_KIND, seed), given)
        link_orders.add(plan.link_order)
    assert link_orders == {"planned", "released"}


@pytest.mark.parametrize("name", ["heft", "random", *POLICIES])
def test_every_scheduler_meets_the_same_draws(name):
    problem = hs.load_problem(HEFT_PAPER)
    true, plan = hs.perturb(problem, 0.3, 1), hs.simulate(problem, name, noise=0.3, seed=1)
    for slot in plan.tasks:
        cost = true.cost[problem.tasks.index(slot.name), problem.devices.index(slot.device)]
        assert slot.finish - slot.start == pytest.approx(cost)
    assert plan == hs.simulate(problem, name, actual=true) != hs.simulate(problem, name, noise=0.3, seed=2)
    assert hs.simulate(problem, name, noise=0) == hs.simulate(problem, name) == hs.schedule(problem, name)
    hs.check(true, plan)
    with pytest.raises(hs.PlanError, match="but costs"):
        hs.check(problem, plan)


def test_what_a_scheduler_has_proved_of_the_estimates_is_not_claimed_of_the_truth():
    class Proving(HEFT):
        def place(self, problem):
            return replace(super().place(problem), proven_bound=4.0)

    believed, true = (problem_of({name: [cost, cost] for name in "abc"}) for cost in (2, 1))
    plan = hs.simulate(believed, Proving, actual=true)
    assert (hs.schedule(believed, Proving).lower_bound, plan.lower_bound, plan.makespan) == (4, 1.5, 2)


def test_each_kind_of_noise_has_its_spread_and_its_own_draws():
    problem = hs.Problem.from_arrays(np.full((2000, 40), 2.0), [(n, n + 1, 3) for n in range(1999)], latency=5)
    true = {kind: hs.perturb(problem, hs.Noise(**{kind: 0.3})) for kind in ("costs", "transfers", "devices", "links")}
    links, between = true["links"].machine.links, ~np.eye(40, dtype=bool)
    factors = {
        "costs": true["costs"].cost / 2,
        "transfers": true["transfers"].graph.items.size / 3,
        "devices": true["devices"].cost[0] / 2,
        "links": links.time(np.arange(40)[:, None], np.arange(40), 3)[between] / 8,
    }
    for drawn in factors.values():
        assert (drawn.mean(), drawn.std()) == pytest.approx((1, 0.3), abs=3 * 0.3 / np.sqrt(drawn.size))
    assert (true["devices"].cost == true["devices"].cost[0]).all()
    assert (true["links"].cost == true["transfers"].cost).all()
    both = hs.perturb(problem, hs.Noise(costs=0.3, devices=0.3, transfers=0.3))
    np.testing.assert_allclose(both.cost, 2 * factors["costs"] * factors["devices"])
    np.testing.assert_array_equal(both.graph.items.size, true["transfers"].graph.items.size)


def test_noise_opens_no_device_and_no_link():
    true = hs.perturb(problem_of({"a": [1, None], "b": [None, 1]}, bandwidth=[[1, 0], [1, 1]]), EVERY_KIND)
    assert np.isinf([true.cost[0, 1], true.cost[1, 0], true.machine.links.time(0, 1, 1)]).all()


def test_noise_from_a_database_draws_each_ops_calm_samples(db):
    steady, erratic = (Key("op", name, "", "core", "numpy", "", "") for name in ("Relu", "Conv"))
    db.record({steady: [7, 7], erratic: [1, 2, 2, 2, 6]})
    db.record({erratic: [100]}, disturbed=True)
    problem = hs.Problem.from_arrays(np.full((60, 2), 10.0))
    with pytest.raises(hs.InputError, match="only a problem that build_problem has just made knows its samples"):
        hs.simulate(problem, "dmda", noise=db)
    problem = changed(problem, timings={(task, x, 0): (steady, erratic)[x] for task in range(60) for x in range(2)})
    plan = hs.simulate(problem, "eager", noise=db, seed=3)
    lengths = {(slot.device, slot.finish - slot.start) for slot in plan.tasks}
    assert lengths == {("d0", 10), ("d1", 5), ("d1", 10), ("d1", 30)}
    hs.check(hs.perturb(problem, db, 3), plan)
    with hs.ExecTime(":memory:") as empty, pytest.raises(hs.InputError, match="has no samples of 't0'"):
        hs.simulate(problem, "eager", noise=empty)


PAIR = problem_of({"a": [1, 2], "b": [2, 1]}, "ab1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"noise": -0.1}, "the noise on costs must be a finite number, and not negative, not -0.1"),
        ({"noise": "0.3"}, "the noise on costs must be a finite number"),
        ({"noise": np.nan}, "the noise on costs must be a finite number"),
        ({"noise": 0.3, "seed": -1}, "the seed must be a whole number"),
        ({"actual": "true.json"}, "actual must be of type Problem, not str"),
        ({"actual": problem_of({"b": [1, 2], "a": [2, 1]}, "ab1")}, "the problem's tasks, in the same order"),
        ({"actual": problem_of({"a": [1, 2], "b": [2, 1]})}, "the problem's edges"),
        ({"actual": problem_of({"a": [1, 2], "b": [2, 1]}, "ab1", "x y")}, "the problem's devices"),
        ({"actual": problem_of({"a": [1, None], "b": [2, 1]}, "ab1")}, "'a' is expected to run on 'gpu', but cannot"),
        ({"slowdowns": [("tpu", 1, 2)]}, "unknown device 'tpu'"),
        ({"slowdowns": ("gpu", 1, 2)}, r"give \[\(device, time, factor\), ...\]"),
        ({"slowdowns": [("gpu", 1, 0.5)]}, "'gpu' cannot slow down by 0.5"),
        ({"dropouts": {"gpu": -1}}, "a time is finite, and not negative"),
        ({"dropouts": [("gpu", 1)]}, "dropouts must be of type Mapping"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(hs.InputError, match=message):
        hs.simulate(PAIR, "dmda", **arguments)


@pytest.mark.parametrize("slowdowns", [(), [("cpu", 1, 2)]])
def test_a_link_that_turns_out_to_be_missing_is_named(slowdowns):
    problem = problem_of({"a": [1, None], "b": [None, 1]}, "ab1")
    true = replace(problem, machine=replace(problem.machine, links=Links.of(problem.devices, bandwidth=0)))
    with pytest.raises(hs.PlanError, match="'a -> b' must go from 'cpu' to 'gpu', but there is no link"):
        hs.simulate(problem, "eager", actual=true, slowdowns=slowdowns)
