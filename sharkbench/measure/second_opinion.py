"""A float64 run of the model, which shows how much of a difference is PyTorch's own rounding."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._pytree import tree_map

from sharkbench.core.golden import Bound
from sharkbench.core.signature import Arrays
from sharkbench.measure.distance import Distance, distance
from sharkbench.workloads.watching import Watcher
from sharkbench.workloads.workload import Entry

# An engine is "much further" from the float64 run than PyTorch when it is this many times as far.
FLOAT64_SLACK = 4
# Where PyTorch itself is further from float64 than this, its answer is noise and excuses nobody.
MAX_REFERENCE_ERROR = 0.01
# In a model of 16 bits, the same holds beyond so many times their epsilon.
MAX_HALF_ERROR = 8
NARROW_TYPES = (torch.float32, torch.float16, torch.bfloat16)
# These compare their input's type with their weights' before any op is dispatched.
STRICT_LAYERS = {
    torch.nn.functional: ("conv1d", "conv2d", "conv3d", "prelu"),
    torch._VF: ("lstm", "gru", "rnn_tanh", "rnn_relu"),
}
log = logging.getLogger(__name__)


def could_matter(own: Distance, bound: Bound) -> bool:
    """Unless PyTorch's own error is this large, whatever misses the first bound must miss the second as well."""
    return not own.within(Bound(bound.whole / (FLOAT64_SLACK + 1), bound.element / (FLOAT64_SLACK + 1)))


def second_bound(own: Distance, bound: Bound, limit: float = MAX_REFERENCE_ERROR) -> Bound | None:
    """Against the float64 run, from which PyTorch is its `own` distance away."""
    if not could_matter(own, bound) or own.whole > limit:
        return None
    return Bound(max(FLOAT64_SLACK * own.whole, bound.whole), max(FLOAT64_SLACK * own.element, bound.element))


def is_only_rounding(reference: np.ndarray, translated: np.ndarray, exact: np.ndarray) -> bool:
    """A translation's float64 run counts only if the reference is about as near to it as the translation in fp32."""
    if translated.shape != exact.shape:
        return False
    return distance(reference, exact).whole <= FLOAT64_SLACK * distance(translated, exact).whole


def error_limit(entry: Entry) -> float:
    weights = (each for each in (entry.reference or entry.boundary).parameters() if each.is_floating_point())
    return max([MAX_REFERENCE_ERROR, *(MAX_HALF_ERROR * torch.finfo(each.dtype).eps for each in weights)])


def run_in_float64(entry: Entry, inputs: Arrays) -> Arrays:
    """Empty if the model cannot run so. Then there is no second opinion, and the plain bound alone decides."""
    wide = {name: each.astype(np.float64) if each.dtype == np.float32 else each for name, each in inputs.items()}
    try:
        with Float64(), wide_layers():
            outputs = entry.judged(wide, entry.boundary if entry.saved_graph else None)
    except Exception:
        log.debug("the model does not run in float64", exc_info=True)
        return {}
    return {name: tensor.numpy(force=True) for name, tensor in outputs.items() if tensor.dtype == torch.float64}


class Float64(Watcher):
    """Widens op by op. That needs no second copy of the weights, and overrides a model's own casts."""

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = tree_map(_widen, (args, kwargs))
        return tree_map(_widen, func(*args, **kwargs))


@contextmanager
def wide_layers() -> Iterator[None]:
    """By patches, since under a function mode `nn.TransformerEncoder` takes another path, with other answers."""

    def widely(function: Any) -> Any:
        return lambda *args, **kwargs: function(*tree_map(_widen, args), **tree_map(_widen, kwargs))

    with patch.object(torch.nn.RNNBase, "check_input"), ExitStack() as patches:
        for owner, names in STRICT_LAYERS.items():
            patches.enter_context(patch.multiple(owner, **{name: widely(getattr(owner, name)) for name in names}))
        yield


def _widen(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype in NARROW_TYPES:
        return value.double()
    return torch.float64 if isinstance(value, torch.dtype) and value in NARROW_TYPES else value
