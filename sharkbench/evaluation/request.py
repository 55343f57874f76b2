"""The options that only `evaluate` has."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from sharkbench.core.options import option, options_in, texts, words_in
from sharkbench.core.precision import FP32, PRECISIONS, QUANTISED
from sharkbench.errors import RequestError

DEFAULT_PRECISIONS = (FP32.name, QUANTISED[0])


def _one(name: str, value: Any) -> str:
    return texts(name, value)[0]


def _text(name: str, value: Any) -> str:
    return str(value)


@dataclass(frozen=True)
class Request:
    data: str = option("", "A table of your rows, or a folder of files by class.", "FILE", parse=_one)
    precision: tuple[str, ...] = option(
        (),
        f"Of {', '.join(PRECISIONS)}. [default: {','.join(DEFAULT_PRECISIONS)}]",
        "NAME[,NAME...]",
        parse=lambda _, names: tuple(dict.fromkeys(words_in(names))),
    )
    max_drop: float = option(1.0, "The most of the metric that may be lost. [default: 1]", "PERCENT", given_as=float)
    metric: str | None = option(None, "Which of the task's metrics decides. [default: the first]", "NAME", parse=_text)
    input_column: str | None = option(None, "Of the texts or files. [default: by its name]", "NAME", parse=_text)
    pair_column: str | None = option(None, "Of a pair's second texts. [default: by its name]", "NAME", parse=_text)
    label_column: str | None = option(None, "Of the right answers. [default: by its name]", "NAME", parse=_text)
    candidate_labels: tuple[str, ...] = option(
        (),
        "For zero-shot classification. May be repeated.",
        "TEXT",
        flag="--candidate-label",
        tags=("predict",),
        parse=texts,
    )
    hypothesis_template: str | None = option(None, "[default: This example is {}.]", "TEXT", tags=("predict",))
    multi_label: bool = option(False, "Scores each candidate label by itself.", tags=("predict",))
    reference: str | None = option(
        None, "The model that an Artifact is compared with. [default: its own, on the Hub]", "MODEL", parse=_one
    )

    def __post_init__(self) -> None:
        if not self.data:
            raise RequestError("evaluate needs your rows. Give them with --data FILE.")
        if not isinstance(self.max_drop, Real) or not 0 <= float(self.max_drop) <= 100:
            raise RequestError(f"--max-drop is in percent, from 0 to 100, and not {self.max_drop!r}.")
        if unknown := [name for name in self.precision if name not in PRECISIONS]:
            raise RequestError(f"--precision {unknown[0]} is not supported. Use some of {', '.join(PRECISIONS)}.")

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Request":
        given = {name: options.pop(name, None) for name in OPTIONS}
        return cls(**{name: OPTIONS[name].parse(name, value) for name, value in given.items() if value is not None})

    @property
    def predict_options(self) -> dict[str, Any]:
        return {name: value for name in ZERO_SHOT if (value := getattr(self, name))}


OPTIONS = options_in(Request)
# `run` takes these too.
ZERO_SHOT = {name: own for name, own in OPTIONS.items() if "predict" in own.tags}
