"""A generator in a user's file: a function that takes keywords, and returns a Problem."""

import inspect
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hesched.files.running import function_in
from hesched.scheduling.model import Problem
from hesched.support.errors import require, require_among, users_code


class UsersGenerator:
    """The file runs once, however many problems are made."""

    def __init__(self, file: str, name: str) -> None:
        self._function = function_in(file, name)
        declared = inspect.signature(self._function).parameters
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in declared.values())
        self._named = {key: x for key, x in declared.items() if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)}

    def takes(self, parameter: str) -> bool:
        return self._takes_any or parameter in self._named

    def __call__(self, seed: int, /, **parameters: object) -> Problem:
        for key in parameters:
            if not self._takes_any:
                require_among("parameter", key, self._named)
        if self.takes("seed"):
            parameters["seed"] = seed
        for key, parameter in self._named.items():
            require(key in parameters or parameter.default is not parameter.empty, f"it needs the parameter {key!r}")
        with _shared_generators_at(seed), users_code():
            problem: Problem = self._function(**parameters)
        require(isinstance(problem, Problem), f"it must return a Problem, but gives {type(problem).__name__}")
        return problem


def seed_shared_generators(seed: int) -> None:
    """A user's code may draw from Python's and numpy's. What it gets must not depend on what ran before it."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def _shared_generators_at(seed: int) -> Iterator[None]:
    """They are the calling script's too, which gets them back as they were."""
    pythons, numpys = random.getstate(), np.random.get_state()
    seed_shared_generators(seed)
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
