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
from sharkbench.sources.onnx.graph import OnnxGraph
from sharkbench.sources.onnx.precision import other_float
from sharkbench.sources.onnx.reading import plain
from sharkbench.translation.bodies import schema_of
from sharkbench.workloads.boundary import Boundary, Placeholder, agree
from sharkbench.workloads.workload import Entry, Workload

# By the names that the schemas give them: the inputs that only give a shape or an axis.
FROZEN = (
    "K", "axes", "axis", "block_shape", "count", "depth", "dft_length", "ends", "frame_length", "frame_step",
    "image_shape", "num_mel_bins", "output_shape", "pads", "repeats", "roi", "scales", "shape", "size", "sizes",
    "split", "starts", "steps",
)  # fmt: skip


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
    graph, reads_bits = OnnxGraph(model, name), any(node.op_type == "BitCast" for node in model.graph)
    sets = [(inputs, outputs), *_second_set(model, inputs, outputs)]
    if other_float(model) and not reads_bits:
        sets = [({name: _in_fp32(each) for name, each in own.items()}, expected) for own, expected in sets]
    boundary = Boundary(graph.translation(), ((), {name: Placeholder(name) for name in inputs}))
    entry = Entry(boundary, sets[0][0], own_sets=[own for own, _ in sets])
    graph.judged_by(_Expected(sets), entry)
    return Workload({FORWARD: entry}, frozen, f"onnx {onnx.__version__}")


def _name_in_schema(model: Any, node: Any, position: int) -> str:
    """The only input of ConstantOfShape is a shape too."""
    inputs = schema_of(node, model.opset_imports[node.domain]).inputs
    return "shape" if node.op_type == "ConstantOfShape" else inputs[min(position, len(inputs) - 1)].name


def _in_fp32(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def _second_set(model: Any, inputs: Arrays, outputs: Arrays) -> list[tuple[Arrays, Arrays]]:
    """One set cannot show that the outputs follow the inputs. So the first input's values move on by one place.

    ONNX's reference evaluator gives the outputs, if it passes the test itself.
    """
    with suppress(Exception), np.errstate(all="ignore"):
        evaluator, first = ReferenceEvaluator(ir.to_proto(model)), next(iter(inputs))
        moved = inputs | {first: np.roll(inputs[first], 1)}
        own, other = ([np.array(each) for each in evaluator.run(None, dict(given))] for given in (inputs, moved))  # type: ignore[union-attr]
        is_same = agree(*(map(torch.from_numpy, each) for each in (own, outputs.values())), tolerance=1e-5)
        if is_same and [each.dtype for each in other] == [each.dtype for each in outputs.values()]:
            return [(moved, dict(zip(outputs, other, strict=True)))]
    return []
