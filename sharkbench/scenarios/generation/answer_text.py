"""From the new tokens of one prompt to its answer."""

from collections.abc import Callable, Sequence
from typing import Any

from sharkbench.core.generation import Generation
from sharkbench.errors import RequestError
from sharkbench.processing.text import Tokenizer
from sharkbench.scenarios.generation.streamer import TextStreamer

# `text`, its `tokens`, and whether an end token or a stop string ended it.
Answer = dict[str, Any]


def stop_strings(stop: Any) -> tuple[str, ...]:
    """Checks the caller's `stop`."""
    strings = () if stop is None else (stop,) if isinstance(stop, str) else stop
    if not isinstance(strings, (list, tuple)) or not all(isinstance(each, str) and each for each in strings):
        raise RequestError(f"stop must be a string or a list of strings, and none may be empty, not {stop!r}.")
    return tuple(strings)


class AnswerText:
    """`write` gets the text as it grows. `after` is a prompt that the text continues."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        generation: Generation,
        stops: Sequence[str],
        write: Callable[[str], object] | None,
        after: Sequence[int] = (),
    ) -> None:
        self._tokenizer, self._ends, self._after = tokenizer, generation.end_tokens, after
        self._streamer = TextStreamer(
            tokenizer.decode, write or (lambda piece: None), tokenizer.cleans_spaces, stops, after
        )
        self._is_watched, self._has_end_token, self._tokens = bool(write or stops), False, list[int]()

    @property
    def has_ended(self) -> bool:
        return self._has_end_token or self._streamer.is_stopped

    def add(self, token: int) -> None:
        if self.has_ended:
            return
        self._has_end_token = token in self._ends
        if not self._has_end_token:
            self._tokens.append(token)
            if self._is_watched:
                self._streamer.add(token)

    def finish(self, is_at_saved_stop: bool) -> Answer:
        """Unlike the caller's stop strings, the checkpoint's stay in the text, as they do in Transformers."""
        text = self._tokenizer.decode(self._tokens, self._after)
        text = self._streamer.finish(text if self._after else text.lstrip())
        return {"text": text, "tokens": self._tokens, "is_complete": self.has_ended or is_at_saved_stop}
