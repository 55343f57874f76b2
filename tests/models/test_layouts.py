"""Checkpoints whose inputs no processor of ours makes: patches, frames, spectrograms and time series."""

import json

import numpy as np
import pytest
import torch
import transformers

import sharkbench
from sharkbench.errors import RequestError
from tests.support import load_model, open_model, outputs_of, run_cli

LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
SETTINGS = {
    "Qwen3VLVisionModel": {
        "depth": 1, "hidden_size": 32, "num_heads": 2, "intermediate_size": 32, "out_hidden_size": 32, "patch_size": 4,
        "num_position_embeddings": 16, "deepstack_visual_indexes": [0],
    },
    "VideoMAEForVideoClassification": LAYERS | {"image_size": 32, "num_frames": 4},
    "ParakeetEncoder": LAYERS | {"num_mel_bins": 16, "subsampling_conv_channels": 8},
    "PatchTSTModel": {"d_model": 32, "num_hidden_layers": 1, "context_length": 24, "num_input_channels": 5},
    "PatchTSTForPrediction": {"d_model": 32, "num_hidden_layers": 1, "context_length": 24, "prediction_length": 6},
    "EncodecModel": {"num_filters": 4, "hidden_size": 8, "upsampling_ratios": [4, 2], "codebook_size": 16},
    "LxmertModel": LAYERS | {"l_layers": 1, "x_layers": 1, "r_layers": 1, "vocab_size": 50, "visual_feat_dim": 12},
}  # fmt: skip


def saved(name, folder):
    cls = getattr(transformers, name)
    model = cls(cls.config_class(**SETTINGS[name])).eval()
    model.save_pretrained(folder / "model")
    return folder / "model", model


@pytest.mark.parametrize(
    ("name", "options", "shapes"),
    [
        ("Qwen3VLVisionModel", {"height": 24, "width": 16}, {"hidden_states": (2 * 6 * 4, 2 * 3 * 4 * 4)}),
        ("VideoMAEForVideoClassification", {}, {"pixel_values": (2, 4, 3, 32, 32)}),
        (
            "ParakeetEncoder",
            {"task": "feature-extraction"},
            {"input_features": (2, 1000, 16), "attention_mask": (2, 1000)},
        ),
        ("PatchTSTModel", {}, {"past_values": (2, 24, 5)}),
        ("EncodecModel", {"seq_len": 320}, {"input_values": (2, 1, 320)}),
        (
            "LxmertModel",
            {"seq_len": 7},
            {"input_ids": (2, 7), "attention_mask": (2, 7), "token_type_ids": (2, 7)}
            | {"visual_feats": (2, 36, 12), "visual_pos": (2, 36, 4)},
        ),
    ],
)
def test_the_inputs_follow_from_the_config(tmp_path, name, options, shapes):
    load = load_model(saved(name, tmp_path)[0], tmp_path, batch_size=2, **options)
    assert {spec.name: spec.shape for spec in load.signature.entry_points["forward"].inputs} == shapes


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Qwen3VLVisionModel", {"dynamic": True}, "grid_thw is fixed in the graph"),
        ("LxmertModel", {"text": ("a dog",)}, "takes arrays, not texts or files"),
    ],
)
def test_what_cannot_be_served_is_refused(tmp_path, name, options, message):
    with pytest.raises(RequestError, match=message):
        open_model(saved(name, tmp_path)[0], tmp_path, **options)


def test_a_forecaster_keeps_its_head(tmp_path):
    load = load_model(saved("PatchTSTForPrediction", tmp_path)[0], tmp_path)
    assert outputs_of(load)["prediction_outputs"].shape == (1, 6, 1)


def test_a_config_may_count_its_layers_by_tower(tmp_path):
    source, case = open_model(saved("LxmertModel", tmp_path)[0], tmp_path)
    assert source.inspect(case).footprint.needs() < 1e9


@pytest.mark.slow
def test_a_given_grid_is_fixed_in_the_graph(tmp_path):
    folder, model = saved("Qwen3VLVisionModel", tmp_path)
    grid, (given, other) = torch.tensor([[1, 2, 4], [1, 6, 2]]), torch.randn(2, 20, 96)
    np.savez(tmp_path / "in.npz", hidden_states=given, grid_thw=grid)
    run_cli("compile", folder, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out", check=True)
    module = sharkbench.load(tmp_path / "out")
    found = module(hidden_states=other.numpy(), grid_thw=grid.numpy())
    with pytest.raises(RequestError, match="built for another grid_thw"):
        module(hidden_states=other.numpy(), grid_thw=grid.flip(0).numpy())
    run_cli("run", tmp_path / "out", "--inputs", tmp_path / "in.npz", check=True)
    np.testing.assert_allclose(found["pooler_output"], model(other, grid).pooler_output.detach(), atol=1e-5)
    done = run_cli("run", tmp_path / "out", "--text", "a dog")
    assert (done.returncode, "takes arrays" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_spectrograms_length_may_vary(tmp_path):
    folder, model = saved("ParakeetEncoder", tmp_path)
    options = "--task", "feature-extraction", "--seq-len", "64:256", "--json", tmp_path / "out.json"
    run_cli("compile", folder, *options, "-o", tmp_path / "out", check=True)
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["check"]["conclusive"]
    frames, mask = torch.randn(1, 99, 16), torch.ones(1, 99, dtype=torch.long)
    found = sharkbench.load(tmp_path / "out")(input_features=frames.numpy(), attention_mask=mask.numpy())
    np.testing.assert_allclose(found["last_hidden_state"], model(frames, mask).last_hidden_state.detach(), atol=1e-4)
