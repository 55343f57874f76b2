"""A fuzzer's program as plain data: lines of PyTorch code over tensors whose values are known."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from sharkbench.core.signature import Arrays
from sharkbench.files import hash_value

# A program is run on so many sets of inputs. Its dynamic axes have one size in the first two, and others after them.
SETS = 4
# A program is well-conditioned for errors of this share in each op, which is ten times what a right compiler makes.
NOISE = 1e-5
FILE, ARRAYS_FILE = "model.py", "model.npz"
# A dynamic axis has its size in each set.
Size = int | tuple[int, ...]
# How far a right compiler may be from PyTorch: not at all, by rounding, or by the error of a polynomial too.
Accuracy = Literal["exact", "rounded", "approximate"]
HEAD = '''"""Found by sharkbench fuzz. As a MODEL, this is {file}:build{axes}."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        for name, weight in weights.items():
            self.register_buffer(name, weight)

    def forward(self, {inputs}):
'''
TAIL = """

def build():
    arrays = np.load(Path(__file__).with_name("{arrays}"))
    tensors = {{name: torch.from_numpy(arrays[name]) for name in arrays}}
    return Model({{name: tensors.pop(name) for name in {weights}}}), tensors
"""


def size_of(sizes: tuple[int, ...]) -> Size:
    return sizes[0] if len(set(sizes)) == 1 else sizes


def in_set(size: Size, number: int) -> int:
    return size if isinstance(size, int) else size[number]


@dataclass(frozen=True)
class Leaf:
    """An input, with an array for each set, or a weight, whose arrays are all the same."""

    name: str
    arrays: tuple[np.ndarray, ...]
    is_weight: bool = False

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(size_of, zip(*(each.shape for each in self.arrays), strict=True)))


@dataclass(frozen=True)
class Statement:
    """In its `code`, {0} is the first operand. That is an expression, unless it assigns the result {y} itself.

    `traits` are what is unusual about its tensors, such as a type other than float32.
    """

    name: str
    op: str
    code: str
    operands: tuple[str, ...]
    accuracy: Accuracy
    traits: tuple[str, ...] = ()

    def line(self, operands: list[str], result: str) -> str:
        return (self.code if "{y}" in self.code else f"{{y}} = {self.code}").format(*operands, y=result)


@dataclass(frozen=True)
class FuzzProgram:
    leaves: tuple[Leaf, ...]
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]

    @property
    def inputs(self) -> list[Leaf]:
        return [each for each in self.leaves if not each.is_weight]

    @property
    def weights(self) -> Arrays:
        return {each.name: each.arrays[0] for each in self.leaves if each.is_weight}

    def input_set(self, number: int) -> Arrays:
        return {each.name: each.arrays[number] for each in self.inputs}

    @property
    def symbols(self) -> dict[tuple[int, ...], str]:
        """A name for each dynamic axis, by its sizes."""
        sizes = (size for each in self.inputs for size in each.shape if not isinstance(size, int))
        return {each: f"n{number}" for number, each in enumerate(dict.fromkeys(sizes))}

    @property
    def axes(self) -> tuple[str, ...]:
        """As `--axis` takes them."""
        places = [(size, f"{leaf.name}.{axis}") for leaf in self.inputs for axis, size in enumerate(leaf.shape)]
        return tuple(
            f"{name}={min(sizes)}:{max(sizes)}@{','.join(place for own, place in places if own == sizes)}"
            for sizes, name in self.symbols.items()
        )

    @property
    def features(self) -> frozenset[str]:
        """Its ops, their traits, and which feeds which. A program that has all of a finding's may have its fault."""
        ops = {each.name: each.op for each in self.statements}
        traits = (f"{each.op}: {trait}" for each in self.statements for trait in each.traits)
        edges = (f"{ops[name]} > {each.op}" for each in self.statements for name in each.operands if name in ops)
        return frozenset((*ops.values(), *traits, *edges))

    @cached_property
    def digest(self) -> str:
        return hash_value([self.source, [array.tobytes().hex() for leaf in self.leaves for array in leaf.arrays]])

    @property
    def body(self) -> list[str]:
        """The lines of its forward pass, after a comment on each tensor that it is given."""
        names = {each.name: f"self.{each.name}" for each in self.leaves if each.is_weight}

        def described(leaf: Leaf) -> str:
            sizes = (str(size) if isinstance(size, int) else self.symbols[size] for size in leaf.shape)
            return f"# {names.get(leaf.name, leaf.name)}: {leaf.arrays[0].dtype}[{', '.join(sizes)}]"

        lines = (each.line([names.get(name, name) for name in each.operands], each.name) for each in self.statements)
        return [*map(described, self.leaves), *lines, f"return {', '.join(self.outputs)}"]

    @property
    def source(self) -> str:
        head = HEAD.format(
            file=FILE,
            axes="".join(f" --axis {each}" for each in self.axes),
            inputs=", ".join(each.name for each in self.inputs),
        )
        body = "".join(f"        {line}\n" for line in self.body)
        return head + body + TAIL.format(arrays=ARRAYS_FILE, weights=list(self.weights))

    def statement_at(self, line: int) -> Statement | None:
        """By the number of its line in the source."""
        index = line - 1 - HEAD.count("\n") - len(self.leaves)
        return self.statements[index] if 0 <= index < len(self.statements) else None

    def pruned(self) -> "FuzzProgram":
        """Without what no output needs."""
        needed, kept = set(self.outputs), []
        for statement in reversed(self.statements):
            if statement.name in needed:
                needed.update(statement.operands)
                kept.append(statement)
        leaves = tuple(each for each in self.leaves if each.name in needed)
        return replace(self, leaves=leaves, statements=tuple(reversed(kept)))
