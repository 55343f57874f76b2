"""The suite `onnx-ops`. The whole of it is: sharkbench nightly --suite onnx-ops --status-only"""

import random
import zipfile

import numpy as np
import pytest

from sharkbench.errors import StageError
from sharkbench.sources.onnx.node_tests import ARCHIVE, PREFIX
from sharkbench.sources.onnx.node_tests.collection import write_archive
from sharkbench.sources.onnx.node_tests.loading import load_test
from sharkbench.workloads.boundary import to_arrays
from tests.nights import build_folder, invoke, invoke_for_json

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    write_archive(folder := tmp_path_factory.mktemp("node-tests"))
    return folder / ARCHIVE


def names_in(archive):
    return [name.partition("/")[0] for name in zipfile.ZipFile(archive).namelist() if name.endswith(".onnx")]


def results_of(folder, names, *options, status=0):
    chosen = (part for name in names for part in ("--case", PREFIX + name))
    found = invoke_for_json(folder, "nightly", "--suite", "onnx-ops", "--status-only", *chosen, *options, status=status)
    return {each["model"].removeprefix(PREFIX): each for each in found["results"]}


def test_in_pytorch_each_translation_is_right_or_refused(archive):
    refused, names = [], names_in(archive)
    for name in names:
        try:
            entry = load_test(archive, name).entries["forward"]
            found = to_arrays(entry.judged(entry.example, entry.boundary))
        except StageError:
            refused.append(name)
            continue
        for output, wanted in entry.judged(entry.example).items():
            tolerance = 2e-3 if wanted.element_size() == 2 else 2e-4
            wanted = to_arrays({output: wanted})[output]
            assert (found[output].dtype, found[output].shape) == (wanted.dtype, wanted.shape), name
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(found[output], wanted, tolerance, tolerance, err_msg=name)
            else:
                np.testing.assert_array_equal(found[output], wanted, err_msg=name)
    assert len(refused) < 0.03 * len(names) > 40


@pytest.mark.parametrize(("recipe", "seed"), [("stock", 0), ("tuned", 1)])
def test_a_sample_does_as_expected(tmp_path, archive, recipe, seed):
    results = results_of(tmp_path, random.Random(seed).sample(names_in(archive), 6), "--recipe", recipe)
    assert sum((each["status"], each["recipe"]) == ("ok", recipe) for each in results.values()) >= 3


def test_a_release_that_breaks_an_op_is_seen_at_that_op(tmp_path):
    build = build_folder(
        tmp_path / "build", {"*onnx.Floor*": 'text=$(printf %s "$text" | sed s/onnx.Floor/onnx.Ceil/)'}, bindings=True
    )
    results = results_of(tmp_path, ["floor", "ceil"], "--iree", build, status=1)
    assert {name: each["status"] for name, each in results.items()} == {"floor": "wrong", "ceil": "ok"}
    assert results["ceil"]["check"]["conclusive"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("softmax_exampel", "Use one such as onnx-op:softmax_example."), ("bernoulli", "Its results are random.")],
)
def test_bad_names(tmp_path, name, message):
    assert message in " ".join(invoke("compile", PREFIX + name, "-o", tmp_path / "out", status=2).stderr.split())
