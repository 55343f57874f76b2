"""ONNX Runtime's transformer fusions, each of which can be switched. One that is off is spelt out again."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass, ShapeInferencePass, TopologicalSortPass
from onnxscript import optimizer
from onnxscript.rewriter.ort_fusions import optimize_for_ort
from onnxscript.rewriter.ort_fusions.bias_gelu import fuse_bias_gelu
from onnxscript.rewriter.ort_fusions.skip_normalization import fuse_skip_layer_normalization

from sharkbench.builds.onnx.switches import FUSIONS
from sharkbench.errors import StageError

MICROSOFT = "com.microsoft"
# The positions of an attention op's mask, and of what is added to its scores.
MASK_INPUTS = {"Attention": (3, 5), "MultiHeadAttention": (4, 5)}
AXES_ARE_AN_INPUT_FROM = {"ReduceSum": 13, "ReduceMean": 18}
SPLIT_IS_AN_INPUT_FROM = 13


def fuse(model: Any, given: Mapping[str, str]) -> dict[str, int]:
    chosen = {name: given.get(name, option.values[0]) for name, option in FUSIONS.items()}
    on = {name for name, value in chosen.items() if value == "on"}
    if "attention" in on:
        _, counts = optimize_for_ort(model)
    else:
        ShapeInferencePass()(model)
        optimizer.optimize(model)
        counts = {"skip_layer_normalization": fuse_skip_layer_normalization(model), "bias_gelu": fuse_bias_gelu(model)}
    model.opset_imports.setdefault(MICROSOFT, 1)
    editor = _Editor(model.graph)
    editor.flatten_before_gemms()
    if chosen["mask_format"] != "bias":
        editor.set_masks(chosen["mask_format"])
    if not on >= {"bias_skip_layer_norm", "skip_layer_norm", "layer_norm"}:
        editor.each("SkipLayerNormalization", editor.split_bias_off_norm)
    if not on >= {"skip_layer_norm", "layer_norm"}:
        editor.each("SkipLayerNormalization", editor.split_skip_off_norm)
    if "layer_norm" not in on:
        editor.each("LayerNormalization", editor.spell_out_norm)
    elif "embed_layer_norm" in on:
        counts["embed_layer_norm"] = editor.each("LayerNormalization", editor.join_embeddings)
    if not on >= {"bias_gelu", "gelu"}:
        editor.each("BiasGelu", editor.split_bias_off_gelu)
    if "gelu" not in on:
        editor.each("Gelu", editor.spell_out_gelu)
    elif "gelu_approximation" in on:
        counts["gelu_approximation"] = sum(editor.each(name, editor.approximate) for name in ("Gelu", "BiasGelu"))
    _tidy(model)
    return counts


def expose_projections(model: Any) -> None:
    """Its quantisers skip the weights inside a fused attention op, whose int8 form takes no additive mask."""
    optimizer.fold_constants(model, should_fold=lambda node: node.op_type == "Concat")  # Three weights, as one.
    editor = _Editor(model.graph)
    editor.each("Attention", editor.split_projection_off_attention)
    _tidy(model)


def _tidy(model: Any) -> None:
    RemoveUnusedNodesPass()(model)
    TopologicalSortPass()(model)
    NameFixPass()(model)  # A graph that was edited before has the names that new values get.


def _made_by(value: Any, op_type: str) -> Any:
    node = value.producer()
    return node if node is not None and node.op_type == op_type else None


def _reads_an_input(value: Any) -> bool:
    gather = _made_by(value, "Gather")
    return gather is not None and gather.inputs[1].is_graph_input()


class _Editor:
    def __init__(self, graph: Any) -> None:
        self._graph = graph

    def each(self, op_type: str, change: Any) -> int:
        """`change` gives what replaces a node's first result, or None."""
        count = 0
        for node in [node for node in self._graph if node.op_type == op_type]:
            if (new := change(node)) is not None:
                old = node.outputs[0]
                old.replace_all_uses_with(new, replace_graph_outputs=True)
                new.shape, new.type, name = old.shape, old.type, old.name
                self._graph.remove(node, safe=True)
                new.name, count = name, count + 1
        return count

    def flatten_before_gemms(self) -> None:
        """The attention fusion swallows the reshape after it, also one that made the matrix that a Gemm needs."""
        for node in list(self._graph):
            source = node.inputs[0].producer() if node.op_type == "Gemm" else None
            if source is not None and source.op_type.endswith("Attention"):
                node.replace_input_with(0, self._op("Flatten", node.inputs[0], axis=-1))
                source.outputs[0].shape = None

    def set_masks(self, form: str) -> None:
        """Right only where padding is all that the model masks. The check tells."""
        given = next((value for value in self._graph.inputs if value.name == "attention_mask"), None)
        if given is None and form != "none":
            raise StageError("lower", f"ort.mask_format={form} needs an input named attention_mask. Leave it out.")
        mask = None if form == "none" else self._op("Cast", given, to=int(ir.DataType.INT32))
        if form == "index":
            mask = self._reduced("ReduceSum", mask, keepdims=0)
        if not (nodes := [node for node in self._graph if node.domain == MICROSOFT and node.op_type in MASK_INPUTS]):
            raise StageError("lower", f"ort.mask_format={form} needs fused attention, and none fused. Leave it out.")
        for node in nodes:
            mask_at, bias_at = MASK_INPUTS[node.op_type]
            node.resize_inputs(max(len(node.inputs), bias_at + 1))
            node.replace_input_with(mask_at, mask)
            node.replace_input_with(bias_at, None)

    def split_projection_off_attention(self, node: Any) -> Any:
        x, weights, *optional = node.inputs
        bias, mask, past, added = (*optional, *[None] * 4)[:4]
        if node.domain != MICROSOFT or past is not None or any(each.uses() for each in node.outputs[1:]):
            return None
        settings = {name: each.value for name, each in node.attributes.items()}
        if settings.pop("do_rotary", 0):
            return None
        sizes = list(settings.pop("qkv_hidden_sizes", None) or [weights.shape[1] // 3] * 3)
        operands, how = [self._op("MatMul", x, weights)], dict[str, Any](axis=-1)
        if self._graph.opset_imports[""] < SPLIT_IS_AN_INPUT_FROM:
            how["split"] = sizes
        else:
            operands.append(self._constant(sizes, np.int64))
        self._graph.append(parts := ir.node("Split", operands, how, num_outputs=3))
        return self._op("MultiHeadAttention", *parts.outputs, bias, mask, added, domain=MICROSOFT, **settings)

    def split_bias_off_norm(self, node: Any) -> None:
        if len(node.inputs) > 4 and node.inputs[4] is not None:
            node.replace_input_with(0, self._op("Add", node.inputs[0], node.inputs[4]))
            node.resize_inputs(4)

    def split_skip_off_norm(self, node: Any) -> Any:
        total = self._op("Add", *node.inputs[:2])
        for sum_output in node.outputs[3:]:
            sum_output.replace_all_uses_with(total, replace_graph_outputs=True)
        return self._op("LayerNormalization", total, *node.inputs[2:4], epsilon=node.attributes.get_float("epsilon"))

    def spell_out_norm(self, node: Any) -> Any:
        x, gain, *bias = filter(None, node.inputs)
        if node.attributes.get_int("axis", -1) != -1 or any(each.uses() for each in node.outputs[1:]):
            return None
        epsilon = self._constant(node.attributes.get_float("epsilon", 1e-5))
        centred = self._op("Sub", x, self._reduced("ReduceMean", x))
        variance = self._reduced("ReduceMean", self._op("Mul", centred, centred))
        scaled = self._op("Mul", self._op("Div", centred, self._op("Sqrt", self._op("Add", variance, epsilon))), gain)
        return self._op("Add", scaled, *bias) if bias else scaled

    def join_embeddings(self, node: Any) -> Any:
        """Words, positions and perhaps segments, each looked up in a table, and summed."""

        def terms(value: Any) -> list[Any]:
            add = _made_by(value, "Add")
            return [term for each in add.inputs for term in terms(each)] if add and len(value.uses()) == 1 else [value]

        total, *weights = node.inputs
        if len(weights) != 2 or len(total.uses()) > 1 or total.shape is None or len(total.shape) != 3:
            return None
        # The positions come last, since only they may be shared by the batch.
        lookups = [self._lookup(term) for term in sorted(terms(total), key=lambda term: not _reads_an_input(term))]
        if len(lookups) not in (2, 3) or not all(lookups):
            return None
        words, *segments, positions = filter(None, lookups)
        if any(ids.shape != total.shape[:2] for _, ids in (words, *segments)):
            return None
        (word_table, word_ids), (position_table, position_ids), (segment_table, segment_ids) = (
            (table, ids and self._op("Cast", ids, to=int(ir.DataType.INT32)))
            for table, ids in (words, positions, *(segments or [(None, None)]))
        )
        operands = [word_ids, segment_ids, word_table, position_table, segment_table, *weights, None, position_ids]
        settings = {"epsilon": node.attributes.get_float("epsilon", 1e-5), "mask_index_type": 0}
        return self._op("EmbedLayerNormalization", *operands, domain=MICROSOFT, **settings)

    def _lookup(self, term: Any) -> tuple[Any, Any] | None:
        """A table and its indices. With fixed shapes, the exporter has looked up the positions already."""
        if term.is_initializer() and len(term.shape) == 3 and term.shape[0] == 1:
            table = term.const_value.numpy()[0]
            return self._constant(table), self._constant([range(len(table))], np.int64)
        gather = _made_by(term, "Gather")
        if gather is None or gather.attributes.get_int("axis", 0) or not gather.inputs[0].is_initializer():
            return None
        table, ids = gather.inputs
        return (table, ids) if ids.shape is not None and len(ids.shape) == 2 else None

    def split_bias_off_gelu(self, node: Any) -> Any:
        return self._op("Gelu", self._op("Add", *node.inputs), domain=MICROSOFT)

    def spell_out_gelu(self, node: Any) -> Any:
        (x,) = node.inputs
        if node.attributes.get_string("approximate", "none") == "tanh":
            cubic = self._op("Mul", self._op("Mul", self._op("Mul", x, x), x), self._constant(0.044715))
            step = self._op("Tanh", self._op("Mul", self._op("Add", x, cubic), self._constant(math.sqrt(2 / math.pi))))
        else:
            step = self._op("Erf", self._op("Mul", x, self._constant(math.sqrt(0.5))))
        return self._op("Mul", self._op("Mul", x, self._constant(0.5)), self._op("Add", step, self._constant(1.0)))

    def approximate(self, node: Any) -> Any:
        return self._op("FastGelu", *node.inputs, domain=MICROSOFT)

    def _reduced(self, op_type: str, x: Any, keepdims: int = 1) -> Any:
        """Over the last axis."""
        if self._graph.opset_imports[""] < AXES_ARE_AN_INPUT_FROM[op_type]:
            return self._op(op_type, x, axes=[-1], keepdims=keepdims)
        return self._op(op_type, x, self._constant([-1], np.int64), keepdims=keepdims)

    def _constant(self, value: Any, dtype: Any = np.float32) -> Any:
        return self._op("Constant", value=ir.tensor(np.array(value, dtype)))

    def _op(self, op_type: str, *inputs: Any, domain: str = "", **attributes: Any) -> Any:
        self._graph.append(node := ir.node(op_type, inputs, attributes, domain=domain))
        node.outputs[0].name = f"fusion_{node.outputs[0].name}"
        return node.outputs[0]
