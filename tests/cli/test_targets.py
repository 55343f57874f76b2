import json
import os
import re

import pytest

from sharkbench.runtime.device import list_devices
from tests.support import QUICK, results_in, run_cli

# Hides every GPU, so that these tests mean the same on a machine that has one.
NO_GPU = {"VK_ICD_FILENAMES": "none.json", "VK_DRIVER_FILES": "none.json", "CUDA_VISIBLE_DEVICES": ""}


def without_gpus(*arguments):
    return run_cli(*arguments, env=os.environ | NO_GPU)


@pytest.mark.slow
def test_rows_say_which_device_they_ran_on(tmp_path, bert_folder):
    options = ["--target", "vulkan", "--device", "llvmpipe", "--seq-len", 7, "--engines", "iree,torch", *QUICK]
    done = run_cli("compile-and-bench", bert_folder, *options, "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stdout + done.stderr
    iree, torch = results_in(tmp_path / "out.json").values()
    assert (iree["status"], iree["software_device"], iree["details"]["architecture"]) == ("ok", True, "llvmpipe")
    assert (iree["on_target"], "llvmpipe" in iree["device"], iree["device_memory_mb"] > 0) == (True, True, True)
    assert (torch["on_target"], "llvmpipe" in torch["device"], torch["device_memory_mb"]) == (False, False, None)
    assert all(text in done.stdout for text in ("software device)", "torch (on the CPU)", "on different devices"))


@pytest.mark.slow
def test_compiled_here_and_checked_where_the_device_is(tmp_path, bert_artifact):
    built, report = tmp_path / "built", tmp_path / "out.json"
    architecture = next(each.architecture for each in list_devices("vulkan") if each.is_software)
    done = without_gpus("compile", bert_artifact, "--target", f"vulkan:{architecture}", "-o", built, "--json", report)
    assert (done.returncode, results_in(report)["iree"]["status"]) == (0, "compiled")
    assert "--device=vulkan" in (built / "README.md").read_text()
    refused = run_cli("compile", built, "--precision", "int8", "-o", tmp_path / "other")
    assert (refused.returncode, "--precision cannot apply to an Artifact" in refused.stderr) == (2, True)
    refused = without_gpus("bench", built)
    assert (refused.returncode, "no vulkan device" in refused.stderr) == (2, True)
    assert run_cli("bench", built, *QUICK, "--json", report).returncode == 0
    assert results_in(report)["iree"]["status"] == "ok"

    manifest = json.loads((built / "manifest.json").read_text())
    (built / "manifest.json").write_text(json.dumps({**manifest, "architecture": "rdna3"}))
    refused = run_cli("bench", built, "--device", "llvmpipe")
    assert (refused.returncode, "cannot run code for rdna3" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compile-and-bench BERT --target cuda", "no cuda device.*sharkbench compile MODEL"),
        ("compile-and-bench BERT --target cuda:sm_80", "sharkbench compile MODEL --target cuda:sm_80 -o DIR"),
        ("compile BERT -o out --target vulkan", "such as vulkan:ampere"),
        ("compile-and-bench BERT --device 0", "the target is the CPU"),
        ("compile-and-bench BERT --tf32", "Use --target cuda"),
        ("compile-and-bench BERT --engines iree,tensorrt", "TensorRT runs on NVIDIA"),
        ("compile-and-bench BERT --engines ort --precision bf16", "lacks bf16"),
        ("compile-and-bench BERT --engine-option torchscript.fuser=none", "Add torchscript"),
    ],
)
def test_refused_at_once(bert_folder, arguments, message):
    done = (without_gpus if "--target" in arguments else run_cli)(*arguments.replace("BERT", str(bert_folder)).split())
    assert (done.returncode, done.stdout, "load:" in done.stderr) == (2, "", False)
    assert re.search(message, done.stderr)
