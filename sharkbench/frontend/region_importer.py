"""Imports the markers of branches and loops as the torch dialect's `prim.If` and `prim.Loop`."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from iree.compiler import ir
from iree.compiler.extras import fx_importer
from torch.fx import Node

from sharkbench.frontend import regions

NO_LIMIT = 2**63 - 1


class RegionImporter(fx_importer.GraphNodeImporter):
    _b: Any
    _v: dict[Any, Any]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # For each region that is open: its op, the block around that, and the values that were known there.
        self._open: list[tuple[Any, Any, dict[Any, Any]]] = []

    def import_nodes(self, nodes: Iterable[Node], **options: Any) -> None:
        for is_ours, group in groupby(list(nodes), lambda node: node.target in (*regions.MARKERS, regions.invariant)):
            if not is_ours:
                super().import_nodes(group, **options)
            for node in group if is_ours else ():
                with ir.InsertionPoint(self._b), self._cc.get_node_location(node):
                    getattr(self, f"_{node.target.__name__}")(node, *node.args)  # type: ignore[union-attr]

    def resolve_node_value(self, node: Node, result_index: int = 0) -> Any:
        """A rewrite may use again what it made of outer values in a region. That is made once more here."""
        if (node, result_index) not in self._v and node.op == "call_function":
            self.import_nodes([node])
        return super().resolve_node_value(node, result_index)

    def _import_argument(self, loc: Any, arg: Any, expected_jit_type: Any = None) -> Any:
        if isinstance(arg, Node) and arg.op == "call_function":
            self.resolve_node_value(arg)
        return super()._import_argument(loc, arg, expected_jit_type)

    def _invariant(self, node: Node, value: Node) -> None:
        self.bind_node_value(node, self._value(value))

    def _branch(self, node: Node, condition: Any) -> None:
        end = regions.closing_of(regions.closing_of(node))
        op = ir.Operation.create("torch.prim.If", self._types(end), [self._value(condition)], regions=2)
        self._enter(op, op.regions[0].blocks.append())
        with ir.InsertionPoint(self._b):
            _opaque_truth()  # IREE merges sides that have the same ops, and then fails on their constants.

    def _otherwise(self, node: Node, _: Node, values: list[Any]) -> None:
        op = self._leave("torch.prim.If.yield", [], values)
        self._enter(op, op.regions[1].blocks.append())

    def _join(self, node: Node, _: Node, values: list[Any]) -> None:
        self._bind_all(node, self._leave("torch.prim.If.yield", [], values).results)

    def _loop(self, node: Node, values: list[Any]) -> None:
        types = self._types(node)
        operands = [self._value(NO_LIMIT), _opaque_truth(), *self._as(values, types)]
        op = ir.Operation.create("torch.prim.Loop", types, operands, regions=1)
        self._enter(op, op.regions[0].blocks.append(operands[0].type, *types))
        self._bind_all(node, list(self._b.arguments)[1:])

    def _repeat(self, node: Node, _: Node, goes_on: Any, values: list[Any]) -> None:
        self._bind_all(node, self._leave("torch.prim.Loop.condition", [self._value(goes_on)], values).results)

    def _enter(self, op: Any, block: Any) -> None:
        self._open.append((op, self._b, dict(self._v)))
        self._b = block

    def _leave(self, terminator: str, leading: list[Any], values: list[Any]) -> Any:
        op = self._open[-1][0]
        ir.Operation.create(terminator, [], [*leading, *self._as(values, [each.type for each in op.results])])
        _, self._b, self._v = self._open.pop()
        return op

    def _bind_all(self, node: Node, values: Any) -> None:
        self._multi_result_nodes.add(node)
        for index, value in enumerate(values):
            self.bind_node_value(node, value, index)

    def _types(self, node: Node) -> list[Any]:
        return [self._cc.value_info_to_type(each) for each in node.meta["val"]]

    def _value(self, value: Any) -> Any:
        return self._import_argument(ir.Location.current, value)

    def _as(self, values: list[Any], types: list[Any]) -> list[Any]:
        """Where two sides give different sizes, both give a dynamic one."""
        return [
            each if each.type == type_ else ir.Operation.create("torch.tensor_static_info_cast", [type_], [each]).result
            for each, type_ in zip(map(self._value, values), types, strict=True)
        ]


def _opaque_truth() -> Any:
    """Where a loop's first condition is a constant, IREE ignores all later ones."""
    bit = ir.IntegerType.get_signless(1)
    value = ir.Operation.create("arith.constant", [bit], attributes={"value": ir.BoolAttr.get(True)}).result
    value = ir.Operation.create("util.optimization_barrier", [bit], [value]).result
    return ir.Operation.create("torch_c.from_i1", [ir.Type.parse("!torch.bool")], [value]).result
