"""The graph: immutable tensors and ops with static shapes.

The exception is a graph in which some op's parameter, or its result's shape, is known only at run time. That op and
all that follow from it are *deferred*, their results are *unresolved*, and only the interpreter can run the graph.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hesched.graph.quantization import Quantization, Scheme
from hesched.support import display
from hesched.support.digests import digest
from hesched.support.errors import require
from hesched.support.extensions import FALLBACK
from hesched.support.limits import TooLargeError
from hesched.support.units import format_bytes, format_shape

Array = NDArray[Any]
Shape = tuple[int, ...]

GROUP = "Group"
"""The type of a task that several ops were merged into. Its one attribute, ``ops``, is their ``Members``."""
QUANTIZED = "quantized"
"""The kind of every op that has a ``Scheme``."""

_MOST_AXES, _MOST_BYTES = 64, 2**48
"""numpy's limit, and what a 64-bit processor can address."""

_ONNX_IN_FINGERPRINTS = "1.24.0"
_ONNX_IN_FIRST_PLANS = [f"1.{minor}.{patch}" for minor in range(22, 30) for patch in range(4)]
"""The first release hashed the installed version of onnx with each fallback op. One fixed text now takes its place."""


class Part(NamedTuple):
    """Where a tensor that splitting made lies in the tensor that it was cut from."""

    whole: "Tensor"
    axis: int
    kept: range

    def of(self, whole: Array) -> Array:
        return whole[(slice(None),) * self.axis + (slice(self.kept.start, self.kept.stop),)]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A named value in a graph. A constant carries its ``value``."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    value: Array | None = field(default=None, repr=False)
    draw: Callable[[np.random.Generator, Shape], Array] | None = field(default=None, repr=False)
    """Generates values for a graph input that cannot take just any."""
    part: Part | None = field(default=None, repr=False)
    quantization: Quantization | None = field(default=None, repr=False)
    """What its integers stand for, according to whatever made it. A reader goes by its own ``Scheme``."""
    levels: "Tensor | None" = field(default=None, repr=False)
    """For a constant that was dequantised on loading: the integers that it was, with their ``quantization``."""
    original: "Tensor | None" = field(default=None, repr=False)
    """For the result of a duplicate: the tensor whose value it has."""

    def __post_init__(self) -> None:
        # numpy refuses even an empty array if its other extents overflow.
        if self.rank > _MOST_AXES or math.prod(filter(None, self.shape)) * self.dtype.itemsize > _MOST_BYTES:
            what = f"a tensor of {self.rank} axes" if self.rank > _MOST_AXES else self.description
            raise TooLargeError(f"no machine can hold {self.name!r}, {what}")

    @classmethod
    def constant(cls, name: str, value: Array) -> "Tensor":
        frozen = np.asarray(value, order="C").view()
        frozen.flags.writeable = False
        return cls(name, frozen.shape, frozen.dtype, frozen)

    @classmethod
    def unresolved(cls, name: str) -> "Tensor":
        """A tensor whose shape and dtype only a run can tell. Until then those two fields mean nothing."""
        return cls(name, (), np.dtype(np.void))

    def require_numeric(self) -> None:
        require(self.dtype.kind in "fiu", f"{self.name!r} must be numeric, not {self.dtype}")

    def require_floating(self) -> None:
        require(self.dtype.kind == "f", f"{self.name!r} must be floating-point, not {self.dtype}")

    def require_rank(self, least: int) -> None:
        shape = format_shape(self.shape)
        require(self.rank >= least, f"{self.name!r} needs at least {least} dimensions, but its shape is {shape}")

    @property
    def is_resolved(self) -> bool:
        return self.dtype.type is not np.void

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def description(self) -> str:
        if not self.is_resolved:
            return "unresolved"
        return f"{'const ' if self.is_constant else ''}{self.dtype}[{format_shape(self.shape)}]"

    def among(self, values: Mapping[str, Array]) -> Array:
        """Its value in a run that has these values by name."""
        return values[self.name] if self.value is None else self.value


class FallbackNode(Protocol):
    """An op that has no definition here. The reader of its file's format knows how to compute it."""

    computed_by: str
    """The library that last computed it, or that is to."""

    @property
    def kernel_type(self) -> str:
        """The type that a kernel for it is registered under."""

    @property
    def attributes(self) -> Mapping[str, Any]: ...

    @property
    def is_random(self) -> bool: ...

    @property
    def inner_types(self) -> Sequence[str]:
        """Of the nodes in its bodies, such as the branches of an If."""

    def arguments(self, inputs: Sequence[Any]) -> list[Any]:
        """The op's inputs in the node's own positions, with ``None`` for one that is left out."""

    def evaluator(self) -> Callable[[Sequence[Any]], list[Any]]:
        """A function from the values of the op's inputs to those of its results."""

    def checked(self, results: Sequence[Any], expected: Sequence[Tensor]) -> list[Array]:
        """The results as arrays of the expected tensors' shapes and dtypes."""


@dataclass(frozen=True, eq=False)
class Op:
    """One operation. ``attrs`` are in the one canonical form that its definition gives them.

    An op that a rewrite made from several keeps the first one's name and lists the rest in ``absorbed``.
    """

    name: str
    type: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    absorbed: tuple[str, ...] = ()
    deferred: Callable[[Mapping[str, Array]], Sequence[Array]] | None = field(default=None, repr=False)
    """Computes a deferred op's outputs from a run's values by name.

    Such an op's ``attrs`` are still as ONNX spells them, with a ``Tensor`` for each run-time parameter.
    """
    is_fallback: bool = False
    """Whether no definition covers it. Its one attribute, ``node``, is then a ``FallbackNode``."""
    quantization: Scheme | None = field(default=None, repr=False)
    former: "Op | None" = field(default=None, repr=False)
    """The fallback op that the first release made of the same node. Saved plans and timings know it by that."""
    duplicate_of: str | None = field(default=None, repr=False)
    """The name of the op that a plan runs once more as this one."""

    @property
    def is_random(self) -> bool:
        return self.is_fallback and self.attrs["node"].is_random

    @property
    def kind(self) -> str:
        """What rewrites and kernels go by, since a fallback op or a quantised one may have the type of a plain op."""
        if self.quantization:
            return QUANTIZED
        return FALLBACK if self.is_fallback else self.type

    @property
    def scheme(self) -> Scheme:
        """Of an op that is known to be quantised."""
        assert self.quantization
        return self.quantization

    @property
    def type_names(self) -> tuple[str, ...]:
        """The names that a platform file may have for its type, the most exact first."""
        if self.former and self.former.type != self.type:
            return self.former.type, self.type
        return (self.type, FALLBACK) if self.is_fallback else (self.type,)

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only

    @property
    def variable_inputs(self) -> tuple[Tensor, ...]:
        """The distinct inputs that are not constants."""
        return tuple(dict.fromkeys(tensor for tensor in self.inputs if not tensor.is_constant))

    @property
    def members(self) -> tuple["Op", ...]:
        """The ops that a group was merged from. Any other op is its own one member."""
        return self.attrs["ops"] if self.type == GROUP else (self,)

    @cached_property
    def signature(self) -> str:
        """Everything about the op but names and values: ops that share it do the same work."""
        operands = [tensor.description for tensor in self.inputs]
        attrs = [f"{name}={value}" for name, value in sorted(self.attrs.items())]
        attrs += [str(self.quantization)] if self.quantization else []
        results = ", ".join(tensor.description for tensor in self.outputs)
        return f"{self.type}({', '.join(operands + attrs)}) -> {results}"

    def first_signature(self, onnx_version: str) -> str:
        """As the first release wrote it. There, fallback ops shared one type, and named the version of onnx."""
        if not self.is_fallback:
            return self.signature
        return replace(self, type=FALLBACK, attrs={"node": f"{self.attrs['node']} of onnx {onnx_version}"}).signature

    def __str__(self) -> str:
        return f"op {self.name!r} ({self.type})"


class Members(tuple[Op, ...]):
    """The ops of a group. Their text is part of its signature, so it leaves out their names."""

    def __repr__(self) -> str:
        return f"{'+'.join(op.type for op in self)} {digest([op.signature for op in self])}"


class Source(NamedTuple):
    """A model as it was loaded, for another runtime to run. Only the reader of its format looks inside."""

    model: Any
    weights: Mapping[str, Array]
    """Those that the model leaves out, since the graph has the very same arrays."""
    prefix: str = ""
    """What the graph puts before the model's names."""
    set_aside: Sequence[Any] = ()
    """What is kept of the nodes that ``model`` lacks or has in another form, so that an export can account for them."""


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A computation. ``ops`` are in an order in which each comes after the ops that feed it."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    ops: tuple[Op, ...]
    sources: tuple[Source, ...] = field(default=(), init=False)
    """The models that it was made from. ``replace`` drops them, since a changed graph may compute something else."""

    def with_sources(self, sources: Iterable[Source]) -> "Graph":
        graph = replace(self)
        object.__setattr__(graph, "sources", tuple(sources))
        return graph

    @cached_property
    def producers(self) -> Mapping[Tensor, Op]:
        return {tensor: op for op in self.ops for tensor in op.outputs}

    @cached_property
    def consumers(self) -> Mapping[Tensor, list[Op]]:
        """The distinct ops that read each tensor; an empty list where none does."""
        readers = defaultdict(list)
        for op in self.ops:
            for tensor in dict.fromkeys(op.inputs):
                readers[tensor].append(op)
        return readers

    @cached_property
    def output_set(self) -> frozenset[Tensor]:
        return frozenset(self.outputs)

    def only_reader(self, op: Op) -> Op | None:
        """The op that reads this one's results, if there is just one and none of them is an output."""
        readers = {reader for result in op.outputs for reader in self.consumers[result]}
        return readers.pop() if len(readers) == 1 and self.output_set.isdisjoint(op.outputs) else None

    @cached_property
    def why_interpreted(self) -> str | None:
        """Why only the interpreter can run this graph, or ``None`` if it is static and can be compiled."""
        for op in self.ops:
            for parameter, given in op.attrs.items():
                if isinstance(given, Tensor):
                    return f"{op} takes its {parameter} from {given.name!r}, which is known only at run time"
            if op.deferred:
                return f"{op} has a result that is not a plain tensor whose shape is known before the run"
        return None

    @cached_property
    def fallback_ops(self) -> Mapping[str, str]:
        """The ONNX type, by name, of each op that no definition covers."""
        return {op.name: op.type for op in self.ops if op.is_fallback}

    @property
    def fallback_libraries(self) -> tuple[str, ...]:
        """Those that computed these ops when they last ran."""
        return tuple(sorted({op.attrs["node"].computed_by for op in self.ops if op.is_fallback}, reverse=True))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the structure. Weights are left out: retraining a network keeps its plans valid."""
        return self._fingerprint(_ONNX_IN_FINGERPRINTS)

    def has_fingerprint(self, fingerprint: str) -> bool:
        """Whether a plan that holds this hash was made for the graph, by any release and with any version of onnx."""
        names_onnx = any(op.is_fallback or op.former for op in self.ops)
        earlier = map(self._fingerprint, _ONNX_IN_FIRST_PLANS if names_onnx else ())
        return fingerprint == self.fingerprint or fingerprint in earlier

    def _fingerprint(self, onnx_version: str) -> str:
        ops = (op.former or op for op in self.ops)
        wiring = [(op.name, op.first_signature(onnx_version), [x.name for x in op.inputs + op.outputs]) for op in ops]
        ends = [(tensor.name, tensor.description) for tensor in self.inputs + self.outputs]
        return digest([ends, wiring])

    def require_static(self) -> None:
        why = self.why_interpreted
        require(not why, f"{self.name} can only be interpreted, and so cannot be profiled or planned: {why}")

    def __repr__(self) -> str:
        def ends(tensors: tuple[Tensor, ...]) -> str:
            return ", ".join(f"{tensor.name}: {tensor.description}" for tensor in tensors)

        return f"<Graph {self.name}: {len(self.ops)} ops, ({ends(self.inputs)}) -> ({ends(self.outputs)})>"

    def _repr_html_(self) -> str:
        ends = [("input", tensor) for tensor in self.inputs] + [("output", tensor) for tensor in self.outputs]
        by_type = defaultdict(list)
        for op in self.ops:
            by_type[op.type].append(op)
        types = [
            {"op": op_type, "count": len(ops), "constants": format_bytes(_constant_bytes(ops)), "first": ops[0].name}
            for op_type, ops in sorted(by_type.items(), key=lambda pair: -len(pair[1]))
        ]
        return display.panel(
            f"Graph {self.name}: {len(self.ops)} ops, {format_bytes(_constant_bytes(self.ops))} of constants",
            display.records([{"": role, "name": tensor.name, "type": tensor.description} for role, tensor in ends]),
            display.records(types),
        )


def _constant_bytes(ops: Sequence[Op]) -> int:
    return sum(tensor.nbytes for tensor in {tensor for op in ops for tensor in op.inputs if tensor.is_constant})


def total_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def downstream(graph: Graph, ops: Iterable[Op]) -> set[Op]:
    """These ops, and all that depend on them."""
    found = set(ops)
    for op in graph.ops:
        if any(graph.producers.get(tensor) in found for tensor in op.inputs):
            found.add(op)
    return found
