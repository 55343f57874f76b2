"""Spells out the ops whose result has a size that depends on values. The host reads each size back, once."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend import regions
from sharkbench.frontend.dead_code import ASSERTION
from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, shape_of
from sharkbench.frontend.importer import place_of
from sharkbench.frontend.named_ops import REFUSE_INDEX
from sharkbench.frontend.symbols import depends_on_values, new_size, size_of
from sharkbench.frontend.workarounds.registry import Refusal, workaround
from sharkbench.frontend.workarounds.sorting import stable_sort
from sharkbench.ops.indices import size_message_for

NMS = "torchvision.nms.default"
RELATIONS = (operator.eq, operator.ne, operator.ge, operator.gt, operator.le, operator.lt)
# IREE's importer knows how to read a number only from what export has noted of the tensor.
READS = {torch.SymFloat: aten.Float.Tensor, torch.SymBool: aten.Bool.Tensor}
UNIQUE = (aten._unique2.default, aten.unique_consecutive.default, aten.unique_dim.default)


@workaround
def sizes_from_values(graph: Graph) -> None:
    """IREE lacks these ops, or gives them a wrong size."""
    _refuse_failed_assertions(graph)
    for node in graph.nodes(aten._local_scalar_dense.default):
        node.target = READS.get(type(node.meta["val"]), aten.Int.Tensor)
        if dtype_of(tensor := node.all_input_nodes[0]) == torch.uint8:
            node.update_arg(0, graph.cast(node, tensor, torch.int64))
    for node in graph.nodes():
        if spell_out := _suppress if str(node.target) == NMS else FORMS.get(node.target):
            spell_out(graph, node)


def _refuse_failed_assertions(graph: Graph) -> None:
    """They are what PyTorch's ops ask of a size. Where one fails, IREE would read past a tensor's end."""
    for node in graph.nodes(ASSERTION):
        relation: Any = node.args[0]
        if relation.target in RELATIONS and not _is_given(graph, relation):
            holds = graph.call_as(node, 1, aten.Int.bool, relation)
            _refuse_if(graph, node, graph.call(node, aten.eq.Scalar, _tensor_of(graph, node, holds), 0))
        graph.fx.erase_node(node)


def _is_given(graph: Graph, relation: Node) -> bool:
    """That a tensor's size is not negative.

    And two false claims of export's: that suppression keeps two boxes, and that a mask picks no value twice.
    """
    sources = graph.symbols.sources_of(relation)
    if [each.target for each in sources] != [aten.sym_size.int]:
        return False
    op, size = sources[0].all_input_nodes[0], size_of(sources[0].meta["val"])
    if op.target is aten.masked_select.default and relation.target is operator.le:
        return relation.args == (size, math.prod(shape_of(op.all_input_nodes[0])))
    return relation.target is operator.ge and relation.args == (size, 2 if str(op.target) == NMS else 0)


def _tensor_of(graph: Graph, before: Node, number: Any) -> Node:
    return graph.call(before, aten.full.default, [], number, dtype=torch.int64)


def _refuse_if(graph: Graph, before: Node, is_bad: Node) -> None:
    message = size_message_for(place_of(before))
    graph.call(before, REFUSE_INDEX, graph.cast(before, is_bad, torch.int32), message)


def _counting(graph: Graph, before: Node, total: Node, size: Any) -> Node:
    """0, 1, 2 and so on below `total`, a tensor whose value is the fake `size`."""
    count = graph.call_as(before, size, aten.Int.Tensor, total)
    graph.symbols.define(count)
    return graph.call(before, aten.arange.start_step, 0, count, dtype=torch.int64)


def _places(graph: Graph, before: Node, mask: Node, size: Any) -> Node:
    """Where a flattened mask is set."""
    listed, total = graph.inline(before, _set_first, mask)
    return graph.call(before, aten.index_select.default, listed, 0, _counting(graph, before, total, size))


def _set_first(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The places that are set, in order, and then the others; and how many are set. No two writes meet."""
    counts = (mask.reshape(-1) != 0).long()
    ranks, places, total = counts.cumsum(0), torch.arange(counts.shape[0]), counts.sum()
    targets = torch.where(counts > 0, ranks - 1, total + places - ranks)
    return ranks.scatter(0, targets, places), total


def _coordinates(mask: Tensor, places: Tensor) -> list[Tensor]:
    """By a lookup, since IREE divides integers as floats."""
    steps = (torch.arange(size).view([size] + [1] * (mask.ndim - 1 - axis)) for axis, size in enumerate(mask.shape))
    return [each.expand(mask.shape).reshape(-1)[places] for each in steps] if mask.ndim > 1 else [places] * mask.ndim


def _nonzero(graph: Graph, node: Node) -> None:
    mask = node.all_input_nodes[0]
    columns = graph.inline(node, _coordinates, mask, _places(graph, node, mask, node.meta["val"].shape[0]))
    if not columns:
        graph.replace(node, graph.call(node, aten.full.default, shape_of(node), 0, dtype=torch.int64))
        return
    columns = [graph.call(node, aten.unsqueeze.default, each, 1) for each in columns]
    graph.replace(node, graph.call(node, aten.cat.default, columns, 1))


def _masked_select(graph: Graph, node: Node) -> None:
    both = arguments(node).values()
    x, mask = graph.inline(node, lambda *both: [each.reshape(-1) for each in torch.broadcast_tensors(*both)], *both)
    places = _places(graph, node, mask, node.meta["val"].shape[0])
    graph.replace(node, graph.call(node, aten.index_select.default, x, 0, places))


def _masked_scatter(graph: Graph, node: Node) -> None:
    result, is_short = graph.inline(node, _in_turn, *arguments(node).values())
    _refuse_if(graph, node, is_short)
    graph.replace(node, result)


def _in_turn(x: Tensor, mask: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Each place that is set takes the next value. The zero in front lets `source` be empty."""
    x, mask = torch.broadcast_tensors(x, mask)
    counts, values = mask.reshape(-1).long(), torch.cat([x.new_zeros(1), source.reshape(-1)])
    taken = values.index_select(0, counts.cumsum(0).clamp(max=source.numel()))
    return torch.where(mask, taken.reshape(x.shape), x), counts.sum() > source.numel()


def _by_places(graph: Graph, node: Node) -> None:
    """`x[mask]` and `x[mask] = values`, with the mask's coordinates in its place."""
    given = arguments(node)
    masks = [each for each in given["indices"] if each is not None and dtype_of(each) == torch.bool]
    if len(masks) != 1 or not shape_of(masks[0]):
        return
    (mask,), indices, at = masks, list(given["indices"]), given["indices"].index(masks[0])
    sizes = node.meta["val"].shape if node.target is aten.index.Tensor else ()
    size = next((each for each in sizes if depends_on_values(each) and graph.symbols.is_new(each, node)), None)
    if size is None:
        size = new_size(mask.meta["val"].fake_mode)
    places, end = _places(graph, node, mask, size), at + len(shape_of(mask))
    is_alone = sum(each is not None for each in indices) == 1
    if is_alone and node.target is aten.index.Tensor:
        shape = shape_of(given["self"])
        x = graph.view(node, given["self"], [*shape[:at], math.prod(shape[at:end]), *shape[end:]])
        graph.replace(node, graph.call(node, aten.index_select.default, x, at, places))
        return
    if is_alone:
        _require_enough_values(graph, node, size, end)
    indices[at : at + 1] = graph.inline(node, _coordinates, mask, places)
    node.update_arg(1, indices)


def _require_enough_values(graph: Graph, node: Node, size: Any, indexed_axes: int) -> None:
    """PyTorch wants one value for each place that is set, or one for all."""
    sizes = shape_of(arguments(node)["values"])
    axis = len(sizes) - (len(shape_of(node)) - indexed_axes) - 1
    if axis >= 0 and sizes[axis] != 1:
        _refuse_if(graph, node, graph.call(node, aten.ne.Scalar, _tensor_of(graph, node, size), sizes[axis]))


def _repeat_interleave(graph: Graph, node: Node) -> None:
    """Each count's end is marked, and a running sum of the marks gives the source of each place."""
    counts = graph.cast(
        node, graph.view(node, node.all_input_nodes[0], shape_of(node.all_input_nodes[0]) or [1]), torch.int64
    )
    is_bad, total = graph.inline(node, lambda each: ((each < 0).long().sum() > 0, each.sum()), counts)
    if not depends_on_values(size := node.meta["val"].shape[0]):  # Its `output_size` was given.
        is_bad = graph.call(node, aten.logical_or.default, is_bad, graph.call(node, aten.ne.Scalar, total, size))
    _refuse_if(graph, node, is_bad)
    sources = graph.inline(node, _sources, counts, _counting(graph, node, total, size))
    graph.replace(node, graph.cast(node, sources, dtype_of(node)))


def _sources(counts: Tensor, places: Tensor) -> Tensor:
    marks = counts.new_zeros(places.shape[0] + 1)
    marks = marks.index_put((counts.cumsum(0),), torch.ones_like(counts), accumulate=True)
    return marks.cumsum(0).index_select(0, places)


def _bincount(graph: Graph, node: Node) -> None:
    values, weights, least = arguments(node).values()
    is_bad, total = graph.inline(node, _count_of_bins, values := graph.cast(node, values, torch.int64), least=least)
    _refuse_if(graph, node, is_bad)
    zeros = graph.call(node, aten.full_like.default, _counting(graph, node, total, node.meta["val"].shape[0]), 0)
    shares = weights or graph.call(node, aten.full_like.default, values, 1)
    zeros, shares = (graph.cast(node, each, dtype_of(node)) for each in (zeros, shares))
    graph.replace(node, graph.call(node, aten.index_put.default, zeros, [values], shares, True))


def _count_of_bins(values: Tensor, *, least: int) -> tuple[Tensor, Tensor]:
    return (values < 0).long().sum() > 0, torch.cat([values + 1, values.new_full([1], least)]).amax()


def _unique(graph: Graph, node: Node) -> None:
    given = arguments(node)
    results, dim = {user.args[1]: user for user in node.users}, given.get("dim")
    is_consecutive = node.target is aten.unique_consecutive.default
    if is_consecutive and dim is not None and shape_of(given["self"])[dim] == 0:
        raise Refusal(f"cannot take an axis of no values, as dim={dim} is. Leave such a tensor as it is.").of(node)
    if is_consecutive and (dim or 0) < 0:  # Export gives its result an axis too many.
        raise Refusal(f"cannot take dim={dim}. Count the axis from the front.").of(node)
    x = graph.inline(node, (lambda each: each.reshape(-1)) if dim is None else partial(_ranks, dim=dim), given["self"])
    ordered, order = (x, None) if is_consecutive else graph.inline(node, _sorted, x)
    is_first = graph.inline(node, _starts_run, ordered)
    starts = _places(graph, node, is_first, node.meta["val"][0].shape[dim or 0])
    firsts = graph.call(node, aten.index_select.default, order, 0, starts) if order else starts
    values = graph.call(node, aten.index_select.default, x if dim is None else given["self"], dim or 0, firsts)
    runs = graph.inline(node, lambda each: each.long().cumsum(0) - 1, is_first)
    if order:
        runs = graph.inline(node, lambda runs, order: runs.scatter(0, order, runs), runs, order)
    counts = graph.inline(
        node, lambda runs, starts: (runs == torch.arange(starts.shape[0])[:, None]).long().sum(1), runs, starts
    )
    for place, value in enumerate((values, runs, counts)):
        if place in results and 0 not in shape_of(results[place]):
            graph.replace(results[place], graph.view(node, value, shape_of(results[place])) if dim is None else value)


def _ranks(x: Tensor, dim: int) -> Tensor:
    """For each slice, how many come before it. The first values that differ decide."""
    rows = x.movedim(dim, 0).unsqueeze(-1).flatten(1)
    rows = torch.cat([rows, rows.new_zeros(rows.shape[0], 1)], 1)  # A slice may be empty.
    own, other, places = rows.unsqueeze(1), rows.unsqueeze(0), torch.arange(rows.shape[1])
    greater, less = (torch.where(each, places, rows.shape[1]).amin(2) for each in (own > other, own < other))
    return (greater < less).long().sum(1)


def _sorted(x: Tensor, descending: bool = False) -> tuple[Tensor, Tensor]:
    """Stable, which IREE's own sort is not."""
    return stable_sort(x, 0, descending)


def _starts_run(x: Tensor) -> Tensor:
    places = torch.arange(x.shape[0])
    return (places == 0) | (x != x[(places - 1).clamp(min=0)])


def _suppress(graph: Graph, node: Node) -> None:
    """Non-maximum suppression. Each round drops the boxes that a kept one covers, until nothing changes.

    That is the greedy result: after k rounds the first k boxes are settled, and few chains are long.
    """
    boxes, scores, limit = arguments(node).values()
    order = graph.inline(node, _sorted, scores, descending=True)[1]
    covers, kept = graph.inline(node, _covers, boxes, order, limit=limit)
    fake = kept.meta["val"]
    opening = graph.call_as(node, [fake], regions.loop, [kept])
    kept, changes = graph.inline(node, _round, covers, graph.call_as(node, fake, operator.getitem, opening, 0))
    goes_on = graph.call_as(node, True, aten.Bool.Tensor, changes)
    closing = graph.call_as(node, [fake], regions.repeat, opening, goes_on, [kept])
    places = _places(graph, node, graph.call_as(node, fake, operator.getitem, closing, 0), node.meta["val"].shape[0])
    graph.replace(node, graph.call(node, aten.index_select.default, order, 0, places))


def _covers(boxes: Tensor, order: Tensor, *, limit: float) -> tuple[Tensor, Tensor]:
    """For each box, in order of score, which of those before it overlap it too much; and that all are kept."""
    left, top, right, bottom = (boxes.index_select(0, order).select(1, side) for side in range(4))
    width, height = (
        (torch.minimum(end[:, None], end) - torch.maximum(start[:, None], start)).clamp(min=0)
        for start, end in ((left, right), (top, bottom))
    )
    shared, areas, ranks = width * height, (right - left) * (bottom - top), torch.arange(order.shape[0])
    covers = (shared / (areas[:, None] + areas - shared) > limit) & (ranks < ranks[:, None])
    return covers, torch.ones(order.shape, dtype=torch.int32)


def _round(covers: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    still = (torch.where(covers, kept, 0).sum(1, dtype=torch.int32) == 0).int()
    return still, (still != kept).int().sum(dtype=torch.int32) > 0


FORMS: dict[Any, Callable[[Graph, Node], None]] = {
    aten.bincount.default: _bincount,
    aten.nonzero.default: _nonzero,
    aten.masked_select.default: _masked_select,
    aten.masked_scatter.default: _masked_scatter,
    aten.index.Tensor: _by_places,
    aten.index_put.default: _by_places,
    aten.repeat_interleave.Tensor: _repeat_interleave,
    **dict.fromkeys(UNIQUE, _unique),
}
