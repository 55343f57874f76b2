"""Sorts the settings of a generation config into those that the runtime follows and those that it cannot."""

from collections.abc import Mapping, Sequence
from typing import Any

from sharkbench.errors import RequestError

Config = Mapping[str, Any]
FILE = "generation_config.json"
FOLLOWED = {
    "max_length", "max_new_tokens", "min_length", "min_new_tokens", "stop_strings",
    "num_beams", "length_penalty", "early_stopping",
    "repetition_penalty", "encoder_repetition_penalty", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size",
    "bad_words_ids", "sequence_bias", "suppress_tokens", "begin_suppress_tokens",
    "forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty",
    "remove_invalid_values", "renormalize_logits",
}  # fmt: skip
# Only a model that detects its language reads these.
SPEECH = {"language", "task", "forced_decoder_ids", "lang_to_id", "task_to_id", "no_timestamps_token_id"}
SAMPLING = {
    "do_sample", "temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff",
}  # fmt: skip
# They leave the tokens of a search as they are, or are fields of Generation.
HARMLESS = {
    "bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "transformers_version",
    "use_cache", "cache_implementation", "cache_config", "max_cache_len", "prefill_chunk_size", "low_memory",
    "compile_config", "disable_compile", "continuous_batching_config",
    "output_attentions", "output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate",
    # Speculative decoding.
    "use_mtp", "speculation_type", "num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_early_exit",
    "assistant_confidence_threshold", "assistant_lookbehind", "target_lookbehind", "prompt_lookup_num_tokens",
    "max_matching_ngram_size",
    # For timestamps, and for sampling again after a poor transcript.
    "is_multilingual", "alignment_heads", "max_initial_timestamp_index", "prev_sot_token_id", "num_frames",
    "compression_ratio_threshold", "logprob_threshold",
}  # fmt: skip
# Any other setting is off when it is empty, zero or false.
OFF_AT_ONE = {"guidance_scale", "num_return_sequences", "num_beam_groups"}


def followed(saved: Mapping[str, Any], transcript_limit: int | None = None) -> dict[str, Any]:
    """Only a speech model has a `transcript_limit`, which is its own most tokens."""
    names = FOLLOWED | (SPEECH if transcript_limit else set())
    settings = {name: value for name, value in saved.items() if name in names and value is not None}
    if "max_new_tokens" in settings:
        settings.pop("max_length", None)
    if not transcript_limit:
        return settings
    # There, max_length does not count the tokens before the transcript, and the model's limit ends it too.
    if "max_length" in settings:
        settings["max_new_tokens"] = settings["max_length"]
    return settings | {"max_length": transcript_limit}


def unfollowed(saved: Mapping[str, Any]) -> tuple[str, ...]:
    known = FOLLOWED | SPEECH | SAMPLING | HARMLESS | ({"num_return_sequences"} if saved.get("do_sample") else set())
    if isinstance(saved.get("sequence_bias"), dict):  # Its keys were saved as text, which Transformers cannot read.
        known -= {"sequence_bias"}
    return tuple(
        name
        for name, value in sorted(saved.items())
        if name not in known and not name.startswith("_") and value and not (name in OFF_AT_ONE and value == 1)
    )


def refuse_unfollowed(names: Sequence[str]) -> None:
    if names:
        raise RequestError(
            f"This checkpoint's generation config sets {', '.join(names)}, which sharkbench cannot follow, so the "
            f"answers would not be the model's own. To go without, remove that from {FILE} (or config.json) in a "
            "copy of the model's folder, and compile the copy."
        )
