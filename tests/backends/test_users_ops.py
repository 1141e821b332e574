import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import hesched as hs
from hesched.graph.feeds import random_feeds
from hesched.support.digests import code_digest
from tests.support.extending import COMMANDS, FILES

X = np.array([[1, -2, 3], [4, 5, -6]], np.float32)


def graph_of(op, **attributes):
    build = hs.GraphBuilder()
    results = build.op(op, build.input("x", X.shape), name="y", **attributes)
    for result in results if isinstance(results, tuple) else [results]:
        build.output(result)
    return build.build()


def run(graph, backend):
    with hs.compile(graph, "single", hs.ManualScheduler(backend)) as model:
        return [value.tolist() for value in model.run({"x": X}).values()]


def validated(graph, backend, db):
    return hs.compare(graph, f"manual:default={backend}", "single", db).rows[0].validation


@pytest.mark.slow
def test_the_manuals_op_runs_from_its_file(hesched):
    Path("smoothing.py").write_text(FILES["smoothing.py"])
    first, second = COMMANDS
    np.savez("x.npz", signal=(signal := np.random.default_rng(0).standard_normal((8, 1000))))
    assert hesched(f"{first} -s manual:smooth=numba --inputs x.npz --outputs y.npz --json").json["valid"]
    expected = [np.convolve(row, np.ones(32) / 32, "valid") for row in abs(signal[:4]) + abs(signal[4:])]
    np.testing.assert_allclose(np.load("y.npz")["envelope"], expected, rtol=1e-5)
    status, out, _ = hesched(second)
    assert status == 0
    assert re.search("Under .*manual:smooth=numpy.* only against themselves: smooth", out)


def test_only_a_kernel_that_is_the_meaning_is_reported_as_checked_against_itself(db):
    def twice(x):
        return x + x

    double = hs.op(twice)
    double.kernel("numba")(lambda x: np.float32(2) * x)
    assert validated(graph_of(double), "numpy", db).to_dict()["self_checked_ops"] == {"y": "twice"}
    assert validated(graph_of(double), "numba", db).self_checked_ops == {}
    double.kernel("numba")(numba.njit(twice))
    assert "checked only against themselves" in repr(validated(graph_of(double), "numba", db))


@pytest.mark.parametrize("results", [None, lambda x, clip: [(x.shape, x.dtype), ((len(x.shape),), np.int64)]])
def test_several_results_defaults_and_both_ways_to_deliver(results):
    @hs.op(results=results)
    def peaks(x, *, clip=4):
        return np.minimum(x, clip), x.argmax(axis=1)

    @peaks.kernel("numba")
    @numba.njit(parallel=True)
    def compiled(x, *, out, clip):
        bounded, places = out
        for row in numba.prange(x.shape[0]):
            places[row] = np.argmax(x[row])
            for column in range(x.shape[1]):
                bounded[row, column] = min(x[row, column], clip)

    expected = [[[1, -2, 3], [4, 4, -6]], [2, 1]]
    graph = graph_of("peaks")
    assert [value.tolist() for value in hs.interpret(graph, {"x": X}).values()] == expected
    assert run(graph, "numpy") == run(graph, "numba") == expected
    assert graph.fingerprint == graph_of(peaks, clip=4).fingerprint != graph_of(peaks, clip=5).fingerprint


def test_a_wrong_kernel_fails_validation(db):
    double = hs.op("double")(lambda x: 2 * x)
    double.kernel("numpy")(lambda x: x * x)
    assert validated(graph_of(double), "numpy", db).diverged_at == "y"


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: x[0], r"returned float32\[3\] for 'y', which is float32\[2x3\]"),
        (lambda x: x.astype(np.float64), r"returned float64\[2x3\]"),
        (lambda x: (x, x), "returned 2 results"),
        (lambda x: None, "returned nothing"),
        (lambda x: np.negative(x, out=x), "read-only"),
        (lambda x, y: x, "does not fit the op"),
    ],
)
def test_a_kernel_that_breaks_its_promise_is_named(kernel, message):
    hs.op("minus")(np.negative).kernel("numpy")(kernel)
    with pytest.raises(hs.HeschedError, match=f"'y' .minus.*{message}"):
        run(graph_of("minus"), "numpy")


def test_what_numba_cannot_compile_is_refused_before_any_run():
    double = hs.op("double")(lambda x: 2 * x)
    double.kernel("numba")(lambda x: x.doubled)
    with pytest.raises(hs.InputError, match=r"numba kernel of op 'y'.*test_users_ops.py.*Unknown attribute 'doubled'"):
        hs.compile(graph_of(double), "single", hs.ManualScheduler("numba"))


def test_a_numba_kernel_may_take_any_number_of_inputs_and_have_defaults_of_its_own():
    total = hs.op("total")(lambda *terms: 3 * sum(terms))
    for kernel in (lambda *terms: np.float32(3) * terms[0], lambda x, factor=3: np.float32(factor) * x):
        total.kernel("numba")(kernel)
        assert run(graph_of(total), "numba") == [(3 * X).tolist()]


def test_a_meaning_that_contradicts_its_declared_results_is_named():
    graph = graph_of(hs.op("head", results=lambda x: (x.shape, x.dtype))(lambda x: x[0]))
    with pytest.raises(hs.InputError, match=r"its meaning: it returned float64\[3\]"):
        hs.interpret(graph, {"x": X})


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: hs.op("Conv")(abs), "standard op"),
        (lambda: hs.op("Potrf")(abs), "standard op"),
        (lambda: hs.op(lambda x: x), "an op's name"),
        (lambda: hs.op("a")(lambda x, out: x), "parameter called out"),
        (lambda: hs.op(abs).kernel("numab"), "did you mean 'numba'"),
        (lambda: hs.op(abs).kernel(abs), "name the backend"),
        (lambda: graph_of(hs.op("a")(lambda x: x), width=1), "unexpected keyword argument 'width'"),
        (lambda: graph_of(hs.op("a")(lambda x, taps: x), taps=X), "constant input"),
        (lambda: graph_of(hs.op("a")(lambda x: x[9])), "declares no results: it raised IndexError at test_users"),
        (lambda: graph_of(hs.op("a")(np.fft.fft)), "complex64 are not supported"),
        (lambda: graph_of(hs.op("a", results=lambda x: x.shape)(abs)), r"must return \(shape, dtype\)"),
    ],
)
def test_bad_definitions(attempt, message):
    with pytest.raises(hs.InputError, match=message):
        attempt()


def test_a_cell_that_is_run_again_is_profiled_again_only_if_it_changed(db):
    cell = "@hs.op\ndef scale(x):\n return 2 * x\n@scale.kernel('numba')\ndef fast(x):\n return x + {}"

    def measured_after(term):
        exec(cell.format(term), {"hs": hs, "__name__": "__main__"})
        return hs.profile(graph_of("scale"), "single", db).measured

    assert measured_after("x") > 1
    assert measured_after("x") == 0
    assert measured_after("x * x") == 1
    assert run(graph_of("scale"), "numba") == [(X + X * X).tolist()]


def digest_of(helper="x + 1", size="2", state="0"):
    scope = {"__name__": "__main__", "numba": numba}
    source = f"SIZE, calls = {size}, {state}\n@numba.njit\ndef helper(x):\n return {helper}\n"
    exec(source + "def kernel(x):\n global calls\n calls += 1\n return [helper(x) for _ in range(SIZE)]", scope)
    return code_digest(scope["kernel"])


def test_the_hash_follows_helpers_and_settings_but_not_state():
    assert len({digest_of(), digest_of(helper="x + 2"), digest_of(size="3")}) == 3
    assert digest_of() == digest_of(state="7")


def test_the_hash_of_a_function_with_no_file_is_the_same_in_every_process():
    program = (
        "from hesched.support.digests import code_digest\nimport numpy as np\n"
        "print(code_digest(lambda x, mode: np.abs(x) if mode in {'a', 'b', 'c', 'd'} else x))"
    )
    assert len({subprocess.check_output([sys.executable, "-c", program]) for _ in range(2)}) == 1


def test_a_platform_file_names_ops_that_are_defined_or_declared():
    text = '[[devices]]\nname = "a"\nunsupported = ["blur"]'
    Path("bare.toml").write_text(text)
    Path("declared.toml").write_text(f'own_ops = ["blur"]\n{text}')
    with pytest.raises(hs.InputError, match=r"unknown op type 'blur'.*own_ops"):
        hs.load_platform("bare.toml")
    assert hs.load_platform("declared.toml").devices[0].unsupported == ("blur",)
    with pytest.raises(hs.InputError, match="no device takes op 'y'"):
        hs.compile(graph_of(hs.op("blur")(abs)), "bare.toml")


def test_an_inputs_generator_feeds_inference_and_validation(db):
    build = hs.GraphBuilder()
    places = build.input("places", (5,), np.int64, draw=lambda random, shape: random.permutation(shape[0]))
    build.output(build.op(hs.op("square")(lambda p: p[p]), places))
    assert sorted(random_feeds(build.build())["places"]) == [0, 1, 2, 3, 4]
    assert validated(build.build(), "numpy", db).valid


GRAPH_FILE = """
import hesched as hs
build = hs.GraphBuilder()
build.output(build.op(hs.op("shift")(lambda x: x + {}), build.input("x", (2,))))
number = 3
def broken():
    return 1 / 0
"""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run a.py", "as a.py::NAME"),
        ("run c.py::build", "no such file"),
        ("schedule a.py::buidl", "did you mean 'build'"),
        ("run a.py::number", "but gives int"),
        ("run a.py::broken", "ZeroDivisionError at a.py:7"),
        ("run a.py::build --shape n=2", "unknown input or dimension 'n'"),
        ("run a.py::build b.py::build", "defines shift differently"),
    ],
)
def test_bad_graph_files(hesched, line, message):
    Path("a.py").write_text(GRAPH_FILE.format(1))
    Path("b.py").write_text(GRAPH_FILE.format(2))
    status, _, err = hesched(line)
    assert (status, message in err) == (2, True), err


def test_one_file_can_be_given_twice(hesched):
    Path("a.py").write_text(GRAPH_FILE.format(1))
    assert hesched("profile a.py::build a.py::build --json").json["graph"] == "build + build-2"
