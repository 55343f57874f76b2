"""The guard with which PyTorch's attention gives zeros for a query that may attend to nothing."""

import math

from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, shape_of
from sharkbench.frontend.workarounds.registry import workaround

# From the scores to the condition under which PyTorch's attention gives zeros in place of NaN.
ALL_MASKED = (aten.eq.Scalar, aten.logical_not.default, aten.any.dim, aten.logical_not.default)


def all_masked_guard(softmax: Node, scores: Node) -> Node | None:
    guard = next((user for user in softmax.users if user.target is aten.where.self), None)
    if guard is None:
        return None
    step, zeros, kept = arguments(guard).values()
    if kept is softmax and step.target is aten.isnan.default and _is_zero(zeros):  # As ONNX's exporters spell it.
        return guard if set(softmax.users) == {guard, step} and list(step.users) == [guard] else None
    if kept is not softmax or zeros.target is not aten.full_like.default or arguments(zeros)["fill_value"] != 0:
        return None
    for op in reversed(ALL_MASKED):
        if step.target is not op:
            return None
        given = arguments(step)
        if (given.get("other", -math.inf), given.get("dim", -1), given.get("keepdim", True)) != (-math.inf, -1, True):
            return None
        step = given["self"]
    return guard if step is scores and set(softmax.users) <= {guard, zeros} else None


def _is_zero(node: Node) -> bool:
    return node.target is aten.full.default and arguments(node)["fill_value"] == 0


@workaround
def find_masked_rows_in_the_mask(graph: Graph) -> None:
    """PyTorch's attention looks for them in the scores. With that second reader, IREE 3.9 fails the softmax at O2."""
    for softmax in graph.nodes(aten._softmax.default):
        scores = softmax.all_input_nodes[0]
        if not (guard := all_masked_guard(softmax, scores)) or scores.target is not aten.add.Tensor:
            continue
        if arguments(guard)["condition"].target is aten.isnan.default:
            continue
        matmul, mask, alpha = arguments(scores).values()
        if isinstance(mask, Node) and shape_of(mask) and alpha == 1 and _is_matmul(matmul):
            is_open = graph.call(guard, aten.any.dim, graph.call(guard, aten.ne.Scalar, mask, -math.inf), -1, True)
            guard.update_arg(0, graph.call(guard, aten.logical_not.default, is_open))


def _is_matmul(node: Node) -> bool:
    return node.target is aten.view.default and node.all_input_nodes[0].target is aten.bmm.default
