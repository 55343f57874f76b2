"""Gives a product the bias that is added after it. PyTorch splits a linear layer so when its input is strided."""

import torch

from sharkbench.frontend.graph import Graph, arguments, shape_of
from sharkbench.frontend.rewrites.patterns import product_and_vector, replace_product


def fuse_bias(graph: Graph) -> int:
    count = 0
    for node in graph.nodes(torch.ops.aten.add.Tensor):
        found = product_and_vector(node) if arguments(node)["alpha"] == 1 else None
        if found and arguments(found[0])["bias"] is None:
            product, vector = found
            replace_product(graph, node, product, bias=graph.view(node, vector, shape_of(vector)[-1:]))
            count += 1
    return count
