"""A closed-loop load test: each client sends its next request as soon as its last is answered."""

import gc
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from sharkbench.measure.clock import Round


@dataclass(frozen=True)
class Stream:
    """Serves one request at a time, in its own thread or else the caller's. Clients cycle through `requests`."""

    requests: Sequence[Callable[[], object]]
    thread: Executor | None = None


def time_under_load(
    streams: Sequence[Stream], clients: int, calls: int, clock: Callable[[], float] = time.perf_counter
) -> Round:
    """Requests wait for a free stream in order of arrival, and their latency includes the wait.

    The clients' first requests all arrive at once, and so are not timed. Every stream stays busy until the last is.
    """
    untimed, lock = -(-clients // len(streams)) * len(streams), threading.Lock()
    waiting = deque((number, clock()) for number in range(clients))
    latencies, marks = list[float](), list[tuple[float, float]]()

    def serve(stream: Stream) -> None:
        while True:
            with lock:
                if len(latencies) >= untimed + calls:
                    return
                number, arrived = waiting.popleft()
            outputs = stream.requests[number % len(stream.requests)]()
            with lock:
                latencies.append((now := clock()) - arrived)
                if len(latencies) in (untimed, untimed + calls):
                    marks.append((time.process_time(), now))
                waiting.append((clients + len(latencies) - 1, now))
            del outputs

    gc.disable()
    try:
        running = [stream.thread.submit(serve, stream) for stream in streams if stream.thread]
        for stream in (stream for stream in streams if not stream.thread):
            serve(stream)
        for each in running:
            each.result()
    finally:
        gc.enable()
    (cpu_started, started), (cpu_ended, ended) = marks
    return Round(latencies[untimed : untimed + calls], cpu_ended - cpu_started, ended - started)
