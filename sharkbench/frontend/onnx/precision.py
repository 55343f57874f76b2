"""Takes an fp32 ONNX graph to a lower precision, by the same rules as a captured one."""

from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass

from sharkbench.models.precision import is_worth_quantising, quantised_rows

FLOAT = ir.DataType.FLOAT
HALF_TYPES = {"fp16": ir.DataType.FLOAT16, "amp": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
PRODUCTS = ("MatMul", "Gemm", "Conv", "FusedMatMul")


def apply_precision(model: Any, precision: str) -> None:
    if precision == "fp32":
        return
    if precision == "int8":
        _to_int8(model.graph)
    else:
        _to_half(model.graph, HALF_TYPES[precision], narrows_tables=precision != "amp")
    RemoveUnusedNodesPass()(model)


def _is_weight(value: Any) -> bool:
    return value.is_initializer() and value.const_value.dtype == FLOAT


def _to_half(graph: Any, dtype: ir.DataType, narrows_tables: bool) -> None:
    halves: dict[Any, Any] = {}

    def narrowed(value: Any, before: Any) -> Any:
        if value not in halves:
            halves[value] = (
                _weight(graph, f"{value.name}.half", value.const_value.numpy().astype(dtype.numpy()))
                if _is_weight(value)
                else _add(graph, before, "Cast", [value], dtype, value.shape, to=int(dtype))
            )
        return halves[value]

    for node in list(graph):
        is_lookup = narrows_tables and node.op_type == "Gather" and _is_weight(node.inputs[0])
        is_product = node.op_type in PRODUCTS and any(
            each.dtype == FLOAT for each in (*node.inputs, *node.outputs) if each
        )
        if is_lookup or is_product:
            operands = [
                each if each is None or (is_lookup and position) else narrowed(each, node)
                for position, each in enumerate(node.inputs)
            ]
            half = _again(graph, node, operands, dtype)
            widened = _add(graph, node, "Cast", [half], FLOAT, half.shape, to=int(FLOAT))
            halves[widened] = half
            _replace(graph, node, widened)


def _to_int8(graph: Any) -> None:
    total = sum(each.const_value.size for each in graph.initializers.values())
    made: dict[tuple[Any, int], list[Any]] = {}
    for node in [node for node in graph if node.op_type in ("MatMul", "Gemm", "Conv", "Gather")]:
        position = int(node.op_type != "Gather")
        if not _is_weight(weight := node.inputs[position]) or node.attributes.get_int("axis", 0):
            continue
        array, is_filter = weight.const_value.numpy(), node.op_type == "Conv"
        if (array.ndim != 2 and not is_filter) or not is_worth_quantising(
            array.size, total, array.shape[1] if is_filter else None
        ):
            continue
        axis = int(node.op_type in ("MatMul", "Gemm") and not node.attributes.get_int("transB", 0))
        if (weight, axis) not in made:
            integers, scales = quantised_rows(torch.tensor(array).movedim(axis, 0))
            parts = {"int8": integers, "scales": scales.reshape(-1, *[1] * (array.ndim - 1))}
            made[weight, axis] = [
                _weight(graph, f"{weight.name}.{name}{axis}", part.movedim(0, axis).contiguous().numpy())
                for name, part in parts.items()
            ]
        integers, scales = made[weight, axis]
        if node.op_type == "Gather":
            integers = _again(graph, node, [integers, node.inputs[1]], integers.dtype)
            scales = _add(graph, node, "Gather", [scales, node.inputs[1]], FLOAT, None)
        widened = _add(graph, node, "Cast", [integers], FLOAT, integers.shape, to=int(FLOAT))
        restored = _add(graph, node, "Mul", [widened, scales], FLOAT, integers.shape)
        if node.op_type == "Gather":
            _replace(graph, node, restored)
        else:
            node.replace_input_with(position, restored)


def _weight(graph: Any, name: str, array: np.ndarray) -> Any:
    tensor = ir.tensor(array, name=name)
    graph.register_initializer(value := ir.val(name, tensor.dtype, ir.Shape(array.shape), const_value=tensor))
    return value


def _add(graph: Any, before: Any, op_type: str, inputs: list[Any], dtype: Any, shape: Any, **attributes: Any) -> Any:
    graph.insert_before(before, node := ir.node(op_type, inputs, attributes))
    (result,) = node.outputs
    result.name, result.dtype, result.shape = f"{result.name}.{op_type.lower()}", dtype, shape
    return result


def _again(graph: Any, node: Any, inputs: list[Any], dtype: Any) -> Any:
    result = _add(graph, node, node.op_type, inputs, dtype, node.outputs[0].shape, **node.attributes)
    result.producer().domain = node.domain
    return result


def _replace(graph: Any, node: Any, value: Any) -> None:
    name = node.outputs[0].name
    node.outputs[0].replace_all_uses_with(value, replace_graph_outputs=True)
    graph.remove(node, safe=True)
    value.name = name
