"""The generation config of a checkpoint, as Transformers resolves it."""

import json
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from sharkbench.processing.files import read_settings
from sharkbench.scenarios.generation.decoding.config import FILE, followed, unfollowed


def saved_beams(config: Any) -> int:
    """For before the model is loaded. As in Transformers, config.json counts only if there is no other file."""
    folder = Path(config.name_or_path)
    if (folder / FILE).exists():
        return GenerationConfig.from_pretrained(folder).num_beams or 1
    return GenerationConfig.from_model_config(read_settings(folder, "config.json")).num_beams or 1


def followed_settings(model: Any) -> dict[str, Any]:
    if not hasattr(model, "detect_language"):
        return followed(_saved(model))
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    saved = {"forced_decoder_ids": getattr(model.config, "forced_decoder_ids", None)} | _saved(model)
    return followed(saved, model.config.max_target_positions) | {"language_codes": TO_LANGUAGE_CODE}


def unfollowed_settings(model: Any) -> tuple[str, ...]:
    """Transformers drops from some files the settings that it does not know, so the file is read too."""
    return unfollowed(read_settings(Path(model.config.name_or_path), FILE) | _saved(model))


def _saved(model: Any) -> dict[str, Any]:
    saved = json.loads(model.generation_config.to_json_string())
    return {name: value for name, value in saved.items() if value is not None}
