"""Compiles a small module with no Golden, to be set beside PyTorch on inputs that a test chooses."""

import numpy as np
from torch.utils._pytree import tree_leaves

from sharkbench.core.golden import Golden
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.lower import lower
from sharkbench.scenarios.forward.module import ForwardModule
from sharkbench.workloads.watching import eagerly
from tests.support import compile_in, new_folder, workload


def compiled(model, inputs, scratch, recipe="tuned", target="cpu", **options):
    load = workload(model, inputs, **options)
    program = lower(load, recipe)
    golden = Golden(new_folder(scratch), "none", program.signature, [])
    return ForwardModule(compile_in(scratch, program, golden, Tuning(), target=target), 2, None, False)


def call(module, *tensors):
    names = [spec.name for spec in module.signature.entry_points["forward"].inputs]
    return list(module(**{name: each.numpy() for name, each in zip(names, tensors, strict=True)}).values())


def assert_same(module, model, *tensors, tolerance=2e-5):
    with eagerly():
        expected = tree_leaves(model(*tensors))
    for found, wanted in zip(call(module, *tensors), expected, strict=True):
        if found.dtype.kind in "biu":  # Large integers would pass for close, and even for equal in float64.
            np.testing.assert_array_equal(found, wanted.numpy(), strict=True)
        else:
            np.testing.assert_allclose(found, wanted.numpy(), rtol=tolerance, atol=tolerance, strict=True)
