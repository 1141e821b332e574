"""The instances of an entry of a config's ``workloads``: a generator, task graphs, or networks."""

import inspect
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from hesched.experiment.config.instances import Instance, Network, Recipe, placeless, spelt_alike
from hesched.experiment.config.platforms import PlatformVariant, platform_named, record_key
from hesched.experiment.config.settings import (
    Config,
    Table,
    as_list,
    as_table,
    require_known,
    require_one_of,
    swept_keys,
    take_name,
    variant_count,
    variants,
)
from hesched.experiment.config.users_files import UsersFiles
from hesched.files.running import file_and_name
from hesched.formats.task_graphs.work_graph import Loaded, MachineOptions
from hesched.formats.tflite import SUFFIXES
from hesched.profiling.granularity import Granularity
from hesched.scheduling.model import Problem
from hesched.scheduling.model.objectives import MAKESPAN
from hesched.scheduling.specs import Aim
from hesched.support import limits
from hesched.support.digests import digest, file_digest
from hesched.support.errors import InputError, located, require, require_among
from hesched.workloads.generators import GENERATORS, generate, is_users, require_count
from hesched.workloads.loading import is_python, load_workload
from hesched.workloads.recosting import RECOSTING, recosted
from hesched.workloads.users_generators import UsersGenerator
from hesched.workloads.zoo import ZOO_PREFIX

_KINDS = ("generator", "model", "file")
_GRAIN = ("split", "group")
_MACHINE = ("speeds", "bandwidth", "latency", "unit_costs")
_DRAWS = ("count", "seed")
_TAGS = "tags"


def least_instances(entry: object, platforms: int) -> int:
    """The fewest instances that one entry of ``workloads`` can have, going by its text alone."""
    table = entry if isinstance(entry, dict) else {"file": entry}
    count, names = table.get("count"), map(str, as_list(table.get("model", table.get("file"))))
    least = variant_count(table | {_TAGS: None})
    if isinstance(count, int) and "generator" in table:
        least *= max(count, 1)
    if all(name.startswith(ZOO_PREFIX) or name.endswith((".onnx", *SUFFIXES)) or is_python(name) for name in names):
        least *= platforms
    return least


def of_workload(
    entry: object, config: Config, platforms: list[PlatformVariant], ignored: Collection[Path]
) -> Iterator[Instance]:
    """The instances of one entry of ``workloads``, each checked by loading it. Patterns skip ``ignored`` files."""
    table = dict(as_table(entry, "file"))
    groups = _groups(table.pop(_TAGS, {}))
    kind, swept = require_one_of(table, _KINDS), swept_keys(table)
    require("count" not in swept, "count cannot be swept")
    if kind == "generator":
        found = _from_generators(table, swept, config)
    else:
        found = _from_files(kind, table, swept, config, platforms, ignored)
    return (replace(instance, groups=groups) for instance in found)


def _groups(written: object) -> Table:
    """A table has a column for each key. Words share the one column."""
    if isinstance(written, str | list) and all(isinstance(word, str) for word in as_list(written)):
        return {_TAGS: ",".join(sorted(set(as_list(written))))} if written else {}
    misfit = f'tags are words, or a table with one value for each key, such as {{family = "montage"}}, not {written!r}'
    if not isinstance(written, dict) or not all(key and isinstance(x, str | int | float) for key, x in written.items()):
        raise InputError(misfit)
    return written


def given_instance(problem: Problem, number: int, config: Config) -> Instance:
    """The instance of a ``Problem`` that a script lists. It has no name."""
    return _with_own_aim(Instance("problem", number, _devices(len(problem.devices)), {}, (), problem), config)


def _with_own_aim(instance: Instance, config: Config) -> Instance:
    """A problem that a user's code has made may have an objective, which holds unless the config names one."""
    assert isinstance(instance.source, Problem)
    own = instance.source.objective
    is_own_used = own.name != MAKESPAN and config.settings.objective is None
    return instance.aiming_at(Aim(own.name, own.deadline)) if is_own_used else instance


def _seeds(name: str, table: Table, parameters: Table, config: Config) -> list[int]:
    """By instance. A seed follows from what the instance is, and not from where the config lists it."""
    limits.CASES.check(count := require_count("count", table.get("count", 1)))
    first = require_count("seed", table.get("seed", config.settings.seed), 0)
    seeds = [int(digest([first, name, spelt_alike(parameters), number]), 16) for number in range(count)]
    return [first, *seeds[1:]] if "seed" in table else seeds


def _from_generators(entry: Table, swept: tuple[str, ...], config: Config) -> Iterator[Instance]:
    @cache  # A file runs once, however many variants the entry has.
    def users(written: str) -> UsersGenerator:
        path, name = file_and_name(written)
        file = config.code(path)
        with config.running_users_code():
            return UsersGenerator(str(file), name)

    for table in variants(entry):
        name = take_name(table, "generator")
        if is_users(name):
            with located(name):
                yield from _generated_by_user(name, users(name), table, swept, config)
            continue
        require_among("generator", name, GENERATORS)
        require_known(table, [*inspect.signature(GENERATORS[name]).parameters, "count", "platform", "item_bytes"])
        yield from (_generated_on_platform if "platform" in table else _generated)(name, table, swept, config)


def _without(table: Table, *keys: str) -> Table:
    return {key: value for key, value in table.items() if key not in keys}


def _generated(name: str, table: Table, swept: tuple[str, ...], config: Config) -> Iterator[Instance]:
    devices, known = len(generate(name, **_without(table, "count")).devices), inspect.signature(GENERATORS[name])
    parameters = {
        key: table.get(key, x.default) for key, x in known.parameters.items() if key != "seed" or key in table
    }
    for number, seed in enumerate(_seeds(name, table, parameters, config)):
        yield Instance(name, number, _devices(devices), parameters, swept, Recipe(name, parameters | {"seed": seed}))


def _generated_on_platform(name: str, table: Table, swept: tuple[str, ...], config: Config) -> Iterator[Instance]:
    """These are made at once and not kept as recipes, so that their ids follow the tables' contents."""
    label, parameters = take_name(table, "platform"), _without(table, "count")
    platform, swept = platform_named(label, config), tuple(key for key in swept if key != "platform")
    for number, seed in enumerate(_seeds(name, table, parameters, config)):
        problem = generate(name, **parameters | {"seed": seed}, platform=platform)
        yield Instance(name, number, label, parameters, swept, problem)


def _generated_by_user(
    written: str, generator: UsersGenerator, table: Table, swept: tuple[str, ...], config: Config
) -> Iterator[Instance]:
    """These are made at once too, so that a stored case can be opened without running anybody's code."""
    (path, name), parameters = file_and_name(written), _without(table, "count")
    costing = {key: table[key] for key in RECOSTING if key in table and not generator.takes(key)}
    own = _without(parameters, "seed", *costing)
    code = digest(UsersFiles.behind(config.path(path), own, config).digests)
    for number, seed in enumerate(_seeds(name, table, placeless(parameters), config)):
        with config.running_users_code():
            # The generator may draw from the same seed, and the two must not get the same numbers.
            problem = recosted(generator(seed, **own), int(digest(seed), 16), **costing)
        platform = _devices(len(problem.devices))
        made = Instance(written, number, platform, parameters, swept, problem, code=code, known_as=name)
        yield _with_own_aim(made, config)


def _from_files(
    kind: str,
    entry: Table,
    swept: tuple[str, ...],
    config: Config,
    platforms: list[PlatformVariant],
    ignored: Collection[Path],
) -> Iterator[Instance]:
    require_known(entry, (kind, "shapes", *_GRAIN, *_MACHINE, *RECOSTING, *_DRAWS))
    if isinstance(speeds := entry.get("speeds"), list):
        require(
            all(isinstance(machine, str | list) for machine in speeds),
            'speeds: a list is swept, so write one machine as text, "1,1,4", and several as ["1,1", "1,1,4"]',
        )
    for key, other in (("devices", "speeds"), ("ccr", "bandwidth"), ("ccr", "latency")):
        require(key not in entry or other not in entry, f"{key} sets the {other}, so give only one of the two")
    for key in _DRAWS:
        require(key not in entry or "heterogeneity" in entry, f"{key} needs heterogeneity, or nothing is drawn")

    task_graphs: dict[str, Loaded] = {}  # Each is read once, for all the values of ccr and the like.
    for table in variants(entry):
        written, shapes = take_name(table, kind), _shapes(table.get("shapes", {}))
        machine = {key: table[key] for key in _MACHINE if key in table}
        coarseness = {key: table[key] for key in _GRAIN if key in table}
        if coarseness.get("split") is False:  # As YAML may read ``off``.
            coarseness["split"] = "off"
        granularity = Granularity(**coarseness)
        for label, source in _sources(written, config, ignored).items():
            read_as = digest([source, shapes, machine])
            loaded = task_graphs.get(read_as) or load_workload(source, shapes, MachineOptions(**machine))
            if isinstance(loaded, Loaded):
                require(granularity == Granularity(), "only a network's ops can be split or grouped")
                task_graphs[read_as] = loaded
                with located(label):
                    yield from _of_task_graph(label, Path(source), loaded, table, swept, config)
                continue
            for key in RECOSTING:
                require(key not in table, f"{label}: a network's times come from its platform, so it takes no {key}")
            loaded.require_static()
            bound = {f"shapes.{name}": x[0] if len(x) == 1 else "x".join(map(str, x)) for name, x in shapes.items()}
            for each in platforms:
                key = record_key(each.label, each.parameters)
                network = Network(source, tuple(shapes.items()), each.platform, granularity, record_key=key)
                parameters, name = bound | coarseness | each.parameters, Path(source).name
                yield Instance(label, 0, each.label, parameters, swept + each.swept, None, network, known_as=name)


def _of_task_graph(
    label: str, file: Path, loaded: Loaded, table: Table, swept: tuple[str, ...], config: Config
) -> Iterator[Instance]:
    parameters = {key: table[key] for key in (*_MACHINE, *RECOSTING, "seed") if key in table}
    costing, contents = {key: table[key] for key in RECOSTING if key in table}, file_digest(file)
    # Every ccr gets the same costs. Without heterogeneity, further instances would be one problem counted many times.
    seeds = _seeds(contents, table, _without(parameters, "ccr"), config)
    for number, seed in enumerate(seeds if table.get("heterogeneity") else seeds[:1]):
        problem = recosted(loaded.problem, seed, **costing)
        platform = _devices(len(problem.devices)) if costing or not loaded.assumed else loaded.assumed
        yield Instance(label, number, platform, parameters, swept, problem, known_as=contents)


def _sources(written: str, config: Config, ignored: Collection[Path]) -> dict[str, str]:
    """By its label, the place of each workload that a name or a pattern stands for."""
    if written.startswith(ZOO_PREFIX):
        return {written: written}
    file, separator, name = written.rpartition("::")
    if file.endswith(".py"):
        return {written: f"{config.code(file)}{separator}{name}"}
    if written in GENERATORS and not config.has_file(written):
        raise InputError(f'there is no file {written!r}; a generator is a table, {{generator = "{written}", ...}}')
    return {label: str(path) for label, path in config.matching(written, ignored).items()}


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
