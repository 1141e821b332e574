"""Named arrays in numpy's ``.npz`` format: a run's inputs and outputs."""

import io
import math
import zipfile
from collections.abc import Mapping

import numpy as np
from numpy.lib import format as npy

from hesched.files.archives import members_within
from hesched.files.reading import PathLike, opened, repeated
from hesched.files.writing import replacing
from hesched.graph.model import Array
from hesched.support import limits
from hesched.support.errors import InputError, located, require

_HEADER_BYTES = 1 << 14


def read_arrays(path: PathLike) -> dict[str, Array]:
    with located(path), opened(path, limits.ARRAY_BYTES) as file:
        require(zipfile.is_zipfile(file), "not a whole .npz file; write one with numpy.savez(path, name=array)")
        try:
            with zipfile.ZipFile(file) as archive:
                members = members_within(archive, limits.ARRAY_BYTES)
                names = [member.filename.removesuffix(".npy") for member in members]
                require(repeated(names) is None, f"two arrays are named {repeated(names)!r}")
                return {name: _array(archive, member) for name, member in zip(names, members, strict=True)}
        except InputError:
            raise
        except Exception as error:  # A damaged header alone can raise half a dozen kinds.
            raise InputError(f"cannot read its arrays: {error}") from error


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    """numpy allocates whatever shape a header declares, so that is first held against the bytes that follow it."""
    with located(member.filename), archive.open(member) as stream:
        start = io.BytesIO(stream.read(_HEADER_BYTES))
        read_header = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(start)
        require(not dtype.hasobject, "it holds pickled objects, which hesched never reads")
        declared, stored = math.prod(shape) * dtype.itemsize, member.file_size - start.tell()
        require(declared == stored, f"its shape {shape} takes {declared:,} bytes, but it holds {stored:,}")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def write_arrays(path: PathLike, arrays: Mapping[str, Array]) -> None:
    # numpy.savez takes names as keywords, so it cannot write a tensor that is called "file".
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
