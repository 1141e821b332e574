"""Networks on platforms whose times come from tables."""

import csv
import json
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest

import hesched as hs
from tests.support.models import residual_network, saved
from tests.support.profiles import onnxruntime_profile

NODES = [node.name for node in residual_network().graph.node]
US = {name: 10 * (number + 1) for number, name in enumerate(NODES)}


def table(name, times, column="node"):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([(column, "us"), *times.items()])
    return name


def platform(*devices, more=""):
    entries = ("{" + ", ".join(f"{key} = {json.dumps(x)}" for key, x in each.items()) + "}" for each in devices)
    Path("board.toml").write_text(f"devices = [{', '.join(entries)}]\n{more}")
    return "board.toml"


def cpu_and_npu(npu_times=None, **npu):
    fast = {name: time / 10 for name, time in US.items()} if npu_times is None else npu_times
    return platform(
        {"name": "cpu", "costs": table("cpu.csv", US)}, {"name": "npu", "costs": table("npu.csv", fast), **npu}
    )


def problem_on(file, db, model=None):
    return hs.build_problem(hs.load_graph(model or residual_network()), file, db)


def node_devices(plan):
    manifest = hs.export(hs.load_graph(residual_network()), plan, "parts")
    return {node: part["device"] for part in manifest["parts"] for node in part["nodes"]}


def test_on_one_device_the_makespan_is_the_sum_of_the_table(db):
    problem = problem_on(platform({"name": "cpu", "costs": table("cpu.csv", US)}), db)
    assert len(problem.tasks) < len(NODES) - 5
    assert hs.schedule(problem).makespan == pytest.approx(sum(US.values()) / 1e6)
    cost = dict(zip(problem.tasks, problem.cost[:, 0] * 1e6, strict=True))
    assert cost["conv1"] == pytest.approx(sum(US[name] for name in ("conv1", "norm1", "relu1")))
    assert cost["pool"] == pytest.approx(sum(US[name] for name in ("pool", "dropout", "shape", "rows", "target")))


@pytest.mark.filterwarnings("ignore:.*Reorder")
@pytest.mark.parametrize("level", ["off", "basic", "extended", "all"])
def test_a_real_profile_of_onnx_runtime_adds_up(level, db, tmp_path):
    file, runs = onnxruntime_profile(residual_network(), tmp_path, level), defaultdict(list)
    for event in json.loads(file.read_text()):
        if event["name"].endswith("_kernel_time") and not event["name"].startswith("Reorder"):
            runs[event["name"]].append(event["dur"])
    plan = hs.schedule(problem_on(platform({"name": "cpu", "costs": file.name}), db))
    assert plan.makespan == pytest.approx(sum(map(statistics.median, runs.values())) / 1e6)
    assert not plan.estimated


def test_nodes_with_one_signature_keep_their_own_times(db):
    problem = problem_on(cpu_and_npu(), db)
    first, second = (problem.cost[problem.tasks.index(name), 0] for name in ("conv2", "conv4"))
    assert (second - first) * 1e6 == pytest.approx(3 * (US["conv4"] - US["conv2"]))


@pytest.mark.parametrize("refused", ["Add", "Relu", "BatchNormalization", "Dropout"])
@pytest.mark.parametrize("how", ["table", "unsupported", "supported"])
def test_no_rewrite_puts_a_node_on_a_device_that_refuses_it(how, refused, db):
    types = {node.name: node.op_type for node in residual_network().graph.node}
    npu = {
        "table": {"npu_times": {name: 1 for name in NODES if types[name] != refused}},
        "unsupported": {"unsupported": [refused]},
        "supported": {"supported": sorted(set(types.values()) - {refused})},
    }
    devices = node_devices(hs.schedule(problem_on(cpu_and_npu(**npu[how]), db), "priority:prefer=npu"))
    assert {types[name] for name, device in devices.items() if device == "cpu"} <= {refused, "Relu"}
    assert refused not in {types[name] for name, device in devices.items() if device == "npu"}


def test_a_row_for_fused_nodes_is_their_tasks_cost_or_else_an_estimate(db):
    times = {name: time for name, time in US.items() if name not in ("conv1", "norm1", "relu1")} | {
        "conv1+norm1+relu1": 7
    }
    whole = problem_on(cpu_and_npu(times), db)
    assert (whole.cost[0, 1], whole.costs.estimated) == (pytest.approx(7e-6), None)
    apart = hs.schedule(problem_on(cpu_and_npu(times, unsupported=["Relu"]), db), "priority:prefer=npu")
    assert apart.estimated == ("conv1",)


def test_a_node_that_no_table_has_counts_as_fused_and_is_named(db):
    times = {name: time for name, time in US.items() if name != "norm1"}
    with pytest.warns(hs.HeschedWarning, match="count as fused with others: norm1"):
        problem = problem_on(platform({"name": "cpu", "costs": table("cpu.csv", times)}), db)
    assert problem.cost.sum() == pytest.approx(sum(times.values()) / 1e6)


def test_strange_rows_and_homeless_nodes_are_named(db):
    times = {name: time for name, time in US.items() if name not in ("pool", "softmax")} | {"softmux": 1}
    file = platform({"name": "cpu", "costs": table("cpu.csv", times)})
    homeless = r"can run 'pool' \(GlobalAveragePool\), 'softmax' \(Softmax\). For the first: cpu.csv has no time"
    with (
        pytest.warns(hs.HeschedWarning, match="match no node .*: softmux"),
        pytest.raises(hs.InputError, match=homeless),
    ):
        problem_on(file, db)


def test_links_delays_and_slowdowns_are_as_declared(db):
    link = 'links = [{between = ["host", "sram"], latency = 1e-3, bandwidth = 1e6}]'
    npu = {"name": "npu", "costs": table("npu.csv", US), "memory": "sram", "slowdown": 2, "subgraph_delay": 0.5}
    graph, plan = hs.load_graph(residual_network()), hs.schedule(problem_on(platform(npu, more=link), db))
    copies = sum(1e-3 + tensor.nbytes / 1e6 for tensor in graph.inputs + graph.outputs)
    assert plan.makespan == pytest.approx(2 * sum(US.values()) / 1e6 + 0.5 + copies)
    assert (plan.origin.imported, plan.origin.emulated) == (True, False)
    with pytest.warns(hs.HeschedWarning, match="no .* entry from host to sram, sram to host"):
        problem_on(platform(npu), db)


def test_dtypes_and_a_rules_reason(db):
    problem = problem_on(cpu_and_npu(dtypes=["float16"]), db)
    assert np.isinf(problem.cost[:, 1]).all()
    with pytest.raises(hs.InputError, match=r"npu cannot run 'conv1' \(Conv\): npu does not list float32 among its"):
        hs.schedule(problem, "manual:Conv=npu")


def test_a_device_without_a_table_is_profiled_here(db):
    file = platform({"name": "cpu"}, {"name": "npu", "costs": table("npu.csv", {"Conv": 0.01}, "type")})
    graph = hs.load_graph(residual_network())
    assert hs.profile(graph, file, db, progress=False).measured
    problem = hs.build_problem(graph, file, db)
    assert {op_type for op_type, cost in zip(problem.op_types, problem.cost[:, 1], strict=True) if cost < np.inf} == {
        "Conv"
    }
    assert np.isfinite(problem.cost[:, 0]).all()
    plan = hs.schedule(problem, "priority:prefer=npu")
    hs.check(problem, plan)
    assert {slot.backend for slot in plan.tasks if slot.device == "npu"} == {"imported"}


def test_a_changed_table_is_another_platform(db):
    before = hs.load_platform(cpu_and_npu())
    assert before.fingerprint != hs.load_platform(cpu_and_npu({"conv1": 1})).fingerprint


@pytest.mark.slow
def test_every_output_says_that_the_times_are_imported(hesched):
    saved(residual_network(), "net.onnx")
    cpu_and_npu(capacity=20_000)
    on_board = "net.onnx --platform board.toml"
    for line in (f"schedule {on_board}", "explain hesched-out/plan.json", f"compare {on_board}", f"profile {on_board}"):
        assert "[imported]" in hesched(line).out
        assert '"imported": true' in hesched(f"{line} --json").out
    assert "[imported]" in hesched("devices --platform board.toml").out
    assert hesched("devices --platform board.toml --json").json["devices"][1]["costs"] == "npu.csv"
    assert '<span class="tag">imported</span>' in Path("hesched-out/report.html").read_text()
    for kind in ("svg", "json"):
        hesched(f"gantt hesched-out/plan.json --format {kind}")
        assert "imported]" in Path(f"hesched-out/gantt.{kind}").read_text().replace(")", "]")

    Path("sweep.toml").write_text(
        'workloads = ["net.onnx"]\nplatforms = ["board.toml"]\nschedulers = ["he"]\nexecute = true'
    )
    assert "Imported cases: 1." in hesched("experiment sweep.toml --out sweep").out
    assert hs.load_results("sweep")[["status", "imported", "emulated"]].to_numpy().tolist() == [["ok", True, False]]
    assert '<span class="tag">imported</span>' in Path("sweep/report.html").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "has imported times: it can be planned on, and not run"),
        ("schedule --split 2", "no times for parts or groups"),
        ("schedule --listing", "need a platform that can run"),
        ("compare --baseline onnxruntime", "runs nothing"),
    ],
)
def test_what_needs_a_run_is_refused(line, message, hesched):
    onnx.save(residual_network(), "net.onnx")
    outcome = hesched(f"{line} net.onnx --platform {cpu_and_npu()}")
    assert (outcome.status, message in outcome.err) == (2, True)


def test_a_table_is_found_beside_its_platform_file_and_named_if_missing(db):
    Path("board").mkdir()
    Path("board/board.toml").write_text('devices = [{name = "npu", costs = "npu.csv"}]')
    with pytest.raises(hs.InputError, match=r"device 'npu': board/npu.csv: cannot read the file"):
        hs.load_platform("board/board.toml")
    table("board/npu.csv", US)
    assert hs.load_platform("board/board.toml").imported


def npu_costs(db, npu_times):
    problem = problem_on(cpu_and_npu(npu_times), db)
    return dict(zip(problem.tasks, problem.cost[:, 1] * 1e6, strict=True))


def test_an_empty_time_beats_the_time_of_the_nodes_type(db):
    Path("npu.csv").write_text("node,type,us\n,Conv,1\nconv2,Conv,\n,Softsign,\n")
    problem = problem_on(
        platform({"name": "cpu", "costs": table("cpu.csv", US)}, {"name": "npu", "costs": "npu.csv"}), db
    )
    cost = dict(zip(problem.tasks, problem.cost[:, 1] * 1e6, strict=True))
    assert (cost["conv1"], cost["conv2"]) == (pytest.approx(1), np.inf)


def test_a_node_with_an_empty_time_is_not_taken_for_fused(db):
    with pytest.raises(hs.InputError, match=r"no device of board can run 'relu1'"):
        problem_on(platform({"name": "cpu", "costs": table("cpu.csv", US | {"relu1": ""})}), db)


@pytest.mark.parametrize(
    ("rows", "microseconds"),
    [
        ({"conv1+norm1+relu1": 6}, 6),
        ({"conv1+norm1": 6}, 6 + US["relu1"]),
        ({"conv1+norm1": 4, "conv1+norm1+relu1": 6}, 6),
        ({"conv1+conv2": 6}, US["conv1"] + US["norm1"] + US["relu1"]),
    ],
)
def test_a_fused_row_replaces_the_rows_of_its_nodes_where_they_are_one_task(db, rows, microseconds):
    assert npu_costs(db, US | rows)["conv1"] == pytest.approx(microseconds)


def test_a_node_that_is_listed_by_its_name_and_by_its_result_counts_once(db):
    (result,) = next(node.output for node in residual_network().graph.node if node.name == "relu1")
    assert npu_costs(db, US | {result: US["relu1"]}) == npu_costs(db, US)
    assert result != "relu1"
    with pytest.raises(hs.InputError, match="are one node, with two times"):
        npu_costs(db, US | {result: 1})


def test_no_task_of_a_fused_row_is_free(db):
    cost = npu_costs(db, {"conv1+conv2": 100})
    assert cost["conv1"] + cost["conv2"] == pytest.approx(100)
    assert cost["conv1"] / cost["conv2"] == pytest.approx(US["conv1"] / US["conv2"])


def test_a_profile_of_other_shapes_is_warned_of(db, tmp_path):
    file = onnxruntime_profile(residual_network(), tmp_path, "off")
    events = json.loads(file.read_text())
    for event in events:
        for result in event.get("args", {}).get("output_type_shape", []):
            for shape in result.values():
                shape[:1] = [64]
    file.write_text(json.dumps(events))
    with pytest.warns(hs.HeschedWarning, match=r"profiled at other shapes: 'conv1' gave \[64, "):
        problem_on(platform({"name": "cpu", "costs": file.name}), db)
