"""Makes a Workload of one node test, in a worker."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx.reference import ReferenceEvaluator

from sharkbench.core.signature import FORWARD, Arrays
from sharkbench.errors import StageError
from sharkbench.sources.onnx.graph import OnnxGraph, by_name
from sharkbench.sources.onnx.reading import plain
from sharkbench.translation.bodies import schema_of
from sharkbench.workloads.boundary import agree
from sharkbench.workloads.workload import Entry, Workload

# By the names that the schemas give them: the inputs that only give a shape or an axis.
FROZEN = (
    "K", "axes", "axis", "block_shape", "count", "depth", "dft_length", "ends", "frame_length", "frame_step",
    "image_shape", "num_mel_bins", "output_shape", "pads", "repeats", "roi", "scales", "shape", "size", "sizes",
    "split", "starts", "steps",
)  # fmt: skip
OWN_TOLERANCE = 1e-3
NEEDS_FLOAT64 = "Its answers need all of its inputs' float64, and floats go in as fp32."


class _Expected(torch.nn.Module):
    """Gives the outputs of the set that its inputs are from."""

    name = "ONNX's test"

    def __init__(self, sets: list[tuple[Arrays, Arrays]]) -> None:
        super().__init__()
        self._sets = sets

    def forward(self, /, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        given = [each.numpy().tobytes() for each in inputs.values()]
        outputs = next(own for known, own in self._sets if [each.tobytes() for each in known.values()] == given)
        return {name: torch.from_numpy(each.copy()) for name, each in outputs.items()}


def load_test(archive: Path, name: str) -> Workload:
    with zipfile.ZipFile(archive) as files:
        model = plain(ir.from_proto(onnx.load_from_string(files.read(f"{name}/model.onnx"))))
        arrays = list(np.load(io.BytesIO(files.read(f"{name}/arrays.npz"))).values())
    values, count = [*model.graph.inputs, *model.graph.outputs], len(model.graph.inputs)
    outputs = {value.name: array for value, array in zip(values[count:], arrays[count:], strict=True)}
    inputs, frozen = {}, []
    for value, array in zip(values[:count], arrays, strict=False):
        if value.uses() and all(_name_in_schema(model, *use) in FROZEN for use in value.uses()):
            model.graph.inputs.remove(value)
            value.const_value = ir.Tensor(array, name=value.name)
            model.graph.register_initializer(value)
            frozen.append(f"Input {value.name} is frozen at {array.tolist()}.")
        else:
            inputs[value.name] = array
    graph, sets = OnnxGraph(model, name), _sets(model, inputs, outputs)
    entry = Entry(by_name(graph.translation(), inputs), sets[0][0], own_sets=[own for own, _ in sets])
    graph.judged_by(_Expected(sets), entry)
    return Workload({FORWARD: entry}, frozen, f"onnx {onnx.__version__}")


def _name_in_schema(model: Any, node: Any, position: int) -> str:
    """The only input of ConstantOfShape is a shape too."""
    inputs = schema_of(node, model.opset_imports[node.domain]).inputs
    return "shape" if node.op_type == "ConstantOfShape" else inputs[min(position, len(inputs) - 1)].name


def _sets(model: Any, inputs: Arrays, outputs: Arrays) -> list[tuple[Arrays, Arrays]]:
    """The test's own. One set cannot show that the outputs follow the inputs, so in a second the first input is rolled.

    ONNX's reference evaluator gives that one's outputs, if it passes the test itself.
    """
    reads_bits = any(node.op_type == "BitCast" for node in model.graph)
    narrow = {
        name: each if reads_bits or each.dtype.kind != "f" else each.astype("f4") for name, each in inputs.items()
    }
    evaluated = _evaluated(model, inputs)
    is_typed = all(
        each.dtype == "f4" and np.array_equal(each, each.astype("f8").round(4).astype("f4"))
        for each in outputs.values()
    )
    if is_typed and not _is_expected(evaluated, outputs) and _is_expected(evaluated, outputs, OWN_TOLERANCE):
        outputs = evaluated  # The test spells them with four decimals, which is coarser than our bound.
    if not inputs or not _is_expected(evaluated, outputs):
        return [(narrow, outputs)]
    if not _is_expected(_evaluated(model, narrow), outputs):
        raise StageError("load", NEEDS_FLOAT64, lasting=True)
    first = next(iter(narrow))
    rolled = narrow | {first: np.roll(narrow[first], 1)}
    return [(narrow, outputs), *([(rolled, second)] if (second := _evaluated(model, rolled)) else [])]


def _evaluated(model: Any, inputs: Arrays) -> Arrays:
    with suppress(Exception), np.errstate(all="ignore"):
        given = {value.name: inputs[value.name].astype(value.dtype.numpy()) for value in model.graph.inputs}
        results = zip(model.graph.outputs, ReferenceEvaluator(ir.to_proto(model)).run(None, given), strict=True)
        return {value.name: np.array(each, value.dtype.numpy()) for value, each in results}
    return {}


def _is_expected(found: Arrays, expected: Arrays, tolerance: float = 1e-5) -> bool:
    tensors = [map(torch.from_numpy, each.values()) for each in (found, expected)]
    return bool(found) and agree(tensors[0], tensors[1], tolerance)
