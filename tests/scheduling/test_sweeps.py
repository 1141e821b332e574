"""The engine of search for the papers' model, against the simulator and against ``exact``."""

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.analysis.scores import standing_of
from hesched.scheduling.model import Placement
from hesched.scheduling.scheduler import built_in
from hesched.scheduling.simulation.simulator import makespan_of
from hesched.scheduling.sweeps import Rounds, can_sweep
from hesched.scheduling.sweeps.branching import Branches, is_exhausted
from hesched.scheduling.sweeps.cut import CutPlan, Mirrored
from hesched.scheduling.sweeps.moves import Menu, sweep
from hesched.support.references import held


def awkward_problem(seed, tasks, devices):
    """With ties, tasks of no time, releases and forbidden devices. Devices may be alike, links uneven or missing."""
    random, names = np.random.default_rng(seed), [f"d{device}" for device in range(devices)]
    cost = random.integers(0, 6, (tasks, devices)).astype(object)
    if seed % 2:
        cost[:, 1:] = cost[:, :1]
    else:
        cost[:, 1:][random.random((tasks, devices - 1)) < 0.2] = None
    releases = random.integers(0, 9, tasks) * (random.random(tasks) < 0.2)
    listed = random.permutation(tasks).tolist()
    pairs = [(a, b) for at, a in enumerate(listed) for b in listed[at + 1 :] if random.random() < 2 / tasks]
    return hs.Problem.from_document(
        {
            "devices": names,
            "tasks": [{"name": f"t{t}", "cost": cost[t].tolist(), "release": int(releases[t])} for t in range(tasks)],
            "edges": [{"source": f"t{a}", "target": f"t{b}", "size": int(random.integers(5))} for a, b in pairs],
            "bandwidth": random.choice([0, 0.5, 1, 2], (devices, devices)).tolist() if seed % 3 == 0 else 1,
            "latency": seed % 4 / 2,
        }
    )


def on_one_device(problem):
    return CutPlan.of(Mirrored.of(problem), np.zeros(len(problem.tasks), np.int64), problem.order)


def every_move(tasks):
    return held(Menu(np.arange(10), np.array([0, *[8] * 9]), *np.zeros((3, tasks), np.int64)))


def placement_at(problem, cut):
    return Placement.on(problem, cut.device, cut.order[:: -1 if cut.now["side"][0] else 1].copy())


@pytest.mark.parametrize("seed", range(12))
def test_a_cut_knows_the_simulators_makespan_wherever_it_stands(seed):
    problem, seen = awkward_problem(seed, 20, 4), set()
    cut = on_one_device(problem)
    for call in range(60):
        sweep(held(cut), every_move(20), 7, 2.0, 0.0, 0.1, call)
        seen.add(makespan := makespan_of(problem, placement_at(problem, cut)))
        assert cut.now["total"][0] == pytest.approx(makespan, rel=1e-12)
    assert len(seen) > 3
    assert (
        cut.now["best"][0] == makespan_of(problem, Placement.on(problem, cut.best_device, cut.best_order)) <= min(seen)
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_soft_sweep_knows_the_weight_of_all_paths(seed):
    problem, sharpness = awkward_problem(seed, 12, 3), 0.3
    cut = on_one_device(problem)
    cut.soften(sharpness)
    for call in range(20):
        sweep(held(cut), every_move(12), 5, 1.0, sharpness, 0.1, call)
        placement, ending, last = placement_at(problem, cut), np.zeros(12), np.zeros(3)
        for task in placement.order.tolist():
            device = placement.device[task]
            before = np.exp(sharpness * problem.releases[task]) + last[device]
            for other in problem.predecessors(task):
                before += ending[other] * np.exp(
                    sharpness * problem.transfer_times(other, task)[placement.device[other], device]
                )
            ending[task] = last[device] = before * np.exp(sharpness * problem.cost[task, device])
        assert cut.now["total"][0] == pytest.approx(ending.sum(), rel=1e-9)


@pytest.mark.parametrize("seed", range(24))
def test_branching_alone_finds_what_exact_proves(seed):
    problem = awkward_problem(seed, 7, 3)
    cut = on_one_device(problem)
    tree = held(Branches.of(problem, cut.graph))
    assert not is_exhausted(held(cut), tree, 5)
    assert is_exhausted(held(cut), tree, 10**8)
    found = makespan_of(problem, Placement.on(problem, cut.best_device, cut.best_order))
    assert cut.now["best"][0] == found == pytest.approx(hs.schedule(problem, "exact").makespan, rel=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_search_proves_the_optimum_of_a_tiny_problem(seed):
    problem = awkward_problem(seed, 8, 3)
    plan = hs.schedule(problem, "search")
    assert (plan.makespan, plan.status) == (pytest.approx(hs.schedule(problem, "exact").makespan, rel=1e-7), "optimal")


def test_a_whole_chain_leaves_a_device_that_none_of_its_tasks_could_leave_alone():
    chains = [(task, task + 1, 1000) for task in range(24) if task % 6 != 5]
    problem = hs.Problem.from_arrays(np.ones((24, 4)), chains)
    start = built_in("fastest")().place(problem)
    rounds = Rounds(problem, start, standing_of(problem, start), 0)
    for stage in range(20):
        rounds.take(100, stage / 20)
    assert (makespan_of(problem, start), makespan_of(problem, rounds.best())) == (24, 6)


def test_it_leaves_other_models_to_the_simulator():
    problem = hs.generate("layered", tasks=10)
    others = problem.with_contention("link"), problem.under("parallel-rank"), problem.aiming_at("tardiness", 1)
    assert [can_sweep(each) for each in (problem, *others)] == [True, False, False, False]


@pytest.mark.parametrize("tasks", [8, 20, 120])
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.filterwarnings("error")
def test_transfers_whose_sums_overflow_keep_a_tree_on_one_device(tasks, workers):
    edges = [(task // 2, task + 1, np.finfo(float).max) for task in range(tasks - 1)]
    problem = hs.Problem.from_arrays(np.ones((tasks, 3)), edges)
    assert hs.schedule(problem, "search", steps=5000, workers=workers).makespan == tasks
