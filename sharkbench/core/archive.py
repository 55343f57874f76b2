"""Weights on disk, as an IREE parameter archive."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

SCOPE = "model"
WEIGHTS_FILE = "weights.irpa"


def write_archive(path: Path, weights: Mapping[str, np.ndarray]) -> None:
    import iree.runtime

    index = iree.runtime.ParameterIndex()
    for name, array in weights.items():
        index.add_buffer(name, np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    index.create_archive_file(str(path))


def read_archive(path: Path) -> dict[str, np.ndarray]:
    """Each weight's bytes, mapped rather than read. Their types are in the MLIR."""
    import iree.runtime

    index = iree.runtime.ParameterIndex()
    index.load(str(path))
    content = np.memmap(path, np.uint8, "r")
    return {name: content[entry.file_storage[1] :][: entry.length] for name, entry in index.items()}
