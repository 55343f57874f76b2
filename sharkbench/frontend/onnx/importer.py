"""Imports an ONNX graph to MLIR, with the weights left out as named parameters."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir
from iree.compiler import ir
from iree.compiler.extras import onnx_importer
from onnx_ir.passes import common
from onnxscript import optimizer, version_converter

from sharkbench.core.precision import PRECISIONS
from sharkbench.core.program import Program
from sharkbench.core.signature import FORWARD, Signature
from sharkbench.errors.stages import stage
from sharkbench.frontend.onnx.indices import check_indices
from sharkbench.frontend.onnx.precision import apply_precision
from sharkbench.frontend.weights import MAX_INLINE_ELEMENTS, builtin_type_of, declare_weight, load_weight, symbol_for
from sharkbench.ops.schemas import RefuseIndex

# IREE lacks the earlier forms of some ops.
MIN_OPSET = 17
# Integers are mostly shapes and indices, which the importer must be able to read.
MAX_INLINE_INTEGERS = 1024


def lower_onnx(path: Path, signature: Signature, precision: str, recipe: str = "stock") -> Program:
    with stage("lower"):
        model = onnx_ir.load(path)
        if model.opset_imports.get("", MIN_OPSET) < MIN_OPSET:
            version_converter.convert_version(model, MIN_OPSET, fallback=True)
        for _ in range(2):  # A shape that has been folded lets later ones be inferred.
            common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
            if recipe != "bare":
                optimizer.optimize(model)
                _constants_as_tensors(model)
        apply_precision(model, PRECISIONS[precision])
        if recipe != "bare":
            check_indices(model, signature.entry_points[FORWARD])
        mlir, weights = _import(model)
    return Program(mlir, weights, signature, recipe, {})


def _constants_as_tensors(model: Any) -> None:
    """The optimiser may write one as a list, which IREE does not take if it is empty."""
    for node in (node for node in model.graph.all_nodes() if "value_ints" in node.attributes):
        array = np.array(node.attributes.pop("value_ints").value, np.int64)
        node.attributes["value"] = onnx_ir.AttrTensor("value", onnx_ir.tensor(array))


def _import(model: Any) -> tuple[str, dict[str, np.ndarray]]:
    """Weights pass through the importer as inputs, so that no protobuf has to hold them."""
    graph, count = model.graph, len(model.graph.inputs)
    weights: dict[str, np.ndarray] = {}
    graph.name = FORWARD
    for value in list(graph.initializers.values()):
        array = value.const_value.numpy()
        is_index = array.dtype.kind == "i" and array.itemsize > 1
        if array.size > (MAX_INLINE_INTEGERS if is_index else MAX_INLINE_ELEMENTS):
            weights[f"{symbol_for(value.name)}.{len(weights)}"] = array
            value.shape, value.dtype = onnx_ir.Shape(array.shape), value.const_value.dtype
            del graph.initializers[value.name]
            value.const_value = None
            graph.inputs.append(value)
        else:
            value.const_value = onnx_ir.Tensor(np.array(array), value.const_value.dtype, name=value.name)
    common.NameFixPass()(model)
    proto = onnx.shape_inference.infer_shapes(onnx_ir.to_proto(model), data_prop=True)
    with ir.Context() as context, ir.Location.unknown():
        information = onnx_importer.ModelInfo(proto)
        module = information.create_module(context)
        onnx_importer.NodeImporter.define_function(information.main_graph, module.operation).import_all()
        module.operation.walk(_name_refusal)
        function = module.body.operations[0]
        block = function.regions[0].blocks[0]
        with ir.InsertionPoint.at_block_begin(block):
            for symbol, argument in zip(weights, list(block.arguments)[count:], strict=True):
                declare_weight(module, symbol, builtin_type_of(argument.type))
                argument.replace_all_uses_with(load_weight(symbol, argument.type))
        for position in reversed(range(count, len(block.arguments))):
            block.erase_argument(position)
        type_ = function.attributes["function_type"].value
        function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(type_.inputs[:count], type_.results))
        return module.operation.get_asm(enable_debug_info=True), weights


def _name_refusal(op: Any) -> Any:
    """Gives it the form that the named op has in a captured graph."""
    if op.name == "torch.operator" and op.attributes["name"].value == f"onnx.{RefuseIndex.op_name}":
        with ir.InsertionPoint(op):
            value = {"value": op.attributes["torch.onnx.messages"]}
            messages = ir.Operation.create("torch.constant.str", [ir.Type.parse("!torch.str")], attributes=value)
            name = {"name": ir.StringAttr.get(f"torch.sharkbench.{RefuseIndex.op_name}")}
            ir.Operation.create("torch.operator", [op.result.type], [*op.operands, messages.result], name)
        op.erase()
    return ir.WalkResult.ADVANCE
