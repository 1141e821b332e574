"""Telling the user that numba is compiling, and telling a time budget how long that took."""

import sys
from contextlib import AbstractContextManager
from functools import cache
from typing import cast

from numba.core import event


class Compilation(event.TimingListener):  # type: ignore[misc]
    @property
    def seconds(self) -> float:
        """Spent so far on compiling, and on loading what was compiled before."""
        return float(self.duration) if self.done else 0.0


class _Notice(event.Listener):  # type: ignore[misc]
    def __init__(self, subject: str) -> None:
        self._subject = subject

    def on_start(self, started: event.Event) -> None:
        _announce(self._subject)

    def on_end(self, ended: event.Event) -> None:
        pass


@cache
def _announce(subject: str) -> None:
    if sys.stderr:
        print(f"Compiling {subject} for its first use. This can take a minute.", file=sys.stderr, flush=True)


def announcing_compilation(subject: str) -> AbstractContextManager[object]:
    """If any code in the block is not in numba's cache, standard error gets one line, once in a process."""
    return cast(AbstractContextManager[object], event.install_listener("numba:compile", _Notice(subject)))


def timing_compilation() -> AbstractContextManager[Compilation]:
    return cast(AbstractContextManager[Compilation], event.install_listener("numba:compiler_lock", Compilation()))
