"""A suite's Cases, held strictly against the expectations of `sharkbench nightly`. Nothing is timed or recorded."""

import os

import pytest

from sharkbench.report.nights.wording import why_no_pass
from sharkbench.suite.expectations import judge_statuses
from sharkbench.suite.workplace import Attempt, open_workplace


@pytest.fixture(scope="session")
def workplace(plan_and_expectations):
    plan, _ = plan_and_expectations
    with open_workplace(plan.settings, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))) as opened:
        yield opened, opened.survey(list({each.case.target: each.case for each in plan.chosen}.values()))


def test_case(planned, workplace, plan_and_expectations):
    place, survey = workplace
    if refusal := survey.refusals.get(planned.case.target):
        pytest.fail(refusal, pytrace=False)
    outcome = place.attempt(Attempt(planned, survey.toolchain))
    ((expected, finding),) = judge_statuses([outcome], plan_and_expectations[1])
    if finding:
        log = outcome.failure.log if outcome.failure else ""
        pytest.fail(f"{finding.kind}: {finding.text}\nRun it again: {planned.command}\n{log}", pytrace=False)
    if expected:
        pytest.xfail(expected.cause)
    if outcome.state != "ok":
        pytest.skip(why_no_pass(outcome))
    assert outcome.result.check
