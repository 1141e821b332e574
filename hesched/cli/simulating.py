"""The flags that only a simulation can follow: how links contend, and what is true where schedulers see estimates."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import hesched as hs
from hesched.cli.options import Choices, Flags
from hesched.support.errors import located, require, require_among

if TYPE_CHECKING:
    from hesched.scheduling.scheduler import Scheduler

SIMULATING = "contention noise slowdown dropout"


class Simulated(NamedTuple):
    believed: "hs.Problem"
    actual: "hs.Problem"
    sentence: str
    """What the output must say of the times."""

    def after(self, assumed: str | None) -> str:
        return f"{assumed} {self.sentence}" if assumed else self.sentence

    def marked(self, plan: "hs.Plan") -> "hs.Plan":
        """Its file and its charts then say it too."""
        return replace(plan, simulated=self.sentence or None)


def simulation_of(
    flags: Flags,
    choices: Choices,
    workload: "hs.Graph | hs.Problem",
    schedulers: "Sequence[Scheduler]",
    would_run: bool = False,
) -> Simulated | None:
    """``None`` without any of these flags. A network is profiled first, unless the command ``would_run`` it here."""
    from hesched.pipeline.loop import problem_of, with_callbacks
    from hesched.profiling.noise import SAMPLES, Noise, perturb

    if not (given := ", ".join(flags.given(*SIMULATING.split()))):
        return None
    others = ", ".join(flags.given("dot", "listing", "baseline", "inputs"))
    require(not others, f"{given} can only be simulated, but {others} is for a plan that can run")
    parts = _noise_parts(flags.noise)
    slowdowns = [_change("--slowdown", text, "DEVICE:TIME:FACTOR") for text in flags.slowdown or ()]
    dropouts = dict(_change("--dropout", text, "DEVICE:TIME") for text in flags.dropout or ())
    require(len(dropouts) == len(flags.dropout or ()), "--dropout names a device twice")

    with nullcontext() if isinstance(workload, hs.Problem) else hs.ExecTime(flags.db) as times:
        if isinstance(workload, hs.Problem):
            require(not flags.given("split", "group"), "only a network's ops can be split or grouped")
            require(SAMPLES not in parts.values(), f"--noise: only a network has {SAMPLES} to draw from")
        else:
            assert times
            setup = choices.setup(flags.platform)
            require(
                not would_run or setup.platform.recorded or setup.platform.imported,
                f"{given} can only be simulated, but this would run the plans. "
                "Use --platform recorded, or compare the problem file that 'hesched schedule' writes",
            )
            aimed = choices.aim().applied(problem_of(workload, setup, times, schedulers)[0], schedulers)
            workload = with_callbacks(workload, aimed, setup, times, schedulers)
        believed = choices.aim().applied(workload, schedulers)
        if flags.contention is not None:
            believed = believed.with_contention(flags.contention)
        actual = believed
        if parts or slowdowns or dropouts:
            spreads: dict[str, Any] = {part: times if x == SAMPLES else x for part, x in parts.items()}
            actual = perturb(believed, Noise(**spreads), flags.seed, slowdowns=slowdowns, dropouts=dropouts)
    return Simulated(believed, actual, _sentence(flags, parts, slowdowns, dropouts))


def _noise_parts(text: str | None) -> dict[str, Any]:
    from hesched.files.reading import parse
    from hesched.profiling.noise import SAMPLES, Noise

    parts: dict[str, Any] = {}
    with located("--noise"):
        for item in () if text is None else text.split(","):
            part, _, value = (each.strip() for each in item.rpartition("="))
            part = part or "costs"
            require_among("part", part, [field.name for field in fields(Noise)])
            require(part not in parts, f"it gives {part} twice")
            parts[part] = value if (part, value) == ("costs", SAMPLES) else parse(float, value)
    return parts


def _change(flag: str, text: str, form: str) -> Any:
    """A device's name may itself hold a colon."""
    from hesched.files.reading import parse

    device, *numbers = text.rsplit(":", form.count(":"))
    with located(f"{flag} {text}"):
        require(len(numbers) == form.count(":"), f"write it as {form}")
        return device, *(parse(float, number) for number in numbers)


def _sentence(flags: Flags, parts: dict[str, Any], slowdowns: list[Any], dropouts: dict[str, float]) -> str:
    events = [f"{device} slows down {factor:g} times at {time:g}" for device, time, factor in slowdowns]
    events += [f"{device} drops out at {time:g}" for device, time in dropouts.items()]
    if parts:
        spreads = ",".join(f"{part}={x}" for part, x in parts.items())
        events.insert(0, f"the times are drawn, with the noise {spreads} and the seed {flags.seed}")
    said = [f"The schedulers see only the estimates, but {'; '.join(events)}."] if events else []
    if flags.contention is not None:
        said.append(f"The links' contention is taken to be {flags.contention}.")
    return " ".join(said)
