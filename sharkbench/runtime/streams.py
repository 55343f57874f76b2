"""A pool of streams. Each serves one call at a time, and callers that find none free are served in order."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any


class Streams:
    """`open_session` makes a stream's session at its first use, and gets an earlier stream's, if there is one."""

    def __init__(self, open_session: Callable[[Any], Any], count: int) -> None:
        self._open, self._sessions = open_session, dict[int, Any]()
        # The last to be freed is the next to be taken, so a lone caller only ever opens one.
        self._idle, self._waiting = list(range(count))[::-1], deque[SimpleQueue[int]]()
        self._lock, self._opening, self._held = threading.Lock(), threading.Lock(), dict[int, int]()

    @contextmanager
    def taken(self) -> Iterator[Any]:
        """A session. A thread that already holds one gets the same again."""
        thread = threading.get_ident()
        if thread in self._held:
            yield self._sessions[self._held[thread]]
            return
        number = self._held[thread] = self._take()
        try:
            if number not in self._sessions:
                with self._opening:
                    self._sessions[number] = self._open(next(iter(self._sessions.values()), None))
            yield self._sessions[number]
        finally:
            self._free(self._held.pop(thread))

    def reopen(self) -> None:
        """Gives the stream that this thread holds a new session."""
        self._sessions[self._held[threading.get_ident()]] = self._open(None)

    def _take(self) -> int:
        """A semaphore would let a busy caller overtake those that wait, and so stretch their latency without limit."""
        with self._lock:
            if self._idle:
                return self._idle.pop()
            self._waiting.append(turn := SimpleQueue[int]())
        try:
            return turn.get()
        except BaseException:
            with self._lock:
                if turn in self._waiting:
                    self._waiting.remove(turn)
            if not turn.empty():
                self._free(turn.get())
            raise

    def _free(self, number: int) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().put(number)
            else:
                self._idle.append(number)
