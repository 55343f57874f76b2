"""Complex tensors, as two real ones each."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_leaves, tree_map

from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of
from sharkbench.frontend.workarounds.fourier import TRANSFORMS, Parts
from sharkbench.frontend.workarounds.registry import Refusal, name_of, op_of, plainly, workaround

# These are done to each part alike.
LINEAR = (
    "_unsafe_view", "alias", "cat", "clone", "constant_pad_nd", "copy", "cumsum", "diagonal", "expand", "flip", "full",
    "full_like", "gather", "index", "index_put", "index_select", "mean", "neg", "permute", "repeat", "scalar_tensor",
    "scatter_add", "select", "slice", "slice_scatter", "split_with_sizes", "squeeze", "sum", "unsqueeze", "view",
    "where",
)  # fmt: skip
# Their arguments that hold the values. One that is real has no imaginary part.
VALUES = ("self", "tensors", "other", "src", "values", "value", "fill_value", "s")


@workaround
def split_complex_numbers(graph: Graph) -> None:
    """IREE takes few ops on complex tensors. One that is not known here gets them whole, for the compiler to judge."""
    parts: dict[Node, Any] = {}

    def split(node: Node) -> Any:
        return parts.get(node, node)

    for node in [node for node in graph.fx.nodes if any(map(_is_complex, (node, *node.all_input_nodes)))]:
        if node.target is aten._assert_tensor_metadata.default:
            graph.fx.erase_node(node)
        elif node.target is aten.sym_size.int:
            node.update_arg(0, parts[node.all_input_nodes[0]].real)
        elif node.op == "get_attr":
            tensor, name = getattr(graph.module, str(node.target)), graph.constant_name(node)
            parts[node] = Parts(
                *(graph.weight(f"{name}.{part}", getattr(tensor, part).clone()) for part in Parts._fields)
            )
        elif node.target is operator.getitem and node.args[0] in parts:
            parts[node] = parts[node.all_input_nodes[0]][node.args[1]]
        elif rule := _rule_for(node):
            try:
                result = plainly(graph, node, _in_own_type, node.meta["val"], rule, map_arg(arguments(node), split))
            except Refusal as refusal:
                raise refusal.of(node) from None
            parts[node] = result if _is_complex(node) else graph.replace(node, result)
        else:
            for each in filter(parts.__contains__, node.all_input_nodes):
                node.replace_input_with(each, plainly(graph, node, _joined, parts[each]))
            if _is_complex(node) and isinstance(node.meta["val"], Tensor):
                after = next(each for each in graph.fx.nodes if each > node and each.op != "placeholder")
                parts[node] = plainly(graph, after, lambda x: Parts(*torch.view_as_real(x).unbind(-1)), node)


def _is_complex(node: Node) -> bool:
    return any(isinstance(each, Tensor) and each.is_complex() for each in tree_leaves(node.meta.get("val")))


def _joined(x: Parts) -> Tensor:
    return torch.view_as_complex(torch.stack(tuple(x), -1))


def _rule_for(node: Node) -> Callable[..., Any] | None:
    if getattr(node.target, "namespace", None) != "aten":
        return None
    if (name := name_of(node)) in LINEAR:
        return lambda **given: _to_each_part(node, given)
    rule = RULES.get(name) or TRANSFORMS.get(name)
    return rule and (lambda **given: rule(*given.values()))


def _in_own_type(wanted: Any, rule: Callable[..., Any], given: dict[str, Any]) -> Any:
    if not isinstance(result := rule(**given), Parts):
        return result.to(wanted.dtype) if isinstance(result, Tensor) else result
    return Parts(*(part.to(wanted.dtype.to_real()).expand(wanted.shape) for part in result))


def _to_each_part(node: Node, given: dict[str, Any]) -> Any:
    def call(part: int) -> Any:
        own = {
            name: tree_map(lambda each: _parts(each)[part], value, is_leaf=lambda each: isinstance(each, Parts))
            for name, value in given.items()
            if name in VALUES
        }
        dtype = {"dtype": dtype_of(node).to_real()} if given.get("dtype") else {}
        return op_of(node)(**given | own | dtype)

    real, imag = call(0), call(1)
    return Parts(real, imag) if isinstance(real, Tensor) else list(map(Parts, real, imag))


def _parts(value: Any) -> Parts:
    return Parts(value, torch.zeros_like(value)) if isinstance(value, Tensor) else Parts(value.real, value.imag)


def _add(a: Any, b: Any, alpha: Any = 1) -> Parts:
    a, b = _parts(a), _parts(b if alpha == 1 else _multiply(b, alpha))
    return Parts(a.real + b.real, a.imag + b.imag)


def _multiply(a: Any, b: Any, times: Callable[[Any, Any], Any] = operator.mul) -> Parts:
    if not isinstance(b, (Parts, complex)):
        return Parts(times(_parts(a).real, b), times(_parts(a).imag, b))
    if not isinstance(a, (Parts, complex)):
        return Parts(times(a, b.real), times(a, b.imag))
    return Parts(times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real))


def _divide(a: Any, b: Any) -> Parts:
    if isinstance(b, complex):
        return _multiply(a, 1 / b) if b else _divide(a, 0.0)
    if isinstance(b, Parts):
        scale = torch.maximum(b.real.abs(), b.imag.abs())  # Squares would leave the type's range.
        real, imag = b.real / scale, b.imag / scale
        a, b = _multiply(a, Parts(real, -imag)), b.real * real + b.imag * imag
    return Parts(a.real / b, a.imag / b)


def _polar(length: Tensor, angle: Tensor) -> Parts:
    return Parts(length * angle.cos(), length * angle.sin())


def _log(x: Parts) -> Parts:
    return Parts(torch.hypot(*x).log(), x.imag.atan2(x.real))


def _power(x: Any, exponent: Any) -> Parts:
    if isinstance(exponent, (int, float)) and exponent == 2:
        return _multiply(x, x)
    x = Parts(*(torch.as_tensor(part) for part in _parts(x)))
    if isinstance(exponent, (int, float)):
        return _polar(torch.hypot(*x) ** exponent, x.imag.atan2(x.real) * exponent)
    return RULES["exp"](_multiply(_log(x), exponent))


def _converted(x: Any, dtype: torch.dtype | None = None, *_: Any) -> Any:
    if dtype == torch.bool:
        return (x.real != 0) | (x.imag != 0)
    return _parts(x) if dtype is None or dtype.is_complex else x.real


def _differs(a: Any, b: Any) -> Tensor:
    return (_parts(a).real != _parts(b).real) | (_parts(a).imag != _parts(b).imag)


# By name. Each takes all of the op's arguments in order.
RULES: dict[str, Callable[..., Any]] = {
    "view_as_complex": lambda x: Parts(x[..., 0], x[..., 1]),
    "view_as_real": lambda x: torch.stack(tuple(x), -1),
    "complex": Parts,
    "polar": _polar,
    "_to_copy": _converted,
    **dict.fromkeys(("_conj", "_conj_physical"), lambda x: Parts(x.real, -x.imag)),
    "abs": lambda x: torch.hypot(*x),
    "angle": lambda x: x.imag.atan2(x.real),
    "isnan": lambda x: x.real.isnan() | x.imag.isnan(),
    "eq": lambda a, b: ~_differs(a, b),
    "ne": _differs,
    "exp": lambda x: _polar(x.real.exp(), x.imag),
    "log": _log,
    "pow": _power,
    "sqrt": lambda x: _power(x, 0.5),
    "add": _add,
    "sub": lambda a, b, alpha=1: _add(a, b, -alpha),
    "mul": _multiply,
    "div": _divide,
    "reciprocal": lambda x: _divide(1.0, x),
    **dict.fromkeys(("mm", "bmm"), lambda a, b: _multiply(a, b, operator.matmul)),
    "addmm": lambda x, a, b, beta, alpha: _add(_multiply(x, beta), _multiply(a, b, operator.matmul), alpha),
}
