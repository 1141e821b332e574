"""Objectives other than the makespan, against arithmetic by hand and against brute force."""

import itertools
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.scheduler import is_built_in, known_schedulers
from tests.support.models import inception_block, saved
from tests.support.objectives import all_figures, best_by_brute_force, figures_by_hand, small_document

FIGURE = {"makespan": "makespan", "throughput": "period", "tardiness": "tardiness", "energy": "energy"}
PAIR = {
    "devices": ["little", "big"],
    "power": [{"busy": 1, "idle": 0.25}, {"busy": 8, "idle": 0.5}],
    "bandwidth": 2,
    "tasks": [{"name": "a", "cost": [4, 1], "release": 2, "deadline": 5}, {"name": "b", "cost": [9, 3], "deadline": 9}],
    "edges": [{"source": "a", "target": "b", "size": 10}],
}


def pair(**changes):
    return hs.Problem.from_document(PAIR | changes)


def test_every_figure_of_a_plan_by_hand():
    problem = pair()
    plan = hs.schedule(problem, "manual:a=little,b=big")
    expected = 2 + 4 + 5 + 3, 5, 1 + 5, 4 * 1 + 10 * 0.25 + 3 * 8 + 11 * 0.5
    assert (plan.makespan, plan.period, plan.tardiness, plan.energy) == expected
    metrics = hs.metrics(problem, plan)
    assert (metrics.makespan, metrics.period, metrics.tardiness, metrics.energy) == expected
    assert plan.throughput == metrics.throughput == 1 / 5


def test_one_thread_does_the_copies_too():
    assert hs.schedule(pair(), "manual:a=little,b=big", executor="linear").period == 4 + 5 + 3


@pytest.mark.parametrize("name", [x for x, kind in known_schedulers().items() if is_built_in(kind) and x != "hld"])
def test_every_scheduler_respects_releases_and_is_scored(name):
    """The figures by hand have one run of each task. test_duplication.py has those for hld."""
    for seed in range(3):
        document = small_document(seed, tasks=7, devices=3)
        problem = hs.Problem.from_document(document)
        plan = hs.schedule(problem, name + ":steps=50" * (name == "search"), objective="tardiness")
        starts = {slot.name: slot.start for slot in plan.tasks}
        assert all(starts[task["name"]] >= task.get("release", 0) for task in document["tasks"])
        order = [(problem.tasks.index(each.name), problem.devices.index(each.device)) for each in plan.in_start_order()]
        for figure, value in figures_by_hand(document, order, plan.fetch).items():
            assert getattr(plan, figure) == pytest.approx(value)
        assert plan.lower_bound <= plan.value == plan.tardiness


@pytest.mark.parametrize("executor", ["linear", "dataflow", "parallel", "parallel-rank"])
def test_the_checker_refuses_a_task_before_its_release(executor):
    plan = hs.schedule(pair(), "heft", executor=executor)
    assert plan.tasks[0].start == 2
    early = tuple(slot._replace(start=slot.start - 1, finish=slot.finish - 1) for slot in plan.tasks)
    with pytest.raises(hs.PlanError, match="'a' starts at 1, before its release at 2"):
        hs.check(pair(), replace(plan, tasks=early, makespan=plan.makespan - 1))


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["makespan", "tardiness", "energy"])
@pytest.mark.parametrize("is_whole", [True, False], ids=["whole", "fractions"])
def test_exact_and_search_equal_brute_force(objective, is_whole):
    for seed in range(12):
        document = small_document(seed, is_whole=is_whole, is_constrained=seed % 2)
        problem, best = hs.Problem.from_document(document), best_by_brute_force(document, FIGURE[objective])
        exact = hs.schedule(problem, "exact", objective=objective)
        assert (exact.value, exact.status) == (pytest.approx(best), "optimal")
        assert hs.schedule(problem, "search:steps=20000", objective=objective).value == pytest.approx(best)
        assert all(hs.lower_bound(problem, objective=objective, lp=lp) <= best + 1e-9 for lp in (False, True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheduler", "is_whole"), [*itertools.product(["exact", "search:steps=20000"], [True, False])]
)
def test_the_least_energy_within_a_deadline(scheduler, is_whole):
    for seed, slack in itertools.product(range(6), [1, 1.25]):
        document = small_document(seed, is_whole=is_whole)
        deadline = best_by_brute_force(document, "makespan") * slack
        plan = hs.schedule(hs.Problem.from_document(document), scheduler, objective="energy", deadline=deadline)
        assert plan.energy == pytest.approx(best_by_brute_force(document, "energy", deadline))
        assert not plan.misses_deadline


@pytest.mark.parametrize("scheduler", ["exact", "search"])
def test_a_deadline_that_cannot_be_met_is_an_error_that_gives_the_shortest(scheduler):
    with pytest.raises(hs.PlanError, match=r"no plan that meets the deadline of 5\.5; its shortest takes 6"):
        hs.schedule(pair(), scheduler, objective="energy", deadline=5.5)


def test_a_heuristic_that_misses_the_deadline_says_so():
    with pytest.warns(hs.HeschedWarning, match="takes 6, and misses the deadline of 5"):
        assert hs.schedule(pair(), "heft", objective="energy", deadline=5).status == "feasible"


def test_under_tardiness_a_deadline_is_one_more_to_be_late_for():
    plan = hs.schedule(pair(), "exact", objective="tardiness", deadline=4.5)
    assert (plan.tardiness, plan.status) == (1.5, "optimal")


@pytest.mark.parametrize(
    ("changes", "aim", "message"),
    [
        ({}, {"objective": "enrgy"}, "did you mean 'energy'"),
        ({"power": None}, {"objective": "energy"}, "needs a device with a power"),
        ({"tasks": [{"name": "a", "cost": [1, 1]}], "edges": []}, {"objective": "tardiness"}, "needs a task with a"),
        ({}, {"deadline": 3}, "a deadline goes with energy or tardiness, not with makespan"),
        ({}, {"objective": "energy", "deadline": math.nan}, "a deadline must be a finite number"),
        ({"power": [{"busy": 1}]}, {}, "power must have an entry or null for each device"),
        ({"power": [{"busy": -1}, None]}, {}, "busy"),
        ({"tasks": [{"name": "a", "cost": [1, 1], "release": -1}], "edges": []}, {}, "release"),
    ],
)
def test_what_cannot_be_judged_is_refused(changes, aim, message):
    with pytest.raises(hs.InputError, match=message):
        hs.schedule(pair(**changes), **aim)


def test_a_users_scheduler_still_receives_options_of_these_names(hesched):
    received = []

    @hs.scheduler("aiming")
    def aiming(problem, board, objective="none", deadline=0.0):
        received.append((objective, deadline))
        for task in problem.order:
            board.place(task, 0)

    aims = [("fairness", 2.0), ("energy", 99.0), ("throughput", 7.0)]
    plans = [hs.schedule(pair(), "aiming", objective=name, deadline=time) for name, time in aims]
    assert [(plan.objective, plan.deadline) for plan in plans] == [("makespan", None), aims[1], ("throughput", None)]
    assert hs.schedule(pair(power=None), "aiming", objective="energy").objective == "makespan"
    hs.schedule(pair(), "aiming:objective=own")
    pair().save("pair.json")
    assert hesched("schedule pair.json -s aiming --objective energy --deadline 99").status == 0
    assert received == [*aims, ("energy", 0.0), ("own", 0.0), aims[1]]


def test_problems_and_plans_keep_it_all_in_their_files():
    pair().save("pair.json")
    problem = hs.load_problem("pair.json")
    plan = hs.schedule(problem, "search", objective="energy", deadline=20)
    assert plan == hs.schedule(pair(), "search", objective="energy", deadline=20)
    plan.save("plan.json")
    assert hs.load_plan("plan.json") == plan
    again = hs.simulate(problem, plan)
    assert (again.objective, again.deadline, again.value) == ("energy", 20, plan.energy)


@pytest.mark.parametrize("scheduler", ["edf", "least-slack"])
def test_on_one_device_no_deadline_is_missed_that_any_order_keeps(scheduler):
    """Jackson's rule, with Lawler's for precedence. Least slack has no such proof, so its tasks are of one length."""
    for seed in range(30):
        random = np.random.default_rng(seed)
        costs = random.integers(1, 6, 8) if scheduler == "edf" else np.full(8, 3)
        finishes, names = np.cumsum(costs).tolist(), [f"t{n}" for n in random.permutation(8)]
        tasks = [
            {"name": n, "cost": [int(c)], "deadline": f + seed % 3}
            for n, c, f in zip(names, costs, finishes, strict=True)
        ]
        edges = [{"source": a, "target": b} for a, b in itertools.combinations(names, 2) if random.random() < 0.15]
        tasks = [task if random.random() < 0.7 else task | {"deadline": 99} for task in sorted(tasks, key=str)]
        problem = hs.Problem.from_document({"devices": ["d"], "tasks": tasks, "edges": edges})
        assert hs.schedule(problem, scheduler).tardiness == 0


def test_least_slack_takes_the_long_task_first_where_edf_takes_the_early_one():
    tasks = [{"name": "early", "cost": [1], "deadline": 5}, {"name": "long", "cost": [5], "deadline": 6}]
    problem = hs.Problem.from_document({"devices": ["d"], "tasks": tasks})
    assert [hs.schedule(problem, name).tasks[0].name for name in ("edf", "least-slack")] == ["early", "long"]


def test_explain_names_a_release(hesched):
    pair().save("pair.json")
    hesched("schedule pair.json -s heft")
    assert "2 in waiting for a release" in hesched("explain hesched-out/plan.json").out
    assert "It waited 2 for its release." in hesched("explain hesched-out/plan.json a").out


def test_compare_ranks_by_the_objective(hesched):
    pair().save("pair.json")
    out = hesched("compare pair.json -s heft,exact --objective energy").out
    assert "Energy is modelled" in out
    assert "Nothing beats the best single device (little, in the row of exact) in energy." in out
    rows = hesched("compare pair.json -s heft,exact --objective energy --deadline 8 --json").json
    assert {(row["objective"], row["energy"]) for row in rows} == {("energy", 4 * 8 + 2 * 0.5 + 6 * 0.25)}


def test_a_platforms_powers_reach_a_networks_plan_and_spare_saved_plans(hesched):
    saved(inception_block(), "net.onnx")
    Path("plain.toml").write_text('devices = [{name = "cpu"}]')
    Path("powered.toml").write_text('devices = [{name = "cpu", power = {busy = 2, idle = 2}}]')
    assert "needs a device with a power" in hesched("run net.onnx --platform plain.toml --objective energy").err
    Path("bare.toml").write_text('devices = [{name = "cpu", power = 2}]')
    assert "power: Input should be a table of keys and values (found 2)" in hesched("devices --platform bare.toml").err
    assert hesched("schedule net.onnx --platform plain.toml --out first").status == 0
    ran = hesched("run net.onnx --platform powered.toml --plan first/plan.json --objective energy --json").json
    assert (ran["valid"], ran["energy"]) == (True, pytest.approx(2 * ran["makespan"]))


@pytest.mark.parametrize("is_whole", [True, False])
def test_the_front_is_that_of_brute_force(is_whole):
    for seed in range(4):
        document = small_document(seed, tasks=4, devices=3, is_whole=is_whole)
        expected = []
        for point in sorted((round(each["makespan"], 9), each["energy"]) for each in all_figures(document)):
            expected += [point] if not expected or point[1] < expected[-1][1] - 1e-9 else []
        front = hs.pareto(hs.Problem.from_document(document), "exact", points=50)
        np.testing.assert_allclose([(plan.makespan, plan.energy) for plan in front], expected)


def test_a_short_front_has_both_ends_and_is_drawn():
    front = hs.pareto(pair(), points=2, path="front.png")
    assert [(plan.makespan, plan.energy) for plan in front] == [(6, 34.5), (15, 13 + 2 * 0.25 + 15 * 0.5)]
    assert Path("front.png").stat().st_size
    assert front.plot().axes[0].get_ylabel() == "modelled energy"


def test_compare_leaves_out_a_search_that_cannot_meet_the_deadline():
    with pytest.warns(hs.HeschedWarning, match="its shortest takes 6. It is left out"):
        comparison = hs.compare(pair(), "heft,search", objective="energy", deadline=5)
    assert (comparison.winner, repr(comparison.rows[0].plan)[:41]) == (
        None,
        "<Plan by heft: energy 34.5, makespan 6, 2",
    )


def test_a_command_seeks_the_objective_unless_a_scheduler_is_named(hesched):
    pair().save("pair.json")
    assert hesched("schedule pair.json --objective energy --json").json["energy"] == 21
    assert hesched("schedule pair.json --objective makespan --json").json["scheduler"] == "he"
