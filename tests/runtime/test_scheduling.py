"""The calling thread's policy during a call, and after it."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sharkbench.runtime.scheduling import never_preempting


@pytest.mark.parametrize(("own", "during"), [(os.SCHED_OTHER, os.SCHED_BATCH), (os.SCHED_IDLE, os.SCHED_IDLE)])
def test_the_policy_is_put_back_even_after_an_error(own, during):
    def policies():
        os.sched_setscheduler(0, own, os.sched_param(0))
        with suppress(ValueError), never_preempting():
            inside = os.sched_getscheduler(0)
            raise ValueError
        return inside, os.sched_getscheduler(0)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(policies).result() == (during, own)
