"""A night as Markdown, short enough for a CI job's summary."""

from dataclasses import replace

from sharkbench.report.nights import wording
from sharkbench.report.nights.advice import next_steps
from sharkbench.report.nights.items import Item, items_of
from sharkbench.suite.causes import by_cause
from sharkbench.suite.night import Outcome
from sharkbench.suite.review import Review
from sharkbench.text import markdown_table, markdown_text, printable, some_of

MAX_ROWS, MAX_NAMED, MAX_TEXT = 50, 20, 400
HEADER = ["what", "model", "how", "Case", "run it again"]


def to_summary(reviews: list[Review]) -> str:
    return "\n\n".join(block for review in reversed(reviews) for block in _blocks(review)) + "\n"


def _blocks(review: Review) -> list[str]:
    outcomes, night, items = review.outcomes, review.night, items_of(review)
    run = (
        f"Run {night.id}, on {night.machine}, began at {wording.time_of(night)}{', and is accepted' * night.accepted}."
    )
    facts = [wording.tally(outcomes), wording.speed_note(review), run, wording.comparison_note(review)]
    blocks = [
        f"## {markdown_text(wording.title_of(review))}",
        f"**{wording.verdict_of(review)}** {markdown_text(' '.join(facts))}",
    ]
    if steps := next_steps(review, items):
        blocks.append("\n".join(f"- {markdown_text(purpose)}: {_code(command)}" for purpose, command in steps))
    since = f"Since {wording.run_text(review.previous)}" if review.previous else ""
    for state, title in {"open": "Findings", "accepted": "Accepted", "change": since}.items():
        if own := [item for item in items if item.state == state]:
            blocks += [f"### {markdown_text(title)}", *_table(HEADER, list(map(_item_row, own)))]
    if triaged := [_row(outcome, each.kind, each.text[:MAX_TEXT]) for outcome in outcomes for each in outcome.triage]:
        blocks += ["### Triage", *_table(HEADER, triaged)]
    rows = [
        [
            cause.stage,
            markdown_text(cause.text),
            markdown_text(f"yes: {cause.fault}") if cause.fault else "**no**",
            str(len(cause.outcomes)),
            markdown_text(some_of([each.planned.label for each in cause.outcomes], MAX_NAMED)),
        ]
        for cause in by_cause(outcomes)
    ]
    if rows:
        blocks += ["### Failures by cause", *_table(["stage", "cause", "expected", "Cases", "models"], rows)]
    return blocks


def _item_row(item: Item) -> list[str]:
    short = replace(item, text=item.text[:MAX_TEXT])
    return _row(item.outcome, item.kind, short.text if item.state == "change" else short.sentence, item.is_regression)


def _row(outcome: Outcome, kind: str, text: str, is_bold: bool = False) -> list[str]:
    return [
        f"**{markdown_text(kind)}**" if is_bold else markdown_text(kind),
        markdown_text(f"{outcome.planned.label} on {outcome.result.target}"),
        markdown_text(text),
        f"`{outcome.case_id}`",
        _code(outcome.planned.command),
    ]


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    rest = [f"The HTML report has the other {len(rows) - MAX_ROWS}."] * (len(rows) > MAX_ROWS)
    return [markdown_table(header, rows[:MAX_ROWS]), *rest]


def _code(text: str) -> str:
    """Inline code. Between backticks nothing can be escaped, so only plain text goes there."""
    is_plain = printable(text) == text and not set(text) & set("`|<>\\\n")
    return f"`{text}`" if is_plain else markdown_text(text)
