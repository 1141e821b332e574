"""Reading users' files, with errors that name the place and the cause."""

import io
import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, Strict, TypeAdapter, ValidationError

from hesched.support import limits
from hesched.support.errors import InputError, require

PathLike = str | os.PathLike[str]
Parsed = TypeVar("Parsed")
Number = Annotated[float, Strict()]
Amount = Annotated[Number, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Strict(), Field(ge=0)]
Count64 = Annotated[Count, Field(lt=2**63)]

_START_CHARACTERS = 1 << 16
_COPIES_OF_TEXT = 2
"""The least that reading takes: the bytes, and the text."""
_EXCERPT_REACH = 30
_SLIPS = {
    r"\d(\^,|,\^)\d|= *\d+,\d+\^": "write a decimal point, and no thousands separator",
    r",\^[]}]|\^, *([]}]|$)": "remove the last comma",
    r"\^;": "put commas between values",
    r"\^(//|/\*)": "remove the comment",
    r"\^[\u2018-\u201e]": "use straight quotes",
}
"""Advice on usual slips in typing, by a pattern for the text around the fault. A ^ marks the fault's place."""
_HALF_A_CHARACTER = re.compile(r"\\u[dD]")
_DEEP_TOML_KEY = re.compile(
    rf"""(?:^|[\[{{,])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){{{limits.NESTING.most}}}""",
    re.MULTILINE,
)


class Entry(BaseModel):
    """A table in a user's file. An unknown key is an error, since it is most likely a misspelt one."""

    model_config = ConfigDict(extra="forbid")


@contextmanager
def opened(path: PathLike, limit: limits.Limit = limits.FILE_BYTES) -> Iterator[io.BufferedReader]:
    """Only a plain file is opened: a device may never end, and a pipe never begin."""
    require("\0" not in os.fspath(path), "cannot read the file: its name holds a NUL")
    try:
        status = Path(path).stat()
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        require(stat.S_ISREG(status.st_mode), f"cannot read the file: it is {kind}")
        limit.check(status.st_size)
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from error


def read_bytes(path: PathLike, limit: limits.Limit = limits.FILE_BYTES) -> bytes:
    with opened(path, limit) as file:
        return file.read()


def read_text(path: PathLike, limit: limits.Limit = limits.FILE_BYTES) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Its lines end in LF."""
    try:
        with _opened_as_text(path, limit, "strict") as file:
            limits.require_memory(_COPIES_OF_TEXT * os.fstat(file.fileno()).st_size, "reading it")
            return file.read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        is_binary = error.encoding == "utf-8" and b"\0" in error.object
        advice = "the file is binary, and a text file is needed here" if is_binary else "save the file as UTF-8"
        raise InputError(f"line {line} is not {error.encoding.upper()} text; {advice}") from error


def text_start(path: PathLike) -> str:
    """Enough of a file to tell its format by. It is empty if the file cannot be read."""
    try:
        with _opened_as_text(path, limits.FILE_BYTES, "replace") as file:
            return file.read(_START_CHARACTERS)
    except InputError:
        return ""


@contextmanager
def _opened_as_text(path: PathLike, limit: limits.Limit, errors: str) -> Iterator[io.TextIOWrapper]:
    with opened(path, limit) as file, io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors) as text:
        yield text


def starts_with_brace(path: PathLike) -> bool:
    """Whether a file looks like a JSON object."""
    return text_start(path).lstrip().startswith("{")


def read_json(path: PathLike) -> Any:
    return from_json(read_text(path))


def from_json(text: str) -> Any:
    with _decoding("JSON", text):
        document = json.loads(text, object_pairs_hook=_without_repeated_keys)
        check_nesting(document, _inner_containers)
        if _HALF_A_CHARACTER.search(text):  # JSON can spell one, but no file can hold it.
            json.dumps(document, ensure_ascii=False).encode()
        return document


def from_toml(text: str) -> Any:
    if _DEEP_TOML_KEY.search(text):  # tomllib takes quadratic time and memory over a.a.a.a...
        raise limits.NESTING.refusal()
    with _decoding("TOML", text):
        document = tomllib.loads(text)
        check_nesting(document, _inner_containers)
        repr(document)  # In hexadecimal, TOML can spell a number that is too long for any message to show.
        return document


@contextmanager
def _decoding(language: str, text: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except json.JSONDecodeError as error:
        cause = "the file ends too soon" if error.pos == len(text) else error.msg.removesuffix(" at")
        raise syntax_error(language, text, error.lineno, error.colno, cause) from error
    except ValueError as error:
        if match := re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", str(error)):  # As tomllib words it.
            raise syntax_error(language, text, int(match[2]), int(match[3]), match[1]) from error
        raise InputError(f"not valid {language}: {error}") from error
    except RecursionError:
        raise limits.NESTING.refusal() from None


def syntax_error(language: str, text: str, line: int, column: int, cause: str) -> InputError:
    """A decoder says what it expected. This adds what stands there, and the slip if it is a usual one."""
    *above, rest = text.split("\n", line - 1)
    own = rest.partition("\n")[0]
    shown = own[max(0, column - _EXCERPT_REACH) : column + _EXCERPT_REACH].strip(" ")
    before = ("".join(above) + own[: column - 1]).rstrip()
    marked = f"{before[-_EXCERPT_REACH:]}^{own[column - 1 : column + _EXCERPT_REACH]}"
    message = f"not valid {language}: line {line}, column {column}: {cause}"
    if shown:
        message += f", in {shown!r}"
    for pattern, advice in _SLIPS.items():
        if re.search(pattern, marked):
            return InputError(f"{message}; {advice}")
    return InputError(message)


def check_nesting(root: Any, children: Callable[[Any], Iterable[Any]]) -> None:
    level, depth = [root], 1
    while level := [child for parent in level for child in children(parent)]:
        depth += 1
        limits.NESTING.check(depth)


def _inner_containers(value: object) -> list[object]:
    if not isinstance(value, (dict, list)):
        return []
    members = value.values() if isinstance(value, dict) else value
    return [member for member in members if isinstance(member, (dict, list))]


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise InputError(f"the key {repeated(key for key, _ in pairs)!r} stands twice in one object")
    return found


def repeated(names: Iterable[Parsed]) -> Parsed | None:
    """The first of the names that comes a second time, if any does."""
    seen = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


def require_version(document: object, newest: int) -> None:
    """Refuse a document that a later hesched wrote, before its fields are looked at."""
    version = document.get("version", newest) if isinstance(document, dict) else newest
    require(type(version) in (int, float) and version >= 1, f"version must be a number such as 1, not {version!r}")
    require(
        version in range(1, newest + 1),
        f"format version {version!r} is not one that this hesched reads (up to {newest}); upgrade hesched",
    )


def parse(schema: type[Parsed], document: object) -> Parsed:
    """Check a decoded document against a schema, and name the place of its first fault."""
    try:
        return TypeAdapter(schema).validate_python(document)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and a union fails once for each of its members.
        fault = max(error.errors(), key=lambda each: (each["type"] == "extra_forbidden", len(each["loc"])))
        parts = [part for part in fault["loc"] if not re.fullmatch(r"float|int|str|\w+\[.*\]", str(part))]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
        if fault["type"] == "extra_forbidden":
            raise InputError(f"{place.lstrip('.')}: unknown key") from error
        found = fault["input"]
        shown = "" if isinstance(found, dict | list) else f" (found {found!r})"
        # pydantic would name one of our classes.
        cause = "Input should be a table of keys and values" if fault["type"] == "model_type" else fault["msg"]
        raise InputError(f"{place.lstrip('.')}: {cause}{shown}".removeprefix(": ")) from error
