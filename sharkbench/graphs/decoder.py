"""ONNX Runtime one step at a time. With IO binding, the cache is never copied in or out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.signature import Arrays
from sharkbench.graphs.step_layout import ENCODER_FILE, STEP_FILE, Layout, Positions, present
from sharkbench.scenarios.generation.decoding.beam_rows import BeamRows
from sharkbench.scenarios.generation.decoding.decoder import encoder_inputs


class OrtDecoder:
    def __init__(self, folder: Path, open_session: Callable[[Path], Any], device: str = "cpu") -> None:
        self._device = device
        self._layout = layout = Layout.open(folder)
        self.generation = generation = layout.generation
        self._encoder = open_session(folder / ENCODER_FILE) if layout.crosses else None
        self._session = open_session(folder / STEP_FILE)
        self._wanted = {each.name for each in self._session.get_inputs()}
        self._binding, self._positions = self._session.io_binding(), Positions(generation)
        slots = generation.capacity if layout.shares_buffers else 0
        self._buffers = {
            name: np.zeros((generation.rows, heads, slots, features), np.float32)
            for name, (heads, features) in layout.caches.items()
        }
        self._caches: dict[str, Any] = {}
        self._bound_outputs: object = None

    def prefill(self, prompt: Arrays) -> np.ndarray:
        generation, inputs = self.generation, self._positions.first(prompt)
        if self._encoder:
            width = self._encoder.get_inputs()[0].shape[1]
            encoded = encoder_inputs(prompt, width if isinstance(width, int) else None)
            self._encoded = dict(zip(self._layout.crosses, self._encoder.run(None, encoded), strict=True)) | encoded
            self._bind(self._encoded)
        rows = len(inputs["input_ids"])
        self._bind_caches({name: buffer[:rows] for name, buffer in self._buffers.items()})
        logits = self._step(inputs)
        self._beam_rows = BeamRows(generation.rows)
        if rows < generation.rows:
            self._positions.spread()
            sources = np.arange(generation.rows) // generation.num_beams
            if self._layout.shares_buffers:
                # From the last row back, so that no prompt is overwritten before it is read.
                self._copy_rows(list(enumerate(sources.tolist()))[:0:-1])
                self._bind_caches(self._buffers)
            else:
                self.reorder(sources)
        return logits[:: rows // generation.batch_size]

    def extend(self, tokens: list[int], cached: int) -> np.ndarray:
        """The logits after `tokens`. Its graph prefills only from the start, whatever is `cached`."""
        ids = np.tile(tokens, (self.generation.batch_size, 1))
        return self.prefill({"input_ids": ids, "attention_mask": np.ones_like(ids)})[0]

    def append(self, token: int, position: int) -> np.ndarray:
        return self.decode(np.full(self.generation.rows, token))[0]

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        return self._beam_rows.in_beam_order(self._step(self._positions.next(self._beam_rows.in_cache_order(tokens))))

    def reorder(self, sources: np.ndarray) -> None:
        if not self._layout.shares_buffers:
            arrays = {
                name: each if isinstance(each, np.ndarray) else each.numpy() for name, each in self._caches.items()
            }
            self._bind_caches({name: array[sources] for name, array in arrays.items()})
        else:
            self._copy_rows(self._beam_rows.reorder(sources))

    def _copy_rows(self, copies: list[tuple[int, int]]) -> None:
        used = self._positions.seen.shape[1]
        for buffer in self._buffers.values():
            for row, source in copies:
                buffer[row, :, :used] = buffer[source, :, :used]

    def _bind(self, inputs: Arrays) -> None:
        for name in self._wanted.intersection(inputs):
            self._binding.bind_cpu_input(name, inputs[name])

    def _bind_caches(self, caches: Arrays) -> None:
        self._caches = caches
        self._bind(caches)

    def _step(self, inputs: Arrays) -> np.ndarray:
        binding, rows = self._binding, len(inputs["input_ids"])
        self._bind(inputs)
        logits = np.empty((rows, self.generation.vocabulary), np.float32)
        binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        if not self._layout.shares_buffers:
            for name in self._caches:
                binding.bind_output(present(name), self._device)
        elif self._caches is not self._bound_outputs:
            self._bound_outputs = self._caches
            for name, cache in self._caches.items():
                binding.bind_output(present(name), "cpu", 0, np.float32, cache.shape, cache.ctypes.data)
        self._session.run_with_iobinding(binding)
        if not self._layout.shares_buffers:
            self._caches = dict(zip(self._caches, list(binding.get_outputs())[1:], strict=True))
            for name, value in self._caches.items():
                binding.bind_ortvalue_input(name, value)
            binding.clear_binding_outputs()
        return logits
