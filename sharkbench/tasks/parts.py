"""The parts of a checkpoint that become entry points, and the inputs that each gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.signature import Arrays, TensorSpec
from sharkbench.core.tasks import IMAGE, MAIN_INPUTS, TEXT
from sharkbench.errors import RequestError
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import Request, generate, known_spec, specs_for
from sharkbench.inputs.generators.audio import takes_waveform
from sharkbench.inputs.generators.plugins import plugins
from sharkbench.tasks import Task

DEFAULT_IMAGE_SIZE = 224
# Their shapes are the user's to choose, but for the batch.
FREE_INPUTS = ("pixel_values", "decoder_input_ids", "input_features")


@dataclass(frozen=True)
class Part:
    """`accepted` holds the parameters of what is called, and whether each is required.

    `processed_size` is the height and width that the processor makes of a photo. Where those follow the photo's shape,
    `longest_side` is the most that either may be.
    """

    name: str
    main_input: str
    config: Any
    accepted: dict[str, bool]
    task: Task
    processor: Mapping[str, Any]
    processed_size: Sequence[int] | None = None
    longest_side: int | None = None

    @property
    def kind(self) -> str:
        return MAIN_INPUTS[self.main_input]

    @property
    def takes_waveform(self) -> bool:
        return self.main_input == "input_values" and takes_waveform(self.config)

    @property
    def least_length(self) -> int:
        """Of a waveform, the samples that one frame is made of."""
        windows = zip(*(getattr(self.config, name, ()) for name in ("conv_kernel", "conv_stride")), strict=True)
        frames = getattr(self.config, "squeeze_factor", 1)
        return reduce(lambda size, each: (size - 1) * each[1] + each[0], reversed(list(windows)), frames)

    @property
    def has_length(self) -> bool:
        return self.kind == TEXT or self.takes_waveform

    @property
    def input_names(self) -> list[str]:
        """What the model's own tokenizer or processor would produce, and what it needs or a plugin offers besides."""
        config, has_decoder = self.config, getattr(self.config, "is_encoder_decoder", False)
        wanted = {
            self.main_input: True,
            "attention_mask": self.has_length,
            "token_type_ids": self.kind == TEXT and (getattr(config, "type_vocab_size", None) or 0) > 1,
            "decoder_input_ids": self.kind == TEXT and has_decoder and not self.task.head,
            **dict.fromkeys(self.task.more_inputs, True),
            **{name: True for name, is_required in self.accepted.items() if is_required or name in plugins()},
        }
        return [name for name, is_wanted in wanted.items() if is_wanted and name in self.accepted]

    @property
    def own_image_size(self) -> tuple[int, int]:
        processor, configured = self.processor, getattr(self.config, "image_size", None)
        if recipe := getattr(self.config, "pretrained_cfg", None):
            return tuple(recipe.get("input_size", [DEFAULT_IMAGE_SIZE] * 2)[-2:])
        size: Any = self.processed_size or processor.get("size") or configured
        if isinstance(size, dict):
            size = (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge")
        return _sides(size or configured or DEFAULT_IMAGE_SIZE)

    def request(self, case: Case) -> Request:
        height, width = self.own_image_size if self.kind == IMAGE else (0, 0)
        return Request(
            self.config,
            case.batch_size or 1,
            (case.seq_len or 0) * self.has_length,
            (case.height or height, case.width or width),
            processor=self.processor,
            int_type=case.int_type,
            float_type=case.float_type,
            least_length=self.least_length if self.takes_waveform else 1,
        )

    def specs(self, case: Case) -> dict[str, TensorSpec]:
        return specs_for(self.input_names, self.request(case))

    def constants(self, image_size: tuple[int, ...]) -> dict[str, Any]:
        configured = getattr(self.config, "image_size", None)
        is_resized = self.kind == IMAGE and image_size != _sides(configured or self.own_image_size)
        wanted = {"use_cache": False} | ({"interpolate_pos_encoding": True} if is_resized else {})
        return {name: value for name, value in wanted.items() if name in self.accepted}

    def conform(self, given: Arrays, case: Case) -> tuple[Arrays, dict[str, TensorSpec]]:
        """The user's arrays in the types that the model expects, and what is known about each."""
        accepted, request = list(self.accepted), self.request(case)
        if missing := [name for name, is_required in self.accepted.items() if is_required and name not in given]:
            raise RequestError(f"--inputs lacks {', '.join(missing)}, which the model needs. Add that to the file.")
        if self.kind == IMAGE:
            request = replace(request, image_size=given[self.main_input].shape[-2:])
        specs = {name: spec for name in given if (spec := known_spec(name, request))}
        for name in specs.keys() & {*FREE_INPUTS, *plugins()}:
            specs[name] = replace(specs[name], shape=specs[name].shape[:1] + given[name].shape[1:])
        arrays = {}
        for name in sorted(given, key=lambda name: (name != self.main_input, accepted.index(name))):
            plain_type = {"f": case.float_type, "b": "bool"}.get(given[name].dtype.kind, case.int_type)
            arrays[name] = (specs.get(name) or TensorSpec(name, plain_type, given[name].shape)).conform(given[name])
        return arrays, specs


def _sides(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[-2], size[-1])


def probe_inputs(parts: list[Part], case: Case, batch_size: int) -> Arrays:
    """One seeded batch for the whole model, in its own types."""
    case = replace(case, batch_size=batch_size, int_type="int64", float_type="float32")
    drawn = [generate(part.specs(case), part.request(case), "longest", SEED) for part in parts]
    return {name: array for inputs in drawn for name, array in inputs.items()}
