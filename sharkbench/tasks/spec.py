"""A Transformers model before it is loaded, and what each scenario must say about it."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from sharkbench.core.case import IMAGE_FIELDS, IMAGE_RANGES, Case, refuse_options
from sharkbench.core.signature import FORWARD
from sharkbench.core.tasks import AUDIO, IMAGE, SENTENCE_EMBEDDING, TEXT
from sharkbench.errors import RequestError
from sharkbench.processing.context import Context
from sharkbench.processing.files import processor_settings
from sharkbench.processing.resolved import Resolved
from sharkbench.tasks import Task
from sharkbench.tasks.embedding import SentenceEncoder, Tower
from sharkbench.tasks.entries import workload_from
from sharkbench.tasks.footprint import Footprint
from sharkbench.tasks.parts import Part
from sharkbench.tasks.refusing import refusing
from sharkbench.tasks.selection import parameters_of, tower_method
from sharkbench.tasks.tokenizer import LibraryTokenizer
from sharkbench.workloads.base import AnyWorkload
from sharkbench.workloads.workload import Workload

SUB_CONFIGS = {TEXT: "text_config", IMAGE: "vision_config", AUDIO: "audio_config"}


@dataclass(frozen=True)
class ModelSpec(ABC):
    """A config, its task and the class that serves it. Each scenario has a subclass.

    An adapter `may_add_tokens`, so the user's ids can be checked only once it is merged.
    """

    config: Any
    task: Task
    cls: Any
    folder: Path
    may_add_tokens: bool = False

    @abstractmethod
    def fill_shapes(self, case: Case, limit: int | None) -> Case:
        """Sets the sizes that were left open, and refuses what does not fit. `limit` is the model's, in tokens."""

    @abstractmethod
    def footprint(self, case: Case) -> Footprint:
        """The memory that a run needs besides the weights."""

    @abstractmethod
    def workload(self, model: Any, case: Case, notes: list[str]) -> AnyWorkload: ...

    @abstractmethod
    def keep_tokenizer(self, output: Path, library: LibraryTokenizer, resolved: Resolved) -> Resolved:
        """Adds its own settings to the tokenizer saved in `output`, and checks that against the library's."""

    def small_case(self, case: Case) -> Case:
        """For a shrunk architecture: a Case of this scenario, from a small one of `forward_pass`."""
        return case

    @property
    def needs_tokenizer(self) -> bool:
        return self.parts[0].kind == TEXT

    @property
    def parts(self) -> list[Part]:
        """As the signatures have them."""
        resolved = Resolved.open(self.folder)
        shared = self.task, processor_settings(self.folder), resolved.image_size, resolved.longest_side
        if not self.task.towers:
            return [Part(FORWARD, self.task.main_input, self.config, parameters_of(self.cls.forward), *shared)]
        parts = []
        for kind, main_input in self.task.towers:
            own = getattr(self.config, SUB_CONFIGS[kind], self.config)
            if getattr(own, "enable_fusion", False):
                raise RequestError(
                    "This audio tower takes another path for each long clip, which one graph cannot hold. "
                    "Use an unfused checkpoint, such as laion/clap-htsat-unfused."
                )
            parts.append(Part(kind, main_input, own, parameters_of(getattr(self.cls, tower_method(kind))), *shared))
        return parts

    @property
    def context(self) -> Context:
        """For preparing real inputs. timm has no image processor, and keeps its labels in code."""
        labels = [label for _, label in sorted((self.config.id2label or {}).items())]
        if not (recipe := getattr(self.config, "pretrained_cfg", None)):
            saved = Context(self.folder, self.task.name, {})
            is_new_head = self.task.has_labels and len(labels) != saved.label_count
            return replace(saved, processing={"labels": labels}) if is_new_head else saved
        import timm.data

        data = timm.data.resolve_data_config(recipe)
        image = {"crop_share": data["crop_pct"], "crop_mode": data["crop_mode"], "interpolation": data["interpolation"]}
        image |= {name: list(data[name]) for name in ("mean", "std")}
        return Context(self.folder, self.task.name, {"image": image, "labels": labels})

    def meta_model(self) -> Any:
        """The model on the meta device: all of its layers, and no weights."""
        with torch.device("meta"):
            return self.cls._from_config(copy.deepcopy(self.config))

    def forward_pass(self, model: Any, case: Case, notes: list[str]) -> Workload:
        with refusing(case, "Transformers"):
            model.config.return_dict = True
            model.config.get_text_config().use_cache = False
            if self.task.name == SENTENCE_EMBEDDING:
                model = SentenceEncoder(model, self.folder, case.weights != "random")
        modules = [Tower(model, kind) for kind, _ in self.task.towers] or [model]
        return workload_from(self.parts, modules, case, self.context, notes)

    def refuse_unused(self, case: Case, *more: str) -> None:
        unused = ("ip_adapter", *(IMAGE_FIELDS + IMAGE_RANGES) * (self.parts[-1].kind != IMAGE), *more)
        refuse_options(case, unused, f"the task {case.task}")
