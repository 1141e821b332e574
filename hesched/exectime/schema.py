"""What a database holds.

A timing is one thing whose time is wanted, such as an op of one shape on one kind of core, and is filed under a key.
Its samples are kept as they were measured, each with the batch that it came in. Its estimate is never stored.
"""

import sqlite3
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from hesched.files.sqlite import Schema
from hesched.support.errors import require, unknown

KINDS = ("op", "launch", "link", "overhead", "imported")
_VARIANT = "; variant: "

_MAD_TO_SIGMA = 1.4826
_OUTLIER_SIGMAS = 5
_LEAST_OUTLIER_SHARE = 0.25
"""Where nearly all samples are equal the spread is zero, and the slightest difference would stand out."""


class Key(NamedTuple):
    """Everything that a time depends on. If any of it changes, the old samples no longer answer."""

    kind: str
    """``op``, a GPU op's ``launch``, a ``link``, an ``overhead`` of the executor, or a point ``imported`` from ONE."""
    name: str
    """The op's type, or which link or overhead."""
    signature: str
    hardware: str
    backend: str
    libraries: str
    """Versions, the BLAS kernel and the number of threads. Then any algorithm and layout of the backend's own."""
    source: str
    """A hash of the code that was timed."""
    emulation: str = ""

    @property
    def variant(self) -> str:
        """The backend's own algorithm and layout."""
        return self.libraries.partition(_VARIANT)[2]

    def with_variant(self, variant: str) -> "Key":
        """In place of any that it has."""
        libraries = self.libraries.partition(_VARIANT)[0]
        return self._replace(libraries=libraries + _VARIANT + variant if variant else libraries)


class Estimate(NamedTuple):
    seconds: float
    """The median of the samples."""
    spread: float
    """A standard deviation that outliers do not move: the scaled median absolute deviation."""
    samples: int
    outliers: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Estimate":
        median = float(statistics.median(samples))
        distances = [abs(sample - median) for sample in samples]
        spread = _MAD_TO_SIGMA * float(statistics.median(distances))
        limit = max(_OUTLIER_SIGMAS * spread, _LEAST_OUTLIER_SHARE * median)
        return cls(median, spread, len(samples), len([distance for distance in distances if distance > limit]))


class Batch(NamedTuple):
    """One timing's share of samples that were taken together."""

    id: int
    """The same for every timing that has samples in it."""
    is_disturbed: bool
    is_superseded: bool
    seconds: list[float]


class Timing(NamedTuple):
    key: Key
    estimate: Estimate
    recorded_at: str
    """When its last sample was taken."""

    def to_dict(self) -> dict[str, Any]:
        return {**self.key._asdict(), **self.estimate._asdict(), "recorded_at": self.recorded_at}


class Total(NamedTuple):
    """How much a database has of one kind of timing, on one hardware and backend."""

    hardware: str
    kind: str
    backend: str
    emulation: str
    timings: int
    samples: int


class PlatformRecord(NamedTuple):
    """A platform that was profiled. Its description is the profiler's to write and to read."""

    id: str
    name: str
    fingerprint: str
    recorded_at: str
    description: dict[str, Any]


class Selection(NamedTuple):
    """Some timings. Whatever is left out matches all, and ``hardware`` may be any part of the name."""

    op: str | None = None
    backend: str | None = None
    hardware: str | None = None
    kind: str | None = None

    def checked(self) -> "Selection":
        require("" not in self, "an empty text selects nothing; leave the option out, or give a value")
        if self.kind not in (None, *KINDS):
            raise unknown("kind", str(self.kind), KINDS)
        return self

    def matches(self, key: Key) -> bool:
        exact = ((self.op, key.name), (self.backend, key.backend), (self.kind, key.kind))
        return (
            all(wanted is None or wanted.lower() == found.lower() for wanted, found in exact)
            and (self.hardware or "").lower() in key.hardware.lower()
        )


KEY_COLUMNS = ", ".join(Key._fields)
KEY_MATCHES = " AND ".join(f"{column} = ?" for column in Key._fields)

# To change the tables, append a migration: users' files were made by those that are here.
_VERSION_1 = (
    """CREATE TABLE timings (
        id INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        signature TEXT NOT NULL,
        hardware TEXT NOT NULL,
        backend TEXT NOT NULL,
        libraries TEXT NOT NULL,
        source TEXT NOT NULL,
        emulation TEXT NOT NULL,
        UNIQUE (kind, name, signature, hardware, backend, libraries, source, emulation))""",
    """CREATE TABLE batches (
        id INTEGER PRIMARY KEY,
        uuid TEXT NOT NULL UNIQUE,
        recorded_at TEXT NOT NULL,
        hesched TEXT NOT NULL,
        system TEXT NOT NULL,
        workload TEXT NOT NULL)""",
    """CREATE TABLE samples (
        timing INTEGER NOT NULL REFERENCES timings ON DELETE CASCADE,
        batch INTEGER NOT NULL REFERENCES batches,
        seconds REAL NOT NULL CHECK (seconds >= 0),
        superseded INTEGER NOT NULL DEFAULT 0)""",
    """CREATE TABLE platforms (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        recorded_at TEXT NOT NULL,
        description TEXT NOT NULL)""",
    "CREATE INDEX samples_by_timing ON samples (timing)",
)
SCHEMA = Schema("an ExecTime database", int.from_bytes(b"HESc"), migrations=[_VERSION_1])


def timing_id(connection: sqlite3.Connection, key: Key) -> int:
    """The key's row, which is added if it is new."""
    connection.execute(f"INSERT OR IGNORE INTO timings VALUES (NULL{', ?' * len(key)})", key)
    return int(connection.execute(f"SELECT id FROM timings WHERE {KEY_MATCHES}", key).fetchone()[0])


def keys_by_id(connection: sqlite3.Connection) -> dict[int, Key]:
    """Every timing's key, oldest first. Keys are long, so reading them once is much faster than joining to samples."""
    rows = connection.execute(f"SELECT id, {KEY_COLUMNS} FROM timings ORDER BY id")
    return {row[0]: Key._make(row[1:]) for row in rows}
