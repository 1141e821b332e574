import re

import pytest

import hesched as hs
from hesched.experiment.config.design import load_design
from tests.support import haste
from tests.support.notebooks import NOTEBOOKS, executed, outputs, stored

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def figures(notebook):
    return [sum("image/png" in output.get("data", {}) for output in cell.outputs) for cell in code_cells(notebook)]


def test_the_index_lists_every_notebook():
    index = (NOTEBOOKS[0].parent / "README.md").read_text()
    assert re.findall(r"\((\S+\.ipynb)\)", index) == [path.name for path in NOTEBOOKS]


def test_the_notebook_on_noise_has_the_shipped_machine_and_sweep(tmp_path):
    root = NOTEBOOKS[0].parents[1]
    machine, sweep = (cell.source for cell in code_cells(stored(NOTEBOOKS[5]))[:2])
    names = {}
    exec(machine + "\n" + sweep.partition("results =")[0], names)
    own = load_design(names["config"], tmp_path, print)
    names["scratch"].cleanup()
    shipped = load_design(root / "experiments/cholesky-under-noise.toml", tmp_path, print)

    def essence(design):
        draws = [(each.scenario, each.seed(0)) for each in design.instances]
        return len(design), draws, [each.id for each in design.contenders], design.instances[0].document()["tasks"]

    assert essence(own) == essence(shipped)
    for key in ("bandwidth", "latency"):
        assert own.instances[0].document()[key] == shipped.instances[0].document()[key]


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs_without_warnings_and_leaves_nothing(path, tmp_path, monkeypatch):
    home, data = tmp_path / "home", tmp_path / "data"
    home.mkdir()
    monkeypatch.setenv("XDG_DATA_HOME", str(data))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    startup = tmp_path / "ipython" / "profile_default" / "startup"
    startup.mkdir(parents=True)
    (startup / "haste.py").write_text(f"import runpy\nrunpy.run_path({haste.__file__!r})['hasten'](setattr)")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = executed(path, home)
    warnings = [line for output in outputs(notebook) for line in re.findall(r".*Warning.*", output.get("text", ""))]
    assert [line for line in warnings if "share a core" not in line] == []  # On one core, that one is the truth.
    assert figures(notebook) == figures(stored(path))
    assert not list(home.iterdir())
    assert not (data / "hesched").exists()


@each_notebook
def test_a_notebook_is_stored_whole_and_small(path):
    notebook = stored(path)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert max(figures(notebook)) == 1
    assert path.stat().st_size < 250_000
    assert not re.search(r"/(home|tmp|Users|var)/|site-packages", str(outputs(notebook)))


@each_notebook
def test_a_notebook_keeps_to_public_names_and_real_links(path):
    notebook = stored(path)
    code = "\n".join(cell.source for cell in code_cells(notebook))
    assert set(re.findall(r"\bhs\.(\w+)", code)) <= set(hs.__all__)
    assert "from hesched" not in code
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert [link for link in re.findall(r"\]\(([^)#:]+)[)#]", prose) if not (path.parent / link).exists()] == []
