"""Loads one of torchvision's models, in a worker."""

from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torchvision

from sharkbench.core.case import Case
from sharkbench.core.signature import FORWARD
from sharkbench.errors import RequestError, summarise
from sharkbench.files import hash_file, hash_value
from sharkbench.inputs import SEED
from sharkbench.inputs.npz import given_inputs
from sharkbench.processing.context import Context
from sharkbench.sources.base import Inspection
from sharkbench.sources.random_weights import calibrate_batch_norms, reinitialise_zeroed_layers
from sharkbench.sources.torchvision import model_tasks
from sharkbench.tasks import shapes, tasks_named
from sharkbench.tasks.entries import given_by_part, workload_from
from sharkbench.tasks.footprint import Footprint, bytes_of
from sharkbench.tasks.parts import Part
from sharkbench.workloads.workload import Workload


class Renamed(torch.nn.Module):
    """With the names that Transformers' models have. An auxiliary head is left out, of a loss too."""

    checkpoint_prefix = "model."

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
        outputs = self.model(pixel_values)
        logits = outputs["out"] if isinstance(outputs, dict) else getattr(outputs, "logits", outputs)
        return ({} if labels is None else {"loss": torch.nn.functional.cross_entropy(logits, labels)}) | {
            "logits": logits
        }


def inspect_model(name: str, case: Case, scratch: Path, offline: bool) -> Inspection:
    case = _with_task(name, case)
    weights = _weights(name, case)
    part, context = _described(weights, str(case.task), scratch)
    case = shapes.fill_shapes(case, [part], None, context)
    if given := given_by_part([part], given_inputs(case))[0]:
        part.conform(given, case)
    file = hash_file(_downloaded(name, weights, offline)) if case.weights == "pretrained" else None
    footprint = Footprint(input_bytes=bytes_of(part.specs(case).values()))
    return Inspection(
        case, ["torchvision"], hash_value([name, weights.name, file]), footprint, dict(context.processing)
    )


def load_model(name: str, case: Case, scratch: Path) -> Workload:
    case = _with_task(name, case)
    weights, is_random = _weights(name, case), case.weights == "random"
    part, context = _described(weights, str(case.task), scratch)
    torch.manual_seed(SEED)
    options: dict[str, Any] = {}
    if case.task == "image-segmentation":
        options["weights_backbone"] = None  # It would be downloaded.
    elif name.startswith("vit_"):
        options["image_size"] = weights.meta["min_size"][0]  # Its positions are for one size, even with random weights.
    try:
        model = Renamed(torchvision.models.get_model(name, weights=None if is_random else weights, **options))
    except Exception as error:
        raise RequestError(
            f"The weights of {case.model} cannot be read. Delete {_file(weights)}, and try again.\n"
            + summarise(error, 1)
        ) from error
    if is_random:
        calibrate_batch_norms(reinitialise_zeroed_layers(model), [part], case)
    return workload_from([part], [model], case, context, ["The weights are random."] * is_random)


def _with_task(name: str, case: Case) -> Case:
    if name not in (tasks := model_tasks()):
        near = get_close_matches(name, tasks) or ["resnet50", "fcn_resnet50"]
        raise RequestError(f"torchvision has no classifier or segmenter {name!r}. Use one such as {', '.join(near)}.")
    if case.task and tasks_named(case.task)[0].name != tasks[name]:
        raise RequestError(f"{case.model} can do only {tasks[name]}. Leave out --task.")
    return replace(case, task=tasks[name])


def _weights(name: str, case: Case) -> Any:
    choices = torchvision.models.get_model_weights(name).__members__
    if (case.revision or "DEFAULT") not in choices:
        raise RequestError(f"{case.model} has no weights {case.revision}. Use --revision {', '.join(choices)}.")
    return choices[case.revision or "DEFAULT"]


def _described(weights: Any, task: str, scratch: Path) -> tuple[Part, Context]:
    steps = weights.transforms()
    crop = getattr(steps, "crop_size", None)
    config = SimpleNamespace(image_size=(crop or steps.resize_size)[0])
    image = {"crop_share": config.image_size / steps.resize_size[0], "crop_mode": "center" if crop else "squash"}
    image |= {"interpolation": steps.interpolation.value, "mean": steps.mean, "std": steps.std}
    part = Part(FORWARD, "pixel_values", config, {"pixel_values": True, "labels": False}, tasks_named(task)[0], {})
    return part, Context(scratch, task, {"image": image, "labels": list(weights.meta["categories"])})


def _file(weights: Any) -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])


def _downloaded(name: str, weights: Any, offline: bool) -> Path:
    if not (file := _file(weights)).exists():
        fix = f"Save {weights.url} as {file}, or use --weights random."
        if offline:
            raise RequestError(f"The weights of {name} have not been downloaded. Drop --offline. Or: {fix}")
        try:
            weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
        except (OSError, RuntimeError) as error:
            raise RequestError(f"Cannot download the weights of {name} ({summarise(error, 1)}). {fix}") from error
    return file
