"""What goes with the past values of a time series."""

import numpy as np

from sharkbench.core.signature import TensorSpec
from sharkbench.inputs.generators.base import Drawing, Generator, Request, floats, normal
from sharkbench.inputs.generators.layouts import shape_of

MISSING_SHARE = 0.1


def _row(request: Request) -> tuple[int, ...]:
    return shape_of(request.layouts["past_values"], request)[1:]


def _like_values(name: str, request: Request) -> TensorSpec:
    return floats(name, request, *_row(request))


def _time_features(name: str, request: Request) -> TensorSpec:
    return floats(name, request, _row(request)[0], request.config.num_time_features)


def _frequency(name: str, request: Request) -> TensorSpec:
    return TensorSpec(name, request.int_type, (request.batch_size, 1), (0, request.config.freq_size - 1))


def _draw_padding(spec: TensorSpec, drawing: Drawing) -> np.ndarray:
    """A shorter history is padded before its start."""
    rows, steps = spec.shape
    return np.arange(steps) < drawing.rng.integers(steps // 2, size=(rows, 1)) * drawing.is_padded


GENERATORS = {
    "past_observed_mask": Generator(_like_values, lambda spec, drawing: drawing.rng.random(spec.shape) > MISSING_SHARE),
    "past_values_padding": Generator(_like_values, _draw_padding),
    "past_time_features": Generator(_time_features, normal),
    "freq": Generator(
        _frequency, lambda spec, drawing: drawing.rng.integers(drawing.request.config.freq_size, size=spec.shape)
    ),
}
