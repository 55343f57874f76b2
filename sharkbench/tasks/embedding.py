"""Modules that end in one embedding for each row: a tower of a model, and a sentence encoder."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from sharkbench.errors import RequestError
from sharkbench.processing.files import read_settings
from sharkbench.processing.pooling import declared_modes, declared_steps, pooled
from sharkbench.processing.resolved import Resolved
from sharkbench.tasks.selection import tower_method

DENSE_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


class Tower(nn.Module):
    def __init__(self, model: nn.Module, kind: str) -> None:
        super().__init__()
        self.model, self._kind = model, kind

    def forward(self, **inputs: Any) -> dict[str, Tensor]:
        features = getattr(self.model, tower_method(self._kind))(**inputs)
        features = features if isinstance(features, Tensor) else features.pooler_output
        return {f"{self._kind}_embeds": nn.functional.normalize(features, dim=-1)}


class SentenceEncoder(nn.Module):
    """The model, and then the steps that `folder` declares."""

    def __init__(self, model: nn.Module, folder: Path, has_weights: bool) -> None:
        super().__init__()
        pooling, *later = declared_steps(folder)
        resolved = Resolved.open(folder)
        self.model, self._width = model, resolved.truncate_dim
        self._modes = resolved.pooling or declared_modes(folder, pooling)
        self.later = nn.Sequential(
            *(_dense(folder / step.folder, has_weights) if step.kind == "Dense" else _Normalize() for step in later)
        )

    def forward(self, **inputs: Any) -> dict[str, Tensor]:
        states = self.model(**inputs).last_hidden_state
        mask = inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])).to(states.dtype)
        embeddings = self.later(pooled(states, mask, self._modes, torch))
        return {"sentence_embedding": embeddings[:, : self._width] if self._width else embeddings}


class _Normalize(nn.Module):
    def forward(self, embeddings: Tensor) -> Tensor:
        return nn.functional.normalize(embeddings, dim=-1)


def _dense(folder: Path, has_weights: bool) -> nn.Module:
    settings = read_settings(folder, "config.json")
    name = settings.get("activation_function", "torch.nn.Tanh")
    activation = getattr(nn, name.rpartition(".")[2], None) if name.startswith("torch.nn.") else None
    if not (isinstance(activation, type) and issubclass(activation, nn.Module)) or settings.get("use_residual"):
        raise RequestError(
            f"{folder.name} is more than a linear layer with one of torch.nn's activations. "
            "Build the model in FILE.py:FUNCTION."
        )
    linear = nn.Linear(settings["in_features"], settings["out_features"], settings.get("bias", True))
    if has_weights:
        safe, pickled = (folder / file for file in DENSE_WEIGHTS)
        saved = safetensors.torch.load_file(safe) if safe.exists() else torch.load(pickled, "cpu", weights_only=True)
        linear.load_state_dict({key.removeprefix("linear."): tensor for key, tensor in saved.items()})
    return nn.Sequential(linear, activation())
