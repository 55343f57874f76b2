"""How large each matrix's inputs are, and how much its outputs matter, from a few forward and backward passes.

Together they are a diagonal, Kronecker-factored Fisher matrix, and so predict the KL divergence that rounding costs.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.inputs import SEED
from sharkbench.workloads.calibration import Matmuls, Pass


@dataclass
class Usage:
    """Of a matrix, or of all the experts of one. Those with the same `source` read the same activations.

    `inputs` is each channel's square, and `outputs` each output's squared gradient, summed over the rows that were
    multiplied. Each is weighted by the other's total, so that a row counts as much as its rounding matters.
    """

    is_transposed: bool
    source: Any
    inputs: Tensor
    outputs: Tensor

    def add(self, squares: Tensor, gradient: Tensor) -> None:
        effects = gradient.reshape(len(squares), -1).square().nan_to_num(0, 0, 0)
        self.inputs += effects.sum(1) @ squares
        self.outputs += squares.sum(1) @ effects


def usages(passes: Sequence[Pass], weights: Mapping[str, Tensor]) -> tuple[dict[str, Usage], set[str]]:
    """Of the weights that are multiplied, and the names of those that are looked up."""
    watcher = _Watcher(weights)
    with torch.compiler.set_stance("force_eager"), torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(SEED)
        for run in passes:
            with suppress(RuntimeError, ValueError, IndexError):  # A model may refuse an input, or have no gradient.
                watcher.watch(run)
    return watcher.usages, watcher.tables


class _Watcher(Matmuls):
    """Adds a dial at zero to each product. Its gradient takes a backward pass through them all, and past no weight."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.dial, self.usages, self.tables = torch.zeros((), requires_grad=True), dict[str, Usage](), set[str]()
        self._matrices = {
            matrix.data_ptr(): (name, matrix)
            for name, each in weights.items()
            for matrix in (each.detach() if each.ndim == 3 else [each])
        }

    def watch(self, run: Pass) -> None:
        with self:
            answers = run()
        torch.autograd.grad((answers * torch.randn_like(answers))[answers.isfinite()].sum(), self.dial)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.embedding and (found := self._matrices.get(args[1].data_ptr())):
            self.tables.update([found[0]] * (found[1].shape == args[1].shape))
        return super().__torch_function__(func, types, args, kwargs)

    def on_matmul(self, x: Tensor, weight: Tensor, result: Tensor, again: Callable[..., Tensor]) -> Tensor:
        name, whole = self._matrices.get(weight.data_ptr(), ("", weight))
        if not name or weight.ndim != 2 or weight.numel() != whole.numel():
            return result
        squares, is_transposed = x.reshape(-1, x.shape[-1]).square().nan_to_num(0, 0, 0), weight.stride(1) != 1
        if name not in self.usages:
            source = squares.sum(0).numpy().tobytes()
            self.usages[name] = Usage(is_transposed, source, torch.zeros(weight.shape[1]), torch.zeros(len(weight)))
        if self.usages[name].is_transposed == is_transposed:
            (result := result + self.dial).register_hook(partial(self.usages[name].add, squares))
        return result
