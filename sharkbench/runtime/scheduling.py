"""Keeps the calling thread out of the way of IREE's workers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def never_preempting() -> Iterator[None]:
    """A worker wakes the caller, which would take its core and spin for it until the scheduler's next tick.

    Linux lets no thread under SCHED_BATCH preempt on waking. Any other policy than the usual is the user's choice.
    """
    is_changed = False
    with suppress(AttributeError, OSError):  # Other systems and some sandboxes have no such policy.
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            is_changed = True
    try:
        yield
    finally:
        if is_changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
