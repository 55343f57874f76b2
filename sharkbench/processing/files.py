"""The tokenizer's and the processor's files in an Artifact."""

import json
from pathlib import Path
from typing import Any

from sharkbench.core.errors import RequestError


def read_settings(folder: Path, *names: str) -> dict[str, Any]:
    """Those of the files that exist, merged. A later one wins."""
    settings: dict[str, Any] = {}
    for path in (folder / name for name in names):
        try:
            settings |= json.loads(path.read_bytes()) if path.exists() else {}
        except (OSError, ValueError, TypeError) as error:
            raise RequestError(f"{path} cannot be read ({error}). Mend the model's copy, and compile again.") from error
    return settings
