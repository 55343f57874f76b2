"""A speech model's forced decoder prompt: the language, the task, and no timestamps."""

from sharkbench.errors import RequestError
from sharkbench.scenarios.generation.decoding.config import Config


def forced_decoder_prompt(config: Config) -> list[list[int]]:
    """For each token, its choices. Of several languages, the likeliest is taken."""
    language, task, tasks = config.get("language"), config.get("task"), config.get("task_to_id", {})
    forced = [] if language or task else [token for _, token in config.get("forced_decoder_ids") or ()]
    prompt = [[] if token is None else [token] for token in forced] or [[]]
    if language:
        prompt[0] = [_language_token(config, str(language))]
    prompt[0] = prompt[0] or list(config.get("lang_to_id", {}).values())
    if task and task not in tasks:
        raise RequestError(
            f"This checkpoint's generation config sets the task {task}, which its task_to_id lacks. "
            "Mend that in generation_config.json, and compile again."
        )
    if task or (language and tasks):
        prompt.append([tasks[task or "transcribe"]])
    if (plain := config.get("no_timestamps_token_id")) is not None and prompt[-1] != [plain]:
        prompt.append([plain])
    return list(filter(None, prompt))


def _language_token(config: Config, language: str) -> int:
    tokens = {name.strip("<|>"): token for name, token in config.get("lang_to_id", {}).items()}
    name = language.lower().strip("<|>")
    if (code := config.get("language_codes", {}).get(name, name)) not in tokens:
        choices = f"Choose from: {', '.join(sorted(tokens))}." if tokens else "It has no choice of languages."
        raise RequestError(f"This model has no --language {language}. {choices}")
    return tokens[code]
