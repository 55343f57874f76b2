"""A reproducer's REPORT.md is fit to file as it is."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from sharkbench.compiler.target import compile_flags, resolve_target, without_host
from sharkbench.core.manifest import Manifest
from sharkbench.errors import StageError
from sharkbench.files import describe_files
from sharkbench.reproducers.amending import add_bisected
from sharkbench.reproducers.document import Reproducer
from sharkbench.runtime.device import list_devices
from sharkbench.text import markdown_text
from sharkbench.toolchains.compiler import installed_toolchain
from tests.nights import invoke, script
from tests.triage.conftest import miscompiler_of, reproducer_of, run_report, run_script
from tests.triage.programs import BF16, NAN, SQUARE, X, call, write_mlir

TRACE = """iree-compile: Pack.cpp:12: Assertion `rank > 0' failed.
Please report issues to https://github.com/iree-org/iree/issues and include the crash backtrace.
Stack dump:
0.\tProgram arguments: iree-compile -
 #0 0x00007f00991747fb llvm::sys::PrintStackTrace(llvm::raw_ostream&, int) Signals.cpp:0:0
 #1 0x00007f0099175200 SignalHandler(int, siginfo_t*, void*) Signals.cpp:0:0
 #2 0x00007f009345a050 (/lib/x86_64-linux-gnu/libc.so.6+0x3c050)
 #3 0x00007f009345a051 abort ./stdlib/abort.c:81:7
 #4 0x00007f00994302e4 mlir::linalg::PackOp::getResultShape(mlir::OpBuilder&) LinalgOps.cpp:0:0
 #5 0x00007f00a0ef0434 mlir::OperationConverter::convert(mlir::Operation*, bool) DialectConversion.cpp:0:0
"""
ADDING = """func.func @f(%x: T, %flag: i1, %mask: tensor<2xi1>) -> (tensor<2xi1>, T) {
  %y = OP %x, %x : T
  return %mask, %y : tensor<2xi1>, T
}"""


@pytest.mark.parametrize(
    ("type_", "x"),
    [
        ("tensor<3xf16>", np.float16([3, 0.1, NAN])),
        ("tensor<2xi32>", np.int32([3, 5])),
        ("tensor<2xbf16>", np.array([3, NAN], BF16)),
        ("i64", np.int64(3)),
    ],
)
def test_wrong_numbers_of_any_type_show_by_script_and_by_report(tmp_path, type_, x):
    right, wrong = ("arith.addi", "arith.muli") if x.dtype.kind == "i" else ("arith.addf", "arith.mulf")
    bad, mask = miscompiler_of(tmp_path / "bad", right, wrong), [True, False]
    text = ADDING.replace("T", type_).replace("OP", right)
    path = write_mlir(tmp_path / "a.mlir", text, call("", [x, True, mask], [mask, x + x]))
    folder = reproducer_of(tmp_path, path, "--iree", bad)
    assert [run_script(folder / "run.sh", tools=tools).returncode for tools in (bad / "tools", None)] == [1, 0]
    report = (folder / "REPORT.md").read_text()
    assert re.search(r"expected: +6\b.*\ngot: +9\b", report) and "**reference:** the expected outputs" in report
    shown, mended = (run_report(folder, tmp_path, tools) for tools in (bad / "tools", None))
    assert re.search(r"=9\b", shown.stdout) and not re.search(r"=9\b", mended.stdout) and mended.returncode == 0


def test_private_inputs_are_not_quoted_and_stay_out_of_a_history(tmp_path):
    np.savez(tmp_path / "mine.npz", input0=X + 0.4321, output0=X)
    folder = reproducer_of(tmp_path, write_mlir(tmp_path / "a.mlir", arrays=None), "--inputs", tmp_path / "mine.npz")
    report = (folder / "REPORT.md").read_text()
    assert "--input=@golden/" in report and ".4321" not in report and SQUARE in report
    invoke("nightly", folder, status=1)
    kept = [path.read_bytes() for path in (tmp_path / "history").rglob("*") if path.is_file()]
    assert kept and not any((X + 0.4321).tobytes() in content for content in kept)


def test_a_report_names_the_gpu_that_was_wrong(tmp_path):
    folder = reproducer_of(
        tmp_path, write_mlir(tmp_path / "a.mlir", SQUARE.replace("mulf", "addf")), "--target", "vulkan"
    )
    device = list_devices("vulkan")[0]
    assert f"**device:** {markdown_text(str(device))}" in (folder / "REPORT.md").read_text()


def test_a_reproducer_names_its_cpu_and_its_reference(wrong):
    reproducer, report = Reproducer.open(wrong), (wrong / "REPORT.md").read_text()
    assert f"--iree-llvmcpu-target-cpu={reproducer.cpu}" in reproducer.flags == Manifest.open(wrong).flags
    assert "=host" not in report + (wrong / "run.sh").read_text()
    assert "**reference:** torch " in report and "loc(" not in report and "torch.aten.tanh" in report


def test_a_cpu_that_lacks_a_usual_feature_is_pinned_without_it():
    toolchain, flags = installed_toolchain(), compile_flags("stock", ())
    whole = resolve_target(toolchain, compile_flags("stock", (), target="cpu:znver4"))
    host = replace(whole, features=tuple(each for each in whole.features if each != "avx512vnni"))
    pinned = without_host(lambda _, function, *arguments: function(*arguments), toolchain, flags, host)
    assert resolve_target(toolchain, pinned).required_features == host.required_features != whole.required_features


def test_a_crash_is_summed_up_by_its_first_useful_frame(tmp_path):
    (tmp_path / "trace").write_text(TRACE)
    script(tmp_path / "crashing", f"cat {tmp_path / 'trace'} >&2; kill -ABRT $$")
    with pytest.raises(StageError) as raised:
        replace(installed_toolchain(), executable=tmp_path / "crashing").run([], "")
    assert raised.value.message.splitlines() == [
        "iree-compile was ended by SIGABRT",
        "in mlir::linalg::PackOp::getResultShape(mlir::OpBuilder&) LinalgOps.cpp:0:0",
        TRACE.splitlines()[0],
    ]


def test_what_bisect_found_is_added_and_an_edited_report_is_left(wrong, tmp_path):
    folder = shutil.copytree(wrong, tmp_path / "copy")
    for first_bad in ("3.10.0", "3.11.0"):
        add_bisected(folder, f"The first bad one is {first_bad}.", "3.9.0", first_bad)
    report, reproducer = (folder / "REPORT.md").read_text(), Reproducer.open(folder)
    assert "**bisected:** The first bad one is 3.11.0." in report and "3.10.0" not in report
    assert reproducer.hashes == {
        name: each for name, each in describe_files(folder).items() if "reproducer" not in name
    }
    (folder / "REPORT.md").write_text("Mine")
    add_bisected(folder, "It is fixed in 3.12.0.")
    assert (folder / "REPORT.md").read_text() == "Mine" and "3.12.0" in Reproducer.open(folder).bisected
