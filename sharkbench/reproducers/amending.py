"""Adds what `bisect` found to a reproducer that has been written."""

import tempfile
from dataclasses import replace
from pathlib import Path

from sharkbench.files import describe_file
from sharkbench.reproducers.document import DOCUMENT_FILE, REPORT_FILE, Reproducer
from sharkbench.reproducers.report import with_bisected


def add_bisected(folder: Path, sentence: str, last_good: str | None = None, first_bad: str | None = None) -> None:
    """A report that someone has edited is left as it is.

    Each file is replaced and not written into, since a copy may share it with the cache.
    """
    reproducer = replace(Reproducer.open(folder), bisected=sentence, last_good=last_good, first_bad=first_bad)
    report, names = folder / REPORT_FILE, [DOCUMENT_FILE]
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as name:
        staging = Path(name)
        # Release 0.1.0 stored no hashes, and one more line takes nothing away.
        if report.is_file() and reproducer.hashes.get(REPORT_FILE) in (None, describe_file(report)):
            text = with_bisected(report.read_text(encoding="utf-8"), reproducer)
            (staging / REPORT_FILE).write_text(text, encoding="utf-8")
            hashes = reproducer.hashes and reproducer.hashes | {REPORT_FILE: describe_file(staging / REPORT_FILE)}
            reproducer, names = replace(reproducer, hashes=hashes), [REPORT_FILE, *names]
        reproducer.save(staging)
        for each in names:
            (staging / each).replace(folder / each)
