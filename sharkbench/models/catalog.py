"""The catalog in tank/: facts about models, as data."""

import json
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
# A wheel holds it inside the package, and a checkout beside it.
TANK = PACKAGE / "tank" if (PACKAGE / "tank").is_dir() else PACKAGE.parent / "tank"


@dataclass(frozen=True)
class CatalogEntry:
    """`config` is enough of the model's config.json to build it with random weights."""

    id: str
    task: str
    config: dict[str, Any] | None = None

    def config_json(self) -> str:
        return json.dumps(self.config).replace('"null"', "null")

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2].lower()


@cache
def catalog() -> list[CatalogEntry]:
    return [CatalogEntry(**entry) for entry in tomllib.loads((TANK / "models.toml").read_text("utf-8"))["models"]]


def find_in_catalog(model: str) -> CatalogEntry | None:
    """By its Hub id, or by its name without the owner."""
    return next((entry for entry in catalog() if model.lower() in (entry.id.lower(), entry.name)), None)
