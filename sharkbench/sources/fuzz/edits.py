"""Smaller and plainer programs of the same kind. Each edit runs in a worker, and raises Rejected if it is not valid."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from sharkbench.sources.fuzz.builder import SHADOWS
from sharkbench.sources.fuzz.evaluation import Rejected, evaluated
from sharkbench.sources.fuzz.program import FuzzProgram, Leaf, Statement

# So many make it unlikely that a near tie goes unseen.
MANY_SHADOWS = 32


def keeping(program: FuzzProgram, names: Collection[str], outputs: Collection[str]) -> FuzzProgram:
    """Only these statements. What they read of the others becomes an input, with the values that it had."""
    values, leaves, statements = evaluated(program, 0)[1], list(program.leaves), []
    for each in program.statements:
        tensors = values[each.name].tensors
        if each.name in names:
            statements.append(each)
        elif (dtype := tensors[0].dtype).is_floating_point and dtype != torch.float32:
            leaves.append(Leaf(f"{each.name}_fp32", tuple(np.array(one.float().numpy(), order="C") for one in tensors)))
            statements.append(Statement(each.name, "to", f"{{0}}.to({dtype})", (leaves[-1].name,), "exact"))
        else:
            leaves.append(Leaf(each.name, tuple(np.array(one.numpy(), order="C") for one in tensors)))
    read = {name for each in statements if each.name in names for name in each.operands}
    given = tuple(
        each.name for each in statements if each.name in names and (each.name not in read or each.name in outputs)
    )
    return _valid(FuzzProgram(tuple(leaves), tuple(statements), given).pruned())


def with_sets(program: FuzzProgram, numbers: Sequence[int]) -> FuzzProgram:
    """Sets of one shape leave no axis dynamic."""
    return _with_leaves(
        program, [replace(each, arrays=tuple(each.arrays[n] for n in numbers)) for each in program.leaves]
    )


def without_weights(program: FuzzProgram) -> FuzzProgram:
    return _with_leaves(program, [replace(each, is_weight=False) for each in program.leaves])


def in_float32(program: FuzzProgram, dtype: str) -> FuzzProgram:
    """For the leaves of one type."""

    def converted(leaf: Leaf) -> Leaf:
        return replace(
            leaf, arrays=tuple(each.astype(np.float32) if each.dtype == dtype else each for each in leaf.arrays)
        )

    return _with_leaves(program, list(map(converted, program.leaves)))


def resized(program: FuzzProgram, sizes: Mapping[int, int]) -> FuzzProgram:
    """Cuts every axis of one of these sizes to its new one."""

    def cut(leaf: Leaf) -> Leaf:
        kept = (..., *(slice(sizes.get(size) if isinstance(size, int) else None) for size in leaf.shape))
        return replace(leaf, arrays=tuple(np.array(each[kept], order="C") for each in leaf.arrays))

    return _with_leaves(program, list(map(cut, program.leaves)))


def require_well_conditioned(program: FuzzProgram, coarseness: float) -> FuzzProgram:
    """A closer look than drawing takes, before wrong numbers are held against the compiler."""
    return evaluated(program, MANY_SHADOWS, coarseness)[0]


def _with_leaves(program: FuzzProgram, leaves: list[Leaf]) -> FuzzProgram:
    return _valid(replace(program, leaves=tuple(leaves)))


def _valid(program: FuzzProgram) -> FuzzProgram:
    if not program.leaves:
        raise Rejected("Nothing is left.")
    if not program.inputs:
        program = replace(program, leaves=(replace(program.leaves[0], is_weight=False), *program.leaves[1:]))
    return evaluated(program, SHADOWS)[0]
