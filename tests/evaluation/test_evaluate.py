"""The whole command, on a tiny classifier. tank/test_evaluate.py has every other task, and real models."""

import json
import subprocess
import sys

import pytest
import sklearn.metrics
import transformers

import sharkbench
from tests import browser
from tests.engines.test_plugins import install
from tests.rows import ANIMALS, save_with_words, sentences, write_csv
from tests.support import run_cli

QUICK = ("--processes", 2, "--iterations", 4)
HOSTILE = '<img src=x> "=1+1"'
# It passes the check, whose inputs never start with a full stop, and turns the answers of rows that do.
LOSSY = """
from functools import partial
import numpy
from sharkbench.engines.base import Engine, Variant
from sharkbench.engines.pytorch import Setup, caller, described

def load(model, prepared, threads):
    call = caller(Setup(model), prepared, threads)
    def lossy(name, inputs):
        is_marked = (inputs["input_ids"][:, 1:4] == 87).sum(1, keepdims=True) == 3
        return {"logits": call(name, inputs)["logits"] * numpy.where(is_marked, -1, 1).astype("f")}
    return lossy

def variants(build):
    return [[Variant("only", partial(described, build, partial(load, build.model), {}))]]

ENGINE = Engine(("torch",), {"forward": variants})
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    return save_with_words("BertForSequenceClassification", folder, **ANIMALS, initializer_range=0.4)


def labels_from_transformers(model, texts):
    return [each["label"] for each in transformers.pipeline("text-classification", model)(texts, batch_size=250)]


def test_bad_data_is_named_before_any_weights_are_read(model, tmp_path):
    (folder := tmp_path / "no-weights").mkdir()
    for path in model.glob("*.json"):
        (folder / path.name).write_bytes(path.read_bytes())
    data = write_csv(tmp_path / "rows.csv", ["text", "label"], [("ba", "cat"), ("be", "cow")])
    done = run_cli("evaluate", folder, "--data", data)
    assert (done.returncode, "rows.csv, line 3: The model has no label 'cow'" in done.stderr) == (2, True)
    for more, said in ((("--max-drop", 101), "from 0 to 100"), (("--json", data), "which this command also uses")):
        assert said in run_cli("evaluate", folder, "--data", data, *more).stderr


@pytest.mark.slow
def test_from_a_csv_to_a_folder_that_runs_without_pytorch(model, tmp_path):
    texts = sentences(300)
    answers = labels_from_transformers(model, texts)
    labels = ["cat" if number % 7 == 0 else each for number, each in enumerate(answers)]
    data = write_csv(tmp_path / "rows.csv", ["Text", "Label"], zip(texts, map(str.upper, labels), strict=True))
    files = ("--json", tmp_path / "out.json", "--csv", tmp_path / "out.csv", "-o", tmp_path / "best")
    done = run_cli("evaluate", model, "--data", data, "--engines", "iree", "--max-drop", 50, *QUICK, *files, check=True)
    document = json.loads((tmp_path / "out.json").read_text())
    fp32, int8 = document["results"]
    assert [(each["precision"], each["quality"]["rows"]) for each in (fp32, int8)] == [("fp32", 270), ("int8", 270)]
    assert int8["details"]["calibration"]["rows"] == 30 and "calibrated on 30 more rows" in done.stdout
    assert fp32["quality"]["value"] == fp32["quality"]["reference"] and fp32["changed_rows"] == 0
    assert fp32["quality"]["value"] == pytest.approx(sklearn.metrics.accuracy_score(labels, answers), abs=0.04)
    assert int8["latency_ms"]["p99"] >= int8["latency_ms"]["median"] and int8["speedup"]["iree_fp32"]["low"]
    assert "quality_value" in (tmp_path / "out.csv").read_text()
    chosen = document["evaluation"]["recommendation"]["precision"]
    assert f"Recommended: iree in {chosen}." in done.stdout.splitlines()[-2]
    assert json.loads((tmp_path / "best/manifest.json").read_text())["case"]["precision"] == chosen
    assert not any(texts[0].encode() in path.read_bytes() for path in (tmp_path / "best").rglob("*.*"))

    without = "import sys; sys.modules.update(torch=None, transformers=None); import sharkbench.__main__ as m; m.main()"
    command = [sys.executable, "-c", without, "run", tmp_path / "best", "--text", texts[1], "--top-k", "1"]
    assert subprocess.check_output(command, text=True).strip().endswith(answers[1])

    with pytest.raises(sharkbench.RequestError, match="Leave out --engines"):
        sharkbench.evaluate(tmp_path / "best", data, engines="ort")
    with pytest.raises(sharkbench.RequestError, match="--label-column"):
        sharkbench.evaluate(tmp_path / "best", write_csv(tmp_path / "gold.csv", ["text", "gold"], [("ba", "cat")]))
    # By itself an Artifact has no reference, so it has its metric and no change.
    with pytest.warns(UserWarning, match="--reference MODEL"):
        (alone,) = sharkbench.evaluate(tmp_path / "best", data, processes=1, iterations=2)
    found = [each["labels"][0]["label"] for each in sharkbench.load(tmp_path / "best").predict(text=texts)]
    assert (alone.quality.value, alone.quality.reference) == (sklearn.metrics.accuracy_score(labels, found), None)
    assert alone.other_metrics[0].value == pytest.approx(sklearn.metrics.f1_score(labels, found, average="macro"))


@pytest.mark.slow
def test_a_planted_loss_of_3_points_in_1000_rows_is_reported(model, tmp_path, monkeypatch):
    install(LOSSY, tmp_path, monkeypatch)
    texts = [f"... {HOSTILE} {text}" if number % 100 < 3 else text for number, text in enumerate(sentences(1000))]
    data = write_csv(
        tmp_path / "rows.csv", ["text", "label"], zip(texts, labels_from_transformers(model, texts), strict=True)
    )
    options = (
        "--engines",
        "scaled",
        "--precision",
        "fp32",
        "--processes",
        1,
        "--iterations",
        2,
        "-o",
        tmp_path / "best",
    )
    done = run_cli(
        "evaluate", model, "--data", data, *options, "--json", tmp_path / "out.json", "--html", tmp_path / "page.html"
    )
    (result,) = json.loads((tmp_path / "out.json").read_text())["results"]
    quality = result["quality"]
    assert (result["status"], quality["value"], quality["reference"], quality["rows"]) == ("ok", 0.97, 1, 1000)
    assert quality["low"] < -0.03 < quality["high"] < -0.02
    assert "changes the answer of 30 rows" in done.stdout and "line 103" in done.stdout
    assert (done.returncode, "No recommendation" in done.stdout, (tmp_path / "best").exists()) == (1, True, False)
    with browser.chromium() as opened:
        opened.get((tmp_path / "page.html").as_uri())
        assert browser.faults_of(opened, tmp_path) == []
        assert len(opened.find_elements("css selector", ".scatter .beyond circle")) == 1
        assert sum(HOSTILE in each for each in browser.texts(opened, "td")) == 30
        with browser.phone(opened):
            assert browser.off_screen(opened) == []
