"""Reads an ONNX file, with its external data."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from sharkbench.errors import RequestError
from sharkbench.files import inside

# onnx_ir has no type for a map, so this stands for it.
MAP = ir.DataType.UNDEFINED


def read(path: Path) -> tuple[Any, list[Path]]:
    """The model and its files."""
    model, mapped = _parsed(path), dict[Path, np.ndarray]()

    def loaded(tensor: Any) -> Any:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        file, start = _data_file(path, tensor), tensor.offset or 0
        if not file.is_file() or file.stat().st_size < start + tensor.nbytes:
            raise RequestError(f"{path.name} keeps its weights in {file}, which is missing or cut short. Copy it too.")
        # It may be a link to where the model's own leads, as in the Hub's cache.
        if not any(file.resolve().is_relative_to(home) for home in (path.parent.resolve(), path.resolve().parent)):
            raise RequestError(f"{file} is a link to a file outside the model's folder. Put a copy in its place.")
        if file not in mapped:
            mapped[file] = np.memmap(file, np.uint8, "r") if file.stat().st_size else np.zeros(0, np.uint8)
        content = mapped[file][start : start + tensor.nbytes]
        if tensor.dtype.bitwidth < 8:
            return ir.PackedTensor(content, tensor.dtype, shape=tensor.shape, name=tensor.name)
        return ir.Tensor(
            content.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy()), tensor.dtype, name=tensor.name
        )

    map_tensors(model, loaded)
    return model, [path, *mapped]


def plain(model: Any) -> Any:
    """With no local functions, its nodes in order, and no weight among its inputs."""
    common.InlinePass()(model)
    common.TopologicalSortPass()(model)
    common.RemoveInitializersFromInputsPass()(model)
    return model


def external_files(path: Path) -> list[str]:
    """Their places beside the model."""
    found = set()

    def noted(tensor: Any) -> Any:
        if isinstance(tensor, ir.ExternalTensor):
            found.add(_data_file(path, tensor).relative_to(path.parent).as_posix())
        return tensor

    map_tensors(_parsed(path), noted)
    return sorted(found)


def map_tensors(model: Any, change: Callable[[Any], Any]) -> None:
    for graph in model.graphs():
        for value in graph.initializers.values():
            value.const_value = change(value.const_value)
        for node in graph:
            for each in [each for each in node.attributes.values() if each.type == ir.AttributeType.TENSOR]:
                node.attributes[each.name] = ir.AttrTensor(each.name, change(each.value))


def _parsed(path: Path) -> Any:
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    if not proto.graph.node:
        raise RequestError(f"{path} holds no ONNX graph. Check that it is whole, and not a Git LFS pointer.")
    for value in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        if value.type.HasField("map_type") or value.type.sequence_type.elem_type.HasField("map_type"):
            value.type.CopyFrom(onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(MAP, None)))
    return plain(ir.from_proto(proto))


def _data_file(path: Path, tensor: Any) -> Path:
    return inside(path.parent, os.fspath(tensor.location).replace("\\", "/"))
