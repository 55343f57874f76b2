"""`op:NAME:TYPE`: an entry of PyTorch's OpInfo database or of its `module_db`, on its own samples."""

PREFIX = "op:"
TYPES = ("float32", "int64", "uint8", "bool")
# Importing it changes PyTorch's global flags, so only a worker may.
DATABASE = "sharkbench.sources.ops.database"


def op_models() -> list[str]:
    """In a worker: every entry, in each of our types that it takes."""
    from sharkbench.sources.ops.database import ENTRIES, types_of

    return [f"{PREFIX}{name}:{dtype}" for name, entry in ENTRIES.items() for dtype in types_of(entry)]
