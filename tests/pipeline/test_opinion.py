"""The second opinion finds what the interpreter cannot, and raises no false alarm."""

import gc
import pickle
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import hesched as hs
from hesched.formats.onnx import nodes, sources
from hesched.graph.ops import DEFINITIONS
from hesched.pipeline import opinion
from hesched.pipeline.loop import timed_interpretation
from hesched.support.errors import install_command
from tests.support.faults import tamper
from tests.support.models import Builder, inception_block, one_op, saved
from tests.support.op_cases import MODELS
from tests.support.plans import random_plan


def validated(model, inputs=None):
    graph = model if isinstance(model, hs.Graph) else hs.load_graph(model)
    return hs.validate(graph, "single", random_plan(graph, hs.load_platform("single"), 0), inputs)


def interpreted(model, inputs=None):
    return timed_interpretation(model if isinstance(model, hs.Graph) else hs.load_graph(model), inputs, 0)[2]


def plant(monkeypatch, op_type, *op_names):
    """The op's meaning and the kernels of the named ops all come out a tenth too large."""
    right = DEFINITIONS[op_type]
    fields = {"meaning": lambda *operands, **attributes: 1.1 * right.meaning(*operands, **attributes)}
    monkeypatch.setitem(DEFINITIONS, op_type, replace(right, **fields))
    for name in op_names:
        tamper(monkeypatch, name, lambda out: np.multiply(out, 1.1, out))


def built():
    build = hs.GraphBuilder("built")
    build.output(build.op("Tanh", build.input("x", (4,))), "y")
    return build.build()


def test_a_right_plan_gets_agreement():
    result = validated(inception_block())
    assert (result.second_opinion, result.second_opinion_reason, result.differs_at) == ("agrees", None, None)
    assert "ONNX Runtime agrees" in result._repr_html_()


def test_agreement_with_itself_is_called_that():
    model = one_op("Sin", (4,))
    expected = ("agrees", "it runs Sin for hesched too, so there it is compared with itself", None)
    assert validated(model).opinion == interpreted(model) == (*expected, "ONNX Runtime")


def test_an_error_deep_in_the_graph_that_a_kernel_and_the_interpreter_share_is_named(monkeypatch):
    plant(monkeypatch, "MaxPool", "pool")
    with pytest.warns(hs.HeschedWarning, match="first tensor to differ is 'pool_out'.*MaxPool") as warned:
        result = validated(inception_block())
    assert (result.valid, result.second_opinion, result.differs_at, len(warned)) == (True, "differs", "pool_out", 1)
    assert "DIFFERS at 'pool_out'" in repr(result)
    assert "DIFFERS" in result._repr_html_()


def test_of_two_wrong_tensors_the_first_is_named_under_its_label(monkeypatch):
    graph = hs.join({"left": built(), "right": hs.load_graph(inception_block())})
    plant(monkeypatch, "GlobalAveragePool", "right/mean")
    plant(monkeypatch, "MaxPool", "right/pool")
    with pytest.warns(hs.HeschedWarning, match="DIFFERS"):
        assert validated(graph).differs_at == "right/pool_out"


@pytest.mark.parametrize(
    ("model", "attribute"),
    [
        (one_op("LeakyRelu", (32,), alpha=0.5, name="n"), "alpha"),
        (one_op("ReduceMax", (3, 3), keepdims=0, opset=13, axes=[0], name="n"), "keepdims"),
    ],
    ids=["values", "shape"],
)
def test_an_attribute_that_the_importer_loses_is_found(model, attribute, monkeypatch):
    read = nodes.attributes_of
    monkeypatch.setattr(nodes, "attributes_of", lambda node: {k: v for k, v in read(node).items() if k != attribute})
    with pytest.warns(hs.HeschedWarning, match="DIFFERS"):
        result = validated(model)
    assert (result.valid, result.differs_at) == (True, "n_out")


def test_a_constant_that_was_folded_wrongly_is_named(monkeypatch):
    build = Builder()
    model = build.model(build.node("Add", build.input("x", (8,)), build.node("Exp", build.weights(8), name="folded")))
    plant(monkeypatch, "Exp")
    with pytest.warns(hs.HeschedWarning, match="'folded_out', a constant that was folded"):
        assert validated(model).valid


def test_a_difference_stands_where_the_search_for_its_cause_fails(monkeypatch):
    def refuse(source, values):
        raise hs.InputError("no room")

    plant(monkeypatch, "MaxPool")
    monkeypatch.setattr(opinion, "node_by_node", refuse)
    with pytest.warns(hs.HeschedWarning, match="no room"):
        assert interpreted(inception_block()).differs_at == "softmax_out"


def test_it_sides_with_whichever_of_the_kernel_and_the_interpreter_is_right(monkeypatch):
    with monkeypatch.context() as patch:
        tamper(patch, "pool", lambda out: out.fill(0))
        result = validated(inception_block())
        assert (result.valid, result.second_opinion, result.differs_at) == (False, "differs", "pool_out")
    plant(monkeypatch, "MaxPool")
    result = validated(inception_block())
    assert (result.valid, result.second_opinion) == (False, "agrees")


def test_an_error_is_found_in_a_graph_that_can_only_be_interpreted(hesched, monkeypatch):
    build = Builder()
    items = build.node("SequenceConstruct", build.node("NonZero", build.node("Relu", build.input("x", (32,)))))
    places = build.node("Cast", build.node("ConcatFromSequence", items, axis=0), to=onnx.TensorProto.FLOAT)
    saved(build.model(build.node("Neg", build.node("Sqrt", places, name="root"))), "open.onnx")
    said = hesched("run open.onnx --json").json
    assert (bool(said["interpreted"]), said["second_opinion"]) == (True, "agrees")
    plant(monkeypatch, "Sqrt")
    assert "first tensor to differ is 'root_out'" in hesched("run open.onnx").out


def test_the_commands_and_their_report_say_it(hesched, monkeypatch):
    assert "ONNX Runtime agrees" in hesched("run block.onnx --platform single").out
    assert "ONNX Runtime agrees" in Path("hesched-out/report.html").read_text()
    plant(monkeypatch, "MaxPool", "pool")
    outcome = hesched("compare block.onnx --platform single -s he --json")
    assert [(row["second_opinion"], row["differs_at"]) for row in outcome.json] == [("differs", "pool_out")] * 2
    assert "warning: ONNX Runtime DIFFERS" in outcome.err
    assert 'role="alert">ONNX Runtime DIFFERS' in Path("hesched-out/report.html").read_text()


def test_split_and_grouped_plans_of_joined_models_get_agreement(three_lanes, db):
    graph = hs.join([hs.load_graph(inception_block()), hs.join([hs.load_graph(inception_block(2))])])
    comparison = hs.compare(graph, "heft", three_lanes, db, split=2, group=True, progress=False)
    assert {row.validation.second_opinion for row in comparison.rows} == {"agrees"}


def test_a_network_of_the_zoo_is_run_with_its_seeded_weights():
    assert interpreted(hs.load_graph("zoo:squeezenet:batch=2"))[:3] == ("agrees", None, None)


def test_every_op_of_the_catalogue_gets_agreement():
    assert {interpreted(model).verdict for model in MODELS[::4]} == {"agrees"}


def amplifying():
    build = Builder()
    x = build.input("x", (1, 4, 8, 8))
    residue = build.node("GlobalAveragePool", build.node("Sub", x, build.node("GlobalAveragePool", x)))
    return build.model(build.node("Div", np.float32(1), residue, name="inverse"))


def near_ties(dtype):
    """Each row's sum is the same but for rounding."""
    build = Builder()
    x = build.input("x", (64, 1, 300), dtype)
    orders = np.stack([build.random.permutation(300) for _ in range(8)])
    sums = build.node("ReduceSum", build.node("Gather", x, orders, axis=2), np.array([3]))
    return build.model(build.node("ArgMax", sums, axis=2), *build.several(2, "TopK", sums, np.array([3]), axis=2))


@pytest.mark.parametrize("model", [amplifying(), near_ties(np.float32)], ids=["division", "ties"])
def test_a_graph_that_amplifies_rounding_is_judged_op_by_op(model):
    verdict, reason, _ = interpreted(model)[:3]
    assert (verdict, reason[:8]) == ("agrees", "op by op")


def test_float16_gets_agreement_though_onnx_runtime_skips_roundings():
    build = Builder()
    x = build.input("x", (4096,), np.float16)
    big = np.float16(100)
    assert (
        interpreted(build.model(build.node("Floor", build.node("Add", build.node("Exp", x), big)))).verdict == "agrees"
    )
    assert interpreted(near_ties(np.float16)).verdict == "agrees"


def test_float64_gets_agreement_though_onnx_runtime_has_float32_constants():
    assert interpreted(one_op("Gelu", (64,), dtype=np.float64, opset=20, approximate="tanh")).verdict == "agrees"


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_a_known_fault_of_onnx_runtime_gets_no_verdict(op_type):
    """The standard gives nine results, and ONNX Runtime seven."""
    graph = hs.load_graph(one_op(op_type, (1, 1, 9), kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER"))
    verdict, reason, _ = interpreted(graph)[:3]
    assert (graph.outputs[0].size, verdict, "known to depart from the standard" in reason) == (9, None, True)


def test_nan_in_a_maximum_raises_no_alarm_and_hides_no_error(monkeypatch):
    x = np.arange(64, dtype=np.float32).reshape(1, 1, 8, 8)
    x.flat[[0, 3, 12, 15]] = np.nan
    model = one_op("MaxPool", x.shape, kernel_shape=[2, 2], strides=[2, 2], name="pool")
    assert "NaN or infinity" in interpreted(model, {"x0": x}).reason
    plant(monkeypatch, "MaxPool")
    with pytest.warns(hs.HeschedWarning, match="DIFFERS"):
        assert interpreted(model, {"x0": x}).differs_at == "pool_out"


def test_the_scores_behind_a_zipmap_are_compared(monkeypatch):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3]>
        model (float[4, 2] x) => (int64[4] label, seq(map(int64, float)) y) {
            scores = Sigmoid (x)
            label = ArgMax <axis = 1, keepdims = 0> (scores)
            y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 3]> (scores) }""")
    assert interpreted(model).verdict == "agrees"
    plant(monkeypatch, "Sigmoid")
    with pytest.warns(hs.HeschedWarning, match="DIFFERS"):
        assert interpreted(model).differs_at == "scores"


def test_random_numbers_get_no_verdict_and_hide_no_error(monkeypatch):
    build = Builder()
    model = build.model(build.node("Tanh", build.node("RandomNormalLike", build.input("x", (32,))), name="after"))
    assert interpreted(model)[:3] == (None, "the graph draws random numbers, so no two runs agree on after_out", None)
    plant(monkeypatch, "Tanh")
    with pytest.warns(hs.HeschedWarning, match="DIFFERS"):
        assert interpreted(model).differs_at == "after_out"


def test_random_numbers_within_a_function_raise_no_alarm():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18, "mine": 1]>
        model (float[32] x) => (float[32] y) { y = mine.Noisy (x) }
        <domain: "mine", opset_import: ["": 18]>
        Noisy (x) => (y) { noise = RandomNormalLike (x) y = Add (x, noise) }""")
    assert "random numbers" in interpreted(model).reason


def test_a_graph_that_is_no_onnx_model_gets_the_reason():
    loaded = hs.load_graph(inception_block())
    changed = replace(loaded, ops=loaded.ops[:-1], outputs=loaded.ops[-2].outputs)
    for graph in (built(), changed):
        result = validated(graph)
        assert (result.valid, result.second_opinion) == (True, None)
        assert "was not loaded from an ONNX model, or was changed" in result.to_dict()["second_opinion_reason"]
    assert interpreted(hs.join([loaded, built()]))[:2] == (None, "no ONNX model computes built/y")


def test_a_model_that_onnx_runtime_cannot_run_gets_the_reason():
    @hs.op
    def Doubled(x):  # noqa: N802
        return 2 * x

    verdict, reason, _ = interpreted(one_op("Doubled", (2,), domain="com.example"))[:3]
    assert (verdict, reason[:24], "[ONNXRuntimeError]" in reason) == (None, "ONNX Runtime refuses it:", False)
    dilated = one_op("Conv", (1, 1, 22), np.ones((1, 1, 3), np.float32), dilations=[2], auto_pad="SAME_UPPER")
    verdict, reason, _ = interpreted(dilated)[:3]
    assert (verdict, "ONNX Runtime fails on it" in reason) == (None, True)


def test_without_the_extra_the_reason_is_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = validated(inception_block())
    assert (result.valid, result.second_opinion) == (True, None)
    assert install_command("onnxruntime") in result.second_opinion_reason


def test_what_onnx_runtime_would_stumble_on_is_left_out():
    """A dead node and its weights, a stale shape, the newest versions, and outputs that no node makes."""
    build = Builder()
    x = build.input("x", (2, 3))
    build.node("NoSuchOp", x, build.weights(1000))
    build.node("Add", x, build.weights(100, 2, 3))
    model = build.model(build.node("Tanh", x, name="y"), "x", "constant1")
    for info, shape in zip(model.graph.output, [(7,), (2, 3), (100, 2, 3)], strict=True):
        info.CopyFrom(onnx.helper.make_tensor_value_info(info.name, onnx.TensorProto.FLOAT, shape))
    model.ir_version, model.opset_import[0].version = onnx.IR_VERSION, onnx.defs.onnx_opset_version()
    assert interpreted(model)[:3] == ("agrees", None, None)


def product(seed=0, size=64, in_node=False):
    build = Builder(seed=seed)
    weights = build.weights(size, size)
    right = build.node("Constant", value=onnx.numpy_helper.from_array(weights)) if in_node else weights
    return build.model(build.node("MatMul", build.input("x", (1, size)), right))


def test_the_opinion_is_on_the_model_as_it_was_loaded():
    onnx.save(product(), "m.onnx", save_as_external_data=True, location="weights")
    from_file, from_memory = hs.load_graph("m.onnx"), hs.load_graph(model := product())
    saved(product(seed=1), "m.onnx")
    Path("weights").unlink()
    model.CopyFrom(product(seed=1))
    for graph in (from_file, from_memory, pickle.loads(pickle.dumps(from_file))):
        assert interpreted(graph)[:3] == ("agrees", None, None)


@pytest.mark.parametrize("in_node", [False, True])
def test_a_graph_holds_its_weights_once(in_node):
    path, size = saved(product(size=1000, in_node=in_node), "m.onnx"), 4_000_000
    hs.load_graph(path)
    tracemalloc.start()
    graph = hs.load_graph(path)
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.1 * size
    assert size < len(pickle.dumps(graph)) < 1.1 * size
    assert interpreted(graph).verdict == "agrees"


def test_onnx_runtime_gets_no_threads_that_could_disturb_the_timing(monkeypatch):
    opened, open_session = [], sources.open_session
    monkeypatch.setattr(sources, "open_session", lambda *a, **k: opened.append(open_session(*a, **k)) or opened[-1])
    validated(inception_block())
    assert [session.get_session_options().intra_op_num_threads for session in opened] == [1]


@pytest.mark.slow
def test_an_experiment_keeps_each_verdict_and_its_report_raises_the_alarm(hesched):
    """The worker is another process, so the error is planted by a file that it runs."""
    Path("planted.py").write_text(
        "import hesched as hs\n"
        "from hesched.formats.onnx import nodes\n"
        "read = nodes.attributes_of\n"
        "def graph():\n"
        "    nodes.attributes_of = lambda node: {}\n"
        "    try:\n"
        "        return hs.load_graph('leaky.onnx')\n"
        "    finally:\n"
        "        nodes.attributes_of = read\n"
    )
    saved(one_op("LeakyRelu", (32,), alpha=0.5, name="<n>"), "leaky.onnx")
    Path("config.toml").write_text(
        'workloads = ["planted.py::graph", "block.onnx"]\nplatforms = ["single"]\nschedulers = ["he"]\n'
        'execute = true\nrepeats = 1\ndb = "times.db"\n'
    )
    outcome = hesched("experiment config.toml --out out --workers 1")
    assert (outcome.status, "first tensor to differ is '<n>_out'" in outcome.err) == (0, True)
    assert "A second opinion DIFFERS from 1 plan" in outcome.out
    assert hs.load_results("out")["second_opinion"].tolist() == ["differs", "agrees"]
    assert "&lt;n&gt;_out" in Path("out/report.html").read_text()
