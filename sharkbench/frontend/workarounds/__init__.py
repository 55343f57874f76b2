"""Steps around IREE's faults, and spells out the ops that it lacks. `bare` has none of this, and it adds no speed."""

import pkgutil
from importlib import import_module

from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import Graph
from sharkbench.frontend.workarounds import degenerate, dtypes, masked_rows, masks, scalars, value_sizes, views
from sharkbench.frontend.workarounds.fused_products import round_products
from sharkbench.frontend.workarounds.registry import RULES, Refusal, Rule, replace_results

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
# In a node's meta: the rules that have made or changed it, and so must leave it alone.
SEEN = "workarounds"
# Of the rules for any op: each leaves fewer cases for those after it.
FIRST = [degenerate.empty_tensors, degenerate.tensors_of_no_axes, dtypes.promote_operands, dtypes.widen_bytes_and_bools]


def legalise(graph: Graph) -> None:
    dtypes.refuse_other_types(graph)
    masked_rows.find_masked_rows_in_the_mask(graph)
    masks.pick_masked_rows(graph)
    masks.fill_by_selecting(graph)
    graph.tidy()
    value_sizes.sizes_from_values(graph)
    round_products(graph)
    _apply_rules(graph)
    views.state_dynamic_shapes(graph)
    graph.tidy()
    graph.symbols.spell_out()
    dtypes.keep_float64(graph)
    scalars.arithmetic_on_sizes(graph)
    scalars.round_constants(graph)


def _apply_rules(graph: Graph) -> None:
    """Also to the ops that rules make."""
    general = sorted(RULES[None], key=lambda rule: [each.__name__ for each in FIRST].index(rule.name))
    node = next(iter(graph.fx.nodes))
    while node.op != "output":
        gives_tensors = isinstance(node.meta.get("val"), (Tensor, list, tuple))
        previous, is_due = node.prev, getattr(node.target, "namespace", None) == "aten" and gives_tensors and node.users
        rules = (*general, *RULES.get(node.target, ())) if is_due else ()
        node = previous.next if any(_apply(graph, node, rule) for rule in rules) else node.next


def _apply(graph: Graph, node: Node, rule: Rule) -> bool:
    if rule.name in node.meta.get(SEEN, ()) or not rule.when(node):
        return False
    previous = node.prev
    try:
        result = rule.apply(graph, node)
    except Refusal as refusal:
        raise refusal.of(node) from None
    node.meta[SEEN] = {*node.meta.get(SEEN, ()), rule.name}
    while (previous := previous.next) is not node:
        previous.meta[SEEN] = {rule.name}
    if result is not NotImplemented and result is not node:
        replace_results(graph, node, result)
    return result is not NotImplemented
