import json

import numpy as np
import pytest

import hesched as hs
from hesched.compiler.layouts import OpLayout
from hesched.exectime import Key, Selection
from hesched.graph.layouts import Layout
from hesched.graph.rewrites import rewritten
from hesched.profiling import problems
from hesched.profiling.estimator import features
from hesched.profiling.keys import Keys
from hesched.profiling.one_tables import exported_table, import_table
from hesched.profiling.signatures import OpSize, op_signature, op_variant
from hesched.scheduling.model import Interference
from hesched.scheduling.one.table import UNSUPPORTED, OneRow, OneTable
from tests.support.models import Builder, inception_block, one_op
from tests.support.op_cases import MODELS
from tests.support.plans import random_plan


def convolution(channels, filters, side, kernel):
    return hs.load_graph(
        one_op("Conv", (1, channels, side, side), np.ones((filters, channels, kernel, kernel), np.float32))
    )


def invented_time(graph):
    (op,) = graph.ops
    return 2e-6 + 1e-10 * op.output.size * op.inputs[1].size / op.output.shape[1] + 3e-10 * op.output.nbytes


def record(db, graph, seconds, **changes):
    keys = Keys(rewritten(graph), hs.load_platform("single"))
    db.record(
        {key._replace(**changes): [seconds] for key in keys.ops.values()}
        | {key: [1e-5] for key in keys.overheads.values()}
    )


def estimated(db, graph):
    return hs.build_problem(graph, "single", db, missing="estimate")


@pytest.mark.parametrize("in_place", [[], [0]])
def test_a_stored_signature_gives_back_the_size_of_its_op(in_place):
    for op in (op for model in [*MODELS, one_op("Cos", (3,))] for op in hs.load_graph(model).ops):
        size = OpSize.read(Key("op", op.type, op_signature(op, in_place), "", "", "", ""))
        assert size == OpSize.of(op, in_place)
        assert size.total_bytes == sum(tensor.nbytes for tensor in op.inputs + op.outputs)
        assert min(features(size)) >= 0


def test_a_key_gives_back_the_inputs_that_its_own_layout_has_in_place():
    keys = Keys(rewritten(hs.load_graph(inception_block(2))), hs.load_platform("single")).ops
    in_place = {backend: OpSize.read(key).in_place for (op, _, backend), key in keys.items() if op.name == "join"}
    assert in_place == {"numba": {0, 1, 2}, "numpy": set()}

    key = keys[next(choice for choice in keys if choice[0].name == "flat")]
    assert OpSize.read(key.with_variant("")).in_place == {0}
    assert OpSize.read(key.with_variant(op_variant([], OpLayout(Layout.LAST), []))).in_place == set()


def test_a_time_that_follows_work_and_bytes_is_recovered_and_marked(db):
    for shape in np.random.default_rng(0).integers([1, 1, 6, 1], [40, 40, 30, 5], (20, 4)).tolist():
        record(db, known := convolution(*shape), invented_time(known))
    problem = estimated(db, unseen := convolution(64, 90, 50, 3))
    assert problem.cost.item() == pytest.approx(invented_time(unseen), rel=0.01)

    problem.save("problem.json")
    assert hs.schedule(hs.load_problem("problem.json")).estimated == ("conv0",)
    assert hs.schedule(estimated(db, known)).estimated == ()
    with pytest.raises(hs.InputError, match="no time for op 'conv0'"):
        hs.build_problem(unseen, "single", db)


def test_one_record_scales_with_the_work(db):
    record(db, hs.load_graph(one_op("Relu", (1000,))), 1e-3)
    assert estimated(db, hs.load_graph(one_op("Relu", (8000,)))).cost.item() == pytest.approx(8e-3, rel=0.01)


@pytest.mark.parametrize("other", [{"source": "older"}, {"hardware": "elsewhere"}, {"emulation": "slowed"}])
def test_times_of_other_code_or_hardware_are_nothing_to_go_by(db, other):
    record(db, convolution(2, 2, 8, 3), 1e-3, **other)
    with pytest.raises(hs.InputError, match=r"'conv0'.*nothing to estimate one from"):
        estimated(db, convolution(4, 4, 8, 3))


def test_ones_imported_points_answer_by_ones_rule(db):
    record(db, hs.load_graph(one_op("Relu", (4,))), 1e-3)
    graph = convolution(1, 1, 5, 1)  # 100 bytes in, 4 of weights and 100 out.
    import_table(OneTable({OneRow(name, "Conv2D"): {104: 10, 304: 30} for name in ("numpy", "numba")}), db, "theirs")
    assert estimated(db, graph).cost.item() == pytest.approx(20e-6)


def layer(op_type, has_residual):
    """Either type reads 200 bytes, 16 of weights and 8 of bias, and writes 200. A residual is 200 more."""
    build = Builder()
    shape = (1, 2, 5, 5) if op_type == "Conv" else (25, 2)
    x, bias = build.input("x", shape), build.weights(2)
    if op_type == "Conv":
        y = build.node("Conv", x, build.weights(2, 2, 1, 1), bias)
    else:
        y = build.node("Add", build.node("MatMul", x, build.weights(2, 2)), bias)
    return hs.load_graph(build.model(build.node("Add", y, build.input("other", shape)) if has_residual else y))


each_product = pytest.mark.parametrize(("op_type", "name"), [("Conv", "Conv2D"), ("MatMul", "BatchMatMul")])


@each_product
@pytest.mark.parametrize(
    ("add", "points", "microseconds"),
    [
        ("Add", {400: 5, 800: 9}, 188),
        ("BinaryArithmetic", {400: 5, 800: 9}, 188),
        ("Add", {400: UNSUPPORTED}, 181),
        ("Mul", {400: 5}, 181),
    ],
)
def test_a_fused_residual_costs_an_add_in_ones_table(db, op_type, name, add, points, microseconds):
    record(db, hs.load_graph(one_op("Relu", (4,))), 1e-3)
    rows = {name: {424: 181, 624: 7180}, add: points}
    import_table(OneTable({OneRow(each, row): rows[row] for each in ("numpy", "numba") for row in rows}), db, "theirs")
    assert estimated(db, layer(op_type, has_residual=True)).cost.item() == pytest.approx(microseconds * 1e-6)


@each_product
def test_a_fused_time_is_exported_at_the_plain_ops_size_until_that_op_is_timed(db, op_type, name):
    record(db, layer(op_type, has_residual=True), 200e-6)
    assert exported_table(db, Selection()).rows[OneRow("numba", name)] == {424: 200}
    record(db, layer(op_type, has_residual=False), 180e-6)
    assert exported_table(db, Selection()).rows[OneRow("numba", name)] == {424: 180}


def test_winograd_has_rates_of_its_own(db):
    for shape in np.random.default_rng(0).integers([16, 16, 20], [60, 60, 30], (12, 3)).tolist():
        record(db, by_winograd := convolution(*shape, 3), invented_time(by_winograd) / 3)
        record(db, direct := convolution(*shape, 2), invented_time(direct))
    for unseen, share in ((convolution(64, 90, 50, 3), 1 / 3), (convolution(64, 90, 50, 2), 1)):
        assert estimated(db, unseen).costs.table[0, 0, 0] == pytest.approx(share * invented_time(unseen), rel=0.01)


@pytest.mark.parametrize("unseen", [convolution(16, 16, 14, 3), hs.load_graph(one_op("MatMul", (9, 9), (9, 9)))])
def test_another_layout_and_algorithm_are_something_to_go_by(db, unseen):
    record(db, convolution(2, 2, 8, 1), 1e-3)
    if unseen.ops[0].type == "Conv":  # Its own type comes before ONE's table.
        import_table(OneTable({OneRow("numba", "Conv2D"): {1: 1}}), db, "theirs")
    known = {key.variant for key in db.estimates() if key.backend == "numba"}
    problem = estimated(db, unseen)
    assert problem.costs.timings[0, 0, 0].variant not in known
    assert problem.costs.table[0, 0, 0] > 1e-3


def test_a_plan_names_a_permute_that_was_never_timed(db):
    record(db, graph := convolution(8, 8, 5, 1), 1e-3)
    with pytest.raises(hs.InputError, match="no time for the Permute of 'x0' on cpu0"):
        hs.build_problem(graph, "single", db)
    problem = hs.Problem.from_document(json.loads(json.dumps(estimated(db, graph).to_document())))
    assert hs.schedule(problem, "manual:default=numba").estimated_permutes == ("x0 → channels-last",)
    assert hs.schedule(problem, "manual:default=numpy").estimated_permutes == ()


def test_learning_adds_samples_for_just_what_the_plan_ran(db, islands):
    graph = hs.load_graph(inception_block())
    plan = random_plan(graph, islands, 1)
    hs.validate(graph, islands, plan, learn_into=db)
    frame = db.to_frame()
    ops, links = (frame[frame["kind"] == kind] for kind in ("op", "link"))
    ran = {(slot.type, slot.backend or "numba") for slot in plan.work}
    assert set(zip(ops["name"], ops["backend"], strict=True)) == ran >= {("Permute", "numba")}
    assert set(links["signature"]) == {f"{copy.size:.0f} bytes" for copy in plan.transfers}

    hs.profile(graph, islands, db)
    assert {copy.size for copy in plan.transfers} <= set(hs.build_problem(graph, islands, db).machine.links.sizes)


def test_learning_leaves_out_what_the_simulator_adds_for_other_cores(db, three_lanes, monkeypatch):
    graph = hs.load_graph(inception_block())
    hs.profile(graph, three_lanes, db, progress=False)
    problem = hs.build_problem(graph, three_lanes, db)
    plan, keys = hs.schedule(problem, "random"), set(problem.costs.timings.values())
    profiled = {sample for key in keys for sample in db.samples(key)}

    # By this account an op's own share is next to nothing, and far below any clock's tick.
    monkeypatch.setattr(problems, "interference_from", lambda *_: Interference(spin_time=-1, wake_latency=1e15))
    hs.validate(graph, three_lanes, plan, learn_into=db)
    learnt = {sample for key in keys for sample in db.samples(key)} - profiled
    assert 0 < np.median(list(learnt)) < 1e-12
