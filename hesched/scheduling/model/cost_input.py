"""Costs as users write them: a whole table, or changes to some tasks of one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hesched.scheduling.model.arrays import Floats, Index
from hesched.support.errors import InputError, located, require, require_type

CostChanges = ArrayLike | Mapping[Any, Any]


def cost_table(cost: ArrayLike, devices: int) -> Floats:
    misfit = "the costs must be a table of numbers, with a row for each task and a column for each device"
    table = _numbers(cost, misfit)
    require(table.ndim == 2 or table.shape == (0,), misfit)
    return table if table.ndim == 2 else table.reshape(0, devices)


def _numbers(cost: ArrayLike, misfit: str) -> Floats:
    try:
        given = np.asarray(cost)
        table = np.where(np.equal(given, np.array(None)), np.inf, given) if given.dtype == object else given
        return np.array(table, np.float64, order="C")
    except OverflowError:
        raise InputError("a cost is too large for a float; write inf where a task cannot run") from None
    except (TypeError, ValueError):
        raise InputError(misfit) from None


def changed_costs(table: Floats, changes: CostChanges, tasks: Index, devices: Index) -> Floats:
    """A new table by task, device and backend. A device's cost is that of its fastest backend."""
    least = table.min(axis=2)
    if isinstance(changes, Mapping):
        wanted = least.copy()
        for key, own in changes.items():
            task = _position(tasks, key)
            with located(f"task {tasks.names[task]!r}"):
                _change_row(wanted[task], own, devices)
    else:
        misfit = f"the costs must be a table of {len(table)} tasks x {len(devices.names)} devices, or a dict by task"
        wanted = _numbers(changes, misfit)
        if wanted.shape == table.shape:
            return wanted
        require(wanted.shape == least.shape, f"{misfit}, but their shape is {wanted.shape}")
    if table.shape[2] == 1:
        return np.expand_dims(wanted, 2)
    if len(opened := np.argwhere(np.isinf(least) & (wanted < np.inf))):
        task, device = opened[0]
        raise InputError(
            f"no backend of {devices.names[device]!r} runs task {tasks.names[task]!r}; "
            "to say which one should, give a table of tasks x devices x backends"
        )
    return _in_proportion(table, least[..., None], wanted[..., None])


def _change_row(row: Floats, changes: Any, devices: Index) -> None:
    misfit = f"give a cost for each of the {len(row)} devices, or a dict of costs by device"
    if isinstance(changes, Mapping):
        columns, costs = [_position(devices, key) for key in changes], _numbers(list(changes.values()), misfit)
    else:
        columns, costs = list(range(len(row))), _numbers(changes, misfit)
    require(costs.shape == (len(columns),), misfit)
    row[columns] = costs


def _position(index: Index, key: Any) -> int:
    require_type(f"a {index.kind}", key, str, int, np.integer)
    return index(key)


def _in_proportion(table: Floats, least: Floats, wanted: Floats) -> Floats:
    """The slower backends keep their ratio to the fastest or, if that was free, their distance from it."""
    with np.errstate(all="ignore"):
        scaled = np.where(table == least, wanted, np.where(least > 0, table / least * wanted, table + wanted))
    return np.where((wanted == least) | (np.isinf(table) & (wanted >= 0)), table, scaled)
