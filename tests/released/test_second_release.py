"""What the second release stored opens, whole, in every later one, and its plans still check and run.

``record.py`` wrote ``second-release/``. Never change or regenerate it. The expected values come from the files, by
plain readers.
"""

import csv
import re
import shutil
import sqlite3
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import onnx
import pytest

import hesched as hs
from hesched.devices.cpu import usable_cores
from hesched.devices.platform import Device
from hesched.profiling.keys import remember_platform
from tests.released.stored import assert_rows_as_written, assert_written_again, stored
from tests.support.models import assert_close, run_onnxruntime

FOLDER = Path(__file__).with_name("second-release")
FIGURES = ("makespan", "period", "tardiness", "energy")

pytestmark = pytest.mark.filterwarnings("ignore:.*share a core")


def named(pattern):
    return sorted(path.name for path in FOLDER.glob(pattern))


@pytest.fixture(autouse=True)
def _copy_of_the_files(_isolated):
    shutil.copytree(FOLDER, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", named("*.*.json"))
def test_a_problem_plan_or_trace_loses_nothing(name):
    load = {"problem": hs.load_problem, "plan": hs.load_plan, "trace": hs.load_trace}[name.split(".")[-2]]
    assert_written_again(name, load(name).save)


def test_the_files_use_what_the_release_added():
    keys = {key for name in named("*.*.json") for key in re.findall(r'"(\w+)":', Path(name).read_text("utf-8"))}
    of_problems = "release deadline power contention attributes layouts permute capacity colocate own_copying callbacks"
    of_plans = "duplicates permutes period energy tardiness fetch callback frames link_order subgraphs simulated"
    assert {*of_problems.split(), *of_plans.split(), "basis", "imported", "slowdowns"} - keys == set()


@pytest.mark.parametrize("name", sorted({*named("*.plan.json")} - {"frames.plan.json"}))
def test_a_plan_checks_and_has_the_same_figures_again(name):
    problem, plan = hs.load_problem(f"{name.partition('.')[0]}.problem.json"), hs.load_plan(name)
    hs.check(problem, plan)
    again, written = hs.simulate(problem, plan), {key: x for key, x in stored(name).items() if key in FIGURES}
    assert not plan.edited
    assert {figure: getattr(again, figure) for figure in written} == pytest.approx(written, rel=1e-9)


def test_frames_are_still_drawn(hesched):
    assert hesched("gantt frames.plan.json frames.trace.json --color-by frame").status == 0


@pytest.mark.skipif(len(usable_cores()) < 2, reason="the plans are for two cores")
@pytest.mark.parametrize("name", ["board", "board.permutes", "board.policy", "called"])
def test_a_plan_still_runs_on_its_machine(name):
    hardware = stored("exectime.json")["timings"][0]["key"]["hardware"]
    here = hs.load_platform("board.toml")
    there = replace(here, devices=tuple(replace(device, hardware=hardware) for device in here.devices))
    feeds = {"image": np.linspace(-1, 1, 108, dtype=np.float32).reshape(1, 3, 6, 6)}
    with hs.compile(hs.load_graph("model.onnx"), there, hs.load_plan(f"{name}.plan.json")) as model:
        assert_close(model.run(feeds), run_onnxruntime(onnx.load("model.onnx"), feeds))


def test_a_database_and_its_export_keep_every_sample(db):
    with closing(sqlite3.connect("exectime.db")) as connection:
        samples = sorted(seconds for (seconds,) in connection.execute("SELECT seconds FROM samples"))
    with hs.ExecTime("exectime.db", create=False) as theirs:
        assert sorted(theirs.to_frame(samples=True)["seconds"]) == samples
    db.load("exectime.json")
    assert_written_again("exectime.json", db.export)


def test_a_database_still_plans_for_the_machine_that_it_recorded():
    with hs.ExecTime("exectime.db") as db:
        problem = hs.build_problem(hs.load_graph("model.onnx"), hs.recorded_platform(db), db)
    assert_written_again("board.problem.json", problem.save, rel=1e-12)


def test_tables_of_costs_give_the_same_problem_and_its_plan_the_same_parts(db):
    graph = hs.load_graph("model.onnx")
    assert_written_again("phone.problem.json", hs.build_problem(graph, "phone.toml", db).save, rel=1e-12)
    assert hs.export(graph, hs.load_plan("phone.plan.json"), "again") == stored("parts/manifest.json")
    assert Path("again/placement.csv").read_bytes() == Path("parts/placement.csv").read_bytes()


@pytest.mark.parametrize("folder", ["noisy", "executed"])
def test_results_and_the_plan_of_each_row(folder, hesched):
    rows = assert_rows_as_written(folder)
    for row in rows:
        case = hs.load_case(folder, row["case"])
        hs.check(case.problem, case.plan)
        written = {figure: float(row[figure]) for figure in FIGURES if row[figure]}
        assert {figure: getattr(case.plan, figure) for figure in written} == pytest.approx(written, rel=1e-9)
        assert (case.trace is not None) == bool(row["measured_s"])
    assert hesched(f"experiment {folder}.toml --dry-run --json").json["cases"] == len(rows)


@pytest.mark.filterwarnings("ignore:the bundle was made with")
def test_a_bundle_repeats_its_results():
    with ZipFile("bundle.zip") as archive:
        rows = list(csv.DictReader(archive.read("original/results.csv").decode().splitlines()))
    again = hs.run_experiment("bundle.zip", "again", workers=1, progress=False)
    assert stored("again/experiment.json")["version"] > 1
    for column in ("makespan", "period", "devices_used"):
        assert again[column].tolist() == pytest.approx([float(row[column]) for row in rows], rel=1e-9)


@pytest.mark.parametrize("limit", [{"supported": ()}, {"dtypes": ("int8",)}, {"capacity": 0}, {"subgraph_delay": 1e-3}])
def test_a_record_hides_from_the_first_release_only_the_devices_that_it_would_misread(limit, db):
    plain = Device("cpu", ("numpy",), "test core")
    for name, device in {"plain": plain, "limited": replace(plain, **limit)}.items():
        remember_platform(hs.Platform(name, (device,)), db)
        assert hs.recorded_platform(db, name).devices == (device,)
    assert [type(record.description["devices"]) for record in db.platforms()] == [list, str]


def test_a_later_releases_record_is_refused(db):
    db.record_platform("board", "0", {"version": 99})
    with pytest.raises(hs.InputError, match="upgrade hesched"):
        hs.recorded_platform(db)


def test_no_file_holds_an_absolute_path():
    contents = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    with ZipFile("bundle.zip") as archive:
        contents += map(archive.read, archive.namelist())
    for store in Path().glob("*/cases.db"):
        with closing(sqlite3.connect(store)) as connection:
            blobs = "SELECT document FROM problems UNION SELECT placement FROM outcomes UNION SELECT trace FROM runs"
            contents += [zlib.decompress(blob) for (blob,) in connection.execute(blobs) if blob]
    assert [found for each in contents for found in re.findall(rb"/(?:tmp|home|root|usr|work|Users)/\S*", each)] == []
