"""Runs a model's own forward pass over new tokens alone, and hands its attention and its experts to the caller.

Transformers lets a function stand in for each of those. So the caller keeps the KV cache, in whatever way suits its
engine, and no architecture is written twice.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import AttentionInterface, Cache, PreTrainedConfig
from transformers.integrations.moe import ExpertsInterface
from transformers.modeling_outputs import BaseModelOutput

from sharkbench.errors import StageError
from sharkbench.frontend.cache_ops import gathering_route
from sharkbench.scenarios.generation.model.workload import GenerationWorkload
from sharkbench.tasks.selection import parameters_of

NAME = "sharkbench"
# A config's private fields. The public setters reach into sub-configs, which would make restoring depend on order.
HOOKS = {"_attn_implementation_internal": NAME, "_experts_implementation_internal": NAME}
CACHED_LAYERS = {"full_attention", "sliding_attention", "attention"}
# Takes rows, [experts, out, in] weights and each row's expert.
Route = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Attention:
    """One call of the model's. Tensors are [rows, heads, tokens, features], and hold only the new tokens.

    `window` and `softcap` are 0 where there is none. `bias` gives [1, heads, 1, keys] for a number of keys.
    """

    index: int
    query: Tensor
    key: Tensor
    value: Tensor
    is_cross: bool
    scale: float
    window: int
    softcap: float
    sinks: Tensor | None
    bias: Callable[[int], Tensor] | None


class Method(torch.nn.Module):
    """A function of tensors as a module, so that export finds the model's weights."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def cache_name(call: Attention, part: str) -> str:
    return f"{'cross' if call.is_cross else 'self'}{call.index}.{part}"


def encode(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    return model.get_encoder()(**inputs, return_dict=True).last_hidden_state


def stand_in_for_encoded(model: Any, rows: int) -> Tensor:
    """The model projects it, and since its keys and values come from the cache, that work is dropped."""
    return torch.zeros(rows, 1, getattr(model.config, "encoder", model.config).hidden_size)


def step(
    model: Any,
    ids: Tensor,
    positions: Tensor,
    attend: Callable[[Attention], Tensor],
    route: Route = gathering_route,
    encoded: Tensor | None = None,
    last: Callable[[Tensor], Tensor] = lambda hidden: hidden[:, -1],
) -> Tensor:
    """The logits of the token that `last` picks in each row. `attend` gives [rows, tokens, heads, features]."""
    positions = positions.clamp(min=0)
    if encoded is None:
        inputs = {"input_ids": ids, "position_ids": positions}
    else:
        inputs = {"decoder_input_ids": ids, "encoder_outputs": BaseModelOutput(last_hidden_state=encoded)}
        cache = "cache" if "cache" in parameters_of(type(model).forward) else "past_key_values"
        inputs[cache] = _Position(positions[0, 0])
    AttentionInterface.register(NAME, _AttentionHook(attend, positions, encoded is not None))
    ExpertsInterface.register(NAME, lambda experts, *routed: _run_experts(experts, route, *routed))
    with ExitStack() as stack:
        head = model.get_output_embeddings()
        stack.enter_context(head.register_forward_pre_hook(lambda _, inputs: (last(inputs[0])[:, None],)))
        configs = (getattr(each, "config", None) for each in model.modules())
        for config in {id(each): each for each in configs if isinstance(each, PreTrainedConfig)}.values():
            stack.enter_context(patch.dict(vars(config), HOOKS))
        return model(**inputs, use_cache=False, return_dict=True).logits[:, 0].float()


def attention_calls(workload: GenerationWorkload) -> list[Attention]:
    """The model's calls of attention for one token. Refuses a model that keeps anything else between steps."""
    model, calls = workload.model, []
    text = model.config.get_text_config(decoder=True)

    def refuse(reason: str) -> StageError:
        fix = "Use --task causal-lm for a single forward pass, or compile-and-bench with --engines torch."
        return StageError("capture", f"A {text.model_type} model {reason}, so its cache cannot be kept. {fix}", True)

    def record(call: Attention) -> Tensor:
        calls.append(call)
        return call.query.new_zeros(1, 1, call.query.shape[1], call.value.shape[3])

    if others := set(getattr(text, "layer_types", None) or ()) - CACHED_LAYERS:
        raise refuse(f"has layers of the kind {', '.join(sorted(others))}")
    if getattr(model, "_is_stateful", False):
        raise refuse("keeps a recurrent state")
    rope = getattr(text, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and workload.generation.capacity > rope["original_max_position_embeddings"]:
        limit = rope["original_max_position_embeddings"]
        message = f"Its rotary embedding changes past {limit} tokens. Keep --prompt-len plus --new-tokens within that."
        raise StageError("capture", message, lasting=True)
    with torch.no_grad():
        example = {name: torch.from_numpy(array[:1]) for name, array in workload.samples[0][0].items()}
        zero = torch.zeros(1, 1, dtype=torch.int64)
        step(model, zero, zero, record, encoded=encode(model, example) if workload.generation.has_encoder else None)
    if not calls:
        raise refuse("does not use Transformers' attention interface")
    if not workload.generation.has_encoder and "position_ids" not in parameters_of(type(model).forward):
        raise refuse("takes no position_ids")
    return calls


class _Position(Cache):
    """Keeps nothing. An encoder-decoder takes no positions, and asks its cache for them."""

    def __init__(self, position: Tensor) -> None:
        super().__init__(layers=[])
        self._position = position
        self.is_updated: dict[int, bool] = {}

    @property
    def self_attention_cache(self) -> "_Position":
        return self

    cross_attention_cache = self_attention_cache

    def get_seq_length(self, *_: Any, **__: Any) -> Tensor:
        return self._position

    def update(self, key: Tensor, value: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return key, value


class _AttentionHook:
    def __init__(self, attend: Callable[[Attention], Tensor], positions: Tensor, has_encoder: bool) -> None:
        self._attend, self._positions, self._has_encoder, self._calls = attend, positions, has_encoder, 0
        self._bias: Callable[[int], Tensor] | None = None

    def __call__(self, module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **given: Any) -> Any:
        is_cross = self._has_encoder and not module.is_causal
        if getattr(module, "has_relative_attention_bias", False):  # The layers after it share it.
            self._bias = self._bias_of(module)
        scale = given.get("scaling")
        call = Attention(
            self._calls,
            query,
            key,
            value,
            is_cross,
            float(query.shape[-1] ** -0.5 if scale is None else scale),
            (given["sliding_window"] if "sliding_window" in given else _masked_window(module)) or 0,
            float(given.get("softcap") or 0),
            given.get("s_aux"),
            None if is_cross else self._bias,
        )
        self._calls += 1
        return self._attend(call), None

    def _bias_of(self, module: Any) -> Callable[[int], Tensor]:
        made: list[Tensor] = []

        def bias(keys: int) -> Tensor:
            if not made:
                made.append(module.compute_bias(1, keys, past_seen_tokens=self._positions[0, 0]))
            return made[0]

        return bias


def _masked_window(attention: Any) -> int | None:
    """Some models tell only their mask of the window."""
    config = getattr(attention, "config", None)
    kinds = getattr(config, "layer_types", None)
    slides = not kinds or kinds[getattr(attention, "layer_idx", 0)] == "sliding_attention"
    return getattr(config, "sliding_window", None) if slides else None


def _run_experts(experts: Any, route: Route, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    """Each token is a row for each of its experts, so shapes do not depend on the routing."""
    tokens, each = chosen.shape
    chosen = chosen.reshape(-1)

    def project(name: str, rows: Tensor) -> Tensor:
        weight = getattr(experts, name)
        rows = route(rows, weight.transpose(1, 2) if experts.is_transposed else weight, chosen)
        return rows + getattr(experts, f"{name}_bias")[chosen] if experts.has_bias else rows

    x = x[:, None].expand(-1, each, -1).reshape(tokens * each, -1)
    x = experts._apply_gate(project("gate_up_proj", x)) if experts.has_gate else experts.act_fn(project("up_proj", x))
    x = project("down_proj", x)
    if getattr(experts, "has_post_expert_norm", False):
        x = experts._apply_post_expert_norm(x, chosen)
    return (x.reshape(tokens, each, -1) * shares[:, :, None]).sum(1)
