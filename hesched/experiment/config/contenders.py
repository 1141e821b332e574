"""The schedulers of an experiment, each packed with what a process on another machine needs to make it.

A config may name a scheduler that is built in, one in a file, or one that lives only in the calling script or notebook.
The first needs only its name. The second travels with the contents of its files, and the third as a pickle. All of that
also goes into the contender's id, so that an edit to a scheduler runs its cases again, and no others.
"""

import io
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cache, reduce
from hashlib import sha256
from pathlib import Path
from types import FunctionType, ModuleType
from typing import NamedTuple

import cloudpickle

from hesched.experiment.config.settings import (
    Config,
    Table,
    as_table,
    flattened,
    is_scheduler_itself,
    missing_file,
    require_one_of,
    swept_keys,
    take_name,
    variants,
)
from hesched.experiment.store import planning_code
from hesched.files.reading import read_bytes
from hesched.files.running import imported_files
from hesched.scheduling.labels import Label
from hesched.scheduling.online.policy import Policy
from hesched.scheduling.scheduler import Scheduler, UsersFunction, is_built_in, label_of, options_of
from hesched.scheduling.specs import Aim, make_scheduler, scheduler_class, spec_parts, with_listed
from hesched.support.digests import code_digest, digest, file_digest, is_library
from hesched.support.errors import InputError, located


@dataclass(frozen=True)
class Contender:
    """One scheduler with one value for each option."""

    id: str
    """A hash of its options and its code."""
    essence: str
    """The same for two entries that only spell one scheduler differently."""
    label: Label
    """What the results call it."""
    is_labelled: bool
    """Whether the config chose that label."""
    own_label: str
    """The label that its plans carry, in any config."""
    is_online: bool
    name: str
    options: Table
    values: Table
    """The options as the results show them: flat, with numbers as numbers, and with the defaults."""
    swept: tuple[str, ...]
    seed: int
    folder: Path
    file: Path | None
    files: dict[Path, bytes] = field(repr=False)
    """Its file, the modules beside that which it imports, and any files that its options name."""
    pickled: bytes | None = field(repr=False)
    """The object, if it was given as one, or the class, if it is neither built in nor named by its file."""

    def scheduler(self, scratch: Path, aim: Aim) -> Scheduler:
        """Make it in a worker. Unless its files are there as they were hashed, copies in ``scratch`` stand in."""
        is_home = self.folder.is_dir() and all(_holds(path, content) for path, content in self.files.items())

        def found(path: Path) -> Path:
            return path if is_home else scratch / self.id / path.relative_to(path.anchor)

        if not is_home:
            found(self.folder).mkdir(parents=True, exist_ok=True)
            for path, content in self.files.items():
                found(path).parent.mkdir(parents=True, exist_ok=True)
                found(path).write_bytes(content)
        os.chdir(found(self.folder))
        options = {
            key: str(found(Path(value))) if isinstance(value, str) and Path(value) in self.files else value
            for key, value in self.options.items()
        }
        file = str(found(self.file)) if self.file else None
        kind = pickle.loads(self.pickled) if self.pickled else scheduler_class(self.name, file)
        return make_scheduler(kind, self.seed, aim, **options)


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False


class _Origin(NamedTuple):
    """What an entry's ``name`` stands for."""

    kind: Scheduler | type[Scheduler]
    """A class, or an object that a script has made."""
    name: str
    path: str | None = None
    """Of its file, as the config writes it."""
    listed: str = ""
    """The options that the config writes after the name."""


def contenders(entry: object, config: Config) -> Iterator[Contender]:
    """The contenders of one entry of ``schedulers``, each checked by making it."""
    table = {"name": entry} if is_scheduler_itself(entry) else dict(as_table(entry, "name"))
    require_one_of(table, ["name"])
    chosen_label = take_name(table, "label") if "label" in table else None
    swept = tuple(key for key in swept_keys(table) if key != "name")

    @cache  # A file runs once, however many variants the entry has.
    def kind_named(name: str, path: str | None) -> type[Scheduler]:
        if path is None:
            return scheduler_class(name)
        file = config.path(path)
        if not os.path.isfile(file):  # noqa: PTH113
            raise missing_file(file)
        config.announce_code(file)
        with _as_users_code(config):
            return scheduler_class(name, str(file))

    for variant in variants(table):
        if is_scheduler_itself(variant["name"]):
            given = variant.pop("name")
            origin = _Origin(given, given.name)
        else:
            path, name, listed = spec_parts(take_name(variant, "name"))
            origin = _Origin(kind_named(name, path), name, path, listed)
        yield _contender(origin, with_listed(variant, origin.listed), swept, chosen_label, config)


@contextmanager
def _as_users_code(config: Config) -> Iterator[None]:
    """It runs in the config's folder. What it prints is kept off standard output, which may be for JSON alone."""
    with chdir(config.folder), redirect_stdout(sys.stderr):
        yield


def _contender(
    origin: _Origin, options: Table, swept: tuple[str, ...], chosen_label: str | None, config: Config
) -> Contender:
    kind, seed = origin.kind, config.settings.seed
    file = config.path(origin.path) if origin.path else None
    held = _held(kind) if isinstance(kind, Scheduler) else options
    files = _files_behind(file, held, config)
    with _as_users_code(config):
        scheduler, *_ = (make_scheduler(kind, seed, aim, **options) for aim in config.aims)
    # What it receives of the config's aims differs from case to case, and so is no part of its label.
    received = {key for aim in config.aims if isinstance(kind, type) for key in aim.declared_by(kind)} - set(options)
    seconds, limit = getattr(scheduler, "seconds", None), config.settings.time_limit
    if scheduler.name == "search" and seconds and seconds >= limit:
        raise InputError(f"{scheduler.label} would never finish within time_limit, which is {limit:g} s")
    is_found_by_name = file or (isinstance(kind, type) and is_built_in(kind))
    pickled, code = (None, None) if is_found_by_name else _pickled(kind)
    contents = {os.path.relpath(each, config.folder): sha256(data).hexdigest() for each, data in files.items()}

    own, order = _own_label(scheduler, options)
    own = reduce(Label.without, received, own)
    values = {key: value for key, value in _values(scheduler, held).items() if key not in received}
    settings = {key: values.get(key, value) for key, value in flattened(options).items()}
    changed = dict(label_of(scheduler, settings).options)
    if chosen_label:
        label, shown = Label.parse(chosen_label), swept
    else:
        # Even at its default, a listed option stays: a label from one experiment then names the same rows in the next.
        label, shown = own, (*swept, *with_listed({}, origin.listed))
    return Contender(
        id=digest([str(own), origin.path, options, seed, contents, code, planning_code(), *(received & {"objective"})]),
        essence=digest([str(own.showing(changed)), file and str(file.resolve()), code]),
        label=label.showing({key: settings[key] for key in shown if key in settings}, order),
        is_labelled=chosen_label is not None,
        own_label=str(own),
        is_online=isinstance(scheduler, Policy),
        name=origin.name,
        options=options,
        values=values,
        swept=swept,
        seed=seed,
        folder=config.folder,
        file=file,
        files=files,
        pickled=pickled,
    )


def _held(scheduler: Scheduler) -> Table:
    """What an object has in place of a table's options."""
    return scheduler.options if isinstance(scheduler, UsersFunction) else vars(scheduler)


def _own_label(scheduler: Scheduler, options: Table) -> tuple[Label, list[str]]:
    """The label that its plans carry, and the order in which that lists options."""
    if type(scheduler).label is UsersFunction.label:
        return label_of(scheduler, _held(scheduler)), list(_held(scheduler))
    shows_options = any(is_built_in(kind) and options_of(kind) for kind in type(scheduler).__mro__)
    if type(scheduler).label is Scheduler.label and not shows_options:
        return label_of(scheduler, options), list(options)
    # A built-in scheduler, or a class that writes its own label, gives only the text.
    return Label.parse(scheduler.label), list(options_of(type(scheduler)))


def _values(scheduler: Scheduler, options: Table) -> Table:
    defaults = {key: each.default for key, each in options_of(type(scheduler)).items()}
    # An option may be written as text, and the scheduler holds the number that was read from it.
    numbers = {key: value for key, value in _held(scheduler).items() if isinstance(value, int | float)}
    values = defaults | flattened(options) | numbers
    return {key: value for key, value in values.items() if isinstance(value, str | int | float | list)}


def _files_behind(file: Path | None, options: Table, config: Config) -> dict[Path, bytes]:
    named = (config.path(str(value)) for value in flattened(options).values() if isinstance(value, str | Path))
    paths = {path for path in named if os.path.isfile(path)}  # noqa: PTH113
    if file:
        paths |= imported_files(file)
    contents = {}
    for path in sorted(paths):
        with located(path):
            contents[path] = read_bytes(path)
    return contents


def _pickled(given: Scheduler | type[Scheduler]) -> tuple[bytes, str]:
    """A script's class or object as a pickle, and a hash of its code, of the values that it uses and of its state."""
    kind = given if isinstance(given, type) else type(given)
    stream = io.BytesIO()
    pickler = _NotingPickler(stream)
    try:
        pickler.dump(given)
        pickled = stream.getvalue()
        if issubclass(kind, UsersFunction):
            pickler.dump(kind.function)  # Only to note what it uses, which the pickle of an imported class omits.
    except Exception as error:
        advice = "put it in a file of its own, and name it as FILE.py::NAME"
        raise InputError(f"the scheduler {kind.name} cannot be sent to a worker ({error}); {advice}") from error
    # A worker imports the user's modules anew, so it runs what is on the disk, not what this process once loaded.
    packages = {package for package in pickler.packages - {"hesched"} if not is_library(package)}
    if not is_built_in(kind):
        packages.add(kind.__module__.partition(".")[0])
    sources = {file for package in packages for file in _sources_behind(package)}
    return pickled, digest([code_digest(given, with_state=True), *map(file_digest, sorted(sources))])


class _NotingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.packages: set[str] = set()
        """The top-level packages and modules that the pickled objects refer to."""

    def reducer_override(self, value: object) -> object:
        if isinstance(value, ModuleType):
            self.packages.add(value.__name__.partition(".")[0])
        elif isinstance(value, FunctionType | type):
            self.packages.add(str(value.__module__).partition(".")[0])
        return super().reducer_override(value)


def _sources_behind(package: str) -> set[Path]:
    """The files whose code a function of this package may call, and which its pickle holds by name alone."""
    written = getattr(sys.modules.get(package), "__file__", None)
    if not written or not (file := Path(written).absolute()).is_file():
        return set()
    if file.name == "__init__.py":
        return set(file.parent.rglob("*.py"))
    if file.parent.name in ("site-packages", "dist-packages"):
        return {file}
    # A script's own text is left out, since it holds the sweep too.
    return imported_files(file) - {file} if package == "__main__" else imported_files(file)
