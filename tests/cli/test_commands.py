import csv
import json
import shlex
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from tests.support import QUICK, results_in, run_cli

CONTRACT = """case_id case model engine target device recipe precision threads toolchain status stage error check
latency_ms speedup generation"""


@pytest.mark.slow
def test_the_main_job_and_its_repeat(tmp_path, bert_folder):
    reports = [f"--{name}={tmp_path}/reports/out.{name}" for name in ("json", "csv", "markdown")]
    arguments = ["compile-and-bench", bert_folder, "--seq-len", "7,12", *QUICK, *reports]
    done = run_cli(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    document = json.loads((tmp_path / "reports/out.json").read_text())
    results = document["results"]
    assert (document["schema"], "cpu" in document["environment"]) == (1, True)
    assert [(each["case"]["seq_len"], each["engine"], each["status"]) for each in results] == [
        (length, engine, "ok") for length in (7, 12) for engine in ("iree", "torch", "ort")
    ]
    assert len({each["case_id"] for each in results}) == 2
    for result in results:
        assert set(CONTRACT.split()) <= result.keys()
        assert result["check"]["relative_error"] < 1e-4
        assert [len(samples) for samples in result["latency_ms"]["samples"]] == [6, 6]
        assert result["latency_ms"]["median"] == np.median(result["latency_ms"]["samples"])
        assert all(each["low"] <= each["ratio"] <= each["high"] for each in result["speedup"].values())
        assert min(result[name] for name in ("peak_memory_mb", "load_s", "first_call_ms", "size_mb")) > 0
    assert set(results[2]["details"]["relative_speeds"]) == {"plain", "fused"}
    assert len(list(csv.DictReader((tmp_path / "reports/out.csv").read_text().splitlines()))) == 6
    assert (tmp_path / "reports/out.markdown").read_text().count("| iree (tuned) | ok") == 2
    assert done.stdout.count("speed-up vs ort") == 2
    assert all(stage in done.stderr for stage in ("load", "capture", "lower", "compile", "check", "bench"))

    printed = shlex.split(done.stdout.splitlines()[-1])
    written = run_cli(*printed[1:], cwd=tmp_path)
    assert (written.returncode, "(cached)" in written.stdout) == (0, True)
    assert any((tmp_path / "artifact").iterdir())

    repeat = run_cli(*arguments)
    assert (repeat.returncode, repeat.stdout.count("(cached)")) == (0, 4)
    assert not any(work in repeat.stderr for work in (": capture", ": compile", "golden: load", "choosing"))


def test_compile_for_onnx_runtime(tmp_path, bert_folder):
    assert run_cli("compile", bert_folder, "--seq-len", 7, "--engine", "ort", "-o", tmp_path).returncode == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (logits,) = session.run(["logits"], {each.name: np.ones((1, 7), int) for each in session.get_inputs()})
    assert logits.shape == (1, 2)


@pytest.mark.slow
def test_a_rewrite_is_switched_off_by_name(tmp_path, bert_folder):
    off = ["--disable-rewrite", "fuse_attention,fold_scale", "--disable-rewrite", "fuse_layer_norm"]
    assert run_cli("compile", bert_folder, "--seq-len", 7, *off, "-o", tmp_path).returncode == 0
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["case"]["disabled_rewrites"] == ["fold_scale", "fuse_attention", "fuse_layer_norm"]
    assert manifest["rewrites"].keys() & {"pack_linear", "fuse_attention", "fuse_layer_norm"} == {"pack_linear"}


def test_bench_checks_and_times_an_artifact(tmp_path, bert_artifact):
    assert run_cli("bench", bert_artifact, *QUICK, "--threads", 1, "--json", tmp_path / "out.json").returncode == 0
    result = results_in(tmp_path / "out.json")["iree"]
    assert (result["status"], result["threads"], result["check"]["input_sets"]) == ("ok", 1, 3)


def test_an_artifact_as_the_model_skips_the_baselines(tmp_path, bert_artifact):
    assert run_cli("compile-and-bench", bert_artifact, *QUICK, "--json", tmp_path / "out.json").returncode == 0
    assert [each["status"] for each in results_in(tmp_path / "out.json").values()] == ["ok", "skipped", "skipped"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compile-and-bench ./absent", "no folder './absent'"),
        ("compile-and-bench absent.py:make", "Cannot read"),
        ("compile-and-bench model.py", "model.py:FUNCTION"),
        ("compile-and-bench BERT/config.json", "Pass its folder"),
        ("compile-and-bench BERT --engines iree,tvm", "no engine 'tvm'"),
        ("compile-and-bench BERT --batch-size 1,x", "whole numbers"),
        ("compile-and-bench BERT --threads 0", "--threads must be"),
        ("compile-and-bench BERT --target tpu", "--target tpu is not supported"),
        ("compile-and-bench BERT --iree-flag=--no-such-flag", "--no-such-flag"),
        ("compile-and-bench BERT --inputs absent.npz", "no such file"),
        ("compile-and-bench BERT --revision v1", "local folder"),
        ("compile-and-bench BERT --json .", "cannot be written"),
        ("compile BERT -o out --batch-size 1,2", "one shape"),
        ("compile BERT -o out --engine torch", "no files to write"),
        ("compile BERT -o BERT", "did not write"),
        ("bench BERT", "not an Artifact"),
        ("compile BERT -o out --disable-rewrite fuse_all", "no rewrite 'fuse_all'. Choose from: drop_copies"),
        ("profile BERT --seq-len 7,8", "one shape"),
        ("tune BERT --budget 0", "--budget is in seconds"),
        ("tune BERT --budget nan", "--budget is in seconds"),
        ("tune BERT --recipe stock", "Drop --recipe"),
    ],
)
def test_bad_requests(tmp_path, bert_folder, arguments, message):
    done = run_cli(*arguments.replace("BERT", str(bert_folder)).split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def run_main(before, *arguments):
    code = f"import sys\n{before}\nfrom sharkbench.__main__ import main\nmain()"
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_a_missing_package_is_named_by_the_job_and_by_doctor(bert_folder):
    hide = """
from importlib import metadata
version = metadata.version
metadata.version = lambda name: version("absent" if name == "onnxruntime" else name)
from sharkbench import doctor
doctor.PACKAGES = {"onnxruntime": doctor.PACKAGES["onnxruntime"]}"""
    for arguments in (["compile-and-bench", bert_folder], ["doctor"]):
        done = run_main(hide, *arguments)
        assert (done.returncode, "pip install onnxruntime" in done.stdout + done.stderr) == (2, True)


@pytest.mark.slow
def test_doctor():
    done = run_cli("doctor")
    assert (done.returncode, "the device opens" in done.stdout, "a software device" in done.stdout) == (0, True, True)


def test_doctor_gets_past_the_clash_of_onnx_runtimes_builds():
    both = """
from importlib import metadata
version = metadata.version
metadata.version = lambda name: version(name.removesuffix("-gpu"))
from sharkbench import doctor
doctor.PACKAGES.clear()"""
    done = run_main(both, "doctor")
    assert (done.returncode, "pip uninstall -y onnxruntime onnxruntime-gpu" in done.stdout) == (2, True)


@pytest.mark.slow
def test_the_users_process_imports_no_framework(bert_folder):
    forbid = "sys.modules.update(dict.fromkeys(['torch', 'transformers', 'onnxruntime', 'iree.runtime']))"
    assert run_main(forbid, "compile-and-bench", bert_folder, "--seq-len", 7, *QUICK).returncode == 0
    assert run_main(f"{forbid}; sys.modules['numpy'] = None", "compile-and-bench", "--help").returncode == 0
