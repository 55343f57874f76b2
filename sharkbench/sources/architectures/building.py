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
from sharkbench.sources.architectures import PREFIX, model_types, shrinking
from sharkbench.sources.architectures.liveliness import Lifeless, enliven, require_lively
from sharkbench.sources.plan import Plan
from sharkbench.sources.pretrained import hollow_model, modules_of, probe_inputs
from sharkbench.sources.random_weights import CALIBRATION_BATCH, calibrate_batch_norms
from sharkbench.sources.view import CONFIG
from sharkbench.tasks import TASKS, Task
from sharkbench.tasks.entries import workload_from
from sharkbench.tasks.selection import find_class
from sharkbench.tasks.shapes import MIN_SAMPLES

MAX_PARAMETERS, DEPTHS = 40_000_000, (2, 3, 4, 6, 8)
BATCH_SIZE, SEQ_LEN, NEW_TOKENS = 2, 16, 8
# The tasks that use the most of a model come first. Those that generate come after all others.
PREFERRED = (
    *TWO_TOWERS, "object-detection", "image-segmentation", "automatic-speech-recognition", "audio-classification",
    "image-classification", "fill-mask", "causal-lm", "feature-extraction",
)  # fmt: skip


def write_shrunk(folder: Path, model_type: str, given: shrinking.Settings) -> dict[str, Any]:
    """Writes the config, and gives the options that the model works with. `given` overrides the type's defaults."""
    _stay_offline()
    if model_type not in model_types():
        raise RequestError(
            f"Transformers {transformers.__version__} has no model type {model_type!r} for our tasks. "
            "See them all with: sharkbench tank list --suite architectures"
        )
    faults = []
    try:
        default = transformers.CONFIG_MAPPING[model_type](**given)
        tasks = _tasks_of(default)
    except Exception as error:
        raise StageError("load", f"Its default config cannot be used. {summarise(error, 1)}", lasting=True) from error
    if not tasks:
        raise Unavailable(f"No class of {model_type} takes the inputs of one of our tasks. Use FILE.py:FUNCTION.")
    settings = json.loads(default.to_json_string(use_diff=False))
    attempts = {json.dumps(shrinking.shrunk(settings, rules)): rules for rules in reversed(shrinking.ATTEMPTS)}
    for task in tasks:
        for rules in (rules for rules in shrinking.ATTEMPTS if rules in attempts.values()):
            try:
                return _try(folder, settings, task, find_class(default, task, False), rules)
            except Exception as error:
                cause = error.__cause__ if isinstance(error, RequestError) and error.__cause__ else error
                faults.append(str(error) if isinstance(cause, (Lifeless, RequestError)) else summarise(cause, 2))
                if isinstance(cause, RequestError) or faults[-3:] == faults[-1:] * 3:
                    break  # No size will mend it.
    (folder / CONFIG).unlink(missing_ok=True)
    raise StageError("load", f"No shrunk form of it works in PyTorch. {faults[0]}", lasting=True)


def seeded_model(plan: Plan, case: Case) -> Any:
    _stay_offline()
    torch.manual_seed(SEED)
    model = plan.cls._from_config(plan.config, dtype=torch.float32).float().eval()
    enliven(model)
    if plan.task.main_input == "pixel_values":
        calibrate_batch_norms(model, lambda: probe_inputs(plan, case, CALIBRATION_BATCH))
    return model


def _stay_offline() -> None:
    """Some defaults name a backbone on the Hub."""
    huggingface_hub.constants.HF_HUB_OFFLINE = True


def _tasks_of(config: Any) -> list[Task]:
    def rank(task: Task) -> tuple[bool, bool, int]:
        # Some heads of an encoder-decoder use only one half of it.
        uses_half = config.is_encoder_decoder and task.name in ("causal-lm", "fill-mask")
        return task.generates, uses_half, PREFERRED.index(task.name) if task.name in PREFERRED else len(PREFERRED)

    tasks = sorted((task for task in TASKS if find_class(config, task, False)), key=rank)
    by_class = {find_class(config, task, False): task for task in reversed(tasks)}
    return [task for task in tasks if task in by_class.values()][:3]


def _try(
    folder: Path, settings: shrinking.Settings, task: Task, cls: Any, rules: list[shrinking.Rule]
) -> dict[str, Any]:
    settings = settings | {"architectures": [cls.__name__]}

    def planned(rules: list[shrinking.Rule]) -> tuple[Plan, Any]:
        (folder / CONFIG).write_text(json.dumps(shrinking.shrunk(settings, rules), indent=1) + "\n")
        config = transformers.AutoConfig.from_pretrained(folder)
        return Plan(config, task, cls, None, folder), hollow_model(cls, config)

    kinds = _kinds_in(planned(rules)[1])
    for depth in DEPTHS:
        plan, hollow = planned([*rules, shrinking.shallow(depth)])
        if not (lost := kinds - _kinds_in(hollow)):
            break
    if lost:
        raise Lifeless(f"It loses its {min(lost)}.")
    if (count := sum(each.numel() for each in hollow.parameters())) > MAX_PARAMETERS:
        raise Lifeless(f"It keeps {count / 1e6:.0f} million parameters.")
    options = _options_for(plan, shrinking.crop_images in rules)
    case = Case(PREFIX + plan.config.model_type, **options)
    model = seeded_model(plan, case)
    require_lively(model, workload_from(plan.parts, modules_of(model, plan, case), case, plan.context, []))
    if task.generates:
        case = replace(case, seq_len=None, prompt_len=SEQ_LEN * (task.main_input == "input_ids") or None)
        case = replace(case, new_tokens=NEW_TOKENS)
    return {name: value for name, value in case.changed_fields().items() if name != "model"}


def _kinds_in(model: torch.nn.Module) -> set[str]:
    """Without those that do nothing in inference."""
    return {name for each in model.modules() if not re.search("Drop|Identity", name := type(each).__name__)}


def _options_for(plan: Plan, is_cropped: bool) -> dict[str, Any]:
    first, last = plan.parts[0], plan.parts[-1]
    options: dict[str, Any] = {"task": plan.task.name, "batch_size": BATCH_SIZE}
    if first.has_length or plan.task.generates:
        options["seq_len"] = MIN_SAMPLES if first.hears_samples else SEQ_LEN
    if last.kind == IMAGE and is_cropped and not getattr(last.config, "image_size", None):
        options["height"] = options["width"] = shrinking.IMAGE_SIDE
    return options
