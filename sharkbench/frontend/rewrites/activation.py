"""Fuses into a matmul or a group norm whatever elementwise function of it follows, however that is spelt."""

import math
from typing import Any

from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of, sole_user
from sharkbench.frontend.named_ops import CONV, GROUP_NORM, LINEAR
from sharkbench.frontend.rewrites.patterns import RESHAPES, for_each, replace_matmul
from sharkbench.frontend.training_ops import STRIDED_MATMUL
from sharkbench.ops.formula import IDENTITY

# A value that is used twice is written twice, so a formula can grow quickly.
MAX_FORMULA_LENGTH = 500
TANH_GELU = (
    f"(0.5 * {{self}} * (1.0 + tanh({{self}} * ({{self}} * {{self}} * 0.044715 + 1.0) * {math.sqrt(2 / math.pi)})))"
)
TEMPLATES = {
    aten.relu: "max({self}, 0.0)",
    aten.leaky_relu: "(max({self}, 0.0) + min({self}, 0.0) * {negative_slope})",
    aten.hardtanh: "min(max({self}, {min_val}), {max_val})",
    aten.sigmoid: "sigmoid({self})",
    aten.tanh: "tanh({self})",
    aten.erf: "erf({self})",
    aten.abs: "abs({self})",
    aten.neg: "(-{self})",
    aten.add: "({self} + {other})",
    aten.sub: "({self} - {other})",
    aten.mul: "({self} * {other})",
    aten.div: "({self} / {other})",
}


@for_each(LINEAR, CONV, STRIDED_MATMUL, GROUP_NORM)
def fuse_activation(graph: Graph, node: Node) -> Node | None:
    x = node
    while (user := sole_user(x)) is not None and user.target in RESHAPES:
        x = user
    end, formula = _longest_function_of(graph, x)
    return None if end is x else replace_matmul(graph, end, node, activation=formula)


def _longest_function_of(graph: Graph, x: Node) -> tuple[Node, str]:
    """Ends at the last node through which alone the rest of the graph sees `x`."""
    formulas, readers, end = {x: IDENTITY}, set(x.users), x
    while readers:
        node = min(readers)
        formula = _formula(graph, node, formulas) if is_plain_float(node) and shape_of(node) == shape_of(x) else None
        if formula is None or len(formula) > MAX_FORMULA_LENGTH:
            break
        formulas[node] = formula
        readers.remove(node)
        if not readers:
            end = node
        readers.update(node.users)
    return end, formulas[end]


def _formula(graph: Graph, node: Node, formulas: dict[Node, str]) -> str | None:
    template = template_of(node)
    if template is None:
        return None
    operands = {}
    for name, value in arguments(node).items():
        if f"{{{name}}}" not in template:
            continue
        if isinstance(value, Node) and value in formulas and name in ("self", "other"):
            operands[name] = formulas[value]
        elif (number := graph.number(value)) is not None and math.isfinite(number):
            operands[name] = repr(number)
        else:
            return None
    return template.format_map(operands)


def template_of(node: Node) -> str | None:
    op: Any = getattr(node.target, "overloadpacket", None)
    if op is None:
        return None
    given = arguments(node)
    if op is aten.gelu:
        return TANH_GELU if given["approximate"] == "tanh" else "gelu({self})"
    if op is aten.pow and given["exponent"] in (1, 2, 3):
        return f"({' * '.join(['{self}'] * int(given['exponent']))})"
    if node.target is aten.clamp.default:
        floored = "{self}" if given["min"] is None else "max({self}, {min})"
        return floored if given["max"] is None else f"min({floored}, {{max}})"
    return TEMPLATES.get(op) if given.get("alpha", 1) == 1 and given.get("rounding_mode") is None else None
