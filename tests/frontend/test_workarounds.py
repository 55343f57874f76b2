"""Each workaround makes its example right. tank/test_workarounds.py shows that each is needed."""

import random

import pytest
import torch

from sharkbench.compiler import binding, seals
from sharkbench.frontend.workarounds.registry import WORKAROUNDS
from tests import iree_faults
from tests.compiled import assert_same, compiled
from tests.iree_faults import EXAMPLES, WITHOUT_EXAMPLE, fault_under_bare
from tests.support import Function

PACKS = 5
FIXED = [name for name, each in EXAMPLES.items() if not each.options]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_each_has_an_example_or_a_reason():
    in_the_binder = [name for name in (*vars(binding), *vars(seals)) if name in {*EXAMPLES, *WITHOUT_EXAMPLE}]
    assert sorted([*EXAMPLES, *WITHOUT_EXAMPLE]) == sorted([*WORKAROUNDS, *in_the_binder])


@pytest.mark.slow
@pytest.mark.parametrize("pack", range(PACKS))
def test_examples_of_fixed_sizes(tmp_path, pack):
    examples = [EXAMPLES[name] for name in FIXED[pack::PACKS]]

    def every(_, *tensors):
        remaining = iter(tensors)
        return [each.function(*(next(remaining) for _ in each.inputs)) for each in examples]

    model, inputs = Function(every), [tensor.clone() for each in examples for tensor in each.inputs]
    assert_same(compiled(model, inputs, tmp_path, ("stock", "tuned")[pack % 2]), model, *inputs)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in FIXED])
def test_examples_of_dynamic_sizes(tmp_path, name):
    EXAMPLES[name].assert_right(tmp_path, "stock")


@pytest.mark.parametrize("name", ["cast_unsigned", *random.Random(0).sample(FIXED, 3)])
def test_bare_has_none(tmp_path, name):
    assert fault_under_bare(name, tmp_path)


def test_bare_passes_what_iree_gets_right(tmp_path, monkeypatch):
    monkeypatch.setitem(EXAMPLES, "sound", iree_faults.on(lambda x: (x @ x.T).relu(), torch.randn(3, 4)))
    assert not fault_under_bare("sound", tmp_path)
