import json
import re
import shutil
from pathlib import Path

import pytest

import hesched as hs
from hesched.experiment.config.design import load_design
from hesched.workloads.zoo import NETWORKS
from tests.support.models import Builder, inception_block, saved
from tests.support.sweeps import scheduler_source, write_schedulers

ROOT = Path(__file__).parents[3]
SHIPPED = sorted(ROOT.glob("experiments/*.toml"))
assert SHIPPED, "with none, their test would be skipped"
TREES = 'workloads = [{generator = "tree", tasks = 5}]\n'
HEFT = 'schedulers = ["heft"]\n'
DAX = '<adag><job id="a" runtime="2"/><job id="b" runtime="3"/><child ref="b"><parent ref="a"/></child></adag>'
TERSE = """
from hesched.scheduling.scheduler import Scheduler
class Terse(Scheduler):
    name, label, place = "terse", "T", None
    def __init__(self, level=1): pass
"""


def design(text, name="sweep.toml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return load_design(name, "out", print)


def seeds(**config):
    found = load_design({"schedulers": ["heft"], **config}, "out", print).instances
    return {(x.parameters["tasks"], x.number): x.source.parameters["seed"] for x in found if x.workload == "layered"}


def test_every_kind_of_entry_is_swept_relative_to_the_config():
    Path("study/graphs").mkdir(parents=True)
    for name in ("heft-paper.json", "peft-paper.json"):
        shutil.copy(ROOT / "data" / name, "study/graphs")
    Path("study/montage.xml").write_text(DAX)
    build = Builder()
    saved(build.model(build.node("Relu", build.input("ids", ("batch", "length")))), "study/bert.onnx")
    found = design(
        """
        workloads = [
          "graphs/*.json",
          "./graphs/heft-paper.json",
          {model = "bert.onnx", shapes = {ids = ["1x64", "1x256"]}, split = "auto"},
          {file = "montage.xml", speeds = "1,1,4", bandwidth = [1e7, 1e9]},
          {generator = "layered", tasks = [10, 20], devices = 4, ccr = [0.1, 1], count = 3},
        ]
        platforms = ["single", {platform = "emulated", bandwidth = [1e8, 1e10]}]
        schedulers = ["he", "heft", "HEFT", {name = "search", seconds = [1, 2]}]
        execute = true
        """,
        "study/sweep.toml",
    )
    assert len(found) == (2 + 2 * 3 + 2 + 2 * 2 * 3) * 4
    assert found.swept == ["ids", "bandwidth", "tasks", "ccr", "seconds"]
    assert [str(x.label) for x in found.contenders] == ["he", "heft", "search:seconds=1.0", "search:seconds=2.0"]
    networks = [x for x in found.instances if found.is_executed(x)]
    assert [{link.bandwidth for link in x.network.platform.links} for x in networks] == [set(), {1e8}, {1e10}] * 2
    assert {link.latency for link in networks[1].network.platform.links} == {30e-6}
    assert [dict(x.network.shapes)["ids"] for x in networks[::3]] == [(1, 64), (1, 256)]
    assert not Path("out").exists()


def test_a_workload_may_take_unit_costs():
    Path("jobs.dot").write_text("digraph { a -> b }")
    (instance,) = design('workloads = [{file = "jobs.dot", unit_costs = true, speeds = "1,2"}]\n' + HEFT).instances
    assert (instance.source.cost.tolist(), instance.platform.endswith("unit costs")) == ([[1, 0.5]] * 2, True)


def test_yaml_means_what_toml_does():
    Path("flow.xml").write_text(DAX)
    toml = design('workloads = [{file = "flow.xml", bandwidth = [1e7, 2.5e9], split = "off"}]\n' + HEFT)
    yaml = design("workloads:\n- {file: flow.xml, bandwidth: [1e7, 2.5e9], split: off}\nschedulers: [heft]", "s.yml")
    assert [x.id for x in yaml.instances] == [x.id for x in toml.instances]
    assert len({x.id for x in yaml.instances}) == 2


def test_a_seed_depends_on_nothing_but_its_own_instance():
    few = seeds(workloads=[{"generator": "layered", "tasks": 9, "ccr": 1, "count": 2}])
    others = [{"generator": "tree", "tasks": 4}, {"count": 5, "tasks": [7, 9], "generator": "layered", "devices": 4}]
    many = seeds(workloads=others)
    assert few == {key: many[key] for key in [(9, 0), (9, 1)]}
    assert len({*many.values(), *seeds(workloads=others, seed=1).values()}) == 20
    assert seeds(workloads=[{"generator": "layered", "tasks": 9, "seed": 42}]) == {(9, 0): 42}


def test_columns_tell_entries_apart_and_never_clash():
    found = design(
        'workloads = [{generator = "tree", tasks = 5, seed = [1, 2]}, {generator = "tree", tasks = 6}]\n'
        'schedulers = [{name = "random", seed = [3, 4]}, "wba:seed=5"]\nexecutor = ["linear", "parallel"]'
    )
    assert found.swept == ["tasks", "seed", "executor", "scheduler.seed"]
    assert [found.option_cells(x) for x in found.contenders] == [{"scheduler.seed": seed} for seed in (3, 4, 5)]
    assert [x.problem().machine.executor.name for x in found.instances] == ["linear", "parallel"] * 3


def test_a_pattern_leaves_out_the_experiments_own_files():
    Path("out").mkdir()
    Path("out/experiment.json").write_text("{}")
    shutil.copy(ROOT / "data/heft-paper.json", "[a].json")
    assert [x.workload for x in design('workloads = ["**/*.json", "[a].json"]\n' + HEFT).instances] == ["[a].json"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TREES + 'shedulers = ["heft"]', "unknown key 'shedulers' (did you mean 'schedulers'?)"),
        (TREES, "schedulers: Field required"),
        (TREES + "schedulers = []", "schedulers: List should have at least 1"),
        (TREES + HEFT + "seed = -1", "seed: Input should be greater"),
        (TREES + HEFT + "version = 2", "upgrade hesched"),
        (TREES + HEFT + "name = 2024-01-01", "put it in quotes"),
        (TREES + HEFT + 'executor = "paralel"', "did you mean 'parallel'?"),
        (TREES + HEFT + 'db = "paper.json"', "db: "),
        (TREES + HEFT + "seed =", "not valid TOML"),
        (TREES + 'schedulers = ["he", "hefft"]', "schedulers[1]: unknown scheduler 'hefft' (did you mean 'heft'?)"),
        (TREES + 'schedulers = [{name = "search", secnods = 1}]', "did you mean 'seconds'?"),
        (TREES + 'schedulers = [{name = "search", steps = [1, -1]}]', "option steps"),
        (TREES + 'schedulers = [{nmae = "heft"}]', "did you mean 'name'?"),
        (TREES + 'schedulers = [{name = ["he", "heft"], label = "x"}]', "two different ones are called 'x'"),
        (TREES + 'schedulers = [{name = "he", label = ["x"]}]', "label must be a name"),
        (TREES + "schedulers = [{steps = 1}]", "it needs the key 'name'"),
        ('[[workloads]]\ngenerator = "tree"\n' + HEFT, "workloads[0]: schedulers is a key of the whole config"),
        (TREES + 'schedulers = ["search:seconds=5"]\ntime_limit = 2', "would never finish within time_limit"),
        (TREES + 'schedulers = ["mine.py::mine"]', "unknown file 'mine.py'"),
        (TREES + HEFT + 'platforms = ["emulatd"]', "platforms[0]: unknown platform 'emulatd' (did you mean 'emu"),
        (TREES + HEFT + 'platforms = [{platform = "single", bandwidth = 1e9}]', "has no emulated link"),
        (TREES + HEFT + 'platforms = [{platform = "emulated", bandwidth = 8}]', "bandwidth is in bytes a second"),
        (HEFT + 'workloads = ["papre.json"]', "unknown file 'papre.json' (did you mean 'paper.json'?)"),
        (HEFT + 'workloads = ["graphs/*.json"]', "workloads[0]: no file matches 'graphs/*.json'"),
        (HEFT + 'workloads = ["."]', "is a folder"),
        (HEFT + 'workloads = ["layered"]', "a generator is a table"),
        (HEFT + "workloads = [3]", "an entry is text or a table"),
        (HEFT + 'workloads = ["zoo:squezenet"]', "did you mean 'squeezenet'?"),
        (HEFT + 'workloads = [{model = "zoo:squeezenet", split = "most"}]', "split must be auto, off or"),
        (HEFT + 'workloads = [{model = "zoo:squeezenet", shapes = {batch = "one"}}]', "shapes.batch: write it as"),
        (HEFT + 'workloads = [{file = "paper.json", bandwith = 1}]', "did you mean 'bandwidth'?"),
        (HEFT + 'workloads = [{file = "paper.json", bandwidth = 1}]', "it names its own machine"),
        (HEFT + 'workloads = [{file = "paper.json", speeds = [1, 1, 4]}]', "write one machine as text"),
        (HEFT + 'workloads = [{generater = "tree"}]', "did you mean 'generator'?"),
        (HEFT + 'workloads = [{generator = "tree", tasks = 3, cuont = 2}]', "did you mean 'count'?"),
        (HEFT + 'workloads = [{generator = "tree", tasks = [3, 0]}]', "tasks must be a whole number"),
        (HEFT + 'workloads = [{generator = "tree", tasks = []}]', "tasks: an empty list"),
        (HEFT + 'workloads = [{generator = "tree", tasks = 3, count = 1000001}]', "the most is 1,000,000"),
        (HEFT + 'workloads = [{generator = "tree", tasks = [2, 3], count = 900000}]', "1,800,000 cases"),
    ],
)
def test_a_fault_is_named_before_any_work(text, message):
    shutil.copy(ROOT / "data/heft-paper.json", "paper.json")
    Path("sweep.toml").write_text(text)
    with pytest.raises(hs.InputError, match=f"^sweep.toml: .*{re.escape(message)}"):
        hs.run_experiment("sweep.toml", "out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2, column 1: the key 'seed' stands twice"),
        ("seed: !!python/name:os.getcwd", "not valid YAML: line 1"),
        ("workloads: &loop [*loop]", "levels of nesting"),
        ("", "a config is a table"),
    ],
)
def test_bad_yaml_is_refused(text, message):
    with pytest.raises(hs.InputError, match=message):
        design(text, "sweep.yaml")


@pytest.mark.slow
@pytest.mark.parametrize("config", SHIPPED, ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore:.*share a core")
def test_the_shipped_configs_are_sound(config):
    # Loading the zoo's weights is slow, and one network shows that the other entries fit.
    text = config.read_text().replace('"../', f'"{config.parents[1]}/')
    assert set(re.findall(r'"zoo:(\w+)"', text)) <= set(NETWORKS)
    Path("light.onnx").write_bytes(inception_block().SerializeToString())
    assert len(design(re.sub(r'"zoo:\w+"', '"light.onnx"', text)).contenders) >= 4


def test_json_is_read_as_json():
    config = {"name": "🚀", "workloads": [{"generator": "tree", "tasks": 5}], "schedulers": ["heft"]}
    assert design(json.dumps(config, indent="\t"), "sweep.json").config.name == "🚀"
    with pytest.raises(hs.InputError, match="not valid JSON: line 1"):
        design("{workloads: []}", "sweep.json")


def test_a_file_is_announced_once():
    write_schedulers("mine.py", scheduler_source("one"), scheduler_source("two"))
    said, workloads = [], [{"generator": "tree", "tasks": 5}]
    load_design({"workloads": workloads, "schedulers": ["mine.py::one", "mine.py::two"]}, "out", said.append)
    assert len(said) == 1


@pytest.mark.parametrize(
    ("entries", "labels"),
    [
        ([{"name": "mine.py::mine", "alpha": [0.5, 1]}], ["mine:alpha=0.5", "mine:alpha=1.0"]),
        (["mine.py::mine", {"name": "mine.py::mine", "alpha": [1, 2]}], ["mine:alpha=1.0", "mine:alpha=2.0"]),
        (
            [{"name": "mine.py::mine", "alpha": [1, 2], "deep": True}],
            ["mine:alpha=1.0,deep=true", "mine:alpha=2.0,deep=true"],
        ),
        ([{"name": "mine.py::mine", "deep": [False, True]}], ["mine:deep=false", "mine:deep=true"]),
        (["mine.py::mine:alpha=1.0", "random:seed=0"], ["mine:alpha=1.0", "random:seed=0"]),
        ([{"name": "random", "seed": [0, 1]}], ["random:seed=0", "random:seed=1"]),
        ([{"name": "manual", "by_type": {"Conv": ["numpy", "numba"]}}], ["manual:Conv=numpy", "manual:Conv=numba"]),
        (["heft", {"name": "heft", "label": "HEFT"}, {"name": "random:seed=3", "label": "Luck"}], ["HEFT", "Luck"]),
        (
            [{"name": "mine.py::mine", "label": "Ours", "alpha": [1, 2], "deep": True}],
            ["Ours:alpha=1.0", "Ours:alpha=2.0"],
        ),
        (
            [{"name": "mine.py::mine", "tag": "a,alpha=3", "alpha": [1]}],
            ["mine:tag=a,alpha=3,alpha=1.0"],
        ),
        ([{"name": "mine.py::terse", "level": [1, 2]}], ["T:level=1", "T:level=2"]),
    ],
)
def test_a_swept_option_is_in_every_label_and_a_table_may_choose_the_rest(entries, labels):
    write_schedulers("mine.py", scheduler_source("mine", options=", alpha=1.0, deep=False, tag=''"), TERSE)
    found = load_design({"workloads": [{"generator": "tree", "tasks": 5}], "schedulers": entries}, "out", print)
    assert [str(each.label) for each in found.contenders] == labels
