"""Writes plain PyTorch code into a graph, as core ATen ops. What depends on no operand is worked out on the spot."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Node, map_arg
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves

from sharkbench.frontend import regions
from sharkbench.frontend.graph import Graph, aten
from sharkbench.frontend.symbols import is_formula, size_of

NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def trace(
    graph: Graph, before: Node, function: Callable[..., Any], args: Any, kwargs: Any, decompositions: Mapping[Any, Any]
) -> Any:
    """Adds what `function` does in front of `before`. It gets a tensor for each node, and a node is given for each."""
    recorder = _Recorder(graph, before, decompositions)
    args, kwargs = map_arg(graph.fake_sizes((args, kwargs)), recorder.value_of)
    with torch.no_grad(), enable_python_dispatcher(), recorder:
        result = function(*args, **kwargs)
    return map_aggregate(result, recorder.node_of)


def repeat_while(step: Callable[..., Sequence[Tensor]], *first: Tensor) -> Sequence[Tensor]:
    """A loop in the graph, of at least one round. `step` gives whether to go on, and then the next values."""
    recorder = _get_current_dispatch_mode()
    assert isinstance(recorder, _Recorder)
    opening, carried = recorder.mark(regions.loop, first, list(first))
    goes_on, *values = step(*carried)
    with _disable_current_modes():
        truth = recorder.graph.call_as(recorder.before, True, aten.Bool.Tensor, recorder.node_of(goes_on))
    return recorder.mark(regions.repeat, first, opening, truth, values)[1]


def repeat(count: Any, step: Callable[..., Sequence[Tensor]], *first: Tensor) -> Sequence[Tensor]:
    """`step` gets the round's number, as a tensor of one value, and then the values so far."""
    if isinstance(count, int) and count < 2:
        return step(torch.zeros(1, dtype=torch.int64), *first) if count else first

    def counted(number: Tensor, *values: Tensor) -> Sequence[Tensor]:
        following = number + 1
        return (following < count).reshape(()), following, *step(number, *values)

    return repeat_while(counted, torch.zeros(1, dtype=torch.int64), *first)[1:]


class _Recorder(TorchDispatchMode):
    def __init__(self, graph: Graph, before: Node, decompositions: Mapping[Any, Any]) -> None:
        super().__init__()
        self.graph, self.before, self._decompositions = graph, before, decompositions
        # By the identity of a value, which is kept so that no other takes its place.
        self._nodes: dict[int, tuple[Node, Any]] = {}
        self._numbers: dict[Any, Node] = {}

    def value_of(self, node: Node) -> Any:
        value = node.meta["val"]
        if isinstance(value, (list, tuple)):
            items = (self.graph.call_as(self.before, each, operator.getitem, node, at) for at, each in enumerate(value))
            return (
                type(value)(map(self.value_of, items)) if isinstance(value, list) else tuple(map(self.value_of, items))
            )
        if isinstance(value, NUMBERS):
            self._numbers[value.node.expr] = node
        if not isinstance(value, Tensor):
            return value
        value = self.graph.fake_tensor(value.shape, value.dtype)
        self._nodes[id(value)] = node, value
        return value

    def node_of(self, value: Any) -> Any:
        if isinstance(value, NUMBERS):
            return size if is_formula(size := size_of(value)) else self._numbers[value.node.expr]
        if not isinstance(value, Tensor):
            return value
        if id(value) in self._nodes:
            return self._nodes[id(value)][0]
        flat = value.reshape(-1)
        if not value.is_complex() and (flat == flat[:1]).all() and (flat.signbit() == flat[:1].signbit()).all():
            fill = flat[0].item() if len(flat) else 0
            dtype = torch.int32 if value.dtype in (torch.int8, torch.uint8) else value.dtype  # IREE fills no bytes.
            filled = self.graph.call(self.before, aten.full.default, list(value.shape), fill, dtype=dtype)
            return self.graph.cast(self.before, filled, value.dtype)
        return self.graph.weight(self.before.name, value.clone(memory_format=torch.contiguous_format))

    def mark(self, marker: Any, like: Sequence[Tensor], *args: Any) -> tuple[Node, Sequence[Tensor]]:
        with _disable_current_modes():
            fakes = [self.graph.fake_tensor(each.shape, each.dtype) for each in like]
            node = self.graph.call_as(self.before, fakes, marker, *map_aggregate(args, self.node_of))
            return node, self.value_of(node)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default:
            return torch.device("cpu")
        is_constant = not any(
            id(each) in self._nodes or isinstance(each, NUMBERS) for each in tree_leaves((args, kwargs))
        )
        # A large tensor of one value is better filled than stored.
        if is_constant and not (func is aten.full.default and math.prod(args[0]) > 1):
            return func(*args, **kwargs)
        if func in self._decompositions or func._can_decompose():
            with self:
                result = self._decompositions.get(func, func.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        func = {aten.detach.default: aten.alias.default, aten._unsafe_view.default: aten.view.default}.get(func, func)
        args, kwargs = map_aggregate((args, kwargs), self.node_of)
        return self.value_of(self.graph.call(self.before, func, *args, **kwargs))
