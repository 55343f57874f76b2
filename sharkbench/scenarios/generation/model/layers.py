"""The kinds of layer that a config lists, by what each keeps between steps."""

from typing import Any

KEEPS_KEYS = {"full_attention", "sliding_attention", "attention", "hybrid", "hybrid_sliding"}
KEEPS_STATE = {"linear_attention", "conv", "hybrid", "hybrid_sliding"}
KEEPS_NOTHING = {"mlp", "moe"}
SERVED_LAYERS = KEEPS_KEYS | KEEPS_STATE | KEEPS_NOTHING


def layer_kinds(config: Any) -> list[str]:
    text = config.get_text_config(decoder=True)
    return list(getattr(text, "layer_types", None) or ["full_attention"] * getattr(text, "num_hidden_layers", 1))


def is_recurrent(config: Any) -> bool:
    return not KEEPS_STATE.isdisjoint(layer_kinds(config))


def attention_layers(config: Any) -> int:
    return sum(kind in KEEPS_KEYS or kind not in SERVED_LAYERS for kind in layer_kinds(config))
