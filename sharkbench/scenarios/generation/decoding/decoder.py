"""A model with a KV cache: a prefill, and then one decode step at a time."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from sharkbench.core.generation import DECODE, PADDING, PREFILL, REORDER, Generation
from sharkbench.core.signature import Arrays, Signature
from sharkbench.scenarios.generation.decoding.beam_rows import BeamRows
from sharkbench.scenarios.generation.decoding.chunks import cheapest_calls


class Decoder(Protocol):
    generation: Generation

    def prefill(self, prompt: Arrays) -> np.ndarray:
        """Starts afresh, and gives the first logits of each prompt. Every one of its beams then holds the prompt."""

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        """Appends a token to each row, and gives each row's next logits."""

    def reorder(self, sources: np.ndarray) -> None:
        """Each row goes on from the row that `sources` names, which is a beam of the same prompt."""


def aligned(prompt: Arrays, width: int, right: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's real tokens, pushed to one side of `width` columns, and their positions."""
    real = prompt["attention_mask"].astype(bool)
    lengths = real.sum(axis=1, keepdims=True)
    positions = np.arange(width) - (width - lengths) * right
    positions = np.where((positions >= 0) & (positions < lengths), positions, PADDING)
    ids = np.zeros(positions.shape, np.int64)
    ids[positions != PADDING] = prompt["input_ids"][real]
    return ids, positions


def encoder_inputs(prompt: Arrays, width: int | None = None) -> Arrays:
    if "input_ids" not in prompt:
        return prompt
    ids, positions = aligned(prompt, width or prompt["attention_mask"].sum(axis=1).max(), right=False)
    return {"input_ids": ids, "attention_mask": (positions != PADDING).astype(np.int64)}


def prefill_widths(signature: Signature) -> dict[str, int]:
    """There may be several: an encoder's take prompts up to some length, and a decoder's take chunks of one."""
    entries = signature.entry_points.items()
    return {name: entry.inputs[0].shape[1] for name, entry in entries if name.startswith(PREFILL)}


class CompiledDecoder:
    """Drives a Signature's entry points. The cache stays in the module; only its rows' lengths are kept here."""

    def __init__(self, signature: Signature, call: Callable[[str, Arrays], Arrays]) -> None:
        assert signature.generation
        self.generation, self._call = signature.generation, call
        self._widths = prefill_widths(signature)
        self._first_beams = np.arange(self.generation.rows) // self.generation.num_beams * self.generation.num_beams

    def prefill(self, prompt: Arrays) -> np.ndarray:
        beams = self.generation.num_beams
        self._constants: Arrays = {}
        if self.generation.has_encoder:
            longest = prompt["attention_mask"].sum(axis=1).max() if "attention_mask" in prompt else 0
            width, name = min((width, name) for name, width in self._widths.items() if width >= longest)
            inputs = encoder_inputs(prompt, width)
            logits, lengths = self._call(name, inputs)["logits"], np.ones(self.generation.batch_size, np.int64)
            if "attention_mask" in inputs:
                self._constants["encoder_lengths"] = inputs["attention_mask"].sum(axis=1).repeat(beams)
        else:
            lengths = prompt["attention_mask"].sum(axis=1)
            # A prompt always meets a prefill, so that the check covers one however short its prompts are.
            logits = self._feed(prompt, 0, min(lengths.min(), lengths.max() - 1))
        self._lengths = lengths.repeat(beams)
        self._beam_rows = BeamRows(self.generation.rows)
        if beams > 1:
            self.reorder(self._first_beams)
        return logits

    def extend(self, tokens: list[int], cached: int) -> np.ndarray:
        """The logits after `tokens`, in the first row, which holds the first `cached` already. Other rows are lost."""
        return self._feed(self._in_first_row(tokens[cached:]), cached, 0)[0]

    def append(self, token: int, position: int) -> np.ndarray:
        """The same for one token, by a decode step."""
        return self._feed(self._in_first_row([token]), position, 1)[0]

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        # A row that has ended idles in the last slot while those with shorter prompts go on.
        positions = np.minimum(self._lengths, self.generation.capacity - 1)
        inputs = {"input_ids": self._beam_rows.in_cache_order(tokens)[:, None], "positions": positions[:, None]}
        self._lengths = positions + 1
        return self._beam_rows.in_beam_order(self._call(DECODE, inputs | self._constants)["logits"])

    def reorder(self, sources: np.ndarray) -> None:
        if copies := dict(self._beam_rows.reorder(sources)):
            rows = np.array([copies.get(row, row) for row in range(len(sources))])
            self._call(REORDER, {"sources": rows, "lengths": self._lengths})

    def _in_first_row(self, tokens: list[int]) -> Arrays:
        ids, mask = np.zeros((2, self.generation.batch_size, len(tokens)), np.int64)
        ids[0], mask[0] = tokens, 1
        return {"input_ids": ids, "attention_mask": mask}

    def _feed(self, prompt: Arrays, start: int, decodes: int) -> np.ndarray:
        """Into each prompt's first beam, from the position `start`. So many last columns may go through `decode`."""
        calls = cheapest_calls(self._widths, prompt["attention_mask"].sum(axis=1).max(), decodes)
        ids, positions = aligned(prompt, sum(width for _, width in calls), right=True)
        positions[positions != PADDING] += start
        beams, first = self.generation.num_beams, 0
        for name, width in calls:
            chunk = {"input_ids": ids[:, first : first + width], "positions": positions[:, first : first + width]}
            first += width
            if name == DECODE:  # It has a row for every beam. Those with no token idle in their first slot.
                rows = {key: np.zeros((self.generation.rows, 1), np.int64) for key in chunk}
                for key, column in chunk.items():
                    rows[key][::beams] = np.maximum(column, 0)
                logits = self._call(name, rows)["logits"][::beams]
            else:
                logits = self._call(name, chunk)["logits"]
        return logits
