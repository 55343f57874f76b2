"""Asks a checkpoint's own library how it prepares inputs and reads outputs, once, for the Artifact to keep."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import transformers
from PIL import Image

from sharkbench.core.case import MAXIMA, Case
from sharkbench.core.tasks import IMAGE
from sharkbench.errors import RequestError, summarise
from sharkbench.processing.context import Context
from sharkbench.processing.files import TOKENIZER_FILE, has_tokenizer, processor_settings
from sharkbench.processing.pixels import open_processor, processor_options
from sharkbench.processing.resolved import EMBEDDING_TASKS, Resolved
from sharkbench.sources.checkpoint import embedders
from sharkbench.sources.checkpoint.spec import read_spec
from sharkbench.tasks.shapes import length_limit
from sharkbench.tasks.spec import ModelSpec
from sharkbench.tasks.tokenizer import LibraryTokenizer

# A photo, and two panoramas.
PROBE_IMAGES = ((640, 480), (4096, 1024), (1024, 4096))
# The longest side is rounded up to this, so that inputs which the user pads to a stride still fit.
SIDE_STEP = 64


def resolve(output: Path, folder: Path, adapter_folder: Path | None, case: Case) -> None:
    """Writes the settings to `output`. A refusal of texts is stored and not raised, since token ids still run."""
    try:
        spec, _ = read_spec(folder, adapter_folder, case)
        kinds = [part.kind for part in spec.parts if part.takes_items]
    except Exception:  # Inspection meets the same error, and explains it.
        return
    resolved = Resolved()
    if spec.needs_tokenizer and has_tokenizer(spec.folder):
        try:
            resolved = _for_text(output, spec, case)
        except Exception as error:
            resolved = Resolved(refusal=_refusal(error).replace(f"{spec.folder.parent}/", ""))
    if IMAGE in kinds and processor_settings(spec.folder):
        with suppress(RequestError, ValueError):  # It is refused when an image is given.
            resolved = _with_image_sizes(resolved, spec.context)
    resolved.save(output)


def _refusal(error: Exception) -> str:
    if isinstance(error, RequestError):
        return str(error)
    return (
        f"The model's own library cannot load its tokenizer or its settings ({summarise(error, 1)}). "
        "Mend that and compile again, or give token ids with --inputs FILE.npz."
    )


def _for_text(output: Path, spec: ModelSpec, case: Case) -> Resolved:
    meta_model = spec.meta_model()
    limit = length_limit(meta_model, spec.config)
    has_own_head = spec.task.name == "text-classification" and not case.num_labels
    is_reranker = has_own_head and embedders.is_reranker(spec.folder)
    if spec.task.name in EMBEDDING_TASKS or is_reranker:
        library = embedders.open_library(spec.folder, meta_model, is_reranker, case.trust_remote_code)
        tokenizer, (resolved, encode) = library.tokenizer, embedders.resolve(library, spec.folder)
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(spec.folder, trust_remote_code=case.trust_remote_code)
        resolved = Resolved(tokenizer.model_max_length)

        def encode(text: str) -> list[int]:
            return tokenizer(text, truncation=True)["input_ids"]

    own = resolved.max_length if resolved.max_length and resolved.max_length <= MAXIMA["seq_len"] else None
    resolved = replace(
        resolved,
        max_length=min(filter(None, (own, limit)), default=None),
        truncation_side=tokenizer.truncation_side,
        split_special_tokens=tokenizer.split_special_tokens,
        has_types="token_type_ids" in tokenizer.model_input_names,
        special_tokens=tokenizer.special_tokens_map,
        mask_token_id=tokenizer.mask_token_id,
    )
    original = LibraryTokenizer(tokenizer, encode, own if resolved.truncates else None)
    if backend := original.backend:
        backend.no_padding()
        backend.no_truncation()
        backend.save(str(output / TOKENIZER_FILE), pretty=False)
        resolved.save(output)
    return spec.keep_tokenizer(output, original, resolved)


def _with_image_sizes(resolved: Resolved, context: Context) -> Resolved:
    processor = partial(open_processor(context), return_tensors="np", **processor_options(context))
    shapes = [processor(Image.new("RGB", size))["pixel_values"].shape[-2:] for size in PROBE_IMAGES]
    longest = min(math.ceil(max(map(max, shapes)) / SIDE_STEP) * SIDE_STEP, MAXIMA["height"])
    return replace(resolved, image_size=list(shapes[0]), longest_side=longest if len(set(shapes)) > 1 else None)
