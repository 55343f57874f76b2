"""PyTorch's test databases, as calls with their arguments."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import ModuleInfo, module_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, ReductionOpInfo, UnaryUfuncInfo

from sharkbench.sources.ops import TYPES

# A tank knows names in lower case, and there is a `t` too.
ENTRIES: dict[str, Any] = {"Tensor.T" if each.name == "T" else each.full_name: each for each in op_db}
ENTRIES |= {each.name: each for each in module_db}


@dataclass(frozen=True)
class Sample:
    """`make` gives the op, or builds the module from its `settings`. `arguments` is the call's (args, kwargs)."""

    make: Callable[..., Callable[..., Any]]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    settings: tuple[tuple[Any, ...], dict[str, Any]]


def types_of(entry: Any) -> list[str]:
    return [name for name in TYPES if getattr(torch, name) in entry.supported_dtypes("cpu")]


def is_elementwise_or_reduction(entry: Any) -> bool:
    return isinstance(entry, (UnaryUfuncInfo, BinaryUfuncInfo, ReductionOpInfo))


def samples_of(entry: Any, dtype: str, seed: int) -> list[Sample]:
    """All at once, since a generator that is left halfway keeps its gradient mode."""
    for seeder in (random.seed, np.random.seed, torch.manual_seed):
        seeder(seed)
    return list((_module_samples if isinstance(entry, ModuleInfo) else _op_samples)(entry, getattr(torch, dtype)))


def _op_samples(entry: Any, dtype: torch.dtype) -> Iterator[Sample]:
    for each in entry.sample_inputs_func(entry, "cpu", dtype, False):
        yield Sample(entry.get_op, ((each.input, *each.args), each.kwargs), ((), {}))


def _module_samples(entry: Any, dtype: torch.dtype) -> Iterator[Sample]:
    for each in entry.module_inputs_func(entry, device="cpu", dtype=dtype, requires_grad=False, training=False):
        if call := each.forward_input:
            settings = each.constructor_input.args, each.constructor_input.kwargs
            yield Sample(entry.module_cls, (tuple(call.args), call.kwargs), settings)
