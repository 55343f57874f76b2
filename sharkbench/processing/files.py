"""The tokenizer's and the processor's files in an Artifact."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sharkbench.errors import RequestError

TOKENIZER_FILE = "tokenizer.json"
VOCABULARY_FILES = (TOKENIZER_FILE, "vocab.*", "*.model")


def has_tokenizer(folder: Path) -> bool:
    return any(path for pattern in VOCABULARY_FILES for path in folder.glob(pattern))


def read_settings(folder: Path, *names: str) -> dict[str, Any]:
    """Those of the files that exist, merged. A later one wins."""
    settings: dict[str, Any] = {}
    for path in (folder / name for name in names):
        try:
            settings |= json.loads(path.read_bytes()) if path.exists() else {}
        except (OSError, ValueError, TypeError) as error:
            raise RequestError(f"{path} cannot be read ({error}). Mend the model's copy, and compile again.") from error
    return settings


def saved_special_tokens(folder: Path) -> dict[str, str]:
    """By their names, such as pad_token. A tokenizer's class may have more."""
    saved = read_settings(folder, "special_tokens_map.json", "tokenizer_config.json")
    tokens = {name: each.get("content") if isinstance(each, dict) else each for name, each in saved.items()}
    return {name: each for name, each in tokens.items() if name.endswith("_token") and isinstance(each, str)}


def processor_settings(folder: Path) -> dict[str, Any]:
    """Of the image processor or the feature extractor. Newer checkpoints nest them in the processor's."""
    nested = read_settings(folder, "processor_config.json")
    found = nested.get("feature_extractor") or nested.get("image_processor")
    return found if isinstance(found, dict) else read_settings(folder, "preprocessor_config.json")


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """It would advise users to install PyTorch, which they do not need."""
    names = ("transformers", "transformers.utils.import_utils", "transformers.models.auto.image_processing_auto")
    loggers = list(map(logging.getLogger, names))

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    for logger in loggers:
        logger.addFilter(is_error)
    try:
        import transformers

        yield transformers
    finally:
        for logger in loggers:
            logger.removeFilter(is_error)
