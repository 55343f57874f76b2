import math

import numpy as np
import pytest

from sharkbench.measure.change import LOOKS, Rule, judge_change
from sharkbench.measure.statistics import log_ratios

RULE = Rule(cases=300)


def racer(random, slower=1.0, noise=0.03, load=1.0):
    def race(sets):
        luck = np.exp(random.normal(0, noise, (sets, 1, 1)))
        old = load * np.exp(random.normal(0, 0.02, (2, sets, 6, 3)))
        return log_ratios((old[0] * luck * slower).tolist(), old[1].tolist())

    return race


@pytest.mark.parametrize(("noise", "load"), [(0.03, 1), (0.15, 1), (0.03, 3)], ids=["noise", "much", "slow night"])
def test_equal_modules_raise_no_alarm(noise, load):
    random = np.random.default_rng(0)
    judged = {judge_change(racer(random, noise=noise, load=load), RULE).judgement for _ in range(100)}
    assert not judged & {"slower", "faster"}


@pytest.mark.parametrize(("slower", "judgement"), [(1.1, "slower"), (1 / 1.1, "faster"), (1.02, "equal")])
def test_a_lasting_step_is_found_unless_it_is_too_small_to_count(slower, judgement):
    random = np.random.default_rng(1)
    assert {judge_change(racer(random, slower), RULE).judgement for _ in range(20)} == {judgement}


def test_a_noisy_machine_is_raced_for_longer_and_a_quiet_one_is_not():
    random = np.random.default_rng(4)
    quiet, noisy = ([judge_change(racer(random, 1.1, noise), RULE) for _ in range(40)] for noise in (0.01, 0.08))
    assert {len(change.second) for change in quiet} == {LOOKS[0]}
    assert sum(change.judgement == "slower" for change in noisy) >= 36


def test_a_spike_makes_a_suspect_and_the_second_race_clears_it():
    spiked = iter([racer(np.random.default_rng(2), 2.0), *[racer(np.random.default_rng(3))] * len(LOOKS)])
    change = judge_change(lambda sets: next(spiked)(sets), RULE)
    assert (change.judgement, bool(change.second)) == ("equal", True)


def test_more_cases_need_more_evidence():
    def race(sets):
        return [-math.log(1.1) + 0.2 * (-1) ** number for number in range(sets)]

    assert judge_change(race, Rule(cases=1)).judgement == "slower"
    assert judge_change(race, Rule(cases=1000)).judgement == "unclear"
