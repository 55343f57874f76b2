"""An activation as a formula in x, such as "min(max(x, 0.0), 6.0)". It is read as data, and never executed."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

IDENTITY = "x"
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def evaluate(formula: str, x: Any, functions: Mapping[str, Callable[..., Any]]) -> Any:
    """`x` is anything that does arithmetic with floats, or a dict of those by name. A function takes one first."""
    variables, known = x if isinstance(x, dict) else {IDENTITY: x}, dict[str, Any]()

    def once(node: ast.expr) -> Any:
        if (text := formula[node.col_offset : node.end_col_offset]) not in known:
            known[text] = value(node)
        return known[text]

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name(name) if name in variables:
                return variables[name]
            case ast.Constant(float(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -once(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](once(left), once(right))
            case ast.Call(ast.Name(name), operands, []) if name in functions:
                return functions[name](*map(once, operands))
        raise ValueError(f"{ast.unparse(node)!r} is not allowed in an activation's formula")

    return value(ast.parse(formula, mode="eval").body)
