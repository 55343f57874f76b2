"""Sampling against Transformers' logits warpers."""

import numpy as np
import pytest
from scipy import stats

from sharkbench.scenarios.generation.decoding.sampling import BLOCK, Sampling
from tests.support import fit_of, transformers_distribution


def scores_of(size):
    scores = np.random.default_rng(0).normal(0, 3, size).astype(np.float32)
    scores[::7] = -np.inf
    return scores


@pytest.mark.parametrize("temperature", [0.3, 1.0, 4.0])
@pytest.mark.parametrize(("top_k", "top_p"), [(None, None), (40, 1), (0, 0.9), (40, 0.5), (10**6, 0), (1, None)])
def test_the_same_probabilities_on_a_large_vocabulary(temperature, top_k, top_p):
    scores, options = scores_of(150_000), {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    (tokens, weights), found = Sampling(**options).candidates(scores), np.zeros(len(scores))
    found[slice(None) if tokens is None else tokens] = weights / weights.sum()
    assert np.abs(found - transformers_distribution(scores, **options)).sum() < 1e-4


def test_top_k_keeps_a_tie_whole_and_top_p_does_not():
    scores = np.float32([0, 1, 1, 1, 1, 0])
    for options, count in (({"top_k": 2}, 4), ({"top_k": 2, "top_p": 0.6}, 3)):
        tokens, _ = Sampling(1.0, **options).candidates(scores)
        assert len(tokens) == count == np.count_nonzero(transformers_distribution(scores, 1.0, **options))


@pytest.mark.parametrize("cuts", [{}, {"top_k": 30, "top_p": 0.9}])
def test_draws_follow_the_distribution_and_a_wrong_temperature_shows(cuts):
    scores = scores_of(2 * BLOCK + 100)
    expected = transformers_distribution(scores, 1.5, **cuts)

    def draws(temperature):
        sample = Sampling(temperature, seed=0, **cuts).sampler()
        return [sample(scores) for _ in range(3000)]

    assert fit_of(draws(1.5), expected) > 0.01
    assert fit_of(draws(1.25), expected) < 1e-6


def test_neighbouring_seeds_are_independent():
    first = [Sampling(1.0, seed=seed).sampler()(np.zeros(8, np.float32)) for seed in range(800)]
    assert stats.chisquare(np.bincount(first)).pvalue > 0.01


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("temperature", [0, 1e-300, np.float32(1e-30)])
def test_a_temperature_near_zero_is_greedy(temperature):
    assert Sampling(temperature, top_p=0.9).sampler()(scores_of(99)) == scores_of(99).argmax()


@pytest.mark.filterwarnings("error")
def test_no_temperature_brings_a_banned_token_back():
    sample = Sampling(1e300, seed=0).sampler()
    assert {sample(np.float32([-np.inf, 0, -np.inf, -50])) for _ in range(50)} == {1, 3}
    assert sample(np.float32([0, np.inf, 0])) == 1
