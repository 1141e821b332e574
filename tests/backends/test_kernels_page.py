"""docs/kernels.md, against the definitions and against what kernels are called with."""

import copy
import inspect
import re
from collections import defaultdict
from dataclasses import replace
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
from onnx import helper

import hesched as hs
from hesched.backends import load_backend
from hesched.graph.ops import DEFINITIONS
from hesched.graph.ops.convolution import Window
from hesched.graph.ops.resizing import Sampling
from tests.support.kernels_page import PAGE, page
from tests.support.models import Builder
from tests.support.op_cases import INTEGER_MODELS, MODELS


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == page(), "run 'make kernels-page'"


def listed():
    """By op type, the signature and the attributes' types, as a reader would copy them from the page."""
    entries, names = {}, {"Literal": Literal, "Window": Window, "Sampling": Sampling}
    for heading, call, rest in re.findall(r"^### (.*)\n\n`kernel\((.*)\)`\n((?:(?!#).*\n)*)", PAGE.read_text(), re.M):
        types = {name: eval(text, names) for name, text in re.findall(r"^\| `(\w+)` \| `(.*?)` \|", rest, re.M)}
        entries |= dict.fromkeys(heading.split(", "), (inspect.signature(eval(f"lambda {call}: None")), types))
    return entries


def is_of(value, kind):
    parts = get_args(kind)
    if get_origin(kind) is Literal:
        return value in parts
    if get_origin(kind) is not tuple:
        return isinstance(value, int | float if kind is float else kind)
    if not isinstance(value, tuple):
        return False
    parts = parts[:1] * len(value) if parts[-1] is ... else parts
    return len(value) == len(parts) and all(map(is_of, value, parts))


def with_relu(model):
    model = copy.deepcopy(model)
    model.graph.node.append(helper.make_node("Relu", [model.graph.output[0].name], ["raised"]))
    model.graph.output[0].CopyFrom(helper.make_empty_tensor_value_info("raised"))
    return model


def residual_layers():
    build = Builder()
    x = build.input("x", (1, 2, 4, 4))
    y = build.node("Add", build.node("Conv", x, build.weights(2, 2, 1, 1)), x)
    z = build.node("Add", build.node("MatMul", y, build.weights(4, 4)), build.weights(4))
    return build.model(build.node("Add", z, y))


def cholesky_steps():
    build = hs.GraphBuilder()
    x = build.input("x", (2, 2), np.float64)
    for op_type, count in {"Potrf": 1, "Trsm": 2, "Syrk": 2, "GemmUpdate": 3}.items():
        build.output(build.op(op_type, *[x] * count))
    return build.build()


def graphs():
    yield cholesky_steps()
    for model in [*MODELS, *INTEGER_MODELS, residual_layers()]:
        yield (graph := hs.load_graph(model))
        if graph.outputs[0].dtype.kind == "f":
            yield hs.load_graph(with_relu(model))


@pytest.mark.slow
def test_kernels_receive_what_the_page_lists_and_all_of_it(monkeypatch):
    calls, backend = [], load_backend("numpy")

    def spy(site, *inputs, **attributes):
        calls.append((site, inputs, attributes))

    monkeypatch.setitem(vars(backend), "_entries", {})
    backend.kernel(*DEFINITIONS)(spy)
    platform = hs.Platform("spied", (replace(hs.load_platform("single").devices[0], backends=("numpy",)),))
    for graph in graphs():
        hs.compile(graph, platform)

    entries, given = listed(), defaultdict(list)
    for site, inputs, attributes in calls:
        signature, types = entries[site.op.type]
        arguments = signature.bind(site, *inputs, **attributes).arguments
        given[site.op.type].append(set(arguments))
        assert all(isinstance(x, np.ndarray) for x in inputs), site.op.signature
        assert all(is_of(value, types[name]) for name, value in attributes.items()), site.op.signature
        if "residual" in arguments:
            assert (arguments["residual"].shape, arguments["bias"].ndim) == (site.out.shape, 1)

    def ever_and_always(signature):
        parameters = signature.parameters
        return set(parameters), {name for name, each in parameters.items() if each.default is each.empty}

    seen = {op_type: (set.union(*names), set.intersection(*names)) for op_type, names in given.items()}
    assert seen == {op_type: ever_and_always(entries[op_type][0]) for op_type in DEFINITIONS}
