"""Loads one of torchvision's classifiers, in a worker."""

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
from sharkbench.inputs.generators import generate
from sharkbench.inputs.npz import read_inputs
from sharkbench.processing.preparation import Context
from sharkbench.sources.base import Inspection
from sharkbench.sources.random_weights import CALIBRATION_BATCH, calibrate_batch_norms, wake_zeroed_layers
from sharkbench.sources.torchvision_model import TASK, TorchvisionModel
from sharkbench.tasks import shapes, tasks_named
from sharkbench.tasks.entries import workload_from
from sharkbench.tasks.footprint import Footprint, bytes_of
from sharkbench.tasks.parts import Part
from sharkbench.workloads.workload import Workload


class Classifier(torch.nn.Module):
    """With the names that Transformers' classifiers have."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"logits": self.model(pixel_values)}


def inspect_model(source: TorchvisionModel, case: Case) -> Inspection:
    weights = _weights(source, case)
    part, context = _described(source, weights)
    given = read_inputs(case.inputs) if case.inputs else None
    case = shapes.fill_shapes(replace(case, task=TASK), [part], None, given, context)
    if given:
        part.conform(given, case)
    file = hash_file(_downloaded(source, weights)) if case.weights == "pretrained" else None
    footprint = Footprint(input_bytes=bytes_of(part.specs(case).values()))
    return Inspection(case, ["torchvision"], hash_value([source.name, weights.name, file]), footprint)


def load_model(source: TorchvisionModel, case: Case) -> Workload:
    weights, is_random = _weights(source, case), case.weights == "random"
    part, context = _described(source, weights)
    torch.manual_seed(SEED)
    try:
        model = Classifier(torchvision.models.get_model(source.name, weights=None if is_random else weights))
    except Exception as error:
        raise RequestError(
            f"The weights of {case.model} cannot be read. Delete {_file(weights)}, and try again.\n"
            + summarise(error, 1)
        ) from error
    if is_random:
        probe = replace(case, batch_size=CALIBRATION_BATCH, float_type="float32")
        calibrate_batch_norms(
            wake_zeroed_layers(model), lambda: generate(part.specs(probe), part.request(probe), "longest", SEED)
        )
    return workload_from([part], [model], case, context, ["The weights are random."] * is_random)


def _weights(source: TorchvisionModel, case: Case) -> Any:
    if source.name not in (names := torchvision.models.list_models(torchvision.models)):
        near = get_close_matches(source.name, names) or ["resnet50", "mobilenet_v3_small"]
        raise RequestError(f"torchvision has no classifier {source.name!r}. Use one such as {', '.join(near)}.")
    choices = torchvision.models.get_model_weights(source.name).__members__
    if (case.revision or "DEFAULT") not in choices:
        raise RequestError(f"{case.model} has no weights {case.revision}. Use --revision {', '.join(choices)}.")
    return choices[case.revision or "DEFAULT"]


def _described(source: TorchvisionModel, weights: Any) -> tuple[Part, Context]:
    steps = weights.transforms()
    config = SimpleNamespace(image_size=steps.crop_size[0])
    image = {"crop_share": steps.crop_size[0] / steps.resize_size[0], "crop_mode": "center"}
    image |= {"interpolation": steps.interpolation.value, "mean": steps.mean, "std": steps.std}
    part = Part(FORWARD, "pixel_values", config, {"pixel_values": True}, tasks_named(TASK)[0], {})
    return part, Context(source.scratch, TASK, {"image": image, "labels": list(weights.meta["categories"])})


def _file(weights: Any) -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])


def _downloaded(source: TorchvisionModel, weights: Any) -> Path:
    if not (file := _file(weights)).exists():
        fix = f"Save {weights.url} as {file}, or use --weights random."
        if source.offline:
            raise RequestError(f"The weights of {source.name} have not been downloaded. Drop --offline. Or: {fix}")
        try:
            weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
        except (OSError, RuntimeError) as error:
            raise RequestError(
                f"Cannot download the weights of {source.name} ({summarise(error, 1)}). {fix}"
            ) from error
    return file
