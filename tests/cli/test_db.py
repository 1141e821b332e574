from pathlib import Path

import pytest

from hesched.backends.backend import Backend
from tests.support.models import inception_block, saved

pytestmark = pytest.mark.filterwarnings("ignore:.*share a core")


@pytest.fixture
def theirs(hesched, monkeypatch):
    """A plan made on another machine, with another version of the kernels, which also left theirs.db."""
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("hesched.devices.loading.core_hardware", lambda core: "Faraway 9000")
        elsewhere.setattr(Backend, "source", lambda backend, op_type: "older")
        return hesched("schedule block.onnx --platform emulated --db theirs.db --json").json


def test_planning_on_a_recorded_platform_changes_nothing_and_runs_nothing(hesched, theirs):
    before, flags = Path("theirs.db").read_bytes(), "--platform recorded --db theirs.db"
    assert hesched(f"schedule block.onnx {flags} --json").json == theirs
    assert {row["measured_s"] for row in hesched(f"compare block.onnx {flags} --json").json} == {None}
    assert "Faraway 9000" in hesched(f"devices {flags}").out
    saved(inception_block(batch=2), "larger.onnx")
    for line, cause in [
        ("schedule larger.onnx", "no time for op 'stem'"),
        ("run block.onnx", "not run"),
        ("profile block.onnx --refresh", "not run"),
    ]:
        status, _, err = hesched(f"{line} {flags}")
        assert status == 2
        assert cause in err
    assert Path("theirs.db").read_bytes() == before


def test_after_a_merge_a_platform_is_chosen_by_name_or_id(hesched, theirs):
    assert hesched("profile block.onnx --platform single").status == 0
    assert hesched("db merge theirs.db --json").json["samples_added"] > 0
    assert hesched("db merge theirs.db --json").json["samples_added"] == 0
    ids = {platform["name"]: platform["id"] for platform in hesched("db list --json").json["platforms"]}
    assert "say which recorded platform" in hesched("schedule block.onnx --platform recorded").err
    for which in ("emulated", ids["emulated"]):
        assert hesched(f"schedule block.onnx --platform recorded:{which} --json").json == theirs


def test_show_and_forget_select_the_same_timings(hesched, theirs):
    flags = "--op Conv --backend numba --hardware faraway --db theirs.db"
    shown = hesched(f"db show {flags} --json").json
    assert len(shown) == 2 * 4
    assert "emulated: slowdown 1.5" in hesched(f"db show {flags}").out
    assert hesched(f"db forget {flags} --json").json["timings_forgotten"] == len(shown)
    assert hesched(f"db show {flags} --json").json == []
    assert "Faraway 9000" in hesched("db list --db theirs.db").out


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "compare", "schedule", "profile"])
def test_every_output_of_an_emulated_platform_says_so(hesched, command):
    Path("board.toml").write_text('[[devices]]\nname = "cpu"\nslowdown = 1.1')
    assert "[emulated]" in hesched(f"{command} block.onnx --platform board.toml").out
    assert '"emulated": true' in hesched(f"{command} block.onnx --platform board.toml --json").out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("db list --db absent.db", "absent.db: there is no such database"),
        ("db merge absent.db", "absent.db: there is no such database"),
        ("db merge export.json", "'hesched db import' reads exports"),
        ("db import block.onnx", "block.onnx: line 1 is not UTF-8"),
        ("db forget", "say what to forget"),
        ("db forget --all --op Conv", "say what to forget"),
        ("db export own.db", "own.db is a database, and would be lost"),
        ("db forget --kind links", "did you mean 'link'"),
        ("db export own.db --db own.db", "one of this command's inputs"),
        ("schedule block.onnx --platform recorded --db own.db", "no platform has been profiled"),
    ],
)
def test_bad_input(hesched, line, cause):
    assert hesched("db export export.json").status == hesched("db import export.json --db own.db").status == 0
    status, _, err = hesched(line)
    assert status == 2
    assert cause in err
    assert not Path("absent.db").exists()
