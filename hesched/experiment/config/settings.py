"""An experiment's config: its keys, and the rule that a list inside a table is swept."""

import datetime
import difflib
import glob
import itertools
import json
import math
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictStr

from hesched.files import reading
from hesched.files.reading import Count, Entry, Number, PathLike, parse, read_text, require_version
from hesched.files.yaml_text import from_yaml
from hesched.scheduling.model import Problem
from hesched.scheduling.model.objectives import ENERGY, MAKESPAN, TARDINESS, Objective
from hesched.scheduling.scheduler import Scheduler, is_scheduler
from hesched.scheduling.specs import Aim
from hesched.support import limits
from hesched.support.errors import InputError, listing, located, require, require_among, require_type, unknown

VERSION = 1

_DECODERS = {".json": reading.from_json, ".yaml": from_yaml, ".yml": from_yaml}
_LONGEST_NUMBER_BITS = 256
_NO_TEXT = re.compile("[\0\ud800-\udfff]")
_ADVICE = {
    "schedulers": 'give a name, or a scheduler made with @hesched.scheduler("name"); '
    "for an option that is an object, give the scheduler with it, as mine(option=...)",
    "workloads": "give a Problem by itself, or save this to a file and give its path",
    "platforms": "give a preset's name, or the path of a platform file",
    "metrics": "put the function in a file, and name it as FILE.py::NAME",
    "db": "give the database's path",
}

Table = dict[str, Any]
ConfigLike = PathLike | Mapping[str, Any]


class Settings(Entry):
    version: int = VERSION
    name: StrictStr | None = None
    seed: Count = 0
    workloads: Annotated[list[Any], Field(min_length=1)]
    platforms: Annotated[list[Any], Field(min_length=1)] = ["auto"]
    schedulers: Annotated[list[Any], Field(min_length=1)]
    metrics: list[StrictStr] = []
    executor: StrictStr | list[StrictStr] | None = None
    objective: Any = None
    deadline: Any = None
    contention: StrictStr | list[StrictStr] | None = None
    noise: Any = None
    slowdowns: Any = None
    dropouts: Any = None
    execute: StrictBool = False
    repeats: Annotated[Count, Field(ge=1)] = 5
    db: StrictStr | None = None
    time_limit: Annotated[Number, Field(gt=0)] = 600.0
    include: list[StrictStr] = []
    recorded: dict[str, StrictStr] = {}

    @property
    def draws(self) -> int:
        """How often each problem is simulated. Noise is never executed, so ``repeats`` serves both."""
        return 1 if self.noise is None else self.repeats


@dataclass(frozen=True)
class Config:
    settings: Settings
    text: str
    file: Path | None
    folder: Path
    """What its paths are relative to."""
    announce_code: Callable[[Path], None]
    """Called before the Python code in a file that it names is run."""
    inputs: dict[str, list[Path]] = field(default_factory=dict)
    """By each path or pattern in it that has been looked up: the files that it stands for."""

    @property
    def name(self) -> str:
        return self.settings.name or (self.file.stem if self.file else "experiment")

    @property
    def db(self) -> Path | None:
        if self.settings.db == ":memory:":
            return Path(self.settings.db)
        return self.path(self.settings.db) if self.settings.db else None

    @cached_property
    def aims(self) -> list[Aim]:
        """Each objective, once for each deadline if it takes one. A config that names none has one empty aim."""
        names, deadlines = self.settings.objective, self.settings.deadline
        if names is None and deadlines is None:
            return [Aim()]
        names = MAKESPAN if names is None else names
        is_deadline_used = _takes_deadline(names)
        aims = []
        for variant in variants({"objective": names, "deadline": deadlines}):
            name = variant["objective"]
            with located("deadline"):
                deadline = None if variant["deadline"] is None else parse(Number, variant["deadline"])
            chosen = Objective(name, None if is_deadline_used and not _takes_deadline(name) else deadline)
            aims.append(Aim(chosen.name, chosen.deadline))
        return list(dict.fromkeys(aims))

    def path(self, written: str) -> Path:
        return self.folder / os.path.expanduser(written)  # noqa: PTH111

    def has_file(self, written: str) -> bool:
        return os.path.isfile(self.path(written))  # noqa: PTH113  It answers False for a name that is too long.

    def input(self, written: str) -> Path:
        """A file that must be there."""
        path = self.path(written)
        if not self.has_file(written):
            require(not os.path.isdir(path), f"{written!r} is a folder; name its files with a pattern such as *.json")  # noqa: PTH112
            raise _missing_file(path)
        self.inputs[written] = [path]
        return path

    def code(self, written: str) -> Path:
        """A Python file that is about to be run."""
        self.announce_code(file := self.input(written))
        return file

    def matching(self, pattern: str, ignored: Collection[Path]) -> dict[str, Path]:
        """The files that a path or a pattern stands for, by their labels. A pattern skips those ``ignored``."""
        if glob.escape(pattern) == pattern or self.has_file(pattern):
            return {os.path.normpath(pattern): self.input(pattern)}
        matches = glob.glob(os.path.expanduser(pattern), root_dir=self.folder, recursive=True)  # noqa: PTH111, PTH207
        files = {os.path.normpath(match): self.path(match) for match in sorted(matches)}
        found = {label: path for label, path in files.items() if path.is_file() and path.resolve() not in ignored}
        require(found, f"no file matches {pattern!r} in {self.folder}")
        self.inputs[pattern] = list(found.values())
        return found

    @contextmanager
    def running_users_code(self) -> Iterator[None]:
        """It runs in the config's folder. What it prints is kept off standard output, which may be for JSON alone."""
        with chdir(self.folder), redirect_stdout(sys.stderr):
            yield


def _takes_deadline(objectives: object) -> bool:
    return any(name in (ENERGY, TARDINESS) for name in as_list(objectives))


def read_config(source: ConfigLike, announce_code: Callable[[Path], None], aim: Aim) -> Config:
    """Read a config from a TOML, YAML or JSON file, or from a mapping with the same keys. ``aim`` overrides it."""
    if isinstance(source, Mapping):
        document = _plain(dict(source))
        text = json.dumps(document, indent=1, ensure_ascii=False, default=_described)
        return Config(_settings(document, aim), text, None, Path.cwd(), announce_code)
    require_type("config", source, str, os.PathLike, Mapping)
    file = Path(source)
    with located(file):
        text = read_text(file, limits.SETTINGS_BYTES)
        document = _DECODERS.get(file.suffix.lower(), reading.from_toml)(text)
        return Config(_settings(_plain(document), aim), text, file, file.absolute().parent, announce_code)


def _settings(document: Any, aim: Aim) -> Settings:
    require(isinstance(document, dict), "a config is a table with the keys workloads and schedulers")
    require_version(document, VERSION)
    require_known(document, Settings.model_fields)
    if isinstance(document.get("workloads"), list):
        _require_at_top(document["workloads"])
    if aim.objective is not None and not _takes_deadline(aim.objective):
        document = document | {"deadline": None}  # It went with the objective that is replaced.
    return parse(Settings, document | _plain({key: x for key, x in aim._asdict().items() if x is not None}))


def _require_at_top(entries: list[object]) -> None:
    """In TOML, every key below a ``[[workloads]]`` line belongs to that workload."""
    for position, entry in enumerate(entries):
        if isinstance(entry, dict) and "::" not in str(entry.get("generator")):  # A user's has any parameters.
            for key in entry:
                require(
                    key in ("seed", "name", "contention") or key not in Settings.model_fields,
                    f"workloads[{position}]: {key} is a key of the whole config; move it above the workloads",
                )


def is_scheduler_itself(value: object) -> bool:
    """A scheduler's class or object, as a script gives in place of a name."""
    return is_scheduler(value) or is_scheduler(type(value))


def _described(given: Problem | Scheduler | type[Scheduler]) -> str:
    if isinstance(given, Problem):
        return repr(given)
    return f"<Scheduler: {given.label if isinstance(given, Scheduler) else given.name}>"


def _plain(value: Any, depth: int = 1, keys: tuple[str, ...] = ()) -> Any:
    """Only what can be hashed and stored: what JSON holds, and problems and schedulers where those are listed."""
    if keys == ("workloads",) and isinstance(value, Problem):
        return value
    if keys in (("schedulers",), ("schedulers", "name")) and is_scheduler_itself(value):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        limits.NESTING.check(depth)
        return {_plain(str(_plain(key))): _plain(each, depth + 1, (*keys, str(key))) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        limits.NESTING.check(depth)
        limits.CASES.check(len(value[: limits.CASES.most + 1]))  # A range can be too long for len.
        return [_plain(each, depth + 1, keys) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str):
        require(not _NO_TEXT.search(value), f"{value!r} holds a NUL or half a character")
    elif isinstance(value, int):
        require(value.bit_length() <= _LONGEST_NUMBER_BITS, "it holds a number that is far too large")
    elif isinstance(value, datetime.date | datetime.time):
        raise InputError(f"{value} is not text, a number, a list or a table; put it in quotes")
    elif not isinstance(value, float | None):
        section = keys[0] if keys else "config"
        advice = _ADVICE.get(section, "give text, a number, a list or a table")
        raise InputError(f"{'.'.join(keys) or section}: this {type(value).__name__} cannot stand here; {advice}")
    return value


def require_known(table: Table, known: Collection[str]) -> None:
    for key in table:
        require_among("key", key, known)


def require_one_of(table: Table, keys: Sequence[str]) -> str:
    """Which of the keys the table has. Its other keys may be anything, so only a near miss is called unknown."""
    found = [key for key in keys if key in table]
    if not found:
        for key in table:
            if difflib.get_close_matches(key.lower(), keys):
                raise unknown("key", key, keys)
    wanted = f"exactly one of the keys {listing(keys)}" if len(keys) > 1 else f"the key {keys[0]!r}"
    require(len(found) == 1, f"it needs {wanted}")
    return found[0]


def as_table(entry: object, key: str) -> Table:
    """An entry that is only text stands for a table with that one key."""
    require(isinstance(entry, str | dict), f"an entry is text or a table, not {entry!r}")
    return entry if isinstance(entry, dict) else {key: entry}


def take_name(table: Table, key: str) -> str:
    """Take a name out of its table, which leaves the parameters."""
    value = table.pop(key)
    require(isinstance(value, str) and value, f"{key} must be a name, not {value!r}")
    return str(value)


def _missing_file(path: Path) -> InputError:
    folder = path.parent
    if not os.path.isdir(folder):  # noqa: PTH112
        return InputError(f"{path}: there is no such file, nor its folder")
    neighbours = sorted(each.name for each in folder.iterdir() if each.is_file())
    return InputError(f"{folder}: {unknown('file', path.name, neighbours)}")


def variants(table: Table) -> Iterator[Table]:
    """The table, once for each way to choose one value from each of its lists and those of the tables inside it."""
    choices = []
    for key, value in table.items():
        require(value != [], f"{key}: an empty list leaves nothing to run")
        choices.append(list(variants(value)) if isinstance(value, dict) else as_list(value))
    return (dict(zip(table, chosen, strict=True)) for chosen in itertools.product(*choices))


def variant_count(entry: object) -> int:
    """Count variants without making any. An empty list counts as one, so that it cannot hide a vast sweep."""
    if isinstance(entry, dict):
        return math.prod(map(variant_count, entry.values()))
    return max(1, len(as_list(entry)))


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def flattened(table: Table) -> Table:
    """The table without inner tables, whose keys become ``outer.inner``."""
    flat: Table = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{name}": each for name, each in flattened(value).items()}
        else:
            flat[key] = value
    return flat


def swept_keys(table: Table) -> tuple[str, ...]:
    return tuple(key for key, value in flattened(table).items() if isinstance(value, list))
