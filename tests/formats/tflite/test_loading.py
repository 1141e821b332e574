"""What a loaded graph looks like, and what becomes of files that cannot be loaded."""

import pickle
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.formats.task_graphs import may_hold_problem
from hesched.formats.tflite.loading import graph_from_bytes
from hesched.graph.feeds import random_feeds
from tests.formats.tflite.test_operators import assert_agrees, sparse_model
from tests.support.lite_cases import CASES, built, lstm, svdf
from tests.support.lite_models import SAME, VALID, LiteBuilder, litert_outputs, loaded, normal, small_network

PUBLIC = Path(__file__).parents[4] / "shared" / "models"


@pytest.mark.parametrize("is_circle", [False, True])
def test_a_network_is_transposed_only_at_its_ends_and_keeps_the_files_names(is_circle):
    graph = loaded(small_network(is_circle).data())
    assert repr(graph).endswith("(image: float32[1x8x8x3]) -> (scores: float32[1x5])>")
    types = "Transpose Conv Conv Add MaxPool Transpose Reshape Gemm Softmax"
    assert [op.type for op in graph.ops] == types.split()
    named = {op.name: op for op in graph.ops}
    assert {"project", "sum", "pool", "fc", "scores"} < named.keys()
    first = named["net/Relu6;net/Conv2D"]
    assert (first.absorbed, first.attrs["clip"], first.attrs["window"][0].before) == (("pad",), (0, 6), 1)
    feeds = random_feeds(graph)
    expected = litert_outputs(small_network().data(), feeds)["scores"]
    np.testing.assert_allclose(hs.interpret(pickle.loads(pickle.dumps(graph)), feeds)["scores"], expected, rtol=1e-4)


@pytest.mark.parametrize(("value", "is_output", "pads"), [(0, False, 0), (0, True, 1), (1, False, 1)])
def test_a_pad_is_folded_only_if_it_is_zero_and_only_the_window_sees_it(value, is_output, pads):
    b = LiteBuilder()
    operands = [b.input((1, 7, 6, 2)), b.constant([[0, 0], [1, 2], [0, 1], [0, 0]]), b.constant(np.float32(value))]
    padded = b.op("PADV2", operands)
    y = b.conv(padded, normal(3, 3, 3, 2), padding=SAME, strideH=2, strideW=2)
    graph = assert_agrees(b.data(y, *[padded] * is_output))
    assert [op.type for op in graph.ops].count("Pad") == pads


def test_shape_arithmetic_is_folded_for_the_shape_that_is_given():
    b = LiteBuilder()
    x = b.input((1, 2, 3), name="x", shapeSignature=[-1, 2, 3])
    shape = b.op("SHAPE", [x], b.tensor((3,), "int32"), "Shape", outType=2)
    bounds = map(b.constant, ([0], [1], [1]))
    batch = b.op("STRIDED_SLICE", [shape, *bounds], b.tensor((), "int32"), "StridedSlice", shrinkAxisMask=1)
    wanted = b.op("PACK", [batch, b.constant(6)], b.tensor((2,), "int32"), "Pack", valuesCount=2)
    b.op("RESHAPE", [x, wanted], b.tensor((1, 6), shapeSignature=[-1, 6]))
    assert loaded(b.data()).outputs[0].shape == (1, 6)
    graph = loaded(b.data(), {"x": (4, 2, 3)})
    assert ([op.type for op in graph.ops], graph.outputs[0].shape) == (["Reshape"], (4, 6))
    with pytest.raises(hs.InputError, match=r"cannot have shape 4x3x3: the model says \?x2x3"):
        loaded(b.data(), {"x": (4, 3, 3)})
    with pytest.raises(hs.InputError, match="unknown input or dimension 'y'"):
        loaded(b.data(), {"y": 4})


def test_names_that_are_shared_or_empty_are_made_unique():
    b = LiteBuilder()
    x = b.input((3,), name="x")
    for name in ("", "y", "x", "y"):
        x = b.op("NEG", [x], b.tensor(name=name))
    assert [op.name for op in assert_agrees(b.data()).ops] == ["tensor_1", "y_1", "x_1", "y"]


def test_generated_inputs_span_their_levels_and_stay_within_their_tables():
    b = LiteBuilder()
    x, ids = b.input((7, 900), "int8", (0.1, 3), name="mask"), b.input((50,), "int32", name="ids")
    b.op("EMBEDDING_LOOKUP", [ids, x], b.tensor((), "int8", (0.1, 3)))
    feeds = random_feeds(loaded(b.data()))
    assert [(x.min(), x.max()) for x in feeds.values()] == [(-128, 127), (0, 6)]


def test_all_that_is_not_covered_is_named_in_one_error():
    b = LiteBuilder()
    x = b.input((3,))
    b.op("COS", [x])
    for kind, custom in (("SIN", None), ("CUSTOM", "Detect"), ("NEG", None), ("SIN", None), ("CUSTOM", "NEG")):
        x = b.op(kind, [x], custom=custom)
    named = r"not covered: SIN \(2 times\), the custom operator 'Detect', the custom operator 'NEG'\."
    with pytest.raises(hs.InputError, match=named):
        loaded(b.data())


def test_a_file_is_known_by_its_content():
    data = small_network().data()
    assert len(loaded(data, name="model.json").ops) == 9
    assert not may_hold_problem("model.json")
    with pytest.raises(hs.InputError, match="lacks the identifier"):
        loaded(b"nonsense", name="model.tflite")


def test_weights_may_lie_after_the_flatbuffer():
    b, weights = LiteBuilder(), normal(8)
    b.op("ADD", [b.input((8,), name="x"), b.constant(weights)], None, "Add")
    b.model.buffers[-1] = b.new("Buffer", offset=1001, size=weights.nbytes)
    data = b.data().ljust(1001, b"\0") + weights.tobytes()
    (result,) = hs.interpret(loaded(data), {"x": np.zeros(8)}).values()
    assert result.tolist() == weights.tolist()
    with pytest.raises(hs.InputError, match="cut off: a buffer lies beyond its end"):
        loaded(data[:-1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda b: vars(b.graph.operators[1]).update(inputs=[2, 99]), "refers to tensor 99"),
        (lambda b: vars(b.graph.operators[1]).update(opcodeIndex=70), "operator code 70"),
        (lambda b: vars(b.graph.tensors[4]).update(buffer=50), "refers to buffer 50"),
        (lambda b: vars(b.graph.tensors[4]).update(shape=[4, 3, 3, 30]), "needs 4320 bytes, and has 432"),
        (lambda b: vars(b.graph.tensors[4]).update(shape=[2**20, 2**10, 3, 3]), "past a limit"),
        (lambda b: vars(b.graph.tensors[3]).update(shape=[1, 8, 7, 4]), "gives 1x8x8x4, but the file says 1x8x7x4"),
        (lambda b: vars(b.graph.tensors[0]).update(type=5), "type STRING"),
        (lambda b: b.graph.operators.insert(0, b.graph.operators.pop(1)), "nothing writes"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(spoil, message):
    b = small_network()
    spoil(b)
    with pytest.raises(hs.InputError, match=message):
        loaded(b.data())


def test_a_file_that_is_cut_off_anywhere_is_refused():
    data = small_network().data()
    for length in range(0, len(data) - 16, 7):  # Its last bytes may be padding.
        with pytest.raises(hs.InputError, match="damaged"):
            graph_from_bytes(data[:length], "model", {})


def flipped(data, random):
    spoilt = bytearray(data)
    for place in random.integers(len(data), size=random.integers(1, 4)):
        spoilt[place] = random.choice([spoilt[place] ^ 1 << random.integers(8), 0, 1, 127, 255])
    return bytes(spoilt)


@pytest.mark.slow
def test_flipped_bytes_cause_no_other_error_nor_much_work():
    files = [built(case, mode)[0] for case in CASES for mode in ("float32", *case.quantized.split()[:1])]
    files += [small_network(is_circle=True).data(), lstm(is_hybrid=True), svdf("int8"), sparse_model()] * 10
    random, longest = np.random.default_rng(0), 0.0
    tracemalloc.start()
    try:
        for data in files * 3:
            started = time.process_time()
            with suppress(hs.InputError):
                graph_from_bytes(flipped(data, random), "model", {})
            longest = max(longest, time.process_time() - started)
        assert tracemalloc.get_traced_memory()[1] < 2**29
    finally:
        tracemalloc.stop()
    assert longest < 10


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public models are not beside the project")
@pytest.mark.parametrize("path", sorted(PUBLIC.glob("*.tflite")), ids=lambda path: path.stem)
def test_a_public_model_agrees_with_litert(path):
    graph = hs.load_graph(path)
    feeds = random_feeds(graph)
    ours = hs.interpret(graph, feeds)
    assert not graph.fallback_ops
    for name, theirs in litert_outputs(path.read_bytes(), feeds).items():
        rtol, atol = (1e-4, 1e-4) if theirs.dtype.kind == "f" else (0, 2)
        np.testing.assert_allclose(ours[name].astype(float), theirs, rtol, atol)


def test_an_error_says_which_open_extents_were_assumed():
    b = LiteBuilder()
    b.conv(b.input((1, 1, 1, 1), name="audio", shapeSignature=[1, 1, -1, 1]), normal(2, 1, 9, 1), padding=VALID)
    with pytest.raises(hs.InputError, match=r"'audio' as 1x1x1x1, which --shape can change: .*does not fit"):
        loaded(b.data())
    assert loaded(b.data(), {"audio": (1, 1, 12, 1)}).outputs[0].shape == (1, 1, 4, 2)
