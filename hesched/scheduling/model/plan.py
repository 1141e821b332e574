"""Plans and traces: who runs what, and when. Both are plain data, and plain JSON."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import InitVar, asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeVar, get_args

from hesched.files.reading import Amount, PathLike, parse, read_json, require_version
from hesched.files.writing import write_json
from hesched.scheduling.model.above import evaluation
from hesched.scheduling.model.executors import EXECUTORS, PARALLEL, Picker, executor_named
from hesched.scheduling.model.layouts import PERMUTE
from hesched.scheduling.model.objectives import ENERGY, FIGURES, MAKESPAN, Objective
from hesched.scheduling.model.task_graph import Duplicate
from hesched.support import display
from hesched.support.digests import digest
from hesched.support.errors import InputError, PlanError, listing, located, require, unknown, warn
from hesched.support.units import format_joules, format_seconds, format_shape

if TYPE_CHECKING:
    import pandas as pd

VERSION = 1
LATEST = 1e300
"""Beyond this, arithmetic on times overflows."""
FRAME_MARK = "#"
Fetch = Literal["made", "ready", "taken"]
FETCHES: tuple[Fetch, ...] = get_args(Fetch)
"""A policy has an input copied as soon as it is made, once its task is ready, or when a device takes that task."""
_SLOTS = "tasks", "transfers", "permutes", "frames", "duplicates"
_LATER_FIELDS = (
    "link_order",
    "estimated_permutes",
    "subgraphs",
    "objective",
    "deadline",
    "period",
    "tardiness",
    "energy",
    "fetch",
    "callback",
    "simulated",
)
"""A file has these only where they are not at their defaults."""
_EDITED: dict[str, Any] = {"edited": True, "status": "feasible", "link_order": "released"}


class TaskSlot(NamedTuple):
    name: str
    device: str
    start: float
    finish: float
    backend: str | None = None
    type: str | None = None
    rank: float | None = None

    @property
    def is_permute(self) -> bool:
        """A user's op could have that type too, but it would have a backend."""
        return self.type == PERMUTE and self.backend is None


class TransferSlot(NamedTuple):
    """One data item's copy from one memory to another."""

    name: str
    source: str
    target: str
    size: float
    start: float
    finish: float

    @property
    def link(self) -> str:
        return f"{self.source} → {self.target}"


class FrameSlot(NamedTuple):
    """One frame of a stream."""

    model: str | None
    number: int
    release: float
    deadline: float | None
    finish: float | None
    """``None`` if it was dropped."""


@dataclass(frozen=True)
class Basis:
    """The state of the machine that a problem's times are for."""

    yardstick_s: Amount
    """What the graph's ops take together on one core."""
    wander: Amount = 0.0
    """The spread of that time while the graph was profiled, as a share of it."""
    is_calm: bool = True
    """Whether every time was taken while nothing else used the cores."""


@dataclass(frozen=True)
class Origin:
    """The graph and platform that a problem was profiled from. Its times are then in seconds."""

    graph: str
    graph_fingerprint: str
    platform: str
    platform_fingerprint: str
    rewrites: tuple[str, ...]
    emulated: bool = False
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """Of the graph's inputs, by name."""
    basis: Basis | None = None
    imported: bool = False
    """Whether some device's times come from a table, and were not measured by hesched."""
    unwelcome: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """By device, the types of folded nodes that it refuses and another takes. An export keeps them out of its parts."""

    def to_dict(self) -> dict[str, Any]:
        optional = "basis", "imported", "unwelcome"
        return {name: value for name, value in asdict(self).items() if value or name not in optional}

    @property
    def tags(self) -> tuple[str, ...]:
        """What every output must say of the times."""
        return display.tags(self)

    @property
    def subject(self) -> str:
        """For the titles of charts and tables."""
        tags = "".join(f" ({tag})" for tag in self.tags if tag != self.platform)
        return f"{display.shortened(self.graph, 40)} on {display.shortened(self.platform, 30)}{tags}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Timeline:
    """What a plan and a trace have in common, which is all that a Gantt chart needs."""

    kind: ClassVar[str]

    scheduler: str
    makespan: float
    executor: str = PARALLEL.name
    devices: tuple[str, ...] = ()
    origin: Origin | None = None
    tasks: Sequence[TaskSlot]
    transfers: Sequence[TransferSlot] = ()
    permutes: Sequence[TaskSlot] = ()
    """The changes of layout. They take their devices' time, as tasks do."""
    frames: Sequence[FrameSlot] = ()
    """Where it shows a stream. The name of every other slot then ends in ``FRAME_MARK`` and its frame's number."""
    duplicates: Sequence[Duplicate] = ()
    """Which of a task's several runs feeds which reader. Without these, that follows from the times."""

    @property
    def duplicated(self) -> dict[str, int]:
        """The tasks that run on several devices, and on how many."""
        return {name: runs for name, runs in Counter(slot.name for slot in self.tasks).items() if runs > 1}

    @property
    def work(self) -> list[TaskSlot]:
        """All that the devices do, in the order that it starts."""
        return _in_start_order([*self.permutes, *self.tasks])

    def in_start_order(self) -> list[TaskSlot]:
        """The tasks in the order that executors follow. The listed order settles ties."""
        return _in_start_order(self.tasks)

    def finish_of(self, label: str) -> float:
        """When the last op or copy of one of several joined graphs ends."""
        slots: list[TaskSlot | TransferSlot] = [*self.work, *self.transfers]
        finishes = [slot.finish for slot in slots if slot.name.startswith(f"{label}/")]
        require(finishes, f"no task is named {label}/..., as those of a joined graph with that label would be")
        return max(finishes)

    @property
    def bytes_moved(self) -> float:
        return sum(transfer.size for transfer in self.transfers)

    @property
    def is_in_seconds(self) -> bool:
        """Otherwise its times are in its problem file's own unit."""
        return self.origin is not None or self.kind == Trace.kind

    def format_time(self, time: float) -> str:
        return format_seconds(time) if self.is_in_seconds else f"{time:.6g}"

    def to_frame(self, transfers: bool = False) -> "pd.DataFrame":
        """A row for each task or, with ``transfers``, for each copy."""
        import pandas as pd

        slots, columns = (self.transfers, TransferSlot._fields) if transfers else (self.tasks, TaskSlot._fields)
        frame = pd.DataFrame(list(slots), columns=list(columns))
        return frame.assign(duration=frame["finish"] - frame["start"])

    def to_dict(self) -> dict[str, Any]:
        header = {each.name: getattr(self, each.name) for each in fields(self)}
        slots = {name: [slot._asdict() for slot in header.pop(name)] for name in _SLOTS}
        slots = {name: own for name, own in slots.items() if own or name in ("tasks", "transfers")}
        origin = self.origin.to_dict() if self.origin else None
        return {"version": VERSION, "kind": self.kind, **header, "origin": origin, **slots}

    def save(self, path: PathLike) -> None:
        write_json(path, self.to_dict())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} by {self.scheduler}: {self._summary(f'{self.makespan:.6g}')}>"

    def _summary(self, makespan: str) -> str:
        further = f" ({len(self.duplicates)} of them duplicates)" if self.duplicates else ""
        return f"makespan {makespan}, {len(self.tasks)} tasks{further}, {len(self.transfers)} transfers"

    def _repr_html_(self) -> str:
        subject = f" of {self.origin.subject}" if self.origin else ""
        return display.panel(
            f"{type(self).__name__}{subject} by {self.scheduler}: {self._summary(self.format_time(self.makespan))}",
            sketch(self, self.makespan),
        )


class _Decisions(NamedTuple):
    """The parts of a plan that its times follow from."""

    executor: str
    link_order: str
    tasks: Sequence[TaskSlot]
    transfers: Sequence[TransferSlot]
    permutes: Sequence[TaskSlot]
    duplicates: Sequence[Duplicate] = ()

    def checksum(self) -> str:
        is_ranked = executor_named(self.executor).picker is Picker.FIRST_READY
        slots = _in_start_order(self.tasks)
        decisions = [(*slot[:2], slot.backend, float(slot.rank or 0) if is_ranked else 0) for slot in slots]
        decisions += [(*slot[:2], None, 0) for slot in self.permutes]
        copies = [[(copy.name, copy.link) for copy in self.transfers]] if self.link_order == "planned" else []
        feeds = [(*each[:2], list(map(list, each.readers))) for each in self.duplicates]
        return digest([self.executor, decisions, *copies, *feeds])


def _in_start_order(tasks: Sequence[TaskSlot]) -> list[TaskSlot]:
    return sorted(tasks, key=lambda slot: (slot.start, slot.finish))


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan(Timeline):
    """Each task's device, backend and predicted times. No plan's ``value`` can be below ``lower_bound``."""

    kind: ClassVar[str] = "plan"

    lower_bound: float = 0.0
    status: str = "feasible"
    """``optimal`` where the plan meets its bound."""
    estimated: tuple[str, ...] = ()
    estimated_permutes: tuple[str, ...] = ()
    """The tasks, and the Permutes, whose times are estimates and not measurements."""
    subgraphs: tuple[str, ...] = ()
    """The tasks and Permutes that open a subgraph, and so have their device's ``subgraph_delay`` in their time."""
    edited: bool = False
    """Whether its decisions were changed, in its file or in a copy, after its times were worked out."""
    link_order: Literal["released", "planned"] = "released"
    """Whether each link takes its copies as their data becomes ready, or in the order of ``transfers``."""
    objective: str = MAKESPAN
    deadline: float | None = None
    """What the plan was judged by."""
    period: float | None = None
    """The time between frames in the steady state. A plan from the first release has none."""
    tardiness: float | None = None
    energy: float | None = None
    """These are ``None`` where the problem has no deadlines, or no powers. Energy is modelled, and not measured."""
    fetch: Fetch | None = None
    """Where an online policy made the decisions: when it has inputs copied."""
    callback: float = 0.0
    """The time that a policy written in Python takes to decide, after each task."""
    simulated: str | None = field(default=None, compare=False)
    """What a command was told to assume for its times, such as noise, as a sentence."""
    if TYPE_CHECKING:  # mypy knows of no attribute for an InitVar.
        policy: Any = None
    else:
        policy: InitVar[Any] = None
        """The ``Online`` whose outcome this is. With it, a real run decides for itself. No file has it."""
    timed: InitVar[Any] = None
    """The decisions that the times were worked out for. ``dataclasses.replace`` hands them on, but no file has them."""

    def __post_init__(self, policy: Any, timed: Any) -> None:  # type: ignore[override]
        own = self._decisions
        object.__setattr__(self, "timed", timed or own)
        if timed and timed != own and timed.checksum() != own.checksum():
            vars(self).update(_EDITED)
        object.__setattr__(self, "policy", None if self.edited else policy)

    def __getstate__(self) -> dict[str, object]:
        """A user's policy need not be one that can be pickled."""
        return vars(self) | {"policy": None}

    def __deepcopy__(self, memo: object) -> "Plan":
        return self

    @property
    def value(self) -> float:
        """The figure that its objective minimises."""
        return float(getattr(self, FIGURES[self.objective]))

    @property
    def how_timed(self) -> str:
        return "simulated" if self.simulated else "predicted"

    @property
    def throughput(self) -> float | None:
        """Frames in a unit of time."""
        return 1 / self.period if self.period else None

    @property
    def misses_deadline(self) -> bool:
        """Whether its makespan is beyond the limit that an objective of energy has set."""
        return self.makespan > Objective(self.objective, self.deadline).limit * (1 + 1e-9)

    def format_value(self, value: float) -> str:
        """A figure of its objective."""
        return self.format_energy(value) if self.objective == ENERGY else self.format_time(value)

    def format_energy(self, energy: float) -> str:
        return format_joules(energy) if self.is_in_seconds else f"{energy:.6g}"

    def _summary(self, makespan: str) -> str:
        figure = "" if self.objective == MAKESPAN else f"{FIGURES[self.objective]} {self.format_value(self.value)}, "
        return figure + super()._summary(makespan)

    @property
    def _decisions(self) -> _Decisions:
        return _Decisions(self.executor, self.link_order, self.tasks, self.transfers, self.permutes, self.duplicates)

    @property
    def checksum(self) -> str:
        """Of the decisions that its times follow from. It is saved, so that an edit shows."""
        return self._decisions.checksum()

    @property
    def permuting_devices(self) -> dict[str, str]:
        """By the Permutes' names. Somebody who edits a plan's tasks does not edit these to match, and need not."""
        return {} if self.edited else {slot.name: slot.device for slot in self.permutes}

    def to_dict(self) -> dict[str, Any]:
        document = super().to_dict() | {"checksum": self.checksum}
        return {name: x for name, x in document.items() if name not in _LATER_FIELDS or x != getattr(Plan, name)}

    def move(self, problem: Any, task: int | str, device: int | str) -> "Plan":
        """A new plan, timed and checked, with the task on this device and in the same place in the order."""
        plan: Plan = evaluation().move(problem, self, task, device)
        return plan

    def warn_if_edited(self) -> None:
        if self.edited:
            warn(f"{self.scheduler}'s plan was edited, and still has its old times; hs.simulate predicts new ones")

    def require_tasks(self, names: Sequence[str]) -> None:
        """Refuse the plan unless it holds each of ``names`` at least once, at most once on a device, and no other."""
        runs, expected = Counter(slot[:2] for slot in self.tasks), set(names)
        counts = Counter(name for name, _ in runs)
        faults = {
            "names a task twice": [name for (name, _), count in runs.items() if count > 1],
            "names an unknown task": [name for name in counts if name not in expected],
            "leaves a task out": [name for name in names if name not in counts],
        }
        for fault, culprits in faults.items():
            if culprits:
                raise PlanError(f"the plan {fault}: {listing(map(repr, culprits))}")


@dataclass(frozen=True, kw_only=True, repr=False)
class Trace(Timeline):
    """What really happened in one run, in seconds since the call."""

    kind: ClassVar[str] = "trace"


AnyTimeline = TypeVar("AnyTimeline", bound=Timeline)


def sketch(timeline: Timeline, end: float) -> str:
    """A small Gantt chart in HTML, from 0 to ``end``: a row for each device, and for copies to each memory."""
    rows: dict[str, list[display.Bar]] = {device: [] for device in timeline.devices}
    placed: list[tuple[str, TaskSlot | TransferSlot, str, str | None]] = [
        *((task.device, task, task.backend or "task", task.backend) for task in timeline.tasks),
        *((permute.device, permute, "", None) for permute in timeline.permutes),
        *((f"→ {copy.target}", copy, "", copy.link) for copy in timeline.transfers),
    ]
    for row, slot, category, detail in placed:
        times = f"{timeline.format_time(slot.start)} to {timeline.format_time(slot.finish)}"
        tip = ", ".join(filter(None, [slot.name, detail, times]))
        rows.setdefault(row, []).append(display.Bar(slot.name, slot.start, slot.finish, category, tip))
    return display.timeline(rows, end, timeline.format_time(end))


def require_made_for(plan: Plan, is_the_graphs: Callable[[str], bool], platform_fingerprint: str) -> None:
    """A plan with no origin may be for anything."""
    if origin := plan.origin:
        if not is_the_graphs(origin.graph_fingerprint):
            shapes = listing(f"{name}={format_shape(shape)}" for name, shape in origin.shapes)
            made_for = f"{origin.graph!r}, with {shapes}" if origin.shapes else repr(origin.graph)
            raise PlanError(f"the plan is for another graph, or other shapes: it was made for {made_for}")
        if origin.platform_fingerprint != platform_fingerprint:
            raise PlanError(
                "the plan is for another platform, machine or choice of backends: "
                f"it was made for {origin.platform!r}, with the devices {listing(plan.devices)}"
            )


def load_plan(path: PathLike) -> Plan:
    """Read a plan that ``plan.save`` or a command wrote."""
    timeline = load_timeline(path)
    if not isinstance(timeline, Plan):
        raise PlanError(f"{path}: this is the trace of a run, not a plan")
    return timeline


def load_trace(path: PathLike) -> Trace:
    """Read a trace that ``trace.save`` or a command wrote."""
    timeline = load_timeline(path)
    if not isinstance(timeline, Trace):
        raise InputError(f"{path}: this is a plan, not the trace of a run")
    return timeline


def load_timeline(path: PathLike) -> Plan | Trace:
    with located(path):
        document = read_json(path)
        require_version(document, VERSION)
        require(isinstance(document, dict) and "makespan" in document, "not a plan or a trace: it has no makespan")
        kind = document.get("kind", Plan.kind)
        require(kind in (Plan.kind, Trace.kind), f"kind must be {Plan.kind} or {Trace.kind}, not {kind!r}")
        known = [
            "version",
            "kind",
            "checksum",
            *(each.name for each in fields(Trace if kind == Trace.kind else Plan)),
        ]
        if strangers := document.keys() - known:
            raise unknown("key", min(strangers), known)
        timeline = parse(Trace, document) if kind == Trace.kind else parse(Plan, document)
        require(timeline.executor in EXECUTORS, f"executor must be one of {listing(EXECUTORS)}")
        require(0 <= timeline.makespan < LATEST, f"the makespan cannot be {timeline.makespan}")
        if isinstance(timeline, Plan):
            require(0 <= timeline.lower_bound < LATEST, f"the lower bound cannot be {timeline.lower_bound}")
            figure = FIGURES[Objective(timeline.objective, timeline.deadline).name]
            require(
                getattr(timeline, figure) is not None, f"its objective is {timeline.objective}, but it has no {figure}"
            )
            for name in (*FIGURES.values(), "callback"):
                require(0 <= (getattr(timeline, name) or 0) < LATEST, f"the {name} cannot be {getattr(timeline, name)}")
        for copy in timeline.transfers:
            require(0 <= copy.size < LATEST, f"{copy.name!r} cannot have size {copy.size}")
        for frame in timeline.frames:
            are_times = all(0 <= (time or 0) < LATEST for time in frame[2:])
            require(are_times, f"frame {frame.number} has a time that is negative or not finite")
        for task in timeline.tasks:
            require(abs(task.rank or 0) < LATEST, f"{task.name!r} cannot have rank {task.rank}")
        slots: tuple[TaskSlot | TransferSlot, ...] = (*timeline.work, *timeline.transfers)
        for slot in slots:
            require(
                0 <= slot.start <= slot.finish < LATEST,
                f"{slot.name!r} cannot start at {slot.start} and finish at {slot.finish}",
            )
        if isinstance(timeline, Plan) and document.get("checksum") not in (None, timeline.checksum):
            timeline = replace(timeline, **_EDITED)
        return with_tuples(timeline)


def with_tuples(timeline: AnyTimeline) -> AnyTimeline:
    """One that was parsed has lists, and would not equal the one that was saved."""
    slots: dict[str, Any] = {name: tuple(getattr(timeline, name)) for name in _SLOTS}
    return replace(timeline, **slots)
