"""Makes a Transformers config of a GGUF file's metadata. A setting that is not understood is refused, never dropped."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gguf
import numpy as np
import transformers

from sharkbench.sources.gguf.header import Header
from sharkbench.text import some_of

Config = dict[str, Any]
# Tensors that become part of the config.
ROPE_TENSORS = LLAMA3_FACTORS, LONG_FACTORS, SHORT_FACTORS = tuple(
    f"rope_{name}.weight" for name in ("freqs", "factors_long", "factors_short")
)
SIZES = {
    "max_position_embeddings": "context_length",
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
}
# The tensors' shapes say these, or they do not change the logits.
IGNORED = ("vocab_size", "attention.value_length", "rope.scaling.finetuned", "pooling_type", "tensor_data_layout")
NEUTRAL = {"attention.causal": True, "expert_count": 0, "expert_used_count": 0, "rope.scale_linear": 1.0}
YARN = {"attention_factor": "yarn_attn_factor", "beta_fast": "yarn_beta_fast", "beta_slow": "yarn_beta_slow"}


class Settings(dict[str, Any]):
    """An architecture's own metadata. Each is popped as it is understood."""

    def __init__(self, header: Header) -> None:
        prefix = f"{header.architecture}."
        own = {key.removeprefix(prefix): each for key, each in header.metadata.items() if key.startswith(prefix)}
        super().__init__({key: each for key, each in own.items() if key not in IGNORED and NEUTRAL.get(key) != each})
        self.header = header

    def number(self, key: str) -> Any:
        if not isinstance(value := self.pop(key, None), (int, float)) or value <= 0:
            raise self.header.refusal(f"no single positive number for {self.header.architecture}.{key}")
        return value

    def factors(self, tensor: str) -> np.ndarray:
        if tensor not in self.header.tensors:
            raise self.header.refusal(f"no tensor {tensor}")
        found = self.header.tensors[tensor][1]
        return gguf.dequantize(found.data, found.tensor_type)


@dataclass(frozen=True)
class Architecture:
    """`configure` gives what it adds to the common config.

    Its file may have `neighbouring_pairs` for rotary embeddings, and norm weights that are larger by `norm_excess`.
    """

    model_type: str
    configure: Callable[[Settings, Config], Config] = lambda settings, config: {}
    neighbouring_pairs: bool = False
    norm_excess: float = 0.0
    strips_after_special_tokens: bool = False


def _experts(settings: Settings) -> Config:
    counts = {"num_local_experts": "expert_count", "num_experts_per_tok": "expert_used_count"}
    return {name: settings.number(key) for name, key in counts.items()}


def _llama(settings: Settings, _: Config) -> Config:
    if "expert_count" in settings:
        return {"model_type": "mixtral", **_experts(settings)}
    tensors = settings.header.tensors
    return {"attention_bias": "blk.0.attn_q.bias" in tensors, "mlp_bias": "blk.0.ffn_up.bias" in tensors}


def _qwen3_moe(settings: Settings, _: Config) -> Config:
    size = settings.number("expert_feed_forward_length")
    return {"moe_intermediate_size": size, "norm_topk_prob": True, **_experts(settings)}


def _windowed_gemma(settings: Settings, config: Config, window: int, period: int, layers_of_27b: int) -> Config:
    window, layers = settings.pop("attention.sliding_window", window), config["num_hidden_layers"]
    pattern = settings.pop("attention.sliding_window_pattern", period)
    slides = pattern if isinstance(pattern, list) else [not pattern or (n + 1) % pattern for n in range(layers)]
    # No file holds the scale of the scores. llama.cpp too knows the one size that differs by its depth.
    width = config["hidden_size"] // config["num_attention_heads"] if layers == layers_of_27b else config["head_dim"]
    return {
        "layer_types": ["sliding_attention" if each and window else "full_attention" for each in slides],
        "sliding_window": window or config["max_position_embeddings"],
        "query_pre_attn_scalar": width,
    }


def _gemma2(settings: Settings, config: Config) -> Config:
    caps = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
    return _windowed_gemma(settings, config, 4096, 2, 46) | {key: settings.pop(key, cap) for key, cap in caps.items()}


def _gemma3(settings: Settings, config: Config) -> Config:
    local = {"rope_type": "default", "rope_theta": settings.pop("rope.freq_base_swa", 10000.0)}
    return _windowed_gemma(settings, config, 0, 6, 62) | {
        "final_logit_softcapping": settings.pop("final_logit_softcapping", None) or None,
        "rope_parameters": {"full_attention": config["rope_parameters"], "sliding_attention": local},
    }


def _phi3(settings: Settings, config: Config) -> Config:
    rope = config["rope_parameters"]
    share = settings.pop("rope.dimension_count", config["head_dim"]) / config["head_dim"]
    original = rope.get("original_max_position_embeddings", config["max_position_embeddings"])
    return {
        "sliding_window": settings.pop("attention.sliding_window", None) or None,
        "original_max_position_embeddings": original,
        "rope_parameters": rope | {"partial_rotary_factor": share},
    }


ARCHITECTURES = {
    "llama": Architecture("llama", _llama, neighbouring_pairs=True),
    "qwen2": Architecture("qwen2"),
    "qwen3": Architecture("qwen3"),
    "qwen3moe": Architecture("qwen3_moe", _qwen3_moe),
    "gemma": Architecture("gemma", norm_excess=1.0),
    "gemma2": Architecture("gemma2", _gemma2, norm_excess=1.0),
    "gemma3": Architecture("gemma3_text", _gemma3, norm_excess=1.0),
    "phi3": Architecture("phi3", _phi3, strips_after_special_tokens=True),
}


def architecture_of(header: Header) -> Architecture:
    if header.architecture not in ARCHITECTURES:
        raise header.refusal(f"the architecture {header.architecture}, and only {', '.join(ARCHITECTURES)} are read")
    return ARCHITECTURES[header.architecture]


def config_of(header: Header, token_ids: Config) -> Any:
    architecture, settings = architecture_of(header), Settings(header)
    if "token_embd.weight" not in header.tensors:
        raise header.refusal("no tensor token_embd.weight")
    config = {name: settings.number(key) for name, key in SIZES.items()}
    heads = config["num_attention_heads"]
    settings.setdefault("attention.head_count_kv", heads)
    settings.setdefault("attention.key_length", config["hidden_size"] // heads)
    config |= {
        "model_type": architecture.model_type,
        "num_key_value_heads": settings.number("attention.head_count_kv"),
        "head_dim": settings.number("attention.key_length"),
        "vocab_size": int(header.tensors["token_embd.weight"][1].shape[-1]),
        "tie_word_embeddings": "output.weight" not in header.tensors,
    }
    if settings.get("rope.dimension_count") == config["head_dim"]:
        del settings["rope.dimension_count"]
    config["rope_parameters"] = _rope(settings, config)
    config |= architecture.configure(settings, config)
    if unknown := [f"{header.architecture}.{key} = {value}" for key, value in settings.items()]:
        raise header.refusal(f"settings that are not understood: {some_of(unknown, 5)}")
    return transformers.AutoConfig.for_model(**config, **token_ids)


def _rope(settings: Settings, config: Config) -> Config:
    theta, tensors = settings.pop("rope.freq_base", 10000.0), settings.header.tensors
    factor = settings.pop("rope.scaling.factor", 0) or settings.pop("rope.scale_linear", 0) or 1.0
    kind = settings.pop("rope.scaling.type", "linear")
    original = settings.pop("rope.scaling.original_context_length", config["max_position_embeddings"])
    scaled = {"rope_theta": theta, "original_max_position_embeddings": original}
    is_unscaled = kind == "none" or (kind in ("linear", "longrope") and factor == 1)
    if LONG_FACTORS in tensors and is_unscaled:
        return scaled | {
            "rope_type": "longrope",
            "factor": config["max_position_embeddings"] / original,
            "attention_factor": settings.pop("rope.scaling.attn_factor", 1.0),
            "long_factor": settings.factors(LONG_FACTORS).tolist(),
            "short_factor": settings.factors(SHORT_FACTORS).tolist(),
        }
    if LLAMA3_FACTORS in tensors and is_unscaled:
        return _llama3_rope(settings, theta)
    if is_unscaled:
        return {"rope_type": "default", "rope_theta": theta}
    if kind not in ("linear", "yarn") or set(ROPE_TENSORS) & set(tensors):
        raise settings.header.refusal(f"rotary scaling of the type {kind}, in a form that is not understood")
    if kind == "linear":
        return {"rope_type": kind, "rope_theta": theta, "factor": factor}
    given = {name: settings.pop(f"rope.scaling.{key}", None) for name, key in YARN.items()}
    return scaled | {"rope_type": kind, "factor": factor} | {name: each for name, each in given.items() if each}


def _llama3_rope(settings: Settings, theta: float) -> Config:
    """The file has only each frequency's divisor, so this finds the parameters that give those."""
    divisors = settings.factors(LLAMA3_FACTORS)
    factor, low, high = float(divisors.max()), 1.0, 4.0
    turns = theta ** -(np.arange(len(divisors)) / len(divisors)) / (2 * math.pi)
    for length in (2**power for power in (13, *range(4, 21))):
        kept = np.clip((length * turns - low) / (high - low), 0, 1)
        if np.allclose(1 / divisors, kept + (1 - kept) / factor, rtol=1e-5, atol=0):
            bands = {"low_freq_factor": low, "high_freq_factor": high, "original_max_position_embeddings": length}
            return {"rope_type": "llama3", "rope_theta": theta, "factor": factor, **bands}
    raise settings.header.refusal(f"a {LLAMA3_FACTORS} that is not Llama 3's rotary scaling")
