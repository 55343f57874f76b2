"""Finds the inputs that a model's config and signature leave open, by trying it on each guess with dummy weights."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import nn

from sharkbench.core.case import Case
from sharkbench.core.signature import BATCH, LENGTH
from sharkbench.core.tasks import AUDIO, TEXT
from sharkbench.inputs.generators import layouts
from sharkbench.inputs.generators.base import Layout
from sharkbench.inputs.generators.patches import BATCHED, STRUCTURE
from sharkbench.tasks import FEATURE_EXTRACTION
from sharkbench.tasks.parts import Part, probe_inputs

# Inputs that are optional in a signature, and that some models cannot do without.
COMPANIONS = (("pixel_values",), ("input_ids",), ("bbox",), ("bbox", "pixel_values"), ("visual_feats", "visual_pos"))
# A guess stands once it has got through so many weights of these layers, which keeps a large model quick.
LAYERS, ENOUGH_WEIGHTS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d), 40_000_000


def with_inputs_found(part: Part, cls: Any, config: Any) -> Part:
    """The first guess that works, or else the one that gets furthest, whose failure the real model then explains."""
    model = cache(partial(_with_dummy_weights, cls, config))
    guesses = [replace(part, layout=layout) for layout in _layouts_of(part, model)]
    optional = [names for names in COMPANIONS if set(names) <= part.accepted.keys() - set(part.input_names)]
    guesses += [replace(guesses[0], companions=names) for names in optional]
    # Some encoders take a mask of what they have subsampled.
    guesses += [replace(each, is_masked=False) for each in guesses if each.takes_frames]
    if len(guesses) == 1 or part.task.towers:
        return guesses[0]
    reached = []
    for guess in guesses:
        reached.append(_weights_reached(model(), guess))
        if reached[-1] >= ENOUGH_WEIGHTS:
            return guess
    return max(guesses, key=lambda guess: -1 if guess.companions else reached[guesses.index(guess)])


def _layouts_of(part: Part, model: Callable[[], nn.Module]) -> list[Layout]:
    """An empty one is the usual: that of the tokenizers and processors that an Artifact can run."""
    config, name = part.config, part.main_input
    is_usual = part.task.name != FEATURE_EXTRACTION
    if part.kind == TEXT:
        return [()]
    if any(part.accepted.get(each) for each in STRUCTURE) or (part.accepted.keys() & BATCHED):
        return layouts.patch_layouts(config, bool(part.accepted.keys() & BATCHED))
    if name.startswith("pixel_values"):
        return layouts.video_layouts(config) if layouts.frames_of(config) or name.endswith("videos") else [()]
    if name == "past_values":
        return layouts.series_layouts(config)
    if name == "input_values" and hasattr(config, "max_length") and hasattr(config, "num_mel_bins"):
        return [()] if is_usual else [(BATCH, config.max_length, config.num_mel_bins)]
    if name == "input_values":
        return [()] if is_usual and "attention_mask" in part.accepted else layouts.waveform_layouts(config)
    if is_usual and (part.own_frames or hasattr(config, "spec_size")):
        return [()]
    layers = [each for each in model().modules() if isinstance(each, (nn.Linear, nn.Conv1d, nn.ConvTranspose1d))]
    widths = [each.in_features if isinstance(each, nn.Linear) else each.in_channels for each in layers]
    widths += [each.out_channels for each in model().modules() if isinstance(each, nn.Conv2d)][:1]
    # Such an input is a waveform in an encoder, and latents in a decoder.
    waveform: list[Layout] = [(BATCH, 1, LENGTH)] * (widths[:1] == [1] and part.kind != AUDIO)
    return waveform + layouts.feature_layouts(config, [width for width in widths if width > 1])


def _with_dummy_weights(cls: Any, config: Any) -> nn.Module:
    """They take no memory. Its buffers are real, since some hold sizes."""

    def on_meta(_: nn.Module, __: str, parameter: nn.Parameter) -> Any:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), False)

    with torch.random.fork_rng(devices=[]), nn.modules.module.register_module_parameter_registration_hook(on_meta):
        model = cls._from_config(copy.deepcopy(config), dtype=torch.float32)
    for module in model.modules():
        for name, each in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(torch.tensor(0.01).to(each.dtype).expand(each.shape), False))
    return model.eval()


def _weights_reached(model: nn.Module, part: Part) -> int:
    reached = 0

    def count(layer: Any, *_: Any) -> None:
        nonlocal reached
        if (reached := reached + layer.weight.numel()) >= ENOUGH_WEIGHTS:
            raise StopIteration

    hooks = [each.register_forward_hook(count) for each in model.modules() if isinstance(each, LAYERS)]
    with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
        model(**probe_inputs([part], Case("probe", seq_len=part.small_length), 2))
        reached = ENOUGH_WEIGHTS
    for hook in hooks:
        hook.remove()
    return reached
