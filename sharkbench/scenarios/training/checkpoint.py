"""Saves trained weights as Transformers does, without PyTorch."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.signature import Arrays
from sharkbench.errors import RequestError
from sharkbench.files import files_under
from sharkbench.processing.pooling import MODULES_FILE, PROMPTS_FILE
from sharkbench.processing.resolved import RESOLVED_FILE

WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"
METADATA = {"format": "pt", "saved_by": "sharkbench"}
# Ours, and those of a sentence encoder, which the trained model no longer is.
LEFT_OUT = (CONFIG_FILE, RESOLVED_FILE, MODULES_FILE, PROMPTS_FILE)


def save_checkpoint(folder: Path, weights: Arrays, config: dict[str, Any], processor: Path) -> None:
    try:
        from safetensors import SafetensorError
        from safetensors.numpy import save_file
    except ModuleNotFoundError as error:
        raise RequestError("Saving a checkpoint needs one more package: pip install safetensors") from error
    if folder.exists() and not _is_replaceable(folder):
        raise RequestError(f"{folder} holds something other than an earlier save_pretrained. Choose a new folder.")
    partial = folder / f".{WEIGHTS_FILE}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        save_file({name: np.asarray(each, order="C") for name, each in weights.items()}, partial, METADATA)
        partial.replace(folder / WEIGHTS_FILE)
        if config:
            (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
            for name, path in files_under(processor).items():
                if name not in LEFT_OUT and "/" not in name:
                    shutil.copyfile(path, folder / name)
    except (OSError, SafetensorError) as error:
        with suppress(OSError):
            partial.unlink()
        raise RequestError(
            f"Cannot write {folder} ({error}). Choose another folder. The weights are still loaded."
        ) from error


def _is_replaceable(folder: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    with suppress(OSError, SafetensorError):
        if not any(not each.name.startswith(".") for each in folder.iterdir()):
            return True
        with safe_open(folder / WEIGHTS_FILE, "numpy") as earlier:
            return earlier.metadata() == METADATA
    return False
