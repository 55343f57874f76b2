"""The catalog in tank/: facts about models, as data."""

import json
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
# A wheel holds it inside the package, and a checkout beside it.
TANK = PACKAGE / "tank" if (PACKAGE / "tank").is_dir() else PACKAGE.parent / "tank"


@dataclass(frozen=True)
class CatalogEntry:
    """`config` is enough of the model's config.json to build it with random weights. `files` holds other settings."""

    id: str
    task: str
    config: dict[str, Any] | None = None
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    alias: str | None = None

    def config_json(self) -> str:
        return json.dumps(self.config).replace('"null"', "null")

    @property
    def settings(self) -> dict[str, str]:
        """The text of each file, by its path."""
        own = {"config.json": self.config_json()} if self.config else {}
        return own | {path: json.dumps(content) for path, content in self.files.items()}

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2].lower()


@cache
def catalog() -> list[CatalogEntry]:
    return [CatalogEntry(**entry) for entry in tomllib.loads((TANK / "models.toml").read_text("utf-8"))["models"]]


def find_in_catalog(model: str) -> CatalogEntry | None:
    """By its Hub id, by its name without the owner, or by its alias."""
    return next((entry for entry in catalog() if model.lower() in (entry.id.lower(), entry.name, entry.alias)), None)
