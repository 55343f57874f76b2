"""Makes `prefill`, `decode` and `reorder` of a generation Workload, over caches that stay in the module.

`prefill` takes a chunk of the prompts with each token's position, and gives the last position's logits. For an
encoder-decoder it runs the encoder, fills the cross-attention cache and takes the start token. `decode` takes one token
a row. `reorder` copies the rows of beams that split over those that ended. A recurrent state is each graph's last
inputs and outputs, which capture makes state of.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sharkbench.core.generation import DECODE, PADDING, PREFILL, REORDER, SLOT_BLOCK
from sharkbench.core.signature import EntryPoint, Signature, TensorSpec
from sharkbench.frontend.cache_ops import CACHED_ATTENTION, COPY_CACHE_ROWS, READ_CACHE, ROUTED_LINEAR, UPDATE_CACHE
from sharkbench.scenarios.generation.model.attention import Attention, cache_name
from sharkbench.scenarios.generation.model.probing import probe
from sharkbench.scenarios.generation.model.stepping import Method, encode, stand_in_for_encoded
from sharkbench.scenarios.generation.model.workload import GenerationWorkload
from sharkbench.workloads.export import export

# A prompt goes in by chunks. This many tokens pay for reading the weights, and a short prompt wastes little.
MAX_CHUNK, MIN_CHUNK = 128, 16
# A chunk wider than this gets a second entry point, of the least width, for short prompts.
WIDE_CHUNK = 32
# A recurrence is unrolled over its chunk, so each token more costs time to compile.
RECURRENT_CHUNK = 8
States = dict[str, Tensor]


class EntryPoints:
    def __init__(self, workload: GenerationWorkload) -> None:
        self._model, self._generation, self._specs = workload.model, workload.generation, workload.specs
        self._widths = workload.other_widths
        found = probe(workload)
        self._stepper, calls = found.stepper, found.calls
        # The caches are not among these: they start as zeros, and the graphs change them in place.
        self.starts = {name: torch.zeros(()).expand(self._generation.rows, *row) for name, row in found.states.items()}
        self._cross = next((call for call in calls if call.is_cross), None)
        self._own_caches = [cache_name(call, part) for call in calls if not call.is_cross for part in ("key", "value")]
        self._state = {cache_name(call, part): self._shape(call, part) for call in calls for part in ("key", "value")}
        self._state |= {name: tuple(start.shape) for name, start in self.starts.items()}
        self.signature = Signature(self._entry_points(), self._state, self._generation)

    def export(self, entry_point: str, capture: str = "fx") -> torch.export.ExportedProgram:
        prefill: Any = self._prefill_encoder if self._cross else self._step
        functions: dict[str, Any] = {DECODE: self._decode, REORDER: self._reorder}
        function, specs = functions.get(entry_point, prefill), self.signature.entry_points[entry_point].inputs

        def with_states(*inputs: Tensor) -> tuple[Tensor, ...]:
            states = dict(zip(self.starts, inputs[len(specs) :], strict=True))
            return function(states, *inputs[: len(specs)]), *states.values()

        example = [torch.from_numpy(np.ones(spec.shape, spec.dtype)) for spec in specs]
        example += [torch.zeros(start.shape) for start in self.starts.values()]
        return export(Method(self._model, with_states), tuple(example))

    def _shape(self, call: Attention, part: str) -> tuple[int, ...]:
        _, heads, tokens, features = getattr(call, part).shape
        generation = self._generation
        heard = max((tokens, *self._widths))
        rows, tokens = (generation.batch_size, heard) if call.is_cross else (generation.rows, generation.capacity)
        # There is always a spare slot, where a kernel that cannot skip padding may put it.
        return rows, heads, (tokens // SLOT_BLOCK + 1) * SLOT_BLOCK, features

    def _entry_points(self) -> dict[str, EntryPoint]:
        generation, main = self._generation, self._specs[0]
        batch, rows = generation.batch_size, generation.rows

        def tokens(*shape: int) -> tuple[TensorSpec, ...]:
            return (
                TensorSpec("input_ids", "int64", shape, (0, generation.vocabulary - 1)),
                TensorSpec("positions", "int64", shape, (PADDING, generation.capacity - 1)),
            )

        def giving_logits(inputs: tuple[TensorSpec, ...], count: int) -> EntryPoint:
            return EntryPoint(inputs, (TensorSpec("logits", "float32", (count, generation.vocabulary)),))

        prompt, heard = self._specs, []
        if not self._cross:
            chunk = max(math.ceil(main.shape[1] / math.ceil(main.shape[1] / MAX_CHUNK)), MIN_CHUNK)
            prompt = tokens(batch, min(RECURRENT_CHUNK if self.starts else chunk, generation.capacity))
        elif len(self._specs) > 1:
            heard = [TensorSpec("encoder_lengths", "int64", (rows,), (1, max((main.shape[1], *self._widths))))]
        entries = {PREFILL: giving_logits(prompt, batch), DECODE: giving_logits((*tokens(rows, 1), *heard), rows)}
        if not self._cross and prompt[0].shape[1] > WIDE_CHUNK:
            entries[f"{PREFILL}_{MIN_CHUNK}"] = giving_logits(tokens(batch, MIN_CHUNK), batch)
        for width in self._widths:
            wider = tuple(replace(spec, shape=(batch, width)) for spec in self._specs)
            entries[f"{PREFILL}_{width}"] = giving_logits(wider, batch)
        if generation.num_beams > 1:
            sources = TensorSpec("sources", "int64", (rows,), (0, rows - 1))
            lengths = replace(sources, name="lengths", value_range=(0, generation.capacity))
            entries[REORDER] = EntryPoint((sources, lengths), (sources,))
        return entries

    def _prefill_encoder(self, states: States, *inputs: Tensor) -> Tensor:
        named = {spec.name: tensor for spec, tensor in zip(self._specs, inputs, strict=True)}
        zeros = torch.zeros(len(inputs[0]), 1, dtype=torch.int64)
        lengths = named["attention_mask"].sum(1) if "attention_mask" in named else None
        assert self._generation.start_token is not None
        ids = zeros + self._generation.start_token
        return self._step(states, ids, zeros, encode(self._model, named), lengths, True)

    def _decode(self, states: States, ids: Tensor, positions: Tensor, encoder_lengths: Tensor | None = None) -> Tensor:
        encoded = stand_in_for_encoded(self._model, len(ids)) if self._cross else None
        return self._step(states, ids, positions, encoded, encoder_lengths)

    def _step(
        self,
        states: States,
        ids: Tensor,
        positions: Tensor,
        encoded: Tensor | None = None,
        encoder_lengths: Tensor | None = None,
        is_fresh: bool = False,
    ) -> Tensor:
        if self._cross:
            heard = encoded.shape[1] if is_fresh and encoded is not None else self._cross.key.shape[2]
            last_heard = torch.full_like(ids, heard - 1) if encoder_lengths is None else encoder_lengths[:, None] - 1
            all_heard = torch.arange(heard).expand(len(ids), -1).contiguous()

        def cache(call: Attention, part: str) -> Tensor:
            name = cache_name(call, part)
            if call.is_cross and not is_fresh:
                return READ_CACHE(positions, name, self._state[name])
            x = getattr(call, part).transpose(1, 2)
            return UPDATE_CACHE(x, all_heard if call.is_cross else positions, name, self._state[name])

        def attend(call: Attention) -> Tensor:
            key, value = cache(call, "key"), cache(call, "value")
            return CACHED_ATTENTION(*call.operands(key, value, last_heard if call.is_cross else positions))

        # A prompt goes on from its first beam's state, and leaves its own in every beam.
        beams = self._generation.rows // len(ids)
        own = {name: state[::beams] for name, state in states.items()}
        logits = self._stepper.step(ids, positions, attend, ROUTED_LINEAR, encoded, states=own)
        states |= {name: state.repeat_interleave(beams, 0) for name, state in own.items()}
        return logits

    def _reorder(self, states: States, sources: Tensor, lengths: Tensor) -> Tensor:
        states |= {name: state[sources] for name, state in states.items()}
        for name in self._own_caches:
            sources = COPY_CACHE_ROWS(sources, lengths, name, self._state[name])
        return sources
