"""Spells out the core ATen ops that IREE does not take. Both recipes need this; it adds no speed."""

import math
import operator
from typing import Any

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, is_plain_float, shape_of
from sharkbench.frontend.masked_rows import find_masked_rows_in_the_mask
from sharkbench.frontend.scalars import compare_in_one_type, legalise_scalars, round_constants
from sharkbench.frontend.symbols import is_fixed, is_formula, size_of
from sharkbench.frontend.value_sizes import legalise_value_sizes
from sharkbench.frontend.windows import legalise_windows

# A turn as a sum. The first two parts have so few bits that their multiples are exact in fp32.
TURN = (201 / 32, 127 / 65_536, math.tau - 201 / 32 - 127 / 65_536)
# Turns are taken away in two lots, so that neither count has too many bits. A masked position's angle runs to millions.
MANY_TURNS = 4096
BATCH_NORM = aten._native_batch_norm_legit_no_training.default


def legalise(graph: Graph) -> None:
    _expand_batch_norms(graph)
    _expand_group_norms(graph)
    _squeeze_one_dimension_at_a_time(graph)
    find_masked_rows_in_the_mask(graph)
    _any_as_not_all(graph)
    legalise_windows(graph)
    _make_empty_views_anew(graph)
    _pick_masked_rows(graph)
    _fill_by_selecting(graph)
    graph.tidy()
    legalise_value_sizes(graph)
    _keep_ids_in_their_tables(graph)
    _reduce_angles(graph)
    _state_dynamic_shapes(graph)
    graph.tidy()
    graph.symbols.spell_out()
    legalise_scalars(graph)
    compare_in_one_type(graph)
    round_constants(graph)


def gather_strided_views(graph: Graph) -> None:
    """`as_strided` depends on how its input lies in memory, which rewrites change. So its places are fixed first."""
    for node in graph.nodes(aten.as_strided.default):
        source, size, stride, offset = arguments(node).values()
        captured = source.meta["val"]
        if not is_fixed(*shape_of(source)) and _has_same_places(node, source):
            graph.replace(node, graph.view(node, source, size))
            continue
        if not (is_plain_float(node) and is_plain_float(source) and is_fixed(*shape_of(source), *size, *stride)):
            continue
        fills_storage = not captured.storage_offset() and captured.untyped_storage().size() == captured.nbytes
        if not (captured.is_contiguous() and fills_storage):
            continue
        in_order = torch.arange(captured.numel())
        places = in_order.as_strided(size, stride, offset).flatten()
        if not torch.equal(places, in_order):
            flat = graph.view(node, source, [len(in_order)])
            source = graph.call(node, aten.index_select.default, flat, 0, graph.weight(node.name, places.contiguous()))
        graph.replace(node, graph.view(node, source, size))


def _has_same_places(view: Node, source: Node) -> bool:
    def places(node: Node) -> list[Any]:
        value = node.meta["val"]
        steps = zip(shape_of(node), map(size_of, value.stride()), strict=True)
        return [size_of(value.storage_offset()), *(each for each in steps if each[0] != 1)]

    return places(view) == places(source)


def _any_as_not_all(graph: Graph) -> None:
    """IREE 3.9 lacks `any`, which every softmax of PyTorch's attention holds. A Program is for every release."""
    for node in graph.nodes(aten.any.dim):
        source, dim, keepdim = arguments(node).values()
        if dtype_of(source) == torch.bool:
            none = graph.call(node, aten.all.dim, graph.call(node, aten.logical_not.default, source), dim, keepdim)
            graph.replace(node, graph.call(node, aten.logical_not.default, none))


def _expand_batch_norms(graph: Graph) -> None:
    for node in graph.nodes(BATCH_NORM):
        given = arguments(node)
        per_channel = [-1] + [1] * (len(shape_of(given["input"])) - 2)
        variance = graph.call(node, aten.add.Scalar, given["running_var"], given["eps"])
        steps = [
            (aten.sub.Tensor, given["running_mean"]),
            (aten.mul.Tensor, graph.call(node, aten.rsqrt.default, variance)),
            (aten.mul.Tensor, given["weight"]),
            (aten.add.Tensor, given["bias"]),
        ]
        result = given["input"]
        for op, operand in steps:
            if operand is not None:
                result = graph.call(node, op, result, graph.call(node, aten.view.default, operand, per_channel))
        _replace_first_result(graph, node, result)


def _expand_group_norms(graph: Graph) -> None:
    for node in graph.nodes(aten.native_group_norm.default):
        given, shape = arguments(node), shape_of(node.all_input_nodes[0])
        by_group = [shape[0], given["group"], shape[1] // given["group"] * math.prod(shape[2:])]
        x, per_channel = graph.view(node, given["input"], by_group), [shape[1]] + [1] * (len(shape) - 2)
        result = graph.view(node, graph.inline(node, _standardised, x, eps=given["eps"]), shape)
        for op, name in ((aten.mul.Tensor, "weight"), (aten.add.Tensor, "bias")):
            if given[name] is not None:
                result = graph.call(node, op, result, graph.view(node, given[name], per_channel))
        _replace_first_result(graph, node, result)


def _replace_first_result(graph: Graph, node: Node, result: Node) -> None:
    for user in [user for user in node.users if user.target is operator.getitem and user.args[1] == 0]:
        graph.replace(user, result)


def _standardised(rows: torch.Tensor, *, eps: float) -> torch.Tensor:
    wide = rows.to(torch.promote_types(rows.dtype, torch.float32))
    centred = wide - wide.mean([2], keepdim=True)
    return (centred * torch.rsqrt((centred * centred).mean([2], keepdim=True) + eps)).to(rows.dtype)


def _squeeze_one_dimension_at_a_time(graph: Graph) -> None:
    for node in graph.nodes(aten.squeeze.dims):
        source, dims = arguments(node).values()
        rank = len(shape_of(source))
        for dim in sorted({dim % rank for dim in dims} if rank else (), reverse=True):
            source = graph.call(node, aten.squeeze.dim, source, dim)
        graph.replace(node, source)


def _make_empty_views_anew(graph: Graph) -> None:
    for node in graph.nodes(aten.view.default):
        if is_fixed(*shape_of(node)) and 0 in shape_of(node):
            graph.replace(node, graph.call(node, aten.full.default, shape_of(node), 0, dtype=dtype_of(node)))


def _pick_masked_rows(graph: Graph) -> None:
    """`x[mask].view(groups, -1, width)[:, k]` has a fixed shape, although the steps on the way do not."""
    for node in graph.nodes(aten.select.int):
        grouped, dim, k = arguments(node).values()
        if dim != 1 or grouped.target is not aten.view.default or len(shape_of(grouped)) != 3:
            continue
        masked = arguments(grouped)["self"]
        if masked.target is not aten.index.Tensor:
            continue
        x, (mask, *others) = arguments(masked).values()
        groups, width = shape_of(node)
        if mask and not others and dtype_of(mask) == torch.bool and shape_of(x) == [*shape_of(mask), width]:
            graph.replace(node, graph.inline(node, _kth_of_each_group, x, mask, groups=graph.fake_sizes(groups), k=k))


def _kth_of_each_group(x: torch.Tensor, mask: torch.Tensor, *, groups: int, k: int) -> torch.Tensor:
    ranks = mask.flatten().long().cumsum(0)
    group_size = torch.div(ranks[-1:], groups, rounding_mode="floor")
    wanted = (torch.arange(groups) + (k < 0)) * group_size + k
    positions = (ranks <= wanted[:, None]).long().sum(1).clamp(max=len(ranks) - 1)
    return x.flatten(0, -2).index_select(0, positions)


def _fill_by_selecting(graph: Graph) -> None:
    """For `x[mask] = value`, IREE takes the mask's zeros and ones for indices, and gives wrong numbers."""
    for node in graph.nodes(aten.index_put.default):
        x, indices, value, accumulates = arguments(node).values()
        *skipped, mask = indices
        if any(skipped) or mask is None or dtype_of(mask) != torch.bool or accumulates:
            continue
        trailing = len(shape_of(x)) - len(skipped) - len(shape_of(mask))
        if math.prod(shape_of(value)[: len(shape_of(value)) - trailing]) == 1 or len(shape_of(value)) <= trailing:
            mask = graph.view(node, mask, shape_of(mask) + [1] * trailing)
            graph.replace(node, graph.call(node, aten.where.self, mask, value, x))


def _state_dynamic_shapes(graph: Graph) -> None:
    """In place of -1."""
    for node in graph.nodes(aten.view.default):
        if not is_fixed(*shape_of(node)) and all(map(is_formula, shape_of(node))):
            node.update_arg(1, shape_of(node))


def _reduce_angles(graph: Graph) -> None:
    """IREE's sine loses a digit for each digit of the angle, and a rotary embedding's angles run to thousands."""
    for node in graph.nodes(aten.sin.default, aten.cos.default):
        if is_plain_float(angle := node.all_input_nodes[0]):
            node.update_arg(0, graph.inline(node, _within_a_turn, angle))


def _within_a_turn(angle: torch.Tensor) -> torch.Tensor:
    turns = torch.floor(angle * (1 / math.tau) + 0.5)
    many = torch.floor(turns * (1 / MANY_TURNS) + 0.5) * MANY_TURNS
    for part in TURN[:2]:
        angle = angle - many * part - (turns - many) * part
    return angle - turns * TURN[2]


def _keep_ids_in_their_tables(graph: Graph) -> None:
    """For IREE's own tools, which do not hold an input to its range as our runtime does. It stops a wild read."""
    for node in graph.nodes(aten.embedding.default):
        given = arguments(node)
        node.update_arg(1, graph.call(node, aten.clamp.default, given["indices"], 0, shape_of(given["weight"])[0] - 1))
