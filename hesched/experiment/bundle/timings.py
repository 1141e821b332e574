"""A bundle's database: the times that its networks need, and their platforms as recorded ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hesched.exectime import ExecTime, Key
from hesched.exectime.schema import Batch
from hesched.experiment.config.instances import Instance
from hesched.pipeline.loading import Setup
from hesched.pipeline.loop import problem_of
from hesched.profiling.keys import description_of
from hesched.workloads.loading import load_graph


class _NotingTimes(ExecTime):
    """It hands on only the timings that were asked for, since a user's database holds all their other work too."""

    def __init__(self, path: Path | None) -> None:
        super().__init__(path)
        self._asked: set[Key] = set()

    def samples(self, key: Key) -> list[float]:
        self._asked.add(key)
        return super().samples(key)

    def batches(self, key: Key) -> list[Batch]:
        self._asked.add(key)
        return super().batches(key)

    def _document(self) -> dict[str, Any]:
        whole = super()._document()
        timings = [timing for timing in whole["timings"] if Key(**timing["key"]) in self._asked]
        used = {samples["batch"] for timing in timings for samples in timing["samples"]}
        batches = [batch for batch in whole["batches"] if batch["uuid"] in used]
        return whole | {"platforms": [], "batches": batches, "timings": timings}


def write_timings(instances: Sequence[Instance], source: Path | None, target: Path) -> dict[str, str]:
    """Return the table ``recorded`` for the bundle's config."""
    recorded = {}
    networks = [(each.network, each.fault) for each in instances if each.network]
    distinct = {(x.source, x.shapes, x.granularity, x.record_key): x for x, fault in networks if not fault}
    with _NotingTimes(source) as ours, ExecTime(target) as theirs:
        for network in distinct.values():
            setup = Setup(network.platform, network.granularity, progress=False)
            problem_of(load_graph(network.source, dict(network.shapes)), setup, ours)
        theirs.merge(ours)
        for key, platform in {network.record_key: network.platform for network, _ in networks}.items():
            if local := platform.local_part if platform.imported else platform:
                # Unlike the record of a profile, this one keeps the rewrites that are turned off.
                theirs.record_platform(local.name, local.fingerprint, description_of(local))
                recorded[key] = [each.id for each in theirs.platforms() if each.fingerprint == local.fingerprint][-1]
    return recorded
