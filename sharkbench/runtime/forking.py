"""A forked process has its parent's memory, and none of its threads. So it may neither use nor close IREE's objects."""

import ctypes
import logging  # noqa: F401 (Its own fork handler takes a lock. Registered before ours, it runs after ours has waited.)
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

# A fork goes ahead after this, so that it cannot deadlock with a thread that waits for it.
MAX_DELAY_SECONDS = 60

_left_to_parent: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_held_over_fork: list[Any] = []
_preparations: list[weakref.WeakMethod] = []
_busy_threads: list[int] = []
_changed = threading.Condition()


def keep_for_ever(value: object) -> None:
    """It is not even freed at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def leave_to_parent(value: object) -> None:
    """No forked process will free it, which could wait for a thread or a lock that the fork left behind."""
    _left_to_parent[id(value)] = value


@contextmanager
def delaying_forks() -> Iterator[None]:
    """For work that takes locks which a child would need too, such as those of imports."""
    with _changed:
        _busy_threads.append(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _busy_threads.remove(threading.get_ident())
            _changed.notify_all()


def before_each_fork(method: Callable[[], None]) -> None:
    """For as long as its object lives."""
    _preparations.append(weakref.WeakMethod(method))


def _hold() -> None:
    _held_over_fork.extend(reference() for reference in _left_to_parent.valuerefs())


def _before_fork() -> None:
    _preparations[:] = [each for each in _preparations if each()]
    for prepare in filter(None, (each() for each in _preparations)):
        with suppress(Exception):  # Such as of weights that were overwritten, which the child's call will report.
            prepare()
    _changed.acquire()
    _changed.wait_for(lambda: set(_busy_threads) <= {threading.get_ident()}, MAX_DELAY_SECONDS)
    _hold()  # The child drops what only other threads held, before its handlers run.


def _in_parent() -> None:
    _held_over_fork.clear()
    _changed.release()


def _in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _busy_threads[:] = [each for each in _busy_threads if each == threading.get_ident()]
    _hold()
    if _held_over_fork:
        keep_for_ever(_held_over_fork.copy())
    _held_over_fork.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
