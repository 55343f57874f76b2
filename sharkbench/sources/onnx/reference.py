"""The reference for an ONNX graph: ONNX Runtime with its optimisations off, or else ONNX's own evaluator."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch
from onnxruntime.capi import _pybind_state as native

from sharkbench.errors import RequestError
from sharkbench.sources.onnx.precision import DOUBLE, in_fp32, other_float
from sharkbench.translation.bodies import schema_of
from sharkbench.translation.interpreter import described
from sharkbench.translation.table import MICROSOFT

# The positions of each op's weights and of their zero point.
INTEGER_MATMULS = {
    "MatMulInteger": (1, 3),
    "QLinearMatMul": (3, 5),
    "QLinearConv": (3, 5),
    "QGemm": (3, 5),
    "MatMulIntegerToFloat": (1, 5),
    "DynamicQuantizeMatMul": (1, 3),
    "QAttention": (1, 7),
}


class Reference(torch.nn.Module):
    """A graph may need its float64, so it keeps that where ONNX Runtime has the kernels. 16 bits are widened."""

    def __init__(self, model: Any, scratch: Path) -> None:
        super().__init__()
        _require_known_ops(model)
        self.is_converted, self.name, self.release = False, "ONNX Runtime", f"onnxruntime {onnxruntime.__version__}"
        self._session: Any = _open(own := model.clone(), scratch) if other_float(model) == DOUBLE else None
        if not self._session:
            self._session, self.is_converted = _open(own := in_fp32(model), scratch), bool(other_float(model))
        if not self._session:
            from onnx.reference import ReferenceEvaluator

            self._session = ReferenceEvaluator(ir.to_proto(own := in_fp32(model)))
            self.name, self.release = "ONNX's reference evaluator", f"onnx {onnx.__version__}"
        self._types = {value.name: value.dtype.numpy() for value in own.graph.inputs}
        self._outputs = [value.name for value in own.graph.outputs]

    def forward(self, /, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        arrays = {name: np.asarray(tensor.numpy(), self._types[name]) for name, tensor in inputs.items()}
        outputs = self._session.run(None, arrays)
        return {name: torch.from_numpy(np.array(each)) for name, each in zip(self._outputs, outputs, strict=True)}


def _require_known_ops(model: Any) -> None:
    known = {(each.domain, each.name) for each in native.get_all_operator_schema()}
    for node in model.graph.all_nodes():
        if (node.domain, node.op_type) not in known and not schema_of(node, model.opset_imports.get(node.domain, 1)):
            raise RequestError(
                f"{described(node)} is no op of ONNX's or of ONNX Runtime's, so nothing here can run it. "
                "Export the model with standard ops, or with this one as a local function."
            )


def _open(model: Any, scratch: Path) -> Any:
    """None for a valid model that it cannot run, as when it lacks a kernel or the opset."""
    _without_rounding_of_its_own(model)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # The reference must not share the optimisations of the engine that it judges.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # Each of this op's threads would quantise its own rows on a grid of their own.
    options.intra_op_num_threads = int(any(node.op_type == "DynamicQuantizeLSTM" for node in model.graph.all_nodes()))
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        ir.save(model, copy := Path(folder, "model.onnx"), external_data="weights")
        try:
            return onnxruntime.InferenceSession(copy, options, ["CPUExecutionProvider"])
        except (native.NotImplemented, native.Fail, native.InvalidArgument, native.InvalidGraph):
            with suppress(onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
                if not any(node.domain == MICROSOFT for node in model.graph.all_nodes()):
                    return onnx.checker.check_model(copy, full_check=True)
            raise


def _without_rounding_of_its_own(model: Any) -> None:
    """Without VNNI, its sums of unsigned times signed bytes saturate. And it may quantise for MatMulNBits."""
    for node in model.graph.all_nodes():
        if node.op_type == "MatMulNBits":
            node.attributes.pop("accuracy_level", None)
        if not (places := INTEGER_MATMULS.get(node.op_type)) or _is_signed(node.inputs[0]):
            continue
        weight, zero_point = ([*node.inputs, *[None] * 8][place] for place in places)
        if all(
            each is None or (each.is_initializer() and each.dtype == ir.DataType.INT8) for each in (weight, zero_point)
        ):
            node.resize_inputs(max(len(node.inputs), places[1] + 1))
            for place, each in zip(places, (weight, zero_point), strict=True):
                array = np.asarray((each.const_value.numpy() if each else np.int8(0)).view(np.uint8) ^ 128)
                name = f"{node.outputs[0].name}.unsigned{place}"
                node.graph.register_initializer(value := ir.val(name, const_value=ir.tensor(array, name=name)))
                node.replace_input_with(place, value)


def _is_signed(value: Any) -> bool:
    """A quantised tensor has the type of the zero point that its reader is given."""
    zero_points = (
        node.inputs[2]
        for node, _ in value.uses()
        if len(node.inputs) > 2 and node.op_type.startswith(("QL", "QG", "MatMulI"))
    )
    return any(each and each.dtype == ir.DataType.INT8 for each in (value, *zero_points))
