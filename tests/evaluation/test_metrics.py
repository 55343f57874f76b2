"""Each metric against its usual library, on the same answers; and the intervals against a known truth."""

import random

import jiwer
import numpy as np
import pytest
import scipy.stats
import seqeval.metrics
import sklearn.metrics
import torch
from torchmetrics.functional.text import squad

from sharkbench.evaluation import metrics
from sharkbench.evaluation.intervals import quality_of
from sharkbench.evaluation.labels import Classes, Entities
from sharkbench.measure.likelihood import likelihood
from tests.rows import TAGS, sentences

RANDOM = np.random.default_rng


def statistics(metric, answers, truths):
    return np.array([metric.statistics(*each) for each in zip(answers, truths, strict=True)], float)


def value(metric, answers, truths):
    return pytest.approx(quality_of(metric, statistics(metric, answers, truths), None).value)


def test_classes():
    answers, truths = RANDOM(0).choice([0, 1, 2, 5], 200), RANDOM(1).choice([0, 1, 2, 3], 200)
    assert sklearn.metrics.accuracy_score(truths, answers) == value(metrics.ACCURACY, answers, truths)
    assert sklearn.metrics.f1_score(truths, answers, average="macro") == value(metrics.MACRO_F1, answers, truths)


def test_several_labels_a_row():
    answers, truths = RANDOM(0).random((2, 200, 4)) < 0.3
    sets = [[frozenset(np.flatnonzero(row)) for row in side] for side in (answers, truths)]
    assert sklearn.metrics.f1_score(truths, answers, average="micro") == value(metrics.MICRO_F1, *sets)
    assert sklearn.metrics.accuracy_score(truths, answers) == value(metrics.ACCURACY, *sets)


def test_entities():
    texts, names, drawn = sentences(200), list(TAGS["id2label"].values()), random.Random(0)
    truths = [drawn.choices(names, [4, 1, 1, 1, 1], k=len(text.split())) for text in texts]
    found = [[tag if drawn.random() < 0.8 else drawn.choice(names) for tag in tags] for tags in truths]

    def in_characters(text, tags):
        words = text.split()
        spans = seqeval.metrics.sequence_labeling.get_entities(tags)
        return [(len(" ".join([*words[:a], ""])), len(" ".join(words[: b + 1])), kind) for kind, a, b in spans]

    labels = [Entities.of(text, " ".join(tags), Classes(names)) for text, tags in zip(texts, truths, strict=True)]
    assert seqeval.metrics.f1_score(truths, found) == value(metrics.ENTITY_F1, map(in_characters, texts, found), labels)


def test_answers_in_words():
    answers = ["The Eiffel Tower.", "in 1,889", "a", "tall iron tower tower", "", "Paris", "l'île"]
    truths = [["eiffel  tower"], ["1889", "in the year 1889"], ["the"], ["an iron tower"], ["x"], [""], ["lîle"]]
    theirs = squad(
        [{"id": str(at), "prediction_text": each} for at, each in enumerate(answers)],
        [{"id": str(at), "answers": {"text": own}} for at, own in enumerate(truths)],
    )
    for metric in (metrics.EXACT_MATCH, metrics.WORD_F1):
        assert theirs[metric.name].item() / 100 == value(metric, answers, truths)


def test_word_error_rate():
    truths = [f"{each.title()}, isn't it?" for each in sentences(50)]
    answers = [
        " ".join(each.split()[1:] + other.split()[:2]) for each, other in zip(truths, sentences(50, 1), strict=True)
    ]
    steps = [jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.Strip(), jiwer.ReduceToListOfListOfWords()]
    expected = jiwer.wer(truths, [*answers[1:], ""], jiwer.Compose(steps), jiwer.Compose(steps))
    assert expected == value(metrics.WER, [*answers[1:], ""], truths)


def test_perplexity():
    rows = [(torch.randn(length, 50) * 4, torch.randint(50, (length,))) for length in (1, 7, 30)]
    found = [likelihood(logits.numpy(), tokens.tolist()) for logits, tokens in rows]
    expected = torch.nn.functional.cross_entropy(*map(torch.cat, zip(*rows, strict=True))).exp().item()
    assert expected == value(metrics.PERPLEXITY, [(each["loss"], each["token_count"]) for each in found], [None] * 3)


def test_correlation_and_ranking():
    gains = RANDOM(0).integers(0, 3, (12, 15)) * (np.arange(12) > 0)[:, None]
    scores = (gains + RANDOM(1).normal(0, 1.5, gains.shape)).round(0)
    order = RANDOM(2).permutation(gains.size)
    answers, truths = scores.ravel()[order], [(at // 15, gains.flat[at]) for at in order]
    assert scipy.stats.spearmanr(scores.flat, gains.flat)[0] == value(metrics.SPEARMAN, answers, truths)
    assert scipy.stats.pearsonr(scores.flat, gains.flat)[0] == value(metrics.PEARSON, answers, truths)
    assert sklearn.metrics.ndcg_score(gains, scores, k=10) == value(metrics.NDCG, answers, truths)
    # With one relevant row a query, average precision is the reciprocal rank.
    only = np.eye(15)[:12]
    expected = sklearn.metrics.label_ranking_average_precision_score(only, scores)
    assert expected == value(metrics.MRR, answers, [(at // 15, only.flat[at]) for at in order])


def test_cosine():
    one, other = RANDOM(0).normal(size=(2, 20, 1, 8))
    expected = 1 - sklearn.metrics.pairwise.paired_cosine_distances(one[:, 0], other[:, 0]).mean()
    assert expected == value(metrics.COSINE, one, other)


@pytest.mark.parametrize(("lost", "gained"), [(0.03, 0), (0.05, 0.02), (0.004, 0.001)])
def test_the_interval_of_an_accuracy_covers_the_truth_95_times_in_100(lost, gained):
    """The first two are a loss of 3 points, on 1,000 rows."""
    found, drawn = [], RANDOM(0)
    for _ in range(1000):
        kinds = drawn.choice(4, (1000, 1), p=[lost, gained, 0.1, 0.9 - lost - gained])
        found.append(quality_of(metrics.ACCURACY, np.isin(kinds, (1, 3)) * 1.0, np.isin(kinds, (0, 3)) * 1.0))
    assert 0.93 <= np.mean([each.low <= gained - lost <= each.high for each in found]) <= 0.98
    assert lost < 0.03 or np.mean([each.high < 0 for each in found]) > 0.9


def test_the_bootstrap_covers_the_truth_too(monkeypatch):
    monkeypatch.setattr("sharkbench.evaluation.intervals.MAX_RESAMPLES", 100)
    covered, drawn = [], RANDOM(0)
    for _ in range(300):
        words = drawn.integers(5, 30, 200)
        errors = drawn.binomial(words, 0.1)
        own, reference = (np.stack([each, words], 1) for each in (errors + drawn.binomial(words, 0.03), errors))
        found = quality_of(metrics.WER, own, reference)
        covered.append(found.low <= 0.03 <= found.high)
    assert 0.93 <= np.mean(covered) <= 1


@pytest.mark.parametrize("metric", [metrics.ACCURACY, metrics.WORD_F1])
def test_a_few_rows_that_all_agree_prove_little(metric):
    found = quality_of(metric, *[np.array([[1.0], [0.0]] * 10)] * 2)
    assert found.low < -0.1 and found.high > 0.1
