"""Makes state of the tensors that an exported graph takes after its inputs, and gives after its outputs."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from sharkbench.frontend.graph import Graph
from sharkbench.frontend.named_ops import READ_STATE, WRITE_STATE


def keep_state(graph: Graph, starts: Mapping[str, Tensor]) -> None:
    """The writes come last, after every check that can fail the call."""
    if not starts:
        return
    end, inputs = graph.fx.output_node(), graph.fx.find_nodes(op="placeholder")
    first = next(node for node in graph.fx.nodes if node.op in ("call_function", "output"))
    for (name, start), node in zip(starts.items(), inputs[-len(starts) :], strict=True):
        graph.replace(node, graph.call(first, READ_STATE, graph.weight(name, start.clone()), name))
    values: Any = end.args[0]
    for name, value in zip(starts, values[-len(starts) :], strict=True):
        graph.call(end, WRITE_STATE, value, name)
    end.args = (values[: -len(starts)],)
