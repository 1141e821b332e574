import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import hesched as hs
from hesched.graph.feeds import random_feeds
from hesched.workloads.zoo import MINILM_REPOSITORY, DownloadError, downloaded, zoo_model
from tests.support.models import run_onnxruntime
from tests.support.plans import random_plan

OUTPUT = "last_hidden_state"


def fetched(file):
    try:
        return downloaded(MINILM_REPOSITORY, file)
    except DownloadError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def published():
    fetched("onnx/model.onnx")
    return zoo_model("minilm")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shapes", "shape"),
    [({}, (1, 128)), ({"input_ids": (3, 17)}, (3, 17)), ({"batch": 2, "sequence_length": 1}, (2, 1))],
)
def test_it_agrees_with_onnxruntime_on_padded_rows_with_no_fallback(published, shapes, shape):
    graph = hs.load_graph("zoo:minilm", shapes)
    feeds = random_feeds(graph)
    assert not graph.fallback_ops
    assert feeds["attention_mask"].all() == (shape[1] == 1)
    assert (feeds["input_ids"].max(), feeds["token_type_ids"].max()) == (30521, 1)
    with hs.compile(graph) as model:
        actual = model.run(feeds)[OUTPUT]
    assert actual.shape == (*shape, 384)
    np.testing.assert_allclose(actual, run_onnxruntime(published, feeds)[OUTPUT], rtol=0, atol=1e-3)


@pytest.mark.slow
def test_the_quantised_model_runs_and_validates():
    path, platform = fetched("onnx/model_quantized.onnx"), hs.load_platform("single")
    graph = hs.load_graph(path, {"input_ids": (1, 6)})
    result = hs.validate(graph, platform, random_plan(graph, platform, 0), feeds := random_feeds(graph))
    assert result.valid
    assert (result.fallback_ops, result.second_opinion) == ({}, "agrees")
    # A last bit can tip a value to the next of 256 levels, so no two runtimes agree closely.
    assert (
        np.corrcoef(result.outputs[OUTPUT].ravel(), run_onnxruntime(onnx.load(path), feeds)[OUTPUT].ravel())[0, 1]
        > 0.99
    )


@pytest.mark.slow
def test_without_a_connection_the_error_says_what_to_do(monkeypatch, tmp_path):
    """In a process of its own, since the hub's client reads its settings once."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [sys.executable, "-m", "hesched", "profile", "zoo:minilm", "--db", "times.db"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert re.search(r"zoo:minilm: cannot download onnx/model\.onnx .*connect once", done.stderr)
