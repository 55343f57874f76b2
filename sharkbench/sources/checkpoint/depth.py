"""Cuts a config down to fewer layers, keeping every kind of layer that it has."""

from typing import Any

from sharkbench.errors import RequestError

COUNTS = ("num_hidden_layers", "num_layers", "num_decoder_layers", "encoder_layers", "decoder_layers")


def set_layers(config: Any, layers: int) -> None:
    if not _set_in(config, layers):
        raise RequestError(f"A {config.model_type} model has no single number of layers. Leave out --layers.")


def _set_in(config: Any, layers: int) -> bool:
    counts = {name: count for name in COUNTS if isinstance(count := getattr(config, name, None), int)}
    depth = counts.get("num_hidden_layers")
    by_layer = {name: value for name, value in vars(config).items() if "layer" in name and _is_list(value, depth)}
    if by_layer:
        kinds = list(zip(*by_layer.values(), strict=True))
        firsts = sorted(map(kinds.index, set(kinds)))[:layers]
        others = [layer % len(kinds) for layer in range(len(kinds) + layers) if layer not in firsts]
        kept = sorted(firsts + others[: layers - len(firsts)]) if layers < len(kinds) else range(layers)
        vars(config).update({name: [each[layer % len(each)] for layer in kept] for name, each in by_layer.items()})
    for name in counts:
        setattr(config, name, layers)
    parts = [part for name in config.sub_configs if (part := getattr(config, name, None)) is not None]
    return any([_set_in(part, layers) for part in parts] + [bool(counts)])


def _is_list(value: Any, length: int | None) -> bool:
    return (
        isinstance(value, (list, tuple))
        and len(value) == length
        and all(isinstance(each, (str, int)) for each in value)
    )
