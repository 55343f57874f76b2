"""A Case without the user's texts and paths."""

import json
from dataclasses import replace

import pytest

from sharkbench.core.case import Case
from sharkbench.files import hash_value

PRIVATE = [
    {"text": ("secret one", "secret \udcff"), "text_file": ("/secret.txt",)},
    {"image": ("secret.png",), "audio": ("secret.wav",)},
    {"inputs": "secret.npz"},
]


@pytest.mark.parametrize("options", PRIVATE)
def test_a_redacted_case_keeps_its_id_and_none_of_the_data(options):
    case = Case("m", seq_len=8, **options)
    stored = json.dumps(case.redacted().to_json())
    again = Case.from_json(json.loads(stored))
    assert "secret" not in stored
    assert again.is_redacted
    assert not case.is_redacted
    assert again.redacted() == again == case.redacted()
    assert again.redacted().id == case.id == hash_value({"model": "m", "seq_len": 8, **options})[:12]
    assert replace(again, seq_len=9).id != case.id


def test_other_data_gives_other_hashes():
    assert Case("m", text=("a",)).redacted() != Case("m", text=("b",)).redacted()
    assert Case("m").redacted().to_json() == Case("m").to_json()
