"""How long a prompt and its answer may be, and what to do about those that do not fit."""

from sharkbench.core.case import MAXIMA
from sharkbench.core.generation import Generation
from sharkbench.core.signature import Signature
from sharkbench.errors import CacheFull, RequestError
from sharkbench.scenarios.generation.decoding.config import Config
from sharkbench.scenarios.generation.decoding.decoder import prefill_widths

SET_LENGTH = "max_new_tokens (--new-tokens for `run`)"
# What a message calls the tokens before an answer.
PROMPT, CONVERSATION = "prompt", "conversation"
# A cache that is advised for a conversation is so many times what it needs now, since it will go on.
GROWTH = 4


def longest_prompt(signature: Signature) -> int:
    generation = signature.generation
    assert generation
    return max(prefill_widths(signature).values()) if generation.has_encoder else generation.capacity - 1


def allowed_length(
    signature: Signature, config: Config, prompt: int, forced: int, wanted: int | None, noun: str = PROMPT
) -> int | None:
    """The new tokens that the caller asks for, or else the checkpoint. Refuses what is sure not to fit.

    `prompt` counts the caller's tokens, and `forced` those of the forced decoder prompt, after the start token.
    """
    generation = signature.generation
    assert generation
    if generation.has_encoder and prompt > (most := longest_prompt(signature)):
        fix = _or_compile(generation, prompt, f"--prompt-len {prompt}")
        raise RequestError(f"A prompt has {prompt} tokens, and this Artifact's encoder takes {most}. Shorten it{fix}")
    used = 1 + forced if generation.has_encoder else prompt
    if used + (wanted or 1) > generation.capacity:
        room = generation.capacity - used
        advice = f"Give {SET_LENGTH} of {room} or less or shorten" if room > 0 else "Shorten"
        raise CacheFull(
            f"The cache holds {generation.capacity} tokens and the {noun} takes {used}, which leaves no room for "
            f"{wanted or 'any'} new ones. {advice} the {noun}"
            + _or_compile(generation, used + (wanted or 1), _sizes(generation, used, wanted or used, noun))
        )
    if wanted:
        return wanted
    if used >= config.get("max_length", used + 1):
        raise RequestError(
            f"The {noun} takes {used} tokens, and the checkpoint's max_length of {config['max_length']} counts them "
            f"too. Give {SET_LENGTH} in its place."
        )
    lengths = [config.get("max_new_tokens"), config.get("max_length", used) - used]
    return min(filter(None, lengths), default=None)


def full_cache(generation: Generation, used: int, noun: str = PROMPT) -> CacheFull:
    room, limit = generation.capacity - used, generation.limit or MAXIMA["new_tokens"]
    larger = _sizes(generation, used, min(2 * generation.capacity, limit) - used, noun)
    drop = (
        f". The conversation takes {used} of its {generation.capacity} tokens, so for more room drop earlier messages"
    )
    return CacheFull(
        f"The cache filled up after {room} new tokens, before the model ended its answer. To take an answer that is "
        f"cut, give {SET_LENGTH} of {room} or less"
        + drop * (noun == CONVERSATION)
        + _or_compile(generation, generation.capacity + 1, larger)
    )


def _sizes(generation: Generation, used: int, new: int, noun: str) -> str:
    if generation.has_encoder:
        return f"--new-tokens {used - 1 + new}"
    limit = generation.limit or MAXIMA["prompt_len"]
    new = min(new, limit - used)
    prompt = min(GROWTH * (used + new), limit) - new if noun == CONVERSATION else used
    return f"--prompt-len {prompt} --new-tokens {new}"


def _or_compile(generation: Generation, tokens: int, sizes: str) -> str:
    """The end of a sentence of advice."""
    if generation.limit and tokens > generation.limit:
        return f". The model itself takes no more than {generation.limit} tokens."
    return f", or compile with {sizes}." if tokens <= MAXIMA["prompt_len"] else "."
