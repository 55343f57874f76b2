"""Checks that an Artifact will make the same tokens as the model's library, whatever setting may lie behind them."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.case import MAXIMA
from sharkbench.core.signature import LENGTH, EntryPoint, TensorSpec
from sharkbench.core.tasks import TEXT
from sharkbench.errors import RequestError
from sharkbench.processing.encoding import TextPreparer
from sharkbench.processing.items import Item
from sharkbench.processing.preparation import Context
from sharkbench.processing.text import Tokenizer

TEXTS = ("A dog.", " The Café's 12 doors,\nand  more ")
# Tokenizing more would take seconds.
MAX_PROBED_LENGTH = 32_768

Encode = Callable[[str], list[int]]


def require_same_tokens(context: Context, encode: Encode, library_limit: int | None, limit: int | None) -> None:
    """Where both cut at the same length, a text beyond it is tried too."""
    ids = TensorSpec("input_ids", "int64", (1, 1))
    prepare, texts = TextPreparer(context, EntryPoint((ids,), (), {LENGTH: (1, MAXIMA["seq_len"])})), list(TEXTS)
    if limit and limit == library_limit and limit <= MAX_PROBED_LENGTH:
        texts.append(f"First {'a b ' * limit}and last")
    _compare(lambda text: prepare(Item(TEXT, text))[0].inputs["input_ids"].tolist(), encode, texts, limit)


def require_same_prompts(folder: Path, encode: Encode, limit: int | None) -> None:
    """A prompt is never cut, so one that the library cuts at its limit shows nothing."""
    _compare(partial(Tokenizer(folder).encode, chat=False), encode, TEXTS, limit and limit - 1)


def cleans_spaces(tokenizer: Any) -> bool:
    """Transformers follows the saved setting for only some kinds of tokenizer."""
    try:
        tokens = tokenizer.encode("a . b ' c", add_special_tokens=False)
    except Exception:  # As below.
        return False
    return tokenizer.decode(tokens) != tokenizer.decode(tokens, clean_up_tokenization_spaces=False)


def _compare(ours: Encode, library: Encode, texts: Sequence[str], limit: int | None) -> None:
    for text in texts:
        try:
            theirs = library(text)
        except Exception:  # A vocabulary with no token for what is unknown cannot spell every text.
            continue
        if 0 < len(theirs) <= (limit or len(theirs)) and ours(text) != theirs:
            raise RequestError(
                f"This model's tokenizer or chat template does more than an Artifact can keep: {text[:40]!r} gets "
                "other tokens from its own library. Give token ids with --inputs FILE.npz."
            )
