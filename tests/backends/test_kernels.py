import os
import platform
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import hesched as hs
from hesched.backends import load_backend
from hesched.graph.feeds import random_feeds
from hesched.graph.ops import DEFINITIONS
from hesched.graph.ops.integers import INTEGER_OPS
from hesched.graph.rewrites import rewritten
from tests.support.models import Builder, Input, assert_close, one_op
from tests.support.numba_kernels import bare_site, is_for_numba
from tests.support.op_cases import MODELS, cases_with, each_integer_case, each_op_case, each_residual_model


def assert_backends_match_interpreter(graph, feeds, tolerance=2e-5):
    """numba must either run the graph, or refuse just those ops that are not meant for it."""
    expected, meant = hs.interpret(graph, feeds), list(map(is_for_numba, graph.ops))
    assert list(map(load_backend("numba").takes, graph.ops)) == meant
    for backend in ("numpy", "numba") if all(meant) else ("numpy",):
        with hs.compile(graph, "single", hs.ManualScheduler(backend)) as model:
            assert_close(model.execute(feeds, poisoned=True).outputs, expected, tolerance)


@each_op_case
def test_backends_match_the_interpreter(model):
    graph = hs.load_graph(model)
    assert_backends_match_interpreter(graph, random_feeds(graph))


@pytest.mark.slow
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_go_where_the_interpreter_sends_them(special):
    for graph, feeds in cases_with(special):
        assert_backends_match_interpreter(graph, feeds)


def test_the_catalogue_covers_every_op_and_numba_takes_the_float32_ones():
    ops = [op for model in MODELS for op in hs.load_graph(model).ops]
    assert {op.type for op in ops} == {op_type for op_type in DEFINITIONS if onnx.defs.has(op_type)} - set(INTEGER_OPS)
    floats = [op for op in ops if all(x.dtype == np.float32 for x in op.inputs) and op.type != "Cast"]
    assert [
        op.signature for op in floats if not load_backend("numba").takes(op) and op.type != "BatchNormalization"
    ] == []
    assert all(map(load_backend("numpy").takes, ops))


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Sum", "Div"])
def test_a_fused_activation_is_applied_once_at_the_end(op_type):
    build = Builder()
    shape = (3, 3, 3, 3) if op_type.startswith("Conv") else (3, 3)
    operands = [build.input(name, shape) for name in ("abc" if op_type in ("Sum", "Gemm") else "ab")]
    graph = hs.load_graph(build.model(build.node("Clip", build.node(op_type, *operands), *np.float32([-0.2, 0.7]))))
    assert_backends_match_interpreter(graph, random_feeds(graph))


@each_residual_model
def test_a_fused_residual(model):
    graph = hs.load_graph(model)
    assert [len(op.inputs) for op in rewritten(graph).ops] == [4]
    assert_backends_match_interpreter(graph, random_feeds(graph))


def test_vector_exp_is_accurate_over_its_whole_range():
    x = np.concatenate([np.linspace(-86, 88.7, 5000), [88.8, 1e9, -200, -1e9]]).astype(np.float32)
    with hs.compile(hs.load_graph(one_op("Exp", x.shape)), "single", hs.ManualScheduler("numba")) as model:
        (y,) = model.run({"x0": x}).values()
    np.testing.assert_allclose(y[:-4], np.exp(x[:-4].astype(np.float64)), rtol=3e-7)
    assert y[-4:].tolist() == [np.inf, np.inf, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_run_allocates_nothing_large(backend):
    graph = hs.load_graph("zoo:inception_v1")
    feeds = random_feeds(graph)
    with hs.compile(graph, "single", hs.ManualScheduler(backend)) as model:
        model.run(feeds)
        tracemalloc.start()
        model.run(feeds)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 200_000


@pytest.mark.parametrize(
    "model",
    [
        one_op("ConvTranspose", (2, 32, 64, 64), (32, 32, 3, 3), (32,), strides=[2, 2], pads=[1] * 4),
        one_op("ReduceMean", (4, 512, 512), np.array([0])),
        one_op("ReduceMean", (4, 512, 512), np.array([0]), dtype=np.int32),
        one_op("Pad", (8, 256, 256), np.array([1] * 6)),
        one_op("Pad", (8, 256, 256), np.array([1] * 6), mode="reflect"),
        one_op("Expand", (512, 1), np.array([4, 512, 512])),
        one_op("Gather", (8, 512), Input((256, 2), np.int32)),
        one_op("Gather", (512, 8), Input((256, 2), np.int64), axis=-1),
        one_op("Resize", (1, 8, 128, 128), "", np.float32([1, 1, 2, 2]), mode="cubic"),
        one_op("LayerNormalization", (512, 512), (512,), (512,), outputs=3),
        one_op("MaxPool", (1, 8, 256, 256), kernel_shape=[3, 3], pads=[1] * 4, outputs=2),
        one_op("Where", Input((512, 1), bool), (512, 512), (512,)),
        one_op("Cast", (512, 512), to=onnx.TensorProto.INT64),
        one_op("Pow", (512, 512), Input((512,), np.int64)),
        *(one_op(op_type, (512, 512), opset=20) for op_type in ("Gelu", "HardSwish", "LogSoftmax")),
        *(one_op(f"Reduce{kind}", (4, 512, 512), np.array([0])) for kind in ("L2", "Max", "Prod", "LogSumExp")),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_a_numpy_kernel_allocates_nothing_large(model):
    graph = hs.load_graph(model)
    (op,), feeds = graph.ops, random_feeds(graph)
    outs = {x.name: np.empty(x.shape, x.dtype) for x in op.outputs}
    call = load_backend("numpy").bind(bare_site(op, outs.values()), *feeds.values())
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200_000
    assert_close(outs, hs.interpret(graph, feeds))


@each_integer_case
def test_integer_results_are_exact(model, feeds, expected):
    graph = hs.load_graph(model)
    assert [result.tolist() for result in hs.interpret(graph, feeds).values()] == [expected]
    assert_backends_match_interpreter(graph, feeds)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="builds for an older x86 processor")
@pytest.mark.parametrize(
    ("cpu", "features", "target", "op_types", "least"),
    [
        ("haswell", "+avx,+avx2,+fma,-avx512f", "AVX", [], 600),
        # LLVM ignores a feature that x86 lacks, so this runs NEON's tile shape, in SSE's instructions.
        ("nehalem", "+sse4.2,-avx,+neon", "NEON", ["Conv", "ConvTranspose", "MatMul", "Gemm"], 50),
        # LLVM obeys the later of two, so this runs AVX-512's tile shape, in AVX2's instructions.
        ("haswell", "+avx,+avx2,+fma,+avx512f,-avx512f", "AVX-512", ["Conv", "ConvTranspose", "MatMul", "Gemm"], 50),
        ("nehalem", "+sse4.2,-avx", "128-bit", ["MatMul", "Gemm"], 15),
    ],
)
def test_kernels_are_right_with_other_vectors(cpu, features, target, op_types, least):
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "tests.support.numba_kernels", target, *op_types]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    checked = done.stdout.splitlines()
    assert done.returncode == 0, (checked[-1:], done.stderr)
    assert len(checked) >= least


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("AveragePool", {"kernel_shape": [32, 32]}),
        ("LRN", {"size": 3}),
        *((f"Reduce{kind}", {}) for kind in ("Mean", "LogSum", "L2", "LogSumExp")),
    ],
)
def test_float16_sums_do_not_overflow(op_type, attributes):
    graph = hs.load_graph(one_op(op_type, (1, 3, 32, 32), dtype=np.float16, **attributes))
    assert_backends_match_interpreter(graph, {"x0": np.full((1, 3, 32, 32), 300)}, 1e-3)


def in_dtype(model, dtype):
    """The same model, with each float32 operand in another dtype."""
    graph = hs.load_graph(model)
    (op,) = graph.ops

    def retyped(x):
        if x.dtype != np.float32:
            return x
        return replace(x, dtype=np.dtype(dtype), value=None if x.value is None else x.value.astype(dtype))

    tensors = {x: retyped(x) for x in op.inputs + op.outputs}
    inputs, outputs = (tuple(map(tensors.get, own)) for own in (op.inputs, op.outputs))
    op = replace(op, inputs=inputs, outputs=outputs)
    return replace(graph, inputs=tuple(map(tensors.get, graph.inputs)), outputs=outputs, ops=(op,))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-2), (np.float64, 1e-9)])
def test_other_floats_work_too(dtype, tolerance):
    graphs = [in_dtype(model, dtype) for model in MODELS[::5] if model.graph.node[0].op_type != "Cast"]
    assert len(graphs) > 100
    for graph in graphs:
        assert_backends_match_interpreter(graph, random_feeds(graph), tolerance)


def on_numba(model, *arrays):
    graph = hs.load_graph(model)
    assert all(map(load_backend("numba").takes, graph.ops))
    feeds = {x.name: array for x, array in zip(graph.inputs, arrays, strict=True)}
    with hs.compile(graph, "single", hs.ManualScheduler("numba")) as compiled:
        return *compiled.run(feeds).values(), *hs.interpret(graph, feeds).values()


SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, -2, 3, -2.5, 1e-42, 3e38, -3e38, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize(
    ("op_type", "attributes", "floor"),
    [("Tanh", {}, 0), ("Erf", {}, 0), ("Log", {}, 0), ("Gelu", {}, 2e-7), ("Gelu", {"approximate": "tanh"}, 2e-7)],
)
def test_vector_curves_are_accurate_over_their_whole_range(op_type, attributes, floor):
    wide = np.geomspace(1e-44, 1e38, 3000)
    x = np.concatenate([np.linspace(-8, 8, 20001), wide, -wide, SPECIAL]).astype(np.float32)
    actual, expected = on_numba(one_op(op_type, x.shape, opset=20, **attributes), x)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=floor + 2e-45)


def test_vector_powers_follow_every_special_case():
    actual, expected = on_numba(one_op("Pow", (len(SPECIAL), 1), SPECIAL.shape), SPECIAL[:, None], SPECIAL)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_a_long_vector_sum_keeps_its_precision():
    actual, expected = on_numba(one_op("ReduceSum", (1 << 22,)), np.full(1 << 22, 0.1, np.float32))
    np.testing.assert_allclose(actual, expected, rtol=2e-5)


@pytest.mark.parametrize(
    ("model", "values"),
    [
        (one_op("Cast", (4,), to=onnx.TensorProto.INT32, dtype=np.int64), [2**53 + 1, -(2**62) - 3, -1, 0]),
        (one_op("Cast", (4,), to=onnx.TensorProto.BOOL), [np.nan, -0.0, 1e-40, 256]),
        (one_op("Cast", (4,), to=onnx.TensorProto.INT64, dtype=np.int8), [-128, 127, -1, 0]),
        (one_op("Greater", (4,), np.int64(2**53), dtype=np.int64), [2**53 + 1, 2**53, -1, 0]),
        (one_op("Where", np.bool_([1, 1, 0, 1]), (4,), np.int64(-1), dtype=np.int64), [0x7F800001, -(2**63), 0, 1]),
        (one_op("Transpose", (2, 2), dtype=np.int32), [[0x7F800001, -1], [1, -(2**31)]]),
        (one_op("MaxPool", (1, 1, 4), kernel_shape=[2], pads=[1, 1], outputs=2), [[[-np.inf, -np.inf, 2, 2]]]),
    ],
    ids=lambda each: each.graph.node[0].op_type if isinstance(each, onnx.ModelProto) else "",
)
def test_extreme_values_are_exact(model, values):
    graph = hs.load_graph(model)
    assert load_backend("numba").takes(graph.ops[0])
    assert_backends_match_interpreter(graph, {graph.inputs[0].name: values}, tolerance=0)


@pytest.mark.parametrize(
    "model",
    [
        one_op("Conv", (1, 0, 5, 5), (3, 0, 3, 3), (3,), pads=[1] * 4),
        one_op("Conv", (1, 2, 0, 4), (3, 2, 2, 2), (3,), pads=[1] * 4),
        one_op("Conv", (1, 2, 0, 4), (2, 1, 2, 2), group=2, pads=[1] * 4),
        one_op("ConvTranspose", (1, 0, 2, 2), (0, 3, 2, 2), (3,)),
        one_op("ConvTranspose", (1, 2, 5, 1), (2, 3, 2, 3), strides=[3, 1]),
        one_op("MaxPool", (1, 2, 0, 4), kernel_shape=[2, 2], pads=[1] * 4, outputs=2),
        one_op("AveragePool", (1, 2, 0, 4), kernel_shape=[2, 2], pads=[1] * 4, count_include_pad=1),
        one_op("Gemm", (0, 3), (4, 0), transA=1, transB=1),
        one_op("MatMul", (0,), (0,)),
        one_op("MatMul", (3, 0), np.zeros((0, 4), np.float32)),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_thin_and_empty_operands(model):
    graph = hs.load_graph(model)
    assert load_backend("numba").takes(graph.ops[0])
    assert_backends_match_interpreter(graph, random_feeds(graph))


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("index", [3, -4, 2**62])
def test_an_index_out_of_range_fails_that_run_alone(backend, index):
    graph = hs.load_graph(one_op("Gather", np.float32([5, 6, 7]), Input((2,), np.int64), name="look"))
    with hs.compile(graph, "single", hs.ManualScheduler(backend)) as model:
        with pytest.raises(hs.KernelError, match=r"op 'look' \(Gather\) failed: an index is outside -3 to 2"):
            model.run({"x1": [0, index]})
        assert model.run({"x1": [-3, 2]})["look_out"].tolist() == [5, 7]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax_keeps_a_probability_near_one(backend, axis):
    x = np.float32([[0, -20], [-20, 0]])
    with hs.compile(
        hs.load_graph(one_op("LogSoftmax", (2, 2), axis=axis)), "single", hs.ManualScheduler(backend)
    ) as model:
        (y,) = model.run({"x0": x}).values()
    np.testing.assert_allclose(y, x - np.log1p(np.exp(-20.0)), rtol=1e-5)


def test_a_half_power_is_not_a_square_root_at_minus_infinity():
    graph, feeds = hs.load_graph(one_op("Pow", (3,), np.float32(0.5))), {"x0": np.float32([-np.inf, 4, -4])}
    [result] = hs.interpret(graph, feeds).values()
    np.testing.assert_array_equal(result, [np.inf, 2, np.nan])
    assert_backends_match_interpreter(graph, feeds)
