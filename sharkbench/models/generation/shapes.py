"""How long a generation's prompt and answer are and may be, and what its cache needs."""

from dataclasses import replace
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.errors import RequestError
from sharkbench.core.signature import Arrays
from sharkbench.models.inputs_file import with_sizes
from sharkbench.models.tasks import Task

DEFAULT_TOKENS = 128


def fill_generation(case: Case, task: Task, config: Any, limit: int | None, given: Arrays | None) -> Case:
    """`--seq-len` stands for the prompt's length, so that it can sweep."""
    is_text = task.main_input == "input_ids"
    if case.seq_len and case.prompt_len not in (None, case.seq_len):
        raise RequestError("For generation, --seq-len is another name for --prompt-len. Give one of them.")
    if case.prompt_len and not is_text:
        raise RequestError("This model listens to a fixed length of audio, and takes no --prompt-len. Leave that out.")
    case = replace(case, seq_len=None, prompt_len=(case.prompt_len or case.seq_len) if is_text else None)
    if given is not None:
        case = _from_inputs(case, task, given)
    prompt, new = case.prompt_len, case.new_tokens
    if config.is_encoder_decoder:
        limit = getattr(config, "max_target_positions", None) or limit
        prompt = (prompt or _default(limit)) if is_text else None
        new = new or _default(limit and limit - 1)
        if limit and max(prompt or 0, new + 1) > limit:
            raise RequestError(
                f"This model's limit is {limit} tokens, the start token among them. "
                + (f"Use --new-tokens {limit - 1} or less." if new >= limit else f"Use --prompt-len {limit} or less.")
            )
    else:
        prompt = prompt or _default(limit and (limit - new if new else limit // 2))
        new = new or _default(limit and limit - prompt)
        if limit and prompt + new > limit:
            raise RequestError(
                f"A prompt of {prompt} tokens and {new} new ones are beyond this model's limit of {limit} tokens. "
                "Lower --prompt-len or --new-tokens."
            )
    beams = case.num_beams if case.num_beams != 1 else None
    return replace(case, batch_size=case.batch_size or 1, prompt_len=prompt, new_tokens=new, num_beams=beams)


def capacity_of(case: Case, config: Any) -> int:
    """A window of speech cannot be shortened, so its transcript gets all the room that the model has."""
    return getattr(config, "max_target_positions", None) or (case.new_tokens or 0) + (
        1 if config.is_encoder_decoder else case.prompt_len or 0
    )


def cache_bytes(case: Case, config: Any) -> int:
    """An estimate from the config, for before the model is loaded."""
    text = config.get_text_config(decoder=True)
    heads = getattr(text, "num_attention_heads", 1)
    depth = getattr(text, "head_dim", None) or getattr(text, "hidden_size", 0) // heads
    token = (
        2 * 4 * getattr(text, "num_hidden_layers", 1) * (getattr(text, "num_key_value_heads", None) or heads) * depth
    )
    heard = (case.prompt_len or getattr(config, "max_source_positions", 0)) if config.is_encoder_decoder else 0
    return (case.batch_size or 1) * (case.num_beams or 1) * (capacity_of(case, config) + heard) * token


def _default(limit: int | None) -> int:
    return DEFAULT_TOKENS if limit is None else min(DEFAULT_TOKENS, max(limit, 1))


def _from_inputs(case: Case, task: Task, given: Arrays) -> Case:
    main, is_text = given.get(task.main_input), task.main_input == "input_ids"
    layout = "[batch, length]" if is_text else "[batch, mel bins, frames]"
    if main is None or main.ndim != layout.count(",") + 1:
        raise RequestError(
            f"--inputs must hold {task.main_input} with the shape {layout}. It holds {', '.join(given)}."
        )
    return with_sizes(case, {"batch_size": len(main), "prompt_len": main.shape[1] if is_text else None})
