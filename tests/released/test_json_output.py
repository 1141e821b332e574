"""Programs read what ``--json`` prints, so every key that a release printed is still there.

``json_keys.json`` has a command line for the files of ``second-release/``, and the paths of its keys. Only add to it.
"""

import json
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "json_keys.json").read_text())


def key_paths(value):
    """``tasks.name`` is the key ``name`` in an element of the list ``tasks``."""
    if isinstance(value, list):
        return {path for element in value for path in key_paths(element)}
    members = value.items() if isinstance(value, dict) else ()
    return {path for key, inner in members for path in (key, *(f"{key}.{rest}" for rest in key_paths(inner)))}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hesched.HeschedWarning")
@pytest.mark.parametrize("line", RELEASED)
def test_a_command_still_prints_every_key(hesched, line):
    shutil.copytree(HERE / "second-release", ".", dirs_exist_ok=True)
    outcome = hesched(f"{line} --json")
    assert outcome.status == 0, outcome
    assert set(RELEASED[line].split()) - key_paths(outcome.json) == set()
