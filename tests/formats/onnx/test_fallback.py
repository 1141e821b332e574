import json
import pickle
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import hesched as hs
from hesched.backends import load_backend
from hesched.compiler.subtensors import Form, Subtensors
from hesched.graph.feeds import random_feeds
from hesched.graph.rewrites import rewritten
from hesched.graph.rewrites.granularity import cut_of
from hesched.profiling.estimator import Estimator
from hesched.profiling.keys import Keys, software_of
from hesched.profiling.problems import unmeasured_problem
from tests.support.extras import each_library, without_onnxruntime  # noqa: F401
from tests.support.faults import tamper
from tests.support.models import Builder, assert_close, inception_block, one_op, random_model, run_onnxruntime, saved
from tests.support.op_cases import MODELS
from tests.support.plans import random_plan


def parsed(text, opset=19):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 3]> model {text}')


def loop(inputs, outputs="float[2, 3] y, float[N, 2, 3] all", *, goes_on="Identity (going)", trips=3):
    return parsed(f"""(float[2, 3] x, int64 n) => ({outputs}) <int64 trips = {{{trips}}}, bool yes = {{1}}> {{
        step = Tanh (x)
        y, all = Loop ({inputs}, x) <body = b (int64 i, bool going, float[2, 3] sum)
                                               => (bool next, float[2, 3] more, float[2, 3] each) {{
            one = Constant <value_int = 1> ()
            next = {goes_on}
            more = Add (sum, step)
            each = Sin (more)
        }}>
    }}""")


BRANCHES = parsed("""(float[2, 3] x, bool flag) => (float[3, 2] z) {
    e = Exp (x)
    y = If (flag) <
        then_branch = a () => (float[3, 2] p) { s = Shape (e)  back = Constant <value_ints = [1, 0]> ()
                                                t = Gather (s, back)  p = Reshape (e, t) },
        else_branch = b () => (float[3, 2] q) {
            q = If (flag) <then_branch = c () => (float[3, 2] r) { r = Transpose (e) },
                           else_branch = d () => (float[3, 2] u) { u = Transpose (x) }>
        }>
    z = Relu (y)
}""")
STATIC = {
    "branches that capture": BRANCHES,
    "a for loop": loop("trips, yes"),
    "a loop with no condition": loop('trips, ""'),
    "a loop of no trips": loop("trips, yes", trips=0),
    "a scan": parsed("""(float[4, 3] x, float[3] h) => (float[3] last, float[4, 3] all) {
        w = Neg (h)
        last, all = Scan (h, x) <num_scan_inputs = 1, body = b (float[3] s, float[3] row) => (float[3] t, float[3] o) {
            m = Mul (row, w)  t = Add (s, m)  o = Softmax (t) }>
    }"""),
    "several results": parsed(
        "(float[3, 5] x) => (float[3, 2] v, int64[3, 2] i) <int64[1] k = {2}> {v, i = TopK (x, k)}"
    ),
    "quantised by a run-time scale": parsed("""(float[3, 2] x) => (uint8[3, 2] y, float s) {
        q, s, zero = DynamicQuantizeLinear (x)
        n = Neg (x)
        y = QuantizeLinear (n, s, zero)
    }"""),
    "classic learning": parsed("""(float[4, 2] x) => (float[4, 1] y) {
        s = ai.onnx.ml.Scaler <offset = [1.0, 2.0], scale = [0.5, 3.0]> (x)
        y = ai.onnx.ml.LinearRegressor <coefficients = [2.0, -1.0], intercepts = [4.0]> (s)
    }"""),
    "refused by a rule": one_op("Pow", (2, 3), np.int32(2), dtype=np.int32),
    "known by a later name": one_op("Scatter", (3,), np.array([2]), np.float32([9]), opset=10),
    "dequantised at opset 10": one_op("DequantizeLinear", (3,), np.float32(-2), np.int8(1), opset=10, dtype=np.int8),
    "fractional indices": one_op("OneHot", (9,), np.float32(3), np.float32([0, 1])),
    "regions": one_op(
        "MaxRoiPool", (2, 2, 9, 9), np.float32([[0, 1, 1, 7, 6], [1, -3, 2.5, 20, 9]]), pooled_shape=[2, 3]
    ),
    "regions before opset 16": one_op("RoiAlign", (1, 2, 4, 5), np.float32([[0, 0, 2, 2.5]]), np.array([0]), opset=11),
    "a scale for each group": one_op(
        "GroupNormalization", (2, 6, 3), np.float32([2, 3]), np.float32([1, -1]), num_groups=2, opset=18
    ),
    "default axes": one_op("MeanVarianceNormalization", (2, 3, 4, 5), opset=13),
    "unpooled to a given shape": parsed("""(float[1, 2, 4] x) => (float[1, 2, 4] y) <int64[3] shape = {1, 2, 4}> {
        peaks, places = MaxPool <kernel_shape = [2], strides = [2]> (x)
        y = MaxUnpool <kernel_shape = [2], strides = [2]> (peaks, places, shape)
    }"""),
    "one spatial axis, quantised by channel": parsed("""(uint8[1, 1, 5] x, uint8 zero) => (uint8[1, 2, 4] y)
        <uint8[2, 1, 2] w = {1, 2, 7, 3}, float[2] scales = {0.31, 0.73}, float one = {1}> {
        y = QLinearConv (x, one, zero, w, scales, zero, one, zero)
    }"""),
    "one spatial axis, and a zero point in a list": one_op(
        "ConvInteger", (1, 1, 5), np.uint8([[[1, 2]], [[7, 3]]]), "", np.uint8([2]), dtype=np.uint8
    ),
    "a scalar": one_op("Softsign", ()),
    "one input twice": one_op("PRelu", (2, 3), "x0"),
}
INTERPRETED = {
    "NonZero": one_op("NonZero", (2, 3)),
    "trips from an input": loop("n, yes"),
    "a loop that may stop": loop("trips, yes", goes_on="Less (i, one)"),
    "a while loop": loop('"", yes', goes_on="Less (i, one)"),
    "branches that differ": parsed("""(float[2, 3] x, bool flag) => (float[A, B] y) {
        y = If (flag) <then_branch = a () => (float[3, 2] p) { p = Transpose (x) },
                       else_branch = b () => (float[2, 3] q) { q = Neg (x) }>
    }"""),
    "a sequence": parsed("""(float[2, 3] x) => (float[4, 3] z) {
        s = SequenceConstruct (x, x)  y = ConcatFromSequence <axis = 0> (s)  z = Relu (y)
    }"""),
    "bfloat16": parsed("(float[5] x) => (float[5] y) { b = Cast <to = 16> (x)  y = Cast <to = 1> (b) }"),
}


def validated(model, platform="single"):
    graph, platform = hs.load_graph(model), hs.load_platform(platform)
    return hs.validate(graph, platform, random_plan(graph, platform, 0))


@pytest.mark.usefixtures("each_library")
@pytest.mark.parametrize("name", STATIC)
def test_a_fallback_op_is_compiled_and_agrees_with_onnxruntime(name, islands):
    graph = hs.load_graph(STATIC[name])
    assert graph.fallback_ops
    with hs.compile(graph, islands, random_plan(graph, islands, 1)) as model:
        for feeds in (random_feeds(graph, 0), random_feeds(graph, 1)):
            assert_close(model.run(feeds), run_onnxruntime(STATIC[name], feeds))


@pytest.mark.usefixtures("each_library")
@pytest.mark.parametrize("name", INTERPRETED)
def test_what_cannot_be_planned_for_is_interpreted_with_a_warning(name):
    graph = hs.load_graph(INTERPRETED[name])
    with pytest.warns(hs.HeschedWarning, match="will run in the interpreter: op .* known before the run"):
        model = hs.compile(graph)
    for feeds in (random_feeds(graph, 0), random_feeds(graph, 1)):
        assert_close(model.run(feeds), run_onnxruntime(INTERPRETED[name], feeds))


@pytest.mark.usefixtures("each_library")
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "gates", "activations", "options"),
    [
        ("RNN", 1, ["Relu"], {"clip": 0.8}),
        ("GRU", 3, ["HardSigmoid", "Softsign"], {"activation_alpha": [0.3] * 2, "activation_beta": [0.4] * 2}),
        ("GRU", 3, ["Sigmoid", "Tanh"], {"linear_before_reset": 1, "clip": 0.8}),
        ("LSTM", 4, ["Sigmoid", "Relu", "Softsign"], {"clip": 0.8}),
        ("LSTM", 4, ["Sigmoid", "Tanh", "Tanh"], {"input_forget": 1}),
    ],
)
def test_recurrent_ops_heed_lengths_clips_and_activations(op_type, gates, activations, options, direction):
    ways = 2 if direction == "bidirectional" else 1
    operands = [(4, 3, 2), (ways, gates * 5, 2), (ways, gates * 5, 5), (ways, gates * 10), np.int32([4, 2, 0])]
    operands += [(ways, 3, 5)] * (2 if op_type == "LSTM" else 1)
    model = one_op(op_type, *operands, hidden_size=5, direction=direction, activations=activations * ways, **options)
    for name in ("hidden", "memory") if op_type == "LSTM" else ("hidden",):
        model.graph.node[0].output.append(name)
        model.graph.output.add(name=name)
    feeds = random_feeds(graph := hs.load_graph(model))
    assert_close(hs.interpret(graph, feeds), run_onnxruntime(model, feeds))


def test_multinomial_draws_by_the_probabilities():
    graph = hs.load_graph(one_op("Multinomial", (1, 3), sample_size=10_000, seed=1.0))
    (drawn,) = hs.interpret(graph, {"x0": np.log([[1, 2, 7]])}).values()
    assert np.bincount(drawn[0]) / 10_000 == pytest.approx([0.1, 0.2, 0.7], abs=0.02)


def test_a_constant_condition_leaves_only_its_branch():
    text = """(float[1, 3] x) => (float[3] z) <int64 three = {3}> {
        size = Size (x)  flag = Equal (size, three)
        y = If (flag) <then_branch = a () => (float[3] t) { t = Squeeze (x) },
                       else_branch = b () => (float[1, 3] t) { t = Sin (x) }>
        z = If (flag) <then_branch = c () => (float[3] t) { t = Neg (y) },
                       else_branch = d () => (float[3] t) { t = Cos (y) }>
    }"""
    graph = hs.load_graph(parsed(text))
    assert [op.type for op in rewritten(graph).ops][:2] == ["Squeeze", "Neg"]
    assert hs.interpret(graph, {"x": [[1, 2, 3]]})["z"].tolist() == [-1, -2, -3]


@pytest.mark.usefixtures("each_library")
def test_weights_of_four_bits_fold_or_stay_inside_their_op():
    build = Builder(opset=21)
    build.constants.append(onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [3], [-8, 1, 7]))
    folded, scaled = (build.node("DequantizeLinear", "w", scale) for scale in (np.float32(2), build.input("s", ())))
    with hs.compile(hs.load_graph(build.model(build.node("Add", folded, scaled)))) as model:
        assert model.run({"s": 1})["add2_out"].tolist() == [-24, 3, 21]


@pytest.mark.usefixtures("each_library")
def test_a_shape_that_a_model_declares_wrongly_is_caught_in_the_run():
    model = parsed("""(float[2, 3] x) => (float[2, 1, 3] y) {
        y = Scan (x) <num_scan_inputs = 1, body = b (float[3] row) => (int64[1, 2] o) { o = NonZero (row) }>
    }""")
    with hs.compile(hs.load_graph(model)) as compiled, pytest.raises(hs.HeschedError, match="shape 2x1x3, but"):
        compiled.run({"x": np.ones((2, 3))})


def test_no_rewrite_takes_a_fallback_op_for_the_op_of_the_same_name():
    build = Builder()
    dropped = build.node("Dropout", build.input("x", (64,)), np.float32(0.5), np.True_, name="drop")
    graph = rewritten(hs.load_graph(build.model(build.node("Relu", dropped))))
    assert [(op.type, op.is_fallback) for op in graph.ops] == [("Dropout", True), ("Relu", False)]


def test_nothing_fuses_splits_views_or_takes_a_fallback_op_of_a_defined_type():
    node = hs.load_graph(one_op("Sin", (2,))).ops[0].attrs["node"]
    for model in [inception_block(2), *map(random_model, range(10)), *MODELS[::7]]:
        graph = hs.load_graph(model)
        ops = tuple(replace(op, attrs={"node": node}, is_fallback=True) for op in graph.ops)
        graph = replace(graph, ops=ops)
        assert [op.signature for op in rewritten(graph).ops] == [op.signature for op in ops]
        assert all(Subtensors(graph)[Form(x)].owner == Form(x) for x in graph.producers)
        assert not any(map(cut_of, ops))
        assert not any(load_backend(name).takes(op) for name in ("numba", "cupy") for op in ops)


def test_the_key_covers_attributes_bodies_counts_and_opset_but_not_names():
    def signature(model):
        return hs.load_graph(model).ops[-1].signature

    models = [one_op("Elu", (2,), alpha=1.0), one_op("Elu", (2,), alpha=2.0), one_op("Elu", (2,), alpha=1.0, opset=22)]
    models += [loop('trips, ""'), loop('trips, ""', goes_on="Not (going)")]
    models += [one_op("CumSum", (2, 2), np.int64(axis)) for axis in (0, 1)]
    signatures = list(map(signature, models))
    assert len(set(signatures)) == len(models)
    assert signature(one_op("Elu", (2,), alpha=1.0, name="other")) == signatures[0]


def test_a_timing_names_the_libraries_and_a_plan_does_not(monkeypatch):
    def key_and_fingerprints():
        graph, platform = hs.load_graph(one_op("Sin", (2,))), hs.load_platform("single")
        (key,) = Keys(graph, platform).ops.values()
        return key, (graph.fingerprint, platform.fingerprint)

    key, fingerprints = key_and_fingerprints()
    assert (key.name, key.backend) == ("Sin", "numpy")
    assert key.libraries.endswith(f"; onnxruntime {onnxruntime.__version__}, else onnx.reference {onnx.__version__}")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(onnx, "__version__", "0.1")
    other, same = key_and_fingerprints()
    assert other.libraries.endswith("; onnx.reference 0.1")
    assert same == fingerprints


def test_an_estimate_never_passes_between_a_fallback_op_and_its_namesake(db):
    platform = hs.load_platform("single")
    whole, floating = (hs.load_graph(one_op("Pow", (9,), (9,), dtype=dtype)) for dtype in (np.int32, np.float32))
    hs.profile(whole, platform, db)
    estimator = Estimator(db, software_of(platform))
    assert {estimator.seconds(key) for key in Keys(floating, platform).ops.values()} == {None}


SQUARE_WAVE = parsed("""(float[8] x) => (float[8] y) {
    [wave] s = Sin (x)  [sign] y = Sign (s)
}""")


def two_devices(traits):
    Path("two.toml").write_text(f'[[devices]]\nname = "a"\n{traits}\n[[devices]]\nname = "b"\n')
    return hs.load_platform("two.toml")


@pytest.mark.parametrize(("name", "devices"), [("Sign", ["a", "b"]), ("onnx.reference", ["b", "b"])])
def test_a_platform_file_and_a_rule_know_a_fallback_op_by_its_type_and_by_the_common_name(name, devices):
    graph = hs.load_graph(SQUARE_WAVE)
    refusing = unmeasured_problem(graph, two_devices(f'unsupported = ["{name}"]'))
    assert refusing.op_types == ("Sin", "Sign")
    assert [slot.device for slot in hs.schedule(refusing, "manual").tasks] == devices

    unmeasured_problem(graph, two_devices("")).save("problem.json")
    plan = hs.schedule(hs.load_problem("problem.json"), f"manual:default=a,{name}=b")
    assert [slot.device for slot in plan.tasks] == devices


def test_a_platform_with_no_backend_for_fallback_ops_runs_them_on_the_cores_that_allow_it(db, each_library):  # noqa: F811
    core = '[[devices]]\nname = "{}"\nbackends = ["numba"]\n'
    Path("numba.toml").write_text(core.format("a") + 'unsupported = ["Sin"]\n' + core.format("b"))
    Path("none.toml").write_text(core.format("a") + 'unsupported = ["Sin"]\n')
    graph = hs.load_graph(SQUARE_WAVE)
    row = hs.compare(graph, "manual", "numba.toml", db).rows[0]
    assert (row.valid, row.validation.fallback_libraries) == (True, (each_library,))
    assert [(slot.device, slot.backend) for slot in row.plan.tasks] == [("b", "numba"), ("a", "numba")]
    with pytest.raises(hs.InputError, match=r"no device takes .*Sin"):
        hs.profile(graph, "none.toml", db)
    assert {device.name for _, device, _ in Keys(graph, two_devices('backends = ["numba"]')).ops} == {"b"}


def test_a_fallback_ops_own_type_goes_before_the_common_name():
    graph = hs.load_graph(SQUARE_WAVE)
    platform = two_devices('slowdown = {"onnx.reference" = 2, Sin = 3, TreeEnsemble = 4, FusedConv = 5}')
    keys = [key for (_, device, _), key in Keys(graph, platform).ops.items() if device.name == "a"]
    assert [key.emulation.split(",")[0] for key in keys] == ["emulated: slowdown 3.0", "emulated: slowdown 2.0"]
    plan = hs.schedule(unmeasured_problem(graph, platform), "manual:Sin=a,onnx.reference=b")
    assert [slot.device for slot in plan.tasks] == ["a", "b"]


def test_a_profile_has_a_row_for_each_type(hesched):
    saved(SQUARE_WAVE, "model.onnx")
    rows = [line.split()[:2] for line in hesched("profile model.onnx --platform single").out.splitlines()]
    assert ["Sin", "1"] in rows
    assert ["Sign", "1"] in rows


def test_a_fallback_op_is_estimated_from_its_own_node_alone(db):
    platform = hs.load_platform("single")
    hs.profile(hs.load_graph(one_op("Sin", (100,))), platform, db)
    estimator = Estimator(db, software_of(platform))

    def estimates(op_type):
        return list(map(estimator.seconds, Keys(hs.load_graph(one_op(op_type, (200,))), platform).ops.values()))

    assert estimates("Sin")[0] > 0
    assert set(estimates("Cos") + estimates("Relu")) == {None}


@pytest.mark.usefixtures("each_library")
def test_the_evaluator_is_built_once(monkeypatch):
    with hs.compile(hs.load_graph(loop("trips, yes"))) as model:
        monkeypatch.setattr("onnx.reference.ReferenceEvaluator.__init__", None)
        monkeypatch.setattr(onnxruntime, "InferenceSession", None)
        assert model.run({"x": np.zeros((2, 3)), "n": 0})["all"].shape == (3, 2, 3)


def test_a_graph_with_fallback_ops_survives_pickling_and_joining():
    graph = pickle.loads(pickle.dumps(hs.load_graph(BRANCHES)))
    joined, platform = hs.join({"a": graph, "b": graph}), hs.load_platform("single")
    result = hs.validate(joined, platform, random_plan(joined, platform, 0))
    assert (result.valid, result.fallback_ops) == (True, {"a/If_1": "If", "b/If_1": "If"})


@pytest.mark.slow
def test_run_and_compare_list_the_fallback_ops(hesched):
    saved(one_op("Sin", (8,), name="wave"), "wave.onnx")
    note = "Fallback ops, run by onnxruntime and checked only against themselves: Sin (wave)"
    for command in ("run", "compare"):
        assert note in hesched(f"{command} wave.onnx --platform single").out
        assert json.dumps(note) in (outcome := hesched(f"{command} wave.onnx --platform single --json")).out
    assert outcome.json
    assert all(row["fallback_ops"] == {"wave": "Sin"} for row in outcome.json)
    assert "run by onnxruntime: Sin" in hesched("run wave.onnx --interpret").out
    assert "Fallback" not in hesched("run block.onnx --platform single").out


@pytest.mark.parametrize("op_type", ["RandomNormal", "RandomUniformLike", "Dropout"])
def test_what_follows_a_random_op_is_judged_op_by_op(op_type, monkeypatch):
    build = Builder()
    x = build.input("x", (64,))
    operands = {"RandomNormal": [], "RandomUniformLike": [x], "Dropout": [x, np.float32(0.5), np.True_]}[op_type]
    noise = build.node(op_type, *operands, **({} if operands else {"shape": [64]}))
    model = build.model(build.node("Add", x, noise, name="noisy"))
    with hs.compile(hs.load_graph(model)) as compiled:
        first, second = (compiled.run({"x": np.ones(64)})["noisy_out"] for _ in range(2))
    assert (first != second).any()

    with pytest.warns(hs.HeschedWarning, match="draws random numbers, so noisy_out"):
        result = validated(model, "emulated")
    assert result.valid
    assert result.worst_error < 1e-5
    tamper(monkeypatch, "noisy", lambda out: np.add(out, 1, out))
    with pytest.warns(hs.HeschedWarning, match="draws random numbers"):
        assert validated(model).diverged_at == "noisy"
