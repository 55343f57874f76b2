"""Erases the ops that no output needs, also where one is needed only for a size that a formula names."""

from typing import Any

import torch
from torch.fx import Graph, Node

from sharkbench.frontend.named_ops import READ_STATE, REFUSE_INDEX, WRITE_STATE
from sharkbench.frontend.regions import MARKERS
from sharkbench.frontend.symbols import Symbols

EFFECTS = (REFUSE_INDEX, READ_STATE, WRITE_STATE, *MARKERS)
ASSERTION = torch.ops.aten._assert_scalar.default
# A Program's tensors have none.
STORAGE_OFFSET = torch.ops.aten.sym_storage_offset.default


def erase_dead_code(graph: Graph, symbols: Symbols) -> None:
    live: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in live or node.op in ("placeholder", "output") or node.target in EFFECTS:
            live.update([node], node.all_input_nodes, symbols.sources_of(node))
    for node in graph.find_nodes(op="call_function", target=ASSERTION):
        live.update(_if_about_live_sizes(node, live, symbols))
    for node in reversed(graph.nodes):
        if node not in live:
            graph.erase_node(node)


def _if_about_live_sizes(assertion: Node, live: set[Node], symbols: Symbols) -> list[Node]:
    """Its steps. An assertion keeps no tensor alive, and an index has a check of its own."""
    steps: list[Any] = [assertion]
    for step in steps:
        steps += [each for each in (*step.all_input_nodes, *symbols.sources_of(step)) if each not in {*live, *steps}]
    is_scalar = not any(isinstance(step.meta.get("val"), torch.Tensor) for step in steps)
    if any(step.target is STORAGE_OFFSET for step in steps):
        return []
    operands = (each for step in steps for each in (step, *step.all_input_nodes))
    return steps if is_scalar and any(map(symbols.sources_of, operands)) else []
