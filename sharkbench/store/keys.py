"""The part of a cache key that says which code did the work."""

from functools import cache
from pathlib import Path

from sharkbench.files import hash_file, hash_value

PACKAGE_FOLDER = Path(__file__).parent.parent
# These take no part in building.
UNKEYED_LAYERS = ("cli", "report", "triage", "suite", "processing", "tuning", "profiling", "tank")


@cache
def code_hash() -> str:
    sources = {path.relative_to(PACKAGE_FOLDER): path for path in PACKAGE_FOLDER.rglob("*.py")}
    return hash_value(
        {str(name): hash_file(path) for name, path in sources.items() if name.parts[0] not in UNKEYED_LAYERS}
    )
