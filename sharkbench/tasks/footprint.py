"""How much memory a model will need, known before its weights are fetched or its inputs made."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sharkbench.core.case import IMAGE_FIELDS, Case, flag_for
from sharkbench.core.precision import LOW_BITS, PRECISIONS
from sharkbench.core.signature import TensorSpec
from sharkbench.errors import RequestError

# While a model is lowered, its fp32 weights and their narrow copies are held together.
WEIGHT_COPIES = 1.5
# PyTorch's growing cache is copied as it grows.
CACHE_COPIES = 2
# The example and the Golden's three sets are held together, while the last is drawn in float64.
INPUT_COPIES = 6
# A layer's input, with its queries, keys and values.
STATE_COPIES = 4
# Streamed, the largest matrix is held in fp32 while it is drawn or converted, beside its parts.
LARGEST_COPIES = 2
# A backward pass keeps more than each matmul's inputs and outputs.
ACTIVATION_COPIES = 1.5
# Scales, and what the allocator keeps, for each weight.
EXTRA_BITS = 1
FRAMEWORK_BYTES = 500_000_000


def bytes_of(specs: Iterable[TensorSpec], sizes: dict[str, int] | None = None) -> int:
    return sum(math.prod(spec.shape_at(sizes or {})) * np.dtype(spec.dtype).itemsize for spec in specs)


def fp32_bytes(model: Any) -> int:
    return 4 * sum(parameter.numel() for parameter in model.parameters())


@dataclass(frozen=True)
class Footprint:
    """In fp32. `layer_bytes` is the part of the weights that one of the `layers` adds.

    `input_bytes` is for one set of inputs, and `state_bytes` for the hidden states that they give one layer.
    The cache grows with the batch, and with the fields of the Case that `cache_lengths` names.

    `matrix_share` of the weights can be streamed. `largest_bytes` is for the largest of those, and `activation_bytes`
    for their inputs and outputs in one pass of calibration. With `streamed_bits` for each, they are streamed.
    """

    weight_bytes: int = 0
    layer_bytes: int = 0
    layers: int = 1
    cache_bytes: int = 0
    input_bytes: int = 0
    state_bytes: int = 0
    cache_lengths: Sequence[str] = ()
    more_copies: float = 0
    matrix_share: float = 0
    largest_bytes: int = 0
    activation_bytes: int = 0
    streamed_bits: float = 0

    @property
    def for_inputs(self) -> int:
        return INPUT_COPIES * self.input_bytes + STATE_COPIES * self.state_bytes

    def needs(self, layers: int | None = None, cache_share: float = 1) -> float:
        layers = layers or self.layers
        weights = self.weight_bytes + (layers - self.layers) * self.layer_bytes
        cache = self.cache_bytes * cache_share * layers / self.layers
        held = (WEIGHT_COPIES + self.more_copies) * weights
        if self.streamed_bits:
            rounded = weights * self.matrix_share * self.streamed_bits / 32
            activations = ACTIVATION_COPIES * self.activation_bytes * layers / self.layers
            held = held * (1 - self.matrix_share) + rounded + max(LARGEST_COPIES * self.largest_bytes, activations)
        return held + CACHE_COPIES * cache + self.for_inputs + FRAMEWORK_BYTES

    def within(self, memory: float, precision: str) -> "Footprint":
        """Streamed, if the precision allows it and the model does not fit otherwise, since that is slower."""
        if not PRECISIONS[precision].changes_model or not self.matrix_share or self.needs() <= memory:
            return self
        form = PRECISIONS[precision].weights
        return min(self, replace(self, streamed_bits=form.bits + form.spare_bits + EXTRA_BITS), key=Footprint.needs)

    def require_fit(self, case: Case, memory: float) -> None:
        if self.needs() <= memory:
            return
        if self.needs() - self.for_inputs < memory:
            sizes = ("batch_size", "seq_len", *IMAGE_FIELDS)
            flags = [flag_for(name) for name in sizes if (getattr(case, name) or 1) > 1]
            raise RequestError(
                f"At {case.shape_label}, {case.model} needs at least {self.needs() / 1e9:.1f} GB of memory, of which "
                f"{self.for_inputs / 1e9:.1f} GB are for its inputs, and {memory / 1e9:.1f} GB may be used. "
                f"Use {'a smaller ' + ' or '.join(flags) if flags else 'smaller inputs'}, or raise --memory-limit."
            )
        options = [f"--precision {name}" for name in LOW_BITS if self.within(memory, name).needs() <= memory]
        if self.cache_bytes and self.needs(cache_share=0) < memory:
            share = (memory - self.needs(cache_share=0)) / (CACHE_COPIES * self.cache_bytes)
            if batch := int((case.batch_size or 1) * share):
                options.append(f"--batch-size {batch}")
            lengths = {name: int((getattr(case, name) or 0) * share) for name in self.cache_lengths}
            if lengths and all(lengths.values()):
                options.append(" ".join(f"{flag_for(name)} {length}" for name, length in lengths.items()))
        if layers := next((count for count in range(self.layers - 1, 0, -1) if self.needs(count) <= memory), None):
            options.append(f"--weights random --layers {layers}")
        streamed = f", streamed to {case.precision}," * bool(self.streamed_bits)
        cache = f" and {self.cache_bytes / 1e9:.1f} GB of cache" if self.cache_bytes else ""
        raise RequestError(
            f"{case.model}{streamed} needs about {self.needs() / 1e9:.1f} GB of memory, "
            f"for {self.weight_bytes / 1e9:.1f} GB of fp32 weights{cache}, and {memory / 1e9:.1f} GB may be used. "
            + (f"It would fit with {', or with '.join(options)}. Or use" if options else "Use")
            + " a larger machine, or raise --memory-limit."
        )
