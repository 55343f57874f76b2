"""Interprets FX graphs of ATen ops and our named ops, with the state that a compiled module would keep."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from sharkbench.core.signature import Signature
from sharkbench.core.state import SAVE
from sharkbench.frontend import regions
from sharkbench.frontend.cache_ops import COPY_CACHE_ROWS, READ_CACHE, ROTARY_UPDATE_CACHE, UPDATE_CACHE, rotated
from sharkbench.frontend.dead_code import ASSERTION
from sharkbench.frontend.named_ops import READ_STATE, WRITE_STATE
from sharkbench.frontend.symbols import evaluated, size_of
from sharkbench.measure.replay import Calls, Replay
from sharkbench.ops.schemas import RotaryUpdateCache
from sharkbench.workloads.boundary import to_arrays

Trace = dict[Node, Any]
# A hook that gets the call's number, a node and its value, and gives the value to go on with.
Hook = Callable[[int, Node, Any], Any]


class States:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.ops: dict[Any, Callable[..., Tensor]] = {
            READ_STATE: lambda start, name: self.tensors.setdefault(name, start),
            WRITE_STATE: self._write,
            READ_CACHE: self._read,
            UPDATE_CACHE: self._update,
            ROTARY_UPDATE_CACHE: self._rotate_and_update,
            COPY_CACHE_ROWS: self._copy_rows,
        }

    def _write(self, x: Tensor, name: str) -> Tensor:
        self.tensors[name] = x
        return x

    def _read(self, _: Tensor, name: str, shape: list[int]) -> Tensor:
        return self.tensors.setdefault(name, torch.zeros(shape))

    def _update(self, x: Tensor, positions: Tensor, name: str, shape: list[int]) -> Tensor:
        cache = self.tensors[name] = self._read(x, name, shape).clone()
        rows, tokens = torch.nonzero(positions >= 0, as_tuple=True)
        cache[rows * len(cache) // len(x), :, positions[rows, tokens]] = x[rows, tokens].float()
        return cache

    def _rotate_and_update(self, *operands: Any) -> Tensor:
        op = RotaryUpdateCache(**RotaryUpdateCache.by_name(operands))
        return self._update(rotated(op.x, op), op.positions, op.name, list(op.shape))

    def _copy_rows(self, sources: Tensor, lengths: Tensor, name: str, shape: list[int]) -> Tensor:
        cache = self._read(sources, name, shape)
        is_copied = torch.arange(shape[2]) < lengths[:, None]
        self.tensors[name] = torch.where(is_copied[:, None, :, None], cache[sources], cache)
        return sources


STATEFUL = tuple(States().ops)


@dataclass
class Runnable:
    """A graph for each entry point, and the modules that hold their weights."""

    signature: Signature
    graphs: dict[str, Graph]
    modules: dict[str, Any] = field(default_factory=dict)

    def run(self, calls: Calls, hook: Hook = lambda number, node, value: value) -> dict[str, Tensor]:
        """Makes the calls in order, and gives the outputs of the last."""
        states, outputs = States(), list[Tensor]()
        with torch.no_grad():
            for number, (name, inputs) in enumerate(calls):
                entry = self.signature.call_of(name)
                if name == SAVE:
                    outputs = [states.tensors[spec.name] for spec in entry.outputs]
                    continue
                call = _Call(self.modules.get(name), states, partial(hook, number))
                outputs = call.run(self.graphs[name], [inputs[spec.name] for spec in entry.inputs])
        return dict(zip((spec.name for spec in entry.outputs), outputs, strict=True))

    def judged_node(self, replay: Replay) -> Node | None:
        """The value that is judged, where one call makes it: an output, or what is written to a state."""
        names = [name for name, _ in replay.calls if name != SAVE]
        if len(names) > 1:
            return None
        graph = self.graphs[names[0]]
        if len(replay.calls) > 1:
            writes = graph.find_nodes(op="call_function", target=WRITE_STATE)
            return next((each.all_input_nodes[0] for each in writes if each.args[1] == replay.output), None)
        values: Any = graph.output_node().args[0]
        return values[[spec.name for spec in self.signature.call_of(names[0]).outputs].index(replay.output)]

    def leads_to(self, replay: Replay) -> Callable[[Node], bool]:
        """Whether a value could have spoilt the judged one. Another may be only rounding, and would mislead."""
        if not (judged := self.judged_node(replay)) or any(
            each.target in regions.MARKERS for each in judged.graph.nodes
        ):
            return lambda node: True
        behind = {judged}
        for node in reversed(judged.graph.nodes):
            behind.update(node.all_input_nodes if node in behind else ())
        return behind.__contains__

    def trace(self, calls: Calls) -> tuple[list[Trace], dict[str, Tensor]]:
        """Every value of each call, and the outputs."""
        traces: list[Trace] = [{} for _ in calls]
        return traces, self.run(calls, lambda number, node, value: traces[number].setdefault(node, value))


class _Call:
    """The hook sees no value inside a branch or a loop, where a node may have none or many."""

    def __init__(self, module: Any, states: States, hook: Callable[[Node, Any], Any]) -> None:
        self._module, self._states, self._hook = module, states, hook
        self._values: Trace = {}
        self._sizes: dict[Any, int] = {}

    def run(self, graph: Graph, inputs: list[np.ndarray]) -> list[Tensor]:
        for node, array in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
            self._keep(node, torch.from_numpy(np.array(array)))
        return list(self._until_marker(next(iter(graph.nodes)), is_outermost=True)[0])

    def _until_marker(self, node: Node, is_outermost: bool = False) -> list[Any]:
        """Runs one region, and gives the arguments of what ends it."""
        while node.op != "output" and node.target not in regions.CLOSING:
            if node.target in regions.OPENING:
                node, values = self._branch(node) if node.target is regions.branch else self._loop(node)
                self._keep(node, values)
            elif node.op != "placeholder" and node.target is not ASSERTION:
                value = self._compute(node)
                self._keep(node, self._hook(node, value) if is_outermost and node.op != "get_attr" else value)
            node = node.next
        return self._worked_out(node.args[node.op != "output" :])

    def _branch(self, opening: Node) -> tuple[Node, Any]:
        middle = regions.closing_of(opening)
        taken = opening if self._worked_out(opening.args)[0] else middle
        return regions.closing_of(middle), self._until_marker(taken.next)[0]

    def _loop(self, opening: Node) -> tuple[Node, Any]:
        goes_on, (values,) = True, self._worked_out(opening.args)
        while goes_on:
            self._keep(opening, values)
            goes_on, values = self._until_marker(opening.next)
        return regions.closing_of(opening), values

    def _compute(self, node: Node) -> Any:
        if node.op == "get_attr":
            return getattr(self._module, str(node.target))
        args, kwargs = self._worked_out((node.args, node.kwargs))
        # A Program has values and no strides.
        op: Any = torch.reshape if node.target is torch.ops.aten.view.default else node.target
        return self._states.ops.get(op, op)(*args, **kwargs)

    def _worked_out(self, arguments: Any) -> Any:
        def value(node: Node) -> Any:  # It may lie in a branch that was not taken, and be used again after that.
            return self._values[node] if node in self._values else self._compute(node)

        return map_arg(evaluated(arguments, self._sizes.__getitem__), value)

    def _keep(self, node: Node, value: Any) -> None:
        self._values[node], fake = value, node.meta.get("val")
        if isinstance(fake, (Tensor, torch.SymInt)):
            sizes = zip(fake.shape, value.shape, strict=True) if isinstance(fake, Tensor) else [(fake, value)]
            self._sizes |= {size_of(symbol): size for symbol, size in sizes}


def fault_of(outputs: dict[str, Tensor], replay: Replay) -> str | None:
    return replay.judge(to_arrays({replay.output: outputs[replay.output]})[replay.output]).fault
