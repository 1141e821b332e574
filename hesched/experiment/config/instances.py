"""One of the problems that a config's workloads and platforms stand for.

A workload is a generator, a task graph or a network. A generated problem is kept as its recipe and made only when it is
needed, since a sweep may have thousands. A task graph is loaded at once. A network gives one instance for each
platform, and has no problem until it is profiled.

Under a scenario, an instance is what the schedulers believe. What is true is drawn from it, once for each repeat.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hesched.devices.platform import Platform
from hesched.experiment.config.scenarios import Scenario
from hesched.experiment.config.settings import (
    Table,
)
from hesched.experiment.documents import AIM_KEY, BELIEVED_KEY, contending, perturbed, problem_of
from hesched.experiment.provenance import drawing_code
from hesched.formats.declared_machine import machine_of
from hesched.profiling.granularity import Granularity
from hesched.profiling.noise import SAMPLES
from hesched.scheduling.model import Problem
from hesched.scheduling.model.objectives import MAKESPAN
from hesched.scheduling.specs import Aim
from hesched.support.digests import digest
from hesched.support.display import tags
from hesched.support.errors import located, require
from hesched.workloads.generators import LATER_DEFAULTS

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
    record_key: str = ""
    """What a config's table ``recorded`` calls its platform."""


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
    groups: Table = field(default_factory=dict)
    """The tags that the config gives it, by column. They change no id."""
    code: str = ""
    """A hash of the user's generator that made it."""
    known_as: str = ""
    """What stands for its file in its seeds, which must be the same wherever that lies."""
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
        return digest([seed, self.known_as or self.workload, self.number, spelt_alike(placeless(self.parameters))])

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
        return digest([self.workload, self.number, self.platform, spelt_alike(self.parameters), *telling])

    @cached_property
    def id(self) -> str:
        """It starts with a letter, so that no spreadsheet takes it for a number."""
        if isinstance(self.source, Recipe):
            # A seed's numbers may differ from one numpy to the next.
            return "p" + digest([self.name, self.source.parameters["seed"], np.__version__])
        return "p" + digest([self.name, self.source and self.document(), *filter(None, [self.code])])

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


def placeless(parameters: Table) -> Table:
    """With paths cut down to their files' names, so that a seed stays the same when its files move."""
    return {key: x.rpartition("/")[2] if isinstance(x, str) else x for key, x in parameters.items()}


def spelt_alike(parameters: Table) -> Table:
    """So that ``ccr = 1`` and ``ccr = 1.0`` are the same problem."""
    telling = (pair for pair in parameters.items() if pair not in LATER_DEFAULTS)
    return {key: int(x) if isinstance(x, float) and x.is_integer() else x for key, x in telling}
