"""Workflow files under a generator's parameters, users' generators, tags, and what metrics and seeds do to a design."""

import random
import re
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.experiment.config.design import load_design
from tests.support.models import inception_block, saved
from tests.support.problems import HEFT_PAPER
from tests.support.sweeps import scheduler_source, write_schedulers

TREE = {"generator": "tree", "tasks": 5}
WORK, SIZES = [2, 3, 10, 5], {(0, 1): 4e6, (0, 2): 1e6, (1, 3): 0, (2, 3): 7e6}
MINE = """
import random
import hesched as hs
from units import UNIT

def chain(length, noise=0, seed=0):
    edges = [(n, n + 1, 1) for n in range(length - 1)]
    return hs.Problem.from_arrays([[UNIT + seed % 7, random.random()]] * length, edges)

def own(ccr, status="a"):
    return hs.Problem.from_arrays([[ccr]]).aiming_at("throughput")

def wrong():
    return [1]

def raising():
    raise KeyError(3)

def span(problem, plan):
    return plan.makespan

def Status(problem, plan):
    return 0
"""


@pytest.fixture(autouse=True)
def _files():
    tasks = "".join(f"t{task} [weight={work}];" for task, work in enumerate(WORK))
    edges = "".join(f"t{a} -> t{b} [weight={size:.0f}];" for (a, b), size in SIZES.items())
    Path("flow.dot").write_text(f"digraph {{ {tasks} {edges} }}")
    Path("mine.py").write_text(MINE)
    Path("units.py").write_text("UNIT = 1")


def design(*workloads, schedulers=("heft",), **config):
    return load_design({"workloads": workloads, "schedulers": schedulers, **config}, "out", print)


def ccr_of(problem):
    edges = [(a, b) for b in range(len(problem.tasks)) for a in problem.predecessors(b)]
    pairs = list(permutations(range(len(problem.devices)), 2))
    return np.mean([problem.transfer_times(*edge)[pair] for edge in edges for pair in pairs]) / problem.cost.mean()


def case_ids(found):
    return {case for instance in found.instances for case in found.cases(instance)}


def test_a_workflow_takes_a_generators_parameters():
    found = design({"file": "flow.dot", "devices": [2, 5], "ccr": [0, 0.1, 10], "heterogeneity": [0, 1.5], "count": 3})
    assert found.swept == ["devices", "heterogeneity", "ccr"]
    assert len(found.instances) == 2 * 3 * (1 + 3)
    costs = set()
    for instance in found.instances:
        problem, asked = instance.problem(), instance.parameters
        factors = problem.cost / np.array(WORK)[:, None]
        assert (len(problem.devices), instance.platform) == (asked["devices"], f"{asked['devices']} devices")
        assert ccr_of(problem) == pytest.approx(asked["ccr"], rel=1e-12)
        assert ccr_of(hs.Problem.from_document(problem.to_document())) == ccr_of(problem)
        assert np.abs(factors - 1).max() <= asked["heterogeneity"] / 2
        assert (np.ptp(factors) > 0.3) == bool(asked["heterogeneity"])
        assert problem.graph.items.size.tolist() == list(SIZES.values())
        costs.add(problem.cost.tobytes())
    assert len(costs) == 2 * (1 + 3)  # Every ccr has the same ones.


def test_a_file_with_its_own_machine_or_without_sizes():
    paper = hs.load_problem(HEFT_PAPER)
    bandwidth = [[0, 1, 2], [4, 0, 2], [1, 8, 0]]
    hs.Problem.from_arrays(paper.cost, [(0, 1, 3), (1, 2, 9)], bandwidth=bandwidth, latency=2).save("uneven.json")
    Path("bare.dot").write_text("digraph { a -> b -> c }")
    entries = [{"file": "uneven.json", "ccr": 0.01}, {"file": "uneven.json", "devices": 6}]
    uneven, like, bare = (
        x.problem() for x in design(*entries, {"file": "bare.dot", "unit_costs": True, "ccr": 3}).instances
    )
    given = hs.load_problem("uneven.json")
    assert [ccr_of(uneven), ccr_of(like), ccr_of(bare)] == pytest.approx([0.01, ccr_of(given), 3])
    assert uneven.transfer_times(0, 1) * ccr_of(given) / 0.01 == pytest.approx(given.transfer_times(0, 1))
    assert like.cost == pytest.approx(np.tile(paper.cost.mean(axis=1)[:, None], 6))


def test_drawn_costs_follow_the_seed_and_not_the_files_place():
    def costs(file="flow.dot", count=2, **config):
        return [
            x.problem().cost.tolist()
            for x in design({"file": file, "heterogeneity": 1, "count": count}, **config).instances
        ]

    assert costs() == costs(str(Path("flow.dot").absolute())) == costs(count=3)[:2] != costs(seed=1)


def test_a_users_generator_is_swept_and_seeded():
    random.seed(5)
    entry = {"generator": "mine.py::chain", "length": [2, 4], "noise": 1, "count": 2, "seed": 9}
    found, again = design(entry), design(entry)
    assert random.random() == random.Random(5).random()
    assert [len(x.problem().tasks) for x in found.instances] == [2, 2, 4, 4]
    assert case_ids(found) == case_ids(again)
    first, second = (x.problem().cost[0].tolist() for x in found.instances[:2])
    assert first == [3, random.Random(9).random()] == hs.generate("mine.py::chain", length=2, seed=9).cost[0].tolist()
    assert second != first


def test_ccr_is_a_users_generators_own_only_if_it_takes_one():
    found = design(
        {"generator": "mine.py::chain", "length": 3, "ccr": 4, "devices": 3},
        {"generator": "mine.py::own", "ccr": 4, "status": ["a", "b"]},
    )
    chain, own, _ = (x.problem() for x in found.instances)
    assert (ccr_of(chain), len(chain.devices), own.cost.tolist()) == (pytest.approx(4), 3, [[4]])
    assert found.swept == ["workload.status"]
    assert [x.objective for x in found.instances] == ["makespan", "throughput", "throughput"]


@pytest.mark.parametrize("edited", ["mine.py", "units.py"])
def test_the_code_of_generators_and_metrics_is_in_the_ids(edited):
    def ids():
        designs = (
            design({"generator": "mine.py::chain", "length": 2}),
            design(TREE, metrics=["mine.py::span"]),
            design(TREE),
        )
        return list(map(case_ids, designs))

    before = ids()
    Path(edited).write_text(Path(edited).read_text() + "\nOTHER = 2\n")
    assert [old == new for old, new in zip(before, ids(), strict=True)] == [False, False, True]


def test_tags_are_columns_and_change_no_id():
    plain = [TREE, {"file": "flow.dot"}, {"file": "*.dot"}]
    tags = [["toy", "small"], {"family": "flows", "year": 2008}, {"family": "flows", "real": True}]
    found = design(*(entry | {"tags": own} for entry, own in zip(plain, tags, strict=True)))
    assert case_ids(found) == case_ids(design(*plain))
    assert found.swept == ["tags", "family", "year", "real"]
    assert list(map(found.parameter_cells, found.instances)) == [{"tags": "small,toy"}, tags[1] | tags[2]]


def test_seeds_share_a_label_and_a_swept_seed_does_not():
    write_schedulers("theirs.py", scheduler_source("own", options=", seeds=1"), scheduler_source("plain"))
    entries = [
        {"name": ["heft", "random", "theirs.py::plain"], "seeds": 2},
        {"name": "random", "seed": [3, 4]},
        {"name": "theirs.py::own", "seeds": [1, 2]},
        {"name": "wba", "seeds": [8, 6], "label": "W"},
    ]
    found = design(TREE, schedulers=entries, seed=3)
    assert [(str(x.label), found.option_cells(x).get("scheduler_seed")) for x in found.contenders] == [
        *[("heft", None), ("random", 3), ("random", 4), ("plain", 3), ("plain", 4)],
        *[("random:seed=3", None), ("random:seed=4", None), ("own:seeds=1", None), ("own:seeds=2", None)],
        *[("W", 8), ("W", 6)],
    ]
    assert len(case_ids(found)) == len(found) == 11
    few, more = (case_ids(design(TREE, schedulers=[{"name": "random", "seeds": count}])) for count in (2, 3))
    assert few < more


@pytest.mark.parametrize(
    ("workload", "config", "message"),
    [
        ({"file": "flow.dot", "devices": 2, "speeds": "1,2"}, {}, "devices sets the speeds"),
        ({"file": "flow.dot", "ccr": 1, "bandwidth": 5}, {}, "ccr sets the bandwidth"),
        ({"file": "flow.dot", "count": 2}, {}, "count needs heterogeneity"),
        ({"file": "flow.dot", "ccr": -1}, {}, "flow.dot: ccr must be a number"),
        ({"file": "flow.dot", "heterogeneity": 3}, {}, "heterogeneity must be a number from 0 to 2"),
        ({"file": "flow.dot", "devices": 0}, {}, "devices must be a whole number"),
        ({"file": "pinned.json", "devices": 2}, {}, "its devices have pins"),
        ({"file": "block.onnx", "ccr": 1}, {}, "a network's times come from its platform"),
        ({"generator": "mine.py"}, {}, "written FILE.py::NAME"),
        ({"generator": "mine.py::chian"}, {}, "did you mean 'chain'"),
        ({"generator": "mine.py::chain"}, {}, "it needs the parameter 'length'"),
        ({"generator": "mine.py::chain", "lenght": 2}, {}, "did you mean 'length'"),
        ({"generator": "mine.py::wrong"}, {}, "must return a Problem, but gives list"),
        ({"generator": "mine.py::raising"}, {}, "it raised KeyError at mine.py:"),
        (TREE | {"tags": {"size": [1, 2]}}, {}, "one value for each key"),
        (TREE | {"tags": {"Makespan": 1}}, {}, "the tag 'Makespan' has the name of another column"),
        (TREE, {"metrics": ["mine.py::Status"]}, "the metric 'Status' has the name of another column"),
        (TREE, {"metrics": ["mine.py::wrong"]}, "metrics[0]: mine.py: a metric takes a problem and a plan"),
        (TREE, {"metrics": ["slr"]}, "written FILE.py::NAME"),
        (TREE, {"include": ["*.csv"]}, "include: no file matches"),
        (TREE, {"schedulers": [{"name": "random", "seeds": 0}]}, "seeds must be a whole number"),
        (TREE, {"schedulers": [{"name": "random", "seeds": [0, 0]}]}, "0 is there twice"),
        (TREE, {"schedulers": [{"name": "random:seed=1", "seeds": 2}]}, "but not both"),
        (TREE, {"schedulers": ["random", {"name": "random", "seeds": 2}]}, "two different ones are called"),
        (TREE, {"schedulers": [{"name": "random", "seeds": n, "label": f"r{n}"} for n in (2, 3)]}, "the same seed"),
    ],
)
def test_a_fault_is_named(workload, config, message):
    saved(inception_block(), "block.onnx")
    hs.Problem.from_arrays([[1, 2]], pins={0: 1}).save("pinned.json")
    with pytest.raises(hs.InputError, match=re.escape(message)):
        design(workload, **config)


def test_one_problem_cannot_have_two_values_of_a_tag():
    with pytest.raises(hs.InputError, match="listed twice, with size = 1 and with size = 2"):
        design(TREE | {"tags": {"size": 1}}, TREE | {"tags": {"size": 2}})
