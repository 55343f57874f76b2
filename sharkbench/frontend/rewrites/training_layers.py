"""Both passes of a training step's attention, pools, norms and loss, in forms that our kernels take."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, is_plain_float, shape_of, sole_user
from sharkbench.frontend.rewrites.convolutions import pool_settings
from sharkbench.frontend.rewrites.patterns import in_training, replace_by
from sharkbench.frontend.rewrites.strided import find_strided
from sharkbench.frontend.training_ops import ADD_ROWS, ATTENTION_BACKWARD, MAX_POOL_BACKWARD
from sharkbench.frontend.workarounds.gradients import ATTENTION_BACKWARD_OP, additive_mask
from sharkbench.frontend.workarounds.registry import plainly, replace_results

MEAN, SUM = 1, 2  # Of a loss's reductions.
# Up to here, fp32 tells whole numbers apart.
MAX_CLASSES = 2**24


@in_training(ATTENTION_BACKWARD_OP)
def fuse_attention_backward(graph: Graph, node: Node) -> Node | None:
    """It works the softmax out again, so no scores are kept between the passes."""
    given = arguments(node)
    if not all(is_plain_float(given[name]) for name in ("query", "key", "value")):
        return None
    (batch, heads, queries, depth), (_, own_heads, keys, width) = shape_of(given["query"]), shape_of(given["value"])

    def for_each_head(x: Tensor) -> Tensor:
        return x[:, :, None].expand(-1, -1, heads // own_heads, -1, -1).flatten(1, 2)

    def turned_mask(*operands: Any) -> Tensor | None:
        mask = additive_mask(*operands)
        return None if mask is None else mask.view(*[1] * (4 - mask.ndim), *mask.shape).mT

    def by_head(gradient: Tensor, is_shared: bool) -> Tensor:
        return (gradient.unflatten(2, (own_heads, -1)).sum(3) if is_shared else gradient).transpose(1, 2)

    shared = [given[name] for name in ("key", "value")]
    shared = shared if own_heads == heads else [plainly(graph, node, for_each_head, each) for each in shared]
    found = [find_strided(graph, each, may_scale=False) for each in (given["query"], *shared)]
    operands = (
        *(each.base for each in found),
        plainly(graph, node, turned_mask, given["query"], given["key"], given["attn_mask"], given["is_causal"]),
        *(each.layout for each in found),
        [batch, heads, queries, keys, depth, width],
        depth**-0.5 if given["scale"] is None else given["scale"],
        True,
        *(graph.permute(node, given[name], [0, 2, 1, 3]) for name in ("out", "grad_out")),
    )
    are_shared = False, own_heads < heads, own_heads < heads
    return replace_by(graph, node, lambda *each: list(map(by_head, ATTENTION_BACKWARD(*each), are_shared)), *operands)


@in_training(aten.max_pool2d_with_indices_backward.default)
def pool_backward(graph: Graph, node: Node) -> Node | None:
    """It finds each window's greatest pixel again, so the forward pass need not keep their places."""
    given = arguments(node)
    if not is_plain_float(node) or len(shape_of(node)) != 4:
        return None
    settings = pool_settings(given, shape_of(node), shape_of(given["grad_output"]))

    def backward(gradient: Tensor, x: Tensor) -> Tensor:
        return MAX_POOL_BACKWARD(x.movedim(1, -1), *settings, gradient.movedim(1, -1)).movedim(-1, 1)

    return replace_by(graph, node, backward, given["grad_output"], given["self"])


@in_training(aten.index_put.default)
def embedding_backward(graph: Graph, node: Node) -> Node | None:
    """Where the table is tied to another layer, the rows are added to that one's gradient."""
    zeros, (places, *others), rows, accumulates = arguments(node).values()
    is_zeros = zeros.target is aten.full.default and zeros.args[1] == 0 and is_plain_float(node)
    if others or not (is_zeros and accumulates) or dtype_of(places) not in (torch.int32, torch.int64):
        return None
    count, *row = shape_of(node)
    if len(row) != 1 or shape_of(rows) != [*shape_of(places), *row]:
        return None
    end, start = node, None
    if (user := sole_user(node)) and user.target is aten.add.Tensor and arguments(user)["alpha"] == 1:
        other = [each for each in user.all_input_nodes if each is not node]
        end, start = (user, other[0]) if other and shape_of(other[0]) == shape_of(node) else (end, start)

    def added(rows: Tensor, places: Tensor, start: Tensor | None) -> Tensor:
        return ADD_ROWS(rows.reshape(-1, *row), places.reshape(-1), start, count)

    return replace_by(graph, end, added, rows, places, start)


def _mean(x: Tensor, axes: list[int]) -> Tensor:
    return x.sum(axes, keepdim=True) * (1 / math.prod(x.shape[axis] for axis in axes))


def _normalised(x: Tensor, axes: list[int], gain: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    """With the mean, the variance and the reciprocal of the deviation."""
    centred = x - (mean := _mean(x, axes))
    scale = ((variance := _mean(centred * centred, axes)) + eps).rsqrt()
    result = centred * scale if gain is None else centred * scale * gain
    return result if bias is None else result + bias, mean, variance, scale


def _layer_norm(x: Tensor, _: Any, gain: Any, bias: Any, eps: float) -> Any:
    result, mean, _, scale = _normalised(x, [x.ndim - 1], gain, bias, eps)
    return result, mean, scale


def _layer_norm_backward(gradient: Tensor, x: Tensor, _: Any, mean: Tensor, scale: Tensor, gain: Any, *__: Any) -> Any:
    *rows, last = range(x.ndim)
    normal, scaled = (x - mean) * scale, gradient if gain is None else gradient * gain
    of_input = (scaled - _mean(scaled, [last]) - normal * _mean(scaled * normal, [last])) * scale
    return of_input, (gradient * normal).sum(rows), gradient.sum(rows)


def _batch_norm(
    x: Tensor, gain: Any, bias: Any, mean: Tensor, variance: Tensor, _: Any, share: float, eps: float
) -> Any:
    result, *found = _normalised(x.movedim(1, -1), list(range(x.ndim - 1)), gain, bias, eps)
    (own_mean, own_variance, scale), count = (each.flatten() for each in found), x.numel() // x.shape[1]
    unbiased = own_variance * (count / (count - 1))
    running = (old * (1 - share) + new * share for old, new in ((mean, own_mean), (variance, unbiased)))
    return result.movedim(-1, 1), own_mean, scale, *running


def _batch_norm_backward(gradient: Tensor, x: Tensor, gain: Any, *more: Any) -> Any:
    (_, _, mean, scale, *_), axes, count = more, list(range(x.ndim - 1)), x.numel() // x.shape[1]
    gradient, centred = gradient.movedim(1, -1), x.movedim(1, -1) - mean
    of_bias, of_gain = gradient.sum(axes), (gradient * centred).sum(axes) * scale
    of_input = (gradient - of_bias / count - centred * (of_gain * scale / count)) * (
        scale if gain is None else scale * gain
    )
    return of_input.movedim(-1, 1), of_gain, of_bias


NORMS: dict[Any, Any] = {
    aten.native_layer_norm.default: _layer_norm,
    aten.native_layer_norm_backward.default: _layer_norm_backward,
    aten._native_batch_norm_legit_functional.default: _batch_norm,
    aten.native_batch_norm_backward.default: _batch_norm_backward,
}


@in_training(*NORMS)
def spell_out_norms(graph: Graph, node: Node) -> Node | None:
    """As sums and pointwise ops with the channels last, which `fuse_pointwise` joins with their neighbours."""
    given = arguments(node)
    is_usual = len(given.get("normalized_shape", [0])) == 1 and given.get("train", given.get("training", True))
    if not is_usual or len(shape_of(given["input"])) < 2 or not all(map(is_plain_float, node.all_input_nodes)):
        return None
    return replace_by(graph, node, NORMS[node.target], *given.values())


@in_training(aten._log_softmax_backward_data.default)
def fuse_cross_entropy(graph: Graph, node: Node) -> Node | None:
    """Of all the tensors as large as the logits, only they and their gradient are left."""
    picking, logs = node.all_input_nodes
    if (picking.target, logs.target) != (aten.nll_loss_backward.default, aten._log_softmax.default) or not sole_user(
        picking
    ):
        return None
    given, losses = arguments(picking), [each for each in logs.users if each not in (node, picking)]
    is_of_rows = len(shape_of(logs)) == 2 and logs.args[1] in (1, -1) and shape_of(logs)[1] < MAX_CLASSES
    if (
        [each.target for each in losses] != [aten.nll_loss_forward.default]
        or not is_of_rows
        or not is_plain_float(logs)
    ):
        return None
    (loss,), logits = losses, logs.args[0]
    # The forward pass's labels have been checked.
    labels, settings = loss.args[1], [given[name] for name in ("weight", "reduction", "ignore_index")]
    total, count, peak, log_sum, weights = plainly(graph, loss, _cross_entropy, logits, labels, *settings)
    backward = partial(_cross_entropy_backward, reduction=given["reduction"])
    result = replace_by(graph, node, backward, given["grad_output"], logits, labels, count, peak, log_sum, weights)
    graph.erase_unused(picking)
    replace_results(graph, loss, [total, count])
    return result


def _cross_entropy(logits: Tensor, labels: Tensor, class_weights: Any, reduction: int, ignored: int) -> Any:
    peak, counts = logits.amax(1, keepdim=True), labels != ignored
    log_sum, places = (logits - peak).exp().sum(1, keepdim=True).log(), torch.where(counts, labels, 0)
    weights = counts.float() if class_weights is None else counts.float() * class_weights.index_select(0, places)
    losses = torch.where(counts, (log_sum - (logits.gather(1, places[:, None]) - peak))[:, 0] * weights, 0.0)
    total = {MEAN: losses.sum() / weights.sum(), SUM: losses.sum()}.get(reduction, losses)
    return total, weights.sum(), peak, log_sum, weights


def _cross_entropy_backward(gradient: Tensor, logits: Tensor, labels: Tensor, *kept: Tensor, reduction: int) -> Tensor:
    count, peak, log_sum, weights = kept
    factors = torch.where(weights != 0, weights * (gradient / count if reduction == MEAN else gradient), 0.0)
    chances, classes = (logits - peak - log_sum).exp(), torch.arange(logits.shape[1]).float()
    return torch.where(classes == labels.float()[:, None], chances - 1, chances) * factors[:, None]
