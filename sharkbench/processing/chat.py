"""Puts a conversation into a checkpoint's chat template."""

import json
import reprlib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sharkbench.errors import RequestError, summarise
from sharkbench.processing.files import read_settings, saved_special_tokens
from sharkbench.processing.resolved import Resolved

# Templates differ in what they call a message's reasoning, so Transformers gives it under the first two.
REASONING = ("reasoning_content", "thinking", "reasoning")
MESSAGE = '{"role": "user", "content": "Hello"}'


class _GenerationTag(Extension):
    """Marks the assistant's words for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    """A template comes from the checkpoint, so it is rendered in a sandbox. Messages are only ever values."""

    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self._source, self._tokens = source, special_tokens
        self._compiled: jinja2.Template | None = None

    @classmethod
    def find(cls, folder: Path) -> "ChatTemplate | None":
        settings = read_settings(folder, "chat_template.json", "tokenizer_config.json")
        path = folder / "chat_template.jinja"
        source = path.read_text(encoding="utf-8-sig") if path.exists() else settings.get("chat_template")
        if isinstance(source, list):
            source = next((each["template"] for each in source if each["name"] == "default"), None)
        return cls(source, Resolved.open(folder).special_tokens or saved_special_tokens(folder)) if source else None

    def render(self, message: str) -> str:
        return self._render([{"role": "user", "content": message}], "Pass --no-chat to go without it.")

    def render_conversation(self, messages: Any) -> str:
        if not isinstance(messages, (list, tuple)) or not messages:
            raise RequestError(f"messages must be a list of one or more dicts, such as [{MESSAGE}].")
        plain = [_plain_message(number, message) for number, message in enumerate(messages)]
        return self._render(plain, "Check that it takes these roles in this order: some take no system prompt.")

    def _render(self, messages: list[dict[str, Any]], fix: str) -> str:
        try:
            self._compiled = self._compiled or self._compile()
            return self._compiled.render(
                messages=messages, add_generation_prompt=True, tools=None, documents=None, **self._tokens
            )
        except Exception as error:
            raise RequestError(f"The model's chat template fails ({summarise(error, 1)}). {fix}") from error

    def _compile(self) -> jinja2.Template:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
        return environment.from_string(self._source)


def _plain_message(number: int, message: Any) -> dict[str, Any]:
    """A copy of JSON's types alone, so that a template can call no method of the caller's objects."""
    if not isinstance(message, Mapping):
        raise RequestError(f"messages[{number}] must be a dict, as in {MESSAGE}, and not a {type(message).__name__}.")
    fields = {**message, "content": _text_of(message)}
    for key in ("role", "content"):
        if not isinstance(value := fields.get(key), str) or (key == "role" and not value):
            found = f"has the {key} {reprlib.repr(value)}" if key in message else f"has no {key}"
            raise RequestError(f"messages[{number}] {found}. Its role and content are strings, as in {MESSAGE}.")
    try:
        plain = json.loads(json.dumps(fields))
    except (TypeError, ValueError) as error:
        raise RequestError(f"messages[{number}] may hold only what JSON does ({error}).") from error
    reasoning = next((plain[name] for name in REASONING if plain.get(name) is not None), None)
    return plain if reasoning is None else {"thinking": reasoning} | plain | {"reasoning_content": reasoning}


def _text_of(message: Mapping[str, Any]) -> Any:
    """As in OpenAI's format, the content may be a list of texts, and a call of tools needs none."""
    match content := message.get("content"):
        case None if message.get("tool_calls"):
            return ""
        case [*parts] if all(isinstance(each, Mapping) and isinstance(each.get("text"), str) for each in parts):
            return "\n".join(each["text"] for each in parts)
    return content


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
