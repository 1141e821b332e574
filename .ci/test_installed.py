"""hesched as a user gets it: built, installed in a clean environment, made read-only, and run from elsewhere.

These take minutes and download packages, so they are apart from ``make test``.
"""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(900)

ROOT = Path(__file__).parents[1]
# Without its capabilities, root is bound by a file's mode like any other owner.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []

USERS_SCRIPT = """
import hesched as hs

plan = hs.schedule(hs.load_problem("problem.json"), "heft")
reveal_type(plan.makespan)
hs.schedule(plan, "heft")
"""


def run(*command, folder, home=None, status=0):
    """With a home, as a new user there, who has none of our settings."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MYPYPATH")}
    if home:
        command, environment = (*UNPRIVILEGED, *command), {"HOME": str(home), "PATH": os.environ["PATH"]}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def sources(*folders):
    paths = (path.relative_to(ROOT) for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file())
    return {str(path) for path in paths if not {"__pycache__", "hesched-out"} & set(path.parts)}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The wheel is built from the sdist, so it shows what either lacks."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, folder=folder)
    return folder


@pytest.fixture(scope="module", params=["from_wheel", "from_git"])
def venv(request, dist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    source = next(dist.glob("*.whl")) if request.param == "from_wheel" else f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", folder, folder=folder)
    run(folder / "bin/pip", "install", "--no-compile", source, folder=folder)
    (package,) = folder.glob("lib/*/site-packages/hesched")
    run("chmod", "-R", "a-w", package, folder=folder)
    run("touch", package / "probe", folder=folder, home=folder, status=1)
    yield folder
    run("chmod", "-R", "u+w", package, folder=folder)
    run("rm", "-rf", folder, folder=dist)


def demo(venv, folder, home):
    done = run(venv / "bin/hesched", "demo", "--json", folder=folder, home=home)
    assert {row["valid"] for row in json.loads(done.stdout)} == {True}
    assert {"gantt.png", "report.html"} <= {path.name for path in (folder / "hesched-out").iterdir()}
    return done


def test_the_wheel_holds_the_package_and_its_licence(dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    about = {name for name in names if ".dist-info/" in name}
    assert names - about == sources("hesched") >= {"hesched/py.typed", "hesched/__init__.pyi"}
    assert any(name.endswith("/licenses/LICENSE") for name in about)


def test_the_sdist_holds_what_builds_tests_and_documents_it(dist):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    loose = {".gitignore", "LICENSE", "Makefile", "PKG-INFO", "README.md", "pyproject.toml"}
    assert names == loose | sources(".ci", "data", "docs", "experiments", "hesched", "notebooks", "tests")


def test_the_demo_runs_and_its_second_run_compiles_nothing(venv, tmp_path):
    def cached():
        return {path: path.stat().st_mtime_ns for path in home.rglob("*.nb[ci]")}

    (home := tmp_path / "home").mkdir()
    demo(venv, tmp_path, home)
    first = cached()
    demo(venv, tmp_path, home)
    assert first
    assert cached() == first
    assert list(home.rglob("exectime.db"))


def test_the_demo_runs_with_no_home_to_write_to(venv, tmp_path):
    (home := tmp_path / "home").mkdir(mode=0o555)
    warnings = demo(venv, tmp_path, home).stderr
    assert "NUMBA_CACHE_DIR" in warnings
    assert "--db" in warnings


def test_the_emulated_platform_is_there(venv, tmp_path):
    done = run(venv / "bin/hesched", "devices", "--platform", "emulated", "--json", folder=tmp_path, home=tmp_path)
    assert json.loads(done.stdout)["emulated"]


def test_every_public_name_loads_without_the_extras(venv, tmp_path):
    script = "from hesched import *; SchedulingEnv(Problem.from_arrays([[1]]))"
    done = run(venv / "bin/python", "-c", script, folder=tmp_path, home=tmp_path, status=1)
    assert "the gym extra: pip install 'gymnasium" in done.stderr.splitlines()[-1]


def test_a_users_mypy_sees_our_types(venv, tmp_path):
    (tmp_path / "script.py").write_text(USERS_SCRIPT)
    mypy = (sys.executable, "-m", "mypy", "--strict", "--python-executable", venv / "bin/python", "script.py")
    revealed, mistake, _summary = run(*mypy, folder=tmp_path, status=1).stdout.splitlines()
    assert revealed.endswith('float"')
    assert 'script.py:6: error: Argument 1 to "schedule" has incompatible type "Plan"' in mistake
