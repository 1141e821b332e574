"""Permutes in problems and plans."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.analysis.critical_path import critical_path
from hesched.scheduling.model import Placement, Problem
from hesched.scheduling.plans import checked_plan
from hesched.scheduling.scheduler import known_schedulers
from tests.support.problems import chain_with_layouts, random_problem_with_layouts, some_executor


@pytest.mark.parametrize("scheduler", ["he", "heft", "fastest", "search", "peft", "minmin", "lookahead", "manual"])
@pytest.mark.parametrize(("permute", "backend", "makespan"), [(1, "numpy", 26), (4, "numba", 30), (7, "numba", 30)])
def test_a_faster_backend_is_chosen_only_if_it_pays_for_both_permutes(scheduler, permute, backend, makespan):
    plan = hs.schedule(Problem.from_document(chain_with_layouts([99, 4, 99], permute)), scheduler)
    assert (plan.tasks[1].backend, plan.makespan) == (backend, makespan)


def test_a_permute_takes_its_devices_time_and_is_explained():
    problem = Problem.from_document(chain_with_layouts([99, 4, 99], 1))
    plan = hs.schedule(problem, "he")
    assert [slot[:4] for slot in plan.permutes] == [
        ("t0_out → channels-first", "cpu", 10, 11),
        ("t1_out → channels-last", "cpu", 15, 16),
    ]
    assert [step.activity.kind for step in hs.explain(problem, plan).critical_path] == ["task", "permute"] * 2 + [
        "task"
    ]
    last = hs.explain(problem, plan, "t2")
    assert (last.layout, last.permutes, last.wait.item) == ("channels-last", (last.wait.on,), "t1_out")
    assert critical_path(plan, problem) == ("t0", "t1", "t2")
    assert hs.metrics(problem, plan).utilisation == {"cpu": 1}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda first, second: [first], "lacks the Permute 't1_out → channels-last'"),
        (lambda first, second: [first, second, first], "has no need of"),
        (lambda first, second: [first._replace(finish=10.5), second], "costs 1"),
        (lambda first, second: [first._replace(start=9, finish=10), second], "overlap"),
        (lambda first, second: [first, second._replace(start=26, finish=27)], "before its input 't1_out' arrives"),
        (lambda first, second: [first._replace(device="gpu"), second], "cannot be on 'gpu'"),
    ],
)
def test_the_checker_covers_permutes(spoil, message):
    problem = Problem.from_document(chain_with_layouts([99, 4, 99], 1))
    plan = hs.schedule(problem, "he")
    with pytest.raises(hs.PlanError, match=message):
        hs.check(problem, replace(plan, permutes=tuple(spoil(*plan.permutes))))


def test_the_checker_does_not_trust_the_simulator_to_find_them(monkeypatch):
    monkeypatch.setattr("hesched.scheduling.simulation.permutes._needed", lambda problem, placement: [])
    with pytest.raises(hs.InputError, match="task 't1' needs 't0_out' channels-first"):
        hs.schedule(Problem.from_document(chain_with_layouts([99, 4, 99], 1)), "he")


def test_the_backends_on_one_device_are_close_to_the_best_of_all():
    ratios = []
    for random in map(np.random.default_rng, range(30)):
        problem = Problem.from_document(
            chain_with_layouts((10 * random.lognormal(0.5, 0.7, 6)).tolist(), random.uniform(0, 4))
        )
        device, choices = np.zeros(6, np.int64), map(np.array, itertools.product(range(2), repeat=6))
        best = min(checked_plan(problem, Placement(device, own, problem.order), "all").makespan for own in choices)
        ratios.append(hs.schedule(problem, "fastest").makespan / best)
    assert np.quantile(ratios, 0.9) == pytest.approx(1)
    assert max(ratios) < 1.05


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(known_schedulers().keys() - {"exact"}))
def test_every_schedulers_plan_keeps_its_times_through_files(name):
    permutes = 0
    for seed in range(12):
        problem = random_problem_with_layouts(seed).under(some_executor(seed))
        plan = hs.schedule(problem, {"search": "search:steps=300", "genetic": "genetic:population=4"}.get(name, name))
        problem.save("problem.json"), plan.save("plan.json")
        stored, loaded = hs.load_problem("problem.json"), hs.load_plan("plan.json")
        hs.check(stored, loaded)
        assert loaded == plan
        assert hs.simulate(stored, loaded).work == plan.work
        assert plan.lower_bound <= plan.makespan == hs.explain(stored, loaded).makespan
        permutes += len(plan.permutes)
    assert permutes > 0


def test_the_board_promises_the_times_of_a_chain():
    promised = []

    @hs.scheduler("alternating")
    def alternating(problem, board):
        for task, backend in enumerate(["numba", "numpy", "numba"]):
            promised.append(
                (board.earliest_start(task, f"cpu/{backend}"), board.earliest_finish(task, f"cpu/{backend}"))
            )
            board.place(task, f"cpu/{backend}")

    plan = hs.schedule(Problem.from_document(chain_with_layouts([99, 4, 99], 3)), "alternating")
    assert promised == [slot[2:4] for slot in plan.tasks] == [(0, 10), (13, 17), (20, 30)]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("tasks", 1, "layouts"), {"numba": "either"}, "task 't1': .* needs an input as its leader"),
        (("tasks", 1, "layouts"), {"cupy": "either"}, "unknown backend 'cupy'"),
        (("tasks", 1, "layouts"), {"numba": ["nhwc", "nhwc"]}, "layouts"),
        (("items", 0, "permute"), {"channels-last": [1, 2]}, "for each device"),
        (("items", 0, "permute"), {"channels-last": [-1]}, "permute"),
        (("items", 0, "output"), True, "an output must be channels-first"),
    ],
)
def test_a_file_with_bad_layouts_is_refused(path, value, message):
    document = chain_with_layouts([1, 1, 1], 1)
    document[path[0]][path[1]][path[2]] = value
    with pytest.raises(hs.InputError, match=message):
        Problem.from_document(document)
