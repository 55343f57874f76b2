"""The module that users load: the runtime's, which can also take texts, images and recordings."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sharkbench.core.errors import RequestError, missing_package
from sharkbench.core.manifest import PROCESSOR_FOLDER
from sharkbench.core.tasks import AUDIO, IMAGE, TEXT
from sharkbench.processing.items import Item, gather, mixed
from sharkbench.runtime import module as runtime

if TYPE_CHECKING:
    from sharkbench.processing.answers import Answerer
    from sharkbench.processing.prediction import Answers, Predictor
    from sharkbench.processing.text import Tokenizer


class Module(runtime.Module):
    def predict(
        self,
        *,
        text: Any = None,
        image: Any = None,
        audio: Any = None,
        items: Any = None,
        max_new_tokens: int | None = None,
        num_beams: int | None = None,
        chat: bool = True,
        language: str | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        embedding_type: str | None = None,
    ) -> list[dict[str, Any]]:
        """One answer for each text, image and recording, in that order, and then for each of the mixed `items`."""
        if all(each is None for each in (text, image, audio, items)):
            raise RequestError("Give predict some text=, image=, audio= or items=.")
        given = gather([(TEXT, text), (IMAGE, image), (AUDIO, audio), *mixed(items)], checks_files=False)
        search: dict[str, Any] = {"max_new_tokens": max_new_tokens, "num_beams": num_beams, "language": language}
        wishes = {"top_k": top_k, "threshold": threshold, "embedding_type": embedding_type}
        self._refuse_unused(search, wishes)
        try:
            if self.signature.generation:
                return self._answerer.answer(given, chat, **search)
            return self._predict(given, wishes)
        except ModuleNotFoundError as error:
            raise missing_package(str(error.name), "module.predict") from error

    def _refuse_unused(self, search: dict[str, Any], wishes: dict[str, Any]) -> None:
        others, kind = (wishes, "does not generate") if self.signature.generation else (search, "generates")
        if unused := [name for name, value in others.items() if value is not None]:
            flag = unused[0].removeprefix("max_").replace("_", "-")
            raise RequestError(f"--{flag} is for an Artifact that {kind}. Leave it out.")

    def _predict(self, items: list[Item], wishes: dict[str, Any]) -> "Answers":
        from sharkbench.processing.readers.base import Wishes

        given = Wishes(**{name: value for name, value in wishes.items() if value is not None})
        return self._predictor.answer(self._call, items, given)

    @cached_property
    def _predictor(self) -> "Predictor":
        from sharkbench.processing.prediction import Predictor
        from sharkbench.processing.preparation import Context

        context = Context(self._folder / PROCESSOR_FOLDER, self._task or "", self.signature.processing)
        return Predictor(self.signature.entry_points, context)

    @property
    def _answerer(self) -> "Answerer":
        from sharkbench.processing.answers import Answerer  # Its packages are needed only now.

        return Answerer(self, self._folder / PROCESSOR_FOLDER, self._tokenizer)

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from sharkbench.processing.text import Tokenizer

        return Tokenizer(self._folder / PROCESSOR_FOLDER)


def load(path: str | os.PathLike[str], threads: int | None = None, device: int | str | None = None) -> Module:
    """Loads an Artifact. `threads` defaults to the usable physical cores; `device` is a GPU's number or name."""
    return Module(path, threads, device)
