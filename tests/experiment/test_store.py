"""A results folder is never spoilt: by a stranger's files, by a second sweep, or by a full disk."""

import shutil
import sqlite3
import tracemalloc
import zlib
from contextlib import closing
from pathlib import Path

import pytest

import hesched as hs
from hesched.experiment import store
from hesched.support import limits
from tests.support.processes import FORKING, child, contents, disk_full_at, exit_status

OUT = Path("out")


def sweep(count=1):
    config = {"workloads": [{"generator": "tree", "tasks": 5, "count": count}], "schedulers": ["heft"]}
    return hs.run_experiment(config, OUT, workers=1, progress=False)


def write(name, text):
    return lambda: (OUT / name).write_text(text)


def execute(statement):
    def make():
        with closing(sqlite3.connect(OUT / store.FILE)) as connection:
            connection.execute(statement)

    return make


def begin():
    with store.opened(OUT, create=True):
        pass


STRANGERS = {
    "a table": ([write("results.csv", "precious")], "files that no experiment wrote"),
    "both names": ([write("results.csv", "a"), write("experiment.json", "{}")], "files that no experiment wrote"),
    "an empty store": ([write("results.csv", "a"), write("cases.db", "")], "files that no experiment wrote"),
    "notes": ([write("cases.db", "no database at all")], r"cases\.db: cannot use"),
    "another program's": ([execute("CREATE TABLE guests (name)")], "not the store of an experiment"),
    "ExecTime": ([lambda: hs.ExecTime(OUT / store.FILE).close()], "not the store of an experiment"),
    "a newer store": ([begin, execute("PRAGMA user_version = 99")], r"cases\.db: .*upgrade hesched"),
    "newer results": ([begin, write("experiment.json", '{"version": 99}')], r"experiment\.json: .*upgrade hesched"),
}


@pytest.mark.parametrize("stranger", STRANGERS)
def test_a_folder_that_is_foreign_or_newer_is_refused_and_left_as_it_is(stranger):
    steps, message = STRANGERS[stranger]
    OUT.mkdir()
    for step in steps:
        step()
    before = contents(OUT)
    with pytest.raises(hs.InputError, match=message):
        sweep()
    assert contents(OUT) == before


def test_a_second_process_is_kept_out_until_the_first_has_gone_however_it_went():
    is_inside = FORKING.Event()

    def occupy():
        with store.locked(OUT):
            is_inside.set()
            FORKING.Event().wait()

    with child(occupy):
        is_inside.wait()
        with pytest.raises(hs.InputError, match="another experiment is running"):
            sweep()
    with store.locked(OUT):
        assert not store.is_in(OUT)


def test_a_full_disk_stops_a_sweep_and_keeps_the_cases_that_were_finished(monkeypatch):
    def overfill():
        with (
            pytest.raises(hs.InputError, match=r"cases\.db: cannot use"),
            disk_full_at((OUT / store.FILE).stat().st_size),
        ):
            sweep(200)

    monkeypatch.setattr("hesched.experiment.execution.runner.write_report", lambda subject, path: None)
    first = sweep()
    assert exit_status(overfill) == 0
    with pytest.warns(hs.HeschedWarning, match="199 cases have no row"):
        assert hs.load_results(OUT).equals(first)
    assert sweep().equals(first)


@pytest.mark.slow
def test_a_store_without_the_columns_for_slr_and_speedup_gives_its_plans_and_is_resumed(monkeypatch):
    monkeypatch.setattr("hesched.experiment.execution.runner.write_report", lambda subject, path: None)
    first = sweep()
    for column in ("slr", "speedup", "efficiency", "period", "tardiness", "energy", "misses_deadline", "actual"):
        execute(f"ALTER TABLE outcomes DROP COLUMN {column}")()
    execute("ALTER TABLE outcomes DROP COLUMN metrics")()
    for column in ("second_opinion", "second_opinion_reason", "predicted_s", "doubts"):
        execute(f"ALTER TABLE runs DROP COLUMN {column}")()
    execute("PRAGMA user_version = 1")()
    assert hs.load_case(OUT, first).plan.makespan == first["makespan"][0]
    assert sweep(2)["slr"][1] >= 1


def test_a_sweep_into_a_folder_of_the_first_release_keeps_all_its_cases(monkeypatch):
    monkeypatch.setattr("hesched.experiment.execution.runner.write_report", lambda subject, path: None)
    shutil.copytree(Path(__file__).parents[1] / "released/format-1/results", OUT)
    cases = hs.load_results(OUT).query("status == 'ok'")["case"]
    before = [hs.load_case(OUT, case)[1:] for case in cases]
    assert len(before) == 10
    sweep()
    assert [hs.load_case(OUT, case)[1:] for case in cases] == before
    with store.opened(OUT) as migrated:
        assert {(run.valid, run.second_opinion) for run in migrated.runs().values()} == {(True, None)}


def with_placement(blob):
    case = sweep()["case"][0]
    with closing(sqlite3.connect(OUT / store.FILE)) as connection, connection:
        connection.execute("UPDATE outcomes SET placement = ?", [blob])
    return case


@pytest.mark.slow
def test_a_record_that_unpacks_past_the_limit_is_refused_without_being_held(monkeypatch):
    case = with_placement(zlib.compress(bytes(200_000_000)))
    monkeypatch.setattr(limits.FILE_BYTES, "most", 150_000_000)
    tracemalloc.start()
    with pytest.raises(hs.InputError, match=r"a record in cases\.db: past a limit"):
        hs.load_case(OUT, case)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 60_000_000


@pytest.mark.slow
@pytest.mark.parametrize("content", [b"\xff\x00", b"[" * 100_000])
def test_a_record_that_is_not_json_is_called_damaged(content):
    with pytest.raises(hs.InputError, match=r"a record in cases\.db: it is damaged"):
        hs.load_case(OUT, with_placement(zlib.compress(content)))
