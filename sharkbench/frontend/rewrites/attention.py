"""Replaces softmax(queries @ keys * scale + mask) @ values with `sharkbench.attention`, however it is spelt."""

import math
from dataclasses import dataclass, replace

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of, sole_user
from sharkbench.frontend.named_ops import ATTENTION
from sharkbench.frontend.rewrites.masks import before_broadcast
from sharkbench.frontend.rewrites.patterns import for_each
from sharkbench.frontend.rewrites.strided import constant_factor, find_strided
from sharkbench.frontend.symbols import is_fixed
from sharkbench.frontend.workarounds.masked_rows import all_masked_guard
from sharkbench.ops.schemas import MAX_HEAD_FEATURES

# Any score vanishes beside the first, so adding it is the same as putting it in the score's place. A fill up to the
# second weighs nothing beside a score, so the first can stand in for it, unless other masks compete with it.
ABSORBING_FILL, WEIGHTLESS_FILL = -1e30, -1e9


@dataclass(frozen=True)
class Scores:
    """`masks` holds the ops that mask them, in order, each with its operand that is the scores so far."""

    matmul: Node
    scale: float = 1.0
    masks: tuple[tuple[Node, Node], ...] = ()


@for_each(aten._softmax.default)
def fuse_attention(graph: Graph, softmax: Node) -> Node | None:
    source, dim, _ = arguments(softmax).values()
    if not is_plain_float(softmax) or len(shape := shape_of(softmax)) < 2 or dim % len(shape) != len(shape) - 1:
        return None
    guard = all_masked_guard(softmax, source)
    scores, result = _scores(graph, source, readers=1 + _reads_scores(guard)), _weighted_sum(guard or softmax)
    if scores is None or result is None:
        return None
    if len(scores.masks) > 1 and any(_weak_fill(graph, *mask) for mask in scores.masks):
        return None
    query, transposed_key = arguments(scores.matmul).values()
    value = arguments(result)["mat2"]
    *leading, queries, keys = shape
    batch, heads = math.prod(leading[:-1]), math.prod(leading[-1:])
    depth, width = shape_of(query)[-1], shape_of(value)[-1]
    fits = is_fixed(depth, width) and depth + width <= MAX_HEAD_FEATURES
    if not fits or not all(map(is_plain_float, (query, transposed_key, value))):
        return None

    def by_head(node: Node) -> Node:
        return graph.view(result, node, [batch, heads, *shape_of(node)[-2:]])

    key = graph.permute(result, by_head(transposed_key), [0, 1, 3, 2])
    found = [find_strided(graph, *each) for each in ((by_head(query), True), (key, True), (by_head(value), False))]
    fused = graph.call(
        result,
        ATTENTION,
        *(each.base for each in found),
        _additive_mask(graph, result, scores, shape),
        *(each.layout for each in found),
        [batch, heads, queries, keys, depth, width],
        scores.scale * math.prod(each.factor for each in found),
        guard is not None,
    )
    # The reshape that follows is taken too, so that this permute meets the model's own and cancels.
    follower = sole_user(result)
    end = follower if follower is not None and follower.target is aten.view.default else result
    return graph.replace(end, graph.view(end, graph.permute(result, fused, [0, 2, 1, 3]), shape_of(end)))


def _reads_scores(guard: Node | None) -> bool:
    return guard is not None and arguments(guard)["condition"].target is not aten.isnan.default


def _weighted_sum(weights: Node) -> Node | None:
    while (user := sole_user(weights)) is not None and _keeps_matrices(user):
        weights = user
    is_sum = user is not None and user.target is aten.bmm.default and user.args[1] is not weights
    return user if is_sum else None


def _keeps_matrices(node: Node) -> bool:
    return node.target is aten.view.default and shape_of(node)[-2:] == shape_of(node.all_input_nodes[0])[-2:]


def _scores(graph: Graph, node: Node, readers: int = 1) -> Scores | None:
    if not is_plain_float(node) or len(node.users) != readers:
        return None
    if node.target is aten.bmm.default:
        return Scores(node)
    if _keeps_matrices(node):
        return _scores(graph, node.all_input_nodes[0])
    if scaled := constant_factor(graph, node):
        scores = _scores(graph, scaled[0])
        return replace(scores, scale=scores.scale * scaled[1]) if scores and not scores.masks else None
    if node.target not in (aten.add.Tensor, aten.sub.Tensor, aten.where.self) or arguments(node).get("alpha", 1) != 1:
        return None
    pair = arguments(node)["self"], arguments(node)["other"]
    for operand, other in (pair, pair[::-1]) if all(map(is_plain_float, pair)) and pair[0] is not pair[1] else ():
        if node.target is aten.where.self:
            is_mask = (graph.number(other) or 0) <= WEIGHTLESS_FILL
        else:
            is_mask = node.target is aten.add.Tensor or operand is pair[0]
        if is_mask and shape_of(operand) == shape_of(node) and (scores := _scores(graph, operand)):
            return None if _is_matmul(other) else replace(scores, masks=(*scores.masks, (node, operand)))
    return None


def _is_matmul(mask: Node) -> bool:
    """IREE would fuse the mask's transpose into such a matmul, and can crash when it then tiles the data."""
    if len(mask.users) > 1 or mask.target is aten.bmm.default:
        return len(mask.users) == 1
    is_fused = mask.target is aten.view.default or torch.Tag.pointwise in getattr(mask.target, "tags", ())
    return is_fused and any(map(_is_matmul, mask.all_input_nodes))


def _weak_fill(graph: Graph, op: Node, scores: Node) -> Node | None:
    """The fill of a masking op, if a score would show through it when added."""
    if op.target is not aten.where.self:
        return None
    fill = arguments(op)["other" if arguments(op)["self"] is scores else "self"]
    return fill if (graph.number(fill) or 0) > ABSORBING_FILL else None


def _additive_mask(graph: Graph, before: Node, scores: Scores, shape: list[int]) -> Node | None:
    """What the masking ops make of scores that are all zero, as [batch, heads, keys, queries]."""
    if not scores.masks:
        return None
    mask = graph.call(before, aten.scalar_tensor.default, 0.0, dtype=torch.float32)
    frame: list[int] = []
    for op, operand in scores.masks:
        mask, frame = _reframed(graph, before, mask, frame, shape_of(op)), shape_of(op)
        dynamic = [each for each in op.all_input_nodes if each is not operand and not is_fixed(*shape_of(each))]
        stand_ins = {operand: mask} | {each: before_broadcast(graph, before, each) for each in dynamic}
        if fill := _weak_fill(graph, op, operand):
            stand_ins[fill] = graph.call(before, aten.scalar_tensor.default, ABSORBING_FILL, dtype=torch.float32)
        mask = graph.remake(before, op, **{name: stand_ins.get(each, each) for name, each in arguments(op).items()})
    by_head = [math.prod(shape[:-3]), math.prod(shape[-3:-2]), *shape[-2:]]
    mask = _reframed(graph, before, mask, frame, by_head)
    mask = graph.view(before, mask, [1] * (4 - len(shape_of(mask))) + shape_of(mask))
    return graph.permute(before, mask, [0, 1, 3, 2])


def _reframed(graph: Graph, before: Node, mask: Node, frame: list[int], new_frame: list[int]) -> Node:
    """A mask that broadcasts to `frame`, made to broadcast to its reshaped form."""
    sizes = shape_of(mask)
    if frame == new_frame:
        return mask
    if math.prod(sizes[:-2]) == 1:
        return graph.view(before, mask, sizes[-2:])
    spread = graph.call(before, aten.expand.default, mask, [*frame[:-2], *sizes[-2:]])
    return graph.view(before, spread, [*new_frame[:-2], *sizes[-2:]])
