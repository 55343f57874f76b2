"""Modules that take a part's inputs flat and by name, and call it as its pipeline would."""

from typing import Any

from torch import Tensor, nn

RESIDUALS = "down_block_additional_residuals"
IMAGE_PROMPTS = ("image_embeds", "image_hidden_states")


class Denoiser(nn.Module):
    """A UNet or a ControlNet."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, **inputs: Any) -> Any:
        added: dict[str, Any] = {name: inputs.pop(name) for name in ("text_embeds", "time_ids") if name in inputs}
        if images := [inputs.pop(name) for name in IMAGE_PROMPTS if name in inputs]:
            added["image_embeds"] = images
        if "ip_adapter_masks" in inputs:
            inputs["cross_attention_kwargs"] = {"ip_adapter_masks": [inputs.pop("ip_adapter_masks")]}
        if residuals := [inputs.pop(name) for name in list(inputs) if name.startswith(RESIDUALS)]:
            inputs[RESIDUALS] = residuals
        return self.model(**inputs, added_cond_kwargs=added or None)


class Decoder(nn.Module):
    def __init__(self, vae: Any) -> None:
        super().__init__()
        vae.encoder = vae.quant_conv = None
        self.model = vae

    def forward(self, latent_sample: Tensor) -> Any:
        return self.model.decode(latent_sample)


class TextEncoder(nn.Module):
    """XL's UNet reads the states before the last layer."""

    def __init__(self, model: nn.Module, with_penultimate: bool) -> None:
        super().__init__()
        self.model, self._with_penultimate = model, with_penultimate

    def forward(self, input_ids: Tensor) -> dict[str, Tensor]:
        outputs = dict(self.model(input_ids=input_ids, output_hidden_states=self._with_penultimate, return_dict=True))
        if self._with_penultimate:
            outputs["penultimate_hidden_state"] = outputs.pop("hidden_states")[-2]
        return outputs
