from dataclasses import dataclass

import pytest

from sharkbench.core.case import Case
from sharkbench.errors import RequestError


def test_the_id_is_fixed_and_survives_a_new_option():
    @dataclass(frozen=True)
    class Later(Case):
        later: bool = False

    assert Case("a/b", batch_size=2).id == Later("a/b", batch_size=2).id == "77e25026768e"
    assert Later("a/b", batch_size=2, later=True).id != Case("a/b", batch_size=2).id


def test_json_round_trip_ignores_unknown_fields():
    case = Case("a/b", task="fill-mask", iree_flags=("--x=1",), seq_range=(1, 9))
    assert Case.from_json({**case.to_json(), "latest": 1}) == case


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "--batch-size must be"),
        ({"seq_len": 10**9}, "--seq-len must be"),
        ({"recipe": "fast"}, "tuned or stock"),
        ({"target": "tpu"}, "--target tpu"),
        ({"iree_flags": ("O3",)}, "not a flag"),
    ],
)
def test_refuses(options, message):
    with pytest.raises(RequestError, match=message):
        Case("a/b", **options)
