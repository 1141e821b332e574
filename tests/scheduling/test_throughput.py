"""``pipeline``, and ``search`` and ``exact`` for the period, against brute force."""

import itertools
import math

import numpy as np
import pytest

import hesched as hs
from hesched.formats.task_graphs.partitioning import read_partitioning
from hesched.formats.task_graphs.work_graph import Repairs
from hesched.scheduling.model import Interference, Placement
from hesched.scheduling.partition.ideals import all_ideals, blocks_of
from hesched.scheduling.partition.loads import load_model, tally_of
from hesched.scheduling.plans import checked_plan
from hesched.scheduling.schedulers import pipeline
from hesched.scheduling.simulation.timing import cost_model
from hesched.support.digests import code_digest
from tests.support.objectives import best_by_brute_force, small_document
from tests.support.pipelines import is_pipeline, least_periods, partitioning
from tests.support.problems import (
    chain_with_layouts,
    changed,
    random_problem,
    random_problem_with_layouts,
    random_profiled_problem,
    some_executor,
)

SEARCH = "search:steps=20000"


def planned(problem, scheduler):
    return hs.schedule(problem, scheduler, objective="throughput")


def devices_of(plan):
    return {slot.name: slot.device for slot in plan.tasks}


def chain(costs, sizes, **machine):
    return hs.Problem.from_arrays(costs, [(task, task + 1, size) for task, size in enumerate(sizes)], **machine)


def assert_optimisers_reach(problem, least):
    exact = planned(problem, "exact")
    assert (exact.period, exact.status) == (pytest.approx(least), "optimal")
    assert planned(problem, SEARCH).period == pytest.approx(least)
    bounds = [hs.lower_bound(problem, objective="throughput", lp=lp) for lp in (False, True)]
    assert max(exact.lower_bound, *bounds) <= least + 1e-9


@pytest.mark.parametrize("seed", range(24))
def test_with_own_copying_each_equals_brute_force(seed):
    document = partitioning(seed, cores=1 + seed % 2, has_classes=seed % 3 == 0)
    problem, (least, contiguous) = read_partitioning(document, Repairs()), least_periods(document)
    assert planned(problem, "pipeline").period == pytest.approx(contiguous)
    assert_optimisers_reach(problem, least)


@pytest.mark.parametrize("is_whole", [True, False], ids=["whole", "fractions"])
def test_where_links_can_be_the_bottleneck_the_optimisers_equal_brute_force(is_whole):
    for seed in range(8):
        document = small_document(seed, devices=2 + seed // 6, is_whole=is_whole, is_constrained=seed % 2)
        for edge in document["edges"]:
            edge["size"] *= 3
        assert_optimisers_reach(hs.Problem.from_document(document), best_by_brute_force(document, "period"))


def test_with_launches_inputs_outputs_and_shared_memories_they_equal_the_simulators_best():
    for seed in range(24):
        problem = changed(random_profiled_problem(seed, 5), interference=None).under(some_executor(seed))
        choices = itertools.product(*(np.flatnonzero(np.isfinite(row)) for row in problem.cost))
        placements = (Placement.on(problem, np.array(device, np.int64), problem.order) for device in choices)
        assert_optimisers_reach(problem, min(checked_plan(problem, each, "any").period for each in placements))


def test_the_loads_of_the_moves_are_the_simulators():
    for seed in range(60):
        problem = changed(random_profiled_problem(seed), interference=None).under(some_executor(seed))
        if seed % 3 == 0:
            devices = len(problem.devices)
            problem = changed(problem, memory=np.arange(devices), own_copying=frozenset({devices - 1} - {0}))
        placement = Placement.drawn(problem, np.random.default_rng(seed))
        loads = tally_of(load_model(problem), placement.device).amount
        assert loads.max() == pytest.approx(checked_plan(problem, placement, "drawn").period)


@pytest.mark.slow
def test_where_the_loads_are_estimates_search_is_no_worse_than_its_starts_and_bounds_hold():
    for seed in range(24):
        problem = changed(random_problem_with_layouts(seed, 8), subgraph_delay={0: 0.5}).under(some_executor(seed))
        found, exact = planned(problem, "search:steps=2000"), planned(problem, "exact")
        assert found.period <= min(planned(problem, name).period for name in ("pipeline", "heft", "fastest")) + 1e-9
        assert exact.lower_bound <= min(found.period, exact.period) + 1e-9


def test_every_ideal_is_found_once():
    for problem in filter(lambda problem: problem.tasks, (random_problem(seed, 9) for seed in range(20))):
        tasks = range(len(problem.tasks))
        subsets = itertools.product([False, True], repeat=len(tasks))
        closed = [x for x in subsets if all(x[a] for b in tasks if x[b] for a in problem.predecessors(b))]
        assert sorted(map(tuple, all_ideals(blocks_of(problem), len(closed)).tolist())) == closed
        assert all_ideals(blocks_of(problem), len(closed) - 1) is None


def test_a_cut_avoids_a_slow_link_and_a_dear_read_from_another_core():
    costs, sizes = [[3, 3], [1, 1], [2, 2], [2, 2]], [1, 20, 1]
    assert planned(chain(costs, sizes), "pipeline").period == 5
    cores = changed(chain(costs, sizes), memory=np.zeros(2, np.int64))
    assert planned(cores, "pipeline").period == 4
    assert planned(changed(cores, interference=Interference(2, 0.25)), "pipeline").period == 5.25


def test_a_cut_counts_the_changes_of_layout():
    document = chain_with_layouts([1, None, None, 9, 9, 9], permute=12)
    document |= {"devices": ["cpu0", "cpu1"], "device_memories": ["host", "host"]}
    for task in document["tasks"]:
        task["cost"] = [{backend: cost for backend, cost in task["cost"][0].items() if cost}] * 2
    document["tasks"][0]["cost"] = [{"numpy": 10}] * 2
    for item in document["items"]:
        item["permute"] = {layout: times * 2 for layout, times in item["permute"].items()}
    assert planned(hs.Problem.from_document(document), "pipeline").period == 40


def test_stages_follow_the_links_that_there_are():
    bandwidth = [[0, 0, 1], [0, 0, 0], [0, 1, 0]]
    plan = planned(chain(np.full((3, 3), 5), [1, 1], bandwidth=bandwidth), "pipeline")
    assert [slot.device for slot in plan.tasks] == ["d0", "d2", "d1"]


def test_a_backward_pass_goes_through_the_stages_in_reverse():
    node = {"cpuLatency": 99, "fpgaLatency": 2, "supportedOnFpga": True, "size": 0}
    nodes = [node | {"id": n, "colorClass": min(n, 7 - n), "isBackwardNode": n > 3} for n in range(8)]
    edges = [{"sourceId": n, "destId": n + 1, "cost": 0.5} for n in range(7)]
    problem = read_partitioning(partitioning(0) | {"nodes": nodes, "edges": edges}, Repairs())
    assert planned(problem, "pipeline").period == 4 * 2 + 2 * 0.5


@pytest.mark.parametrize("limit", ["_MOST_IDEALS", "_MOST_STATES", "_MOST_CUTS_OF_AN_ORDER"])
def test_beyond_its_limits_it_still_cuts_a_pipeline(limit, monkeypatch):
    monkeypatch.setattr(pipeline, limit, 3)
    problem = hs.generate("layered", tasks=30, devices=4, ccr=0.1, seed=1)
    plan = planned(problem, "pipeline")
    edges = [(name, problem.tasks[after]) for name in problem.tasks for after in problem.successors(name)]
    assert is_pipeline(edges, devices_of(plan))
    assert plan.period < 0.5 * planned(problem, "fastest").period


def test_many_identical_devices_are_counted():
    assert planned(chain(np.ones((120, 40)), np.zeros(119)), "pipeline").period == 3


def test_search_leaves_contiguity_and_repeats_itself():
    problem = chain([[2, 2], [4, 4], [2, 2]], [1, 1])
    assert (planned(problem, "pipeline").period, planned(problem, SEARCH).period) == (6, 4)
    larger = hs.generate("layered", tasks=40, devices=4, seed=2)
    assert planned(larger, SEARCH).tasks == planned(larger, SEARCH).tasks
    assert planned(larger, "search:seconds=0.2").period <= planned(larger, "heft").period


def test_among_equal_periods_search_changes_device_least():
    plan = planned(chain([[20] * 3] + [[1] * 3] * 12, np.zeros(12)), SEARCH)
    assert (plan.period, len(plan.transfers)) == (20, 1)


def test_the_bound_knows_of_slow_devices_and_of_tasks_that_must_meet():
    def bound(costs):
        return hs.lower_bound(hs.Problem.from_arrays(costs), objective="throughput")

    assert bound([[1, 10]] * 110) == pytest.approx(100, rel=0.01)
    assert bound([[5, 5]] * 3) == 10
    assert bound([[1, math.inf]] * 4) == pytest.approx(4, rel=0.01)


def test_the_problems_planned_so_far_do_not_change_what_compiled_code_is_cached_as():
    """The list schedulers' loops reach the table of cost models, and would be compiled again in every process."""
    before, problem = code_digest(cost_model, with_state=True), random_problem(1)
    cost_model(problem)
    assert code_digest(cost_model, with_state=True) == before
