"""What a deployer meets: advice that is true, options that are not ignored, and folders that run."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pytest

import sharkbench
from sharkbench.core.case import Case
from sharkbench.core.manifest import Manifest
from sharkbench.core.result import Result
from sharkbench.errors import missing_package
from sharkbench.pipeline.output import write_output
from sharkbench.pipeline.run import open_run
from sharkbench.report.notebook import Results
from sharkbench.report.table import tables, title_of
from sharkbench.report.verdict import winners_command
from sharkbench.request.settings import Settings, parse_one_shape
from tests.builds import build_of, result_of
from tests.manual import PAGES
from tests.pipeline.test_tank import Machine
from tests.report.test_reports import HOSTILE, timed
from tests.rows import save_with_words, sentences
from tests.support import load_model, results_in, run_cli, write_model

PAIR = ("ba be bi", "ko ku")


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return save_with_words("BertForSequenceClassification", tmp_path_factory.mktemp("reranker"), num_labels=1)


@pytest.fixture(scope="module")
def artifact(compiled_once, reranker):
    return compiled_once("reranker-artifact", reranker)


@pytest.fixture(scope="module")
def int8_tank(tmp_path_factory):
    """Pushed after `compile`, with no `tank build`."""
    machine = Machine(tmp_path_factory.mktemp("pusher"))
    model = write_model(machine.folder, "return self.layer(x)", name="small.py")
    machine("compile", model, "--precision", "int8", "-o", "out")
    assert "nothing to push" in machine("tank", "push", "tank", code=2).stderr  # Only what is named may leave.
    (record,) = machine.json("tank", "push", "tank", model)["records"]
    return machine.folder, record["names"][0]


@pytest.mark.parametrize("module", ["tokenizers", "jinja2", "transformers", "PIL", "av", "charset_normalizer"])
def test_each_install_hint_is_of_the_set_that_the_manual_gives(module):
    hinted = str(missing_package(module, "This")).partition("pip install ")[2].split()
    manual = re.search(r"pip install (.*)# for run", PAGES["artifacts.md"].read_text())[1].split()
    assert hinted and set(hinted) <= set(manual)


def test_a_pair_is_scored_from_python_and_from_the_command_line(artifact, tmp_path):
    (answer,) = sharkbench.load(artifact).predict(pairs=[PAIR])
    assert answer["score"] == pytest.approx(1 / (1 + np.exp(-answer["logit"])))
    for given in (("--pair", *PAIR, "--pair", *PAIR[::-1]), ("--text", PAIR[1], "--query", PAIR[0])):
        done = run_cli("run", artifact, *given, "--json", tmp_path / "out.json", check=True)
        assert json.loads((tmp_path / "out.json").read_text())["answers"][0]["logit"] == pytest.approx(
            answer["logit"], abs=1e-5
        )
        assert f"score {answer['score']:.4f}" in done.stdout


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"text": PAIR}, r"write pairs=\[\(query, text\)\]"),
        ({"text": [PAIR]}, r"write pairs=\["),
        ({"pairs": PAIR}, "two strings in each item"),
        ({"text": "ba", "chat": [{"role": "user", "content": "ba"}]}, "Give the message as text="),
        ({"text": "ba", "threshold": 0.2}, "--threshold is for an Artifact that detects objects"),
        ({"text": "ba", "embedding_type": "int8"}, "--embedding-type is for an Artifact that gives embeddings"),
        ({"text": "ba", "candidate_labels": ["a"]}, "needs a model of entailment"),
    ],
)
def test_what_would_be_misread_or_ignored_is_refused(artifact, given, said):
    with pytest.raises(sharkbench.RequestError, match=said):
        sharkbench.load(artifact).predict(**given)


def test_four_texts_that_are_too_long_count_as_four(reranker, tmp_path):
    texts = (*(" ".join(sentences(20, seed)) for seed in range(4)), "ba")
    assert "4 are changed to fit. The first is cut to 40" in " ".join(load_model(reranker, tmp_path, text=texts).notes)


def test_compile_leaves_the_batch_of_a_catalog_model_open():
    assert parse_one_shape("compile", "all-MiniLM-L6-v2", {})[0].batch_size is None


@pytest.mark.parametrize(("ms", "engine"), [(10.1, "iree"), (12, "ort")])
def test_quality_breaks_a_tie(ms, engine):
    results = timed({"iree": ms, "ort": 10})
    for result, error in zip(results, (0.01, 0.05), strict=True):
        result.precision, result.check = "int8", replace(result.check, relative_error=error)
    assert f"Write {engine}'s files" in winners_command(results)[0]


@pytest.mark.slow
def test_onnx_runtimes_fused_int8_graph_is_valid_and_embeddings_have_a_cosine(tmp_path):
    with open_run(Settings()) as run:
        build = build_of(run, save_with_words("BertModel", tmp_path), precision="int8", seq_len=9, batch_size=2)
        result = result_of(run, build, "ort", "fused")
    assert (result.status, "EmbedLayerNormalization" in result.details["fusions"]) == ("ok", True)
    assert (result.check.top_agreement, 0.99 < result.check.cosine < 1) == (None, True)
    (table,) = tables([result])
    assert "cosine" in table.header and "same top answer" not in table.header


@pytest.mark.slow
def test_onnx_runtimes_folder_is_used_like_an_artifact(reranker, artifact, tmp_path):
    for _ in range(2):
        folder = sharkbench.compile(reranker, tmp_path / "out", engine="ort", engine_options={"ort.attention": "off"})
    expected = sharkbench.load(artifact).predict(pairs=[PAIR])[0]["score"]
    blocked = "import sys; sys.modules.update(dict.fromkeys(('torch', 'iree', 'onnx', 'transformers')))"
    command = [
        sys.executable,
        "-c",
        f"{blocked}; import sharkbench.__main__ as m; m.main()",
        "run",
        folder,
        "--pair",
        *PAIR,
    ]
    assert f"score {expected:.4f}" in subprocess.check_output(command, text=True)
    run_cli("bench", folder, "--processes", 1, "--iterations", 2, "--json", tmp_path / "out.json", check=True)
    assert results_in(tmp_path / "out.json")["ort"]["status"] == "ok"
    (folder / "processor/config.json").write_text("{}")
    with pytest.raises(sharkbench.RequestError, match="Copy the whole Artifact again"):
        sharkbench.load(folder)


@pytest.mark.slow
def test_a_dynamic_artifact_is_profiled_at_a_given_size_and_on_a_page(artifact, tmp_path):
    files = ("--json", tmp_path / "out.json", "--html", tmp_path / "page.html")
    run_cli(
        "profile", artifact, "--seq-len", 7, "--batch-size", 3, "--processes", 1, "--iterations", 2, *files, check=True
    )
    (profile,) = json.loads((tmp_path / "out.json").read_text())["profiles"]
    keys = next(each for each in profile["dispatches"] if any(name.endswith("self.key") for name in each["layers"]))
    assert keys["flops"] == 2 * (21 + 21 + 3) * 24 * 24  # Keys, values, and the first tokens' queries.
    assert all(text in (tmp_path / "page.html").read_text() for text in ("By kind", keys["name"]))
    assert "Expected one from 1 to 40" in run_cli("profile", artifact, "--seq-len", 41).stderr


@pytest.mark.slow
def test_what_was_compiled_is_pushed_listed_first_and_pulled_in_its_only_precision(int8_tank, tmp_path):
    (folder, name), machine = int8_tank, Machine(tmp_path)
    assert machine("tank", "list", "--from", folder / "tank").stdout.splitlines()[1].startswith(name)
    assert "only in int8" in machine("tank", "pull", name, "--from", folder / "tank", "-o", "out").stderr
    assert (tmp_path / "out/module.vmfb").read_bytes() == (folder / "out/module.vmfb").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("compiler", [None, version("iree-base-compiler")])
def test_a_pull_for_another_runtime_is_refused_with_pinned_advice(int8_tank, tmp_path, monkeypatch, compiler):
    versions = {"iree-base-runtime": "3.13.0", "iree-base-compiler": compiler}
    for module in ("tank.transfers", "pipeline.tank_choice"):
        monkeypatch.setattr(f"sharkbench.{module}.installed_version", versions.get)
    said = Machine(tmp_path)("tank", "pull", int8_tank[1], "--from", int8_tank[0] / "tank", "-o", "out", code=2).stderr
    assert f"pip install iree-base-runtime=={version('iree-base-runtime')}" in said
    assert "pip install iree-base-compiler==3.13.0" in said and not (tmp_path / "out").exists()


def test_messages_are_true(artifact, reranker, tmp_path, monkeypatch):
    failed = Result(Case("m", target="cpu:aarch64"), "iree", "failed", 2, "none, for cpu:aarch64")
    assert title_of(failed) == "m: fp32, cpu:aarch64"
    said = run_cli("compile", reranker, "--engine-option", "ort.gelu=off", "-o", tmp_path / "out").stderr
    assert "Give --engine ort." in said
    assert (
        "sharkbench compile" not in run_cli("bench", artifact, "--processes", 1, "--iterations", 2, check=True).stdout
    )

    monkeypatch.setattr(shutil, "copyfile", lambda *_: open("/dev/full", "wb", buffering=0).write(b"x"))  # noqa: PTH123, SIM115
    with pytest.raises(sharkbench.RequestError, match=r"out: No space left on device\. Make room"):
        write_output(artifact, tmp_path / "out")


def test_the_exit_is_quiet_beside_a_daemon_thread(artifact):
    code = """if True:
        import sharkbench, sys, threading
        def serve(module=sharkbench.load(sys.argv[1])):
            module(input_ids=[[1, 2]]), called.set(), threading.Event().wait()
        called = threading.Event()
        threading.Thread(target=serve, daemon=True).start(), called.wait()
    """
    done = subprocess.run([sys.executable, "-c", code, artifact], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_results_show_as_a_table():
    results = timed({"iree": 1, "ort": 2}, HOSTILE)
    results[0].latency_ms.samples[0].extend([1.0] * 10_000)
    shown = Results(results, tables(results))
    assert "median ms" in repr(shown) and len(repr(shown)) < 1500 and len(repr(results[0])) < 200
    assert "<td>iree</td>" in shown._repr_html_() and "<script>" not in shown._repr_html_()


def test_a_manifest_has_our_version_and_a_local_model_no_commit(artifact):
    manifest = Manifest.open(artifact)
    assert (manifest.sharkbench_version, manifest.commits) == (version("sharkbench"), {})
