"""Resizing and sampling of images."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from sharkbench.translation.table import op
from sharkbench.translation.values import Constant, Numbers, Sizes
from sharkbench.workloads.propagation import really

ROUNDINGS = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda x: (x - 0.5).ceil(),
    "round_prefer_ceil": lambda x: (x + 0.5).floor(),
}
# A scale in fp32 stands for a fraction whose denominator is at most this.
MAX_DENOMINATOR = 1024


@dataclass(frozen=True)
class _Resampler:
    mode: str
    transformation: str
    nearest_mode: str
    cubic_coeff_a: float
    antialias: int
    exclude_outside: int

    def places(self, size: Any, count: Any, scale: float | None, crop: tuple[float, float]) -> Tensor:
        """Where each result lies among `size` samples. In fp32, as ONNX Runtime decides its ties."""
        steps, before, after = torch.arange(count).float(), torch.full((), size).float(), torch.full((), count).float()
        factor, how = after / before if scale is None else torch.full((), scale), self.transformation
        if how in ("align_corners", "tf_crop_and_resize"):
            (start, end), last = crop if how == "tf_crop_and_resize" else (0, 1), before - 1
            alone = 0 if how == "align_corners" else (start + end) / 2 * last
            return torch.where(after > 1, start * last + steps * (end - start) * last / (after - 1), alone)
        centred = (steps + 0.5) / factor
        return {
            "asymmetric": lambda: steps / factor,
            "half_pixel": lambda: centred - 0.5,
            "half_pixel_symmetric": lambda: before / 2 * (1 - after / (before * factor)) + centred - 0.5,
            "pytorch_half_pixel": lambda: torch.where(after > 1, centred - 0.5, 0),
            "tf_half_pixel_for_nn": lambda: centred,
        }[how]()

    def taps(self, size: Any, count: Any, scale: float | None, crop: tuple[float, float]) -> list[Tensor]:
        """Each result's samples and their weights, and whether it lies outside."""
        places = self.places(size, count, scale, crop)
        is_outside = (places < 0) | (places > size - 1)
        if self.mode == "nearest":
            return [ROUNDINGS[self.nearest_mode](places).long().clamp(0, size - 1)[None], places[None], is_outside]
        squeeze = min(scale or count / size, 1) if self.antialias else 1
        reach = math.ceil((2 if self.mode == "cubic" else 1) / squeeze)
        samples = places.floor() + torch.arange(1 - reach, reach + 1)[:, None]
        gaps, a = (samples - places).abs() * squeeze, self.cubic_coeff_a
        weights = (1 - gaps).clamp(min=0)
        if self.mode == "cubic":
            far = torch.where(gaps < 2, (((gaps - 5) * gaps + 8) * gaps - 4) * a, 0)
            weights = torch.where(gaps <= 1, ((a + 2) * gaps - (a + 3)) * gaps * gaps + 1, far)
        if self.exclude_outside:
            weights = torch.where((samples < 0) | (samples > size - 1), 0, weights)
        return [samples.long().clamp(0, size - 1), weights / weights.sum(0), is_outside]

    def along(self, x: Tensor, axis: int, count: Any, scale: float | None, crop: Any, outside: float) -> Tensor:
        if isinstance(count, int) and isinstance(x.shape[axis], int):
            size = x.shape[axis]
            with really():
                arrays = [each.numpy() for each in self.taps(size, count, scale, crop)]
            samples, weights, is_outside = (Constant.of(each).tensor() for each in arrays)
        else:
            samples, weights, is_outside = self.taps(x.shape[axis], count, scale, crop)
        spread = (-1, *[1] * (x.ndim - 1 - axis))
        result: Any
        result, *others = (x.index_select(axis, each) for each in samples.unbind())
        if others:
            result = sum(
                each * weight.reshape(spread) for each, weight in zip([result, *others], weights.unbind(), strict=True)
            )
        return (
            torch.where(is_outside.reshape(spread), outside, result)
            if self.transformation == "tf_crop_and_resize"
            else result
        )

    def as_pytorch(self, x: Tensor, counts: list[Any], scales: list[float | None]) -> Tensor | None:
        """The forms that exporters write, which the rewrites keep channels-last."""
        if x.ndim != 4 or self.antialias or self.exclude_outside or not x.is_floating_point():
            return None
        are_whole = all(scale is not None and scale.is_integer() for scale in scales)
        if (self.mode, self.transformation, self.nearest_mode) == ("nearest", "asymmetric", "floor") and are_whole:
            return F.interpolate(x, counts)
        is_linear = self.mode == "linear" and (are_whole or scales == [None, None])
        if is_linear and self.transformation in ("half_pixel", "align_corners"):
            return F.interpolate(x, counts, mode="bilinear", align_corners=self.transformation == "align_corners")
        return None


@op("Resize", since=11)
def resize(
    x: Tensor,
    roi: Numbers | None = None,
    scales: Numbers | None = None,
    sizes: Sizes | None = None,
    *,
    axes: list[int] | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    how = _Resampler(mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a, antialias, exclude_outside)
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    old, factors = [x.shape[axis] for axis in axes], scales or [None] * len(axes)
    if scales:
        sizes = list(map(_scaled, old, scales))
    elif sizes and keep_aspect_ratio_policy != "stretch":
        factor = (min if keep_aspect_ratio_policy == "not_larger" else max)(map(Fraction, sizes, old))
        sizes, factors = [math.floor(factor * size + Fraction(1, 2)) for size in old], [float(factor)] * len(axes)
    assert sizes
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    crops = list(zip(roi, roi[len(axes) :], strict=False)) if roi and is_cropped else [(0, 1)] * len(axes)
    changed = {
        axis: (count, factor, crop)
        for axis, size, count, factor, crop in zip(axes, old, sizes, factors, crops, strict=True)
        if crop != (0, 1) or factor not in (None, 1) or not statically_known_true(size == count)
    }
    if sorted(changed) == [2, 3]:
        (height, down, _), (width, across, _) = changed[2], changed[3]
        if (result := how.as_pytorch(x, [height, width], [down, across])) is not None:
            return result
    result = x if mode == "nearest" or x.is_floating_point() else x.float()
    for axis, settings in changed.items():
        result = how.along(result, axis, *settings, extrapolation_value)
    return result.to(x.dtype)


def _scaled(size: Any, scale: float) -> Any:
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    top, bottom = Fraction(scale).limit_denominator(MAX_DENOMINATOR).as_integer_ratio()
    return size * top // bottom


@op("Upsample", "Resize")
def upsample(x: Tensor, scales: Numbers, *, mode: str = "nearest") -> Tensor:
    rounding = "floor" if min(scales) >= 1 else "ceil"
    mode = mode.removeprefix("bi")
    return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)


@op("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    mode = mode if mode == "nearest" else f"bi{mode.removeprefix('bi')}"
    return F.grid_sample(x, grid, mode, padding_mode, bool(align_corners))
