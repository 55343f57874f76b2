"""A mixture of experts in standard ONNX ops. Each expert multiplies only its own rows, by a constant matrix."""

from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

# Export cannot split by sizes that depend on values, so this op stands in until the graph is ONNX.
DOMAIN, STAND_IN = "sharkbench", "ByExpert"


def sorting_route(x: Tensor, weight: Tensor, experts: Tensor) -> Tensor:
    order = experts.argsort()
    counts = (experts[:, None] == torch.arange(len(weight))).sum(0)
    shape = (x.shape[0], weight.shape[1])
    by_expert = torch.onnx.ops.symbolic(
        f"{DOMAIN}::{STAND_IN}", [x[order], weight, counts], dtype=x.dtype, shape=shape, version=1
    )
    return by_expert[order.argsort()]


def spell_out_experts(model: Any) -> None:
    """A runtime folds each expert's matrix when it loads the graph."""
    for stand_in in [node for node in model.graph if node.domain == DOMAIN]:
        x, weight, counts = stand_in.inputs
        nodes = [split := ir.node("Split", [x, counts], num_outputs=weight.shape[0])]
        matmuls: list[Any] = []
        for expert, rows in enumerate(split.outputs):
            nodes.append(index := ir.node("Constant", [], {"value": ir.tensor(np.array(expert, np.int64))}))
            nodes.append(matrix := ir.node("Gather", [weight, *index.outputs]))
            nodes.append(transposed := ir.node("Transpose", matrix.outputs))
            nodes.append(matmul := ir.node("MatMul", [rows, *transposed.outputs]))
            matmuls += matmul.outputs
        nodes.append(joined := ir.node("Concat", matmuls, {"axis": 0}))
        ir.convenience.replace_nodes_and_values(
            model.graph, stand_in, [stand_in], nodes, stand_in.outputs, joined.outputs
        )
    model.graph.opset_imports.pop(DOMAIN, None)
