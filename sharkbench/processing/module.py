"""The module that users load: the runtime's, which can also take text and audio."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sharkbench.core.errors import RequestError, missing_package
from sharkbench.core.manifest import PROCESSOR_FOLDER
from sharkbench.runtime import module as runtime

if TYPE_CHECKING:
    from sharkbench.processing.answers import Answerer
    from sharkbench.processing.text import Tokenizer


class Module(runtime.Module):
    def predict(
        self,
        *,
        text: Any = None,
        audio: Any = None,
        max_new_tokens: int | None = None,
        num_beams: int | None = None,
        chat: bool = True,
        language: str | None = None,
    ) -> list[dict[str, Any]]:
        """For each text or recording: the answer's `text`, its `tokens`, and whether it `is_complete`."""
        try:
            return self._answerer.answer(
                text, audio, chat, language, max_new_tokens=max_new_tokens, num_beams=num_beams
            )
        except ModuleNotFoundError as error:
            raise missing_package(str(error.name), "module.predict") from error

    @property
    def _answerer(self) -> "Answerer":
        from sharkbench.processing.answers import Answerer  # Its packages are needed only now.

        return Answerer(self, self._folder / PROCESSOR_FOLDER, self._tokenizer)

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from sharkbench.processing.text import Tokenizer

        if not self.signature.generation:
            raise RequestError(
                "Only an Artifact that generates takes text or audio. Call this one from Python: module(name=array)."
            )
        return Tokenizer(self._folder / PROCESSOR_FOLDER)


def load(path: str | os.PathLike[str], threads: int | None = None, device: int | str | None = None) -> Module:
    """Loads an Artifact. `threads` defaults to the usable physical cores; `device` is a GPU's number or name."""
    return Module(path, threads, device)
