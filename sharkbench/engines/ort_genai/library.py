"""A Decoder over ONNX Runtime GenAI's own Generator, which keeps the KV cache."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai as genai

from sharkbench.core.generation import PADDING, Generation
from sharkbench.core.signature import Arrays
from sharkbench.engines.ort_session import pinning_entries
from sharkbench.scenarios.generation.decoding.decoder import aligned

GRAPH, CONFIG = "model.onnx", "genai_config.json"
# Whatever the checkpoint asks for, its search must take the token that it is shown.
GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}

genai.disable_telemetry_events()


class GenAiDecoder:
    """The rows are one batch. Where a batch would give other logits, each row goes on in a Generator of its own.

    A graph that `is_pruned` has logits only for the last column, which in a shorter prompt is padding. Then each
    prompt's last token goes through a decode step.
    """

    def __init__(self, folder: Path, generation: Generation, threads: int, is_pruned: bool) -> None:
        self.generation, self._is_pruned = generation, is_pruned
        self._max_length = generation.capacity + 1  # It counts the token that is chosen last, which is never fed.
        session = {"intra_op_num_threads": threads, "inter_op_num_threads": 1, "session.set_denormal_as_zero": "1"}
        settings = {"context_length": self._max_length, "decoder": {"session_options": session | pinning_entries()}}
        config = genai.Config(str(folder))
        config.overlay(json.dumps({"model": settings}))
        self._model = genai.Model(config)
        self._end_token = json.loads((folder / CONFIG).read_text(encoding="utf-8"))["model"]["eos_token_id"]
        self._batch = self._generator(generation.rows)
        self._apart: list[Any] = []
        self._one_hot = np.zeros((generation.rows, 1, generation.vocabulary), np.float32)

    def prefill(self, prompt: Arrays) -> np.ndarray:
        ids, positions = aligned(prompt, prompt["attention_mask"].sum(axis=1).max(), right=False)
        ids, lengths = np.where(positions == PADDING, PADDING, ids).astype(np.int32), positions.max(axis=1) + 1
        self._apart, self._columns = [], [ids]
        if not self._is_pruned or lengths.min() == lengths.max():
            return self._start(ids)
        if lengths.min() == 1:  # It takes no empty prompt.
            return self._split()
        ends = np.arange(len(ids)), lengths - 1
        last, ids[ends] = ids[ends], PADDING
        self._start(ids[:, :-1])
        return self.decode(last)

    def _start(self, ids: np.ndarray) -> np.ndarray:
        if self.generation.is_recurrent:
            self._batch = self._generator(self.generation.rows)
        else:  # Its makers do not time the allocation of a cache either.
            self._batch.rewind_to(0)
        self._batch.append_tokens(np.ascontiguousarray(ids))
        return self._batch.get_logits()[:, 0]

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        self._columns.append(column := tokens.astype(np.int32)[:, None])
        if self._apart:
            return self._append_apart(list(column))
        if len(tokens) == 1:
            self._batch.append_tokens(column)
        elif self._end_token in tokens:  # A batch would feed that row padding from here on.
            return self._split()
        else:  # A batch takes no tokens after its prompts but those that it chooses itself.
            chosen = np.arange(len(tokens)), 0, tokens
            self._one_hot[chosen] = 1
            self._batch.set_logits(self._one_hot)
            self._batch.generate_next_token()
            self._one_hot[chosen] = 0
        return self._batch.get_logits()[:, 0]

    def reorder(self, sources: np.ndarray) -> None:
        raise AssertionError("A Case with beams is skipped.")

    def _generator(self, rows: int) -> Any:
        settings = genai.GeneratorParams(self._model)
        settings.set_search_options(batch_size=rows, max_length=self._max_length, **GREEDY)
        return genai.Generator(self._model, settings)

    def _split(self) -> np.ndarray:
        rows = [row[row != PADDING] for row in np.hstack(self._columns)]
        self._apart = [self._generator(1) for _ in rows]
        return self._append_apart(rows)

    def _append_apart(self, rows: list[np.ndarray]) -> np.ndarray:
        for generator, tokens in zip(self._apart, rows, strict=True):
            generator.append_tokens(tokens)
        return np.stack([generator.get_logits()[0, 0] for generator in self._apart])
