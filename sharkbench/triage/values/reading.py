"""Reads a Program's MLIR back into graphs that PyTorch can run. That run is the reference for each of its values."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from iree.compiler import ir
from torch.fx import Graph, Node

from sharkbench.compiler import mlir
from sharkbench.core.signature import Signature
from sharkbench.frontend import regions, training_ops  # noqa: F401 (The second defines ops.)
from sharkbench.triage.editing import Editor, body_of, name_of
from sharkbench.triage.layers import UnknownToPyTorch
from sharkbench.triage.values.evaluation import Runnable

DTYPES = {
    "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64, "i1": torch.bool,
    "si8": torch.int8, "ui8": torch.uint8, "si16": torch.int16, "si32": torch.int32, "si64": torch.int64,
}  # fmt: skip
RESOURCE = re.compile(r'^ +"?([\w.]+)"?: "0x[0-9A-F]{8}([0-9A-F]*)"', re.MULTILINE)
# They give their operand.
CASTS = ("torch.derefine", "torch.tensor_static_info_cast", "util.optimization_barrier", "torch_c.from_i1")


@dataclass
class ReadProgram(Runnable):
    """`nodes` has the node of each value of the MLIR."""

    nodes: dict[Any, Node] = field(default_factory=dict)


def read_program(editor: Editor, weights: Mapping[str, np.ndarray], signature: Signature) -> ReadProgram:
    read = ReadProgram(signature, {})
    resources = dict(RESOURCE.findall(editor.text))
    for function in editor.functions:
        graph = read.graphs[name_of(function)] = Graph()
        values = {each: graph.placeholder(f"input{each.arg_number}") for each in body_of(function).arguments}
        graph.output(tuple(_Reader(graph, values, weights, resources).read(body_of(function))))
        read.nodes |= {value: node for value, node in values.items() if isinstance(node, Node)}
    return read


@dataclass
class _Reader:
    graph: Graph
    values: dict[Any, Any]
    weights: Mapping[str, np.ndarray]
    resources: dict[str, str]

    def read(self, block: Any) -> list[Any]:
        """Gives what the block ends with."""
        *ops, last = (each.operation for each in block.operations)
        for op in ops:
            made = self._made_by(op, [self.values[each] for each in op.operands])
            self._bind(op.results, made, is_several=len(op.results) > 1 or bool(op.regions))
            for value in (self.values[each] for each in op.results):
                if isinstance(value, Node):
                    value.meta.setdefault("origin", mlir.origin(op))
        return [self.values[each] for each in last.operands]

    def _made_by(self, op: Any, operands: list[Any]) -> Any:
        add, blocks = self.graph.call_function, [region.blocks[0] for region in op.regions]
        if op.name in ("torch_c.from_builtin_tensor", "torch.vtensor.literal"):
            return add(constant, (_constant_tensor(op, self.weights, self.resources),))
        if op.name == "torch.prim.If":
            middle = add(regions.otherwise, (add(regions.branch, tuple(operands)), self.read(blocks[0])))
            return add(regions.join, (middle, self.read(blocks[1])))
        if op.name == "torch.prim.Loop":
            self._bind(list(blocks[0].arguments)[1:], opening := add(regions.loop, (operands[2:],)), is_several=True)
            goes_on, *values = self.read(blocks[0])
            return add(regions.repeat, (opening, goes_on, values))
        return _read_op(self.graph, op, operands)

    def _bind(self, results: Any, made: Any, is_several: bool) -> None:
        for index, result in enumerate(results):
            self.values[result] = self.graph.call_function(operator.getitem, (made, index)) if is_several else made


def constant(tensor: torch.Tensor) -> torch.Tensor:
    """The op of a weight."""
    return tensor


def dtype_of(value: Any) -> torch.dtype:
    return DTYPES[str(value.type).removesuffix(">").rpartition(",")[2]]


def _read_op(graph: Graph, op: Any, operands: list[Any]) -> Any:
    name = mlir.op_name(op)
    if name == "torch.constant.device":
        return torch.device("cpu")
    if name.startswith("torch.constant."):
        return mlir.constant(op.result)
    if name == "torch.prim.ListConstruct":
        return operands
    if name in (*CASTS, "torch.prim.ListUnpack"):
        return operands[0]
    if name in ("util.global.load", "arith.constant"):
        return None
    _, namespace, packet, overload = [*name.split("."), "default", "", ""][:4]
    try:
        target = getattr(getattr(getattr(torch.ops, namespace), packet), overload)
    except AttributeError:
        raise UnknownToPyTorch(
            f"PyTorch cannot run the op {name}, so its values have no reference. Use --capture fx, or reduce."
        ) from None
    named = list(zip(target._schema.arguments, operands, strict=False))
    keywords = {each.name: value for each, value in named if each.kwarg_only}
    return graph.call_function(target, tuple(value for each, value in named if not each.kwarg_only), keywords)


def _constant_tensor(op: Any, weights: Mapping[str, np.ndarray], resources: dict[str, str]) -> torch.Tensor:
    shape, dtype = mlir.tensor_parts(op.result)[0], dtype_of(op.result)
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    if name := mlir.weight_name(op.result):
        content = np.require(weights[name], requirements=["C", "W"]).reshape(-1).view(np.uint8)
    elif resource := re.match(r'dense_resource<"?([\w.]+)', str(attribute := op.attributes["value"])):
        content = np.frombuffer(bytearray.fromhex(resources[resource[1]]), np.uint8)
    elif ir.DenseElementsAttr(attribute).is_splat:
        return torch.full(shape, attribute.get_splat_value().value, dtype=dtype)
    else:
        return torch.tensor(list(attribute), dtype=dtype).reshape(shape)
    return torch.from_numpy(content).view(dtype).reshape(shape)
