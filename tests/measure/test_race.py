from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sharkbench.errors import StageError
from sharkbench.measure.clock import Round, peak_memory, time_round
from sharkbench.measure.race import RacePlan, Startup, plan_rounds, race


class Scripted:
    def __init__(self, name, events, fail_at=None):
        self.name, self.events, self.fail_at = name, events, fail_at

    def start(self):
        self.events.append(("start", self.name))
        return Startup(1, 1)

    def time(self, calls):
        self.events.append(("time", self.name))
        if self.events.count(("time", self.name)) == self.fail_at:
            raise StageError("bench", "crashed")
        return Round([1.0] * calls, calls, calls)

    def peak_memory(self):
        return 1

    def stop(self):
        self.events.append(("stop", self.name))


def run(plan, **fail_at):
    events = []
    timings = race({name: Scripted(name, events, fail_at.get(name)) for name in "abc"}, plan)
    return events, timings


def test_every_engine_takes_every_place_equally_often_in_fresh_processes():
    events, timings = run(RacePlan(sets=3, calls_per_round=[2, 2, 1]))
    order = [name for kind, name in events if kind == "time"]
    assert set(Counter((index % 3, name) for index, name in enumerate(order)).values()) == {3}
    assert events.count(("start", "a")) == 3
    assert timings["a"].samples == [[[1, 1], [1, 1], [1]]] * 3


def test_in_blocks_only_one_engine_is_loaded():
    events, _ = run(RacePlan(sets=2, calls_per_round=[1, 1], in_blocks=True))
    assert [kind for kind, _ in events] == ["start", "time", "time", "stop"] * 6
    assert "".join(name for kind, name in events if kind == "start") == "abcbca"


def test_the_others_go_on_when_one_fails():
    events, timings = run(RacePlan(sets=3, calls_per_round=[1, 1]), b=3)
    assert timings["b"].error.message == "crashed"
    assert events.count(("time", "b")) == 3
    assert len(timings["a"].samples) == len(timings["c"].samples) == 3


@given(st.lists(st.floats(1e-6, 100), min_size=1, max_size=4), st.integers(1, 5000))
def test_the_plan_has_exactly_the_calls_asked_for(seconds, iterations):
    rounds = plan_rounds(seconds, iterations)
    assert sum(rounds) == iterations
    assert min(rounds) >= max(max(rounds) - 1, 1)


def test_shorter_rounds_cut_the_same_calls_finer():
    assert plan_rounds([0.005, 0.005], 60) == [10] * 6
    assert plan_rounds([0.005, 0.005], 60, round_seconds=0.015) == [3] * 20


def test_the_first_call_after_waking_is_discarded():
    now, durations = [0.0], iter([100, 1, 2, 3])

    def call():
        now[0] += next(durations)

    assert time_round(call, 3, clock=lambda: now[0]).seconds == [1, 2, 3]


@pytest.mark.slow
def test_peak_memory_sees_a_known_allocation():
    size = peak_memory() + 50_000_000
    np.ones(size, np.uint8)
    assert peak_memory() >= size
