import re

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import hesched as hs
from hesched.experiment.results import COLUMNS
from tests.support.scores import FAILS, results_of

NAMES = [
    *("<script>alert(1)</script>", "$x^2$", "a|b", "a\\|b", "\\input{x}\\", "=1+1", "100%", "#1 & ~2~", "&amp;"),
    *(
        "_a_",
        "a_b_c",
        "__init__",
        "**b**",
        "`c`",
        "[d](e)",
        "![f]",
        "(g)",
        "~~h~~",
        "--seed",
        "\"i\" 'j'",
        "!`",
        "a,,b",
    ),
    *("NA", "007", "1e5", "nan", "é", "задача", "任务"),
]


def rendered(markdown):
    """The cells' text as a Markdown parser sees it, which must have found no markup in them."""
    rows = []
    for token in MarkdownIt().enable(["table", "strikethrough"]).parse(markdown):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            assert {child.type for child in token.children} <= {"text"}
            rows[-1].append("".join(child.content for child in token.children))
    return rows


def latex_cells(frame):
    rows = [line.removesuffix(r" \\") for line in hs.to_latex(frame).splitlines() if line.endswith(r" \\")]
    return [[cell.strip() for cell in row.split(" & ")] for row in rows]


def test_a_small_table_in_both_languages():
    frame = pd.DataFrame(
        {
            "scheduler": ["heft", "my_own"],
            "failed": [0, 12],
            "to_best": [1.03125, np.inf],
            "to_best_low": [1.0, np.nan],
            "to_best_high": [1.0567, np.nan],
            "p": [2e-9, 0.0412],
        }
    )
    assert hs.to_markdown(frame).splitlines() == [
        "| scheduler | failed |        ratio to best |       p |",
        "| --------- | -----: | -------------------: | ------: |",
        "| heft      |      0 | 1.031 [1.000, 1.057] | < 0.001 |",
        "| my_own    |     12 |                    ∞ |   0.041 |",
    ]
    assert hs.to_latex(frame).splitlines() == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"scheduler & failed &        ratio to best &         p \\",
        r"\midrule",
        r"heft      &      0 & 1.031 [1.000, 1.057] & $< 0.001$ \\",
        r"my\_own   &     12 &             $\infty$ &     0.041 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_names_stay_text_in_markdown():
    assert rendered(hs.to_markdown(pd.DataFrame([NAMES], columns=NAMES))) == [NAMES, NAMES]
    assert "\\$x^2\\$" in hs.to_markdown(pd.DataFrame({"name": NAMES}))


def test_names_stay_text_in_latex():
    cells = [cell for (cell,) in latex_cells(pd.DataFrame({"name": NAMES}))[1:]]
    written = dict(zip(NAMES, cells, strict=True))
    assert written["\\input{x}\\"] == r"\textbackslash{}input\{x\}\textbackslash{}"
    assert written["$x^2$"] == r"\$x\textasciicircum{}2\$"
    assert written["--seed"] == "-{}-seed"
    assert [written[name] for name in ("007", "1e5", "NA", "任务")] == ["007", "1e5", "NA", "任务"]
    for cell in cells:
        assert not cell.startswith(("[", "*", "("))
        assert not set(re.sub(r"\\text[a-z]+|\\char34|\\[#$%&_{}]", "", cell)) & set("\\#$%&_^~<>|\"'`")


def test_a_line_break_stays_in_its_cell():
    frame = pd.DataFrame({"status": ["failed:\n\nwhy"]})
    assert rendered(hs.to_markdown(frame)) == [["status"], ["failed:\\n\\nwhy"]]
    assert len(latex_cells(frame)) == 2


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([0.1, 1.0, 10.0, np.nan], ["0.1", "1", "10", ""]),
        ([1.0, 1.23456, 9.99996], ["1.000", "1.235", "10.00"]),
        ([123456.7, 1.23456e-7, -0.00123456], ["123457", "1.235e-07", "-0.001235"]),
        ([1e7, 1048576.0], ["1e+07", "1048576"]),
        ([2**62 + 1, 3], [str(2**62 + 1), "3"]),
        ([True, False, None], ["True", "False", ""]),
        ([2, "auto"], ["2", "auto"]),
        (pd.array([7, None], dtype="Int64"), ["7", ""]),
    ],
)
def test_numbers_are_rounded_but_counts_and_settings_are_not(values, shown):
    assert rendered(hs.to_markdown(pd.DataFrame({"x": values})))[1:] == [[cell] for cell in shown]


def test_digits_signs_and_exponents():
    frame = pd.DataFrame({"x": [1.23456e-7, -2.3456, 1.23456e10 + 0.5]})
    assert latex_cells(frame)[1:] == [[r"$1.235 \times 10^{-7}$"], ["$-2.346$"], [r"$1.235 \times 10^{10}$"]]
    assert rendered(hs.to_markdown(frame, digits=2))[2] == ["-2.3"]


def test_labels_of_rows_are_kept_and_their_numbers_are_not():
    table = hs.ratios(results_of({"a": [1, 1], "b": [2, FAILS]}, ccr=[1, 5]), by="ccr")
    assert rendered(hs.to_markdown(table[table["failed"] > 0][["scheduler"]])) == [["scheduler"], ["b"]]
    pivot = table.pivot(index="scheduler", columns="ccr", values=["failed"])
    assert rendered(hs.to_markdown(pivot)) == [["scheduler", "failed 1", "failed 5"], ["a", "0", "0"], ["b", "0", "1"]]
    assert rendered(hs.to_markdown(pd.Series({"a": 1}, name="n"))) == [["", "n"], ["a", "1"]]


def test_empty_frames_and_bad_input():
    assert hs.to_markdown(pd.DataFrame()) == hs.to_latex(pd.DataFrame()) == ""
    assert rendered(hs.to_markdown(pd.DataFrame(columns=["a", "b"]))) == [["a", "b"]]
    with pytest.raises(hs.InputError, match="must be of type DataFrame"):
        hs.to_latex("results.csv")
    with pytest.raises(hs.InputError, match="digits"):
        hs.to_markdown(pd.DataFrame(), digits=0)


def test_hescheds_columns_are_headed_in_words_and_a_users_are_not_touched():
    results = results_of({"a": [1, 2], "b": [2, 3]}, out_degree=[1, 1])
    for table in (hs.ratios(results), hs.pairwise(results), pd.DataFrame(columns=COLUMNS)):
        assert "_" not in "".join(latex_cells(table)[0])
    table = hs.ratios(results, by="out_degree").assign(my_s=1)
    assert rendered(hs.to_markdown(table[["out_degree", "left_out", "to_best_low", "my_s"]]))[0] == [
        *("out_degree", "left out", "ratio to best (low)", "my_s")
    ]


@pytest.mark.parametrize("write", [hs.to_markdown, hs.to_latex])
def test_a_table_is_saved_to_a_path(write, tmp_path):
    frame = pd.DataFrame({"name": ["é"]})
    assert write(frame, path="table.txt") == write(frame) == (tmp_path / "table.txt").read_text(encoding="utf-8")
    with pytest.raises(hs.InputError, match="below"):
        write(frame, path="table.txt/below")


def bold_cells(frame, **options):
    rows = hs.to_latex(frame, **options).splitlines()[4:-2]
    return [[n for n, cell in enumerate(row.split(" & ")) if "textbf" in cell or "boldmath" in cell] for row in rows]


def test_the_best_of_each_group_is_bold_as_it_is_printed():
    frame = pd.DataFrame(
        {
            "ccr": [1, 1, 1, 5, 5],
            "scheduler": list("abcab"),
            "problems": [4, 4, 4, 2, 2],
            "best": [3, 1, 0, 0, 2],
            "to_best": [1.00011, 1.00012, 1.3, float("inf"), 1.5],
        }
    )
    assert bold_cells(frame) == [[]] * 5
    assert bold_cells(frame, bold=True) == [[3, 4], [4], [], [], [3, 4]]
    assert bold_cells(frame, bold=True, digits=6, by=()) == [[3, 4], [], [], [], []]
    assert bold_cells(frame, bold={"to_best": "max"}) == [[], [], [4], [], [4]]
    with_interval = frame.assign(to_best_low=1.0, to_best_high=2.0)
    assert r"\textbf{1.500} [1.000, 2.000]" in hs.to_latex(with_interval, bold=True)
    assert "**1.500** [1.000, 2.000]" in hs.to_markdown(with_interval, bold=True)


def test_a_pivots_best_is_found_across_and_its_index_takes_no_part():
    pivot = pd.DataFrame({"a": [3e-9, 5, None], "b": [4, 2, None]}, pd.Index([0, 1, 2], name="ccr"))
    assert bold_cells(pivot, bold="min", across=True) == [[1], [2], []]
    assert bold_cells(pivot, bold="max") == [[2], [1], []]
    assert r"{\boldmath$3 \times 10^{-9}$}" in hs.to_latex(pivot, bold="min")
    for bold, message in ((True, "say which is best"), ("least", "not 'least'"), ({"c": "min"}, "unknown column")):
        with pytest.raises(hs.InputError, match=message):
            hs.to_latex(pivot, bold=bold)


def test_only_the_labels_that_are_given_are_raw():
    frame = pd.DataFrame({"scheduler": ["my_own", "$x$"], "to_best": [1.5, 2.5]})
    labelled = hs.to_latex(frame, labels={"my_own": r"\textsc{Own}", "to_best": r"$\rho$", "absent": "&"})
    assert [line.split() for line in labelled.splitlines()[2:6] if "&" in line] == [
        ["scheduler", "&", r"$\rho$", r"\\"],
        [r"\textsc{Own}", "&", "1.5", r"\\"],
        [r"\$x\$", "&", "2.5", r"\\"],
    ]
    assert "\n$x$ " in hs.to_latex(frame, escape=False)
