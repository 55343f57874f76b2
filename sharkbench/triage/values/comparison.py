"""Measures one run of a model against another, value by value."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.core.golden import Bound
from sharkbench.frontend.importer import origin_of
from sharkbench.measure.distance import Distance, distance
from sharkbench.measure.replay import Calls
from sharkbench.triage.layers import Value
from sharkbench.triage.values.evaluation import STATEFUL, Runnable, Trace

# It stands for a NaN or an infinity on one side, which JSON cannot hold.
FARTHEST = 1e30


def origin(node: Node) -> tuple[str, str]:
    return node.meta.get("origin") or origin_of(node)


def compare(runnable: Runnable, calls: Calls, others: list[Trace], bound: Bound) -> dict[Node, Value]:
    """Measures each value against `others`, twice. The second pass feeds each op theirs, so its error is its own."""
    found: dict[tuple[Node, bool], Distance] = {}

    def measure(is_own: bool, number: int, node: Node, ours: Any) -> Any:
        theirs: Any = others[number].get(node)
        is_tensor = isinstance(ours, Tensor) and isinstance(theirs, Tensor)
        if not is_tensor or ours.shape != theirs.shape or not ours.numel() or node.target in STATEFUL:
            return ours
        known = found.get((node, is_own))
        found[node, is_own] = max(filter(None, (known, _distance(theirs, ours))), key=lambda each: _share(each, bound))
        return torch.empty_like(ours).copy_(theirs) if is_own else ours

    for is_own in (False, True):
        runnable.run(calls, partial(measure, is_own))
    names = {graph: name for name, graph in runnable.graphs.items()}
    given = {node for trace in others for node in trace}
    return {
        node: Value(
            names[node.graph],
            *origin(node),
            _in_words(ops := _ops_behind(node, given)),
            min(found[node, False].whole, FARTHEST),
            min(own.whole, FARTHEST),
            _share(found[node, False], bound),
            _share(own, bound),
            ops,
        )
        for (node, is_own), own in found.items()
        if is_own and (node, False) in found
    }


def last_form_of(node: Node, matched: Collection[Node]) -> Node:
    """The last of the unmatched ops that a pass put in after a node, unless they are of another source line."""
    last, waiting = node, set(node.users)
    while waiting:
        user = min(waiting)
        if user in matched or user.op == "output" or origin(user) not in (origin(node), ("the model", "")):
            break
        waiting.remove(user)
        last = last if waiting else user  # All that is left of the node passes through this one.
        waiting.update(user.users)
    return last


def _ops_behind(node: Node, given: set[Node]) -> tuple[str, ...]:
    """The ops of its source line that lie between it and the values that both sides were given."""
    found, waiting = {node}, [node]
    while waiting:
        earlier = {each for each in waiting.pop().all_input_nodes if origin(each) == origin(node)} - given - found
        found |= earlier
        waiting += earlier
    names = [_op_name(each) for each in sorted(found) if isinstance(each.target, torch._ops.OpOverload)]
    return tuple(dict.fromkeys(names or [_op_name(node)]))


def _in_words(ops: tuple[str, ...]) -> str:
    return ops[0] if len(ops) == 1 else f"one of {', '.join(ops)}"


def _op_name(node: Node) -> str:
    while node.all_input_nodes and not isinstance(node.target, torch._ops.OpOverload):
        node = node.all_input_nodes[0]
    return str(node.target).removesuffix(".default") if isinstance(node.target, torch._ops.OpOverload) else "constant"


def _distance(first: Tensor, second: Tensor) -> Distance:
    """A NaN on both sides is no difference: a masked row may hold them."""
    a, b = (each.float().numpy() if each.is_floating_point() else each.numpy() for each in (first, second))
    both = (a != a) & (b != b)
    return distance(np.where(both, 0, a), np.where(both, 0, b))


def _share(apart: Distance, bound: Bound) -> float:
    return min(max(apart.whole / bound.whole, apart.element / bound.element), FARTHEST)
