"""The ways in which models spell out dividing each row by its RMS."""

import math
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of, sole_user
from sharkbench.frontend.symbols import is_fixed

ROOTS: dict[Any, float] = {aten.sqrt.default: 0.5, aten.rsqrt.default: -0.5}


@dataclass(frozen=True)
class Spread:
    """`root` is sqrt(mean(x * x) + eps), or one over that."""

    x: Node
    eps: float
    root: Node
    is_inverse: bool

    def normalised(self) -> Node | None:
        end = sole_user(self.root)
        if self.is_inverse:
            other = _other_operand(end, aten.mul.Tensor, self.root)
        else:
            other = arguments(end)["self"] if end and end.target is aten.div.Tensor else None
        return end if isinstance(other, Node) and _is_same(other, self.x) else None

    def uncentred(self) -> Node | None:
        """What `x` is made of by subtracting each row's mean."""
        if self.x.target is not aten.sub.Tensor:
            return None
        whole, mean, alpha = arguments(self.x).values()
        is_mean = isinstance(mean, Node) and _is_of_rows(mean) and mean.all_input_nodes == [whole]
        return whole if alpha == 1 and is_mean else None

    def as_in_tensorflow(self, graph: Graph) -> tuple[Node, Node | None, Node] | None:
        """The end, the gain and the bias of whole * factor + (bias - mean * factor)."""
        factor, gain = followed_by(graph, self.root, aten.mul.Tensor, shape_of(self.x))
        products = {_other_operand(user, aten.mul.Tensor, factor): user for user in factor.users}
        scaled, moved = (products.get(each) for each in self.x.all_input_nodes)
        if not (self.is_inverse and scaled and moved and (end := sole_user(scaled))):
            return None
        shift = _other_operand(end, aten.add.Tensor, scaled)
        if not shift or shift.target is not aten.sub.Tensor or list(arguments(shift).values())[1:] != [moved, 1]:
            return None
        bias = _vector(graph, end, shift.args[0], shape_of(self.x))
        return (end, gain, bias) if bias else None


def spread_of(graph: Graph, mean: Node) -> Spread | None:
    square = mean.all_input_nodes[0]
    is_power = square.target is aten.pow.Tensor_Scalar and square.args[1] == 2
    if not _is_of_rows(mean) or not (
        is_power or (square.target is aten.mul.Tensor and square.args[0] is square.args[1])
    ):
        return None
    x, shifted = square.all_input_nodes[0], sole_user(mean)
    if not is_plain_float(x) or not shifted or shifted.target not in (aten.add.Tensor, aten.add.Scalar):
        return None
    eps, root = graph.number(shifted.args[shifted.args[0] is mean]), sole_user(shifted)
    if eps is None or arguments(shifted)["alpha"] != 1 or root is None or shape_of(shifted) != shape_of(mean):
        return None
    power: Any = root.args[1] if root.target is aten.pow.Tensor_Scalar else None
    power = ROOTS.get(root.target, power)
    if power == 0.5 and (user := sole_user(root)) and _is_reciprocal(graph, user):
        root, power = user, -0.5
    return Spread(x, eps, root, power < 0) if power in (0.5, -0.5) else None


def followed_by(graph: Graph, value: Node, op: Any, shape: list[Any] | None = None) -> tuple[Node, Node | None]:
    """The op that alone reads `value` and applies one number to each column, with those. Else `value` itself."""
    user = sole_user(value)
    vector = user and _vector(graph, user, _other_operand(user, op, value), shape or shape_of(value))
    return (user, vector) if user and vector else (value, None)


def _vector(graph: Graph, before: Node, value: Any, shape: list[Any]) -> Node | None:
    if not is_plain_float(value) or not 0 < len(sizes := shape_of(value)) <= len(shape):
        return None
    if not sizes[-1] == math.prod(sizes) == shape[-1]:
        return None
    if value.op != "get_attr" and (constant := graph.constant(value)) is not None:
        return graph.derived_weight(value, constant.reshape(-1), ".gain")
    return graph.view(before, value, sizes[-1:])


def _other_operand(node: Node | None, op: Any, value: Node) -> Node | None:
    if node is None or node.target is not op or arguments(node).get("alpha", 1) != 1:
        return None
    return next((each for each in node.all_input_nodes if each is not value), None)


def _is_of_rows(mean: Node) -> bool:
    if mean.target is not aten.mean.dim or not is_plain_float(source := mean.all_input_nodes[0]):
        return False
    given, shape = arguments(mean), shape_of(source)
    return (
        given["keepdim"]
        and list(given["dim"] or ()) in ([-1], [len(shape) - 1])
        and bool(shape)
        and is_fixed(shape[-1])
    )


def _is_reciprocal(graph: Graph, node: Node) -> bool:
    is_quotient = node.target is aten.div.Tensor and graph.number(node.args[0]) == 1
    return node.target is aten.reciprocal.default or (
        is_quotient and len(shape_of(node)) == len(shape_of(node.all_input_nodes[-1]))
    )


def _is_same(one: Node, other: Node) -> bool:
    """A model may subtract the mean twice."""
    is_twin = one.target is other.target is aten.sub.Tensor and (one.args, one.kwargs) == (other.args, other.kwargs)
    return one is other or is_twin
