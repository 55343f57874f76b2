"""Puts a user's message into a checkpoint's chat template."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sharkbench.errors import RequestError, summarise
from sharkbench.processing.files import read_settings, saved_special_tokens
from sharkbench.processing.resolved import Resolved


class _GenerationTag(Extension):
    """Marks the assistant's words for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    """A template comes from the checkpoint, so it is rendered in a sandbox. The message is only ever a value."""

    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self._source, self._tokens = source, special_tokens

    @classmethod
    def find(cls, folder: Path) -> "ChatTemplate | None":
        settings = read_settings(folder, "chat_template.json", "tokenizer_config.json")
        path = folder / "chat_template.jinja"
        source = path.read_text(encoding="utf-8-sig") if path.exists() else settings.get("chat_template")
        if isinstance(source, list):
            source = next((each["template"] for each in source if each["name"] == "default"), None)
        return cls(source, Resolved.open(folder).special_tokens or saved_special_tokens(folder)) if source else None

    def render(self, message: str) -> str:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
        try:
            return environment.from_string(self._source).render(
                messages=[{"role": "user", "content": message}],
                add_generation_prompt=True,
                tools=None,
                documents=None,
                **self._tokens,
            )
        except Exception as error:
            raise RequestError(
                f"The model's chat template fails ({summarise(error, 1)}). Pass --no-chat to go without it."
            ) from error


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
