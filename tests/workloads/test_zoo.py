import numpy as np
import pytest

import hesched as hs
from hesched.graph.feeds import random_feeds
from hesched.workloads.zoo import NETWORKS, zoo_model
from tests.support.models import assert_close, run_onnxruntime


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_listens_to_its_input_and_agrees_with_onnxruntime(name):
    graph = hs.load_graph(f"zoo:{name}")
    last, feeds = graph.ops[-1], random_feeds(graph)
    logits, output = last.inputs[0].name if last.type == "Softmax" else last.output.name, last.output.name
    one, other = (hs.interpret(graph, each, [logits, output]) for each in (feeds, random_feeds(graph, 1)))

    assert np.linalg.norm(one[logits] - other[logits]) > 0.1 * np.linalg.norm(one[logits])
    assert last.type != "Softmax" or 0.0015 < one[output].max() < 0.9
    expected = run_onnxruntime(zoo_model(name), feeds)
    assert_close({output: one[output]}, expected, 1e-3)
    for backend in ("numpy", "numba"):
        with hs.compile(graph, "single", hs.ManualScheduler(backend)) as model:
            assert_close(model.run(feeds), expected, 1e-3)


def test_a_batch_has_the_same_weights_as_one_image():
    single, batched = hs.load_graph("zoo:shufflenet"), hs.load_graph("zoo:shufflenet", {"batch": 2})
    ((name, images),) = random_feeds(batched).items()
    with hs.compile(batched) as model:
        second = {output: scores[1:] for output, scores in model.run({name: images}).items()}
    assert_close(second, hs.interpret(single, {name: images[1:]}), 1e-3)


def test_an_unknown_network_gets_a_suggestion():
    with pytest.raises(hs.InputError, match="did you mean 'resnet50'"):
        hs.load_graph("zoo:resnet")
