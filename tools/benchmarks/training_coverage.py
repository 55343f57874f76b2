"""Writes the suite's part of docs/training.md, and its rows as docs/training-coverage.csv.

tools/run nightly --suite training --status-only --jobs 2 --recipe tuned --json tuned.json
.venv/bin/python tools/benchmarks/training_coverage.py tuned.json

Runs with --recipe stock may be given too. A run takes over an hour on 2 cores, so it may be made in shards. With
--add, the rows that the runs lack are kept. Of two Results for one Case, the later counts.
"""

from coverage import PAGE, Tally, gather, grouped, setting_of
from speed_report import filled

TRAINING, ROWS = PAGE.with_name("training.md"), PAGE.with_name("training-coverage.csv")


def main() -> None:
    rows, environment = gather(__doc__, TRAINING, ROWS, "train")
    tally = Tally(rows)
    section = f"""{setting_of(environment)}, on {environment["cpu"]}.

{tally.table()}

These run in PyTorch, and fail:

{tally.failures()}

These could not be built:

{grouped(tally.unbuilt, "fault", "cause")}"""
    TRAINING.write_text(filled(TRAINING.read_text(), "coverage", section))


if __name__ == "__main__":
    main()
