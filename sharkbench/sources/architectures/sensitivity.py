"""Initialises a model so that its outputs are sensitive to every layer, and proves that they are."""

import sys
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from sharkbench.core.golden import FP32_BOUND
from sharkbench.core.signature import Arrays
from sharkbench.workloads.boundary import to_arrays
from sharkbench.workloads.workload import Entry, Workload

NOISE = 0.1
# An output has moved if the check would see it with room to spare.
MOVED = 10 * FP32_BOUND.whole


class Degenerate(Exception):
    """The model runs, and a check of it would prove too little."""


def reinitialise(model: torch.nn.Module) -> None:
    """Scales by fan-in. Training's tiny matrices, zero biases and shut gates would hide a miscompiled layer."""
    tables = {id(each.weight) for each in model.modules() if isinstance(each, torch.nn.Embedding)}
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.is_floating_point() or not parameter.numel():
                continue
            if sum(size > 1 for size in parameter.shape) > 1:
                is_stack = parameter.ndim == 3 and min(parameter.shape[1:]) > 16  # Of experts' matrices.
                inputs = parameter.shape[-1] if is_stack or id(parameter) in tables else parameter[0].numel()
                parameter.normal_(std=inputs**-0.5)
            else:
                parameter.nan_to_num_(0, 0, 0).add_(NOISE * torch.randn_like(parameter))
        for name, buffer in model.named_buffers():
            if "codebook" in name and buffer.ndim == 2 and not buffer.any():  # Training fills it, with no gradient.
                buffer.normal_(std=buffer.shape[-1] ** -0.5)


def require_sensitive(model: torch.nn.Module, workload: Workload) -> None:
    """Perturbs the inputs, and then the weights of each layer that runs, and looks for the change in the outputs."""
    entries = list(workload.entries.values())
    layers, called = _layers_of(model), set()
    hooks = [layer.register_forward_hook(lambda layer, *_: called.add(layer)) for layer in layers.values()]
    before = [_outputs(entry, entry.example) for entry in entries]
    for hook in hooks:
        hook.remove()
    for entry, own in zip(entries, before, strict=True):
        if _differ(own, _outputs(entry, entry.example)):
            raise Degenerate("Its outputs differ between two runs on the same inputs.")
        if not all(_differ(own, _outputs(entry, inputs)) for inputs in entry.other_inputs()):
            raise Degenerate("Its outputs do not depend on its inputs.")
    for name, layer in (each for each in layers.items() if each[1] in called):
        saved = {each: each.detach().clone() for each in layer.parameters() if each.is_floating_point()}
        for parameter, values in saved.items():
            parameter.data = values + torch.randn_like(values) * (values.square().mean().sqrt() / 2)
        moved = (_differ(own, _outputs(each, each.example)) for each, own in zip(entries, before, strict=True))
        if saved and not any(moved):
            raise Degenerate(f"Its outputs do not depend on the layer {name}.")
        for parameter, values in saved.items():
            parameter.data = values


def fewest_normed_values(model: torch.nn.Module, workload: Workload) -> int:
    """That any batch norm has of one channel."""
    counts = [sys.maxsize]
    with ExitStack() as hooks:
        for norm in (each for each in model.modules() if isinstance(each, _BatchNorm)):
            hooks.enter_context(
                norm.register_forward_hook(lambda own, _, y: counts.append(y.numel() // own.num_features))
            )
        for entry in workload.entries.values():
            _outputs(entry, entry.example)
    return min(counts)


def _layers_of(module: torch.nn.Module, path: str = "") -> dict[str, Any]:
    """The items of the outermost lists of layers."""
    if isinstance(module, torch.nn.ModuleList):
        return {f"{path}{index}": each for index, each in enumerate(module) if each is not None}
    return {
        name: each
        for own, child in module.named_children()
        for name, each in _layers_of(child, f"{path}{own}.").items()
    }


def _outputs(entry: Entry, inputs: Arrays) -> Arrays:
    outputs = {name: array.copy() for name, array in to_arrays(entry.run(inputs)).items()}
    if spoilt := [name for name, array in outputs.items() if np.isnan(array).any()]:
        raise Degenerate(f"Its output {spoilt[0]} holds NaN.")
    return outputs


def _differ(one: Arrays, other: Arrays) -> bool:
    def apart(a: np.ndarray, b: np.ndarray) -> bool:
        a, b = (np.where(np.abs(each.astype(float)) < 1e9, each, 0).astype(float) for each in (a, b))
        return a.shape != b.shape or bool(np.linalg.norm(a - b) > MOVED * np.linalg.norm(a))

    return any(apart(array, other[name]) for name, array in one.items())
