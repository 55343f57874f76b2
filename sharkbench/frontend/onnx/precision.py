"""Takes an fp32 ONNX graph to a lower precision, by the same rules as a captured one."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass

from sharkbench.core.precision import Precision, WeightFormat
from sharkbench.workloads.precision import is_worth_quantising, quantised_blocks

FLOAT = ir.DataType.FLOAT
HALF_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
MATMULS = ("MatMul", "Gemm", "Conv", "FusedMatMul")
# Under autocast, these give 16 bits when they are given 16 bits.
FOLLOWING = ("Add", "Sub", "Mul", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish")


def apply_precision(model: Any, precision: Precision) -> None:
    if precision.is_full:
        return
    if precision.is_quantised:
        _to_int8(model.graph, precision.weights)
    else:
        _to_half(model.graph, HALF_TYPES[precision.activations], narrows_tables=not precision.autocast)
    RemoveUnusedNodesPass()(model)


def _is_weight(value: Any) -> bool:
    return value.is_initializer() and value.const_value.dtype == FLOAT


def _to_half(graph: Any, dtype: ir.DataType, narrows_tables: bool) -> None:
    halves: dict[Any, Any] = {}
    widened_results: set[Any] = set()

    def follows_matmuls(value: Any) -> bool:
        node = value.producer()
        if value in widened_results or node is None or node.op_type not in FOLLOWING:
            return value in widened_results
        return all(follows_matmuls(each) for each in node.inputs if each and each.const_value is None)

    def widened(half: Any, before: Any) -> Any:
        widened_results.add(result := _add(graph, before, "Cast", [half], FLOAT, half.shape, to=int(FLOAT)))
        halves[result] = half
        return result

    def narrowed(value: Any, before: Any) -> Any:
        if value in halves:
            return halves[value]
        if _is_weight(value):
            half = _weight(graph, f"{value.name}.half", value.const_value.numpy().astype(dtype.numpy()))
        elif follows_matmuls(value):
            # All its readers share the 16 bits. IREE can fail on a matmul that must write both types.
            readers, following = list(value.uses()), graph[graph.index(value.producer()) + 1]
            half = _add(graph, following, "Cast", [value], dtype, value.shape, to=int(dtype))
            rounded = widened(half, following)
            for reader, position in readers:
                reader.replace_input_with(position, rounded)
        else:
            half = _add(graph, before, "Cast", [value], dtype, value.shape, to=int(dtype))
        return halves.setdefault(value, half)

    for node in list(graph):
        is_lookup = narrows_tables and node.op_type == "Gather" and _is_weight(node.inputs[0])
        has_floats = any(each.dtype == FLOAT for each in (*node.inputs, *node.outputs) if each)
        if is_lookup or (node.op_type in MATMULS and has_floats):
            operands = [
                each if each is None or (is_lookup and position) else narrowed(each, node)
                for position, each in enumerate(node.inputs)
            ]
            _replace(graph, node, widened(_again(graph, node, operands, dtype), node))


def _to_int8(graph: Any, form: WeightFormat) -> None:
    total = sum(each.const_value.size for each in graph.initializers.values())
    made: dict[tuple[Any, int, int], list[Any]] = {}
    for node in [node for node in graph if node.op_type in ("MatMul", "Gemm", "Conv", "Gather")]:
        position, is_filter = int(node.op_type != "Gather"), node.op_type == "Conv"
        weight, axis = node.inputs[position], node.attributes.get_int("axis", 0)
        if not _is_weight(weight) or axis or node.inputs[1].shape is None:
            continue
        shape = weight.const_value.shape.numpy()
        is_worth_it = is_worth_quantising(math.prod(shape), total, shape[1] if is_filter else None)
        if (len(shape) != 2 and not is_filter) or not is_worth_it:
            continue
        is_transposed = node.op_type in ("MatMul", "Gemm") and not node.attributes.get_int("transB", 0)
        key = (weight, int(is_transposed), int(not is_transposed))
        integers, scales = made[key] = made.get(key) or _in_blocks(graph, form, *key)
        if node.op_type == "Gather":
            integers, scales = (
                _add(graph, node, "Gather", [each, node.inputs[1]], each.dtype, None) for each in made[key]
            )
            # A size of 0 keeps that axis as it is.
            shape = (*[0] * len(node.inputs[1].shape), shape[1])
        widened = _add(graph, node, "Cast", [integers], FLOAT, integers.shape, to=int(FLOAT))
        scaled = _add(graph, node, "Mul", [widened, scales], FLOAT, integers.shape)
        sizes = ir.tensor(np.array(shape, np.int64))
        target = _add(graph, node, "Constant", [], sizes.dtype, sizes.shape, value=sizes)
        if node.op_type == "Gather":
            _replace(graph, node, _add(graph, node, "Reshape", [scaled, target], FLOAT, node.outputs[0].shape))
        else:
            node.replace_input_with(position, _add(graph, node, "Reshape", [scaled, target], FLOAT, ir.Shape(shape)))


def _in_blocks(graph: Any, form: WeightFormat, weight: Any, outputs: int, channels: int) -> list[Any]:
    """Its integers, with the axis of the channels cut into blocks, and scales that broadcast to them."""
    matrix = torch.tensor(weight.const_value.numpy()).movedim((outputs, channels), (0, -1))
    integers, scales = quantised_blocks(matrix, form)
    (count, blocks), spatial = scales.shape, [1] * (integers.ndim - 2)
    parts = {"int8": integers.unflatten(-1, (blocks, -1)), "scales": scales.reshape(count, *spatial, blocks, 1)}
    moved = {name: part.movedim((-2, -1), (channels, channels + 1)).contiguous() for name, part in parts.items()}
    return [_weight(graph, f"{weight.name}.{name}{outputs}", part.numpy()) for name, part in moved.items()]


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
