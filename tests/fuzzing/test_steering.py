"""Causes, and how known ones steer."""

import numpy as np

from sharkbench.errors import TIME
from sharkbench.errors.symptom import WRONG_NUMBERS
from sharkbench.fuzzing.findings import FindingsFolder, FuzzFinding, Trigger
from sharkbench.fuzzing.steering import Known, cause_of
from sharkbench.sources.fuzz.program import SETS, FuzzProgram, Leaf, Statement


def chain(*ops, traits=()):
    statements = (Statement(f"v{n + 1}", op, "{0}", (f"v{n}",), "exact", traits) for n, op in enumerate(ops))
    return FuzzProgram((Leaf("v0", (np.zeros(2),) * SETS),), tuple(statements), (f"v{len(ops)}",))


def finding_of(program):
    return FuzzFinding(
        status="wrong",
        stage="check",
        cause=cause_of("check", WRONG_NUMBERS, None, program),
        symptom=WRONG_NUMBERS,
        error="",
        options={},
        model="",
        program=program.body,
        triggers=[Trigger(features=sorted(program.features))],
        iree="",
        found="",
    )


REDUCED = chain("pad", "sum", traits=("uint8",))


def skipped_share(finding, program):
    return sum(Known((finding,)).skips(f"fuzz:1.{number}", program) for number in range(1000)) / 1000


def test_a_symptom_that_says_little_is_told_apart_by_its_ops():
    assert cause_of("check", WRONG_NUMBERS, None, REDUCED) == "Wrong numbers from pad, sum (uint8)"
    assert (
        cause_of("check", "It timed out: no answer in … s. Raise it.", TIME, chain("cat")) == "It timed out, from cat"
    )
    assert cause_of("check", "iree-compile was ended by SIGSEGV", "SIGSEGV", chain("cat")).endswith("SIGSEGV, from cat")
    for symptom, ending in (("error: no lowering", None), ("It was ended by SIGSEGV, in mlir::fold", "SIGSEGV")):
        assert cause_of("check", symptom, ending, REDUCED) == symptom
    assert cause_of("lower", "IREE does not support aten.sum", None, REDUCED).endswith("aten.sum (uint8)")


def test_only_programs_with_all_of_a_trigger_are_skipped_and_never_all_of_those():
    finding = finding_of(REDUCED)
    assert 0.9 < skipped_share(finding, chain("neg", "pad", "sum", "abs", traits=("dynamic", "uint8"))) < 0.98
    assert skipped_share(finding, chain("pad", "sum")) == 0
    assert skipped_share(finding, chain("sum", "pad", traits=("uint8",))) == 0


def test_a_trigger_whose_programs_pass_stops_steering():
    finding = finding_of(REDUCED)
    for _ in range(19):
        finding = finding.with_trial(sorted(REDUCED.features), has_failed=False)
    assert 0.02 < skipped_share(finding, REDUCED) < 0.08


def test_a_damaged_finding_is_passed_over_with_a_warning(tmp_path, caplog):
    FindingsFolder(tmp_path).add(finding := finding_of(REDUCED), {"REPORT.md": b""})
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged/finding.json").write_text("{")
    assert list(FindingsFolder(tmp_path).findings) == [finding.id] and "Delete that folder" in caplog.text


def test_a_folder_keeps_the_users_files_and_forgets_a_finding_that_was_deleted(tmp_path):
    folder, finding = FindingsFolder(tmp_path), finding_of(REDUCED)
    folder.add(finding, {"REPORT.md": b"first"})
    (first := folder.folders[finding.id]).joinpath("finding.json").unlink()
    folder = FindingsFolder(tmp_path)
    assert not folder.findings
    folder.add(finding, {"REPORT.md": b"second"})
    folder.update(finding.with_trial(["other"], has_failed=True))
    assert (first / "REPORT.md").read_text() == "first"
    assert FindingsFolder(tmp_path).findings[finding.id].hits == 2
