"""Sorts the generation config that Transformers resolved into what the runtime follows and what it cannot."""

import json
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from sharkbench.processing.files import read_settings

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


def saved_beams(config: Any) -> int:
    """For before the model is loaded. As in Transformers, config.json counts only if there is no other file."""
    folder = Path(config.name_or_path)
    if (folder / FILE).exists():
        return GenerationConfig.from_pretrained(folder).num_beams or 1
    return GenerationConfig.from_model_config(read_settings(folder, "config.json")).num_beams or 1


def followed_settings(model: Any) -> dict[str, Any]:
    saved, is_speech = _saved(model), hasattr(model, "detect_language")
    settings = {name: value for name, value in saved.items() if name in FOLLOWED or (is_speech and name in SPEECH)}
    if "max_new_tokens" in settings:
        settings.pop("max_length", None)
    if not is_speech:
        return settings
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    # There, max_length does not count the tokens before the transcript, and the model's limit ends it too.
    if "max_length" in settings:
        settings["max_new_tokens"] = settings["max_length"]
    older = {"forced_decoder_ids": getattr(model.config, "forced_decoder_ids", None)}
    return older | settings | {"max_length": model.config.max_target_positions, "language_codes": TO_LANGUAGE_CODE}


def unfollowed_settings(model: Any) -> tuple[str, ...]:
    """Transformers drops from some files the settings that it does not know, so the file is read too."""
    saved = read_settings(Path(model.config.name_or_path), FILE) | _saved(model)
    known = FOLLOWED | SPEECH | SAMPLING | HARMLESS | ({"num_return_sequences"} if saved.get("do_sample") else set())
    if isinstance(saved.get("sequence_bias"), dict):  # Its keys were saved as text, which Transformers cannot read.
        known -= {"sequence_bias"}
    return tuple(
        name
        for name, value in sorted(saved.items())
        if name not in known and not name.startswith("_") and value and not (name in OFF_AT_ONE and value == 1)
    )


def _saved(model: Any) -> dict[str, Any]:
    saved = json.loads(model.generation_config.to_json_string())
    return {name: value for name, value in saved.items() if value is not None}
