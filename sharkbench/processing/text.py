"""Text to tokens and back."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from sharkbench.core.signature import Arrays
from sharkbench.errors import INSTALLS, RequestError, Unavailable, summarise
from sharkbench.processing.chat import ChatTemplate
from sharkbench.processing.files import TOKENIZER_FILE, has_tokenizer, quiet_transformers
from sharkbench.processing.resolved import Resolved

# Far more than any cache holds. It keeps a whole book from being tokenized only to be refused.
MAX_TEXT_CHARACTERS = 10_000_000
# A longer text is first tokenized in part, since the whole of a book takes gigabytes.
PROBED_CHARACTERS = 100_000
# The word that is cut in two may take this many tokens more than it does whole.
CUT_TOKENS = 100
# What Transformers' clean-up takes the spaces from, in its order.
SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        self._own, self._chat = _open(folder), ChatTemplate.find(folder)
        self.cleans_spaces = Resolved.open(folder).cleans_spaces

    def is_chat(self, wanted: bool) -> bool:
        return wanted and self._chat is not None

    def encode(self, text: str, chat: bool) -> list[int]:
        require_text(text)
        if chat and self._chat:  # A template writes its own special tokens.
            return self._encode(self._chat.render(text), add_special_tokens=False)
        return self._encode(text)

    def encode_prompt(self, text: str, chat: bool, most: int) -> list[int]:
        return _encode_within(text, lambda part: self.encode(part, chat), most, "text")

    def encode_conversation(self, messages: Any, most: int) -> list[int]:
        assert self._chat
        text = self._chat.render_conversation(messages)
        if not (tokens := _encode_within(text, partial(self._encode, add_special_tokens=False), most, "conversation")):
            raise RequestError("The model's chat template makes no tokens of these messages. Check their roles.")
        return tokens

    def decode(self, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
        """With the tokens that came before, a space at the start is kept."""
        whole, before = self._decode([*after, *tokens]), self._decode(after)
        return whole.removeprefix(before) if whole.startswith(before) else self._decode(tokens)

    def decode_all(self, tokens: Sequence[int]) -> str:
        """Keeps the special tokens."""
        return self._own.decode(list(tokens), skip_special_tokens=False)

    def _encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        encoded = self._own.encode(text, add_special_tokens=add_special_tokens)
        return encoded.ids if isinstance(encoded, tokenizers.Encoding) else encoded

    def _decode(self, tokens: Sequence[int]) -> str:
        text = self._own.decode(list(tokens), skip_special_tokens=True)
        # A tokenizer of Transformers' has done this itself.
        for spaced in SPACED if self.cleans_spaces and isinstance(self._own, tokenizers.Tokenizer) else ():
            text = text.replace(spaced, spaced.strip())
        return text


def _encode_within(text: str, encode: Callable[[str], list[int]], most: int, noun: str) -> list[int]:
    """A text that is far beyond `most` tokens is refused before all of it is tokenized."""
    size = PROBED_CHARACTERS
    while size < len(require_text(text)):
        if (count := len(encode(text[:size]))) > most + CUT_TOKENS:
            raise RequestError(
                f"A {noun} has {len(text):,} characters, of which the first {size:,} alone make {count:,} tokens. "
                f"A prompt takes {most:,} tokens. Shorten the {noun}, or split it."
            )
        size *= 2
    return encode(text)


def padded(rows: list[list[int]]) -> Arrays:
    width = max(1, *map(len, rows))
    mask = np.arange(width) < np.array([[len(row)] for row in rows])
    return {"input_ids": np.array([row + [0] * (width - len(row)) for row in rows], np.int64), "attention_mask": mask}


def require_text(text: object) -> str:
    if not isinstance(text, str):
        raise RequestError(f"A text is a string, not a {type(text).__name__}.")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise RequestError(f"A text has more than {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    try:
        text.encode()
    except UnicodeError as error:
        raise RequestError("The text is not valid UTF-8. Convert it, for example with iconv.") from error
    return text


def fast_tokenizer(folder: Path) -> tokenizers.Tokenizer:
    """It neither pads nor cuts."""
    opened = _open(folder)
    backend = getattr(opened, "backend_tokenizer", opened)
    if not isinstance(backend, tokenizers.Tokenizer):
        raise RequestError("This model's tokenizer has no tokenizer.json form. Give token ids with --inputs FILE.npz.")
    return _plain(backend)


def _plain(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    backend.no_padding()
    backend.no_truncation()
    return backend


def _open(folder: Path) -> Any:
    """The `tokenizers` file that was resolved at compile time.

    Two kinds of Artifact lack it, and need Transformers: one of release 0.1.0 whose checkpoint had only a vocabulary,
    and one whose tokenizer exists only as Python code, such as Marian's.
    """
    resolved = Resolved.open(folder).unless_refused()
    if not has_tokenizer(folder):
        raise RequestError(
            "This Artifact has no tokenizer, since its model came with none. Save the tokenizer in the model's folder "
            "and compile again, or give token ids with --inputs FILE.npz."
        )
    if not tokenizers.__version__.startswith("0."):
        raise Unavailable(
            f"This input needs the package tokenizers, before 1.0, and {tokenizers.__version__} is installed. "
            f"Run: pip install {INSTALLS['tokenizers']}"
        )
    try:
        if not (folder / TOKENIZER_FILE).exists():
            with quiet_transformers() as transformers:
                return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        backend = tokenizers.Tokenizer.from_str((folder / TOKENIZER_FILE).read_text(encoding="utf-8-sig"))
    except ModuleNotFoundError:
        raise
    except ImportError as error:
        raise RequestError(
            f"This tokenizer needs a missing package. Install it with pip.\n{summarise(error)}"
        ) from error
    except Exception as error:
        raise RequestError(
            f"The tokenizer in {folder} cannot be read ({summarise(error, 1)}). Save it again with save_pretrained, "
            "and compile again."
        ) from error
    backend.encode_special_tokens = resolved.split_special_tokens  # The file has no place for it.
    return _plain(backend)
