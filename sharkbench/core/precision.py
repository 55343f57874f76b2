"""The precisions, as values. No other code knows one by its name, so a new precision is a row of this table."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class WeightFormat:
    """How matrices are stored: in elements of `type`, of which `bits` are used.

    A quantised one has a scale for each block of a row. The first of `blocks` that divides the row is its size.
    Sensitive matrices may have one of the `wider` numbers of bits, which add at most `spare_bits` to the average.
    """

    type: str
    bits: int
    blocks: tuple[int, ...] = ()
    wider: tuple[int, ...] = ()
    spare_bits: float = 0

    @property
    def widths(self) -> tuple[int, ...]:
        return self.bits, *self.wider

    @property
    def is_quantised(self) -> bool:
        return bool(self.blocks)

    def block_size(self, channels: int) -> int:
        return next((size for size in self.blocks if channels % size == 0), channels)

    @property
    def largest(self) -> int:
        """Quantisation is symmetric, so the zero point is 0."""
        return 2 ** (self.bits - 1) - 1


@dataclass(frozen=True)
class Precision:
    """`activations` is the type of the tensors between ops. Under `autocast` only matmuls and convolutions narrow.

    The `accumulator` is that of our CPU kernels; where those do not quantise activations, sums are in fp32.
    An engine may be `slack` times as far off as a simulation of this rounding. Integers have less room to spare.
    """

    name: str
    weights: WeightFormat
    activations: str
    autocast: bool = False
    accumulator: str = "fp32"
    kv_cache: str = "fp32"
    slack: float = 4

    @property
    def is_full(self) -> bool:
        return self.weights.bits == 32

    @property
    def is_quantised(self) -> bool:
        return self.weights.is_quantised

    @property
    def changes_model(self) -> bool:
        """Whether rounding its weights would hide a kernel's fault. Then the reference has the rounded weights too."""
        return self.weights.bits < INT8_WEIGHTS.bits

    @property
    def nearest_common(self) -> "Precision":
        """What an engine computes in whose only quantiser is for 8 bits."""
        return PRECISIONS[INT8_WEIGHTS.type] if self.is_quantised else self

    @property
    def narrows_model(self) -> bool:
        """Whether a whole model is cast to 16 bits, as by `half()`."""
        return self.weights.bits == 16 and not self.autocast


FP32_WEIGHTS, FP16_WEIGHTS, BF16_WEIGHTS = WeightFormat("fp32", 32), WeightFormat("fp16", 16), WeightFormat("bf16", 16)
# In blocks, since a few channels often have far larger weights than the rest.
INT8_WEIGHTS = WeightFormat("int8", 8, blocks=(128, 112, 96, 80, 64, 48, 32))
# A block is rotated by a Hadamard matrix, so its size is a power of two.
INT4_WEIGHTS = WeightFormat("int4", 4, blocks=(128, 64, 32), wider=(5, 6), spare_bits=0.8)
INTEGER_SLACK = 2.5

PRECISIONS = {
    each.name: each
    for each in (
        Precision("fp32", FP32_WEIGHTS, "fp32"),
        Precision("fp16", FP16_WEIGHTS, "fp16", kv_cache="fp16"),
        Precision("bf16", BF16_WEIGHTS, "bf16", kv_cache="bf16"),
        Precision("amp", FP16_WEIGHTS, "fp16", autocast=True, kv_cache="fp16"),
        Precision("int8", INT8_WEIGHTS, "fp32", accumulator="int32", kv_cache="fp16", slack=INTEGER_SLACK),
        Precision("int4", INT4_WEIGHTS, "fp32", accumulator="int32", kv_cache="fp16", slack=INTEGER_SLACK),
    )
}
FP32 = PRECISIONS["fp32"]
# A mode of fp32, which --tf32 allows. It rounds a matmul's operands to as many bits as fp16 has.
TF32 = Precision("tf32", FP16_WEIGHTS, "fp16", autocast=True)


def precision_named(name: str) -> Precision:
    return TF32 if name == TF32.name else PRECISIONS[name]


def precisions_where(holds: Callable[[Precision], bool]) -> tuple[str, ...]:
    return tuple(name for name, each in PRECISIONS.items() if holds(each))


QUANTISED = precisions_where(lambda each: each.is_quantised)
LOW_BITS = precisions_where(lambda each: each.changes_model)
