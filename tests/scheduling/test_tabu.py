from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.analysis.scores import standing_of
from hesched.scheduling.model import Placement, ranks_of
from hesched.scheduling.model.costs import Constraints
from hesched.scheduling.simulation.simulator import executed, simulated
from hesched.scheduling.tabu import Population, suits, transfer_share
from hesched.scheduling.tabu.moves import TabuWalk, advance, set_out
from hesched.support.references import held
from tests.support.problems import changed, random_problem, random_profiled_problem


def job_shop(seed, jobs, steps, machines, least=1):
    random = np.random.default_rng(seed)
    cost = random.integers(least, 4 if least == 0 else 20, (jobs * steps, machines)).astype(float)
    is_home = np.arange(machines) == random.integers(machines, size=(len(cost), 1))
    cost[(random.random(cost.shape) < 0.6) & ~is_home] = np.inf
    return hs.Problem.from_arrays(cost, [(task - 1, task) for task in range(len(cost)) if task % steps])


def with_releases(problem, seed):
    random = np.random.default_rng(seed)
    return changed(problem, release={task: 5 * random.random() for task in range(0, len(problem.tasks), 3)})


def searched(problem, steps, seed=0):
    start = Placement.drawn(problem, np.random.default_rng(0))
    population = Population(problem, start, standing_of(problem, start), seed)
    for stage in range(20):
        population.take(steps // 20, stage / 20)
    return population.best()


def any_problem(seed):
    problem = job_shop(seed, 5, 4, 3, least=seed % 2) if seed % 3 == 0 else random_problem(seed, 25)
    return with_releases(problem, seed) if seed % 4 == 1 else problem


@pytest.mark.parametrize("seed", [seed for seed in range(48) if any_problem(seed).tasks])
def test_after_every_move_the_heads_are_the_simulators_finishes(seed):
    problem = any_problem(seed)
    assert suits(problem)
    walk, start = TabuWalk.of(problem, seed), Placement.drawn(problem, np.random.default_rng(seed))
    plan, reference = walk.plan, held(walk)
    set_out(reference, start.device, start.order)
    _, producer, consumer = problem.graph.items.dependencies()
    for _ in range(40):
        advance(reference, 1, 1000)
        device, order = plan.device.astype(np.int64), plan.order.astype(np.int64)
        assert sorted(order) == list(range(len(order)))
        assert (plan.position[producer] < plan.position[consumer]).all()
        for each in range(len(problem.devices)):
            assert plan.sequence[each, 1 : plan.filled[each] + 1].tolist() == order[device[order] == each].tolist()
        simulation = simulated(*executed(problem, Placement.on(problem, device, order, ranks_of(order))))
        assert plan.before.path[:-1] == pytest.approx(simulation.finish, rel=1e-12)
        assert (problem.releases + plan.after.path[:-1]).max() == pytest.approx(simulation.makespan, rel=1e-12)


def shortest_by_brute_force(problem):
    """Every order that the edges allow, with every choice of devices."""
    tasks = range(len(problem.tasks))
    transfers = [{other: problem.transfer_times(other, task) for other in problem.predecessors(task)} for task in tasks]

    def shortest(placed, free, bound):
        if max(free) >= bound or len(placed) == len(tasks):
            return min(max(free), bound)
        for task in tasks:
            if task not in placed and transfers[task].keys() <= placed.keys():
                for device in np.flatnonzero(np.isfinite(problem.cost[task])).tolist():
                    inputs = [
                        placed[other][1] + time[placed[other][0], device] for other, time in transfers[task].items()
                    ]
                    finish = max(free[device], problem.releases[task], *inputs) + problem.cost[task, device]
                    later = [*free[:device], finish, *free[device + 1 :]]
                    bound = shortest({**placed, task: (device, finish)}, later, bound)
        return bound

    return shortest({}, [0.0] * len(problem.devices), np.inf)


@pytest.mark.parametrize("seed", range(12))
def test_it_finds_the_optimum_of_a_tiny_job_shop(seed):
    problem = job_shop(seed, 3, 2 + seed % 2, 3)
    problem = with_releases(problem, seed) if seed % 4 == 0 else problem
    assert standing_of(problem, searched(problem, 4000)).makespan == pytest.approx(shortest_by_brute_force(problem))


@pytest.mark.parametrize("seed", range(8))
def test_it_finds_the_optimum_of_a_tiny_graph_with_transfers(seed):
    problem = hs.generate("layered", tasks=6, devices=2, ccr=0.5, seed=seed)
    assert standing_of(problem, searched(problem, 4000)).makespan == pytest.approx(shortest_by_brute_force(problem))


def test_it_packs_a_shop_that_was_cut_from_a_plan_without_gaps():
    """In each of six rounds, six jobs take the six machines for the same time. So no plan beats the rounds' sum."""
    random, lengths = np.random.default_rng(0), [3, 9, 4, 7, 5, 8]
    cost = np.full((6, 6, 6), np.inf)
    for step, length in enumerate(lengths):
        cost[np.arange(6), step, random.integers(6, size=6)] = length + 1
        cost[np.arange(6), step, random.permutation(6)] = length
    problem = hs.Problem.from_arrays(cost.reshape(36, 6), [(task - 1, task) for task in range(36) if task % 6])
    assert standing_of(problem, searched(problem, 20_000)).makespan == sum(lengths)


def test_the_seed_alone_decides_whatever_the_threads_and_slices(monkeypatch):
    problem = job_shop(0, 10, 6, 5)

    def decisions(seed):
        found = searched(problem, 8000, seed)
        return found.device.tolist(), found.order.tolist()

    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(decisions, (1, 1, 2))
    monkeypatch.setattr("hesched.scheduling.tabu.population._SLICE_VISITS", 1000)
    assert first == again == decisions(1) != other


def test_it_keeps_a_start_that_it_cannot_beat():
    problem = hs.Problem.from_arrays([[1, 2], [2, 1]])
    start = Placement.on(problem, np.array([0, 1]), np.array([1, 0]))
    population = Population(problem, start, standing_of(problem, start), 0)
    population.take(500, 0.0)
    assert population.best() is start


def test_it_suits_only_problems_whose_makespan_is_a_longest_path():
    problem = hs.Problem.from_arrays([[1, 2], [2, 1], [3, 3]], [(0, 1, 2)], pins={0: 1})
    assert suits(problem)
    assert suits(with_releases(problem, 0))
    unsuited = [
        problem.with_contention("link"),
        problem.under("parallel-rank"),
        problem.under("linear"),
        problem.aiming_at("throughput"),
        changed(problem, colocate={1: "x", 2: "x"}),
        replace(problem, constraints=Constraints(capacity={0: 1.0}, memory={2: 2.0})),
        hs.Problem.from_arrays([[1, 2], [2, 1]], [(0, 1, 2)], bandwidth=[[1, 0], [1, 1]]),
        random_profiled_problem(1),
    ]
    assert [suits(each) for each in unsuited] == [False] * len(unsuited)


def test_the_share_of_transfers():
    assert transfer_share(job_shop(0, 2, 2, 2)) == 0
    # Two of the four pairs of devices take 1 + 6 / 2, and the mean least cost is 4.
    assert transfer_share(hs.Problem.from_arrays([[3, 9], [9, 5]], [(0, 1, 6)], bandwidth=2, latency=1)) == 0.5
