"""Runs an ONNX file's graph in fp32 while rounding as a lower precision would, as `simulation` does for PyTorch."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import ShapeInferencePass

from sharkbench.core.signature import Arrays
from sharkbench.measure.simulation import Scheme

FLOAT = ir.DataType.FLOAT
MATMULS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "FusedMatMul", "FusedConv", "Attention", "LSTM", "GRU", "RNN")
# A graph that is quantised already rounds here, and each engine a little differently.
QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul")
FP32_EPSILON = float(np.finfo(np.float32).eps)


def simulated_graph(model: Any, scheme: Scheme) -> Callable[[Arrays], Arrays]:
    @cache
    def session() -> Any:
        rounded = ShapeInferencePass(check_type=False, strict_mode=False)(model.onnx.clone()).model
        _Rounder(rounded.graph, scheme).apply()
        return model.open_session(rounded)

    names = [value.name for value in model.onnx.graph.outputs]
    return lambda inputs: dict(zip(names, session().run(None, inputs), strict=True))


class _Rounder:
    """It adds only ops that mean the same in every opset from 9 on."""

    def __init__(self, graph: Any, scheme: Scheme) -> None:
        self._graph, self._scheme, self._half = graph, scheme, scheme.half
        self._rounded_weights: set[Any] = set()

    def apply(self) -> None:
        activations = {value for value in self._graph.inputs if value.dtype == FLOAT}
        every_op = self._scheme.rounds_every_op
        for node in list(self._graph):
            weights = [each for each in node.inputs if _is_matrix(each)]
            is_matmul = node.op_type in MATMULS or (node.op_type == "Gather" and bool(weights))
            quantises = node.op_type in QUANTISERS and not self._half
            for position, value in enumerate(node.inputs):
                is_float = value is not None and (value.dtype == FLOAT or (value.dtype is None and not position))
                if is_matmul and value in weights:
                    self._round_weight(node, value)
                elif not is_float or value.is_initializer():
                    continue
                elif self._half and value in activations and (every_op or is_matmul):
                    node.replace_input_with(position, self._narrowed(node, value))
                elif not self._half and not position and (quantises or (weights and is_matmul and self._scheme.coarse)):
                    node.replace_input_with(position, self._quantised(node, value))
            if weights or any(each in activations for each in node.inputs):
                activations.update(each for each in node.outputs if node.op_type not in ("Shape", "Size"))
        for index, value in enumerate(list(self._graph.outputs)):
            if self._half and value in activations and value.dtype == FLOAT and value.producer():
                self._graph.outputs[index] = self._narrowed(None, value)

    def _round_weight(self, node: Any, value: Any) -> None:
        if value in self._rounded_weights:
            return
        self._rounded_weights.add(value)
        weight, stretch = torch.tensor(value.const_value.numpy()), self._scheme.stretch
        if self._half:
            weight = (weight / stretch).to(self._half).float() * stretch
        else:
            is_turned = node.op_type in ("MatMul", "FusedMatMul", "Gemm", "Attention")
            is_turned &= not node.attributes.get_int("transB", 0)
            axes = [-2] if is_turned else list(range(1, weight.ndim))
            largest = self._scheme.precision.weights.largest
            step = (weight.abs().amax(axes, keepdim=True) * stretch / largest).clamp(min=torch.finfo().tiny)
            weight = (weight / step).round() * step
        value.const_value = ir.Tensor(weight.numpy(), name=value.name)

    def _narrowed(self, before: Any, value: Any) -> Any:
        """Veltkamp's splitting keeps the leading bits. A mask's huge numbers overflow in it, and stay as they were."""
        assert self._half
        splitter, stretch = torch.finfo(self._half).eps / FP32_EPSILON + 1, self._scheme.stretch
        shrunk = self._add(before, "Div", value, stretch)
        large = self._add(before, "Mul", shrunk, splitter)
        leading = self._add(before, "Sub", large, self._add(before, "Sub", large, shrunk))
        rounded = self._add(before, "Mul", leading, stretch)
        return self._add(before, "Where", self._add(before, "IsNaN", rounded), value, rounded)

    def _quantised(self, before: Any, value: Any) -> Any:
        extent = self._add(
            before, "Sub", *(self._add(before, op, value, keepdims=0) for op in ("ReduceMax", "ReduceMin"))
        )
        step = self._add(
            before,
            "Add",
            self._add(before, "Mul", extent, self._scheme.stretch / (2**self._scheme.precision.weights.bits - 1)),
            1e-30,
        )
        steps = self._add(before, "Floor", self._add(before, "Add", self._add(before, "Div", value, step), 0.5))
        return self._add(before, "Mul", steps, step)

    def _add(self, before: Any, op: str, *operands: Any, **attributes: Any) -> Any:
        """At the end of the graph, if it is `before` nothing."""
        inputs = [
            self._add(before, "Constant", value=ir.tensor(np.array(each, np.float32)))
            if isinstance(each, float)
            else each
            for each in operands
        ]
        node = ir.node(op, inputs, attributes)
        if op == "Where":
            node.outputs[0].dtype = FLOAT
        if before is None:
            self._graph.append(node)
        else:
            self._graph.insert_before(before, node)
        return node.outputs[0]


def _is_matrix(value: Any) -> bool:
    return bool(
        value and value.is_initializer() and value.const_value.dtype == FLOAT and len(value.const_value.shape) > 1
    )
