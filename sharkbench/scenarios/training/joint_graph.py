"""Exports a function that calls autograd, and credits each op of both passes to its layer of the model."""

import operator
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decomposition_table
from torch._export.utils import _compiling_state_context
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

from sharkbench.errors import StageError
from sharkbench.frontend.workarounds.gradients import ATTENTION_BACKWARD_OP, KEPT_FOR_TRAINING, TRACED_AS
from sharkbench.frontend.workarounds.registry import RULES
from sharkbench.scenarios.training.autograd import nodes_behind
from sharkbench.workloads.attributes import restoring_attributes
from sharkbench.workloads.export import export

aten = torch.ops.aten
Layer = tuple[str, str]


class Provenance:
    """Notes how long the traced graph is whenever the work passes to another layer."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._stack: list[Layer] = [("", type(model).__name__)]
        self._changes: list[tuple[int, Layer]] = []
        # Autograd numbers its nodes as the forward pass makes them.
        self._sequence: list[tuple[int, Layer]] = []

    @property
    def place(self) -> str:
        path, kind = self._stack[-1]
        return f"{path} ({kind})" if path else kind

    def watch(self, hooks: ExitStack) -> None:
        for path, module in self._model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(partial(self._enter, path)))
            hooks.enter_context(module.register_forward_hook(self._leave))

    def follow(self, loss: Tensor) -> None:
        """Through the backward pass that is about to run."""
        starts = self._sequence[::-1]
        for node in nodes_behind(loss):
            path, kind = next((layer for number, layer in starts if number <= node._sequence_nr()), self._stack[0])
            node.register_prehook(partial(self._pass_to, (path, f"{kind}, backward")))

    def enter_update(self, parameter: str) -> None:
        self._pass_to((parameter, "optimizer"))

    def mark(self, traced: GraphModule) -> None:
        layer, changes = self._stack[0], dict(self._changes)
        for position, node in enumerate(traced.graph.nodes):
            layer = changes.get(position, layer)
            node.meta["custom"] = {"layer": layer}

    def _enter(self, path: str, module: nn.Module, _: Any) -> None:
        self._stack.append((path, type(module).__name__))
        self._go_on()

    def _leave(self, *_: Any) -> None:
        self._stack.pop()
        self._go_on()

    def _go_on(self) -> None:
        self._sequence.append((torch._C._autograd._get_sequence_nr(), self._stack[-1]))
        self._pass_to(self._stack[-1])

    def _pass_to(self, layer: Layer, *_: Any) -> None:
        mode: Any = get_proxy_mode()
        self._changes.append((len(mode.tracer.graph.nodes), layer))


def export_joint(step: Callable[..., Any], model: nn.Module, example: tuple[Tensor, ...]) -> ExportedProgram:
    """`step` gets a Provenance, and then the tensors."""
    provenance, table = Provenance(model), _decompositions()
    # oneDNN would make each recurrent layer one op of its own.
    with ExitStack() as hooks, _compiling_state_context(), restoring_attributes(model):
        hooks.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
        provenance.watch(hooks)
        try:
            traced = make_fx(lambda *each: step(provenance, *each), table, "fake", _allow_non_fake_inputs=True)(
                *example
            )
        except Exception as error:
            if not re.search("DataDependent|DynamicOutputShape", type(error).__name__):
                raise
            raise StageError(
                "capture",
                f"In {provenance.place}, the model branches on a tensor's value or takes a number from one, which a "
                "training step cannot. Use torch.where, or multiply by a mask. Give a batch norm a momentum.",
                lasting=True,
            ) from error
    provenance.mark(traced)
    for node in traced.graph.find_nodes(op="call_function", target=ATTENTION_BACKWARD_OP):
        node.update_arg(5, node.args[4])  # Ours needs no logsumexp, so the forward pass can be fused as ever.
    traced.graph.eliminate_dead_code(
        lambda node: node.target is not operator.getitem and node.target is not aten.detach.default
    )
    traced.recompile()
    exported = export(traced, example)
    for node in exported.graph.nodes:
        if layer := node.meta.pop("custom", {}).get("layer"):
            node.meta |= {"nn_module_stack": {layer[0]: (f"model.{layer[0]}", layer[1])}, "stack_trace": None}
    return exported


def _decompositions() -> dict[Any, Any]:
    """Before export, so that the indices which a backward op writes to are checked like any others."""
    ops = (op for op in decomposition_table if isinstance(op, OpOverload) and "_backward" in op.name())
    table = {op: decomposition_table[op] for op in ops if op not in (*KEPT_FOR_TRAINING, *RULES)}
    return table | TRACED_AS | {aten.native_batch_norm.default: _batch_norm}


def _batch_norm(x: Tensor, gain: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Any:
    """The op that PyTorch calls does not say that it writes the running statistics."""
    if mean is None:
        return aten._native_batch_norm_legit.no_stats(x, gain, bias, *settings)
    return aten._native_batch_norm_legit.default(x, gain, bias, mean, variance, *settings)
