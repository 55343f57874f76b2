"""A PEFT adapter, such as LoRA, which is merged into its base model before anything else sees it."""

import json
import warnings
from pathlib import Path
from typing import Any

from sharkbench.core.errors import RequestError
from sharkbench.models.sources.checkpoint import ADAPTER_CONFIG
from sharkbench.models.tasks import TASKS

TASK_TYPES = {
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "question-answering",
    "CAUSAL_LM": "causal-lm",
    "FEATURE_EXTRACTION": "feature-extraction",
}
PREFIX = "base_model.model."
HEADS = ("classifier.", "score.", "classification_head.")


class Adapter:
    def __init__(self, folder: Path) -> None:
        from peft.utils import load_peft_weights

        self.folder = folder
        self.config = json.loads((folder / ADAPTER_CONFIG).read_text())
        weights = load_peft_weights(str(folder), device="cpu")
        self._shapes = {key.removeprefix(PREFIX): tensor.shape for key, tensor in weights.items()}

    def task(self) -> str | None:
        """The task that it was trained for, if it says."""
        trained_class = (self.config.get("auto_mapping") or {}).get("base_model_class", "")
        by_class = next((task.name for task in TASKS.values() if task.head and trained_class.endswith(task.head)), None)
        return TASK_TYPES.get(self.config.get("task_type"), by_class)

    def head_size(self) -> int | None:
        """The number of labels, which only the saved head records. Of a head's layers, the last is the narrowest."""
        sizes = [shape[0] for key, shape in self._shapes.items() if key.startswith(HEADS) and "lora_" not in key]
        return min(sizes, default=None)

    def supplies(self, key: str) -> bool:
        return key in self._shapes

    def merge_into(self, model: Any) -> Any:
        import peft

        if rows := next((shape[0] for key, shape in self._shapes.items() if _is_table(model, key)), None):
            model.resize_token_embeddings(rows, mean_resizing=False)  # Training added tokens.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            adapted = peft.PeftModel.from_pretrained(model, str(self.folder), torch_device="cpu")
        # PEFT only warns, and carries on with untrained values.
        if any("missing adapter keys" in str(warning.message) for warning in caught):
            raise RequestError("The adapter lacks weights for this model. Check its base model and --task.")
        if adapted.active_peft_config.is_prompt_learning:
            raise RequestError(f"A {self.config['peft_type']} adapter cannot be merged. Wrap it in FILE.py:FUNCTION.")
        return adapted.merge_and_unload()


def _is_table(model: Any, key: str) -> bool:
    """Whether `key` is a whole saved copy of the token embeddings."""
    try:
        table = model.get_input_embeddings()
        return hasattr(table, "num_embeddings") and model.get_parameter(key.replace(".base_layer", "")) is table.weight
    except (AttributeError, NotImplementedError):
        return False
