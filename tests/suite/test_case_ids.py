"""A night knows a Case by its request, and a reproducer by that with its shapes filled in. Either id works."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.suite.commands import good_run, triage_commands
from sharkbench.suite.history.database import open_history
from sharkbench.suite.history.naming import find_case
from tests.nights import build_folder, invoke, invoke_for_json, made_up, record


def test_the_id_in_a_reproducers_report_finds_its_case_also_after_a_later_night(bert_artifact, tmp_path):
    crashing = build_folder(tmp_path / "build", {"*func*": "kill -SEGV $$"})
    night = ("nightly", bert_artifact, "--iree", crashing, "--status-only")
    (failed,) = invoke_for_json(tmp_path, *night, status=1)["results"]
    reported = re.search(r"\*\*Case:\*\* (\w+)", Path(failed["reproducer"], "REPORT.md").read_text())[1]
    assert reported != failed["case_id"]
    assert failed["case_id"] in invoke(*night, "--case", reported, status=1).stdout
    with open_history() as history:
        first, outcome = find_case(history, reported, None)
        later = record(history, 36_500, [made_up("m").updated(planned=outcome.planned)])
        assert find_case(history, reported, None)[0] == later
        pinned = shlex.split(triage_commands(first, outcome, None)["reduce"])[1:-1]
        assert invoke_for_json(tmp_path, *pinned, tmp_path / "small")["symptom"]
        history.blobs.remove_all_but(set())
        assert find_case(history, reported, first.id) == (first, outcome)


def test_a_named_run_decides_between_two_requests_for_one_case():
    filled = Case("m", task="fill-mask", batch_size=1)
    outcomes = [made_up("m", "failed", case=case).updated(filled=filled) for case in ({}, {"batch_size": 1})]
    with open_history() as history:
        nights = [record(history, day, [outcome]) for day, outcome in enumerate(outcomes)]
        assert find_case(history, filled.id, nights[0].id) == (nights[0], outcomes[0])
        assert find_case(history, filled.id, None) == (nights[1], outcomes[1])
        with pytest.raises(RequestError, match="has no Case"):
            find_case(history, outcomes[1].case_id, nights[0].id)


def test_bisect_starts_at_the_last_pass_or_else_at_the_fix():
    states = ("wrong", "ok", "ok", "compiled", "wrong", "ok")
    with open_history() as history:
        nights = [record(history, day, [made_up("m", state)]) for day, state in enumerate(states)]
        known = {night.id: night for night in nights}
        found = [
            good_run(nights[day], made_up("m", "wrong"), history.states(made_up("m").case_id), known) for day in (0, 4)
        ]
    assert found == [nights[1], nights[2]]
    wrong = made_up("m", "wrong")
    assert triage_commands(nights[4], wrong, nights[2])["bisect"] == (
        f"sharkbench bisect {wrong.case_id} --run {nights[4].id} --good 3.15.0rc2 --bad 3.15.0rc4"
    )
    assert list(triage_commands(nights[4], wrong, None)) == ["locate", "reduce"]
    unrecorded = wrong.updated(result=replace(wrong.result, reproducer="/its folder"))
    assert triage_commands(nights[4], unrecorded, None, is_recorded=False)["locate"] == (
        "sharkbench locate '/its folder' --iree 3.15.0rc4"
    )
