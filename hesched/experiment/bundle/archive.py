"""A bundle's format, and running one.

README.txt, requirements.txt    for people, and for pip
bundle.json                     where the config is, and the hash of the code that ran it
study/                          the config, among its files as they lay
elsewhere/1/, elsewhere/2/      the files that it named by absolute paths
timings.db                      the networks' times, and the platforms that they were taken on
original/                       the results as they were, and the config as it was written
"""

import os
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
from pydantic import BaseModel

from hesched.experiment import provenance
from hesched.experiment.config.settings import ConfigLike
from hesched.experiment.results import load_results
from hesched.files.archives import members_within
from hesched.files.reading import opened, parse, read_json, require_version
from hesched.scheduling.model.objectives import FIGURES
from hesched.support import limits
from hesched.support.errors import InputError, listing, located, require, warn

VERSION = 1
MANIFEST_FILE, TIMINGS_FILE, ORIGINAL_FOLDER = "bundle.json", "timings.db", "original"

_DECIDING_LIBRARIES = ("numpy", "numba", "ortools", "onnx")


class Manifest(BaseModel):
    version: int = VERSION
    config: str
    code: str
    caveats: list[str] = []
    """What another machine may not repeat."""


class Unpacked(NamedTuple):
    config: ConfigLike
    original: pd.DataFrame | None = None
    """The results that came with it, if it is a bundle's."""
    caveats: tuple[str, ...] = ()

    def differing_rows(self, results: pd.DataFrame) -> int:
        """The rows are in the config's order on any machine. Their ids change with hesched's code."""
        assert self.original is not None
        if len(results) != len(self.original):
            return len(results)
        tables = (table.reindex(columns=list(FIGURES.values())) for table in (results, self.original))
        ours, theirs = (table.apply(pd.to_numeric, errors="coerce") for table in tables)
        return int((~np.isclose(ours, theirs, rtol=1e-9, atol=0, equal_nan=True)).any(axis=1).sum())


@contextmanager
def unpacked(source: ConfigLike) -> Iterator[Unpacked]:
    """A bundle's config, in a folder that is removed afterwards. Any other config is handed back as it is."""
    if isinstance(source, Mapping) or not str(source).lower().endswith(".zip"):
        yield Unpacked(source)
        return
    with TemporaryDirectory(prefix="hesched-") as name:
        with located(source):
            folder = _extracted(Path(source), Path(name).resolve())
            manifest = _read_manifest(folder)
            config = Path(os.path.normpath(folder / manifest.config))
            require(config.is_relative_to(folder), f"its config {manifest.config!r} is not inside it")
            original = load_results(folder / ORIGINAL_FOLDER)
        _warn_of_versions(manifest, original.attrs["versions"])
        yield Unpacked(config, original, tuple(manifest.caveats))


def _extracted(archive: Path, folder: Path) -> Path:
    """Return the folder of the manifest. A bundle that was unpacked, and zipped again as a folder, lies one down."""
    with opened(archive, limits.BUNDLE_BYTES) as file:
        try:
            with ZipFile(file) as contents:
                members = members_within(contents, limits.BUNDLE_BYTES)
                room = limits.Capacity(shutil.disk_usage(folder).free, f"the disk of {folder.parent}")
                room.require(sum(member.file_size for member in members), "unpacking it", "space")
                contents.extractall(folder)  # It makes no links, and keeps every name inside the folder.
        except (BadZipFile, zlib.error, EOFError, RuntimeError, OSError, UnicodeError) as error:
            raise InputError(f"cannot unpack it: {error}") from error
    manifests = [*folder.glob(MANIFEST_FILE)] or [*folder.glob(f"*/{MANIFEST_FILE}")]
    require(manifests, f"not an experiment's bundle: it has no {MANIFEST_FILE}")
    require(len(manifests) == 1, f"it holds {len(manifests)} bundles; give one at a time")
    return manifests[0].parent


def _read_manifest(folder: Path) -> Manifest:
    with located(MANIFEST_FILE):
        document = read_json(folder / MANIFEST_FILE)
        require_version(document, VERSION)
        return parse(Manifest, document)


def _warn_of_versions(manifest: Manifest, theirs: Mapping[str, str]) -> None:
    ours = provenance.versions()
    others = [f"{x} {theirs[x]}" for x in _DECIDING_LIBRARIES if x in theirs and ours.get(x, theirs[x]) != theirs[x]]
    if manifest.code != provenance.planning_code():
        others.insert(0, f"other code of hesched ({theirs.get('hesched')})")
    if others:
        warn(
            f"the bundle was made with {listing(others)}, so results may differ; its requirements.txt has the versions"
        )
