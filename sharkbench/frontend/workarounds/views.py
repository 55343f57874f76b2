"""Ops that rearrange a tensor, or make one from nothing."""

from collections.abc import Sequence
from itertools import accumulate, zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true

from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, shape_of
from sharkbench.frontend.symbols import depends_on_values, is_fixed, is_formula, size_of
from sharkbench.frontend.workarounds.registry import (
    Refusal,
    around,
    at_capture,
    editing,
    instead_of,
    op_of,
    traced,
    workaround,
)

COPIES = {
    aten._conj.default: aten.clone.default,
    aten._conj_physical.default: aten.clone.default,
    aten._unsafe_view.default: aten.view.default,
    aten.narrow_copy.default: aten.narrow.default,
    aten.permute_copy.default: aten.permute.default,
    aten.unbind_copy.int: aten.unbind.int,
    aten.view_copy.default: aten.view.default,
}
STRIDED = (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default)


@around(*COPIES, when=lambda node: not dtype_of(node.all_input_nodes[0]).is_complex)
def copying_views(node: Node, given: dict[str, Any]) -> Any:
    return COPIES[op_of(node)](*given.values())


@at_capture(aten.empty_permuted.default)
def empty_permuted(size: Sequence[int], order: Sequence[int], *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return torch.zeros(size, dtype=dtype)


@at_capture(aten.new_empty_strided.default)
def new_empty_strided(x: Tensor, size: Any, stride: Any, *, dtype: torch.dtype | None = None, **_: Any) -> Any:
    """Autograd makes one for each write into a view. The order of its axes is kept, which `as_strided` relies on."""
    if not is_fixed(*size, *stride):
        return NotImplemented
    order = sorted(range(len(size)), key=lambda axis: -stride[axis])
    zeros = x.new_zeros([size[axis] for axis in order], dtype=dtype).movedim(list(range(len(size))), order)
    is_dense = all(own == step or count == 1 for own, step, count in zip(zeros.stride(), stride, size, strict=True))
    return zeros if is_dense else NotImplemented


@at_capture(torch.ops.prims.copy_strided.default)
def copy_strided(x: Tensor, stride: Sequence[Any]) -> Tensor:
    """With it, `lerp` and `index_fill` give their result the order of axes that a transposed operand has."""
    order = sorted(range(x.ndim), key=lambda axis: -optimization_hint(stride[axis]))
    return x.permute(order).clone(memory_format=torch.contiguous_format).movedim(list(range(x.ndim)), order)


@at_capture(aten.roll.default)
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """PyTorch's own form takes an integer `fmod`, which IREE lacks."""
    if not dims:
        return roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        if not is_fixed(size, shift):
            places = torch.arange(size) - shift % size
            x = x.index_select(dim, torch.where(places < 0, places + size, places))
        elif size and (tail := shift % size):
            x = torch.cat([x.narrow(dim, size - tail, tail), x.narrow(dim, 0, size - tail)], dim)
    return x.clone()


@at_capture(aten.split_with_sizes.default)
def split_by_values(x: Tensor, sizes: Sequence[Any], dim: int = 0) -> Any:
    """IREE cannot split by sizes that depend on values."""
    if not any(map(depends_on_values, sizes)):
        return NotImplemented
    places = (torch.arange(size) + start for size, start in zip(sizes, accumulate(sizes, initial=0), strict=False))
    # Wrong sizes fail the call only at its end.
    return [x.index_select(dim, each.clamp(0, x.shape[dim] - 1)) for each in places]


@at_capture(aten.unfold_backward.default)
def overlap_and_add(windows: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    """As `istft` does. PyTorch's own form may write each place of the window by itself, in hundreds of ops."""
    if not shape:
        return windows.sum()
    dim %= len(shape)
    places = torch.arange(windows.shape[dim])[:, None] * step + torch.arange(size)
    return windows.new_zeros(shape).index_add(
        dim, places.reshape(-1), windows.movedim(-1, dim + 1).flatten(dim, dim + 1)
    )


@instead_of(aten.unfold.default, when=lambda node: (arguments(node)["size"], arguments(node)["step"]) == (1, 1))
def windows_of_one(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    """IREE fails to fold their axis of one away, after a concatenation."""
    return x.unsqueeze(-1)


@instead_of(aten.unfold.default)
def windows_with_gaps(x: Tensor, dim: int, size: int, step: int) -> Any:
    """IREE fuses it with the op before it, and then computes of that op's result only what the windows cover."""
    if is_fixed(length := x.shape[dim]) and (length - size) % step == 0 and (step <= size or length == size):
        return NotImplemented
    dim %= x.ndim
    places = torch.arange((length - size) // step + 1)[:, None] * step + torch.arange(size)
    return x.index_select(dim, places.reshape(-1)).unflatten(dim, places.shape).movedim(dim + 1, -1)


def _counts_in_odd_floats(node: Node) -> bool:
    return dtype_of(node).is_floating_point and dtype_of(node) != torch.float32 and not is_fixed(*shape_of(node))


@around(aten.arange.start_step, when=_counts_in_odd_floats)
def count_in_integers(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE works a dynamic length out in the result's type, and its host code has only fp32."""
    counts = torch.arange(node.meta["val"].shape[0]).to(torch.promote_types(dtype_of(node), torch.float32))
    return counts * given["step"] + given["start"]


def _steps_to_one_place(node: Node) -> bool:
    return arguments(node)["step"] != 1 and shape_of(node)[arguments(node)["dim"]] == 1


@instead_of(aten.slice.Tensor, when=_steps_to_one_place)
def one_place_with_no_step(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    """IREE drops an axis of one place but keeps its step, and then cannot write into the slice, or bound its stack."""
    if not is_fixed(start := start or 0):
        return NotImplemented
    if statically_known_true(start <= -x.shape[dim]):
        start = 0
    is_inside = statically_known_true(start >= -x.shape[dim])
    return aten.slice.Tensor(x, dim, start, start + 1 or None) if is_inside else NotImplemented


@instead_of(aten.squeeze.dims)
def squeeze_one_axis_at_a_time(x: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in sorted({dim % x.ndim for dim in dims}, reverse=True):
        x = x.squeeze(dim)
    return x


@instead_of(aten.constant_pad_nd.default)
def negative_pads(x: Tensor, pads: Sequence[int], value: Any = 0) -> Any:
    """IREE pads only by amounts that are not negative."""
    if not is_fixed(*pads) or min(pads, default=0) >= 0:
        return NotImplemented
    x = aten.constant_pad_nd.default(x, [max(pad, 0) for pad in pads], value)
    for axis, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True), 1):
        x = aten.slice.Tensor(x, -axis, max(-before, 0), after if after < 0 else None)
    return x


@instead_of(aten.resize.default)
def resize(x: Tensor, size: Sequence[int], **_: Any) -> Tensor:
    """IREE crashes on a tensor of no axes."""
    count = torch.Size(size).numel()
    return aten.constant_pad_nd.default(x.reshape(-1), [0, count - x.numel()])


def state_dynamic_shapes(graph: Graph) -> None:
    """In place of -1."""
    for node in graph.nodes(aten.view.default):
        if not is_fixed(*shape_of(node)) and all(map(is_formula, shape_of(node))):
            node.update_arg(1, shape_of(node))


@workaround
def gather_strided_views(graph: Graph) -> None:
    """IREE lacks the copying and the writing form. This comes before the rewrites, which change layouts."""
    for node in graph.nodes(*STRIDED):
        given = arguments(node)
        source, size = given["self"], given["size"]
        if "src" not in given and _has_same_places(node, source):
            graph.replace(node, graph.view(node, source, size))
            continue
        try:
            holder, places = _holder_of(node, source, size, given["stride"], given["storage_offset"])
        except Refusal as refusal:
            raise refusal.of(node) from None
        graph.replace(node, traced(graph, node, _at_places, holder, places, given.get("src")))


def _at_places(x: Tensor, places: Tensor, values: Tensor | None) -> Tensor:
    flat = x.reshape(-1)
    return flat.index_select(0, places) if values is None else flat.index_put([places], values.reshape(-1).to(x.dtype))


def _holder_of(node: Node, source: Node, size: Any, stride: Any, offset: Any) -> tuple[Node, Tensor]:
    """The tensor, or the one that it is a view of, that has all the places; and where they are in it, row by row."""
    captured = source.meta["val"]
    offset = captured.storage_offset() if offset is None else getattr(offset, "meta", {"val": offset})["val"]
    if not is_fixed(*captured.shape, *size, *stride, offset):
        raise Refusal("cannot have a dynamic size, stride or offset. Use unfold, or compile for one size.")
    memory = torch.arange(captured.untyped_storage().size() // captured.element_size())
    wanted = memory.as_strided(size, stride, offset).flatten()
    while True:
        own = memory.as_strided(captured.shape, captured.stride(), captured.storage_offset()).flatten()
        places = torch.full_like(memory, -1).index_put([own], torch.arange(len(own)))[wanted]
        if (places >= 0).all():
            return source, places
        if node.target is aten.as_strided_scatter.default or not getattr(source.target, "is_view", False):
            raise Refusal(f"reaches beyond its input with stride={list(stride)}. Apply it to the whole tensor.")
        source = source.all_input_nodes[0]
        captured = source.meta["val"]


def _has_same_places(view: Node, source: Node) -> bool:
    def places(node: Node) -> list[Any]:
        value = node.meta["val"]
        steps = zip(shape_of(node), map(size_of, value.stride()), strict=True)
        return [size_of(value.storage_offset()), *(each for each in steps if each[0] != 1)]

    return view.target is aten.as_strided.default and places(view) == places(source)


@editing(aten.embedding.default)
def keep_ids_in_their_tables(graph: Graph, node: Node) -> Node:
    """IREE reads wherever an id points, and its own tools do not hold an input to its range as our runtime does."""
    given = arguments(node)
    node.update_arg(1, graph.call(node, aten.clamp.default, given["indices"], 0, shape_of(given["weight"])[0] - 1))
    return node


def _share_a_dynamic_axis(node: Node) -> bool:
    shapes = [shape_of(each)[::-1] for each in arguments(node)["indices"] if each is not None]
    return any(sum(not is_fixed(size) for size in sizes) > 1 for sizes in zip_longest(*shapes, fillvalue=1))


@instead_of(aten.index.Tensor, when=_share_a_dynamic_axis)
def join_dynamic_indices(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    """IREE cannot broadcast two indices that are dynamic along the same axis."""
    used = {axis: each for axis, each in enumerate(indices) if each is not None}
    first, *later = used
    places = used[first].long()
    for axis in later:
        places = places * x.shape[axis] + used[axis]
    picked = aten.index.Tensor(x.movedim(list(used), list(range(len(used)))).flatten(0, len(later)), [places])
    own = list(range(places.ndim))
    return picked.movedim(own, [first + each for each in own]) if later[-1] - first == len(later) else picked
