"""What a release offered keeps working.

``surface.json`` lists it. Add to that file whatever becomes public, and never change or remove what it has.
An attribute, and a class that only hesched makes, has ``null`` in place of parameters.
"""

import inspect
import json
import re
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path

import pytest
from typer.main import get_command

import hesched as hs
from hesched.backends.backend import Site
from hesched.cli import app
from hesched.compiler.memory import PLANNERS
from hesched.devices import loading
from hesched.experiment import results
from hesched.experiment.adversary import WorstCase
from hesched.experiment.config import settings, workloads
from hesched.graph.model import Tensor
from hesched.graph.rewrites import REWRITES
from hesched.pipeline.comparison import Row
from hesched.pipeline.peer import PeerTiming
from hesched.pipeline.streaming import StreamFigures
from hesched.plots.pareto import ParetoFront
from hesched.profiling.profiler import ProfileReport
from hesched.scheduling.analysis.explained import OpExplanation, PlanExplanation
from hesched.scheduling.analysis.memory_use import MemoryUse
from hesched.scheduling.analysis.metrics import Metrics
from hesched.scheduling.differences import PlanDiff, TaskChange
from hesched.scheduling.listing.choices import CHOICES
from hesched.scheduling.listing.ranks import PRIORITIES
from hesched.scheduling.model import problem_file
from hesched.scheduling.model.executors import EXECUTORS
from hesched.scheduling.model.frames import FrameTimes
from hesched.scheduling.model.machine import CONTENTIONS
from hesched.scheduling.model.objectives import OBJECTIVES
from hesched.scheduling.model.plan import TaskSlot, TransferSlot
from hesched.scheduling.model.task_graph import Duplicate
from hesched.scheduling.scheduler import is_built_in, known_schedulers
from hesched.scheduling.streams import StreamPrediction
from hesched.workloads.generators import GENERATORS
from hesched.workloads.recosting import RECOSTING
from hesched.workloads.zoo import NETWORKS

PINNED = json.loads((Path(__file__).parent / "surface.json").read_text())
DOCS = Path(__file__).parents[2] / "docs"
RETURNED = (
    *(Duplicate, FrameTimes, MemoryUse, Metrics, ParetoFront, PeerTiming, PlanDiff, ProfileReport, results.Case),
    *(StreamFigures, StreamPrediction, TaskChange, TaskSlot, TransferSlot, WorstCase),
)
HANDED_OUT = {kind.__name__: kind for kind in (*RETURNED, OpExplanation, PlanExplanation, Row, Site, Tensor)}
"""Classes that users meet, and never name."""
WHOLLY_PUBLIC = (*RETURNED, hs.GraphBuilder, hs.Noise, hs.RunState)
"""An attribute of these counts as listed wherever the manual has its name."""
NAMESAKES = {
    "FrameTimes.source",
    "PeerTiming.name",
    "PeerTiming.to_dict",
    "PlanDiff.plans",
    "StreamFigures.to_dict",
    "TransferSlot.link",
}
"""Not public. The manual means something else by these words."""
VARIABLES = {
    "board": hs.Board,
    "db": hs.ExecTime,
    "env": hs.SchedulingEnv,
    "graph": hs.Graph,
    "model": hs.CompiledModel,
    "plan": hs.Plan,
    "platform": hs.Platform,
    "problem": hs.Problem,
    "result": hs.Validation,
    "site": Site,
    "trace": hs.Trace,
    "use": MemoryUse,
}
"""What the manual calls an object of each class."""


def parameters(function):
    """As they are written, less the annotations. A default that is a function goes by its name."""
    listed = [
        each.replace(annotation=each.empty, default=each.default.__name__ if is_function(each) else each.default)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return re.findall(r"(?:\([^()]*\)|[^,() ])+", str(inspect.Signature(listed))[1:-1])


def is_function(parameter):
    return inspect.isfunction(parameter.default)


def arguments_and_flags(command):
    def written(parameter):
        default = "" if parameter.default is None or parameter.default is False else f"={parameter.default}"
        if parameter.param_type_name == "argument":
            return [parameter.name.upper() + "..." * (parameter.nargs == -1) + default]
        return [flag + default for flag in (*parameter.opts, *parameter.secondary_opts)]

    return [word for parameter in command.params for word in written(parameter)]


def commands(command, name="hesched"):
    yield name, arguments_and_flags(command)
    for own_name, own in getattr(command, "commands", {}).items():
        yield from commands(own, f"{name} {own_name}")


def keys():
    tables = {
        "config": settings.Settings,
        "platform": loading._PlatformFile,
        "platform: device": loading.DeviceEntry,
        "platform: link": loading._LinkEntry,
        "platform: power": loading._PowerEntry,
        "problem": problem_file._ProblemFile,
        "problem: company": problem_file._Interference,
        "problem: edge": problem_file._Edge,
        "problem: item": problem_file._Item,
        "problem: task": problem_file._Task,
    }
    of_workloads = [*workloads._KINDS, *workloads._GRAIN, *workloads._MACHINE, *workloads._DRAWS, workloads._TAGS]
    return {name: table.model_fields for name, table in tables.items()} | {
        "config: workload": [*of_workloads, *RECOSTING],
        "plan": [field.name for field in fields(hs.Plan)],
        "trace": [field.name for field in fields(hs.Trace)],
    }


def choices():
    return {
        "choice": CHOICES,
        "contention": CONTENTIONS,
        "executor": EXECUTORS,
        "memory planner": PLANNERS,
        "objective": OBJECTIVES,
        "platform": loading.PRESETS,
        "priority": PRIORITIES,
        "rewrite": REWRITES,
        "zoo": NETWORKS,
    }


def columns():
    table = hs.load_results(Path(__file__).with_name("second-release") / "executed")
    comparison = hs.compare(hs.Problem.from_arrays([[1]]), ["heft"], progress=False)
    with hs.ExecTime(":memory:") as db:
        return {
            "results.csv": [*results.COLUMNS, *results.DRAWN, results.SCHEDULER_SEED],
            "ratios": hs.ratios(table),
            "pairwise": hs.pairwise(table),
            "Comparison.to_frame": comparison.to_frame(),
            "ExecTime.to_frame": db.to_frame(),
            "ExecTime.to_frame(samples=True)": db.to_frame(samples=True),
            "Plan.to_frame": comparison.rows[0].plan.to_frame(),
            "Plan.to_frame(transfers=True)": comparison.rows[0].plan.to_frame(transfers=True),
        }


@cache
def offered():
    unordered = {"keys": keys(), "choices": choices(), "columns": columns()}
    return {
        **{kind: {name: sorted(names) for name, names in own.items()} for kind, own in unordered.items()},
        "commands": dict(commands(get_command(app))),
        "schedulers": {name: parameters(kind) for name, kind in known_schedulers().items() if is_built_in(kind)},
        "generators": {name: parameters(generator) for name, generator in GENERATORS.items()},
    }


def found(path):
    owner, _, member = path.partition(".")
    value = HANDED_OUT.get(owner) or getattr(hs, owner)
    if is_dataclass(value) and member in {field.name for field in fields(value)}:
        return None
    return getattr(value, member) if member else value


def manual():
    return "\n".join(page.read_text() for page in sorted(DOCS.glob("*.md")))


def in_code(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))


def members(kind):
    """Without those that it has from a library's class, such as a tuple's ``index``."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("hesched.")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {name for name in names if not name.startswith("_")}


def documented():
    """The attributes that are public, since the manual lists them."""
    text = manual()
    words = in_code(text)
    listed = [(kind, words) for kind in WHOLLY_PUBLIC]
    listed += [(kind, re.findall(rf"(?<![\w.]){name}\.(\w+)", text)) for name, kind in VARIABLES.items()]
    table = (DOCS / "api.md").read_text().partition("## Attributes")[2].partition("\n## ")[0]
    for owners, attributes in re.findall(r"^\| (`.*?) \| (.*)", table, re.MULTILINE):
        listed += [(getattr(hs, owner), in_code(attributes)) for owner in in_code(owners)]
    return {
        f"{kind.__name__}.{name}" for kind, names in listed for name in members(kind).intersection(names)
    } - NAMESAKES


def test_the_public_names_are_the_pinned_ones():
    assert set(hs.__all__) == {path for path in PINNED["python"] if "." not in path}


@pytest.mark.parametrize("path", PINNED["python"])
def test_a_call_or_attribute_is_as_it_was(path):
    value, pinned = found(path), PINNED["python"][path]
    assert pinned is None or parameters(value) == pinned


@pytest.mark.parametrize("kind", ["commands", "schedulers", "generators", "keys", "choices", "columns"])
def test_flags_options_keys_and_columns_are_as_they_were(kind):
    assert offered()[kind] == PINNED[kind]


def test_the_manual_names_every_pinned_attribute():
    assert {path.rpartition(".")[2] for path in PINNED["python"].keys() - documented()} - in_code(manual()) == set()


def test_every_attribute_in_the_manual_is_pinned():
    assert sorted(documented() - PINNED["python"].keys()) == []
