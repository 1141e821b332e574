"""Files as people, Windows and spreadsheets save them give the same result, or a message that names the cause."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

import hesched as hs
from tests.files.samples import EXPORT, PLAN, PROBLEM, RESULTS, SAMPLES, YAML, read
from tests.formats.test_task_graphs import HEFT_CSV, new_wfformat, write_heft_csv

pytestmark = pytest.mark.filterwarnings("ignore:.*share a core")

TIMES = "pair_task_exe_time.csv"


@pytest.mark.parametrize("name", SAMPLES)
def test_encodings_line_ends_and_blank_space_change_nothing(name):
    text = SAMPLES[name].text
    expected = read(name, text)
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32"):
        assert read(name, text.replace("\n", "\r\n"), encoding) == expected
    assert read(name, text.replace("\n", "  \n\n \n")) == expected
    assert read(name, text.replace("\n", "\r")) == expected
    assert read(name, "\n \n" + text.rstrip()) == expected


@pytest.mark.parametrize("name", [name for name, sample in SAMPLES.items() if not sample.text.isascii()])
def test_a_windows_code_page_is_named_with_its_line(name):
    text = SAMPLES[name].text
    line = next(number for number, line in enumerate(text.splitlines(), 1) if not line.isascii())
    with pytest.raises(hs.InputError, match=f"{name}: .*line {line} is not UTF-8 text; save the file as UTF-8"):
        read(name, text, "cp1252")


@pytest.mark.parametrize("name", [name for name in SAMPLES if name.endswith((".json", ".xml", ".dot"))])
def test_a_file_that_is_cut_short_is_refused(name):
    text = SAMPLES[name].text
    for end in range(0, len(text), len(text) // 20):
        with pytest.raises(hs.InputError):
            read(name, text[:end])


def resaved(text, delimiter, decimal_mark, title):
    rows = [[re.sub(r"(?<=\d)\.(?=\d)", decimal_mark, cell) for cell in row] for row in csv.reader(text.splitlines())]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([*title, *([*row, "", ""] for row in rows), ["", "", ""]])
    return file.getvalue()


@pytest.mark.parametrize("name", [TIMES, "results.csv", "costs.csv"])
@pytest.mark.parametrize(("delimiter", "decimal_mark"), [(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ",")])
@pytest.mark.parametrize("title", [[], [["Graph 1, in May; final", "", ""], [], ["2025"]]], ids=["plain", "titled"])
def test_a_spreadsheet_may_choose_its_delimiter_and_decimal_mark(name, delimiter, decimal_mark, title):
    text = SAMPLES[name].text
    assert read(name, resaved(text, delimiter, decimal_mark, title)) == read(name, text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("TP;P0;P1\nT0;1.234;2\nT1;9;2\n", "line 2: '1.234' is ambiguous; write 1234 or 1.2340"),
        ("TP;P0;P1\nT0;1,234;2\nT1;9;2\n", "line 2: '1,234' is ambiguous; write 1234 or 1,2340"),
        ("TP;P0;P1\nT0;1.234;2\nT1;9,5;2\n", "line 2: '1.234' is ambiguous"),
        ('TP,P0,P1\nT0,"1,234",2\nT1,9,2\n', "line 2: '1,234' is ambiguous"),
        ("TP;P0;P1\nT0;1.234,5;2\nT1;9;2\n", "line 2: '1.234,5' is not a number"),
        ("TP,P0,P1\nT0,1,5,2\nT1,9,2\n", "line 2 has 4 cells, but the header on line 1 has 3"),
        ("TP,P0,P1\nT0,nan,2\nT1,9,2\n", "task 'T0' costs nan"),
        ("TP,P0,P1\nT1,9,2\nT0,1,2\n", "must list the tasks in one order"),
        ("TP,P_1,P_0\nT0,9,2\nT1,1,2\n", "must list the devices in one order"),
        ("TP P0 P1\nT0 9 2\nT1 1 2\n", "no table with commas, semicolons or tabs"),
    ],
)
def test_a_matrix_is_not_guessed_at(text, cause):
    with pytest.raises(hs.InputError, match=re.escape(cause)):
        read(TIMES, text)


def test_bare_matrices_do_not_lose_their_first_task_and_device():
    bare = dict(zip(HEFT_CSV, ["1,2\n3,4\n", "0,8\n0,0\n", "0,4\n1,0\n"], strict=True))
    write_heft_csv({HEFT_CSV[part]: text for part, text in bare.items()}.get)
    with pytest.raises(hs.InputError, match="line 1 starts with a number; add a header row and a label column"):
        hs.load_problem(TIMES)


def test_results_keep_their_types_through_a_spreadsheet():
    Path("experiment.json").write_text('{"swept": ["ccr", "speeds"], "text_columns": ["speeds"]}')
    header = "case;problem;workload;instance;platform;scheduler;ccr;speeds;status;makespan;valid"
    Path("results.csv").write_text(f"sep=;\n{header}\nc;p;w;0;x;he;0,1;1,4;ok;1,5E-05;TRUE\nd;p;w;0;x;he;1;1;ok;2;\n")
    frame = hs.load_results(".")
    assert frame[["instance", "ccr", "speeds", "makespan"]].values.tolist() == [[0, 0.1, "1,4", 1.5e-5], [0, 1, "1", 2]]
    assert frame["valid"].eq(True).tolist() == [True, False]


def test_a_capitalised_size_is_not_taken_for_none():
    text = "digraph { node [size=1] a -> b [Size=5] }"
    assert read("graph.dot", text) == read("graph.dot", text.lower())


def test_the_columns_of_results_may_be_capitalised():
    header, rows = RESULTS.split("\n", 1)
    assert read("results.csv", f"{header.title()}\n{rows}") == read("results.csv", RESULTS)


@pytest.mark.parametrize(
    "retyped", [str.upper, lambda header: header.replace("_", " ").title()], ids=["upper", "words"]
)
def test_retyped_headings_lose_no_draw_metric_or_missed_deadline(retyped):
    shutil.copytree(Path(__file__).parents[1] / "released/second-release/noisy", ".", dirs_exist_ok=True)
    expected = hs.load_results(".")
    header, rows = Path("results.csv").read_text().split("\n", 1)
    Path("results.csv").write_text(f"{retyped(header)}\n{rows}")
    assert hs.load_results(".").columns.tolist() == header.split(",")
    assert hs.load_results(".").equals(expected)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("problem.json", '{"latency": 0,5}', """in '{"latency": 0,5}'; write a decimal point"""),
        ("problem.json", '{"devices": ["a",\n]}', "remove the last comma"),
        ("problem.json", '{"devices": ["a"; "b"]}', "put commas between values"),
        ("problem.json", "// mine\n{}", "remove the comment"),
        ("plan.json", "My plan\n{}", "line 1, column 1: Expecting value, in 'My plan'"),
        ("board.toml", "\nlatency = 0,5", "in 'latency = 0,5'; write a decimal point"),
        ("sweep.toml", "workloads = [{ccr = 0,5}]", "write a decimal point"),
        ("graph.dot", "digraph { a [size=1,5] }", "'5' stands alone among the attributes; write a decimal point"),
        ("flow.xml", "\n<?xml version='1.0'?>\nMy flow", "line 3, column 1: syntax error, in 'My flow'"),
        ("sweep.yaml", "seed: 1\n---\nseed: 2", "expected a single document"),
        ("board.toml", "name = “a”", "use straight quotes"),
        ("sweep.toml", 'name =\xa0"a"', "line 1, column 7: Invalid value, in 'name =\\xa0"),
        ("sweep.yaml", "seed: 1\n\tname: a", "in '\\tname: a'"),
        ("sweep.yaml", "seed: 1\nname:\xa0a", "line 2 has a no-break space"),
        ("sweep.yaml", YAML.replace("    ccr", "\xa0\xa0\xa0\xa0ccr"), "line 5 has a no-break space"),
        ("plan.json", '{"version": "1"}', "version must be a number such as 1, not '1'"),
        (TIMES, "TP,P0\nT0,x\n", "line 2: 'x' is not a number"),
    ],
    ids=lambda value: value[:30],
)
def test_a_slip_in_typing_is_shown(name, text, cause):
    with pytest.raises(hs.InputError, match=f"^{name}: (?!{name}).*{re.escape(cause)}"):
        read(name, text)


def edited(document, **changes):
    return json.dumps(document | changes)


def run_twice():
    document = new_wfformat()
    document["workflow"]["execution"]["tasks"].append({"id": "a", "runtimeInSeconds": 7})
    return json.dumps(document)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("results.csv", RESULTS[:-14], "line 4 has 8 cells"),
        ("results.csv", RESULTS.replace("12.5", "#VALUE!"), "makespan: line 2: '#VALUE!' is not a number"),
        ("results.csv", RESULTS.replace("True,False", "True,FALSCH"), "valid: line 4: 'FALSCH' is neither"),
        ("results.csv", RESULTS.replace("valid", "makespan"), "two columns are named 'makespan'"),
        ("results.csv", RESULTS + "Total,,,,,,,13.734,,\n", "line 5 has no problem"),
        (
            "results.csv",
            RESULTS.replace("valid", "note").replace(",True\n", ',"see\n').replace('"manual:default=d0,t1=d1"', "he"),
            "line 2: a quote is never closed",
        ),
        ("export.json", SAMPLES["export.json"].text.replace("2025-01-01", "01/02/2025"), "recorded_at must be like"),
        ("export.json", edited(EXPORT, timings=EXPORT["timings"] * 2), "Add has two lists of samples in the batch 'u'"),
        ("sweep.yaml", YAML + "seed: 010", "line 8, column 7: 010 is ambiguous"),
        ("sweep.yaml", YAML.replace("[3, 4]", "[1,000]"), "000 is ambiguous"),
        ("sweep.yaml", YAML + "time_limit: 1:30", "1:30 is ambiguous"),
        ("sweep.yaml", YAML + "execute: !!bool 2", "line 8, column 10: this is not a valid bool"),
        ("sweep.yaml", YAML + 'db: "\\ud800"', "half a character"),
        ("graph.dot", "digraph { node [size=1] job-1 -> job-2 }", "expected a name, but found '-'"),
        ("graph.dot", "digraph { node [size=1] a -> subgraph s b }", "expected '{'"),
        ("graph.dot", 'digraph { a [size="1,5"] }', "its size must be a finite number, not '1,5'"),
        ("graph.stg", "4\n0 0 0\n1 4 1 0\n2 7 1 0\n3 0 1 1\n", "line 5: this row must follow task 2"),
        ("graph.stg", "2\n0 0 0\n0 4 0\n2 7 1 0\n3 0 1 2\n", "task 0 has two rows"),
        ("flow.xml", SAMPLES["flow.xml"].text.replace('"input"', '"imput"'), "job 'c': unknown link 'imput'"),
        ("new.json", run_twice(), "task 'a' stands twice"),
        ("problem.json", edited(PROBLEM, memories=["host", "host"]), "two memories are named 'host'"),
        ("problem.json", edited(PROBLEM, company={"fetch": float("nan")}), "company.fetch: "),
        ("problem.json", edited(PROBLEM, overheads={"entre": 1}), "overheads.entre: "),
        ("plan.json", edited(PLAN, kind="Trace"), "kind must be plan or trace"),
        ("plan.json", edited(PLAN, lower_bound=float("nan")), "the lower bound cannot be nan"),
        ("plan.json", edited(PLAN, transfers=[PLAN["transfers"][0] | {"size": -1}]), "cannot have size -1"),
        ("plan.json", edited(PLAN, tasks=[PLAN["tasks"][0] | {"bakend": "numpy"}]), "tasks[0].bakend: "),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_what_could_be_misread_is_refused(name, text, cause):
    with pytest.raises(hs.InputError, match=f"^{name}: .*{re.escape(cause)}"):
        read(name, text)
