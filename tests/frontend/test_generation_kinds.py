"""Models that spell out their attention or keep a recurrent state. tank/test_generation_kinds.py has many more."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

import sharkbench
from sharkbench.catalog import open_catalog
from sharkbench.core.case import Case
from sharkbench.core.generation import PADDING, PREFILL
from sharkbench.errors import StageError
from sharkbench.scenarios import GENERATION
from sharkbench.scenarios.generation import entry_points, golden, recording
from sharkbench.scenarios.generation.model import spelt_attention
from sharkbench.scenarios.generation.model.probing import probe
from sharkbench.scenarios.generation.transformers_loop import TransformersLoop
from sharkbench.sources.architectures.building import write_shrunk
from sharkbench.sources.architectures.source import Architecture
from tests.support import build_artifact, new_folder, verdict_on

SHAPES = {"batch_size": 2, "num_beams": 2, "prompt_len": 19, "new_tokens": 6}


def shrunk(scratch, kind, settings=None, **shapes):
    """`architecture:KIND` as a Workload that generates, with `settings` in place of its defaults."""

    def make(_, name, given, tasks):
        return (folder := new_folder(scratch)), write_shrunk(folder, name, given | (settings or {}))

    case = Case(f"architecture:{kind}", task="text-generation", **SHAPES | shapes)
    source = Architecture(case, open_catalog().architectures, make, scratch)
    return source.load(source.inspect(case).case)


def checked_artifact(load, scratch):
    """The check has padded prompts of more than one chunk, shuffled beams, and a free run."""
    with patch.object(entry_points, "MAX_CHUNK", entry_points.MIN_CHUNK):
        artifact = build_artifact(load, scratch)
    verdict = verdict_on(artifact)
    assert (verdict.fault, verdict.check.first_difference) == (None, None)
    return artifact


@pytest.mark.slow
def test_alibi(tmp_path):
    checked_artifact(shrunk(tmp_path, "bloom", {"n_layer": 1}), tmp_path)


@pytest.mark.slow
def test_a_recurrent_state_goes_on_past_padding_and_starts_afresh_at_position_0(tmp_path):
    module = sharkbench.load(checked_artifact(shrunk(tmp_path, "mamba", {"num_hidden_layers": 1}), tmp_path))
    assert module.signature.generation.is_recurrent

    def prefill(*rows):
        positions = np.array([[PADDING] * (entry_points.RECURRENT_CHUNK - len(row)) + list(row) for row in rows])
        return module._call(PREFILL, {"input_ids": positions + 9, "positions": positions})["logits"].copy()

    whole = prefill(range(7), range(5))
    prefill(range(3), range(4))
    prefill(range(3, 5), ())
    np.testing.assert_allclose(prefill(range(5, 7), [4]), whole, atol=1e-5)


def test_a_recurrent_model_has_a_second_opinion_in_float64(tmp_path):
    load = shrunk(tmp_path, "mamba")
    loop, (prompt, steps) = TransformersLoop(load), load.samples[0]
    script, logits = recording.record(loop, load.generation, prompt, steps)
    assert 0 < np.abs(golden._in_float64(loop, prompt, script) - logits).max() < 1e-4


def test_a_window_that_a_model_spells_out(tmp_path):
    settings = {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 7}
    calls = probe(shrunk(tmp_path, "gpt_neo", settings)).calls
    assert [(call.window, call.scale, call.bias) for call in calls] == [(0, 1, None), (7, 1, None)]


def test_steps_that_lose_something_are_refused(tmp_path):
    load = shrunk(tmp_path, "bloom")
    probe(load)
    steeper = patch.object(spelt_attention, "_alibi", lambda _, __, keys: torch.arange(keys).expand(1, 2, 1, -1) * 1.0)
    with steeper, pytest.raises(StageError, match=r"other logits in steps.*--task causal-lm"):
        probe(load)


def test_a_dynamic_rotary_embedding_is_captured_and_a_wide_prefill_has_a_narrow_twin(tmp_path):
    rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
    entries = GENERATION.entry_points(shrunk(tmp_path, "llama", {"rope_parameters": rope}, prompt_len=33))
    widths = {name: entry.inputs[0].shape[-1] for name, entry in entries.signature.entry_points.items()}
    assert (widths["prefill"], widths["prefill_16"]) == (33, 16)
    assert entries.export("prefill_16").graph.output_node().args[0][0].meta["val"].shape == (2, 256)
