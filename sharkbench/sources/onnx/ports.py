"""A graph's inputs and outputs."""

import re
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from sharkbench.core.signature import DERIVED, EntryPoint
from sharkbench.errors import RequestError
from sharkbench.sources.onnx.reading import MAP
from sharkbench.translation.values import TYPES

# These pass their first input's values on.
MOVING = ("Cast", "Reshape", "Identity", "Squeeze", "Unsqueeze", "Flatten")
ONLY_TENSORS = "Only tensors of numbers are served."


def keep_tensors(model: Any, name: str) -> list[str]:
    """Leaves only the outputs that an engine can give, and says what became of the others."""
    graph, notes = model.graph, []
    for value in (value for value in graph.inputs if isinstance(value.type, ir.OptionalType)):
        value.type = value.type.elem_type  # It is always given.
    if refused := [value for value in graph.inputs if not _is_served(value)]:
        raise RequestError(
            f"Input {_typed(refused[0])} of {name} is no tensor of numbers. Save the model so that it is."
        )
    for place, value in enumerate(list(graph.outputs)):
        if (node := value.producer()) and node.op_type == "ZipMap":
            scores = ir.node("Identity", node.inputs, outputs=[ir.val(value.name, ir.DataType.FLOAT)])
            graph.outputs[place] = scores.outputs[0]
            graph.insert_before(node, scores)
            graph.remove(node, safe=True)
            notes.append(f"Output {value.name} is the tensor that its ZipMap reads, with a column for each class.")
    left_out = [value for value in graph.outputs if value.type and not _is_served(value)]
    if len(left_out) == len(graph.outputs):
        listed = " ".join(map(_typed, left_out)) or "nothing,"
        raise RequestError(f"{name} gives {listed} and no tensor of numbers. Save the model with such an output.")
    for value in left_out:
        graph.outputs.remove(value)
        notes.append(f"Output {_typed(value)} is left out. {ONLY_TENSORS}")
    if notes:
        RemoveUnusedNodesPass()(model)
    return notes


def _is_served(value: Any) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype in TYPES


def _typed(value: Any) -> str:
    return f"{value.name}, a {'map' if value.dtype == MAP else str(value.type).lower()}," if value.type else value.name


def described(value: Any) -> str:
    return f"{value.name}: {value.dtype.numpy()}{value.shape or ''}"


def axis_names(graph: Any) -> dict[str, tuple[str | None, ...]]:
    """Each axis of each input is fixed, or has a name. One that the file leaves without a name gets its place."""
    tied = tied_axes(graph)

    def name_of(size: Any, place: str) -> str | None:
        name = getattr(size, "value", None) or place
        return None if (isinstance(size, int) and size > 0) or name in tied else name

    return {
        value.name: tuple(name_of(size, f"{value.name}.{axis}") for axis, size in enumerate(value.shape))
        for value in graph.inputs
        if value.shape is not None
    }


def tied_axes(graph: Any) -> set[str]:
    """Those that are sums or products of others, and those others. A Signature cannot say that, so none may vary."""
    names = {size.value for value in graph.inputs for size in value.shape or () if getattr(size, "value", None)}
    terms = {name: names.intersection(re.findall(r"\w+", name)) - {name} for name in names if re.search("[-+*/]", name)}
    return {each for name, own in terms.items() if own for each in (name, *own)}


def id_range(value: Any) -> tuple[int, int] | None:
    """The ids that fit every table which an input indexes."""

    def table_sizes(ids: Any) -> list[int]:
        sizes = []
        for node, position in ids.uses():
            if node.op_type in ("Gather", "GatherBlockQuantized") and position == 1 and node.inputs[0].is_initializer():
                sizes.append(node.inputs[0].const_value.shape[node.attributes.get_int("axis", 0)])
            elif node.op_type == "EmbedLayerNormalization" and position < 2:
                sizes.append(node.inputs[2 + 2 * position].const_value.shape[0])
            elif node.op_type in MOVING and position == 0:
                sizes += table_sizes(node.outputs[0])
        return sizes

    sizes = table_sizes(value) if value.dtype.is_integer() else []
    return (0, min(sizes) - 1) if sizes else None


def conform(model: Any, entry_point: EntryPoint, sizes_outputs: bool) -> Any:
    """Gives its inputs and outputs the entry point's types, by casts, and fixes the sizes that the Case fixes."""
    graph, inputs = model.graph, {spec.name: spec for spec in entry_point.inputs}
    for place, value in enumerate(list(graph.inputs)):
        spec = inputs[value.name]
        value.shape = _shape(spec)
        if (dtype := ir.DataType.from_numpy(np.dtype(spec.dtype))) != value.dtype:
            graph.inputs[place] = given = ir.val(value.name, dtype, value.shape)
            graph.insert_before(graph[0], cast := ir.node("Cast", [given], {"to": int(value.dtype)}))
            value.replace_all_uses_with(cast.outputs[0], replace_graph_outputs=True)
    for place, (value, spec) in enumerate(zip(list(graph.outputs), entry_point.outputs, strict=True)):
        value.shape = _shape(spec) if sizes_outputs else value.shape
        if (dtype := ir.DataType.from_numpy(np.dtype(spec.dtype))) != (value.dtype or dtype):
            graph.outputs[place], value.name = ir.val(value.name, dtype, value.shape), f"{value.name}.own"
            graph.append(ir.node("Cast", [value], {"to": int(dtype)}, outputs=[graph.outputs[place]]))
    for value in (value for node in graph for value in node.outputs if not value.is_graph_output()):
        value.shape = value.shape if value.shape is not None and value.shape.is_static() else None
    return NameFixPass()(model).model


def _shape(spec: Any) -> Any:
    sizes = [spec.axes.get(axis, size) for axis, size in enumerate(spec.shape)]
    return ir.Shape([size if size != DERIVED else None for size in sizes])
