"""Folds a batch norm into the weights of the convolution or linear layer before it."""

from typing import Any

import torch

from sharkbench.frontend.graph import Graph, arguments, first_result, is_plain_float, sole_user
from sharkbench.frontend.legalise import BATCH_NORM
from sharkbench.frontend.named_ops import LINEAR

aten = torch.ops.aten


def fold_batch_norm(graph: Graph) -> int:
    count = 0
    for norm in graph.nodes(BATCH_NORM):
        producer, result = arguments(norm)["input"], first_result(norm)
        if producer.target not in (aten.convolution.default, LINEAR) or sole_user(producer) is not norm:
            continue
        layer, statistics = arguments(producer), arguments(norm)
        if result is None or layer.get("transposed") or not is_plain_float(producer):
            continue
        operands = [
            _in_float64(graph, layer["weight"], 1),
            _in_float64(graph, layer["bias"], 0),
            _in_float64(graph, statistics["weight"], 1),
            _in_float64(graph, statistics["bias"], 0),
            _in_float64(graph, statistics["running_mean"], 0),
            _in_float64(graph, statistics["running_var"], 1),
        ]
        if any(operand is None for operand in operands):
            continue
        weight, bias, gain, shift, mean, variance = operands
        scale = gain / (variance + statistics["eps"]).sqrt()
        name = graph.constant_name(layer["weight"])
        folded_weight = weight * scale.view(-1, *[1] * (weight.ndim - 1))
        producer.update_arg(1, graph.weight(f"{name}.folded", folded_weight.float()))
        producer.update_arg(2, graph.weight(f"{name}.folded_bias", ((bias - mean) * scale + shift).float()))
        graph.replace(result, producer)
        count += 1
    return count


def _in_float64(graph: Graph, node: torch.fx.Node | None, neutral: float) -> Any:
    """A constant operand; `neutral` for one that is absent; None for one that depends on the inputs."""
    if node is None:
        return neutral
    value = graph.constant(node)
    return None if value is None else value.double()
