"""Stores each matrix and table as int8, with a scale for each block of each of its rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.core.precision import WeightFormat
from sharkbench.frontend.cache_ops import ROUTED_LINEAR
from sharkbench.frontend.graph import Graph, arguments, aten, identity_of, shape_of
from sharkbench.frontend.named_ops import CONV, LINEAR, QUANTISED_CONV, QUANTISED_LINEAR, SMOOTHED_LINEAR
from sharkbench.frontend.rewrites.linear import MATMULS, shared_matrix
from sharkbench.frontend.rewrites.patterns import channels_first
from sharkbench.workloads.calibration import Layer
from sharkbench.workloads.precision import is_worth_quantising, quantised_blocks, quantised_rows

NAMED = {LINEAR: QUANTISED_LINEAR, CONV: QUANTISED_CONV}


@dataclass(frozen=True)
class _Quantised:
    """`original` is kept, so that its address is not given to another tensor."""

    name: str
    original: Tensor
    integers: Tensor
    scales: Tensor
    smoothing: Tensor | None = None


def layers_by_name(graphs: Iterable[Graph], calibration: Mapping[int, Layer]) -> dict[str, Layer]:
    """Before any rewrite, while each weight is still at the address that it was calibrated at."""
    for graph in graphs:
        for tensor in graph.module.buffers():
            if id(tensor) in graph.weight_names and tensor.data_ptr() in calibration:
                calibration[tensor.data_ptr()].name = graph.weight_names[id(tensor)]
    return {layer.name: layer for layer in calibration.values() if layer.name}


def to_int8(graph: Graph, form: WeightFormat, layers: Mapping[str, Layer]) -> None:
    weights = (each.meta.get("val") for each in graph.fx.find_nodes(op="get_attr") if each.users)
    total = sum(each.numel() for each in weights if each is not None)
    made: dict[tuple[Any, ...], _Quantised] = {}
    for node in graph.nodes(*NAMED, ROUTED_LINEAR, *MATMULS, aten.convolution.default, aten.embedding.default):
        source = arguments(node)["mat2" if node.target in MATMULS else "weight"]
        weight = _with_channels_last(graph, node, source)
        if weight is None or weight.dtype != torch.float32 or arguments(node).get("transposed"):
            continue
        is_conv = node.target in (CONV, aten.convolution.default)
        if not is_worth_quantising(weight.numel(), total, weight.shape[-1] if is_conv else None):
            continue
        name = graph.constant_name(source)
        if (layer := _layer_behind(name, layers)) and layer.stays_float:
            continue
        smoothing = layer.smoothing if layer and node.target is LINEAR and layer.weight.shape == weight.shape else None
        if (key := (identity_of(weight), smoothing is None)) not in made:
            own = weight if smoothing is None else weight / smoothing
            parts = quantised_rows(own, form, 2) if node.target is ROUTED_LINEAR else quantised_blocks(own, form)
            made[key] = _Quantised(name + ".smoothed" * (smoothing is not None), weight, *parts, smoothing)
        graph.replace(node, _with_integers(graph, node, made[key]))


def _layer_behind(name: str, layers: Mapping[str, Layer]) -> Layer | None:
    """A weight that a rewrite has changed has the name of the original, with a suffix."""
    while name and name not in layers:
        name = name.rpartition(".")[0]
    return layers.get(name)


def _with_channels_last(graph: Graph, node: Node, source: Node) -> Tensor | None:
    weight = shared_matrix(graph, source) if node.target in MATMULS else graph.constant(source)
    return weight.movedim(1, -1) if weight is not None and node.target is aten.convolution.default else weight


def _with_integers(graph: Graph, node: Node, weight: _Quantised) -> Node:
    given, integers = arguments(node), graph.weight(f"{weight.name}.int8", weight.integers)
    if node.target in NAMED:
        x, _, *rest = given.values()
        scales = graph.weight(f"{weight.name}.scales_by_block", weight.scales.T)
        if weight.smoothing is not None:
            smoothing = graph.weight(f"{weight.name}.factors", weight.smoothing)
            return graph.call(node, SMOOTHED_LINEAR, x, integers, scales, *rest, smoothing)
        return graph.call(node, NAMED[node.target], x, integers, scales, *rest)
    scales = graph.weight(f"{weight.name}.scales", weight.scales)
    if node.target is ROUTED_LINEAR:
        scales = graph.call(node, aten.index_select.default, scales, 0, given["experts"])
        return graph.call(node, aten.mul.Tensor, graph.remake(node, node, weight=integers), scales)
    if node.target is aten.embedding.default:
        return _restored(graph, node, *(graph.remake(node, node, weight=each) for each in (integers, scales)))
    rank, (outputs, blocks) = weight.integers.ndim, weight.scales.shape
    restored = _restored(graph, node, integers, graph.view(node, scales, [outputs, *[1] * (rank - 2), blocks]))
    if node.target is aten.convolution.default:
        return graph.remake(node, node, weight=graph.permute(node, restored, channels_first(rank)))
    matrix = graph.permute(node, restored, [1, 0])
    if node.target is aten.bmm.default:
        matrix = graph.call(node, aten.expand.default, matrix, shape_of(given["mat2"]))
    return graph.remake(node, node, mat2=matrix)


def _restored(graph: Graph, before: Node, integers: Node, scales: Node) -> Node:
    (*outer, channels), blocks = shape_of(integers), shape_of(scales)[-1]
    widened = graph.cast(before, integers, torch.float32)
    by_block = graph.view(before, widened, [*outer, blocks, channels // blocks])
    scaled = graph.call(before, aten.mul.Tensor, by_block, graph.call(before, aten.unsqueeze.default, scales, -1))
    return graph.view(before, scaled, shape_of(integers))
