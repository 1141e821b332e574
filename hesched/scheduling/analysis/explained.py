"""What ``explain`` answers with: the facts as attributes, and the same in words."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

from hesched.scheduling.analysis.critical_path import Activity, Wait
from hesched.scheduling.analysis.memory_use import MemoryUse
from hesched.scheduling.model import Plan, TransferSlot
from hesched.support.text import Block, Printed, TextTable
from hesched.support.units import format_bytes

_KINDS = {"task": "tasks", "permute": "Permutes", "copy": "copies", "launch": "launches"}
_NO_PLAN = Plan(scheduler="The plan", makespan=0.0, tasks=())


@dataclass(frozen=True)
class PathStep:
    activity: Activity
    wait: Wait


@dataclass(frozen=True)
class Candidate:
    device: str
    backend: str | None
    cost: float | None
    """``None`` where the op cannot run."""
    launch: float


@dataclass(frozen=True)
class Load:
    device: str
    tasks: int
    busy: float
    idle: float


class _Explanation(Printed):
    """Its text needs the plan, for a name and a unit. That is kept in a slot, so that ``vars`` has only the facts."""

    __slots__ = ("_subject",)

    def about(self, plan: Plan) -> Self:
        object.__setattr__(self, "_subject", plan)
        return self

    @property
    def _plan(self) -> Plan:
        return getattr(self, "_subject", _NO_PLAN)

    def __setstate__(self, state: Any) -> None:
        """By default, a slot would be set in the way that a frozen class refuses."""
        for part in state if isinstance(state, tuple) else [state]:
            for name, value in part.items():
                object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True, repr=False)
class OpExplanation(_Explanation):
    name: str
    index: int
    type: str | None
    absorbed: tuple[str, ...]
    """The nodes that were fused into it."""
    rank: float | None
    device: str
    backend: str | None
    pinned: bool
    start: float
    finish: float
    critical: bool
    """Whether it, or its launch, is on the critical path."""
    wait: Wait
    candidates: tuple[Candidate, ...]
    transfers_in: tuple[TransferSlot, ...]
    """The copies that bring its inputs. Other ops in its memory may read them too."""
    transfers_out: tuple[TransferSlot, ...]
    layout: str
    """The one that it reads in."""
    permutes: tuple[Activity, ...]
    """Those that bring its inputs into that layout. Other ops in its memory may read them too."""
    emulated: bool
    imported: bool
    subgraph_delay: float
    """The part of its time that it pays for opening a subgraph."""

    def to_dict(self) -> dict[str, Any]:
        transfers = {"transfers_in": self.transfers_in, "transfers_out": self.transfers_out}
        return asdict(self) | {name: [slot._asdict() for slot in slots] for name, slots in transfers.items()}

    def blocks(self) -> Iterator[Block]:
        time = self._plan.format_time
        kind = f" ({self.type})" if self.type else ""
        fused = f", with {', '.join(self.absorbed)} fused into it," if self.absorbed else ""
        rank = "no rank" if self.rank is None else f"rank {self.rank:.6g}"
        yield f"Op {self.index}, {self.name}{kind}{fused} has {rank}."
        place = f"{self.device}/{self.backend}" if self.backend else self.device
        if self.pinned:
            place += ", where it is pinned,"
        span = f"from {time(self.start)} to {time(self.finish)}"
        yield f"It runs on {place} {span}, {'on' if self.critical else 'off'} the critical path."
        yield _wait_in_words(self._plan, self.wait)
        if self.subgraph_delay:
            yield f"It opens a subgraph, so {time(self.subgraph_delay)} of its time is the device's delay."
        for permute in self.permutes:
            length = time(permute.finish - permute.start)
            yield f"It reads {self.layout}, so it needs {_named(permute)}, which takes {length}."
        yield from ("", self._costs(), "", self._transfers())

    def _costs(self) -> TextTable:
        """A row for each device, and a column for each backend."""
        time = self._plan.format_time
        costs: dict[str, list[str]] = defaultdict(list)
        launches: dict[str, float] = defaultdict(float)
        for candidate in self.candidates:
            costs[candidate.device].append("cannot run" if candidate.cost is None else time(candidate.cost))
            launches[candidate.device] = max(launches[candidate.device], candidate.launch)
        columns = [candidate.backend or "cost" for candidate in self.candidates if candidate.device == self.device]
        if any(launches.values()):
            columns.append("launch")
            for device, launch in launches.items():
                costs[device].append(time(launch) if launch else "-")
        rows = [[device, *cells, "chosen" if device == self.device else ""] for device, cells in costs.items()]
        return TextTable(["device", *columns, ""], rows, columns)

    def _transfers(self) -> Block:
        time, rows = self._plan.format_time, []
        for direction, copies in (("in", self.transfers_in), ("out", self.transfers_out)):
            for copy in copies:
                size = format_bytes(copy.size) if self._plan.origin else f"{copy.size:.6g}"
                rows.append([direction, copy.name, copy.link, size, time(copy.start), time(copy.finish - copy.start)])
        headings = ["transfer", "", "link", "size", "start", "takes"]
        return TextTable(headings, rows, headings[3:]) if rows else "It causes no transfers."


@dataclass(frozen=True, kw_only=True, repr=False)
class PlanExplanation(_Explanation):
    """``enter``, the path's activities and handoffs, and ``leave`` add up to ``makespan``."""

    makespan: float
    enter: float
    leave: float
    critical_path: tuple[PathStep, ...]
    loads: tuple[Load, ...]
    emulated: bool
    imported: bool
    memories: tuple[MemoryUse, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def shares(self) -> dict[str, float]:
        """What the critical path spends its time on. They add up to the makespan."""
        shares, path = dict.fromkeys(_KINDS.values(), 0.0), self.critical_path
        for step in path:
            shares[_KINDS[step.activity.kind]] += step.activity.finish - step.activity.start
        shares["handoffs"] = sum((step.wait.handoff for step in path), 0.0)
        shares["entering and leaving"] = self.enter + self.leave
        awaits_release = path and path[0].wait.reason == "release"
        shares["waiting for a release"] = path[0].activity.start - self.enter if awaits_release else 0.0
        return shares

    def blocks(self) -> Iterator[Block]:
        time = self._plan.format_time
        parts = ", ".join(f"{time(share)} in {name}" for name, share in self.shares.items() if share)
        yield f"{self._plan.scheduler} predicts a makespan of {time(self.makespan)}" + (f": {parts}." if parts else ".")
        yield ""
        if self.critical_path:
            yield from (self._path(), "")
        yield self._loads()

    def _path(self) -> TextTable:
        time, rows = self._plan.format_time, []
        for step in self.critical_path:
            activity, wait = step.activity, step.wait
            length = activity.finish - activity.start
            waited = {"nothing": "", "input": f"input {wait.item}"}.get(wait.reason, f"its {wait.reason}")
            rows.append([activity.kind, activity.name, activity.place, time(activity.start), time(length), waited])
        return TextTable(["critical path", "", "on", "start", "takes", "waited for"], rows, ["start", "takes"])

    def _loads(self) -> TextTable:
        time, rows = self._plan.format_time, []
        for load in self.loads:
            share = f"{load.busy / self.makespan:.0%}" if self.makespan else "-"
            rows.append([load.device, str(load.tasks), time(load.busy), time(load.idle), share])
        headings = ["device", "tasks", "busy", "idle", "used"]
        return TextTable(headings, rows, headings[1:])


def _wait_in_words(plan: Plan, wait: Wait) -> str:
    if wait.reason == "release":
        return f"It waited {plan.format_time(wait.duration)} for its release."
    length = plan.format_time(wait.duration)
    if wait.reason == "decision":
        return f"It waited {length} for the policy to decide" + (f", after {_named(wait.on)}." if wait.on else ".")
    if wait.on is None:
        return "It waited for nothing."
    if wait.reason == "launch":
        return f"It waited {length} for its launch."
    if wait.reason == "lane":
        return f"It waited {length} for its lane, behind {_named(wait.on)}."
    source = f"the copy over {wait.on.place}" if wait.on.kind == "copy" else _named(wait.on)
    if not wait.duration:
        return f"It started as soon as its lane was free and it had its input {wait.item}, from {source}."
    handoff = f" and a handoff of {plan.format_time(wait.handoff)}" if wait.handoff else ""
    return f"It waited {length} for its input {wait.item}, from {source}{handoff}."


def _named(activity: Activity) -> str:
    if activity.kind == "copy":
        return f"the copy of {activity.name}"
    return f"{'the Permute ' if activity.kind == 'permute' else ''}{activity.name} on {activity.place}"
