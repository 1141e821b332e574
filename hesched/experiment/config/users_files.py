"""A user's code and data, held so that a process on another machine can use them."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from hesched.experiment.config.settings import Config, Table, flattened
from hesched.files.reading import read_bytes
from hesched.files.running import imported_files
from hesched.support.errors import located


@dataclass(frozen=True)
class UsersFiles:
    folder: Path
    """The config's, in which the code runs."""
    contents: dict[Path, bytes] = field(repr=False)

    @classmethod
    def behind(cls, code: Path | None, options: Table, config: Config) -> "UsersFiles":
        """A Python file, the modules beside it that it imports, and any files that the options name."""
        texts = (str(value) for value in flattened(options).values() if isinstance(value, str | Path))
        paths = {config.input(text) for text in texts if config.has_file(text)}
        if code:
            paths |= imported_files(code)
        contents = {}
        for path in sorted(paths):
            with located(path):
                contents[path] = read_bytes(path)
        return cls(config.folder, contents)

    @cached_property
    def digests(self) -> dict[str, str]:
        return {os.path.relpath(path, self.folder): sha256(data).hexdigest() for path, data in self.contents.items()}

    def root(self, spare: Path) -> Path:
        """In a worker: where their paths start. Unless they are there as they were read, copies go to ``spare``."""
        if self.folder.is_dir() and all(_holds(path, content) for path, content in self.contents.items()):
            return Path(self.folder.anchor)
        under(spare, self.folder).mkdir(parents=True, exist_ok=True)
        for path, content in self.contents.items():
            under(spare, path).parent.mkdir(parents=True, exist_ok=True)
            under(spare, path).write_bytes(content)
        return spare


def under(root: Path, path: Path) -> Path:
    return root / path.relative_to(path.anchor)


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False
