"""The schemas of the named ops that only a training step has. Their tensors are fp32, and their sizes fixed."""

import math

from sharkbench.ops import schemas
from sharkbench.ops.op import Ints, Op, Tensor

# The operands of a pointwise op, as its formula names them.
VARIABLES = "abcdef"


def as_matrix(shape: Ints) -> tuple[int, int]:
    return math.prod(shape[:-1]), math.prod(shape[-1:])


class Sgd(Op, name="sgd"):
    """Gives the next `weight`: the same one, unless `refused` is absent or 0."""

    weight: Tensor
    gradient: Tensor
    factors: Tensor  # [1]: the learning rate.
    refused: Tensor | None


class AdamW(Op, name="adamw"):
    """Likewise, and then the next of both moments."""

    weight: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor
    gradient: Tensor
    # [3]: what decay leaves of a weight; the learning rate over the first bias correction; 1 over the second's root.
    factors: Tensor
    refused: Tensor | None
    beta1: float
    beta2: float
    eps: float


class StridedMatmul(schemas.Conv, name="strided_matmul"):
    """A linear layer or a convolution whose weights change from call to call, and are found in the flat `weight`.

    `layout` is an offset, and then the strides of a group, of an output within it, of the window's two axes and of an
    input. A stride may be negative, and that of an output or of an input is 1.
    """

    filters: Ints  # [out, kh, kw, in / groups]
    layout: Ints


class WeightGradient(Op, name="weight_gradient"):
    """Sums the outer product of each window of `x` and its pixel of `gradient`, as [in / groups, kh, kw, out].

    Of two matrices, that is the first one transposed times the second.
    """

    x: Tensor
    gradient: Tensor
    window: Ints
    stride: Ints
    dilation: Ints
    groups: int


class Transpose(Op, name="transpose"):
    """Of the matrix whose rows are the first axis."""

    x: Tensor


class AddRows(Op, name="add_rows"):
    """The gradient of a lookup: gives `x`, or `count` rows of zeros, with each of `rows` added at its place."""

    rows: Tensor
    places: Tensor
    x: Tensor | None
    count: int


class MaxPoolBackward(schemas.MaxPool, name="max_pool_backward"):
    """Each window's `gradient` goes to the first of its greatest pixels."""

    gradient: Tensor


class AttentionBackward(schemas.Attention, name="attention_backward"):
    """Gives the gradients of the queries, the keys and the values, each as [batch, rows, heads, features]."""

    attended: Tensor  # The attention's result.
    gradient: Tensor


class Pointwise(Op, name="pointwise"):
    """A formula of matrices, rows and columns, which broadcast to `sizes`. It may then `reduce` an axis: sum or amax.

    An operand's last axis is its columns, and the others together are its rows.
    """

    a: Tensor
    b: Tensor | None
    c: Tensor | None
    d: Tensor | None
    e: Tensor | None
    f: Tensor | None
    formula: str
    sizes: Ints
    reduce: str
    axis: int
