"""Every finished case, in SQLite, so that a kill at any moment loses only the cases under way.

A plan is kept as its scheduler's decisions, from which the simulator makes it again. Only the plan of an online
policy may have to be kept whole. Every blob is compressed JSON.
"""

import fcntl
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hesched.experiment.documents import BELIEVED_KEY, perturbed, problem_of
from hesched.files import sqlite
from hesched.files.reading import parse
from hesched.scheduling.model import Duplicate, Placement, Plan, Problem, Trace
from hesched.scheduling.model.plan import with_tuples
from hesched.scheduling.plans import checked_plan
from hesched.support import limits
from hesched.support.errors import InputError, PlanError, located, require

FILE, LOCK_FILE = "cases.db", ".lock"

_PIECE_BYTES = 1 << 14
"""No piece of a zlib stream unpacks to more than about a thousand times its size."""
_BYTES_A_CHARACTER = 4
"""The least that JSON takes in memory while it is read: as bytes, as text, and as values."""

_VERSION_1 = (
    "CREATE TABLE problems (id TEXT PRIMARY KEY, document BLOB)",
    """CREATE TABLE outcomes (
        id TEXT PRIMARY KEY, problem TEXT, scheduler TEXT, status TEXT, time_limit REAL, hardware TEXT,
        makespan REAL, lower_bound REAL, scheduling_s REAL, placement BLOB)""",
    "CREATE TABLE runs (id TEXT PRIMARY KEY, conditions TEXT, status TEXT, measured_s REAL, valid INTEGER, trace BLOB)",
)
_VERSION_2 = tuple(f"ALTER TABLE outcomes ADD COLUMN {name} REAL" for name in ("slr", "speedup", "efficiency"))
_VERSION_3 = tuple(f"ALTER TABLE runs ADD COLUMN {name} TEXT" for name in ("second_opinion", "second_opinion_reason"))
_VERSION_4 = (
    *(f"ALTER TABLE outcomes ADD COLUMN {name} REAL" for name in ("period", "tardiness", "energy")),
    "ALTER TABLE outcomes ADD COLUMN misses_deadline INTEGER",
)
_VERSION_5 = ("ALTER TABLE outcomes ADD COLUMN actual TEXT", "ALTER TABLE runs ADD COLUMN predicted_s REAL")
_VERSION_6 = ("ALTER TABLE outcomes ADD COLUMN metrics TEXT",)
_VERSION_7 = ("ALTER TABLE runs ADD COLUMN doubts TEXT",)
SCHEMA = sqlite.Schema(
    "the store of an experiment",
    int.from_bytes(b"hesx"),
    migrations=[_VERSION_1, _VERSION_2, _VERSION_3, _VERSION_4, _VERSION_5, _VERSION_6, _VERSION_7],
)
"""To change the tables, append a migration: users' files were made by those that are here."""


class Outcome(NamedTuple):
    """What came of scheduling a case."""

    case: str
    problem: str
    scheduler: str
    status: str
    time_limit: float
    hardware: str
    makespan: float | None = None
    lower_bound: float | None = None
    scheduling_s: float | None = None
    placement: bytes | None = None
    slr: float | None = None
    speedup: float | None = None
    efficiency: float | None = None
    period: float | None = None
    tardiness: float | None = None
    energy: float | None = None
    misses_deadline: bool | None = None
    """``None`` unless the objective limits the makespan."""
    actual: str | None = None
    """The id of the problem whose times the plan has, if that is not the one that the scheduler saw."""
    metrics: str | None = None
    """The values of the user's own, by name, as JSON."""

    def plan(self, problem: Problem) -> Plan:
        """A placement that names no backends has the fastest of each device."""
        assert self.placement is not None
        fields = _unpacked(self.placement)
        if fields.get("kind") == Plan.kind:
            return with_tuples(parse(Plan, fields))
        fields["duplicates"] = tuple(Duplicate(a, b, tuple(map(tuple, c))) for a, b, c in fields.get("duplicates", ()))
        for name in fields.keys() - {"proven_bound", "permuting_devices", "fetch", "callback", "duplicates"}:
            fields[name] = np.array(fields[name], np.float64 if name == "rank" else np.int64)
        if "link_order" in fields:  # JSON does not keep the width of a table that has no rows.
            fields["link_order"] = fields["link_order"].reshape(-1, 2)
        placement = replace(Placement.on(problem, fields["device"][: len(problem.tasks)], fields["order"]), **fields)
        return checked_plan(problem, placement, self.scheduler)


class Execution(NamedTuple):
    """What came of running a case's plan."""

    case: str
    conditions: str
    """A hash of what the measurement depends on, beyond the plan."""
    status: str
    measured_s: float | None = None
    valid: bool | None = None
    trace: bytes | None = None
    second_opinion: str | None = None
    second_opinion_reason: str | None = None
    predicted_s: float | None = None
    """The makespan of the plan that ran. That of a policy is made again for the run."""
    doubts: str | None = None
    """One to a line. ``None`` where an earlier release ran the case."""


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def add_problems(self, documents: Iterable[tuple[str, object]]) -> None:
        with sqlite.transaction(self._connection):
            rows = ((problem, packed(document)) for problem, document in documents)
            self._connection.executemany("INSERT OR REPLACE INTO problems VALUES (?, ?)", rows)

    def add_outcomes(self, outcomes: list[Outcome]) -> None:
        with sqlite.transaction(self._connection):
            places = ",".join("?" * len(Outcome._fields))
            self._connection.executemany(f"INSERT OR REPLACE INTO outcomes VALUES ({places})", outcomes)
            # A search may find another plan the second time.
            self._connection.executemany("DELETE FROM runs WHERE id = ?", [(each.case,) for each in outcomes])

    def add_runs(self, runs: list[Execution]) -> None:
        with sqlite.transaction(self._connection):
            places = ",".join("?" * len(Execution._fields))
            self._connection.executemany(f"INSERT OR REPLACE INTO runs VALUES ({places})", runs)

    def outcomes(self) -> dict[str, Outcome]:
        """Every outcome by its case, without its placement."""
        columns = ", ".join("NULL" if name == "placement" else name for name in Outcome._fields[1:])
        return {row[0]: Outcome(*row) for row in self._connection.execute(f"SELECT id, {columns} FROM outcomes")}

    def runs(self) -> dict[str, Execution]:
        """Every execution by its case, without its trace."""
        columns = ", ".join("NULL" if name == "trace" else name for name in Execution._fields[1:])
        return {row[0]: Execution(*row) for row in self._connection.execute(f"SELECT id, {columns} FROM runs")}

    def doubts(self) -> dict[str, list[str]]:
        """By case, for each execution whose doubts were kept."""
        return {case: run.doubts.splitlines() for case, run in self.runs().items() if run.doubts is not None}

    def outcome(self, case: str) -> Outcome:
        """The outcome of the case that has this id, or whose id starts with it."""
        query = "SELECT * FROM outcomes WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2"
        rows = self._connection.execute(query, [case]).fetchall()
        require(rows, f"there is no case {case!r}; the column 'case' of results.csv has their ids")
        require(len(rows) == 1, f"several cases start with {case!r}; give more of the id")
        return Outcome(*rows[0])

    def problem(self, problem: str) -> Problem:
        document = self._document(problem)
        if BELIEVED_KEY in document:
            return perturbed(problem_of(self._document(document[BELIEVED_KEY])), document)
        return problem_of(document)

    def _document(self, problem: str) -> Any:
        row = self._connection.execute("SELECT document FROM problems WHERE id = ?", [problem]).fetchone()
        require(row, f"{FILE} has lost the problem {problem}")
        return _unpacked(row[0])

    def trace(self, case: str) -> Trace | None:
        (blob,) = self._connection.execute("SELECT trace FROM runs WHERE id = ?", [case]).fetchone() or (None,)
        if blob is None:
            return None
        return with_tuples(parse(Trace, _unpacked(blob)))


def is_in(folder: Path) -> bool:
    """Whether the folder has a store. One that is not ours to use is an error."""
    with _reporting(folder), located(folder / FILE):
        return sqlite.holds_database(folder / FILE, SCHEMA)


@contextmanager
def opened(folder: Path, *, create: bool = False) -> Iterator[Store]:
    require(create or is_in(folder), f"{folder}: it holds no experiment's {FILE}")
    with _reporting(folder):
        with located(folder / FILE):
            connection = sqlite.connect(folder / FILE, SCHEMA)
        with closing(connection):
            yield Store(connection)


@contextmanager
def _reporting(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, zlib.error, OSError) as error:
        raise InputError(f"{folder / FILE}: cannot use the store of cases: {error}") from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other sweeps out of a folder. The system drops the lock with its process, so it is never stale."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK_FILE).open("a")
    except OSError as error:
        raise InputError(f"{folder}: cannot write into it as a folder: {error.strerror}") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder}: another experiment is running in this folder") from None
        except OSError as error:
            raise InputError(f"{folder}: cannot lock the folder: {error.strerror}") from error
        yield


def packed(document: object) -> bytes:
    return zlib.compress(json.dumps(document, separators=(",", ":")).encode(), 1)


def _unpacked(blob: bytes) -> Any:
    """A small blob can stand for terabytes. So it is measured first, a piece at a time, and nothing is kept."""
    stream, size = zlib.decompressobj(), 0
    with located(f"a record in {FILE}"):
        for start in range(0, len(blob), _PIECE_BYTES):
            size += len(stream.decompress(blob[start : start + _PIECE_BYTES]))
            limits.FILE_BYTES.check(size)
        limits.require_memory(_BYTES_A_CHARACTER * size, "reading it")
        try:
            return json.loads(zlib.decompress(blob))
        except (ValueError, RecursionError) as error:
            raise InputError(f"it is damaged: {error}") from error


def packed_plan(problem: Problem, plan: Plan) -> bytes:
    """A policy's decisions, which take a tenth of the room, unless they do not bring the same plan about again.

    They do not tell of work that was lost to a dropout, nor of when Python code chose to place a task.
    """
    placement = Placement.of(problem, plan)
    with suppress(PlanError):
        if checked_plan(problem, placement, plan.scheduler) == plan:
            return packed_placement(placement)
    return packed(plan.to_dict())


def packed_placement(placement: Placement) -> bytes:
    fields = {name: value for name, value in vars(placement).items() if value is not None and name != "duplicates"}
    plain = {name: np.asarray(value).tolist() for name, value in fields.items()}
    return packed(plain | {"duplicates": placement.duplicates} if placement.duplicates else plain)
