"""Makes a randomly initialised model behave like a trained one, as far as checking and timing care."""

from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from sharkbench.core.case import Case
from sharkbench.core.tasks import IMAGE
from sharkbench.tasks.parts import Part, probe_inputs
from sharkbench.workloads.streaming.placeholders import backing_of

CALIBRATION_BATCH = 4
# MXFP4 gives each block of values a power of two, and each value one of these magnitudes.
MXFP4_BLOCK, MXFP4_MAGNITUDES = 32, (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def round_as_saved(model: torch.nn.Module, dtype: Any, experts_are_mxfp4: bool) -> None:
    """Leaves only values that the checkpoint's own type can hold, since an engine may store them in it."""
    if dtype not in (torch.bfloat16, torch.float16):
        return
    with torch.no_grad():
        for parameter in model.parameters():
            for matrix in parameter if experts_are_mxfp4 and parameter.ndim == 3 else ():
                if len(matrix) % MXFP4_BLOCK == 0:
                    _round_to_mxfp4(matrix.view(-1, MXFP4_BLOCK, matrix.shape[1]))
            if not backing_of(parameter):  # A streamed one is rounded as it goes to its file.
                parameter.copy_(parameter.to(dtype))


def _round_to_mxfp4(blocks: torch.Tensor) -> None:
    magnitudes = torch.tensor(MXFP4_MAGNITUDES)
    largest = blocks.abs().amax(1, keepdim=True).clamp(min=torch.finfo().tiny)
    scale = (largest / magnitudes[-1]).log2().ceil().exp2()
    nearest = torch.bucketize(blocks.abs() / scale, (magnitudes[1:] + magnitudes[:-1]) / 2)
    blocks.copy_(magnitudes[nearest] * scale * blocks.sign())


def reinitialise_zeroed_layers(model: Any) -> Any:
    """Some layers start training at zero. Left so, they would hide all that comes before them from the check."""
    for layer in model.modules():
        if isinstance(layer, (torch.nn.Linear, torch.nn.Conv2d)) and not layer.weight.any():
            layer.reset_parameters()
    return model


def calibrate_batch_norms(model: torch.nn.Module, parts: list[Part], case: Case) -> None:
    """Sets an image model's running statistics from one batch.

    Untrained ones let the signal die away: to denormals, which are slow, or to zeros, which prove nothing.
    """
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
    if not norms or parts[-1].kind != IMAGE:
        return
    model.eval()
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.reset_parameters()
        norm.momentum = 1.0
        norm.train()
    batch, threads = probe_inputs(parts, case, CALIBRATION_BATCH), torch.get_num_threads()
    torch.set_num_threads(1)  # The sums must round alike in every process.
    try:
        with torch.no_grad():
            model(**batch)
    finally:
        torch.set_num_threads(threads)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
        model.eval()
