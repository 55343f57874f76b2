"""Generates inputs from a model's config, by input name: seeded, in range, and with real padding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sharkbench.core.signature import Arrays, TensorSpec

# "longest" is a tokenizer's batch: one row fills the length. The others pad every row.
Padding = Literal["longest", "light", "heavy"]
CHECKED_PADDINGS: tuple[Padding, ...] = ("longest", "light", "heavy")


@dataclass(frozen=True)
class Request:
    """`config` is the model's own; the rest says how large the inputs are. A prompt has no end token."""

    config: Any
    batch_size: int
    seq_len: int = 0
    image_size: tuple[int, int] = (0, 0)
    is_prompt: bool = False


@dataclass(frozen=True)
class Generator:
    """`draw` gets a mask of the real tokens, which all inputs of one set share."""

    spec: Callable[[str, Request], TensorSpec]
    draw: Callable[[TensorSpec, Request, np.ndarray, np.random.Generator], np.ndarray]


def real_tokens(batch_size: int, seq_len: int, padding: Padding, rng: np.random.Generator) -> np.ndarray:
    longest = seq_len // 3 if padding == "heavy" else seq_len - 1
    lengths = rng.integers(longest // 2, longest + 1, batch_size).clip(min(2, max(seq_len - 1, 1)))
    if padding == "longest":
        lengths[0] = seq_len
    return np.arange(seq_len) < lengths[:, None]


def specs_for(names: list[str], request: Request) -> dict[str, TensorSpec]:
    return {name: GENERATORS[name].spec(name, request) for name in names}


def generate(specs: dict[str, TensorSpec], request: Request, padding: Padding, seed: int) -> Arrays:
    rng = np.random.default_rng(seed)
    real = real_tokens(request.batch_size, request.seq_len, padding, rng)
    return {name: GENERATORS[name].draw(spec, request, real, rng).astype(spec.dtype) for name, spec in specs.items()}


def _tokens(limit: str | None, default: int | None) -> Callable[[str, Request], TensorSpec]:
    def spec(name: str, request: Request) -> TensorSpec:
        count = getattr(request.config.get_text_config(), limit, None) if limit else 2
        return TensorSpec(
            name, "int64", (request.batch_size, request.seq_len), (0, count - 1) if count else None, default
        )

    return spec


def _draw_ids(spec: TensorSpec, request: Request, real: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    vocabulary = np.arange(spec.value_range[1] + 1 if spec.value_range else 256)
    pad, end = (_token(request.config, name, len(vocabulary)) for name in ("pad_token_id", "eos_token_id"))
    ordinary = np.setdiff1d(vocabulary, [token for token in (pad, end) if token is not None])
    ids = rng.choice(ordinary if len(ordinary) else vocabulary, spec.shape)
    # Some heads read the state at this token.
    if end is not None and end != pad and spec.shape[1] > 1 and not request.is_prompt:
        ids[np.arange(len(ids)), real.sum(axis=1) - 1] = end
    return np.where(real, ids, pad if pad is not None else end or 0)


def _token(config: Any, name: str, vocabulary: int) -> int | None:
    token = getattr(config.get_text_config(), name, None)
    token = token[0] if isinstance(token, list) and token else token
    return token if isinstance(token, int) and 0 <= token < vocabulary else None


def _draw_segments(spec: TensorSpec, request: Request, real: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A pair of texts."""
    return real & (np.arange(spec.shape[1]) >= real.sum(axis=1, keepdims=True) / 2)


def _image(name: str, request: Request) -> TensorSpec:
    channels = getattr(request.config, "num_channels", 3)
    return TensorSpec(name, "float32", (request.batch_size, channels, *request.image_size))


def _spectrogram(name: str, request: Request) -> TensorSpec:
    """The encoder halves the frames."""
    config = request.config
    return TensorSpec(name, "float32", (request.batch_size, config.num_mel_bins, 2 * config.max_source_positions))


GENERATORS = {
    "input_ids": Generator(_tokens("vocab_size", None), _draw_ids),
    "decoder_input_ids": Generator(_tokens("vocab_size", None), _draw_ids),
    "attention_mask": Generator(_tokens(None, 1), lambda spec, _, real, rng: real),
    "token_type_ids": Generator(_tokens("type_vocab_size", 0), _draw_segments),
    # Normalised pixels have about this spread, and stay within this range.
    "pixel_values": Generator(_image, lambda spec, _, real, rng: rng.standard_normal(spec.shape).clip(-2.5, 2.5)),
    # Log-mel features are scaled to span 2.
    "input_features": Generator(_spectrogram, lambda spec, _, real, rng: rng.uniform(-0.7, 1.3, spec.shape)),
}
