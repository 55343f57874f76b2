"""The function bodies with which ONNX's schemas define an op by other ops."""

from functools import lru_cache
from typing import Any

import onnx
import onnx_ir as ir

from sharkbench.translation.values import CODES


def schema_of(node: Any, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(node.op_type, opset, node.domain)
    except onnx.defs.SchemaError:
        return None


def has_body(node: Any, opset: int) -> bool:
    schema = schema_of(node, opset)
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def body_of(node: Any, attributes: dict[str, Any], opset: int, inputs: list[Any]) -> tuple[Any, dict[str, Any]]:
    """For inputs of these types and shapes. With it, the attributes that its nodes may refer to."""
    schema = schema_of(node, opset)
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    if schema.has_context_dependent_function:
        operands, results = ([each.name if each else "" for each in side] for side in (node.inputs, node.outputs))
        proto = onnx.helper.make_node(node.op_type, operands, results, domain=node.domain)
        proto.attribute.extend(map(ir.to_proto, attributes.values()))
        types = [_type_of(each).SerializeToString() for each in inputs]
        text = schema.get_context_dependent_function_with_opset_version(max(versions), proto.SerializeToString(), types)
    else:
        text = schema.get_function_with_opset_version(max(versions))
    defaults = (each.default_value for each in schema.attributes.values() if each.default_value.type)
    return _parsed(text), {each.name: ir.from_proto(each) for each in defaults} | attributes


def _type_of(value: Any) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return onnx.helper.make_tensor_type_proto(int(CODES[value.dtype]), shape)


@lru_cache(256)
def _parsed(text: bytes) -> Any:
    """A body lists the optional outputs that it does not give."""
    proto = onnx.FunctionProto.FromString(text)
    given = {name for node in proto.node for name in node.output}
    for name in (name for name in proto.output if name not in given):
        proto.node.append(onnx.helper.make_node("Optional", [], [name]))
    return ir.from_proto(proto)
