"""The problems that a config's workloads and platforms stand for.

A workload is a generator, a task graph or a network. A generated problem is kept as its recipe and made only when it is
needed, since a sweep may have thousands. A task graph is loaded at once. A network gives one instance for each
platform, and has no problem until it is profiled.

Under a scenario, an instance is what the schedulers believe. What is true is drawn from it, once for each repeat.
"""

import glob
import inspect
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hesched.devices.loading import PRESETS, load_platform
from hesched.devices.platform import Link, Platform
from hesched.exectime import ExecTime
from hesched.experiment.config.scenarios import Scenario
from hesched.experiment.config.settings import (
    Config,
    Table,
    as_list,
    as_table,
    missing_file,
    require_known,
    require_one_of,
    swept_keys,
    take_name,
    variant_count,
    variants,
)
from hesched.experiment.store import AIM_KEY, BELIEVED_KEY, contending, drawing_code, perturbed, problem_of
from hesched.files.reading import Number, parse
from hesched.formats.declared_machine import machine_of
from hesched.formats.task_graphs.work_graph import Loaded, MachineOptions
from hesched.formats.tflite import SUFFIXES
from hesched.profiling.granularity import Granularity
from hesched.profiling.keys import recorded_platform
from hesched.profiling.noise import SAMPLES
from hesched.scheduling.model import Problem
from hesched.scheduling.model.objectives import MAKESPAN
from hesched.scheduling.specs import Aim
from hesched.support.digests import digest
from hesched.support.display import tags
from hesched.support.errors import InputError, located, require, require_among, unknown
from hesched.workloads.generators import GENERATORS, LATER_DEFAULTS, generate, require_count
from hesched.workloads.loading import is_python, load_workload
from hesched.workloads.zoo import ZOO_PREFIX

_KINDS = ("generator", "model", "file")
_GRAIN = ("split", "group")
_MACHINE = ("speeds", "bandwidth", "latency", "unit_costs")
_SEED_DIGITS = 12
"""Hexadecimal ones. A spreadsheet would round a longer number."""


class Recipe(NamedTuple):
    generator: str
    parameters: Table


class Network(NamedTuple):
    source: str
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    platform: Platform
    granularity: Granularity
    db: Path | None = None
    """Where its times are, once it is profiled."""


@dataclass(frozen=True)
class Instance:
    """One workload, with one value for each parameter, on one platform. Every scheduler gets it."""

    workload: str
    number: int
    platform: str
    parameters: Table
    swept: tuple[str, ...]
    source: Problem | Recipe | None = field(repr=False)
    """A network has none until it is profiled."""
    network: Network | None = None
    fault: str | None = None
    """Why it could not be profiled."""
    aim: Aim = field(default_factory=Aim)
    scenario: Scenario | None = None
    chance: str = ""
    """What its draws follow from."""
    sampled: tuple[Problem, ...] = field(default=(), repr=False)
    """By repeat, the true problems of a scenario that needs the database. They are drawn while that is open."""

    @property
    def objective(self) -> str:
        return str(self.aim.objective or MAKESPAN)

    @property
    def _telling_aim(self) -> list[Any]:
        """Nothing for the makespan, so that such instances keep the ids that they had before there were objectives."""
        return [] if self.objective == MAKESPAN else list(self.aim)

    def aiming_at(self, aim: Aim) -> "Instance":
        """The instance under an objective, which its problem must have the data for."""
        if aim.objective is None:
            return self
        aimed = replace(self, aim=aim)
        if aim.deadline is not None:
            aimed = replace(
                aimed, parameters=self.parameters | {"deadline": aim.deadline}, swept=(*self.swept, "deadline")
            )
        with located(f"{self.workload} on {self.platform}"):
            if self.network:  # Its tasks have no deadlines, so the machine alone decides, and it need not be profiled.
                empty = Problem.from_arrays([[0.0] * len(self.network.platform.devices)])
                replace(empty, machine=machine_of(self.network.platform, empty.machine.links)).aiming_at(*aim)
            elif self.number == 0 or isinstance(self.source, Problem):  # A recipe's instances have the same machine.
                aimed.problem()
        return aimed

    def chance_from(self, seed: int) -> str:
        """It leaves out the platform, whose label may be a path, and which a sweep may want to compare."""
        return digest([seed, self.workload, self.number, _spelt_alike(self.parameters)])

    def meeting(self, scenario: Scenario, chance: str) -> "Instance":
        """The instance under a scenario, whose devices its problem must have."""
        with located(f"{self.workload} on {self.platform}"):
            require(self.network or not scenario.is_sampled, f"noise: only a network has {SAMPLES} to draw from")
            changes = scenario.arguments | {"noise": {}, "seed": 0}
            if self.network:
                names = [device.name for device in self.network.platform.devices]
                perturbed(Problem.from_arrays([[0.0] * len(names)], devices=names), changes)
            elif self.number == 0 or isinstance(self.source, Problem):
                perturbed(self.problem(), changes)
        return replace(self, scenario=scenario, chance=chance)

    @cached_property
    def name(self) -> str:
        """What tells it from the config's other instances, whatever its contents."""
        telling = [*self._telling_aim, *([self.scenario.arguments] if self.scenario else [])]
        return digest([self.workload, self.number, self.platform, _spelt_alike(self.parameters), *telling])

    @cached_property
    def id(self) -> str:
        """It starts with a letter, so that no spreadsheet takes it for a number."""
        if isinstance(self.source, Recipe):
            # A seed's numbers may differ from one numpy to the next.
            return "p" + digest([self.name, self.source.parameters["seed"], np.__version__])
        return "p" + digest([self.name, self.source and self.document()])

    @property
    def tags(self) -> tuple[str, ...]:
        return tags(self.network.platform if self.network else getattr(self.source, "origin", None))

    def problem(self) -> Problem:
        assert self.source is not None
        if isinstance(self.source, Recipe):
            return problem_of(self.document())
        made = contending(self.source, self.parameters.get("contention"))
        return made.under(self.parameters.get("executor")).aiming_at(*self.aim)

    def document(self) -> Table:
        """What ``problem_of`` makes the problem from."""
        aim = {AIM_KEY: self._telling_aim} if self._telling_aim else {}
        if isinstance(self.source, Recipe):
            return self.source._asdict() | {key: self.parameters.get(key) for key in ("executor", "contention")} | aim
        return self.problem().to_document() | aim

    def seed(self, repeat: int) -> int:
        """It is the same in every scenario, so two levels of noise differ by the level, and not by luck."""
        return int(digest([self.chance, repeat])[:_SEED_DIGITS], 16)

    def actual_id(self, repeat: int) -> str | None:
        """Of the problem that is true in this repeat, unless that is the instance's own."""
        if not self.scenario:
            return None
        costs = self.sampled[repeat].costs.table.tolist() if self.sampled else None
        return "a" + digest([self.id, self.seed(repeat), drawing_code(), costs])

    def actual(self, believed: Problem, repeat: int) -> Problem:
        """``believed`` is its ``problem()``, which need not be made again for each repeat."""
        return self.sampled[repeat] if self.sampled else perturbed(believed, self.actual_document(repeat))

    def actual_document(self, repeat: int) -> Table:
        assert self.scenario
        if self.sampled:
            return self.document() | self.sampled[repeat].to_document()
        return {BELIEVED_KEY: self.id, "seed": self.seed(repeat), **self.scenario.arguments}


def _spelt_alike(parameters: Table) -> Table:
    """So that ``ccr = 1`` and ``ccr = 1.0`` are the same problem."""
    telling = (pair for pair in parameters.items() if pair not in LATER_DEFAULTS)
    return {key: int(x) if isinstance(x, float) and x.is_integer() else x for key, x in telling}


class PlatformVariant(NamedTuple):
    """A platform, as one variant of its entry has it."""

    label: str
    parameters: Table
    swept: tuple[str, ...]
    platform: Platform


def platform_variants(entry: object, config: Config) -> Iterator[PlatformVariant]:
    table = as_table(entry, "platform")
    require_known(table, ("platform", "bandwidth", "latency"))
    require_one_of(table, ["platform"])
    for variant in variants(table):
        label = take_name(variant, "platform")
        platform = _with_links(_platform(label, config), variant) if variant else _platform(label, config)
        yield PlatformVariant(label, variant, tuple(key for key in swept_keys(table) if key in variant), platform)


def _platform(name: str, config: Config) -> Platform:
    kind, _, which = name.partition(":")
    if kind == "recorded":
        with ExecTime(config.db, create=False) as db:
            return recorded_platform(db, which or None)
    if name not in PRESETS and not Path(name).suffix and not os.path.isfile(config.path(name)):  # noqa: PTH113
        raise unknown("platform", name, PRESETS)
    return load_platform(name if name in PRESETS else _existing(name, config))


def _with_links(platform: Platform, rates: Table) -> Platform:
    memories = [memory for memory in platform.memories if platform.gpu_of(memory) is None]
    require(
        len(memories) > 1 and not platform.recorded,
        f"the platform {platform.name!r} has no emulated link whose {' or '.join(rates)} could be set",
    )
    checked: dict[str, Any] = parse(dict[str, Number], rates)
    links: list[Link] = [replace(platform.link(*ends), **checked) for ends in permutations(memories, 2)]
    return replace(platform, links=tuple(links))


def least_instances(entry: object, platforms: int) -> int:
    """The fewest instances that one entry of ``workloads`` can have, going by its text alone."""
    table = entry if isinstance(entry, dict) else {"file": entry}
    count, names = table.get("count"), map(str, as_list(table.get("model", table.get("file"))))
    least = variant_count(table)
    if isinstance(count, int):
        least *= max(count, 1)
    if all(name.startswith(ZOO_PREFIX) or name.endswith((".onnx", *SUFFIXES)) or is_python(name) for name in names):
        least *= platforms
    return least


def of_workload(
    entry: object, config: Config, platforms: list[PlatformVariant], ignored: Collection[Path]
) -> Iterator[Instance]:
    """The instances of one entry of ``workloads``, each checked by loading it. Patterns skip ``ignored`` files."""
    table = as_table(entry, "file")
    kind, swept = require_one_of(table, _KINDS), swept_keys(table)
    if kind == "generator":
        for variant in variants(table):
            yield from _generated(variant, swept, config)
        return

    require_known(table, (kind, "shapes", *_GRAIN, *_MACHINE))
    if isinstance(speeds := table.get("speeds"), list):
        require(
            all(isinstance(machine, str | list) for machine in speeds),
            'speeds: a list is swept, so write one machine as text, "1,1,4", and several as ["1,1", "1,1,4"]',
        )
    for variant in variants(table):
        for label, source in _sources(take_name(variant, kind), config, ignored):
            if is_python(source):
                config.announce_code(Path(source.rpartition("::")[0] or source))
            yield from _loaded(label, source, variant, swept, platforms)


def given_instance(problem: Problem, number: int, config: Config) -> Instance:
    """The instance of a ``Problem`` that a script lists. It has no name, and may have an objective of its own."""
    instance, own = Instance("problem", number, _devices(len(problem.devices)), {}, (), problem), problem.objective
    is_own_used = own.name != MAKESPAN and config.settings.objective is None
    return instance.aiming_at(Aim(own.name, own.deadline)) if is_own_used else instance


def _generated(table: Table, swept: tuple[str, ...], config: Config) -> Iterator[Instance]:
    name, count = take_name(table, "generator"), table.pop("count", 1)
    require_among("generator", name, GENERATORS)
    known = inspect.signature(GENERATORS[name]).parameters
    require_known(table, [*known, "count", "platform", "item_bytes"])
    require("count" not in swept, "count cannot be swept")
    require_count("count", count)
    if "platform" in table:
        yield from _generated_on_platform(name, count, table, swept, config)
        return
    devices, seed = len(generate(name, **table).devices), config.settings.seed
    parameters = {key: table.get(key, each.default) for key, each in known.items() if key != "seed" or key in table}
    for number in range(count):
        # A seed follows from what the instance is, and not from where the config lists it.
        drawn = int(digest([table.get("seed", seed), name, _spelt_alike(parameters), number]), 16)
        recipe = Recipe(name, parameters | {"seed": table["seed"] if "seed" in table and number == 0 else drawn})
        yield Instance(name, number, _devices(devices), parameters, swept, recipe)


def _generated_on_platform(
    name: str, count: int, table: Table, swept: tuple[str, ...], config: Config
) -> Iterator[Instance]:
    """These are made at once and not kept as recipes, so that their ids follow the tables' contents."""
    label = take_name(table, "platform")
    platform, swept = _platform(label, config), tuple(key for key in swept if key != "platform")
    for number in range(count):
        drawn = int(digest([table.get("seed", config.settings.seed), name, _spelt_alike(table), number]), 16)
        seed = table["seed"] if "seed" in table and number == 0 else drawn
        yield Instance(name, number, label, table, swept, generate(name, **table | {"seed": seed}, platform=platform))


def _sources(written: str, config: Config, ignored: Collection[Path]) -> list[tuple[str, str]]:
    """The label and the place of each workload that a name or a pattern stands for."""
    if written.startswith(ZOO_PREFIX):
        return [(written, written)]
    file, separator, name = written.rpartition("::")
    if file.endswith(".py"):
        return [(written, f"{_existing(file, config)}{separator}{name}")]
    if glob.escape(written) == written or os.path.isfile(config.path(written)):  # noqa: PTH113
        return [(os.path.normpath(written), str(_existing(written, config)))]
    matches = glob.glob(os.path.expanduser(written), root_dir=config.folder, recursive=True)  # noqa: PTH111, PTH207
    files = {match: config.path(match) for match in sorted(matches)}
    found = [match for match, path in files.items() if path.is_file() and path.resolve() not in ignored]
    require(found, f"no file matches {written!r} in {config.folder}")
    return [(os.path.normpath(match), str(files[match])) for match in found]


def _existing(written: str, config: Config) -> Path:
    path = config.path(written)
    if os.path.isfile(path):  # noqa: PTH113  It answers False for a name that is too long, or holds a NUL.
        return path
    require(not os.path.isdir(path), f"{written!r} is a folder; name its files with a pattern such as *.json")  # noqa: PTH112
    if written in GENERATORS:
        raise InputError(f'there is no file {written!r}; a generator is a table, {{generator = "{written}", ...}}')
    raise missing_file(path)


def _loaded(
    label: str, source: str, table: Table, swept: tuple[str, ...], platforms: list[PlatformVariant]
) -> Iterator[Instance]:
    shapes = _shapes(table.get("shapes", {}))
    machine = {key: table[key] for key in _MACHINE if key in table}
    loaded = load_workload(source, shapes, MachineOptions(**machine))
    coarseness = {key: table[key] for key in _GRAIN if key in table}
    if coarseness.get("split") is False:  # As YAML may read ``off``.
        coarseness["split"] = "off"
    granularity = Granularity(**coarseness)
    if isinstance(loaded, Loaded):
        require(granularity == Granularity(), "only a network's ops can be split or grouped")
        platform = loaded.assumed or _devices(len(loaded.problem.devices))
        yield Instance(label, 0, platform, machine, swept, loaded.problem)
        return
    loaded.require_static()
    bound = {f"shapes.{name}": x[0] if len(x) == 1 else "x".join(map(str, x)) for name, x in shapes.items()}
    for each in platforms:
        network = Network(source, tuple(shapes.items()), each.platform, granularity)
        yield Instance(label, 0, each.label, bound | coarseness | each.parameters, swept + each.swept, None, network)


def _shapes(written: object) -> dict[str, tuple[int, ...]]:
    if not isinstance(written, dict):
        raise InputError(f'shapes must be a table, such as {{ids = "1x128"}}, not {written!r}')
    shapes = {}
    for name, shape in written.items():
        text = "x".join(map(str, shape)) if isinstance(shape, list) else str(shape)
        if not re.fullmatch(r"\d{1,18}([xX×,]\d{1,18})*", text):
            raise InputError(f'shapes.{name}: write it as "1x128", or as 4 for one dimension, not {shape!r}')
        shapes[name] = tuple(map(int, re.findall(r"\d+", text)))
    return shapes


def _devices(count: int) -> str:
    return "1 device" if count == 1 else f"{count} devices"
