"""Outlives a run by a moment, to end its workers and remove its scratch folder however the run ended.

It reads "+GROUP" and "-GROUP" lines from a pipe that only the run holds, so even SIGKILL reaches it, as the end of
that pipe. A suspended worker could not notice by itself. It runs as a script, on the standard library alone.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress


def guard(scratch: str) -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    if groups:
        time.sleep(0.1)  # Lets writes that were under way end.
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    guard(sys.argv[1])
