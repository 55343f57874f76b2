"""A Golden: sets of inputs, the reference's outputs for them, and each output's error bound."""

import math
import shutil
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from sharkbench.core.signature import Arrays, Signature
from sharkbench.files import hash_file, inside
from sharkbench.files.documents import Stored, read_document, write_document

FORMAT_VERSION = 3
DOCUMENT_FILE = "golden.json"


def load_array(path: Path) -> np.ndarray:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.dtype.kind != "V":
        return array
    import ml_dtypes

    return array.view(ml_dtypes.bfloat16)  # An .npy file knows only its width.


@dataclass(frozen=True)
class Bound(Stored):
    """The largest errors that pass, relative to the output's size: of the whole, of its worst element, of its gain.

    The top answer may give way only to one that is within `margin` of it, in the output's own units.
    """

    whole: float
    element: float
    gain: float | None = None
    margin: float | None = None


FP32_BOUND, EXACT = Bound(whole=1e-4, element=1e-3), Bound(whole=0, element=0)


@dataclass(frozen=True)
class Expected(Stored):
    """One output. `exact` is the float64 run's, kept only where it could change a verdict.

    The file `channels` has the largest RMS error that passes, for each index of `channel_axis`.
    """

    file: str
    bound: Bound
    exact: str | None = None
    exact_bound: Bound | None = None
    channels: str | None = None
    channel_axis: int | None = None

    def mismatches(self, size: int) -> int:
        """Of so many integers, how many may differ. It is never all."""
        return math.ceil(self.bound.whole * max(size - 1, 0))


@dataclass(frozen=True)
class Excerpt(Stored):
    """A wrong output's elements `around` the worst, or else all. They are text, since JSON has no NaN."""

    around: str | None
    expected: tuple[str, ...]
    got: tuple[str, ...]


@dataclass(frozen=True)
class Miss(Stored):
    """Which output is wrong, and by how much. Sets and steps count from 0."""

    set: int
    output: str
    step: int = 0
    whole: float | None = None
    element: float | None = None
    excerpt: Excerpt | None = field(default=None, compare=False)


@dataclass(frozen=True)
class GoldenSet(Stored):
    """`script` has the files of a set that spans many calls, such as the tokens for teacher forcing.

    A `private` set is the user's own data, or is made of it.
    """

    entry_point: str
    inputs: dict[str, str]
    outputs: dict[str, Expected]
    script: dict[str, str] = field(default_factory=dict)
    private: bool = False

    @property
    def files(self) -> list[str]:
        outputs = [file for each in self.outputs.values() for file in (each.file, each.exact, each.channels) if file]
        return [*self.inputs.values(), *outputs, *self.script.values()]


@dataclass(frozen=True)
class Golden(Stored):
    """Each entry point's first set is timed. The outputs are fp32's, and the bounds are for `precision`.

    `withheld` has the hashes of the inputs of each private set that was left out of this copy. One that `is_given`
    came with its Program, which was thus made without sight of any inputs.
    """

    folder: Path
    reference: str
    signature: Signature
    sets: list[GoldenSet]
    precision: str = "fp32"
    withheld: list[dict[str, str]] = field(default_factory=list)
    is_given: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether its Program never had expected outputs, and so can only be compiled."""
        return self.is_given and not (self.sets or self.withheld)

    @property
    def timed_sets(self) -> list[GoldenSet]:
        names = [each.entry_point for each in self.sets]
        return [self.sets[names.index(name)] for name in dict.fromkeys(names)]

    def array(self, file: str) -> np.ndarray:
        return load_array(inside(self.folder, file))

    def extras(self, expected: Expected) -> tuple[np.ndarray | None, np.ndarray | None]:
        """An output's float64 run and its channels' bounds, where it has them."""
        exact, channels = (self.array(file) if file else None for file in (expected.exact, expected.channels))
        return exact, channels

    def inputs(self, golden_set: GoldenSet) -> Arrays:
        return {name: np.array(self.array(file)) for name, file in golden_set.inputs.items()}

    def between(self, golden_set: GoldenSet) -> list[Arrays]:
        """For a forward pass with state: the inputs of the calls between the set's first and its last."""
        calls: dict[str, Arrays] = {}
        for key, file in golden_set.script.items():
            call, _, name = key.partition("/")
            calls.setdefault(call, {})[name] = np.array(self.array(file))
        return list(calls.values())

    def save(self) -> None:
        content = {key: value for key, value in asdict(self).items() if key != "folder"}
        write_document(self.folder / DOCUMENT_FILE, FORMAT_VERSION, content)

    def save_alone(self) -> None:
        """And deletes the files of the sets that were tried and left out."""
        used = {file for each in self.sets for file in each.files}
        for path in self.folder.glob("*set*_*.npy"):
            if path.name not in used:
                path.unlink()
        self.save()

    def write_public(self, folder: Path) -> "Golden":
        """A copy that may travel. It has no sets if the model takes no inputs but the user's."""
        hashes = [
            {name: hash_file(inside(self.folder, file)) for name, file in each.inputs.items()}
            for each in self.sets
            if each.private
        ]
        sets = [each for each in self.sets if not each.private]
        public = replace(self, folder=folder, sets=sets, withheld=self.withheld + hashes)
        folder.mkdir(parents=True, exist_ok=True)
        for file in {file for each in sets for file in each.files}:
            shutil.copyfile(inside(self.folder, file), inside(folder, file))
        public.save()
        return public

    @classmethod
    def open(cls, folder: Path) -> "Golden":
        path = folder / DOCUMENT_FILE
        return read_document(path, FORMAT_VERSION, lambda data: cls.from_json(data | {"folder": folder}))
