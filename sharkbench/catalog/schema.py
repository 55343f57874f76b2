"""What a catalog file may hold. docs/catalog.md describes each key."""

import json
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, JsonValue, PrivateAttr

from sharkbench.core.case import MAXIMA, Case
from sharkbench.core.tasks import ALIASES, DIFFUSION_PARTS
from sharkbench.errors.symptom import WRONG_NUMBERS
from sharkbench.tasks import TASKS, TEXT_TO_TEXT

FORMAT_VERSION = 1
TASK_NAMES = tuple(dict.fromkeys([*(task.name for task in TASKS), *TEXT_TO_TEXT, *DIFFUSION_PARTS]))


def _known_task(name: str) -> str:
    if (name := ALIASES.get(name, name)) not in TASK_NAMES:
        raise ValueError(f"there is no task {name!r}. Use one of: {', '.join(TASK_NAMES)}")
    return name


def _one_word(text: str) -> str:
    if not text or text.split() != [text]:
        raise ValueError(f"{text!r} is not one word. Join its words with hyphens")
    return text.lower()


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty. Fill it in")
    return text.strip()


def _within_a_model(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/") or not path.endswith(".json"):
        raise ValueError("it names no JSON file in the model's folder. Write a path such as unet/config.json")
    return path


Word = Annotated[str, AfterValidator(_one_word)]
Text = Annotated[str, AfterValidator(_filled)]
Settings = dict[str, JsonValue]


def _size(name: str) -> Any:
    return Field(None, ge=1, le=MAXIMA[name])


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    _file: Path = PrivateAttr(Path())

    @property
    def file(self) -> Path:
        return self._file


class Shapes(Section):
    batch_size: int | None = _size("batch_size")
    seq_len: int | None = _size("seq_len")
    height: int | None = _size("height")
    width: int | None = _size("width")
    prompt_len: int | None = _size("prompt_len")
    new_tokens: int | None = _size("new_tokens")
    num_beams: int | None = _size("num_beams")


class CatalogEntry(Section):
    """`config` is enough of the model's config.json to build it with random weights. `files` holds other settings."""

    id: Text
    alias: Word | None = None
    task: Annotated[str, AfterValidator(_known_task)] | None = None
    revision: Text | None = None
    num_labels: int | None = _size("num_labels")
    inputs: Text | None = None
    shapes: Shapes = Shapes()
    tags: list[Word] = []
    licence: Text | None = Field(None, validation_alias=AliasChoices("licence", "license"))
    config: Settings | None = None
    files: dict[Annotated[str, AfterValidator(_within_a_model)], Settings] = {}

    def config_json(self) -> str:
        return json.dumps(self.config).replace('"null"', "null")

    @property
    def settings(self) -> dict[str, str]:
        """The text of each file, by its path."""
        own = {"config.json": self.config_json()} if self.config else {}
        return own | {path: json.dumps(content) for path, content in self.files.items()}

    @property
    def name(self) -> str:
        return self.alias or short_name(self.id)

    @property
    def sizes(self) -> dict[str, int]:
        return self.shapes.model_dump(exclude_none=True)


class Suite(Section):
    description: str = ""
    models: list[Text] = []
    tags: list[Word] = []
    every: Literal["checkpoint", "architecture", "trainable", "op", "onnx-op", "torchvision"] | None = None
    except_tags: list[Word] = []
    options: Settings = {}
    parallel: bool = False


class ExpectedFailure(Section):
    """One cause. `error` is a piece of the message."""

    cause: Text
    stage: Literal["load", "capture", "lower", "compile", "run", "check"]
    fault: Literal["iree", "pytorch", "model", "sharkbench", "unknown"]
    error: str = ""
    models: list[Text]
    targets: list[str] = ["cpu"]
    recipes: list[Literal["bare", "stock", "tuned"]] = ["bare", "stock", "tuned"]
    precisions: list[str] = ["fp32"]
    modes: list[Literal["eval", "train"]] = ["eval"]

    def covers(self, names: list[str], case: Case) -> bool:
        """`names` are the model's, in lower case. A target without an architecture stands for all of them."""
        return (
            any(model.lower() in names for model in self.models)
            and (case.target in self.targets or case.backend in self.targets)
            and case.recipe in self.recipes
            and case.precision in self.precisions
            and case.mode in self.modes
        )

    def is_met_by(self, stage: str | None, error: str, is_wrong: bool) -> bool:
        """`WRONG_NUMBERS` stands for all of the check's messages. So does no message, which must not excuse a crash."""
        return stage == self.stage and (is_wrong if self.error in ("", WRONG_NUMBERS) else self.error in error)


class CatalogFile(Section):
    format_version: int = FORMAT_VERSION
    models: list[CatalogEntry] = []
    suites: dict[Word, Suite] = {}
    architectures: dict[str, Settings] = {}
    expected_failures: list[ExpectedFailure] = []


def short_name(model: str) -> str:
    """Without its owner, or the folders above it."""
    return PurePosixPath(model).name.lower()
