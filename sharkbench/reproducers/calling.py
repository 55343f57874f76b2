"""How iree-run-module makes a reproducer's call, and holds the output that was wrong against the expected one."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sharkbench.core.archive import SCOPE, WEIGHTS_FILE, read_archive
from sharkbench.core.golden import Golden, GoldenSet, Miss
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.measure.distance import scale_of
from sharkbench.measure.replay import Replay
from sharkbench.runtime.device import DRIVERS
from sharkbench.runtime.tools import CPU_DRIVER, inputs_of, tool_type
from sharkbench.scenarios import replay_of

# The tool compares complex numbers bit by bit, tells an i32 from an si32, and in old releases has no bf16 threshold.
COMPARED_TYPES = {"float16": "f16", "float32": "f32", "float64": "f64"}
MAX_INLINE_ELEMENTS = 256


@dataclass(frozen=True)
class ToolCall:
    """One set of the Golden in a reproducer's `folder`."""

    folder: Path
    golden: Golden
    golden_set: GoldenSet
    miss: Miss | None

    @classmethod
    def all_in(cls, folder: Path, miss: Miss | None) -> list["ToolCall"]:
        """The one that missed, or else each."""
        golden = Golden.open(folder / GOLDEN_FOLDER)
        return [cls(folder, golden, each, miss) for each in ([golden.sets[miss.set]] if miss else golden.sets)]

    @property
    def outputs(self) -> list[str]:
        return [spec.name for spec in self.golden.signature.entry_points[self.golden_set.entry_point].outputs]

    @property
    def expected(self) -> np.ndarray:
        assert self.miss
        return self.golden.array(self.golden_set.outputs[self.miss.output].file)

    @property
    def can_compare(self) -> bool:
        """With any scalar among the results, the tool reports a mismatch, even if that one is ignored."""
        has_scalars = set(self.outputs) & set(self.golden.signature.scalars)
        return bool(self.miss) and self.expected.dtype.name in COMPARED_TYPES and not has_scalars

    @property
    def has_weights(self) -> bool:
        return bool(read_archive(self.folder / WEIGHTS_FILE))

    @property
    def is_small(self) -> bool:
        """Whether its arrays can be written out in a command."""
        arrays = [*self.golden.inputs(self.golden_set).values(), *([self.expected] if self.can_compare else [])]
        is_plain = all(each.size and each.dtype.kind != "c" for each in arrays)
        return is_plain and sum(each.size for each in arrays) <= MAX_INLINE_ELEMENTS

    def arguments(self, inline: bool = False) -> list[str]:
        words = [f"--device={driver_of(self.folder)}", *[f"--parameters={SCOPE}={WEIGHTS_FILE}"] * self.has_weights]
        inputs = zip(inputs_of(self.golden, self.golden_set), self.golden.inputs(self.golden_set).values(), strict=True)
        given = [_literal(array) if inline and text.startswith("@") else text for text, array in inputs]
        words += [f"--function={self.golden_set.entry_point}", *(f"--input={each}" for each in given)]
        if not (self.miss and self.can_compare):
            return words
        file = f"@{GOLDEN_FOLDER}/{self.golden_set.outputs[self.miss.output].file}"
        expected = _literal(self.expected) if inline else file
        words += [f"--expected_output={expected if name == self.miss.output else '(ignored)'}" for name in self.outputs]
        threshold = tolerance(replay_of(self.golden, self.golden.signature, self.miss), self.miss)
        return [*words, f"--expected_{COMPARED_TYPES[self.expected.dtype.name]}_threshold={threshold:.3g}"]


def driver_of(folder: Path) -> str:
    return DRIVERS.get(Manifest.open(folder).backend, CPU_DRIVER)


def tolerance(replay: Replay, miss: Miss) -> float:
    """IREE's tools know only an absolute one. It is half of the least difference that this miss implies.

    For a gross miss it is less: the most that the check would let any element be off.
    """
    peak, rms, _ = scale_of(replay.reference)
    seen = max(miss.whole or math.inf, miss.element or math.inf) * rms
    return min(seen / 2, replay.expected.bound.element * (peak + rms))


def _literal(array: np.ndarray) -> str:
    """numpy prints the fewest digits that give the same float again. The tool reads a bool as a byte in hex."""
    exact = array.astype(np.float32) if array.dtype.kind == "V" or array.dtype == np.float16 else array
    words = (f"{int(each):02}" if array.dtype == bool else str(each) for each in exact.flat)
    return f"{tool_type(array)}={','.join(words)}"
