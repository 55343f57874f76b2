"""Folds a rotary embedding, and an RMS norm of each head before it, into the ops that read the queries and the keys."""

from typing import Any

from torch.fx import Node

from sharkbench.frontend.cache_ops import CACHED_ATTENTION, ROTARY_ATTENTION, ROTARY_UPDATE_CACHE, UPDATE_CACHE
from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of
from sharkbench.frontend.named_ops import RMS_NORM
from sharkbench.frontend.rewrites.patterns import RESHAPES, for_each

FUSED: dict[Any, Any] = {CACHED_ATTENTION: ROTARY_ATTENTION, UPDATE_CACHE: ROTARY_UPDATE_CACHE}


@for_each(*FUSED)
def fuse_rotary(graph: Graph, node: Node) -> Node | None:
    given, *others = arguments(node).values()
    end, moves = _behind_moves(given)
    if not (found := _rotation(end)):
        return None
    (x, *tables), (rows, tokens, _, features) = found, shape_of(given)
    # A table is the same for all heads, if it is still one head wide after the moves that the heads make.
    if any(_moved_shape(shape_of(each), shape_of(end), moves) != [rows, tokens, 1] for each in tables):
        return None
    norm, norm_moves = _behind_moves(x)
    gain, eps = None, 0.0
    if norm.target is RMS_NORM and shape_of(norm)[1] == features and arguments(norm)["eps"]:
        x, gain, eps = arguments(norm).values()
        moves = norm_moves + moves
    for move in moves:
        x = graph.remake(node, move, self=x)
    cos, sin = (graph.view(node, each, [rows, tokens, shape_of(each)[-1]]) for each in tables)
    return graph.replace(node, graph.call(node, FUSED[node.target], x, *others, cos, sin, gain, eps))


def _behind_moves(node: Node) -> tuple[Node, list[Node]]:
    """Looks back through the ops that move whole heads about, and gives those too, in order."""
    moves: list[Node] = []
    while node.target in (*RESHAPES, aten.permute.default):
        source = node.all_input_nodes[0]
        last = arguments(node).get("dims", [-1])[-1] if node.target is aten.permute.default else -1
        if shape_of(source)[-1:] != shape_of(node)[-1:] or last not in (-1, len(shape_of(node)) - 1):
            break
        node, moves = source, [node, *moves]
    return node, moves


def _moved_shape(table: list[int], whole: list[int], moves: list[Node]) -> list[int] | None:
    """Without its last axis. None unless the table's rows come in the order of the tokens."""
    if len(table) != len(whole):
        return None
    # Axes of size 1 may move freely, so each other axis is followed by itself.
    axes = [axis for axis, size in enumerate(whole[:-1]) if size != 1]
    shape = whole
    for move in moves:
        wide = [axis for axis, size in enumerate(shape[:-1]) if size != 1]
        if move.target is aten.permute.default:
            axes = [
                axes[wide.index(each % len(shape))] for each in arguments(move)["dims"] if each % len(shape) in wide
            ]
        elif [shape[axis] for axis in wide] != [size for size in shape_of(move)[:-1] if size != 1]:
            return None
        shape = shape_of(move)
    own = [axis for axis in axes if table[axis] != 1]
    sizes = iter(table[axis] for axis in axes)
    return [1 if size == 1 else next(sizes) for size in shape[:-1]] if own == sorted(own) else None


def _rotation(node: Node) -> tuple[Node, Node, Node] | None:
    """The x, cos and sin of `x * cos + rotate_half(x) * sin`, which may be of only the first features."""
    if parts := _joined(node):
        found = _rotation(parts[0])
        whole = found and _sliced(found[0], 0)
        return (whole, *found[1:]) if found and whole and _sliced(parts[1], shape_of(parts[0])[-1]) is whole else None
    if node.target is not aten.add.Tensor or arguments(node)["alpha"] != 1:
        return None
    terms: Any = node.args[:2]
    if not all(
        getattr(each, "target", None) is aten.mul.Tensor and all(map(is_plain_float, each.args)) for each in terms
    ):
        return None
    (x, cos), (turned, sin) = (each.args for each in terms)
    if not (halves := _joined(turned)) or halves[0].target is not aten.neg.default:
        return None
    size = shape_of(node)[-1]
    is_turned = _sliced(halves[0].all_input_nodes[0], size // 2) is x is _sliced(halves[1], 0)
    sizes = [shape_of(each)[-1:] for each in (cos, sin, *halves)]
    fits = sizes == [[size]] * 2 + [[size // 2]] * 2 and shape_of(x) == shape_of(node)
    return (x, cos, sin) if is_turned and fits else None


def _joined(node: Node) -> list[Node] | None:
    """The two parts that are put side by side in the last axis."""
    if node.target is not aten.cat.default:
        return None
    parts, axis = arguments(node).values()
    return parts if len(parts) == 2 and axis in (-1, len(shape_of(node)) - 1) else None


def _sliced(node: Node, start: int) -> Node | None:
    """The tensor whose first features, or whose last ones from `start` on, these are."""
    if node.target is not aten.slice.Tensor:
        return None
    whole, axis, first, _, step = arguments(node).values()
    reaches = not start or start + shape_of(node)[-1] == shape_of(whole)[-1]
    return whole if axis in (-1, len(shape_of(node)) - 1) and (first or 0, step) == (start, 1) and reaches else None
