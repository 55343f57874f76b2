"""Runs a live module as it stands, so that a worker can prove that its copy is the same model."""

from typing import Any

import torch

from sharkbench.core.signature import Arrays
from sharkbench.errors import RequestError
from sharkbench.sources.modules.loading import bind_inputs
from sharkbench.workloads.attributes import left_as_it_was
from sharkbench.workloads.boundary import Boundary, agree, to_arrays
from sharkbench.workloads.watching import eagerly

# Loose, since this only tells one model from another.
TOLERANCE = 1e-2


def own_outputs(model: Any) -> Arrays | None:
    """The module's own outputs; None if it fails or is random, which later stages explain. It is left as it was."""
    module, inputs = model
    if not isinstance(module, torch.nn.Module):
        return None
    modes = {each: each.training for each in module.modules()}
    try:
        with eagerly(), torch.random.fork_rng(devices=[]):
            arguments, tensors = bind_inputs(module, inputs)
            boundary, runs = Boundary(module, arguments), []
            for _ in range(2):
                with left_as_it_was(module):
                    outputs = boundary.named_outputs(*(each.clone() for each in tensors.values()))
                    runs.append(to_arrays({name: each.clone() for name, each in outputs.items()}))
            return runs[0] if _agree(*runs) else None
    except Exception:
        return None
    finally:
        for each, training in modes.items():
            each.training = training


def require_same(model: Any, expected: Arrays) -> None:
    found = own_outputs(model)
    if found is None or not _agree(found, expected):
        raise RequestError(
            "In another process this module answers differently, so it depends on something that does not travel "
            "with it, such as a patched library. Build it in FILE.py:FUNCTION, and set that up there."
        )


def _agree(one: Arrays, other: Arrays) -> bool:
    if one.keys() != other.keys():
        return False
    first, second = ([torch.tensor(arrays[name]) for name in one] for arrays in (one, other))
    return agree(first, second, tolerance=TOLERANCE)
