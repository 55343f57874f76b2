"""Runs a graph's nodes as torch ops. What follows from constants and sizes alone is worked out on the spot."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from sharkbench.errors import StageError, summarise
from sharkbench.translation import table
from sharkbench.translation.bodies import body_of, has_body
from sharkbench.translation.sizes import on_sizes
from sharkbench.translation.unsigned import as_int64, has_wide_unsigned
from sharkbench.translation.values import Constant, Untranslatable, count_of
from sharkbench.workloads.propagation import really

# A larger result is better computed than stored, or is a weight, which the rewrites fold with its origin in view.
MAX_FOLDED = 4096
# They take a value as it comes, and run no torch op.
FREE = ("Constant", "Identity", "Shape", "Size")
NEVER_FOLDED = ("DequantizeLinear", "If", "Loop", "Scan", "SequenceMap")
Values = dict[Any, Any]


def described(node: Any) -> str:
    name = node.name or f"that gives {node.outputs[0].name}"
    return f"{node.op_type} (node {name}, domain {node.domain or 'ai.onnx'})"


@dataclass(frozen=True)
class Interpreter:
    """`in_layer` calls a function on behalf of a node. `references` are the attributes of the function that it runs."""

    opsets: Mapping[str, int]
    in_layer: Callable[[Any, Callable[[], list[Any]]], list[Any]] = lambda node, function: function()
    references: Mapping[str, Any] | None = None

    def run(self, graph: Any, values: Values) -> list[Any]:
        """`values` has the inputs, the weights and whatever the graph reads from an outer one."""
        values = dict(values)
        last_readers = {value: node for node in graph for value in node.inputs} if not _has_regions(graph) else {}
        for node in graph:
            try:
                results = self._outputs_of(node, [values.get(each) for each in node.inputs], values)
            except StageError:
                raise
            except Exception as error:
                how = error if isinstance(error, Untranslatable) else f"cannot be translated. {summarise(error, 2)}"
                if self.references is not None:
                    raise Untranslatable(f"holds {node.op_type}, which {how}") from error
                raise StageError("lower", f"{described(node)} {how}.", lasting=True) from error
            values.update(zip(node.outputs, results, strict=False))
            for value in (each for each in node.inputs if each and last_readers.get(each) is node):
                if not value.is_graph_output():
                    values.pop(value, None)
        return [values.get(each) for each in graph.outputs]

    def _outputs_of(self, node: Any, inputs: list[Any], values: Values) -> list[Any]:
        attributes = {name: self._python(each, values) for name, each in self._attributes(node).items()}
        apply, op = partial(self._apply, node, attributes), node.op_type
        if op in FREE:
            return apply(inputs)
        is_constant = all(each is None or isinstance(each, Constant) for each in inputs)
        is_foldable = op not in NEVER_FOLDED or (op == "DequantizeLinear" and len(inputs[0].shape) < 2)
        if is_constant and is_foldable and (results := _folded(apply, inputs)):
            return results
        if not node.domain and (results := on_sizes(op, inputs, attributes, partial(_folded, apply))):
            return results
        return self.in_layer(node, partial(apply, inputs))

    def _apply(self, node: Any, attributes: dict[str, Any], inputs: list[Any]) -> list[Any]:
        opset, present = self.opsets.get(node.domain, 1), [bool(each.name) for each in node.outputs]
        if function := table.function_for(node.domain, node.op_type, opset):
            if has_wide_unsigned(node.op_type, inputs):
                return as_int64(node.op_type, inputs, partial(self._apply, node, attributes))
            if (results := table.call(function, inputs, attributes, present)) is not NotImplemented:
                results = list(results) if isinstance(results, tuple) else [results]
                if unserved := [each for each in node.outputs[len(results) :] if each.uses() or each.is_graph_output()]:
                    raise Untranslatable(f"gives {unserved[0].name}, which is not translated")
                return results
        if not has_body(node, opset):
            raise Untranslatable("is not translated" + " with these settings" * bool(function))
        body, references = body_of(node, self._attributes(node), opset, inputs)
        inner = Interpreter({**self.opsets, **body.opset_imports}, references=references)
        return inner.run(body, dict(zip(body.inputs, inputs, strict=False)))

    def _attributes(self, node: Any) -> dict[str, Any]:
        found = {}
        for name, each in node.attributes.items():
            if (own := (self.references or {}).get(each.ref_attr_name) if each.is_ref() else each) is not None:
                found[name] = own if own is each else ir.Attr(name, own.type, own.value)
        return found

    def _python(self, attribute: Any, values: Values) -> Any:
        if attribute.type == ir.AttributeType.TENSOR:
            return Constant(attribute.value)
        if attribute.type == ir.AttributeType.GRAPH:
            read = {each: values.get(each, _own(each)) for each in _read_from_outside(attribute.value)}
            return Region(self, attribute.value, list(read), list(read.values()))
        return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value


@dataclass(frozen=True)
class Region:
    """A branch or a loop's body, with the values that it reads from outside."""

    interpreter: Interpreter
    graph: Any
    names: list[Any]
    captured: list[Any]

    def __call__(self, *inputs: Any) -> list[Any]:
        given = zip([*self.names, *self.graph.inputs], [*self.captured, *inputs], strict=True)
        return self.interpreter.run(self.graph, dict(given))


pytree.register_pytree_node(
    Region, lambda each: (each.captured, each), lambda own, old: replace(old, captured=list(own))
)


def _own(value: Any) -> Any:
    return Constant(value.const_value) if value.is_initializer() else None


def _has_regions(graph: Any) -> bool:
    return any(each.type == ir.AttributeType.GRAPH for node in graph for each in node.attributes.values())


def _read_from_outside(graph: Any) -> Iterator[Any]:
    """Its own weights too, since the module holds them."""
    graphs = {graph, *graph.subgraphs()}
    read = [each for node in graph.all_nodes() for each in node.inputs] + [
        each for own in graphs for each in own.outputs
    ]
    return (each for each in read if each is not None and (each.is_initializer() or each.graph not in graphs))


def _folded(apply: Callable[[list[Any]], list[Any]], inputs: Sequence[Any]) -> list[Any]:
    """Nothing, unless all of it is small."""
    if any(each and count_of(each) > MAX_FOLDED for each in inputs):
        return []
    with really():
        results = apply([each and Constant(each.stored) for each in inputs])
        if not all(isinstance(each, Constant) or _is_small(each) for each in results):
            return []
        return [each if isinstance(each, Constant) else Constant.of(each.numpy()) for each in results]


def _is_small(result: Any) -> bool:
    return isinstance(result, Tensor) and result.numel() <= MAX_FOLDED and result.dtype != torch.bfloat16
