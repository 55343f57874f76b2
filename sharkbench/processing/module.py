"""The base of what `load` gives: the runtime's module, with the processor's files. Each scenario has a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.options import plain_flag
from sharkbench.core.signature import Arrays
from sharkbench.core.tasks import AUDIO, IMAGE, PAIRED_TASKS, TEXT
from sharkbench.errors import RequestError, missing_package
from sharkbench.ops.indices import refusing_bad_indices
from sharkbench.processing.items import PAIRS, Item, gather, is_pair, listed, mixed
from sharkbench.processing.pinned_files import PinnedFiles
from sharkbench.runtime import module as runtime
from sharkbench.runtime.forking import delaying_forks

Options = dict[str, Any]
Write = Callable[[str], object]
# Takes what goes into the --json and the --output of `run`.
Save = Callable[[dict[str, Any], Arrays], object]
GENERATION_OPTIONS = ("max_new_tokens", "num_beams", "language", "source_language")
SAMPLING_OPTIONS = ("temperature", "top_p", "top_k", "seed")
CHAT_OPTIONS = ("max_new_tokens", *SAMPLING_OPTIONS, "stop")
# Which Artifact each is for. Any takes `chat`, which only says whether a prompt goes into a chat template.
PURPOSES = {
    "top_k": "ranks labels, words or spans",
    "threshold": "detects objects",
    "embedding_type": "gives embeddings",
    **dict.fromkeys(("candidate_labels", "hypothesis_template", "multi_label"), "judges entailment"),
    **dict.fromkeys((*GENERATION_OPTIONS, "temperature", "top_p", "seed", "stop"), "generates"),
}
FLAGS = {"max_new_tokens": "new_tokens", "candidate_labels": "candidate_label"}


class Module(runtime.Module, ABC):
    def __init__(self, folder: Path, threads: int | None, device: int | str | None, verify: bool, *more: Any) -> None:
        super().__init__(folder, threads, device, verify, *more)
        self._files = PinnedFiles(self._manifest, folder.absolute(), verify)
        # By the folder that they read, so that nothing which was read from a changed one is used.
        self._processors: dict[Path, Any] = {}
        self._answered_kinds: set[str] = set()

    @property
    def _options(self) -> tuple[str, ...]:
        """Those of `predict` and `run` that apply."""
        return ()

    @abstractmethod
    def __call__(self, /, *unnamed: Any, **inputs: Any) -> Arrays:
        """One forward pass, on inputs that are given by name."""

    def generate(self, *unnamed: Any, **inputs: Any) -> np.ndarray:
        raise RequestError("This Artifact has no cache to generate with. Compile with --task text-generation.")

    def chat(self, messages: Any, *unnamed: Any, **options: Any) -> Any:
        self._require_chat()

    def _require_chat(self) -> None:
        raise RequestError("This Artifact has no cache to chat with. Compile a chat model with --task text-generation.")

    def train_step(self, /, *unnamed: Any, **batch: Any) -> dict[str, Any]:
        raise RequestError("This Artifact has no backward pass. Compile with --mode train.")

    def predict(
        self,
        *unnamed: Any,
        text: Any = None,
        image: Any = None,
        audio: Any = None,
        items: Any = None,
        pairs: Any = None,
        top_k: int | None = None,
        threshold: float | None = None,
        embedding_type: str | None = None,
        candidate_labels: list[str] | None = None,
        hypothesis_template: str | None = None,
        multi_label: bool | None = None,
        max_new_tokens: int | None = None,
        num_beams: int | None = None,
        language: str | None = None,
        source_language: str | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | list[str] | None = None,
        chat: bool = True,
        **unknown: Any,
    ) -> list[dict[str, Any]]:
        """One answer for each text, image and recording, in that order, then for the mixed `items` and the pairs."""
        zero_shot = (candidate_labels, hypothesis_template, multi_label)
        generating = (max_new_tokens, num_beams, language, source_language, temperature, top_p, seed, stop)
        values = (top_k, threshold, embedding_type, *zero_shot, *generating)
        with nullcontext() if self._answered_kinds else delaying_forks():  # The first time, this imports.
            options = self._own_options(dict(zip(PURPOSES, values, strict=True), chat=chat, **unknown))
        if unnamed or all(each is None for each in (text, image, audio, items, pairs)):
            raise RequestError("Give predict some text=, pairs=, image=, audio= or items=, by name.")
        may_be_one = isinstance(text, tuple) and is_pair(text) and self._manifest.case.task in PAIRED_TASKS
        if may_be_one or any(map(is_pair, listed(text))):
            raise RequestError(
                "text takes single texts, as in text=[first, second]. For two that the model reads together, "
                "write pairs=[(query, text)]."
            )
        if chat not in (True, False):
            raise RequestError(
                "chat says whether a text goes into the chat template, and is True or False. Give the message as text=."
            )
        given = [(TEXT, text), (IMAGE, image), (AUDIO, audio), *mixed(items), (PAIRS, pairs)]
        gathered = gather(given, checks_files=False)
        with self._answering({item.kind for item in gathered}):
            return self._files.use(lambda folder: self._predict(folder, gathered, options))

    @abstractmethod
    def _predict(self, folder: Path, items: list[Item], options: Options) -> list[dict[str, Any]]:
        """`folder` holds the processor's files."""

    @abstractmethod
    def _run_items(self, items: list[Item], options: Options, write: Write, save: Save) -> None:
        """What `run` prints and saves for texts, images and recordings."""

    @abstractmethod
    def _run_arrays(self, inputs: dict[str, Any], options: Options) -> Arrays:
        """The outputs of `run --inputs`."""

    def _own_options(self, options: Options) -> Options:
        """Those that are set and apply. Refuses any that is unknown, or that is for another kind of Artifact."""
        if unknown := [name for name in options if name not in (*PURPOSES, "chat")]:
            names = ", ".join((TEXT, IMAGE, AUDIO, "items", PAIRS, *self._options))
            raise RequestError(f"predict takes no {unknown[0]}. For this Artifact it takes: {names}.")
        options = {name: value for name, value in options.items() if value is not None}
        if unused := [name for name in options if name in PURPOSES and name not in self._options]:
            flag = plain_flag(FLAGS.get(unused[0], unused[0]))
            raise RequestError(f"{flag} is for an Artifact that {PURPOSES[unused[0]]}. Leave it out.")
        return {name: value for name, value in options.items() if name in self._options}

    @contextmanager
    def _answering(self, kinds: set[str]) -> Iterator[None]:
        try:
            # The first of each kind imports its packages, and a child would wait for ever for a half-imported one.
            with nullcontext() if kinds <= self._answered_kinds else delaying_forks(), refusing_bad_indices():
                yield
        except ModuleNotFoundError as error:
            raise missing_package(str(error.name), "This input") from error
        self._answered_kinds |= kinds
