"""What every problem of a network shares, wherever its times come from: its ops as tasks, and its origin."""

from collections.abc import Callable

import numpy as np

from hesched.compiler.lowering import refusal
from hesched.devices.platform import Device, Platform
from hesched.formats.lineage import ModelNode, model_nodes
from hesched.graph.model import Graph
from hesched.graph.rewrites import Rewrites
from hesched.profiling.signatures import OpSize
from hesched.scheduling.model import Floats, Origin
from hesched.scheduling.model.task_graph import Item, Items, Operands, TaskGraph


def origin_of(
    loaded: Graph,
    platform: Platform,
    rewrites: Rewrites,
    is_unlisted: Callable[[ModelNode, Device], bool] | None = None,
) -> Origin:
    """``is_unlisted`` tells whether a device's table lacks a node."""

    def refuses(node: ModelNode, device: Device) -> bool:
        dtypes = ["int64"] if node.type in ("Shape", "Size") else []
        return bool(device.refusal((node.type,), dtypes) or (is_unlisted and is_unlisted(node, device)))

    nodes = model_nodes(loaded) if any(device.is_selective for device in platform.devices) else []
    folded = [node for node in nodes if not node.ops and not all(refuses(node, each) for each in platform.devices)]
    unwelcome = {each.name: {node.type for node in folded if refuses(node, each)} for each in platform.devices}
    return Origin(
        loaded.name,
        loaded.fingerprint,
        platform.name,
        platform.fingerprint,
        rewrites,
        platform.emulated,
        tuple((tensor.name, tensor.shape) for tensor in loaded.inputs),
        imported=platform.imported,
        unwelcome=tuple((name, tuple(sorted(types))) for name, types in unwelcome.items() if types),
    )


def refusals_of(graph: Graph, platform: Platform, cost: Floats) -> dict[tuple[int, int, int], str]:
    """The reason for each infinite cost at a backend that its device has."""
    return {
        (task, column, platform.backends.index(backend)): reason
        for column, device in enumerate(platform.devices)
        for backend in device.backends
        for task in np.flatnonzero(np.isinf(cost[:, column, platform.backends.index(backend)])).tolist()
        if (reason := refusal(graph.ops[task], device, backend))
    }


def task_graph_of(graph: Graph, views: frozenset[int] = frozenset()) -> TaskGraph:
    task = {op: index for index, op in enumerate(graph.ops)}
    item = {tensor: index for index, tensor in enumerate((*graph.inputs, *graph.producers))}
    items = [
        Item(
            tensor.nbytes,
            task[graph.producers[tensor]] if tensor in graph.producers else None,
            [task[op] for op in graph.consumers[tensor]],
            tensor in graph.output_set,
            tensor.name,
            tensor.dtype == np.uint8,
        )
        for tensor in item
    ]
    operands = [
        Operands(
            tuple(item[tensor] for tensor in op.inputs if not tensor.is_constant),
            sum(tensor.nbytes for tensor in op.inputs if tensor.is_constant),
            (size := OpSize.of(op)).is_quantized,
            size.is_depthwise,
            op.is_fallback,
            size.has_residual,
            op.is_random,
        )
        for op in graph.ops
    ]
    return TaskGraph(
        tuple(op.name for op in graph.ops),
        Items.of(items),
        op_types=tuple(op.type for op in graph.ops),
        absorbed={name: index for op, index in task.items() for name in op.absorbed},
        operands=tuple(operands),
        views=views,
    )
