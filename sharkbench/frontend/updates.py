"""Places the optimiser's updates, which work in place, in a training step's graph."""

from torch.fx import Node

from sharkbench.frontend.graph import Graph, aten
from sharkbench.frontend.named_ops import READ_STATE, REFUSE_INDEX
from sharkbench.frontend.training_ops import UPDATES

# IREE reads through these, so whoever reads their result reads the weight.
VIEWS = (aten.view.default, aten.permute.default, aten.expand.default, aten.alias.default, aten.clone.default)


def place_updates(graph: Graph) -> None:
    """Each comes as soon as its gradient is there and its weight is no longer read, so few gradients are held at once.

    A call that will be refused for a bad index must change no weight, so each update is told of that.
    """
    updates = graph.nodes(*UPDATES)
    for refusal in graph.nodes(REFUSE_INDEX)[-1:] if updates else ():
        number = refusal.all_input_nodes[0]
        for node in _integers_behind(number):
            _move_after(node, node.all_input_nodes or [min(graph.nodes(READ_STATE))])
        for update in updates:
            update.update_arg(len(update.all_input_nodes), number)
    for update in updates:
        weight = update.all_input_nodes[0]
        _move_after(update, [*update.all_input_nodes, *(each for each in _readers_of(weight) if each is not update)])


def _integers_behind(number: Node) -> list[Node]:
    """In the graph's order. They depend on the batch alone as a rule, and so can come first."""
    found = [number]
    for node in found:
        calls = (each for each in node.all_input_nodes if each.op == "call_function" and each not in found)
        found += [each for each in calls if not getattr(each.meta["val"], "is_floating_point", lambda: True)()]
    return sorted(each for each in found if each.target is not READ_STATE)


def _readers_of(value: Node) -> list[Node]:
    return [reader for user in value.users for reader in (user, *(_readers_of(user) if user.target in VIEWS else ()))]


def _move_after(node: Node, earlier: list[Node]) -> None:
    last = max(earlier)
    while last.next.op in ("placeholder", "get_attr"):
        last = last.next
    if last < node:
        last.append(node)
