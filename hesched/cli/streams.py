"""The part of ``hesched run`` that streams frames: its flags, and what it prints."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hesched.cli.options import Flags
from hesched.cli.printing import print_records, say
from hesched.reports import wording
from hesched.support.errors import InputError, require
from hesched.support.units import format_seconds

if TYPE_CHECKING:
    from hesched.pipeline.streaming import StreamValidation
    from hesched.scheduling.model.frames import ByModel, Demand


def demand_of(flags: Flags, models: Sequence[str]) -> "Demand | None":
    """``None`` if only single runs are asked for."""
    from hesched.scheduling.model.frames import Demand
    from hesched.scheduling.model.objectives import THROUGHPUT
    from hesched.workloads.loading import labels_of

    if flags.fps is not None:
        labels = labels_of(models)
        rates, deadlines = _by_model("--fps", flags.fps, labels), _by_model("--deadline", flags.deadline, labels)
        require(flags.frames is None, "give --frames or --fps, not both: at a rate, --seconds says for how long")
        return Demand(None, rates, flags.seconds, deadlines, flags.in_flight)
    require(flags.seconds is None, "--seconds goes with --fps; without a rate, give --frames")
    if flags.frames is None and flags.objective != THROUGHPUT:
        require(flags.in_flight is None, "--in-flight goes with --frames or --fps")
        return None
    return Demand(flags.frames, in_flight=flags.in_flight)


def _by_model(flag: str, text: str | None, labels: Sequence[str]) -> "ByModel | None":
    if text is None:
        return None
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} {text}: write a number, or one for each model with commas between") from None
    count = f"{len(labels)} models" if len(labels) > 1 else "one model"
    require(len(values) in (1, len(labels)), f"{flag} gives {len(values)} numbers for {count}")
    return dict(zip(labels, values * len(labels), strict=False)) if len(labels) > 1 else values[0]


def print_streams(result: "StreamValidation") -> None:
    records = [
        row
        for name, predicted, measured in result.streams
        for row in wording.stream_rows(name, {"predicted": predicted, "measured": measured}, format_seconds)
    ]
    say()
    print_records(records, right=list(records[0])[2:])
    say()
    for remark in (*wording.stream_faults(result), wording.stream_pace(result), *wording.stream_doubts(result)):
        say(remark)
