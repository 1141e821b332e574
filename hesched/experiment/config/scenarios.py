"""What a config says is true, where the schedulers see only the estimates: noise, slowdowns and dropouts."""

import itertools
import math
from dataclasses import dataclass, fields
from typing import Any

from hesched.experiment.config.settings import (
    Settings,
    Table,
    as_list,
    flattened,
    require_known,
    variant_count,
    variants,
)
from hesched.files.reading import Amount, Entry, parse
from hesched.profiling.noise import SAMPLES, Noise
from hesched.support.errors import located, require

_KEYS = ("noise", "slowdowns", "dropouts")
_PARTS = tuple(field.name for field in fields(Noise))


class _Slowing(Entry):
    time: Amount
    factor: Amount


@dataclass(frozen=True)
class Scenario:
    """One value for each of a config's keys of that kind."""

    noise: Table
    """By each part of a ``Noise``."""
    slowdowns: list[tuple[str, float, float]]
    dropouts: dict[str, float]
    cells: Table
    """The same as the results show it, by column."""

    @property
    def is_sampled(self) -> bool:
        return bool(self.noise["costs"] == SAMPLES)

    @property
    def arguments(self) -> Table:
        """For ``documents.perturbed``. They are alike however the config spells them."""
        return {"noise": self.noise, "slowdowns": self.slowdowns, "dropouts": self.dropouts}


def scenario_count(settings: Settings) -> int:
    """Without making any."""
    return math.prod(max(1, sum(map(variant_count, as_list(getattr(settings, key))))) for key in _KEYS)


def scenarios(settings: Settings) -> list[Scenario]:
    """There are none if the estimates are simply true."""
    if all(getattr(settings, key) is None for key in _KEYS):
        return []
    with located("noise"):
        written = _choices(settings.noise)
        noises = list(map(_noise, written))
    with located("slowdowns"):
        slowdowns = [_by_device(_Slowing, x, "{gpu0 = {time = 0.5, factor = 2}}") for x in _choices(settings.slowdowns)]
    with located("dropouts"):
        dropouts = [_by_device(Amount, x, "{gpu0 = 0.5}") for x in _choices(settings.dropouts)]

    # A part that only some tables name is zero in the others, and has a cell there too.
    named = {part for x in written for part in (x if isinstance(x, dict) else ["costs"])} or {"costs"}
    columns = {part: f"noise.{part}" for part in _PARTS if part in named}
    if not any(isinstance(each, dict) for each in written):
        columns = {} if settings.noise is None else {"costs": "noise"}
    found = []
    for noise, slowed, dropped in itertools.product(noises, slowdowns, dropouts):
        cells = {column: noise[part] for part, column in columns.items()}
        cells |= flattened({"slowdowns": {device: dict(x) for device, x in slowed.items()}, "dropouts": dropped})
        changes = sorted((device, x.time, x.factor) for device, x in slowed.items())
        found.append(Scenario(noise, changes, dropped, cells))
    return found


def _choices(written: object) -> list[Any]:
    """A list is swept, and so are the lists inside its tables."""
    require(written != [], "an empty list leaves nothing to run")
    return [choice for x in as_list(written) for choice in (variants(x) if isinstance(x, dict) else [x])]


def _noise(written: object) -> Table:
    parts = written if isinstance(written, dict) else {"costs": 0 if written is None else written}
    require_known(parts, _PARTS)
    costs = parts.get("costs")
    require(not isinstance(costs, str) or costs == SAMPLES, f"give a number or {SAMPLES!r}, not {costs!r}")
    spreads = Noise(**parts | ({"costs": 0} if costs == SAMPLES else {}))
    return {part: SAMPLES if parts.get(part) == SAMPLES else float(x) for part, x in vars(spreads).items()}


def _by_device(schema: Any, written: object, example: str) -> Table:
    require(isinstance(written, dict | None), f"give a table by device, such as {example}, not {written!r}")
    return parse(dict[str, schema], written or {})
