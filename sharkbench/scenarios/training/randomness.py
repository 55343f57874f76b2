"""Switches a model's dropout off, and makes its random numbers a hash that any engine can compute."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

from sharkbench.errors import RequestError
from sharkbench.workloads.watching import Watcher

aten = torch.ops.aten
# Odd, as signed 32-bit integers. The first is 2^32 over the golden ratio, and the others are MurmurHash3's.
STRIDE, MIXERS = -0x61C88647, (-0x7A143595, -0x3D4D51CB)
UNIFORM_BITS, SEEDS_TRIED = 24, 4
# A layer, and the name of its attribute.
Rate = tuple[nn.Module, str]


def dropout_rates(model: nn.Module, run: Callable[[], Tensor]) -> list[Rate]:
    """The attributes that hold a probability of dropping something: an element, a path or a layer.

    A name only makes a suspect, since a loss may have a `drop_penalty`. A rate also adds randomness to `run`.
    """
    certain, suspects = list[Rate](), defaultdict(list)
    for layer in model.modules():
        for name in (name for name, value in vars(layer).items() if isinstance(value, float) and 0 < value <= 1):
            if "layerdrop" in name or (name == "p" and isinstance(layer, _DropoutNd)):
                certain.append((layer, name))
            elif "drop" in name.lower() or (name == "p" and re.search("Drop|StochasticDepth", type(layer).__name__)):
                suspects[type(layer), name].append((layer, name))

    def randomness(kept: list[Rate]) -> tuple[int, bool]:
        """With all other suspects at zero: how many draws there are, and whether they matter."""
        losses = []
        for seed in map(torch.tensor, range(SEEDS_TRIED)):
            zeroed = [each for each in chain(certain, *suspects.values()) if each not in kept]
            with without_dropout(zeroed), SeededDraws(model, seed, seed, drops=True) as draws:
                losses.append(run())
            if not draws.count or not torch.equal(losses[0], losses[-1]):
                break
        return draws.count, not torch.equal(losses[0], losses[-1])

    least = randomness([]) if suspects else None
    return certain + [each for own in suspects.values() if randomness(own) != least for each in own]


@contextmanager
def without_dropout(rates: list[Rate]) -> Iterator[None]:
    before = [getattr(layer, name) for layer, name in rates]
    for layer, name in rates:
        setattr(layer, name, 0.0)
    try:
        yield
    finally:
        for (layer, name), rate in zip(rates, before, strict=True):
            setattr(layer, name, rate)


class SeededDraws(Watcher):
    """Each random op gets a hash of the seed, the step, its own number and each element's place.

    Unless it `drops`, a Bernoulli draw is its mean, which undoes any dropout that no attribute switches off.
    """

    def __init__(self, model: nn.Module, seed: Tensor, step: Tensor, drops: bool) -> None:
        super().__init__()
        self._seed, self._step, self._drops = seed, step, drops
        self._has_layerdrop = any("layerdrop" in name for layer in model.modules() for name in vars(layer))
        # How many ops it has replaced.
        self.count = 0
        # The generator's seed numbers the ops, since `checkpoint` winds it back to repeat a layer's draws.
        torch.default_generator.manual_seed(0)

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not is_random(func):
            return func(*args, **kwargs)
        name = func.overloadpacket.__name__
        if name == "rand" and not args[0] and self._has_layerdrop:
            return torch.tensor(1.0)  # Python branches on it, and one graph must hold every layer.
        self.count += 1
        torch.default_generator.manual_seed(torch.initial_seed() + 1)
        given = {each.name: each.default_value for each in func._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | kwargs
        like = given.get("self")
        drawn = self._drawn(
            name.removesuffix("_"), given["size"] if "size" in given else getattr(like, "shape", ()), given
        )
        if name.endswith("_"):
            return args[0].copy_(drawn)
        return drawn.to(given.get("dtype") or getattr(like, "dtype", torch.float32))

    def _drawn(self, name: str, shape: Any, given: dict[str, Any]) -> Tensor:
        if name == "bernoulli":
            chance = given.get("p", given["self"])
            return (self._uniform(shape) < chance).float() if self._drops else torch.zeros(shape) + chance
        if name in ("rand", "rand_like"):
            return self._uniform(shape)
        if name == "uniform":
            return self._uniform(shape) * (given["to"] - given["from"]) + given["from"]
        if name == "exponential":  # Never zero, since Gumbel noise takes its logarithm.
            return -(self._uniform(shape).clamp(min=2.0**-UNIFORM_BITS)).log() / given["lambd"]
        if name in ("randn", "randn_like", "normal"):
            mean, spread = given.get("mean", 0.0), given.get("std", 1.0)
            shape = torch.broadcast_shapes(shape, *(getattr(each, "shape", ()) for each in (mean, spread)))
            radius = (-2 * (1 - self._uniform(shape)).log()).sqrt()  # The Box-Muller transform.
            return radius * (2 * math.pi * self._uniform(shape, 1)).cos() * spread + mean
        raise RequestError(
            f"The model draws random numbers with {name}, which a compiled step cannot. Use dropout, rand, randn or "
            "bernoulli, or draw them outside the model and pass them as an input."
        )

    def _uniform(self, shape: Any, stream: int = 0) -> Tensor:
        key = _mixed(_mixed(_mixed(self._seed.int()) + self._step.int()) + (2 * torch.initial_seed() + stream))
        places = torch.arange(math.prod(shape), dtype=torch.int32).view(shape)
        return _top_bits(_mixed(places * STRIDE + key), UNIFORM_BITS).float() * 2.0**-UNIFORM_BITS


def is_random(op: Any) -> bool:
    """Attention's kernels have the tag too, but run on a CPU only where they have no dropout."""
    return torch.Tag.nondeterministic_seeded in op.tags and "scaled_dot_product" not in op.name()


def _mixed(bits: Tensor) -> Tensor:
    for kept, factor in zip((16, 19), MIXERS, strict=True):
        bits = (bits ^ _top_bits(bits, kept)) * factor
    return bits ^ _top_bits(bits, 16)


def _top_bits(bits: Tensor, count: int) -> Tensor:
    return (bits >> 32 - count) & (1 << count) - 1
