"""Chooses tokens. Greedy decoding and beam search give what Transformers' do."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sharkbench.core.generation import PADDING
from sharkbench.scenarios.generation.decoding.decoder import Decoder
from sharkbench.scenarios.generation.decoding.logits_processors import log_softmax

# A beam with no higher score holds a banned token, and only fills its row.
BANNED = -1e9


@dataclass(frozen=True)
class Rules:
    """`steps` is the most for all prompts, or for each.

    `adjust` and `stops` take a prompt's number and the tokens of one of its beams. The first may change that beam's
    scores in place, and the second ends it as an end token does. With one beam, `choose` picks a prompt's token from
    its scores. `tick` is called when a step's logits have come, and `emit` gets each prompt's token as it becomes
    certain, or PADDING after its end.
    """

    steps: int | Sequence[int]
    end_tokens: Collection[int] = ()
    beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    adjust: Callable[[int, list[int], np.ndarray], object] = lambda prompt, tokens, scores: None
    stops: Callable[[int, list[int]], bool] = lambda prompt, tokens: False
    choose: Callable[[int, np.ndarray], int] = lambda prompt, scores: int(scores.argmax())
    tick: Callable[[], object] = lambda: None
    emit: Callable[[np.ndarray], object] = lambda tokens: None

    def steps_of(self, prompt: int) -> int:
        return self.steps[prompt] if isinstance(self.steps, Sequence) else self.steps

    def ends(self, prompt: int, tokens: list[int]) -> bool:
        return tokens[-1] in self.end_tokens or self.stops(prompt, tokens)

    def is_over(self, prompt: int, tokens: list[int]) -> bool:
        return len(tokens) == self.steps_of(prompt) or self.ends(prompt, tokens)


def search(decoder: Decoder, logits: np.ndarray, rules: Rules) -> np.ndarray:
    """From each prompt's first logits to [prompts, new tokens], with PADDING after an answer's end."""
    return (_one_beam if rules.beams == 1 else _beam_search)(decoder, logits, rules)


def _one_beam(decoder: Decoder, logits: np.ndarray, rules: Rules) -> np.ndarray:
    spacing, running = decoder.generation.num_beams, list(range(len(logits)))
    answers: list[list[int]] = [[] for _ in logits]
    while True:
        rules.tick()
        tokens = np.full(len(answers), PADDING)
        for prompt in running:
            rules.adjust(prompt, answers[prompt], logits[prompt])
            tokens[prompt] = token = rules.choose(prompt, logits[prompt])
            answers[prompt].append(token)
        rules.emit(tokens)
        if not (running := [prompt for prompt in running if not rules.is_over(prompt, answers[prompt])]):
            return _stacked(answers)
        tokens[tokens == PADDING] = decoder.generation.pad_token
        logits = decoder.decode(tokens.repeat(spacing))[::spacing]


class _Beams:
    """The search for one prompt. A finished sequence's log-probability is divided by a power of its length."""

    def __init__(self, rules: Rules, prompt: int) -> None:
        self.rules, self.prompt, self.is_open = rules, prompt, True
        self.scores = np.zeros(1, np.float32)
        self.running: list[list[int]] = [[]]
        self.finished: list[tuple[float, list[int]]] = []

    def advance(self, log_probabilities: np.ndarray) -> list[tuple[int, int]]:
        """The beam that each new beam comes from, and its token."""
        rules, length = self.rules, len(self.running[0]) + 1
        for tokens, scores in zip(self.running, log_probabilities, strict=False):
            rules.adjust(self.prompt, tokens, scores)
        with np.errstate(over="ignore"):
            totals = (log_probabilities[: len(self.scores)] + self.scores[:, None]).ravel()
        # Enough that a whole set of beams is left, even if each beam's end tokens are among them.
        count = min(rules.beams * max(2, 1 + len(rules.end_tokens)), len(totals))
        best = np.argpartition(totals, -count)[-count:]
        moves: list[tuple[int, int]] = []
        kept = []
        for rank, place in enumerate(sorted(best, key=lambda place: (-totals[place], place))):
            if len(moves) == rules.beams:
                break
            beam, token = divmod(int(place), log_probabilities.shape[1])
            if not rules.is_over(self.prompt, tokens := [*self.running[beam], token]):
                moves.append((beam, token))
                kept.append(place)
            elif not rank or (rank < rules.beams and totals[place] > BANNED):
                self.finished.append((float(totals[place]) / length**rules.length_penalty, tokens))
        self.finished = sorted(self.finished, key=lambda each: -each[0])[: rules.beams]
        self.running, self.scores = [[*self.running[beam], token] for beam, token in moves], totals[kept]
        self.is_open = bool(moves) and (len(self.finished) < rules.beams or self._may_improve(length))
        return moves

    def _may_improve(self, length: int) -> bool:
        rules = self.rules
        if rules.early_stopping == "never" and rules.length_penalty > 0:
            length = rules.steps_of(self.prompt)
        hope = float(self.scores[0]) / length**rules.length_penalty
        return rules.early_stopping is not True and hope > self.finished[-1][0]


def _beam_search(decoder: Decoder, logits: np.ndarray, rules: Rules) -> np.ndarray:
    generation, spacing = decoder.generation, decoder.generation.num_beams
    searches = [_Beams(rules, prompt) for prompt in range(len(logits))]
    logits = logits.repeat(spacing, axis=0)
    while True:
        scores = log_softmax(logits)
        rules.tick()
        sources, tokens = np.arange(generation.rows), np.zeros(generation.rows, np.int64)
        for first, beams in zip(range(0, generation.rows, spacing), searches, strict=True):
            for row, (beam, token) in enumerate(beams.advance(scores[first:]) if beams.is_open else (), first):
                sources[row], tokens[row] = first + beam, token
        if not any(beams.is_open for beams in searches):
            break
        decoder.reorder(sources)
        logits = decoder.decode(tokens)
    result = _stacked([beams.finished[0][1] for beams in searches])
    for column in result.T:
        rules.emit(column)
    return result


def _stacked(answers: list[list[int]]) -> np.ndarray:
    width = max(map(len, answers))
    return np.array([answer + [PADDING] * (width - len(answer)) for answer in answers], np.int64)
