"""An ONNX model as a torch module."""

import re
import warnings
from collections.abc import Callable
from functools import cache
from keyword import iskeyword
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from torch import Tensor, nn

from sharkbench.errors import StageError
from sharkbench.text import some_of
from sharkbench.translation.bodies import has_body
from sharkbench.translation.integer_matmuls import with_dequantised_operands
from sharkbench.translation.interpreter import Interpreter, described
from sharkbench.translation.table import function_for
from sharkbench.translation.values import TYPES, Constant, as_tensor, count_of

ONE_CPU = "ONNX Runtime saved it for one CPU. Give the original, or one that is saved at ORT_ENABLE_EXTENDED."


class Translation(nn.Module):
    """Takes the graph's inputs by name, and gives its outputs so. Each node is a layer, which errors and profiles name.

    `model` is its own to change, and has no local functions.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        _simplify(model)
        self._graph, self._opsets = model.graph, dict(model.opset_imports)
        self.missing = [node for node in model.graph.all_nodes() if not is_translated(node, self._opsets)]
        self._weights: dict[Any, str | None] = {}
        for value in (each for graph in model.graphs() for each in graph.initializers.values()):
            self._weights[value] = self._add(value.name, _parameter(value.const_value))
        nodes = (node for node in model.graph.all_nodes() if node.op_type != "Constant")
        self._layers = {node: self._add(node.name or node.op_type, _layer_class(node.op_type)()) for node in nodes}

    def forward(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        if self.missing:
            listed = some_of(list({node.op_type: described(node) for node in self.missing[::-1]}.values())[::-1], 5)
            is_for_one_cpu = any("nchwc" in node.domain or "Nhwc" in node.op_type for node in self.missing)
            fix = ONE_CPU if is_for_one_cpu else "Export the model with other ops."
            raise StageError("lower", f"There is no translation of {listed}. {fix}", lasting=True)
        values = {
            value: Constant(value.const_value, getattr(self, name) if name else None)
            for value, name in self._weights.items()
        }
        given = {value: inputs[value.name].to(TYPES[value.dtype]) for value in self._graph.inputs}
        results = Interpreter(self._opsets, self._in_layer).run(self._graph, values | given)
        return {value.name: as_tensor(each) for value, each in zip(self._graph.outputs, results, strict=True)}

    def _in_layer(self, node: Any, function: Callable[[], list[Any]]) -> list[Any]:
        return getattr(self, name)(function) if (name := self._layers.get(node)) else function()

    def _add(self, wanted: str, member: nn.Module | nn.Parameter | None) -> str | None:
        if member is None:
            return None
        name = re.sub(r"^(?=\d|model|$)", "n", re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_"))
        while hasattr(self, name) or iskeyword(name):
            name += f"_{len(self._modules) + len(self._parameters)}"
        setattr(self, name, member)
        return name


def is_translated(node: Any, opsets: dict[str, int]) -> bool:
    opset = opsets.get(node.domain, 1)
    return bool(function_for(node.domain, node.op_type, opset)) or has_body(node, opset)


def _simplify(model: Any) -> None:
    """A size that depends on values is a new one each time that it is computed, so repeated nodes are shared."""
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.DeduplicateInitializersPass(size_limit=16)(model)
    with_dequantised_operands(model)
    common.CommonSubexpressionEliminationPass()(model)
    common.RemoveUnusedNodesPass()(model)


def _parameter(stored: Any) -> nn.Parameter | None:
    """A single number is written where it is used."""
    if count_of(constant := Constant(stored)) < 2 or stored.dtype == ir.DataType.STRING:
        return None
    with warnings.catch_warnings(action="ignore"):  # A mapped file is read-only, and nothing writes to a weight.
        return nn.Parameter(torch.from_numpy(constant.array), requires_grad=False)


@cache
def _layer_class(op: str) -> type[nn.Module]:
    return type(op, (nn.Module,), {"forward": lambda self, function: function()})
