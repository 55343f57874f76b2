"""The shapes of a part's inputs, from the configs of its pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.signature import Arrays
from sharkbench.errors import RequestError
from sharkbench.inputs.generators import Request
from sharkbench.inputs.npz import main_input, with_sizes
from sharkbench.workloads.dynamic import timed_size

Rows = dict[str, tuple[int, ...]]
# Stable Diffusion's, for a component that comes without the others. XL's latents are twice as wide.
PIXELS_PER_LATENT, TOKENS, LATENT_SIDE, TIME_IDS = 8, 77, 64, 6
# For larger batches Diffusers takes another path.
MAX_DYNAMIC_BATCH = 63


@dataclass(frozen=True)
class Layout:
    """`own` is the part's whole config, and `others` holds its pipeline's as they were saved."""

    task: str
    own: Any
    others: Mapping[str, Mapping[str, Any]]

    @property
    def is_text(self) -> bool:
        return self.task.startswith("text-encoder")

    @property
    def scale(self) -> int:
        """Each block but the last halves the picture."""
        if self.task == "controlnet":
            blocks = self.own.conditioning_embedding_out_channels
        else:
            vae = self.own if self.task == "vae-decoder" else self.others.get("vae", {})
            blocks = vae.get("block_out_channels")
        return 2 ** (len(blocks) - 1) if blocks else PIXELS_PER_LATENT

    def fill_shapes(self, case: Case, given: Arrays) -> Case:
        if given:
            case = with_sizes(case, self._sizes_in(given))
        if case.height_range or case.width_range:
            raise RequestError(
                "A diffusion part has one --height and one --width. Give a number for each, or let its latents vary "
                "with --axis."
            )
        if case.seq_range:
            raise RequestError("A diffusion part has one length of text. Give --seq-len N; the batch may vary.")
        case = replace(case, batch_range=case.batch_range or (1, MAX_DYNAMIC_BATCH)) if case.dynamic else case
        encoder = vars(self.own) if self.is_text else self.others.get("text_encoder", {})
        tokens = encoder.get("max_position_embeddings", TOKENS)
        if self.is_text and (case.seq_len or 0) > tokens:
            raise RequestError(f"This text encoder's limit is {tokens} tokens. Use --seq-len {tokens} or less.")
        seq_len = None if self.task == "vae-decoder" else case.seq_len or tokens
        case = replace(case, task=self.task, batch_size=timed_size(case, "batch_range", 1), seq_len=seq_len)
        if self.is_text:  # One set of options may serve all parts of a pipeline.
            return replace(case, height=None, width=None)
        height, width = (side * self.scale for side in self._latent_size())
        height, width = case.height or height, case.width or width
        if height % self.scale or width % self.scale:
            raise RequestError(f"--height and --width must be multiples of {self.scale}, not {height} and {width}.")
        return replace(case, height=height, width=width)

    def request(self, case: Case, more: Rows) -> Request:
        """Its `shapes` name the inputs, too."""
        picture = case.height or 0, case.width or 0
        rows = self._rows(picture, case.seq_len or 0) | more
        types: dict[str, Any] = {"int_type": case.int_type, "float_type": case.float_type}
        return Request(
            self.own, case.batch_size or 1, (case.seq_len or 0) * self.is_text, picture, shapes=rows, **types
        )

    def _latent_size(self) -> tuple[int, int]:
        side = self.others.get("unet", {}).get("sample_size")
        if not side and self.task == "vae-decoder":
            side = self.own.sample_size // self.scale
        side = side or LATENT_SIDE * (2 if self.own.get("addition_embed_type") else 1)
        return (side, side) if isinstance(side, int) else tuple(side)

    def _sizes_in(self, given: Arrays) -> dict[str, int]:
        name = "input_ids" if self.is_text else "latent_sample" if self.task == "vae-decoder" else "sample"
        main = main_input(given, name, *(["length"] if self.is_text else ["channels", "height", "width"]))
        batch, _, *latent = main.shape
        sizes = {"batch_size": batch} | dict(zip(("height", "width"), (self.scale * n for n in latent), strict=False))
        text = given.get("encoder_hidden_states", main if self.is_text else None)
        return sizes | ({"seq_len": text.shape[1]} if text is not None and text.ndim > 1 else {})

    def _rows(self, picture: tuple[int, int], tokens: int) -> Rows:
        if self.is_text:
            return {"input_ids": (tokens,)}
        own, latent = self.own, tuple(side // self.scale for side in picture)
        if self.task == "vae-decoder":
            return {"latent_sample": (own.latent_channels, *latent)}
        width = own.get("encoder_hid_dim") or own.cross_attention_dim
        rows: Rows = {
            "sample": (own.in_channels, *latent),
            "timestep": (),
            "encoder_hidden_states": (tokens, width if isinstance(width, int) else width[0]),
        }
        if own.get("time_cond_proj_dim"):
            rows["timestep_cond"] = (own.time_cond_proj_dim,)
        if own.addition_embed_type == "text_time":
            both, each = own.projection_class_embeddings_input_dim, own.addition_time_embed_dim
            pooled = self.others.get("text_encoder_2", {}).get("projection_dim") or both - TIME_IDS * each
            rows |= {"text_embeds": (pooled,), "time_ids": ((both - pooled) // each,)}
        if self.task == "controlnet":
            rows |= {"controlnet_cond": (own.conditioning_channels, *picture), "conditioning_scale": ()}
        return rows | (self._residuals(latent) if self.task == "unet-controlnet" else {})

    def _residuals(self, latent: tuple[int, ...]) -> Rows:
        """One after the first convolution, each layer on the way down, and each halving."""
        widths, layers = self.own.block_out_channels, self.own.layers_per_block
        down = [(widths[0], *latent)]
        for block, width in enumerate(widths):
            down += [(width, *latent)] * (layers if isinstance(layers, int) else layers[block])
            if block < len(widths) - 1:
                latent = tuple((side + self.own.downsample_padding) // 2 for side in latent)
                down.append((width, *latent))
        rows = {f"down_block_additional_residuals_{number}": row for number, row in enumerate(down)}
        return rows | {"mid_block_additional_residual": down[-1]}
