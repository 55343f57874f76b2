"""PyTorch's channels_last layout, which its convolutions often run faster in."""

from typing import Any

import torch
from torch import nn

# By the rank of a convolution's weights. There is no such layout for one dimension.
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def has_convolutions(model: nn.Module) -> bool:
    """Told by the weights, since a saved graph has no layer types. A patch embedding is only a matmul."""
    return any(
        weight.ndim in FORMATS and len(weight) > 1 and not _embeds_patches(layer)
        for layer in model.modules()
        for weight in layer.parameters(recurse=False)
    )


def to_channels_last(model: nn.Module) -> None:
    """In place. The first convolution converts its input to match, and later ops keep the layout."""
    for weight in model.parameters():
        if weight.ndim in FORMATS:
            weight.data = weight.data.to(memory_format=FORMATS[weight.ndim])


def _embeds_patches(layer: Any) -> bool:
    return isinstance(layer, (nn.Conv2d, nn.Conv3d)) and layer.stride == layer.kernel_size and max(layer.stride) > 1
