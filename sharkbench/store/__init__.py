"""The content-addressed cache, and the tanks that it shares its builds with."""

TANK_VARIABLE = "SHARKBENCH_TANK"
