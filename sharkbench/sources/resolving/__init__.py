"""Asks a checkpoint's own library how it prepares inputs and reads outputs, once, for the Artifact to keep."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers
from PIL import Image

from sharkbench.core.case import MAXIMA, Case
from sharkbench.core.tasks import IMAGE, TEXT
from sharkbench.errors import RequestError, summarise
from sharkbench.processing.files import TOKENIZER_FILE, has_tokenizer, processor_settings
from sharkbench.processing.pixels import PLACING_TASKS, open_processor
from sharkbench.processing.preparation import Context
from sharkbench.processing.resolved import EMBEDDING_TASKS, Resolved
from sharkbench.scenarios.generation.model.languages import save_languages
from sharkbench.sources.checkpoint import Checkpoint
from sharkbench.sources.plan import Plan, plan_for
from sharkbench.sources.pretrained import hollow_model
from sharkbench.sources.resolving import sentences
from sharkbench.sources.resolving.probes import cleans_spaces, require_same_prompts, require_same_tokens
from sharkbench.tasks.shapes import length_limit

PROBE_IMAGES = ((300, 400), (500, 350))


def resolve(output: Path, checkpoint: Checkpoint, case: Case) -> None:
    """A model whose texts we cannot prepare still runs on token ids, so that refusal is stored and not raised."""
    try:
        plan = plan_for(checkpoint, case)
        kinds = [part.kind for part in plan.parts]
    except Exception:  # Inspection meets the same error, and explains it.
        return
    resolved = Resolved()
    if (TEXT in kinds or plan.task.generates) and has_tokenizer(plan.folder):
        try:
            resolved = _for_text(output, plan, case)
        except Exception as error:
            resolved = Resolved(refusal=_refusal(error).replace(f"{plan.folder.parent}/", ""))
    if IMAGE in kinds and plan.task.name not in PLACING_TASKS and processor_settings(plan.folder):
        with suppress(RequestError, ValueError):  # It is refused when an image is given.
            resolved = replace(resolved, image_size=_image_size(plan.context))
    resolved.save(output)


def _refusal(error: Exception) -> str:
    if isinstance(error, RequestError):
        return str(error)
    return (
        f"The model's own library cannot load its tokenizer or its settings ({summarise(error, 1)}). "
        "Mend that and compile again, or give token ids with --inputs FILE.npz."
    )


def _for_text(output: Path, plan: Plan, case: Case) -> Resolved:
    hollow = hollow_model(plan.cls, plan.config)
    limit = length_limit(hollow, plan.config)
    is_reranker = plan.task.name == "text-classification" and not case.num_labels and sentences.is_reranker(plan.folder)
    if plan.task.name in EMBEDDING_TASKS or is_reranker:
        library = sentences.open_library(plan.folder, hollow, is_reranker, case.trust_remote_code)
        tokenizer, (resolved, encode) = library.tokenizer, sentences.resolve(library, plan.folder)
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(plan.folder, trust_remote_code=case.trust_remote_code)
        resolved = Resolved(tokenizer.model_max_length)

        def encode(text: str) -> list[int]:
            return tokenizer(text, truncation=True)["input_ids"]

    own = resolved.max_length if resolved.max_length and resolved.max_length <= MAXIMA["seq_len"] else None
    resolved = replace(
        resolved,
        max_length=min(filter(None, (own, limit)), default=None),
        truncation_side=tokenizer.truncation_side,
        split_special_tokens=tokenizer.split_special_tokens,
        special_tokens=tokenizer.special_tokens_map,
        mask_token_id=tokenizer.mask_token_id,
        cleans_spaces=plan.task.generates and cleans_spaces(tokenizer),
    )
    if _save_backend(tokenizer, output):
        resolved.save(output)
        if not plan.task.generates:
            library_limit = own if resolved.truncates else None
            require_same_tokens(Context(output, "", {}), encode, library_limit, resolved.max_length)
        elif plan.parts[0].kind == TEXT:
            require_same_prompts(output, encode, resolved.max_length)
    save_languages(tokenizer, output)
    return resolved


def _save_backend(tokenizer: Any, output: Path) -> bool:
    """One that is written in Python has no such form."""
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        backend.no_padding()
        backend.no_truncation()
        backend.save(str(output / TOKENIZER_FILE), pretty=False)
    return backend is not None


def _image_size(context: Context) -> list[int] | None:
    """None if it follows the picture's shape."""
    processor = open_processor(context)
    shapes = {
        processor(Image.new("RGB", size), return_tensors="np")["pixel_values"].shape[-2:] for size in PROBE_IMAGES
    }
    return list(shapes.pop()) if len(shapes) == 1 else None
