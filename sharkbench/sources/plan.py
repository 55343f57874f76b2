"""What a checkpoint is to be loaded as: its config, its task and the class that serves that."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import transformers

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.processing.preparation import Context
from sharkbench.sources.adapter import Adapter
from sharkbench.sources.checkpoint import Checkpoint
from sharkbench.sources.depth import set_layers
from sharkbench.sources.view import CONFIG
from sharkbench.tasks import Task
from sharkbench.tasks.parts import Part, parts_of
from sharkbench.tasks.selection import chosen_task, find_class, infer_task


@dataclass(frozen=True)
class Plan:
    config: Any
    task: Task
    cls: Any
    adapter: Adapter | None
    folder: Path

    @property
    def parts(self) -> list[Part]:
        return parts_of(self.cls, self.config, self.task, self.folder)

    @property
    def context(self) -> Context:
        """timm has no image processor, and keeps its labels in code. A new head has not the config's labels."""
        labels = [label for _, label in sorted((self.config.id2label or {}).items())]
        if not (recipe := getattr(self.config, "pretrained_cfg", None)):
            saved = Context(self.folder, self.task.name, {})
            is_new = self.task.has_labels and len(labels) != saved.label_count
            return replace(saved, processing={"labels": labels}) if is_new else saved
        import timm.data

        data = timm.data.resolve_data_config(recipe)
        image = {"crop_share": data["crop_pct"], "crop_mode": data["crop_mode"], "interpolation": data["interpolation"]}
        image |= {name: list(data[name]) for name in ("mean", "std")}
        return Context(self.folder, self.task.name, {"image": image, "labels": labels})


def plan_for(checkpoint: Checkpoint, case: Case) -> Plan:
    saved = json.loads((checkpoint.folder / CONFIG).read_text())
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
    config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=case.trust_remote_code)
    if "pretrained_cfg" in saved and config.num_labels and not config.architectures:
        config.architectures = ["TimmWrapperForImageClassification"]
    if "pretrained_cfg" in saved and config.model_args:
        config.model_args.pop("num_classes", None)  # timm saves it twice, and Transformers would pass both.
    if case.layers:
        set_layers(config, case.layers)
    adapter = Adapter(checkpoint.adapter_folder) if checkpoint.has_adapter else None
    name = case.task or (adapter and adapter.task())
    # Sentence encoders often keep the name of the head that they were pretrained with, and not its weights.
    is_sentence_encoder = checkpoint.is_sentence_encoder and "Classification" not in str(config.architectures)
    headless = is_sentence_encoder or bool(adapter and adapter.is_for_features())
    trusts = case.trust_remote_code
    task = chosen_task(config, name, trusts) if name else infer_task(config, trusts, headless)
    if case.num_labels and not task.has_labels:
        raise RequestError(
            f"--num-labels needs a task with labels, and this is {task.name}. Add --task, such as text-classification."
        )
    if case.num_labels not in (None, 2) and task.name == "question-answering":
        raise RequestError("A question-answering head has two outputs, start and end. Use --num-labels 2.")
    if labels := case.num_labels or (adapter and task.has_labels and adapter.head_size()):
        config.num_labels = labels
    text = config.get_text_config()
    if task.name == "text-classification" and getattr(text, "pad_token_id", 0) is None:
        # A decoder's head must know where padding starts. Its tokenizer pads with the end token.
        end = getattr(text, "eos_token_id", None) or 0
        text.pad_token_id = end[0] if isinstance(end, list) else end
    return Plan(config, task, find_class(config, task, trusts), adapter, checkpoint.folder)
