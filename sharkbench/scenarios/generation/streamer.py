"""Streams the text of an answer as its tokens come, like Transformers' TextStreamer, up to a stop string."""

import re
from collections.abc import Callable, Sequence

UNFINISHED_CHARACTER = "\ufffd"
# The ends of a text that may yet lose a space to Transformers' clean_up_tokenization_spaces.
UNFINISHED_SPACED = re.compile(r" [ ']*(n'?|[vr])?\Z")
# Once so many tokens have a final text, they serve only as context for the next, so a step's cost does not grow.
WINDOW = 16


class TextStreamer:
    """Holds back what a later token could change, or could make a part of one of the `stops`.

    `decode` takes tokens and those before them. An answer that goes on `after` a text keeps the space at its start.
    """

    def __init__(
        self,
        decode: Callable[[Sequence[int], Sequence[int]], str],
        write: Callable[[str], object],
        cleans_spaces: bool,
        stops: Sequence[str] = (),
        after: Sequence[int] = (),
    ) -> None:
        self._decode, self._write, self._cleans_spaces, self._stops = decode, write, cleans_spaces, stops
        self._context, self._tokens, self._taken, self._strips = after, list[int](), 0, not after
        self._written, self._held, self.is_stopped = list[str](), "", False

    def add(self, token: int) -> None:
        self._tokens.append(token)
        text = self._decode(self._tokens, self._context)
        final = text.rstrip(UNFINISHED_CHARACTER)
        final = UNFINISHED_SPACED.sub("", final) if self._cleans_spaces else final
        self._take(final[self._taken :])
        self._taken = max(self._taken, len(final))
        # After a context with no text, the next token would lose its leading space.
        if len(self._tokens) >= WINDOW and final == text and text:
            self._context, self._tokens, self._taken = self._tokens, [], 0

    def finish(self, text: str) -> str:
        """Writes the rest of the whole answer's `text`, and gives that up to its stop string."""
        self._take(text[sum(map(len, self._written)) + len(self._held) :])
        self._release(len(self._held))
        return "".join(self._written) if self.is_stopped else text

    def _take(self, text: str) -> None:
        text = text.lstrip() if self._strips else text
        if self.is_stopped or not text:
            return
        self._strips, self._held = False, self._held + text
        held, stops = self._held, self._stops
        if found := [held.index(stop) for stop in stops if stop in held]:
            self._release(min(found))
            self._held, self.is_stopped = "", True
        else:
            starts = (start for start in range(len(held)) if any(stop.startswith(held[start:]) for stop in stops))
            self._release(next(starts, len(held)))

    def _release(self, count: int) -> None:
        piece, self._held = self._held[:count], self._held[count:]
        if piece:
            self._written.append(piece)
            self._write(piece)
