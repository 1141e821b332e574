"""Experiments in which the estimates are wrong, and experiments with online policies."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hesched as hs
from hesched.exectime import Key
from hesched.experiment.analysis.report import write_report
from hesched.experiment.config.design import load_design
from hesched.experiment.execution import networks
from hesched.experiment.execution.worker import Clock
from hesched.experiment.provenance import drawing_code
from hesched.pipeline.validating import validate_in_turns
from hesched.profiling.noise import Noise, sample_factors
from hesched.scheduling.specs import Aim
from tests.support.models import inception_block, saved
from tests.support.problems import HEFT_PAPER

PAPER = str(HEFT_PAPER)
LAYERED = {"generator": "layered", "tasks": 20}
MINE = """
import hesched as hs

@hs.policy("patient")
def patient(problem, state, backwards=False):
    # It leaves devices idle, which no replay of its decisions would do.
    if len(state.idle) == len(state.devices(0)):
        for task, device in zip(state.ready, state.idle[:: -1 if backwards else 1]):
            state.place(task, device)

@hs.scheduler("logged")
def logged(problem, board):
    with open("log", "a") as log:
        print(problem.cost.sum(), len(problem.machine.slowdowns), file=log)
    for task in problem.order:
        board.place(task, 0)
"""


@pytest.fixture(autouse=True)
def _no_report(_isolated, monkeypatch):
    monkeypatch.setattr("hesched.experiment.execution.runner.write_report", lambda subject, path: None)
    Path("mine.py").write_text(MINE)


def run(workers=1, **config):
    return hs.run_experiment(config, "out", workers=workers, progress=False)


def design(**config):
    return load_design({"workloads": [PAPER], "schedulers": ["heft"]} | config, "out", lambda text: None)


@pytest.mark.slow
def test_each_row_is_what_simulate_gives_for_its_seed_and_its_plan_comes_back():
    schedulers = ["heft", "dmda", "reheft", {"name": "mine.py::patient", "backwards": [False, True]}]
    noise = [{"costs": [0, 0.5]}, {"transfers": 0.4, "devices": 0.2}]
    slowdowns = {"P1": {"time": 10, "factor": 2}}
    results = run(2, workloads=[PAPER], schedulers=schedulers, noise=noise, slowdowns=slowdowns, repeats=2)

    assert (len(results), results["problem"].nunique(), results["scheduler"].nunique()) == (30, 3, 5)
    assert results["repeat"].tolist() == ([0] * 5 + [1] * 5) * 3
    assert results.groupby("repeat")["noise_seed"].nunique().tolist() == [1, 1]
    assert results.attrs["swept"] == [
        *("noise.costs", "noise.transfers", "noise.devices", "slowdowns.P1.time", "slowdowns.P1.factor", "backwards")
    ]
    believed = hs.load_problem(PAPER)
    for _, row in results.iterrows():
        spreads = Noise(row["noise.costs"], row["noise.transfers"], row["noise.devices"])
        name = row["scheduler"].replace("patient", "mine.py::patient")
        expected = hs.simulate(believed, name, noise=spreads, seed=row["noise_seed"], slowdowns=[("P1", 10, 2)])
        actual, plan, _ = hs.load_case("out", row)
        assert plan == expected
        assert (row["makespan"], row["lower_bound"]) == (expected.makespan, expected.lower_bound)
        hs.check(actual, plan)
    assert results.query("scheduler == 'heft'")["makespan"].nunique() == 5  # Only without noise are the repeats alike.


@pytest.mark.slow
def test_a_static_plan_is_made_once_from_the_estimates_and_more_repeats_keep_the_first():
    config = {"workloads": [PAPER], "schedulers": ["mine.py::logged"], "slowdowns": {"P2": {"time": 0, "factor": 3}}}
    first = run(**config, noise=[0.1, 0.3], repeats=2)
    assert Path("log").read_text() == f"{hs.load_problem(PAPER).cost.sum()} 0\n"
    more = run(**config, noise=[{"costs": 0.3}], repeats=3)
    kept = ["case", "makespan", "scheduling_s"]
    assert more[kept][:2].to_numpy().tolist() == first[kept][2:].to_numpy().tolist()
    assert more["makespan"].nunique() == 3


def test_a_static_plan_fails_with_its_device_and_policies_go_on():
    schedulers = ["heft", "dmda", "reheft", "mine.py::patient"]
    results = run(workloads=[PAPER], schedulers=schedulers, dropouts={"P3": [20, 1000]})
    assert "repeat" not in results
    assert results["dropouts.P3"].tolist() == [20] * 4 + [1000] * 4
    assert results["status"][0].startswith("failed: 'P3' drops out at 20")
    assert (results["status"][1:] == "ok").all()
    assert results["makespan"][4] == 80  # As in the HEFT paper.
    for _, row in results[1:4].iterrows():
        plan = hs.load_case("out", row).plan
        assert plan.makespan == row["makespan"]
        assert all(slot.finish <= 20 for slot in plan.tasks if slot.device == "P3")

    write_report("out", "report.html")
    page = Path("report.html").read_text()
    assert "could not be loaded" not in page
    assert all(text in page for text in ("By dropouts.P3", "saw only the estimates", '"label":"patient"'))


def test_a_report_charts_noise_and_shows_one_draw():
    run(
        workloads=[LAYERED | {"count": 2}], schedulers=["heft", "dmda"], noise=[0.1, 1], repeats=3, dropouts={"d0": 1e9}
    )
    write_report("out", "report.html")
    page = Path("report.html").read_text()
    assert re.findall(r'alt="By (\S+):', page) == ["noise"]
    assert "24 cases: 2 schedulers on 4 problems, each drawn 3 times." in page
    assert "Too few problems" in page
    assert re.findall(r'alt="Against the lower bound for the true times, by (\S+):', page) == ["noise"]
    assert re.findall(r'"title":"[^"]*, (repeat \d)', page).count("repeat 0") == 4


def test_a_problems_own_slowdowns_are_hidden_from_a_scheduler():
    slow = {"slowdowns": [{"device": "P1", "time": 0, "factor": 2}]}
    problem = hs.Problem.from_document(hs.load_problem(PAPER).to_document() | slow)
    results = run(workloads=[problem], schedulers=["mine.py::logged"])
    assert (Path("log").read_text().split()[1], results["makespan"][0]) == ("0", 2 * problem.cost[:, 0].sum())


def test_a_network_draws_from_its_samples_and_its_plans_come_back_without_them():
    saved(inception_block(), "block.onnx")
    config = {"workloads": ["block.onnx"], "schedulers": ["heft", "dmda"], "db": "times.db", "repeats": 2}
    graph, platform = hs.load_graph("block.onnx"), hs.load_platform("auto")
    with hs.ExecTime("times.db") as db:
        hs.profile(graph, platform, db, progress=False)
        keys = set(map(Key._make, hs.build_problem(graph, platform, db).costs.timings.values()))
        db.record(dict.fromkeys(keys, np.linspace(1e-4, 2e-4, 101).tolist()), superseding=keys)
    results = run(**config, noise=[0, "samples"])
    pd.testing.assert_frame_equal(run(**config, noise=[0, "samples"]), results)
    with hs.ExecTime("times.db") as db:
        believed = hs.build_problem(graph, platform, db)
        drawn = results.query("noise == 'samples'")
        expected = [hs.simulate(believed, x.scheduler, noise=db, seed=x.noise_seed) for x in drawn.itertuples()]
    Path("times.db").unlink()
    assert [hs.load_case("out", case).plan for case in drawn["case"]] == expected
    assert drawn.groupby("scheduler")["makespan"].nunique().tolist() == [2, 2]


@pytest.mark.slow
def test_a_policy_is_planned_where_it_runs(monkeypatch, tmp_path):
    class Here:
        def call(self, function, *arguments):
            return function(Clock(self, tmp_path), *arguments)

        def send(self, timeout):
            pass

    def validate(graph, plans, setup):
        ran.extend(plans)
        return validate_in_turns(graph, plans, setup)

    saved(inception_block(), "block.onnx")
    found, ran = design(workloads=["block.onnx"], schedulers=["dmda", "mine.py::patient"], repeats=1), []
    (instance,) = networks.profiled(found.instances, tmp_path / "times.db", 1, False)
    plans = {case: networks.Unplanned(each, None, Aim()) for case, each in found.cases(instance).items()}
    monkeypatch.setattr(networks, "validate_in_turns", validate)
    monkeypatch.setattr("hesched.experiment.execution.submissions._warm_up", lambda: None)
    runs = networks.executed(Here(), instance.network, plans, found.config.settings, "")
    assert [(run.valid, run.predicted_s) for run in runs] == [(True, plan.makespan) for plan in ran]
    assert [plan.policy.policy.label for plan in ran] == ["dmda", "patient"]


@pytest.mark.slow
def test_a_policys_case_is_executed():
    saved(inception_block(), "block.onnx")
    results = run(workloads=["block.onnx"], schedulers=["heft", "mine.py::patient"], db="t.db", execute=True, repeats=1)
    assert results["valid"].tolist() == [True, True]
    assert all(hs.load_case("out", case).trace for case in results["case"])


@pytest.mark.slow
def test_a_cluster_gives_the_same_draws(tmp_path):
    distributed = pytest.importorskip("distributed")
    config = {"workloads": [PAPER], "schedulers": ["heft", "mine.py::patient"], "noise": 0.5, "repeats": 2}
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, local_directory=tmp_path) as cluster:
        results = hs.run_experiment(config, "out", cluster=cluster.scheduler_address, progress=False)
    assert results["makespan"].tolist() == [
        hs.simulate(hs.load_problem(PAPER), name, noise=0.5, seed=seed).makespan
        for seed in results["noise_seed"].unique()
        for name in config["schedulers"]
    ]


def test_contention_changes_the_links_and_not_the_graphs():
    workload = LAYERED | {"ccr": 5}
    modes = ["none", "link", "port", "fair"]
    results = run(workloads=[workload], schedulers=["heft", "dmda"], contention=modes)
    plain = design(workloads=[workload]).instances[0].problem()
    assert results["contention"].tolist() == [mode for mode in modes for _ in range(2)]
    for _, row in results.iterrows():
        assert hs.load_case("out", row).plan == hs.schedule(plain.with_contention(row["contention"]), row["scheduler"])
    assert results["makespan"].nunique() > 2
    own = design(workloads=[workload | {"contention": modes}], contention="link")
    assert [each.id for each in own.instances] == results["problem"].unique().tolist()
    with pytest.raises(hs.InputError, match=r"contention: .*'fiar'"):
        design(contention="fiar")


def test_a_problem_that_is_simply_true_keeps_the_id_that_it_had():
    (instance,) = design(workloads=[{"generator": "tree", "tasks": 5}], executor=["linear"]).instances
    assert (instance.name, instance.actual_id(0)) == ("663835a780c57585", None)


def test_what_renews_a_draw(monkeypatch):
    def drawn(**config):
        return design(**{"noise": 0.3} | config).instances[0].actual_id(1)

    first = drawn()
    assert drawn(noise={"costs": [0.3, 1], "links": 0}, repeats=9, schedulers=["dmda"]) == first
    assert len({first, drawn(seed=1), drawn(noise=0.4), drawn(dropouts={"P1": 5})}) == 4
    monkeypatch.setattr("hesched.experiment.config.instances.drawing_code", lambda: drawing_code() + "x")
    assert drawn() != first


def test_instances_have_draws_of_their_own():
    found = design(workloads=[LAYERED | {"count": 3}], noise=[0.1, 0.2], executor=["parallel", "linear"])
    assert len(found) == 3 * 2 * 2 * 5
    assert len({each.seed(repeat) for each in found.instances for repeat in range(5)}) == 3 * 5


def test_an_option_called_noise_keeps_its_column_unless_the_config_has_noise():
    Path("mine.py").write_text(MINE.replace("backwards=False", "backwards=False, noise=0, repeat=0"))
    schedulers = [{"name": "mine.py::patient", "noise": [1, 2], "repeat": [1]}]
    assert design(schedulers=schedulers).swept == ["noise", "repeat"]
    assert design(schedulers=schedulers, noise=0.1).swept == ["noise", "scheduler.noise", "scheduler.repeat"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"noise": -1}, "noise: the noise on costs must be a finite number"),
        ({"noise": True}, "noise: the noise on costs must be"),
        ({"noise": []}, "noise: an empty list"),
        ({"noise": {"cost": 1}}, "noise: .*'cost'.*costs"),
        ({"noise": {"links": "samples"}}, "the noise on links must be"),
        ({"noise": "sample"}, "give a number or 'samples'"),
        ({"noise": "samples"}, "only a network has samples"),
        ({"noise": 0.1, "repeats": 10**12}, "limit"),
        ({"noise": dict.fromkeys(["costs", "transfers", "devices", "links"], range(1000))}, "limit"),
        ({"slowdowns": [["P1", 1, 2]]}, "slowdowns: give a table by device"),
        ({"slowdowns": {"P1": {"time": 1}}}, "slowdowns: P1.factor"),
        ({"slowdowns": {"P1": {"time": 1, "factor": 0.5}}}, "the factor is 1 or more"),
        ({"dropouts": {"P9": 1}}, r"workloads\[0\]: .*'P9'"),
        ({"dropouts": {"P1": -1}}, "dropouts: P1"),
        ({"workloads": [LAYERED | {"noise": 0.1}]}, "noise is a key of the whole config"),
        ({"workloads": ["block.onnx"], "dropouts": {"tpu": 1}}, "'tpu'"),
        ({"workloads": ["block.onnx"], "noise": 0.1, "execute": True}, "can only be simulated"),
    ],
)
def test_bad_scenarios_are_refused_before_any_work(config, message):
    saved(inception_block(), "block.onnx")
    with pytest.raises(hs.InputError, match=message):
        design(**config)


def draws(makespans, bounds):
    """One problem, with each scheduler's makespan in each repeat."""
    return pd.DataFrame(
        {"problem": "p", "scheduler": name, "repeat": n, "noise_seed": 7 + n, "makespan": x, "lower_bound": bounds[n]}
        for name, own in makespans.items()
        for n, x in enumerate(own)
    )


def test_repeats_are_one_observation_with_the_mean_of_their_bounds():
    results = draws({"a": [2, 10] * 10, "b": [3, 15] * 10}, [1, 5] * 10)
    table = hs.ratios(results)
    assert table[["problems", "to_best", "to_bound"]].to_numpy() == pytest.approx(np.array([[1, 1, 2], [1, 1.5, 3]]))
    assert hs.pairwise(results)[["wins", "p"]].to_numpy().tolist() == [[1, 1]]
    by_repeat = hs.ratios(results, by="repeat")
    assert by_repeat[["to_best", "to_bound"]].to_numpy() == pytest.approx(np.array([[1, 2], [1.5, 3]] * 20))
    assert "(drawn)" in hs.plot_ratios(results).axes[0].get_title("left")


def test_a_draw_that_one_scheduler_lacks_counts_for_none():
    table = hs.ratios(draws({"a": [2, 100], "b": [3]}, [1, 50]))
    assert table["scheduler"].tolist() == ["a", "b"]
    assert table["to_bound"].tolist() == pytest.approx([2, 3])


@pytest.mark.parametrize(("calm", "factors"), [([4], [0.5, 1, 1, 1, 2]), ([1, 2, 2, 2, 3], [0.5, 1, 1, 1, 1.5])])
def test_calm_samples_are_drawn_alone_only_if_they_are_enough(db, calm, factors):
    key, problem = Key(*"abcdefgh"), hs.Problem.from_arrays([[1]])
    db.record({key: calm})
    db.record({key: [8, 8, 8, 16]}, disturbed=True)
    problem = replace(problem, costs=replace(problem.costs, timings={(0, 0, 0): key}))
    assert sample_factors(problem, db, (0, 0, 0)).tolist() == factors
