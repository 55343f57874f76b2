import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sharkbench.triage.bisect import BisectStep, release_of, search, toolchains_between
from tests.nights import build_folder, script
from tests.triage.conftest import reproducer_of, run_script
from tests.triage.programs import write_mlir

BROKEN = {19: "echo 'error: no lowering' >&2; exit 1"}


@given(st.integers(0, 20), st.integers(0, 20), st.sets(st.integers(1, 40)))
def test_the_answer_is_as_narrow_as_the_skips_allow(good, bad, skipped):
    truth, asked = ["good"] * (good + 1) + ["bad"] * (bad + 1), []
    skipped = skipped - {len(truth) - 1}

    def judge(name):
        asked.append(name)
        return BisectStep(name, "skipped" if int(name) in skipped else truth[int(name)], "")

    last_good, first_bad = search(list(map(str, range(len(truth)))), judge)
    assert last_good <= good < first_bad
    assert set(range(last_good + 1, first_bad)) <= skipped and not {last_good, first_bad} & skipped
    assert len(set(asked)) == len(asked) <= 6 + len(skipped) * 2


def test_a_shells_pattern_may_hold_the_ends(tmp_path):
    folders = [str(tmp_path / name) for name in "abcde"]
    for folder in folders:
        Path(folder).mkdir()
    assert toolchains_between(folders[1], folders[3], folders, True) == folders[1:4]
    assert toolchains_between(folders[4], folders[1], folders, True) == folders[:0:-1]
    assert toolchains_between("3.9.0", folders[2], folders, True) == ["3.9.0", *folders[:3]]


@pytest.mark.slow
def test_it_steps_over_what_it_cannot_judge(command, net, tmp_path):
    good, early = (build_folder(tmp_path / name) for name in ("good", "early"))
    (unfinished := tmp_path / "unfinished").mkdir()
    other = build_folder(tmp_path / "other", {19: "echo 'error: something else' >&2; exit 1"})
    script(build_folder(deaf := tmp_path / "deaf") / "tools/iree-compile", "echo 'error: unknown op' >&2; exit 1")
    first, bad = (build_folder(tmp_path / name, BROKEN) for name in ("first", "bad"))

    found = command("bisect", net, "--good", good, "--bad", bad, early, unfinished, other, deaf, first)
    assert (found["last_good"], found["first_bad"]) == (str(early), str(first))
    assert found["undecided"] == [str(unfinished), str(other), str(deaf)] and "is a range" in found["said"]
    reasons = {Path(each["toolchain"]).name: each["reason"] for each in found["tried"]}
    assert "another failure" in reasons["other"] and "cannot read" in reasons["deaf"]

    reproducer = found["results"][0]["reproducer"]
    found = command("bisect", reproducer, "--good", good, "--bad", bad, other, early, first)
    assert (found["last_good"], found["first_bad"], found["undecided"]) == (str(early), str(first), [])
    assert "is not good" in command("bisect", reproducer, "--good", first, "--bad", bad, status=2)
    assert "does not show" in command("bisect", reproducer, "--good", good, "--bad", other, status=2)


def test_a_later_good_one_is_a_fix(command, tmp_path):
    refusing = {"*mulf*": "echo 'error: no lowering' >&2; exit 1"}
    builds = [build_folder(tmp_path / name, refusing if name < "c" else None) for name in "abcd"]
    folder = reproducer_of(tmp_path, write_mlir(tmp_path / "a.mlir", arrays=None), "--iree", builds[0])
    found = command("bisect", folder, "--good", builds[3], "--bad", builds[0], *builds)
    assert found["fixed_in"] == str(builds[2]) and f"fixed in {builds[2]}." in found["said"]
    assert "first bad" not in found["said"] and "It is fixed in" in (folder / "REPORT.md").read_text()


def test_releases_are_in_the_order_of_their_numbers():
    assert release_of(None, "3.11.0") > release_of(None, "3.11.0rc20260101") > release_of(None, "3.9.0")


@pytest.mark.slow
def test_wrong_numbers(command, wrong, miscompiler, tmp_path):
    good, early = (build_folder(tmp_path / name) for name in ("good", "early"))
    first = shutil.copytree(miscompiler, tmp_path / "first", symlinks=True)
    found = command("bisect", wrong, "--good", good, "--bad", miscompiler, early, first)
    assert (found["kind"], found["last_good"], found["first_bad"]) == ("wrong", str(early), str(first))


@pytest.mark.slow
def test_a_slowdown_is_raced_and_leaves_a_reproducer(command, net, tmp_path):
    good, early, first, bad = (build_folder(tmp_path / f"{ms}ms", call_ms=ms) for ms in (100, 108, 190, 200))
    found = command("bisect", net, "--good", good, "--bad", bad, early, first, "--iterations", 2)
    assert (found["kind"], found["last_good"], found["first_bad"]) == ("slowdown", str(early), str(first))
    folder = Path(found["reproducer"])
    assert "1.90 times" in (folder / "REPORT.md").read_text()
    assert [run_script(folder / "run.sh", tools=each / "tools").returncode for each in (first, early)] == [1, 0]
    assert "nothing to bisect" in command("bisect", net, "--good", bad, "--bad", good, "--iterations", 2, status=2)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("--good", "3.9", "--bad", "3.9.0"), "Give two toolchains"),
        (("--good", "3.9", "--bad", "nowhere"), "neither a version nor a folder"),
        (("--good", "3.9", "--bad", "3.14", "--offline"), "Name them"),
        (("--good", "3.9", "--bad", "3.14", "--min-change", "0"), "in percent"),
    ],
)
def test_bad_requests(command, arguments, advice):
    assert advice in command("bisect", "any", *arguments, status=2)
