"""search, exact and the bounds, against the papers' optima and against brute force."""

import itertools
import subprocess
import sys
import time
from dataclasses import replace

import numba
import pytest

import hesched as hs
from hesched.scheduling.analysis.scores import standing_of
from hesched.scheduling.model import Item, Items, Links
from hesched.scheduling.online.policy import Policy
from hesched.scheduling.scheduler import is_built_in, known_schedulers
from hesched.scheduling.schedulers import search
from hesched.scheduling.simulation.simulator import makespan_of
from hesched.support import compilation
from tests.scheduling.test_schedulers import brute_force_makespan
from tests.support.problems import HEFT_PAPER, changed, random_problem, random_profiled_problem, some_executor


@pytest.mark.parametrize(("name", "optimum"), [("heft-paper.json", 73), ("peft-paper.json", 113)])
def test_exact_proves_the_papers_optima_and_search_finds_them(name, optimum):
    problem = hs.load_problem(HEFT_PAPER.with_name(name))
    proven = hs.schedule(problem, "exact")
    assert (proven.makespan, proven.lower_bound, proven.status) == (optimum, optimum, "optimal")
    assert [hs.schedule(problem, "search", seed=seed).makespan for seed in range(3)] == [optimum] * 3


@pytest.mark.parametrize("seed", range(40))
def test_exact_equals_brute_force_and_no_bound_exceeds_it(seed):
    problem = random_problem(seed, most_tasks=4)
    plan, optimum = hs.schedule(problem, "exact"), brute_force_makespan(problem)
    assert (plan.makespan, plan.status) == (pytest.approx(optimum, rel=1e-7), "optimal")
    assert hs.lower_bound(problem) <= hs.lower_bound(problem, lp=True) <= optimum + 1e-12


@pytest.mark.parametrize("name", ["search", "exact"])
def test_the_way_home_is_counted(name):
    items = Items.of([Item(5, 0, [], is_output=True)])
    links = Links.of(["host", "card"], bandwidth=1)
    problem = changed(hs.Problem.from_arrays([[2, 1]]), items=items, links=links)
    assert hs.schedule(problem, name).makespan == 2


def test_search_starts_from_every_heuristic():
    # duplex and list give plans that others among the starts give too. The rest are not after a short plan.
    others = {"search", "genetic", "exact", "duplex", "list", "manual", "he-onert", "edf", "least-slack", "pipeline"}
    others.add("hld")  # search duplicates only when it is asked to.
    # An online policy gives up foresight on purpose. And one more start would change plans that have been published.
    built_in = {name for name, kind in known_schedulers().items() if is_built_in(kind) and not issubclass(kind, Policy)}
    assert {*search.QUICK_STARTS, *search.SLOWER_STARTS} == built_in - others


@pytest.mark.parametrize("name", ["search", "exact"])
@pytest.mark.parametrize("seconds", [1, 30, 300])
def test_a_budget_cuts_the_heuristics_short_and_keeps_those_that_finished(monkeypatch, name, seconds):
    """The clock here moves on by a second whenever it is read."""
    problem, finished = hs.generate("layered", tasks=60, devices=4), []
    hs.schedule(problem, f"{name}:seconds=0.001")  # The first call compiles, and runs every heuristic to do so.
    clock, seen = itertools.count(), []

    def recorded(problem, placement):
        if not any(placement is each for each in seen):
            seen.append(placement)
            finished.append(makespan_of(problem, placement))
        return standing_of(problem, placement)

    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    monkeypatch.setattr(search, "standing_of", recorded)
    plan = hs.schedule(problem, name, seconds=seconds)
    assert next(clock) <= seconds + 6
    assert 0 < len(finished) < len(search.QUICK_STARTS + search.SLOWER_STARTS)
    assert plan.makespan <= min(finished) <= hs.schedule(problem, "heft").makespan


@pytest.mark.slow
@pytest.mark.parametrize("make", [random_problem, random_profiled_problem])
def test_search_is_never_worse_than_a_heuristic_nor_better_than_exacts_bound(make):
    for seed in range(24):
        problem = make(seed).under(some_executor(seed))
        found = hs.schedule(problem, "search", steps=2000).makespan
        assert all(found <= hs.schedule(problem, name).makespan for name in search.QUICK_STARTS + search.SLOWER_STARTS)
        assert hs.schedule(problem, "exact").lower_bound <= found * (1 + 1e-9)


@pytest.mark.parametrize("exclusive", [False, True])
def test_search_improves_on_its_start_under_either_cost_model(exclusive):
    problem = hs.generate("layered", tasks=40, devices=3, seed=1)
    problem = changed(problem, links=replace(problem.machine.links, exclusive=exclusive))
    start, found = (hs.schedule(problem, "search", steps=steps).makespan for steps in (0, 40_000))
    assert found < 0.98 * start


def test_a_time_budget_gives_a_plan_and_excludes_a_budget_of_steps():
    assert hs.schedule(hs.load_problem(HEFT_PAPER), "search:seconds=0.05").makespan <= 80
    with pytest.raises(hs.InputError, match="not both"):
        hs.schedule(hs.load_problem(HEFT_PAPER), "search:seconds=1,steps=5")


def test_exact_out_of_time_still_has_a_plan_and_claims_nothing():
    problem = hs.generate("layered", tasks=150, devices=4)
    plan = hs.schedule(problem, "exact:seconds=0.01")
    assert plan.status == "feasible"
    assert hs.lower_bound(problem) <= plan.lower_bound < plan.makespan <= hs.schedule(problem, "heft").makespan


def test_exact_without_its_extra_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools.sat.python", None)
    with pytest.raises(hs.InputError, match="exact extra"):
        hs.schedule(hs.Problem.from_arrays([[1]]), "exact")


def test_the_lp_bound_knows_that_not_all_tasks_can_have_the_fast_device():
    problem = hs.Problem.from_arrays([[1, 3]] * 8)
    assert (hs.lower_bound(problem), hs.lower_bound(problem, lp=True)) == (4, pytest.approx(6))


def test_ctrl_c_is_an_exception_during_exact_and_after_it():
    script = """
import signal, threading, hesched as hs
from ortools.sat.python.cp_model import CpSolver

hs.schedule(hs.generate("layered", tasks=8), "exact")
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("after")

solve = CpSolver.solve
def interrupted(*arguments):
    threading.Timer(0.5, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
    return solve(*arguments)
CpSolver.solve = interrupted
try:
    hs.schedule(hs.generate("layered", tasks=80, devices=6), "exact:seconds=10000")
except KeyboardInterrupt:
    print("during")
"""
    restored = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # A background job ignores it.
    ended = subprocess.run([sys.executable, "-c", restored + script], capture_output=True, text=True, timeout=250)
    assert ended.stdout.split() == ["after", "during"], ended.stderr


@pytest.mark.parametrize(("ccr", "contention"), [(0, "none"), (2, "none"), (2, "link")])
def test_workers_give_the_same_plan_every_time_and_gain_from_their_own_seeds(ccr, contention):
    gains = []
    for seed in range(4):
        problem = hs.generate("layered", tasks=40, devices=3, ccr=ccr, contention=contention, seed=seed)
        alone, first, second = (hs.schedule(problem, "search", steps=1000, workers=count) for count in (1, 4, 4))
        assert first.tasks == second.tasks
        gains.append(alone.makespan - first.makespan)
    assert min(gains) >= 0 < max(gains)


@pytest.mark.parametrize("workers", [0, -1, 1.5, 10**6])
def test_workers_are_a_modest_whole_number(workers):
    with pytest.raises(hs.InputError, match="workers"):
        hs.schedule(hs.load_problem(HEFT_PAPER), "search", workers=workers)


@pytest.mark.parametrize("workers", [1, 2])
def test_search_stops_at_the_lower_bound(monkeypatch, workers):
    """Every heuristic fails to split these evenly. The clock here moves on by a second whenever it is read."""
    problem = hs.Problem.from_arrays([[cost] * 2 for cost in (91, 85, 77, 73, 67, 61, 59, 53, 47, 43, 37, 31, 30)])
    assert makespan_of(problem, search.best_heuristic(problem)) > hs.lower_bound(problem) == 377
    clock = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    assert hs.schedule(problem, "search", seconds=100_000, workers=workers).status == "optimal"
    assert next(clock) < 50_000


def test_only_a_search_that_compiles_says_so_and_only_once(monkeypatch, capsys):
    problem = hs.load_problem(HEFT_PAPER)
    hs.schedule(problem, "search", steps=100)
    compilation._announce.cache_clear()
    capsys.readouterr()
    hs.schedule(problem, "search", steps=100)
    assert capsys.readouterr() == ("", "")

    def compiling(*arguments):
        numba.njit(lambda: 0)()
        return standing_of(*arguments)

    monkeypatch.setattr(search, "standing_of", compiling)
    hs.schedule(problem, "search", seconds=1e-6)
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), err.startswith("Compiling search")) == ("", 1, True)
