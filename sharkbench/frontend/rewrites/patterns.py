"""What several rewrites look for."""

import math
from typing import Any

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, is_plain_float, shape_of, sole_user
from sharkbench.frontend.named_ops import CONV, LINEAR
from sharkbench.ops.formula import IDENTITY

aten = torch.ops.aten
RESHAPES = (aten.view.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default)


def is_elementwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or node.target is aten.hardtanh.default


def open_product(value: Node) -> Node | None:
    """The product behind `value`, if nothing else reads it and it has no activation yet."""
    while value.target in RESHAPES and sole_user(value):
        value = arguments(value)["self"]
    is_open = value.target in (LINEAR, CONV) and sole_user(value) and arguments(value)["activation"] == IDENTITY
    return value if is_open else None


def product_and_vector(node: Node) -> tuple[Node, Node] | None:
    """The operands of a sum or a product, if one is an open product and the other has a value for each output."""
    pair = node.args
    for value, vector in (pair, pair[::-1]) if len(pair) == 2 and all(map(is_plain_float, pair)) else ():
        assert isinstance(value, Node) and isinstance(vector, Node)
        product = open_product(value)
        if product is None or value is vector or shape_of(value) != shape_of(node):
            continue
        outputs = shape_of(product)[-1]
        if shape_of(node)[-1:] == shape_of(vector)[-1:] == [outputs] and math.prod(shape_of(vector)) == outputs:
            return product, vector
    return None


def replace_product(graph: Graph, end: Node, product: Node, **changes: Any) -> None:
    """The product, with these arguments changed, takes the place of everything from it to `end`."""
    graph.replace(end, graph.view(end, graph.remake(end, product, **changes), shape_of(end)))
    graph.erase_unused(product)


def height_and_width(values: list[int], rank: int, neutral: int) -> list[int]:
    """ATen lets one value stand for all dimensions. A 1-D window has a height of one."""
    return [neutral] * (2 - rank) + list(values) * (rank // len(values))


def padding_by_dimension(pad: Node) -> list[tuple[int, int]]:
    """Before and after, from the first dimension on. ATen lists them from the last."""
    amounts = list(arguments(pad)["pad"])
    amounts += [0] * (2 * len(shape_of(pad)) - len(amounts))
    return list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]


def without_padding(image: Node) -> tuple[Node, list[int]]:
    """A channels-last image before zeros were put around it, and how many: top, bottom, left, right."""
    total = [0] * 4
    while image.target is aten.constant_pad_nd.default and arguments(image)["value"] == 0:
        batch, lines, columns, channels = padding_by_dimension(image)
        if any((*batch, *channels)) or min(*lines, *columns) < 0:
            break
        total = [amount + more for amount, more in zip(total, (*lines, *columns), strict=True)]
        image = arguments(image)["self"]
    return image, total
