"""Replaces norms with named ops, which take fewer passes over memory, or folds them away."""

import math
from typing import Any

from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, first_result, is_plain_float, shape_of, sole_user
from sharkbench.frontend.named_ops import GROUP_NORM, LAYER_NORM, LINEAR, RMS_NORM
from sharkbench.frontend.rewrites.patterns import channels_first, channels_last, for_each
from sharkbench.frontend.symbols import is_fixed
from sharkbench.ops.formula import IDENTITY


@for_each(aten.native_layer_norm.default)
def fuse_layer_norm(graph: Graph, node: Node) -> Node | None:
    given, result = arguments(node), first_result(node)
    if result is None or not all(map(is_plain_float, node.all_input_nodes)) or not is_fixed(*given["normalized_shape"]):
        return None
    width = math.prod(given["normalized_shape"])
    x = graph.view(node, given["input"], [math.prod(shape_of(result)) // width, width])
    gain, bias = (given[name] and graph.view(node, given[name], [width]) for name in ("weight", "bias"))
    normalised = graph.call(node, LAYER_NORM, x, gain, bias, float(given["eps"]))
    return graph.replace(result, graph.view(node, normalised, shape_of(result)))


@for_each(aten.native_group_norm.default)
def fuse_group_norm(graph: Graph, node: Node) -> Node | None:
    """Channels-last, so that it needs no transposes between convolutions."""
    given, result = arguments(node), first_result(node)
    batch, channels, *sides = shape_of(given["input"])
    if result is None or not all(map(is_plain_float, node.all_input_nodes)) or not is_fixed(channels):
        return None
    last = graph.permute(node, given["input"], channels_last(len(sides) + 2))
    x = graph.view(node, last, [batch, math.prod(sides), channels])
    x = graph.call(node, GROUP_NORM, x, given["weight"], given["bias"], IDENTITY, given["group"], float(given["eps"]))
    image = graph.view(node, x, shape_of(last))
    return graph.replace(result, graph.permute(node, image, channels_first(len(sides) + 2)))


@for_each(aten.mean.dim)
def fuse_rms_norm(graph: Graph, mean: Node) -> Node | None:
    """Finds x * rsqrt(mean(x * x) + eps), and its gain."""
    given = arguments(mean)
    square, shifted = given["self"], sole_user(mean)
    if not is_plain_float(square) or square.target is not aten.pow.Tensor_Scalar or square.args[1] != 2:
        return None
    x, shape = square.all_input_nodes[0], shape_of(square)
    is_of_rows = given["keepdim"] and list(given["dim"] or ()) in ([-1], [len(shape) - 1])
    if not (is_plain_float(x) and is_fixed(shape[-1]) and is_of_rows):
        return None
    if shifted is None or shifted.target not in (aten.add.Tensor, aten.add.Scalar) or shifted.args[0] is not mean:
        return None
    eps, root = graph.number(shifted.args[1]), sole_user(shifted)
    if eps is None or arguments(shifted)["alpha"] != 1 or root is None:
        return None
    is_root = root.target is aten.rsqrt.default or (root.target is aten.pow.Tensor_Scalar and root.args[1] == -0.5)
    end, factor = _product_of(root)
    if not is_root or end is None or factor != x or shape_of(end) != shape:
        return None
    scaled, gain = _product_of(end)
    if scaled is not None and gain is not None and shape_of(gain) == shape[-1:]:
        end = scaled
        if gain.op != "get_attr" and (value := graph.constant(gain)) is not None:
            gain = graph.derived_weight(gain, value, ".gain")
    else:
        gain = None
    rows = graph.view(end, x, [math.prod(shape[:-1]), shape[-1]])
    return graph.replace(end, graph.view(end, graph.call(end, RMS_NORM, rows, gain, eps), shape))


def _product_of(value: Node) -> tuple[Node | None, Node | None]:
    """The product that alone reads `value`, and its other factor."""
    user = sole_user(value)
    if user is None or user.target is not aten.mul.Tensor or not all(map(is_plain_float, user.args)):
        return None, None
    return user, next((each for each in user.all_input_nodes if each is not value), None)


@for_each(aten._native_batch_norm_legit_no_training.default)
def fold_batch_norm(graph: Graph, norm: Node) -> Node | None:
    """Into the weights of the convolution or linear layer before it."""
    producer, result = arguments(norm)["input"], first_result(norm)
    if producer.target not in (aten.convolution.default, LINEAR) or sole_user(producer) is not norm:
        return None
    layer, statistics = arguments(producer), arguments(norm)
    if result is None or layer.get("transposed") or not is_plain_float(producer):
        return None
    operands = [_in_float64(graph, layer, name) for name in ("weight", "bias")]
    operands += [_in_float64(graph, statistics, name) for name in ("weight", "bias", "running_mean", "running_var")]
    if any(operand is None for operand in operands):
        return None
    weight, bias, gain, shift, mean, variance = operands
    scale = gain / (variance + statistics["eps"]).sqrt()
    weight, bias = weight * scale.view(-1, *[1] * (weight.ndim - 1)), (bias - mean) * scale + shift
    producer.update_arg(1, graph.derived_weight(layer["weight"], weight.float(), ".folded"))
    producer.update_arg(2, graph.derived_weight(layer["weight"], bias.float(), ".folded_bias"))
    return graph.replace(result, producer)


def _in_float64(graph: Graph, operands: dict[str, Any], name: str) -> Any:
    """A constant operand; a neutral number for one that is absent; None for one that depends on the inputs."""
    if operands[name] is None:
        return int(name in ("weight", "running_var"))
    return None if (value := graph.constant(operands[name])) is None else value.double()
