"""A model beyond protobuf's 2 GB, on every engine. It needs about 10 GB of memory and 15 GB of disk."""

import transformers

import sharkbench


def test_a_model_above_two_gigabytes(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_CACHE", str(tmp_path / "cache"))
    config = transformers.BertConfig(
        hidden_size=2048, intermediate_size=8192, num_attention_heads=16, num_hidden_layers=10
    )
    transformers.BertModel(config).save_pretrained(tmp_path / "model", max_shard_size="1GB")
    results = sharkbench.compile_and_bench(tmp_path / "model", seq_len=8, processes=1, iterations=2)
    assert [(result.status, result.error, result.notes) for result in results] == [("ok", None, [])] * 3
    assert min(result.size_mb for result in results) > 2**31 / 1e6
