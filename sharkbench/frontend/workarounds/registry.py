"""How a workaround is declared. Its docstring names the fault, or else it is for an op that IREE lacks.

tests/iree_faults.py has a model for each that must fail under `bare`, or the reason why there is none.
"""

import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd
from torch.fx import Node

from sharkbench.errors import StageError
from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, shape_of
from sharkbench.frontend.importer import place_of
from sharkbench.frontend.symbols import is_fixed
from sharkbench.frontend.tracing import trace

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    """`apply` gives what takes the node's place, the node itself if it was changed, or NotImplemented."""

    name: str
    when: Callable[[Node], Any]
    apply: Callable[[Graph, Node], Any]


class Refusal(Exception):
    """Of an op that a workaround cannot serve. It names the setting at fault, and a way out."""

    def of(self, node: Node) -> StageError:
        op = str(node.target).removesuffix(".default")
        return StageError("lower", f"{op}, in {place_of(node)}, {self}", lasting=True)


WORKAROUNDS: dict[str, Callable[..., Any]] = {}
AT_CAPTURE: dict[Any, Callable[..., Any]] = {}
# By op, in the order in which they are tried. Those for any op, under None, come first.
RULES: dict[Any, list[Rule]] = defaultdict(list)


def workaround(function: F) -> F:
    """One that is called where it is needed, with the whole graph."""
    if WORKAROUNDS.setdefault(function.__name__, function) is not function:
        raise ValueError(f"Two workarounds are called {function.__name__}. Rename one.")
    return function


def at_capture(*ops: Any) -> Callable[[F], F]:
    """It replaces PyTorch's own decomposition, and rewrites see what it makes. It may give NotImplemented."""

    def register(function: F) -> F:
        AT_CAPTURE.update(dict.fromkeys(ops, function))
        return workaround(function)

    return register


def instead_of(*ops: Any, when: Callable[[Node], Any] = bool) -> Callable[[F], F]:
    """It takes the op's arguments, and gives its results or NotImplemented. It runs after the rewrites."""
    return partial(_register, ops, when, lambda own, graph, node: traced(graph, node, own, *node.args, **node.kwargs))


def around(*ops: Any, when: Callable[[Node], Any] = bool) -> Callable[[F], F]:
    """Likewise, but it takes the node and its arguments by name. With no ops, it is for all."""
    return partial(
        _register, ops, when, lambda own, graph, node: traced(graph, node, partial(own, node), arguments(node))
    )


def editing(*ops: Any, when: Callable[[Node], Any] = bool) -> Callable[[F], F]:
    """It takes the graph and the node, and is a Rule's `apply` itself."""
    return partial(_register, ops, when, lambda own, graph, node: own(graph, node))


def _register(ops: tuple[Any, ...], when: Callable[[Node], Any], apply: Callable[..., Any], function: Any) -> Any:
    for op in ops or [None]:
        RULES[op].append(Rule(function.__name__, when, partial(apply, function)))
    return workaround(function)


def traced(graph: Graph, node: Node, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Each result gets the type and the shape that the node's has."""

    def conformed(*args: Any, **kwargs: Any) -> Any:
        results, wanted = function(*args, **kwargs), node.meta["val"]
        if results is NotImplemented or isinstance(wanted, Tensor):
            return _like(results, wanted)
        return list(map(_like, results, wanted))

    return plainly(graph, node, conformed, *args, **kwargs)


def plainly(graph: Graph, before: Node, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return trace(graph, before, function, args, kwargs, _decompositions())


def replace_results(graph: Graph, node: Node, result: Any) -> None:
    if isinstance(result, Node):
        graph.replace(node, result)
        return
    for user in list(node.users):
        assert user.target is operator.getitem
        if user.users:
            graph.replace(user, result[user.args[1]])
        else:
            graph.fx.erase_node(user)
    graph.fx.erase_node(node)


def _like(result: Any, wanted: Any) -> Any:
    if not isinstance(result, Tensor) or wanted is None:
        return result
    if result.ndim != wanted.ndim or (is_fixed(*result.shape, *wanted.shape) and result.shape != wanted.shape):
        result = result.reshape(wanted.shape) if result.numel() == wanted.numel() else result.expand(wanted.shape)
    return result.to(wanted.dtype)


@cache
def _decompositions() -> dict[Any, Any]:
    table = _core_aten_decompositions_post_autograd() | AT_CAPTURE
    del table[aten.squeeze.dim]  # Its core form is itself worked around.
    return table


def require_fixed(what: str, *sizes: Any) -> None:
    if not is_fixed(*sizes):
        raise Refusal(f"cannot have a dynamic {what}. Compile it for one size.")


def per_axis(setting: Any, count: int) -> list[Any]:
    """One stride, padding or the like may stand for all axes."""
    return ([setting] * count if isinstance(setting, int) else list(setting) * count)[:count]


def op_of(node: Node) -> Any:
    return node.target


def name_of(node: Node) -> str:
    """Without its overload."""
    return op_of(node).overloadpacket.__name__


def tensors_of(node: Node) -> list[Node]:
    return [each for each in node.all_input_nodes if isinstance(each.meta.get("val"), Tensor)]


def is_read(node: Node, result: int) -> bool:
    return any(user.args[1] == result and user.users for user in node.users)


def takes_floats(node: Node) -> bool:
    return dtype_of(tensors_of(node)[0]).is_floating_point


def takes_float64(node: Node) -> bool:
    return any(dtype_of(each) == torch.float64 for each in tensors_of(node))


def rank_of(node: Node) -> int:
    """Of its first operand."""
    return len(shape_of(tensors_of(node)[0]))
