"""The parts of a checkpoint that become entry points, and the inputs that each gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch

from sharkbench.core.case import Case
from sharkbench.core.signature import HEIGHT, LENGTH, Arrays, TensorSpec
from sharkbench.core.tasks import AUDIO, IMAGE, MAIN_INPUTS, TEXT
from sharkbench.errors import RequestError
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import Request, generate, known_spec, specs_for
from sharkbench.inputs.generators.audio import takes_waveform
from sharkbench.inputs.generators.base import Layout
from sharkbench.inputs.generators.layouts import ALL_PATCHES, PATCHES, setting
from sharkbench.inputs.generators.patches import STRUCTURE, structure_of
from sharkbench.inputs.generators.plugins import plugins
from sharkbench.tasks import Task
from sharkbench.workloads.boundary import Constant

DEFAULT_IMAGE_SIZE = 224
# The kind of a main input that is no text, image or sound, such as a time series.
ARRAY = "array"
# The least with which each set of the check keeps some frames after its padding.
MIN_SAMPLES, SHORT_TEXT = 4000, 16
# Multiples of most models' strides.
SHORT_SAMPLES, SHORT_FRAMES = 9600, 200
# Their shapes are the user's to choose, but for the batch.
FREE_INPUTS = ("pixel_values", "decoder_input_ids", "input_features")


@dataclass(frozen=True)
class Part:
    """`accepted` holds the parameters of what is called, and whether each is required.

    `processed_size` is the height and width that the processor makes of a photo. Where those follow the photo's shape,
    `longest_side` is the most that either may be.

    A `layout` gives the axes of a main input that no processor of ours makes. `companions` are optional inputs that the
    model needs all the same.
    """

    name: str
    main_input: str
    config: Any
    accepted: dict[str, bool]
    task: Task
    processor: Mapping[str, Any]
    processed_size: Sequence[int] | None = None
    longest_side: int | None = None
    layout: Layout = ()
    companions: tuple[str, ...] = ()
    is_masked: bool = True

    @property
    def kind(self) -> str:
        if self.takes_patches or HEIGHT in self.layout:
            return IMAGE
        return AUDIO if self.main_input == "audio_mel" else MAIN_INPUTS.get(self.main_input, ARRAY)

    @property
    def takes_items(self) -> bool:
        """Whether we can make its inputs from texts, images or recordings."""
        has_both = self.kind == IMAGE and "input_ids" in self.input_names
        return not (self.layout or self.companions or has_both)

    @property
    def takes_patches(self) -> bool:
        return PATCHES in self.layout or ALL_PATCHES in self.layout

    @property
    def takes_waveform(self) -> bool:
        if self.layout:
            return self.layout[1:] in ((LENGTH,), (1, LENGTH), (2, LENGTH))
        return self.main_input == "input_values" and takes_waveform(self.config)

    @property
    def takes_frames(self) -> bool:
        """Of a spectrogram, as many as are asked for."""
        return self.kind == AUDIO and LENGTH in self.layout and not self.takes_waveform

    @property
    def small_length(self) -> int:
        if self.takes_waveform:
            return SHORT_SAMPLES if self.layout else MIN_SAMPLES
        return (self.own_frames or SHORT_FRAMES) if self.takes_frames else SHORT_TEXT

    @property
    def own_frames(self) -> int | None:
        """An encoder like Whisper's halves a fixed number."""
        is_fixed = hasattr(self.config, "num_mel_bins") and hasattr(self.config, "max_source_positions")
        return 2 * self.config.max_source_positions if is_fixed else None

    @property
    def least_length(self) -> int:
        """Of a waveform, the samples that one frame is made of."""
        windows = zip(*(getattr(self.config, name, ()) for name in ("conv_kernel", "conv_stride")), strict=True)
        frames = getattr(self.config, "squeeze_factor", 1)
        return reduce(lambda size, each: (size - 1) * each[1] + each[0], reversed(list(windows)), frames)

    @property
    def has_length(self) -> bool:
        has_text = self.kind == TEXT or self.accepted.get("input_ids") or "input_ids" in self.companions
        return bool(has_text) or self.takes_waveform or LENGTH in self.layout

    @property
    def input_names(self) -> list[str]:
        """What the model's own tokenizer or processor would produce, and what it needs or a plugin offers besides."""
        config, has_decoder = self.config, getattr(self.config, "is_encoder_decoder", False)
        wanted = {
            self.main_input: True,
            "attention_mask": self.has_length and self.is_masked,
            "input_features_mask": self.takes_frames and self.is_masked,
            "token_type_ids": self.kind == TEXT and (getattr(config, "type_vocab_size", None) or 0) > 1,
            "decoder_input_ids": self.kind in (TEXT, AUDIO) and has_decoder and not self.task.head,
            "pixel_attention_mask": self.takes_patches,
            **dict.fromkeys((*self.task.more_inputs, *self.companions), True),
            **{name: True for name, is_required in self.accepted.items() if is_required or name in plugins()},
        }
        wanted |= dict.fromkeys(self.structure_names, False)
        return [name for name, is_wanted in wanted.items() if is_wanted and name in self.accepted]

    @property
    def structure_names(self) -> list[str]:
        return [name for name in STRUCTURE if name in self.accepted and self.takes_patches]

    @property
    def own_image_size(self) -> tuple[int, int]:
        processor, configured = self.processor, getattr(self.config, "image_size", None)
        if not self.takes_items:  # Its processor's `size` may count pixels, or come before a crop.
            vision = getattr(self.config, "vision_config", self.config)
            return _sides(setting(vision, "image_size", "crop_size", default=DEFAULT_IMAGE_SIZE))
        if recipe := getattr(self.config, "pretrained_cfg", None):
            return tuple(recipe.get("input_size", [DEFAULT_IMAGE_SIZE] * 2)[-2:])
        size: Any = self.processed_size or processor.get("size") or configured
        if isinstance(size, dict):
            size = (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge")
        return _sides(size or configured or DEFAULT_IMAGE_SIZE)

    def request(self, case: Case) -> Request:
        height, width = self.own_image_size if self.kind == IMAGE or "pixel_values" in self.companions else (0, 0)
        return Request(
            self.config,
            case.batch_size or 1,
            (case.seq_len or 0) * self.has_length,
            (case.height or height, case.width or width),
            processor=self.processor,
            int_type=case.int_type,
            float_type=case.float_type,
            least_length=self.least_length if self.takes_waveform else 1,
            layouts={self.main_input: self.layout} if self.layout else {},
            text_length=SHORT_TEXT if self.kind == AUDIO else None,
        )

    def specs(self, case: Case) -> dict[str, TensorSpec]:
        return specs_for(self.input_names, self.request(case))

    def structure(self, case: Case, given: Arrays) -> dict[str, Constant]:
        request = self.request(case)
        return {
            name: Constant(given[name].tolist() if name in given else structure_of(name, request))
            for name in self.structure_names
        }

    def constants(self, image_size: tuple[int, ...]) -> dict[str, Any]:
        configured = getattr(self.config, "image_size", None)
        is_resized = self.kind == IMAGE and not self.takes_patches
        is_resized = is_resized and image_size != _sides(configured or self.own_image_size)
        wanted = {"use_cache": False} | ({"interpolate_pos_encoding": True} if is_resized else {})
        return {name: value for name, value in wanted.items() if name in self.accepted}

    def conform(self, given: Arrays, case: Case) -> tuple[Arrays, dict[str, TensorSpec]]:
        """The user's arrays in the types that the model expects, and what is known about each."""
        accepted, request = list(self.accepted), self.request(case)
        if missing := [name for name, is_required in self.accepted.items() if is_required and name not in given]:
            raise RequestError(f"--inputs lacks {', '.join(missing)}, which the model needs. Add that to the file.")
        given = {name: array for name, array in given.items() if name not in self.structure_names}
        if self.kind == IMAGE:
            request = replace(request, image_size=given[self.main_input].shape[-2:])
        specs = {name: spec for name in given if (spec := known_spec(name, request))}
        for name in specs.keys() & {*FREE_INPUTS, *plugins()}:
            specs[name] = replace(specs[name], shape=specs[name].shape[:1] + given[name].shape[1:])
        if not self.takes_items:  # The model alone knows which shapes go together.
            specs = {name: replace(spec, shape=given[name].shape) for name, spec in specs.items()}
        arrays = {}
        for name in sorted(given, key=lambda name: (name != self.main_input, accepted.index(name))):
            plain_type = {"f": case.float_type, "b": "bool"}.get(given[name].dtype.kind, case.int_type)
            arrays[name] = (specs.get(name) or TensorSpec(name, plain_type, given[name].shape)).conform(given[name])
        return arrays, specs


def _sides(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[-2], size[-1])


def probe_inputs(parts: list[Part], case: Case, batch_size: int) -> dict[str, torch.Tensor]:
    """One seeded batch for the whole model, in its own types."""
    case = replace(case, batch_size=batch_size, int_type="int64", float_type="float32")
    drawn = [generate(part.specs(case), part.request(case), "longest", SEED) for part in parts]
    drawn += [{name: np.array(each.values) for name, each in part.structure(case, {}).items()} for part in parts]
    return {name: torch.from_numpy(array) for inputs in drawn for name, array in inputs.items()}
