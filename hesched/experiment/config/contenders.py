"""The schedulers of an experiment, each packed with what a process on another machine needs to make it.

A config may name a scheduler that is built in, one in a file, or one that lives only in the calling script or notebook.
The first needs only its name. The second travels with the contents of its files, and the third as a pickle. All of that
also goes into the contender's id, so that an edit to a scheduler runs its cases again, and no others.

A scheduler that is repeated over seeds is a contender for each seed. They share a label, and so count as one.
"""

import io
import os
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from pathlib import Path
from types import FunctionType, ModuleType
from typing import NamedTuple

import cloudpickle

from hesched.experiment.config.settings import (
    Config,
    Table,
    as_list,
    as_table,
    flattened,
    is_scheduler_itself,
    require_one_of,
    swept_keys,
    take_name,
    variants,
)
from hesched.experiment.config.users_files import UsersFiles, under
from hesched.experiment.provenance import planning_code
from hesched.files.reading import repeated
from hesched.files.running import imported_files
from hesched.scheduling.labels import Label
from hesched.scheduling.online.policy import Policy
from hesched.scheduling.scheduler import Scheduler, UsersFunction, is_built_in, label_of, options_of
from hesched.scheduling.specs import Aim, make_scheduler, scheduler_class, spec_parts, with_listed
from hesched.support import limits
from hesched.support.digests import code_digest, digest, file_digest, is_library
from hesched.support.errors import InputError, require
from hesched.workloads.generators import require_count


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
    seeds: tuple[int, ...]
    """All that its scheduler is repeated over, if it is."""
    file: Path | None
    files: UsersFiles
    pickled: bytes | None = field(repr=False)
    """The object, if it was given as one, or the class, if it is neither built in nor named by its file."""

    def scheduler(self, scratch: Path, aim: Aim) -> Scheduler:
        """Make it in a worker."""
        root = self.files.root(scratch / self.id)
        os.chdir(under(root, self.files.folder))
        options = {
            key: str(under(root, Path(x))) if isinstance(x, str) and Path(x) in self.files.contents else x
            for key, x in self.options.items()
        }
        file = str(under(root, self.file)) if self.file else None
        kind = pickle.loads(self.pickled) if self.pickled else scheduler_class(self.name, file)
        return make_scheduler(kind, self.seed, aim, **options)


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

    @cache  # A file runs once, however many variants the entry has.
    def kind_named(name: str, path: str | None) -> type[Scheduler]:
        if path is None:
            return scheduler_class(name)
        file = config.code(path)
        with config.running_users_code():
            return scheduler_class(name, str(file))

    def origin_of(variant: Table) -> _Origin:
        if is_scheduler_itself(variant["name"]):
            given = variant.pop("name")
            return _Origin(given, given.name)
        path, name, listed = spec_parts(take_name(variant, "name"))
        return _Origin(kind_named(name, path), name, path, listed)

    seeds = None
    if "seeds" in table and not any(_has_seeds(origin_of({"name": x}).kind) for x in as_list(table["name"])):
        seeds = _seeds(table.pop("seeds"), config.settings.seed)
    swept = tuple(key for key in swept_keys(table) if key != "name")
    for variant in variants(table):
        origin = origin_of(variant)
        options = with_listed(variant, origin.listed)
        own = seeds if seeds and _may_be_random(origin.kind, options) else ()
        made = [_contender(origin, options, swept, chosen_label, config, x, own) for x in own or [config.settings.seed]]
        yield from (replace(each, label=made[0].label) for each in made)


def _has_seeds(kind: Scheduler | type[Scheduler]) -> bool:
    """Whether a user's scheduler takes an option of that name, which then stays its own."""
    if not isinstance(kind, type) or is_built_in(kind):
        return False
    return any(name == "seeds" or each.kind is each.VAR_KEYWORD for name, each in options_of(kind).items())


def _seeds(written: object, first: int) -> tuple[int, ...]:
    if not isinstance(written, list):
        limits.CASES.check(count := require_count("seeds", written))
        return tuple(range(first, first + count))
    seeds = tuple(require_count("each of the seeds", each, 0) for each in written)
    require(seeds, "seeds: an empty list leaves nothing to run")
    require(repeated(seeds) is None, f"seeds: {repeated(seeds)} is there twice")
    return seeds


def _may_be_random(kind: Scheduler | type[Scheduler], options: Table) -> bool:
    """A user's scheduler that takes no seed may draw from the shared generators."""
    require("seed" not in options, "give seed, whose values are rivals, or seeds, which count as one, but not both")
    if isinstance(kind, Scheduler):
        require("seed" not in _held(kind), "an object keeps its own seed; to repeat it over seeds, give its class")
        return True
    return not is_built_in(kind) or "seed" in options_of(kind)


def _contender(
    origin: _Origin,
    options: Table,
    swept: tuple[str, ...],
    chosen_label: str | None,
    config: Config,
    seed: int,
    seeds: tuple[int, ...],
) -> Contender:
    kind = origin.kind
    file = config.path(origin.path) if origin.path else None
    held = _held(kind) if isinstance(kind, Scheduler) else options
    files = UsersFiles.behind(file, held, config)
    with config.running_users_code():
        scheduler, *_ = (make_scheduler(kind, seed, aim, **options) for aim in config.aims)
    # What it receives of the config's aims differs from case to case, and so is no part of its label.
    received = {key for aim in config.aims if isinstance(kind, type) for key in aim.declared_by(kind)} - set(options)
    seconds, limit = getattr(scheduler, "seconds", None), config.settings.time_limit
    if scheduler.name == "search" and seconds and seconds >= limit:
        raise InputError(f"{scheduler.label} would never finish within time_limit, which is {limit:g} s")
    is_found_by_name = file or (isinstance(kind, type) and is_built_in(kind))
    pickled, code = (None, None) if is_found_by_name else _pickled(kind)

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
    later = [*(received & {"objective"})]  # What later releases added stays out of the other cases' ids.
    if seeds:
        later.append("seeds")
        label = label if chosen_label else label.without("seed")
        values.pop("seed", None)
    return Contender(
        id=digest([str(own), origin.path, options, seed, files.digests, code, planning_code(), *later]),
        essence=digest([str(own.showing(changed)), file and str(file.resolve()), code, seeds and [seed, seeds]]),
        label=label.showing({key: settings[key] for key in shown if key in settings}, order),
        is_labelled=chosen_label is not None,
        own_label=str(own),
        is_online=isinstance(scheduler, Policy),
        name=origin.name,
        options=options,
        values=values,
        swept=swept,
        seed=seed,
        seeds=seeds,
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
