"""Runs a live module as it stands, so that a worker can prove that its copy is the same model."""

from typing import Any

import torch

from sharkbench.core.signature import Arrays
from sharkbench.errors import RequestError
from sharkbench.sources.modules.loading import bind_inputs
from sharkbench.workloads.boundary import Boundary, to_arrays

# Loose, since this only tells one model from another.
TOLERANCE = 1e-2


def own_outputs(model: Any) -> Arrays | None:
    """The module's own outputs; None if it fails or is random, which later stages explain. It is left as it was."""
    module, inputs = model
    if not isinstance(module, torch.nn.Module):
        return None
    modes = {each: each.training for each in module.modules()}
    buffers = {each: each.clone() for each in module.buffers() if not torch.nn.parameter.is_lazy(each)}
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            arguments, tensors = bind_inputs(module, inputs)
            boundary = Boundary(module, arguments)
            copies = ([each.clone() for each in tensors.values()] for _ in range(2))
            first, second = (to_arrays(boundary.named_outputs(*each)) for each in copies)
            return first if _agree(first, second) else None
    except Exception:
        return None
    finally:
        for each, training in modes.items():
            each.training = training
        for buffer, saved in buffers.items():
            if not torch.equal(buffer, saved):
                buffer.data.copy_(saved)


def require_same(model: Any, expected: Arrays) -> None:
    found = own_outputs(model)
    if found is None or not _agree(found, expected):
        raise RequestError(
            "In another process this module answers differently, so it depends on something that does not travel "
            "with it, such as a patched library. Build it in FILE.py:FUNCTION, and set that up there."
        )


def _agree(one: Arrays, other: Arrays) -> bool:
    def close(a: torch.Tensor, b: torch.Tensor) -> bool:
        scale = b.double().nan_to_num(0, 0, 0).abs().mean().item()
        return a.shape == b.shape and torch.allclose(a.double(), b.double(), TOLERANCE, TOLERANCE * scale, True)

    return one.keys() == other.keys() and all(close(torch.tensor(one[name]), torch.tensor(other[name])) for name in one)
