"""What users attach to their tasks. hesched only carries it, so its one rule is that a problem file can hold it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hesched.support import limits
from hesched.support.errors import InputError, located, require, require_type

_DEPTH_IN_FILE = 4


def plain_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy, as it would come back from a file: numpy's numbers are Python's, and arrays and tuples are lists."""
    require_type("its attributes", attributes, Mapping)
    plain = {}
    for name, value in attributes.items():
        require_type("an attribute's name", name, str)
        with located(f"attribute {name!r}"):
            plain[name] = _plain(value, _DEPTH_IN_FILE)
    return plain


def _plain(value: object, depth: int) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | Mapping):
        limits.NESTING.check(depth + 1)
    if isinstance(value, list | tuple):
        return [_plain(each, depth + 1) for each in value]
    if isinstance(value, Mapping):
        require(all(isinstance(key, str) for key in value), "the keys of a dict must be text")
        return {key: _plain(each, depth + 1) for key, each in value.items()}
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    shown = value if isinstance(value, float) else f"a {type(value).__name__}"
    raise InputError(f"a problem file cannot hold {shown}; give text, finite numbers, or lists and dicts of those")
