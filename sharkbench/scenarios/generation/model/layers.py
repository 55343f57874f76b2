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


def attention_layers(config: Any) -> list[Any]:
    """The config of each, since their heads may differ."""
    text, others = config.get_text_config(decoder=True), SERVED_LAYERS - KEEPS_KEYS
    kept = [number for number, kind in enumerate(layer_kinds(text)) if kind not in others]
    return [text.per_layer_config[number] if text.is_heterogeneous else text for number in kept]
