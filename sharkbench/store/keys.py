"""The parts of a cache key that say which code did the work."""

from functools import cache
from pathlib import Path

from sharkbench.core.files import hash_file, hash_value
from sharkbench.core.versions import installed_version

PACKAGE_FOLDER = Path(__file__).parent.parent
# These take no part in building.
UNKEYED_LAYERS = ("cli", "report", "triage", "suite", "processing")


@cache
def code_hash() -> str:
    sources = {path.relative_to(PACKAGE_FOLDER): path for path in PACKAGE_FOLDER.rglob("*.py")}
    return hash_value(
        {str(name): hash_file(path) for name, path in sources.items() if name.parts[0] not in UNKEYED_LAYERS}
    )


def versions(*packages: str) -> dict[str, str | None]:
    return {package: installed_version(package) for package in packages}
