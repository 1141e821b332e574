"""A model's constants: those that it stores, in its own file or beside it, and those computed while it loads.

A file of 100 bytes can declare or compute terabytes. So sizes are checked before anything is allocated, and
constant folding has an allowance.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from hesched.graph.model import Array, Tensor
from hesched.support.errors import InputError, located, require
from hesched.support.limits import require_memory

_ADVICE_ON_LINKS = (
    "it is a symbolic link, or lies behind one. If you trust it, load a copy of the folder made with `cp -rL`"
)
_FREE_BYTES = 2**30
_BYTES_FOR_EACH_STORED = 16
"""Enough to widen 4-bit weights to float32, and then to transpose them."""
_SMALL_BYTES = 1024
"""Shape arithmetic must always fold, or the graph could only be interpreted."""


class _Span(NamedTuple):
    file: Path
    offset: int
    length: int


def load_external_weights(model: onnx.ModelProto, path: Path) -> None:
    """They are read here, since onnx refuses every file that is a link, hard or symbolic."""
    external = [(stored, _span(stored, path)) for stored in _tensors_within(model) if uses_external_data(stored)]
    # They are held twice: in the model, and as arrays.
    require_memory(2 * sum(span.length for _, span in external), "loading its external weights")
    for stored, span in external:
        with _reporting(stored), span.file.open("rb") as file:
            file.seek(span.offset)
            stored.raw_data = file.read(span.length)
        stored.ClearField("data_location")
        stored.ClearField("external_data")


def external_files(model: onnx.ModelProto) -> set[str]:
    """Where a model that has just been decoded keeps weights, relative to its folder."""
    return {ExternalDataInfo(stored).location for stored in _tensors_within(model) if uses_external_data(stored)}


def _span(stored: onnx.TensorProto, model_path: Path) -> _Span:
    with _reporting(stored):
        info = ExternalDataInfo(stored)
        file = _trusted_file(info.location, model_path)
        size, offset = file.stat().st_size, info.offset or 0
        require(file.is_file(), f"{info.location!r} is not a plain file")
        length = max(0, size - offset) if info.length is None else info.length
        require(min(offset, length) >= 0, "its offset or its length is negative")
        require(offset + length <= size, f"it ends at byte {offset + length:,}, but {info.location!r} has {size:,}")
        return _Span(file, offset, length)


def _trusted_file(location: str, model_path: Path) -> Path:
    """A model is not trusted to name files: one outside its folder could be anything that the user can read.

    Caches keep a model's files in a store, and fill its folder with symbolic links. So a link may also lead beside
    the model's real file, or into the stores of Hugging Face's cache, which has one for each repository and one for
    all: ``CACHE/REPOSITORY/snapshots/REVISION/model.onnx`` may read ``CACHE/REPOSITORY/blobs`` and ``CACHE/blobs``.
    """
    folder, outside = model_path.parent.resolve(), f"{location!r} is not within the model's folder"
    require(not Path(location).is_absolute() and Path(os.path.normpath(location)).parts[:1] != ("..",), outside)
    file = (folder / location).resolve()
    repositories = [above.parent for above in folder.parents if above.name == "snapshots"]
    stores = [home / "blobs" for repository in repositories for home in (repository, repository.parent)]
    is_trusted = file.parent == model_path.resolve().parent or any(map(file.is_relative_to, [folder, *stores]))
    require(is_trusted, f"{outside}: {_ADVICE_ON_LINKS}")
    return file


@contextmanager
def _reporting(stored: onnx.TensorProto) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot load its external weights: tensor {stored.name!r}: {error}") from error


def checked_weight_bytes(model: onnx.ModelProto) -> int:
    """What the model's tensors will take as arrays. onnx pads some types to whatever shape they declare."""
    size = 0
    for stored in _tensors_within(model):
        # onnx would look for it in the working directory.
        require(
            not uses_external_data(stored),
            f"tensor {stored.name!r}: its data is in an external file; load the model by its path",
        )
        require(min(stored.dims, default=0) >= 0, f"tensor {stored.name!r}: its shape has a negative extent")
        if stored.data_type in onnx.helper.get_all_tensor_dtypes():
            size += math.prod(stored.dims) * onnx.helper.tensor_dtype_to_np_dtype(stored.data_type).itemsize
    require_memory(size, "loading its weights")
    return size


def _tensors_within(message: Any) -> Iterator[onnx.TensorProto]:
    """Every field is searched, since tensors can be in graphs, attributes, functions and their defaults."""
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto):  # There are many of these, and they hold only types.
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if isinstance(value, Message) else value:
                    yield from _tensors_within(inner)


def stored_tensors(graph: onnx.GraphProto) -> dict[str, Tensor]:
    require(not graph.sparse_initializer, "sparse initializers are not supported")
    return {stored.name: Tensor.constant(stored.name, _array(stored)) for stored in graph.initializer}


def _array(stored: onnx.TensorProto) -> Array:
    with located(f"initializer {stored.name!r}"):
        require(stored.data_type in onnx.helper.get_all_tensor_dtypes(), f"unknown element type {stored.data_type}")
        try:
            return np.asarray(onnx.numpy_helper.to_array(stored))
        except ValueError as error:
            raise InputError(f"its data does not fill its shape: {error}") from error


@dataclass
class Allowance:
    """How many bytes constant folding may make.

    It is the same on every machine, so that a model is the same graph on all of them, and its plans can travel.
    """

    stored: int
    """The bytes that the model itself holds."""
    spent: int = 0

    def grants(self, size: int) -> bool:
        """Whether to fold an op whose results have this size. Otherwise it is left to the run."""
        if size > _SMALL_BYTES and self.spent + size > _FREE_BYTES + _BYTES_FOR_EACH_STORED * self.stored:
            return False
        require_memory(self.stored + self.spent + size, "computing the model's constants")
        self.spent += size
        return True
