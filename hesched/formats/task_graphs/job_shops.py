"""Flexible job shops in Brandimarte's layout. A job is a chain of operations, each with a choice of machines.

    2 3                       Two jobs, on three machines.
    2  1 0 4  2 1 3 2 5       Two operations: one takes 4 on machine 0, the next 3 on machine 1 or 5 on machine 2.
    1  1 2 6

The older form, ``.fjs``, counts machines from 1, and may add the mean number of choices to its first line.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hesched.files.reading import PathLike, read_text
from hesched.formats.task_graphs.work_graph import Repairs, finite_number
from hesched.scheduling.model import Problem
from hesched.support import limits
from hesched.support.errors import InputError, require

_MOST_DIGITS = 18
_HEADER = re.compile(r"\d+ \d+( \d+([.,]\d*)?)?")
_FIRST_JOB = re.compile(r"1 1 \d+ (?!0$)\S+|[1-9]\d* [1-9]\d*( \S+){4,}")
"""STG may start with two numbers too, but the row of its first task is shorter than this, or ends in the entry 0."""


class _Choice(NamedTuple):
    line: int
    operation: int
    machine: int
    time: float


def is_job_shop(start: str, suffix: str) -> bool:
    """From the start of a file's text. Where that could be STG too, its extension decides."""
    header, job, *_ = [*(" ".join(fields) for _, fields in _lines(start)), "", ""]
    if not _HEADER.fullmatch(header):
        return False
    return suffix == ".fjs" or (suffix != ".stg" and bool(header.count(" ") == 2 or _FIRST_JOB.fullmatch(job)))


def read_job_shop(path: PathLike, repairs: Repairs) -> Problem:
    lines = _lines(read_text(path))
    line, header = next(lines, (1, []))
    require(_HEADER.fullmatch(" ".join(header)), "a job shop starts with a line that counts its jobs and its machines")
    numbers = _Numbers(lines)
    jobs, machines = _whole("the number of jobs", header[0], line), _whole("the number of machines", header[1], line)
    require(machines > 0, f"line {line}: a job shop needs a machine")
    limits.check_problem(jobs, 0, machines)

    operations, choices = list[tuple[int, int]](), list[_Choice]()
    for job in range(jobs):
        require(numbers.start_line(), f"the first line counts {jobs} jobs, but there are {job}; is the file complete?")
        for step in range(numbers.whole("the number of operations")):
            limits.check_problem(len(operations) + 1, 0, machines)
            count = numbers.whole("an operation's number of machines")
            require(count > 0, f"line {numbers.line}: an operation has no machine to run on")
            for _ in range(count):
                machine, time = numbers.whole("a machine"), numbers.time()
                choices.append(_Choice(numbers.line, len(operations), machine, time))
            operations.append((job, step))
        require(not numbers.left, f"line {numbers.line}: more numbers follow the last operation that the job counts")
    if numbers.start_line():
        raise InputError(f"line {numbers.line}: the first line counts {jobs} jobs, but more follows them")

    first = _first_machine(choices, machines, is_older=len(header) == 3 or Path(path).suffix.lower() == ".fjs")
    edges = [(task - 1, task) for task, (_, step) in enumerate(operations) if step]
    limits.EDGES.check(len(edges))
    cost = np.full((len(operations), machines), np.inf)
    for line, operation, machine, time in choices:
        if cost[operation, machine - first] < np.inf:
            repairs.note("an operation lists a machine twice, and the shorter time was used", f"line {line}")
        cost[operation, machine - first] = min(time, cost[operation, machine - first])
    return Problem.from_arrays(
        cost,
        edges,
        tasks=[f"j{job + first}.{step + first}" for job, step in operations],
        devices=[f"m{machine + first}" for machine in range(machines)],
    )


def _first_machine(choices: list[_Choice], machines: int, is_older: bool) -> int:
    """0 or 1. The machines that are used show it. If neither end is used, only the names depend on it."""
    used = {choice.machine for choice in choices}
    first = 0 if 0 in used else int(is_older or machines in used)
    for line, _, machine, _ in choices:
        if machine >= first + machines:
            raise InputError(f"line {line}: there is no machine {machine}: there are {machines}, counted from {first}")
    return first


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    numbered = enumerate(text.splitlines(), 1)
    return ((number, fields) for number, line in numbered if (fields := line.partition("#")[0].split()))


def _whole(what: str, field: str, line: int) -> int:
    if not field.isdecimal():
        raise InputError(f"line {line}: {what} must be a whole number, not {field!r}")
    return int(field.lstrip("0")[:_MOST_DIGITS] or 0)


class _Numbers:
    """The numbers of the jobs, one at a time. A job starts a line, and may run on over further ones."""

    def __init__(self, lines: Iterator[tuple[int, list[str]]]) -> None:
        self._lines, self.line, self.left = lines, 0, list[str]()

    def start_line(self) -> bool:
        self.line, fields = next(self._lines, (self.line, []))
        self.left = fields[::-1]
        return bool(fields)

    def whole(self, what: str) -> int:
        return _whole(what, self._next(), self.line)

    def time(self) -> float:
        time = finite_number("time", self._next(), f"line {self.line}")
        require(time >= 0, f"line {self.line}: a time must not be negative, but one is {time:g}")
        return time

    def _next(self) -> str:
        if not self.left and not self.start_line():
            raise InputError(f"line {self.line}: the file ends within a job; is it complete?")
        return self.left.pop()
