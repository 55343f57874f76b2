"""Interprets FX graphs of ATen ops and our named ops, with the KV caches that a compiled module would keep."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from sharkbench.core.signature import Signature
from sharkbench.frontend.cache_ops import COPY_CACHE_ROWS, READ_CACHE, UPDATE_CACHE
from sharkbench.frontend.graph import shape_of
from sharkbench.frontend.symbols import evaluated
from sharkbench.measure.replay import Calls, Replay
from sharkbench.workloads.boundary import to_arrays

Trace = dict[Node, Any]
# A hook that gets the call's number, a node and its value, and gives the value to go on with.
Hook = Callable[[int, Node, Any], Any]


class KvCaches:
    def __init__(self) -> None:
        self._caches: dict[str, Tensor] = {}
        self.ops: dict[Any, Callable[..., Tensor]] = {
            READ_CACHE: self._read,
            UPDATE_CACHE: self._update,
            COPY_CACHE_ROWS: self._copy_rows,
        }

    def _read(self, _: Tensor, name: str, shape: list[int]) -> Tensor:
        return self._caches.setdefault(name, torch.zeros(shape))

    def _update(self, x: Tensor, positions: Tensor, name: str, shape: list[int]) -> Tensor:
        cache = self._caches[name] = self._read(x, name, shape).clone()
        rows, tokens = torch.nonzero(positions >= 0, as_tuple=True)
        cache[rows * len(cache) // len(x), :, positions[rows, tokens]] = x[rows, tokens].float()
        return cache

    def _copy_rows(self, sources: Tensor, lengths: Tensor, name: str, shape: list[int]) -> Tensor:
        cache = self._read(sources, name, shape)
        is_copied = torch.arange(shape[2]) < lengths[:, None]
        self._caches[name] = torch.where(is_copied[:, None, :, None], cache[sources], cache)
        return sources


STATEFUL = tuple(KvCaches().ops)


@dataclass
class Runnable:
    """A graph for each entry point, and the modules that hold their weights."""

    signature: Signature
    graphs: dict[str, Graph]
    modules: dict[str, Any] = field(default_factory=dict)

    def run(self, calls: Calls, hook: Hook = lambda number, node, value: value) -> dict[str, Tensor]:
        """Makes the calls in order, and gives the outputs of the last."""
        caches, outputs = KvCaches(), list[Tensor]()
        with torch.no_grad():
            for number, (name, inputs) in enumerate(calls):
                given = [inputs[spec.name] for spec in self.signature.entry_points[name].inputs]
                outputs = self._call(name, given, caches, lambda node, value, own=number: hook(own, node, value))
        names = [spec.name for spec in self.signature.entry_points[calls[-1][0]].outputs]
        return dict(zip(names, outputs, strict=True))

    def trace(self, calls: Calls) -> tuple[list[Trace], dict[str, Tensor]]:
        """Every value of each call, and the outputs."""
        traces: list[Trace] = [{} for _ in calls]
        return traces, self.run(calls, lambda number, node, value: traces[number].setdefault(node, value))

    def _call(self, name: str, inputs: list[np.ndarray], caches: KvCaches, hook: Callable[..., Any]) -> list[Tensor]:
        values: Trace = {}
        sizes: dict[Any, int] = {}
        graph = self.graphs[name]
        for node, array in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
            values[node] = torch.from_numpy(np.array(array))
            sizes |= zip(shape_of(node), array.shape, strict=True) if "val" in node.meta else ()
        for node in graph.nodes:
            if node.op == "get_attr":
                values[node] = getattr(self.modules[name], str(node.target))
            elif node.op == "call_function":
                args, kwargs = map_arg(evaluated((node.args, node.kwargs), sizes.__getitem__), values.__getitem__)
                # A Program has values and no strides.
                op: Any = torch.reshape if node.target is torch.ops.aten.view.default else node.target
                values[node] = hook(node, caches.ops.get(op, op)(*args, **kwargs))
        return list(map_arg(graph.output_node().args[0], values.__getitem__))  # type: ignore[arg-type]


def fault_of(outputs: dict[str, Tensor], replay: Replay) -> str | None:
    return replay.judge(to_arrays({replay.output: outputs[replay.output]})[replay.output]).fault
