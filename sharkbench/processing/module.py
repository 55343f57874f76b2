"""The module that users load: the runtime's, which can also take texts, images and recordings."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sharkbench.core.tasks import AUDIO, IMAGE, TEXT
from sharkbench.errors import RequestError, missing_package
from sharkbench.ops.indices import refusing_bad_indices
from sharkbench.processing.items import Item, gather, mixed
from sharkbench.processing.snapshot import Snapshot
from sharkbench.runtime import module as runtime
from sharkbench.runtime.forking import delaying_forks
from sharkbench.scenarios.generation.steering import steering_for

if TYPE_CHECKING:
    from sharkbench.processing.prediction import Answers, Predictor
    from sharkbench.processing.text import Tokenizer
    from sharkbench.scenarios.generation.answers import Answerer


class Module(runtime.Module):
    def __init__(
        self, path: str | os.PathLike[str], threads: int | None, device: int | str | None, verify: bool
    ) -> None:
        super().__init__(path, threads, device, verify)
        self._files = Snapshot(self._manifest, Path(path).expanduser().absolute(), verify)
        # By the folder that they read, so that nothing which was read from a changed one is used.
        self._predictors: dict[Path, Predictor] = {}
        self._tokenizers: dict[Path, Tokenizer] = {}
        self._answered_kinds: set[str] = set()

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
        source_language: str | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        embedding_type: str | None = None,
    ) -> list[dict[str, Any]]:
        """One answer for each text, image and recording, in that order, and then for each of the mixed `items`."""
        if all(each is None for each in (text, image, audio, items)):
            raise RequestError("Give predict some text=, image=, audio= or items=.")
        given = gather([(TEXT, text), (IMAGE, image), (AUDIO, audio), *mixed(items)], checks_files=False)
        search: dict[str, Any] = {"max_new_tokens": max_new_tokens, "num_beams": num_beams, "language": language}
        search["source_language"] = source_language
        wishes = {"top_k": top_k, "threshold": threshold, "embedding_type": embedding_type}
        self._refuse_unused(search, wishes)
        kinds = {item.kind for item in given}
        try:
            # The first of each kind imports its packages, and a child would wait for ever for a half-imported one.
            with nullcontext() if kinds <= self._answered_kinds else delaying_forks():
                if self.signature.generation:
                    answers = self._files.use(lambda folder: self._answerer_in(folder).answer(given, chat, **search))
                else:
                    answers = self._predict(given, wishes)
        except ModuleNotFoundError as error:
            raise missing_package(str(error.name), "module.predict") from error
        self._answered_kinds |= kinds
        return answers

    def _generate(self, inputs: Mapping[str, Any], language: str | None = None, **options: Any) -> np.ndarray:
        if (generation := self.signature.generation) and "steering" not in options:

            def spell(tokens: list[int]) -> str:
                return self._files.use(self._tokenizer).spell(tokens)

            options["steering"] = self._files.use(lambda folder: steering_for(folder, generation, language, spell))
        return super()._generate(inputs, **options)

    def _refuse_unused(self, search: dict[str, Any], wishes: dict[str, Any]) -> None:
        others, kind = (wishes, "does not generate") if self.signature.generation else (search, "generates")
        if unused := [name for name, value in others.items() if value is not None]:
            flag = unused[0].removeprefix("max_").replace("_", "-")
            raise RequestError(f"--{flag} is for an Artifact that {kind}. Leave it out.")

    def _predict(self, items: list[Item], wishes: dict[str, Any]) -> "Answers":
        from sharkbench.processing.readers.base import Wishes

        given = Wishes(**{name: value for name, value in wishes.items() if value is not None})
        with refusing_bad_indices():
            return self._files.use(lambda folder: self._predictor(folder).answer(self._call, items, given))

    @property
    def _answerer(self) -> "Answerer":
        return self._answerer_in(self._files.folder())

    def _answerer_in(self, folder: Path) -> "Answerer":
        from sharkbench.scenarios.generation.answers import Answerer  # Its packages are needed only now.

        return Answerer(self, folder, self._tokenizer(folder))

    def _predictor(self, folder: Path) -> "Predictor":
        from sharkbench.processing.prediction import Predictor
        from sharkbench.processing.preparation import Context

        if folder not in self._predictors:
            context = Context(folder, self._manifest.case.task or "", self.signature.processing)
            self._predictors[folder] = Predictor(self.signature.entry_points, context)
        return self._predictors[folder]

    def _tokenizer(self, folder: Path) -> "Tokenizer":
        from sharkbench.processing.text import Tokenizer

        if folder not in self._tokenizers:
            self._tokenizers[folder] = Tokenizer(folder)
        return self._tokenizers[folder]
