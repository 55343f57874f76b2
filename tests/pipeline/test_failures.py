"""One engine's trouble must not cost the others their Results, and no ending may leave anything behind."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from sharkbench.machine import cpu
from tests.support import QUICK, SHARKBENCH, results_in, run_cli, wait_until, write_model

# True only in the worker that exports for ONNX Runtime. A frame's repr has its file, and not its source line.
IN_ORT_EXPORT = "torch.compiler.is_exporting() and 'builds/onnx' in str([*__import__('traceback').extract_stack()])"


def bench(tmp_path, model, *options):
    done = run_cli("compile-and-bench", model, *QUICK, "--json", tmp_path / "out.json", *options)
    assert "Traceback" not in done.stderr
    return done, results_in(tmp_path / "out.json")


def test_a_crash_in_one_engine(tmp_path):
    done, results = bench(tmp_path, write_model(tmp_path, f"if {IN_ORT_EXPORT}: os.abort()\nreturn self.layer(x)"))
    assert done.returncode == 1
    assert [result["status"] for result in results.values()] == ["ok", "ok", "failed"]
    assert (results["ort"]["stage"], "SIGABRT" in results["ort"]["error"]) == ("capture", True)
    assert (results["ort"]["error_kind"], results["ort"]["ending"]) == ("model", "SIGABRT")
    assert list(results["iree"]["speedup"]) == ["torch"]


def test_wrong_numbers_are_never_timed_or_written(tmp_path):
    model = write_model(tmp_path, "return self.layer(x) + torch.compiler.is_exporting()")
    done, results = bench(tmp_path, model, "--engines", "iree,torch")
    wrong = results["iree"]
    assert (done.returncode, wrong["status"], wrong["stage"]) == (1, "wrong", "check")
    assert wrong["latency_ms"] is wrong["speedup"] is results["torch"]["speedup"] is None
    assert ("Output output is" in done.stdout, wrong["error_kind"]) == (True, "compiler")
    assert "partly in float64" not in done.stdout
    assert run_cli("compile", model, "-o", tmp_path / "out").returncode == 1
    assert not (tmp_path / "out").exists()


def test_wrong_numbers_from_float64_name_it(tmp_path):
    model = write_model(tmp_path, "return (self.layer(x).double() + 1e7).remainder(8).float()")
    result = bench(tmp_path, model, "--engines", "iree", "--recipe", "bare")[1]["iree"]
    assert (result["status"], "partly in float64" in result["notes"][-1]) == ("wrong", True)


@pytest.mark.slow
def test_an_unsupported_op_fails_once_and_is_remembered(tmp_path):
    model = write_model(tmp_path, "return torch.linalg.ldl_factor(self.layer(x)[:, :2]).LD")
    for repeat in (False, True):
        done, results = bench(tmp_path, model, "--engines", "iree,torch")
        assert (done.returncode, results["iree"]["stage"], results["torch"]["status"]) == (1, "lower", "ok")
        assert "ldl_factor" in results["iree"]["error"]
        assert ("artifact: compile" in done.stderr) != repeat


def test_an_unsound_model_fails_every_engine_in_its_own_name(tmp_path):
    done, results = bench(tmp_path, write_model(tmp_path, "return (x - x.mean()).sqrt()"))
    assert done.returncode == 1
    assert ["model's fault" in result["error"] for result in results.values()] == [True] * 3
    assert {(result["stage"], result["error_kind"]) for result in results.values()} == {("check", "model")}


@pytest.mark.parametrize(
    ("sabotage", "reason"),
    [("1 / 0", "tuned failed at lower: ZeroDivisionError"), ("original(graph, name, tensor * 2)", "wrong numbers")],
)
@pytest.mark.slow
def test_tuned_falls_back_to_stock_and_says_so(tmp_path, sabotage, reason):
    setup = f"""
        from sharkbench.frontend.graph import Graph
        original = Graph.weight
        Graph.weight = lambda graph, name, tensor: {sabotage} if "folded" in name else original(graph, name, tensor)
        norm = torch.nn.BatchNorm1d(3).eval()
    """
    model = write_model(tmp_path, "return norm(self.layer(x))", setup)
    done, results = bench(tmp_path, model, "--engines", "iree")
    result = results["iree"]
    assert (done.returncode, result["status"], result["recipe"], result["case"]["recipe"]) == (
        0,
        "ok",
        "stock",
        "tuned",
    )
    assert reason in result["notes"][0]
    assert "iree (stock, fallback)" in done.stdout


@pytest.mark.slow
def test_a_model_that_winograd_upsets_keeps_the_other_rewrites(tmp_path):
    setup = """
        from sharkbench.frontend.graph import Graph
        original = Graph.weight
        Graph.weight = lambda graph, name, tensor: original(graph, name, tensor * 2 if "winograd" in name else tensor)
        conv = torch.nn.Conv2d(64, 64, 3)
    """
    model = write_model(tmp_path, "return conv(self.layer(x).sum().expand(1, 64, 26, 26))", setup)
    result = bench(tmp_path, model, "--engines", "iree")[1]["iree"]
    assert (result["status"], result["recipe"]) == ("ok", "tuned")
    assert "conv_as_winograd" not in result["details"]["rewrites"]
    assert result["notes"][0].startswith("Uses tuned without conv_as_winograd, because tuned gave wrong numbers")


@pytest.mark.slow
def test_a_cpu_that_is_absent_gives_compiled(tmp_path, bert_artifact):
    other = "aarch64" if cpu.architecture() == "x86_64" else "x86_64"
    flags = [f"--iree-flag=--iree-llvmcpu-target-{each}" for each in (f"triple={other}-linux-gnu", "cpu=generic")]
    done = run_cli("compile", bert_artifact, *flags, "-o", tmp_path / "foreign", "--json", tmp_path / "out.json")
    assert (done.returncode, results_in(tmp_path / "out.json")["iree"]["status"]) == (0, "compiled")
    refused = run_cli("bench", tmp_path / "foreign")
    assert (refused.returncode, "sharkbench compile" in refused.stderr) == (2, True)
    assert run_cli("compile", tmp_path / "foreign", "-o", tmp_path / "foreign").returncode == 0
    assert run_cli("bench", tmp_path / "foreign", *QUICK).returncode == 0


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def has(run, condition):
    with suppress(psutil.NoSuchProcess):
        return any(map(condition, run.children(recursive=True)))
    return False


MOMENTS = {
    "timing": lambda child: child.status() == psutil.STATUS_STOPPED,
    "compiling": lambda child: child.name() == "iree-compile" and "-o" in child.cmdline(),
}


@pytest.mark.parametrize(
    ("moment", "ending"), [("timing", signal.SIGKILL), ("timing", signal.SIGINT), ("compiling", signal.SIGKILL)]
)
@pytest.mark.slow
def test_nothing_is_left_behind(tmp_path, moment, ending):
    model = write_model(tmp_path, "return self.layer(x)")
    cache, log = tmp_path / "cache", tmp_path / "log"
    with log.open("w") as stderr:
        run = psutil.Popen(
            [SHARKBENCH, "compile-and-bench", model, "--engines", "iree,torch", "--iterations", "1000000"],
            env={**os.environ, "SHARKBENCH_CACHE": str(cache)},
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
    try:
        wait_until(lambda: (moment != "timing" or "set 1" in log.read_text()) and has(run, MOMENTS[moment]))
        family = run.children(recursive=True)
        run.send_signal(ending)
        status = run.wait(30)
    finally:
        if run.poll() is None:
            run.kill()
    wait_until(lambda: not alive(family), 10)
    assert status == (130 if ending == signal.SIGINT else -ending)
    assert "Traceback" not in log.read_text()
    assert not list((cache / "scratch").iterdir())
    assert all((entry / "entry.json").exists() for entry in cache.glob("entries/*/*"))
