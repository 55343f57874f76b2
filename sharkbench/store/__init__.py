"""The content-addressed cache, and the tanks that it shares its builds with."""

import os

TANK_VARIABLE = "SHARKBENCH_TANK"


def default_tank() -> str:
    """The URL that the environment names, or an empty string."""
    return os.environ.get(TANK_VARIABLE, "").strip()
