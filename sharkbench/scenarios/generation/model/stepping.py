"""Runs a model's own forward pass over new tokens alone, and hands its attention and its experts to the caller.

Transformers lets a function stand in for each of those. So the caller keeps the KV cache, in whatever way suits its
engine, and no architecture is written twice.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import AttentionInterface, Cache, PreTrainedConfig
from transformers.integrations.moe import ExpertsInterface
from transformers.modeling_outputs import BaseModelOutput

from sharkbench.frontend.cache_ops import gathering_route
from sharkbench.scenarios.generation.model.attention import Attend, AttentionHook
from sharkbench.scenarios.generation.model.recurrence import Mixers, recurring
from sharkbench.scenarios.generation.model.spelt_attention import Scoring, handing_over
from sharkbench.tasks.selection import parameters_of

NAME = "sharkbench"
# Takes rows, [experts, out, in] weights and each row's expert.
Route = Callable[[Tensor, Tensor, Tensor], Tensor]


class Method(torch.nn.Module):
    """A function of tensors as a module, so that export finds the model's weights."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def encode(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    return model.get_encoder()(**inputs, return_dict=True).last_hidden_state


def stand_in_for_encoded(model: Any, rows: int) -> Tensor:
    """The model projects it, and since its keys and values come from the cache, that work is dropped."""
    return torch.zeros(rows, 1, getattr(model.config, "encoder", model.config).hidden_size)


@dataclass(frozen=True)
class Stepper:
    """A model that spells out its attention has `scorings`, and one with a recurrent state has `mixers`."""

    model: Any
    scorings: tuple[Scoring, ...] = ()
    mixers: Mixers = field(default_factory=dict)

    def step(
        self,
        ids: Tensor,
        positions: Tensor,
        attend: Attend,
        route: Route = gathering_route,
        encoded: Tensor | None = None,
        last: Callable[[Tensor], Tensor] = lambda hidden: hidden[:, -1],
        states: dict[str, Tensor] | None = None,
    ) -> Tensor:
        """The logits of the token that `last` picks in each row. Each of `states` is replaced by its next value."""
        model, places = self.model, positions.clamp(min=0)
        AttentionInterface.register(NAME, AttentionHook(attend, places, encoded is not None))
        ExpertsInterface.register(NAME, lambda experts, *routed: _run_experts(experts, route, *routed))
        with ExitStack() as stack:
            cache: Cache | None = None
            if self.scorings:
                cache = stack.enter_context(handing_over(self.scorings, attend, places)).cache
            elif states:
                cache = stack.enter_context(recurring(model.config, self.mixers, states, positions))
            if encoded is None:
                inputs = decoder_inputs(model, ids, places, cache)
            else:
                inputs = {"decoder_input_ids": ids, "encoder_outputs": BaseModelOutput(last_hidden_state=encoded)}
                inputs |= {_cache_parameter(model): _Position(places[0, 0]), "use_cache": False}
            head = model.get_output_embeddings()
            stack.enter_context(head.register_forward_pre_hook(lambda _, inputs: (last(inputs[0])[:, None],)))
            stack.enter_context(implemented(model, attn="eager" if self.scorings else NAME, experts=NAME))
            for rotary in (each for each in model.modules() if hasattr(each, "rope_type")):
                stack.enter_context(patch.object(rotary, "rope_type", _fixed(rotary.rope_type)))
            for experts in filter(loops_over_experts, model.modules()):
                stack.enter_context(experts.register_forward_pre_hook(_to_every_expert))
            return model(**inputs, return_dict=True).logits[:, 0].float()


def decoder_inputs(model: Any, ids: Tensor, positions: Tensor, cache: Cache | None) -> dict[str, Any]:
    inputs = {"input_ids": ids, "position_ids": positions, "use_cache": cache is not None}
    return inputs if cache is None else inputs | {_cache_parameter(model): cache}


@contextmanager
def implemented(model: Any, **names: str) -> Iterator[None]:
    """Sets private fields. The public setters reach into sub-configs, which would make restoring depend on order."""
    fields = {f"_{part}_implementation_internal": name for part, name in names.items()}
    configs = (getattr(each, "config", None) for each in model.modules())
    with ExitStack() as stack:
        for config in {id(each): each for each in configs if isinstance(each, PreTrainedConfig)}.values():
            stack.enter_context(patch.dict(vars(config), fields))
        yield


def _cache_parameter(model: Any) -> str:
    return "cache" if "cache" in parameters_of(type(model).forward) else "past_key_values"


def _fixed(rope_type: Any) -> Any:
    """A dynamic rotary embedding branches on the length, but changes only past the model's limit."""
    if isinstance(rope_type, dict):
        return {layers: _fixed(each) for layers, each in rope_type.items()}
    return "default" if rope_type == "dynamic" else rope_type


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


def loops_over_experts(module: Any) -> bool:
    """It is called as Transformers' experts are, but takes no stand-in."""
    names = list(parameters_of(type(module).forward)) if hasattr(module, "num_experts") else []
    return names[-2:] == ["top_k_index", "top_k_weights"] and not hasattr(module, "is_transposed")


def _to_every_expert(experts: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Makes its loop the same for any token. The experts that were not chosen get a share of 0."""
    x, chosen, shares = inputs
    every = torch.arange(experts.num_experts)
    return x, every.expand(len(chosen), -1), ((chosen[:, :, None] == every) * shares[:, :, None]).sum(1)
