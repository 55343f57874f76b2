"""Training at length: each kernel on each schedule, triage, and real fine-tuning. tools/test tank/test_training.py"""

from dataclasses import asdict

import numpy as np
import pytest
import torch
import transformers

import sharkbench
from sharkbench.catalog import TANK
from sharkbench.core.recipe import Tuning
from tests.compiler.test_kernels import ALL_SCHEDULES
from tests.faults import faulty_compiler
from tests.layers import some
from tests.support import VULKAN, compile_in, run_cli, verdict_on, write_model
from tests.training.support import STRATEGIES, golden_and_program, training_of_all, verdict_in_pytorch
from tests.triage.conftest import reproducer_of, run_script
from tests.vulkan import apart

LAYERS_AT_ONCE, STEPS, BATCH, LENGTH = 6, 50, 8, 32


def built(name, scratch, count=LAYERS_AT_ONCE, optimizer="none", **options):
    return golden_and_program(training_of_all(some(STRATEGIES[name], count), optimizer=optimizer), scratch, **options)


@pytest.mark.parametrize("name", STRATEGIES)
def test_rewrite_on_every_schedule(tmp_path, name):
    golden, program = built(name, tmp_path)
    assert program.rewrites[name] >= LAYERS_AT_ONCE // 2
    assert verdict_in_pytorch(program, golden).fault is None
    for schedule in ALL_SCHEDULES.values():
        verdict = verdict_on(compile_in(tmp_path, program, golden, Tuning(schedule=asdict(schedule))))
        assert verdict.fault is None and verdict.check.conclusive, schedule


@pytest.mark.parametrize("name", STRATEGIES)
def test_rewrite_switched_off(tmp_path, name):
    golden, program = built(name, tmp_path, 2, disabled=(name,))
    assert name not in program.rewrites
    assert verdict_on(compile_in(tmp_path, program, golden, Tuning())).fault is None


@pytest.mark.parametrize("name", STRATEGIES)
def test_portable_kernels(tmp_path, name):
    golden, program = built(name, tmp_path, 2, "adamw")
    assert apart(verdict_on, compile_in(tmp_path, program, golden, Tuning(), target=VULKAN)).fault is None


def test_a_fault_in_one_layers_gradient_is_shown_located_and_reduced(tmp_path):
    model = write_model(tmp_path, "return self.layer(x).tanh().square().mean()")
    bad = faulty_compiler(tmp_path / "bad", "layer (Linear, backward)", 0.01)
    folder = reproducer_of(tmp_path, model, "--mode", "train", "--iree", bad)
    assert "The gradient of layer." in (folder / "REPORT.md").read_text()
    for tools, status in ((bad / "tools", 1), (None, 0)):
        assert run_script(folder / "run.sh", tools=tools).returncode == status
    assert "begin in layer (Linear, backward)" in run_cli("locate", folder, "--iree", bad).stdout
    reduced = run_cli("reduce", folder, "--iree", bad, "-o", tmp_path / "reduced", check=True)
    assert "fails in the same way" in reduced.stdout
    assert run_script(tmp_path / "reduced/run.sh", tools=bad / "tools").returncode == 1


def test_fine_tuning_distilbert_follows_pytorch(tmp_path):
    """Each sentence's label is whether it is among the longer half."""
    name, shapes = "distilbert/distilbert-base-uncased", {"batch_size": BATCH, "seq_len": LENGTH}
    options = {"mode": "train", "task": "text-classification", "num_labels": 2, **shapes}
    module = sharkbench.load(sharkbench.compile(name, output=tmp_path / "artifact", **options))
    module.dropout = False
    module.save_pretrained(saved := tmp_path / "saved")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(saved)
    optimizer = torch.optim.AdamW(model.parameters(), module.learning_rate)
    texts = (TANK / "sentences.txt").read_text().splitlines()
    padding = {"padding": "max_length", "max_length": LENGTH, "truncation": True, "return_token_type_ids": False}
    rows = dict(transformers.AutoTokenizer.from_pretrained(saved)(texts, **padding, return_tensors="pt"))
    rows["labels"] = torch.tensor([len(each) > np.median(list(map(len, texts))) for each in texts]).long()
    ours, theirs = [], []
    for chosen in torch.randint(len(texts), (STEPS, BATCH), generator=torch.Generator().manual_seed(0)):
        batch = {key: each[chosen] for key, each in rows.items()}
        ours.append(module.train_step(**batch)["loss"])
        (loss := model(**batch).loss).backward()
        optimizer.step()
        optimizer.zero_grad()
        theirs.append(loss.item())
    print(f"from {theirs[0]:.3f} to {theirs[-1]:.3f}, at most {np.abs(np.divide(ours, theirs) - 1).max():.1e} apart")
    np.testing.assert_allclose(ours, theirs, rtol=0.01)
    module.save_pretrained(saved)
    trained = transformers.AutoModelForSequenceClassification.from_pretrained(saved)
    with torch.no_grad():
        torch.testing.assert_close(trained(**rows).logits, model(**rows).logits, atol=0.01, rtol=0)
