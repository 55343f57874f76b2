"""How much memory a checkpoint will need, known before its weights are fetched."""

from dataclasses import dataclass

from sharkbench.core.case import Case
from sharkbench.core.errors import RequestError

# While a model is lowered, its fp32 weights and their narrow copies are held together.
WEIGHT_COPIES = 1.5
# PyTorch's growing cache is copied as it grows.
CACHE_COPIES = 2
FRAMEWORK_BYTES = 500_000_000


@dataclass(frozen=True)
class Footprint:
    """In fp32. `layer_bytes` is the part of the weights that one of the `layers` adds."""

    weight_bytes: int
    layer_bytes: int
    layers: int
    cache_bytes: int

    def needs(self, layers: int | None = None, cache_share: float = 1) -> float:
        layers = layers or self.layers
        weights = self.weight_bytes + (layers - self.layers) * self.layer_bytes
        cache = self.cache_bytes * cache_share * layers / self.layers
        return WEIGHT_COPIES * weights + CACHE_COPIES * cache + FRAMEWORK_BYTES

    def require_fit(self, case: Case, memory: float) -> None:
        if self.needs() <= memory:
            return
        options = []
        if self.cache_bytes and self.needs(cache_share=0) < memory:
            share = (memory - self.needs(cache_share=0)) / (CACHE_COPIES * self.cache_bytes)
            if batch := int((case.batch_size or 1) * share):
                options.append(f"--batch-size {batch}")
            if case.prompt_len and case.new_tokens and min(case.prompt_len, case.new_tokens) * share >= 1:
                options.append(
                    f"--prompt-len {int(case.prompt_len * share)} --new-tokens {int(case.new_tokens * share)}"
                )
        if layers := next((count for count in range(self.layers - 1, 0, -1) if self.needs(count) <= memory), None):
            options.append(f"--weights random --layers {layers}")
        cache = f" and {self.cache_bytes / 1e9:.1f} GB of cache" if self.cache_bytes else ""
        raise RequestError(
            f"{case.model} needs about {self.needs() / 1e9:.1f} GB of memory, for {self.weight_bytes / 1e9:.1f} GB of "
            f"fp32 weights{cache}, and {memory / 1e9:.1f} GB may be used. "
            + (f"It would fit with {', or with '.join(options)}. Or use" if options else "Use")
            + " a larger machine, or raise --memory-limit."
        )
