"""What the backward pass of a loss reaches."""

from typing import Any

from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction

from sharkbench.errors import RequestError


def nodes_behind(loss: Tensor) -> list[Any]:
    nodes: list[Any] = [loss.grad_fn] * (loss.grad_fn is not None)
    seen = set(nodes)
    for node in nodes:
        fresh = {earlier for earlier, _ in node.next_functions if earlier is not None} - seen
        seen |= fresh
        nodes += fresh
    return nodes


def trained_by(loss: Tensor, model: nn.Module) -> tuple[str, ...]:
    """The names of the parameters that get a gradient."""
    nodes, parameters = nodes_behind(loss), dict(model.named_parameters())
    reached = {id(node.variable) for node in nodes if hasattr(node, "variable")}
    trained = tuple(name for name, each in parameters.items() if id(each) in reached)
    if any(isinstance(node, BackwardCFunction) for node in nodes):
        _refuse_inner_passes(loss, model, {name: each for name, each in parameters.items() if name not in trained})
    if not trained:
        raise RequestError(
            "The loss depends on no parameter that requires a gradient, so there is nothing to train. "
            "Unfreeze some, or remove a detach or a no_grad on the way to the loss."
        )
    if hooked := [name for name in trained if parameters[name]._post_accumulate_grad_hooks]:
        raise RequestError(f"A compiled step has no .grad for the hook on {hooked[0]} to read. Use register_hook.")
    return trained


def _refuse_inner_passes(loss: Tensor, model: nn.Module, unreached: dict[str, nn.Parameter]) -> None:
    """An `autograd.Function` may start another backward pass, which only a real one shows."""
    if any(each.requires_grad for each in unreached.values()):
        model.zero_grad()
        loss.backward()
        hidden = [name for name, each in unreached.items() if each.grad is not None]
        model.zero_grad()
        if hidden:
            raise RequestError(
                f"{hidden[0]} gets its gradient from a backward pass inside another, which one graph cannot hold. "
                "If that is torch.utils.checkpoint, pass use_reentrant=False."
            )
