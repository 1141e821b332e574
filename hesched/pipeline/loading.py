"""The loop's first step: from the names that a user gives to a workload, its inputs, a setup and a saved plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from hesched.compiler.dumps import Dumps
from hesched.compiler.memory import DEFAULT_PLANNER
from hesched.devices.loading import PRESETS, load_platform
from hesched.devices.platform import Platform
from hesched.exectime import ExecTime
from hesched.formats.npz import read_arrays
from hesched.formats.task_graphs.work_graph import Loaded, MachineOptions
from hesched.graph.feeds import Feeds, checked_feeds
from hesched.graph.model import Graph
from hesched.graph.tensor_types import Shapes
from hesched.profiling.granularity import WHOLE_OPS, Granularity
from hesched.profiling.keys import recorded_platform
from hesched.profiling.one_problem import table_problem
from hesched.scheduling.model import Plan, Problem
from hesched.scheduling.model.frames import Demand
from hesched.scheduling.model.plan import load_plan
from hesched.scheduling.one.table import read_table
from hesched.scheduling.plans import replayed
from hesched.scheduling.scheduler import Scheduler
from hesched.scheduling.schedulers.he_onert import OnertScheduler
from hesched.scheduling.specs import Aim
from hesched.support.errors import InputError, UnboundError, listing, located, require, warn
from hesched.workloads.loading import load_graph, load_together, load_workload, shared_out


@dataclass(frozen=True)
class Setup:
    """How a network is to be profiled, planned and run."""

    platform: Platform
    granularity: Granularity = WHOLE_OPS
    refresh: bool = False
    """Whether to profile again what the database already has."""
    measure: bool = True
    """Whether to profile what the database lacks. Otherwise it is estimated."""
    executor: str | None = None
    memory_planner: str = DEFAULT_PLANNER
    dumps: Dumps = field(default_factory=Dumps)
    seed: int = 0
    """Of generated inputs."""
    rounds: int = 5
    """How many turns each plan is timed for."""
    learn: bool = False
    """Whether a valid run adds its times to the database."""
    progress: bool = True
    aim: Aim = field(default_factory=Aim)
    demand: Demand | None = None
    """The streams of frames that the plan is to serve, if any."""

    def __post_init__(self) -> None:
        require(self.measure or not self.refresh, "--refresh and --no-profile contradict each other")


class SavedPlan(NamedTuple):
    """A plan from a file. It stands in for a scheduler: its decisions are kept, and its times are predicted anew."""

    path: Path
    plan: Plan

    def preset(self) -> str:
        """The name of the platform that it was made for, which is of use only if that is a built-in one."""
        name = self.plan.origin.platform if self.plan.origin else "auto"
        require(name in PRESETS, f"the plan was made for the platform {name!r}; give its file with --platform")
        return name

    def schedule(self, problem: Problem, executor: str | None) -> Plan:
        return replayed(problem, self.plan, executor)


def load_models(models: Sequence[str], shapes: Shapes, inputs: Path | None = None, plan: Path | None = None) -> Graph:
    """One model, or several as one graph. Shapes that one leaves open are those of the inputs, or else of the plan."""
    if len(models) > 1:
        return load_together(models, shapes)
    (model,) = models
    try:
        return load_graph(model, shapes)
    except UnboundError:
        if shapes:
            raise
        if inputs:
            return load_graph(model, {name: array.shape for name, array in read_arrays(inputs).items()})
        if plan and (origin := load_plan(plan).origin):
            return load_graph(model, dict(origin.shapes))
        raise


def load_models_or_problem(
    sources: Sequence[str], shapes: Shapes, platform: str, machine: MachineOptions, inputs: Path | None = None
) -> tuple[Graph | Problem, str | None]:
    """Whichever the sources hold, with a sentence on the machine that was assumed for a task graph, if one was."""
    if len(sources) > 1:
        require(not machine.given, f"networks run on a platform, and take no {' or '.join(machine.given)}")
        return load_together(sources, shapes), None
    (source,) = sources
    try:
        loaded = load_workload(source, shapes, machine)
    except UnboundError:
        if not inputs:
            raise
        return load_models(sources, shapes, inputs), None
    if not isinstance(loaded, Loaded):
        return loaded, None
    devices, lacking = ("names its own devices", "links") if loaded.names_devices else ("takes --speeds", "machine")
    require(platform == "auto", f"{source} {devices}; --platform is for networks")
    return loaded.problem, f"{source} names no {lacking}. Assumed: {loaded.assumed}." if loaded.assumed else None


def load_inputs(graph: Graph, path: Path, is_joined: bool) -> Feeds:
    arrays = read_arrays(path)
    with located(path):
        return checked_feeds(graph, shared_out(graph, arrays) if is_joined else arrays)


def load_table_problem(
    workload: Graph | Problem, path: Path, schedulers: Sequence[Scheduler], no_rewrite: Sequence[str]
) -> Problem:
    """A network's problem with the backends and times of ONE's ``exec_time.json``, in place of a platform's."""
    if isinstance(workload, Problem):
        raise InputError("--exec-time is for networks; for a problem file, write -s he-onert:table=FILE")
    table = read_table(path)
    for scheduler in schedulers:
        if isinstance(scheduler, OnertScheduler):
            scheduler.table = scheduler.table or table  # It looks transfers up in its own way.
    with located(path):
        return table_problem(workload, table, no_rewrite)


def named_platform(name: str, db: Path | None) -> Platform:
    """A preset, a platform file, or as ``recorded[:NAME]`` one that the database was profiled on."""
    kind, _, which = name.partition(":")
    if kind != "recorded":
        return load_platform(name)
    with ExecTime(db, create=False) as times:
        return recorded_platform(times, which or None)


def with_backends(platform: Platform, wanted: list[str]) -> Platform:
    """The platform with only the backends that ONE's ``BACKENDS`` names, preferred in that order."""
    for name in wanted:
        if name in platform.absent:
            raise InputError(f"BACKENDS asks for {name}, but {platform.absent[name]}")
    strangers = [name for name in wanted if name not in platform.backends]
    lack = f"BACKENDS: {platform.name} has no {listing(strangers)}; its backends are {listing(platform.backends)}"
    require(strangers != wanted, lack)
    if strangers:
        warn(lack)
    kept = [(device, tuple(name for name in wanted if name in device.backends)) for device in platform.devices]
    devices = [replace(device, backends=backends) for device, backends in kept if backends]
    devices.sort(key=lambda device: wanted.index(device.backends[0]))
    ends = {"host", *(device.memory for device in devices)}
    links = tuple(link for link in platform.links if {link.source, link.target} <= ends)
    return replace(platform, devices=tuple(devices), links=links)
