"""How a sentence-transformers checkpoint makes one embedding of its tokens' states."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sharkbench.errors import RequestError
from sharkbench.processing.files import read_settings

MODULES_FILE, SETTINGS_FILE = "modules.json", "sentence_bert_config.json"
PROMPTS_FILE, SETTINGS_FILES = "config_sentence_transformers.json", "sentence_*_config.json"
# Each mode by its name in older checkpoints, in the order in which several are joined.
MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
# Far below any state, and within fp16's range.
NEVER_GREATEST = -6e4


@dataclass(frozen=True)
class Step:
    """One of the modules after the Transformer: `Pooling`, `Dense` or `Normalize`."""

    kind: str
    folder: str


def steps_in(modules_file: Path) -> list[Step]:
    try:
        modules = json.loads(modules_file.read_bytes())
        steps = [Step(each["type"].rpartition(".")[2], each["path"]) for each in modules]
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise RequestError(f"{modules_file} cannot be read ({error!r}). Save the model again.") from error
    if outside := [step for step in steps if not re.fullmatch(r"(\w[\w.-]*)?", str(step.folder))]:
        raise RequestError(f"{modules_file} names {outside[0].folder}, which is no folder of the model. Mend it.")
    return [step for step in steps if step.kind not in ("Transformer", "Dropout")]


def declared_steps(folder: Path) -> list[Step]:
    steps = steps_in(folder / MODULES_FILE) if (folder / MODULES_FILE).exists() else [Step("Pooling", "")]
    if [step.kind for step in steps[:1]] != ["Pooling"] or {step.kind for step in steps[1:]} - {"Dense", "Normalize"}:
        raise RequestError(
            f"This model's {MODULES_FILE} lists {', '.join(step.kind for step in steps) or 'no pooling'}. "
            "Only Pooling, then Dense and Normalize, can be applied. Build the model in FILE.py:FUNCTION."
        )
    for step in steps[1:]:
        settings = read_settings(folder / step.folder, "config.json")
        for name in ("module_input_name", "module_output_name"):
            if settings.get(name) not in (None, "sentence_embedding"):
                raise RequestError(
                    f"{step.folder} is saved with {name} {settings[name]}, which an Artifact cannot follow. "
                    "Build the model in FILE.py:FUNCTION."
                )
    return steps


def declared_modes(folder: Path, step: Step) -> list[str]:
    """For a model whose library was not asked, since it has no tokenizer or was compiled by release 0.1.0."""
    if step.folder and not (folder / step.folder / "config.json").exists():
        raise RequestError(f"The model lacks {step.folder}/config.json, which {MODULES_FILE} names. Copy it too.")
    settings = read_settings(folder / step.folder, "config.json") if step.folder else {}
    modes = settings.get("pooling_mode") or [mode for old, mode in MODES.items() if settings.get(f"pooling_mode_{old}")]
    modes = [modes] if isinstance(modes, str) else list(modes or ["mean"])
    if unknown := [mode for mode in modes if mode not in MODES.values()]:
        raise RequestError(f"There is no pooling mode {unknown[0]}. Use one of: {', '.join(MODES.values())}.")
    return modes


def default_prompt(folder: Path) -> str:
    """What the checkpoint puts before every text."""
    settings = read_settings(folder, PROMPTS_FILE)
    prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or ""
    if prompt and not read_settings(folder / declared_steps(folder)[0].folder, "config.json").get(
        "include_prompt", True
    ):
        raise RequestError(
            "This model leaves its default prompt out of the pooling, which an Artifact cannot. Compile with "
            "--task feature-extraction, give token ids with --inputs FILE.npz, and pool the states yourself."
        )
    return prompt


def pooled(states: Any, mask: Any, modes: list[str], library: Any) -> Any:
    """Of [batch, length, width], with a float mask of [batch, length]. `library` is numpy or torch."""
    mask = mask[..., None]
    places = mask.cumsum(1) * mask
    count = mask.sum(1).clip(1)

    def one(mode: str) -> Any:
        if mode == "max":
            return library.amax(library.where(mask > 0, states, NEVER_GREATEST), 1)
        if mode in ("cls", "lasttoken"):
            return (states * (places == (1 if mode == "cls" else count[:, None]))).sum(1)
        if mode == "weightedmean":
            return (states * (places / count[:, None])).sum(1) * (2 / (count + 1))
        return (states * mask).sum(1) / (count if mode == "mean" else count**0.5)

    return library.concatenate(list(map(one, modes)), -1)
