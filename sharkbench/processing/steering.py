"""Joins a checkpoint's generation config with the languages that the caller chose."""

from pathlib import Path
from typing import Any

from sharkbench.core.errors import RequestError
from sharkbench.core.generation import Generation
from sharkbench.processing.files import read_settings
from sharkbench.runtime.generation.generate import Steering
from sharkbench.runtime.generation.stops import Spell

# What an Artifact whose Signature holds no config takes from its processor's files.
FROM_FILES = (
    "suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "forced_bos_token_id",
    "lang_to_id", "task_to_id", "no_timestamps_token_id",
)  # fmt: skip

# Of a translation model: each language's token, and the `source` and `target` that its tokenizer was saved with.
LANGUAGES_FILE = "languages.json"


def steering_for(folder: Path, generation: Generation, language: str | None, spell: Spell) -> Steering:
    """`language` is the one that a speech model hears, or that a translation model writes."""
    config = _from_files(folder, generation) if generation.config is None else generation.config
    if languages := read_settings(folder, LANGUAGES_FILE):
        return Steering(config | _target(languages, generation, config, language), spell)
    return Steering(config | ({"language": language} if language else {}), spell)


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
    saved = read_settings(folder, "config.json", "generation_config.json")
    config = {name: saved[name] for name in FROM_FILES if saved.get(name) is not None}
    config |= {"task": "transcribe"} if "transcribe" in config.get("task_to_id", ()) else {}
    return config | ({"max_length": generation.capacity} if generation.audio_seconds else {})
