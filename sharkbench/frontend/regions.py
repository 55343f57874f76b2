"""Branches and loops. Their ops lie in the one graph, between markers, so that every rewrite reaches them.

    branch(condition)  ...  otherwise(branch, values)  ...  join(otherwise, values) -> the values of the side taken
    loop(values) -> this round's values  ...  repeat(loop, goes_on, values) -> the last round's values

A loop ends with the first round in which `goes_on` is false. A region reads earlier values directly, and its own leave
it through a marker.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, map_arg

from sharkbench.frontend.named_ops import STACK_ROW
from sharkbench.frontend.symbols import new_size

aten, higher_order = torch.ops.aten, torch.ops.higher_order
# In the meta of a scan's counter, which needs no check as an index.
IS_IN_RANGE = "is_in_range"


def branch(condition: Any) -> None: ...
def otherwise(opening: None, values: list[Any]) -> None: ...
def join(opening: None, values: list[Any]) -> None: ...
def loop(values: list[Any]) -> None: ...
def repeat(opening: None, goes_on: Any, values: list[Any]) -> None: ...


def invariant(value: Tensor) -> Tensor:
    """What a loop reads from outside. No rewrite looks through it, and so none pulls work into every round."""
    return value


OPENING, CLOSING = (branch, otherwise, loop), (otherwise, join, repeat)
MARKERS = (*OPENING, join, repeat)


def closing_of(opening: Node) -> Node:
    return next(user for user in opening.users if user.target in CLOSING)


def ends_of_regions(graph: Graph) -> dict[Node, Node]:
    """For each node, the marker that ends its innermost region, or else the output."""
    ends, pending = {}, [graph.output_node()]
    for node in reversed(graph.nodes):
        if node.target in OPENING:
            pending.pop()
        ends[node] = pending[-1]
        if node.target in CLOSING:
            pending.append(node)
    return ends


def flatten(module: GraphModule, weight: Callable[[str, Tensor], Node]) -> None:
    """Copies the graphs of `cond`, `while_loop`, `scan` and `map` in. `weight` gives the node of a constant."""
    for node in [node for node in module.graph.nodes if node.target in FORMS]:
        results = _Copier(module.graph, node, weight).control_flow(module, node, node.args)
        for user in list(node.users):
            user.replace_all_uses_with(results[user.args[1]])
            module.graph.erase_node(user)
        module.graph.erase_node(node)
    for name, _ in list(module.named_children()):
        nodes = module.graph.find_nodes(op="get_attr", target=name)
        if not any(node.users for node in nodes):
            delattr(module, name)
            for node in nodes:
                module.graph.erase_node(node)


class _Copier:
    def __init__(self, graph: Graph, before: Node, weight: Callable[[str, Tensor], Node]) -> None:
        self._graph, self._before, self._weight = graph, before, weight

    def control_flow(self, owner: GraphModule, node: Node, args: Any) -> list[Node]:
        def module_or_value(each: Any) -> Any:
            is_region = isinstance(each, Node) and "val" not in each.meta
            return getattr(owner, str(each.target)) if is_region else each

        return FORMS[node.target](self, list(node.meta["val"]), *map(module_or_value, args))

    def cond(self, results: list[Any], condition: Any, then: GraphModule, other: GraphModule, given: Any) -> list[Node]:
        return self._either(condition, results, lambda: self._copy(then, given), lambda: self._copy(other, given))

    def while_loop(self, results: list[Any], test: GraphModule, body: GraphModule, first: Any, more: Any) -> list[Node]:
        """Each round tests, and then takes the body or keeps its values."""
        more, inside = self._invariants(more), [each.meta["val"] for each in body.graph.find_nodes(op="placeholder")]
        carried = self._items(opening := self._add(loop, inside[: len(first)], list(first)))
        (goes_on,) = self._copy(test, [*carried, *more])
        goes_on = self._truth(goes_on)
        values = self._either(goes_on, results, lambda: self._copy(body, [*carried, *more]), lambda: carried)
        return self._items(self._add(repeat, results, opening, goes_on, values))

    def scan(self, results: list[Any], body: GraphModule, first: Any, xs: Any, more: Any) -> list[Node]:
        more, xs, count = self._invariants(more), self._invariants(xs), len(first)
        number = new_size(xs[0].meta["val"].fake_mode)
        first = [0, *first, *(self._zeros(each, xs) for each in results[count:])]
        step, *carried = self._items(opening := self._add(loop, [number, *results], first))
        step.meta[IS_IN_RANGE] = True
        rows = [self._add(aten.select.int, _row_of(each.meta["val"]), each, 0, step) for each in xs]
        values = self._copy(body, [*carried[:count], *rows, *more])
        for place in range(count, len(values)):
            values[place] = self._add(STACK_ROW, results[place], carried[place], values[place], step)
        following = self._add(operator.add, number + 1, step, 1)
        goes_on = self._add(operator.lt, number + 1 < xs[0].meta["val"].shape[0], following, self._size(xs[0], 0))
        return self._items(self._add(repeat, [number, *results], opening, goes_on, [following, *values]))[1:]

    def map(self, results: list[Any], body: GraphModule, xs: Any, more: Any) -> list[Node]:
        return self.scan(results, body, [], xs, more)

    def _either(self, condition: Any, results: list[Any], *sides: Callable[[], list[Any]]) -> list[Node]:
        marker = self._add(branch, None, self._truth(condition))
        marker = self._add(otherwise, None, marker, sides[0]())
        return self._items(self._add(join, results, marker, sides[1]()))

    def _copy(self, region: GraphModule, operands: Sequence[Any]) -> list[Any]:
        copies: dict[Node, Any] = dict(zip(region.graph.find_nodes(op="placeholder"), operands, strict=True))
        for node in region.graph.nodes:
            if node.op == "get_attr":
                held = getattr(region, node.target)
                copies[node] = self._weight(node.name, held) if isinstance(held, Tensor) else node
            elif node.target in FORMS:
                copies[node] = self.control_flow(region, node, map_arg(node.args, copies.__getitem__))
            elif node.target is operator.getitem and isinstance(copies[node.args[0]], list):
                copies[node] = copies[node.args[0]][node.args[1]]
            elif node.op == "call_function":
                with self._graph.inserting_before(self._before):
                    copies[node] = self._graph.node_copy(node, copies.__getitem__)
                copies[node].meta |= layer_of(self._before) | layer_of(node)
        outputs = map_arg(region.graph.output_node().args[0], copies.__getitem__)
        return list(outputs) if isinstance(outputs, Sequence) else [outputs]

    def _truth(self, condition: Any) -> Any:
        if not isinstance(condition, Node) or not isinstance(condition.meta["val"], Tensor):
            return condition
        return self._add(aten.Bool.Tensor, True, condition)

    def _invariants(self, values: Sequence[Any]) -> list[Any]:
        def is_computed(each: Any) -> bool:
            return isinstance(each, Node) and each.op == "call_function" and isinstance(each.meta["val"], Tensor)

        return [self._add(invariant, each.meta["val"], each) if is_computed(each) else each for each in values]

    def _size(self, tensor: Node, axis: int) -> Any:
        size = tensor.meta["val"].shape[axis]
        return size if isinstance(size, int) else self._add(aten.sym_size.int, size, tensor, axis)

    def _zeros(self, like: Tensor, xs: list[Node]) -> Node:
        sizes = [size.node.expr if isinstance(size, torch.SymInt) else size for size in like.shape]
        zeros = self._add(aten.full.default, like, [self._size(xs[0], 0), *sizes[1:]], 0)
        zeros.kwargs = {"dtype": like.dtype}
        return zeros

    def _items(self, marker: Node) -> list[Node]:
        return [self._add(operator.getitem, each, marker, place) for place, each in enumerate(marker.meta["val"])]

    def _add(self, target: Any, value: Any, *args: Any) -> Node:
        with self._graph.inserting_before(self._before):
            node = self._graph.call_function(target, args)
        node.meta = layer_of(self._before) | {"val": value}
        return node


def _row_of(tensor: Any) -> Tensor:
    with tensor.fake_mode:
        return tensor.new_empty(tensor.shape[1:])


def layer_of(node: Node) -> dict[str, Any]:
    return {key: node.meta[key] for key in ("nn_module_stack", "stack_trace") if node.meta.get(key)}


FORMS: dict[Any, Callable[..., list[Node]]] = {
    higher_order.cond: _Copier.cond,
    higher_order.while_loop: _Copier.while_loop,
    higher_order.scan: _Copier.scan,
    higher_order.map_impl: _Copier.map,
}
