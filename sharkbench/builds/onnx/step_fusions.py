"""Gives a step's graph the form that ONNX Runtime's own model builder gives the architectures that it knows.

GroupQueryAttention takes over the rotary embedding, one matmul makes its queries, keys and values, and each
residual joins the norm after it. A pattern that is not there is left alone.
"""

from collections import Counter
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator
from onnx_ir.passes.common import CommonSubexpressionEliminationPass, RemoveUnusedNodesPass, TopologicalSortPass

from sharkbench.core.generation import Generation

# The kernel rotates whole vectors of this many features.
ROTARY_MULTIPLE = 16
COS_INPUT, SIN_INPUT = 7, 8


def fuse_step(model: Any, generation: Generation) -> dict[str, int]:
    CommonSubexpressionEliminationPass()(model)
    fuser, counts = _Fuser(model, generation), Counter[str]()
    for node in list(model.graph):
        if node.op_type == "GroupQueryAttention":
            counts["rotary_in_attention"] += fuser.take_rotary(node)
            counts["packed_qkv"] += fuser.pack_qkv(node)
        elif node.op_type == "RMSNormalization":
            counts["skip_rms_normalization"] += fuser.join_residual(node)
        elif node.op_type == "Reshape":
            fuser.bypass(node)
    RemoveUnusedNodesPass()(model)
    TopologicalSortPass()(model)
    return counts


def _made_by(value: Any, op_type: str) -> Any:
    node = value.producer() if value is not None else None
    return node if node is not None and node.op_type == op_type else None


def _before_reshapes(value: Any) -> Any:
    while reshape := _made_by(value, "Reshape"):
        value = reshape.inputs[0]
    return value


def _before_transpose(value: Any) -> Any:
    """What was [rows, tokens, heads, features] before heads and tokens were swapped, or the other way round."""
    turn = _made_by(value, "Transpose")
    return turn.inputs[0] if turn and tuple(turn.attributes["perm"].value) == (0, 2, 1, 3) else None


class _Fuser:
    def __init__(self, model: Any, generation: Generation) -> None:
        self._model, self._graph, self._generation = model, model.graph, generation
        self._tables: dict[Any, Any] = {}

    def bypass(self, reshape: Any) -> None:
        source, (result,) = _before_reshapes(reshape.outputs[0]), reshape.outputs
        if source.shape is not None and source.shape == result.shape and not result.is_graph_output():
            result.replace_all_uses_with(source)

    def take_rotary(self, attention: Any) -> bool:
        flattened = [_made_by(value, "Reshape") for value in attention.inputs[:2]]
        rotaries = [each and _made_by(_before_transpose(each.inputs[0]), "RotaryEmbedding") for each in flattened]
        if not all(rotaries) or rotaries[0].inputs[1:] != rotaries[1].inputs[1:] or len(rotaries[0].inputs) != 3:
            return False
        tables, depth = list(map(self._table, rotaries[0].inputs[1:])), rotaries[0].inputs[0].shape[3]
        if None in tables or depth % ROTARY_MULTIPLE or 2 * tables[0].shape[1] % ROTARY_MULTIPLE:
            return False
        for flatten, rotary in zip(flattened, rotaries, strict=True):
            x = _before_transpose(rotary.inputs[0])
            flatten.replace_input_with(0, x or self._add("Transpose", [rotary.inputs[0]], {"perm": [0, 2, 1, 3]}))
            self.bypass(flatten)
        attention.resize_inputs(max(len(attention.inputs), SIN_INPUT + 1))
        for position, table in zip((COS_INPUT, SIN_INPUT), tables, strict=True):
            attention.replace_input_with(position, table)
        attention.attributes.add(ir.AttrInt64("do_rotary", 1))
        attention.attributes.add(ir.AttrInt64("rotary_interleaved", rotaries[0].attributes.get_int("interleaved", 0)))
        return True

    def pack_qkv(self, attention: Any) -> bool:
        matmuls = [_made_by(value, "MatMul") for value in attention.inputs[:3]]
        if not all(matmuls) or len({each.inputs[0] for each in matmuls}) > 1:
            return False
        if not all(each.inputs[1].is_initializer() for each in matmuls):
            return False
        matrix = self._constant(np.hstack([each.inputs[1].const_value.numpy() for each in matmuls]))
        for position, value in enumerate((self._add("MatMul", [matmuls[0].inputs[0], matrix]), None, None)):
            attention.replace_input_with(position, value)
        return True

    def join_residual(self, norm: Any) -> bool:
        add, gain = _made_by(norm.inputs[0], "Add"), norm.inputs[1]
        shape = norm.inputs[0].shape
        if not add or shape is None or len(shape) != 3 or any(each.shape != shape for each in add.inputs):
            return False
        if gain.shape != shape[2:] or any(each.is_graph_output() for each in (*add.outputs, *norm.outputs)):
            return False
        settings = {"epsilon": norm.attributes.get_float("epsilon", 1e-5)}
        fused = ir.node(
            "SkipSimplifiedLayerNormalization", [*add.inputs, gain], settings, domain="com.microsoft", num_outputs=4
        )
        self._graph.append(fused)
        for old, new in ((norm.outputs[0], fused.outputs[0]), (add.outputs[0], fused.outputs[3])):
            new.shape, new.type = shape, old.type
            old.replace_all_uses_with(new)
        return True

    def _table(self, value: Any) -> Any:
        """`value` at every position, if it depends on the positions alone."""
        if value not in self._tables:
            positions = np.tile(np.arange(self._generation.capacity), (self._generation.rows, 1))
            try:
                part = ir.convenience.extract(self._graph, ["positions"], [value])
            except ValueError:
                self._tables[value] = None
            else:
                evaluator = ReferenceEvaluator(ir.to_proto(ir.Model(part, ir_version=self._model.ir_version)))
                self._tables[value] = self._constant(np.asarray(evaluator.run(None, {"positions": positions}))[0, 0])
        return self._tables[value]

    def _constant(self, array: np.ndarray) -> Any:
        name = f"fused_{len(self._graph.initializers)}"
        value = ir.val(name, ir.DataType.FLOAT, ir.Shape(array.shape), const_value=ir.tensor(array, name=name))
        self._graph.register_initializer(value)
        return value

    def _add(self, op_type: str, inputs: list[Any], settings: dict[str, Any] | None = None) -> Any:
        self._graph.append(node := ir.node(op_type, inputs, settings))
        return node.outputs[0]
