from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.compiler.hazards import find_hazards
from hesched.compiler.lowering import lower_plan
from hesched.compiler.program import Permute
from hesched.devices.platform import Link
from hesched.graph.feeds import random_feeds
from hesched.profiling.keys import Keys
from hesched.profiling.problems import unmeasured_problem
from hesched.runtime import binding
from hesched.scheduling.model import EXECUTORS, Links
from tests.support.models import assert_close, inception_block, one_op, random_model
from tests.support.plans import random_plan
from tests.support.problems import changed


@pytest.fixture(scope="module")
def graph():
    return hs.load_graph(inception_block())


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("seed", range(30))
def test_no_placement_changes_the_outputs_and_the_planned_copies_are_the_real_ones(seed, executor, islands):
    graph = hs.load_graph(random_model(seed))
    plan = random_plan(graph, islands, seed, executor)
    with hs.compile(graph, islands, plan) as model:
        assert list(find_hazards(model.program)) == []
        for feeds in (random_feeds(graph, 0), random_feeds(graph, 1)):
            assert_close((run := model.execute(feeds, poisoned=True)).outputs, hs.interpret(graph, feeds))
    real = Counter(
        (step.name, step.source, step.target, run.copied[n])
        for n, step in enumerate(model.program.steps)
        if n in run.copied
    )
    assert real == Counter(copy[:4] for copy in plan.transfers)


def test_a_tensor_is_copied_once_to_each_other_memory_that_reads_it(graph, islands):
    with hs.compile(graph, islands, hs.ManualScheduler(narrow="cpu1", reduce="cpu1", pool="twin")) as model:
        copies = [(step.name, step.target) for step in model.program.steps if isinstance(step, Permute)]
    assert sorted(copies) == [("narrow_out", "host"), ("relu5_out", "host"), ("stem_relu_out", "left")]


def test_a_platform_needs_no_device_in_the_hosts_memory(graph, islands, db):
    platform = hs.Platform("offshore", islands.devices[2:])
    assert all(row.validation.valid for row in hs.compare(graph, "he,random", platform, db).rows)


def test_a_copy_that_is_left_out_fails_validation_and_is_named(graph, islands, monkeypatch):
    monkeypatch.setattr(binding, "bound_copy", lambda step, *_: (None, 0))
    result = hs.validate(graph, islands, plan := random_plan(graph, islands, 0))
    assert result.faults[0].startswith("the copy of")
    assert result.trace.bytes_moved == 0 < plan.bytes_moved


def test_stretches_come_from_the_platform_and_are_part_of_the_key(islands):
    graph = hs.load_graph(one_op("Neg", (250,)))
    slow = replace(islands.devices[2], slowdown=3, slowdowns=(("Neg", 7),), launch_delay=0.25)
    platform = hs.Platform("slow", (slow,), (Link("host", "left", 0.5, 1e6),))
    program = lower_plan(graph, platform, random_plan(graph, platform, 0))
    assert [program.stretch_of(step, has_work=True) for step in program.steps] == [(1, 0.501), (7, 0.25), (1, 0)]

    plain = hs.Platform("plain", islands.devices[2:3])
    shared = Keys(graph, platform).all() & Keys(graph, plain).all()
    assert {key.name for key in shared if key.kind != "overhead"} == {"emulated -> host"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*share a core")
@pytest.mark.parametrize("name", ["inception_v1", "shufflenet"])
def test_networks_are_valid_on_the_preset(name):
    graph, platform = hs.load_graph(f"zoo:{name}"), hs.load_platform("emulated")
    plan = random_plan(graph, platform, 0)
    assert {slot.device for slot in plan.tasks if slot.type in ("LRN", "Softmax")} == {"cpu"}
    result = hs.validate(graph, platform, plan)
    assert result.valid
    assert "emulated" in repr(result)


def test_a_link_that_was_measured_as_free_is_suspect(graph, islands, db):
    hs.profile(graph, islands, db)
    free = {key: [0.0] for key in Keys(graph, islands).links["right", "host"].values()}
    db.record(free, superseding=free)
    with pytest.warns(hs.HeschedWarning, match="link emulated -> host was measured to cost nothing"):
        hs.build_problem(graph, islands, db)


def test_an_emulated_platform_shares_no_timing_with_a_real_one(graph, islands, three_lanes):
    assert Keys(graph, islands).all().isdisjoint(Keys(graph, three_lanes).all())


def test_links_take_their_copies_in_the_order_that_a_list_scheduler_booked(islands):
    reordered = 0
    for seed in range(40):
        graph = hs.load_graph(random_model(seed))
        problem = unmeasured_problem(graph, islands)
        cost = problem.costs.table * np.random.default_rng(seed).uniform(0.1, 4, problem.costs.table.shape)
        links = Links.of(problem.machine.links.memories, latency=2, exclusive=True)
        plan = hs.schedule(changed(problem, table=cost, links=links), "met")
        if plan.link_order == "released":
            continue
        orders = []
        for each in (plan, replace(plan, link_order="released"), replace(plan, transfers=plan.transfers[1:])):
            with hs.compile(graph, islands, each) as model:
                assert list(find_hazards(model.program)) == []
                feeds = random_feeds(graph)
                assert_close(model.execute(feeds, poisoned=True).outputs, hs.interpret(graph, feeds))
            copies = [
                (step.source, step.target, step.name) for step in model.program.steps if isinstance(step, Permute)
            ]
            orders.append(sorted(copies, key=lambda copy: copy[:2]))
        booked = [(copy.source, copy.target, copy.name) for copy in plan.transfers]
        assert (orders[0], orders[2]) == (sorted(booked, key=lambda copy: copy[:2]), orders[1])
        reordered += orders[0] != orders[1]
    assert reordered >= 5
