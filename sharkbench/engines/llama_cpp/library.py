"""llama.cpp's own C interface: its quantiser, and a Decoder over its KV cache."""

import ctypes
import os
import re
from pathlib import Path

import llama_cpp as llama
import numpy as np

from sharkbench.core.generation import Generation
from sharkbench.core.signature import Arrays
from sharkbench.errors import StageError

_log: list[str] = []


@llama.llama_log_callback
def _keep_log(_level: int, text: bytes, _data: object) -> None:
    _log[:] = *_log[-3:], text.decode(errors="replace")


def _failure(stage: str, what: str) -> StageError:
    return StageError(stage, f"llama.cpp could not {what}: {''.join(_log).strip()}")


def _start() -> None:
    llama.llama_log_set(_keep_log, ctypes.c_void_p())
    llama.llama_backend_init()


def built_with() -> list[str]:
    """The CPU features and the options that it was compiled with."""
    return re.findall(r"(\w+) = 1", llama.llama_print_system_info().decode())


def quantise(source: Path, target: Path, file_type: str, threads: int) -> None:
    _start()
    settings = llama.llama_model_quantize_default_params()
    settings.nthread, settings.ftype = threads, getattr(llama, f"LLAMA_FTYPE_MOSTLY_{file_type}")
    if llama.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(settings)):
        raise _failure("compile", f"quantise to {file_type}")


class LlamaDecoder:
    """Each row is one of its sequences. Its settings are its defaults, but for those given."""

    def __init__(self, path: Path, generation: Generation, threads: int, flash: bool, cache_type: str) -> None:
        _start()
        self.generation, rows = generation, generation.rows
        loading = llama.llama_model_default_params()
        loading.n_gpu_layers = 0
        if not (model := llama.llama_model_load_from_file(os.fsencode(path), loading)):
            raise _failure("run", "load the model")
        settings = llama.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = threads
        settings.n_ctx = settings.n_batch = rows * generation.capacity
        settings.type_k = settings.type_v = getattr(llama, f"GGML_TYPE_{cache_type}")
        settings.flash_attn_type = int(flash)
        # Beams share the cells that they have in common. Each has a second sequence, through which they are reordered.
        settings.kv_unified = has_beams = generation.num_beams > 1
        settings.n_seq_max = rows * (1 + has_beams)
        if not (context := llama.llama_init_from_model(model, settings)):
            raise _failure("run", "make its context")
        self._context, self._memory = context, llama.llama_get_memory(context)
        self._batch = llama.llama_batch_init(settings.n_batch, 0, 1)

    def prefill(self, prompt: Arrays) -> np.ndarray:
        beams, mask = self.generation.num_beams, prompt["attention_mask"].astype(bool)
        llama.llama_memory_clear(self._memory, False)
        lengths, rows = mask.sum(axis=1), mask.nonzero()[0] * beams
        logits = self._run(prompt["input_ids"][mask], mask.cumsum(axis=1)[mask] - 1, rows, lengths.cumsum() - 1)
        self._lengths = lengths.repeat(beams)
        if beams > 1:
            self.reorder(np.arange(self.generation.rows) // beams * beams)
        return logits

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        rows = np.arange(len(tokens))
        for row in rows[self._lengths == self.generation.capacity]:  # It has ended, and idles in the last slot.
            self._lengths[row] -= 1
            llama.llama_memory_seq_rm(self._memory, row, self._lengths[row], -1)
        self._lengths += 1
        return self._run(tokens, self._lengths - 1, rows, rows)

    def reorder(self, sources: np.ndarray) -> None:
        moved = [(row, len(sources) + row, source) for row, source in enumerate(sources.tolist()) if source != row]
        for _, spare, source in moved:
            llama.llama_memory_seq_cp(self._memory, source, spare, -1, -1)
        for row, spare, _ in moved:
            llama.llama_memory_seq_rm(self._memory, row, -1, -1)
            llama.llama_memory_seq_cp(self._memory, spare, row, -1, -1)
            llama.llama_memory_seq_rm(self._memory, spare, -1, -1)

    def _run(self, tokens: np.ndarray, positions: np.ndarray, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        batch = self._batch
        batch.n_tokens = len(tokens)
        for at, (token, position, row) in enumerate(np.transpose([tokens, positions, rows]).tolist()):
            batch.token[at], batch.pos[at], batch.seq_id[at][0] = token, position, row
            batch.n_seq_id[at], batch.logits[at] = 1, False
        for at in wanted.tolist():
            batch.logits[at] = True
        if llama.llama_decode(self._context, batch):
            raise _failure("run", "take a step")
        shape = len(wanted), self.generation.vocabulary
        return np.ctypeslib.as_array(llama.llama_get_logits(self._context), shape).copy()
