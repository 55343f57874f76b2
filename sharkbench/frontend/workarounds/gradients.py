"""The ops of a backward pass that capture keeps whole, where no rewrite has taken them."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx import Node

from sharkbench.errors import RequestError
from sharkbench.frontend.graph import aten
from sharkbench.frontend.training_ops import attention_gradients
from sharkbench.frontend.workarounds.bags import MODES, bags_of
from sharkbench.frontend.workarounds.registry import around, instead_of, op_of, per_axis

ATTENTION_BACKWARD_OP = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
# The rewrites of a training step start from these.
KEPT_FOR_TRAINING = (
    aten._log_softmax_backward_data.default,
    aten._native_batch_norm_legit_functional.default,
    aten.native_batch_norm_backward.default,
    aten.native_layer_norm_backward.default,
    aten.nll_loss_backward.default,
    aten.nll_loss_forward.default,
)


@around(*KEPT_FOR_TRAINING)
def losses_and_norms(node: Node, given: dict[str, Any]) -> Any:
    return decomposition_table[op_of(node)](*given.values())


def additive_mask(query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor | None:
    if not is_causal:
        return mask
    is_seen = torch.arange(query.shape[-2])[:, None] >= torch.arange(key.shape[-2])
    return torch.where(is_seen, 0.0 if mask is None else mask, -math.inf)


@around(ATTENTION_BACKWARD_OP)
def attention_backward(node: Node, given: dict[str, Any]) -> Any:
    query, key, value = given["query"], given["key"], given["value"]
    mask, sharing = additive_mask(query, key, given["attn_mask"], given["is_causal"]), query.shape[1] // key.shape[1]
    scale = query.shape[-1] ** -0.5 if given["scale"] is None else given["scale"]
    keys, values = (each[:, :, None].expand(-1, -1, sharing, -1, -1).flatten(1, 2) for each in (key, value))
    of_query, *others = attention_gradients(given["grad_out"], query, keys, values, mask, scale)
    return of_query, *(each.unflatten(1, (-1, sharing)).sum(2) for each in others)


@instead_of(aten.convolution_backward.default)
def convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *settings: Any) -> Any:
    """Both gradients are convolutions too. The weight's has the batch for its channels."""
    stride, padding, dilation, is_transposed, _, groups, wanted = settings
    stride, padding, dilation = (per_axis(each, x.ndim - 2) for each in (stride, padding, dilation))
    zeros, found = [0] * len(stride), list[Tensor | None]([None] * 3)
    wide, narrow = (gradient, x) if is_transposed else (x, gradient)
    if wanted[0]:
        axes = zip(wide.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
        spare = [(side + 2 * pad - gap * (taps - 1) - 1) % step for side, taps, step, pad, gap in axes]
        extra = zeros if is_transposed else spare
        found[0] = aten.convolution.default(
            gradient, weight, None, stride, padding, dilation, not is_transposed, extra, groups
        )
    if wanted[1]:
        images = wide.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        sums = aten.convolution.default(
            images, narrow.transpose(0, 1), None, dilation, padding, stride, False, zeros, groups
        )
        found[1] = sums[(..., *map(slice, weight.shape[2:]))].transpose(0, 1)
    if wanted[2]:
        found[2] = gradient.sum([0, *range(2, x.ndim)])
    return found


@instead_of(aten.max_pool2d_with_indices_backward.default)
def max_pool_backward(gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    places = settings[-1].flatten(-2)
    return torch.zeros_like(x).flatten(-2).scatter_add(-1, places, gradient.flatten(-2)).view(x.shape)


@instead_of(aten.avg_pool2d_backward.default)
def average_pool_backward(
    gradient: Tensor, x: Tensor, window: Any, stride: Any, padding: Any, *settings: Any
) -> Tensor:
    """Each axis is a product with a matrix that says which pixels a window holds."""
    _, counts_padding, divisor = settings
    matrices = []
    for axis, taps, step, pad in zip(
        (-2, -1), *(per_axis(each, 2) for each in (window, stride or window, padding)), strict=True
    ):
        starts, places = torch.arange(gradient.shape[axis])[:, None] * step - pad, torch.arange(x.shape[axis])
        is_held = (places >= starts) & (places < starts + taps)
        counts = (
            (starts + taps).clamp(max=len(places) + pad) - starts if counts_padding else is_held.sum(1, keepdim=True)
        )
        matrices.append(is_held / (1 if divisor else counts))
    return matrices[0].T @ gradient @ matrices[1] / (divisor or 1)


RESIZES = {
    getattr(aten, f"{name}_backward").default: getattr(aten, name).default
    for name in ("upsample_nearest2d", "_upsample_nearest_exact2d", "upsample_bilinear2d", "upsample_bicubic2d")
}


@around(*RESIZES)
def resize_backward(node: Node, given: dict[str, Any]) -> Tensor:
    """Likewise. Each matrix is what the resize makes of the identity."""
    gradient, sizes, (*_, height, width), *settings, by_lines, by_columns = given.values()
    lines, columns = (
        RESIZES[node.target](torch.eye(side).view(side, 1, side, 1), [size, 1], *settings, scale, None).view(side, size)
        for side, size, scale in ((height, sizes[0], by_lines), (width, sizes[1], by_columns))
    )
    return lines @ gradient @ columns.T


@instead_of(aten._adaptive_avg_pool2d_backward.default)
def adaptive_pool_backward(gradient: Tensor, x: Tensor) -> Tensor:
    matrices = []
    for count, side in zip(gradient.shape[-2:], x.shape[-2:], strict=True):
        numbers, places = torch.arange(count)[:, None], torch.arange(side)
        is_held = (places >= numbers * side // count) & (places < -(-(numbers + 1) * side // count))
        matrices.append(is_held / is_held.sum(1, keepdim=True))
    return matrices[0].T @ gradient @ matrices[1]


def _bag_backward(gradient: Tensor, ids: Tensor, offsets: Tensor, *settings: Any) -> Tensor:
    _, _, _, table_rows, by_frequency, mode, _, weights, *padding = settings
    if by_frequency or MODES[mode] == "amax":
        raise RequestError('An EmbeddingBag trains with mode "sum" or "mean", and without scale_grad_by_freq.')
    rows, bags = _bags_gradients(gradient, ids, offsets, *padding)
    if MODES[mode] == "mean":
        sizes = gradient.new_zeros(len(gradient) + 1).index_add(0, bags, gradient.new_ones(len(ids)))
        rows = rows / sizes[bags, None]
    rows = rows if weights is None else rows * weights[:, None]
    return aten.embedding_dense_backward(rows, ids.long(), table_rows, -1, False)


def _bag_weights_backward(gradient: Tensor, table: Tensor, ids: Tensor, offsets: Tensor, *settings: Any) -> Tensor:
    return (_bags_gradients(gradient, ids, offsets, *settings[2:])[0] * table[ids]).sum(1)


def _bags_gradients(gradient: Tensor, ids: Tensor, offsets: Tensor, padding: int = -1) -> tuple[Tensor, Tensor]:
    """For each id, its bag's gradient and that bag."""
    bags = bags_of(ids, offsets, len(gradient), padding)
    return torch.cat([gradient, torch.zeros_like(gradient[:1])])[bags], bags


def _weight_norm_backward(gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, _: int) -> Any:
    of_length = (gradient * direction).sum_to_size(length.shape) / norms
    return length / norms * (gradient - direction * of_length / norms), of_length


# Backward ops that PyTorch has no decomposition of.
TRACED_AS = {
    aten._embedding_bag_backward.default: _bag_backward,
    aten._embedding_bag_per_sample_weights_backward.default: _bag_weights_backward,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
}
