"""Replaces each marked index by itself where it is proven to be in range, and by a checked one elsewhere."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from sharkbench.core.signature import EntryPoint
from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, shape_of
from sharkbench.frontend.importer import place_of
from sharkbench.frontend.indices.intervals import Intervals
from sharkbench.frontend.indices.lookups import MARKED_INDEX
from sharkbench.frontend.named_ops import REFUSE_INDEX
from sharkbench.frontend.regions import IS_IN_RANGE, ends_of_regions
from sharkbench.frontend.symbols import depends_on_values, is_fixed
from sharkbench.ops.indices import message_for

BROADCASTS = (aten.expand.default, aten.repeat.default)
RESHAPES = (aten.clone.default, aten.permute.default, aten.unsqueeze.default, aten.view.default)


def mark_scalar_indices(graph: Graph) -> None:
    """`x[i]` for a tensor of one value is captured as a view at `i.item()`, and a write to it as `select_scatter`."""
    for node in graph.nodes(aten.select.int, aten.select_scatter.default):
        x, *written, dim, index = arguments(node).values()
        if depends_on_values(index) and not getattr(index, "meta", {}).get(IS_IN_RANGE):
            indices = graph.call(node, aten.full.default, [1], index, dtype=torch.int64)
            marked = graph.call(node, MARKED_INDEX, indices, _size_along(graph, node, x, dim), True, "index")
            if written:
                row = graph.call(node, aten.unsqueeze.default, *written, dim)
                places = [None] * (dim % len(shape_of(x))) + [marked]
                graph.replace(node, graph.call(node, aten.index_put.default, x, places, row))
            else:
                picked = graph.call(node, aten.index_select.default, x, dim, marked)
                graph.replace(node, graph.call(node, aten.squeeze.dim, picked, dim))


def _size_along(graph: Graph, before: Node, x: Node, dim: int) -> Any:
    return size if is_fixed(size := shape_of(x)[dim]) else graph.call(before, aten.sym_size.int, x, dim)


def check_indices(graph: Graph, entry: EntryPoint | None) -> None:
    """A bad index is read as 0, so that memory stays safe, and fails the call at the end of its region."""
    _zero_empty_integers(graph)
    _mark_before_broadcasts(graph)
    intervals, counts = Intervals(graph, entry), dict[Node, str]()
    for mark in graph.nodes(MARKED_INDEX):
        index, size, takes_negative, op = mark.args
        assert isinstance(index, Node)
        (low, high), least_size = intervals.of(index), intervals.of(size)[0]
        is_proven = intervals.is_at_most(-least_size if takes_negative else 0, low)
        is_proven = is_proven and intervals.is_at_most(high + 1, least_size)
        if 0 in shape_of(index) or (is_proven and intervals.is_at_most(0, low)):
            graph.replace(mark, index)
            continue
        dtype, index = dtype_of(index), graph.cast(mark, index, torch.int64)
        if takes_negative:  # IREE counts from the end for only some ops.
            from_end = graph.call(mark, aten.add.Scalar, index, size)
            index = graph.call(mark, aten.where.self, graph.call(mark, aten.lt.Scalar, index, 0), from_end, index)
        if not is_proven:
            index, count = _checked(graph, mark, index, size)
            place = place_of(mark)
            counts[count] = message_for(str(op), place, size if isinstance(size, int) else None, bool(takes_negative))
        graph.replace(mark, graph.cast(mark, index, dtype))
    ends = ends_of_regions(graph.fx)
    for end in dict.fromkeys(ends[count] for count in counts):
        _refuse_the_first(graph, end, {count: message for count, message in counts.items() if ends[count] is end})
    _unmark_regions(graph)


def _mark_before_broadcasts(graph: Graph) -> None:
    """So that each value is checked once. To count among the copies, IREE would put them all on its small stack."""
    for mark in graph.nodes(MARKED_INDEX):
        while _is_broadcast(index := mark.all_input_nodes[0]):
            earlier = graph.remake(mark, mark, index=index.args[0])
            graph.replace(mark, graph.remake(mark, index, self=earlier))
            mark = earlier


def _is_broadcast(index: Node) -> bool:
    """One that may be empty is not, since it would look up none of its values."""
    if index.target in RESHAPES:
        return _is_broadcast(index.all_input_nodes[0])
    return index.target in BROADCASTS and 0 not in shape_of(index) and not has_free_unbacked_symbols(index.meta["val"])


def _unmark_regions(graph: Graph) -> None:
    """Those of the higher-order ops that IREE's importer takes as they are."""
    for region in (each for each in graph.module.modules() if isinstance(each, GraphModule)):
        for mark in region.graph.find_nodes(op="call_function", target=MARKED_INDEX):
            mark.replace_all_uses_with(mark.all_input_nodes[0])
            region.graph.erase_node(mark)


def _zero_empty_integers(graph: Graph) -> None:
    """Nothing can be proven of memory that was never written."""
    for node in graph.nodes(aten.empty.memory_format):
        if dtype_of(node) in (torch.int32, torch.int64):
            graph.replace(node, graph.call(node, aten.full.default, node.args[0], 0, dtype=dtype_of(node)))


def _checked(graph: Graph, before: Node, index: Node, size: Any) -> tuple[Node, Node]:
    """The index with 0 for each bad value, and how many those are."""
    ends = graph.call(before, aten.lt.Scalar, index, 0), graph.call(before, aten.ge.Scalar, index, size)
    is_bad = graph.call(before, aten.logical_or.default, *ends)
    count = graph.cast(before, is_bad, torch.int64)
    if rank := len(shape_of(index)):
        count = graph.call(before, aten.sum.dim_IntList, count, list(range(rank)))
    zero = graph.call(before, aten.scalar_tensor.default, 0, dtype=torch.int64)
    return graph.call(before, aten.where.self, is_bad, zero, index), count


def _refuse_the_first(graph: Graph, end: Node, counts: dict[Node, str]) -> None:
    """As one number for all of them, since the host must wait for each value that it reads."""
    first = graph.call(end, aten.scalar_tensor.default, 0, dtype=torch.int32)
    for number, count in reversed(list(enumerate(counts, 1))):
        own = graph.call(end, aten.scalar_tensor.default, number, dtype=torch.int32)
        first = graph.call(end, aten.where.self, graph.call(end, aten.gt.Scalar, count, 0), own, first)
    graph.call(end, REFUSE_INDEX, first, "\n".join(counts.values()))
