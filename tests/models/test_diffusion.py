import diffusers
import numpy as np
import pytest
import safetensors.torch
import torch

import sharkbench
from tests import tiny_media
from tests.support import build_artifact, load_model, open_model, outputs_of


@pytest.fixture(scope="module")
def pipelines(tmp_path_factory):
    return {name: tiny_media.save_pipeline(tmp_path_factory.mktemp(name), name == "xl") for name in ("sd", "xl")}


def tensors_of(load):
    return {name: torch.from_numpy(array) for name, array in load.entries["forward"].example.items()}


@torch.no_grad()
def check_controlnet_feeds_unet(folder, scratch, compiled):
    """`compiled` makes a function of a Workload. The sides are odd, so that halving them rounds."""
    loads = [load_model(folder, scratch, task=task, height=14, width=22) for task in ("controlnet", "unet-controlnet")]
    (controlnet, unet), step = map(compiled, loads), dict(loads[0].entries["forward"].example)
    control = {"controlnet_cond": step.pop("controlnet_cond"), "conditioning_scale": step.pop("conditioning_scale")}
    *down, mid = controlnet(**step, **control).values()
    residuals = {f"down_block_additional_residuals_{number}": each for number, each in enumerate(down)}
    found = unet(**step, **residuals, mid_block_additional_residual=mid)["sample"]

    given = tensors_of(loads[0])
    first = given["sample"], given["timestep"], given["encoder_hidden_states"]
    added = {"added_cond_kwargs": {name: given[name] for name in ("text_embeds", "time_ids") if name in given}}
    own = diffusers.ControlNetModel.from_pretrained(folder / "controlnet")
    down, mid = own(*first, given["controlnet_cond"], float(given["conditioning_scale"]), **added, return_dict=False)
    own = diffusers.UNet2DConditionModel.from_pretrained(folder / "unet")
    expected = own(*first, **added, down_block_additional_residuals=down, mid_block_additional_residual=mid).sample
    np.testing.assert_allclose(found, expected, atol=2e-5)
    assert not np.allclose(found, own(*first, **added).sample, atol=1e-2)


@pytest.mark.parametrize("layout", ["sd", "xl"])
def test_the_controlnets_outputs_are_the_unets_residuals(tmp_path, pipelines, layout):
    def in_pytorch(load):
        entry = load.entries["forward"]
        return lambda **inputs: entry.run(entry.entry_point.bind(inputs))

    check_controlnet_feeds_unet(pipelines[layout], tmp_path, in_pytorch)


@pytest.mark.slow
def test_the_decoder_compiles_right(tmp_path, pipelines):
    load = load_model(pipelines["sd"] / "vae", tmp_path, height=12, width=20)
    latents = torch.randn(1, 4, 6, 10)
    expected = diffusers.AutoencoderKL.from_pretrained(pipelines["sd"] / "vae").decode(latents).sample.detach()
    found = sharkbench.load(build_artifact(load, tmp_path))(latent_sample=latents)["sample"]
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_xls_second_text_encoder(tmp_path, pipelines):
    outputs = outputs_of(load_model(pipelines["xl"], tmp_path, task="text-encoder-2"))
    assert (outputs["text_embeds"].shape, outputs["penultimate_hidden_state"].shape) == ((1, 10), (1, 11, 24))


@pytest.mark.parametrize("suffix", [".bin", ".safetensors"])
def test_a_saved_ip_adapter(tmp_path, pipelines, suffix):
    unet = diffusers.UNet2DConditionModel.from_pretrained(pipelines["sd"] / "unet").requires_grad_(False)
    widths = [unet.get_submodule(name.removesuffix(".processor")).inner_dim for name in unet.attn_processors]
    shapes = {"proj.weight": (96, 7), "proj.bias": (96,), "norm.weight": (24,), "norm.bias": (24,)}
    saved = {
        "image_proj": {key: torch.randn(shape) for key, shape in shapes.items()},
        "ip_adapter": {
            f"{n}.to_{kind}_ip.weight": torch.randn(widths[n], 24) for n in range(1, len(widths), 2) for kind in "kv"
        },
    }
    torch.save(saved, tmp_path / "adapter.bin")
    flat = {f"{group}.{key}": tensor for group, own in saved.items() for key, tensor in own.items()}
    safetensors.torch.save_file(flat, tmp_path / "adapter.safetensors")
    load = load_model(pipelines["sd"], tmp_path, ip_adapter=str(tmp_path / f"adapter{suffix}"))
    given = tensors_of(load)
    unet._load_ip_adapter_weights([saved])
    more = {"added_cond_kwargs": {"image_embeds": [given.pop("image_embeds")]}}
    more["cross_attention_kwargs"] = {"ip_adapter_masks": [given.pop("ip_adapter_masks")]}
    torch.testing.assert_close(outputs_of(load)["sample"], unet(**given, **more).sample)
    with pytest.raises(sharkbench.RequestError, match="for another UNet"):
        load_model(pipelines["xl"], tmp_path, ip_adapter=str(tmp_path / f"adapter{suffix}"))


def test_stable_diffusions_shapes_need_no_download(tmp_path):
    _, case = open_model("stable-diffusion-v1-5", tmp_path, weights="random", task="controlnet", width=768)
    assert (case.height, case.width, case.seq_len) == (512, 768, 77)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"height": 15}, "multiples of 2"),
        ({"task": "text-encoder-2"}, "no part text-encoder-2.*vae-decoder"),
        ({"task": "unet-ip-adapter"}, "Give --ip-adapter"),
        ({"task": "text-encoder", "seq_len": 12}, "limit is 11"),
    ],
)
def test_bad_requests(tmp_path, pipelines, options, message):
    with pytest.raises(sharkbench.RequestError, match=message):
        open_model(pipelines["sd"], tmp_path, **options)
