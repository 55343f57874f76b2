"""Checks that an Artifact will make the same tokens as the model's library, whatever setting may lie behind them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sharkbench.errors import RequestError

TEXTS = ("A dog.", " The Café's 12 doors,\nand  more ")

Encode = Callable[[str], list[int]]


@dataclass(frozen=True)
class LibraryTokenizer:
    """Transformers' `tokenizer`, the library's own way to `encode` a text, and the `limit` at which that truncates."""

    tokenizer: Any
    encode: Encode
    limit: int | None

    @property
    def backend(self) -> Any:
        """Its form in the `tokenizers` package. One that is written in Python has none."""
        return getattr(self.tokenizer, "backend_tokenizer", None)

    def require_same_tokens(self, ours: Encode, limit: int | None, *more_texts: str) -> None:
        for text in (*TEXTS, *more_texts):
            try:
                theirs = self.encode(text)
            except Exception:  # A vocabulary with no token for what is unknown cannot spell every text.
                continue
            if 0 < len(theirs) <= (limit or len(theirs)) and ours(text) != theirs:
                raise RequestError(
                    f"This model's tokenizer or chat template does more than an Artifact can keep: {text[:40]!r} gets "
                    "other tokens from its own library. Give token ids with --inputs FILE.npz."
                )
