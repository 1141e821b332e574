from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

import hesched as hs
from hesched.devices.cost_tables import CostRow, CostTable, read_cost_table
from hesched.formats.lineage import ModelNode, model_nodes
from hesched.formats.node_times import node_times
from hesched.graph.feeds import random_feeds
from hesched.workloads.zoo import DownloadError, zoo_model
from tests.support.models import Builder, inception_block, random_model
from tests.support.profiles import LEVELS, onnxruntime_profile


def chain(*named_types):
    """Nodes with no proto. Each reads the one before."""
    nodes, last = [], "x"
    for name, op_type in named_types:
        nodes.append(ModelNode(name, op_type, (last,), (last := f"{name}:0",), (name,)))
    return nodes


LAYERS = chain(("c1", "Conv"), ("r1", "Relu"), ("c2", "Conv"), ("r2", "Relu"))


def table(*rows, is_profile=False):
    return CostTable("times.csv", tuple(CostRow(*row) for row in rows), is_profile)


def nodes_of(model):
    return model_nodes(hs.load_graph(model))


def unnamed(model):
    for node in model.graph.node:
        node.name = ""
    return model


@pytest.fixture
def profile(tmp_path):
    """A real profile, in which each row takes its index plus one in seconds, so that a time tells its row."""

    def profile(model, level="off", feeds=None):
        real = read_cost_table(onnxruntime_profile(model, tmp_path, level, runs=1, feeds=feeds))
        return replace(real, rows=tuple(row._replace(seconds=row.node_index + 1) for row in real.rows))

    return profile


def test_a_name_beats_a_type_and_the_rest_is_reported():
    times = node_times(table(("c2", None, 5), (None, "CONV", 1), ("gone", "Relu", 2), (None, "Gemm", 3)), LAYERS)
    assert times[:4] == ({"c1": 1, "c2": 5}, [], ["gone", "Gemm"], False)


def test_an_exact_type_wins_and_two_loose_ones_are_not_chosen_between():
    times = node_times(table((None, "conv", 1), (None, "Conv", 2), (None, "relu", 3), (None, "RELU", 4)), LAYERS)
    assert (times.seconds, times.unmatched) == ({"c1": 2, "c2": 2}, ["conv", "relu", "RELU"])


def test_a_profiles_rows_for_a_node_and_for_its_result_add_up():
    rows = CostRow("c1", None, 1), CostRow("c1:0", None, 2)
    assert node_times(CostTable("times.csv", rows, is_profile=True), LAYERS).seconds == {"c1": 3}


@pytest.mark.parametrize("name", ["c1+r1", "r1 + c1", "r1:0;c1:0"])
def test_the_first_node_of_a_fused_row_has_its_time(name):
    times = node_times(table((name, None, 4), (None, "Relu", 1), ("c2+typo", None, 9)), LAYERS)
    assert times[:4] == ({"c1": 4, "r1": 0, "r2": 1}, [("c1", "r1")], ["c2+typo"], False)


def test_a_name_is_not_taken_apart_if_a_node_has_it():
    nodes = chain(("a", "Add"), ("b", "Add"), ("a+b", "Add"))
    assert node_times(table(("a+b", None, 1)), nodes).seconds == {"a+b": 1}


def test_tflites_names_of_other_layers_constants_are_passed_over():
    rows = ("r1;bias;c2;c1", "CONV_2D", 1), ("r2;c2;c1", "CONV_2D", 2), ("r2", "DELEGATE", 9, None, True)
    times = node_times(table(*rows, is_profile=True), LAYERS)
    assert times[:4] == ({"c1": 1, "r1": 0, "c2": 2, "r2": 0}, [("c1", "r1"), ("c2", "r2")], ["r2"], True)


def test_a_row_without_a_label_is_for_each_model_that_has_no_row_of_its_own():
    nodes = model_nodes(hs.join({label: hs.load_graph(inception_block()) for label in "ab"}))
    times = node_times(table(("stem", None, 1), ("b/stem", None, 2), ("c/stem", None, 3)), nodes)
    assert (times.seconds, times.unmatched) == ({"a/stem": 1, "b/stem": 2}, ["c/stem"])
    bare = [node._replace(proto=None) for node in nodes]
    assert node_times(table(("pool", None, 1)), bare).seconds == {"a/pool": 1, "b/pool": 1}


def test_a_profile_goes_only_to_the_joined_model_that_it_is_of(profile):
    build = Builder()
    other = build.model(build.node("Softmax", build.input("x", (1, 4)), name="softmax"))
    nodes = model_nodes(hs.join({"a": hs.load_graph(inception_block()), "b": hs.load_graph(other)}))
    times = node_times(profile(inception_block()), nodes)
    assert list(times.seconds) == [node.name for node in nodes[:-1]]


def test_a_large_graph_is_matched_in_linear_time():
    nodes = chain(*((f"t{number}", "Task") for number in range(100_000)))
    times = node_times(table(*((f"t{n}+t{n + 1}", None, 1) for n in range(0, 100_000, 2))), nodes)
    assert (len(times.seconds), len(times.fused)) == (100_000, 50_000)


@pytest.mark.parametrize("rename", [lambda model: model, unnamed], ids=["named", "unnamed"])
def test_without_optimisers_each_node_has_its_own_row(profile, rename):
    model = rename(inception_block())
    nodes = nodes_of(model)
    assert node_times(profile(model), nodes)[:4] == ({x.name: n for n, x in enumerate(nodes, 1)}, [], [], False)


@pytest.mark.parametrize("level", ["off", "basic"])
@pytest.mark.parametrize("seed", range(12))
def test_dead_nodes_never_put_a_time_on_the_wrong_unnamed_node(profile, seed, level):
    model = unnamed(random_model(seed))
    nodes, count = nodes_of(model), len(model.graph.node)
    truth = {node.output[0]: number for number, node in enumerate(model.graph.node, 1)}
    seconds = node_times(profile(model, level), nodes).seconds
    found = {node.results[0]: seconds[node.name] for node in nodes if 0 < seconds.get(node.name, 0) <= count}
    assert found.items() <= truth.items()
    assert found or level != "off"


def test_unnamed_nodes_are_matched_past_constants_and_dead_nodes(profile):
    build = Builder()
    x = build.input("x", (4,))
    build.node("Tanh", x)
    build.node("Tanh", x)
    y = build.node("Add", x, build.node("Constant", value_float=1.0))
    model = unnamed(build.model(build.node("Neg", build.node("Neg", y))))
    nodes = nodes_of(model)
    times = node_times(profile(model), nodes)
    assert [times.seconds.get(node.name) for node in nodes] == [None, 3, 4, 5]
    assert (sorted(times.unmatched), times.is_optimised) == (["Tanh_0", "Tanh_1"], False)


def test_the_parts_of_ops_that_have_no_kernel_add_up(profile):
    build = Builder()
    y = build.node("Mish", build.node("HardSwish", build.input("x", (4,)), name="first"), name="second")
    model = build.model(build.node("HardSwish", y, name="third"))
    assert node_times(profile(model), nodes_of(model))[:4] == ({"first": 9, "second": 21, "third": 19}, [], [], False)


@pytest.mark.parametrize("names", [("", ""), ("relu", "neg")])
def test_the_parts_of_a_models_own_function_add_up(profile, names):
    build = Builder()
    y = build.node("Block", build.input("x", (4,)), domain="own", name="first")
    model = build.model(build.node("Block", y, domain="own", name="second"))
    body = [helper.make_node("Relu", ["a"], ["b"], names[0]), helper.make_node("Neg", ["b"], ["c"], names[1])]
    model.functions.append(helper.make_function("own", "Block", ["a"], ["c"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("own", 1))
    assert node_times(profile(model), nodes_of(model))[:4] == ({"first": 7, "second": 11}, [], [], False)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["basic", "extended", "all"])
@pytest.mark.parametrize("is_zoo", [False, True], ids=["block", "squeezenet"])
def test_an_optimised_cnn_has_its_times_on_its_convolutions(profile, is_zoo, level):
    model = zoo_model("squeezenet") if is_zoo else inception_block()
    graph = hs.load_graph("zoo:squeezenet" if is_zoo else model)
    nodes, rows = model_nodes(graph), profile(model, level, random_feeds(graph, 0))
    times = node_times(rows, nodes)
    assert times.is_optimised
    assert [name for name in times.unmatched if not name.startswith("Reorder")] == []
    assert sorted(times.seconds[node.name] for node in nodes if node.type == "Conv") == sorted(
        row.seconds for row in rows.rows if row.type.endswith("Conv")
    )


def test_names_that_other_versions_and_processors_write():
    nodes = chain(("c1", "Conv"), ("n1", "BatchNormalization"), ("r1", "Relu"), ("n2", "BatchNormalization"))
    nodes += chain(("g", "Gemm"), ("p", "MaxPool"), ("s", "Softmax"))
    rows = [("r1:0_nchwc_token_3", "Conv"), ("n2:0_bn_nchwc", "Conv"), ("fused g", "FusedGemm")]
    rows += [("p:0_nchwc", "Conv"), ("s", "Concat")]
    times = node_times(table(*((*row, n, n) for n, row in enumerate(rows, 1)), is_profile=True), nodes)
    assert times[:4] == ({"c1": 1, "n1": 0, "r1": 0, "n2": 2, "g": 3}, [("c1", "n1", "r1")], ["p:0_nchwc", "s"], True)


def test_a_fusion_that_names_no_node_is_matched_only_where_the_order_is_certain():
    rows = table(("Gelu_token_1", "Gelu", 1, 9), ("Gelu", "Gelu", 2, 8), is_profile=True)
    assert node_times(rows, chain(("a", "Erf"), ("b", "Erf"))).seconds == {"a": 1, "b": 2}
    assert node_times(rows, chain(("a", "Erf")) + chain(("b", "Erf"))).seconds == {}


def test_every_row_of_minilm_matches(profile):
    try:
        model = zoo_model("minilm")
    except DownloadError as error:
        pytest.skip(str(error))
    nodes = model_nodes(hs.load_graph("zoo:minilm"))
    feeds = {info.name: np.ones((1, 8), np.int64) for info in model.graph.input}
    for level in LEVELS:
        times = node_times(profile(model, level, feeds), nodes)
        assert times.unmatched == []
        assert times.is_optimised == (level in ("extended", "all"))  # The basic level only folds what hesched does.
        assert all(times.seconds[node.name] for node in nodes if node.type == "MatMul")
