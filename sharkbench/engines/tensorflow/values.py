"""A tensor of the exported graph, as TensorFlow holds it.

Reshapes and transposes wait until an op needs them. So an image stays NHWC from one convolution to the next, and
nothing stands between a matmul and its activation, where it would keep Grappler from fusing them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import torch

from sharkbench.engines.tensorflow.library import tf

Axes = tuple[int, ...]
MAX_LITERAL_ELEMENTS = 4096
# A graph's collection of each weight, with the name of its placeholder.
WEIGHTS = "weights_to_store"


class Unsupported(Exception):
    """An op is used in a way that is not translated. The message completes "The model uses OP ..."."""


@dataclass(frozen=True)
class Value:
    """`stored` has the elements with their axes in `order`, outermost first, in any shape.

    `rescaled` gives the same value times a gain plus a shift for each channel, if those can go into its weights.
    """

    stored: Any
    shape: Axes
    order: Axes
    rescaled: Callable[[torch.Tensor, torch.Tensor], "Value"] | None = None

    @classmethod
    def of(cls, stored: Any, shape: Sequence[int] | None = None) -> "Value":
        sizes = tuple(stored.shape if shape is None else shape)
        return cls(stored, sizes, tuple(range(len(sizes))))

    @classmethod
    def in_order(cls, stored: Any, order: Axes) -> "Value":
        return cls(stored, tuple(stored.shape[order.index(axis)] for axis in range(len(order))), order)

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.stored.dtype.name)

    def permuted(self, axes: Sequence[int]) -> "Value":
        axes = [axis % len(self.shape) for axis in axes]
        return Value(self.stored, tuple(self.shape[axis] for axis in axes), tuple(map(axes.index, self.order)))

    def elements(self, order: Axes | None = None) -> Any:
        """In this order of axes, or else in PyTorch's, and in any shape."""
        order = tuple(range(len(self.shape))) if order is None else order
        wanted, held = ([axis for axis in each if self.shape[axis] != 1] for each in (order, self.order))
        if wanted == held:
            return self.stored
        whole = reshaped(self.stored, [self.shape[axis] for axis in self.order])
        return tf.transpose(whole, [self.order.index(axis) for axis in order])


# What does not depend on the inputs is a torch tensor or a number.
Operand = Value | torch.Tensor | float


def type_of(dtype: torch.dtype) -> Any:
    return tf.as_dtype(str(dtype).removeprefix("torch."))


def reshaped(tensor: Any, shape: Sequence[int]) -> Any:
    return tensor if tuple(tensor.shape) == tuple(shape) else tf.reshape(tensor, shape)


def shape_of(operand: Operand) -> Axes:
    return tuple(getattr(operand, "shape", ()))


def tensor(operand: Operand, order: Axes | None = None, dtype: torch.dtype | None = None) -> Any:
    """With its axes in `order`. One with fewer axes gains them in front, as in broadcasting."""
    shape = shape_of(operand)
    order = tuple(range(len(shape))) if order is None else order
    shape = (1,) * (len(order) - len(shape)) + shape
    if not isinstance(operand, Value):
        constant = torch.as_tensor(operand, dtype=dtype).detach()
        return _known(constant.reshape(shape).permute(order) if constant.ndim else constant)
    whole = operand if shape == operand.shape else Value.of(operand.elements(), shape)
    return cast(reshaped(whole.elements(order), [shape[axis] for axis in order]), dtype)


def _known(constant: torch.Tensor) -> Any:
    """A weight stays out of the graph, which holds only 2 GiB, and which Grappler and XLA copy many times over."""
    if constant.numel() <= MAX_LITERAL_ELEMENTS:
        return tf.constant(constant.numpy())
    placeholder = tf.compat.v1.placeholder(type_of(constant.dtype), tuple(constant.shape), "weight")
    placeholder.graph.add_to_collection(WEIGHTS, (placeholder.op.name, constant))
    return placeholder


def cast(stored: Any, dtype: torch.dtype | None) -> Any:
    return stored if dtype is None else tf.cast(stored, type_of(dtype))


def rows(value: Value, axes: int = 1) -> Any:
    """As a matrix, each of whose rows has the last `axes`."""
    return reshaped(value.elements(), [prod(value.shape[:-axes]), prod(value.shape[-axes:])])


def elementwise(function: Callable[..., Any], operands: Sequence[Operand], dtypes: Sequence[torch.dtype]) -> Value:
    """In the layout of an operand that has the result's shape, and at best in that of a matmul's result."""
    shape = tuple(torch.broadcast_shapes(*map(shape_of, operands)))
    whole = [each for each in operands if isinstance(each, Value) and each.shape == shape]
    lead = min(whole, key=lambda each: len(each.stored.shape), default=None)
    order = lead.order if lead else tuple(range(len(shape)))
    is_flat = lead and all(each.shape == shape if isinstance(each, Value) else not shape_of(each) for each in operands)

    def placed(operand: Operand, dtype: torch.dtype) -> Any:
        if lead and is_flat and isinstance(operand, Value):
            return cast(reshaped(operand.elements(order), lead.stored.shape), dtype)
        return tensor(operand, order, dtype)

    return Value(function(*map(placed, operands, dtypes)), shape, order)
