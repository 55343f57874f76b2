"""A run on the terminal. What needs a reader comes last, where the eye is."""

from sharkbench.report.nights import wording
from sharkbench.report.nights.items import Item, items_of
from sharkbench.report.table import Table, reproducer_remark
from sharkbench.suite.causes import by_cause
from sharkbench.suite.changes import state_text
from sharkbench.suite.night import Night, Outcome
from sharkbench.suite.review import Review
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
    since, items = f"Since {wording.run_text(review.previous)}" if review.previous else "", items_of(review)
    for state, title in {"change": since, "accepted": "Accepted", "open": "Findings"}.items():
        if lines := [_item_line(item) for item in items if item.state == state]:
            tables.append(Table(title, [], [], lines))
    if lines := [_line(outcome, each.kind, each.text) for outcome in outcomes for each in outcome.triage]:
        tables.append(Table("Triage", [], [], lines))
    remarks = [wording.tally(outcomes), wording.speed_note(review)]
    is_recorded = review.is_recorded and not review.is_comparison
    title = f"Run {night.id}{', accepted' * night.accepted}" if is_recorded else "Summary"
    return [*tables, Table(title, [], [], remarks, wording.verdict_of(review))]


def history_table(nights: list[tuple[Night, tuple[int, int, int], str]]) -> Table:
    """Each run comes with its counts and its flags."""
    rows = [
        [
            night.id,
            night.machine,
            " ".join(filter(None, (night.suite, night.request.shard))),
            night.version,
            *map(str, counts),
            "unfinished" if not night.finished else "accepted" if night.accepted else "",
            flags,
        ]
        for night, counts, flags in nights
    ]
    header = ["run", "machine", "suite", "IREE", "Cases", "ok", "worse", "state", "flags"]
    return Table(counted(len(rows), "run"), header, rows)


def _row(outcome: Outcome) -> list[str]:
    status = state_text(outcome) + ", expected" * bool(outcome.expected)
    signals = [wording.signal_text(outcome, name) for name in SHOWN_SIGNALS]
    speed = wording.speed_text(outcome.race)
    return [outcome.planned.label, outcome.case_id, outcome.result.target, status, *signals, speed]


def _item_line(item: Item) -> str:
    line = _line(item.outcome, item.kind, item.text if item.state == "change" else item.sentence)
    return line + f"\n  {item.outcome.planned.command}{_reproducer(item.outcome)}" * item.is_regression


def _line(outcome: Outcome, kind: str, text: str) -> str:
    return f"{kind}: {outcome.planned.label} on {outcome.result.target} ({outcome.case_id}). {text}"


def _reproducer(outcome: Outcome) -> str:
    return "".join(f"\n  {remark}" for remark in reproducer_remark(outcome.result.reproducer))


def _named(labels: list[str]) -> str:
    return some_of(list(dict.fromkeys(labels)), MAX_NAMED)
