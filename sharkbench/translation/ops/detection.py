"""The ops of object detectors."""

from typing import Any

import torch
from torch import Tensor

from sharkbench.translation.regions import repeat_while
from sharkbench.translation.table import op
from sharkbench.translation.values import Untranslatable


@op("NonMaxSuppression")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Each round drops the boxes that a kept one covers, until nothing changes. That is the greedy result."""
    if most is None:
        return torch.zeros(0, 3, dtype=torch.int64)
    one, other = boxes[..., :2], boxes[..., 2:]
    corners = (one - other / 2, one + other / 2) if center_point_box else (one.minimum(other), one.maximum(other))
    is_candidate = (
        torch.ones_like(scores, dtype=torch.bool) if least_score is None else scores > least_score.reshape(())
    )
    places = is_candidate.nonzero()
    image, kind, box = places.unbind(1)
    low, high, own = corners[0][image, box], corners[1][image, box], scores[image, kind, box]
    group, numbers = image * scores.shape[1] + kind, torch.arange(places.shape[0])
    is_better = (own > own[:, None]) | ((own == own[:, None]) & (numbers < numbers[:, None]))
    precedes = (group == group[:, None]) & is_better
    sides = [
        (high[:, None, axis].minimum(high[:, axis]) - low[:, None, axis].maximum(low[:, axis])).clamp(min=0)
        for axis in (0, 1)
    ]
    shared, areas = sides[0] * sides[1], (high[:, 0] - low[:, 0]) * (high[:, 1] - low[:, 1])
    covers = precedes & (shared / (areas[:, None] + areas - shared) > (0 if overlap is None else overlap.reshape(())))

    def step(covers: Tensor, _: Tensor, kept: Tensor) -> list[Tensor]:
        still = (torch.where(covers, kept, 0).sum(1) == 0).long()
        return [(still != kept).long().sum() > 0, still]

    kept = repeat_while(step, covers, [torch.ones((), dtype=torch.bool), torch.ones_like(numbers)])[1]
    kept = torch.where(torch.where(precedes, kept, 0).sum(1) < most.reshape(()), kept, 0)
    ranks = (precedes | (group < group[:, None])).long().sum(1)
    order = ranks.scatter(0, ranks, numbers)
    return places.index_select(0, order.index_select(0, kept.index_select(0, order).nonzero()[:, 0]))


@op("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Any:
    if sampling_ratio < 1:
        raise Untranslatable("samples each box as often as its size asks. Set sampling_ratio")
    is_centred = coordinate_transformation_mode == "half_pixel"
    start, end = (boxes * spatial_scale - 0.5 * is_centred).flip(1).chunk(2, 1)[::-1]
    extent = end - start if is_centred else (end - start).clamp(min=1)
    lines, columns = (
        _neighbours(
            start[:, axis, None]
            + extent[:, axis, None] * (torch.arange(count * sampling_ratio) + 0.5) / (count * sampling_ratio),
            x.shape[axis + 2],
        )
        for axis, count in enumerate((output_height, output_width))
    )
    pixels, images = x.permute(0, 2, 3, 1), images.long()[:, None, None]
    corners = torch.stack(
        [
            pixels[images, line[:, :, None], column[:, None]] * (down[:, :, None] * across[:, None])[..., None]
            for line, down in lines
            for column, across in columns
        ]
    )
    samples = corners.amax(0) if mode == "max" else corners.sum(0)
    bins = samples.unflatten(2, (output_width, sampling_ratio)).unflatten(1, (output_height, sampling_ratio))
    return (bins.amax((2, 4)) if mode == "max" else bins.mean((2, 4))).permute(0, 3, 1, 2)


def _neighbours(places: Tensor, size: Any) -> list[tuple[Tensor, Tensor]]:
    """The two samples around each place, with their weights. A place far outside has none."""
    is_near, inside = (places >= -1) & (places <= size), places.clamp(0, size - 1)
    first, share = inside.floor().long(), inside - inside.floor()
    return [
        ((first + at).clamp(0, size - 1), torch.where(is_near, weight, 0))
        for at, weight in enumerate((1 - share, share))
    ]


@op("RoiAlign")
def roi_align_at_corners(x: Tensor, boxes: Tensor, images: Tensor, **settings: Any) -> Any:
    return roi_align(x, boxes, images, coordinate_transformation_mode="output_half_pixel", **settings)
