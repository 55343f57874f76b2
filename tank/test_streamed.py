"""Streamed models through the compiler: tools/test tank/test_streamed.py

The one of 8 billion weights needs half an hour and 22 GB of disk.
"""

import transformers

import sharkbench
from sharkbench.quantisation.streamed import Blocks
from sharkbench.workloads.streaming import mode
from tests import tiny
from tests.models.test_streamed import LLAMA, both
from tests.support import build_artifact, verdict_on


def test_it_passes_its_check_unless_a_matrix_is_misread(tmp_path, monkeypatch):
    monkeypatch.setattr(mode, "MIN_STREAMED", 1000)
    with both(tiny.save_shrunk(LLAMA, tmp_path / "model")) as (_, streamed):
        artifact = build_artifact(streamed, tmp_path, precision="int4")
    assert verdict_on(artifact).fault is None
    monkeypatch.setattr(Blocks, "_rotated", lambda self, x: x)
    with both(tmp_path / "model") as (_, streamed):
        artifact = build_artifact(streamed, tmp_path, precision="int4")
    assert verdict_on(artifact).fault


def test_8_billion_weights_build_in_16_gigabytes(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_CACHE", str(tmp_path / "cache"))
    sizes = {"vocab_size": 128_256, "intermediate_size": 14_336, "num_key_value_heads": 8, "dtype": "bfloat16"}
    transformers.LlamaConfig(**sizes, architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path / "model")
    options = {"weights": "random", "precision": "int4", "prompt_len": 16, "new_tokens": 4, "memory_limit": 16}
    module = sharkbench.load(sharkbench.compile(tmp_path / "model", tmp_path / "artifact", timeout=7200, **options))
    assert module.generate(input_ids=[[5, 6]], max_new_tokens=1).shape == (1, 1)
