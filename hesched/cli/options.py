"""What the user asks for: the flags that commands share, and the environment switches that stand in for flags.

The commands that go round the loop take much the same flags. Each flag is declared once, as a field of ``Flags``, and
a command names those that it takes in ``with_flags``. ``Choices`` turns them into the values that the library wants.
"""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hesched.cli.printing import only_json, say
from hesched.support.errors import listing, located, require, require_among, warn

if TYPE_CHECKING:
    from hesched import Graph, ManualScheduler, Problem
    from hesched.compiler.dumps import Dumps
    from hesched.pipeline.loading import Setup
    from hesched.profiling.granularity import Granularity
    from hesched.scheduling.scheduler import Scheduler
    from hesched.scheduling.specs import Aim

DEFAULT_OUT = Path("hesched-out")
_TRUE, _FALSE = ("1", "on", "true", "y", "yes"), ("0", "off", "false", "n", "no")
_RULE = "OP_BACKEND_"
_PLANNING_FLAGS = (
    "scheduler plan executor objective deadline learn memory_planner dot listing refresh split group no_rewrite "
    "frames fps seconds in_flight"
)


Models = Annotated[
    list[str],
    Argument(
        metavar="MODEL",
        help="A model file, zoo:NAME or FILE.py::NAME. Several are scheduled together.",
    ),
]
Workloads = Annotated[
    list[str],
    Argument(metavar="WORKLOAD", help="Model files, zoo:NAME or FILE.py::NAME, or one problem file or task graph."),
]
PlatformName = Annotated[
    str, Option(metavar="NAME", help="auto, per-backend, single, emulated, a TOML file, or recorded[:NAME] in --db.")
]
Database = Annotated[
    Path | None, Option(metavar="FILE", help="The ExecTime database. Default: your own, shared by all projects.")
]
Out = Annotated[Path, Option(metavar="DIR", help="Where plans, traces and charts go.")]
AsJson = Annotated[
    bool, Option("--json", callback=only_json, help="Print one JSON value, and nothing else, on standard output.")
]


@dataclass(frozen=True)
class Flags:
    """The flags of the loop's commands. One that a command does not take keeps its default."""

    scheduler: Annotated[
        list[str] | None,
        Option(
            "--scheduler",
            "-s",
            metavar="NAME[:key=value]",
            help="See 'hesched schedulers'. Default: he, or search with --objective.",
        ),
    ] = None
    schedulers: Annotated[
        list[str] | None,
        Option(
            "--scheduler",
            "-s",
            metavar="NAME[:key=value],...",
            help="Repeats. Default: he,heft, and search with --objective.",
        ),
    ] = None
    plan: Annotated[Path | None, Option(metavar="FILE", help="Run a saved plan, with its times predicted anew.")] = None
    executor: Annotated[
        str | None, Option(metavar="NAME", help="linear, dataflow, parallel or parallel-rank. Default: parallel.")
    ] = None
    objective: Annotated[
        str | None, Option(metavar="NAME", help="makespan, throughput, tardiness or energy. Default: makespan.")
    ] = None
    deadline: Annotated[
        str | None,
        Option(metavar="TIME", help="For the makespan, under energy or tardiness. A network's is in seconds."),
    ] = None
    frames: Annotated[
        int | None, Option(metavar="N", help="Also stream N frames. Default: 200 under --objective throughput.")
    ] = None
    fps: Annotated[
        str | None,
        Option(metavar="30,10", help="Also release each model's frames at its rate. --deadline is then each frame's."),
    ] = None
    seconds: Annotated[float | None, Option(metavar="TIME", help="For how long --fps runs. Default: 5.")] = None
    in_flight: Annotated[
        int | None, Option(metavar="N", help="The most frames of a model at a time. Default: its lanes and one more.")
    ] = None
    inputs: Annotated[Path | None, Option(metavar="X.npz", help="Arrays by input name. Default: drawn at random.")] = (
        None
    )
    outputs: Annotated[Path | None, Option(metavar="Y.npz", help="Save the outputs here.")] = None
    platform: PlatformName = "auto"
    plans_platform: Annotated[
        str | None,
        Option("--platform", metavar="NAME", help="As for the other commands. Default: the plan's, or auto."),
    ] = None
    db: Database = None
    refresh: Annotated[bool, Option("--refresh", help="Profile again, even what the database has.")] = False
    no_profile: Annotated[
        bool, Option("--no-profile", help="Measure nothing: estimate the times that the database lacks.")
    ] = False
    split: Annotated[
        str, Option(metavar="auto|N|off", help="Cut heavy ops into N parts, or where that is predicted to pay.")
    ] = "off"
    group: Annotated[bool, Option("--group", help="Merge runs of cheap ops into one task.")] = False
    no_rewrite: Annotated[
        list[str] | None, Option(metavar="NAME", help="Turn a rewrite off, such as fuse_residuals. Repeats.")
    ] = None
    exec_time: Annotated[
        Path | None, Option(metavar="FILE", help="Plan for the backends and times in ONE's exec_time.json.")
    ] = None
    learn: Annotated[bool, Option("--learn", help="Add this plan's op and transfer times to the database.")] = False
    memory_planner: Annotated[str | None, Option(metavar="NAME", help="bump, firstfit or wic. Default: wic.")] = None
    baseline: Annotated[
        str | None, Option(metavar="onnxruntime", help="Also time the whole model in ONNX Runtime, in turns.")
    ] = None
    interpret: Annotated[
        bool | None, Option("--interpret/--compile", help="Use the reference interpreter, with no plan.")
    ] = None
    dot: Annotated[
        int | None,
        Option(metavar="LEVEL", min=0, max=2, help="Write DOT files before and after lowering; 2 adds constants."),
    ] = None
    listing: Annotated[bool, Option("--listing", help="Write the lowered steps as text.")] = False
    shape: Annotated[
        list[str] | None, Option(metavar="NAME=1x128", help="An input's shape, or one dimension as batch=4. Repeats.")
    ] = None
    speeds: Annotated[
        str | None,
        Option(metavar="1,1,4", help="For a task graph with no machine: each device's speed. Default: 4 alike."),
    ] = None
    bandwidth: Annotated[
        float | None, Option(metavar="RATE", min=0, help="Its links' size per unit of time. Default: 1.25e8 for bytes.")
    ] = None
    latency: Annotated[float | None, Option(metavar="TIME", min=0, help="Its links' latency. Default: 0.")] = None
    unit_costs: Annotated[
        bool, Option("--unit-costs", help="For a task graph with no costs: give every task the work 1.")
    ] = False
    contention: Annotated[
        str | None, Option(metavar="MODE", help="How copies share links: none, link, port or fair. Only simulated.")
    ] = None
    noise: Annotated[
        str | None,
        Option(
            metavar="SPREAD",
            help="Draw the true times, which schedulers do not see: 0.3, samples, or costs=0.3,transfers=0.1.",
        ),
    ] = None
    slowdown: Annotated[
        list[str] | None,
        Option(metavar="DEVICE:TIME:FACTOR", help="From then on, its tasks take so many times as long. Repeats."),
    ] = None
    dropout: Annotated[
        list[str] | None, Option(metavar="DEVICE:TIME", help="Then the device stops for good. Repeats.")
    ] = None
    out: Out = DEFAULT_OUT
    seed: Annotated[int, Option(metavar="N", min=0, help="Seeds inputs, noise, and schedulers that draw.")] = 0
    as_json: AsJson = False

    def given(self, *names: str) -> list[str]:
        """Those of these flags that ask for something, as the user writes them. A default does not, nor ``--dot 0``."""
        changed = [name for name in names if getattr(self, name) not in (getattr(Flags, name), 0)]
        return [f"--{name.replace('_', '-')}" for name in changed]


def with_flags(*groups: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the flags that ``groups`` name, in that order. It gets them as its first argument."""
    declared = inspect.signature(Flags).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        _, *arguments = inspect.signature(command).parameters.values()

        @wraps(command)
        def called(**values: Any) -> None:
            own = [values.pop(argument.name) for argument in arguments]
            command(Flags(**values), *own)

        flags = [declared[name] for group in groups for name in group.split()]
        called.__signature__ = inspect.Signature(arguments + flags)  # type: ignore[attr-defined]
        return called

    return decorate


class Choices:
    """What the flags come to, with ONE's environment switches in place of those that are not given.

    This is the one place that reads the switches; the library takes arguments. A switch that takes effect is
    remembered, so that the output can show it.
    """

    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self._set = {name: value.strip() for name, value in os.environ.items() if value.strip()}
        self.switches: dict[str, str] = {}

    def show_switches(self) -> None:
        if self.switches:
            say(f"From the environment: {' '.join(f'{name}={value}' for name, value in self.switches.items())}")

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {}
        for text in self._flags.shape or ():
            name, _, extents = text.rpartition("=")
            require(
                name and re.fullmatch(r"\d+([xX×,]\d+)*", extents),
                f"--shape {text}: write it as NAME=1x3x224x224, or as batch=4 for one dimension",
            )
            require(name not in shapes, f"--shape gives {name!r} twice")
            shapes[name] = tuple(map(int, re.findall(r"\d+", extents)))
        return shapes

    def workload(self, sources: list[str]) -> "tuple[Graph | Problem, str | None]":
        from hesched.formats.task_graphs.work_graph import MachineOptions
        from hesched.pipeline.loading import load_models_or_problem
        from hesched.scheduling.model import Problem

        flags = self._flags
        machine = MachineOptions(flags.speeds, flags.bandwidth, flags.latency, flags.unit_costs)
        workload, assumed = load_models_or_problem(sources, self.shapes(), flags.platform, machine, flags.inputs)
        require(not (flags.no_rewrite and isinstance(workload, Problem)), "--no-rewrite is for networks")
        return workload, assumed

    def granularity(self) -> "Granularity":
        from hesched.profiling.granularity import Granularity

        split = self._flags.split
        return Granularity(int(split) if split.isdecimal() else split, self._flags.group)  # type: ignore[arg-type]

    def no_rewrite(self) -> list[str]:
        from hesched.graph.rewrites import REWRITES

        names = [name.strip() for listed in self._flags.no_rewrite or () for name in listed.split(",")]
        for name in names:
            require_among("rewrite", name, REWRITES)
        return names

    def table_problem(self, workload: "Graph | Problem", schedulers: "list[Scheduler]") -> "tuple[Problem, str]":
        """For ``--exec-time``, in place of a platform and a database. The sentence says what the times are."""
        from hesched.pipeline.loading import load_table_problem

        assert self._flags.exec_time
        if given := self._flags.given("platform", "db", "refresh", "no_profile"):
            warn(f"--exec-time gives the devices and their times, so {', '.join(given)} will be ignored")
        problem = load_table_problem(workload, self._flags.exec_time, schedulers, self.no_rewrite())
        return problem, f"The times are imported from {self._flags.exec_time.name}, and are in microseconds."

    def setup(self, platform: str, **others: Any) -> "Setup":
        """On the platform of that name, with only the backends in ``BACKENDS``."""
        from hesched.pipeline.loading import Setup, named_platform, with_backends

        flags, machine = self._flags, named_platform(platform, self._flags.db)
        if wanted := list(dict.fromkeys(_items(self._take("BACKENDS") or ""))):
            machine = with_backends(machine, wanted)
        machine = replace(machine, no_rewrite=(*machine.no_rewrite, *self.no_rewrite()))
        granularity, measure = self.granularity(), not flags.no_profile
        return Setup(
            machine, granularity, flags.refresh, measure, seed=flags.seed, learn=flags.learn, aim=self.aim(), **others
        )

    def aim(self) -> "Aim":
        from hesched.files.reading import parse
        from hesched.scheduling.specs import Aim

        if self._flags.fps is not None:  # The deadlines are then the frames'.
            return Aim(self._flags.objective)
        with located("--deadline"):
            deadline = None if self._flags.deadline is None else parse(float, self._flags.deadline)
        return Aim(self._flags.objective, deadline)

    def executor(self) -> str | None:
        from hesched.scheduling.model import executor_named

        if self._flags.executor:
            return executor_named(self._flags.executor).name
        with located("EXECUTOR"):
            return executor_named(name).name if (name := self._take("EXECUTOR")) else None

    def memory_planner(self) -> str:
        from hesched.compiler.memory import DEFAULT_PLANNER, planner_named

        name = self._flags.memory_planner or self._take("CPU_MEMORY_PLANNER") or DEFAULT_PLANNER
        with located("--memory-planner" if self._flags.memory_planner else "CPU_MEMORY_PLANNER"):
            planner_named(name)
        return name

    def dumps(self) -> "Dumps":
        from hesched.compiler.dumps import Dumps

        level = self._flags.dot
        if level is None:
            text = self._take("GRAPH_DOT_DUMP") or "0"
            require(text in ("0", "1", "2"), f"GRAPH_DOT_DUMP must be 0, 1 or 2, not {text!r}")
            level = int(text)
        return Dumps(self._flags.out, level, self._flags.listing)

    def interprets(self, graph: "Graph") -> bool:
        """Whether the graph goes to the interpreter. Flags that are about a plan win over ``DISABLE_COMPILE``."""
        flags = self._flags
        if flags.interpret is False:
            graph.require_static()
            return False
        given = flags.given(*_PLANNING_FLAGS.split())
        if not flags.interpret and not graph.why_interpreted:
            return not given and bool(self._boolean("DISABLE_COMPILE"))
        if given:
            warn(f"the interpreter has no plan, so {', '.join(given)} will be ignored")
        return True

    def scheduler(self) -> "Scheduler":
        chosen = self.schedulers("search" if self._aims_elsewhere else "he")
        require(
            len(chosen) == 1, f"this command takes one scheduler, not {len(chosen)}; 'hesched compare' takes several"
        )
        return chosen[0]

    def compared(self) -> "list[Scheduler]":
        return self.schedulers("he,heft,search" if self._aims_elsewhere else "he,heft")

    @property
    def _aims_elsewhere(self) -> bool:
        """The usual schedulers would only be scored by the objective, where the user expects it to be sought."""
        return self._flags.objective not in (None, "makespan")

    def schedulers(self, default: str) -> "list[Scheduler]":
        """Those that ``-s`` names, or else the switches' choice. A bare ``manual`` takes the switches' rules."""
        from hesched.scheduling.specs import make_scheduler, split_specs

        specs = split_specs(self._flags.scheduler or self._flags.schedulers or [self._scheduler_name() or default])
        seed, aim = self._flags.seed, self.aim()
        return [self._manual() if spec == "manual" else make_scheduler(spec, seed, aim) for spec in specs]

    def _scheduler_name(self) -> str | None:
        uses_scheduler, rules = self._boolean("USE_SCHEDULER"), [name for name in self._set if name.startswith(_RULE)]
        if uses_scheduler and rules:
            warn(f"USE_SCHEDULER is on, so {listing(rules)} will be ignored")
        if self._boolean("PROFILING_MODE"):
            require(uses_scheduler, "PROFILING_MODE needs USE_SCHEDULER=1 and EXECUTOR=Dataflow")
            return "he-onert:profiling=true"
        if uses_scheduler:
            return "he"
        return "manual" if rules or uses_scheduler is False else None

    def _manual(self) -> "ManualScheduler":
        from hesched import ManualScheduler
        from hesched.scheduling.schedulers.manual import is_op_type

        by_type = {}
        for name in sorted(self._set.keys() - {f"{_RULE}ALLOPS", f"{_RULE}MAP"}):
            if name.startswith(_RULE) and is_op_type(name.removeprefix(_RULE)):
                by_type[name.removeprefix(_RULE)] = str(self._take(name))
            elif name.startswith(_RULE):
                warn(f"{name} matches no op type of ONE's or ONNX's, and will be ignored")
        by_op: dict[str | int, str] = {}
        for item in _items(self._take(f"{_RULE}MAP") or ""):
            index, _, target = (part.strip() for part in item.partition("="))
            require(index.isdecimal() and target, f"{_RULE}MAP: write each item as INDEX=BACKEND, not {item!r}")
            by_op.setdefault(int(index), target)
        return ManualScheduler(self._take(f"{_RULE}ALLOPS"), by_type, by_op)

    def _boolean(self, name: str) -> bool | None:
        """In ONE, anything but a few words in capitals is true, "false" included. Here a word means what it says."""
        if (value := self._take(name)) is None:
            return None
        require(value.lower() in _TRUE + _FALSE, f"{name} must be one of {listing(_TRUE + _FALSE)}, not {value!r}")
        return value.lower() in _TRUE

    def _take(self, name: str) -> str | None:
        if name in self._set:
            self.switches[name] = self._set[name]
        return self._set.get(name)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(";") if item.strip()]
