"""The engines that are there only to be raced against."""

import os
import subprocess
import sys

import pytest

from tests.support import QUICK, results_in, run_cli, write_model


@pytest.mark.slow
def test_torch_compile_and_openvino_stand_in_the_table(tmp_path, bert_folder):
    engines = ["--engines", "torch-compile,openvino", "--threads", 1, "--seq-len", 7]
    engines += ["--engine-option", "torch-compile.mode=reduce-overhead"]
    done = run_cli("compile-and-bench", bert_folder, *engines, *QUICK, "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stdout + done.stderr
    inductor, openvino = results_in(tmp_path / "out.json").values()
    # In bf16, which OpenVINO prefers where the CPU has it, the error would be a thousand times this.
    assert 0 < max(each["check"]["relative_error"] for each in (inductor, openvino)) < 1e-5
    assert (inductor["details"]["graphs"], list(inductor["speedup"])) == (1, ["openvino"])
    assert (inductor["details"]["mode"], inductor["details"]["cuda_graphs"]) == ("reduce-overhead", False)
    assert set(openvino["details"]["relative_speeds"]) == {"pytorch", "onnx"}
    assert "sharkbench compile" not in done.stdout


@pytest.mark.slow
def test_torch_compile_without_a_cpp_compiler(tmp_path):
    model, environment = write_model(tmp_path, "return self.layer(x)"), {**os.environ, "CXX": "absent-c++"}
    done = run_cli("compile-and-bench", model, "--engines", "torch-compile", env=environment)
    assert (done.returncode, "needs the C++ compiler absent-c++" in done.stderr) == (2, True)


def test_openvino_is_imported_with_a_stub_for_its_telemetry():
    code = "import sharkbench.engines.openvino_import, openvino.tools.ovc.telemetry_utils as t; print(t.tm.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip().endswith("telemetry_stub")
