"""The signatures in timings' keys: writing them, and reading back those that a database holds.

A database keeps nothing of an op but its signature, such as ``Relu(float32[1x64], clip=(0, inf)) -> float32[1x64]``.
To estimate one time from others, or to export one of ONE's tables, the op's sizes have to be read from that text.
This is the only place that does so. Where the op itself is at hand, ``OpSize.of`` takes them from the op.

An op has one signature under every backend, since users pair timings by it. What is one backend's own, such as
``Winograd 4x4, channels-last``, is the op's *variant* there, and ends the key's ``libraries``.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from hesched.backends.views import repeated_factors
from hesched.compiler.layouts import OpLayout
from hesched.exectime import Key
from hesched.graph.layouts import Layout
from hesched.graph.model import Op, Shape, Tensor
from hesched.graph.ops.convolution import Window
from hesched.scheduling.model import PERMUTE
from hesched.support.extensions import FALLBACK

_TENSOR = re.compile(r"(const )?\b(bool|u?int\d+|float\d+)\[([\dx]+|scalar)\]")
_WINDOW = re.compile(r"window=kernel ([\dx]+)")
_GROUP = re.compile(r"\bgroup=(\d+)")
_NODE = re.compile(r"\bnode=(\w+ [0-9a-f]{16})(?: of onnx ([^)]+))?")
_IN_PLACE = re.compile(r"inputs \[([\d, ]*)\] in place")
_WINOGRAD = re.compile(r"Winograd (\d+)")
_BYTES = re.compile(r"(\d+) bytes(, quantized)?")


def op_signature(op: Op, in_place: Sequence[int]) -> str:
    """The op's own, and what else decides its work. ``in_place`` is the inputs that need no copy channels-first."""
    parts = [op.signature]
    if in_place:
        parts.append(_in_place_text(in_place))
    exponents = [repeated_factors(member.inputs[1]) for member in op.members if member.kind == "Pow"]
    if any(exponents):
        parts.append(f"whole exponents {exponents}")
    return ", ".join(parts)


def op_variant(algorithms: Sequence[str], layout: OpLayout, in_place: Sequence[int] | None = None) -> str:
    """``in_place`` is given where the layout makes it differ from the signature's."""
    parts = list(algorithms)
    if Layout.LAST in (layout.reads, layout.writes):
        parts.append(str(layout))
    if in_place is not None:
        parts.append(_in_place_text(in_place))
    return ", ".join(parts)


def _in_place_text(positions: Sequence[int]) -> str:
    return f"inputs {list(positions)} in place"


def permute_signature(tensor: Tensor, target: Layout) -> str:
    return f"{PERMUTE}({tensor.description}) -> {tensor.description}, to {target}"


def fallback_node(key: Key) -> str | None:
    """What the op computes, if the key is a fallback op's."""
    found = _NODE.search(key.signature)
    return found[1] if found else None


def window_shape(key: Key) -> Shape | None:
    """Of the op's sliding window, if it has one."""
    found = _WINDOW.search(key.signature)
    return _shape(found[1]) if found else None


def onnx_version(key: Key) -> str | None:
    """The version that the first release wrote into a fallback op's signature."""
    found = _NODE.search(key.signature)
    return found[2] if found else None


class TensorSize(NamedTuple):
    shape: Shape
    dtype: str
    is_constant: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class OpSize(NamedTuple):
    """What decides how much an op computes and moves."""

    type: str
    """For a fallback op, ``FALLBACK``."""
    inputs: tuple[TensorSize, ...]
    outputs: tuple[TensorSize, ...]
    taps: int
    """The elements of its sliding window, or 1."""
    group: int
    in_place: frozenset[int]
    """The positions of the inputs that already lie in its result."""
    winograd_tile: int = 0

    @classmethod
    def of(cls, op: Op, in_place: Sequence[int] = ()) -> Self:
        def sizes(tensors: Sequence[Tensor]) -> tuple[TensorSize, ...]:
            return tuple(TensorSize(tensor.shape, tensor.dtype.name, tensor.is_constant) for tensor in tensors)

        op_type, window = FALLBACK if op.is_fallback else op.type, op.attrs.get("window")
        return cls(
            op_type,
            sizes(op.inputs),
            sizes(op.outputs),
            taps=math.prod(window.kernel) if isinstance(window, Window) else 1,
            group=op.attrs["group"] if op_type in ("Conv", "ConvTranspose") else 1,
            in_place=frozenset(in_place),
        )

    @classmethod
    def read(cls, key: Key) -> Self:
        """From what ``op_signature`` and ``op_variant`` wrote."""

        def sizes(text: str) -> tuple[TensorSize, ...]:
            found = _TENSOR.findall(text)
            return tuple(TensorSize(_shape(extents), dtype, bool(const)) for const, dtype, extents in found)

        call, _, results = key.signature.rpartition(" -> ")
        window, group = _WINDOW.search(call), _GROUP.search(call)
        variant = key.variant
        in_place, winograd = _IN_PLACE.search(variant) or _IN_PLACE.search(results), _WINOGRAD.search(variant)
        return cls(
            FALLBACK if fallback_node(key) else key.name,
            sizes(call),
            sizes(results),
            taps=math.prod(_shape(window[1])) if window else 1,
            group=int(group[1]) if group else 1,
            in_place=frozenset(map(int, in_place[1].split(",")) if in_place and in_place[1] else ()),
            winograd_tile=int(winograd[1]) if winograd else 0,
        )

    @property
    def total_bytes(self) -> int:
        """Of all inputs and outputs, which is how ONE measures an op."""
        return sum(tensor.nbytes for tensor in self.inputs + self.outputs)

    @property
    def has_residual(self) -> bool:
        return self.type in ("Conv", "MatMul") and len(self.inputs) == 4

    @property
    def without_residual(self) -> Self:
        """As ONE has the op, which leaves that sum to an Add."""
        return self._replace(inputs=self.inputs[:3]) if self.has_residual else self

    @property
    def is_quantized(self) -> bool:
        return any(tensor.dtype == "uint8" for tensor in self.inputs)

    @property
    def is_depthwise(self) -> bool:
        return self.type == "Conv" and self.group > 1 and self.group == self.inputs[0].shape[1]


def _shape(extents: str) -> Shape:
    return () if extents == "scalar" else tuple(map(int, extents.split("x")))


class ByteCount(NamedTuple):
    """The signature of a copy on a link, or of a point from one of ONE's tables."""

    size: int
    is_quantized: bool = False

    def __str__(self) -> str:
        return f"{self.size} bytes, quantized" if self.is_quantized else f"{self.size} bytes"

    @classmethod
    def read(cls, key: Key) -> Self | None:
        """``None`` for any other signature, which an edited export may hold."""
        found = _BYTES.fullmatch(key.signature)
        return cls(int(found[1]), bool(found[2])) if found else None


def link_name(source: str, target: str) -> str:
    return f"{source} -> {target}"


def link_ends(key: Key) -> tuple[str, str]:
    source, _, target = key.name.partition(" -> ")
    return source, target
