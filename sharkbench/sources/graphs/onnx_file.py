"""An ONNX file as a Workload. Its module runs the graph in ONNX Runtime, which is then the reference."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch

from sharkbench.core.case import Case
from sharkbench.core.signature import FORWARD, EntryPoint, TensorSpec
from sharkbench.errors import RequestError
from sharkbench.files import hash_file, hash_value, inside
from sharkbench.inputs.npz import HOW_TO_SAVE, given_inputs, require_known
from sharkbench.workloads.boundary import Boundary, Placeholder
from sharkbench.workloads.workload import Entry, Workload

FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
OTHER_FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, DOUBLE)
# These pass their first input's values on.
MOVING = ("Cast", "Reshape", "Identity", "Squeeze", "Unsqueeze", "Flatten")


class OnnxModel(torch.nn.Module):
    def __init__(self, path: Path, scratch: Path) -> None:
        super().__init__()
        self.onnx, files = _read(path)
        self.fingerprint = hash_value([hash_file(file) for file in files])
        self._scratch, graph, session = scratch, self.onnx.graph, None
        self._own_types: dict[str, Any] = {}
        # A graph may need its float64, so that stays the reference. ONNX Runtime lacks some of its kernels.
        if any(each.dtype == DOUBLE for each in (*graph.inputs, *graph.outputs, *graph.initializers.values())):
            with suppress(Exception):
                session = self.open_session(self.onnx)
                self._own_types = {each.name: each.dtype.numpy() for each in graph.inputs if each.dtype in OTHER_FLOATS}
        self.was_converted = _to_fp32(self.onnx)
        self.is_reference_converted = self.was_converted and not session
        self._session = session or self.open_session(self.onnx)

    def open_session(self, model: Any) -> Any:
        copy = Path(tempfile.mkdtemp(dir=self._scratch)) / "model.onnx"
        ir.save(model, copy, external_data="weights")
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # The reference must not share the optimisations of the engine that it judges.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(copy, options, ["CPUExecutionProvider"])
        for file in copy.parent.iterdir():
            file.unlink()
        return session

    def forward(self, /, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        arrays = {name: np.asarray(tensor.numpy(), self._own_types.get(name)) for name, tensor in inputs.items()}
        outputs = self._session.run(None, arrays)
        return {
            value.name: torch.from_numpy(each) for value, each in zip(self.onnx.graph.outputs, outputs, strict=True)
        }

    def with_shapes(self, entry_point: EntryPoint) -> Any:
        """The graph, with its inputs' sizes fixed unless they are dynamic in the Case."""
        graph = self.onnx.graph
        for value, spec in zip([*graph.inputs, *graph.outputs], entry_point.inputs + entry_point.outputs, strict=True):
            sizes = [spec.axes.get(axis, size) for axis, size in enumerate(spec.shape)]
            value.shape = ir.Shape([size if size != "?" else None for size in sizes])
        for value in (value for node in graph for value in node.outputs if not value.is_graph_output()):
            value.shape = value.shape if value.shape is not None and value.shape.is_static() else None
        return self.onnx


def onnx_workload(path: Path, case: Case, scratch: Path) -> Workload:
    model = OnnxModel(path, scratch)
    graph = model.onnx.graph
    expected = "; ".join(f"{value.name}: {value.dtype.numpy()}{value.shape}" for value in graph.inputs)
    given = given_inputs(case)
    require_known(given, [value.name for value in graph.inputs])
    if len(given) < len(graph.inputs) or not given:
        raise RequestError(f"{case.model} needs --inputs FILE.npz with {expected}. {HOW_TO_SAVE}")
    specs = {
        value.name: TensorSpec(value.name, str(value.dtype.numpy()), given[value.name].shape, _id_range(value))
        for value in graph.inputs
    }
    example = {name: spec.conform(given[name]) for name, spec in specs.items()}
    boundary = Boundary(model, ((), {name: Placeholder(name) for name in example}))
    entry = Entry(boundary, example, specs, advice=f"It takes {expected}.")
    reference = f"onnxruntime {onnxruntime.__version__}"
    notes = ["The reference is ONNX Runtime, with its optimisations off."]
    if model.was_converted:
        notes.append("The graph was converted to fp32" + ("." if model.is_reference_converted else " for the engines."))
    return Workload({FORWARD: entry}, notes, reference)


def _read(path: Path) -> tuple[Any, list[Path]]:
    """With its external data, whose files may be links to where the model's own leads, as in the Hub's cache."""
    proto, files = onnx.load(path, format="protobuf", load_external_data=False), {path: None}
    if not proto.graph.node:
        raise RequestError(f"{path} holds no ONNX graph. Check that it is whole, and not a Git LFS pointer.")
    model = ir.from_proto(proto)

    def loaded(tensor: Any) -> Any:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        file = inside(path.parent, os.fspath(tensor.location).replace("\\", "/"))
        if not file.is_file() or file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
            raise RequestError(f"{path.name} keeps its weights in {file}, which is missing or cut short. Copy it too.")
        if not any(file.resolve().is_relative_to(home) for home in (path.parent.resolve(), path.resolve().parent)):
            raise RequestError(f"{file} is a link to a file outside the model's folder. Put a copy in its place.")
        files[file] = None
        content = np.memmap(file, np.uint8, "r", tensor.offset or 0, tensor.nbytes)
        return ir.Tensor(
            content.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy()), tensor.dtype, name=tensor.name
        )

    _map_tensors(model, loaded)
    for value in [value for value in model.graph.inputs if value.is_initializer()]:
        model.graph.inputs.remove(value)
    return model, list(files)


def _map_tensors(model: Any, change: Any) -> None:
    for graph in model.graphs():
        for value in graph.initializers.values():
            value.const_value = change(value.const_value)
        for node in graph:
            for each in [each for each in node.attributes.values() if each.type == ir.AttributeType.TENSOR]:
                node.attributes[each.name] = ir.AttrTensor(each.name, change(each.value))


def _to_fp32(model: Any) -> bool:
    """Whether it was in another precision. Casts that an fp32 graph makes on its way stay."""
    graph = model.graph
    stored = sum(
        each.const_value.size * (1 if each.const_value.dtype in OTHER_FLOATS else -1)
        for each in graph.initializers.values()
    )
    if stored <= 0 and not any(each.dtype in OTHER_FLOATS for each in (*graph.inputs, *graph.outputs)):
        return False
    _map_tensors(
        model, lambda each: ir.Tensor(each.numpy().astype("f4"), name=each.name) if each.dtype in OTHER_FLOATS else each
    )
    for graph in model.graphs():
        for value in (*graph.inputs, *graph.initializers.values(), *(each for node in graph for each in node.outputs)):
            if value.dtype in OTHER_FLOATS:
                value.dtype = FLOAT
        for node in graph:
            for name in ("to", "dtype"):
                if name in node.attributes and node.attributes[name].value in OTHER_FLOATS:
                    node.attributes[name] = ir.AttrInt64(name, FLOAT)
    return True


def _id_range(value: Any) -> tuple[int, int] | None:
    """The ids that fit every table which an input indexes."""

    def table_sizes(ids: Any) -> list[int]:
        sizes = []
        for node, position in ids.uses():
            if node.op_type == "Gather" and position == 1 and node.inputs[0].is_initializer():
                sizes.append(node.inputs[0].const_value.shape[node.attributes.get_int("axis", 0)])
            elif node.op_type in MOVING and position == 0:
                sizes += table_sizes(node.outputs[0])
        return sizes

    sizes = table_sizes(value) if value.dtype.is_integer() else []
    return (0, min(sizes) - 1) if sizes else None
