"""Times for shapes that were never measured, from those that were.

An op's time is taken to be a sum of a few features, such as its multiplications and the bytes that it writes, each at
its own rate, none negative. The rates are fitted for each type of op to the relative error, so that small ops count as
much as large ones. A sum cannot know some things, such as which shapes suit a kernel's tiles. So the estimate is then
corrected by how far off the sum is on the most similar ops.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cache

import numpy as np
from scipy.optimize import nnls

from hesched.devices.platform import Software
from hesched.exectime import ExecTime, Key
from hesched.profiling.one_tables import imported_table, table_time
from hesched.profiling.signatures import OpSize, fallback_node

_NEIGHBOURS = 3
_LEAST_RECORDS_TO_FIT = 4
_SHORTEST_S = 1e-8
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def features(op: OpSize) -> list[float]:
    """Things that each take a time of their own: the call, arithmetic of two kinds, and four kinds of bytes."""
    read = [tensor for position, tensor in enumerate(op.inputs) if position not in op.in_place]
    variable = sum(tensor.nbytes for tensor in read if not tensor.is_constant)
    constant = sum(tensor.nbytes for tensor in read if tensor.is_constant)
    skipped = sum(op.inputs[position].nbytes for position in op.in_place)
    written = max(0, sum(tensor.nbytes for tensor in op.outputs) - skipped)
    result, patches = op.outputs[0], 0.0
    if op.type == "Conv" and op.taps > 1 and written:
        patches = op.inputs[0].shape[1] * op.taps * written / result.shape[1]
    steps = written / np.dtype(result.dtype).itemsize * _steps_an_element(op)
    dense, depthwise = (0.0, steps) if op.is_depthwise else (steps, 0.0)
    return [1, dense, depthwise, variable, constant, written, patches]


def _steps_an_element(op: OpSize) -> float:
    match op.type:
        case "Conv":
            return math.prod(op.inputs[1].shape[1:])
        case "Gemm":
            return math.prod(op.inputs[0].shape) / max(1, op.outputs[0].shape[0])
        case "MatMul":
            return op.inputs[0].shape[-1]
        case _:
            return op.taps


class Fit:
    """The rates that best explain some known times."""

    def __init__(self, known: Mapping[Key, float]) -> None:
        known_features = np.array([features(OpSize.read(key)) for key in known], np.float64)
        times = np.maximum(list(known.values()), _SHORTEST_S)
        if len(known) >= _LEAST_RECORDS_TO_FIT:
            scale = np.maximum(known_features.max(axis=0), 1)
            self._rates = nnls(known_features / scale / times[:, None], np.ones(len(times)))[0] / scale
        else:  # Too few to tell the rates apart, so time goes with their plain sum.
            self._rates = np.ones(known_features.shape[1])
        self._rates[0] = max(self._rates[0], _SHORTEST_S)
        self._misses = times / (known_features @ self._rates)
        self._logarithms = np.log1p(known_features)

    def seconds(self, op: OpSize) -> float:
        own = np.array(features(op))
        nearest = np.abs(self._logarithms - np.log1p(own)).sum(axis=1).argsort(kind="stable")
        count = _NEIGHBOURS if len(nearest) >= _LEAST_RECORDS_TO_FIT else 1
        return float(own @ self._rates * np.median(self._misses[nearest[:count]]))


def _family(key: Key) -> Key:
    """A quantised op has kernels of its own, which the hash in its key tells apart."""
    return key.with_variant("")._replace(signature="")


class Estimator:
    """Estimates from what one database has for the same hardware, backend and code.

    A family is the keys that differ in their signature and variant alone, and is named by such a key without them.
    """

    def __init__(self, db: ExecTime, software: Software) -> None:
        self._known, self._software = {key: found.seconds for key, found in db.estimates().items()}, software
        self._imported = imported_table(self._known)
        self._families: dict[tuple[Key, str | None], dict[Key, float]] = defaultdict(dict)
        for key, seconds in self._known.items():
            # A fallback op's type says little of its work: only the same node says anything about one.
            self._families[_family(key), fallback_node(key)][key] = seconds
        self._family_fit, self._wider_fit = cache(self._fit_family), cache(self._fit_similar_types)

    def seconds(self, key: Key) -> float | None:
        """``None`` where there is nothing to go by."""
        family = _family(key)
        if key.kind == "overhead":
            alike = self._families.get((family, None))
            return float(np.median(list(alike.values()))) if alike else None
        if key.kind == "link":
            return None
        op, node = OpSize.read(key), fallback_node(key)
        if fit := self._family_fit(family, node, op.winograd_tile):
            return fit.seconds(op)
        if node:
            return None
        imported = table_time(self._imported, key.backend, op)
        if imported is not None and key.kind == "op" and not key.emulation:
            return imported / 1e6
        fit = self._wider_fit(family)
        return fit.seconds(op) if fit else None

    def _fit_family(self, family: Key, node: str | None, winograd_tile: int) -> Fit | None:
        """Each algorithm has rates of its own, once enough of its ops are known."""
        known = self._families.get((family, node), {})
        alike = {key: time for key, time in known.items() if OpSize.read(key).winograd_tile == winograd_tile}
        return Fit(alike if len(alike) >= _LEAST_RECORDS_TO_FIT else known) if known else None

    def _fit_similar_types(self, family: Key) -> Fit | None:
        """Products stand in for each other, and so do all the ops that memory sets the pace of."""

        def belongs(key: Key) -> bool:
            is_similar = not fallback_node(key) and (key.name in _PRODUCTS) == (family.name in _PRODUCTS)
            is_current = key.source == self._software.sources[family.backend].get(key.name)
            is_same_device = _family(key)._replace(name=family.name, source=family.source) == family
            return is_similar and is_current and is_same_device

        known = {key: time for key, time in self._known.items() if belongs(key)}
        return Fit(known) if known else None
