"""Where a model reads one token of its last layer, as a classifier does, stops computing the other tokens.

That token still attends to all the others, so the saving ends at the last attention's keys and values.
"""

import math

from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of
from sharkbench.frontend.named_ops import ATTENTION, LAYER_NORM, LINEAR, RMS_NORM
from sharkbench.frontend.rewrites.patterns import RESHAPES, for_each, is_elementwise
from sharkbench.frontend.symbols import is_fixed


@for_each(aten.select.int)
def drop_unread_rows(graph: Graph, node: Node) -> Node | None:
    source, dim, token = arguments(node).values()
    if not is_plain_float(source) or len(shape := shape_of(source)) != 3 or dim % 3 != 1 or shape[1] == 1:
        return None
    narrower = _Narrower(graph, node, shape[0], shape[1], token + shape[1] if is_fixed(token) and token < 0 else token)
    saves_work = any(each.target in (LINEAR, ATTENTION) for each in narrower.narrowed)
    return graph.replace(node, narrower.rebuild(source)) if saves_work else None


class _Narrower:
    """Sees every value as [batch, length, width], whatever its shape, and makes it [batch, width]."""

    def __init__(self, graph: Graph, select: Node, batch: int, length: int, token: int) -> None:
        self.graph, self.select, self.batch, self.length, self.token = graph, select, batch, length, token
        # Each node that only narrowed nodes read, with the operands that it reads token by token.
        self.narrowed: dict[Node, list[Node]] = {}
        pending, reads = set(select.all_input_nodes), {select: select.all_input_nodes}
        while pending:
            node = max(pending)
            pending.remove(node)
            operands = self._token_operands(node)
            if operands is not None and all(node in reads.get(user, ()) for user in node.users):
                self.narrowed[node] = reads[node] = operands
                pending.update(operands)

    def rebuild(self, source: Node) -> Node:
        made: dict[Node, Node] = {}

        def one_token(node: Node) -> Node:
            if node not in made:
                tokens = self.graph.view(self.select, node, [self.batch, self.length, self._width(node)])
                made[node] = self.graph.call(self.select, aten.select.int, tokens, 1, self.token)
            return made[node]

        for node in sorted(self.narrowed):
            narrow = self._narrow(node, {operand: one_token(operand) for operand in self.narrowed[node]})
            made[node] = self.graph.view(self.select, narrow, [self.batch, self._width(node)])
        return made[source]

    def _width(self, node: Node) -> int:
        return math.prod(shape_of(node)) // (self.batch * self.length)

    def _token_operands(self, node: Node) -> list[Node] | None:
        if not is_plain_float(node) or not all(map(is_plain_float, node.all_input_nodes)):
            return None
        if node.target in RESHAPES:
            return node.all_input_nodes
        if node.target in (LINEAR, LAYER_NORM, RMS_NORM) and shape_of(node)[0] == self.batch * self.length:
            return [each for name in ("x", "residual") if (each := arguments(node).get(name)) is not None]
        if node.target is ATTENTION:
            given = arguments(node)
            batch, heads, queries, _, depth, _ = given["sizes"]
            offset, *strides = given["query_layout"]
            plain = zip(strides, (queries * heads * depth, depth, heads * depth), (batch, heads, queries), strict=True)
            is_plain = not offset and all(stride == wanted or size == 1 for stride, wanted, size in plain)
            is_whole = math.prod(shape_of(given["query"])) == batch * queries * heads * depth
            is_own = is_plain and is_whole and node.args.count(given["query"]) == 1
            return ([given["query"]] if is_own else []) if (batch, queries) == (self.batch, self.length) else None
        if is_elementwise(node) and shape_of(node)[-1] == self._width(node):
            operands = [each for each in node.all_input_nodes if math.prod(shape_of(each)[:-1]) != 1]
            return operands if all(shape_of(each) == shape_of(node) for each in operands) else None
        return None

    def _narrow(self, node: Node, operands: dict[Node, Node]) -> Node:
        graph, before = self.graph, self.select
        if node.target in RESHAPES:
            return operands[node.all_input_nodes[0]]
        if node.target is not ATTENTION:
            tensors = {name: each for name, each in arguments(node).items() if isinstance(each, Node)}
            return graph.remake(before, node, **{name: operands.get(each, each) for name, each in tensors.items()})
        given = arguments(node)
        batch, heads, _, keys, depth, width = given["sizes"]
        query, mask, (offset, *strides) = given["query"], given["mask"], given["query_layout"]
        layout = [0, heads * depth, depth, 0] if operands else [offset + self.token * strides[2], *strides]
        if mask is not None and shape_of(mask)[3] != 1:
            mask = graph.call(before, aten.slice.Tensor, mask, 3, self.token, self.token + 1)
        sizes = [batch, heads, 1, keys, depth, width]
        return graph.remake(before, node, query=operands.get(query, query), mask=mask, query_layout=layout, sizes=sizes)
