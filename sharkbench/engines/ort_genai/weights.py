"""The quantised matrices of the builder's graph, back in the Transformers model."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from sharkbench.engines.ort_genai.export import refusal
from sharkbench.translation.ops.microsoft.quantised import dequantise_blocks

MATMUL, GATHER, EXPERTS = "MatMulNBits", "GatherBlockQuantized", "QMoE"
# The builder fuses some projections and splits others, so both sides are matched by their parts.
PARTS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
# It also renames some.
SYNONYMS = {"dense": "o_proj", "out_proj": "o_proj", "w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


def restore_weights(path: Path, model: Any) -> None:
    graph, head = ir.load(path).graph, model.get_output_embeddings()
    # A tied table is either read from the head's quantised matrix, or stays as it was.
    head.weight = torch.nn.Parameter(head.weight.detach().clone(), requires_grad=False)
    for node, views in matched_matmuls(graph, model):
        operands = (torch.tensor(each.const_value.numpy()) for each in node.inputs[1:4] if each and each.const_value)
        sizes: dict[str, Any] = {name: node.attributes[name].as_int() for name in ("K", "N", "block_size", "bits")}
        matrix = dequantise_blocks(*operands, **sizes)
        for view, rows in zip(views, matrix.split([len(view) for view in views]), strict=True):
            view.copy_(rows)
    if any(node.op_type == GATHER for node in graph):
        model.get_input_embeddings().weight = head.weight


def matched_matmuls(graph: ir.Graph, model: Any) -> list[tuple[ir.Node, list[Tensor]]]:
    """Each quantised matmul, with views of the model's matrices that are its rows."""
    own, matched = dict(_projections(model)), []
    for node in graph:
        if node.op_type in (MATMUL, EXPERTS):
            *path, role, _ = str(node.name).split("/")
            keys = [(_layer_in(".".join(path)), part) for part in _parts(role)]
            if node.op_type == EXPERTS or not all(key in own for key in keys):
                raise refusal(f"sharkbench cannot read back {node.name}, and so not check it. Use int8 or fp32.")
            matched.append((node, [own[key] for key in keys]))
    return matched


def bytes_by_type(graph: ir.Graph) -> dict[str, int]:
    """Scales and zero points count with their matrix."""
    sizes: Counter[str] = Counter()
    for value in graph.initializers.values():
        assert value.const_value
        bits = [
            use.attributes.get_int("bits") or use.attributes.get_int("expert_weight_bits") for use in value.consumers()
        ]
        sizes[next((f"int{each}" for each in bits if each), "fp32")] += value.const_value.nbytes
    return dict(sizes.most_common())


def _parts(role: str) -> tuple[str, ...]:
    return PARTS.get(role, (SYNONYMS.get(role, role),))


def _layer_in(name: str) -> str | None:
    return next((each for each in name.split(".") if each.isdecimal()), None)


def _projections(model: Any) -> Iterator[tuple[tuple[str | None, str], Tensor]]:
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            role, weight = name.rpartition(".")[2], module.weight.detach()
            parts = _parts(role)
            shares = [1] * len(parts)
            if role == "qkv_proj":
                shares = [model.config.num_attention_heads, *[model.config.num_key_value_heads] * 2]
            views = weight.split([len(weight) * share // sum(shares) for share in shares])
            yield from (((_layer_in(name), part), view) for part, view in zip(parts, views, strict=True))
