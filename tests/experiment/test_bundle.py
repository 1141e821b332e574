import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import onnx
import pandas as pd
import pytest

import hesched as hs
from hesched.exectime import Key
from hesched.experiment.bundle.archive import unpacked
from hesched.experiment.config.design import load_design
from hesched.experiment.execution.bundling import caveats
from tests.support.models import inception_block
from tests.support.problems import HEFT_PAPER
from tests.support.sweeps import scheduler_source, write_schedulers

MIRAGE = Path(__file__).parents[2] / "data" / "mirage"
TREE = {"generator": "tree", "tasks": 5}
OWN = """
import random
from pathlib import Path
import hesched as hs
from units import UNIT

def chain(length):
    scale = float(Path("scale.txt").read_text())
    return hs.Problem.from_arrays([[UNIT, scale * random.random()]] * length, [(0, 1, 2)])

def first(problem, plan):
    return UNIT * plan.tasks[0].finish
"""
STUDY = """
include = ["scale.txt"]
noise = 0.3
repeats = 2
platforms = ["auto"]
metrics = ["own.py::first"]
workloads = [
  {{file = "../graphs/*.dot", ccr = [0.5, 2], heterogeneity = 1, tags = "flows"}},
  {{file = "{far}/**/paper.json", heterogeneity = 1}},
  "../graphs/a_task_exe_time.csv",
  {{generator = "{home}/study/own.py::chain", length = 3, count = 2}},
  {{generator = "cholesky", tiles = 3, platform = "../mirage/mirage.toml", item_bytes = 1e6}},
]
schedulers = ["heft", {{name = "random", seeds = 2}}, {{name = "mine.py::reader", table = "{far}/table.txt"}}]
"""
MIXED = """
devices = [{name = "cpu", backends = ["numpy"]}, {name = "npu", costs = "npu.csv", memory = "npu"}]
links = [{between = ["host", "npu"], bandwidth = 1e9}]
"""
ISLANDS = """
no_rewrite = ["fold_affine"]
devices = [{name = "a", backends = ["numpy"]}, {name = "b", backends = ["numpy"], memory = "b"}]
"""


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    monkeypatch.setattr("hesched.experiment.execution.runner.write_report", lambda subject, path: None)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def move_to_another_machine(monkeypatch, tmp_path, *originals):
    """Nothing but the archive is left, and the home is empty."""
    shutil.move("out/bundle.zip", "bundle.zip")
    for folder in ("out", *originals):
        shutil.rmtree(folder)
    with ZipFile("bundle.zip") as archive:
        for name in archive.namelist():
            assert tmp_path.name.encode() not in name.encode() + archive.read(name), name
        archive.extractall("unpacked")
    Path("home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr("hesched.exectime.database.user_data_path", lambda name: tmp_path / "home" / name)
    monkeypatch.setattr("hesched.devices.loading.core_hardware", lambda core: "another processor")


@pytest.mark.slow
def test_task_graphs_and_users_code_give_the_same_table_elsewhere(hesched, monkeypatch, tmp_path):
    home, far = tmp_path / "alice", tmp_path / "far"
    shutil.copytree(MIRAGE, home / "mirage")
    shutil.copytree(MIRAGE, far / "tables")
    platform = (MIRAGE / "mirage.toml").read_text().replace('"gpu.csv"', f'"{far}/tables/gpu.csv"')
    write(
        {
            "alice/mirage/mirage.toml": platform,
            "alice/study/sweep.toml": STUDY.format(home=home, far=far),
            "alice/study/own.py": OWN,
            "alice/study/units.py": "UNIT = 3",
            "alice/study/scale.txt": "7",
            "alice/study/diary.txt": "private",
            "alice/graphs/flow.dot": "digraph { a [weight=2]; b [weight=5]; a -> b [weight=9] }",
            "alice/graphs/a_task_exe_time.csv": "T,p,q\nx,1,2\ny,4,3",
            "alice/graphs/a_task_connectivity.csv": "T,x,y\nx,0,5\ny,0,0",
            "alice/graphs/a_resource_BW.csv": "P,p,q\np,0,1\nq,1,0",
            "far/deep/paper.json": HEFT_PAPER.read_text(),
            "far/table.txt": "1",
        }
    )
    body = "open(table).close()\nassert len(problem.tasks) != 10, os.getcwd()"
    write_schedulers("alice/study/mine.py", scheduler_source("reader", body, ", table=''"))
    made = hesched("experiment alice/study/sweep.toml --out out --workers 1 --bundle")
    assert "What the bundle cannot repeat" in made.out, made.err
    first = hs.load_results("out")
    failed = first[first["status"] != "ok"]  # The paper's graph and this Cholesky both have ten tasks.
    assert [Path(name).name for name in failed["workload"]] == ["paper.json"] * 2 + ["cholesky"] * 2

    move_to_another_machine(monkeypatch, tmp_path, home, far)
    assert not list(Path("unpacked").rglob("diary.txt"))
    before = set(Path().rglob("*"))
    assert hesched("experiment bundle.zip --out again --workers 1 --json").json["differing"] == 0
    assert {path.parts[0] for path in set(Path().rglob("*")) - before} == {"again"}
    again = hs.load_results("again")
    figures = [
        "instance",
        "platform",
        "tags",
        "ccr",
        "noise_seed",
        "scheduler_seed",
        "makespan",
        "lower_bound",
        "first",
    ]
    pd.testing.assert_frame_equal(again[figures], first[figures], check_exact=True)
    assert again["workload"].unique().tolist() == [
        *("../graphs/flow.dot", "../../elsewhere/1/deep/paper.json", "../graphs/a_task_exe_time.csv"),
        *("own.py::chain", "cholesky"),
    ]
    labels = ["workload", "scheduler"]
    assert hs.load_results("unpacked/original")[labels].equals(again[labels])
    config = json.loads(Path("unpacked/bundle.json").read_text())["config"]
    assert hesched(f"experiment unpacked/{config} --out again --json").json["reused"] == len(first)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*share a core")
def test_networks_are_planned_for_the_machine_that_timed_them(monkeypatch, tmp_path):
    write({"study/mixed.toml": MIXED, "study/npu.csv": "type,us\nConv,3\nRelu,1", "study/islands.toml": ISLANDS})
    onnx.save(inception_block(), "study/block.onnx", save_as_external_data=True, location="weights", size_threshold=64)
    config = {
        "workloads": ["block.onnx"],
        "platforms": ["mixed.toml", {"platform": "islands.toml", "bandwidth": [1e8, 1e9]}],
        "schedulers": ["heft"],
        "noise": 0.1,
        "repeats": 1,
    }
    write({"study/sweep.json": json.dumps(config)})
    with hs.ExecTime() as db:
        db.record({Key(*["secret"] * len(Key._fields)): [1.0]}, "secret")
    first = hs.run_experiment("study/sweep.json", "out", workers=1, progress=False, bundle=True)
    assert first["status"].tolist() == ["ok"] * 3

    move_to_another_machine(monkeypatch, tmp_path, "study", "user")
    assert b"secret" not in Path("unpacked/timings.db").read_bytes()
    again = hs.run_experiment("bundle.zip", "again", workers=1, progress=False)
    pd.testing.assert_frame_equal(*(x.drop(columns="scheduling_s") for x in (again, first)), check_exact=True)
    assert not list(Path("home").iterdir())


@pytest.fixture
def unscheduled(monkeypatch):
    """Every case fails at once, which is enough to write a bundle."""

    def failing(submissions, count):
        yield [each.outcome("failed: not run") for each in submissions]

    monkeypatch.setattr("hesched.experiment.execution.runner.on_cores", failing)


@pytest.mark.usefixtures("unscheduled")
@pytest.mark.parametrize(
    ("cost", "message"),
    [("float(open('cost.txt').read())", "list them in include"), ("time.time_ns()", "another problem elsewhere")],
)
def test_what_would_not_repeat_is_found_at_home(cost, message):
    source = f"import time, hesched as hs\ndef one(): return hs.Problem.from_arrays([[{cost}]])"
    write({"own.py": source, "cost.txt": "2"})
    with pytest.raises(hs.InputError, match=message):
        hs.run_experiment({"workloads": [{"generator": "own.py::one"}], "schedulers": ["heft"]}, "out", bundle=True)
    assert (len(hs.load_results("out")), Path("out/bundle.zip").exists()) == (1, False)


@pytest.mark.usefixtures("unscheduled")
def test_other_versions_and_other_figures_are_told_of(monkeypatch):
    hs.run_experiment({"workloads": [TREE], "schedulers": ["heft"]}, "out", bundle=True)
    monkeypatch.setattr("hesched.version.__version__", "99")
    monkeypatch.setattr(
        "hesched.experiment.execution.runner.on_cores",
        lambda submissions, count: ([each.outcome("ok")._replace(makespan=1.0)] for each in submissions),
    )
    with pytest.warns(hs.HeschedWarning) as caught:
        hs.run_experiment("out/bundle.zip", "again")
    versions, rows = (str(each.message) for each in caught)
    assert "other code of hesched" in versions
    assert "1 of 1 rows differ" in rows


def test_objects_are_refused_before_any_work():
    for change in ({"workloads": [hs.load_problem(HEFT_PAPER)]}, {"schedulers": [hs.ListScheduler()]}):
        with pytest.raises(hs.InputError, match=r"^bundle: .*script"):
            hs.run_experiment({"workloads": [TREE], "schedulers": ["heft"]} | change, "out", bundle=True)
    assert not Path("out").exists()


@pytest.mark.filterwarnings("ignore:the bundle was made with")
def test_a_bundle_may_be_zipped_again_as_a_folder():
    with ZipFile(Path(__file__).parents[1] / "released/second-release/bundle.zip") as old, ZipFile("x.zip", "w") as new:
        for name in old.namelist():
            new.writestr(f"Study 2/{name}", old.read(name))
        new.writestr("__MACOSX/Study 2/._bundle.json", "")
    with unpacked("x.zip") as bundle:
        assert len(load_design(bundle.config, "out", print)) == len(bundle.original) == 6


def test_only_a_search_with_seconds_is_said_not_to_repeat():
    found = load_design({"workloads": [TREE], "schedulers": ["search:steps=5", "search:seconds=1"]}, "out", print)
    assert caveats(found)[1].endswith("other plans: search:seconds=1.0.")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (None, "cannot unpack it"),
        ({"a.txt": ""}, "not an experiment's bundle"),
        ({"bundle.json": '{"version": 99}'}, "upgrade hesched"),
        ({"a/bundle.json": "", "b/bundle.json": ""}, "it holds 2 bundles"),
        ({"bundle.json": '{"config": "../sweep.toml", "code": ""}', "../stray.txt": ""}, "is not inside it"),
    ],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(members, message, monkeypatch, tmp_path):
    Path("temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    Path("bad.zip").write_text("text")
    if members:
        with ZipFile("bad.zip", "w") as archive:
            for name, text in members.items():
                archive.writestr(name, text)
    with pytest.raises(hs.InputError, match=f"^bad.zip: .*{message}"):
        hs.run_experiment("bad.zip", "out")
    assert {path.name for path in Path().rglob("*")} == {"bad.zip", "temporary"}
