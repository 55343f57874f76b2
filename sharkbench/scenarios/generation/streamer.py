"""Streams the text of an answer as its tokens come, like Transformers' TextStreamer."""

import re
from collections.abc import Callable

UNFINISHED_CHARACTER = "\ufffd"
# The ends of a text that may yet lose a space to Transformers' clean_up_tokenization_spaces.
UNFINISHED_SPACED = re.compile(r" [ ']*(n'?|[vr])?\Z")


class TextStreamer:
    """Holds back what a later token could change."""

    def __init__(self, decode: Callable[[list[int]], str], write: Callable[[str], object], cleans_spaces: bool) -> None:
        self._decode, self._write, self._cleans_spaces, self._written = decode, write, cleans_spaces, ""
        self._tokens: list[int] = []

    def add(self, token: int) -> None:
        self._tokens.append(token)
        text = self._decode(self._tokens).rstrip(UNFINISHED_CHARACTER)
        self.finish(UNFINISHED_SPACED.sub("", text) if self._cleans_spaces else text)

    def finish(self, text: str) -> None:
        if len(text) > len(self._written):
            self._write(text[len(self._written) :])
            self._written = text
