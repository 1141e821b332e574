"""ONNX's own node tests. Each runs once, whichever of these asks first."""

import onnx
import pytest

from experiments.benchmarks import conformance
from experiments.benchmarks.conformance import as_they_are, op_type, plain_cases, reason_for, with_kernels_only

pytestmark = pytest.mark.slow

OF_THE_ZOO = """Add AveragePool BatchNormalization Concat Conv Dropout Gemm GlobalAveragePool LRN MaxPool Mul Relu
    Reshape Softmax Sum Transpose Unsqueeze"""
OF_MODERN_NETWORKS = """MatMul LayerNormalization Gelu Erf Gather Slice Split Where Cast CastLike Expand Pad Clip
    HardSwish Resize ConvTranspose Sub Div Sqrt ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2
    ReduceSumSquare ReduceLogSum ReduceLogSumExp"""


def float32_inference(op_types):
    return [case for case in plain_cases() if op_type(case) in op_types and conformance.is_float32_inference(case)]


def test_every_case_passes_or_is_listed_with_a_reason():
    failures = {name: fault for name, (_, fault) in as_they_are().items() if fault}
    assert {name: fault for name, fault in failures.items() if not reason_for(name)} == {}
    assert len(as_they_are()) > 1000
    assert len(failures) <= 0.05 * len(as_they_are())
    assert set(map(reason_for, failures)) == set(conformance.EXCLUSIONS)


def test_no_backend_fails_a_case_that_it_takes():
    faults = {name: own for name, own in with_kernels_only().items() if any(own.values()) and not reason_for(name)}
    assert faults == {}
    assert {backend for own in with_kernels_only().values() for backend in own} >= {"numpy", "numba"}


def test_numpy_takes_every_float32_inference_case_of_the_networks_ops():
    required = set(f"{OF_THE_ZOO} {OF_MODERN_NETWORKS}".split())
    cases = float32_inference(required)
    assert set(map(op_type, cases)) == required
    assert [case.name for case in cases if "numpy" not in with_kernels_only()[case.name]] == []


def test_numba_takes_all_products_and_every_convolution_and_pool_of_images():
    windows = float32_inference({"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool"})
    cases = float32_inference({"Gemm", "MatMul"}) + [case for case in windows if case.data_sets[0][0][0].ndim == 4]
    assert {"Gemm", "MatMul", "Conv", "MaxPool"} <= set(map(op_type, cases))
    assert [case.name for case in cases if "numba" not in with_kernels_only()[case.name]] == []


def test_the_table_in_the_docs_is_current():
    written = conformance.PAGE.read_text()
    if f"onnx {onnx.__version__}." not in written:
        pytest.skip("the table counts the cases of another version of onnx")
    assert written == conformance.page(), "run experiments/benchmarks/conformance.py"
