"""A night as Markdown, short enough for a CI job's summary."""

from sharkbench.report.nights import wording
from sharkbench.suite.causes import by_cause
from sharkbench.suite.review import Listed, Review
from sharkbench.text import markdown_table, markdown_text, printable, some_of

MAX_ROWS, MAX_NAMED, MAX_TEXT = 50, 20, 400


def to_summary(reviews: list[Review]) -> str:
    return "\n\n".join(block for review in reversed(reviews) for block in _blocks(review)) + "\n"


def _blocks(review: Review) -> list[str]:
    outcomes, night = review.outcomes, review.night
    facts = f"{wording.tally(outcomes)} {wording.speed_note(review)} Run {night.id}, on {night.machine}."
    blocks = [
        f"## {markdown_text(wording.title_of(review))}",
        f"**{wording.verdict_of(outcomes)}** {markdown_text(facts)}",
    ]
    if review.findings:
        blocks += ["### Findings", *_listed(review.findings)]
    if review.changes and review.previous:
        blocks += [f"### Since {markdown_text(wording.run_text(review.previous))}", *_listed(review.changes)]
    if triaged := [(outcome, finding) for outcome in outcomes for finding in outcome.triage]:
        blocks += ["### Triage", *_listed(triaged)]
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


def _listed(listed: Listed) -> list[str]:
    rows = [
        [
            f"**{markdown_text(finding.kind)}**" if finding.is_worse else markdown_text(finding.kind),
            markdown_text(f"{outcome.planned.label} on {outcome.result.target}"),
            markdown_text(finding.text[:MAX_TEXT]),
            f"`{outcome.case_id}`",
            _code(outcome.planned.command),
        ]
        for outcome, finding in listed
    ]
    return _table(["what", "model", "how", "Case", "run it again"], rows)


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    rest = [f"The HTML report has the other {len(rows) - MAX_ROWS}."] * (len(rows) > MAX_ROWS)
    return [markdown_table(header, rows[:MAX_ROWS]), *rest]


def _code(text: str) -> str:
    """Inline code. Between backticks nothing can be escaped, so only plain text goes there."""
    is_plain = printable(text) == text and not set(text) & set("`|<>\\\n")
    return f"`{text}`" if is_plain else markdown_text(text)
