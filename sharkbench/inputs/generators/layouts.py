"""The shapes that a model's main input may have where no processor of ours makes it. The config's fields give them."""

import math
from typing import Any

from sharkbench.core.signature import BATCH, HEIGHT, LENGTH, WIDTH
from sharkbench.inputs.generators.base import Layout, Request

# Of one image, and of all the batch's images in a row.
PATCHES, ALL_PATCHES = "patches", "all patches"
FEATURE_WIDTHS = (
    "num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel", "input_feat_size", "hidden_size",
)  # fmt: skip
MERGES = ("spatial_merge_size", "merge_size", "merge_kernel_size", "window_kernel_size", "pooling_kernel_size")


def setting(config: Any, *names: str, default: Any = None) -> Any:
    """The first that the config has. Of a list, as of a height and a width, its last item."""
    value = next((value for name in names if (value := getattr(config, name, None))), default)
    return value[-1] if isinstance(value, (list, tuple)) else value


def channels_of(config: Any) -> int:
    return setting(config, "num_channels", "in_channels", "in_chans", default=3)


def frames_of(config: Any) -> int | None:
    return setting(getattr(config, "vision_config", config), "num_frames", "frames_per_clip")


def video_layouts(config: Any) -> list[Layout]:
    return [(BATCH, frames_of(config) or 1, channels_of(config), HEIGHT, WIDTH)]


def patch_layouts(config: Any, is_batched: bool) -> list[Layout]:
    side, frames = setting(config, "patch_size"), setting(config, "temporal_patch_size", "patch_temporal", default=1)
    patch = channels_of(config), side, side
    if is_batched:
        return [(BATCH, PATCHES, math.prod(patch))]
    return [(ALL_PATCHES, *each) for each in ((frames * math.prod(patch),), patch, patch[::-1])]


def waveform_layouts(config: Any) -> list[Layout]:
    return [(BATCH, LENGTH), (BATCH, setting(config, "audio_channels", default=1), LENGTH)]


def feature_layouts(config: Any, layer_widths: list[int]) -> list[Layout]:
    """`layer_widths` are what the model's layers take, from the first on."""
    configs = [config, *(getattr(config, name, None) for name in config.sub_configs)]
    named = [setting(each, name) for name in FEATURE_WIDTHS for each in configs]
    widths = list(dict.fromkeys(filter(None, (*named[: -len(configs)], *layer_widths, *named))))
    return [each for size in widths for each in ((BATCH, LENGTH, size), (BATCH, size, LENGTH))]


def series_layouts(config: Any) -> list[Layout]:
    steps = config.context_length + max(getattr(config, "lags_sequence", None) or [0])
    return [(BATCH, steps, setting(config, "num_input_channels", "input_size", default=1)), (BATCH, steps)]


def grid_of(request: Request) -> tuple[int, int]:
    """An image's rows and columns of patches, in whole groups of those that the model merges."""
    side, merge = setting(request.config, "patch_size"), setting(request.config, *MERGES, default=1)
    rows, columns = (max(size // (side * merge), 1) * merge for size in request.image_size)
    return rows, columns


def shape_of(layout: Layout, request: Request) -> tuple[int, ...]:
    sizes = {BATCH: request.batch_size, LENGTH: request.seq_len}
    sizes[HEIGHT], sizes[WIDTH] = request.image_size
    if {PATCHES, ALL_PATCHES} & set(layout):
        sizes[PATCHES] = math.prod(grid_of(request))
        sizes[ALL_PATCHES] = sizes[PATCHES] * request.batch_size
    return tuple(sizes[each] if isinstance(each, str) else each for each in layout)
