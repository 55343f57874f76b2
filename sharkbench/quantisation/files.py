"""Quantised matrices on disk, where the Golden and the Program both find them."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from sharkbench.quantisation.blocks import BlockMatrix, hadamard
from sharkbench.quantisation.matrices import Quantised
from sharkbench.quantisation.streamed import Blocks
from sharkbench.workloads.activation_blocks import ActivationBlocks, declare
from sharkbench.workloads.streaming.mode import Streaming
from sharkbench.workloads.streaming.placeholders import BACKINGS, backing_of

FILE = "matrices.safetensors"


def save_matrices(folder: Path, matrices: Mapping[str, Quantised]) -> None:
    tensors, facts, shared = dict[str, Tensor](), {}, dict[int, str]()
    for name, each in matrices.items():
        matrix, factors = each.matrix, ""
        tensors |= {f"{name}.words": matrix.words, f"{name}.scales": matrix.scales}
        if matrix.smoothing is not None:
            tensors[factors := shared.setdefault(id(matrix.smoothing), f"{name}.factors")] = matrix.smoothing
        facts[name] = [matrix.bits, each.is_transposed, factors]
    save_file(tensors, folder / FILE, {"matrices": json.dumps(facts)})


def restore_matrices(folder: Path, weights: Mapping[str, Tensor]) -> list[tuple[Tensor, BlockMatrix]]:
    """Gives the weights the values that their matrices stand for. Returns each as [..., out, in], with its matrix."""
    with safe_open(folder / FILE, "pt") as file:
        facts, tensors = (
            json.loads(file.metadata()["matrices"]),
            {name: file.get_tensor(name) for name in file.offset_keys()},
        )
    restored = []
    for name, (bits, is_transposed, factors) in facts.items():
        matrix = BlockMatrix(tensors[f"{name}.words"], tensors[f"{name}.scales"], tensors.get(factors), bits)
        weight = weights[name].detach()
        view = weight.mT if is_transposed else weight
        if backing_of(weight):
            BACKINGS[weight.untyped_storage()] = Blocks(matrix, is_transposed, Streaming.current().folder)
        else:
            matrix.dequantise_into(view)
        size = view.shape[-1] // matrix.scales.shape[-1]
        declare(weight, ActivationBlocks(view.shape[-1], size, matrix.smoothing, hadamard(size)))
        restored.append((view, matrix))
    return restored
