"""A user's own figures of a plan. Each is a function of the problem and the plan, and gives the results a column."""

import inspect
import math
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from hesched.experiment.config.settings import Config
from hesched.experiment.config.users_files import UsersFiles, under
from hesched.files.running import file_and_name, function_in
from hesched.scheduling.model import Plan, Problem
from hesched.support.digests import digest
from hesched.support.errors import HeschedError, InputError, located, require, users_code, warn

_loaded: dict[str, tuple[Callable[..., Any], Path]] = {}
"""In a worker, by a metric's id: its function, and the folder that it runs in."""


@dataclass(frozen=True)
class Metric:
    id: str
    """A hash of its name and its code."""
    name: str
    file: Path
    files: UsersFiles

    @classmethod
    def named(cls, written: str, config: Config) -> "Metric":
        path, name = file_and_name(written)
        file = config.code(path)
        with located(path), config.running_users_code():
            try:
                inspect.signature(function_in(str(file), name)).bind("problem", "plan")
            except TypeError:
                raise InputError(f"a metric takes a problem and a plan, as in def {name}(problem, plan)") from None
        files = UsersFiles.behind(file, {}, config)
        return cls(digest([name, path, files.digests]), name, file, files)

    def of(self, problem: Problem, plan: Plan, scratch: Path) -> float:
        """In a worker. A metric's fault is not the scheduler's, so it leaves a gap and fails no case."""
        try:
            if self.id not in _loaded:
                root = self.files.root(scratch / self.id)
                with chdir(folder := under(root, self.files.folder)):
                    _loaded[self.id] = function_in(str(under(root, self.file)), self.name), folder
            function, folder = _loaded[self.id]
            with chdir(folder), users_code():
                value = function(problem, plan)
            require(isinstance(value, Real | np.bool_ | None), f"it gives {type(value).__name__}, and not a number")
        except HeschedError as error:
            warn(f"the metric {self.name} has no value in some cases: {error}")
            return math.nan
        return math.nan if value is None else float(value)
