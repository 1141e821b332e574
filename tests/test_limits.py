"""Past a limit comes a refusal, and no large allocation before it. Nothing in a data file is ever run."""

import io
import json
import os
import pickle
import re
import tracemalloc
import zipfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest

import hesched as hs
from hesched.experiment.config.design import load_design
from hesched.formats.npz import read_arrays
from hesched.support import limits
from hesched.workloads.generators import GENERATORS
from tests.files.samples import COST_SAMPLES, PROBLEM_SAMPLES, SAMPLES, read
from tests.support.lite_models import loaded, small_network
from tests.support.sweeps import scheduler_source, write_schedulers

pytestmark = pytest.mark.filterwarnings("ignore:.*share a core")

READERS = {name: sample.read for name, sample in SAMPLES.items()} | {
    "m.onnx": hs.load_graph,
    "m.tflite": hs.load_graph,
    "x.npz": read_arrays,
}
TREE = {"generator": "tree", "tasks": 3}


@contextmanager
def refused(cause):
    tracemalloc.start()
    try:
        with pytest.raises(hs.InputError, match=cause):
            yield
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[1] / "docs" / "formats.md").read_text()
    stated = dict(re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+)", page, re.MULTILINE))
    assert stated == {name: f"{x.most:,}" for name, x in vars(limits).items() if isinstance(x, limits.Limit)}


@pytest.mark.parametrize("name", READERS)
def test_a_huge_file_is_not_read(name):
    special = {".toml": limits.SETTINGS_BYTES, ".yaml": limits.SETTINGS_BYTES, ".npz": limits.ARRAY_BYTES}
    limit = special.get(Path(name).suffix, limits.FILE_BYTES)
    Path(name).touch()
    os.truncate(name, limit.most + 1)  # It is all one hole, and takes no room.
    with refused(f"{name}: .*at least {limit.most + 1:,} {limit.unit}"):
        READERS[name](name)
    Path(name).unlink()


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("make", [os.mkfifo, lambda name: Path(name).symlink_to(os.devnull)], ids=["pipe", "device"])
def test_only_plain_files_are_opened(name, make):
    make(name)
    with refused(f"{name}: .*it is a pipe or a device"):
        READERS[name](name)


NESTED = [
    ("problem.json", lambda depth: '{"name": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"),
    ("sweep.yaml", lambda depth: "name: " + "[" * (depth - 1) + "1" + "]" * (depth - 1)),
    ("sweep.yaml", lambda depth: "- " * depth + "1"),
    ("board.toml", lambda depth: "name = " + "[" * (depth - 1) + "]" * (depth - 1)),
    ("sweep.toml", lambda depth: "a." * (depth - 1) + "a = 1"),
    ("graph.dot", lambda depth: "digraph " + "{" * depth + "a" + "}" * depth),
    ("flow.xml", lambda depth: "<a>" * depth + "</a>" * depth),
]


@pytest.mark.parametrize(("name", "nested"), NESTED)
def test_nesting_ends_at_the_same_depth_in_every_language(name, nested):
    with pytest.raises(hs.InputError, match=r"^(?!.*nesting)"):
        read(name, nested(100))
    for depth in (101, 20_000):
        with refused(f"{name}: .*101 levels of nesting"):
            read(name, nested(depth))


@pytest.mark.parametrize(
    ("first", "tenfold"),
    [("[1]", "[{}]"), ("{k: 1}", "{{<<: [{}]}}"), ("x" * 10_000, "[{}]")],
    ids=["lists", "merges", "text"],
)
def test_yaml_aliases_are_counted_and_not_written_out(first, tenfold):
    levels = range(4 if len(first) > 100 else 9)
    lines = [f"a0: &a0 {first}", *(f"a{n + 1}: &a{n + 1} " + tenfold.format(f"*a{n}, " * 10) for n in levels)]
    with refused("with its aliases written out: past a limit"):
        read("sweep.yaml", "\n".join(lines))


def test_a_few_lines_cannot_ask_for_a_huge_problem():
    names = [f"n{number}" for number in range(8000)]
    with refused("64,000,000 edges"):
        read("graph.dot", "digraph {{ {{{0}}} -> {{{0}}} }}".format(" ".join(names)))
    for count in ("10000001", "9" * 5000):
        with refused("tasks, and the most is 10,000,000"):
            read("graph.stg", f"{count}\n0 0 0\n")
    with refused("entries in a table"):
        read("problem.json", json.dumps({"devices": names, "link_sizes": [0, 1, 2, 3], "tasks": []}))
    with refused("entries in a table"):
        read(
            "problem.json", json.dumps({"devices": names, "backends": names, "tasks": [{"name": "a", "cost": []}] * 4})
        )
    with refused("10,001 devices"):
        hs.from_networkx(nx.DiGraph(), speeds=[1] * 10_001)
    graph = nx.DiGraph()
    graph.add_node("a", cost=[1] * 10_001)
    with refused("10,001 devices"):
        hs.from_networkx(graph)
    with refused("10,001 devices"):
        read("board.toml", '[[devices]]\nname = "a"\n' * 10_001)


@pytest.mark.parametrize("name", PROBLEM_SAMPLES)
@pytest.mark.parametrize("limit", [limits.TASKS, limits.EDGES, limits.DEVICES, limits.TABLE_CELLS], ids=repr)
def test_every_reader_of_problems_counts(name, limit, monkeypatch):
    monkeypatch.setattr(limit, "most", 0)
    with pytest.raises(hs.InputError, match=limit.unit):
        read(name, SAMPLES[name].text)


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generator_counts_before_it_makes_anything(name, monkeypatch):
    generator = GENERATORS[name]
    for size, devices, cause in ((2**24, 4, "tasks"), (np.int64(2**62), 4, "tasks"), (8, 10**6, "devices")):
        with refused(f"{cause}, and the most is"):
            generator(size, devices)
    options = {"out_degree": 8} if name == "layered" else {}
    problem = generator(8, **options)
    for limit, count in ((limits.EDGES, len(problem.graph.items.size)), (limits.TASKS, len(problem.tasks))):
        monkeypatch.setattr(limit, "most", 0)
        with pytest.raises(hs.InputError, match=f"at least {count} {limit.unit}"):
            generator(8, **options)


def test_dense_generated_graphs_are_refused_too():
    with refused("edges, and the most is"):
        hs.generate("layered", tasks=10**6, shape=100, out_degree=10**6)
    with refused("entries in a table"):
        hs.generate("tree", tasks=10**6, devices=1000)


def test_a_million_tasks_are_within_the_limits():
    assert len(hs.generate("tree", tasks=10**6).tasks) == 10**6


@pytest.mark.parametrize(
    "config",
    [
        {"workloads": [TREE | {"count": 2000}], "schedulers": [{"name": "random", "seed": range(1000)}]},
        {"workloads": [TREE | {"count": 600_000}], "executor": ["linear", "parallel"]},
        {"workloads": [TREE | {"count": 2_000_000}, TREE | {"count": -2_000_000}]},
        {"workloads": ["m.onnx"] * 2000, "platforms": [{"platform": "emulated", "latency": [0] * 1000}]},
        {"workloads": [TREE | {"seed": range(10**30)}]},
    ],
)
def test_cases_are_counted_before_any_is_made(config, monkeypatch):
    monkeypatch.delattr("hesched.experiment.config.design.contenders")
    with refused("cases, and the most is 1,000,000"):
        load_design({"schedulers": ["heft"]} | config, "out", print)


@pytest.mark.parametrize("name", COST_SAMPLES)
def test_every_table_of_costs_counts_its_rows(name, monkeypatch):
    rows = len(read(name, SAMPLES[name].text))
    monkeypatch.setattr(limits.COST_ROWS, "most", rows)
    assert len(SAMPLES[name].read(name)) == rows
    monkeypatch.setattr(limits.COST_ROWS, "most", rows - 1)
    with refused(f"{name}: .*at least {rows} rows of times"):
        SAMPLES[name].read(name)


def test_a_tflite_model_counts_its_ops(monkeypatch):
    data = small_network().data()
    monkeypatch.setattr(limits.LITE_OPS, "most", 3)
    with pytest.raises(hs.InputError, match="at least 4 ops in a TFLite or Circle model"):
        loaded(data)


def test_a_node_keeps_its_first_hundred_attributes():
    attributes = ", ".join(f"k{number}=x" for number in range(101))
    (task,) = read("graph.dot", f"digraph {{ node [{attributes}] a [size=1] }}")["tasks"]
    assert list(task["attributes"]) == [f"k{number}" for number in range(100)]


def run_bundle(name):
    hs.run_experiment(name, "out")


@pytest.mark.parametrize(("unpack", "limit"), [(run_bundle, limits.BUNDLE_BYTES), (read_arrays, limits.ARRAY_BYTES)])
def test_an_archive_is_measured_before_it_is_unpacked(unpack, limit, monkeypatch):
    def assert_refused(cause, name="a", size=0, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile("x.zip", "w", method) as archive:
            archive.writestr(name, bytes(size))
        with refused(f"^x.zip: .*{cause}"):
            unpack("x.zip")

    monkeypatch.delattr(zipfile.ZipFile, "extractall")
    monkeypatch.setattr(limit, "most", 10_000)
    assert_refused(f"at least 1,000,000 {limit.unit}", size=10**6)
    assert_refused(f"at least 10,... {limit.unit}", size=9_999, method=zipfile.ZIP_STORED)
    assert_refused("101 levels of nesting", name="a/" * 101)
    assert_refused("'a' is packed by another method than deflate", method=zipfile.ZIP_BZIP2)
    monkeypatch.setattr(limits.ARCHIVE_FILES, "most", 0)
    assert_refused("at least 1 files in an archive")


def test_a_bundle_must_fit_the_disk(monkeypatch):
    with zipfile.ZipFile("x.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", bytes(2000))
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=1000))
    with refused("unpacking it needs at least 2.0 kB of space, and the disk of .* has 1.0 kB"):
        run_bundle("x.zip")


def test_cases_are_counted_again_as_a_pattern_finds_files(monkeypatch):
    for name in "abc":
        Path(f"{name}.stg").write_text(SAMPLES["graph.stg"].text)
    monkeypatch.setattr(limits.CASES, "most", 3)
    with pytest.raises(hs.InputError, match="at least 4 cases"):
        load_design({"workloads": ["*.stg"], "schedulers": ["heft", "he"]}, "out", print)


def test_a_config_that_holds_itself_is_refused():
    table, listed = {}, []
    table["name"] = table
    listed.append(listed)
    for config in (table, {"name": listed}):
        with refused("levels of nesting"):
            load_design(config, "out", print)


def test_an_array_must_hold_what_its_header_declares(monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**4, 10**4)})
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with refused("x.npy: its shape .* takes 400,000,000 bytes, but it holds 0"):
        read_arrays("x.npz")
    np.savez_compressed("x.npz", x=np.zeros(10**5))
    monkeypatch.setattr(limits.ARRAY_BYTES, "most", 10**5)
    with refused("at least 800,128 bytes of arrays"):
        read_arrays("x.npz")


class Toucher:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("name", READERS)
def test_no_pickle_is_read(name):
    if name == "x.npz":
        np.savez(name, x=np.array([Toucher()]))
    else:
        Path(name).write_bytes(pickle.dumps(Toucher(), protocol=0))
    with pytest.raises(hs.InputError):
        READERS[name](name)
    assert not Path("ran").exists()


def test_yaml_makes_no_python_objects():
    with pytest.raises(hs.InputError, match="not valid YAML"):
        read("sweep.yaml", "name: !!python/object/apply:os.mkdir [ran]")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "declaration", ['<!ENTITY time "1">', '<!ENTITY time SYSTEM "time.txt">', '<!ATTLIST job runtime CDATA "1">']
)
def test_xml_declarations_are_not_followed(declaration):
    Path("time.txt").write_text("1")
    profile = '<profile key="runtime">&time;</profile>' if "ENTITY" in declaration else ""
    with pytest.raises(hs.InputError, match="it has a DOCTYPE"):
        read("flow.xml", f'<!DOCTYPE adag [{declaration}]><adag><job id="a">{profile}</job></adag>')


@pytest.mark.parametrize(
    "config",
    [
        {"workloads": [TREE], "schedulers": ["mine.py::mine"]},
        {"workloads": ["mine.py::graph"], "schedulers": ["heft"]},
    ],
    ids=["scheduler", "workload"],
)
def test_a_config_says_that_it_runs_code_before_it_does(config, hesched, capsys):
    write_schedulers("mine.py", scheduler_source("mine"), top="import sys\nprint('running', file=sys.stderr)\n1 / 0")
    Path("sweep.json").write_text(json.dumps(config))
    said = f"This config runs the Python code in {Path('mine.py').absolute()}.\nrunning\n"
    assert hesched("experiment sweep.json --dry-run").err.startswith(said)
    with pytest.raises(hs.InputError, match="ZeroDivisionError"):
        hs.run_experiment(config, "out")
    assert capsys.readouterr().err == said
