"""How large an input may be, and how much memory there is.

Each limit on an input is far above real use, and the manual lists them. Work that needs more memory than there is gets
refused beforehand, because allocating proves nothing: the system hands out pages that it lacks, and kills the process
once they are used. Swap does not count, since times taken there would mean nothing.
"""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hesched.support.errors import InputError
from hesched.support.units import format_bytes


@dataclass
class Limit:
    most: int
    unit: str

    def check(self, count: int) -> None:
        """Call this before anything of that size is made."""
        if count > self.most:
            raise self.refusal(count)

    def refusal(self, count: int = 0) -> InputError:
        shown = min(max(count, self.most + 1), 10**18)  # Python refuses to print a number of thousands of digits.
        return InputError(f"past a limit: at least {shown:,} {self.unit}, and the most is {self.most:,}")


FILE_BYTES = Limit(2**31, "bytes in a file")
"""As for protobuf, and so for any ONNX file."""
SETTINGS_BYTES = Limit(10_000_000, "bytes in a config or a platform file")
ARRAY_BYTES = Limit(2**33, "bytes of arrays")
BUNDLE_BYTES = Limit(2**34, "bytes in a bundle")
ARCHIVE_FILES = Limit(1_000_000, "files in an archive")
NESTING = Limit(100, "levels of nesting")
TASKS = Limit(10_000_000, "tasks")
EDGES = Limit(50_000_000, "edges")
DEVICES = Limit(10_000, "devices")
TABLE_CELLS = Limit(250_000_000, "entries in a table of costs or links")
CASES = Limit(1_000_000, "cases")
COST_ROWS = Limit(5_000_000, "rows of times")
LITE_OPS = Limit(500_000, "ops in a TFLite or Circle model")

CELL_BYTES = 8


def check_problem(tasks: int, edges: int, devices: int) -> None:
    TASKS.check(tasks)
    EDGES.check(edges)
    DEVICES.check(devices)
    TABLE_CELLS.check(tasks * devices)
    require_memory(CELL_BYTES * tasks * devices, "its table of costs")


CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class TooLargeError(InputError):
    """Work that would not fit in memory, however it were done."""


class Capacity(NamedTuple):
    size: int
    holder: str

    def require(self, size: int, purpose: str, kind: str = "memory") -> None:
        if size > self.size:
            raise TooLargeError(
                f"{purpose} needs at least {format_bytes(min(size, 2**64))} of {kind}, "
                f"and {self.holder} has {format_bytes(self.size)}"
            )


def require_memory(size: int, purpose: str) -> None:
    """Call this before any of it is allocated."""
    host_capacity().require(size, purpose)


@cache
def host_capacity() -> Capacity:
    limits = [Capacity(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine")]
    limits += [Capacity(size, "this process's cgroup") for size in cgroup_limits()]
    if (size := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(Capacity(size, "this process, under ulimit -v,"))
    return min(limits)


def cgroup_limits(root: Path = CGROUPS, membership: Path = OWN_CGROUPS) -> Iterator[int]:
    """The memory limit of each enclosing cgroup that has one, under version 1 or 2."""
    for folder in enclosing_cgroups("memory", root, membership):
        for file in ("memory.limit_in_bytes", "memory.max"):
            with suppress(OSError, ValueError):  # It is the other version's, or says "max".
                yield int((folder / file).read_text())


def enclosing_cgroups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, as far as they may hold a controller's settings."""
    try:
        lines = membership.read_text(encoding="utf-8").splitlines()
    except OSError:  # Only Linux has it, and a sandbox may hide it.
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / controllers / group for group in (own, *own.parents))
