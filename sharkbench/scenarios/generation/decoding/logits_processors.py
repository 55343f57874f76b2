"""What a generation config does to a step's scores: Transformers' logits processors, in numpy and in its order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sharkbench.core.generation import Generation
from sharkbench.scenarios.generation.decoding.config import Config


@dataclass(frozen=True)
class Prompt:
    """`source` is the caller's tokens, and `before` is what the decoder has seen when its answer starts.

    `length` is the number of new tokens that the caller or the checkpoint allows.
    """

    source: list[int]
    before: list[int]
    length: int | None


class LogitsProcessors:
    def __init__(self, config: Config, generation: Generation) -> None:
        self._config, self._ends = config, list(generation.end_tokens)

        def known(name: str) -> list[int]:
            tokens = np.ravel(config.get(name, [])).tolist()
            return [token for token in tokens if 0 <= token < generation.vocabulary]

        self._forced_first, self._forced_last = known("forced_bos_token_id"), known("forced_eos_token_id")
        self._never, self._never_first = known("suppress_tokens"), known("begin_suppress_tokens")
        self._biases = _SequenceBias(config.get("sequence_bias", ()), generation.vocabulary)
        words = [word for word in config.get("bad_words_ids", ()) if len(word) > 1 or word[0] not in self._ends]
        self._bad_words = _SequenceBias(((word, -np.inf) for word in words), generation.vocabulary)

    def apply(self, prompt: Prompt, answer: Sequence[int], scores: np.ndarray) -> None:
        """Changes in place one row's scores for the token after `answer`."""
        config, ends, seen = self._config, self._ends, [*prompt.before, *answer]
        self._biases.add(seen, scores)
        _penalise(scores, prompt.source, 1 / config.get("encoder_repetition_penalty", 1))
        _penalise(scores, seen, config.get("repetition_penalty", 1))
        _ban_ngrams(scores, seen, seen, config.get("no_repeat_ngram_size", 0))
        _ban_ngrams(scores, seen, prompt.source, config.get("encoder_no_repeat_ngram_size", 0))
        self._bad_words.add(seen, scores)
        if len(answer) < config.get("min_new_tokens", config.get("min_length", 0) - len(prompt.before)):
            scores[ends] = -np.inf
        if self._forced_first and len(seen) == 1:
            _force(scores, self._forced_first)
        if self._forced_last and len(answer) + 1 == prompt.length:
            _force(scores, self._forced_last)
        if config.get("remove_invalid_values"):
            np.nan_to_num(scores, copy=False)
        if (decay := config.get("exponential_decay_length_penalty")) and len(answer) > decay[0]:
            with np.errstate(over="ignore", invalid="ignore"):
                gain = np.abs(scores[ends]) * np.float32(np.float64(decay[1]) ** (len(answer) - decay[0]) - 1)
                scores[ends] += np.where(np.isfinite(scores[ends]), gain, 0)
        if self._never:
            scores[self._never] = -np.inf
        if self._never_first and len(answer) == int(bool(self._forced_first) and len(prompt.before) == 1):
            scores[self._never_first] = -np.inf
        if config.get("renormalize_logits"):
            scores[:] = log_softmax(scores)


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


class _SequenceBias:
    """Each is added to the last token of a sequence, where the tokens so far end with the rest of it."""

    def __init__(self, biases: Iterable[tuple[Sequence[int], float]], vocabulary: int) -> None:
        self._after: dict[tuple[int, ...], dict[int, float]] = defaultdict(dict)
        for (*start, last), bias in biases:
            if last < vocabulary:
                self._after[tuple(start)][last] = bias
        self._lengths = sorted(set(map(len, self._after)))

    def add(self, seen: list[int], scores: np.ndarray) -> None:
        for length in self._lengths:
            if length <= len(seen) and (found := self._after.get(tuple(seen[len(seen) - length :]))):
                scores[list(found)] += np.array(list(found.values()), np.float32)


def _penalise(scores: np.ndarray, tokens: list[int], penalty: float) -> None:
    if penalty != 1:
        own = scores[tokens]
        scores[tokens] = np.where(own < 0, own * penalty, own / penalty)


def _ban_ngrams(scores: np.ndarray, seen: list[int], text: list[int], size: int) -> None:
    """Those tokens that would complete an n-gram of `text`."""
    if 0 < size <= min(len(text), len(seen) + 1):
        ngrams = np.lib.stride_tricks.sliding_window_view(np.array(text), size)
        scores[ngrams[(ngrams[:, :-1] == seen[len(seen) + 1 - size :]).all(axis=1), -1]] = -np.inf


def _force(scores: np.ndarray, tokens: list[int]) -> None:
    scores[:] = -np.inf
    scores[tokens] = 0
