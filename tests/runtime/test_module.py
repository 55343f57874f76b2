import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import psutil
import pytest
import torch

import sharkbench
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import Manifest
from tests import tiny
from tests.support import Function, build_artifact, workload

IDS = np.arange(18).reshape(2, 9)


@pytest.fixture(scope="module")
def module(bert_artifact):
    return sharkbench.load(bert_artifact, threads=2)


def test_it_answers_as_the_model_does(module):
    expected = tiny.model("BertForSequenceClassification")(torch.from_numpy(IDS)).logits.detach()
    np.testing.assert_allclose(module(input_ids=IDS)["logits"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    "ids",
    [np.asfortranarray(IDS), np.repeat(IDS, 2, 1)[:, ::2], IDS.astype(np.int32), IDS.astype(">i8"), IDS.tolist()],
    ids=["transposed", "sliced", "int32", "big-endian", "list"],
)
def test_any_layout_gives_the_same_answer(module, ids):
    plain = module(input_ids=IDS, attention_mask=(IDS < 14).astype(np.int64))["logits"]
    assert np.array_equal(module(attention_mask=IDS < 14, input_ids=ids)["logits"], plain)


def test_bool_bfloat16_and_scalars_in_and_out(tmp_path):
    x, keep = torch.randn(5).bfloat16(), torch.tensor([True, False, True, True, False])
    function = Function(lambda _, x, keep, scale: ((x * keep * scale).bfloat16(), ~keep, x.sum()))
    loaded = sharkbench.load(build_artifact(workload(function, (x, keep, torch.tensor(2.0))), tmp_path))
    scaled, dropped, total = loaded(x_0=x.float().numpy().astype(ml_dtypes.bfloat16), x_1=keep, x_2=4).values()
    assert np.array_equal(scaled, (x * keep * 4).float())
    assert (dropped.dtype, dropped.tolist()) == (bool, (~keep).tolist())
    assert total == pytest.approx(x.float().sum().item())


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_ids": IDS[:1]}, r"shape \[1, 9\]. Expected input_ids: int64\[2, 9\]"),
        ({"ids": IDS}, "no input named ids. Expected input_ids"),
        ({"attention_mask": IDS * 0}, "input_ids is missing"),
        ({"input_ids": IDS + 82}, "holds 99. Expected values from 0 to 98"),
        ({"input_ids": IDS - 1}, "holds -1"),
        ({"input_ids": IDS + 0.5}, "do not fit"),
        ({"input_ids": IDS.astype(str)}, "do not fit"),
        ({"input_ids": IDS, "token_type_ids": IDS}, "from 0 to 1"),
    ],
)
def test_bad_inputs_are_refused_before_the_call(module, inputs, message):
    with pytest.raises(sharkbench.RequestError, match=message):
        module(**inputs)


def test_what_is_for_generation_is_refused(module):
    with pytest.raises(sharkbench.RequestError, match="no cache to generate with"):
        module.generate(input_ids=IDS, max_new_tokens=2)
    with pytest.raises(sharkbench.RequestError, match="--new-tokens is for an Artifact that generates"):
        module.predict(text="a", max_new_tokens=2)
    with pytest.raises(
        sharkbench.RequestError, match=r"takes no do_sample.* pairs, top_k, candidate_labels, .*label\.$"
    ):
        module.predict(text="a", do_sample=True)
    with pytest.raises(sharkbench.RequestError, match=r"text=.* by name"):
        module.predict("a")


def test_results_stay_and_memory_is_flat(module):
    first = module(input_ids=IDS)["logits"]
    kept, resident = first.copy(), []
    for count in (500, 10_000):
        for _ in range(count):
            module(input_ids=IDS + 1)
        resident.append(psutil.Process().memory_info().rss)
    assert np.array_equal(first, kept)
    assert resident[1] - resident[0] < 2_000_000


def test_calls_from_several_threads(module):
    expected = [module(input_ids=IDS + offset)["logits"] for offset in range(50)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda offset: module(input_ids=IDS + offset % 50)["logits"], range(400)))
    assert np.array_equal(found, expected * 8)


@pytest.mark.slow
def test_each_load_has_its_own_threads_and_gives_them_back(bert_artifact):
    code = """
import pathlib, sys, numpy, sharkbench
def workers():
    return sum(path.read_text().startswith("iree-worker") for path in pathlib.Path("/proc/self/task").glob("*/comm"))
for threads in [1, 3] * 100:
    module = sharkbench.load(sys.argv[1], threads=threads)
    module(input_ids=numpy.ones((2, 9), int))
    if threads == 1:
        assert workers() == 1
    del module
"""
    assert subprocess.run([sys.executable, "-c", code, bert_artifact], timeout=120).returncode == 0


@pytest.fixture
def copy(bert_artifact, tmp_path):
    return shutil.copytree(bert_artifact, tmp_path / "copy")


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cpu_features": ["xop", "sme"]}, "lacks: sme.*sharkbench compile"),
        ({"architecture": "riscv64"}, "built for riscv64.*sharkbench compile"),
        ({"runtime_version": "3.9.0"}, "pip install iree-base-runtime==3.9.0"),
    ],
)
def test_a_foreign_artifact_opens_but_is_refused_to_run(copy, changes, message):
    edit_manifest(copy, **changes)
    assert Manifest.open(copy).case.task == "text-classification"
    assert len(Golden.open(copy / "golden").sets) == 3
    with pytest.raises(sharkbench.RequestError, match=message):
        sharkbench.load(copy)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: os.truncate(folder / "weights.irpa", 100), "weights.irpa has 100 bytes"),
        (lambda folder: (folder / "module.vmfb").unlink(), "module.vmfb is missing"),
        (lambda folder: (folder / "manifest.json").unlink(), "not an Artifact"),
        (lambda folder: (folder / "manifest.json").write_text("[]"), "cannot be read"),
        (lambda folder: edit_manifest(folder, format_version=99), "Upgrade sharkbench"),
    ],
)
def test_a_damaged_artifact(copy, damage, message):
    damage(copy)
    with pytest.raises(sharkbench.RequestError, match=message):
        sharkbench.load(copy)
