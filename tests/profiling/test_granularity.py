import json
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.graph.feeds import random_feeds
from hesched.graph.rewrites import DEFAULT_REWRITES, rewritten
from hesched.profiling import granularity
from hesched.profiling.granularity import Granularity
from hesched.profiling.problems import Preferences, _problem
from tests.support.faults import tamper
from tests.support.models import Builder, assert_close, inception_block


def convolutions(branches=1):
    build = Builder()
    x = build.input("x", (1, 64, 4, 4))
    ends = [build.node("Conv", x, build.weights(64, 64, 1, 1), name=f"conv{n}") for n in range(branches)]
    return hs.load_graph(build.model(*ends))


class Priced(Preferences):
    """An op takes a fixed time and a time for each filter, stretched by its device's slowdown. Views are free."""

    def __init__(self, platform, fixed):
        super().__init__(platform)
        self.fixed = fixed

    def seconds(self, key, purpose):
        if key.kind != "op" or key.name != "Conv":
            return 0.0
        filters = int(key.signature.rpartition("[1x")[2].split("x")[0])
        slowdown = float(key.emulation.split()[2].rstrip(",")) if key.emulation else 1
        return (self.fixed + 1e-5 * filters) * slowdown


def chosen(graph, platform, split="auto", fixed=0.0):
    def timed(rewrites):
        return _problem(graph, platform, Priced(platform, fixed), rewrites)

    rewrites = Granularity(split).rewrites(graph, DEFAULT_REWRITES, timed, timed)
    return {} if rewrites == DEFAULT_REWRITES else json.loads(rewrites[-1].removeprefix("split:"))


@pytest.fixture
def pair(three_lanes):
    return replace(three_lanes, devices=three_lanes.devices[:2])


def test_parts_follow_the_devices_speeds(pair):
    assert chosen(convolutions(), pair) == {"conv0": [32, 32]}
    lopsided = replace(pair, devices=(replace(pair.devices[0], slowdown=3), pair.devices[1]))
    assert chosen(convolutions(), lopsided) == {"conv0": [48, 16]}
    assert chosen(convolutions(), pair, 4) == {"conv0": [16] * 4}


def test_auto_cuts_only_where_it_pays(pair):
    assert chosen(convolutions(), replace(pair, devices=pair.devices[:1])) == {}
    assert chosen(convolutions(), pair, fixed=1.0) == {}
    assert chosen(convolutions(2), pair, fixed=1e-4) == {}, "both devices are busy already"
    assert chosen(convolutions(3), pair, fixed=1e-5) != {}


def test_shares_add_up_and_leave_no_part_empty():
    random = np.random.default_rng(0)
    for _ in range(500):
        speeds = random.uniform(0.001, 1, random.integers(2, 9))
        pieces = int(random.integers(len(speeds), 300))
        shares = granularity._shares(pieces, speeds)
        assert (sum(shares), len(shares), min(shares) > 0) == (pieces, len(speeds), True)


@pytest.mark.slow
@pytest.mark.parametrize("choice", [{"split": 3}, {"split": 2, "group": True}, {"split": "auto"}], ids=str)
def test_any_placement_of_the_parts_is_valid(islands, db, choice):
    graph = hs.load_graph(inception_block())
    hs.profile(graph, islands, db, progress=False, **choice)
    assert hs.profile(graph, islands, db, progress=False, **choice).measured == 0
    problem = hs.build_problem(graph, islands, db, **choice)
    assert choice["split"] == "auto" or len(problem.tasks) > len(rewritten(graph).ops)
    for seed, executor in enumerate(["parallel", "parallel-rank", "dataflow"]):
        assert hs.validate(graph, islands, hs.schedule(problem, "random", seed=seed, executor=executor)).faults == ()


def test_validation_names_a_wrong_part(pair, db, monkeypatch):
    graph = convolutions()
    hs.profile(graph, pair, db, split=2, progress=False)
    plan = hs.schedule(hs.build_problem(graph, pair, db, split=2))
    tamper(monkeypatch, "conv0[32:64]", lambda out: out.fill(1))
    assert hs.validate(graph, pair, plan).diverged_at == "conv0[32:64]"


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_run_of_cheap_ops_becomes_one_task(db, monkeypatch, backend):
    monkeypatch.setattr(granularity, "_CHEAP_S", np.inf)
    monkeypatch.setattr(granularity, "_LONGEST_GROUP_S", np.inf)
    build = Builder()
    fork = build.node("Exp", build.node("Tanh", build.input("x", (3, 5)), name="a"), name="b")
    left = build.node("Softmax", build.node("Neg", fork, name="c"), name="d")
    graph = hs.load_graph(build.model(left, build.node("Abs", fork, name="e")))
    hs.profile(graph, "single", db, group=True, progress=False)
    problem = hs.build_problem(graph, "single", db, group=True)
    assert (problem.tasks, problem.op_types) == (("a", "c", "e"), ("Group", "Group", "Abs"))
    with hs.compile(graph, "single", hs.schedule(problem, "manual", default=backend)) as model:
        feeds = random_feeds(graph)
        assert_close(model.execute(feeds, poisoned=True).outputs, hs.interpret(graph, feeds))


def test_a_type_with_a_slowdown_of_its_own_joins_no_group(pair, db, monkeypatch):
    monkeypatch.setattr(granularity, "_CHEAP_S", np.inf)
    monkeypatch.setattr(granularity, "_LONGEST_GROUP_S", np.inf)
    platform = replace(pair, devices=(replace(pair.devices[0], slowdowns=(("Exp", 9.0),)),))
    build = Builder()
    graph = hs.load_graph(build.model(build.node("Exp", build.node("Neg", build.node("Tanh", build.input("x", (3,)))))))
    assert hs.build_problem(graph, platform, db, missing="zero", group=True).op_types == ("Group", "Exp")


def test_a_saved_plan_brings_its_parts_along(hesched):
    first = hesched("run block.onnx --split 2 --group --platform single --json").json
    again = hesched("run block.onnx --plan hesched-out/plan.json --json").json
    assert again["valid"]
    assert [task["name"] for task in again["plan"]["tasks"]] == [task["name"] for task in first["plan"]["tasks"]]
    assert any("[" in task["name"] for task in again["plan"]["tasks"])
    assert "its own splits" in hesched("run block.onnx --plan hesched-out/plan.json --split 2").err


@pytest.mark.parametrize("given", ["0", "65", "half", "2.5"])
def test_a_bad_count_is_refused(hesched, given):
    status, _, err = hesched(f"schedule block.onnx --split {given}")
    assert (status, "split must be auto, off or a number" in err) == (2, True)


def test_a_comparison_says_that_its_single_device_runs_parts(hesched):
    assert "flatters" in hesched("compare block.onnx -s heft --split 2 --platform single").out
    assert hesched("compare block.onnx -s heft --platform single --json").json[0]["speedup_caveat"] is None


def test_a_manual_rule_can_name_a_part(pair, db):
    rule = f"manual:conv0[32:64]={pair.devices[1].name}"
    plan = hs.compare(convolutions(), [rule], pair, db, split=2, progress=False).rows[0].plan
    assert [slot.name for slot in plan.tasks if slot.device == pair.devices[1].name] == ["conv0[32:64]"]


def test_a_large_image_is_cut_by_rows_where_it_can_be_channels_last(db, three_lanes):
    build = Builder()
    x = build.node("Conv", build.input("x", (1, 3, 30, 4)), build.weights(8, 3, 3, 3), pads=[1] * 4, name="tall")
    graph = hs.load_graph(build.model(build.node("Conv", x, build.weights(8, 8, 3, 3), strides=[2, 2], name="low")))
    numpy_only = hs.Platform("numpy", tuple(replace(each, backends=("numpy",)) for each in three_lanes.devices))
    for platform, tall in ((three_lanes, {"rows": [15, 15]}), (numpy_only, [4, 4])):
        hs.profile(graph, platform, db, split=2)
        problem = hs.build_problem(graph, platform, db, split=2)
        assert json.loads(problem.origin.rewrites[-1].partition(":")[2]) == {"tall": tall, "low": [4, 4]}
        assert hs.validate(graph, platform, hs.schedule(problem, "he")).valid
