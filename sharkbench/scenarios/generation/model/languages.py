"""Stores the languages of a translation model's tokenizer beside it."""

import json
from pathlib import Path
from typing import Any

from sharkbench.scenarios.generation.languages import LANGUAGES_FILE


def save_languages(tokenizer: Any, folder: Path) -> None:
    """Takes a tokenizer of Transformers', and writes nothing unless it marks a text with its language."""
    if not hasattr(tokenizer, "set_src_lang_special_tokens"):
        return
    # Where it lists no languages, they are the tokens that it adds to the usual special ones.
    tokens = getattr(tokenizer, "lang_code_to_id", None) or {
        str(code): tokenizer.convert_tokens_to_ids(str(code)) for code in tokenizer.extra_special_tokens
    }
    saved = {"source": tokenizer.init_kwargs.get("src_lang"), "target": tokenizer.init_kwargs.get("tgt_lang")}
    (folder / LANGUAGES_FILE).write_text(json.dumps({**saved, "tokens": tokens}, indent=1) + "\n")
