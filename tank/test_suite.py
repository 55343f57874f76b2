"""A suite's Cases, checked strictly against the expectations of `sharkbench nightly`. Nothing is timed or recorded."""

import os

import pytest

from sharkbench.report.nights.wording import why_no_pass
from sharkbench.suite.execution.tasks import BuildTask
from sharkbench.suite.execution.worker import open_worker
from sharkbench.suite.expectations import judge_statuses


@pytest.fixture(scope="session")
def worker_and_info(plan_and_expectations):
    plan, _ = plan_and_expectations
    with open_worker(plan.settings, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))) as opened:
        yield opened, opened.describe(list({each.case.target: each.case for each in plan.chosen}.values()))


def test_case(planned, worker_and_info, plan_and_expectations):
    worker, info = worker_and_info
    if refusal := info.refusals.get(planned.case.target):
        pytest.fail(refusal, pytrace=False)
    outcome = worker.execute(BuildTask(planned, info.toolchain))
    ((expected, finding),) = judge_statuses([outcome], plan_and_expectations[1])
    if finding:
        log = outcome.failure.log if outcome.failure else ""
        pytest.fail(f"{finding.kind}: {finding.text}\nRun it again: {planned.command}\n{log}", pytrace=False)
    if expected:
        pytest.xfail(expected.cause)
    if outcome.state != "ok":
        pytest.skip(why_no_pass(outcome))
    assert outcome.result.check
