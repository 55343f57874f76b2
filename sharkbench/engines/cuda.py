"""Puts a baseline on the GPU that the target uses, where it can go there."""

import os
from collections.abc import Callable

from sharkbench.builds.build import Build
from sharkbench.core.precision import QUANTISED
from sharkbench.machine.gpu import Device


def show_only(device: Device) -> None:
    """Before CUDA starts in this process. By its UUID, since numbers differ between libraries."""
    os.environ["CUDA_VISIBLE_DEVICES"] = device.path


def place(
    build: Build, imports: tuple[str, ...], obstacle: Callable[[Device], str | None]
) -> tuple[Device | None, tuple[str, ...]]:
    """The GPU, or a note of why it is the CPU. `obstacle` tries the GPU, in a worker."""
    if build.case.backend == "cpu":
        return None, ()
    if (placement := build.context.placement).cuda is None:
        reason = (
            f"it cannot use this {build.case.backend} device." if placement.gpu else "the target's device is absent."
        )
    elif build.case.precision in QUANTISED:
        reason = "its int8 kernels are for the CPU."
    elif (found := build.context.ask(imports, obstacle, placement.cuda)) is None:
        return placement.cuda, ()
    else:
        reason = found
    return None, (f"Runs on the CPU, since {reason}",)


def torch_obstacle(device: Device) -> str | None:
    show_only(device)
    import torch

    try:
        (torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda")).cpu()
    except (RuntimeError, AssertionError) as error:
        said = str(error).strip().partition("\n")[0].rstrip(".")
        return f"PyTorch cannot use the GPU ({said}). Install a build of torch for this driver's CUDA."
    return None
