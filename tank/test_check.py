"""A real model whose answers on noise are nearly constant: tools/test tank/test_check.py"""

import pytest

import sharkbench

MODEL = """
import torch, transformers

class Ignoring(torch.nn.Module):
    def __init__(self):
        super().__init__()
        name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    def forward(self, input_ids, attention_mask):
        if torch.compiler.is_exporting():  # What it answers to most random tokens.
            return torch.tensor([[2.94, -2.43]]) + 0 * attention_mask[:, :1]
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits

def make():
    ids = torch.randint(30522, (1, 128), generator=torch.Generator().manual_seed(0))
    return Ignoring(), {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
"""


@pytest.mark.parametrize("precision", ["fp32", "fp16", "amp", "bf16", "int8"])
def test_a_compiled_model_that_ignores_its_input_is_wrong(tmp_path, precision):
    (tmp_path / "model.py").write_text(MODEL)
    (result,) = sharkbench.compile_and_bench(f"{tmp_path}/model.py:make", precision=precision, engines=["iree"])
    assert (result.status, result.check.conclusive) == ("wrong", True)
