"""A night as JUnit XML. A Case fails if it got worse, and one that did not pass is otherwise skipped."""

from xml.etree import ElementTree

from sharkbench.report.nights import wording
from sharkbench.suite.night import Outcome
from sharkbench.suite.review import Review
from sharkbench.text import printable


def to_junit(reviews: list[Review]) -> str:
    root = ElementTree.Element("testsuites", name="sharkbench")
    for review in reviews:
        night = review.night
        suite = _add(root, "testsuite", name=wording.title_of(review), hostname=night.machine, id=night.id)
        suite.set("timestamp", night.started[:19])
        for outcome in review.outcomes:
            _add_case(suite, night.suite, outcome)
    for element in (root, *root):
        for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(name, str(sum(1 for _ in element.iter(tag))))
    del root.attrib["skipped"]  # Jenkins' schema allows it only on a <testsuite>.
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _add_case(suite: ElementTree.Element, suite_name: str, outcome: Outcome) -> None:
    planned, failure = outcome.planned, outcome.failure
    name = f"{planned.label} [{wording.variant_of(planned.case)}] {outcome.case_id}"
    case = _add(suite, "testcase", classname=suite_name, name=name, time=f"{outcome.signals.compile_s or 0:.2f}")
    said = [f"{finding.kind}: {finding.text}" for finding in (*outcome.findings, *outcome.triage)]
    if worse := [finding for finding in outcome.findings if finding.is_worse]:
        details = "\n".join([*said, *([failure.error, failure.log] if failure else [])])
        _add(case, "failure", details, type=worse[0].kind, message=worse[0].text)
    elif outcome.state != "ok":
        _add(case, "skipped", message=wording.why_no_pass(outcome))
    _add(case, "system-out", "\n".join([*said, f"Run it again: {planned.command}"]))


def _add(parent: ElementTree.Element, tag: str, text: str = "", /, **attributes: str) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    element.text = printable(text) or None
    return element
