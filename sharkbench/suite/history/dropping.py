"""Takes runs out of a history."""

from contextlib import ExitStack
from pathlib import Path

import filelock

from sharkbench.errors import RequestError
from sharkbench.suite.history.database import History
from sharkbench.suite.history.naming import KEYWORDS, find_night, night_with_id
from sharkbench.suite.night import Night


def drop_nights(history: History, names: list[str]) -> list[tuple[Night, int]]:
    """Drops all of these runs or none, with their kept files. Gives each with the Cases that it was the baseline of."""
    with ExitStack() as stack, history.writing():
        named = [(find_night if name in KEYWORDS else night_with_id)(history, name) for name in names]
        nights = list({night.id: night for night in named}.values())
        for night in (each for each in nights if not each.finished):
            try:
                lock = stack.enter_context(history.lock_of(night))
            except filelock.Timeout:
                raise RequestError(f"The run {night.id} is still running. Stop it, and drop it then.") from None
            stack.callback(Path(lock.lock_file).unlink, missing_ok=True)
        dropped = [
            (night, sum(night.id in runs.values() for runs in history.baselines(night.machine, night.suite).values()))
            for night in nights
        ]
        for night in nights:
            history.remove(night)
    history.prune()
    return dropped
