"""torchvision's `batched_nms` branches in Python on its number of boxes, which may depend on values."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def exportable_batched_nms() -> Iterator[None]:
    """Its code is swapped, since models have imported the function by name."""
    function = getattr(sys.modules.get("torchvision.ops.boxes"), "batched_nms", _batched_nms)
    own, function.__code__ = function.__code__, _batched_nms.__code__
    try:
        yield
    finally:
        function.__code__ = own


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Each class is moved aside. Up to 1,000 boxes torchvision does so too, with no room for negative places."""
    places = torch.cat([boxes.flatten(), boxes.new_zeros(1)])
    room = places.max() + 1 - places.min() * (torch.full((), boxes.shape[0]) > 1000)
    return torch.ops.torchvision.nms(boxes + (idxs.to(boxes) * room).unsqueeze(1), scores, iou_threshold)
