"""A run on the terminal. What needs a reader comes last, where the eye is."""

from sharkbench.report.nights import wording
from sharkbench.report.table import Table, reproducer_remark
from sharkbench.suite.causes import by_cause
from sharkbench.suite.changes import state_text
from sharkbench.suite.night import Night, Outcome
from sharkbench.suite.review import Listed, Review
from sharkbench.text import counted, some_of

MAX_NAMED = 12
SHOWN_SIGNALS = ("dispatches", "error")


def review_tables(review: Review) -> list[Table]:
    outcomes, night = review.outcomes, review.night
    header = ["model", "Case", "target", "status", *SHOWN_SIGNALS, "speed-up"]
    rows = [_row(outcome) for outcome in outcomes]
    again = ("Run a Case again, with its own id and target, as in:", outcomes[0].planned.command)
    tables = [Table(f"{wording.title_of(review)}, on {night.machine}", header, rows, command=again)]
    if causes := by_cause(outcomes):
        lines = [
            f"{'expected' if cause.is_expected else 'unexpected'}, at {cause.stage}: {cause.text}\n"
            f"  {_named([outcome.planned.label for outcome in cause.outcomes])}{_reproducer(cause.outcomes[0])}"
            for cause in causes
        ]
        tables.append(Table("Failures by cause", [], [], lines))
    if review.changes and review.previous:
        tables.append(Table(f"Since {wording.run_text(review.previous)}", [], [], _lines(review.changes)))
    if review.findings:
        tables.append(Table("Findings", [], [], _lines(review.findings, with_commands=True)))
    if triaged := [(outcome, finding) for outcome in outcomes for finding in outcome.triage]:
        tables.append(Table("Triage", [], [], _lines(triaged)))
    remarks = [wording.tally(outcomes), wording.speed_note(review)]
    is_recorded = not (review.is_comparison or night.request.cases)
    title = f"Run {night.id}{', accepted' * night.accepted}" if is_recorded else "Summary"
    return [*tables, Table(title, [], [], remarks, wording.verdict_of(outcomes))]


def history_table(nights: list[tuple[Night, tuple[int, int, int]]]) -> Table:
    rows = [
        [
            night.id,
            night.machine,
            " ".join(filter(None, (night.suite, night.request.shard))),
            night.version,
            *map(str, counts),
            "unfinished" if not night.finished else "accepted" if night.accepted else "",
        ]
        for night, counts in nights
    ]
    header = ["run", "machine", "suite", "IREE", "Cases", "ok", "worse", "state"]
    return Table(counted(len(rows), "run"), header, rows)


def _row(outcome: Outcome) -> list[str]:
    status = state_text(outcome) + ", expected" * bool(outcome.expected)
    signals = [wording.signal_text(outcome, name) for name in SHOWN_SIGNALS]
    speed = wording.speed_text(outcome.race)
    return [outcome.planned.label, outcome.case_id, outcome.result.target, status, *signals, speed]


def _lines(listed: Listed, with_commands: bool = False) -> list[str]:
    return [
        f"{finding.kind}: {outcome.planned.label} on {outcome.result.target} ({outcome.case_id}). {finding.text}"
        + f"\n  {outcome.planned.command}" * (with_commands and finding.is_worse)
        + _reproducer(outcome) * (with_commands and finding.is_worse)
        for outcome, finding in listed
    ]


def _reproducer(outcome: Outcome) -> str:
    return "".join(f"\n  {remark}" for remark in reproducer_remark(outcome.result.reproducer))


def _named(labels: list[str]) -> str:
    return some_of(list(dict.fromkeys(labels)), MAX_NAMED)
