"""What sentence-transformers makes of an embedder or a reranker."""

import json
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.processing.files import read_settings
from sharkbench.processing.pooling import MODULES_FILE, PROMPTS_FILE, SETTINGS_FILES, declared_steps, default_prompt
from sharkbench.processing.postprocessing.labels import ACTIVATIONS
from sharkbench.processing.resolved import Resolved
from sharkbench.sources.files.repository import CONFIG

# The first of these are followed. Those for queries and documents do nothing in a plain `encode`.
KNOWN_SETTINGS = (
    "max_seq_length", "do_lower_case", "transformer_task", "modality_config", "module_output_name", "processing_kwargs",
    "processor_kwargs", "tokenizer_args", "unpad_inputs", "query_length", "document_length", "query_expansion",
)  # fmt: skip
TEXT_OPTIONS = ("max_length", "truncation", "padding", "pad_to_multiple_of", "add_special_tokens", "return_tensors")
PLACEHOLDER = "\ue000"


def is_reranker(folder: Path) -> bool:
    return read_settings(folder, PROMPTS_FILE).get("model_type") == "CrossEncoder" or bool(_saved_activations(folder))


def open_library(folder: Path, meta_model: Any, is_reranker: bool, trust_remote_code: bool) -> Any:
    """Opens it around a model with no weights. What could make it run or fetch code is refused first."""
    for name in (path.name for path in folder.glob(SETTINGS_FILES)):
        _refuse(key for key, value in read_settings(folder, name).items() if value and key not in KNOWN_SETTINGS)
    _refuse(f"activation_fn {name}" for name in _saved_activations(folder) if not _is_activation(name))
    steps = [] if is_reranker else declared_steps(folder)
    modules = json.loads((folder / MODULES_FILE).read_bytes()) if (folder / MODULES_FILE).exists() else []
    _refuse(f"module {each['type']}" for each in modules if not each["type"].startswith("sentence_transformers."))
    _refuse(f"module {each['type']}" for each in modules[1:] if not steps)
    require(("sentence-transformers",), "An embedder or a reranker")
    from sentence_transformers import CrossEncoder, SentenceTransformer
    from sentence_transformers.base.modules import Transformer

    # The weights are not fetched yet, and the library has no public way to load without them.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, patch.object(Transformer, "_load_model") as load:
        load.return_value = meta_model
        for path in (path for path in folder.iterdir() if path.name != MODULES_FILE):
            Path(scratch, path.name).symlink_to(path)
        if modules:
            Path(scratch, MODULES_FILE).write_text(
                json.dumps([each for each in modules if "Dense" not in each["type"]])
            )
        cls = CrossEncoder if is_reranker else SentenceTransformer
        return cls(scratch, device="meta", local_files_only=True, trust_remote_code=trust_remote_code)


def resolve(library: Any, folder: Path) -> tuple[Resolved, Callable[[str], list[int]]]:
    """Also gives the library's own way from a text to its tokens."""
    first, prompt = library[0], library.prompts.get(library.default_prompt_name) or ""

    def encode(text: str) -> list[int]:
        features = library.preprocess([text], prompt=prompt)
        ids = features["input_ids"][0]
        return (ids[features["attention_mask"][0].bool()] if "attention_mask" in features else ids).tolist()

    is_chat, saved = "message" in first.modality_config, first.processing_kwargs
    template = dict(saved.get("chat_template", {})) if is_chat else {}
    options = {"truncation": True, **saved.get("text", {}), **saved.get("common", {})}
    options |= {name: template.pop(name) for name in TEXT_OPTIONS if name in template}
    _refuse(f"processing_kwargs {name}" for name in options if name not in TEXT_OPTIONS)
    is_padded = options.get("padding") == "max_length" or options.get("pad_to_multiple_of")
    _refuse(["processing_kwargs padding, on the left"] * bool(is_padded and library.tokenizer.padding_side == "left"))
    truncates = options["truncation"] not in (False, "do_not_truncate")
    resolved = Resolved(
        (options.get("max_length") or library.max_seq_length) if truncates else None,
        truncates,
        prefix=prompt,
        add_special_tokens=options.get("add_special_tokens", True) and not is_chat,
    )
    if is_chat:
        keeps_end = template.pop("restore_suffix", True)
        resolved = replace(resolved, **_template(first, prompt, template, keeps_end))
    return replace(resolved, **_after_the_model(library, folder, is_chat)), encode


def _after_the_model(library: Any, folder: Path, is_chat: bool) -> dict[str, Any]:
    first, activation = library[0], getattr(library, "activation_fn", None)
    call = first.modality_config.get("message" if is_chat else "text", {})
    found = (first.transformer_task, call.get("method"), call.get("method_output_name"))
    task, output = ("sequence-classification", "logits") if activation else ("feature-extraction", "last_hidden_state")
    names = ("transformer_task", "modality_config method", "modality_config method_output_name")
    wanted = (task, "forward", output)
    _refuse(f"{name} {value}" for name, value, usual in zip(names, found, wanted, strict=True) if value != usual)
    if activation:
        return {"activation": type(activation).__name__}
    if not is_chat:
        default_prompt(folder)  # It refuses one that is left out of the pooling.
    modes = next(module.pooling_mode for module in library if hasattr(module, "pooling_mode"))
    return {"pooling": [modes] if isinstance(modes, str) else list(modes), "truncate_dim": library.truncate_dim}


def _template(first: Any, prompt: str, options: dict[str, Any], keeps_end: bool) -> dict[str, Any]:
    def render(text: str) -> str:
        messages = [first.input_formatter.to_message({"text": text})]
        messages = first.input_formatter.prepend_prompt_to_messages(messages, prompt) if prompt else messages
        return first.processor.apply_chat_template(messages[0], tokenize=False, **options)

    prefix, _, suffix = render(PLACEHOLDER).partition(PLACEHOLDER)
    endings = [first.tokenizer.encode(render(text), add_special_tokens=False)[::-1] for text in ("5", "6 7")]
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(*endings, strict=False))
    return {
        "prefix": prefix,
        "suffix": suffix,
        "strips": render(f" {PLACEHOLDER} ") == render(PLACEHOLDER),
        "suffix_ids": [token for token, _ in shared][::-1] if keeps_end else [],
    }


def _saved_activations(folder: Path) -> list[str]:
    config = read_settings(folder, CONFIG)
    places = (read_settings(folder, PROMPTS_FILE), config.get("sentence_transformers") or {})
    names = [*(each.get("activation_fn") for each in places), config.get("sbert_ce_default_activation_function")]
    return list(filter(None, names))


def _is_activation(name: str) -> bool:
    return name.startswith("torch.nn.") and name.rpartition(".")[2] in ACTIVATIONS


def _refuse(settings: Iterable[str]) -> None:
    if unfollowed := list(settings):
        raise RequestError(
            f"This model is saved with {unfollowed[0]}, which an Artifact cannot follow. Build it in FILE.py:FUNCTION, "
            "or give token ids with --inputs FILE.npz."
        )
