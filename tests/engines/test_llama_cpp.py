"""The GGUF files that llama.cpp gets. tank/test_llama_cpp.py runs them, with the extra that takes long to build."""

import gguf
import pytest
import torch

from sharkbench.engines.llama_cpp.conversion import restore_weights, write_gguf
from sharkbench.errors import StageError
from tests import tiny
from tests.quantised import decoder, gguf_tensors, save_gguf


@pytest.mark.parametrize(("kind", "architecture"), [("llama", "llama"), ("qwen3", "qwen3"), ("gemma2", "gemma2")])
def test_each_tensor_has_its_name_and_layout(tmp_path, kind, architecture):
    write_gguf(model := decoder(kind, head_dim=16), tmp_path / "model.gguf")
    found = {each.name: each.data.tolist() for each in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    wanted = gguf_tensors(model, architecture, ("F32",))
    assert found == {name: (each[0] if isinstance(each, tuple) else each).tolist() for name, each in wanted.items()}


def test_a_files_quantised_weights_are_read_back(tmp_path):
    path, model = save_gguf(rounded := decoder(), tmp_path / "model.gguf"), decoder()
    assert not torch.equal(model.lm_head.weight, rounded.lm_head.weight)
    restore_weights(path, model)
    torch.testing.assert_close(model.state_dict(), rounded.state_dict(), rtol=0, atol=0)


def test_another_architecture_is_refused_by_name(tmp_path):
    with pytest.raises(StageError, match=r"no GGUF file for a t5 model.* Leave out llama-cpp"):
        write_gguf(tiny.model("T5ForConditionalGeneration"), tmp_path / "model.gguf")
