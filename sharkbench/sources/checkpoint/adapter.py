"""A PEFT adapter, such as LoRA, which is merged into its base model before anything else sees it."""

import json
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from sharkbench.errors import RequestError
from sharkbench.sources.files.repository import ADAPTER_CONFIG
from sharkbench.tasks import TASKS

TASK_TYPES = {
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "question-answering",
    "CAUSAL_LM": "text-generation",
    "SEQ_2_SEQ_LM": "text2text-generation",
}
MERGE_TOLERANCE = 1e-3
PREFIX = "base_model.model."
HEADS = ("classifier.", "score.", "classification_head.")


class Adapter:
    def __init__(self, folder: Path) -> None:
        from peft.utils import load_peft_weights

        self.folder = folder
        self.config = json.loads((folder / ADAPTER_CONFIG).read_text())
        self._trained_class = (self.config.get("auto_mapping") or {}).get("base_model_class", "")
        weights = load_peft_weights(str(folder), device="cpu")
        self._shapes = {key.removeprefix(PREFIX): tensor.shape for key, tensor in weights.items()}

    def task(self) -> str | None:
        """The task with a head that it was trained for, if it says."""
        by_class = (task.name for task in TASKS if task.head and self._trained_class.endswith(task.head))
        return TASK_TYPES.get(self.config.get("task_type"), next(by_class, None))

    def is_for_features(self) -> bool:
        is_bare_class = self._trained_class.endswith("Model") and "Head" not in self._trained_class
        return self.config.get("task_type") == "FEATURE_EXTRACTION" or is_bare_class

    def head_size(self) -> int | None:
        """The number of labels, which only the last layer of the saved head records."""
        head = [key for key in self._shapes if key.startswith(HEADS) and "lora_" not in key and ".dense." not in key]
        return self._shapes[head[-1]][0] if head else None

    def supplies(self, key: str) -> bool:
        return key in self._shapes

    def merge_into(self, model: Any, probe: dict[str, torch.Tensor]) -> Any:
        """The Golden is made from the merged model, so the merge is checked here, on `probe`."""
        import peft

        self._make_room_for_added_tokens(model)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            adapted = peft.PeftModel.from_pretrained(model, str(self.folder), torch_device="cpu")
        # PEFT only warns, and carries on with untrained values.
        if any("missing adapter keys" in str(warning.message) for warning in caught):
            raise RequestError("The adapter lacks weights for this model. Check its base model and --task.")
        if adapted.active_peft_config.is_prompt_learning:
            raise RequestError(f"A {self.config['peft_type']} adapter cannot be merged. Wrap it in FILE.py:FUNCTION.")
        before = _first_output(adapted.get_base_model().eval(), probe)
        _untie_adapted_weights(adapted)
        merged = adapted.merge_and_unload()
        if not (_first_output(merged, probe) - before).norm() <= MERGE_TOLERANCE * before.norm():
            raise RequestError(
                "Merging this adapter changes the model's answers. Load it unmerged in FILE.py:FUNCTION."
            )
        return merged

    def _make_room_for_added_tokens(self, model: Any) -> None:
        rows = next((shape[0] for key, shape in self._shapes.items() if _is_table(model, key)), None)
        if trained := self.config.get("trainable_token_indices"):
            indices = [index for each in trained.values() for index in each] if isinstance(trained, dict) else trained
            rows = rows or max(max(indices) + 1, model.get_input_embeddings().num_embeddings)
        if rows:
            model.resize_token_embeddings(rows, mean_resizing=False)


def _first_output(model: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    with torch.no_grad():
        return model(**inputs)[0]


def _untie_adapted_weights(adapted: Any) -> None:
    """An update to the output layer must not reach the embedding table that it is tied to, nor the reverse."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    owners = Counter(id(weight) for module in adapted.modules() for weight in module.parameters(recurse=False))
    for module in adapted.modules():
        base = module.get_base_layer() if isinstance(module, BaseTunerLayer) else None
        if base is not None and owners[id(getattr(base, "weight", None))] > 1:
            base.weight = torch.nn.Parameter(base.weight.detach().clone())


def _is_table(model: Any, key: str) -> bool:
    """Whether `key` is a whole saved copy of the token embeddings."""
    try:
        table = model.get_input_embeddings()
        return hasattr(table, "num_embeddings") and model.get_parameter(key.replace(".base_layer", "")) is table.weight
    except (AttributeError, NotImplementedError):
        return False
