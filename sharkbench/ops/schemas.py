"""The schemas of the named ops. They are part of the Program format, so none ever changes.

Images are channels-last, padding is [top, bottom, left, right], and an activation is a formula. Any tensor may be
narrower than fp32, and is then widened. The result is rounded to the type of the residual, or of the first operand.

A KV cache is [rows, heads, slots, features], and is state of the module, known by its name in the Signature. A token's
slot is its position, so padding takes none. Where an op has fewer rows than the cache, each stands for the first of
its share; where it has more, they share the cache's rows evenly. An op that gives a cache also gives it its type.
"""

from typing import Any

from sharkbench.ops.op import Ints, Op, Tensor
from sharkbench.ops.winograd import TAPS

# Of a key and a value together. The kernels keep a head's queries and results on the stack.
MAX_HEAD_FEATURES = 768


def _slid(op: Any, window: Ints, channels: int) -> Ints:
    """The shape that a window leaves of the image `x`."""
    padding = getattr(op, "padding", (0,) * 4)
    sides = (
        (op.x[1 + axis] + sum(padding[2 * axis :][:2]) - (window[axis] - 1) * op.dilation[axis] - 1) // op.stride[axis]
        for axis in range(2)
    )
    return op.x[0], *(side + 1 for side in sides), channels


class Linear(Op, name="linear"):
    x: Tensor  # [rows, in]
    weight: Tensor  # [out, in]
    bias: Tensor | None
    residual: Tensor | None
    activation: str


class Conv(Linear, name="conv"):
    """`x` is an image, and `weight` is [out, kh, kw, in / groups]."""

    stride: Ints
    dilation: Ints
    groups: int

    def dynamic_shape(self, declared: Ints) -> Ints:
        return _slid(self, self.weight[1:], declared[-1])


class QuantisedLinear(Op, name="quantised_linear"):
    x: Tensor  # A kernel may round it to 8 bits or more.
    weight: Tensor  # int8
    scales: Tensor  # [blocks of channels, out]
    bias: Tensor | None
    residual: Tensor | None
    activation: str


class QuantisedConv(QuantisedLinear, name="quantised_conv"):
    stride: Ints
    dilation: Ints
    groups: int

    def dynamic_shape(self, declared: Ints) -> Ints:
        return _slid(self, self.weight[1:], declared[-1])


class SmoothedLinear(QuantisedLinear, name="smoothed_linear"):
    """`x` is first multiplied by SmoothQuant's factors. With its outliers gone, a kernel may round it to 7 bits."""

    smoothing: Tensor  # [in]


class FakeQuantise(Op, name="fake_quantise"):
    """Rounds to the nearest of 256 whole multiples of a step."""

    x: Tensor
    grid: Tensor  # [2]: the step, and the least multiple.


class DynamicGrid(Op, name="dynamic_grid"):
    """The grid that just spans `x` and zero, as ONNX's DynamicQuantizeLinear chooses it."""

    x: Tensor

    def dynamic_shape(self, declared: Ints) -> Ints:
        return declared


class IntegerLinear(QuantisedLinear, name="integer_linear"):
    """Of a model that comes quantised. `x` is rounded as by `fake_quantise`, or with no `grid` not at all."""

    grid: Tensor | None
    weight_sums: Tensor | None  # [out]: of the scaled weights.


class IntegerConv(IntegerLinear, name="integer_conv"):
    stride: Ints
    dilation: Ints
    groups: int

    def dynamic_shape(self, declared: Ints) -> Ints:
        return _slid(self, self.weight[1:], declared[-1])


class AnyMatmul(IntegerConv):
    """The operands of the matmuls above, for code that serves them all. A linear layer has a 1x1 window."""

    scales: Tensor | None = None
    smoothing: Tensor | None = None
    grid: Tensor | None = None
    weight_sums: Tensor | None = None
    stride: Ints = (1, 1)
    dilation: Ints = (1, 1)
    groups: int = 1


MATMULS = (Linear, Conv, QuantisedLinear, QuantisedConv, IntegerLinear, IntegerConv, SmoothedLinear)


class RoutedLinear(Op, name="routed_linear"):
    x: Tensor  # [rows, in]
    weight: Tensor  # [experts, out, in]
    experts: Tensor  # Each row's.


class BlockRows(Op, name="block_rows"):
    """The values that integers of a few `bits` stand for, laid out as ops/planes.py says.

    With `smoothing`, each scaled block is then multiplied by Sylvester's Hadamard matrix, and each channel by that.
    """

    weight: Tensor  # [rows, words]
    scales: Tensor  # [rows, blocks]
    smoothing: Tensor | None  # [channels]
    bits: int

    def dynamic_shape(self, declared: Ints) -> Ints:
        return self.weight[0], declared[-1]


class BlockLinear(Op, name="block_linear"):
    """Of weights as `block_rows` takes them. A kernel may smooth and rotate `x` instead, and round it to 8 bits.

    First `x` is multiplied by the `gate`; with an `eps`, it goes through an RMS norm; and it is multiplied by `gain`.
    """

    x: Tensor
    weight: Tensor
    scales: Tensor
    smoothing: Tensor | None
    bits: int
    bias: Tensor | None
    residual: Tensor | None
    activation: str
    gate: Tensor | None  # Like `x`.
    gain: Tensor | None  # [in]
    eps: float


class RoutedBlockLinear(BlockLinear, name="routed_block_linear"):
    """`weight` and `scales` have a first axis more, from which each row takes its expert's."""

    experts: Tensor


class Depthwise(Op, name="depthwise"):
    x: Tensor
    filters: Tensor  # [kh, kw, channels]
    bias: Tensor | None
    residual: Tensor | None
    activation: str
    stride: Ints
    dilation: Ints
    padding: Ints

    def dynamic_shape(self, declared: Ints) -> Ints:
        return _slid(self, self.filters, declared[-1])


class MaxPool(Op, name="max_pool"):
    x: Tensor
    window: Ints
    stride: Ints
    dilation: Ints
    padding: Ints

    def dynamic_shape(self, declared: Ints) -> Ints:
        return _slid(self, self.window, declared[-1])


class WinogradInput(Op, name="winograd_input"):
    """Gives [images, tiles down, tiles across, points * channels], where a tile is `outputs` pixels each way."""

    x: Tensor
    outputs: int
    padding: Ints

    def dynamic_shape(self, declared: Ints) -> Ints:
        sides = (self.x[1 + axis] + sum(self.padding[2 * axis :][:2]) - TAPS + 1 for axis in range(2))
        return self.x[0], *((side - 1) // self.outputs + 1 for side in sides), declared[-1]


class WinogradOutput(Op, name="winograd_output"):
    x: Tensor
    bias: Tensor | None
    residual: Tensor | None
    activation: str
    outputs: int
    image_size: Ints

    def dynamic_shape(self, declared: Ints) -> Ints:
        return self.x[0], *self.image_size, declared[-1]


class LayerNorm(Op, name="layer_norm"):
    x: Tensor  # [rows, width]
    gain: Tensor | None
    bias: Tensor | None
    eps: float


class RmsNorm(Op, name="rms_norm"):
    x: Tensor  # [rows, width]
    gain: Tensor | None
    eps: float


class GroupNorm(Op, name="group_norm"):
    x: Tensor  # [images, pixels, channels]
    gain: Tensor | None
    bias: Tensor | None
    activation: str
    groups: int
    eps: float


class Attention(Op, name="attention"):
    """A layout finds [batch, heads, rows, features] in its flattened tensor: an offset, then three strides."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None  # Added to the scores. It broadcasts to [batch, heads, keys, queries].
    query_layout: Ints
    key_layout: Ints
    value_layout: Ints
    sizes: Ints
    scale: float
    zero_if_all_masked: bool

    def dynamic_shape(self, declared: Ints) -> Ints:
        batch, heads, queries, _keys, _depth, width = self.sizes
        return batch, queries, heads, width


class CachedAttention(Op, name="cached_attention"):
    """A query sees the slots of the KV cache up to its position. Padding gives zeros."""

    query: Tensor  # [rows, tokens, heads, features], like the result.
    key: Tensor
    value: Tensor
    positions: Tensor
    bias: Tensor | None  # [heads, slots]
    sinks: Tensor | None  # For each head one more score, with no value.
    scale: float
    window: int
    softcap: float


class ReadCache(Op, name="read_cache"):
    is_stateful = True
    positions: Tensor  # Not read. It keeps the result from passing for a constant.
    name: str
    shape: Ints


class UpdateCache(Op, name="update_cache"):
    """Writes [rows, tokens, heads, features] in place at [rows, tokens] positions, and gives the cache."""

    is_stateful = True
    x: Tensor
    positions: Tensor
    name: str
    shape: Ints


class Rotary(Op):
    """The operands that rotate each head of [rows, tokens, heads, features] first, after an RMS norm if `eps` is set.

    Of the features that `cos` covers, each in the first half turns with its peer in the second.
    """

    cos: Tensor  # [rows, tokens, features or fewer]
    sin: Tensor
    gain: Tensor | None  # [features]
    eps: float


class RotaryAttention(Rotary, CachedAttention, name="rotary_attention"):
    """It rotates the queries."""


class RotaryUpdateCache(Rotary, UpdateCache, name="rotary_update_cache"):
    """It rotates the keys."""


class CopyCacheRows(Op, name="copy_cache_rows"):
    """Each row takes the first `lengths` slots of its source, and a source keeps its own. Gives `sources`."""

    is_stateful = True
    sources: Tensor
    lengths: Tensor
    name: str
    shape: Ints


class RefuseIndex(Op, name="refuse_index"):
    """Unless `number` is 0, the module fails with that line of `messages`, counting from 1. Gives `number`."""

    number: Tensor
    messages: str


class ReadState(Op, name="read_state"):
    """A state as the last call left it. `start` gives its type, and is the weight that it begins as, or zeros."""

    is_stateful = True
    start: Tensor
    name: str


class WriteState(Op, name="write_state"):
    """Gives `x`, and keeps it for the next call."""

    is_stateful = True
    x: Tensor
    name: str


class Barrier(Op, name="barrier"):
    """Gives `x`. The scratch memory of what came before may be freed here."""

    x: Tensor


class Elementwise(Op, name="elementwise"):
    """ATen's `function` of one or two tensors of one shape and type, which the result has too."""

    x: Tensor
    y: Tensor | None
    function: str

    def dynamic_shape(self, declared: Ints) -> Ints:
        return self.x


class BitCast(Op, name="bit_cast"):
    """The same bits as PyTorch's `dtype`, which has as many."""

    x: Tensor
    dtype: str

    def dynamic_shape(self, declared: Ints) -> Ints:
        return self.x


class Scatter(Op, name="scatter"):
    """Gives the matrix `x` with each of `rows` in its place, or joined to what is there: sum, prod, amax or amin."""

    x: Tensor
    places: Tensor
    rows: Tensor
    reduce: str

    def dynamic_shape(self, declared: Ints) -> Ints:
        return self.x


class StackRow(Op, name="stack_row"):
    """Gives `stack` with `row` in place `number`. A loop carries it, uses it for nothing else, and writes every row."""

    stack: Tensor
    row: Tensor
    number: int


# For each cell, the blocks of rows in its weights, in PyTorch's order.
GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


class Recurrence(Op, name="recurrence"):
    """One direction of a recurrent layer. Gives each step's hidden state, and after those the last of each `start`."""

    x: Tensor  # [steps, batch, gates * hidden]: what the layer's input adds to each gate.
    weight: Tensor  # [gates * hidden, hidden]
    bias: Tensor | None  # Added to the product with `weight`.
    start: Tensor  # [1, batch, hidden]; or [2, batch, hidden], with an LSTM's cell state second.
    cell: str
    is_reversed: bool

    def dynamic_shape(self, declared: Ints) -> Ints:
        return self.x[0] + self.start[0], self.x[1], declared[-1]
