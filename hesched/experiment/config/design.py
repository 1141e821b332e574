"""An experiment, checked and spelt out: every instance meets every contender, and each meeting is a case.

Under noise they meet once in each repeat. The repeats are cases of one problem, and all contenders get the same draws.
"""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from hesched.exectime import ExecTime
from hesched.experiment import results
from hesched.experiment.config import workloads
from hesched.experiment.config.contenders import Contender, contenders
from hesched.experiment.config.instances import Instance
from hesched.experiment.config.metrics import Metric
from hesched.experiment.config.platforms import PlatformVariant, platform_variants
from hesched.experiment.config.scenarios import scenario_count, scenarios
from hesched.experiment.config.settings import Config, ConfigLike, Settings, Table, read_config, variant_count, variants
from hesched.experiment.documents import contending
from hesched.files.reading import PathLike, parse, repeated
from hesched.scheduling.model import Problem, executor_named
from hesched.scheduling.specs import Aim
from hesched.support import limits
from hesched.support.digests import digest
from hesched.support.errors import located, require


@dataclass(frozen=True)
class Design:
    config: Config
    instances: list[Instance]
    contenders: list[Contender]
    metrics: tuple[Metric, ...] = ()

    def __len__(self) -> int:
        return len(self.instances) * len(self.contenders) * self.config.settings.draws

    @property
    def is_drawn(self) -> bool:
        return self.config.settings.noise is not None

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(str(contender.label) for contender in self.contenders))

    @property
    def further_columns(self) -> list[str]:
        """Those that only some experiments have, and that are not swept."""
        seed = [results.SCHEDULER_SEED] if any(contender.seeds for contender in self.contenders) else []
        return [*seed, *(metric.name for metric in self.metrics)]

    def is_executed(self, instance: Instance) -> bool:
        network = instance.network
        return (
            self.config.settings.execute
            and network is not None
            and not (network.platform.recorded or network.platform.imported)
        )

    def cases(self, instance: Instance, repeat: int = 0) -> dict[str, Contender]:
        """The instance's cases by id. An id covers all that a plan depends on, so no stored case is out of date."""
        posed = instance.actual_id(repeat) or instance.id
        metrics = sorted(metric.id for metric in self.metrics)
        return {"c" + digest([posed, contender.id, *metrics]): contender for contender in self.contenders}

    @cached_property
    def swept(self) -> list[str]:
        of_problems = [*self.tag_columns, *self._parameter_columns.values(), *self.scenario_columns]
        return [*of_problems, *self._option_columns.values()]

    def parameter_cells(self, instance: Instance) -> Table:
        cells = {column: _cell(instance.parameters.get(key)) for key, column in self._parameter_columns.items()}
        return instance.groups | cells | (instance.scenario.cells if instance.scenario else {})

    def option_cells(self, contender: Contender) -> Table:
        cells = {column: _cell(contender.values.get(key)) for key, column in self._option_columns.items()}
        return cells | ({results.SCHEDULER_SEED: contender.seed} if contender.seeds else {})

    @cached_property
    def _own_columns(self) -> set[str]:
        """A config from before there were objectives may sweep an option of such a name, and keeps its column."""
        is_aimed = any(instance.aim.objective for instance in self.instances)
        own = {*results.COLUMNS, *self.scenario_columns, *(results.DRAWN if self.is_drawn else ())}
        return own - set(() if is_aimed else results.JUDGED) | {*self.tag_columns, *self.further_columns}

    @cached_property
    def tag_columns(self) -> list[str]:
        return list({column: None for each in self.instances for column in each.groups})

    @cached_property
    def scenario_columns(self) -> list[str]:
        """They are there even if they are not swept, so that no table hides what its times are."""
        return list({column: None for each in self.instances if each.scenario for column in each.scenario.cells})

    @cached_property
    def _parameter_columns(self) -> dict[str, str]:
        """By parameter, its column. There is one for what is swept, or tells two entries for one workload apart."""
        telling = {key for instance in self.instances for key in instance.swept}
        namesakes: dict[str, list[Table]] = defaultdict(list)
        for instance in self.instances:
            if instance.number == 0:
                namesakes[instance.workload].append(instance.parameters)
        for first, *others in namesakes.values():
            for other in others:
                telling.update(key for key in first | other if first.get(key) != other.get(key))
        keys = dict.fromkeys(key for tables in namesakes.values() for table in tables for key in table)
        taken = {*self._own_columns, *keys}
        columns = {}
        for key in keys:
            if key in telling:
                short = key.removeprefix("shapes.")
                long = f"workload.{key}" if key in self._own_columns else key
                columns[key] = long if short in taken else short
        return columns

    @cached_property
    def _option_columns(self) -> dict[str, str]:
        taken = {*self._own_columns, *self._parameter_columns.values()}
        return {key: f"scheduler.{key}" if key in taken else key for each in self.contenders for key in each.swept}


def _cell(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def load_design(source: ConfigLike, out: PathLike, announce: Callable[[str], None], aim: Aim | None = None) -> Design:
    """Read a config and check all of it, which loads every file that it names. Nothing is written."""

    @cache  # Once for a file, however many entries name it.
    def announce_code(file: Path) -> None:
        announce(f"This config runs the Python code in {file}.")

    config = read_config(source, announce_code, aim or Aim())
    with located(config.file) if config.file else nullcontext():
        settings = config.settings
        limits.CASES.check(variant_count(settings.objective) * variant_count(settings.deadline))
        limits.CASES.check(_least_cases(settings) * len(config.aims) * scenario_count(settings) * settings.draws)
        listed: list[Contender] = []
        for position, entry in enumerate(settings.schedulers):
            with located(f"schedulers[{position}]"):
                listed += contenders(entry, config)
        rivals = _distinct(listed)
        metrics = []
        for position, written in enumerate(dict.fromkeys(settings.metrics)):
            with located(f"metrics[{position}]"):
                metrics.append(Metric.named(written, config))
        ignored = {(Path(out) / name).resolve() for name in results.FILES}
        if config.file:
            ignored.add(config.file.resolve())
        for pattern in settings.include:
            with located("include"):
                config.matching(pattern, ignored)
        found: dict[str, Instance] = {}
        for instance in _instances(config, ignored):
            found[instance.name] = _joined(found[instance.name], instance) if instance.name in found else instance
            limits.CASES.check(len(found) * len(rivals) * settings.draws)
        if config.db and os.path.exists(config.db):  # noqa: PTH110  It answers False for a name that is too long.
            with located("db"):
                ExecTime(config.db).close()
        design = Design(config, list(found.values()), rivals, tuple(metrics))
        _require_free_columns(design)
        for instance in filter(design.is_executed, design.instances):
            require(
                not instance.scenario and not instance.parameters.get("contention"),
                f"execute: {instance.workload} would really run, but noise, slowdowns, dropouts and contention can "
                "only be simulated; put them in a config of their own",
            )
    return design


def _joined(first: Instance, again: Instance) -> Instance:
    """A problem that is listed twice counts once, with the tags of both entries."""
    for key in first.groups.keys() & again.groups.keys():
        one, other = first.groups[key], again.groups[key]
        require(one == other, f"{first.workload} is listed twice, with {key} = {one!r} and with {key} = {other!r}")
    return replace(first, groups=first.groups | again.groups)


def _require_free_columns(design: Design) -> None:
    taken = {*results.COLUMNS, *results.DRAWN, results.SCHEDULER_SEED, *design.scenario_columns}
    for kind, names in (("tag", design.tag_columns), ("metric", [metric.name for metric in design.metrics])):
        for name in names:
            require(name.lower() not in taken, f"the {kind} {name!r} has the name of another column; rename it")
            taken.add(name.lower())


def _distinct(listed: Iterable[Contender]) -> list[Contender]:
    """Each contender once, under a label of its own. Where two files use one name, the labels show the files."""
    repeats: dict[str, list[Contender]] = defaultdict(list)
    for each in listed:
        repeats[each.essence].append(each)
    found = [max(alike, key=lambda each: (each.is_labelled, bool(each.swept))) for alike in repeats.values()]
    uses = Counter(each.label for each in _once_for_all_seeds(found))
    for position, each in enumerate(found):
        if each.file and uses[each.label] > 1 and not each.is_labelled:
            found[position] = replace(
                each, label=replace(each.label, file=os.path.relpath(each.file, each.files.folder))
            )
    twice = repeated(str(each.label) for each in _once_for_all_seeds(found))
    require(
        twice is None,
        f"schedulers: two different ones are called {twice!r}; give each a table with a name and a label of its own",
    )
    overlap = repeated(each.id for each in found if each.seeds)
    require(overlap is None, "schedulers: two entries repeat one scheduler over the same seed; keep one of them")
    return found


def _once_for_all_seeds(found: Iterable[Contender]) -> Iterator[Contender]:
    return (each for each in found if not each.seeds or each.seed == each.seeds[0])


def _least_cases(settings: Settings) -> int:
    """Count the cases without making any, so that a vast sweep is refused at once. A pattern counts as one file."""
    platforms = sum(map(variant_count, settings.platforms))
    problems = sum(workloads.least_instances(entry, platforms) for entry in settings.workloads)
    return max(platforms, problems * variant_count(settings.executor) * sum(map(variant_count, settings.schedulers)))


def _instances(config: Config, ignored: set[Path]) -> Iterator[Instance]:
    settings = config.settings
    platforms: list[PlatformVariant] = []
    executors = [executor_named(x["executor"]).name for x in variants({"executor": settings.executor}) if x["executor"]]
    truths = scenarios(settings)
    for position, entry in enumerate(settings.platforms):
        with located(f"platforms[{position}]"):
            platforms += platform_variants(entry, config)
    numbers = itertools.count()
    for position, entry in enumerate(settings.workloads):
        with located(f"workloads[{position}]"):
            contention = settings.contention
            if isinstance(entry, dict) and "contention" in entry:  # It must not change which graphs are generated.
                entry, contention = {key: x for key, x in entry.items() if key != "contention"}, entry["contention"]
            machines = list(variants({"executor": executors or None, "contention": _modes(contention) or None}))
            listed = {"executor": settings.executor, "contention": contention}
            swept = tuple(key for key, value in listed.items() if isinstance(value, list))
            if isinstance(entry, Problem):
                found: Iterable[Instance] = [workloads.given_instance(entry, next(numbers), config)]
            else:
                found = workloads.of_workload(entry, config, platforms, ignored)
            for instance in found:
                for aimed, machine in itertools.product(map(instance.aiming_at, config.aims), machines):
                    chosen = {key: value for key, value in machine.items() if value}
                    each = replace(aimed, parameters=aimed.parameters | chosen, swept=aimed.swept + swept)
                    if not truths:
                        yield each
                    for scenario in truths:
                        yield each.meeting(scenario, instance.chance_from(settings.seed))


def _modes(contention: object) -> list[str]:
    modes = [each["contention"] for each in variants({"contention": contention}) if each["contention"] is not None]
    with located("contention"):
        for mode in modes:
            contending(Problem.from_arrays([[0.0]]), parse(str, mode))
    return list(dict.fromkeys(modes))
