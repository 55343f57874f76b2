"""Gives a dynamically quantised matmul or convolution the form that a statically quantised one has."""

from typing import Any

import onnx_ir as ir

FLOAT_FORMS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}


def with_dequantised_operands(model: Any) -> None:
    """Cast(MatMulInteger(x, w)) * (x's scale * w's scale) becomes MatMul(DequantizeLinear(x), DequantizeLinear(w))."""
    for node in [node for node in model.graph.all_nodes() if node.op_type in FLOAT_FORMS and not node.domain]:
        cast = _sole_reader(node, "Cast")
        scaled = cast and cast.attributes.get_int("to") == ir.DataType.FLOAT and _sole_reader(cast, "Mul")
        x, weight, *zero_points = [*node.inputs, None, None][:4]
        if not scaled or not (weight and weight.is_initializer()) or not (scales := _scales(scaled, cast, node)):
            continue
        axis = 0 if node.op_type == "ConvInteger" else -1
        operands = [
            ir.node("DequantizeLinear", each, {"axis": axis})
            for each in zip((x, weight), scales, zero_points, strict=True)
        ]
        result = ir.node(
            FLOAT_FORMS[node.op_type], [each.outputs[0] for each in operands], node.attributes, name=node.name
        )
        name = scaled.outputs[0].name
        node.graph.insert_before(scaled, [*operands, result])
        scaled.outputs[0].replace_all_uses_with(result.outputs[0], replace_graph_outputs=True)
        node.graph.remove(scaled, safe=True)
        result.outputs[0].name = name


def _sole_reader(node: Any, op: str) -> Any:
    readers = node.outputs[0].consumers()
    is_sole = len(readers) == 1 and not node.outputs[0].is_graph_output() and readers[0].graph is node.graph
    return readers[0] if is_sole and readers[0].op_type == op else None


def _scales(scaled: Any, cast: Any, node: Any) -> tuple[Any, Any] | None:
    """The activations' one, and the weights' one or one for each column."""
    product = next((each.producer() for each in scaled.inputs if each is not cast.outputs[0]), None)
    quantiser = node.inputs[0].producer()
    if not (product and quantiser and (product.op_type, quantiser.op_type) == ("Mul", "DynamicQuantizeLinear")):
        return None
    for own, other in (product.inputs, product.inputs[::-1]):
        if own is quantiser.outputs[1] and other.is_initializer():
            is_by_column = node.op_type == "MatMulInteger" and len(other.const_value.shape) == 1
            return (own, other) if is_by_column or other.const_value.shape.numpy() in ((), (1,)) else None
    return None
