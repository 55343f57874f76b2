"""Names x * rsqrt(mean(x * x) + eps) with its gain, so that it runs as one pass over memory."""

import math

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, is_plain_float, shape_of, sole_user
from sharkbench.frontend.named_ops import RMS_NORM
from sharkbench.frontend.symbols import is_fixed

aten = torch.ops.aten


def fuse_rms_norm(graph: Graph) -> int:
    return sum(_fuse(graph, mean) for mean in graph.nodes(aten.mean.dim))


def _fuse(graph: Graph, mean: Node) -> bool:
    given = arguments(mean)
    square, shifted = given["self"], sole_user(mean)
    if not is_plain_float(square) or square.target is not aten.pow.Tensor_Scalar or square.args[1] != 2:
        return False
    x, shape = square.all_input_nodes[0], shape_of(square)
    if not (
        is_plain_float(x)
        and is_fixed(shape[-1])
        and given["keepdim"]
        and list(given["dim"] or ()) in ([-1], [len(shape) - 1])
    ):
        return False
    if shifted is None or shifted.target not in (aten.add.Tensor, aten.add.Scalar) or shifted.args[0] is not mean:
        return False
    eps, root = graph.number(shifted.args[1]), sole_user(shifted)
    if eps is None or arguments(shifted)["alpha"] != 1 or root is None:
        return False
    is_root = root.target is aten.rsqrt.default or (root.target is aten.pow.Tensor_Scalar and root.args[1] == -0.5)
    end, factor = _product_of(root)
    if not is_root or end is None or factor != x or shape_of(end) != shape:
        return False
    scaled, gain = _product_of(end)
    if scaled is not None and gain is not None and shape_of(gain) == shape[-1:]:
        end = scaled
        if gain.op != "get_attr" and (value := graph.constant(gain)) is not None:
            gain = graph.weight(f"{graph.constant_name(gain)}.gain", value)
    else:
        gain = None
    rows = graph.view(end, x, [math.prod(shape[:-1]), shape[-1]])
    graph.replace(end, graph.view(end, graph.call(end, RMS_NORM, rows, gain, eps), shape))
    return True


def _product_of(value: Node) -> tuple[Node | None, Node | None]:
    """The product that alone reads `value`, and its other factor."""
    user = sole_user(value)
    if user is None or user.target is not aten.mul.Tensor or not all(map(is_plain_float, user.args)):
        return None, None
    return user, next((each for each in user.all_input_nodes if each is not value), None)
