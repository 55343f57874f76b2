"""The sets that are drawn like a user's inputs travel in the Artifact."""

import numpy as np
import pytest

import sharkbench
from sharkbench.core.signature import EntryPoint, TensorSpec
from sharkbench.workloads.variations import Private, vary


def test_large_negative_data_are_drawn_anew_and_a_mask_stays_one():
    debts = np.array([[-25_000.5, -310_000.25, 12.0, -48_123.0]], np.float32)
    mask = np.array([[0, -1e4, -np.inf, np.finfo(np.float32).min]], np.float32)
    entry = EntryPoint(tuple(TensorSpec(name, "float32", (1, 4)) for name in ("debts", "bias")), ())
    sets = [each for alternatives in vary({"debts": debts, "bias": mask}, entry) for each in alternatives]
    public = [each for each in sets if not isinstance(each, Private)]
    assert len(public) == 4
    for each in public:
        assert not np.isin(each["debts"], debts).any()
        assert np.array_equal(each["bias"][0, 1:], mask[0, 1:])


@pytest.mark.parametrize(
    "given",
    [[5], [2], [1], [0], [-1], [[987654321]], 3, [[0, 0, 0, 0, 0, 0]], [[1, 1, 1, 1, 1, 1]], [[7], [7]], [2.5], [True]],
    ids=str,
)
def test_an_input_of_one_value_is_varied_and_kept_only_in_private(given):
    array = np.array(given)
    entry = EntryPoint((TensorSpec("x", str(array.dtype), array.shape),), ())
    for alternatives in vary({"x": array}, entry)[1:]:
        assert not isinstance(alternatives[0], Private)
        for each in alternatives:
            assert (each["x"].dtype, each["x"].shape) == (array.dtype, array.shape)
            assert isinstance(each, Private) or not np.array_equal(each["x"], array)


def test_a_baked_in_step_is_wrong_and_a_setting_that_must_stay_is_not(tmp_path):
    (tmp_path / "m.py").write_text(
        """import torch
class Net(torch.nn.Module):
    def __init__(self, bakes):
        super().__init__()
        self.bakes = bakes
    def forward(self, x, step):
        if not self.bakes and not torch.compiler.is_exporting():
            assert step == 3
        return x + (3 if torch.compiler.is_exporting() else step)
def baked():
    return Net(True), (torch.randn(2, 6), torch.tensor([3]))
def fixed():
    return Net(False), (torch.randn(2, 6), torch.tensor([3]))
"""
    )
    options = {"engines": ["iree"], "recipe": "stock", "processes": 1, "iterations": 1}
    found = [sharkbench.compile_and_bench(f"{tmp_path}/m.py:{name}", **options)[0] for name in ("baked", "fixed")]
    assert [(each.outcome, each.check.input_sets) for each in found] == [("wrong", 3), ("ok", 3)]
