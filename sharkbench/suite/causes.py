"""Groups failures by cause. Those that differ only in names and numbers have the same."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sharkbench.errors.symptom import WRONG_NUMBERS, headline, symptom_of
from sharkbench.suite.night import Failure, Outcome


@dataclass(frozen=True)
class Cause:
    stage: str
    text: str
    fault: str | None
    outcomes: list[Outcome]

    @property
    def is_expected(self) -> bool:
        return self.fault is not None


def cause_of(failure: Failure) -> str:
    return WRONG_NUMBERS if failure.is_wrong else symptom_of(failure.error, failure.log)


def by_cause(outcomes: Iterable[Outcome]) -> list[Cause]:
    """Lists the unexpected causes first, and the most frequent of each kind."""
    groups = defaultdict(list)
    for outcome in outcomes:
        if failure := outcome.failure:
            cause = (outcome.expected.cause, outcome.expected.fault) if outcome.expected else (cause_of(failure), None)
            groups[failure.stage, *cause].append(outcome)
    causes = [
        Cause(stage, text if fault or stage != "load" else _shared_error(own) or text, fault, own)
        for (stage, text, fault), own in groups.items()
    ]
    return sorted(causes, key=lambda cause: (cause.is_expected, -len(cause.outcomes), cause.text))


def _shared_error(outcomes: list[Outcome]) -> str | None:
    """Of a mistake in a model or its data, the names and numbers are what has to be corrected."""
    errors = {headline(each.failure.error) for each in outcomes if each.failure}
    return errors.pop() if len(errors) == 1 else None
