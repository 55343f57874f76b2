"""MLIR files and reproducers as Cases, on the real compiler."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sharkbench
from sharkbench.core.archive import write_archive
from sharkbench.core.manifest import Manifest
from sharkbench.reproducers.document import Reproducer
from sharkbench.sources.mlir.text import parse
from sharkbench.toolchains.runtime import RUN_TOOL, runtime_tool
from tests.nights import build_folder, invoke
from tests.support import QUICK
from tests.triage.conftest import reproducer_of, run_report, run_script
from tests.triage.programs import (
    DIALECTS,
    NARROWING,
    SQUARE,
    TYPES,
    TYPES_DATA,
    WIDE_DATA,
    WIDE_PRODUCT,
    X,
    call,
    write_mlir,
)

WEIGHTED = """util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<4xf32>
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = util.global.load @w : tensor<4xf32>
  %y = arith.mulf %x, %w : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


def by_name(found):
    return {Path(each["model"]).name: each for each in found["results"]}


def statuses(found):
    return {name: each["status"] for name, each in by_name(found).items()}


@pytest.mark.slow
def test_a_folder_is_a_case_for_each_file_in_any_dialect(command, tmp_path):
    folder = tmp_path / "tests"
    for name, text in DIALECTS.items():
        write_mlir(folder / "dialects" / f"{name}.mlir", text)
    write_mlir(folder / "windows.mlir").write_text(f"// größer\n{SQUARE}", encoding="utf-8-sig", newline="\r\n")
    with write_mlir(folder / "bytes.mlirbc").open("wb") as file:
        parse(SQUARE).operation.write_bytecode(file)
    write_archive(write_mlir(folder / "weighted.mlir", WEIGHTED).with_suffix(".irpa"), {"w": X})
    passing = {path.name: "ok" for path in folder.rglob("*.mlir*")}
    write_mlir(folder / "alone.mlir", arrays=None)
    write_mlir(folder / "off.mlir", SQUARE.replace("mulf", "addf"))
    write_mlir(folder / "broken.mlir", SQUARE.replace("mulf", "nonsense"))
    write_mlir(folder / "misfit.mlir", arrays=call("", [X[:2]], [X]))

    found = command("nightly", folder, "--status-only", status=1)
    others = {"alone.mlir": "compiled", "off.mlir": "wrong", "broken.mlir": "failed", "misfit.mlir": "failed"}
    assert statuses(found) == passing | others and "dialects/tosa.mlir" in found["said"]
    results = by_name(found)
    assert all(results[name]["check"]["conclusive"] for name in passing)
    assert (results["broken.mlir"]["stage"], results["misfit.mlir"]["stage"]) == ("compile", "load")
    assert results["broken.mlir"]["error"].startswith("line 2: error: ")
    assert "unexpected, at load: input0 in misfit.npz has shape [2]" in found["said"]
    assert "takes one file" in command("compile", folder, "-o", tmp_path / "out", status=2)


def test_every_type_survives_with_the_bindings_and_with_the_tools(command, tmp_path):
    path = write_mlir(tmp_path / "types.mlir", TYPES, TYPES_DATA)
    for more in ((), ("--iree", build_folder(tmp_path / "tools only"))):
        (result,) = command("compile", path, "-o", tmp_path / f"out{len(more)}", *more)["results"]
        assert (result["status"], result["check"]["conclusive"], result["check"]["input_sets"]) == ("ok", True, 5)
    given = {name: array for name, array in TYPES_DATA.items() if name.startswith("by.value.input")}
    assert sharkbench.load(tmp_path / "out0")(**given)["by.value.output3"] == 1.5


def test_it_takes_what_irees_tool_writes_and_needs_no_pytorch(tmp_path):
    path = write_mlir(tmp_path / "a.mlir", WIDE_PRODUCT, None)
    for index in range(2):
        np.save(tmp_path / f"a.input{index}.npy", WIDE_DATA[f"input{index}"])
    for name in ("torch", "transformers"):
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w'); raise ImportError")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(sharkbench.__file__).parents[1])])
    }

    def run(*arguments):
        done = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "no expected outputs" in invoke("compile", path, "-o", tmp_path / "out").stdout
    files = ["--input=@a.input0.npy", "--input=@a.input1.npy", "--output=+a.outputs.npy", "--output=+a.outputs.npy"]
    run(runtime_tool(RUN_TOOL, None), "--module=out/module.vmfb", "--function=main", *files)
    said = run(sys.executable, "-m", "sharkbench", "compile-and-bench", "a.mlir", *QUICK)
    assert "Only iree was timed" in said and "Only IREE runs an MLIR file" in said and "@unused was only" in said
    assert not (tmp_path / "imported").exists()


@pytest.mark.slow
def test_an_edit_keeps_the_id_and_is_built_and_raced(command, tmp_path):
    path = write_mlir(tmp_path / "a.mlir")
    (before,) = command("nightly", path, "--accept")["results"]
    write_mlir(path, SQUARE.replace("mulf", "addf"), call("", [X], [X + X]))
    done = invoke("nightly", path, "--json", tmp_path / "after.json", "--min-change", 1000, *QUICK)
    assert before["case_id"] in done.stdout and '"verdict": "equal"' in (tmp_path / "after.json").read_text()
    write_mlir(path, SQUARE.replace("mulf", "addf"))
    assert statuses(command("nightly", path, status=1)) == {"a.mlir": "wrong"}


@pytest.mark.slow
def test_a_reproducer_is_a_regression_test(command, wrong, miscompiler, net, tmp_path):
    folder = tmp_path / "regressions"
    shutil.copytree(wrong, folder / "numbers")
    refusing = build_folder(tmp_path / "refusing", {"*aten.tanh*": "echo 'error: no tanh' >&2; exit 1"})
    command("reduce", net, "--iree", refusing, "-o", folder / "reduced")

    def night(*more, status):
        return command("nightly", folder, "--status-only", *more, status=status)

    assert statuses(night("--iree", miscompiler, status=1)) == {"numbers": "wrong", "reduced": "compiled"}
    assert statuses(night("--iree", refusing, status=1)) == {"numbers": "failed", "reduced": "failed"}
    mended = night(status=0)
    assert statuses(mended) == {"numbers": "ok", "reduced": "compiled"}
    assert set(by_name(mended)["numbers"]["details"]["flags"]) >= set(Reproducer.open(wrong).flags)


def test_a_reproducer_keeps_its_flags_and_its_cpu(command, tmp_path):
    path = write_mlir(tmp_path / "a.mlir", WIDE_PRODUCT, WIDE_DATA)
    folder = reproducer_of(tmp_path, path, f"--iree-flag={NARROWING}")
    assert run_script(folder / "run.sh").returncode == 1

    def compiled(*more, status=0):
        return command("compile", folder, "-o", tmp_path / "out", *more, status=status)

    assert statuses(compiled(status=1)) == {folder.name: "wrong"}
    assert statuses(compiled(f"--iree-flag={NARROWING}=false")) == {folder.name: "ok"}

    own = Reproducer.open(folder)
    others = [flag for flag in own.flags if "llvmcpu-target" not in flag]
    foreign = "znver4" if os.uname().machine == "aarch64" else "neoverse-v2"
    replace(own, flags=[*others, f"--iree-llvmcpu-target-cpu={foreign}"]).save(folder)
    found = command("compile-and-bench", folder, "--engines", "iree")
    assert statuses(found) == {folder.name: "compiled"} and "--target cpu:host" in found["said"]
    assert statuses(compiled("--target", "cpu:host", status=1)) == {folder.name: "wrong"}

    replace(own, flags=[*own.flags, f"--iree-hal-dump-executable-sources-to={tmp_path / 'dumped'}"]).save(folder)
    assert "--trust-remote-code" in compiled(status=2) and not (tmp_path / "dumped").exists()
    assert compiled("--trust-remote-code", status=1) and (tmp_path / "dumped").exists()


@pytest.mark.slow
def test_green_in_one_night_is_red_under_a_flag_and_triage_takes_it(command, tmp_path):
    path, flag = write_mlir(tmp_path / "a.mlir", WIDE_PRODUCT, WIDE_DATA), f"--iree-flag={NARROWING}"
    assert statuses(command("nightly", path, "--accept")) == {"a.mlir": "ok"}
    (red,) = command("nightly", path, flag, status=1)["results"]
    assert red["status"] == "wrong" and red["worse"]

    good, bad = build_folder(tmp_path / "good", flags=f"{NARROWING}=false"), build_folder(tmp_path / "bad")
    bisected = command("bisect", red["case_id"], "--good", good, "--bad", bad)
    assert (bisected["first_bad"], bisected["fixed_in"]) == (str(bad), None)
    assert "bisected" not in Path(red["reproducer"], "REPORT.md").read_text()

    small = tmp_path / "small"
    found = command("reduce", bisected["reproducer"], "--iree", "installed", "-o", small)
    assert (found["ops"], found["is_finished"]) == (3, True) and "no flags but the CPU's" in found["reference"]
    (entry,) = Manifest.open(small).signature.entry_points.values()
    assert len(entry.outputs) == 1 and "arith.muli" in (small / "reduced.mlir").read_text()
    assert "The first bad one is" in (small / "REPORT.md").read_text()
    assert [run_report(small, tmp_path, each / "tools").returncode for each in (bad, good)] == [1, 0]
    assert statuses(command("compile", small, f"{flag}=false", "-o", tmp_path / "mended")) == {"small": "ok"}


def test_expected_outputs_that_no_build_gives_are_no_reference(command, tmp_path):
    path = write_mlir(tmp_path / "a.mlir", SQUARE.replace("mulf", "addf"))
    said = command("reduce", path, "-o", tmp_path / "small", status=2)
    assert "There is no reference" in said and "VMVX backend gives other outputs too" in said and "--good" in said
