"""Tokens, with real padding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sharkbench.core.signature import TensorSpec
from sharkbench.inputs.generators.base import Drawing, Generator, Request

MASKS = ("attention_mask", "input_features_mask")


def _tokens(limit: str | None, default: int | None) -> Callable[[str, Request], TensorSpec]:
    def spec(name: str, request: Request) -> TensorSpec:
        count = getattr(request.config.get_text_config(), limit, None) if limit else 2
        shape = (request.batch_size, (limit and request.text_length) or request.seq_len)
        return TensorSpec(name, request.int_type, shape, (0, count - 1) if count else None, default)

    return spec


def _draw_ids(spec: TensorSpec, drawing: Drawing) -> np.ndarray:
    request = drawing.request
    real = np.ones(spec.shape, bool) if request.text_length else drawing.real
    vocabulary = np.arange(spec.value_range[1] + 1 if spec.value_range else 256)
    pad, end = (_token(request.config, name, len(vocabulary)) for name in ("pad_token_id", "eos_token_id"))
    ordinary = np.setdiff1d(vocabulary, [token for token in (pad, end) if token is not None])
    ids = drawing.rng.choice(ordinary if len(ordinary) else vocabulary, spec.shape)
    # Some heads read the state at this token.
    if end is not None and end != pad and spec.shape[1] > 1 and not request.is_prompt:
        ids[np.arange(len(ids)), real.sum(axis=1) - 1] = end
    return np.where(real, ids, pad if pad is not None else end or 0)


def _token(config: Any, name: str, vocabulary: int) -> int | None:
    token = getattr(config.get_text_config(), name, None)
    token = token[0] if isinstance(token, list) and token else token
    return token if isinstance(token, int) and 0 <= token < vocabulary else None


def _draw_segments(spec: TensorSpec, drawing: Drawing) -> np.ndarray:
    """A pair of texts."""
    return drawing.real & (np.arange(spec.shape[1]) >= drawing.real.sum(axis=1, keepdims=True) / 2)


def _boxes(name: str, request: Request) -> TensorSpec:
    """On a page that is 1,000 units wide, or 1 for a model that has no table of positions."""
    dtype = request.float_type if hasattr(request.config, "bbox_scale") else request.int_type
    return TensorSpec(name, dtype, (request.batch_size, request.seq_len, 4))


def _draw_boxes(spec: TensorSpec, drawing: Drawing) -> np.ndarray:
    corners = np.sort(drawing.rng.random((*spec.shape[:2], 2, 2)), axis=2).reshape(spec.shape)
    return corners * (1000 if "int" in spec.dtype else 1)


GENERATORS = {
    **dict.fromkeys(
        ("input_ids", "decoder_input_ids", "qformer_input_ids"), Generator(_tokens("vocab_size", None), _draw_ids)
    ),
    **dict.fromkeys(MASKS, Generator(_tokens(None, 1), lambda spec, drawing: drawing.real)),
    "bbox": Generator(_boxes, _draw_boxes),
    "token_type_ids": Generator(_tokens("type_vocab_size", 0), _draw_segments),
}
