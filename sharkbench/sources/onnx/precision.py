"""The precision that a file is saved in, and its graph in fp32."""

from collections import Counter
from typing import Any

import onnx_ir as ir

from sharkbench.core.precision import QUANTISED
from sharkbench.sources.onnx.reading import map_tensors

FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
HALVES = {ir.DataType.FLOAT16: "fp16", ir.DataType.BFLOAT16: "bf16"}
OTHER_FLOATS = (*HALVES, DOUBLE)
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
QUANTISED_WEIGHTS = ("DequantizeLinear", "GatherBlockQuantized", "MatMulBnb4", "MatMulNBits")
ROUNDING = ("DynamicQuantize", "QGemm", "QLinear", "QuantizeLinear")


def rounds_to_integers(model: Any) -> bool:
    """Whether it quantises its activations."""
    return any(node.op_type.startswith(ROUNDING) for node in model.graph.all_nodes())


def own_precision(model: Any) -> str | None:
    """The name of the nearest of ours, if that is not fp32."""
    if rounds_to_integers(model) or any(node.op_type in QUANTISED_WEIGHTS for node in model.graph.all_nodes()):
        return QUANTISED[0]
    return HALVES.get(other_float(model))


def other_float(model: Any) -> Any:
    """The type of its inputs, its outputs or most of its weights. Casts that an fp32 graph makes on its way stay."""
    graph, sizes = model.graph, Counter[Any]()
    constants = [node.attributes.get_tensor("value") for node in graph if node.op_type == "Constant"]
    for tensor in (*(each.const_value for each in graph.initializers.values()), *filter(None, constants)):
        sizes[tensor.dtype] += tensor.size * tensor.dtype.is_floating_point()
    types = [
        *(dtype for dtype, size in sizes.most_common(1) if size),
        *(each.dtype for each in (*graph.inputs, *graph.outputs)),
    ]
    return next((dtype for dtype in types if dtype in OTHER_FLOATS), None)


def in_fp32(model: Any) -> Any:
    """A copy. One that reads a float's bits keeps its types."""
    model = model.clone()
    if not other_float(model) or any(node.op_type == "BitCast" for node in model.graph.all_nodes()):
        return model
    map_tensors(
        model, lambda each: ir.Tensor(each.numpy().astype("f4"), name=each.name) if each.dtype in OTHER_FLOATS else each
    )
    for graph in model.graphs():
        for value in (*graph.inputs, *graph.initializers.values(), *(each for node in graph for each in node.outputs)):
            if value.dtype in OTHER_FLOATS:
                value.type = _in_fp32(value.type)
        for node in graph:
            for name in (name for name in TYPE_ATTRIBUTES if node.attributes.get_int(name) in OTHER_FLOATS):
                node.attributes[name] = ir.AttrInt64(name, FLOAT)
    return model


def _in_fp32(kind: Any) -> Any:
    """A new type, since a copy of a model shares the original's."""
    return ir.TensorType(FLOAT) if isinstance(kind, ir.TensorType) else type(kind)(_in_fp32(kind.elem_type))
