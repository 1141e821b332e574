import numpy as np
import pytest

import hesched as hs
from hesched.support import limits

JOB_SHOP = """2 3
2  1 0 4  2 1 3 2 5
1  1 2 6
"""
OLDER = """2\t3\t1.33
2  1 1 4  2 2 3 3 5
1  1 3 6
"""
COST = [[4, np.inf, np.inf], [np.inf, 3, 5], [np.inf, np.inf, 6]]


@pytest.fixture
def load(tmp_path):
    def load(text, name="shop.txt"):
        (tmp_path / name).write_text(text)
        return hs.load_problem(tmp_path / name)

    return load


@pytest.mark.parametrize("name", ["shop.txt", "shop.fjs", "shop", "shop.json"])
@pytest.mark.parametrize(
    ("text", "first"),
    [
        (JOB_SHOP, 0),
        (OLDER, 1),
        (OLDER.replace("\t1.33", ""), 1),
        (OLDER.replace("1.33", "1,33"), 1),
        (JOB_SHOP.replace("2 3\n", "2 3 1\n"), 0),
        ("# a shop\n\n" + JOB_SHOP.replace("\n", " # note\n\n"), 0),
        (JOB_SHOP.replace("3 2 5", "3\n2 5"), 0),
    ],
)
def test_both_forms_give_the_same_chains(load, text, first, name):
    problem = load(text, name)
    assert problem.cost.tolist() == COST
    assert [problem.predecessors(task) for task in range(3)] == [[], [0], []]
    assert problem.devices == (("m0", "m1", "m2"), ("m1", "m2", "m3"))[first]
    assert problem.tasks == (("j0.0", "j0.1", "j1.0"), ("j1.1", "j1.2", "j2.1"))[first]
    assert hs.schedule(problem, "heft").makespan == 7


@pytest.mark.parametrize(
    ("header", "name", "column"), [("1 3", "a.txt", 1), ("1 3 1", "a.txt", 0), ("1 3", "a.fjs", 0)]
)
def test_the_form_says_how_machines_count_where_neither_end_is_used(load, header, name, column):
    problem = load(f"{header}\n1 1 1 7\n", name)
    assert problem.cost.argmin() == column
    assert problem.devices[column] == "m1"


@pytest.mark.parametrize("first_row", ["1 1 0", "1 1 1 0"])
def test_stg_that_counts_processors_is_no_job_shop(load, first_row):
    assert load(f"2 3\n{first_row}\n2 4 1 1\n3 0 1 2\n").tasks == ("1", "2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("jobs machines\n", "starts with a line that counts its jobs and its machines"),
        ("1 0\n1 1 0 4\n", "line 1: a job shop needs a machine"),
        (JOB_SHOP.replace("2 3", "3 3"), "counts 3 jobs, but there are 2"),
        (JOB_SHOP + "1 1 0 1\n", "line 4: the first line counts 2 jobs, but more follows"),
        (JOB_SHOP[:-2], "line 3: the file ends within a job"),
        (JOB_SHOP.replace("2 5", "2 5 9"), "line 2: more numbers follow the last operation"),
        (JOB_SHOP.replace("1 2 6", "0"), "line 3: an operation has no machine"),
        (JOB_SHOP.replace("1 2 6", "1 3 6"), "line 3: there is no machine 3: there are 3, counted from 0"),
        (OLDER.replace("1 3 6", "1 4 6"), "line 3: there is no machine 4: there are 3, counted from 1"),
        (JOB_SHOP.replace("1 2 6", "1 1.5 6"), "line 3: a machine must be a whole number, not '1.5'"),
        (JOB_SHOP.replace("6", "-6"), "line 3: a time must not be negative"),
        (JOB_SHOP.replace("6", "nan"), "line 3: its time must be a finite number"),
        (f"{'9' * 5000} 3\n", "past a limit: .* tasks"),
        ("1 10001\n", "past a limit: .* devices"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_is_named(load, text, message):
    with pytest.raises(hs.InputError, match=message):
        load(text, "shop.fjs")


def test_operations_count_against_the_limit(load, monkeypatch):
    monkeypatch.setattr(limits.TASKS, "most", 2)
    with pytest.raises(hs.InputError, match="at least 3 tasks"):
        load(JOB_SHOP)


def test_a_machine_that_is_listed_twice_takes_the_shorter_time(load):
    with pytest.warns(UserWarning, match="lists a machine twice"):
        assert load("1 1\n1 3 0 5 0 2 0 4\n").cost.tolist() == [[2]]
