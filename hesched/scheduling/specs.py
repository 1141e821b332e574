"""From a spec, ``[FILE.py::]NAME[:key=value,...]``, to a scheduler."""

import re
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter, isfunction
from typing import Any, NamedTuple

from hesched.files.reading import parse
from hesched.files.running import run_file
from hesched.scheduling.model import Plan, Problem
from hesched.scheduling.online.policy import Policy
from hesched.scheduling.scheduler import (
    Scheduler,
    is_built_in,
    is_scheduler,
    known_schedulers,
    option_type,
    options_of,
    registered,
)
from hesched.support.errors import InputError, located, require, require_type, unknown, warn

_IN_FILE = re.compile(r"(?P<path>[^=]+\.py)::(?P<rest>.*)")


def schedule(
    problem: Problem,
    scheduler: str | Scheduler | type[Scheduler] = "he",
    *,
    executor: str | None = None,
    objective: Any = None,
    deadline: Any = None,
    **options: Any,
) -> Plan:
    """Plan ``problem`` with a scheduler, or with one named as on the command line: ``"manual:default=numpy"``.

    The ``objective`` is makespan, throughput, tardiness or energy. ``deadline`` is for the makespan.
    """
    require_type("problem", problem, Problem)
    aim = Aim(objective, deadline)
    chosen = make_scheduler(scheduler, 0, aim, **options)
    plan = chosen.schedule(aim.applied(problem, [chosen]), executor)
    if plan.misses_deadline:
        warn(f"{plan.scheduler}'s plan takes {plan.makespan:g}, and misses the deadline of {plan.deadline:g}")
    return plan


class Aim(NamedTuple):
    """An objective and a deadline, as the caller gave them. A user's scheduler may have options of these names."""

    objective: Any = None
    deadline: Any = None

    def declared_by(self, kind: type[Scheduler]) -> dict[str, Any]:
        """What such a scheduler receives."""
        parameters = options_of(kind)
        takes_any = _takes_any(parameters) and not is_built_in(kind)
        return {name: x for name, x in self._asdict().items() if x is not None and (takes_any or name in parameters)}

    def applied(self, problem: Problem, schedulers: Sequence[object]) -> Problem:
        """What means nothing to hesched is an error, unless a scheduler takes it as its own option."""
        try:
            return problem.aiming_at(self.objective, self.deadline)
        except InputError:
            kinds = (type(each) for each in schedulers if isinstance(each, Scheduler))
            taken = [name for kind in kinds for name in self.declared_by(kind)]
            if not taken:
                raise
        rest = self._replace(deadline=None) if "deadline" in taken else Aim()
        return rest.applied(problem, schedulers)


def make_scheduler(
    spec: str | Scheduler | type[Scheduler], default_seed: int = 0, aim: Aim | None = None, /, **options: Any
) -> Scheduler:
    """The scheduler for ``[FILE.py::]NAME[:key=value,...]``."""
    if isinstance(spec, Scheduler):
        require(not options, "give options to the scheduler's constructor, or give the scheduler by name")
        return spec
    if is_scheduler(spec):
        kind, listed = spec, ""
    else:
        require_type("scheduler", spec, str, Scheduler)
        path, name, listed = spec_parts(str(spec))
        kind = scheduler_class(name, path)
    with located(f"scheduler {kind.name}"):
        return _constructed(kind, (aim or Aim()).declared_by(kind) | with_listed(options, listed), default_seed)


def spec_parts(spec: str) -> tuple[str | None, str, str]:
    """The file, the name and the listed options."""
    in_file = _IN_FILE.fullmatch(spec.strip())
    name, _, listed = (in_file["rest"] if in_file else spec).partition(":")
    is_mistyped = not in_file and (name.strip().endswith(".py") or listed.startswith(":"))
    require(not is_mistyped, f"a scheduler in a file is written FILE.py::NAME, not {spec!r}")
    return in_file["path"] if in_file else None, name.strip(), listed


def scheduler_class(name: str, path: str | None = None) -> type[Scheduler]:
    return _in_file(path, name) if path else registered(name.lower())


def _in_file(path: str, name: str) -> type[Scheduler]:
    with located(path):
        names = run_file(path)
        defined = {key: _kind_of(value, key) for key, value in names.items() if isinstance(value, Scheduler)}
        defined |= {key: value for key, value in names.items() if is_scheduler(value)}
        by_name = {kind.name: kind for kind in defined.values()}
        require(by_name, 'it defines no scheduler; put @hesched.scheduler("name") above the function')
        if name not in by_name and name not in defined:
            advice = f'put @hesched.scheduler("{name}") or @hesched.policy("{name}") above it'
            require(not isfunction(names.get(name)), f"{name} is a plain function; {advice}")
            raise unknown("scheduler", name, by_name)
        return by_name.get(name) or defined[name]


def _kind_of(made: Scheduler, name: str) -> type[Scheduler]:
    """A scheduler that a file has already made, as ``mine = ListScheduler(...)`` does, under its variable's name."""
    if isinstance(made, Policy):  # With ``place`` alone, it would no longer decide during the run.
        members = {"rules": made.rules, "levels": staticmethod(made.levels), "caller": staticmethod(made.caller)}
        return type(name, (Policy,), {"name": name, **members})
    return type(name, (Scheduler,), {"name": name, "place": staticmethod(made.place)})


def with_listed(options: Mapping[str, Any], listed: str) -> dict[str, Any]:
    """The options, and those of a ``key=value,...`` list."""
    joined = dict(options)
    for option in filter(str.strip, listed.split(",")):
        key, _, value = (part.strip() for part in option.rpartition("="))
        require(key and value, f"write options as key=value, not {option!r}")
        require(key not in joined, f"the option {key!r} is given twice")
        joined[key] = value
    return joined


def _takes_any(parameters: Mapping[str, Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _constructed(kind: type[Scheduler], options: dict[str, Any], default_seed: int) -> Scheduler:
    parameters = options_of(kind)
    arguments = {"seed": default_seed} if "seed" in parameters else {}
    for key, value in options.items():
        if key in parameters and parameters[key].kind is not Parameter.VAR_KEYWORD:
            with located(f"option {key}"):
                value = parse(option_type(parameters[key], kind.__init__), value)
        elif not _takes_any(parameters):
            require(key not in Aim._fields, f"the {key} is not one scheduler's option: give --{key}, or {key}=")
            raise unknown("option", key, parameters)
        arguments[key] = value
    return kind(**arguments)


def split_specs(lists: Iterable[str]) -> list[str]:
    """Separate comma lists of schedulers. A bare ``key=value`` continues the scheduler before it."""
    specs: list[str] = []
    for part in (part.strip() for listed in lists for part in listed.split(",") if part.strip()):
        name, colon, _ = part.partition(":")
        # An op's name can hold a colon, so "x:0=numba" is an option wherever "x" is no scheduler.
        if "=" not in part or _IN_FILE.fullmatch(part) or (colon and name.lower() in known_schedulers()):
            specs.append(part)
        elif specs and (not colon or _has_options(specs[-1])):
            specs[-1] += ("," if _has_options(specs[-1]) else ":") + part
        elif colon:
            raise unknown("scheduler", name, sorted(known_schedulers()))
        else:
            raise InputError(f"the option {part!r} follows no scheduler; write it as NAME:{part}")
    return specs


def _has_options(spec: str) -> bool:
    in_file = _IN_FILE.fullmatch(spec)
    return ":" in (in_file["rest"] if in_file else spec)
