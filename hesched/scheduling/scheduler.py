"""What a scheduler is, how a user's function becomes one, and the register of those that there are."""

import importlib
import inspect
import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from inspect import Parameter, Signature
from typing import Any, ClassVar, TypeGuard, TypeVar

import numpy as np

from hesched.scheduling import schedulers
from hesched.scheduling.labels import Label, option_text
from hesched.scheduling.listing.board import Board
from hesched.scheduling.listing.fitting import fitted
from hesched.scheduling.model import Placement, Plan, Problem
from hesched.scheduling.plans import checked_plan
from hesched.support.errors import InputError, located, require, require_type, unknown, users_code, warn


class Scheduler(ABC):
    """Decides devices and order. The first line of a subclass's docstring is its entry in ``hesched schedulers``."""

    name: ClassVar[str]

    @abstractmethod
    def place(self, problem: Problem) -> Placement: ...

    @property
    def label(self) -> str:
        """The name that plans carry, with any options. A built-in scheduler keeps each as an attribute."""
        built_in = next(filter(is_built_in, type(self).__mro__), None)
        options = options_of(built_in) if built_in else ()
        return self.label_with(**{option: getattr(self, option) for option in options})

    def label_with(self, **options: object) -> str:
        """The name, with those of the options that differ from the constructor's defaults."""
        return str(label_of(self, options))

    def schedule(self, problem: Problem, executor: str | None = None) -> Plan:
        """A plan, timed by the simulator and passed by the checker."""
        require_type("problem", problem, Problem)
        return played(self, problem, problem, executor)

    def _play(self, problem: Problem, actual: Problem) -> Plan:
        placement = fitted(problem, self.place(problem))
        if actual.contention != problem.contention:  # The plan's list of copies orders those that only now meet.
            listed = Placement.of(problem, checked_plan(problem, placement, self.label))
            placement = replace(placement, link_order=listed.link_order)
        if actual is not problem:  # What it proved holds for the estimates alone.
            placement = replace(placement, proven_bound=None)
        return checked_plan(actual, placement, self.label)


def played(scheduler: Scheduler, problem: Problem, actual: Problem, executor: str | None = None) -> Plan:
    """The scheduler decides on ``problem``, and its plan has the times of ``actual``."""
    is_true, problem = actual is problem, problem.under(executor)
    actual = problem if is_true else actual.under(problem.machine.executor.name)
    # A sum that overflows is infinite, and so loses every choice. If the plan has one, the simulator says so.
    with located(f"scheduler {scheduler.label}"), np.errstate(over="ignore"):
        return scheduler._play(problem.as_expected, actual)


@cache
def options_of(kind: type[Scheduler]) -> Mapping[str, Parameter]:
    return inspect.signature(kind).parameters


def option_type(option: Parameter, function: Callable[..., object]) -> Any:
    """Options may come as text, so each needs a type: its annotation in ``function``, or else that of its default."""
    if isinstance(option.annotation, str):
        with users_code():
            return eval(option.annotation, getattr(function, "__globals__", {}))
    if option.annotation is Parameter.empty:
        return type(option.default) if isinstance(option.default, bool | int | float) else Any
    return option.annotation


def label_of(scheduler: Scheduler, options: Mapping[str, object]) -> Label:
    """The parts of ``scheduler.label_with(**options)``."""
    defaults = {key: parameter.default for key, parameter in options_of(type(scheduler)).items()}
    shown = [(key, option_text(value)) for key, value in options.items()]
    return Label(scheduler.name, tuple((key, text) for key, text in shown if text != option_text(defaults.get(key))))


Registered = TypeVar("Registered", bound=type[Scheduler])
_BUILT_IN: dict[str, type[Scheduler]] = {}
_USERS: dict[str, type[Scheduler]] = {}
_RESERVED = frozenset(
    {
        *("bil", "cpop", "dls", "duplex", "etf", "exact", "fastest", "fcp", "flb", "hbmct", "he", "he-onert", "heft"),
        *("list", "lookahead", "manual", "maxmin", "mct", "met", "minmin", "olb", "peft", "priority", "random"),
        *("roundrobin", "search", "sufferage", "wba"),
    }
)
"""The first release's schedulers. Never add to them: a user may have a scheduler of any other name, and theirs wins."""


def register(name: str) -> Callable[[Registered], Registered]:
    """A user's scheduler may replace another user's, as when a notebook's cell runs again."""

    def add(scheduler: Registered) -> Registered:
        if is_built_in(scheduler):
            _BUILT_IN[name] = scheduler
        else:
            _require_free(name)
            _USERS[name] = scheduler
        scheduler.name = name
        return scheduler

    return add


def is_built_in(kind: type) -> bool:
    return str(kind.__module__).startswith(f"{schedulers.__name__}.")


def is_scheduler(value: object) -> TypeGuard[type[Scheduler]]:
    return isinstance(value, type) and issubclass(value, Scheduler) and hasattr(value, "name")


def known_schedulers() -> dict[str, type[Scheduler]]:
    _import_built_in()
    _import_installed()
    return _BUILT_IN | _USERS


def registered(name: str) -> type[Scheduler]:
    if name in _RESERVED:  # Looking through the installed packages takes time, and none can have this name.
        return built_in(name)
    if name in _USERS:
        return _USERS[name]
    known = known_schedulers()
    if name not in known:
        raise unknown("scheduler", name, sorted(known))
    return known[name]


def built_in(name: str) -> type[Scheduler]:
    """Even if a user's scheduler has the same name."""
    _import_built_in()
    return _BUILT_IN[name]


def _require_free(name: str) -> None:
    require(
        re.fullmatch(r"[a-z][a-z0-9_-]*", name),
        f"a scheduler's name is a small letter and then small letters, digits, '-' or '_', not {name!r}",
    )
    require(name not in _RESERVED, f"{name!r} is a built-in scheduler; give yours another name")


@cache
def _import_built_in() -> None:
    for module in pkgutil.iter_modules(schedulers.__path__):
        importlib.import_module(f"{schedulers.__name__}.{module.name}")


@cache
def _import_installed() -> None:
    """One broken package must not take the other schedulers with it."""
    for entry in entry_points(group="hesched.schedulers"):
        try:
            _require_free(entry.name)
            with users_code():
                loaded = entry.load()
            if is_scheduler(loaded):
                _USERS.setdefault(entry.name, loaded)
            require(entry.name in _USERS, "it defines no scheduler of that name")
        except InputError as error:
            warn(f"the installed scheduler {entry.name} ({entry.value}) is left out: {error}")


class UsersFunction(Scheduler):
    function: ClassVar[Callable[..., object]]
    takes: ClassVar[str]
    """Its first two parameters, in words."""

    def __init__(self, /, **options: Any) -> None:
        try:
            inspect.signature(type(self)).bind(**options)
        except TypeError as error:
            raise InputError(str(error)) from None
        self.options = options

    @property
    def label(self) -> str:
        return self.label_with(**self.options)


class FunctionScheduler(UsersFunction):
    takes = "a problem and a board"
    insertion: ClassVar[bool]

    def place(self, problem: Problem) -> Placement:
        board = Board(problem, self.insertion)
        with users_code():
            type(self).function(problem, board, **self.options)
        return board.placement()


def scheduler(name: str, *, insertion: bool = True) -> Callable[[Callable[..., object]], type[Scheduler]]:
    """Make ``function(problem, board, ...)`` a scheduler of this name. Its further parameters are its options.

    It must place every task with ``board.place``. With ``insertion``, a task may go into a gap between others.
    """
    return decorator("scheduler", name, FunctionScheduler, insertion=insertion)


def decorator(
    word: str, name: str, base: type[UsersFunction], **settings: object
) -> Callable[[Callable[..., object]], type[Scheduler]]:
    require(isinstance(name, str), f'the decorator takes a name: @{word}("name")')

    def add(function: Callable[..., object]) -> type[Scheduler]:
        with located(f"{word} {name}"):
            require(inspect.isfunction(function), f"the decorator goes above a function, not {function!r}")
            members = {
                "function": staticmethod(function),
                "__signature__": _options(function, base.takes),
                "__doc__": function.__doc__ or "",
                "__module__": function.__module__,
            }
        return register(name)(type(function.__name__, (base,), members | settings))

    return add


def _options(function: Callable[..., object], takes: str) -> Signature:
    parameters = list(inspect.signature(function).parameters.values())
    require(len(parameters) >= 2, f"its function must take {takes}")
    return Signature([option.replace(annotation=option_type(option, function)) for option in parameters[2:]])
