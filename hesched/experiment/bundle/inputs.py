"""Where a config's files go in a bundle.

Relative paths stay as they are written, so the results' labels do too. The bundle's ``study`` folder therefore starts
as far above the config as those paths climb. An absolute path would tell of this machine, and lead nowhere on another.
Its file goes beneath ``elsewhere``, unless it is in the config's folder, and the path is written anew.
"""

import glob
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import onnx

from hesched.experiment.config.design import Design
from hesched.experiment.config.platforms import cost_tables_of
from hesched.files.reading import read_bytes, read_text
from hesched.files.running import imported_files
from hesched.formats.onnx.constants import external_files
from hesched.formats.task_graphs.heft_csv import heft_csv_files, is_heft_csv
from hesched.formats.tflite import is_lite_file


class BundledInputs:
    def __init__(self, design: Design) -> None:
        config = design.config
        self._home = _plain(config.folder)
        self._models = {Path(each.network.source) for each in design.instances if each.network}
        self._platforms = {config.path(each.platform) for each in design.instances}
        self._files: dict[Path, set[Path]] = defaultdict(set, {self._home: set()})
        """By the folder that paths start from: the files that must keep their places around it."""
        self._tops: dict[Path, Path] = {}
        """By that folder: the highest one that those paths pass through."""
        starts = {written: self._add(written, self._home, files) for written, files in config.inputs.items()}

        self._new_paths: dict[str, str] = {}
        for written, start in starts.items():
            if _is_absolute(written):
                for old in (written, os.path.normpath(written), *map(str, config.inputs[written])):
                    self._new_paths[old] = os.path.relpath(self._place(start, config.path(old)), self.config_folder)
        longest_first = sorted(map(re.escape, self._new_paths), key=len, reverse=True)
        self._old_path = re.compile(rf"(?<![\w./~-])({'|'.join(longest_first)})") if longest_first else None

    @property
    def config_folder(self) -> Path:
        return self._place(self._home, self._home)

    def rewritten(self, value: Any) -> Any:
        """Text, or a part of a config, with the paths that its files have in the bundle."""
        if isinstance(value, dict):
            return {self.rewritten(key): self.rewritten(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.rewritten, value))
        if isinstance(value, str) and self._old_path:
            return self._old_path.sub(lambda found: self._new_paths[found[0]], value)
        return value

    def copy_to(self, folder: Path) -> None:
        (folder / self.config_folder).mkdir(parents=True)
        for start, files in self._files.items():
            for file in files:
                place = self._place(start, file)
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, folder / place)
                for written in filter(_is_absolute, self._cost_tables(file)):
                    table = Path(written).expanduser()
                    new = os.path.relpath(self._place(self._start(table, [table]), table), place.parent)
                    (folder / place).write_text(read_text(folder / place).replace(written, new), encoding="utf-8")

    def _add(self, written: str, folder: Path, files: list[Path], start: Path | None = None) -> Path:
        """Take in the files of a path that was written in ``folder``, and return the start of their group."""
        if _is_absolute(written):
            start = self._start(Path(written).expanduser(), files)
            folder = start
        start = start or self._home
        climb = takewhile(lambda part: part == os.pardir, Path(os.path.normpath(written)).parts)
        self._tops[start] = Path(os.path.commonpath([self._tops.get(start, start), _plain(folder.joinpath(*climb))]))
        for file in files:
            self._files[start].update([file, *self._read_with(file)])
            for name in self._cost_tables(file):
                if (table := file.parent / Path(name).expanduser()).is_file():
                    self._add(name, file.parent, [table], start)
        return start

    def _start(self, path: Path, files: list[Path]) -> Path:
        """Of an absolute path or pattern."""
        is_pattern = files != [path]
        fixed = takewhile(lambda part: not is_pattern or glob.escape(part) == part, path.parent.parts)
        folder = _plain(Path(*fixed))
        return self._home if folder.is_relative_to(self._home) else folder

    def _place(self, start: Path, path: Path) -> Path:
        number = list(self._files).index(start)
        top = Path("elsewhere", str(number)) if number else Path("study")
        return top / _plain(path).relative_to(self._tops.get(start, start))

    def _cost_tables(self, file: Path) -> list[str]:
        return cost_tables_of(file) if file in self._platforms or file.suffix == ".toml" else []

    def _read_with(self, file: Path) -> Iterator[Path]:
        if file.suffix == ".py":
            yield from imported_files(file)
        elif is_heft_csv(file):
            yield from filter(Path.is_file, heft_csv_files(file))
        elif file in self._models and not is_lite_file(file):
            yield from (file.parent / name for name in external_files(onnx.load_model_from_string(read_bytes(file))))


def _is_absolute(written: str) -> bool:
    return os.path.isabs(os.path.expanduser(written))  # noqa: PTH111, PTH117


def _plain(path: Path) -> Path:
    """Without ``..``. Links are not followed, since a bundle holds a copy under the link's own name."""
    return Path(os.path.normpath(path))
