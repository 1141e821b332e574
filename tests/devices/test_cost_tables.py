import json
import pickle
import re

import numpy as np
import onnx.parser
import pytest

from hesched.devices.cost_tables import CostRow, read_cost_table
from hesched.support.errors import InputError
from tests.support.models import inception_block
from tests.support.profiles import onnxruntime_profile

HEADER = "node type, first, avg_ms, %, cdf%, mem KB, times called, name"
TFLITE = f"""\
Profiling Info for Benchmark Initialization:
============================== Run Order ==============================
{HEADER}
AllocateTensors, 7, 7, 100%, 100%, 0, 1, AllocateTensors/0

Operator-wise Profiling Info for Regular Benchmark Runs:
Primary graph (name: main) profile:
============================== Run Order ==============================
{HEADER}
CONV_2D, 9, 2, 20%, 20%, 0, 1, [net/relu;net/conv]:0
SPLIT, 9, 0.5, 15%, 35%, 0, 3, [left\t right]:1
Convolution (NHWC, F32) IGEMM, 9, 4, 40%, 75%, 0, 1, Delegate/Convolution (NHWC\t F32) IGEMM:0
TfLiteGpuDelegateV2, 9, 2.5, 25%, 100%, 0, 1, [scores]:7

============================== Top by Computation Time ==============================
{HEADER}
CONV_2D, 9, 2, 20%, 20%, 0, 1, [net/relu;net/conv]:0

Number of nodes executed: 4
============================== Summary by node type ==============================
node type, count, avg_ms, avg %, cdf %, mem KB, times called
CONV_2D, 1, 2, 20%, 20%, 0, 1

Subgraph (index: 1, name: body) profile:
============================== Run Order ==============================
{HEADER}
ADD, 9, 1, 100%, 100%, 0, 10, [body/add]:0
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "times.txt").write_text(text, encoding="utf-8")
        return read_cost_table(tmp_path / "times.txt")

    return read


def event(name, start, us):
    return {"cat": "Node", "name": name, "ts": start, "dur": us, "args": {"op_name": "Relu", "node_index": "0"}}


def test_a_real_profile_has_a_row_for_each_node(tmp_path):
    model = inception_block()
    table = read_cost_table(onnxruntime_profile(model, tmp_path))
    assert table.is_profile
    assert sorted((row.node_index, row.name, row.type) for row in table.rows) == [
        (index, node.name, node.op_type) for index, node in enumerate(model.graph.node)
    ]
    assert {table} == {pickle.loads(pickle.dumps(table))}


def test_a_time_is_the_median_of_the_kernels_runs(read):
    events = [event("a_kernel_time", 1000 * run, us) for run, us in enumerate([900, 10, 20])]
    assert read(json.dumps([event("a_fence_before", 0, 1), *events])).rows == (CostRow("a", "Relu", 20e-6, 0),)


def test_a_loops_body_is_left_out_even_where_its_names_are_those_of_outer_nodes(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19]>
        outer (float[4] x, int64 count) => (float[4] y) {
            a = Relu(x)
            y = Loop(count, "", a) <body = inner (int64 i, bool go, float[4] v) => (bool more, float[4] w) {
                u = Relu(v)
                w = Neg(u)
                more = Identity(go)
            }>
        }""")
    path = onnxruntime_profile(model, tmp_path, runs=1, feeds={"x": np.ones(4, np.float32), "count": np.array(5)})
    events = json.loads(path.read_bytes())
    relus = [each["dur"] for each in events if each["name"] == "Relu_0_kernel_time"]
    rows = read_cost_table(path).rows
    assert len(relus) == 6
    assert [row.name for row in rows] == ["Relu_0", "Loop_1"]
    assert rows[0].seconds == relus[0] / 1e6


def test_a_session_that_never_ran_is_refused(tmp_path):
    with pytest.raises(InputError, match="run the session at least once"):
        read_cost_table(onnxruntime_profile(inception_block(), tmp_path, runs=0))


@pytest.mark.parametrize(
    "text",
    [
        TFLITE,
        TFLITE.replace("node type, first", "node type, start, first").replace(", 9, ", ", 8, 9, "),
        TFLITE.replace("\n\n", "\n,,,,,,,\n").replace("\n", "\r\n"),
        TFLITE.replace("\nSPLIT", "\n\nSPLIT"),
    ],
    ids=["new", "with start", "from a spreadsheet", "with an empty row"],
)
def test_only_tflites_regular_run_order_counts(read, text):
    table = read(text)
    assert (table.file, table.is_profile) == ("times.txt", True)
    assert table.rows == (
        CostRow("net/relu;net/conv", "CONV_2D", 0.002),
        CostRow("left, right", "SPLIT", 0.0015),
        CostRow("Delegate/Convolution (NHWC, F32) IGEMM:0", "Convolution (NHWC, F32) IGEMM", 0.004, is_delegated=True),
        CostRow("TfLiteGpuDelegateV2 [scores]:7", "TfLiteGpuDelegateV2", 0.0025, is_delegated=True),
    )


@pytest.mark.parametrize(
    "text",
    [
        "node,type,ms\nstem,Conv,1.5\n,Relu,0.25\n,,\nstem,Conv,1.5\n",
        "[Board 2]\n\nType;Note;NODE;Seconds\nConv;slow;stem;0,0015\nRelu;;;0,00025\n",
        "us\tnode\ttype\n1500\tstem\tConv\n250\t\tRelu\n",
    ],
)
def test_a_plain_table_gives_seconds_by_node_and_by_type(read, text):
    table = read(text)
    assert table.rows == (CostRow("stem", "Conv", 0.0015), CostRow(None, "Relu", 0.00025))
    assert not table.is_profile


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("node,ms\na,1\nb,-1\n", "line 3: a time must be finite and not negative, but it is '-1'"),
        ("node,ms\na,NaN\n", "line 2: a time must be finite"),
        ("node,ms\na,fast\n", "line 2: 'fast' is not a number"),
        ("node,ms\na,1\na,2\n", "line 3: node 'a' has another time on line 2"),
        ("type,ms\nAdd,1\nAdd,2\n", "line 3: type 'Add' has another time on line 2"),
        ("node,ms\na,1\n,2\n", "line 3: it has a time, but no node or type"),
        ("node,ms\na,1,5\nb,2\n", "line 2 has 3 cells"),
        ("node,ms,us\na,1,1000\n", "the header on line 1 has several columns of times (ms, us)"),
        ("node,Node,ms\na,b,1\n", "the header on line 1 has two columns 'node'"),
        ("op,ms\na,1\n", "the header on line 1 needs a column 'node' or 'type'; it has 'op', 'ms'"),
        ("node,time\na,1\n", "the header on line 1 needs a column 'seconds', 'ms' or 'us'"),
        ("node,ms\na,\n", "no row under the header on line 1 has a time"),
        ('{"a": 1}', "this JSON is not a profile of ONNX Runtime"),
        ('[\n{"name": "a"},', "not valid JSON: line 2"),
        (json.dumps([{}, event("a_kernel_time", 0, -1)]), "[1].dur: Input should be greater than or equal to 0"),
        (TFLITE.partition("Operator-wise")[0], "TFLite's output has no section"),
        (TFLITE + TFLITE, "line 33 starts another benchmark"),
        (TFLITE.replace(HEADER, "\t[node type]\t[avg ms]\t[Name]"), "line 9 is not the header of TFLite's CSV"),
        (TFLITE.replace("9, 0.5", "9, soon"), "line 11: 'soon' ms and '3' calls are not both numbers"),
        (TFLITE.replace("9, 0.5", "9, 0,5"), "line 11: it has more cells than the header's 8; write decimal points"),
        (TFLITE.partition(";net/conv")[0], "line 10: the name '[net/relu' is cut short"),
        (TFLITE.partition(", 20%")[0], "line 10: it has 3 cells, but the header has 8"),
        (re.sub(r"(CONV_2D|SPLIT).*\n", "", TFLITE), "a delegate ran the whole model"),
    ],
    ids=lambda value: value[-30:],
)
def test_an_error_names_the_file_the_line_and_the_cause(read, text, cause):
    with pytest.raises(InputError, match=re.escape(f"times.txt: {cause}")):
        read(text)
