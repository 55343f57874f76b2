"""The sets that are drawn like a user's inputs travel in the Artifact."""

import numpy as np

from sharkbench.core.signature import EntryPoint, TensorSpec
from sharkbench.models.variations import Private, vary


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
