"""Finds the smallest config of a model type that still works, and builds the model from it. It runs in a worker."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from sharkbench.core.case import Case
from sharkbench.core.tasks import IMAGE, TWO_TOWERS
from sharkbench.errors import RequestError, StageError, Unavailable, summarise
from sharkbench.inputs import SEED
from sharkbench.inputs.generators.layouts import setting
from sharkbench.scenarios import SCENARIOS
from sharkbench.sources.architectures import PREFIX, model_types, shrinking
from sharkbench.sources.architectures.sensitivity import (
    Degenerate,
    fewest_normed_values,
    reinitialise,
    require_sensitive,
)
from sharkbench.sources.checkpoint.spec import spec_of
from sharkbench.sources.files.repository import CONFIG
from sharkbench.sources.random_weights import calibrate_batch_norms
from sharkbench.tasks import TASKS, Task
from sharkbench.tasks.selection import find_class
from sharkbench.tasks.spec import ModelSpec
from sharkbench.text import some_of

MAX_PARAMETERS, DEPTHS = 40_000_000, (2, 3, 4, 6, 8)
BATCH_SIZE = 2
# A batch norm over fewer values blows rounding up, until no check of a training step can tell anything.
NORMED_VALUES = 16
# Rows and columns of patches: more than one window of most models, and no square.
GRID = (10, 6)
# The tasks that use the most of a model come first.
PREFERRED = (
    *TWO_TOWERS, "object-detection", "image-segmentation", "automatic-speech-recognition", "audio-classification",
    "image-classification", "video-classification", "fill-mask", "causal-lm", "feature-extraction",
)  # fmt: skip


def write_shrunk(
    folder: Path, model_type: str, given: shrinking.Settings, allowed: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Writes the config, and gives the options that the model works with. `given` overrides the type's defaults.

    With `allowed` tasks, it is to be trained for one of them.
    """
    _stay_offline()
    if model_type not in model_types():
        raise RequestError(
            f"Transformers {transformers.__version__} has no model type {model_type!r} for our tasks. "
            "See them all with: sharkbench tank list --suite architectures"
        )
    faults = []
    try:
        default = transformers.CONFIG_MAPPING[model_type](**given)
        tasks = _tasks_of(default, allowed)
    except Exception as error:
        raise StageError("load", f"Its default config cannot be used. {summarise(error, 1)}", lasting=True) from error
    if not tasks:
        raise Unavailable(
            f"No class of {model_type} serves {some_of(list(allowed), 5) or 'one of our tasks'}. Use FILE.py:FUNCTION."
        )
    settings = json.loads(default.to_json_string(use_diff=False))
    attempts = {json.dumps(shrinking.shrunk(settings, rules)): rules for rules in reversed(shrinking.ATTEMPTS)}
    for task in tasks:
        for rules in (rules for rules in shrinking.ATTEMPTS if rules in attempts.values()):
            try:
                return _try(folder, settings, task, find_class(default, task, False), rules, bool(allowed))
            except Exception as error:
                cause = error.__cause__ if isinstance(error, RequestError) and error.__cause__ else error
                faults.append(str(error) if isinstance(cause, (Degenerate, RequestError)) else summarise(cause, 2))
                if isinstance(cause, RequestError) or faults[-3:] == faults[-1:] * 3:
                    break  # No size will mend it.
    (folder / CONFIG).unlink(missing_ok=True)
    raise StageError("load", f"No shrunk form of it works in PyTorch. {faults[0]}", lasting=True)


def seeded_model(spec: ModelSpec, case: Case) -> Any:
    _stay_offline()
    torch.manual_seed(SEED)
    model = spec.cls._from_config(spec.config, dtype=torch.float32).float().eval()
    reinitialise(model)
    calibrate_batch_norms(model, spec.parts, case)
    return model


def _stay_offline() -> None:
    """Some defaults name a backbone on the Hub."""
    huggingface_hub.constants.HF_HUB_OFFLINE = True


def _tasks_of(config: Any, allowed: tuple[str, ...]) -> list[Task]:
    scenarios = [each.name for each in reversed(SCENARIOS)]  # The plainest first.

    def rank(task: Task) -> tuple[int, bool, int]:
        # Some heads of an encoder-decoder use only one half of it.
        uses_half = config.is_encoder_decoder and task.name in ("causal-lm", "fill-mask")
        return scenarios.index(task.scenario), uses_half, (*PREFERRED, task.name).index(task.name)

    served = (task for task in TASKS if task.name in (allowed or (task.name,)) and find_class(config, task, False))
    tasks = sorted(served, key=rank)
    by_class = {find_class(config, task, False): task for task in reversed(tasks)}
    return [task for task in tasks if task in by_class.values()][:3]


def _try(
    folder: Path, settings: shrinking.Settings, task: Task, cls: Any, rules: list[shrinking.Rule], trains: bool
) -> dict[str, Any]:
    settings = settings | {"architectures": [cls.__name__]}

    def written(rules: list[shrinking.Rule]) -> tuple[ModelSpec, Any]:
        (folder / CONFIG).write_text(json.dumps(shrinking.shrunk(settings, rules), indent=1) + "\n")
        spec = spec_of(transformers.AutoConfig.from_pretrained(folder), task, cls, folder)
        return spec, spec.meta_model()

    kinds = _kinds_in(written(rules)[1])
    for depth in DEPTHS:
        try:
            spec, meta_model = written([*rules, shrinking.shallow(depth)])
            if lost := kinds - _kinds_in(meta_model):
                raise Degenerate(f"It loses its {min(lost)}.")
            break
        except Exception:  # Some cannot be built so shallow.
            if depth == DEPTHS[-1]:
                raise
    if (count := sum(each.numel() for each in meta_model.parameters())) > MAX_PARAMETERS:
        raise Degenerate(f"It keeps {count / 1e6:.0f} million parameters.")
    options = _options_for(spec, shrinking.crop_images in rules)
    case = Case(PREFIX + spec.config.model_type, **options)
    model = seeded_model(spec, case)
    require_sensitive(model, workload := spec.forward_pass(model, case, []))
    if trains:
        case = replace(case, batch_size=BATCH_SIZE * -(-NORMED_VALUES // fewest_normed_values(model, workload)))
    return {name: value for name, value in spec.small_case(case).changed_fields().items() if name != "model"}


def _kinds_in(model: torch.nn.Module) -> set[str]:
    """Without those that do nothing in inference."""
    return {name for each in model.modules() if not re.search("Drop|Identity", name := type(each).__name__)}


def _options_for(spec: ModelSpec, is_cropped: bool) -> dict[str, Any]:
    first, last = spec.parts[0], spec.parts[-1]
    options: dict[str, Any] = {"task": spec.task.name, "batch_size": BATCH_SIZE}
    if first.has_length:
        options["seq_len"] = first.small_length
    if last.takes_patches:
        options["height"], options["width"] = (count * setting(last.config, "patch_size") for count in GRID)
    elif last.kind == IMAGE and is_cropped and not getattr(last.config, "image_size", None):
        options["height"] = options["width"] = shrinking.IMAGE_SIDE
    return options
