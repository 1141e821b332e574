"""Placement by the user's own rules."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hesched.scheduling.listing.fitting import fitted
from hesched.scheduling.model import NONE, Flags, Index, Placement, Problem
from hesched.scheduling.model.backends import cheapest_backends
from hesched.scheduling.model.placement import why_refused
from hesched.scheduling.one.table import ONNX_TYPES, task_names
from hesched.scheduling.scheduler import Scheduler, register
from hesched.support.errors import InputError, listing, located, unknown, warn
from hesched.support.extensions import ONNXRUNTIME, is_known_op_type, plug_ins


class _Target(NamedTuple):
    device: int | None
    backend: int | None


@register("manual")
class ManualScheduler(Scheduler):
    """A default, then rules by op type, then by op name or index: manual:default=numpy,Conv=numba.

    Each rule names a backend, a device, or both as ``cpu1/numba``, and later rules refine earlier ones:
    a backend keeps the device chosen so far if that device has it. A device alone uses its fastest
    backend. Ops that the default cannot run or has no room for go elsewhere, with a warning; any other
    rule that cannot be met is an error.

    Keywords are op types (ONNX's or ONE's), op names or indices. ``by_type`` and ``by_op`` say which is
    meant where a name could be either.
    """

    def __init__(
        self,
        /,
        default: str | None = None,
        by_type: Mapping[str, str] | None = None,
        by_op: Mapping[str | int, str] | None = None,
        **rules: str,
    ) -> None:
        self.default, self.rules = default, rules
        self.by_type, self.by_op = dict(by_type or {}), dict(by_op or {})

    @property
    def label(self) -> str:
        rules = [*self.by_type.items(), *self.by_op.items(), *self.rules.items()]
        options = [f"{key}={target}" for key, target in [("default", self.default), *rules] if target]
        return f"{self.name}:{','.join(options)}" if options else self.name

    def place(self, problem: Problem) -> Placement:
        allowed = np.isfinite(problem.allowed_cost)
        default = _target(problem, self.default) if self.default else _Target(None, None)
        by_type, by_task = self._rules(problem)
        device, cost = np.zeros(len(problem.tasks), np.int64), np.zeros(allowed.shape[::2])
        displaced, first_reason, ruled = Counter[str](), "", dict[int, Flags]()
        for task, name in enumerate(problem.tasks):
            op_type = problem.graph.op_type(task)
            type_rule = next(
                (by_type[key] for key in (*task_names(problem.graph, task), op_type) if key in by_type), None
            )
            rules = [rule for rule in (type_rule, by_task.get(task)) if rule]
            choices = _narrowed(allowed[task], [default, *(_target(problem, rule) for rule in rules)])
            if choices is None and rules:
                kind, reason = f" ({op_type})" if op_type else "", _reason(problem, task, _target(problem, rules[-1]))
                raise InputError(f"{rules[-1]} cannot run {name!r}{kind}{reason}")
            if choices is None:
                choices = allowed[task]
                displaced[op_type or name] += 1
                first_reason = first_reason or _reason(problem, task, default)
            if rules and (own := _narrowed(allowed[task], [_target(problem, rule) for rule in rules])) is not None:
                ruled[task] = own
            device[task] = choices.any(axis=1).argmax()
            cost[task] = np.where(choices, problem.costs.table[task], np.inf)[device[task]]
        if displaced:
            warn(
                f"{self.label}: {self.default} cannot run {displaced.total()} of {len(problem.tasks)} "
                f"ops ({listing(displaced)}), so they run elsewhere{first_reason}"
            )
        placement = Placement(device, cheapest_backends(problem, device, cost), problem.order)
        return self._with_room(problem, placement, ruled) if problem.is_constrained else placement

    def _with_room(self, problem: Problem, placement: Placement, ruled: Mapping[int, Flags]) -> Placement:
        """``ruled`` has, by task, the devices and backends that its own rule leaves it."""
        table = problem.costs.table.copy()
        for task, choices in ruled.items():
            table[task, ~choices] = np.inf
        found = fitted(replace(problem, costs=replace(problem.costs, table=table)), placement)
        if moved := [problem.tasks[task] for task in np.flatnonzero(found.device != placement.device)]:
            warn(f"{self.label}: capacity or colocation sends {len(moved)} ops to other devices ({listing(moved)})")
        return found

    def _rules(self, problem: Problem) -> tuple[dict[str | None, str], dict[int, str]]:
        types = {op_type for op_type in problem.op_types if op_type}
        types.update(name for task in range(len(problem.op_types)) for name in task_names(problem.graph, task))
        names = problem.graph.task_by_name
        by_type, by_op = dict(self.by_type), dict(self.by_op)
        for key, target in self.rules.items():
            if key in types or (key not in names and not key.isdecimal()):
                by_type[key] = target
            else:
                by_op[key if key in names else int(key)] = target
        for target in (*by_type.values(), *by_op.values()):
            _target(problem, target)
        for key in by_type.keys() - types:
            if not is_op_type(key):
                raise unknown("op type or op", key, [*sorted(types), *names])
            warn(f"{self.label}: no op has the type {key}; one that was fused goes with the op before it")
        by_task = {}
        for op, target in by_op.items():
            with located(f"{op}={target}"):
                by_task[names[op] if isinstance(op, str) and op in names else Index("op", problem.tasks)(op)] = target
        return dict(by_type.items()), by_task


def _target(problem: Problem, text: str) -> _Target:
    device, _, backend = text.rpartition("/")
    if text in problem.devices:
        return _Target(problem.devices.index(text), None)
    problem.machine.require_present(backend, device)
    if backend == "cupy" and backend not in problem.backends:
        raise InputError("cupy was asked for, but this platform has no GPU; 'hesched devices' shows what there is")
    if backend not in problem.backends and backend in plug_ins():
        raise InputError(f"{backend} is installed, but no device has it; list it among a platform file's backends")
    if backend == ONNXRUNTIME and backend not in problem.backends:
        raise InputError(f"no device has {backend}; list it among a platform file's backends")
    if device:
        return _Target(Index("device", problem.devices)(device), Index("backend", problem.backends)(backend))
    if text in problem.backends:
        return _Target(None, problem.backends.index(text))
    raise unknown("backend or device", text, [*problem.backends, *problem.devices])


def _reason(problem: Problem, task: int, target: _Target) -> str:
    reason = why_refused(problem, task, *(NONE if index is None else index for index in target))
    return f": {reason}" if reason else ""


def _narrowed(allowed: np.ndarray, targets: list[_Target]) -> np.ndarray | None:
    """The (device, backend) pairs that meet the last target, and as much of the earlier ones as they can."""
    choices = allowed
    for priority, target in enumerate(reversed(targets)):
        for axis, index in enumerate(target):
            if index is not None:
                narrower = choices & (np.indices(allowed.shape)[axis] == index)
                if narrower.any():
                    choices = narrower
                elif priority == 0:
                    return None
    return choices


def is_op_type(name: str) -> bool:
    """Tells a type that this graph happens to lack, which is harmless in a sweep, from a typing error."""
    return name in ONNX_TYPES or is_known_op_type(name)
