"""What every backend works out alike when it binds a kernel: views of arrays, and the passes of an op over them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from hesched.backends.backend import Site
from hesched.graph.model import Array, Shape, Tensor
from hesched.graph.ops.convolution import Window
from hesched.graph.ops.layout import RESHAPES, sliced, split
from hesched.graph.ops.resizing import Sampling, effective

ALIGNMENT = 64
"""A cache line, and the widest vector."""
REARRANGEMENTS = (*RESHAPES, "Transpose", "Slice", "Split", "Expand", "Concat")
"""The ops that are nothing but copies between views."""


def aligned_empty(shape: Shape, dtype: DTypeLike) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + ALIGNMENT, np.uint8)
    return spare[-address(spare) % ALIGNMENT :][:size].view(dtype).reshape(shape)


def aligned_copy(values: Array, dtype: DTypeLike) -> Array:
    """A vector that lies across two cache lines takes two loads."""
    copied = aligned_empty(values.shape, dtype)
    copied[...] = values
    return copied


def address(array: Any) -> int:
    """Of a numpy or a CuPy array's first element."""
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def copies(site: Site, inputs: Sequence[Array]) -> list[tuple[Array, Array]]:
    """Each target and source of one of the ``REARRANGEMENTS``, unless memory planning gave both the same bytes."""
    targets, x, attributes = site.outs, inputs[0], site.op.attrs
    match site.op.type:
        case "Concat":
            axis = attributes["axis"]
            targets, sources = split(site.out, axis=axis, sizes=tuple(part.shape[axis] for part in inputs)), inputs
        case "Split":
            sources = split(x, **attributes)
        case "Slice":
            sources = [sliced(x, **attributes)]
        case "Transpose":
            sources = [x.transpose(attributes["perm"])]
        case "Expand":
            sources = [x]
        case _:
            sources = [x.reshape(site.out.shape)]
    return [
        (target, source)
        for target, source in zip(targets, sources, strict=True)
        if target.size and (address(target), steps(target)) != (address(source), steps(source))
    ]


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What a kernel computes in, since sums could overflow float16."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def by_channel(values: Array, rank: int) -> Array:
    """One value for each channel, shaped to broadcast against (batch, channels, ...)."""
    return values.reshape(-1, *[1] * (rank - 2))


def as_matrices(a: Array, b: Array, out: Array) -> tuple[Array, Array, Array]:
    """MatMul's operands and result with at least two dimensions each. A stack times one matrix becomes one product."""
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if b.ndim == 2:
        a = a.reshape(out.size // b.shape[1], b.shape[0])
    stack: Shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a, b, out.reshape(*stack, a.shape[-2], b.shape[-1])


def gemm_operands(site: Site, a: Array, b: Array, c: Array | None = None) -> tuple[Array, Array, Array | None]:
    """The factors as they are multiplied, and the term if any of it is added."""
    attributes = site.op.attrs
    left, right = a.T if attributes["transpose_a"] else a, b.T if attributes["transpose_b"] else b
    return left, right, c if attributes["beta"] else None


def steps(view: Array) -> list[int]:
    """Strides in elements, and zero along any axis that has only one."""
    pairs = zip(view.shape, view.strides, strict=True)
    return [stride // view.itemsize if extent > 1 else 0 for extent, stride in pairs]


def merged_axes(shape: Shape, views: Sequence[Array]) -> list[tuple[int, Array]]:
    """Views broadcast to ``shape``, in as few axes as they all allow: each one's extent, and its step in each view."""
    aligned = np.array([[0] * (len(shape) - view.ndim) + steps(view) for view in views], np.int64)
    axes: list[tuple[int, Array]] = []
    for extent, own in zip(shape, aligned.T, strict=True):
        if axes and (axes[-1][1] == own * extent).all():
            axes[-1] = axes[-1][0] * extent, own
        elif extent != 1:
            axes.append((extent, own))
    return axes


def axis_by_axis(site: Site, x: Array, axes: Iterable[int]) -> Iterator[tuple[int, Array, Array]]:
    """Each axis with a source and a target, such that ``x`` takes on the result's extents one at a time.

    Axes that shrink go first, so that no pass is larger than both ends. Of those that grow, the last goes first, as it
    has no whole rows to copy.
    """
    order = sorted(axes, key=lambda axis: (1, -axis) if site.out.shape[axis] > x.shape[axis] else (0, axis))
    for axis in order:
        shape = (*x.shape[:axis], site.out.shape[axis], *x.shape[axis + 1 :])
        target = site.out if axis == order[-1] else site.scratch(shape)
        yield axis, x, target
        x = target


class Boxes(NamedTuple):
    """A pool's windows with their padding cut off, as tables.

    At position ``p``, tap ``t`` is element ``starts[p] + offsets[t]`` of a plane, if ``all(taps[t] < counts[p])``.
    """

    starts: Array
    counts: Array
    offsets: Array
    taps: Array


def boxes(window: Window) -> Boxes:
    starts, counts, offsets = np.zeros(1, np.int64), [], np.zeros(1, np.int64)
    for axis in window:
        first, count = axis.elements_within()
        starts = np.add.outer(starts * axis.extent, first).ravel()
        offsets = np.add.outer(offsets * axis.extent, np.arange(count.max()) * axis.dilation).ravel()
        counts.append(count)
    return Boxes(starts, _combinations(counts), offsets, _combinations([np.arange(each.max()) for each in counts]))


def _combinations(columns: Sequence[Array]) -> Array:
    """A row for each choice of one value from every column, in row-major order."""
    return np.stack(np.meshgrid(*columns, indexing="ij"), axis=-1).reshape(-1, len(columns))


def neighbouring_channels(size: int, channels: int) -> tuple[int, int]:
    """How far LRN reaches below and above a channel, at most."""
    return min((size - 1) // 2, channels - 1), min(size // 2, channels - 1)


def resizing_passes(site: Site, x: Array, samplings: Sequence[Sampling]) -> list[tuple[Sampling, Array, Array]]:
    """There are none if the result is a copy."""
    by_axis = {sampling.axis: sampling for sampling in effective(samplings)}
    return [(by_axis[axis], source, target) for axis, source, target in axis_by_axis(site, x, by_axis)]


def extrapolated(out: Array, samplings: Sequence[Sampling]) -> Iterator[Array]:
    """The parts of a resized tensor that lie outside its input."""
    for sampling in samplings:
        edges = np.flatnonzero(np.diff(sampling.taps().outside, prepend=False, append=False)).tolist()
        for start, end in itertools.islice(itertools.pairwise(edges), 0, None, 2):
            yield out[(slice(None),) * sampling.axis + (slice(start, end),)]


def repeated_factors(exponent: Tensor) -> int:
    """How many times to multiply a base by itself, where that is quicker than a power; otherwise 0."""
    value = exponent.value.item() if exponent.value is not None and exponent.size == 1 else 0
    return int(value) if value in (1, 2, 3, 4) else 0
