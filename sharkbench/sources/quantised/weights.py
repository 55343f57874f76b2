"""Hands Transformers a quantised checkpoint as plain weights, each of which is unpacked when it is asked for."""

import copy
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import safetensors
import torch
import transformers
from transformers.pytorch_utils import Conv1D

from sharkbench.errors import RequestError
from sharkbench.sources.quantised.formats import GGUF, GGUF_INDEX, NAMES, Quantisation, quantisation_in
from sharkbench.sources.quantised.layers import LAYOUTS
from sharkbench.tasks.spec import ModelSpec

FIX = "Pass the checkpoint that it was made from, or use --weights random."
# In safetensors' names. A matrix of one of these means nothing without its scales.
QUANTISED_TYPES = ("F8", "F4", "I8", "U8", "I32")


@dataclass(frozen=True)
class LazyTensor:
    """Transformers slices each value of a state dict to read it, as it does with safetensors' own."""

    read: Callable[[], torch.Tensor]

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self.read()[index]


def from_pretrained(spec: ModelSpec, **options: Any) -> tuple[Any, dict[str, Any]]:
    """The model and its loading report, whether or not the checkpoint is quantised."""
    saved, load = quantisation_in(spec.folder), partial(spec.cls.from_pretrained, output_loading_info=True, **options)
    if saved.get("quant_method") not in NAMES:
        return load(spec.folder, config=spec.config)
    config = copy.deepcopy(spec.config)
    for each in (config, config.get_text_config()):  # Or Transformers would look for the format's own package.
        vars(each).pop("quantization_config", None)
    has_own = (spec.folder / transformers.utils.GENERATION_CONFIG_NAME).exists()
    generation = transformers.GenerationConfig.from_pretrained(spec.folder) if has_own else None
    weights = _from_gguf(spec) if saved["quant_method"] == GGUF else _from_safetensors(spec, saved)
    model, report = load(None, config=config, generation_config=generation, state_dict=weights)
    model.config.name_or_path = spec.folder
    return model, report


def _from_gguf(spec: ModelSpec) -> dict[str, Any]:
    from sharkbench.sources.quantised.ggml import GgmlWeight

    index = json.loads((spec.folder / GGUF_INDEX).read_text())
    return {name: LazyTensor(GgmlWeight(**each).read) for name, each in index.items()}


def _from_safetensors(spec: ModelSpec, saved: Quantisation) -> dict[str, Any]:
    layout, method = LAYOUTS[saved["quant_method"]], NAMES[saved["quant_method"]]
    if not (files := [safetensors.safe_open(path, "pt") for path in sorted(spec.folder.glob("*.safetensors"))]):
        raise RequestError(f"{method} weights are read only from safetensors files, and this model has none. {FIX}")
    owners = {name: file for file in files for name in file.keys()}  # noqa: SIM118
    layers: dict[str, list[str]] = defaultdict(list)
    for layer, _, part in (name.rpartition(".") for name in owners):
        layers[layer] += [part] * (part in layout.parts)
    layers_read = {layer: parts for layer, parts in layers.items() if set(parts) & set(layout.marks)}
    model = spec.meta_model()
    body = f"{model.base_model_prefix}."
    transposed = {name.removeprefix(body) for name, each in model.named_modules() if isinstance(each, Conv1D)}

    def unpacked(layer: str) -> torch.Tensor:
        tensors = {part: owners[f"{layer}.{part}"].get_tensor(f"{layer}.{part}") for part in layers[layer]}
        try:
            matrix = layout.unpack(tensors, saved)
        except (LookupError, ValueError, ArithmeticError, RuntimeError) as error:
            if "allocate memory" in str(error):
                raise
            raise RequestError(f"The {method} layer {layer} cannot be unpacked: {error}. {FIX}") from error
        return (matrix.T if layer.removeprefix(body) in transposed else matrix).contiguous()

    weights: dict[str, Any] = {}
    for name, file in owners.items():
        layer, _, part = name.rpartition(".")
        if part not in layers_read.get(layer, ()):
            weights[name] = plain = file.get_slice(name)
            if plain.get_dtype().startswith(QUANTISED_TYPES) and len(plain.get_shape()) in (2, 3):
                raise RequestError(f"{name} is {plain.get_dtype()}, and has no scales where {method} keeps them. {FIX}")
    for layer, parts in layers_read.items():
        if len(parts) == 1:  # Transformers would pass over it, and give other numbers.
            raise RequestError(f"{layer}.{parts[0]} belongs to no whole {method} matrix, and cannot be applied. {FIX}")
        weights[f"{layer}.weight"] = LazyTensor(partial(unpacked, layer))
    return weights
