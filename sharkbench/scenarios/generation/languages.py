"""Joins a checkpoint's generation config with the languages that the caller chose."""

from pathlib import Path
from typing import Any

from sharkbench.core.generation import Generation
from sharkbench.errors import RequestError
from sharkbench.processing.files import quiet_transformers, read_settings
from sharkbench.scenarios.generation.decoding.config import FILE, followed, refuse_unfollowed, unfollowed

# Of a translation model: each language's token, and the `source` and `target` that its tokenizer was saved with.
LANGUAGES_FILE = "languages.json"


def generation_config(folder: Path, generation: Generation, language: str | None) -> dict[str, Any]:
    """The checkpoint's, for `language`: the one of a speech model's audio, or that a translation model writes."""
    config = _from_files(folder, generation) if generation.config is None else generation.config
    if languages := read_settings(folder, LANGUAGES_FILE):
        return config | _target(languages, generation, config, language)
    return config | ({"language": language} if language else {})


def source_tokens(folder: Path, language: str | None) -> dict[int, int]:
    """A tokenizer marks every text with one language. This maps whichever that is to the right one."""
    if not (languages := read_settings(folder, LANGUAGES_FILE)):
        if language:
            raise RequestError("This model takes no --source-language. Leave it out.")
        return {}
    token = _token_of(languages, language or languages["source"], "source_language")
    return dict.fromkeys(languages["tokens"].values(), token)


def _target(
    languages: dict[str, Any], generation: Generation, config: dict[str, Any], language: str | None
) -> dict[str, int]:
    own = next((code for code, token in languages["tokens"].items() if token == generation.start_token), None)
    if own and language not in (None, own):
        raise RequestError(
            f"This model's answers start from the token of {own}. Leave out --language, or set "
            "decoder_start_token_id in its generation_config.json and compile again."
        )
    if own or (not language and "forced_bos_token_id" in config):
        return {}
    return {"forced_bos_token_id": _token_of(languages, language or languages["target"], "language")}


def _token_of(languages: dict[str, Any], language: str | None, option: str) -> int:
    tokens, flag = languages["tokens"], "--" + option.replace("_", "-")
    if language in tokens:
        return tokens[language]
    side = "into" if option == "language" else "from"
    fault = f"has no {flag} {language}" if language else f"does not say which language it translates {side}"
    raise RequestError(
        f"This model {fault}. Give {flag} CODE, or {option}= in Python. Choose from: {', '.join(sorted(tokens))}."
    )


def _from_files(folder: Path, generation: Generation) -> dict[str, Any]:
    """An Artifact of release 0.1.0 holds only the checkpoint's own files. It keeps the beams that it was built with."""
    own, older = read_settings(folder, FILE), read_settings(folder, "config.json")
    refuse_unfollowed(unfollowed(own))
    saved = {"forced_decoder_ids": older.get("forced_decoder_ids")} | (own or older) | {"num_beams": None}
    config = followed(saved, generation.capacity if generation.audio_seconds else None)
    if "language" in config:
        with quiet_transformers():
            from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        config["language_codes"] = TO_LANGUAGE_CODE
    return config
