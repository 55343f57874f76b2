"""A night as JUnit XML. A Case fails if it has an open regression, and one that did not pass is otherwise skipped."""

import io

from junitparser import Attr, Failure, JUnitXml, Skipped, SystemOut, TestCase, TestSuite

from sharkbench.report.nights import wording
from sharkbench.report.nights.items import Item, by_case, items_of
from sharkbench.suite.night import Outcome
from sharkbench.suite.review import Review
from sharkbench.text import printable


class _Suite(TestSuite):
    id = Attr()


def to_junit(reviews: list[Review]) -> str:
    root, written = JUnitXml("sharkbench"), io.BytesIO()
    for review in reviews:
        night, suite, items = review.night, _Suite(printable(wording.title_of(review))), by_case(items_of(review))
        suite.hostname, suite.id, suite.timestamp = printable(night.machine), printable(night.id), night.started[:19]
        suite.add_testcases([_case(night.suite, each, items.get(each.case_id, [])) for each in review.outcomes])
        suite.append(SystemOut(printable(f"{wording.verdict_of(review)} {wording.comparison_note(review)}")))
        root.append(suite)
    # junitparser would count `skipped` here too, which Jenkins' schema allows only on a <testsuite>.
    for name in ("tests", "failures", "errors"):
        setattr(root, name, sum(getattr(suite, name) for suite in root))
    root.write(written)
    return written.getvalue().decode()


def _case(suite: str, outcome: Outcome, items: list[Item]) -> TestCase:
    """XML cannot hold control characters, so each text is made printable."""
    planned, failure = outcome.planned, outcome.failure
    name = f"{planned.label} [{wording.variant_of(planned.case)}] {outcome.case_id}"
    case = TestCase(printable(name), printable(suite), round(outcome.signals.compile_s or 0, 2))
    said = [f"{item.kind}{', accepted' * (item.state == 'accepted')}: {item.sentence}" for item in items]
    said += [f"{finding.kind}: {finding.text}" for finding in outcome.triage]
    if worse := [item for item in items if item.is_regression]:
        case.append(failed := Failure(printable(worse[0].text), printable(worse[0].kind)))
        failed.text = printable("\n".join([*said, *([failure.error, failure.log] if failure else [])]))
    elif outcome.state != "ok":
        case.append(Skipped(printable(wording.why_no_pass(outcome))))
    case.system_out = printable("\n".join([*said, f"Run it again: {planned.command}"]))
    return case
