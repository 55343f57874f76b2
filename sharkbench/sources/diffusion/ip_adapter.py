"""Gives a UNet an IP-Adapter: a saved one, or a random one."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from diffusers.models import attention_processor, embeddings

from sharkbench.errors import RequestError, summarise
from sharkbench.sources.diffusion.layout import Rows

# Of CLIP ViT-H/14, which most adapters read, for a pipeline that names no image encoder.
ENCODER = {"projection_dim": 1024, "hidden_size": 1280, "image_size": 224, "patch_size": 14}
# By a weight that only one kind of adapter has: the weight that reads its input, and whether that has tokens.
KINDS = {
    "proj.weight": ("proj.weight", False),
    "latents": ("proj_in.weight", True),
    "proj.3.weight": ("proj.0.weight", True),
}


@dataclass(frozen=True)
class IpAdapter:
    """`tokens` counts the image's hidden states, for an adapter that reads those in place of its embedding."""

    width: int
    tokens: int | None
    weights: dict[str, dict[str, torch.Tensor]] | None = None

    @classmethod
    def open(cls, file: Path | None, kind: str | None, image_encoder: Mapping[str, Any]) -> "IpAdapter":
        encoder = ENCODER | dict(image_encoder)
        tokens = (encoder["image_size"] // encoder["patch_size"]) ** 2 + 1
        if not file:
            return (
                cls(encoder["hidden_size"], tokens) if kind == "hidden-states" else cls(encoder["projection_dim"], None)
            )
        weights = _read(file)
        projection = weights["image_proj"]
        if not (mark := next((key for key in KINDS if key in projection), None)) or not weights["ip_adapter"]:
            raise RequestError(f"{file.name} is no plain, plus or full IP-Adapter. Load it in FILE.py:FUNCTION.")
        first, has_tokens = KINDS[mark]
        return cls(projection[first].shape[1], tokens if has_tokens else None, weights)

    def rows(self, picture: tuple[int, int]) -> Rows:
        """For one image a row. The adapter's own scale is 1, so a mask of 0.6 is a scale of 0.6."""
        prompt = (
            {"image_hidden_states": (1, self.tokens, self.width)} if self.tokens else {"image_embeds": (1, self.width)}
        )
        return {**prompt, "ip_adapter_masks": (1, *picture)}

    def attach(self, unet: Any) -> None:
        if self.weights:
            try:
                unet._load_ip_adapter_weights([self.weights], low_cpu_mem_usage=False)
            except (KeyError, RuntimeError) as error:
                raise RequestError(
                    f"The IP-Adapter is for another UNet. Give one that fits.\n{summarise(error, 2)}"
                ) from error
            return
        width = unet.config.cross_attention_dim
        for layer in unet.modules():
            if getattr(layer, "is_cross_attention", False):
                layer.set_processor(attention_processor.IPAdapterAttnProcessor2_0(layer.inner_dim, width))
        if self.tokens:
            projection = embeddings.IPAdapterPlusImageProjection(
                self.width, width, width, heads=max(width // 64, 1), num_queries=16
            )
        else:
            projection = embeddings.ImageProjection(self.width, width, num_image_text_embeds=4)
        unet.encoder_hid_proj = embeddings.MultiIPAdapterImageProjection([projection])
        unet.register_to_config(encoder_hid_dim_type="ip_image_proj")


def _read(file: Path) -> dict[str, dict[str, torch.Tensor]]:
    groups = ("image_proj", "ip_adapter")
    try:
        if file.suffix != ".safetensors":
            saved = torch.load(file, "cpu", weights_only=True)
            return {group: dict(saved.get(group, {})) for group in groups}
        flat = safetensors.torch.load_file(file)
    except Exception as error:
        raise RequestError(f"{file.name} is damaged, or holds more than tensors. Download it again.") from error
    return {
        group: {key.partition(".")[2]: each for key, each in flat.items() if key.startswith(f"{group}.")}
        for group in groups
    }
