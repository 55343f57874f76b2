"""How long a generation's prompt and answer are and may be, and what its KV cache needs."""

import math
from dataclasses import replace
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.signature import Arrays
from sharkbench.errors import RequestError
from sharkbench.inputs.npz import main_input, with_sizes
from sharkbench.scenarios.generation.model.config import saved_beams
from sharkbench.scenarios.generation.model.layers import attention_layers
from sharkbench.tasks import Task

DEFAULT_TOKENS = 128
# A cache is allocated whole when its module loads. One that the user did not size takes at most this many bytes, unless
# that is too few for this many tokens.
CACHE_BYTES, MIN_CACHED_TOKENS = 512 << 20, 1024
# For a model with relative positions, which states no limit.
UNSTATED_LIMIT = 2048
# Each costs as much to compile as the first.
ENCODER_WIDTHS = (128, 512, 2048)


def fill_lengths(case: Case, task: Task, config: Any, limit: int | None, given: Arrays) -> Case:
    """Sets the sizes that were left open. `--seq-len` stands for the prompt's length, so that it can sweep."""
    is_text = task.main_input == "input_ids"
    if case.seq_len and case.prompt_len not in (None, case.seq_len):
        raise RequestError("For generation, --seq-len is another name for --prompt-len. Give one of them.")
    if case.prompt_len and not is_text:
        raise RequestError("This model takes a fixed length of audio, and no --prompt-len. Leave that out.")
    case = replace(case, seq_len=None, prompt_len=(case.prompt_len or case.seq_len) if is_text else None)
    open_prompt, open_answer = not (case.prompt_len or case.inputs), not case.new_tokens
    if given:
        main = main_input(given, task.main_input, *(["length"] if is_text else ["mel bins", "frames"]))
        case = with_sizes(case, {"batch_size": len(main), "prompt_len": main.shape[1] if is_text else None})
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
    # One beam is worth stating only where it overrides the checkpoint's.
    saved = saved_beams(config)
    beams = case.num_beams or (saved if case.full_size else None)
    beams = None if beams == saved == 1 else beams
    case = replace(case, batch_size=case.batch_size or 1, prompt_len=prompt, new_tokens=new, num_beams=beams)
    return _with_room(case, config, limit, open_prompt, open_answer) if case.full_size and is_text else case


def capacity_of(case: Case, config: Any) -> int:
    """A window of speech cannot be shortened, so its transcript gets all the room that the model has."""
    timed = (case.new_tokens or 0) + (1 if config.is_encoder_decoder else case.prompt_len or 0)
    return getattr(config, "max_target_positions", None) or case.max_cache_len or timed


def other_widths(case: Case) -> tuple[int, ...]:
    """The lengths that an encoder is compiled at, besides the timed one. A prompt runs at the least that holds it."""
    if not case.max_prompt_len:
        return ()
    widths = {width for width in ENCODER_WIDTHS if width < case.max_prompt_len} | {case.max_prompt_len}
    return tuple(sorted(width for width in widths if width != case.prompt_len))


def cache_bytes(case: Case, config: Any) -> int:
    """The KV cache's size, estimated from the config, for before the model is loaded."""
    encoded = case.max_prompt_len or case.prompt_len or getattr(config, "max_source_positions", 0)
    tokens = (case.num_beams or 1) * capacity_of(case, config) + (encoded if config.is_encoder_decoder else 0)
    return (case.batch_size or 1) * tokens * _token_bytes(config)


def _with_room(case: Case, config: Any, limit: int | None, open_prompt: bool, open_answer: bool) -> Case:
    """Each length that the user left open gets the model's limit, as far as CACHE_BYTES go."""
    assert case.batch_size and case.prompt_len
    limit, beams = limit or UNSTATED_LIMIT, case.num_beams or 1
    tokens = max(CACHE_BYTES // _token_bytes(config), MIN_CACHED_TOKENS) // case.batch_size
    rope = getattr(config.get_text_config(decoder=True), "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # Past that, the keys in the cache would need a new rotary embedding.
        limit = min(limit, rope["original_max_position_embeddings"])
    if config.is_encoder_decoder:
        # The encoder's attention scores grow with the square of the length.
        scores = math.isqrt(CACHE_BYTES // (4 * case.batch_size * getattr(config, "num_attention_heads", 1)))
        longest = min(limit, tokens // 2, scores) if open_prompt else 0
        case = replace(case, max_prompt_len=longest if longest > case.prompt_len else None)
        tokens -= case.max_prompt_len or case.prompt_len or 0
    capacity = min(limit, tokens // beams)
    is_open = open_answer if config.is_encoder_decoder else open_prompt
    return replace(case, max_cache_len=capacity) if is_open and capacity > capacity_of(case, config) else case


def _token_bytes(config: Any) -> int:
    return max(2 * 4 * sum(map(_key_features, attention_layers(config))), 1)


def _key_features(layer: Any) -> int:
    heads, width = getattr(layer, "num_attention_heads", 1), getattr(layer, "hidden_size", 0)
    depth = getattr(layer, "head_dim", None) or getattr(layer, "d_kv", None) or width // heads
    return (getattr(layer, "num_key_value_heads", None) or heads) * depth


def _default(limit: int | None) -> int:
    return DEFAULT_TOKENS if limit is None else min(DEFAULT_TOKENS, max(limit, 1))
