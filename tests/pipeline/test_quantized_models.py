"""Whole int8 models: their tasks, their devices, their validation and their export."""

import json
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

import hesched as hs
from hesched.compiler.rewriting import rewrites_for
from hesched.graph.feeds import random_feeds
from hesched.graph.rewrites import DEFAULT_REWRITES, rewritten
from hesched.profiling.problems import unmeasured_problem
from tests.pipeline.test_exporting import plan_for
from tests.support.faults import tamper
from tests.support.models import Builder, assert_close, run_onnxruntime
from tests.support.parts import run_parts
from tests.support.plans import random_plan
from tests.support.profiles import onnxruntime_profile
from tests.support.quantizing import FORMS, quantized, small_cnn, small_transformer

each_network = pytest.mark.parametrize("network", [small_cnn, small_transformer])
made = cache(lambda network, form, **options: quantized(network(), form, **options))
LEVELS = np.float32(0.05), np.int8(3)


def tasks(model):
    return rewritten(hs.load_graph(model)).ops


def validated(model):
    graph, platform = hs.load_graph(model), hs.load_platform("single")
    return hs.validate(graph, platform, random_plan(graph, platform, 0))


def platform_of(text):
    Path("board.toml").write_text(text)
    return hs.load_platform("board.toml")


@pytest.mark.slow
@each_network
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations"), [*((form, "uint8") for form in FORMS), ("qdq", "int8"), ("qoperator", "int8")]
)
def test_every_form_is_valid_with_no_fallback_and_no_warning(network, form, activations, per_channel):
    result = validated(made(network, form, per_channel=per_channel, activations=activations))
    assert (result.valid, result.second_opinion, result.fallback_ops) == (True, "agrees", {})
    assert result.worst_error < 1e-3


@each_network
def test_qdq_and_qoperator_give_the_same_tasks(network):
    qdq, qoperator = (Counter(op.signature for op in tasks(made(network, form))) for form in FORMS[:2])
    assert qdq == qoperator


@each_network
@pytest.mark.parametrize("form", FORMS)
def test_each_node_is_in_exactly_one_task(network, form):
    graph = hs.load_graph(made(network, form))
    names = [name for op in rewritten(graph).ops for name in (op.name, *op.absorbed)]
    assert sorted(names) == sorted(op.name for op in graph.ops)


def test_a_dynamic_product_takes_in_its_bias_and_residual_and_formulas_are_still_found():
    ops = tasks(made(small_transformer, "dynamic"))
    products = {op.name.removesuffix("_quant"): len(op.inputs) for op in ops if op.quantization}
    assert products == {"query": 3, "key": 3, "value": 3, "project": 4, "up": 3, "down": 3}
    assert {"LayerNormalization", "Gelu"} <= {op.type for op in ops}
    convolutions = [op for op in tasks(made(small_cnn, "dynamic")) if op.type == "Conv"]
    assert [(len(op.inputs), "clip" in op.attrs) for op in convolutions] == [(3, True), (3, True), (2, False)]


def test_weights_stay_integers_through_a_transpose_and_a_product_may_give_floats():
    build = Builder()
    by_row = np.float32([0.01, 0.02, 0.03]), np.int8([0, 0, 0])
    stored = build.node("QuantizeLinear", build.weights(3, 8), *by_row, axis=0)
    matrix = build.node("Transpose", build.node("DequantizeLinear", stored, *by_row, axis=0))
    x = build.node("DequantizeLinear", build.input("x", (4, 8), np.int8), *LEVELS)
    model = build.model(build.node("Relu", build.node("MatMul", x, matrix)))
    (op,) = tasks(model)
    assert ([x.dtype.name for x in op.inputs], op.quantization.inputs[1].axis) == (["int8", "int8"], 1)
    assert (validated(model).valid, validated(model).second_opinion) == (True, "agrees")


@pytest.mark.parametrize(
    ("op_type", "has_relu", "after", "kind"),
    [
        ("Transpose", False, LEVELS, "Transpose"),
        ("Transpose", True, LEVELS, "quantized"),
        ("Transpose", False, (np.float32(0.07), np.int8(3)), "quantized"),
        ("Transpose", False, (LEVELS[0], np.uint8(3)), "quantized"),
        ("Neg", True, LEVELS, "quantized"),
    ],
)
def test_only_a_mover_between_equal_parameters_becomes_a_plain_op(op_type, has_relu, after, kind):
    build = Builder()
    y = build.node(op_type, build.node("DequantizeLinear", build.input("x", (4, 8), np.int8), *LEVELS))
    model = build.model(build.node("QuantizeLinear", build.node("Relu", y) if has_relu else y, *after))
    assert [op.kind for op in tasks(model)] == [kind]
    assert validated(model).valid


def with_a_float_reader():
    build = Builder()
    x = build.node("DequantizeLinear", build.input("x", (4, 8), np.int8), *LEVELS, name="floats")
    y = build.node("QuantizeLinear", build.node("Neg", build.node("Identity", x), name="neg"), *LEVELS)
    return build.model(y, build.node("Abs", x, name="abs"))


def test_a_conversion_that_a_float_op_reads_stays_a_task():
    assert [(op.name, op.inputs[0].name) for op in tasks(with_a_float_reader())] == [
        ("floats", "x"),
        ("neg", "x"),
        ("abs", "floats_out"),
    ]


@pytest.mark.parametrize(("form", "name"), [("qdq", "Conv"), ("qoperator", "Conv"), ("qoperator", "QLinearConv")])
def test_a_device_for_integers_gets_the_convolutions(form, name):
    platform = platform_of(f'devices = [{{name = "cpu"}}, {{name = "npu", dtypes = ["int8"], supported = ["{name}"]}}]')
    problem = unmeasured_problem(hs.load_graph(made(small_cnn, form, activations="int8")), platform)
    on_npu = [slot.name for slot in hs.schedule(problem, "priority:prefer=npu").tasks if slot.device == "npu"]
    assert [name.removesuffix("_quant") for name in on_npu] == ["stem", "depthwise", "pointwise"]


def test_nodes_go_back_to_the_fallback_only_where_no_backend_takes_their_task():
    graph = hs.load_graph(made(small_transformer, "dynamic"))
    assert rewrites_for(graph, platform_of('devices = [{name = "cpu", backends = ["numba"]}]')) == DEFAULT_REWRITES
    rewrites = rewrites_for(graph, platform_of('devices = [{name = "cpu", backends = ["onnxruntime"]}]'))
    assert set(rewritten(graph, rewrites).fallback_ops.values()) == {"DynamicQuantizeLinear", "MatMulInteger"}


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("levels", [1, 2])
def test_a_kernel_may_be_off_by_one_level_and_not_by_two(form, levels, monkeypatch):
    name = "pointwise" if form == "qdq" else "pointwise_quant"

    def shift(out):
        if out.dtype == np.uint8:  # The float kernel within it has the same name.
            out[out < 250] += levels

    tamper(monkeypatch, name, shift)
    result = validated(made(small_cnn, form))
    assert (result.valid, result.diverged_at) == ((True, None) if levels == 1 else (False, name))
    assert result.worst_error == pytest.approx(0 if levels == 1 else 2, abs=1e-3)
    if levels == 1:
        assert (result.second_opinion, result.second_opinion_reason) == ("agrees", "op by op, to one level")


def test_a_wrong_dynamic_product_is_found(monkeypatch):
    tamper(monkeypatch, "up_quant", lambda out: np.multiply(out, 1.01, out))
    assert validated(made(small_transformer, "dynamic")).diverged_at == "up_quant"


def exported(model, device_of):
    graph = hs.load_graph(model)
    parts = hs.export(graph, plan_for(graph, device_of), "out")["parts"]
    feeds = random_feeds(graph)
    assert_close(run_parts("out", feeds), run_onnxruntime(model, feeds), 0)
    return parts


def test_only_integers_pass_between_exported_parts_and_their_weights_are_integers():
    parts = exported(made(small_cnn, "qdq"), lambda name: "npu" if name in ("depthwise", "sigmoid") else "cpu")
    graphs = [onnx.load(Path("out", part["file"])).graph for part in parts]
    assert len(parts) == 5
    assert {x.type.tensor_type.elem_type for graph in graphs[1:] for x in graph.input} == {onnx.TensorProto.UINT8}
    assert not [x.name for graph in graphs for x in graph.initializer if x.data_type == x.FLOAT and len(x.dims) > 1]
    assert sum("pool_out_DequantizeLinear" in part["nodes"] for part in parts) == 2


def test_a_float_task_gets_its_floats_from_where_the_plan_makes_them():
    parts = exported(with_a_float_reader(), {"floats": "cpu", "neg": "npu", "abs": "gpu"}.get)
    assert {part["device"]: part["inputs"] for part in parts} == {"cpu": ["x"], "npu": ["x"], "gpu": ["floats_out"]}


@each_network
@pytest.mark.parametrize("form", FORMS)
def test_the_times_of_a_real_profile_add_up(network, form, tmp_path, db):
    model = made(network, form)
    path = onnxruntime_profile(model, tmp_path, runs=1)
    total = sum(event["dur"] for event in json.loads(path.read_text()) if event["name"].endswith("_kernel_time"))
    platform = platform_of(f'devices = [{{name = "cpu", costs = "{path}"}}]')
    problem = hs.build_problem(hs.load_graph(model), platform, db)
    assert len(problem.tasks) == len(tasks(model))
    assert problem.least_cost.sum() == pytest.approx(total * 1e-6)
