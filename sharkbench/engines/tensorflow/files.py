"""How an entry point is stored: a GraphDef whose ports are named by their positions, and its weights by placeholder."""

from pathlib import Path

INPUT, OUTPUT = "input_{}", "output_{}"


def graph_path(folder: Path, entry_point: str) -> Path:
    return folder / f"{entry_point}.pb"


def weights_path(folder: Path, entry_point: str) -> Path:
    return folder / f"{entry_point}.weights.npz"
