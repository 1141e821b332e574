"""The manual's examples, each page's in order, in one folder.

A block is a file if it opens with a file's name, or follows a comment that is one. Other Python blocks run, and so do
the commands in shell and console blocks. The output that a page shows, in a console block or in a text block after
Python, must be what is printed, unless the comment "output varies" stands before it.

One small network stands in for the zoo's, which have tests of their own.
"""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import hesched as hs
from hesched.cli import main
from hesched.scheduling import scheduler as registry
from hesched.workloads.zoo import zoo_model
from tests.support.models import inception_block, saved

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WORKFLOW = """<adag><job id="a" runtime="2"><uses file="f" link="output" size="9"/></job>
<job id="b" runtime="3"><uses file="f" link="input" size="9"/></job>
<child ref="b"><parent ref="a"/></child></adag>"""
ONE_TYPES = "Conv2D", "MaxPool2D", "AvgPool2D", "Concat", "Reshape", "FullyConnected", "Softmax"
BLOCK = re.compile(
    r"^(?:<!-- (?P<comment>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<text>.*?)^```"
    r"(?:\n\n(?P<varies><!-- output varies -->\n)?```text\n(?P<output>.*?)^```)?",
    re.DOTALL | re.MULTILINE,
)


def commands(block):
    return re.findall(r"^hesched .*", block, re.MULTILINE)


def has_examples(page):
    blocks = BLOCK.finditer(page.read_text())
    return any(block["language"] in ("python", "console") or commands(block["text"]) for block in blocks)


def file_named_by(block):
    named = re.fullmatch(r"(\S+\.\w+)", block["comment"] or "") or re.match(r"# (\S+\.\w+)\n", block["text"])
    return named[1] if named else None


def run_command(line, capsys):
    """Run a line such as `SWITCH=1 hesched ...`, and return what it prints."""
    switches, _, arguments = line.partition("hesched ")
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch:
        for switch in switches.split():
            patch.setenv(*switch.split("="))
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(arguments, comments=True))
    printed = capsys.readouterr()
    assert not ended.value.code, (line, printed.err)
    return printed.out


def assert_shows(shown, printed):
    """A line of three dots stands for any lines."""
    pattern = "".join("(.*\n)*" if line == "..." else re.escape(line) + " *\n" for line in shown.splitlines())
    assert re.fullmatch(pattern + "\n*", printed), f"The page shows\n{shown}\nbut the example prints\n{printed}"


@pytest.fixture
def readers_files(monkeypatch):
    """What the pages suppose that their reader has."""
    shutil.copytree(ROOT / "data", "data")
    saved(inception_block("batch"), "model.onnx")
    Path("Montage_25.xml").write_text(WORKFLOW)
    times = {name: {"0": [[1000, 10]]} for name in ONE_TYPES}
    Path("exec_time.json").write_text(json.dumps({"cpu": times, "acl_cl": times}))
    monkeypatch.setattr("hesched.workloads.loading.zoo_graph", lambda name, shapes: hs.load_graph(inception_block()))
    monkeypatch.setattr(registry, "_USERS", {})


@pytest.mark.slow
@pytest.mark.usefixtures("readers_files")
@pytest.mark.parametrize("page", [page for page in PAGES if has_examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_and_print_what_they_say(page, capsys):
    if page.name == "learning.md":
        pytest.importorskip("gymnasium")
    run_page(page, capsys)


@pytest.mark.slow
def test_the_tutorial_for_a_board_takes_a_real_network_to_parts_that_fit(capsys):
    saved(zoo_model("squeezenet"), "model.onnx")
    run_page(ROOT / "docs" / "your-board.md", capsys)
    problem = hs.load_problem("hesched-out/planned.problem.json")
    best, *others = (hs.load_plan(f"hesched-out/{name}.plan.json") for name in ("search", "he", "heft", "fastest"))
    assert best.makespan <= min(other.makespan for other in others)
    assert 0 < hs.memory_use(problem, best)[1].peak <= 3_000_000 < problem.pools.resident.sum()
    with Path("parts/placement.csv").open() as file:
        on_npu = {row["type"] for row in csv.DictReader(file) if row["device"] == "npu"}
    assert {"Conv"} <= on_npu <= {"Conv", "Relu", "MaxPool"}


def run_page(page, capsys):
    scope = {}
    for block in BLOCK.finditer(page.read_text()):
        language, text = block["language"], block["text"]
        if name := file_named_by(block):
            Path(name).write_text(text)
        elif language == "python":
            capsys.readouterr()
            exec(text, scope)
            printed = capsys.readouterr().out
            assert set(re.findall(r"^print\(.*# ([\d\[].*)", text, re.MULTILINE)) <= set(printed.splitlines())
            if block["output"] and not block["varies"]:
                assert_shows(block["output"], printed)
        elif language == "console":
            command, _, shown = text.removeprefix("$ ").partition("\n")
            printed = run_command(command, capsys)
            if block["comment"] != "output varies":
                assert_shows(shown, printed)
        elif language == "sh":
            for command in commands(text):
                run_command(command, capsys)
