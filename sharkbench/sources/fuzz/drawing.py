"""Draws a program from a seed."""

from contextlib import suppress
from itertools import count

import torch

from sharkbench.sources.fuzz.builder import Builder
from sharkbench.sources.fuzz.evaluation import Rejected
from sharkbench.sources.fuzz.ops.elementwise import ELEMENTWISE
from sharkbench.sources.fuzz.ops.indexing import INDEXING
from sharkbench.sources.fuzz.ops.layers import LAYERS
from sharkbench.sources.fuzz.ops.patterns import PATTERNS
from sharkbench.sources.fuzz.ops.reductions import REDUCTIONS
from sharkbench.sources.fuzz.ops.views import VIEWS
from sharkbench.sources.fuzz.program import FuzzProgram

# With the share of programs that may use each.
FAMILIES = ((ELEMENTWISE, 0.8), (VIEWS, 0.8), (REDUCTIONS, 0.5), (INDEXING, 0.3), (LAYERS, 0.45), (PATTERNS, 0.4))
LENGTHS = (3, 4, 5, 6, 8, 10, 12, 16)
TRIES_A_STATEMENT = 8


def draw_program(seed: int, number: int) -> FuzzProgram:
    torch.set_num_threads(1)  # The order of a sum could decide whether a statement is rejected.
    programs = (_drawn(Builder(f"{seed}.{number}.{attempt}")) for attempt in count())
    return next(each for each in programs if each.inputs)


def _drawn(b: Builder) -> FuzzProgram:
    families = [family for family, share in FAMILIES if b.chance(share)] or [PATTERNS]
    length = b.one_of(*LENGTHS)
    for _ in range(length * TRIES_A_STATEMENT):
        with suppress(Rejected):
            b.one_of(*b.one_of(*families))(b)
        if len(b.statements) >= length:
            break
    return b.finish()
