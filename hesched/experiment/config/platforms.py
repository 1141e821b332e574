"""The platforms that a config names, each once for every setting of its links."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

from hesched.devices.loading import PRESETS, DeviceEntry, load_platform
from hesched.devices.platform import Link, Platform
from hesched.exectime import ExecTime
from hesched.experiment.config.settings import (
    Config,
    Table,
    as_table,
    require_known,
    require_one_of,
    swept_keys,
    take_name,
    variants,
)
from hesched.files.reading import Number, from_toml, parse, read_text
from hesched.profiling.keys import recorded_platform
from hesched.support import limits
from hesched.support.errors import InputError, require, unknown


class PlatformVariant(NamedTuple):
    """A platform, as one variant of its entry has it."""

    label: str
    parameters: Table
    swept: tuple[str, ...]
    platform: Platform


def record_key(label: str, parameters: Table) -> str:
    """What a variant is called in a config's table ``recorded``."""
    return ", ".join([label, *(f"{key}={value}" for key, value in parameters.items())])


def platform_variants(entry: object, config: Config) -> Iterator[PlatformVariant]:
    table = as_table(entry, "platform")
    require_known(table, ("platform", "bandwidth", "latency"))
    require_one_of(table, ["platform"])
    for variant in variants(table):
        label = take_name(variant, "platform")
        record = config.settings.recorded.get(record_key(label, variant))
        if record and not cost_tables_of(config.path(label)):
            platform = platform_named(f"recorded:{record}", config)
        else:
            platform = _with_links(platform_named(label, config), variant) if variant else platform_named(label, config)
            platform = _with_local_part(platform, platform_named(f"recorded:{record}", config)) if record else platform
        yield PlatformVariant(label, variant, tuple(key for key in swept_keys(table) if key in variant), platform)


def platform_named(name: str, config: Config) -> Platform:
    kind, _, which = name.partition(":")
    if kind == "recorded":
        with ExecTime(config.db, create=False) as db:
            return recorded_platform(db, which or None)
    if name not in PRESETS and not Path(name).suffix and not config.has_file(name):
        raise unknown("platform", name, PRESETS)
    return load_platform(name if name in PRESETS else config.input(name))


def cost_tables_of(file: Path) -> list[str]:
    """The paths that a platform file writes for its devices' times. Any other file has none."""
    try:
        devices = parse(list[DeviceEntry], from_toml(read_text(file, limits.SETTINGS_BYTES)).get("devices"))
    except InputError:
        return []
    return [device.costs for device in devices if device.costs]


def _with_local_part(platform: Platform, local: Platform) -> Platform:
    """No database records imported devices, so a platform that has some is read, and only its cores are replaced."""
    cores = {device.name: {"hardware": device.hardware, "core": device.core} for device in local.devices}
    devices = tuple(replace(device, **cores.get(device.name, {})) for device in platform.devices)  # type: ignore[arg-type]
    return replace(platform, devices=devices, recorded=local.recorded)


def _with_links(platform: Platform, rates: Table) -> Platform:
    memories = [memory for memory in platform.memories if platform.gpu_of(memory) is None]
    require(
        len(memories) > 1 and not platform.recorded,
        f"the platform {platform.name!r} has no emulated link whose {' or '.join(rates)} could be set",
    )
    checked: dict[str, Any] = parse(dict[str, Number], rates)
    links: list[Link] = [replace(platform.link(*ends), **checked) for ends in permutations(memories, 2)]
    return replace(platform, links=tuple(links))
