"""Which layout each op gets, and the Permutes between them."""

from collections import Counter

import numpy as np
import pytest

import hesched as hs
from hesched.compiler.dumps import program_dot, program_listing
from hesched.compiler.hazards import find_hazards
from hesched.compiler.lowering import lower_plan
from hesched.compiler.program import Compute, LayoutChange
from hesched.graph.feeds import random_feeds
from hesched.graph.rewrites import rewritten
from hesched.graph.rewrites.granularity import cut_of, row_cut_of
from hesched.profiling.problems import unmeasured_problem
from hesched.runtime.model import CompiledModel
from hesched.scheduling.model import EXECUTORS
from tests.support.models import Builder, assert_close, inception_block, random_model, run_onnxruntime
from tests.support.plans import random_plan


def lowered(model, **rules):
    graph, platform = hs.load_graph(model), hs.load_platform("single")
    return lower_plan(graph, platform, hs.schedule(unmeasured_problem(graph, platform), hs.ManualScheduler(**rules)))


def changes(program):
    return [step.name for step in program.steps if isinstance(step, LayoutChange)]


def idle_steps(program, model):
    """The names of those that have nothing to do. The outputs are held to ONNX Runtime's on the way."""
    with CompiledModel(program) as compiled:
        feeds = random_feeds(program.graph)
        assert_close(compiled.execute(feeds, poisoned=True).outputs, run_onnxruntime(model, feeds))
        return [
            step.name for step, call in zip(program.steps, compiled._lanes.seats[0].calls, strict=True) if call is None
        ]


def test_a_network_on_one_backend_needs_no_permute_and_its_concat_copies_nothing():
    for backend in ("numba", "numpy"):
        program = lowered(inception_block(), default=backend)
        assert changes(program) == []
        assert idle_steps(program, inception_block()) == ["join", "flat"]
    assert idle_steps(lowered(inception_block(3), default="numba"), inception_block(3)) == ["join", "flat"]


def test_readers_share_one_permute():
    program = lowered(inception_block(), default="numba", stem="numpy")
    assert changes(program) == ["stem_relu_out → channels-last"]
    assert "Permute 'stem_relu_out → channels-last' on cpu0" in program_listing(program)
    assert "'narrow_out' float32[1x4x12x12] channels-last, pitch 17" in program_listing(program)
    assert r"Permute\nto channels-last\non cpu0" in program_dot(program, 1)


@pytest.mark.parametrize(("convolving", "other"), [("numba", "numpy"), ("numpy", "numba")])
def test_element_wise_ops_take_either_layout(convolving, other):
    build = Builder()
    x = build.node("Conv", build.input("x", (1, 3, 6, 6)), build.weights(8, 3, 1, 1))
    gated = build.node("Mul", build.node("Sigmoid", x), x)
    model = build.model(build.node("Conv", build.node("Max", gated, build.weights(8, 1, 1)), build.weights(2, 8, 3, 3)))
    program = lowered(model, default=other, Conv=convolving)
    assert (changes(program), idle_steps(program, model)) == ([], [])


def test_the_transposes_of_a_channels_last_model_cancel():
    build = Builder()
    x = build.input("x", (2, 7, 6, 8))
    for n in range(2):
        x = build.node("Conv", build.node("Transpose", x, perm=[0, 3, 1, 2], name=f"in{n}"), build.weights(8, 8, 3, 3))
        x = build.node("Tanh", build.node("Transpose", x, perm=[0, 2, 3, 1], name=f"out{n}"))
    program = lowered(build.model(x), default="numba")
    assert (changes(program), idle_steps(program, build.model(x))) == ([], ["in0", "out0", "in1", "out1"])


def test_a_users_op_sees_the_models_own_layout():
    seen = []

    @hs.op(results=lambda x: (x.shape, x.dtype))
    def looked_at(x):
        seen.append((x.shape, x.flags.c_contiguous))
        return x[:, ::-1] * 2

    build, weights = hs.GraphBuilder(), np.random.default_rng(0).normal(size=(8, 8, 1, 1))
    x = build.op("Conv", build.input("x", (1, 8, 3, 5)), build.constant(weights, np.float32))
    build.output(build.op("Conv", build.op(looked_at, x), build.constant(weights, np.float32)))
    graph = build.build()
    with hs.compile(graph, "single") as model:
        assert_close(model.run(random_feeds(graph)), hs.interpret(graph, random_feeds(graph)))
    assert len(changes(model.program)) == 3
    assert set(seen) == {((1, 8, 3, 5), True)}


def random_sizes(graph, random):
    """Most ops are cut: by rows where they can be, or else along their first axis."""
    sizes = {}
    for op in rewritten(graph).ops:
        by_rows = row_cut_of(op) if op.type != "Concat" and random.random() < 0.7 else None
        if (cut := by_rows or cut_of(op)) and random.random() < 0.8:
            first = cut.pieces // 2 if random.random() < 0.7 else int(random.integers(1, cut.pieces))
            sizes[op.name] = {"rows": [first, cut.pieces - first]} if by_rows else [first, cut.pieces - first]
    return sizes


@pytest.mark.slow
@pytest.mark.parametrize("executor", EXECUTORS)
def test_random_placements_of_cut_graphs_run_just_the_permutes_that_were_planned(executor, islands):
    counts = Counter()
    for seed in range(24):
        model = inception_block(1 + seed % 5 // 4) if seed % 3 == 0 else random_model(seed)
        graph = hs.load_graph(model)
        plan = random_plan(graph, islands, seed, executor, random_sizes(graph, np.random.default_rng(seed)))
        program, feeds = lower_plan(graph, islands, plan), random_feeds(graph)
        made = [(step.name, step.device.name) for step in program.steps if isinstance(step, LayoutChange)]
        assert sorted(made) == sorted({slot[:2] for slot in plan.permutes})
        copies = [(step.name, step.target) for step in program.steps if not isinstance(step, Compute)]
        assert sorted(copies) == sorted((copy.name, copy.target) for copy in plan.transfers)
        assert list(find_hazards(program)) == []
        with CompiledModel(program) as compiled:
            assert_close(compiled.execute(feeds, poisoned=True).outputs, run_onnxruntime(model, feeds))
        counts.update(
            permutes=len(made), pitched=sum(len(x.channels) < x.pitch for x in program.layout.places.values())
        )
    assert min(counts.values()) > 50


def test_by_rank_a_permute_may_serve_another_device_long_before_its_own(three_lanes):
    build = Builder()
    x, y = (build.input(name, (1, 8, 4, 4)) for name in "xy")
    for n in range(3):
        y = build.node("Softmax", y, name=f"slow{n}")
    late = build.node("Add", build.node("Conv", x, build.weights(8, 8, 1, 1), name="late"), y)
    model = build.model(
        late, build.node("Softmax", build.node("Conv", x, build.weights(8, 8, 1, 1), name="early"), name="next")
    )
    problem = unmeasured_problem(graph := hs.load_graph(model), three_lanes).under("parallel-rank")
    plan = hs.schedule(problem, hs.ManualScheduler("cpu2", late="cpu0", next="cpu0", early="cpu1"))
    assert ("x → channels-last", "cpu0") in [slot[:2] for slot in plan.permutes]
    assert [slot.name for slot in plan.tasks if slot.device == "cpu0"] == ["next", "late"]
    for each in (plan, hs.simulate(problem, plan, "parallel")):
        assert idle_steps(lower_plan(graph, three_lanes, each), model) == []


def test_cutting_by_rows_copies_nothing_channels_last():
    graph, platform = hs.load_graph(inception_block()), hs.load_platform("single")
    sizes = {name: {"rows": [6, 6]} for name in ("narrow", "reduce", "wide", "pool")}
    plan = random_plan(graph, platform, 0, sizes=sizes)
    plan = hs.schedule(unmeasured_problem(graph, platform, plan.origin.rewrites), hs.ManualScheduler("numba"))
    program = lower_plan(graph, platform, plan)
    moving = [step.name for step in program.steps if step.type in ("Slice", "Concat")]
    assert {"join[0:6]", "join[6:12]"} < set(moving) < set(idle_steps(program, inception_block()))
