from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sharkbench.suite.causes import by_cause
from sharkbench.suite.changes import changes_between
from sharkbench.suite.expectations import judge_statuses, open_expectations, update_expectations
from tests.nights import made_up

FILE = """# Our team's.
[[expected_failures]]
cause = "It breaks."  # Reported upstream.
stage = "compile"
fault = "iree"
error = "broke"
targets = ["cpu", "vulkan"]
models = ["m", "other"]
"""


def kinds(findings):
    return [(finding.kind, finding.is_worse) for finding in findings if finding]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "expected.toml").write_text(FILE)
    return tmp_path / "expected.toml"


@pytest.mark.parametrize(
    ("outcome", "found"),
    [
        (made_up("m", "failed"), []),
        (made_up("m", "failed", case={"target": "cpu:x86-64-v3"}), []),
        (made_up("m", "fallback", case={"recipe": "tuned"}), []),
        (made_up("m", "skipped"), []),
        (made_up("m"), [("unexpected pass", False)]),
        (made_up("m", "compiled"), [("unexpected pass", False)]),
        (made_up("m", "failed", error="otherwise"), [("new failure", True)]),
        (made_up("m", "wrong"), [("another stage", True)]),
        (made_up("m", "failed", case={"precision": "fp16"}), [("new failure", True)]),
        (made_up("new", "fallback", case={"recipe": "tuned"}), [("new fallback", True)]),
    ],
)
def test_statuses_are_held_strictly(file, outcome, found):
    assert kinds(finding for _, finding in judge_statuses([outcome], open_expectations(str(file), None))) == found


def test_an_update_keeps_comments_and_what_the_run_did_not_try(file):
    update_expectations(file, [made_up("m", "failed"), made_up("other", "skipped")])
    assert file.read_text() == FILE
    expectations = update_expectations(file, [made_up("m"), made_up("new", "failed")])
    assert "# Our team's." in file.read_text() and "# Reported upstream." in file.read_text()
    untried = [made_up("m", "failed", case=case) for case in ({"target": "vulkan"}, {"recipe": "tuned"})]
    outcomes = [*untried, made_up("other", "failed"), made_up("new", "failed")]
    assert [expected.cause for expected, _ in judge_statuses(outcomes, expectations)] == ["It breaks."] * 4


def test_an_expectation_with_no_message_excuses_only_wrong_numbers(file):
    file.write_text(vague := FILE.replace('error = "broke"\n', ""))
    ((_, finding),) = judge_statuses([made_up("m", "failed")], open_expectations(str(file), None))
    assert finding.is_worse and "--update-expectations" in finding.text
    updated = update_expectations(file, [made_up("m", "failed")])
    (met, _), (_, new) = (
        judge_statuses([made_up("m", "failed", error=each)], updated)[0] for each in ("it broke", "no")
    )
    assert (met.cause, met.fault, new.is_worse) == ("It breaks.", "iree", True)

    file.write_text(vague.replace('"compile"', '"check"'))
    outcomes = [made_up("m", "wrong"), made_up("other", "failed", "check")]
    assert [bool(met) for met, _ in judge_statuses(outcomes, open_expectations(str(file), None))] == [True, False]


OUTCOMES = st.builds(
    made_up,
    st.sampled_from(["m", "other", 'odd "name"\\']),
    st.sampled_from(["ok", "failed", "wrong", "skipped"]),
    st.sampled_from(["lower", "compile"]),
    st.sampled_from(["it broke", "12", "bad %3 in <4x4xf32>\nmore", "lacks 1 of this model's ops:\n  aten.x, in a"]),
    case=st.fixed_dictionaries({"target": st.sampled_from(["cpu", "vulkan", "cuda"])}),
)


@settings(max_examples=40)
@given(st.lists(st.lists(OUTCOMES, unique_by=lambda each: each.case_id, max_size=5), max_size=3))
def test_after_an_update_the_run_has_no_finding(tmp_path_factory, runs):
    (file := tmp_path_factory.mktemp("update") / "expected.toml").write_text(FILE)
    for outcomes in runs:
        assert kinds(finding for _, finding in judge_statuses(outcomes, update_expectations(file, outcomes))) == []


def test_failures_that_differ_in_particulars_have_one_cause():
    errors = [
        "error: 'func.func' op exceeded stack allocation limit of 32768 bytes for function. Got 196608 bytes",
        "error: 'func.func' op exceeded stack allocation limit of 32768 bytes for function. Got 65536 bytes",
        "error: failed to legalize 'torch.aten.cos' of %12 : tensor<2x16xf32>",
        "error: failed to legalize 'torch.aten.cos' of %arg0 : tensor<8xf32>",
        "error: failed to legalize 'torch.aten.sin' of %arg0 : tensor<8xf32>",
        "IREE does not support 1 of this model's ops:\n  aten.any.dim, in layer.0",
        "IREE does not support 2 of this model's ops:\n  aten.any.dim, in head\n  aten.z, in head",
        "IREE does not support 1 of this model's ops:\n  aten.z, in head",
    ]
    causes = by_cause(made_up(str(number), "failed", error=error) for number, error in enumerate(errors))
    groups = sorted("".join(each.planned.label for each in cause.outcomes) for cause in causes)
    assert groups == ["01", "23", "4", "56", "7"]


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        (made_up("m", "wrong"), made_up("m"), [("now passes", False)]),
        (made_up("m"), made_up("m", "failed"), [("new failure", True)]),
        (made_up("m"), made_up("m", "skipped"), [("no longer runs", True)]),
        (made_up("m"), made_up("m", "compiled"), [("no longer runs", True)]),
        (made_up("m", "fallback"), made_up("m", "failed"), [("no longer runs", True)]),
        (made_up("m", "failed"), made_up("m", "skipped"), [("now skipped", False)]),
        (made_up("m", "failed"), made_up("m", "wrong"), [("another stage", True)]),
        (made_up("m", dispatches=100), made_up("m", dispatches=101), [("small change", False)]),
        (made_up("m", dispatches=100), made_up("m", dispatches=120), [("dispatches up", True)]),
        (made_up("m", scratch_bytes=10**6), made_up("m", scratch_bytes=0), [("scratch memory down", False)]),
        (made_up("m", relative_error=1e-6), made_up("m", relative_error=5e-5), [("numerical error up", True)]),
        (made_up("m", relative_error=1e-6, compile_s=1), made_up("m", relative_error=1.1e-6, compile_s=9), []),
    ],
)
def test_changes_between_two_runs(before, after, found):
    assert kinds(changes_between(before, after)) == found


def test_a_change_names_the_release_before_it():
    passed = made_up("m")
    passed = passed.updated(result=replace(passed.result, toolchain={"version": "3.9.0"}))
    (finding,) = changes_between(passed, made_up("m", "failed"))
    assert finding.text == "Passed on 3.9.0; now fails to compile: it broke"
