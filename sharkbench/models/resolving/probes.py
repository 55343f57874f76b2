"""Checks that an Artifact will make the same tokens as the model's library, whatever setting may lie behind them."""

from collections.abc import Callable

from sharkbench.core.case import MAXIMA
from sharkbench.core.errors import RequestError
from sharkbench.core.signature import LENGTH, EntryPoint, TensorSpec
from sharkbench.core.tasks import TEXT
from sharkbench.processing.encoding import TextPreparer
from sharkbench.processing.items import Item
from sharkbench.processing.preparation import Context

TEXTS = ("A dog.", " The Café's 12 doors,\nand  more ")
# Tokenizing more would take seconds.
MAX_PROBED_LENGTH = 32_768


def require_same_tokens(
    context: Context, encode: Callable[[str], list[int]], library_limit: int | None, limit: int | None
) -> None:
    """Where both cut at the same length, a text beyond it is tried too."""
    ids = TensorSpec("input_ids", "int64", (1, 1))
    prepare, texts = TextPreparer(context, EntryPoint((ids,), (), {LENGTH: (1, MAXIMA["seq_len"])})), list(TEXTS)
    if limit and limit == library_limit and limit <= MAX_PROBED_LENGTH:
        texts.append(f"First {'a b ' * limit}and last")
    for text in texts:
        try:
            theirs = encode(text)
        except Exception:  # A vocabulary with no token for what is unknown cannot spell every text.
            continue
        if 0 < len(theirs) <= (limit or len(theirs)):
            ours = prepare(Item(TEXT, text))[0].inputs["input_ids"].tolist()
            if ours != theirs:
                raise RequestError(
                    f"This model's tokenizer or chat template does more than an Artifact can keep: {text[:40]!r} gets "
                    "other tokens from its own library. Give token ids with --inputs FILE.npz."
                )
