"""Chooses tokens. Both searches give what Transformers gives with its default settings."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from sharkbench.runtime.generation.decoder import Decoder


@dataclass(frozen=True)
class Rules:
    """`adjust` may change a step's scores in place, before the choice. `emit` gets tokens as they become certain."""

    steps: int
    end_tokens: Collection[int] = ()
    beams: int = 1
    adjust: Callable[[int, np.ndarray], object] = lambda step, scores: None
    emit: Callable[[np.ndarray], object] = lambda tokens: None


def search(decoder: Decoder, logits: np.ndarray, rules: Rules) -> np.ndarray:
    """From each prompt's first logits to [prompts, new tokens], padded after an end token."""
    return (_greedy if rules.beams == 1 else _beam_search)(decoder, logits, rules)


def _greedy(decoder: Decoder, logits: np.ndarray, rules: Rules) -> np.ndarray:
    spacing, columns = decoder.generation.num_beams, []
    has_ended = np.zeros(len(logits), bool)
    for step in range(rules.steps):
        rules.adjust(step, logits)
        tokens = np.where(has_ended, decoder.generation.pad_token, logits.argmax(axis=1))
        columns.append(tokens)
        rules.emit(tokens)
        for end in rules.end_tokens:
            has_ended |= tokens == end
        if has_ended.all() or step + 1 == rules.steps:
            break
        logits = decoder.decode(tokens.repeat(spacing))[::spacing]
    return np.stack(columns, axis=1)


class _Beams:
    """The search for one prompt. A finished sequence is scored by its mean log-probability."""

    def __init__(self, rules: Rules) -> None:
        self.rules, self.is_open = rules, True
        self.scores = np.zeros(1, np.float32)
        self.running: list[list[int]] = [[]]
        self.finished: list[tuple[float, list[int]]] = []

    def advance(self, log_probabilities: np.ndarray) -> list[tuple[int, int]]:
        """The beam that each new beam comes from, and its token."""
        rules, length = self.rules, len(self.running[0]) + 1
        totals = (log_probabilities[: len(self.scores)] + self.scores[:, None]).ravel()
        # Enough that a whole set of beams is left, even if each beam's end tokens are among them.
        count = min(rules.beams * (1 + len(rules.end_tokens)), len(totals))
        best = np.argpartition(totals, -count)[-count:]
        moves: list[tuple[int, int]] = []
        kept = []
        for rank, place in enumerate(sorted(best, key=lambda place: (-totals[place], place))):
            beam, token = divmod(int(place), log_probabilities.shape[1])
            if token in rules.end_tokens or length == rules.steps:
                if rank < rules.beams:
                    self.finished.append((totals[place] / length, [*self.running[beam], token]))
            elif len(moves) < rules.beams:
                moves.append((beam, token))
                kept.append(place)
        self.finished = sorted(self.finished, key=lambda each: -each[0])[: rules.beams]
        self.running, self.scores = [[*self.running[beam], token] for beam, token in moves], totals[kept]
        is_full = len(self.finished) == rules.beams
        self.is_open = bool(moves) and not (is_full and self.scores[0] / length <= self.finished[-1][0])
        return moves


def _beam_search(decoder: Decoder, logits: np.ndarray, rules: Rules) -> np.ndarray:
    generation, spacing = decoder.generation, decoder.generation.num_beams
    searches = [_Beams(rules) for _ in logits]
    logits = logits.repeat(spacing, axis=0)
    for step in range(rules.steps):
        scores = logits - logits.max(axis=1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
        rules.adjust(step, scores)
        sources, tokens = np.arange(generation.rows), np.zeros(generation.rows, np.int64)
        for first, beams in zip(range(0, generation.rows, spacing), searches, strict=True):
            for row, (beam, token) in enumerate(beams.advance(scores[first:]) if beams.is_open else (), first):
                sources[row], tokens[row] = first + beam, token
        if not any(beams.is_open for beams in searches):
            break
        decoder.reorder(sources)
        logits = decoder.decode(tokens)
    winners = [beams.finished[0][1] for beams in searches]
    width = max(map(len, winners))
    result = np.array([winner + [generation.pad_token] * (width - len(winner)) for winner in winners], np.int64)
    for column in result.T:
        rules.emit(column)
    return result
