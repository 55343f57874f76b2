"""Post-training calibration: SmoothQuant's factors for each linear layer, and which layers stay in floats."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sharkbench.core.precision import WeightFormat
from sharkbench.inputs import SEED
from sharkbench.workloads.precision import is_worth_quantising, quantised_blocks

aten = torch.ops.aten
# One run of the model on some inputs, to the output that holds its answers.
Pass = Callable[[], Tensor]
# In one pass of a model that generates, since a backward pass keeps every activation.
SENSITIVITY_TOKENS = 256
# By op: the positions of the activations and of the weight, and the axis of the input channels in each.
LAYOUTS: dict[Any, tuple[int, int, int, int]] = {
    **dict.fromkeys((F.linear, aten.linear.default), (0, 1, -1, 1)),
    **dict.fromkeys((torch.addmm, aten.addmm.default), (1, 2, -1, 0)),
    **dict.fromkeys((torch.matmul, torch.mm, Tensor.matmul, aten.matmul.default, aten.mm.default), (0, 1, -1, 0)),
    **dict.fromkeys((F.conv1d, F.conv2d, aten.conv1d.default, aten.conv2d.default), (0, 1, 1, 1)),
}
# A channel that is quiet in the samples may not be on other data, so none is amplified beyond this, against the median.
MAX_BOOST, MAX_RANGE = 8, 10_000
# A layer stays in floats if its share of the error is this many times its share of the work, and no trifle.
MIN_GAIN, MIN_ERROR_SHARE = 3, 0.02
MAX_FLOAT_WORK, MAX_FLOAT_WEIGHTS = 0.05, 0.1


@dataclass
class Layer:
    """`weight` has its input channels last, and `peaks` holds each one's largest activation.

    `error` is how far rounding this layer alone moves the answers, squared. `name` is its weight's in the graph.
    """

    weight: Tensor
    peaks: Tensor
    work: int = 0
    error: float = 0
    smoothing: Tensor | None = None
    stays_float: bool = False
    name: str = ""
    _integers: tuple[Tensor, Tensor] | None = field(default=None, repr=False)

    def rounded_weight(self, form: WeightFormat) -> Tensor:
        if not self._integers:
            self._integers = quantised_blocks(self.weight if self.smoothing is None else self.smoothed, form)
        integers, scales = self._integers
        by_block = integers.unflatten(-1, (scales.shape[1], -1))
        return (by_block * scales.view(len(scales), *[1] * (integers.ndim - 2), -1, 1)).flatten(-2)

    @property
    def smoothed(self) -> Tensor:
        assert self.smoothing is not None
        return self.weight / self.smoothing


def calibrate(passes: Sequence[Pass], weights: Iterable[Tensor], form: WeightFormat) -> dict[int, Layer]:
    """By each weight's address. A layer that no pass shows is left out, and so is quantised as it is."""
    sizes = {each.data_ptr(): each.numel() for each in weights if each.dtype == torch.float32}
    with torch.compiler.set_stance("force_eager"), torch.random.fork_rng([]):
        with torch.no_grad(), _Peaks(sizes) as seen:
            for run in passes:
                with suppress(Exception):  # Generated inputs may be ones that the model refuses.
                    run()
        layers = {address: each for address, each in seen.layers.items() if each.peaks.isfinite().all()}
        _smooth([each for address, each in layers.items() if each.weight.ndim == 2 and address not in seen.tables])
        torch.manual_seed(SEED)
        for run in passes:
            with suppress(Exception):  # Not every model has a gradient.
                _add_errors(run, layers, form)
    _choose_floats(list(layers.values()))
    for layer in layers.values():
        layer._integers = None
    return layers


class Matmuls(TorchFunctionMode):
    def on_matmul(self, x: Tensor, weight: Tensor, result: Tensor, again: Callable[..., Tensor]) -> Tensor:
        """Both operands have their input channels last. `again` runs the op on others like them."""
        raise NotImplementedError

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func not in LAYOUTS or len(args) <= LAYOUTS[func][1]:
            return result
        x_at, weight_at, x_axis, weight_axis = LAYOUTS[func]
        x, weight = args[x_at], args[weight_at]
        is_convolution = x_axis == 1
        if weight.ndim != (x.ndim if is_convolution else 2) or x.shape[x_axis] != weight.shape[weight_axis]:
            return result

        def again(other: Tensor, other_weight: Tensor) -> Tensor:
            given = list(args)
            given[x_at], given[weight_at] = other.movedim(-1, x_axis), other_weight.movedim(-1, weight_axis)
            return func(*given, **kwargs or {})

        if not x.numel() or x.dtype != torch.float32:
            return result
        return self.on_matmul(x.detach().movedim(x_axis, -1), weight.detach().movedim(weight_axis, -1), result, again)


class _Peaks(Matmuls):
    """`tables` are the weights that are also looked up, which smoothing would have to store twice."""

    def __init__(self, sizes: dict[int, int]) -> None:
        super().__init__()
        self._sizes, self._total = sizes, sum(sizes.values())
        self.layers, self.tables = dict[int, Layer](), set[int]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (F.embedding, aten.embedding.default):
            self.tables.update(each.data_ptr() for each in args[:2])
        return super().__torch_function__(func, types, args, kwargs)

    def on_matmul(self, x: Tensor, weight: Tensor, result: Tensor, again: Callable[..., Tensor]) -> Tensor:
        channels = weight.shape[-1] if weight.ndim > 2 else None
        is_whole = self._sizes.get(weight.data_ptr()) == weight.numel()
        if is_whole and is_worth_quantising(weight.numel(), self._total, channels):
            peaks = x.abs().reshape(-1, x.shape[-1]).amax(0)
            layer = self.layers.setdefault(weight.data_ptr(), Layer(weight, peaks))
            if layer.weight.stride() == weight.stride():
                layer.peaks = layer.peaks.maximum(peaks)
                layer.work += result.numel() * weight[0].numel()
        return result


class _Rounding(Matmuls):
    """Adds each layer's rounding error times a dial at zero, whose gradient is then that error's effect."""

    def __init__(self, layers: dict[int, Layer], form: WeightFormat) -> None:
        super().__init__()
        self._layers, self._form, self.dials = layers, form, list[tuple[Layer, Tensor]]()

    def on_matmul(self, x: Tensor, weight: Tensor, result: Tensor, again: Callable[..., Tensor]) -> Tensor:
        layer = self._layers.get(weight.data_ptr())
        if not layer or layer.weight.stride() != weight.stride():
            return result
        with torch.no_grad():
            x = x if layer.smoothing is None else x * layer.smoothing
            blocks = x.unflatten(-1, (-1, self._form.block_size(x.shape[-1])))
            steps = (blocks.abs().amax(-1, keepdim=True) / self._form.largest).clamp(min=torch.finfo().tiny)
            error = again(((blocks / steps).round() * steps).flatten(-2), layer.rounded_weight(self._form)) - result
        dial = torch.zeros(len(result), *[1] * (result.ndim - 1), requires_grad=True)
        self.dials.append((layer, dial))
        return result + dial * error


def _smooth(layers: list[Layer]) -> None:
    """Moves half of each channel's range from the activations into the weights.

    Layers that read the same activations get the same factors, so that those are still quantised once.
    """
    readers = defaultdict(list)
    for layer in layers:
        readers[layer.peaks.numpy().tobytes()].append(layer)

    def floored(peaks: Tensor, least: float = 0) -> Tensor:
        return peaks.clamp(min=max(least, float(peaks.max()) / MAX_RANGE, torch.finfo().tiny))

    for alike in readers.values():
        columns = torch.stack([each.weight.abs().amax(0) for each in alike]).amax(0)
        factors = (floored(columns) / floored(alike[0].peaks, float(alike[0].peaks.median()) / MAX_BOOST)).sqrt()
        factors /= factors.median()
        for layer in alike if factors.isfinite().all() else ():
            layer.smoothing = factors


def _add_errors(run: Pass, layers: dict[int, Layer], form: WeightFormat) -> None:
    """One backward pass, along a random direction, estimates every layer's effect to first order."""
    with torch.enable_grad():
        with _Rounding(layers, form) as rounding:
            answers = run()
        along = (answers * torch.randn_like(answers))[answers.isfinite()].sum()
        effects = torch.autograd.grad(along, [dial for _, dial in rounding.dials], materialize_grads=True)
    for (layer, _), effect in zip(rounding.dials, effects, strict=True):
        layer.error += float(effect.nan_to_num(0, 0, 0).double().square().sum())


def _choose_floats(layers: list[Layer]) -> None:
    error, work = sum(each.error for each in layers), sum(each.work for each in layers)
    work_left, weights_left = work * MAX_FLOAT_WORK, sum(each.weight.numel() for each in layers) * MAX_FLOAT_WEIGHTS
    for layer in sorted(layers, key=lambda each: -each.error / max(each.work, 1)) if error else ():
        is_worth_it = layer.error / error >= max(MIN_GAIN * layer.work / work, MIN_ERROR_SHARE)
        if is_worth_it and layer.work <= work_left and layer.weight.numel() <= weights_left:
            layer.stays_float = True
            work_left, weights_left = work_left - layer.work, weights_left - layer.weight.numel()
