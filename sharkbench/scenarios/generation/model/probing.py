"""Finds what a model keeps between steps, by running it. Refuses one whose steps do not give its own logits."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache

from sharkbench.core.generation import PADDING
from sharkbench.errors import StageError
from sharkbench.frontend.cache_ops import CACHED_ATTENTION
from sharkbench.scenarios.generation.model.attention import Attention
from sharkbench.scenarios.generation.model.layers import SERVED_LAYERS, layer_kinds
from sharkbench.scenarios.generation.model.recurrence import find_mixers
from sharkbench.scenarios.generation.model.spelt_attention import measure_scorings
from sharkbench.scenarios.generation.model.stepping import Stepper, decoder_inputs, encode, implemented
from sharkbench.scenarios.generation.model.workload import GenerationWorkload

# The positions of a short prompt, which goes in by two padded chunks and a step.
CHUNKS, TOKENS = ([PADDING, 0, 1], [PADDING, 2, 3], [4]), 5
# Far above rounding, and far below what a lost position or state does. The check is the strict judge.
TOLERANCE = 1e-2
# What a model raises when it gets a stand-in that it was not written for.
MISFITS = (AttributeError, LookupError, NotImplementedError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True)
class Probe:
    """`calls` are those of attention for one token, and `states` the shapes of one row's recurrent state."""

    stepper: Stepper
    calls: list[Attention]
    states: dict[str, tuple[int, ...]]


@torch.no_grad()
def probe(workload: GenerationWorkload) -> Probe:
    model, generation = workload.model, workload.generation
    text = model.config.get_text_config(decoder=True)

    def refuse(reason: str) -> StageError:
        fix = "Use --task causal-lm for a single forward pass, or compile-and-bench with --engines torch."
        return StageError("capture", f"A {text.model_type} model {reason}, so its cache cannot be kept. {fix}", True)

    if others := set(layer_kinds(text)) - SERVED_LAYERS:
        raise refuse(f"has layers of the kind {', '.join(sorted(others))}")
    rope = getattr(text, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and generation.capacity > rope["original_max_position_embeddings"]:
        limit = rope["original_max_position_embeddings"]
        message = f"Its rotary embedding changes past {limit} tokens. Keep --prompt-len plus --new-tokens within that."
        raise StageError("capture", message, lasting=True)
    example = {name: torch.from_numpy(array[:1]) for name, array in workload.samples[0][0].items()}
    if generation.has_encoder:
        found = _record(Stepper(model), encode(model, example))
        if not found.calls:
            raise refuse("does not use Transformers' attention interface")
        return found
    ids = torch.from_numpy(np.resize(example["input_ids"][example["attention_mask"] > 0].numpy(), TOKENS))
    expected = model(input_ids=ids[None], use_cache=False, return_dict=True).logits[0, -1]
    failures = []
    for way in (_with_mixers,) if generation.is_recurrent else (_by_interface, _by_arithmetic):
        try:
            found = _record(way(model, max(generation.capacity, TOKENS)))
            if found.calls or found.states:
                if (_stepped(found, ids) - expected).norm() > TOLERANCE * (expected - expected.mean()).norm():
                    raise refuse("gives other logits in steps than in one pass")
                return found
        except MISFITS as error:
            failures.append(error)
    if failures:
        cause = str(failures[0]).partition("\n")[0]
        raise refuse(f"cannot be run in steps ({cause})") from failures[0]
    raise refuse("does not keep its keys and values in Transformers' cache")


def _by_interface(model: Any, capacity: int) -> Stepper:
    return Stepper(model)


def _by_arithmetic(model: Any, capacity: int) -> Stepper:
    with implemented(model, attn="eager"):
        return Stepper(model, scorings=measure_scorings(partial(_one_token, model), capacity))


def _with_mixers(model: Any, capacity: int) -> Stepper:
    return Stepper(model, mixers=find_mixers(model, partial(_one_token, model)))


def _one_token(model: Any, cache: Cache) -> None:
    """Not the padding token, whose embedding may be zeros."""
    token = torch.tensor([[int(getattr(model.config, "pad_token_id", None) == 0)]])
    model(**decoder_inputs(model, token, torch.tensor([[int(cache.get_seq_length())]]), cache))


def _record(stepper: Stepper, encoded: Tensor | None = None) -> Probe:
    found = Probe(stepper, [], {state.name: state.shape for own in stepper.mixers.values() for state in own})

    def note(call: Attention) -> Tensor:
        found.calls.append(call)
        return call.query.new_zeros(1, 1, call.query.shape[1], call.value.shape[3])

    zero = torch.zeros(1, 1, dtype=torch.int64)
    stepper.step(zero, zero, note, encoded=encoded, states=_zeros(found))
    return found


def _zeros(found: Probe) -> dict[str, Tensor]:
    return {name: torch.zeros(1, *shape) for name, shape in found.states.items()}


def _stepped(found: Probe, ids: Tensor) -> Tensor:
    """The last logits, by way of CHUNKS. Padding falls in a spare last slot."""
    states, slots = _zeros(found), TOKENS + 1
    caches = [[x.new_zeros(1, x.shape[1], slots, x.shape[3]) for x in (call.key, call.value)] for call in found.calls]

    def attend(positions: Tensor, call: Attention) -> Tensor:
        key, value = caches[call.index]
        key[:, :, positions[0]], value[:, :, positions[0]] = call.key, call.value
        return CACHED_ATTENTION(*call.operands(key, value, positions))

    for positions in (torch.tensor([chunk]) for chunk in CHUNKS):
        logits = found.stepper.step(ids[positions], positions, partial(attend, positions), states=states)
    return logits[0]
