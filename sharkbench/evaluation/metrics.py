"""The tasks' usual metrics. Each is a function of a few statistics a row, so that rows can be resampled."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

NDCG_DEPTH = 10
PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass(frozen=True)
class Metric:
    """`statistics` takes a row's answer and its truth: its label, or else the reference's answer.

    `units` joins the rows that are not independent, and `total` scores any number of units. A metric that `jumps`
    changes with whole answers, so that one row can move it by all of that row's share.
    """

    name: str
    statistics: Callable[[Any, Any], Sequence[float]]
    total: Callable[[np.ndarray], float] = lambda rows: float(rows.mean())
    units: Callable[[np.ndarray], np.ndarray] = lambda rows: rows
    needs_labels: bool = True
    is_share: bool = False
    jumps: bool = True
    lower_is_better: bool = False
    # Whether a loss is in percent of the reference's value, and not in points.
    is_relative: bool = False


def _ratio(rows: np.ndarray) -> float:
    return float(rows[:, 0].sum() / max(rows[:, 1].sum(), 1))


def _same(answer: Any, truth: Any) -> list[float]:
    return [answer == truth]


def _macro_f1(rows: np.ndarray) -> float:
    """Over the classes that occur among the answers or the labels."""
    answers, truths = rows.T.astype(int)
    size = int(rows.max()) + 1
    counts = np.bincount(answers, minlength=size) + np.bincount(truths, minlength=size)
    hits = np.bincount(truths[answers == truths], minlength=size)
    return float(np.mean(2 * hits[counts > 0] / counts[counts > 0]))


def overlap(answer: Set[Any], truth: Set[Any]) -> list[float]:
    """The two sides of a micro-averaged F1."""
    return [2 * len(answer & truth), len(answer) + len(truth)]


def _squad_words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(PUNCTUATION)).split()


def _exact_match(answer: str, truths: Sequence[str]) -> list[float]:
    return [_squad_words(answer) in map(_squad_words, truths)]


def _word_f1(answer: str, truths: Sequence[str]) -> list[float]:
    def f1(found: Counter[str], truth: Counter[str]) -> float:
        return 2 * (found & truth).total() / (found.total() + truth.total()) if found and truth else found == truth

    return [max(f1(Counter(_squad_words(answer)), Counter(_squad_words(truth))) for truth in truths)]


def spoken(text: str) -> str:
    """A transcript without what cannot be heard."""
    return " ".join("".join(each for each in text.lower() if unicodedata.category(each)[0] != "P").split())


def _word_errors(answer: str, truth: str) -> list[float]:
    import jiwer

    edits = jiwer.process_words(spoken(truth), spoken(answer))
    return [edits.substitutions + edits.deletions + edits.insertions, len(spoken(truth).split())]


def _spearman(rows: np.ndarray) -> float:
    from scipy.stats import rankdata

    return _pearson(rankdata(rows, axis=0))


def _pearson(rows: np.ndarray) -> float:
    """0 where either side is constant."""
    return float(np.corrcoef(rows.T)[0, 1]) if np.ptp(rows, axis=0).all() else 0.0


def _by_query(score: Callable[[np.ndarray, np.ndarray], float]) -> Callable[[np.ndarray], np.ndarray]:
    """Of rows of a query's key, a score and a relevance. A query with nothing relevant scores 0."""

    def units(rows: np.ndarray) -> np.ndarray:
        rows = rows[np.lexsort((-rows[:, 1], rows[:, 0]))]
        queries = np.split(rows, np.flatnonzero(np.diff(rows[:, 0])) + 1)
        return np.array([[score(own[:, 1], own[:, 2].clip(0)) if (own[:, 2] > 0).any() else 0] for own in queries])

    return units


def _ndcg(scores: np.ndarray, gains: np.ndarray) -> float:
    """Rows with equal scores share their gains."""
    discounts = (np.arange(len(gains)) < NDCG_DEPTH) / np.log2(np.arange(len(gains)) + 2)
    ties = np.unique(scores, return_inverse=True)[1]
    shared = (np.bincount(ties, gains) / np.bincount(ties))[ties]
    return float(shared @ discounts / (np.sort(gains)[::-1] @ discounts))


def _reciprocal_rank(scores: np.ndarray, gains: np.ndarray) -> float:
    """A tie counts against the relevant row."""
    return float(1 / (1 + np.sum((scores >= scores[gains > 0].max()) & (gains <= 0))))


def cosine(one: np.ndarray, other: np.ndarray) -> float:
    """The mean, if there are several embeddings."""
    one, other = np.asarray(one, np.float64), np.asarray(other, np.float64)
    norms = np.linalg.norm(one, axis=-1) * np.linalg.norm(other, axis=-1)
    return float(np.mean(np.vecdot(one, other) / norms.clip(1e-300)))


def _scored(answer: Any, truth: tuple[float, float]) -> list[float]:
    """The answer is a score, or a pair's two embeddings."""
    return [truth[0], cosine(*answer) if np.ndim(answer) else answer, truth[1]]


ACCURACY = Metric("accuracy", _same, is_share=True)
MACRO_F1 = Metric("macro_f1", lambda answer, truth: [answer, truth], _macro_f1)
MICRO_F1 = Metric("micro_f1", overlap, _ratio)
ENTITY_F1 = Metric("entity_f1", lambda answer, truth: overlap(truth.snapped(answer), truth.entities), _ratio)
EXACT_MATCH = Metric("exact_match", _exact_match, is_share=True)
WORD_F1 = Metric("f1", _word_f1)
WER = Metric("wer", _word_errors, _ratio, lower_is_better=True)
SPEARMAN = Metric("spearman", _scored, lambda rows: _spearman(rows[:, 1:]), jumps=False)
PEARSON = Metric("pearson", _scored, lambda rows: _pearson(rows[:, 1:]), jumps=False)
NDCG = Metric(f"ndcg@{NDCG_DEPTH}", _scored, units=_by_query(_ndcg))
MRR = Metric("mrr", _scored, units=_by_query(_reciprocal_rank))
PERPLEXITY = Metric(
    "perplexity",
    lambda answer, _: answer,
    lambda rows: float(np.exp(_ratio(rows))),
    jumps=False,
    lower_is_better=True,
    is_relative=True,
)
# Against the reference's answers.
AGREEMENT = Metric("agreement", _same, needs_labels=False, is_share=True)
PIXEL_AGREEMENT = Metric("agreement", lambda one, other: [np.mean(one == other)], needs_labels=False, jumps=False)
RANK_AGREEMENT = Metric("agreement", lambda one, other: [one, other], _spearman, needs_labels=False, jumps=False)
COSINE = Metric("cosine", lambda one, other: [cosine(one, other)], needs_labels=False, jumps=False)
