"""Reads what a checkpoint is to be loaded as: its config, its task and the class that serves that."""

import json
from pathlib import Path
from typing import Any

import transformers

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.processing.pooling import MODULES_FILE
from sharkbench.scenarios import SCENARIOS, scenario_of
from sharkbench.sources.checkpoint.adapter import Adapter
from sharkbench.sources.checkpoint.depth import set_layers
from sharkbench.sources.files.repository import CONFIG
from sharkbench.tasks import Task
from sharkbench.tasks.selection import chosen_task, find_class, infer_task
from sharkbench.tasks.spec import ModelSpec


def spec_of(config: Any, task: Task, cls: Any, folder: Path, may_add_tokens: bool = False) -> ModelSpec:
    scenarios = {each.name: each for each in SCENARIOS}
    return scenarios[task.scenario].spec_class()(_part_for(config, cls), task, cls, folder, may_add_tokens)


def _part_for(config: Any, cls: Any) -> Any:
    """A multimodal checkpoint's language model takes only its own part of the config."""
    parts = (getattr(config, name, None) for name in config.sub_configs)
    part = next((each for each in parts if type(each) is cls.config_class), None)
    if part is None or isinstance(config, cls.config_class):
        return config
    for name in ("dtype", "quantization_config"):  # These stand once, for the whole checkpoint.
        if (value := getattr(config, name, None)) is not None:
            setattr(part, name, value)
    return part


def read_spec(folder: Path, adapter_folder: Path | None, case: Case) -> tuple[ModelSpec, Adapter | None]:
    saved = json.loads((folder / CONFIG).read_text())
    if "pretrained_cfg" in saved:
        require(("timm",), "A timm model")
    elif saved.get("model_type") not in transformers.CONFIG_MAPPING and not (
        saved.get("auto_map") and case.trust_remote_code
    ):
        if saved.get("auto_map"):
            raise RequestError(f"{case.model} needs code of its own to run. Read it, then pass --trust-remote-code.")
        raise RequestError(
            f"Transformers {transformers.__version__} knows no model_type {saved.get('model_type')!r}, which {CONFIG} "
            f"of {case.model} gives. Upgrade Transformers, or build the model in FILE.py:FUNCTION."
        )
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=case.trust_remote_code)
    if "pretrained_cfg" in saved and config.num_labels and not config.architectures:
        config.architectures = ["TimmWrapperForImageClassification"]
    if "pretrained_cfg" in saved and config.model_args:
        config.model_args.pop("num_classes", None)  # timm saves it twice, and Transformers would pass both.
    if case.layers:
        set_layers(config, case.layers)
    adapter = Adapter(adapter_folder) if adapter_folder else None
    name = case.task or (adapter and adapter.task())
    # Sentence encoders often keep the name of the head that they were pretrained with, and not its weights.
    is_sentence_encoder = (folder / MODULES_FILE).exists() and "Classification" not in str(config.architectures)
    headless = is_sentence_encoder or bool(adapter and adapter.is_for_features())
    trusts = case.trust_remote_code
    task = chosen_task(config, name, trusts) if name else infer_task(config, trusts, headless)
    if (served := scenario_of(case).task_for(task.name)) != task.name:
        task = chosen_task(config, served, trusts)
    if case.num_labels and not task.has_labels:
        raise RequestError(
            f"--num-labels needs a task with labels, and this is {task.name}. Add --task, such as text-classification."
        )
    if case.num_labels not in (None, 2) and task.name == "question-answering":
        raise RequestError("A question-answering head has two outputs, start and end. Use --num-labels 2.")
    spec = spec_of(config, task, find_class(config, task, trusts), folder, bool(adapter))
    if labels := case.num_labels or (adapter and task.has_labels and adapter.head_size()):
        spec.config.num_labels = labels
    text = spec.config.get_text_config()
    if task.name == "text-classification" and getattr(text, "pad_token_id", 0) is None:
        # A decoder's head must know where padding starts. Its tokenizer pads with the end token.
        end = getattr(text, "eos_token_id", None) or 0
        text.pad_token_id = end[0] if isinstance(end, list) else end
    return spec, adapter
