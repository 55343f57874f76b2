"""Takes a baseline's graph to a lower precision, with ONNX Runtime's own tools where it has them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import TopologicalSortPass
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from sharkbench.builds.onnx.export import private_copy, save
from sharkbench.builds.onnx.fusions import expose_projections
from sharkbench.builds.onnx.schemes import IN_BLOCKS, UNSIGNED, signed_sums_saturate
from sharkbench.core.precision import FP16_WEIGHTS, PRECISIONS
from sharkbench.core.signature import Arrays
from sharkbench.frontend.onnx.precision import apply_precision

TYPE_NAMES = {"FLOAT": "fp32", "FLOAT16": "fp16", "BFLOAT16": "bf16", "INT8": "int8", "UINT8": "int8"}
# MatMulNBits quantises activations to 8 bits at this level.
BLOCK_SIZE, INT8_ACTIVATIONS = 32, 4


def convert(
    source: Path, target: Path, precision: str, has_cache: bool, scheme: str, samples: Iterable[Arrays]
) -> dict[str, Any]:
    """`samples` calibrate a convolutional model."""
    facts, wanted = {}, PRECISIONS[precision]
    with private_copy(source, target.parent) as source, chdir(source.parent):  # The tools write files of their own.
        model = ir.load(source)
        if wanted.is_quantised:
            expose_projections(model)
            ir.save(model, source)
            method = "blocks" if scheme == IN_BLOCKS else "static" if _is_convolutional(model) else "dynamic"
            model, facts["quantisation"] = _quantised(source, method, scheme == UNSIGNED, samples), method
        elif wanted.narrows_model and wanted.weights == FP16_WEIGHTS and not has_cache:
            model = ir.from_proto(
                convert_float_to_float16(onnx.load(source), keep_io_types=True, disable_shape_infer=True)
            )
        else:  # Its converter has no autocast, and would cast a whole cache at each step.
            apply_precision(model, wanted)
        TopologicalSortPass()(model)
        save(model, target)
    sizes = Counter[str]()
    for value in model.graph.initializers.values():
        assert value.const_value is not None
        sizes[TYPE_NAMES.get(value.const_value.dtype.name, "")] += value.const_value.nbytes
    return {**facts, "weight_bytes": {name: size for name, size in sizes.items() if name}}


def _is_convolutional(model: Any) -> bool:
    """Whether convolutions hold most of the weights."""
    weights = Counter[bool]()
    for node in model.graph:
        if node.op_type in ("Conv", "FusedConv", "MatMul", "Gemm", "Attention"):
            weights["Conv" in node.op_type] += sum(
                each.const_value.size for each in node.inputs if each and each.is_initializer()
            )
    return weights[True] > weights[False]


def _quantised(path: Path, method: str, is_unsigned: bool, samples: Iterable[Arrays]) -> Any:
    result, unsigned = path.with_name("quantised.onnx"), quantization.QuantType.QUInt8
    settings = {
        "per_channel": True,
        "weight_type": unsigned if is_unsigned else quantization.QuantType.QInt8,
        "reduce_range": signed_sums_saturate() and not is_unsigned,
        "use_external_data_format": True,
    }
    if method == "blocks":
        quantiser = MatMulNBitsQuantizer(onnx.load(path), 8, BLOCK_SIZE, True, INT8_ACTIVATIONS)
        quantiser.process()
        return ir.from_proto(quantiser.model.model)
    proto = onnx.load(path)
    del proto.graph.value_info[:]  # It turns a Gemm's weights, and then finds that their shapes have changed.
    onnx.save(proto, prepared := path.with_name("prepared.onnx"), save_as_external_data=True)
    del proto
    extras = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    if method == "dynamic":
        # Not EmbedLayerNormalization, whose int8 form takes no positions.
        quantization.quantize_dynamic(prepared, result, ["MatMul", "Gather"], extra_options=extras, **settings)
    else:
        reader = _Reader(samples)
        quantization.quantize_static(
            prepared, result, reader, activation_type=unsigned, extra_options=extras, **settings
        )
    return ir.load(result)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Iterable[Arrays]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self._samples, None)
