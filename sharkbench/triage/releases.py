"""Finds the first bad release where no good one is known."""

from pathlib import Path

from sharkbench.pipeline.run import Run
from sharkbench.reproducers.document import Reproducer
from sharkbench.triage.bisect import Bisection, FailureTest, search


def first_bad_release(
    run: Run, folder: Path, reproducer: Reproducer, older: list[str]
) -> tuple[str, str | None, str | None]:
    """Gives a sentence, the last good release and the first bad one. The oldest is tried first: most bugs are old."""
    test, own = FailureTest(run, folder, reproducer, 0), reproducer.toolchain["version"]
    for start, name in enumerate(older):
        judgement = test.judge(name).judgement
        if judgement == "bad":
            others = f", and from {older[0]} until then it fails with other words" * bool(start)
            return f"No good release is known. It already fails so on {name}{others}.", None, None
        if judgement == "good":
            names = [*older[start:], own]
            good, bad = search(names, test.judge)
            found = Bisection(reproducer.kind, names[good], names[bad], names[good + 1 : bad], [], None)
            return str(found), found.last_good, found.first_bad
    return f"No good release is known, back to {older[0]}. {older[-1]} {test.tried[-1].reason}", None, None
