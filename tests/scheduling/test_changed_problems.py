"""Problems with other costs, and with the user's own attributes."""

import math
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import hesched as hs
from tests.support.problems import changed, random_problem, random_profiled_problem

PAIR = hs.Problem.from_arrays([[1, 2], [3, None]], [(0, 1, 5)], tasks="ab", devices=["cpu", "gpu"])
BACKENDS = changed(PAIR, table=np.array([[[2, 6], [np.inf, 4]], [[0, 1], [np.inf, np.inf]]]), backends=("x", "y"))


@pytest.mark.parametrize(
    "costs",
    [[[1, 2], [None, 7]], {"b": [math.inf, 7]}, {1: {"cpu": None, 1: 7}}, np.array([[[1], [2]], [[np.inf], [7]]])],
)
def test_new_costs_give_a_new_problem(costs):
    assert PAIR.with_costs(costs).evaluate([[0, 0], [0, 1], [1, 1]]).tolist() == [math.inf, 13, 9]
    assert (PAIR.cost.tolist(), hs.schedule(PAIR, "heft").makespan) == ([[1, 2], [3, math.inf]], 4)


def test_slower_backends_follow_the_fastest():
    table = BACKENDS.with_costs([[1, 8], [2, None]]).costs.table
    assert table.tolist() == [[[1, 3], [math.inf, 8]], [[2, 3], [math.inf, math.inf]]]
    for problem in map(random_profiled_problem, range(10)):
        assert problem.with_costs({}).to_document() == problem.to_document()
        assert problem.with_costs(problem.cost * 3).cost.tolist() == (problem.cost * 3).tolist()


@pytest.mark.parametrize(
    ("problem", "costs", "message"),
    [
        (PAIR, [[1, 2]], r"2 tasks x 2 devices, or a dict by task, but their shape is \(1, 2\)"),
        (PAIR, {"a": 3}, "task 'a': give a cost for each of the 2 devices"),
        (PAIR, {"a": {"npu": 3}}, "task 'a': unknown device 'npu'"),
        (PAIR, {("a", "cpu"): 3}, "a task must be of type"),
        (PAIR, {"a": [-1, 1]}, "task 'a' costs -1.0 on 'cpu'"),
        (PAIR, {"b": {"cpu": None}}, "task 'b' cannot run on any device"),
        (BACKENDS, {"b": {"gpu": 1}}, "no backend of 'gpu' runs task 'b'"),
        (BACKENDS, {"a": {"gpu": math.nan}}, "task 'a' costs nan on 'gpu'"),
    ],
)
def test_bad_costs_are_named(problem, costs, message):
    with pytest.raises(hs.InputError, match=message):
        problem.with_costs(costs)


def test_attributes_pass_through_files_networkx_and_joining():
    own = {"stage": "map", "weight": np.int64(3), "shape": (1, 2), "more": {"ok": True, "none": None}}
    problem = PAIR.with_attributes({"b": own}).with_attributes({1: {"stage": "reduce"}})
    expected = {"stage": "reduce", "weight": 3, "shape": [1, 2], "more": {"ok": True, "none": None}}
    problem.attributes("b")["shape"].clear()
    problem.save("problem.json")
    for each in (hs.load_problem("problem.json"), hs.from_networkx(hs.to_networkx(problem)), problem.with_costs({})):
        assert (each.attributes("a"), each.attributes("b"), each.cost.tolist()) == ({}, expected, PAIR.cost.tolist())
    assert hs.join({"x": PAIR, "y": problem}).attributes("y/b") == expected
    assert "attributes" not in str(PAIR.with_attributes({"a": {}}).to_document())


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"x": {1}}, "attribute 'x': .* cannot hold a set"),
        ({"x": [math.nan]}, "cannot hold nan"),
        ({1: 2}, "name must"),
    ],
)
def test_what_no_file_can_hold_is_refused(own, message):
    with pytest.raises(hs.InputError, match=f"task 'a': .*{message}"):
        PAIR.with_attributes({"a": own})


def test_networkx_keeps_what_it_can():
    circle, graph = [], nx.DiGraph(node_default={"site": "here"})
    circle.append(circle)
    graph.add_node(7, weight=2, owner="ann", thing=object(), circle=circle)
    assert hs.from_networkx(graph).attributes("7") == {"site": "here", "owner": "ann"}
    with pytest.warns(hs.HeschedWarning, match="attributes of these names are left out"):
        assert hs.to_networkx(PAIR.with_attributes({"a": {"cost": 9}})).nodes["a"] == {"cost": [1, 2]}


def test_dot_and_graphml_keep_a_nodes_other_attributes():
    Path("x.dot").write_text(
        'digraph { a [size=1]; node [stage=map]; b [Weight=1, size=2, id="007"]; a -> b [size=1] }'
    )
    assert list(map(hs.load_problem("x.dot").attributes, "ab")) == [{}, {"stage": "map", "id": "007"}]
    graph, own = nx.DiGraph(node_default={"owner": "bob"}), {"owner": "ann", "cores": 2, "share": 0.5, "urgent": True}
    graph.add_nodes_from([("a", {"weight": 1} | own), ("b", {"weight": 2})])
    graph.add_edge("a", "b", weight=1)
    nx.write_graphml(graph, "x.graphml")
    assert list(map(hs.load_problem("x.graphml").attributes, "ab")) == [own, {"owner": "bob"}]


def test_transfer_times_are_the_callers_to_change():
    for problem in map(random_problem, range(8)):
        links = problem.machine.links
        for source, target, size in hs.to_networkx(problem).edges(data="size"):
            problem.transfer_times(source, target).fill(-1)
            expected = (links.latency + size / links.bandwidth.clip(1e-9))[..., 0] * (1 - np.eye(len(problem.devices)))
            assert problem.transfer_times(source, target) == pytest.approx(expected)
