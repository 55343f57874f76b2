"""Which inputs a checkpoint gets, and how large they are and may be."""

from dataclasses import replace
from typing import Any

import torch

from sharkbench.core.case import Case, flag_for
from sharkbench.core.errors import RequestError
from sharkbench.core.signature import Arrays, TensorSpec
from sharkbench.models.dynamic import fill_ranges, timed_size
from sharkbench.models.generators import GENERATORS, Request, specs_for
from sharkbench.models.inputs_file import require_known
from sharkbench.models.tasks import Task
from sharkbench.models.tasks.selection import accepted_inputs

DEFAULT_SEQ_LEN = 128
DEFAULT_IMAGE_SIZE = 224


def input_names(cls: Any, config: Any, task: Task) -> list[str]:
    """What the model's own tokenizer or processor would produce."""
    if task.generates and config.is_encoder_decoder:
        return [task.main_input, "decoder_input_ids"]
    if task.main_input != "input_ids":
        return [task.main_input]
    wanted = {
        "input_ids": True,
        "attention_mask": True,
        "token_type_ids": (getattr(config, "type_vocab_size", None) or 0) > 1,
        "decoder_input_ids": getattr(config, "is_encoder_decoder", False) and not task.head,
    }
    return [name for name, is_wanted in wanted.items() if is_wanted and name in accepted_inputs(cls)]


def length_limit(model: torch.nn.Module, config: Any) -> int | None:
    limit = getattr(config.get_text_config(), "max_position_embeddings", None)
    for name, module in model.named_modules():
        # Such a table counts positions from after its padding entry.
        if "position" in name and isinstance(module, torch.nn.Embedding) and module.padding_idx is not None:
            usable = module.num_embeddings - module.padding_idx - 1
            limit = min(limit or usable, usable)
    return limit if limit and limit > 0 else None


def image_size(config: Any, processor: dict[str, Any]) -> tuple[int, int]:
    size = getattr(config, "image_size", None) or processor.get("crop_size") or processor.get("size")
    if isinstance(size, dict):
        size = (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge")
    size = size or DEFAULT_IMAGE_SIZE
    return (size, size) if isinstance(size, int) else (size[-2], size[-1])


def fill_shapes(case: Case, task: Task, limit: int | None, given: Arrays | None) -> Case:
    is_text = task.main_input == "input_ids"
    if given is not None:
        main = given.get(task.main_input)
        layout = "[batch, length]" if is_text else "[batch, channels, height, width]"
        if main is None or main.ndim != layout.count(",") + 1:
            found = ", ".join(f"{name}{list(array.shape)}" for name, array in given.items())
            raise RequestError(f"--inputs must hold {task.main_input} with the shape {layout}. It holds {found}.")
        sizes = {"batch_size": len(main)} | ({"seq_len": main.shape[1]} if is_text else {})
        for name, size in sizes.items():
            if getattr(case, name) not in (None, size):
                raise RequestError(
                    f"--inputs sets the shapes, and has {size} for {flag_for(name)}. Drop {flag_for(name)}."
                )
        case = replace(case, batch_size=sizes["batch_size"], seq_len=sizes.get("seq_len"))
    case = fill_ranges(case, is_text, limit)
    seq_len = timed_size(case, "seq_range", min(DEFAULT_SEQ_LEN, limit or DEFAULT_SEQ_LEN)) if is_text else None
    if seq_len and limit and seq_len > limit:
        raise RequestError(
            f"A length of {seq_len} is beyond this model's limit of {limit} tokens. Use --seq-len {limit} or less."
        )
    return replace(case, batch_size=timed_size(case, "batch_range", 1), seq_len=seq_len)


def conform_given(given: Arrays, cls: Any, request: Request) -> tuple[Arrays, dict[str, TensorSpec]]:
    """The user's arrays in the types that the model expects, and what is known about each."""
    accepted = accepted_inputs(cls)
    require_known(given, accepted)
    specs = specs_for([name for name in given if name in GENERATORS], request)
    for name in specs.keys() & {"pixel_values", "decoder_input_ids"}:  # Their sizes are the user's to choose.
        specs[name] = replace(specs[name], shape=specs[name].shape[:1] + given[name].shape[1:])
    arrays = {}
    for name in sorted(given, key=accepted.index):
        plain_type = {"f": "float32", "b": "bool"}.get(given[name].dtype.kind, "int64")
        arrays[name] = (specs.get(name) or TensorSpec(name, plain_type, given[name].shape)).conform(given[name])
    return arrays, specs
