import itertools

import pytest

import hesched as hs
from hesched.scheduling.schedulers import genetic
from tests.support.objectives import best_by_brute_force, small_document
from tests.support.problems import random_problem_with_layouts, some_executor


@pytest.mark.parametrize("objective", ["makespan", "throughput", "tardiness", "energy"])
def test_it_finds_the_optimum_of_a_tiny_problem(objective):
    for seed in range(4):
        document = small_document(seed, tasks=4, is_constrained=seed % 2)
        plan = hs.schedule(hs.Problem.from_document(document), "genetic:generations=8", objective=objective)
        assert plan.value == best_by_brute_force(document, "period" if objective == "throughput" else objective)


def test_it_improves_on_heft_and_follows_its_seed():
    problem = hs.generate("layered", tasks=30, devices=3, ccr=5)
    plans = [hs.schedule(problem, "genetic", seed=seed, generations=60) for seed in (1, 1, 2)]
    assert plans[0].tasks == plans[1].tasks != plans[2].tasks
    assert max(plan.makespan for plan in plans) < hs.schedule(problem, "heft").makespan


def test_it_is_never_worse_than_heft():
    for seed in range(12):
        problem = random_problem_with_layouts(seed).under(some_executor(seed))
        own, heft = (hs.schedule(problem, name).makespan for name in ("genetic:generations=1,population=4", "heft"))
        assert own <= heft * (1 + 1e-12)


def test_it_saves_energy_within_a_deadline():
    document = small_document(0, tasks=4)
    deadline = best_by_brute_force(document, "makespan") + 2
    plan = hs.schedule(hs.Problem.from_document(document), "genetic", objective="energy", deadline=deadline)
    assert (plan.energy, plan.misses_deadline) == (best_by_brute_force(document, "energy", deadline), False)


def test_seconds_end_it(monkeypatch):
    """The clock here moves on by a second whenever it is read."""
    problem = hs.generate("layered", tasks=20)
    monkeypatch.setattr(genetic, "perf_counter", itertools.count().__next__)
    assert hs.schedule(problem, "genetic:seconds=7").tasks == hs.schedule(problem, "genetic:generations=7").tasks


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("generations=1,seconds=1", "not both"),
        ("seconds=inf", "must be finite"),
        ("population=1", "at least 2"),
        ("population=1000000000", "past a limit"),
        ("generations=-1", "option generations"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(hs.InputError, match=message):
        hs.schedule(hs.Problem.from_arrays([[1]]), f"genetic:{options}")
