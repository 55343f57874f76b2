"""Constants that are made while a model is traced. PyTorch cannot decompose a branch or a loop that holds one."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from sharkbench.frontend.graph import Graph

_ARRAYS: dict[str, np.ndarray] = {}


def literal(array: np.ndarray) -> Tensor:
    """In a captured graph it is an op that names the array."""
    key = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
    _ARRAYS[key] = array
    return _literal(key)


@torch.library.custom_op("sharkbench::literal", mutates_args=())
def _literal(key: str) -> Tensor:
    return torch.from_numpy(_ARRAYS[key].copy())


@_literal.register_fake
def _(key: str) -> Tensor:
    return torch.empty(_ARRAYS[key].shape, dtype=getattr(torch, _ARRAYS[key].dtype.name))


def literals_as_weights(graph: Graph) -> None:
    for node in graph.nodes(torch.ops.sharkbench.literal.default):
        graph.replace(node, graph.weight(node.name, _literal(node.args[0])))
