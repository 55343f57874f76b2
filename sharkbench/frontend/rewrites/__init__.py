"""The `tuned` recipe's rewrites. Each matches a pattern of ops, and returns how often it applied."""

from collections.abc import Callable, Collection
from functools import partial

from sharkbench.core.recipe import REWRITES
from sharkbench.frontend.graph import Graph
from sharkbench.frontend.legalise import gather_strided_views
from sharkbench.frontend.rewrites.activation import fuse_activation
from sharkbench.frontend.rewrites.attention import fuse_attention
from sharkbench.frontend.rewrites.batch_norm import fold_batch_norm
from sharkbench.frontend.rewrites.bias import fuse_bias
from sharkbench.frontend.rewrites.conv import conv_as_matmul
from sharkbench.frontend.rewrites.copies import drop_copies
from sharkbench.frontend.rewrites.depthwise import slide_depthwise
from sharkbench.frontend.rewrites.group_norm import fuse_group_norm
from sharkbench.frontend.rewrites.layer_norm import fuse_layer_norm
from sharkbench.frontend.rewrites.layout import sink_permutes
from sharkbench.frontend.rewrites.linear import pack_linear
from sharkbench.frontend.rewrites.narrow import narrow_weights
from sharkbench.frontend.rewrites.pool import pool_channels_last
from sharkbench.frontend.rewrites.residual import fuse_residual
from sharkbench.frontend.rewrites.rms_norm import fuse_rms_norm
from sharkbench.frontend.rewrites.scale import fold_scale
from sharkbench.frontend.rewrites.unread_rows import drop_unread_rows
from sharkbench.frontend.rewrites.winograd import conv_as_winograd

# Their names and order are in core, so that a request can be checked without PyTorch.
BY_NAME = {
    rewrite.__name__: rewrite
    for rewrite in (
        conv_as_matmul, conv_as_winograd, drop_copies, drop_unread_rows, fold_batch_norm, fold_scale, fuse_activation,
        fuse_attention, fuse_bias, fuse_group_norm, fuse_layer_norm, fuse_residual, fuse_rms_norm, narrow_weights,
        pack_linear, pool_channels_last, sink_permutes, slide_depthwise,
    )
}  # fmt: skip


def rewrite_passes(disabled: Collection[str] = ()) -> dict[str, Callable[[Graph], int | None]]:
    rewrites = {name: partial(_apply, name) for name in REWRITES if name not in disabled}
    return {"gather_strided_views": gather_strided_views, **rewrites}


def _apply(name: str, graph: Graph) -> int:
    count = BY_NAME[name](graph)
    graph.tidy()
    return count
