"""What `run` prints of a forward pass's answers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

NAME_WIDTH, MAX_TABLE_ITEMS = 70, 12


def answer_lines(names: list[str], answers: Sequence[dict[str, Any]], similarities: np.ndarray | None) -> Iterator[str]:
    names = [_short(" ".join(name.split())) for name in names]
    if "embedding" in answers[0]:
        yield from _embeddings(names, answers[0]["embedding"], similarities)
        return
    for name, answer in zip(names, answers, strict=True):
        if "text" in answer:
            yield answer["text"]
        else:
            yield name
            yield from (f"  {line}" for line in list(_lines(answer)) or ["nothing found"])


def _short(name: str) -> str:
    return name if len(name) <= NAME_WIDTH else f"{name[: NAME_WIDTH // 2]}...{name[3 - NAME_WIDTH // 2 :]}"


def _lines(answer: dict[str, Any]) -> Iterator[str]:
    if "logit" in answer:
        yield f"score {answer['score']:.4f}  logit {answer['logit']:.4f}"
        return
    yield from (_scored(each) for each in answer.get("labels", ()))
    yield from (f"{each['score']:.4f}  {each['answer']}" for each in answer.get("spans", ()))
    yield from (f"{_scored(each)}  {each['text']}" for each in answer.get("entities", ()))
    for number, labels in enumerate(answer.get("masks", ()), 1):
        yield from (f"mask {number}  {_scored(each)}" for each in labels)
    for each in answer.get("objects", ()):
        yield _scored(each) + "  from ({xmin:.0f}, {ymin:.0f}) to ({xmax:.0f}, {ymax:.0f})".format(**each["box"])
    yield from (f"{each['share']:6.1%}  {each['label']}" for each in answer.get("segments", ()))


def _scored(found: dict[str, Any]) -> str:
    return f"{found['score']:.4f}  {found['label']}"


def _embeddings(names: list[str], first: np.ndarray, similarities: np.ndarray | None) -> Iterator[str]:
    yield f"{len(names)} x {len(first)} {first.dtype}. --output FILE.npz saves the embeddings."
    if len(names) == 1:
        yield np.array2string(first, precision=4, threshold=8, edgeitems=4)
    elif similarities is not None and len(names) <= MAX_TABLE_ITEMS:
        yield "Cosine similarity:"
        yield "  " + "".join(f"{number + 1:7}" for number in range(len(names)))
        for number, (name, row) in enumerate(zip(names, similarities, strict=True), 1):
            yield f"{number:2}" + "".join(f"{each:7.3f}" for each in row) + f"  {name}"
    elif similarities is not None:
        yield "The nearest of each, by cosine similarity:"
        others = np.where(np.eye(len(names), dtype=bool), -np.inf, similarities)
        yield from (
            f"{row.max():6.3f}  {name}  ->  {names[row.argmax()]}" for name, row in zip(names, others, strict=True)
        )
