"""Replaces norms with named ops, which take fewer passes over memory, or folds them away."""

import math
from typing import Any

from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, first_result, is_plain_float, shape_of, sole_user
from sharkbench.frontend.named_ops import GROUP_NORM, LAYER_NORM, LINEAR, RMS_NORM
from sharkbench.frontend.rewrites.patterns import channels_first, channels_last, for_each
from sharkbench.frontend.rewrites.spreads import followed_by, spread_of
from sharkbench.frontend.symbols import is_fixed
from sharkbench.ops.formula import IDENTITY


@for_each(aten.native_layer_norm.default, aten.mean.dim)
def fuse_layer_norm(graph: Graph, node: Node) -> Node | None:
    if node.target is aten.mean.dim:
        return _spelt_out_layer_norm(graph, node)
    given, result = arguments(node), first_result(node)
    sizes = shape_of(given["input"])[-len(given["normalized_shape"]) :]
    if result is None or not all(map(is_plain_float, node.all_input_nodes)) or not is_fixed(*sizes):
        return None
    width = math.prod(sizes)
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
    """Finds x / sqrt(mean(x * x) + eps), and its gain."""
    if not (spread := spread_of(graph, mean)) or not (end := spread.normalised()):
        return None
    end, gain = followed_by(graph, end, aten.mul.Tensor)
    return _replace_by_rows(graph, end, RMS_NORM, spread.x, gain, spread.eps)


def _spelt_out_layer_norm(graph: Graph, variance: Node) -> Node | None:
    if not (spread := spread_of(graph, variance)) or not (x := spread.uncentred()):
        return None
    if end := spread.normalised():
        end, gain = followed_by(graph, end, aten.mul.Tensor)
        end, bias = followed_by(graph, end, aten.add.Tensor)
    elif found := spread.as_in_tensorflow(graph):
        end, gain, bias = found
    else:
        return None
    return _replace_by_rows(graph, end, LAYER_NORM, x, gain, bias, spread.eps)


def _replace_by_rows(graph: Graph, end: Node, norm: Any, x: Node, *operands: Any) -> Node:
    rows = graph.view(end, x, [math.prod(shape_of(x)[:-1]), shape_of(x)[-1]])
    return graph.replace(end, graph.view(end, graph.call(end, norm, rows, *operands), shape_of(x)))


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
