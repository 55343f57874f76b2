"""What cannot be trained is refused by name, before any long work."""

import pytest

from sharkbench.request.settings import parse_one_shape
from tests.support import run_cli


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--mode train --engines iree,ort", "The ort engine cannot serve this. It cannot run training"),
        ("--mode train --precision bf16", "cannot train in bf16"),
        ("--mode train --dynamic", "fixed sizes"),
        ("--mode train --capture onnx", "--capture fx"),
        ("--mode train --learning-rate nan", "--learning-rate must be a number"),
        ("--mode train --optimizer none --learning-rate 1", "updates no weights"),
        ("--mode train --optimizer lion", "Use sgd or adamw or none"),
        ("--mode train --task feature-extraction", "--num-labels"),
        ("--optimizer sgd", "Add --mode train"),
    ],
)
def test_refusals(bert_folder, arguments, words):
    done = run_cli("compile-and-bench", bert_folder, *arguments.split())
    assert done.returncode == 2 and words in " ".join(done.stderr.split())


def test_a_catalogs_language_model_trains_at_fixed_sizes():
    case, _ = parse_one_shape("compile", "distilgpt2", {"mode": "train"})
    assert (case.prompt_len, case.new_tokens, case.full_size) == (None, None, False)
