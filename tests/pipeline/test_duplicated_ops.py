from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.compiler.hazards import find_hazards
from hesched.compiler.lowering import lower_plan
from hesched.compiler.program import LayoutChange, Permute
from hesched.graph.feeds import random_feeds
from hesched.graph.interpreter import interpret
from hesched.graph.rewrites import DEFAULT_REWRITES, rewritten, with_argument
from hesched.graph.rewrites.granularity import row_cut_of
from hesched.profiling.problems import unmeasured_problem
from hesched.scheduling.analysis.critical_path import critical_path
from tests.support.duplicates import drawn_plan
from tests.support.faults import tamper
from tests.support.models import Builder, assert_close, inception_block, random_model, residual_network
from tests.support.plans import assert_streams
from tests.support.problems import some_executor


def timed(graph, platform, rewrites=DEFAULT_REWRITES):
    problem = unmeasured_problem(graph, platform, rewrites)
    return replace(problem, costs=replace(problem.costs, table=problem.costs.table * 1e-5))


@pytest.fixture(scope="module")
def graph():
    return hs.load_graph(inception_block())


@pytest.mark.parametrize("seed", range(16))
def test_any_duplicates_compute_the_same_with_the_copies_and_permutes_that_were_planned(islands, seed):
    graph = hs.load_graph(random_model(seed))
    sizes = {op.name: {"rows": [2, 3]} for op in rewritten(graph).ops if op.type == "Conv" and row_cut_of(op)}
    rewrites = (*DEFAULT_REWRITES, with_argument("split", sizes)) if sizes and seed % 2 else DEFAULT_REWRITES
    plan = drawn_plan(timed(graph, islands, rewrites).under(some_executor(seed // 2)), seed)
    with hs.compile(graph, islands, plan) as model:
        steps, feeds = model.program.steps, random_feeds(graph, seed)
        assert not list(find_hazards(model.program))
        assert sorted((x.name, x.source, x.target) for x in steps if isinstance(x, Permute)) == sorted(
            copy[:3] for copy in plan.transfers
        )
        assert sorted(x.name for x in steps if isinstance(x, LayoutChange)) == sorted(x.name for x in plan.permutes)
        assert_close(model.execute(feeds, poisoned=True).outputs, interpret(graph, feeds), 1e-4)


def test_validation_runs_and_traces_every_run(graph, islands, db):
    problem = timed(graph, islands)
    plan = drawn_plan(problem, 0)
    result = hs.validate(graph, islands, plan, learn_into=db)
    assert (result.faults, result.trace.duplicated) == ((), plan.duplicated)
    assert sorted(slot[:2] for slot in result.trace.tasks) == sorted(slot[:2] for slot in plan.tasks)
    assert set(critical_path(result.trace, problem)) <= set(problem.tasks)
    assert hs.validate(graph, islands, replace(plan, duplicates=(), timed=None)).valid


def test_a_wrong_duplicate_is_found_although_nothing_reads_it(graph, three_lanes, monkeypatch):
    plan = drawn_plan(timed(graph, three_lanes), 0, share=1)
    name, device, _ = next(each for each in plan.duplicates if each.name == "softmax")
    tamper(monkeypatch, f"{name}@{device}", lambda out: np.add(out, 1, out))
    result = hs.validate(graph, three_lanes, plan)
    assert (result.diverged_at, len(result.faults)) == (f"softmax@{device}", 1)


def test_a_halo_that_is_read_from_a_duplicate_is_not_written_over_the_original(three_lanes):
    graph = hs.load_graph(residual_network())
    sizes = {op.name: {"rows": [6, 6]} for op in rewritten(graph).ops if op.type == "Conv"}
    plan = drawn_plan(timed(graph, three_lanes, (*DEFAULT_REWRITES, with_argument("split", sizes))), 0, share=0.1)
    tensors = lower_plan(graph, three_lanes, plan).graph.producers
    repeated = {x.original.part.whole for x in tensors if x.original and x.original.part and "@" in x.name}
    assert repeated
    assert repeated.isdisjoint(x.part.whole for x in tensors if x.part)
    assert hs.validate(graph, three_lanes, plan).faults == ()


def test_a_group_is_duplicated_whole(three_lanes):
    build = Builder()
    x = build.node("Neg", build.node("Tanh", build.input("x", (4, 5)), name="first"), name="second")
    x = build.node("Abs", build.node("Sigmoid", x, name="third"), name="fourth")
    graph = hs.load_graph(build.model(build.node("Exp", x)))
    problem = timed(graph, three_lanes, (with_argument("group", [["first", "second"], ["third", "fourth"]]),))
    assert problem.op_types.count("Group") == 2
    assert hs.validate(graph, three_lanes, drawn_plan(problem, 1, share=1)).faults == ()


def test_streams_take_duplicates(graph, islands):
    problem = timed(graph, islands)
    plan = drawn_plan(problem, 2, share=0.3)
    with hs.compile(graph, islands, plan) as model:
        assert_streams(model, graph, tolerance=1e-4)
    result = hs.validate_stream(graph, islands, problem, plan, frames=6)
    assert result.valid
    for timeline in (result.plan, result.trace):
        assert {name for name in timeline.duplicated if name.endswith("#0")} == {f"{x}#0" for x in plan.duplicated}


def test_a_random_op_is_never_duplicated(three_lanes):
    build = Builder()
    noise = build.node("RandomNormalLike", build.input("x", (4, 5)), name="noise")
    graph = hs.load_graph(build.model(build.node("Tanh", noise), build.node("Exp", noise)))
    timed(graph, three_lanes).save("problem.json")
    plan = hs.schedule(problem := hs.load_problem("problem.json"), "manual")
    twice = replace(plan, tasks=(plan.tasks[0]._replace(device="cpu2"), *plan.tasks))
    for use in (lambda: hs.simulate(problem, twice), lambda: lower_plan(graph, three_lanes, twice)):
        with pytest.raises(hs.PlanError, match="'noise' cannot be duplicated: it draws random numbers"):
            use()


def test_an_export_refuses_duplicates(three_lanes):
    graph = hs.load_graph(residual_network())
    with pytest.raises(hs.PlanError, match="a plan with duplicates cannot be exported"):
        hs.export(graph, drawn_plan(timed(graph, three_lanes), 0), "parts")
