"""Makes state of the tensors that an exported graph takes after its inputs, and gives after its outputs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import Graph, aten
from sharkbench.frontend.named_ops import READ_STATE, WRITE_STATE


def keep_state(graph: Graph, starts: Mapping[str, Tensor]) -> None:
    """The writes come last, after every check that can fail the call."""
    if not starts:
        return
    end, inputs = graph.fx.output_node(), graph.fx.find_nodes(op="placeholder")
    first = next(node for node in graph.fx.nodes if node.op in ("call_function", "output"))
    reads = {}
    for (name, start), node in zip(starts.items(), inputs[-len(starts) :], strict=True):
        reads[name] = graph.replace(node, graph.call(first, READ_STATE, _start(graph, first, name, start), name))
    values: Any = end.args[0]
    for name, value in zip(starts, values[-len(starts) :], strict=True):
        if value is not reads[name]:
            graph.call(end, WRITE_STATE, value, name)
    end.args = (values[: -len(starts)],)


def _start(graph: Graph, before: Node, name: str, start: Tensor) -> Node:
    """Zeros that take no memory here take none in the archive."""
    if start.dtype == torch.float32 and start.numel() > 1 and not any(start.stride()) and not start.any():
        return graph.call(before, aten.full.default, list(start.shape), 0.0, dtype=torch.float32)
    return graph.weight(name, start.clone(memory_format=torch.contiguous_format))
