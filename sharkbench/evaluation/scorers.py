"""For each task: which columns it reads, what counts as a row's answer and its truth, and its metrics."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sharkbench.core.case import Case
from sharkbench.core.tasks import (
    AUDIO,
    AUDIO_AND_TEXT,
    IMAGE,
    IMAGE_AND_TEXT,
    QUESTION_ANSWERING,
    SENTENCE_EMBEDDING,
    TEXT,
    TEXT_CLASSIFICATION,
)
from sharkbench.data.columns import LABELS
from sharkbench.data.rows import Row
from sharkbench.data.sample import key_of
from sharkbench.errors import RequestError
from sharkbench.evaluation import metrics
from sharkbench.evaluation.labels import Classes, Entities, answers_in, literal, number_in
from sharkbench.evaluation.metrics import Metric
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.postprocessing.base import PostprocessOptions
from sharkbench.processing.postprocessing.labels import entailment_outputs

Answer = dict[str, Any]
SCORES = ("score", "relevance", "similarity", "rating", "label", "labels", "target")
# A float holds so many bytes of a query's key exactly.
KEY_BYTES = 6
COMPARED_SIDE, MIN_OVERLAP = 64, 0.5


class Scorer:
    """The base scores only agreement. `options` are those of `predict`."""

    kinds: tuple[str, ...] = (TEXT,)
    label_names: tuple[str, ...] = ()
    takes_pairs = needs_pairs = False
    labelled: tuple[Metric, ...] = ()
    unlabelled: tuple[Metric, ...] = (metrics.AGREEMENT,)
    # Whether answers are the same or not, as opposed to near or far.
    is_discrete = True
    method = "answers"
    classes: Classes | None = None

    def __init__(self, context: Context, case: Case, options: dict[str, Any]) -> None:
        self.context, self.options = context, options

    def metrics(self, has_labels: bool, is_grouped: bool) -> tuple[Metric, ...]:
        """The first decides. Rows are grouped if they share their first texts, as a query's do."""
        return self.labelled * has_labels + self.unlabelled

    def read(self, row: Row) -> Row:
        """With its label as the metrics take it."""
        return row if row.label is None else replace(row, label=self.truth(row))

    def truth(self, row: Row) -> Any:
        return row.label

    def items(self, item: Item) -> list[Item]:
        """What the model is given of one row."""
        return [item]

    def answer(self, answers: Sequence[Answer]) -> Any:
        """From what `predict` gives for a row's items."""
        raise NotImplementedError

    def distance(self, one: Any, other: Any) -> float:
        return float(one != other)

    def shown(self, answer: Any, item: Item) -> str:
        return str(answer)

    def shown_truth(self, row: Row) -> str:
        return self.shown(row.label, row.item)


class Classifier(Scorer):
    label_names, labelled = LABELS, (metrics.ACCURACY, metrics.MACRO_F1)
    classes: Classes

    def __init__(self, context: Context, case: Case, options: dict[str, Any]) -> None:
        super().__init__(context, case, options)
        self.kinds = (context.task.partition("-")[0],)
        candidates = PostprocessOptions(**options).candidate_labels
        if candidates:
            entailment_outputs(context)
        self.takes_pairs = context.task == TEXT_CLASSIFICATION and not candidates
        self.classes = Classes(candidates or [context.label(index) for index in range(context.label_count)])

    def truth(self, row: Row) -> Any:
        return self.classes.index(row.label)

    def answer(self, answers: Sequence[Answer]) -> Any:
        return self.classes.index(answers[0]["labels"][0]["label"])

    def shown(self, answer: Any, item: Item) -> str:
        return self.classes.names[answer]


class MultiLabelClassifier(Classifier):
    labelled = (metrics.MICRO_F1, metrics.ACCURACY)

    def __init__(self, context: Context, case: Case, options: dict[str, Any]) -> None:
        super().__init__(context, case, options)
        self.options = options | {"top_k": len(self.classes.names)}

    def truth(self, row: Row) -> Any:
        given = own if isinstance(own := literal(row.label), list) else re.split("[,;|]", str(row.label))
        if len(given) == len(self.classes.names) > 2 and all(each in (0, 1) for each in given):
            given = [name for name, is_set in zip(self.classes.names, given, strict=True) if is_set]
        return frozenset(map(self.classes.index, given))

    def answer(self, answers: Sequence[Answer]) -> Any:
        return frozenset(self.classes.index(each["label"]) for each in answers[0]["labels"] if each["score"] > 0.5)

    def shown(self, answer: Any, item: Item) -> str:
        return ", ".join(self.classes.names[index] for index in sorted(answer)) or "none"


class _Scores(Scorer):
    label_names, takes_pairs, is_discrete = SCORES, True, False

    def metrics(self, has_labels: bool, is_grouped: bool) -> tuple[Metric, ...]:
        ranking = (metrics.NDCG, metrics.MRR) * is_grouped
        return (*ranking, metrics.SPEARMAN, metrics.PEARSON) * has_labels + self.unlabelled

    def truth(self, row: Row) -> Any:
        return float(int.from_bytes(key_of(row.item)[:KEY_BYTES])), number_in(row.label)

    def shown_truth(self, row: Row) -> str:
        return f"{row.label[1]:g}"


class Regressor(_Scores):
    """Or a reranker. Its logit orders rows as its score does, and does not saturate."""

    unlabelled = (metrics.RANK_AGREEMENT,)

    def __init__(self, context: Context, case: Case, options: dict[str, Any]) -> None:
        super().__init__(context, case, options)
        self.kinds, self.takes_pairs = (context.task.partition("-")[0],), context.task == TEXT_CLASSIFICATION

    def answer(self, answers: Sequence[Answer]) -> Any:
        return answers[0]["logit"]

    def distance(self, one: Any, other: Any) -> float:
        return abs(one - other)

    def shown(self, answer: Any, item: Item) -> str:
        return f"{answer:.4f}"


class Embedder(_Scores):
    """A label says how alike a pair's two texts are."""

    unlabelled = (metrics.COSINE,)

    def __init__(self, context: Context, case: Case, options: dict[str, Any]) -> None:
        super().__init__(context, case, options)
        self.kinds = EMBEDDED[context.task]

    def items(self, item: Item) -> list[Item]:
        return item.apart()

    def answer(self, answers: Sequence[Answer]) -> Any:
        return np.array([each["embedding"] for each in answers])

    def distance(self, one: Any, other: Any) -> float:
        return 1 - metrics.cosine(one, other)

    def shown(self, answer: Any, item: Item) -> str:
        return f"{metrics.cosine(*answer):.4f}" if len(answer) == 2 else ""


class Tagger(Scorer):
    label_names, labelled = ("ner_tags", "tags", "entities", "labels", "label"), (metrics.ENTITY_F1,)
    classes: Classes

    def __init__(self, context: Context, case: Case, options: dict[str, Any]) -> None:
        super().__init__(context, case, options)
        self.classes = Classes([context.label(index) for index in range(context.label_count)])

    def read(self, row: Row) -> Row:
        if isinstance(words := literal(row.item.value), list):
            row = replace(row, item=replace(row.item, value=" ".join(map(str, words))))
        return super().read(row)

    def truth(self, row: Row) -> Any:
        return Entities.of(row.item.value, row.label, self.classes)

    def answer(self, answers: Sequence[Answer]) -> Any:
        return [(each["start"], each["end"], each["label"]) for each in answers[0]["entities"]]

    def shown(self, answer: Any, item: Item) -> str:
        return ", ".join(f"{item.value[start:end]} ({kind})" for start, end, kind in answer) or "none"

    def shown_truth(self, row: Row) -> str:
        if (starts := row.label.word_starts) is None:
            return self.shown(sorted(row.label.entities), row.item)
        words = row.item.value.split()[: len(starts)]
        return ", ".join(f"{' '.join(words[a:b])} ({kind})" for a, b, kind in sorted(row.label.entities)) or "none"


class _Words(Scorer):
    """Answers in words, which may have several right forms."""

    labelled: tuple[Metric, ...] = (metrics.EXACT_MATCH, metrics.WORD_F1)

    def truth(self, row: Row) -> Any:
        return answers_in(row.label)

    def shown_truth(self, row: Row) -> str:
        return " / ".join(row.label)


class Reader(_Words):
    label_names = ("answer", "answers", "answer_text", "label", "target")
    takes_pairs = needs_pairs = True

    def answer(self, answers: Sequence[Answer]) -> Any:
        return answers[0]["answer"]


class MaskFiller(_Words):
    label_names, labelled = ("answer", "word", "label", "target"), (metrics.EXACT_MATCH,)

    def answer(self, answers: Sequence[Answer]) -> Any:
        return " ".join(labels[0]["label"] for labels in answers[0]["masks"])


class Writer(_Words):
    label_names = ("answer", "answers", "target", "completion", "reference", "summary", "translation", "output")

    def __init__(self, context: Context, case: Case, options: dict[str, Any]) -> None:
        super().__init__(context, case, options | {"max_new_tokens": case.new_tokens})

    def answer(self, answers: Sequence[Answer]) -> Any:
        return answers[0]["text"]


class Transcriber(Scorer):
    kinds, labelled = (AUDIO,), (metrics.WER,)
    label_names = ("transcript", "transcription", "text", "sentence", "label", "target")

    def truth(self, row: Row) -> Any:
        return answers_in(row.label)[0]

    def answer(self, answers: Sequence[Answer]) -> Any:
        return answers[0]["text"]


class LanguageModel(Scorer):
    """Each text is its own label."""

    method, is_discrete = "likelihoods", False

    def metrics(self, has_labels: bool, is_grouped: bool) -> tuple[Metric, ...]:
        return (metrics.PERPLEXITY,)

    def answer(self, answers: Sequence[Answer]) -> Any:
        return answers[0]["loss"], answers[0]["token_count"]

    def distance(self, one: Any, other: Any) -> float:
        return abs(one[0] - other[0]) / max(one[1], 1)

    def shown(self, answer: Any, item: Item) -> str:
        return f"{np.exp(answer[0] / max(answer[1], 1)):.4g}"


class Detector(Scorer):
    """Two answers are the same if their objects pair off, each with the same label and an overlapping box."""

    kinds = (IMAGE,)

    def __init__(self, context: Context, case: Case, options: dict[str, Any]) -> None:
        super().__init__(context, case, options)
        self.unlabelled = (replace(metrics.AGREEMENT, statistics=lambda *both: [1 - self.distance(*both)]),)

    def answer(self, answers: Sequence[Answer]) -> Any:
        return [(each["label"], np.reshape(list(each["box"].values()), (2, 2))) for each in answers[0]["objects"]]

    def distance(self, one: Any, other: Any) -> float:
        left = dict(enumerate(other))
        for label, box in one:
            overlaps = {at: _overlap(box, each[1]) for at, each in left.items() if each[0] == label}
            if max(overlaps.values(), default=0) < MIN_OVERLAP:
                return 1
            del left[max(overlaps, key=overlaps.__getitem__)]
        return float(bool(left))

    def shown(self, answer: Any, item: Item) -> str:
        return ", ".join(sorted(label for label, _ in answer)) or "none"


class Segmenter(Scorer):
    kinds, unlabelled, is_discrete = (IMAGE,), (metrics.PIXEL_AGREEMENT,), False

    def answer(self, answers: Sequence[Answer]) -> Any:
        mask = answers[0]["mask"]
        return mask[np.ix_(*(np.linspace(0, side - 1, COMPARED_SIDE, dtype=int) for side in mask.shape))]

    def distance(self, one: Any, other: Any) -> float:
        return float(np.mean(one != other))

    def shown(self, answer: Any, item: Item) -> str:
        return ""


def _overlap(one: np.ndarray, other: np.ndarray) -> float:
    """Intersection over union."""
    shared = (np.minimum(one[1], other[1]) - np.maximum(one[0], other[0])).clip(0).prod()
    union = (one[1] - one[0]).prod() + (other[1] - other[0]).prod() - shared
    return float(shared / union) if union else 1.0


EMBEDDED = {
    **dict.fromkeys(("feature-extraction", SENTENCE_EMBEDDING), (TEXT,)),
    "image-feature-extraction": (IMAGE,),
    IMAGE_AND_TEXT: (IMAGE, TEXT),
    AUDIO_AND_TEXT: (AUDIO, TEXT),
}
CLASSIFIERS = (TEXT_CLASSIFICATION, "image-classification", "audio-classification")
# Of several, the first for which the data has labels scores it, and else the last.
SCORERS: dict[str, tuple[type[Scorer], ...]] = {
    **dict.fromkeys(EMBEDDED, (Embedder,)),
    "token-classification": (Tagger,),
    QUESTION_ANSWERING: (Reader,),
    "fill-mask": (MaskFiller,),
    "automatic-speech-recognition": (Transcriber,),
    "causal-lm": (LanguageModel,),
    "text-generation": (Writer, LanguageModel),
    "text2text-generation": (Writer,),
    "object-detection": (Detector,),
    "image-segmentation": (Segmenter,),
}


def scorers_for(context: Context, case: Case, options: dict[str, Any]) -> list[Scorer]:
    if "candidate_labels" in options and context.task != TEXT_CLASSIFICATION:
        raise RequestError(f"--candidate-label is for a model of entailment, and the task is {context.task}. Drop it.")
    if context.task in CLASSIFIERS:
        is_multi_label = options.get("multi_label") or (context.is_multi_label and not options)
        kind = MultiLabelClassifier if is_multi_label else Classifier
        return [(Regressor if context.label_count == 1 and not options else kind)(context, case, options)]
    if context.task not in SCORERS:
        raise RequestError(
            f"evaluate scores texts, images and recordings, and {case.model} takes arrays. To check it on your own, "
            "give them to compile-and-bench with --inputs FILE.npz."
        )
    return [kind(context, case, options) for kind in SCORERS[context.task]]
