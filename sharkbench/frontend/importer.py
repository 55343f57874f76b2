"""Imports graphs to MLIR in the torch dialect, with the weights left out as named parameters."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from iree.compiler import ir
from iree.compiler.extras import fx_importer
from torch.fx import Node

from sharkbench.core.program import KEEPS_FLOAT64
from sharkbench.errors import StageError
from sharkbench.frontend.graph import Graph, identity_of
from sharkbench.frontend.named_ops import READ_STATE
from sharkbench.frontend.region_importer import RegionImporter
from sharkbench.frontend.weights import MAX_INLINE_ELEMENTS, builtin_type_of, declare_weight, load_weight, symbol_for
from sharkbench.workloads.streaming.placeholders import values_of

# The importer's tables lack these types, which the compiler has. PyTorch's own numbers stand for them in a cast.
for _bits, _number in ((16, 27), (64, 29)):
    _dtype = getattr(torch, f"uint{_bits}")
    fx_importer.TORCH_DTYPE_TO_MLIR_TYPE_ASM[_dtype] = f"ui{_bits}"
    fx_importer.TORCH_DTYPE_TO_MLIR_TYPE[_dtype] = partial(ir.IntegerType.get_unsigned, _bits)
    fx_importer.TORCH_DTYPE_TO_NPY_TYPE[_dtype] = getattr(np, f"uint{_bits}")
    fx_importer.TORCH_DTYPE_TO_INT[_dtype] = _number


def import_graphs(graphs: dict[str, Graph]) -> tuple[str, dict[str, np.ndarray]]:
    """One function for each entry point, and the weights that they name."""
    weights = _Weights()
    importer = fx_importer.FxImporter(hooks=weights, graph_node_importer_cls=_TolerantNodeImporter)
    importer._cc = _LayerLocations(importer.module.context)
    for name, graph in graphs.items():
        weights.names = graph.weight_names
        starts = (each.all_input_nodes[0] for each in graph.nodes(READ_STATE))
        weights.starts = {id(getattr(graph.module, str(each.target))) for each in starts if each.op == "get_attr"}
        try:
            importer.import_graph_module(graph.module, func_name=name)
        except NotImplementedError as error:
            if not (lacking := re.search(r"call_function: target=<?(?:function |built-in \w+ )?([\w.]+)", str(error))):
                raise
            advice = "Work that number out with tensors, or compile for one size."
            raise StageError("lower", f"IREE's importer lacks {lacking[1]} on sizes. {advice}", True) from error
    for function in importer.module.body.operations:
        if function.operation.name == "func.func":
            function.attributes["torch.assume_strict_symbolic_shapes"] = ir.UnitAttr.get(importer.module.context)
            if (own := graphs.get(function.attributes["sym_name"].value)) and own.keeps_float64:
                function.attributes[KEEPS_FLOAT64] = ir.UnitAttr.get(importer.module.context)
    return importer.module.operation.get_asm(enable_debug_info=True), weights.arrays


def parameters_of(graphs: dict[str, Graph]) -> dict[str, list[str]]:
    """By an op's name in MLIR: its operands' names, with their defaults."""
    ops: set[Any] = {node.target for each in graphs.values() for node in each.nodes()}
    return {
        f"torch.{op}".removesuffix(".default"): [
            each.name + f"={each.default_value!r}" * each.has_default_value() for each in op._schema.arguments
        ]
        for op in sorted((op for op in ops if getattr(op, "namespace", None) == "aten"), key=str)
    }


def origin_of(node: Node) -> tuple[str, str]:
    """The module that an op came from, with its class, and its source line, with no path of this machine."""
    if not (stack := list(node.meta.get("nn_module_stack", {}).values())):
        return "the model", ""
    path, class_name = stack[-1]
    layer = f"{path.removeprefix('model').lstrip('.') or 'the model'} ({class_name.rpartition('.')[2]})"
    frames = re.findall(r'File "([^"]+)", line (\d+)', node.meta.get("stack_trace") or "")
    if any("/sharkbench/translation/" in file for file, _ in frames):  # An ONNX node has no line.
        return layer, ""
    frames = [frame for frame in frames if "/torch/" not in frame[0] and "<eval_with_key>" not in frame[0]] or frames
    return layer, f"{Path(frames[-1][0]).name}:{frames[-1][1]}" if frames else ""


def place_of(node: Node) -> str:
    """Its origin, as an error names it."""
    return " at ".join(filter(None, origin_of(node)))


class _Weights(fx_importer.FxImporterHooks):
    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.starts: set[int] = set()
        self.copies: list[torch.Tensor] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._types: dict[str, Any] = {}
        self._declared: dict[tuple[Any, ...], str] = {}

    def resolve_literal(self, gni: Any, literal: Any, info: Any = None) -> Any:
        if id(literal) not in self.names or literal.numel() == 0:
            return None
        # Matrices always stay outside, since the compiler packs them.
        is_matrix = literal.ndim > 1 and (literal.is_floating_point() or literal.dtype == torch.int8)
        # So do bf16 and uint8, which the compiler cannot take as a constant, and the start of a state.
        stays_outside = is_matrix or literal.dtype in (torch.bfloat16, torch.uint8) or id(literal) in self.starts
        if literal.numel() <= MAX_INLINE_ELEMENTS and not stays_outside:
            return None
        torch_type = gni._cc.tensor_to_vtensor_type(literal)
        identity = identity_of(literal)
        if identity not in self._declared:
            self._declared[identity] = self._declare(gni.fx_importer.module, literal, builtin_type_of(torch_type))
        return load_weight(self._declared[identity], torch_type)

    def _declare(self, module: Any, tensor: torch.Tensor, builtin_type: Any) -> str:
        name = symbol_for(self.names[id(tensor)])
        array = (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else values_of(tensor)).numpy()
        if name in self.arrays:
            # Each entry point's rewrites make their own copy of a weight that they derive.
            if self._types[name] == builtin_type and np.array_equal(self.arrays[name], array):
                return name
            name = f"{name}.{len(self.arrays)}"
        self.arrays[name], self._types[name] = array, builtin_type
        declare_weight(module, name, builtin_type)
        return name


class _LayerLocations(fx_importer.ContextCache):
    def get_node_location(self, node: Node) -> Any:
        layer, line = origin_of(node)
        if not line:
            return ir.Location.name(layer, context=self._c)
        file, _, number = line.rpartition(":")
        return ir.Location.name(layer, ir.Location.file(file, int(number), 0, context=self._c), context=self._c)


class _TolerantNodeImporter(RegionImporter):
    """Leaves an opaque op where the importer gives up, so that all unsupported ops can be listed at once."""

    def _import_literal(self, py_value: Any, *more: Any) -> Any:
        """It would write a state's bools into the MLIR. And it knows a copy of bools by an id that the next reuses."""
        weights = self.fx_importer._hooks
        if id(py_value) in weights.starts:
            return weights.resolve_literal(self, py_value)
        if not (isinstance(py_value, torch.Tensor) and py_value.dtype == torch.bool):
            return super()._import_literal(py_value, *more)
        weights.copies.append(copy := py_value.to(torch.int8))
        return self._convert_type(super()._import_literal(copy, *more), torch.Tensor, torch.bool, copy.size())

    def _import_torch_op_overload(self, loc: Any, node: Node, concrete_target: Any = None) -> None:
        try:
            super()._import_torch_op_overload(loc, node, concrete_target)
        except (NotImplementedError, TypeError, KeyError):
            self._import_opaque(loc, node)

    def _import_hop(self, loc: Any, node: Node, hop: Any) -> None:
        try:
            super()._import_hop(loc, node, hop)
        except NotImplementedError:
            self._import_opaque(loc, node)

    def _import_opaque(self, loc: Any, node: Node) -> None:
        values = node.meta["val"]
        if isinstance(values, (list, tuple)):
            self._multi_result_nodes.add(node)
        else:
            values = [values]
        types = [self._cc.value_info_to_type(value) for value in values]
        name = ir.StringAttr.get(f"torch.{node.target}".removesuffix(".default"), self._c)
        op = ir.Operation.create("torch.operator", types, attributes={"name": name}, loc=loc)
        for index, result in enumerate(op.results):
            self.bind_node_value(node, result, index)
