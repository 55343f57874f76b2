"""What a checkpoint's generation settings ask of an answer, apart from sampling."""

from pathlib import Path

from sharkbench.core.errors import RequestError
from sharkbench.core.generation import Generation
from sharkbench.processing.files import read_settings
from sharkbench.runtime.generation.generate import Steering

# Of a translation model: each language's token, and the `source` and `target` that its tokenizer was saved with.
LANGUAGES_FILE = "languages.json"


def steering_for(folder: Path, generation: Generation, language: str | None) -> Steering:
    """A multilingual speech model names the language first. Left open, the likeliest is taken."""
    settings = read_settings(folder, "config.json", "generation_config.json")
    languages = {name.strip("<|>"): token for name, token in (settings.get("lang_to_id") or {}).items()}
    if language and str(language).lower() not in languages:
        choices = f"Choose from: {', '.join(sorted(languages))}." if languages else "It has no choice of languages."
        raise RequestError(f"This model has no --language {language}. {choices}")
    opening = [
        [languages[language.lower()]] if language else list(languages.values()),
        [(settings.get("task_to_id") or {}).get("transcribe")],
        [settings.get("no_timestamps_token_id")],
        [settings.get("forced_bos_token_id")],
    ]

    banned = [word[0] for word in settings.get("bad_words_ids") or () if len(word) == 1]

    def known(tokens: list[int | None] | None) -> list[int]:
        return [token for token in tokens or () if token is not None and 0 <= token < generation.vocabulary]

    return Steering(
        list(filter(None, map(known, opening))) if generation.has_encoder else [],
        known(settings.get("suppress_tokens")) + known(banned),
        known(settings.get("begin_suppress_tokens")),
    )
